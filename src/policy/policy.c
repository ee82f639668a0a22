#include "base/text.h"
#include "policy/internal.h"

static Rules read_rules(Policy *policy, const json_t *list)
{
    Rules rules = {allocate(json_array_size(list) * sizeof(Rule) + 1), json_array_size(list)};

    for (size_t i = 0; i < rules.count; i++) {
        const json_t *item = json_array_get(list, i);
        Rule *rule = &rules.items[i];

        *rule = (Rule){target_of(item), json_object_get(item, "ports"), json_object_get(item, "protocols"),
                       json_object_get(item, "methods"), json_object_get(item, "path_prefixes")};
        policy->inspects |= rule->target.kind != TARGET_RANGE || rule->methods || rule->path_prefixes;
    }
    return rules;
}

static void read_exemptions(Policy *policy, const json_t *list)
{
    policy->exemption_count = json_array_size(list);
    policy->exemptions = allocate(policy->exemption_count * sizeof(Exemption) + 1);
    for (size_t i = 0; i < policy->exemption_count; i++) {
        const json_t *item = json_array_get(list, i);

        policy->exemptions[i] = (Exemption){target_of(item), (uint16_t)json_get_number(item, "port")};
    }
}

static void read_credential_rules(Policy *policy, const json_t *list)
{
    policy->credential_rule_count = json_array_size(list);
    policy->credential_rules = allocate(policy->credential_rule_count * sizeof(CredentialRule) + 1);
    for (size_t i = 0; i < policy->credential_rule_count; i++) {
        const json_t *item = json_array_get(list, i), *destination = json_object_get(item, "destination");
        uint16_t port = (uint16_t)json_get_number(destination, "port");

        policy->credential_rules[i] = (CredentialRule){
            .target = target_of(destination),
            .port = port ? port : PORT_HTTPS,
            .path_prefix = json_get_text(destination, "path_prefix"),
            .methods = json_object_get(item, "supported_http_methods"),
            .bindings = json_object_get(item, "credential_header_bindings"),
            .is_final = json_is_true(json_object_get(item, "final")),
        };
        policy->inspects = true;
    }
}

Policy *policy_parse(const json_t *object, Error *err)
{
    json_t *json = policy_normalize(object, err);

    if (!json)
        return NULL;

    const json_t *egress = json_object_get(json, "egress");
    const char *interception = json_get_text(json, "tls_interception");
    Policy *policy = allocate(sizeof *policy);

    policy->json = json;
    policy->allows_by_default = text_equal(json_get_text(egress, "default_action"), "allow");
    policy->allow_overrides_deny = json_is_true(json_object_get(egress, "allow_overrides_deny"));
    policy->inspects = text_equal(interception, "on");
    policy->allow = read_rules(policy, json_object_get(egress, "allow"));
    policy->deny = read_rules(policy, json_object_get(egress, "deny"));
    read_exemptions(policy, json_object_get(json, "tls_interception_exemptions"));
    read_credential_rules(policy, json_object_get(json, "network_credential_rules"));
    policy->opens_tls = policy->inspects && !text_equal(interception, "off");
    return policy;
}

void policy_free(Policy *policy)
{
    json_decref(policy->json);
    free(policy->allow.items);
    free(policy->deny.items);
    free(policy->exemptions);
    free(policy->credential_rules);
    free(policy);
}

const json_t *policy_json(const Policy *policy)
{
    return policy->json;
}

static void add_reference(void *references, const Injection *injection)
{
    if (injection->reference && !strings_contain(references, injection->reference))
        strings_add(references, injection->reference);
}

void policy_secret_references(const Policy *policy, Strings *references)
{
    policy_each_injection(policy, add_reference, references);
}
