#include "base/thread.h"

#include <sys/eventfd.h>

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument, Error *err)
{
    pthread_attr_t attributes;
    pthread_t detached;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, thread ? PTHREAD_CREATE_JOINABLE : PTHREAD_CREATE_DETACHED);

    int failure = pthread_create(thread ? thread : &detached, &attributes, run, argument);

    pthread_attr_destroy(&attributes);
    if (failure) {
        error_errnum(err, failure, "start a thread");
        return error_as(err, ERROR_CAPACITY);
    }
    return 0;
}

void notifier_notify(Notifier *notifier)
{
    LOCK(&notifier->lock);

    for (Listener *listener = notifier->first; listener; listener = listener->next)
        eventfd_write(listener->fd, 1);
}

int listener_open(Listener *listener, Notifier *notifier, Error *err)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (fd < 0)
        return error_system(err, "make an eventfd");

    LOCK(&notifier->lock);

    *listener = (Listener){.notifier = notifier, .next = notifier->first, .fd = fd};
    notifier->first = listener;
    return 0;
}

void listener_close(Listener *listener)
{
    if (!listener->notifier)
        return;

    LOCK(&listener->notifier->lock);
    Listener **link = &listener->notifier->first;

    while (*link != listener)
        link = &(*link)->next;
    *link = listener->next;
    listener->notifier = NULL;
    fd_close(&listener->fd);
}

void listener_clear(Listener *listener)
{
    eventfd_t count;

    eventfd_read(listener->fd, &count);
}

int listener_wait(Listener *listener, Wait wait, Error *err)
{
    if (wait_fd(listener->fd, POLLIN, wait, err) < 0)
        return -1;
    listener_clear(listener);
    return 0;
}
