#include "gateway/framing.h"

enum {
    GRPC_HEAD_SIZE = 5,
    WEBSOCKET_FINAL = 0x80,
    WEBSOCKET_EXTENSIONS = 0x70,
    WEBSOCKET_CONTROL = 0x08,
    WEBSOCKET_OPCODE = 0x0f,
    WEBSOCKET_MASKED = 0x80,
    WEBSOCKET_SIZE_16 = 126,
    WEBSOCKET_SIZE_64 = 127,
    FRAGMENT_SIZE = 64 * 1024, /* a longer message is passed on in pieces */
};

static uint64_t read_big_endian(const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;

    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

/* Passes on what has come of the frame's payload, from that offset. Gives the offset after it. */
static size_t pass_payload(Framing *framing, Redactor *redactor, const Buffer *input, size_t at, Buffer *output)
{
    size_t size = MIN(framing->left, input->size - at);

    redactor_pass(redactor, (Bytes){input->data + at, size}, output);
    framing->left -= size;
    framing->is_in_frame = framing->left > 0;
    if (!framing->is_in_frame && framing->is_last)
        redactor_flush(redactor, output);
    return at + size;
}

bool redact_plain(Framing *framing, Redactor *redactor, Buffer *input, Buffer *output)
{
    (void)framing;
    redactor_pass_all(redactor, input, output);
    return true;
}

bool redact_grpc(Framing *framing, Redactor *redactor, Buffer *input, Buffer *output)
{
    size_t at = 0;

    while (input->size - at >= (framing->is_in_frame ? 1 : GRPC_HEAD_SIZE)) {
        const uint8_t *head = (const uint8_t *)input->data + at;

        if (!framing->is_in_frame) {
            /* It is compressed, which was not offered. */
            if (head[0] != 0)
                return false;
            framing->left = read_big_endian(head + 1, GRPC_HEAD_SIZE - 1);
            framing->is_last = true;
            buffer_append(output, head, GRPC_HEAD_SIZE);
            at += GRPC_HEAD_SIZE;
        }
        at = pass_payload(framing, redactor, input, at, output);
    }
    buffer_drop(input, at);
    return true;
}

static void write_frame(uint8_t first, Bytes payload, Buffer *output)
{
    size_t extra = payload.size < WEBSOCKET_SIZE_16 ? 0 : payload.size <= UINT16_MAX ? 2 : 8;
    const uint8_t head[] = {first, extra == 0   ? (uint8_t)payload.size
                                   : extra == 2 ? WEBSOCKET_SIZE_16
                                                : WEBSOCKET_SIZE_64};

    buffer_append(output, head, sizeof head);
    while (extra-- > 0)
        buffer_append(output, &(uint8_t){(uint8_t)(payload.size >> 8 * extra)}, 1);
    buffer_append(output, payload.data, payload.size);
}

/* It may come between the fragments of a message, and so is redacted by itself. */
static void pass_control_frame(const Redactor *redactor, uint8_t first, Bytes payload, Buffer *output)
{
    __attribute__((cleanup(redactor_free))) Redactor own = {.spellings = redactor->spellings};
    AUTO_BUFFER Buffer redacted = {0};

    redactor_pass(&own, payload, &redacted);
    redactor_flush(&own, &redacted);
    write_frame(first, buffer_bytes(&redacted), output);
}

/* Gives how much it took, 0 if more must come first, or -1. */
static ssize_t begin_frame(Framing *framing, const Redactor *redactor, Bytes input, Buffer *output)
{
    const uint8_t *head = input.data;

    if (input.size < 2)
        return 0;

    size_t extra = head[1] == WEBSOCKET_SIZE_16 ? 2 : head[1] == WEBSOCKET_SIZE_64 ? 8 : 0;
    bool is_control = head[0] & WEBSOCKET_CONTROL;

    if (head[0] & WEBSOCKET_EXTENSIONS || head[1] & WEBSOCKET_MASKED || (is_control && extra))
        return -1;
    if (input.size < 2 + (is_control ? head[1] : extra))
        return 0;
    if (is_control) {
        pass_control_frame(redactor, head[0], (Bytes){head + 2, head[1]}, output);
        return 2 + head[1];
    }
    framing->left = extra ? read_big_endian(head + 2, extra) : head[1];
    framing->is_last = head[0] & WEBSOCKET_FINAL;
    framing->opcode |= head[0] & WEBSOCKET_OPCODE;
    framing->is_in_frame = true;
    return (ssize_t)(2 + extra);
}

bool redact_websocket(Framing *framing, Redactor *redactor, Buffer *input, Buffer *output)
{
    size_t at = 0;

    while (at < input->size) {
        if (!framing->is_in_frame) {
            ssize_t taken = begin_frame(framing, redactor, (Bytes){input->data + at, input->size - at}, output);

            if (taken < 0)
                return false;
            if (taken == 0)
                break;
            at += (size_t)taken;
            if (!framing->is_in_frame)
                continue;
        }
        at = pass_payload(framing, redactor, input, at, &framing->message);

        bool is_whole = framing->is_last && !framing->is_in_frame;

        if (is_whole || framing->message.size >= FRAGMENT_SIZE) {
            write_frame(framing->opcode | (is_whole ? WEBSOCKET_FINAL : 0), buffer_bytes(&framing->message), output);
            framing->message.size = framing->opcode = 0;
        }
    }
    buffer_drop(input, at);
    return true;
}
