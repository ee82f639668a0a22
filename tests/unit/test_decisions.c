/* What docs/network.md promises of every policy, tried on random ones. Nothing here sends a packet. */
#include "base/text.h"
#include "chance.h"
#include "policy/decide.h"

enum {
    POLICIES = 1500,
    ATTEMPTS = 40, /* for each */
    RULES_MAX = 4, /* in a list */
    WITNESSES_MIN = 100,
    OWN_PORT = 8080,
};

/* Few of each, so that rules and attempts meet often. */
static const char *const TARGETS[][2] = {
    {"domain", "a.test"},
    {"domain", "b.a.test"},
    {"domain", "xa.test"},
    {"wildcard_domain", "*.a.test"},
    {"wildcard_domain", "*.b.test"},
    {"ip", "203.0.113.7"},
    {"cidr", "203.0.113.0/25"},
    {"cidr", "0.0.0.0/0"},
};
static const char *const NAMES[] = {"a.test", "b.a.test", "xa.test", "c.b.test", NULL};
static const char *const OPENED[] = {"203.0.113.7", "203.0.113.8", "::ffff:203.0.113.7", "203.0.113.200"};
static const char *const UNOPENED[] = {"127.0.0.1",    "::1",     "::ffff:127.0.0.1",
                                       "198.51.100.1", "0.0.0.0", "2001:db8::1"};
static const char *const METHODS[] = {"GET", "POST", "DELETE"};
static const char *const PREFIXES[] = {"/v1", "/v1/a", "/admin"};
static const char *const PATHS[] = {"/",        "/v1",    "/v1/a?b",      "/v1x",
                                    "/admin/a", "/ADMIN", "/v1/../admin", "/v1/%2e%2e/a"};
static const char *const PROTOCOLS[] = {"tcp", "udp"};
static const uint16_t PORTS[] = {PORT_HTTP, PORT_HTTPS, PORT_HTTPS, 22, OWN_PORT};
static const Content CONTENTS[] = {CONTENT_HTTP, CONTENT_HTTP, CONTENT_TLS, CONTENT_SSH, CONTENT_OTHER, CONTENT_UDP};

static Perimeter perimeter = {.opened_count = 1, .own_ports = {OWN_PORT}, .own_port_count = 1};

typedef struct {
    const json_t *json; /* of the policy after the change */
    Policy *before;
    Address address;
    Attempt attempt;
} Case;

typedef enum {
    BROKEN,
    HOLDS,
    WITNESSED, /* it holds, and not only because the case was beside the point */
} Outcome;

typedef void Change(json_t *egress);
typedef Outcome Property(Case *example, const Policy *after);

static json_t *random_rule(void)
{
    const char *const *target = ONE_OF(TARGETS);
    json_t *rule = json_pack("{ss}", target[0], target[1]);

    if (below(2))
        json_set(rule, "ports", json_pack("[i]", ONE_OF(PORTS)));
    if (!below(4)) {
        json_set(rule, "protocols", json_pack("[s]", ONE_OF(PROTOCOLS)));
        return rule;
    }
    if (!below(4))
        json_set(rule, "methods", json_pack("[s]", ONE_OF(METHODS)));
    if (!below(4))
        json_set(rule, "path_prefixes", json_pack("[s]", ONE_OF(PREFIXES)));
    return rule;
}

static json_t *random_rules(void)
{
    json_t *rules = json_array();

    for (size_t count = below(RULES_MAX + 1); count > 0; count--)
        json_array_append_new(rules, random_rule());
    return rules;
}

static json_t *random_policy(void)
{
    json_t *egress = json_pack("{ss}", "default_action", below(2) ? "allow" : "deny");

    json_set(egress, "allow", random_rules());
    json_set(egress, "deny", random_rules());
    json_set(egress, "allow_overrides_deny", json_boolean(!below(4)));
    return json_pack("{so s[{s{ss ss} s[s] s[{ss ss}]}]}", "egress", egress, "network_credential_rules", "destination",
                     "wildcard_host", "*.a.test", "path_prefix", "/v1", "supported_http_methods", "GET",
                     "credential_header_bindings", "header_name", "X-Key", "credential_reference_id", "key");
}

