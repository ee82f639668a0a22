/*
 * One client's request on its way to a worker, and the response on its way back. It can be sent to one worker after
 * another, for as long as all that has been read of its body is still at hand. Both messages are written afresh from
 * their parsed fields, bodies stream both ways at once, and a WebSocket becomes a tunnel or a conversation.
 */
#pragma once

#include "front/links.h"
#include "http/forward.h"

enum {
    BODY_AHEAD_MAX = 64 * 1024, /* is read before anybody has said who the client is */
    BODY_KEPT_MAX = 1024 * 1024,
};

/* Starts zeroed, but for the first two. */
typedef struct {
    HttpExchange *exchange;
    const char *domain;
    Buffer body; /* what has been read of it, unless it has spilled */
    bool has_spilled;
    RecordReader records;
    Buffer untaken; /* of a WebSocket */

    bool passes_full;    /* a worker's lack of room is a response like any other */
    int withheld_status; /* a response with this status is a refusal */
    Buffer *collected;   /* if not null, a success's body goes here and not to the client */
} Passage;

#define AUTO_PASSAGE __attribute__((cleanup(passage_free)))

void passage_free(Passage *passage);

typedef enum {
    PASSAGE_OVER,      /* the client has its response, or has gone, or has a part of one that must be cut */
    PASSAGE_COLLECTED, /* see `collected` */
    PASSAGE_ELSEWHERE, /* the worker did nothing, since the request is another's */
    PASSAGE_REFUSED,   /* the worker did nothing, and another may */
    PASSAGE_BROKEN,    /* the worker was lost, and to send the request again does no harm */
    PASSAGE_FAILED,    /* the client is to be told the error */
} PassageResult;

/* Reads a small body whole. Of one that may be large it reads the start if `even_if_large`, and else nothing. */
int passage_read_ahead(Passage *passage, bool even_if_large, Error *err);

/* True if the request may be sent again even when a worker has had all of it. */
bool passage_is_repeatable(const Passage *passage);

/* Sets the error for the last four results. */
PassageResult passage_try(Passage *passage, Link *link, Error *err);
