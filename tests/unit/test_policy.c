/* Special addresses are tested here, where no packet can be sent. */
#include "base/text.h"
#include "policy/decide.h"
#include "policy/path.h"
#include "unit.h"

#define OPEN "{'egress': {'default_action': 'allow'}}"
#define ALLOWING(rules) "{'egress': {'default_action': 'deny', 'allow': [" rules "]}}"
#define DENYING(rules) "{'egress': {'default_action': 'allow', 'deny': [" rules "]}}"
#define WITH_CREDENTIALS(rules) "{'egress': {'default_action': 'allow'}, 'network_credential_rules': [" rules "]}"

static Error err;
static Perimeter perimeter;

static json_t *json_of(const char *quoted)
{
    AUTO(free) char *text = text_duplicate(quoted);

    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';

    json_t *json = json_parse(bytes_of_text(text), &err);

    assert_non_null(json);
    return json;
}

static Policy *parse(const char *quoted)
{
    AUTO(json_decref) json_t *json = json_of(quoted);

    return policy_parse(json, &err);
}

/* "+rule" if it is allowed, "-rule" if not. */
static const char *decide(const char *quoted, const char *address, Attempt attempt)
{
    static char outcome[RULE_NAME_MAX + 1];
    AUTO(policy_free) Policy *policy = parse(quoted);
    Address parsed;

    if (!policy)
        fail_msg("%s", err.message);
    assert_true(!address || address_parse(address, &parsed));
    attempt.address = address ? &parsed : NULL;
    attempt.port = attempt.port ? attempt.port : PORT_HTTPS;

    Verdict verdict = policy_decide(policy, &perimeter, &attempt);

    TEXT_FORMAT(outcome, "%c%s", verdict.is_allowed ? '+' : '-', verdict.rule);
    return outcome;
}

#define assert_decides(expected, policy, address, ...) \
    assert_string_equal(decide(policy, address, (Attempt){__VA_ARGS__}), expected)

static void open_range(const char *range)
{
    perimeter = (Perimeter){.opened_count = range != NULL, .own_ports = {8080}, .own_port_count = 1};
    if (range)
        assert_succeeds(range_parse(range, &perimeter.opened[0], &err));
}

TEST(special_addresses_are_closed_whatever_the_policy_says)
{
    static const char *const closed[] = {
        "0.0.0.0",
        "0.255.255.255",
        "10.0.0.1",
        "10.255.255.255",
        "100.64.0.0",
        "100.100.100.200",
        "100.127.255.255",
        "127.0.0.1",
        "127.255.255.254",
        "168.63.129.16",
        "169.254.169.254",
        "169.254.170.2",
        "172.16.0.0",
        "172.31.255.255",
        "192.0.0.192",
        "192.0.2.1",
        "192.88.99.1",
        "192.168.1.1",
        "198.18.0.1",
        "198.19.255.255",
        "198.51.100.7",
        "203.0.113.9",
        "224.0.0.251",
        "239.255.255.250",
        "240.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "::ffff:169.254.169.254",
        "::ffff:7f00:1",
        "::10.0.0.1",
        "64:ff9b::a9fe:a9fe",
        "fd00:ec2::254",
        "fe80::1",
        "ff02::1",
        "2001::1",
        "2001:db8::1",
        "2002:a00:1::",
    };
    static const char *const public[] = {
        "1.0.0.0",     "9.255.255.255",  "11.0.0.0",        "100.63.255.255",  "100.128.0.0", "126.255.255.255",
        "128.0.0.0",   "168.63.129.17",  "169.253.255.255", "172.15.255.255",  "172.32.0.0",  "192.0.1.0",
        "192.169.0.0", "198.17.255.255", "198.20.0.0",      "223.255.255.255",
    };

    open_range(NULL);
    FOR_EACH (address, closed) {
        assert_decides("-platform.non_public_address", OPEN, *address, .name = NULL);
        assert_decides("-platform.non_public_address", ALLOWING("{'cidr': '0.0.0.0/0'}, {'domain': 'a.test'}"),
                       *address, .name = "a.test");
    }
    FOR_EACH (address, public)
        assert_decides("+egress.default_action", OPEN, *address, .name = NULL);
}

