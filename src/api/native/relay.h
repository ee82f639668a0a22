/* A session's frames, which are the same in an event stream (events.c) and on a WebSocket (socket.c). */
#pragma once

#include "api/native/request.h"
#include "control/attachment.h"

enum {
    SIGNAL_MAX = 64,
};

typedef struct Relay Relay;

struct Relay {
    Request *request;
    const SessionRecord *session;
    /* Sends one frame, whose JSON has that type. `id` is 0 if it has none. */
    int (*send)(Relay *relay, const char *type, uint64_t id, Bytes json, Error *err);
    Buffer text;
    Attachment *attachment; /* once there is one */
};

void relay_free(Relay *relay);

/* Tells an API pod where the stream stands, as every frame does. */
void relay_mark(const Relay *relay);

/* Finds the session of the options' mark, and attaches to it. The worker that made the mark has checked who asks. */
int relay_resume(Relay *relay, SessionRecord *session, AttachOptions options, Error *err);

/* Takes the fields, and adds the type. */
int relay_frame(Relay *relay, const char *type, json_t *fields, Error *err);
int relay_attached(Relay *relay, Error *err);
/* Gives 1 if the stream goes on, and 0 if that was its last frame. */
int relay_event(Relay *relay, const Event *event, Error *err);
/* A null code is the one that fits the error. */
int relay_error(Relay *relay, const char *code, const Error *error, Error *err);
/* The error, and then the frame that closes the stream. Nothing, if the stream goes on from another worker. */
int relay_failure(Relay *relay, const char *code, const Error *error);

int read_cursor(const char *text, AttachOptions *options, Error *err);

void describe_ending(json_t *json, const char *status_name, const ProcessInfo *process);
const char *change_name(Change change);
