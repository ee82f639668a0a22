/*
 * Commands for clients that know them by pid or by tag, and not through a session. Nothing is recorded: the guest knows
 * all that there is to know. Any number of clients may read a command's output, and send it input in separate requests.
 */
#pragma once

#include "control/attachment.h"
#include "control/sessions.h"

/* Both may be null. The note is the caller's own, and comes back in the ProcessInfo. */
typedef struct {
    const char *tag, *note;
} CommandLabels;

Attachment *command_run(const Caller *caller, const char *sandbox, const CommandSpec *spec, const CommandLabels *labels,
                        Error *err);

/* By its tag unless that is null. Of several, the newest. It may have ended. */
typedef struct {
    int64_t pid;
    const char *tag;
} CommandSelector;

int command_find(const Caller *caller, const char *sandbox, const CommandSelector *selector, ProcessInfo *info,
                 Error *err);
/* From the first output that no client has been sent. */
Attachment *command_rejoin(const Caller *caller, const char *sandbox, const CommandSelector *selector,
                           bool *has_terminal, Error *err);

/* From an attachment_mark. */
Attachment *command_resume(const Caller *caller, const char *sandbox, const json_t *mark, Error *err);

/* Returns when the command's input has taken the data. */
int command_write(const Caller *caller, const char *sandbox, const Id *process, Bytes data, bool then_close,
                  Error *err);
