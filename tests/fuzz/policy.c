/* A policy in JSON, or one rule as it is typed. Its normal form parses to itself, and decides in the same way. */
#include "base/text.h"
#include "fuzz.h"
#include "policy/decide.h"

static void compare(const Policy *policy, const Policy *normal, const Attempt *attempt)
{
    static const Perimeter perimeter;
    Verdict verdict = policy_decide(policy, &perimeter, attempt), other = policy_decide(normal, &perimeter, attempt);
    Injection injections[INJECTIONS_MAX];
    size_t count = policy_injections(policy, attempt, injections);

    REQUIRE(verdict.is_allowed == other.is_allowed && text_equal(verdict.rule, other.rule));
    REQUIRE(policy_opens_tls(policy, attempt) == policy_opens_tls(normal, attempt));
    for (const Injection *each = injections; each < injections + count; each++) {
        REQUIRE(text_consists_of(each->header, TEXT_TOKEN) && !each->reference != !each->value);
        REQUIRE(!strpbrk(each->value ?: "", "\r\n") && !strpbrk(each->format ?: "", "\r\n"));
        REQUIRE(!each->format || strstr(each->format, "{}"));
        REQUIRE(!each->reference || policy_gives_secrets_to(policy, attempt->name));
    }
}

static void check(const Policy *policy)
{
    static const char *const names[] = {"a.test", "b.a.test"}, *const paths[] = {"/", "/v1/x", "/v1/%2e%2e/x"};
    AUTO_STRINGS Strings found = {0};
    Error err;
    AUTO(policy_free) Policy *normal = policy_parse(policy_json(policy), &err);

    REQUIRE(normal && json_equal(policy_json(normal), policy_json(policy)));
    policy_secret_references(policy, &found);
    policy_names_with_port(policy, PORT_HTTPS, &found);
    FOR_EACH (name, names) {
        REQUIRE(policy_decide_lookup(policy, *name).is_allowed == policy_decide_lookup(normal, *name).is_allowed);
        FOR_EACH (path, paths)
            compare(policy, normal, &(Attempt){.name = *name, .port = PORT_HTTPS, .method = "GET", .path = *path});
    }
}

void fuzz(Bytes input)
{
    AUTO(free) char *text = text_of(input);
    Error err;
    json_t *rule = policy_rule_from_text(text, &err);
    AUTO(json_decref)
    json_t *json = rule ? json_pack("{s{ss s[o]}}", "egress", "default_action", "allow", "deny", rule)
                        : json_parse_request(input, &err);
    AUTO(policy_free) Policy *policy = json ? policy_parse(json, &err) : NULL;

    REQUIRE(policy || !rule);
    if (policy)
        check(policy);
}
