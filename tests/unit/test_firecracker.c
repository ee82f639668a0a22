/*
 * Holds the driver's requests against a transcript. tests/e2e/test_firecracker.py sends the same transcript to a real
 * Firecracker, so a change to the driver passes here only with a transcript that has to pass there.
 */
#include <sys/socket.h>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/thread.h"
#include "http/message.h"
#include "runtime/fetch.h"
#include "unit.h"
#include "vmm/vmm.h"

enum {
    TIMEOUT = 30 * 1000,
    BODY_MAX = 64 * 1024,
};

static const VmmPlan BOOT = {&VMM_FIRECRACKER, {.vcpus = 1, .memory_mib = 256}, .restores = false};
static const VmmPlan RESTORE = {&VMM_FIRECRACKER, {.vcpus = 1, .memory_mib = 256}, .restores = true};

/* Stands in for Firecracker during one step: gives the transcript's replies, and notes what it was asked. */
typedef struct {
    VmmControl control;
    Stream stream;
    pthread_t thread;
    json_t *exchanges, *requests;
} Peer;

static json_t *exchanges_of(const char *step)
{
    AUTO(free) char *path = text_printf("tests/data/firecracker-%s.jsonl", text_after(FIRECRACKER_VERSION, "v"));
    AUTO_BUFFER Buffer text = {0};
    json_t *exchanges = json_array();
    char *position;
    Error err;

    assert_succeeds(file_read(AT_FDCWD, path, MIB, &text, &err));
    for (char *line = strtok_r(buffer_text(&text), "\n", &position); line; line = strtok_r(NULL, "\n", &position)) {
        AUTO(json_decref) json_t *exchange = json_parse(bytes_of_text(line), &err);

        assert_non_null(exchange);
        if (text_equal(json_get_text(exchange, "step"), step))
            json_array_append(exchanges, exchange);
    }
    assert_true(json_array_size(exchanges) > 0);
    return exchanges;
}

static int note_request(Peer *peer, HttpReader *reader, Error *err)
{
    AUTO_BUFFER Buffer body = {0};

    if (http_read_head(reader, wait_for(TIMEOUT), err) < 0 ||
        http_read_whole_body(reader, BODY_MAX, &body, wait_for(TIMEOUT), err) < 0)
        return -1;
    return json_array_append_new(peer->requests,
                                 json_pack("{ss ss so?}", "method", reader->head.method, "path", reader->head.target,
                                           "body", json_parse(buffer_bytes(&body), err)));
}

static int send_reply(Peer *peer, const json_t *exchange, Error *err)
{
    const json_t *reply = json_object_get(exchange, "reply");
    AUTO(free) char *body = reply ? json_canonical(reply) : NULL;
    AUTO_BUFFER Buffer out = {0};

    buffer_printf(&out, "HTTP/1.1 %d \r\nConnection: keep-alive\r\n", (int)json_get_number(exchange, "status"));
    if (body)
        buffer_printf(&out, "Content-Length: %zu\r\n", strlen(body));
    buffer_printf(&out, "\r\n%s", body ? body : "");
    return io_write(peer->stream.fd, buffer_bytes(&out), wait_for(TIMEOUT), err);
}

static void *serve(void *argument)
{
    Peer *peer = argument;
    HttpReader reader;
    Error err;

    http_reader_init(&reader, &peer->stream, HTTP_REQUEST);
    for (size_t i = 0; note_request(peer, &reader, &err) == 0 && i < json_array_size(peer->exchanges); i++) {
        if (send_reply(peer, json_array_get(peer->exchanges, i), &err) < 0)
            break;
    }
    http_reader_free(&reader);
    fd_close(&peer->stream.fd);
    return NULL;
}

static VmmControl control_to(int *other_end)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends), 0);
    *other_end = ends[1];
    return (VmmControl){.fd = ends[0], .wait = wait_for(TIMEOUT)};
}

