#include "control/idle.h"

#include "base/clock.h"
#include "base/text.h"

#define FIELD "auto_lifecycle"

enum {
    DEFAULT_IDLE_TIMEOUT = 15 * 60 * 1000,
};

enum {
    ACCESS_IDLE,
    COMMAND_IDLE,
    GUEST_ACTIVITY,
    CONDITION_SETS,
};

static const char *const SET_NAMES[] = {"access_idle", "command_idle", "guest_activity", NULL};

/* From the mildest. */
static const char *const STAGE_ACTION_NAMES[] = {"pause", "suspend", "stop", "delete", NULL};

/* Gives the member if it has that type. Null and absent are the same. */
static int member(const json_t *object, const char *name, json_type type, const json_t **value, Error *err)
{
    *value = json_is_null(json_object_get(object, name)) ? NULL : json_object_get(object, name);
    if (*value && json_typeof(*value) != type)
        return error_field(err, ERROR_SCHEMA, FIELD, FIELD ": %s has the wrong type", name);
    return 0;
}

static int check_object(const json_t *object, const char *const *names, Error *err)
{
    const char *name;
    const json_t *value;

    if (object && !json_is_object(object))
        return error_field(err, ERROR_SCHEMA, FIELD, FIELD ": a stage or a condition set must be an object");
    json_object_foreach ((json_t *)object, name, value) {
        if (text_index(names, name) < 0)
            return error_field(err, ERROR_SCHEMA, FIELD, FIELD " has no field \"%.40s\" there", name);
    }
    return 0;
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static int read_wake(const json_t *json, IdlePolicy *policy, Error *err)
{
    const json_t *wake, *triggers, *trigger;
    size_t i;

    if (member(json, "wake", JSON_OBJECT, &wake, err) < 0 || check_object(wake, NAMES("on"), err) < 0 ||
        member(wake, "on", JSON_ARRAY, &triggers, err) < 0)
        return -1;
    json_array_foreach (triggers, i, trigger) {
        int index = text_index(NAMES("access", "command"), json_string_value(trigger));

        if (index < 0)
            return error_field(err, ERROR_INVALID, FIELD, FIELD ".wake.on takes \"access\" and \"command\"");
        policy->wakes_on_access |= index == 0;
        policy->wakes_on_command = true;
    }
    return 0;
}

static int read_set(int index, const json_t *set, IdlePolicy *policy, Error *err)
{
    const char *source = index == ACCESS_IDLE ? "access" : "command";
    const json_t *extension;

    if (index != GUEST_ACTIVITY) {
        if (check_object(set, NAMES("kind", "activity_source"), err) < 0)
            return -1;
        if (!text_equal(json_get_text(set, "kind"), "inactivity") ||
            !text_equal(json_get_text(set, "activity_source"), source))
            return error_field(err, ERROR_INVALID, FIELD, "%s must have kind \"inactivity\" and activity_source \"%s\"",
                               SET_NAMES[index], source);
        return 0;
    }
    if (check_object(set, NAMES("kind", "max_guest_idle_extension"), err) < 0 ||
        member(set, "max_guest_idle_extension", JSON_STRING, &extension, err) < 0)
        return -1;
    policy->busy_extension = INT64_MAX / 2;
    if (!text_equal(json_get_text(set, "kind"), "guest_activity") ||
        (extension && !duration_parse(json_string_value(extension), &policy->busy_extension)))
        return error_field(err, ERROR_INVALID, FIELD,
                           "guest_activity must have that kind, and a duration as its max_guest_idle_extension");
    return 0;
}

static int read_stages(const json_t *stages, const json_t *sets, IdlePolicy *policy, Error *err)
{
    int64_t last_after[CONDITION_SETS] = {0};
    int last_severity[CONDITION_SETS] = {-1, -1, -1};
    const json_t *stage;
    size_t i;

    json_array_foreach (stages, i, stage) {
        const char *set_name = json_get_text(stage, "condition_set"), *at = json_get_text(stage, "at"),
                   *action = json_get_text(stage, "action");
        int set = text_index(SET_NAMES, set_name), severity = text_index(STAGE_ACTION_NAMES, action);
        int64_t after;

        if (check_object(stage, NAMES("condition_set", "at", "action"), err) < 0)
            return -1;
        if (set < 0 || !json_object_get(sets, set_name) || severity < 0 || !at || !duration_parse(at, &after))
            return error_field(err, ERROR_INVALID, FIELD,
                               "stages[%zu] needs a condition_set that is defined, a duration as at, and pause, "
                               "suspend, stop or delete as action",
                               i);
        if (after <= last_after[set] || severity < last_severity[set])
            return error_field(err, ERROR_INVALID, FIELD,
                               "stages[%zu] must be later, and no milder, than the one before it", i);
        /* A stage that repeats an action adds nothing, so four for each set are all that there can be. */
        if (severity > last_severity[set])
            policy->stages[policy->stage_count++] =
                (IdleStage){set == COMMAND_IDLE, after, (Action)text_index(ACTION_NAMES, action)};
        last_after[set] = after;
        last_severity[set] = severity;
    }
    return 0;
}

int idle_policy_read(const json_t *json, IdlePolicy *policy, Error *err)
{
    enum {
        STAGES_GIVEN_MAX = 100
    };
    const json_t *sets, *stages, *set;
    const char *name;

    *policy = (IdlePolicy){0};
    if (check_object(json, NAMES("wake", "condition_sets", "stages"), err) < 0 || read_wake(json, policy, err) < 0 ||
        member(json, "condition_sets", JSON_OBJECT, &sets, err) < 0 || check_object(sets, SET_NAMES, err) < 0 ||
        member(json, "stages", JSON_ARRAY, &stages, err) < 0)
        return -1;
    if (json_array_size(stages) > STAGES_GIVEN_MAX)
        return error_field(err, ERROR_INVALID, FIELD, FIELD " has more than %d stages", STAGES_GIVEN_MAX);
    json_object_foreach ((json_t *)sets, name, set) {
        if (read_set(text_index(SET_NAMES, name), set, policy, err) < 0)
            return -1;
    }
    return read_stages(stages, sets, policy, err);
}

json_t *idle_policy_simple(int64_t after, Action action)
{
    return json_pack("{s{s[ss]} s{s{ss ss}} s[{ss so ss}]}", "wake", "on", "access", "command", "condition_sets",
                     SET_NAMES[ACCESS_IDLE], "kind", "inactivity", "activity_source", "access", "stages",
                     "condition_set", SET_NAMES[ACCESS_IDLE], "at",
                     json_sprintf("%jds", (intmax_t)(after / SECONDS(1))), "action", ACTION_NAMES[action]);
}

json_t *idle_policy_default(void)
{
    return idle_policy_simple(DEFAULT_IDLE_TIMEOUT, ACTION_SUSPEND);
}

const IdleStage *idle_policy_only_stage(const IdlePolicy *policy)
{
    return policy->stage_count == 1 && !policy->stages[0].counts_commands_only ? &policy->stages[0] : NULL;
}
