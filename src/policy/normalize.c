/*
 * The grammar of a policy, as tables, and the walk that checks an object against it. Each reader gives the normal form
 * of one value. An unknown field is an error: a misspelled restriction must not pass for none.
 */
#include <ctype.h>
#include <strings.h>

#include "base/text.h"
#include "policy/internal.h"
#include "policy/path.h"

enum {
    LIST_MAX = 64,
    WORD_LENGTH_MAX = 64,
    TEXT_LENGTH_MAX = 2048,
};

typedef struct Member Member;
typedef json_t *Reader(const Member *member, const json_t *value, const char *path, Error *err);

struct Member {
    const char *key;
    Reader *read;
    bool is_required;
    bool is_choice;           /* exactly one of an object's choices is given */
    size_t list_max;          /* if not 0, the value is a list of what `read` reads */
    const char *const *words; /* for read_word */
    const Member *members;    /* for read_object; a null key ends them */
    int (*check)(const json_t *object, Error *err);
};

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static json_t *blame(const char *path, Error *err)
{
    error_prefix(err, "%s", path);
    error_add_detail(err, "field", "%s", path);
    return NULL;
}

#define refuse(kind, path, err, ...) (error_record(err, kind, 0, __VA_ARGS__), blame(path, err))

static json_t *read_flag(const Member *member, const json_t *value, const char *path, Error *err)
{
    (void)member;
    return json_is_boolean(value) ? json_boolean(json_is_true(value))
                                  : refuse(ERROR_SCHEMA, path, err, "must be true or false");
}

static json_t *read_port(const Member *member, const json_t *value, const char *path, Error *err)
{
    json_int_t port = json_integer_value(value);

    (void)member;
    if (port < 1 || port > UINT16_MAX)
        return refuse(json_is_integer(value) ? ERROR_INVALID : ERROR_SCHEMA, path, err,
                      "must be a number from 1 to 65535");
    return json_integer(port);
}

static bool is_printable(const char *text)
{
    while (*text && !iscntrl((unsigned char)*text))
        text++;
    return !*text;
}

static json_t *read_text(const Member *member, const json_t *value, const char *path, Error *err)
{
    const char *text = json_string_value(value);

    (void)member;
    if (!text)
        return refuse(ERROR_SCHEMA, path, err, "must be a string");
    if (strlen(text) > TEXT_LENGTH_MAX || !is_printable(text))
        return refuse(ERROR_INVALID, path, err, "must have at most %d bytes, and no control characters",
                      TEXT_LENGTH_MAX);
    return json_string(text);
}

static json_t *read_word(const Member *member, const json_t *value, const char *path, Error *err)
{
    const char *const *words = member->words;

    for (size_t i = 0; json_is_string(value) && words[i]; i++) {
        if (strcasecmp(words[i], json_string_value(value)) == 0)
            return json_string(words[i]);
    }
    return refuse(ERROR_SCHEMA, path, err, "must be \"%s%s%s\"", words[0], words[1] ? "\" or \"" : "",
                  words[1] ? words[1] : "");
}

static json_t *read_token(const Member *member, const json_t *value, const char *path, Error *err)
{
    const char *text = json_string_value(value);

    (void)member;
    if (!text || strlen(text) > WORD_LENGTH_MAX || !text_consists_of(text, TEXT_TOKEN))
        return refuse(text ? ERROR_INVALID : ERROR_SCHEMA, path, err,
                      "must be one word of at most %d letters, digits and signs such as \"-\"", WORD_LENGTH_MAX);
    return json_string(text);
}