static VmmControl *expect(Peer *peer, const char *step)
{
    Error err;

    *peer = (Peer){.exchanges = exchanges_of(step), .requests = json_array()};
    peer->control = control_to(&peer->stream.fd);
    assert_succeeds(thread_start(&peer->thread, serve, peer, &err));
    return &peer->control;
}

static void verify(Peer *peer)
{
    AUTO(json_decref) json_t *exchanges = peer->exchanges, *requests = peer->requests;
    json_t *exchange;
    size_t i;

    vmm_control_close(&peer->control);
    pthread_join(peer->thread, NULL);
    json_array_foreach (exchanges, i, exchange) {
        json_object_del(exchange, "step");
        json_object_del(exchange, "status");
        json_object_del(exchange, "reply");
    }

    AUTO(free) char *sent = json_canonical(requests), *accepted = json_canonical(exchanges);

    assert_string_equal(sent, accepted);
}

TEST(a_boot_sends_what_firecracker_accepted)
{
    Peer peer;
    Error err;

    assert_succeeds(VMM_FIRECRACKER.start(expect(&peer, "boot"), &BOOT, &err));
    verify(&peer);
}

TEST(a_restore_sends_what_firecracker_accepted)
{
    Peer peer;
    Error err;

    assert_succeeds(VMM_FIRECRACKER.start(expect(&peer, "restore"), &RESTORE, &err));
    verify(&peer);
}

TEST(a_disk_limit_sends_what_firecracker_accepted)
{
    Peer peer;
    Error err;

    assert_succeeds(VMM_FIRECRACKER.limit_disk(expect(&peer, "limit"), (DiskRate){512 * MIB, 32768}, &err));
    verify(&peer);
}

TEST(pause_capture_and_resume_send_what_firecracker_accepted)
{
    Peer peer;
    Error err;

    assert_succeeds(VMM_FIRECRACKER.pause(expect(&peer, "pause"), &err));
    verify(&peer);
    assert_succeeds(VMM_FIRECRACKER.capture(expect(&peer, "capture"), &RESTORE, &(VmmMemory){-1, -1, -1}, -1, &err));
    verify(&peer);
    assert_succeeds(VMM_FIRECRACKER.resume(expect(&peer, "resume"), &err));
    verify(&peer);
}

TEST(a_refusal_is_reported_in_firecrackers_words)
{
    Peer peer;
    Error err;

    assert_fails(VMM_FIRECRACKER.pause(expect(&peer, "pause before a start"), &err), ERROR_INTERNAL);
    verify(&peer);
    assert_contains(err.message, "not supported before starting the microVM");
}

TEST(a_broken_reply_is_an_error)
{
    AUTO(free) char *too_long = text_printf("HTTP/1.1 400 \r\nContent-Length: %d\r\n\r\n%*s", BODY_MAX, BODY_MAX, "");
    const struct {
        const char *reply;
        ErrorKind kind;
    } cases[] = {
        {"", ERROR_CLOSED},
        {"not HTTP\r\n\r\n", ERROR_PROTOCOL},
        {"HTTP/1.1 400 \r\nContent-Length: 3\r\n\r\n[[[", ERROR_INTERNAL},
        {too_long, ERROR_TOO_LARGE},
    };

    FOR_EACH (broken, cases) {
        AUTO_FD int firecracker = -1;
        AUTO_VMM_CONTROL VmmControl control = control_to(&firecracker);
        Error err;

        assert_succeeds(io_write(firecracker, bytes_of_text(broken->reply), control.wait, &err));
        shutdown(firecracker, SHUT_WR);
        assert_fails(VMM_FIRECRACKER.pause(&control, &err), broken->kind);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_boot_sends_what_firecracker_accepted),
        cmocka_unit_test(a_restore_sends_what_firecracker_accepted),
        cmocka_unit_test(a_disk_limit_sends_what_firecracker_accepted),
        cmocka_unit_test(pause_capture_and_resume_send_what_firecracker_accepted),
        cmocka_unit_test(a_refusal_is_reported_in_firecrackers_words),
        cmocka_unit_test(a_broken_reply_is_an_error),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
