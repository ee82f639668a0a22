#include "control/parcel.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "control/uploads.h"

enum {
    SEND_PIECE = 256 * 1024,
};

int parcel_open(Parcel *parcel, Build *build, uint64_t room, Error *err)
{
    *parcel = (Parcel){build, scratch_open(err), .room = room};
    return MIN(parcel->fd, 0);
}

void parcel_close(Parcel *parcel)
{
    fd_close(&parcel->fd);
}

static Digest digest_of_entry(const Frame *entry)
{
    static const Field numbers[] = {FIELD_MODE, FIELD_UID, FIELD_GID, FIELD_SIZE, FIELD_DEVICE, FIELD_ALONE};
    static const Field texts[] = {FIELD_PATH, FIELD_TARGET, FIELD_ATTRIBUTE};
    AUTO_FRAME Frame essence = {0};
    const char *text;

    FOR_EACH (field, numbers)
        frame_put_number(&essence, *field, frame_number(entry, *field));
    FOR_EACH (field, texts) {
        for (size_t position = 0; (text = frame_next_text(entry, *field, &position));)
            frame_put_text(&essence, *field, text);
    }
    return digest_of(buffer_bytes(&essence.fields));
}

int parcel_add(Parcel *parcel, const Frame *frame, Error *err)
{
    const Digest chain[] = {parcel->digest, frame->type == FRAME_ITEM ? digest_of_entry(frame)
                                                                      : digest_of(buffer_bytes(&frame->fields))};
    AUTO_BUFFER Buffer encoded = {0};

    frame_encode(frame, &encoded);
    if (encoded.size > parcel->room - parcel->size)
        return error_set(err, ERROR_TOO_LARGE, "the files take more than the %ju MiB that there is room for",
                         (uintmax_t)(parcel->room / MIB));
    if (build_check(parcel->build, err) < 0 || file_write_at(parcel->fd, buffer_bytes(&encoded), parcel->size, err) < 0)
        return -1;
    parcel->size += encoded.size;
    parcel->digest = digest_of((Bytes){chain, sizeof chain});
    parcel->sources += frame_number(frame, FIELD_ALONE) != 0;
    return 0;
}

int parcel_add_made(Parcel *parcel, const char *name, mode_t mode, Bytes contents, Error *err)
{
    AUTO_FRAME Frame frame = {.type = FRAME_ITEM};

    frame_put_text(&frame, FIELD_PATH, name);
    frame_put_number(&frame, FIELD_MODE, mode);
    frame_put_number(&frame, FIELD_SIZE, contents.size);
    frame_put_number(&frame, FIELD_ALONE, true);
    for (size_t done = 0; parcel_add(parcel, &frame, err) == 0; done += WIRE_DATA_MAX) {
        if (done >= contents.size)
            return 0;
        frame_reset(&frame, FRAME_DATA);
        frame_put_bytes(&frame, FIELD_DATA,
                        (Bytes){(const char *)contents.data + done, MIN(contents.size - done, WIRE_DATA_MAX)});
    }
    return -1;
}

int parcel_add_from(Parcel *parcel, Machine *machine, const Strings *patterns, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_PACK};
    AUTO_CALL Call call = CALL_NONE;

    for (size_t i = 0; i < patterns->count; i++)
        frame_put_text(&frame, FIELD_PATH, patterns->items[i]);
    if (call_open(&call, machine, &frame, err) < 0)
        return -1;
    while (call_receive(&call, &frame, AGENT_TIMEOUT, err) == 0) {
        if (frame.type != FRAME_ITEM && frame.type != FRAME_DATA)
            return frame.type == FRAME_END ? 0 : agent_garbage("a frame out of turn", err);
        if (parcel_add(parcel, &frame, err) < 0)
            return -1;
    }
    return -1;
}

/* Stops early if the agent speaks, since that is to say what went wrong. */
static int send_all(Parcel *parcel, Call *call, Error *err)
{
    AUTO(free) void *piece = reallocate(NULL, SEND_PIECE, 1);
    Wait until_shown = wait_for(SECONDS(2));

    for (uint64_t done = 0; done < parcel->size; done += SEND_PIECE) {
        size_t size = MIN(parcel->size - done, SEND_PIECE);

        if (build_check(parcel->build, err) < 0 || file_read_at(parcel->fd, piece, size, done, err) < 0)
            return -1;
        if (wait_fd(call->fd, POLLIN, wait_for(0), err) == 0)
            return 0;
        if (io_write(call->fd, (Bytes){piece, size}, wait_at_most(build_wait(parcel->build), AGENT_TIMEOUT), err) < 0)
            return err->kind == ERROR_CLOSED ? build_check(parcel->build, err) : -1;
        if (wait_is_over(until_shown))
            build_progress(parcel->build, "Copying", done + size, parcel->size);
    }
    return call_send(call, &(Frame){.type = FRAME_END}, AGENT_TIMEOUT, err) < 0 && err->kind != ERROR_CLOSED ? -1 : 0;
}

int parcel_deliver(Parcel *parcel, Machine *machine, const Destination *destination, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_UNPACK};
    AUTO_CALL Call call = CALL_NONE;

    frame_put_text(&frame, FIELD_PATH, destination->path);
    frame_put_text(&frame, FIELD_USER, destination->owner);
    if (destination->mode >= 0)
        frame_put_number(&frame, FIELD_MODE, (uint64_t)destination->mode);
    if (call_open(&call, machine, &frame, err) < 0 || call_expect(&call, FRAME_OK, &frame, AGENT_TIMEOUT, err) < 0 ||
        send_all(parcel, &call, err) < 0)
        return -1;
    return call_expect(&call, FRAME_OK, &frame, AGENT_TIMEOUT, err);
}