static json_t *read_method(const Member *member, const json_t *value, const char *path, Error *err)
{
    AUTO(json_decref) json_t *token = read_token(member, value, path, err);
    AUTO(free) char *method = text_duplicate(json_string_value(token));

    if (!method)
        return NULL;
    if (strchr(method, '*'))
        return refuse(ERROR_INVALID, path, err, "takes no wildcard: leave the list out to mean every method");
    for (char *letter = method; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return json_string(method);
}

static json_t *read_header_name(const Member *member, const json_t *value, const char *path, Error *err)
{
    static const char *const reserved[] = {
        "host",    "content-length", "transfer-encoding",  "connection",          "keep-alive",       "te",
        "trailer", "upgrade",        "proxy-authenticate", "proxy-authorization", "proxy-connection", "http2-settings",
    };
    AUTO(json_decref) json_t *name = read_token(member, value, path, err);

    FOR_EACH (header, reserved) {
        if (name && strcasecmp(*header, json_string_value(name)) == 0)
            return refuse(ERROR_INVALID, path, err, "%s belongs to the connection, and cannot be set", *header);
    }
    return TAKE(name);
}

static json_t *read_path_prefix(const Member *member, const json_t *value, const char *path, Error *err)
{
    AUTO(json_decref) json_t *prefix = read_text(member, value, path, err);
    const char *text = json_string_value(prefix);

    if (text && (!text_consists_of(text, TEXT_ALNUM "/-._~%!$&'()+,=:@") || !path_is_surely_under(text, text)))
        return refuse(ERROR_INVALID, path, err,
                      "must be a percent-encoded path such as /v1/chat, with no wildcard, query or \"..\"");
    return TAKE(prefix);
}

static json_t *read_target(const Member *member, const json_t *value, const char *path, Error *err)
{
    if (!json_is_string(value))
        return refuse(ERROR_SCHEMA, path, err, "must be a string");

    json_t *target = target_normalize(member->key, json_string_value(value), err);

    return target ? target : blame(path, err);
}

static json_t *read_list(const Member *member, const json_t *value, const char *path, Error *err)
{
    AUTO(json_decref) json_t *list = json_array();

    if (!json_is_array(value))
        return refuse(ERROR_SCHEMA, path, err, "must be a list");
    if (json_array_size(value) > member->list_max)
        return refuse(ERROR_INVALID, path, err, "has more than %zu entries", member->list_max);
    /* An empty restriction could mean all or nothing. */
    if (json_array_size(value) == 0 && (!member->members || member->is_required))
        return refuse(ERROR_INVALID, path, err, "must not be empty");
    for (size_t i = 0; i < json_array_size(value); i++) {
        AUTO(free) char *item_path = text_printf("%s[%zu]", path, i);

        if (json_array_append_new(list, member->read(member, json_array_get(value, i), item_path, err)) < 0)
            return NULL;
    }
    return TAKE(list);
}

static const char *find_unknown_key(const Member *members, const json_t *object)
{
    const char *key;
    json_t *ignored;

    json_object_foreach ((json_t *)object, key, ignored) {
        const Member *member = members;

        while (member->key && !text_equal(member->key, key))
            member++;
        if (!member->key)
            return key;
    }
    return NULL;
}

static const char *list_keys(const Member *members, bool only_choices, Buffer *keys)
{
    for (const Member *member = members; member->key; member++) {
        if (member->is_choice || !only_choices)
            buffer_printf(keys, "%s%s", keys->size ? ", " : "", member->key);
    }
    return buffer_text(keys);
}

static json_t *read_object(const Member *whole, const json_t *value, const char *path, Error *err)
{
    AUTO(json_decref) json_t *object = json_object();
    AUTO_BUFFER Buffer keys = {0};
    const char *unknown = find_unknown_key(whole->members, value);
    size_t choices = 0, chosen = 0;

    if (!json_is_object(value) && whole->members[0].read == read_target)
        return refuse(ERROR_SCHEMA, path, err, "must be an object such as {\"%s\": \"example.com\"}",
                      whole->members[0].key);
    if (!json_is_object(value))
        return refuse(ERROR_SCHEMA, path, err, "must be an object");
    if (unknown)
        return refuse(ERROR_SCHEMA, path, err, "has no field \"%.64s\"; it takes %s", unknown,
                      list_keys(whole->members, false, &keys));
    for (const Member *member = whole->members; member->key; member++) {
        AUTO(free) char *member_path = text_printf("%s.%s", path, member->key);
        const json_t *given = json_object_get(value, member->key);
        bool is_given = given && !json_is_null(given);

        choices += member->is_choice;
        chosen += member->is_choice && is_given;
        if (!is_given && member->is_required)
            return refuse(ERROR_SCHEMA, member_path, err, "is required");
        if (is_given &&
            json_object_set_new(object, member->key,
                                (member->list_max ? read_list : member->read)(member, given, member_path, err)) < 0)
            return NULL;
    }
    if (choices > 0 && chosen != 1)
        return refuse(ERROR_SCHEMA, path, err, "needs exactly one of %s", list_keys(whole->members, true, &keys));
    return whole->check && whole->check(object, err) < 0 ? blame(path, err) : TAKE(object);
}

static bool reads_requests(const json_t *rule)
{
    return json_object_get(rule, "methods") || json_object_get(rule, "path_prefixes");
}

static int check_rule(const json_t *rule, Error *err)
{
    const json_t *protocols = json_object_get(rule, "protocols");

    for (size_t i = 0; reads_requests(rule) && i < json_array_size(protocols); i++) {
        if (text_equal(json_string_value(json_array_get(protocols, i)), "udp"))
            return error_set(err, ERROR_INVALID, "methods and path_prefixes cannot be checked over UDP");
    }
    return 0;
}

static int check_allow_rule(const json_t *rule, Error *err)
{
    Target target = target_of(rule);

    if (target.kind == TARGET_RANGE && !address_is_ipv4(&target.range.first))
        return error_set(err, ERROR_INVALID, "sandboxes have no IPv6: allow the host by name or by its IPv4 address");
    return check_rule(rule, err);
}

static int check_binding(const json_t *binding, Error *err)
{
    const char *format = json_get_text(binding, "format"), *username = json_get_text(binding, "basic_username");
    const char *place = format ? strstr(format, "{}") : NULL;

    if ((format != NULL) + (username != NULL) + (json_get_text(binding, "value") != NULL) > 1)
        return error_set(err, ERROR_INVALID, "takes only one of format, basic_username and value");
    if (format && (!place || strstr(place + 1, "{}")))
        return error_set(err, ERROR_INVALID, "format must have {} once, where the secret goes, as in \"Bearer {}\"");
    if (username && strchr(username, ':'))
        return error_set(err, ERROR_INVALID, "basic_username cannot have a colon");
    return 0;
}

static int check_policy(const json_t *policy, Error *err)
{
    static const char *const lists[] = {"allow", "deny"};
    const json_t *credential_rules = json_object_get(policy, "network_credential_rules");
    bool needs_tls = json_array_size(credential_rules) > 0;

    for (size_t i = 0; i < json_array_size(credential_rules); i++) {
        const char *id = json_get_text(json_array_get(credential_rules, i), "rule_id");

        for (size_t j = 0; j < i; j++) {
            if (text_equal(id, json_get_text(json_array_get(credential_rules, j), "rule_id")))
                return error_set(err, ERROR_INVALID, "two credential rules have the rule_id \"%s\"", id);
        }
    }
    FOR_EACH (list, lists) {
        const json_t *rules = json_object_get(json_object_get(policy, "egress"), *list);

        for (size_t i = 0; i < json_array_size(rules); i++)
            needs_tls |= reads_requests(json_array_get(rules, i));
    }
    if (needs_tls && text_equal(json_get_text(policy, "tls_interception"), "off"))
        return error_set(err, ERROR_INVALID,
                         "credential rules, methods and path_prefixes need tls_interception \"on\"");
    return 0;
}

#define TARGETS                                                                                      \
    {"domain", read_target, .is_choice = true}, {"wildcard_domain", read_target, .is_choice = true}, \
        {"cidr", read_target, .is_choice = true},                                                    \
    {                                                                                                \
        "ip", read_target, .is_choice = true                                                         \
    }

static const Member RULE[] = {
    TARGETS,
    {"ports", read_port, .list_max = LIST_MAX},
    {"protocols", read_word, .list_max = 2, .words = WORDS("tcp", "udp")},
    {"methods", read_method, .list_max = LIST_MAX},
    {"path_prefixes", read_path_prefix, .list_max = LIST_MAX},
    {0},
};

static const Member EGRESS[] = {
    {"default_action", read_word, .is_required = true, .words = WORDS("allow", "deny")},
    {"allow", read_object, .list_max = POLICY_RULES_MAX, .members = RULE, .check = check_allow_rule},
    {"deny", read_object, .list_max = POLICY_RULES_MAX, .members = RULE, .check = check_rule},
    {"allow_overrides_deny", read_flag, .is_required = false},
    {0},
};

static const Member EXEMPTION[] = {TARGETS, {"port", read_port, .is_required = false}, {0}};

static const Member DESTINATION[] = {
    {"exact_host", read_target, .is_choice = true},
    {"wildcard_host", read_target, .is_choice = true},
    {"port", read_port, .is_required = false},
    {"path_prefix", read_path_prefix, .is_required = false},
    {0},
};

static const Member BINDING[] = {
    {"header_name", read_header_name, .is_required = true},
    {"credential_reference_id", read_text, .is_choice = true},
    {"value", read_text, .is_choice = true},
    {"format", read_text, .is_required = false},
    {"basic_username", read_text, .is_required = false},
    {0},
};

static const Member CREDENTIAL_RULE[] = {
    {"rule_id", read_token, .is_required = false},
    {"destination", read_object, .is_required = true, .members = DESTINATION},
    {"supported_http_methods", read_method, .list_max = LIST_MAX},
    {"credential_header_bindings", read_object, .is_required = true, .list_max = POLICY_BINDINGS_MAX,
     .members = BINDING, .check = check_binding},
    {"final", read_flag, .is_required = false},
    {0},
};

static const Member POLICY[] = {
    {"version", read_word, .words = WORDS("v1")},
    {"egress", read_object, .is_required = true, .members = EGRESS},
    {"tls_interception", read_word, .words = WORDS("on", "off")},
    {"tls_interception_exemptions", read_object, .list_max = POLICY_RULES_MAX, .members = EXEMPTION},
    {"network_credential_rules", read_object, .list_max = POLICY_CREDENTIAL_RULES_MAX, .members = CREDENTIAL_RULE},
    {0},
};

json_t *policy_normalize(const json_t *object, Error *err)
{
    json_t *policy = read_object(&(Member){.members = POLICY, .check = check_policy}, object, "network_policy", err);

    if (policy)
        json_set(policy, "version", json_string("v1"));
    return policy;
}

int policy_check_secret(const char *value, Error *err)
{
    size_t length = strlen(value);

    if (length == 0 || length > POLICY_SECRET_LENGTH_MAX)
        return error_set(err, ERROR_INVALID, "a secret has 1 to %d bytes", POLICY_SECRET_LENGTH_MAX);
    if (!is_printable(value) || value[0] == ' ' || value[length - 1] == ' ')
        return error_set(err, ERROR_INVALID,
                         "a secret goes into a header, so it can have no line break or other control character, and no "
                         "space at either end");
    return 0;
}
