#include <ctype.h>

#include "base/host.h"
#include "base/text.h"
#include "control/internal.h"

enum {
    KEY_MAX = 128,
    ENV_ENTRIES_MAX = 256,
    ENV_VALUE_MAX = 8192,
    ENV_TOTAL_MAX = 65536,
    METADATA_ENTRIES_MAX = 64,
    METADATA_VALUE_MAX = 1024,
    METADATA_TOTAL_MAX = 16384,
    ARGUMENTS_MAX = 4096,
    ARGUMENTS_TOTAL_MAX = 262144,
    PATH_MAX_BYTES = 4096,
    USER_MAX_BYTES = 255,
};

static int check_map(const json_t *map, const char *field, size_t entries_max, size_t value_max, size_t total_max,
                     Error *err)
{
    const char *key;
    const json_t *value;
    size_t total = 0;

    if (json_object_size(map) > entries_max)
        return error_field(err, ERROR_INVALID, field, "%s has more than %zu entries", field, entries_max);
    json_object_foreach ((json_t *)map, key, value) {
        if (!*key || strlen(key) > KEY_MAX)
            return error_field(err, ERROR_INVALID, field, "a name in %s must have 1 to %d bytes", field, KEY_MAX);
        if (json_string_length(value) > value_max)
            return error_field(err, ERROR_INVALID, field, "%s.%s is longer than %zu bytes", field, key, value_max);
        total += strlen(key) + json_string_length(value);
    }
    return total > total_max ? error_field(err, ERROR_INVALID, field, "%s is larger than %zu bytes", field, total_max)
                             : 0;
}

int check_env(const json_t *env, bool names_are_strict, Error *err)
{
    const char *name;
    const json_t *value;

    if (check_map(env, "env", ENV_ENTRIES_MAX, ENV_VALUE_MAX, ENV_TOTAL_MAX, err) < 0)
        return -1;
    json_object_foreach ((json_t *)env, name, value) {
        if (!json_is_string(value))
            return error_field(err, ERROR_SCHEMA, "env", "env.%s must be a string", name);
        if (names_are_strict ? isdigit((unsigned char)*name) || !text_consists_of(name, TEXT_ALNUM "_")
                             : strchr(name, '=') != NULL)
            return error_field(err, ERROR_INVALID, "env", "\"%s\" cannot name an environment variable", name);
    }
    return 0;
}

int check_metadata(const json_t *metadata, Error *err)
{
    const char *key;
    const json_t *value;

    if (check_map(metadata, "metadata", METADATA_ENTRIES_MAX, METADATA_VALUE_MAX, METADATA_TOTAL_MAX, err) < 0)
        return -1;
    json_object_foreach ((json_t *)metadata, key, value) {
        if (!json_is_string(value) && !json_is_integer(value) && !json_is_boolean(value))
            return error_field(err, ERROR_SCHEMA, "metadata", "metadata.%s must be a string, an integer or a boolean",
                               key);
    }
    return 0;
}

int check_argv(const json_t *argv, size_t least, Error *err)
{
    const json_t *argument;
    size_t i, total = 0;

    if (json_array_size(argv) < least || json_array_size(argv) > ARGUMENTS_MAX)
        return error_field(err, ERROR_INVALID, "command", "command must have %zu to %d items", least, ARGUMENTS_MAX);
    json_array_foreach (argv, i, argument) {
        if (!json_is_string(argument))
            return error_field(err, ERROR_SCHEMA, "command", "command[%zu] must be a string", i);
        if (i == 0 && json_string_length(argument) == 0)
            return error_field(err, ERROR_INVALID, "command", "command[0] must name a program");
        total += json_string_length(argument);
    }
    if (total > ARGUMENTS_TOTAL_MAX)
        return error_field(err, ERROR_INVALID, "command", "command is longer than %d bytes", ARGUMENTS_TOTAL_MAX);
    return 0;
}

int check_path(const char *path, const char *field, Error *err)
{
    if (path && (!*path || strlen(path) > PATH_MAX_BYTES))
        return error_field(err, ERROR_INVALID, field, "%s must have 1 to %d bytes", field, PATH_MAX_BYTES);
    return 0;
}

int check_user(const char *user, Error *err)
{
    if (user && (!*user || strlen(user) > USER_MAX_BYTES))
        return error_field(err, ERROR_INVALID, "user", "user must have 1 to %d bytes", USER_MAX_BYTES);
    return 0;
}

/* Fills in what is 0. */
int check_size(const Control *control, MachineSize *size, Error *err)
{
    const MachineSize *largest = &control->config.largest;
    MachineSize usual = control_default_size(vmm_of_runtime(control->config.runtime.text), *largest);

    size->vcpus = size->vcpus ? size->vcpus : usual.vcpus;
    size->memory_mib = size->memory_mib ? size->memory_mib : usual.memory_mib;
    size->disk_mib = size->disk_mib ? MAX(size->disk_mib, DISK_MIB_MIN) : usual.disk_mib;
    if (size->vcpus > largest->vcpus)
        return error_field(err, ERROR_INVALID, "resources.vcpu", "a sandbox here can have at most %u vCPUs",
                           largest->vcpus);
    if (size->memory_mib < MEMORY_MIB_MIN || size->memory_mib > largest->memory_mib)
        return error_field(err, ERROR_INVALID, "resources.memory_mib",
                           "a sandbox here can have %d to %u MiB of memory; the machine has %ju MiB", MEMORY_MIB_MIN,
                           largest->memory_mib, (uintmax_t)host_memory_total());
    if (size->disk_mib > largest->disk_mib)
        return error_field(err, ERROR_INVALID, "resources.disk_mib", "a sandbox here can have at most %u MiB of disk",
                           largest->disk_mib);
    return 0;
}
