/*
 * Carries bytes both ways between two connections, until each direction has ended. An end is either the plain bytes
 * that follow on a reader, or a WebSocket whose binary messages are the bytes and whose empty message is a half-close.
 */
#pragma once

#include "http/websocket.h"

typedef struct {
    HttpReader *reader;
    WebSocket *socket; /* or null */
} TunnelEnd;

/*
 * Fails if either end was lost, or `lifeline` (or -1) became readable. What an end sent before it was lost has been
 * written to the other. A WebSocket gets its goodbye only after success, so that its peer can tell.
 */
int tunnel_run(TunnelEnd near, TunnelEnd far, int lifeline, Error *err);
