/*
 * Both directions of a conversation at once: one on the caller's thread and one on a second. Their waits share one
 * cancelling descriptor, which either can trip, as can the descriptors that are watched.
 */
#pragma once

#include "base/thread.h"

typedef struct {
    Wait wait; /* has no deadline */
    int abort_fd;
    pthread_t thread;
    bool has_thread;
} Duplex;

#define DUPLEX_NONE ((Duplex){.wait = WAIT_FOREVER, .abort_fd = -1})
#define AUTO_DUPLEX __attribute__((cleanup(duplex_close)))

int duplex_open(Duplex *duplex, Error *err);
/* A negative descriptor is skipped. */
int duplex_watch(Duplex *duplex, struct pollfd watched, Error *err);
int duplex_start(Duplex *duplex, void *(*run)(void *), void *argument, Error *err);
void duplex_abort(const Duplex *duplex);
/* Aborts, and waits for the second thread. */
void duplex_close(Duplex *duplex);
