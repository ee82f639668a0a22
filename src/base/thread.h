/*
 * Threads, scoped locks, and a way to wait for a change that goes through wait_any, which a condition variable cannot.
 */
#pragma once

#include <pthread.h>

#include "base/wait.h"

enum {
    THREAD_STACK_SIZE = 512 * 1024,
};

/* With a null `thread` it is detached. Whoever starts threads also caps their number. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument, Error *err);

static inline pthread_mutex_t *mutex_lock(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

DEFINE_AUTO(pthread_mutex_t, pthread_mutex_unlock)

/* Holds the mutex to the end of the scope. */
#define LOCK(mutex) AUTO(pthread_mutex_unlock) __attribute__((unused)) pthread_mutex_t *held = mutex_lock(mutex)

typedef struct Listener Listener;

/* Wakes its listeners. Any thread may use it; it starts zeroed, and must outlive them. */
typedef struct {
    pthread_mutex_t lock;
    Listener *first;
} Notifier;

/* Subscribe, then loop: look at the state, and wait if it is not yet what you need. No change can fall in between. */
struct Listener {
    Notifier *notifier;
    Listener *next;
    int fd; /* readable after a notification, until listener_clear */
};

#define AUTO_LISTENER __attribute__((cleanup(listener_close)))

void notifier_notify(Notifier *notifier);

int listener_open(Listener *listener, Notifier *notifier, Error *err);
/* Does nothing to a zeroed listener. */
void listener_close(Listener *listener);
void listener_clear(Listener *listener);
int listener_wait(Listener *listener, Wait wait, Error *err);
