#include "cli/client/terminal.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum {
    DEFAULT_COLUMNS = 80,
    DEFAULT_ROWS = 24,
};

int terminal_take(Terminal *terminal, Error *err)
{
    sigset_t resize;

    sigemptyset(&resize);
    sigaddset(&resize, SIGWINCH);
    sigprocmask(SIG_BLOCK, &resize, NULL);
    if ((terminal->resizes = signalfd(-1, &resize, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
        return error_system(err, "watch the size of the terminal");
    if (tcgetattr(STDIN_FILENO, &terminal->saved) < 0)
        return 0;

    struct termios raw = terminal->saved;

    cfmakeraw(&raw);
    terminal->is_raw = true;
    return tcsetattr(STDIN_FILENO, TCSANOW, &raw) < 0 ? error_system(err, "set up the terminal") : 0;
}

void terminal_give_back(Terminal *terminal)
{
    if (terminal->is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &terminal->saved);
    terminal->is_raw = false;
    fd_close(&terminal->resizes);
}

void terminal_clear_resizes(const Terminal *terminal)
{
    struct signalfd_siginfo signal;

    while (read(terminal->resizes, &signal, sizeof signal) > 0)
        continue;
}

json_t *terminal_size(void)
{
    struct winsize size = {0};

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && ioctl(fd, TIOCGWINSZ, &size) < 0;)
        fd++;
    return json_pack("{si si}", "cols", size.ws_col ? size.ws_col : DEFAULT_COLUMNS, "rows",
                     size.ws_row ? size.ws_row : DEFAULT_ROWS);
}
