#include "cli/bench/calls.h"

#include <sys/socket.h>

#include "base/process.h"
#include "base/text.h"
#include "cli/bench/system.h"
#include "cli/client/interrupt.h"
#include "cli/server.h"
#include "wire/hardware.h"

enum {
    EXIT_EVENT_MAX = 1024,
    DIAL_PATIENCE = 250, /* as in node/agent.c */
    ENTROPY_SIZE = 32,
    OUTPUT_LIMIT = 256 * 1024 * 1024,
};

/* Takes the result. */
static int read_id(json_t *result, const char *name, Id *id, Error *err)
{
    AUTO(json_decref) json_t *owned = result;

    if (owned && !json_get_text(owned, name))
        return error_from_json(json_object_get(owned, "error"), err);
    if (owned)
        *id = id_of(json_get_text(owned, name));
    return owned ? 0 : -1;
}

int api_create(Client *client, json_t *fields, Id *sandbox, Error *err)
{
    /* A slow row must not find that its sandbox has gone to sleep. */
    AUTO(json_decref)
    json_t *request =
        json_pack("{ss s{sb} s{s[]}}", "template", "base", "metadata", RUN_MARKER, true, "auto_lifecycle", "stages");

    json_object_update_new(request, fields);
    return read_id(client_operate(client, "POST", request, err, "/v1/sandboxes"), "sandbox_id", sandbox, err);
}

int api_create_and_run(Client *client, json_t *fields, Id *sandbox, Error *err)
{
    return api_create(client, fields, sandbox, err) < 0 || api_run(client, sandbox, ARGV(FIRST_COMMAND), err) < 0 ? -1
                                                                                                                  : 0;
}

int api_act(Client *client, const Id *sandbox, const char *verb, Error *err)
{
    return client_discard(client_operate(client, "POST", NULL, err, "/v1/sandboxes/%s:%s", sandbox->text, verb));
}

int api_delete(Client *client, const Id *sandbox, Error *err)
{
    return client_discard(client_operate(client, "DELETE", NULL, err, "/v1/sandboxes/%s", sandbox->text));
}

int api_snapshot(Client *client, const Id *sandbox, Id *snapshot, Error *err)
{
    return read_id(client_operate(client, "POST", NULL, err, "/v1/sandboxes/%s:checkpoint", sandbox->text),
                   "snapshot_id", snapshot, err);
}

int api_fork(Client *client, const Id *parent, Id *children, size_t count, Error *err)
{
    AUTO(json_decref) json_t *request = json_pack("{sI}", "count", (json_int_t)count);
    AUTO(json_decref)
    json_t *result = client_operate(client, "POST", request, err, "/v1/sandboxes/%s:fork", parent->text);

    for (size_t i = 0; i < count; i++) {
        if (read_id(json_incref(json_array_get(json_object_get(result, "results"), i)), "sandbox_id", &children[i],
                    err) < 0)
            return -1;
    }
    return 0;
}

/* Output is counted and not decoded, so that the client's own work stays out of the figures. */
static ssize_t read_events(HttpReader *reader, const char *command, Error *err)
{
    AUTO_BUFFER Buffer tail = {0};
    size_t size = 0;
    Bytes piece;
    int more;

    while ((more = http_read_body(reader, &piece, interruptible(PATIENCE), err)) > 0) {
        size_t kept = MIN(piece.size, EXIT_EVENT_MAX);

        size += piece.size;
        buffer_drop(&tail, tail.size - MIN(tail.size, EXIT_EVENT_MAX));
        buffer_append(&tail, (const char *)piece.data + piece.size - kept, kept);
    }
    if (more == 0 && !strstr(buffer_text(&tail), "\"exit_code\":0"))
        return error_set(err, ERROR_INTERNAL, "%s failed in the sandbox", command);
    return more < 0 ? -1 : (ssize_t)size;
}

ssize_t api_run(Client *client, const Id *sandbox, const char *const *argv, Error *err)
{
    AUTO(free) char *target = text_printf("/v1/sandboxes/%s/commands", sandbox->text);
    AUTO(json_decref) json_t *request = json_pack("{s[]}", "command");
    AUTO_BUFFER Buffer body = {0};

    for (size_t i = 0; argv[i]; i++)
        json_array_append_new(json_object_get(request, "command"), json_string(argv[i]));
    json_append(&body, request);
    if (client_send(client,
                    (HttpRequest){"POST", target, "Content-Type: application/json\r\nAccept: text/event-stream\r\n",
                                  .body = buffer_bytes(&body)},
                    err) < 0 ||
        client_receive_head(client, err) < 0)
        return -1;
    return read_events(&client->connection->reader, argv[0], err);
}

ssize_t body_discard(HttpClient *connection, Error *err)
{
    size_t size = 0;
    Bytes piece;
    int more;

    while ((more = http_read_body(&connection->reader, &piece, interruptible(PATIENCE), err)) > 0)
        size += piece.size;
    return more < 0 ? -1 : (ssize_t)size;
}

static int dial(int network, Wait wait, Error *err)
{
    int fd;

    do
        fd = namespace_connect(network, AGENT_LINK.guest.address, AGENT_PORT, wait_at_most(wait, DIAL_PATIENCE), err);
    while (fd < 0 && err->kind == ERROR_TIMEOUT && !wait_is_over(wait));
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    return fd;
}

/* The frame that ends the answer takes the place of the request. */
static int ask(int network, Frame *frame, FrameType last, Error *err)
{
    Wait wait = interruptible(PATIENCE);
    AUTO_FD int fd = dial(network, wait, err);
    int result = fd < 0 ? -1 : frame_send(fd, frame, wait, err);

    while (result == 0 && frame->type != last) {
        if ((result = frame_receive(fd, frame, wait, err)) == 0 && frame->type == FRAME_ERROR)
            result = error_errnum(err, (int)frame_number(frame, FIELD_ERRNO), "it refused");
    }
    return result < 0 ? error_wrap(err, "ask the agent") : 0;
}

int direct_greet(int network, bool is_restored, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_GREET};
    uint8_t entropy[ENTROPY_SIZE];

    random_fill(entropy, sizeof entropy);
    frame_put_number(&frame, FIELD_TIME, (uint64_t)clock_wall_ns());
    frame_put_bytes(&frame, FIELD_ENTROPY, (Bytes){entropy, sizeof entropy});
    frame_put_text(&frame, FIELD_HOSTNAME, id_generate("bare-").text);
    frame_put_number(&frame, FIELD_RESTORED, is_restored);
    frame_put_number(&frame, FIELD_LIMIT, OUTPUT_LIMIT);
    return ask(network, &frame, FRAME_OK, err);
}

int direct_freeze(int network, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_FREEZE};

    return ask(network, &frame, FRAME_OK, err);
}

int direct_run(int network, const char *const *argv, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_RUN};

    frame_put_text(&frame, FIELD_PROCESS, id_generate("proc_").text);
    frame_put_text(&frame, FIELD_USER, "user");
    for (size_t i = 0; argv[i]; i++)
        frame_put_text(&frame, FIELD_ARGUMENT, argv[i]);
    if (ask(network, &frame, FRAME_EXIT, err) < 0)
        return -1;
    if (frame_number(&frame, FIELD_ENDING) != ENDING_EXITED || frame_number(&frame, FIELD_EXIT_CODE) != 0)
        return error_set(err, ERROR_INTERNAL, "%s failed in the guest", argv[0]);
    return 0;
}
