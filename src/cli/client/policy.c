#include "cli/client/policy.h"

#include "base/file.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/listing.h"
#include "policy/policy.h"

#define SECRET_FORM "NAME@HOST[:PORT][/PATH][,header=NAME][,format=TEXT | ,basic=USER]"
#define SEPARATORS " \t\r\n,"

const Option ALLOW_OPTION = {"allow", 0, "HOST[:PORT]",
                             "let it reach this, and nothing that is not allowed; may be repeated", NULL};
const Option DENY_OPTION = {"deny", 0, "HOST[:PORT]", "keep it from this; may be repeated", NULL};
const Option SECRET_OPTION = {"secret", 0, "NAME@HOST",
                              "allow the host, and send it the secret as a bearer token; may be repeated", NULL};
const Option DEFAULT_ACTION_OPTION = {"default-action", 0, "allow|deny", "for what no rule names", NULL};
const Option POLICY_OPTION = {"policy", 0, "FILE", "a network policy in JSON, to which those options add", NULL};

/* Takes the item. One that the list has already is not added again. */
static void add_to_list(json_t *object, const char *field, json_t *item)
{
    AUTO(json_decref) json_t *owned = item;
    const json_t *present;
    size_t i;

    if (!json_object_get(object, field))
        json_set(object, field, json_array());
    json_array_foreach (json_object_get(object, field), i, present) {
        if (json_equal(present, owned))
            return;
    }
    json_array_append(json_object_get(object, field), owned);
}

/* The length of the first rule in a list of them. A comma before a port, as in "host:80,8080", is part of a rule. */
static size_t rule_length(const char *text)
{
    size_t length = strcspn(text, SEPARATORS);

    while (text[length] == ',') {
        const char *next = text + length + 1, *end = next + strspn(next, TEXT_DIGITS);

        if (end == next || (*end && !strchr(SEPARATORS "/", *end)))
            break;
        length += 1 + strcspn(next, SEPARATORS);
    }
    return length;
}

static int add_rules(json_t *egress, const char *list, const char *text, Error *err)
{
    /* An empty value is most likely a variable that was not set, and must not pass for no restriction. */
    if (!text[strspn(text, SEPARATORS)])
        return error_set(err, ERROR_INVALID, "expected a host, such as example.com");
    while (*(text += strspn(text, SEPARATORS))) {
        AUTO(free) char *word = text_printf("%.*s", (int)rule_length(text), text);
        json_t *rule = policy_rule_from_text(word, err);

        if (!rule)
            return -1;
        add_to_list(egress, list, rule);
        text += strlen(word);
    }
    return 0;
}

/* What was typed may hold a value by mistake, so this does not repeat it. */
static int refuse_secret(Error *err)
{
    return error_set(err, ERROR_INVALID, "expected " SECRET_FORM ", with the name of a secret (berth secret create)");
}

static int read_binding(json_t *binding, char *settings, Error *err)
{
    static const char *const names[] = {"header", "format", "basic", NULL};
    static const char *const fields[] = {"header_name", "format", "basic_username"};

    while (settings) {
        char *value = strsep(&settings, ",");
        int index = text_index(names, text_trim(strsep(&value, "=")));

        if (index < 0 || !value)
            return refuse_secret(err);
        if (put_argument(binding, fields[index], value, err) < 0)
            return -1;
    }
    if (!json_object_get(binding, "header_name")) {
        if (!json_object_get(binding, "format") && !json_object_get(binding, "basic_username"))
            json_set(binding, "format", json_string("Bearer {}"));
        json_set(binding, "header_name", json_string("Authorization"));
    }
    return 0;
}

