#include "http/duplex.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

/* An epoll descriptor is readable while any of its members is ready. */
int duplex_open(Duplex *duplex, Error *err)
{
    if ((duplex->wait.cancel_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 || (duplex->abort_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_system(err, "make a descriptor");
    return duplex_watch(duplex, (struct pollfd){.fd = duplex->abort_fd, .events = POLLIN}, err);
}

int duplex_watch(Duplex *duplex, struct pollfd watched, Error *err)
{
    struct epoll_event event = {.events = (uint32_t)watched.events};

    if (watched.fd >= 0 && epoll_ctl(duplex->wait.cancel_fd, EPOLL_CTL_ADD, watched.fd, &event) < 0)
        return error_system(err, "watch a descriptor");
    return 0;
}

int duplex_start(Duplex *duplex, void *(*run)(void *), void *argument, Error *err)
{
    duplex->has_thread = thread_start(&duplex->thread, run, argument, err) == 0;
    return duplex->has_thread ? 0 : -1;
}

void duplex_abort(const Duplex *duplex)
{
    eventfd_write(duplex->abort_fd, 1);
}

void duplex_close(Duplex *duplex)
{
    if (duplex->has_thread) {
        duplex_abort(duplex);
        pthread_join(duplex->thread, NULL);
    }
    fd_close(&duplex->wait.cancel_fd);
    fd_close(&duplex->abort_fd);
    duplex->has_thread = false;
}
