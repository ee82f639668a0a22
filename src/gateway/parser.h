/* Reads one HTTP/1.1 message from a side's input into a Message, through llhttp in strict mode, without blocking. */
#pragma once

#include <llhttp.h>

#include "gateway/passage.h"

typedef struct {
    llhttp_t llhttp;
    Message *message;
    Buffer line; /* a request's target, or a response's reason phrase */
    Buffer name, value;
    bool has_begun, has_head, is_done;
} Parser;

/* Starts on the next message. The parser was zeroed, or has been used. */
void parser_start(Parser *parser, llhttp_type_t type, Message *message);
void parser_free(Parser *parser);

/* Stops after the head, and at the end. Gives 1 if it got further, 0 if it needs input, or -1. */
int parser_run(Parser *parser, Side *side, Error *err);
