/*
 * A message's body on its way through. The protocol that receives it appends to `received`; the one that sends it calls
 * body_advance, and takes from `ready`. It starts zeroed, and then passes everything unchanged.
 */
#pragma once

#include "gateway/decoder.h"
#include "gateway/framing.h"

typedef struct {
    Buffer received, ready;
    bool has_ended; /* nothing more will be received */
    bool is_done;   /* nothing more will become ready */

    Framer *redact;
    Redactor redactor;
    Framing framing;
    Decoder *decoder;
    Buffer decoded;
} Body;

/* Makes a bounded amount ready, once the last has been taken. False if the body cannot be read. */
bool body_advance(Body *body);
void body_free(Body *body);