TEST(an_opened_range_needs_a_rule_unless_it_is_for_documentation)
{
    open_range("10.1.0.0/16");
    assert_decides("-platform.private_needs_rule", OPEN, "10.1.2.3", .name = NULL);
    assert_decides("+egress.allow[0]", ALLOWING("{'ip': '10.1.2.3'}"), "10.1.2.3", .name = NULL);
    assert_decides("+egress.allow[0]", ALLOWING("{'domain': 'db.test'}"), "10.1.2.3", .name = "db.test");
    assert_decides("-platform.non_public_address", ALLOWING("{'cidr': '10.0.0.0/8'}"), "10.2.0.1", .name = NULL);
    open_range("203.0.113.0/24");
    assert_decides("+egress.default_action", OPEN, "203.0.113.5", .name = NULL);
    open_range("0.0.0.0/0");
    assert_decides("-platform.non_public_address", ALLOWING("{'cidr': '0.0.0.0/0'}"), "0.0.0.0", .name = NULL);
    assert_decides("-platform.non_public_address", ALLOWING("{'cidr': '0.0.0.0/0'}"), "224.0.0.1", .name = NULL);
}

TEST(a_denied_range_beats_opened_ranges_and_every_rule)
{
    static const char *const denied[] = {"10.1.2.0", "10.1.2.255", "11.0.0.1", "::ffff:11.0.0.1"};
    const char *permissive = ALLOWING("{'cidr': '0.0.0.0/0'}, {'domain': 'a.test'}");

    open_range("0.0.0.0/0");
    assert_succeeds(range_parse("10.1.2.0/24", &perimeter.closed[perimeter.closed_count++], &err));
    assert_succeeds(range_parse("11.0.0.1", &perimeter.closed[perimeter.closed_count++], &err));
    FOR_EACH (address, denied) {
        assert_decides("-platform.denied_range", OPEN, *address, .name = NULL);
        assert_decides("-platform.denied_range", permissive, *address, .name = "a.test");
        assert_decides("-platform.denied_range", permissive, *address, .is_own = true);
    }
    assert_decides("+egress.allow[0]", permissive, "10.1.3.0", .name = NULL);
    assert_decides("+egress.default_action", OPEN, "11.0.0.2", .name = NULL);
}

TEST(the_host_is_closed_and_berths_own_port_stays_so)
{
    open_range(NULL);
    assert_decides("-platform.host_address", ALLOWING("{'ip': '11.0.0.1'}"), "11.0.0.1", .is_own = true);
    open_range("11.0.0.1");
    assert_decides("-platform.private_needs_rule", OPEN, "11.0.0.1", .is_own = true);
    assert_decides("+egress.allow[0]", ALLOWING("{'ip': '11.0.0.1'}"), "11.0.0.1", .is_own = true);
    assert_decides("-platform.own_port", ALLOWING("{'ip': '11.0.0.1'}"), "11.0.0.1", .is_own = true, .port = 8080);
    assert_decides("+egress.default_action", OPEN, "11.0.0.2", .port = 8080);
}

TEST(a_name_admits_only_what_its_rule_says)
{
    const char *web = ALLOWING("{'wildcard_domain': '*.a.test'}"),
               *ports = ALLOWING("{'domain': 'a.test', 'ports': [22, 443]}");

    assert_decides("+egress.allow[0]", web, NULL, .name = "x.y.a.test", .port = 80);
    assert_decides("+egress.allow[0]", web, NULL, .name = "x.a.test", .content = CONTENT_TLS);
    assert_decides("-egress.default_action", web, NULL, .name = "a.test");
    assert_decides("-egress.default_action", web, NULL, .name = "x.a.test", .is_claimed = true);
    assert_decides("-egress.default_action", web, NULL, .name = "xa.test");
    assert_decides("-egress.default_action", web, NULL, .name = "x.a.test.evil.test");
    assert_decides("-egress.default_action", web, NULL, .name = "x.a.test", .port = 8443);
    assert_decides("-egress.default_action", web, NULL, .name = "x.a.test", .content = CONTENT_SSH);
    assert_decides("-egress.default_action", web, NULL, .name = "x.a.test", .content = CONTENT_UDP);
    assert_decides("+egress.allow[0]", ports, NULL, .name = "a.test", .port = 22, .content = CONTENT_OTHER);
    assert_decides("+egress.allow[0]", ports, NULL, .name = "a.test", .content = CONTENT_SSH);
    assert_decides("-egress.default_action", ports, NULL, .name = "a.test", .content = CONTENT_OTHER);
    assert_decides("-egress.default_action", ports, NULL, .name = "a.test", .port = 80);
}

