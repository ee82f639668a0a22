#include "api/e2b/network.h"

#include <strings.h>

#include "api/e2b/handlers.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/egress.h"
#include "policy/policy.h"

#define ALL_TRAFFIC "0.0.0.0/0"
#define PLACEHOLDER "${e2b."
#define EGRESS_FIELDS "allowOut", "denyOut", "rules"

static const char *destination_of(const json_t *object)
{
    static const char *const keys[] = {"cidr", "ip", "domain", "wildcard_domain", "exact_host", "wildcard_host"};

    FOR_EACH (key, keys) {
        if (json_get_text(object, *key))
            return json_get_text(object, *key);
    }
    return "";
}

static bool has_rule_for_names(const json_t *rules)
{
    const json_t *rule;
    size_t i;

    json_array_foreach (rules, i, rule) {
        if (!json_object_get(rule, "cidr") && !json_object_get(rule, "ip"))
            return true;
    }
    return false;
}

static bool has_rule_for_all(const json_t *rules)
{
    const json_t *rule;
    size_t i;

    json_array_foreach (rules, i, rule) {
        if (text_equal(destination_of(rule), ALL_TRAFFIC) && json_object_size(rule) == 1)
            return true;
    }
    return false;
}

static int read_destinations(const json_t *network, const char *field, json_t *rules, Error *err)
{
    json_t *list = NULL, *item;
    size_t i;

    if (field_array(network, field, &list, err) < 0)
        return -1;
    json_array_foreach (list, i, item) {
        if (!json_is_string(item))
            return error_set(err, ERROR_SCHEMA, "%s[%zu] must be a string", field, i);
        if (json_array_append_new(rules, policy_rule_from_text(json_string_value(item), err)) < 0)
            return error_wrap(err, "%s[%zu]", field, i);
    }
    return 0;
}

/* A value is plain text, or text around one "${e2b.secrets.NAME}". */
static int add_binding(json_t *bindings, const char *header, const char *value, Error *err)
{
    const char *start = strstr(value, PLACEHOLDER), *name = start ? text_after(start, SECRET_PLACEHOLDER) : NULL;
    const char *end = name ? strchr(name, '}') : NULL;

    if (!start)
        return json_array_append_new(bindings, json_pack("{ss ss}", "header_name", header, "value", value));
    if (text_after(start, PLACEHOLDER "identity."))
        return e2b_unsupported("IAM workload identity (${e2b.identity...})", err);
    if (!end)
        return error_set(err, ERROR_INVALID, "header %.80s: write a secret as " SECRET_PLACEHOLDER "NAME}", header);
    if (strstr(end, PLACEHOLDER))
        return e2b_unsupported("more than one secret in one header", err);
    return json_array_append_new(bindings, json_pack("{ss ss% ss%++}", "header_name", header, "credential_reference_id",
                                                     name, (size_t)(end - name), "format", value,
                                                     (size_t)(start - value), "{}", end + 1));
}

static int read_transforms(const json_t *transforms, json_t *bindings, Error *err)
{
    const json_t *item, *value;
    const char *header;
    size_t i;

    if (!json_is_array(transforms))
        return error_set(err, ERROR_SCHEMA, "must be an array");
    json_array_foreach (transforms, i, item) {
        json_t *transform = NULL, *headers = NULL;

        if (!json_is_object(item))
            return error_set(err, ERROR_SCHEMA, "a rule must be an object");
        if (e2b_check_fields(item, E2B_FIELDS("transform"), err) < 0 ||
            field_object(item, "transform", &transform, err) < 0 ||
            e2b_check_fields(transform, E2B_FIELDS("headers"), err) < 0 ||
            field_object(transform, "headers", &headers, err) < 0)
            return -1;
        json_object_foreach (headers, header, value) {
            if (!json_is_string(value))
                return error_set(err, ERROR_SCHEMA, "header %.80s must be a string", header);
            if (add_binding(bindings, header, json_string_value(value), err) < 0)
                return -1;
        }
    }
    return 0;
}

static const char *host_of(const json_t *rule)
{
    return destination_of(json_object_get(rule, "destination"));
}

