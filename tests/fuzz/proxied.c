#include "proxied.h"

#include "base/text.h"
#include "fuzz.h"
#include "gateway/audit.h"
#include "gateway/pump.h"
#include "gateway/redactor.h"
#include "policy/path.h"

#define POLICY                                                                                                    \
    "{\"egress\": {\"default_action\": \"deny\", \"allow\": [{\"domain\": \"" HOST "\"}],"                        \
    "  \"deny\": [{\"domain\": \"" HOST "\", \"path_prefixes\": [\"/admin\"]},"                                   \
    "             {\"domain\": \"" HOST "\", \"methods\": [\"DELETE\"]}]},"                                       \
    " \"network_credential_rules\": [{\"destination\": {\"exact_host\": \"" HOST "\", \"path_prefix\": \"/v1\"}," \
    "  \"credential_header_bindings\": [{\"header_name\": \"X-Key\", \"credential_reference_id\": \"key\"}]}]}"

static struct {
    Bytes turn, later;
    bool is_upstreams_turn, is_guest_slow;
    size_t piece;
    Traffic traffic;
} wire;

void check_entry(const Entry *entry) __asm__("__wrap_audit_write");
void pump_from_input(Flow *flow, Step *step, void *state) __asm__("__wrap_pump");

void traffic_free(Traffic *traffic)
{
    buffer_free(&traffic->from_guest);
    buffer_free(&traffic->from_upstream);
    buffer_free(&traffic->to_guest);
    buffer_free(&traffic->to_upstream);
}

void check_entry(const Entry *entry)
{
    REQUIRE(*entry->verdict->rule || entry->reason);
}

/* Upstream speaks only once it has been asked. */
static bool deliver(Flow *flow)
{
    Traffic *traffic = &wire.traffic;

    while (wire.turn.size == 0 && wire.later.size > 0) {
        wire.turn = take_until(&wire.later, TURN);
        wire.is_upstreams_turn = !wire.is_upstreams_turn;
    }
    if (wire.is_upstreams_turn && traffic->to_upstream.size == 0)
        return false;

    Bytes piece = take(&wire.turn, wire.piece);

    buffer_append(wire.is_upstreams_turn ? &flow->upstream.in : &flow->guest.in, piece.data, piece.size);
    buffer_append(wire.is_upstreams_turn ? &traffic->from_upstream : &traffic->from_guest, piece.data, piece.size);
    return piece.size > 0;
}

static bool end(Side *side)
{
    return !side->has_ended && (side->has_ended = true);
}

/* A guest that is slow starts with its buffer full, and reads once the input has run out. */
static bool catch_up(Flow *flow)
{
    if (!wire.is_guest_slow)
        return false;
    buffer_drop(&flow->guest.out, SIDE_BUFFER_SIZE);
    wire.is_guest_slow = false;
    return true;
}

/* Each side ends when nothing else can happen. */
void pump_from_input(Flow *flow, Step *step, void *state)
{
    StepResult result;

    if (wire.is_guest_slow) {
        memset(buffer_reserve(&flow->guest.out, SIDE_BUFFER_SIZE), 0, SIDE_BUFFER_SIZE);
        flow->guest.out.size = SIDE_BUFFER_SIZE;
    }
    do {
        result = step(flow, state);
        if (!wire.is_guest_slow)
            buffer_move(&flow->guest.out, &wire.traffic.to_guest);
        buffer_move(&flow->upstream.out, &wire.traffic.to_upstream);
    } while (result == STEP_MOVED ||
             (result == STEP_IDLE && (deliver(flow) || catch_up(flow) || end(&flow->upstream) || end(&flow->guest))));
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

Traffic run_proxy(void (*proxy)(Flow *flow), Bytes input, Bytes guests_greeting, Bytes upstreams_greeting)
{
    static char tls; /* only ever compared with null */
    Flow flow = {.aim.port = PORT_HTTPS, .is_granted = true, .is_logged = true};

    configure();
    REQUIRE(address_parse("203.0.113.10", &flow.address));
    flow.aim.address = flow.address;
    flow.attempt = (Attempt){.name = HOST, .address = &flow.address, .port = PORT_HTTPS};
    flow.guest = flow.upstream = (Side){.fd = INT32_MAX, .tls = (SSL *)&tls};
    buffer_append(&flow.guest.in, guests_greeting.data, guests_greeting.size);
    buffer_append(&flow.upstream.in, upstreams_greeting.data, upstreams_greeting.size);
    wire = (typeof(wire)){.later = input, .is_upstreams_turn = true, .is_guest_slow = input.size % 5 == 0};
    wire.piece = input.size % 3 == 0 ? input.size : 1 + input.size % 16;
    proxy(&flow);

    flow.guest.tls = flow.upstream.tls = NULL;
    flow.guest.fd = flow.upstream.fd = -1;
    side_close(&flow.guest);
    side_close(&flow.upstream);
    return wire.traffic;
}

void check_request(const char *method, const char *authority, const char *path, const Headers *headers,
                   bool may_be_guests_own)
{
    REQUIRE(text_equal(authority, HOST) || text_after(authority, HOST ":"));
    REQUIRE(path[0] == '/' && !path_is_maybe_under(path, "/admin") && !text_equal(method, "DELETE"));
    REQUIRE(!headers_get(headers, "x-forwarded-host") && !headers_get(headers, "x-original-url"));
    if (path_is_surely_under(path, "/v1"))
        REQUIRE(headers_count(headers, "x-key") == 1 && text_equal(headers_get(headers, "x-key"), SECRET));
    else
        REQUIRE(may_be_guests_own || !text_equal(headers_get(headers, "x-key"), SECRET));
}
