#include "gateway/channel.h"

#include "base/id.h"
#include "base/thread.h"
#include "gateway/gateway.h"

enum {
    ASK_AGAIN_AFTER = 2000,
};

/* Questions take turns. */
static struct {
    pthread_mutex_t turn, lock;
    Notifier answered;
    GatewayMessage answer;
} channel = {.turn = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

static int send_message(GatewayMessageType type, uint64_t serial, Bytes body, Wait wait, Error *err)
{
    GatewayMessage message = {.type = type, .size = (uint32_t)MIN(body.size, sizeof message.body), .serial = serial};

    memcpy(message.body, body.data, message.size);
    return packet_send(GATEWAY_FD_CONTROL, (Bytes){&message, GATEWAY_HEAD_SIZE + message.size}, NULL, wait, err);
}

int channel_send(GatewayMessageType type, uint64_t serial, Bytes body, Error *err)
{
    return send_message(type, serial, body, WAIT_FOREVER, err);
}

int channel_open(Error *err)
{
    while (recv(GATEWAY_FD_CONTROL, &(char){0}, 1, MSG_DONTWAIT) > 0)
        continue;
    return channel_send(GATEWAY_HELLO, 0, bytes_of_text(""), err);
}

int channel_receive(GatewayMessage *message, Descriptors *files, Error *err)
{
    *message = (GatewayMessage){0};
    if (packet_receive_some(GATEWAY_FD_CONTROL, message, sizeof *message, files, WAIT_FOREVER, err) < 0)
        return -1;
    if (message->type == GATEWAY_CERTIFICATE && message->size <= sizeof message->body) {
        LOCK(&channel.lock);

        channel.answer = *message;
        notifier_notify(&channel.answered);
    }
    return 0;
}

static bool take_answer(uint64_t serial, GatewayMessage *answer)
{
    LOCK(&channel.lock);

    *answer = channel.answer;
    return answer->serial == serial;
}

int channel_ask(GatewayMessageType type, Bytes body, GatewayMessage *answer, Wait wait, Error *err)
{
    LOCK(&channel.turn);
    AUTO_LISTENER Listener listener = {0};
    uint64_t serial;

    random_fill(&serial, sizeof serial);
    if (listener_open(&listener, &channel.answered, err) < 0)
        return -1;
    while (!wait_is_over(wait) && send_message(type, serial, body, wait, err) == 0) {
        Wait patience = wait_at_most(wait, ASK_AGAIN_AFTER);

        while (listener_wait(&listener, patience, err) == 0) {
            if (take_answer(serial, answer))
                return 0;
        }
    }
    return error_set(err, ERROR_UNAVAILABLE, "Berth's server does not answer");
}
