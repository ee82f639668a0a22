/*
 * A session is the right to attach to one command or one watch in a sandbox. Making it runs nothing: the first attach
 * does (attachment.h). Its token opens that session alone, so it can be handed to a client that has no API key.
 */
#pragma once

#include "control/control.h"

/* Everything is borrowed, and may be null or 0. A terminal with no argv runs the user's shell. */
typedef struct {
    json_t *argv, *env;
    const char *cwd, *user;
    int64_t timeout;
    bool has_stdin;
    int64_t columns, rows; /* of its terminal, if it is to have one */
} CommandSpec;

/* As a session holds it. */
json_t *command_spec_json(const CommandSpec *spec);

typedef struct {
    const char *path, *user;
    bool recursive;
} WatchSpec;

/* The kind is SESSION_PROCESS or SESSION_TERMINAL. */
int session_for_command(const Caller *caller, const char *sandbox, SessionKind kind, const CommandSpec *spec,
                        const RequestKey *key, SessionRecord *session, Error *err);
int session_for_watch(const Caller *caller, const char *sandbox, const WatchSpec *spec, const RequestKey *key,
                      SessionRecord *session, Error *err);
/* A port session's token opens connections to that port (ports.h). The protocol is "http" or "tcp". */
int session_for_port(const Caller *caller, const char *sandbox, uint16_t port, const char *protocol,
                     const RequestKey *key, SessionRecord *session, Error *err);
/* For a process that was started already. */
int session_for_process(const Caller *caller, const char *sandbox, const char *process, const RequestKey *key,
                        SessionRecord *session, Error *err);

int session_get(const Caller *caller, const char *sandbox, const char *id, SessionRecord *session, Error *err);
int session_list(const Caller *caller, const char *sandbox, const char *kind, const Page *page, Records *records,
                 Error *err);
/* Ends its streams and its tokens, and leaves its process alone. */
int session_revoke(const Caller *caller, const char *sandbox, const char *id, SessionRecord *session, Error *err);

#define TOKEN_PREFIX "bat_"

typedef struct {
    char text[192];
    int64_t expires_at;
} Token;

Token session_token(const Control *control, const SessionRecord *session);
/* A token that is good, but for another session, is ERROR_FORBIDDEN. */
int session_authenticate(Control *control, const char *id, const char *token, SessionRecord *session, Error *err);
/* For a stream that goes on from another worker, which has seen its token. That may have expired since. */
int session_reopen(Control *control, const char *id, SessionRecord *session, Error *err);
