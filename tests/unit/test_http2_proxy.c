/* The gateway's HTTP/2 proxy, towards a guest that sends and does not read. */
#include <nghttp2/nghttp2.h>
#include <signal.h>
#include <sys/socket.h>

#include "gateway/http.h"
#include "unit.h"

enum {
    REQUESTS = 200 * 1000,
    RESET_SIZE = 13,
    TIMEOUT = 60 * 1000,
};

static void *serve(void *argument)
{
    Flow *flow = argument;

    proxy_http2(flow);
    side_close(&flow->guest);
    return NULL;
}

/* Each request has a method and nothing else, and so earns a reset. */
static void write_flood(Buffer *flood)
{
    uint8_t request[] = {0, 0, 1, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, 0, 0, 0, 0, 0x82};
    Bytes greeting = LITERAL(NGHTTP2_CLIENT_MAGIC "\0\0\0\4\0\0\0\0\0");

    buffer_append(flood, greeting.data, greeting.size);
    for (uint32_t i = 0; i < REQUESTS; i++) {
        memcpy(request + 5, &(uint32_t){htonl(2 * i + 1)}, sizeof(uint32_t));
        buffer_append(flood, request, sizeof request);
    }
}

TEST(a_guest_cannot_have_resets_pile_up)
{
    Flow flow = {.guest = SIDE_NONE, .upstream = SIDE_NONE};
    AUTO_BUFFER Buffer flood = {0};
    Wait wait = wait_for(TIMEOUT);
    size_t received = 0;
    pthread_t proxy;
    int ends[2];
    Error err;

    write_flood(&flood);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), 0);
    assert_int_equal(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){64 * KIB}, sizeof(int)), 0);
    flow.guest.fd = ends[0];
    assert_succeeds(thread_start(&proxy, serve, &flow, &err));

    /* The gateway may hang up before it has heard all. */
    io_write(ends[1], buffer_bytes(&flood), wait, &err);
    shutdown(ends[1], SHUT_WR);
    for (ssize_t size; (size = io_read(ends[1], flood.data, flood.size, wait, &err)) > 0;)
        received += (size_t)size;
    fd_close(&ends[1]);
    pthread_join(proxy, NULL);
    assert_in_range(received, 1, REQUESTS * RESET_SIZE / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_guest_cannot_have_resets_pile_up)};

    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
