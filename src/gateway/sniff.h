/*
 * What a connection carries, from the guest's first bytes.
 *
 * Two questions with opposite doubts. `sniff` picks the protocol to serve, and is sure when it names one. The watch
 * then follows whatever is relayed as "other", and raises the alarm if any server might take it for HTTP or TLS after
 * all, however slowly it arrives. So a guest gains nothing by a request that is too odd for us and still good for a
 * CDN.
 */
#pragma once

#include "base/buffer.h"

typedef enum {
    SNIFFED_TOO_LITTLE,
    SNIFFED_TLS,
    SNIFFED_HTTP1,
    SNIFFED_HTTP2,
    SNIFFED_SSH,
    SNIFFED_OTHER,
} Sniffed;

Sniffed sniff(Bytes start);

/* Starts zeroed. */
typedef struct {
    uint8_t first[6];
    size_t seen;
    size_t matched; /* of "http/", after white space */
    bool has_word, is_after_space, is_over;
} Watch;

/* True, once, with the bytes that would complete the start of a request or a handshake. */
bool watch_sees_web(Watch *watch, Bytes next);
