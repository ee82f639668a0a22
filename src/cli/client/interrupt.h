/*
 * Ctrl-C, SIGTERM, SIGHUP and SIGQUIT, for a command that has something to clean up. A signal cancels waits, so that it
 * unwinds the command like any error. Until interrupts_catch, a signal ends the process as usual.
 */
#pragma once

#include "base/wait.h"

enum {
    EXIT_SIGNAL_BASE = 128,
};

int interrupts_catch(Error *err);

/* When a signal starts to cancel waits. A user who presses Ctrl-C again is always heeded. */
typedef enum {
    HEED_AT_ONCE,
    HEED_AFTER_GRACE, /* which is for the command in the sandbox to end by itself */
    HEED_IF_REPEATED, /* while cleaning up */
    HEED_LEVELS,
} Heed;

void interrupts_heed(Heed level);

/* The first that came, or 0. */
int interrupt_signal(void);
/* Readable once one has come. */
int interrupt_fd(void);
/* A shell's status for that signal if there was one, and otherwise `status`. */
int interrupt_status(int status);

Wait interruptible(int64_t duration);
/* For loops whose descriptors are always ready, since those win over a cancellation. */
int interrupt_check(Error *err);

/* For descriptors that we share with other programs, which therefore have to stay blocking. */
ssize_t interruptible_read(int fd, void *data, size_t size, Error *err);
int interruptible_write(int fd, Bytes bytes, Error *err);
