#include "guest/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/socket.h"
#include "base/thread.h"
#include "guest/commands.h"
#include "guest/diff.h"
#include "guest/entries.h"
#include "guest/export.h"
#include "guest/files.h"
#include "guest/greeting.h"
#include "guest/ports.h"
#include "guest/samples.h"
#include "guest/standing.h"
#include "guest/tracking.h"
#include "guest/transfer.h"
#include "guest/trust.h"
#include "guest/unpack.h"
#include "guest/watch.h"

enum {
    CONNECTIONS_MAX = 2048,
    REQUEST_TIMEOUT = 60 * 1000,
    ACCEPT_PAUSE = 10,
    /* Little is queued unsent, so that what a writer sees of a reader's progress is recent. */
    UNSENT_MAX = 256 * 1024,
};

static Handler *const HANDLERS[] = {
    [REQUEST_GREET] = handle_greet,
    [REQUEST_FREEZE] = handle_freeze,
    [REQUEST_STATS] = handle_stats,
    [REQUEST_TRUST] = handle_trust,
    [REQUEST_RUN] = handle_attach,
    [REQUEST_ATTACH] = handle_attach,
    [REQUEST_INPUT] = handle_input,
    [REQUEST_RESIZE] = handle_resize,
    [REQUEST_SIGNAL] = handle_signal,
    [REQUEST_PROCESS] = handle_process,
    [REQUEST_PROCESS_LIST] = handle_process_list,
    [REQUEST_STAT] = handle_stat,
    [REQUEST_LIST] = handle_list,
    [REQUEST_READ] = handle_read,
    [REQUEST_WRITE] = handle_write,
    [REQUEST_MKDIR] = handle_mkdir,
    [REQUEST_REMOVE] = handle_remove,
    [REQUEST_RENAME] = handle_rename,
    [REQUEST_WATCH] = handle_watch,
    [REQUEST_TRACK] = handle_track,
    [REQUEST_CHANGED] = handle_changed,
    [REQUEST_DIFF] = handle_diff,
    [REQUEST_CONNECT] = handle_connect,
    [REQUEST_WATCH_OPEN] = handle_watch_open,
    [REQUEST_WATCH_READ] = handle_watch_read,
    [REQUEST_WATCH_CLOSE] = handle_watch_close,
    [REQUEST_SAMPLES] = handle_samples,
    [REQUEST_PROCESS_FIND] = handle_process_find,
    [REQUEST_DETACH] = handle_detach,
    [REQUEST_MARK] = handle_mark,
    [REQUEST_EXPORT] = handle_export,
    [REQUEST_PACK] = handle_pack,
    [REQUEST_UNPACK] = handle_unpack,
};

static struct {
    pthread_mutex_t lock;
    int listener;
    Request *requests[CONNECTIONS_MAX];
} server = {.lock = PTHREAD_MUTEX_INITIALIZER};

int request_send(const Request *request, const Frame *frame, Error *err)
{
    return frame_send(request->fd, frame, WAIT_FOREVER, err);
}

Wait request_wait(const Request *request)
{
    return wait_or_cancel(WAIT_FOREVER, request->fd);
}

void server_drop_others(const Request *request)
{
    LOCK(&server.lock);

    FOR_EACH (other, server.requests) {
        if (*other && *other != request)
            socket_reset((*other)->fd);
    }
}

/* Finds `old` in the table and puts `new` in its place. */
static bool swap_request(const Request *old, Request *new)
{
    LOCK(&server.lock);

    FOR_EACH (slot, server.requests) {
        if (*slot == old) {
            *slot = new;
            return true;
        }
    }
    return false;
}

static void request_free(Request *request)
{
    swap_request(request, NULL);
    fd_close(&request->fd);
    frame_free(&request->frame);
    frame_free(&request->reply);
    free(request);
}

DEFINE_AUTO(Request, request_free)

static int dispatch(Request *request, Error *err)
{
    if (frame_receive(request->fd, &request->frame, wait_for(REQUEST_TIMEOUT), err) < 0)
        return -1;

    size_t type = request->frame.type;

    if (type >= ARRAY_LEN(HANDLERS) || !HANDLERS[type])
        return error_errnum(err, ENOSYS, "this sandbox's agent does not know request %zu", type);
    frame_reset(&request->reply, FRAME_OK);
    return HANDLERS[type](request, err);
}

static void *serve(void *argument)
{
    AUTO(request_free) Request *request = argument;
    Error err;

    if (dispatch(request, &err) < 0) {
        /* The host hears of errors by errno, and one that has none is the request's own fault. */
        frame_reset(&request->reply, FRAME_ERROR);
        frame_put_number(&request->reply, FIELD_ERRNO, (uint64_t)(err.errnum ? err.errnum : EINVAL));
        frame_put_text(&request->reply, FIELD_MESSAGE, err.message);
    }
    request_send(request, &request->reply, &err);
    return NULL;
}

static _Noreturn void *accept_requests(void *unused)
{
    Error err;

    (void)unused;
    for (uint64_t number = 1;; number++) {
        wait_fd(server.listener, POLLIN, WAIT_FOREVER, &err);

        int fd = accept4(server.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (fd < 0) {
            wait_pause(ACCEPT_PAUSE, WAIT_FOREVER, &err);
            continue;
        }

        Request *request = allocate(sizeof *request);

        *request = (Request){.fd = fd, .number = number};
        if (!swap_request(NULL, request) || thread_start(NULL, serve, request, &err) < 0)
            request_free(request);
    }
}

int server_start(int listener, Error *err)
{
    server.listener = listener;
    socket_set_option(listener, IPPROTO_TCP, TCP_NODELAY, 1);
    socket_set_option(listener, IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_MAX);
    return thread_start(NULL, accept_requests, NULL, err);
}