static void choose_attempt(Case *example)
{
    Attempt *attempt = &example->attempt;

    assert_true(address_parse(ONE_OF(OPENED), &example->address));
    *attempt = (Attempt){.address = &example->address};
    attempt->name = ONE_OF(NAMES);
    attempt->is_claimed = attempt->name && !below(8);
    attempt->port = ONE_OF(PORTS);
    attempt->content = ONE_OF(CONTENTS);
    if (attempt->content == CONTENT_HTTP) {
        attempt->method = ONE_OF(METHODS);
        attempt->path = ONE_OF(PATHS);
    }
}

static Policy *parse(const json_t *json)
{
    Error err;
    Policy *policy = policy_parse(json, &err);

    if (!policy)
        fail_msg("%s: %s", json_canonical(json), err.message);
    return policy;
}

static void report(const Case *example, const json_t *before)
{
    const Attempt *attempt = &example->attempt;

    fail_msg("%s, then %s: %s%s at %s:%u with content %d, %s %s", json_canonical(before), json_canonical(example->json),
             attempt->name ?: "no name", attempt->is_claimed ? " (claimed)" : "", address_text(&example->address).text,
             attempt->port, attempt->content, attempt->method ?: "-", attempt->path ?: "-");
}

/* The change, which may be null, is made to a copy of each policy. */
static void check(Change *change, Property *property)
{
    size_t witnesses = 0;
    Error err;

    assert_succeeds(range_parse("203.0.113.0/24", &perimeter.opened[0], &err));
    for (int i = 0; i < POLICIES; i++) {
        AUTO(json_decref) json_t *original = random_policy(), *copy = json_deep_copy(original);

        if (change)
            change(json_object_get(copy, "egress"));

        AUTO(policy_free) Policy *before = parse(original), *after = parse(copy);
        Case example = {.json = copy, .before = before};

        for (int j = 0; j < ATTEMPTS; j++) {
            choose_attempt(&example);

            Outcome outcome = property(&example, after);

            if (outcome == BROKEN)
                report(&example, original);
            witnesses += outcome == WITNESSED;
        }
    }
    assert_in_range(witnesses, WITNESSES_MIN, SIZE_MAX);
}

static bool allows(const Policy *policy, const Attempt *attempt)
{
    return policy_decide(policy, &perimeter, attempt).is_allowed;
}

static Outcome implies(bool premise, bool conclusion)
{
    return !premise ? HOLDS : conclusion ? WITNESSED : BROKEN;
}

static Outcome is_no_wider(Case *example, const Policy *after)
{
    bool was = allows(example->before, &example->attempt), is = allows(after, &example->attempt);

    return implies(was != is, was);
}

static Outcome is_no_narrower(Case *example, const Policy *after)
{
    bool was = allows(example->before, &example->attempt), is = allows(after, &example->attempt);

    return implies(was != is, is);
}

static Outcome is_the_same(Case *example, const Policy *after)
{
    return implies(true, allows(example->before, &example->attempt) == allows(after, &example->attempt));
}

static void add_deny_rule(json_t *egress)
{
    json_array_append_new(json_object_get(egress, "deny"), random_rule());
}

static void add_allow_rule(json_t *egress)
{
    json_array_append_new(json_object_get(egress, "allow"), random_rule());
}

static void deny_by_default(json_t *egress)
{
    json_set(egress, "default_action", json_string("deny"));
}

static void shuffle_rules(json_t *egress)
{
    json_t *lists[] = {json_object_get(egress, "allow"), json_object_get(egress, "deny")};

    FOR_EACH (list, lists) {
        for (size_t left = json_array_size(*list); left > 0; left--) {
            size_t chosen = below(left);

            json_array_append(*list, json_array_get(*list, chosen));
            json_array_remove(*list, chosen);
        }
    }
}

static void deny_what_is_allowed(json_t *egress)
{
    deny_by_default(egress);
    json_set(egress, "allow_overrides_deny", json_false());
    json_array_extend(json_object_get(egress, "deny"), json_object_get(egress, "allow"));
}

