/*
 * A client's stream on a session: a cursor on the process's log in the guest, or a watch.
 *
 * The connection to the agent is replaced whenever it has to be, and goes on from the cursor, so each byte of output is
 * delivered once. Input carries offsets for the same reason. An attachment belongs to one thread.
 */
#pragma once

#include "control/processes.h"

typedef struct Attachment Attachment;

typedef enum {
    EVENT_NONE,
    EVENT_STARTED,
    EVENT_OUTPUT,
    EVENT_GAP,     /* output before this was dropped */
    EVENT_REWOUND, /* the cursor means nothing here, and the output starts again */
    EVENT_EXITED,  /* the last */
    EVENT_INPUT_WRITTEN,
    EVENT_INPUT_REFUSED,
    EVENT_FILE_CHANGED,
    EVENT_FILES_MISSED,
    EVENT_REVOKED, /* the last */
} EventType;

/* What it points to is valid until the next event. */
typedef struct {
    EventType type;
    uint64_t cursor; /* to go on after this event; below 2^53 */
    int64_t sequence;
    bool is_stderr;
    Bytes data;
    const ProcessInfo *process; /* when it starts, only the id and pid */
    int64_t input_offset;
    bool was_truncated;
    const char *text; /* a changed path, or why input was refused */
    Change change;
} Event;

typedef struct {
    uint64_t cursor;    /* 0 is the start */
    bool writes;        /* may send input; a process has one such attachment at a time */
    bool is_direct;     /* the session is not in the records, and input comes by itself (commands.h) */
    const json_t *mark; /* if not null, it goes on from there in silence, and wakes nothing */
} AttachOptions;

uint64_t attachment_cursor(int64_t epoch, uint64_t offset);

/* Starts the session's command if this is its first. */
Attachment *attachment_open(Control *control, const SessionRecord *session, const AttachOptions *options, Error *err);
void attachment_close(Attachment *attachment);
DEFINE_AUTO(Attachment, attachment_close)

/*
 * All that another worker needs to go on after the last event, with the ids of the "session" and the "process". Null
 * while the stream starts and once it has ended. Input that was not answered yet must then be queued again.
 */
json_t *attachment_mark(const Attachment *attachment);

/* Returns with an event, when the wait is over, or when the client's descriptor is ready, which can come with an event.
 */
int attachment_next(Attachment *attachment, struct pollfd *client, Wait wait, Event *event, Error *err);

/* Ends the stream, and tells the guest that its client has had the output only up to this cursor (commands.h). */
void attachment_detach(Attachment *attachment, uint64_t cursor);

/*
 * Queues input, at `offset` or, if that is negative, after what came before. It is answered by an EVENT_INPUT_WRITTEN
 * or an EVENT_INPUT_REFUSED, and until then no more may be queued.
 */
void attachment_write(Attachment *attachment, int64_t offset, Bytes data, bool then_close);
bool attachment_is_writing(const Attachment *attachment);
