/* The gateway's HTTP/2 proxy. What reaches upstream is read again and checked, and the guest never gets the secret. */
#include <nghttp2/nghttp2.h>

#include "base/text.h"
#include "fuzz.h"
#include "gateway/http.h"
#include "proxied.h"

#define NO_SETTINGS "\0\0\0\4\0\0\0\0\0"
#define GREETING(text) ((Bytes){text, sizeof(text) - 1})

enum {
    FRAME_HEAD_SIZE = 9,
};

typedef struct {
    uint8_t type, flags;
    uint32_t stream;
    Bytes payload;
} Frame;

DEFINE_AUTO(nghttp2_hd_inflater, nghttp2_hd_inflate_del)

static uint32_t number_at(const uint8_t *bytes, size_t size)
{
    uint32_t number = 0;

    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

/* The gateway's frames have no padding. */
static bool take_frame(Bytes *sent, Frame *frame)
{
    if (sent->size < FRAME_HEAD_SIZE)
        return false;

    const uint8_t *head = take(sent, FRAME_HEAD_SIZE).data;

    *frame = (Frame){head[3], head[4], number_at(head + 5, 4), take(sent, number_at(head, 3))};
    return true;
}

/* Gives each block of headers, with its stream. */
static void each_block(Bytes sent, void (*check)(const Headers *headers, uint32_t stream, Bytes context), Bytes context)
{
    AUTO(nghttp2_hd_inflate_del) nghttp2_hd_inflater *inflater = NULL;
    Headers headers = {0};

    REQUIRE(nghttp2_hd_inflate_new(&inflater) == 0);
    for (Frame frame; take_frame(&sent, &frame);) {
        int state = 0;

        while ((frame.type == NGHTTP2_HEADERS || frame.type == NGHTTP2_CONTINUATION) &&
               (frame.payload.size > 0 || frame.flags & NGHTTP2_FLAG_END_HEADERS) &&
               !(state & NGHTTP2_HD_INFLATE_FINAL)) {
            nghttp2_nv field;
            ssize_t used = nghttp2_hd_inflate_hd2(inflater, &field, &state, frame.payload.data, frame.payload.size,
                                                  frame.flags & NGHTTP2_FLAG_END_HEADERS);

            REQUIRE(used >= 0);
            take(&frame.payload, (size_t)used);
            if (state & NGHTTP2_HD_INFLATE_EMIT)
                headers_accept(&headers, (Bytes){field.name, field.namelen}, (Bytes){field.value, field.valuelen});
        }
        if (state & NGHTTP2_HD_INFLATE_FINAL) {
            nghttp2_hd_inflate_end_headers(inflater);
            check(&headers, frame.stream, context);
            headers_free(&headers);
        }
    }
    headers_free(&headers);
}

/* A block without a method is a trailer. */
static void check_sent_up(const Headers *headers, uint32_t stream, Bytes from_guest)
{
    const char *method = headers_get(headers, ":method");

    (void)stream;
    REQUIRE(!headers_get(headers, "host") && !headers_get(headers, "x-forwarded-host"));
    if (method)
        check_request(method, headers_get(headers, ":authority"), headers_get(headers, ":path"), headers,
                      bytes_contain(from_guest, SECRET));
}

/* In gRPC, a byte that gives a length could stand in for the secret's first. */
static void check_sent_down(const Headers *headers, uint32_t stream, Bytes to_guest)
{
    const char *type = headers_get(headers, "content-type"), *status = headers_get(headers, ":status");
    AUTO_BUFFER Buffer body = {0};

    EACH_HEADER (header, headers)
        REQUIRE(!strstr(header->name, SECRET) && !strstr(header->value, SECRET));
    REQUIRE(!status || status[0] != '0');
    if (!status || status[0] == '1' || (type && strstr(type, "grpc")))
        return;
    for (Frame frame; take_frame(&to_guest, &frame);) {
        if (frame.type == NGHTTP2_DATA && frame.stream == stream)
            buffer_append(&body, frame.payload.data, frame.payload.size);
    }
    REQUIRE(!bytes_contain(buffer_bytes(&body), SECRET));
}

void fuzz(Bytes input)
{
    AUTO_TRAFFIC Traffic traffic =
        run_proxy(proxy_http2, input, GREETING(NGHTTP2_CLIENT_MAGIC NO_SETTINGS), GREETING(NO_SETTINGS));
    Bytes up = buffer_bytes(&traffic.to_upstream), down = buffer_bytes(&traffic.to_guest);

    take(&up, NGHTTP2_CLIENT_MAGIC_LEN);
    each_block(up, check_sent_up, buffer_bytes(&traffic.from_guest));
    each_block(down, check_sent_down, down);
}