TEST(udp_leaves_by_a_rule_and_not_by_the_default)
{
    assert_decides("-platform.udp_needs_rule", OPEN, "11.0.0.1", .content = CONTENT_UDP);
    assert_decides("+egress.allow[0]", ALLOWING("{'ip': '11.0.0.1'}"), "11.0.0.1", .content = CONTENT_UDP);
    assert_decides("-egress.default_action", ALLOWING("{'ip': '11.0.0.1', 'protocols': ['TCP']}"), "11.0.0.1",
                   .content = CONTENT_UDP);
}

TEST(deny_beats_allow_unless_the_policy_says_otherwise)
{
#define BOTH                                                                                                       \
    "{'egress': {'default_action': 'allow', 'allow': [{'domain': 'a.test'}], 'deny': [{'cidr': '::/0'}, {'cidr': " \
    "'0.0.0.0/0'}]"
    assert_decides("-egress.deny[1]", BOTH "}}", "11.0.0.1", .name = "a.test");
    assert_decides("+egress.allow[0]", BOTH ", 'allow_overrides_deny': true}}", "11.0.0.1", .name = "a.test");
    assert_decides("-egress.deny[1]", BOTH ", 'allow_overrides_deny': true}}", "11.0.0.1", .name = "b.test");
    assert_decides("-egress.deny[0]", DENYING("{'domain': 'a.test'}"), NULL, .name = "a.test", .port = 5432,
                   .content = CONTENT_OTHER);
}

TEST(requests_that_cannot_be_read_fail_rules_about_requests)
{
    const char *allowing = ALLOWING("{'domain': 'a.test', 'methods': ['get'], 'path_prefixes': ['/v1']}");
    const char *denying = DENYING("{'domain': 'a.test', 'methods': ['DELETE']}");

    assert_decides("+egress.allow[0]", allowing, NULL, .name = "a.test");
    assert_decides("+egress.allow[0]", allowing, NULL, .name = "a.test", .method = "GET", .path = "/v1/x?y");
    assert_decides("-egress.default_action", allowing, NULL, .name = "a.test", .method = "PUT", .path = "/v1");
    assert_decides("-egress.default_action", allowing, NULL, .name = "a.test", .method = "GET", .path = "/v2");
    assert_decides("-egress.default_action", allowing, NULL, .name = "a.test", .content = CONTENT_TLS);
    assert_decides("+egress.default_action", denying, NULL, .name = "a.test", .method = "GET", .path = "/");
    assert_decides("-egress.deny[0]", denying, NULL, .name = "a.test", .method = "delete", .path = "/");
    assert_decides("-egress.deny[0]", denying, NULL, .name = "a.test", .content = CONTENT_TLS, .port = 8443);
    assert_decides("+egress.default_action", denying, NULL, .name = "a.test", .content = CONTENT_SSH, .port = 22);
}

TEST(only_names_that_could_be_reached_are_looked_up)
{
    AUTO(policy_free) Policy *addresses = parse(ALLOWING("{'cidr': '0.0.0.0/0'}, {'domain': 'a.test', 'ports': [22]}"));
    AUTO(policy_free)
    Policy *denying = parse(DENYING("{'wildcard_domain': '*.a.test'}, {'domain': 'b.test', 'ports': [25]}"));

    assert_true(policy_decide_lookup(addresses, "a.test").is_allowed);
    assert_false(policy_decide_lookup(addresses, "data.a.test").is_allowed);
    assert_false(policy_decide_lookup(denying, "data.a.test").is_allowed);
    assert_true(policy_decide_lookup(denying, "b.test").is_allowed);
}

