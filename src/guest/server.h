/*
 * Serves the host: one thread per connection, and one request per connection. A thread ends with its request, so a
 * handler may change its own credentials and need not change them back.
 */
#pragma once

#include "wire/frame.h"

typedef struct {
    int fd;
    uint64_t number; /* in the order of their connections */
    Frame frame;
    Frame reply; /* FRAME_OK unless the handler changes it; sent when the handler succeeds */
} Request;

/* A failure reaches the host as the error's errno and message. */
typedef int Handler(Request *request, Error *err);

int server_start(int listener, Error *err);

/* Sends a frame ahead of the reply, and waits for as long as the host takes to read it. */
int request_send(const Request *request, const Frame *frame, Error *err);

/* A wait that ends when the host hangs up. For requests after which it sends nothing. */
Wait request_wait(const Request *request);

/* Resets every other connection. */
void server_drop_others(const Request *request);
