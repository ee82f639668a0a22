#include "front/conversation.h"

#include "http/duplex.h"
#include "http/websocket.h"

enum {
    UNTAKEN_MAX = 2 * WEBSOCKET_MESSAGE_MAX, /* the client is then held back */
};

typedef struct {
    HttpExchange *exchange;
    HttpClient *worker;
    Duplex duplex;
    _Atomic uint64_t taken;
    Notifier took;

    /* The second thread's, while it runs. */
    Buffer *untaken;
    uint64_t dropped;
    bool has_client_ended;
} Conversation;

static void drop_taken(Conversation *conversation)
{
    uint64_t count = MIN(conversation->taken - conversation->dropped, conversation->untaken->size);

    buffer_drop(conversation->untaken, count);
    conversation->dropped += count;
}

static int wait_for_room(Conversation *conversation, Error *err)
{
    AUTO_LISTENER Listener listener = {0};

    for (drop_taken(conversation); conversation->untaken->size >= UNTAKEN_MAX; drop_taken(conversation)) {
        if ((listener.notifier ? listener_wait(&listener, conversation->duplex.wait, err)
                               : listener_open(&listener, &conversation->took, err)) < 0)
            return -1;
    }
    return 0;
}

/* A worker that takes no more may have sent something first, so its loss is left for the other thread to find. */
static void *upload(void *argument)
{
    Conversation *conversation = argument;
    Stream *worker = &conversation->worker->stream;
    Wait wait = conversation->duplex.wait;
    Bytes piece = buffer_bytes(conversation->untaken);
    Error err;

    while (stream_write(worker, piece, wait, &err) == 0 && wait_for_room(conversation, &err) == 0) {
        int more = http_read_some(conversation->exchange->reader, &piece, wait, &err);

        if (more <= 0) {
            conversation->has_client_ended = more == 0;
            stream_end_output(worker);
            break;
        }
        buffer_append(conversation->untaken, piece.data, piece.size);
    }
    return NULL;
}

/* Gives 0 when the worker's side is over, however that came. */
static int download(Conversation *conversation, RecordReader *records, Error *err)
{
    AUTO_BUFFER Buffer out = {0};
    Bytes piece;

    error_set(err, ERROR_CLOSED, "the connection was closed");
    while (http_read_some(&conversation->worker->reader, &piece, conversation->duplex.wait, err) > 0) {
        out.size = 0;
        if (forward_read_records(records, piece, &out, err) < 0 ||
            stream_write(conversation->exchange->reader->stream, buffer_bytes(&out), wait_for(HTTP_WRITE_TIMEOUT),
                         err) < 0)
            return -1;
        if (records->taken == conversation->taken)
            continue;
        http_trust(conversation->exchange);
        conversation->taken = records->taken;
        notifier_notify(&conversation->took);
    }
    return 0;
}

bool conversation_carry(HttpExchange *exchange, Link *link, RecordReader *records, Buffer *untaken, Error *err)
{
    Conversation conversation = {
        .exchange = exchange, .worker = link->client, .duplex = DUPLEX_NONE, .untaken = untaken};
    Duplex *duplex = &conversation.duplex;

    forward_restart_records(records);

    bool is_intact = duplex_open(duplex, err) == 0 &&
                     duplex_watch(duplex, (struct pollfd){.fd = link->lifeline, .events = POLLIN}, err) == 0 &&
                     duplex_start(duplex, upload, &conversation, err) == 0 &&
                     download(&conversation, records, err) == 0;

    duplex_close(duplex);
    drop_taken(&conversation);
    /* A worker that was lost may have acted on bytes without saying so, and they must not act twice. */
    return is_intact && !conversation.has_client_ended && records->mark[0] && (records->was_last || untaken->size == 0);
}
