#include "cli/client/arguments.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/listing.h"
#include "http/url.h"

#define SANDBOX_PREFIX "sbx_"

const Option CPUS_OPTION = {"cpus", 0, "N", "how many vCPUs", NULL};
const Option MEMORY_OPTION = {"memory", 0, "SIZE", "how much memory, as in 512M or 2G", NULL};
const Option DISK_OPTION = {"disk", 0, "SIZE", "how large a disk", NULL};
const Option ENV_OPTION = {"env", 'e', "NAME[=VALUE]", "set a variable, or pass on one of ours; may be repeated", NULL};
const Option METADATA_OPTION = {"metadata", 0, "KEY=VALUE", "a label; may be repeated", NULL};
const Option FROM_DISK_OPTION = {"from-disk", 0, NULL, "boot from the snapshot's disk, without its memory", NULL};

int argument_sandbox(const char *text, Id *id, Error *err)
{
    AUTO(free) char *copy = text_duplicate(text);
    const char *given = text_trim(copy), *bare = text_after(given, SANDBOX_PREFIX);

    bare = bare ? bare : given;
    if (!id_is_valid(bare, "") || !TEXT_FORMAT(id->text, SANDBOX_PREFIX "%s", bare))
        return error_set(err, ERROR_INVALID, "\"%s\" is not the id of a sandbox (berth ls)", text);
    return 0;
}

char *argument_for_url(const char *text)
{
    Buffer escaped = {0};

    url_encode(&escaped, text);
    return buffer_text(&escaped);
}

json_t *argument_json(const char *text, Error *err)
{
    json_t *json = json_string(text);

    if (!json) {
        AUTO(free) char *shown = text_for_terminal(text);

        error_set(err, ERROR_INVALID, "\"%.200s\" is not UTF-8", shown);
    }
    return json;
}

int put_argument(json_t *request, const char *field, const char *text, Error *err)
{
    json_t *value = argument_json(text, err);

    return value ? json_object_set_new(request, field, value) : -1;
}

int put_text(json_t *request, const char *field, const Invocation *invocation, const Option *option, Error *err)
{
    const char *text = option_text(invocation, option);

    return text && put_argument(request, field, text, err) < 0 ? error_wrap(err, "--%s", option->name) : 0;
}

int put_flag(json_t *request, const char *field, const Invocation *invocation, const Option *option, Error *err)
{
    bool is_set = false;

    if (option_flag(invocation, option, &is_set, err) < 0)
        return -1;
    if (is_set)
        json_set(request, field, json_true());
    return 0;
}

int put_duration(json_t *request, const char *field, const Invocation *invocation, const Option *option, Error *err)
{
    int64_t duration = 0;

    if (option_duration(invocation, option, &duration, err) < 0)
        return -1;
    if (duration)
        json_set(request, field, json_sprintf("%.3fs", (double)duration / (double)SECONDS(1)));
    return 0;
}

/* Takes the object. */
static void put_unless_empty(json_t *request, const char *field, json_t *object)
{
    if (json_object_size(object) > 0)
        json_object_set(request, field, object);
    json_decref(object);
}

int put_resources(json_t *request, const Invocation *invocation, Error *err)
{
    uint32_t vcpus = 0, memory = 0, disk = 0;

    if (option_number(invocation, &CPUS_OPTION, 1, UINT16_MAX, &vcpus, err) < 0 ||
        option_mib(invocation, &MEMORY_OPTION, &memory, err) < 0 ||
        option_mib(invocation, &DISK_OPTION, &disk, err) < 0)
        return -1;
    put_unless_empty(request, "resources",
                     json_pack("{so* so* so*}", "vcpu", vcpus ? json_integer(vcpus) : NULL, "memory_mib",
                               option_text(invocation, &MEMORY_OPTION) ? json_integer(memory) : NULL, "disk_mib",
                               option_text(invocation, &DISK_OPTION) ? json_integer(disk) : NULL));
    return 0;
}

static int put_pair(json_t *object, const char *pair, bool inherits, Error *err)
{
    const char *equals = strchrnul(pair, '=');
    const char *value = *equals ? equals + 1 : inherits ? getenv(pair) : NULL;
    AUTO(free) char *name = text_printf("%.*s", (int)(equals - pair), pair);

    if (!*name || !value)
        return error_set(err, ERROR_INVALID, "\"%s\" is not of the form NAME=VALUE%s", pair,
                         inherits ? ", nor a variable that is set here" : "");

    AUTO(json_decref) json_t *checked_name = argument_json(name, err);

    return checked_name ? put_argument(object, name, value, err) : -1;
}

static int put_pairs(json_t *request, const Invocation *invocation, const Option *option, Error *err)
{
    AUTO(json_decref) json_t *object = json_object();
    AUTO_STRINGS Strings pairs = {0};

    option_texts(invocation, option, &pairs);
    for (size_t i = 0; i < pairs.count; i++) {
        if (put_pair(object, pairs.items[i], option == &ENV_OPTION, err) < 0)
            return error_wrap(err, "--%s", option->name);
    }
    put_unless_empty(request, option->name, TAKE(object));
    return 0;
}

int put_env(json_t *request, const Invocation *invocation, Error *err)
{
    return put_pairs(request, invocation, &ENV_OPTION, err);
}

int put_metadata(json_t *request, const Invocation *invocation, Error *err)
{
    return put_pairs(request, invocation, &METADATA_OPTION, err);
}

void put_query(Buffer *query, const Invocation *invocation, const Option *option)
{
    AUTO_STRINGS Strings values = {0};

    option_texts(invocation, option, &values);
    for (size_t i = 0; i < values.count; i++) {
        buffer_printf(query, "%c%s=", query->size ? '&' : '?', option->name);
        url_encode(query, values.items[i]);
    }
}

int answer_id(const json_t *answer, const char *field, Id *id, Error *err)
{
    const char *text = json_get_text(answer, field);

    if (!text || !id_is_valid(text, ""))
        return error_set(err, ERROR_PROTOCOL, "the server's answer has no %s", field);
    *id = id_of(text);
    return 0;
}

int print_answer_id(const json_t *answer, const char *field, Error *err)
{
    Id id;

    if (answer_id(answer, field, &id, err) < 0)
        return -1;
    puts(id.text);
    return 0;
}