TEST(a_path_is_granted_in_every_reading_and_denied_in_any)
{
    static const char *const inside[] = {"/api",         "/api/",         "/api?x=/../", "/api/@scope%2fname",
                                         "/api/a.b/..c", "/api/caf%C3%A9"};
    static const char *const doubtful[] = {
        "/api/../x",
        "/api/%2e%2e/x",
        "/api/%252e%252e/x",
        "/api/..%2fx",
        "/api/..\\x",
        "/api/..;/x",
        "/api/.%00./x",
        "/api/%c0%ae%c0%ae/x",
        "/api/%u002e%u002e/x",
        "/API/x",
        "//api/x",
        "/%61pi/x",
        "/api;v=1/x",
        "/x/../api",
        "/./api",
        "/api#x",
        "/api/%25252525",
        "*",
    };
    static const char *const outside[] = {"/", "/apix", "/ap", "/x/api", "/x?/api"};

    FOR_EACH (path, inside)
        assert_true(path_is_surely_under(*path, "/api") && path_is_maybe_under(*path, "/api"));
    FOR_EACH (path, doubtful) {
        if (path_is_surely_under(*path, "/api") || !path_is_maybe_under(*path, "/api"))
            fail_msg("%s", *path);
    }
    FOR_EACH (path, outside)
        assert_false(path_is_surely_under(*path, "/api") || path_is_maybe_under(*path, "/api"));
}

TEST(rules_as_people_type_them_have_one_form)
{
    static const struct {
        const char *typed, *rule;
    } cases[] = {
        {" Example.COM. ", "{'domain': 'example.com'}"},
        {"B\xc3\x9c"
         "cher.example",
         "{'domain': 'xn--bcher-kva.example'}"},
        {"*.fa\xc3\x9f.de", "{'wildcard_domain': '*.xn--fa-hia.de'}"},
        {"0.pool.163.com:123/udp", "{'domain': '0.pool.163.com', 'ports': [123], 'protocols': ['udp']}"},
        {"a.test:80,8080", "{'domain': 'a.test', 'ports': [80, 8080]}"},
        {"203.0.113.77/24", "{'cidr': '203.0.113.0/24'}"},
        {"203.0.113.7:22", "{'ip': '203.0.113.7', 'ports': [22]}"},
        {"::/0", "{'cidr': '::/0'}"},
    };
    static const char *const wrong[] = {"",         "*",     "a..test", "a.test:0",   "a.test:http",
                                        "a.*.test", "1.2.3", "0x7f.1",  "1.2.3.4/33", "a b"};

    FOR_EACH (item, cases) {
        AUTO(json_decref) json_t *rule = policy_rule_from_text(item->typed, &err);
        AUTO(json_decref) json_t *expected = json_of(item->rule);

        if (!json_equal(rule, expected))
            fail_msg("%s: %s", item->typed, rule ? json_canonical(rule) : err.message);
    }
    FOR_EACH (text, wrong)
        assert_null(policy_rule_from_text(*text, &err));
}

