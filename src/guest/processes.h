/*
 * The commands that the host started, running or ended, by the names that the host gave them.
 *
 * Each has a thread that moves its output into its log. A command has ended when its first process has, and its output
 * has been read; programs that it left in the background go on, and what they write later is thrown away.
 *
 * Any thread may call these. A Process is counted, and its record stays after its end until newer ones push it out.
 */
#pragma once

#include "guest/output.h"
#include "wire/frame.h"

typedef struct Process Process;

/* The main thread's work: reaps every orphan and enforces timeouts. It returns only on failure. */
int processes_supervise(Error *err);

/* Starts the command of a REQUEST_RUN, or finds it if that was done before. */
Process *process_start(const Frame *request, Error *err);
Process *process_find(const char *id, Error *err);
/* The newest with that tag, or if it is null with that pid. */
Process *process_select(pid_t pid, const char *tag, Error *err);
void process_unref(Process *process);
DEFINE_AUTO(Process, process_unref)

Output *process_output(Process *process);
void process_describe(Process *process, Frame *frame);
/* Appends one FRAME_ITEM for each that has not ended. Gives the time at which one last did. */
int64_t processes_list(Buffer *frames);

/* To the process group; SIGKILL goes to all that the command ever started, also after its end. */
int process_signal(Process *process, int signal, Error *err);
int process_resize(Process *process, const Frame *request, Error *err);

uint64_t process_input_offset(Process *process);
/* Writes what is new of the bytes that belong at `offset`. Input that nobody can read any more is dropped. */
int process_write_input(Process *process, uint64_t offset, Bytes bytes, Wait wait, Error *err);
/* After all input so far. Those who append take turns. */
int process_append_input(Process *process, Bytes bytes, Wait wait, Error *err);
void process_close_input(Process *process);
