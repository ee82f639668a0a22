#include "gateway/body.h"

enum {
    DECODED_AT_ONCE = 64 * 1024,
};

/* Gives 1 if there may be more to do with what has been received. */
static int scrub_some(Body *body)
{
    size_t received = body->received.size, decoded = body->decoded.size;

    if (!body->decoder)
        return body->redact(&body->framing, &body->redactor, &body->received, &body->ready) ? 0 : -1;
    if (!decoder_run(body->decoder, &body->received, DECODED_AT_ONCE, &body->decoded))
        return -1;

    bool has_moved = body->received.size != received || body->decoded.size != decoded;

    return body->redact(&body->framing, &body->redactor, &body->decoded, &body->ready) ? has_moved : -1;
}

bool body_advance(Body *body)
{
    int result = 1;

    if (!body->redact) {
        if (body->ready.size == 0)
            buffer_move(&body->received, &body->ready);
        body->is_done = body->has_ended && body->received.size == 0;
        return true;
    }
    while (result > 0 && body->ready.size == 0 && !body->is_done)
        result = scrub_some(body);
    if (result != 0 || !body->has_ended)
        return result >= 0;
    if (body->received.size > 0 || body->decoded.size > 0 || (body->decoder && !decoder_is_complete(body->decoder)))
        return false;
    redactor_flush(&body->redactor, &body->ready);
    return body->is_done = true;
}

void body_free(Body *body)
{
    buffer_free(&body->received);
    buffer_free(&body->ready);
    buffer_free(&body->decoded);
    buffer_free(&body->framing.message);
    redactor_free(&body->redactor);
    if (body->decoder)
        decoder_close(body->decoder);
    *body = (Body){0};
}
