/* The gateway's HTTP/1.1 proxy. What reaches upstream is read again and checked, and the guest never gets the secret.
 */
#include "base/text.h"
#include "fuzz.h"
#include "gateway/http.h"
#include "gateway/parser.h"
#include "gateway/sniff.h"
#include "proxied.h"

/* False after the last request, or after one that turns the connection into a WebSocket. */
static bool read_request(Side *side, bool may_be_guests_own)
{
    Passage passage = {0};
    Parser parser = {0};
    Error err;
    int result;

    parser_start(&parser, HTTP_REQUEST, &passage.request);
    while ((result = parser_run(&parser, side, &err)) > 0)
        continue;
    REQUIRE(result == 0);
    if (parser.has_head) {
        const Headers *headers = &passage.request.headers;

        REQUIRE(headers_count(headers, "host") == 1);
        check_request(llhttp_method_name(parser.llhttp.method), headers_get(headers, "host"), buffer_text(&parser.line),
                      headers, may_be_guests_own);
    }

    bool goes_on = parser.is_done && !parser.llhttp.upgrade;

    parser_free(&parser);
    passage_close(&passage);
    return goes_on;
}

/* The watch is the last defence, so it has to see at least what we would serve. */
static void check_sniffing(Bytes start)
{
    Watch whole = {0}, cut = {0};
    bool is_seen = watch_sees_web(&whole, start), is_seen_in_pieces = false;

    REQUIRE(sniff(start) != SNIFFED_HTTP1 || is_seen);
    while (start.size > 0)
        is_seen_in_pieces |= watch_sees_web(&cut, take(&start, 1));
    REQUIRE(is_seen == is_seen_in_pieces);
}

void fuzz(Bytes input)
{
    AUTO_TRAFFIC Traffic traffic = run_proxy(proxy_http1, input, (Bytes){0}, (Bytes){0});
    Bytes answers = buffer_bytes(&traffic.from_upstream);
    Side again = SIDE_NONE;

    check_sniffing(take_until(&input, TURN));
    REQUIRE(!text_after(buffer_text(&traffic.to_guest), "HTTP/1.1 0"));
    /* In WebSocket and gRPC, a byte that gives a length could stand in for the secret's first. */
    if (!bytes_contain(answers, "101") && !bytes_contain(answers, "grpc"))
        REQUIRE(!bytes_contain(buffer_bytes(&traffic.to_guest), SECRET));
    buffer_move(&traffic.to_upstream, &again.in);
    while (again.in.size > 0 && read_request(&again, bytes_contain(buffer_bytes(&traffic.from_guest), SECRET)))
        continue;
    side_close(&again);
}