static size_t precedence_of(const json_t *rule)
{
    return *host_of(rule) == '*' ? strlen(host_of(rule)) : SIZE_MAX;
}

/* A policy has no rule that sets nothing. Leaving one out is the same, unless it was to keep a wildcard's headers off.
 */
static int drop_empty_rules(json_t *rules, Error *err)
{
    for (size_t i = json_array_size(rules); i-- > 0;) {
        const json_t *rule = json_array_get(rules, i);
        const char *host = host_of(rule);

        if (json_array_size(json_object_get(rule, "credential_header_bindings")) > 0)
            continue;
        for (size_t j = i + 1; j < json_array_size(rules); j++) {
            const char *wider = host_of(json_array_get(rules, j));

            if (*wider == '*' && strlen(host) >= strlen(wider) &&
                strcasecmp(host + strlen(host) - strlen(wider + 1), wider + 1) == 0)
                return error_set(err, ERROR_INVALID, "rules for %.255s must set a header to override those for %.255s",
                                 host, wider);
        }
        json_array_remove(rules, i);
    }
    return 0;
}

/* An exact name wins, and then the longest wildcard. Only the winner's headers are set. */
static int read_header_rules(const json_t *network, json_t *rules, Error *err)
{
    json_t *hosts = NULL, *transforms;
    const char *host;

    if (field_object(network, "rules", &hosts, err) < 0)
        return -1;
    if (json_object_size(hosts) > POLICY_CREDENTIAL_RULES_MAX)
        return error_set(err, ERROR_INVALID, "rules has more than %d hosts", POLICY_CREDENTIAL_RULES_MAX);
    json_object_foreach (hosts, host, transforms) {
        json_t *bindings = json_array();
        json_t *rule = json_pack("{s{ss} so sb}", "destination", *host == '*' ? "wildcard_host" : "exact_host", host,
                                 "credential_header_bindings", bindings, "final", true);
        size_t place = 0;

        while (place < json_array_size(rules) && precedence_of(json_array_get(rules, place)) >= precedence_of(rule))
            place++;
        json_array_insert_new(rules, place, rule);
        if (read_transforms(transforms, bindings, err) < 0)
            return error_wrap(err, "rules for %.255s", host);
    }
    return drop_empty_rules(rules, err);
}

/* `switches` has allow_internet_access, which old clients always send: so only false asks for anything. */
static int read_policy(const Control *control, const json_t *network, const json_t *switches, json_t **policy,
                       Error *err)
{
    AUTO(json_decref) json_t *allow = json_array(), *deny = json_array(), *header_rules = json_array();
    bool has_internet = true;

    if (field_flag(switches, "allow_internet_access", &has_internet, err) < 0 ||
        read_destinations(network, "allowOut", allow, err) < 0 ||
        read_destinations(network, "denyOut", deny, err) < 0 || read_header_rules(network, header_rules, err) < 0)
        return -1;

    bool is_closed = !has_internet || has_rule_for_all(deny) || control_config(control)->denies_egress;

    if (has_rule_for_names(allow) && !is_closed)
        return error_set(
            err, ERROR_INVALID,
            "a domain in allowOut changes nothing while all else is allowed too: put ALL_TRAFFIC (" ALL_TRAFFIC
            ") in denyOut");
    if (has_internet && json_array_size(allow) + json_array_size(deny) + json_array_size(header_rules) == 0)
        return 0;
    *policy = json_pack("{s{ss sO sO sb} sO}", "egress", "default_action", is_closed ? "deny" : "allow", "allow", allow,
                        "deny", deny, "allow_overrides_deny", true, "network_credential_rules", header_rules);
    return 0;
}

static int read_ingress(const json_t *network, json_t **ingress, Error *err)
{
    bool is_public = true, exposes_loopback = true;
    const char *mask = NULL;
    json_t *https_ports = NULL;

    if (field_flag(network, "allowPublicTraffic", &is_public, err) < 0 ||
        field_flag(network, "exposeLocalhostPorts", &exposes_loopback, err) < 0 ||
        field_text(network, "maskRequestHost", &mask, err) < 0 ||
        field_array(network, "httpsPorts", &https_ports, err) < 0)
        return -1;
    *ingress = json_pack("{sb sb ss* sO*}", "public", is_public, "hides_loopback", !exposes_loopback, "host_mask",
                         mask && *mask ? mask : NULL, "https_ports", https_ports);
    return 0;
}

