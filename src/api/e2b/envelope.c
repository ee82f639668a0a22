#include "api/e2b/envelope.h"

#include <endian.h>

typedef struct __attribute__((packed)) {
    uint8_t flags;
    uint32_t size;
} Header;

void envelope_reader_free(EnvelopeReader *reader)
{
    buffer_free(&reader->input);
}

void envelope_reader_shrink(EnvelopeReader *reader)
{
    AUTO_BUFFER Buffer old = reader->input;
    size_t taken = reader->taken;

    *reader = (EnvelopeReader){.limit = reader->limit};
    if (taken < old.size)
        buffer_append(&reader->input, old.data + taken, old.size - taken);
}

void envelope_feed(EnvelopeReader *reader, Bytes piece)
{
    buffer_drop(&reader->input, reader->taken);
    reader->taken = 0;
    buffer_append(&reader->input, piece.data, piece.size);
}

int envelope_next(EnvelopeReader *reader, Bytes *message, Error *err)
{
    size_t available = reader->input.size - reader->taken;
    Header header;

    if (available < sizeof header)
        return 0;
    memcpy(&header, reader->input.data + reader->taken, sizeof header);

    size_t size = be32toh(header.size);

    if (header.flags != ENVELOPE_MESSAGE)
        return error_set(err, ERROR_INVALID, "a message has the flags %#x: send it framed, and not compressed",
                         header.flags);
    if (size > reader->limit)
        return error_set(err, ERROR_TOO_LARGE, "a message is larger than %zu bytes", reader->limit);
    if (available - sizeof header < size)
        return 0;
    *message = (Bytes){reader->input.data + reader->taken + sizeof header, size};
    reader->taken += sizeof header + size;
    return 1;
}

int envelope_finish(const EnvelopeReader *reader, Error *err)
{
    return reader->taken < reader->input.size ? error_set(err, ERROR_INVALID, "the request ends within a message") : 0;
}

size_t envelope_open(Buffer *out, uint8_t flags)
{
    buffer_append(out, &(Header){flags, 0}, sizeof(Header));
    return out->size;
}

void envelope_close(Buffer *out, size_t start)
{
    uint32_t size = htobe32((uint32_t)(out->size - start));

    memcpy(out->data + start - sizeof size, &size, sizeof size);
}
