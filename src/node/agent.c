#include "node/agent.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "base/text.h"
#include "node/internal.h"
#include "wire/hardware.h"

enum {
    DIAL_PATIENCE = 250,
    DIAL_PATIENCE_GROWTH = 16, /* it grows by one part in this many of the time that has passed */
    RECEIVE_BUFFER = 1024 * 1024,
    MESSAGE_MAX = 400,
};

static ErrorKind kind_of(int errnum)
{
    static const struct {
        int errnum;
        ErrorKind kind;
    } kinds[] = {
        {ENOENT, ERROR_NOT_FOUND},     {WIRE_NO_PROCESS, ERROR_NOT_FOUND},
        {EACCES, ERROR_FORBIDDEN},     {EPERM, ERROR_FORBIDDEN},
        {EROFS, ERROR_FORBIDDEN},      {EEXIST, ERROR_CONFLICT},
        {ENOTEMPTY, ERROR_CONFLICT},   {EBUSY, ERROR_CONFLICT},
        {ETXTBSY, ERROR_CONFLICT},     {ENOSPC, ERROR_PRECONDITION},
        {EDQUOT, ERROR_PRECONDITION},  {EFBIG, ERROR_PRECONDITION},
        {EIO, ERROR_PRECONDITION},     {ENOSYS, ERROR_PRECONDITION},
        {EAGAIN, ERROR_BUSY},          {ENOMEM, ERROR_BUSY},
        {EMFILE, ERROR_BUSY},          {ENFILE, ERROR_BUSY},
        {WIRE_KEY_IN_USE, ERROR_BUSY}, {WIRE_KEY_REUSED, ERROR_IDEMPOTENCY},
    };

    FOR_EACH (entry, kinds) {
        if (entry->errnum == errnum)
            return entry->kind;
    }
    return ERROR_INVALID;
}

int agent_garbage(const char *what, Error *err)
{
    return error_set(err, ERROR_PROTOCOL, "the sandbox's agent is broken: it sent %s", what);
}

static int call_failed(Error *err)
{
    if (err->kind == ERROR_TIMEOUT)
        return error_set(err, ERROR_UNAVAILABLE, "the sandbox's agent does not answer");
    if (err->kind == ERROR_CLOSED)
        return error_set(err, ERROR_CLOSED, "the connection to the sandbox was lost");
    return err->kind == ERROR_PROTOCOL ? error_wrap(err, "the sandbox's agent is broken") : -1;
}

static int try_to_connect(Machine *machine, int64_t patience, Wait wait, Error *err)
{
    struct sockaddr_in agent = {.sin_family = AF_INET, .sin_port = htons(AGENT_PORT)};
    AUTO_DESCRIPTORS Descriptors fds = {0};

    inet_pton(AF_INET, AGENT_LINK.guest.address, &agent.sin_addr);
    if (keeper_ask(&machine->id, KEEPER_MAKE_SOCKET, 1, &fds, wait, err) < 0)
        return -1;
    socket_set_option(fds.fds[0], IPPROTO_TCP, TCP_NODELAY, 1);
    socket_set_option(fds.fds[0], SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER);
    if (socket_connect(fds.fds[0], &agent, sizeof agent, wait_at_most(wait, patience), err) < 0)
        return err->errnum == ECONNREFUSED || err->errnum == ECONNRESET ? error_as(err, ERROR_CLOSED) : -1;
    return fd_take(&fds.fds[0]);
}

/* A guest that is only just starting drops a SYN, and the kernel would wait a second or more to send it again. */
int call_dial(Call *call, Machine *machine, int64_t timeout, Error *err)
{
    Wait wait = machine_wait(machine, timeout);
    int64_t start = clock_monotonic();

    *call = (Call){-1, machine_ref(machine)};
    do {
        call->fd =
            try_to_connect(machine, DIAL_PATIENCE + (clock_monotonic() - start) / DIAL_PATIENCE_GROWTH, wait, err);
    } while (call->fd < 0 && err->kind == ERROR_TIMEOUT && !wait_is_over(wait));
    return call->fd < 0 ? call_failed(err) : 0;
}

int call_open(Call *call, Machine *machine, const Frame *request, Error *err)
{
    return call_dial(call, machine, AGENT_TIMEOUT, err) < 0 ? -1 : call_send(call, request, AGENT_TIMEOUT, err);
}

/* A reset, so that no socket lingers to keep the namespace alive, waiting for a guest that is gone. */
void call_close(Call *call)
{
    if (call->fd >= 0)
        setsockopt(call->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    fd_close(&call->fd);
    if (call->machine)
        machine_unref(TAKE(call->machine));
}

int call_lifeline(const Call *call)
{
    return call->machine ? call->machine->process : -1;
}

int call_send(Call *call, const Frame *frame, int64_t timeout, Error *err)
{
    return frame_send(call->fd, frame, machine_wait(call->machine, timeout), err) < 0 ? call_failed(err) : 0;
}

int call_receive(Call *call, Frame *frame, int64_t timeout, Error *err)
{
    if (frame_receive(call->fd, frame, machine_wait(call->machine, timeout), err) < 0)
        return call_failed(err);
    if (frame->type != FRAME_ERROR)
        return 0;

    const char *message = frame_text(frame, FIELD_MESSAGE);
    int errnum = (int)frame_number(frame, FIELD_ERRNO);

    error_set(err, kind_of(errnum), "%.*s", MESSAGE_MAX, message ? message : "the sandbox's agent gave no reason");
    text_flatten(err->message);
    err->errnum = errnum;
    return -1;
}

int call_expect(Call *call, FrameType type, Frame *frame, int64_t timeout, Error *err)
{
    if (call_receive(call, frame, timeout, err) < 0)
        return -1;
    return frame->type == type ? 0 : agent_garbage("a frame out of turn", err);
}

int call_next_item(Call *call, Frame *frame, ListBounds *bounds, Error *err)
{
    if (call_receive(call, frame, bounds->wait.deadline - clock_monotonic(), err) < 0)
        return -1;
    if (frame->type != FRAME_ITEM)
        return frame->type == FRAME_OK ? 0 : agent_garbage("a frame out of turn", err);
    if (bounds->items == 0 || bounds->bytes < frame->fields.size)
        return error_set(err, ERROR_PRECONDITION, "the sandbox's answer is too long to return");
    bounds->items--;
    bounds->bytes -= frame->fields.size;
    return 1;
}

int agent_ask(Machine *machine, Frame *frame, int64_t timeout, Error *err)
{
    AUTO_CALL Call call = CALL_NONE;

    return call_open(&call, machine, frame, err) < 0 ? -1 : call_expect(&call, FRAME_OK, frame, timeout, err);
}
