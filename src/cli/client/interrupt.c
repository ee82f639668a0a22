#include "cli/client/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    /* A shell, sudo and timeout each pass a signal on, so that one can arrive twice. That is not insistence. */
    ECHO_WINDOW = 500,
    GRACE_SECONDS = 2,
};

static atomic_int first_signal, levels_reached;   /* other threads read them too */
static int level_fds[HEED_LEVELS] = {-1, -1, -1}; /* each is readable once its level is reached */
static Heed heeded;

static void reach(Heed level)
{
    while (levels_reached <= (int)level)
        eventfd_write(level_fds[levels_reached++], 1);
}

static void on_signal(int signal)
{
    static int64_t first_at;
    int saved_errno = errno;

    if (!first_signal) {
        first_signal = signal;
        first_at = clock_monotonic();
        reach(HEED_AT_ONCE);
        alarm(GRACE_SECONDS);
    } else if (signal == SIGALRM) {
        reach(HEED_AFTER_GRACE);
    } else if (signal == SIGINT && clock_monotonic() - first_at > ECHO_WINDOW) {
        reach(HEED_IF_REPEATED);
    }
    errno = saved_errno;
}

int interrupts_catch(Error *err)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    /* Without SA_RESTART, so that a blocking read or write returns. */
    struct sigaction action = {.sa_handler = on_signal}, before;

    FOR_EACH (fd, level_fds) {
        if ((*fd = eventfd(0, EFD_CLOEXEC)) < 0)
            return error_system(err, "watch for signals");
    }
    sigfillset(&action.sa_mask);
    sigaction(SIGALRM, &action, NULL);
    FOR_EACH (signal, signals) {
        /* What nohup or a shell has set to be ignored stays so. */
        if (sigaction(*signal, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(*signal, &action, NULL);
    }
    return 0;
}

void interrupts_heed(Heed level)
{
    heeded = level;
}

int interrupt_fd(void)
{
    return level_fds[HEED_AT_ONCE];
}

int interrupt_signal(void)
{
    return first_signal;
}

int interrupt_status(int status)
{
    return first_signal ? EXIT_SIGNAL_BASE + first_signal : status;
}

Wait interruptible(int64_t duration)
{
    return wait_or_cancel(duration == NO_DEADLINE ? WAIT_FOREVER : wait_for(duration), level_fds[heeded]);
}

int interrupt_check(Error *err)
{
    return levels_reached > (int)heeded ? error_errnum(err, EINTR, "stopped") : 0;
}

static int wait_until_ready(int fd, short events, Error *err)
{
    int result = wait_fd(fd, events, interruptible(NO_DEADLINE), err);

    return interrupt_check(err) < 0 ? -1 : result;
}

ssize_t interruptible_read(int fd, void *data, size_t size, Error *err)
{
    while (wait_until_ready(fd, POLLIN, err) == 0) {
        ssize_t length = read(fd, data, size);

        if (length >= 0)
            return length;
        if (errno != EINTR && errno != EAGAIN)
            return error_system(err, "read");
    }
    return -1;
}

int interruptible_write(int fd, Bytes bytes, Error *err)
{
    for (size_t done = 0; done < bytes.size;) {
        if (wait_until_ready(fd, POLLOUT, err) < 0)
            return -1;

        ssize_t length = write(fd, (const char *)bytes.data + done, bytes.size - done);

        if (length < 0 && errno != EINTR && errno != EAGAIN)
            return error_system(err, "write");
        done += (size_t)MAX(length, 0);
    }
    return 0;
}
