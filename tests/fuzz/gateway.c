/*
 * The gateway's HTTP/1.1 proxy, on a connection that is open already. The input is what the guest sends, then TURN,
 * then what upstream answers. The linker puts the two functions below in place of those that do I/O.
 *
 * What reaches upstream is read again: it holds only requests that the policy allows, with the secret only where its
 * rule says. And the secret does not reach the guest.
 */
#include "base/text.h"
#include "fuzz.h"
#include "gateway/audit.h"
#include "gateway/http.h"
#include "gateway/parser.h"
#include "gateway/pump.h"
#include "gateway/sniff.h"
#include "policy/path.h"

#define TURN "\n--\n"
#define HOST "api.test"
#define SECRET "s3cr3t"
#define POLICY                                                                                                    \
    "{\"egress\": {\"default_action\": \"deny\", \"allow\": [{\"domain\": \"" HOST "\"}],"                        \
    "  \"deny\": [{\"domain\": \"" HOST "\", \"path_prefixes\": [\"/admin\"]},"                                   \
    "             {\"domain\": \"" HOST "\", \"methods\": [\"DELETE\"]}]},"                                       \
    " \"network_credential_rules\": [{\"destination\": {\"exact_host\": \"" HOST "\", \"path_prefix\": \"/v1\"}," \
    "  \"credential_header_bindings\": [{\"header_name\": \"X-Key\", \"credential_reference_id\": \"key\"}]}]}"

static struct {
    Bytes from_guest, from_upstream;
    size_t piece;
    Buffer to_guest, to_upstream;
} wire;

void check_entry(const Entry *entry) __asm__("__wrap_audit_write");
void pump_from_input(Flow *flow, Step *step, void *state) __asm__("__wrap_pump");

void check_entry(const Entry *entry)
{
    REQUIRE(*entry->verdict->rule || entry->reason);
}

static bool deliver(Bytes *from, Side *side)
{
    Bytes piece = take(from, wire.piece);

    buffer_append(&side->in, piece.data, piece.size);
    return piece.size > 0;
}

static bool end(Side *side)
{
    return !side->has_ended && (side->has_ended = true);
}

/* Upstream speaks only once it has been asked. Each side ends when nothing else can happen. */
void pump_from_input(Flow *flow, Step *step, void *state)
{
    StepResult result;

    do {
        result = step(flow, state);
        buffer_move(&flow->guest.out, &wire.to_guest);
        buffer_move(&flow->upstream.out, &wire.to_upstream);
    } while (result == STEP_MOVED ||
             (result == STEP_IDLE && (deliver(&wire.from_guest, &flow->guest) ||
                                      (wire.to_upstream.size > 0 && deliver(&wire.from_upstream, &flow->upstream)) ||
                                      end(&flow->upstream) || end(&flow->guest))));
}

static void configure(void)
{
    static Config config;
    Error err;

    if (config.policy)
        return;

    AUTO(json_decref) json_t *json = json_parse(bytes_of_text(POLICY), &err);

    REQUIRE((config.policy = policy_parse(json, &err)));
    config.references = 1;
    config.secrets = json_pack("{s{ss ss}}", "key", "name", "key", "value", SECRET);
    config.perimeter.opened_count = 1;
    REQUIRE(range_parse("203.0.113.0/24", &config.perimeter.opened[0], &err) == 0);
    secret_spell(SECRET, &config.spellings);
    flows_reconfigure(&config);
}

static void check_request(Parser *parser, bool may_be_guests_own)
{
    const Headers *headers = &parser->message->headers;
    const char *path = buffer_text(&parser->line);

    REQUIRE(headers_count(headers, "host") == 1);
    REQUIRE(text_equal(headers_get(headers, "host"), HOST) || text_after(headers_get(headers, "host"), HOST ":"));
    REQUIRE(path[0] == '/' && !path_is_maybe_under(path, "/admin") && parser->llhttp.method != HTTP_DELETE);
    REQUIRE(!headers_get(headers, "x-forwarded-host") && !headers_get(headers, "x-original-url"));
    if (path_is_surely_under(path, "/v1"))
        REQUIRE(headers_count(headers, "x-key") == 1 && text_equal(headers_get(headers, "x-key"), SECRET));
    else
        REQUIRE(may_be_guests_own || !text_equal(headers_get(headers, "x-key"), SECRET));
}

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
    if (parser.has_head)
        check_request(&parser, may_be_guests_own);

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
    static char tls; /* only ever compared with null */
    Bytes requests = take_until(&input, TURN);
    Flow flow = {
        .aim.port = PORT_HTTPS, .guest = SIDE_NONE, .upstream = SIDE_NONE, .is_granted = true, .is_logged = true};
    Side again = SIDE_NONE;

    configure();
    check_sniffing(requests);
    REQUIRE(address_parse("203.0.113.10", &flow.address));
    flow.aim.address = flow.address;
    flow.attempt = (Attempt){.name = HOST, .address = &flow.address, .port = PORT_HTTPS};
    flow.guest.tls = flow.upstream.tls = (SSL *)&tls;
    wire.from_guest = requests;
    wire.from_upstream = input;
    wire.piece = 1 + (requests.size + input.size) % 16;
    proxy_http1(&flow);

    /* In WebSocket and gRPC, a byte that gives a length could stand in for the secret's first. */
    if (!bytes_contain(input, "101") && !bytes_contain(input, "grpc"))
        REQUIRE(!bytes_contain(buffer_bytes(&wire.to_guest), SECRET));
    buffer_move(&wire.to_upstream, &again.in);
    while (again.in.size > 0 && read_request(&again, bytes_contain(requests, SECRET)))
        continue;

    flow.guest.tls = flow.upstream.tls = NULL;
    side_close(&flow.guest);
    side_close(&flow.upstream);
    side_close(&again);
    buffer_free(&wire.to_guest);
    buffer_free(&wire.to_upstream);
}
