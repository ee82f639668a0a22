/*
 * One request and its response, whichever version of HTTP carries them. This is where a request is judged, where its
 * credentials are set, and where the response is made safe for the guest to read.
 */
#pragma once

#include "gateway/body.h"
#include "gateway/flow.h"
#include "gateway/headers.h"

typedef struct {
    Headers headers, trailers;
    Body body;
    uint64_t size; /* of the body as it was received */
} Message;

/* Starts zeroed. The protocol fills in both messages; pseudo-headers stand among the others. */
typedef struct {
    Message request, response;
    int status;

    Flow *flow;
    char *method, *path;
    char authority[HOST_NAME_LENGTH_MAX + 8]; /* as it is to be sent */
    HostName name;
    Grant grant;
    Config *config; /* while it is granted */
    Verdict verdict;
    Error failure;
    Strings secrets; /* their names */
    bool is_scrubbed;
} Passage;

/*
 * Judges the request, dials if the flow has yet to, and rewrites the headers. `authority` is the one outside Host, or
 * null. If it gives false, nothing may go upstream, and the response is a whole refusal.
 */
bool passage_open(Passage *passage, Flow *flow, const char *method, const char *authority, const char *path);
/* Makes the response a whole refusal, with that status and the message of the passage's failure. */
void passage_refuse(Passage *passage, int status);

/* For the request's trailers. */
void passage_screen(Headers *headers);
/* For each text of upstream's: a reason phrase, the headers of an interim response, and trailers. */
void passage_redact_text(const Passage *passage, char *text);
void passage_redact(const Passage *passage, Headers *headers);
/* Sets the response's body up, and may remove Content-Length. If it gives false, the response is a refusal instead. */
bool passage_begin_response(Passage *passage, bool has_body);

/* Logs it if it was opened, and leaves it zeroed. */
void passage_close(Passage *passage);