int e2b_read_network(const E2bRequest *request, json_t **policy, json_t **ingress, Error *err)
{
    json_t *network = NULL;

    if (field_object(request->body, "network", &network, err) < 0 ||
        e2b_check_fields(
            network,
            E2B_FIELDS(EGRESS_FIELDS, "allowPublicTraffic", "exposeLocalhostPorts", "maskRequestHost", "httpsPorts"),
            err) < 0 ||
        read_policy(request->caller.control, network, request->body, policy, err) < 0)
        return -1;
    return read_ingress(network, ingress, err);
}

int e2b_update_network(E2bRequest *request, Error *err)
{
    AUTO(json_decref) json_t *policy = NULL;
    const json_t *body = request->body;

    if (e2b_check_fields(body, E2B_FIELDS(EGRESS_FIELDS, "allow_internet_access"), err) < 0 ||
        read_policy(request->caller.control, body, body, &policy, err) < 0 ||
        sandbox_set_policy(&request->caller, request->sandbox.text, policy, err) < 0)
        return -1;
    return e2b_reply_empty(request, err);
}

static void describe_destinations(json_t *network, const char *field, const json_t *rules)
{
    AUTO(json_decref) json_t *list = json_array();
    const json_t *rule;
    size_t i;

    json_array_foreach (rules, i, rule)
        json_array_append_new(list, json_string(destination_of(rule)));
    if (json_array_size(list) > 0)
        json_object_set(network, field, list);
}

static json_t *header_value_json(const json_t *binding)
{
    const char *secret = json_get_text(binding, "credential_reference_id"), *format = json_get_text(binding, "format");
    const char *place = format ? strstr(format, "{}") : NULL;

    if (!secret)
        return json_text(json_get_text(binding, "value"));
    return json_sprintf("%.*s" SECRET_PLACEHOLDER "%s}%s", place ? (int)(place - format) : 0, place ? format : "",
                        secret, place ? place + strlen("{}") : "");
}

static void describe_header_rules(json_t *network, const json_t *rules)
{
    AUTO(json_decref) json_t *hosts = json_object();
    const json_t *rule, *binding;
    size_t i, j;

    json_array_foreach (rules, i, rule) {
        json_t *headers = json_object();

        json_array_foreach (json_object_get(rule, "credential_header_bindings"), j, binding)
            json_set(headers, json_get_text(binding, "header_name"), header_value_json(binding));
        json_set(hosts, host_of(rule), json_pack("[{s{so}}]", "transform", "headers", headers));
    }
    if (json_object_size(hosts) > 0)
        json_object_set(network, "rules", hosts);
}

void e2b_describe_network(const Control *control, const SandboxRecord *record, json_t *json)
{
    const json_t *egress = json_object_get(record->network_policy, "egress"), *deny = json_object_get(egress, "deny");
    bool is_closed =
        egress ? text_equal(json_get_text(egress, "default_action"), "deny") : control_config(control)->denies_egress;
    json_t *network = json_pack("{sb sb sO* sO*}", "allowPublicTraffic", e2b_is_public(record), "exposeLocalhostPorts",
                                !json_is_true(json_object_get(record->ingress, "hides_loopback")), "maskRequestHost",
                                json_object_get(record->ingress, "host_mask"), "httpsPorts",
                                json_object_get(record->ingress, "https_ports"));

    describe_destinations(network, "allowOut", json_object_get(egress, "allow"));
    describe_destinations(network, "denyOut", deny);
    describe_header_rules(network, json_object_get(record->network_policy, "network_credential_rules"));
    json_set(json, "network", network);
    json_set(json, "allowInternetAccess", json_boolean(!is_closed || has_rule_for_all(deny)));
}
