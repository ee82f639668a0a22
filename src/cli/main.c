#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "cli/commands.h"

static const Command *const COMMANDS[] = {
    &SETUP_COMMAND,
    &SERVE_COMMAND,
    NULL,
};

int main(int argc, char **argv)
{
    /* Were one of the standard three closed, the next file opened would be taken for it. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    return command_main(COMMANDS, argc, argv);
}
