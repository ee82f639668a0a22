#include "wire/frame.h"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    FRAME_MAGIC = 'B',
    COPIED_MAX = 16 * 1024, /* a larger payload is sent from where it is, at the price of a second write */
};

typedef struct __attribute__((packed)) {
    uint16_t magic;
    uint16_t type;
    uint32_t size;
} FrameHeader;

typedef struct __attribute__((packed)) {
    uint8_t tag;
    uint32_t size;
} FieldHeader;

void frame_free(Frame *frame)
{
    buffer_free(&frame->fields);
}

void frame_reset(Frame *frame, FrameType type)
{
    frame->type = type;
    frame->fields.size = 0;
}

static void append_field(Buffer *out, Field field, Bytes value)
{
    FieldHeader header = {(uint8_t)field, htole32((uint32_t)value.size)};

    buffer_append(out, &header, sizeof header);
    buffer_append(out, value.data, value.size);
}

void frame_put_bytes(Frame *frame, Field field, Bytes value)
{
    append_field(&frame->fields, field, value);
}

ssize_t frame_put_file(Frame *frame, Field field, int fd, size_t most, off_t offset)
{
    char *room = buffer_reserve(&frame->fields, sizeof(FieldHeader) + most);
    ssize_t size = pread(fd, room + sizeof(FieldHeader), most, offset);

    if (size > 0) {
        memcpy(room, &(FieldHeader){(uint8_t)field, htole32((uint32_t)size)}, sizeof(FieldHeader));
        frame->fields.size += sizeof(FieldHeader) + (size_t)size;
    }
    return size;
}

void frame_put_number(Frame *frame, Field field, uint64_t value)
{
    uint64_t encoded = htole64(value);

    frame_put_bytes(frame, field, (Bytes){&encoded, sizeof encoded});
}

void frame_put_text(Frame *frame, Field field, const char *value)
{
    if (value)
        frame_put_bytes(frame, field, (Bytes){value, strlen(value) + 1});
}

/* The checked cursor. It does not move past a field that overruns the frame. */
static bool step(const Frame *frame, size_t *position, uint8_t *tag, Bytes *value)
{
    size_t left = frame->fields.size - *position;
    FieldHeader header;

    if (left < sizeof header)
        return false;
    memcpy(&header, frame->fields.data + *position, sizeof header);

    size_t size = le32toh(header.size);

    if (size > left - sizeof header)
        return false;
    *tag = header.tag;
    *value = (Bytes){frame->fields.data + *position + sizeof header, size};
    *position += sizeof header + size;
    return true;
}

static Bytes next_field(const Frame *frame, Field field, size_t *position)
{
    uint8_t tag;
    Bytes value;

    while (step(frame, position, &tag, &value)) {
        if (tag == field)
            return value;
    }
    return (Bytes){0};
}

const char *frame_next_text(const Frame *frame, Field field, size_t *position)
{
    Bytes value = next_field(frame, field, position);

    return value.size > 0 && strnlen(value.data, value.size) == value.size - 1 ? value.data : NULL;
}

bool frame_next_number(const Frame *frame, Field field, size_t *position, uint64_t *value)
{
    Bytes bytes = next_field(frame, field, position);

    if (bytes.size != sizeof *value)
        return false;
    memcpy(value, bytes.data, sizeof *value);
    *value = le64toh(*value);
    return true;
}

Bytes frame_bytes(const Frame *frame, Field field)
{
    return next_field(frame, field, &(size_t){0});
}

uint64_t frame_number(const Frame *frame, Field field)
{
    uint64_t value;

    return frame_next_number(frame, field, &(size_t){0}, &value) ? value : 0;
}

const char *frame_text(const Frame *frame, Field field)
{
    return frame_next_text(frame, field, &(size_t){0});
}

bool frame_has(const Frame *frame, Field field)
{
    return frame_bytes(frame, field).data != NULL;
}

static FrameHeader header_of(const Frame *frame)
{
    return (FrameHeader){htole16(FRAME_MAGIC), htole16((uint16_t)frame->type), htole32((uint32_t)frame->fields.size)};
}

void frame_encode(const Frame *frame, Buffer *out)
{
    FrameHeader header = header_of(frame);

    buffer_append(out, &header, sizeof header);
    buffer_append(out, frame->fields.data, frame->fields.size);
}

void frame_encode_with(const Frame *frame, Field field, Bytes value, Buffer *out)
{
    FrameHeader header = header_of(frame);

    header.size = htole32((uint32_t)(frame->fields.size + sizeof(FieldHeader) + value.size));
    buffer_append(out, &header, sizeof header);
    buffer_append(out, frame->fields.data, frame->fields.size);
    append_field(out, field, value);
}

int frame_send(int fd, const Frame *frame, Wait wait, Error *err)
{
    AUTO_BUFFER Buffer out = {0};

    if (frame->fields.size > WIRE_PAYLOAD_MAX)
        return error_set(err, ERROR_TOO_LARGE, "a frame of %zu bytes is too large to send", frame->fields.size);
    if (frame->fields.size > COPIED_MAX) {
        FrameHeader header = header_of(frame);

        return io_write(fd, (Bytes){&header, sizeof header}, wait, err) < 0
                   ? -1
                   : io_write(fd, buffer_bytes(&frame->fields), wait, err);
    }
    frame_encode(frame, &out);
    return io_write(fd, buffer_bytes(&out), wait, err);
}

int frame_send_piped(int fd, FrameType type, Field field, int pipe, size_t size, Wait wait, Error *err)
{
    struct __attribute__((packed)) {
        FrameHeader frame;
        FieldHeader field;
    } head = {{htole16(FRAME_MAGIC), htole16((uint16_t)type), htole32((uint32_t)(sizeof(FieldHeader) + size))},
              {(uint8_t)field, htole32((uint32_t)size)}};

    if (io_write(fd, (Bytes){&head, sizeof head}, wait, err) < 0)
        return -1;
    while (size > 0) {
        ssize_t length = splice(pipe, NULL, fd, NULL, size, 0);

        if (length > 0)
            size -= (size_t)length;
        else if (errno != EAGAIN && errno != EINTR)
            return error_system(err, "send");
        else if (wait_fd(fd, POLLOUT, wait, err) < 0)
            return -1;
    }
    return 0;
}

int frame_receive(int fd, Frame *frame, Wait wait, Error *err)
{
    FrameHeader header;
    size_t position = 0;
    uint8_t tag;
    Bytes value;

    if (io_read_exactly(fd, &header, sizeof header, wait, err) < 0)
        return -1;

    size_t size = le32toh(header.size);

    if (le16toh(header.magic) != FRAME_MAGIC)
        return error_set(err, ERROR_PROTOCOL, "received something that is not a frame");
    if (size > WIRE_PAYLOAD_MAX)
        return error_set(err, ERROR_PROTOCOL, "received a frame of %zu bytes, over the limit", size);
    frame_reset(frame, le16toh(header.type));
    if (io_read_exactly(fd, buffer_reserve(&frame->fields, size), size, wait, err) < 0)
        return -1;
    frame->fields.size = size;
    while (step(frame, &position, &tag, &value))
        continue;
    return position == size ? 0 : error_set(err, ERROR_PROTOCOL, "received a frame whose fields overrun it");
}
