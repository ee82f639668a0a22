#include <strings.h>

#include "base/text.h"
#include "policy/internal.h"
#include "policy/path.h"

typedef bool Matcher(const Rule *rule, const Attempt *attempt);

static bool lists_port(const json_t *ports, uint16_t port)
{
    for (size_t i = 0; i < json_array_size(ports); i++) {
        if (json_integer_value(json_array_get(ports, i)) == port)
            return true;
    }
    return false;
}

/* True if there is no list, or if the text stands in that relation to one of its entries. */
static bool fits(const json_t *list, const char *text, bool (*relation)(const char *text, const char *entry))
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (relation(text, json_string_value(json_array_get(list, i))))
            return true;
    }
    return !list;
}

static bool equal_in_any_case(const char *a, const char *b)
{
    return strcasecmp(a, b) == 0;
}

static bool is_web_port(uint16_t port)
{
    return port == PORT_HTTP || port == PORT_HTTPS;
}

static bool reads_requests(const Rule *rule)
{
    return rule->methods || rule->path_prefixes;
}

static bool covers(const Rule *rule, const Attempt *attempt)
{
    return target_matches(&rule->target, attempt->name, attempt->address) &&
           (!rule->ports || lists_port(rule->ports, attempt->port)) &&
           fits(rule->protocols, attempt->content == CONTENT_UDP ? "udp" : "tcp", text_equal);
}

/* A name shares its address with strangers, above all on the web's ports. There it admits only what names its host. */
static bool name_admits(const Rule *rule, const Attempt *attempt)
{
    if (attempt->is_claimed || (!rule->ports && !is_web_port(attempt->port)))
        return false;
    switch (attempt->content) {
    case CONTENT_UDP:
        return rule->protocols;
    case CONTENT_SSH:
        return rule->ports;
    case CONTENT_OTHER:
        return !is_web_port(attempt->port);
    default:
        return true;
    }
}

static bool allows(const Rule *rule, const Attempt *attempt)
{
    if (!covers(rule, attempt) || (rule->target.kind != TARGET_RANGE && !name_admits(rule, attempt)))
        return false;
    if (attempt->content != CONTENT_HTTP)
        return !reads_requests(rule);
    return !attempt->method || (fits(rule->methods, attempt->method, text_equal) &&
                                fits(rule->path_prefixes, attempt->path, path_is_surely_under));
}

static bool denies(const Rule *rule, const Attempt *attempt)
{
    if (!covers(rule, attempt) || !reads_requests(rule))
        return covers(rule, attempt);
    /* Requests that cannot be read may be the denied ones. */
    if (attempt->content != CONTENT_HTTP)
        return attempt->content == CONTENT_TLS || rule->ports || is_web_port(attempt->port);
    return attempt->method && fits(rule->methods, attempt->method, equal_in_any_case) &&
           fits(rule->path_prefixes, attempt->path, path_is_maybe_under);
}

static bool allows_something(const Rule *rule, const Attempt *attempt)
{
    return target_matches(&rule->target, attempt->name, attempt->address);
}

static bool denies_everything(const Rule *rule, const Attempt *attempt)
{
    return allows_something(rule, attempt) && !rule->ports && !rule->protocols && !reads_requests(rule);
}

static bool find(const Rules *rules, bool is_allow, Matcher *matches, const Attempt *attempt, Verdict *verdict)
{
    for (size_t i = 0; i < rules->count; i++) {
        if (matches(&rules->items[i], attempt)) {
            verdict->is_allowed = is_allow;
            verdict->grounds = rules->items[i].target.kind == TARGET_RANGE ? BY_ADDRESS : BY_NAME;
            TEXT_FORMAT(verdict->rule, "egress.%s[%zu]", is_allow ? "allow" : "deny", i);
            return true;
        }
    }
    return false;
}

static Verdict weigh(const Policy *policy, Matcher *allow, Matcher *deny, const Attempt *attempt)
{
    Verdict verdict = {policy->allows_by_default, BY_DEFAULT, "egress.default_action"};

    if (!find(&policy->allow, true, allow, attempt, &verdict) || !policy->allow_overrides_deny)
        find(&policy->deny, false, deny, attempt, &verdict);
    return verdict;
}

Verdict verdict_of_platform(const char *rule)
{
    Verdict verdict = {.grounds = BY_PLATFORM};

    TEXT_FORMAT(verdict.rule, "platform.%s", rule);
    return verdict;
}

static bool is_closed(const Perimeter *perimeter, const Address *address)
{
    for (size_t i = 0; i < perimeter->closed_count; i++) {
        if (range_contains(&perimeter->closed[i], address))
            return true;
    }
    return false;
}

