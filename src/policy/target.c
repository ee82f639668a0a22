/* Destinations: how they are spelled, and what they match. */
#include "base/text.h"
#include "policy/internal.h"

enum {
    PORTS_IN_TEXT_MAX = 64,
};

static bool is_wildcard_key(const char *key)
{
    return text_after(key, "wildcard_");
}

static bool is_range_key(const char *key)
{
    return text_equal(key, "cidr") || text_equal(key, "ip");
}

static int refuse_url(const char *text, Error *err)
{
    const char *host = strstr(text, "://") ? strstr(text, "://") + strlen("://") : text;
    const char *user_end = memrchr(host, '@', strcspn(host, "/?#"));

    host = user_end ? user_end + 1 : host;
    return error_set(err, ERROR_INVALID,
                     "a destination is a host, not a URL: write \"%.*s\", and any port or path in a field of its own "
                     "(ports, path_prefixes)",
                     (int)MIN(strcspn(host, ":/?#"), HOST_NAME_LENGTH_MAX), host);
}

static json_t *normalize_range(const char *key, const char *text, Error *err)
{
    Range range;

    if (range_parse(text, &range, err) < 0)
        return NULL;
    if (text_equal(key, "ip") && strchr(text, '/')) {
        error_set(err, ERROR_INVALID, "\"%.80s\" is a range: give it as \"cidr\"", text);
        return NULL;
    }
    return json_string((text_equal(key, "ip") ? address_text(&range.first) : range_text(&range)).text);
}

static int parse_name(const char *key, const char *text, HostName *name, Error *err)
{
    const char *domain = text_after(text, "*.");
    Range range;
    Error not_a_range;

    if (range_parse(text, &range, &not_a_range) == 0)
        return error_set(err, ERROR_INVALID, "\"%.80s\" is not a name; rules take an address as \"ip\" or \"cidr\"",
                         text);
    if (strpbrk(text, "/:@?#"))
        return refuse_url(text, err);
    if (domain && !is_wildcard_key(key))
        return error_set(err, ERROR_INVALID, "\"%.100s\" is a wildcard: give it as \"%s\"", text,
                         text_equal(key, "domain") ? "wildcard_domain" : "wildcard_host");
    if (strchr(domain ? domain : text, '*') || (!domain && is_wildcard_key(key)))
        return error_set(err, ERROR_INVALID, "a wildcard has the form *.example.com, not \"%.100s\"", text);
    return host_name_parse_typed(domain ? domain : text, name, err);
}

json_t *target_normalize(const char *key, const char *text, Error *err)
{
    AUTO(free) char *copy = text_duplicate(text);
    const char *trimmed = text_trim(copy);
    HostName name;

    if (strstr(trimmed, "://")) {
        refuse_url(trimmed, err);
        return NULL;
    }
    if (is_range_key(key))
        return normalize_range(key, trimmed, err);
    if (parse_name(key, trimmed, &name, err) < 0)
        return NULL;
    return json_sprintf("%s%s", is_wildcard_key(key) ? "*." : "", name.text);
}

Target target_of(const json_t *object)
{
    static const char *const keys[] = {"domain", "exact_host", "wildcard_domain", "wildcard_host", "cidr", "ip"};
    Target target = {0};
    Error impossible;

    FOR_EACH (key, keys) {
        const char *text = json_get_text(object, *key);

        if (text && is_range_key(*key) && range_parse(text, &target.range, &impossible) == 0)
            target.kind = TARGET_RANGE;
        else if (text && is_wildcard_key(*key))
            target = (Target){.kind = TARGET_BELOW, .name = text + strlen("*.")};
        else if (text)
            target.name = text;
    }
    return target;
}

bool target_matches(const Target *target, const char *name, const Address *address)
{
    if (target->kind == TARGET_RANGE)
        return address && range_contains(&target->range, address);
    return name &&
           (target->kind == TARGET_BELOW ? host_name_is_below(name, target->name) : text_equal(name, target->name));
}

static bool put_ports(json_t *rule, char *list)
{
    char *protocol = strchr(list, '/');
    json_t *ports = json_array();
    uint64_t port;

    json_set(rule, "ports", ports);
    if (protocol) {
        *protocol++ = '\0';
        if (!text_equal(protocol, "tcp") && !text_equal(protocol, "udp"))
            return false;
        json_set(rule, "protocols", json_pack("[s]", protocol));
    }
    for (const char *item; (item = strsep(&list, ","));) {
        if (!text_to_number(item, UINT16_MAX, &port) || port == 0 || json_array_size(ports) == PORTS_IN_TEXT_MAX)
            return false;
        json_array_append_new(ports, json_integer((json_int_t)port));
    }
    return true;
}

static int read_rule(json_t *rule, char *text, Error *err)
{
    Range range;
    bool is_range = range_parse(text, &range, err) == 0;
    char *ports = is_range ? NULL : strchr(text, ':');

    if (strstr(text, "://"))
        return refuse_url(text, err);
    if (ports) {
        *ports++ = '\0';
        is_range = range_parse(text, &range, err) == 0;
    }
    if (!is_range && text_consists_of(text, TEXT_DIGITS "./"))
        return -1;

    const char *key = is_range ? (strchr(text, '/') ? "cidr" : "ip") : *text == '*' ? "wildcard_domain" : "domain";
    json_t *destination = target_normalize(key, text, err);

    if (!destination)
        return -1;
    json_set(rule, key, destination);
    if (ports && !put_ports(rule, ports))
        return error_set(err, ERROR_INVALID, "write ports as in %.100s:22, %.100s:80,8080 or %.100s:123/udp", text,
                         text, text);
    return 0;
}

json_t *policy_rule_from_text(const char *text, Error *err)
{
    AUTO(free) char *copy = text_duplicate(text);
    AUTO(json_decref) json_t *rule = json_object();

    return read_rule(rule, text_trim(copy), err) < 0 ? NULL : TAKE(rule);
}
