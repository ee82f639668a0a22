/*
 * One process's output: standard output and error, interleaved as they were read, addressed by byte offset.
 *
 * The log lives in the guest, so it moves with snapshots and forks. Its newest segment is in memory and the others are
 * in an unnamed file on the private disk; if the disk has no room they stay in memory, and the log is full sooner.
 *
 * A full log drops its oldest segment, unless a reader still needs that. Then the writer waits, and the process with
 * it. A reader is waited for until it has made no progress for OUTPUT_PATIENCE, whether or not it is still connected:
 * so one that comes back after a lost connection, a restart of the server or a wake has missed nothing. What a reader
 * has been sent is not yet what it has received, so a margin before its offset is held too.
 *
 * One thread writes; any number read.
 */
#pragma once

#include "base/wait.h"

enum {
    OUTPUT_PATIENCE = 30 * 1000,
    OUTPUT_RECORD_MAX = 64 * 1024,
};

typedef struct Output Output;
typedef struct Reader Reader;

/* These three are about every log. */
void output_store_in(int directory);
void output_set_limit(uint64_t bytes_per_log);
/* Starts every reader's time afresh: the machine stood still, which was no fault of theirs. */
void output_renew_holds(void);
/* Nobody who has read so far will come back: this is now another sandbox. */
void output_abandon_holds(void);
/* True when all logs together pass their share of the disk or of memory. */
bool output_is_over_budget(void);

/* The log is held from its start for the reader of that name, which is about to open it. */
Output *output_create(const char *first_reader);
void output_free(Output *output);
/* At most OUTPUT_RECORD_MAX bytes. */
void output_append(Output *output, uint8_t stream, Bytes bytes);
void output_close(Output *output);
/* Drops all that no reader is waited for, from a closed log. */
void output_discard(Output *output);

/* The offset up to which output was sent to some reader. */
uint64_t output_seen(Output *output);
/* Says that the reader of that name has left, and that what it was sent beyond the offset reached nobody. */
void output_unsee(Output *output, const char *reader, uint64_t offset);

Reader *reader_open(Output *output, const char *name, uint64_t offset, Error *err);
void reader_close(Reader *reader);
DEFINE_AUTO(Reader, reader_close)

/* Waits for output, and appends it as FRAME_OUTPUT and FRAME_GAP. Gives 1, or 0 at the end of a closed log. */
int reader_read(Reader *reader, Buffer *frames, Wait wait, Error *err);
/* Says that all which it has read was sent. */
void reader_mark_seen(Reader *reader);