Scope perimeter_scope(const Perimeter *perimeter, const Address *address, bool is_own)
{
    Scope scope = is_closed(perimeter, address) ? SCOPE_NONE : address_scope(address);

    if (scope == SCOPE_NONE || (scope == SCOPE_PUBLIC && !is_own))
        return scope;
    for (size_t i = 0; i < perimeter->opened_count; i++) {
        if (range_contains(&perimeter->opened[i], address))
            return scope == SCOPE_DOCUMENTATION && !is_own ? SCOPE_PUBLIC : SCOPE_PRIVATE;
    }
    return SCOPE_NONE;
}

static Verdict within(const Perimeter *perimeter, const Attempt *attempt, Verdict verdict)
{
    Scope scope = attempt->address ? perimeter_scope(perimeter, attempt->address, attempt->is_own) : SCOPE_PUBLIC;

    if (scope == SCOPE_NONE && is_closed(perimeter, attempt->address))
        return verdict_of_platform("denied_range");
    if (scope == SCOPE_NONE)
        return verdict_of_platform(attempt->is_own ? "host_address" : "non_public_address");
    for (size_t i = 0; attempt->is_own && i < perimeter->own_port_count; i++) {
        if (perimeter->own_ports[i] == attempt->port)
            return verdict_of_platform("own_port");
    }
    if (scope == SCOPE_PRIVATE && verdict.is_allowed && verdict.grounds == BY_DEFAULT)
        return verdict_of_platform("private_needs_rule");
    return verdict;
}

Verdict policy_decide(const Policy *policy, const Perimeter *perimeter, const Attempt *attempt)
{
    Verdict verdict = within(perimeter, attempt, weigh(policy, allows, denies, attempt));

    if (attempt->content == CONTENT_UDP && verdict.is_allowed && verdict.grounds == BY_DEFAULT)
        return verdict_of_platform("udp_needs_rule");
    return verdict;
}

Verdict policy_decide_lookup(const Policy *policy, const char *name)
{
    return weigh(policy, allows_something, denies_everything, &(Attempt){.name = name});
}

Verdict policy_decide_answer(const Policy *policy, const Perimeter *perimeter, const Attempt *attempt)
{
    return within(perimeter, attempt, weigh(policy, allows_something, denies_everything, attempt));
}

void policy_names_with_port(const Policy *policy, uint16_t port, Strings *names)
{
    for (const Rule *rule = policy->allow.items; rule < policy->allow.items + policy->allow.count; rule++) {
        if (rule->target.kind == TARGET_NAME && lists_port(rule->ports, port))
            strings_add(names, rule->target.name);
    }
}

bool policy_inspects(const Policy *policy)
{
    return policy->inspects;
}

bool policy_opens_tls(const Policy *policy, const Attempt *attempt)
{
    for (size_t i = 0; i < policy->exemption_count; i++) {
        const Exemption *exemption = &policy->exemptions[i];

        if (target_matches(&exemption->target, attempt->is_claimed ? NULL : attempt->name, attempt->address) &&
            (!exemption->port || exemption->port == attempt->port))
            return false;
    }
    return policy->opens_tls;
}

static Injection injection_at(const CredentialRule *rule, size_t index)
{
    const json_t *binding = json_array_get(rule->bindings, index);

    return (Injection){json_get_text(binding, "header_name"), json_get_text(binding, "credential_reference_id"),
                       json_get_text(binding, "format"), json_get_text(binding, "basic_username"),
                       json_get_text(binding, "value")};
}

static bool applies(const CredentialRule *rule, const Attempt *attempt)
{
    return target_matches(&rule->target, attempt->name, NULL) && rule->port == attempt->port &&
           fits(rule->methods, attempt->method, text_equal) &&
           (!rule->path_prefix || path_is_surely_under(attempt->path, rule->path_prefix));
}

size_t policy_injections(const Policy *policy, const Attempt *attempt, Injection *injections)
{
    size_t count = 0;

    for (size_t i = 0; i < policy->credential_rule_count; i++) {
        const CredentialRule *rule = &policy->credential_rules[i];

        if (!applies(rule, attempt))
            continue;
        for (size_t j = 0; j < json_array_size(rule->bindings) && count < INJECTIONS_MAX; j++) {
            size_t earlier = 0;

            injections[count] = injection_at(rule, j);
            while (!equal_in_any_case(injections[earlier].header, injections[count].header))
                earlier++;
            count += earlier == count;
        }
        if (rule->is_final)
            break;
    }
    return count;
}

bool policy_gives_secrets_to(const Policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->credential_rule_count; i++) {
        const CredentialRule *rule = &policy->credential_rules[i];

        for (size_t j = 0; target_matches(&rule->target, name, NULL) && j < json_array_size(rule->bindings); j++) {
            if (injection_at(rule, j).reference)
                return true;
        }
    }
    return false;
}

void policy_each_injection(const Policy *policy, void (*visit)(void *context, const Injection *injection),
                           void *context)
{
    for (size_t i = 0; i < policy->credential_rule_count; i++) {
        for (size_t j = 0; j < json_array_size(policy->credential_rules[i].bindings); j++) {
            Injection injection = injection_at(&policy->credential_rules[i], j);

            visit(context, &injection);
        }
    }
}
