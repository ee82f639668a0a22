/*
 * A WebSocket that can go on from another worker (http/forward.h). The worker's records become the client's bytes, and
 * the client's bytes are kept until the worker has taken them, so that the next worker gets the rest.
 */
#pragma once

#include "front/links.h"
#include "http/forward.h"

/*
 * Carries it for as long as this link does, starting with the bytes in `untaken`. True if it can go on from the mark
 * in `records`, with what `untaken` then holds.
 */
bool conversation_carry(HttpExchange *exchange, Link *link, RecordReader *records, Buffer *untaken, Error *err);
