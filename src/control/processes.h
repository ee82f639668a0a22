/* The commands in a sandbox. Texts here come from the guest: bounded, but not always UTF-8. */
#pragma once

#include "control/control.h"
#include "wire/frame.h"

typedef struct {
    Id id;
    int64_t pid;
    Strings argv;
    char *cwd, *user;
    char *tag, *note; /* see commands.h */
    bool has_terminal;
    Ending ending; /* ENDING_NONE while it runs */
    int64_t exit_code, signal, ended_at;
} ProcessInfo;

#define AUTO_PROCESS_INFO __attribute__((cleanup(process_info_free)))

void process_info_free(ProcessInfo *info);
int process_info_read(const Frame *frame, ProcessInfo *info, Error *err);

int process_get(const Caller *caller, const char *sandbox, const char *id, ProcessInfo *info, Error *err);

/* Calls `each` for those that run, in no order. */
int process_list(const Caller *caller, const char *sandbox, void (*each)(void *context, const ProcessInfo *info),
                 void *context, Error *err);

/* SIGKILL ends all that the command started. Other signals go to its process group. */
int process_signal(const Caller *caller, const char *sandbox, const char *id, int signal, Error *err);
int process_resize(const Caller *caller, const char *sandbox, const char *id, int64_t columns, int64_t rows,
                   Error *err);
