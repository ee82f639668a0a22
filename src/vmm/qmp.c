#include "vmm/qmp.h"

#include "base/text.h"

enum {
    LINE_SIZE_MAX = 64 * 1024,
    READ_SIZE = 4 * 1024,
    MESSAGES_MAX = 1024, /* that may come before a result */
};

static json_t *read_message(VmmControl *control, Error *err)
{
    Buffer *unread = &control->unread;
    const char *newline;

    while (!(newline = memchr(buffer_text(unread), '\n', unread->size))) {
        ssize_t length = io_read(control->fd, buffer_reserve(unread, READ_SIZE), READ_SIZE, control->wait, err);

        if (length == 0)
            error_set(err, ERROR_CLOSED, "QEMU closed its control socket");
        if (length > 0 && (unread->size += (size_t)length) > LINE_SIZE_MAX)
            length = error_set(err, ERROR_PROTOCOL, "QEMU's reply is too long");
        if (length <= 0)
            return NULL;
    }

    size_t size = (size_t)(newline + 1 - unread->data);
    json_t *message = json_parse((Bytes){unread->data, size}, err);

    unread->size -= size;
    memmove(unread->data, newline + 1, unread->size);
    if (!message)
        error_as(err, ERROR_PROTOCOL);
    return message;
}

/* Passes over the banner, events, and the results of commands that an earlier connection left behind. */
static int read_result(VmmControl *control, json_int_t id, Error *err)
{
    for (int i = 0; i < MESSAGES_MAX; i++) {
        AUTO(json_decref) json_t *message = read_message(control, err);

        if (!message)
            return -1;
        if (json_get_number(message, "id") != id)
            continue;
        if (json_object_get(message, "return"))
            return 0;

        const char *reason = json_get_text(json_object_get(message, "error"), "desc");

        return error_set(err, ERROR_INTERNAL, "%s", reason ? reason : "no reason given");
    }
    return error_set(err, ERROR_PROTOCOL, "too many messages before the result");
}

int qmp_execute(VmmControl *control, const char *command, json_t *arguments, Error *err)
{
    json_int_t id = clock_monotonic_ns();
    AUTO(json_decref) json_t *request = json_pack("{ss sI so*}", "execute", command, "id", id, "arguments", arguments);
    AUTO_BUFFER Buffer line = {0};

    if (!control->is_introduced)
        buffer_append_text(&line, "{\"execute\":\"qmp_capabilities\"}\n");
    control->is_introduced = true;
    json_append(&line, request);
    buffer_append_text(&line, "\n");
    if (io_write(control->fd, buffer_bytes(&line), control->wait, err) < 0 || read_result(control, id, err) < 0)
        return error_wrap(err, "QEMU's %s", command);
    return 0;
}

int qmp_await_migration(VmmControl *control, Error *err)
{
    for (int i = 0; i < MESSAGES_MAX; i++) {
        AUTO(json_decref) json_t *message = read_message(control, err);
        const char *status = json_get_text(json_object_get(message, "data"), "status");

        if (!message || text_equal(status, "completed"))
            return message ? 0 : -1;
        if (text_equal(status, "failed"))
            break;
    }
    return error_set(err, ERROR_INTERNAL, "QEMU's migration failed");
}