static Outcome allows_nothing(Case *example, const Policy *after)
{
    return allows(after, &example->attempt) ? BROKEN : implies(allows(example->before, &example->attempt), true);
}

static Outcome keeps_the_perimeter(Case *example, const Policy *policy)
{
    bool was_allowed = allows(policy, &example->attempt);

    if (example->attempt.port == OWN_PORT)
        example->attempt.is_own = true;
    else
        assert_true(address_parse(ONE_OF(UNOPENED), &example->address));
    return allows(policy, &example->attempt) ? BROKEN : implies(was_allowed, true);
}

static Outcome needs_a_rule_for_udp(Case *example, const Policy *policy)
{
    Verdict verdict = policy_decide(policy, &perimeter, &example->attempt);

    return implies(example->attempt.content == CONTENT_UDP && verdict.is_allowed,
                   text_after(verdict.rule, "egress.allow["));
}

static Outcome gains_nothing_by_a_claim(Case *example, const Policy *policy)
{
    Attempt nameless = example->attempt;

    nameless.name = NULL;
    return implies(example->attempt.is_claimed && allows(policy, &example->attempt), allows(policy, &nameless));
}

static Outcome lets_an_allowed_request_connect(Case *example, const Policy *policy)
{
    Attempt connection = example->attempt;

    connection.method = connection.path = NULL;
    return implies(example->attempt.method && allows(policy, &example->attempt), allows(policy, &connection));
}

static Outcome confines_the_secret(Case *example, const Policy *policy)
{
    const Attempt *attempt = &example->attempt;
    Injection injections[INJECTIONS_MAX];
    bool is_sent = attempt->method && policy_injections(policy, attempt, injections) > 0;
    bool is_due = text_equal(attempt->name, "b.a.test") && attempt->port == PORT_HTTPS &&
                  text_equal(attempt->method, "GET") &&
                  (text_equal(attempt->path, "/v1") || text_equal(attempt->path, "/v1/a?b"));

    return is_sent != is_due ? BROKEN : implies(is_sent, policy_gives_secrets_to(policy, attempt->name ?: ""));
}

TEST(a_deny_rule_never_allows_more)
{
    check(add_deny_rule, is_no_wider);
}

TEST(an_allow_rule_never_allows_less)
{
    check(add_allow_rule, is_no_narrower);
}

TEST(a_default_of_deny_never_allows_more)
{
    check(deny_by_default, is_no_wider);
}

TEST(the_order_of_rules_does_not_matter)
{
    check(shuffle_rules, is_the_same);
}

TEST(a_deny_rule_beats_the_same_allow_rule)
{
    check(deny_what_is_allowed, allows_nothing);
}

TEST(no_policy_opens_a_closed_address_or_our_own_port)
{
    check(NULL, keeps_the_perimeter);
}

TEST(udp_passes_only_by_an_allow_rule)
{
    check(NULL, needs_a_rule_for_udp);
}

TEST(a_name_that_is_only_claimed_allows_nothing)
{
    check(NULL, gains_nothing_by_a_claim);
}

TEST(a_request_that_is_allowed_gets_its_connection)
{
    check(NULL, lets_an_allowed_request_connect);
}

TEST(a_secret_goes_exactly_where_its_rule_says_and_is_redacted_there)
{
    check(NULL, confines_the_secret);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded(a_deny_rule_never_allows_more),
        seeded(an_allow_rule_never_allows_less),
        seeded(a_default_of_deny_never_allows_more),
        seeded(the_order_of_rules_does_not_matter),
        seeded(a_deny_rule_beats_the_same_allow_rule),
        seeded(no_policy_opens_a_closed_address_or_our_own_port),
        seeded(udp_passes_only_by_an_allow_rule),
        seeded(a_name_that_is_only_claimed_allows_nothing),
        seeded(a_request_that_is_allowed_gets_its_connection),
        seeded(a_secret_goes_exactly_where_its_rule_says_and_is_redacted_there),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