TEST(a_wrong_policy_is_told_what_to_write)
{
    static const struct {
        const char *policy, *field, *advice;
    } cases[] = {
        {"{}", "egress", "is required"},
        {ALLOWING("'a.test'"), "egress.allow[0]", "such as {\"domain\""},
        {ALLOWING("{'domain': 'https://me:pw@a.test:8443/v1'}"), "egress.allow[0].domain", "write \"a.test\""},
        {ALLOWING("{'domain': '*.a.test'}"), "egress.allow[0].domain", "wildcard_domain"},
        {ALLOWING("{'domain': '203.0.113.1'}"), "egress.allow[0].domain", "\"ip\""},
        {ALLOWING("{'domain': 'a.test', 'port': 22}"), "egress.allow[0]", "ports"},
        {ALLOWING("{'domain': 'a.test', 'ip': '203.0.113.1'}"), "egress.allow[0]", "exactly one"},
        {ALLOWING("{'domain': 'a.test', 'methods': []}"), "egress.allow[0].methods", "empty"},
        {ALLOWING("{'domain': 'a.test', 'ports': [65536]}"), "egress.allow[0].ports[0]", "65535"},
        {ALLOWING("{'domain': 'a.test', 'path_prefixes': ['/v1/*']}"), "egress.allow[0].path_prefixes[0]",
         "no wildcard"},
        {ALLOWING("{'cidr': '2001:db8::/32'}"), "egress.allow[0]", "no IPv6"},
        {WITH_CREDENTIALS("{'destination': {'exact_host': 'a.test'}, 'credential_header_bindings': [{'header_name': "
                          "'Host', 'value': 'b'}]}"),
         "network_credential_rules[0].credential_header_bindings[0].header_name", "cannot be set"},
        {WITH_CREDENTIALS("{'destination': {'exact_host': 'a.test'}, 'credential_header_bindings': [{'header_name': "
                          "'A', 'value': 'b\\r\\nC: d'}]}"),
         "network_credential_rules[0].credential_header_bindings[0].value", "control"},
    };

    FOR_EACH (item, cases) {
        assert_null(parse(item->policy));
        assert_string_equal(text_after(error_detail(&err, "field"), "network_policy."), item->field);
        assert_contains(err.message, item->advice);
        assert_null(strstr(err.message, "pw@"));
    }
}

TEST(the_first_credential_rule_sets_each_header)
{
    AUTO(policy_free)
    Policy *policy = parse(WITH_CREDENTIALS(
        "{'destination': {'exact_host': 'a.test', 'path_prefix': '/v1'}, 'supported_http_methods': ['POST'],"
        " 'credential_header_bindings': [{'header_name': 'Authorization', 'credential_reference_id': 'first'}]},"
        "{'destination': {'wildcard_host': '*.test'}, 'final': true, 'credential_header_bindings':"
        " [{'header_name': 'authorization', 'credential_reference_id': 'second'}, {'header_name': 'B', 'value': 'b'}]},"
        "{'destination': {'exact_host': 'a.test'}, 'credential_header_bindings': [{'header_name': 'C', 'value': "
        "'c'}]}"));
    Attempt attempt = {.name = "a.test", .port = PORT_HTTPS, .method = "POST", .path = "/v1/x"};
    Injection injections[INJECTIONS_MAX];

    assert_int_equal(policy_injections(policy, &attempt, injections), 2);
    assert_string_equal(injections[0].reference, "first");
    assert_string_equal(injections[1].value, "b");
    attempt.path = "/v1/../x";
    assert_int_equal(policy_injections(policy, &attempt, injections), 2);
    assert_string_equal(injections[0].reference, "second");
    attempt.port = 8443;
    assert_int_equal(policy_injections(policy, &attempt, injections), 0);
    assert_false(policy_gives_secrets_to(policy, "a.example"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(special_addresses_are_closed_whatever_the_policy_says),
        cmocka_unit_test(an_opened_range_needs_a_rule_unless_it_is_for_documentation),
        cmocka_unit_test(a_denied_range_beats_opened_ranges_and_every_rule),
        cmocka_unit_test(the_host_is_closed_and_berths_own_port_stays_so),
        cmocka_unit_test(a_name_admits_only_what_its_rule_says),
        cmocka_unit_test(udp_leaves_by_a_rule_and_not_by_the_default),
        cmocka_unit_test(deny_beats_allow_unless_the_policy_says_otherwise),
        cmocka_unit_test(requests_that_cannot_be_read_fail_rules_about_requests),
        cmocka_unit_test(only_names_that_could_be_reached_are_looked_up),
        cmocka_unit_test(a_path_is_granted_in_every_reading_and_denied_in_any),
        cmocka_unit_test(rules_as_people_type_them_have_one_form),
        cmocka_unit_test(a_wrong_policy_is_told_what_to_write),
        cmocka_unit_test(the_first_credential_rule_sets_each_header),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