/* Allows the host, and gives the destination of its credential rule. */
static json_t *read_destination(json_t *egress, const char *text, Error *err)
{
    const char *path = strstr(text, "://") ? "" : strchrnul(text, '/');
    AUTO(free) char *host = text_printf("%.*s", (int)(strlen(text) - strlen(path)), text);
    AUTO(json_decref) json_t *rule = policy_rule_from_text(host, err);

    if (!rule)
        return NULL;
    if (!json_object_get(rule, "domain") && !json_object_get(rule, "wildcard_domain")) {
        error_set(err, ERROR_INVALID, "a secret goes to a host by its name, and not to an address");
        return NULL;
    }
    add_to_list(egress, "allow", json_incref(rule));
    return json_pack("{sO* sO* sO* so*}", "exact_host", json_object_get(rule, "domain"), "wildcard_host",
                     json_object_get(rule, "wildcard_domain"), "port",
                     json_array_get(json_object_get(rule, "ports"), 0), "path_prefix", *path ? json_text(path) : NULL);
}

static int add_secret(json_t *policy, const char *text, Error *err)
{
    AUTO(free) char *copy = text_duplicate(text);
    char *settings = text_trim(copy), *target = strsep(&settings, ",");
    const char *name = strsep(&target, "@");

    if (!target || !text_consists_of(name, TEXT_ALNUM "_-"))
        return refuse_secret(err);

    AUTO(json_decref) json_t *binding = json_pack("{ss}", "credential_reference_id", name);
    json_t *destination = read_binding(binding, settings, err) < 0
                              ? NULL
                              : read_destination(json_object_get(policy, "egress"), target, err);

    if (!destination)
        return -1;
    add_to_list(policy, "network_credential_rules",
                json_pack("{so s[O]}", "destination", destination, "credential_header_bindings", binding));
    return 0;
}

/* Gives the number of the option's values. */
static int add_option(json_t *policy, const Invocation *invocation, const Option *option, Error *err)
{
    AUTO_STRINGS Strings values = {0};

    option_texts(invocation, option, &values);
    for (size_t i = 0; i < values.count; i++) {
        if ((option == &SECRET_OPTION
                 ? add_secret(policy, values.items[i], err)
                 : add_rules(json_object_get(policy, "egress"), option->name, values.items[i], err)) < 0)
            return error_wrap(err, "--%s", option->name);
    }
    return (int)values.count;
}

int policy_add_options(json_t *policy, const Invocation *invocation, Error *err)
{
    static const char *const actions[] = {"allow", "deny", NULL};
    static const Option *const lists[] = {&ALLOW_OPTION, &DENY_OPTION, &SECRET_OPTION};
    json_t *egress = json_object_get(policy, "egress");
    bool has_added = false;
    int action = -1;

    FOR_EACH (option, lists) {
        int count = add_option(policy, invocation, *option, err);

        if (count < 0)
            return -1;
        has_added |= count > 0;
    }
    if (option_choice(invocation, &DEFAULT_ACTION_OPTION, actions, &action, err) < 0)
        return -1;
    if (action >= 0)
        json_set(egress, "default_action", json_string(actions[action]));
    else if (!json_object_get(egress, "default_action"))
        json_set(egress, "default_action", json_string(json_object_get(egress, "allow") ? "deny" : "allow"));
    return has_added || action >= 0;
}

static json_t *read_file(const char *path, Error *err)
{
    AUTO(json_decref) json_t *json = json_parse_file(AT_FDCWD, text_equal(path, "-") ? "/dev/stdin" : path, err);
    AUTO(policy_free) Policy *policy = json ? policy_parse(json, err) : NULL;

    if (policy)
        return json_deep_copy(policy_json(policy));

    AUTO(free) char *shown = text_for_terminal(err->message);

    error_set(err, ERROR_INVALID, "--policy: %s", shown);
    return NULL;
}

int put_policy(json_t *request, const Invocation *invocation, Error *err)
{
    const char *path = option_text(invocation, &POLICY_OPTION);

    if (!path && option_is_given(invocation, &POLICY_OPTION))
        return error_set(err, ERROR_INVALID, "--policy needs a file");

    AUTO(json_decref) json_t *policy = path ? read_file(path, err) : json_pack("{s{}}", "egress");
    int added = policy ? policy_add_options(policy, invocation, err) : -1;

    if (added < 0)
        return -1;
    if (path || added)
        json_set(request, "network_policy", TAKE(policy));
    return 0;
}
