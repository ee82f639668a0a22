#include "dockerfile/scope.h"

#include "base/text.h"
#include "dockerfile/expand.h"
#include "dockerfile/paths.h"

#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
    VARIABLES_BYTES_MAX = 512 * 1024,
};

Scope scope_global(const Recipe *recipe, const json_t *given, const char *architecture)
{
    static const char *const sides[] = {"BUILD", "TARGET"};
    AUTO(free) char *platform = text_printf("linux/%s", architecture);
    const char *const facts[][2] = {{"PLATFORM", platform}, {"OS", "linux"}, {"ARCH", architecture}, {"VARIANT", ""}};
    Scope scope = {.given = given, .escape = recipe->escape, .config = json_object(), .arguments = json_object()};

    FOR_EACH (side, sides) {
        FOR_EACH (fact, facts) {
            AUTO(free) char *name = text_printf("%s%s", *side, (*fact)[0]);

            json_set(scope.arguments, name, json_text((*fact)[1]));
        }
    }
    return scope;
}

Scope scope_of_image(const Scope *global, const json_t *config)
{
    return (Scope){.global = global,
                   .given = global->given,
                   .escape = global->escape,
                   .config = config ? json_deep_copy(config) : json_object(),
                   .arguments = json_object()};
}

Scope scope_of_stage(const Scope *earlier)
{
    Scope scope = scope_of_image(earlier->global, earlier->config);

    json_object_update(scope.arguments, earlier->arguments);
    scope.sets_command = earlier->sets_command;
    return scope;
}

void scope_free(Scope *scope)
{
    json_decref(scope->config);
    json_decref(scope->arguments);
    *scope = (Scope){0};
}

json_t *scope_variables(const Scope *scope)
{
    json_t *variables = json_pack("{ss}", "PATH", USUAL_PATH);

    json_object_update(variables, scope->arguments);
    json_object_update(variables, json_object_get(scope->config, "env"));
    return variables;
}

char *scope_expand(const Scope *scope, const char *word, Error *err)
{
    AUTO(json_decref) json_t *variables = scope_variables(scope);

    return expand_word(word, variables, scope->escape, err);
}

const char *scope_directory(const Scope *scope, const Step *step)
{
    const char *workdir = json_get_text(scope->config, "workdir");

    return workdir ? workdir : step->directory ? step->directory : "/";
}

char *scope_path(const Scope *scope, const Step *step, const char *path)
{
    const char *last = strrchr(path, '/');
    AUTO(free) char *joined = text_printf("%s/%s", *path == '/' ? "" : scope_directory(scope, step), path);
    AUTO(free) char *tidy = tidy_path(joined);

    last = last ? last + 1 : path;
    return text_printf("/%s%s", tidy, *tidy && (!*last || text_equal(last, ".") || text_equal(last, "..")) ? "/" : "");
}

json_t *scope_command(const Scope *scope, const Step *step)
{
    const json_t *shell = json_object_get(scope->config, "shell");
    json_t *argv = step->form != FORM_SHELL ? json_array()
                   : json_array_size(shell) ? json_deep_copy(shell)
                                            : json_pack("[ss]", "/bin/sh", "-c");

    for (size_t i = 0; i < step->words.count; i++)
        json_array_append_new(argv, json_text(step->words.items[i]));
    return argv;
}

json_t *scope_start_command(const Scope *scope)
{
    AUTO(json_decref) json_t *argv = json_array();

    json_array_extend(argv, json_object_get(scope->config, "entrypoint"));
    json_array_extend(argv, json_object_get(scope->config, "cmd"));
    /* ENTRYPOINT [""] is how one is taken away. */
    if (text_equal(json_string_value(json_array_get(argv, 0)), ""))
        json_array_remove(argv, 0);
    return scope->sets_command && json_array_size(argv) > 0 ? TAKE(argv) : NULL;
}

static int set_variable(json_t *variables, const char *name, const char *value, Error *err)
{
    if (!*name || strchr(name, '=') || json_object_set_new(variables, name, json_text(value)) < 0)
        return error_set(err, ERROR_INVALID, "\"%.80s\" cannot name a variable", name);
    if (json_dumpb(variables, NULL, 0, JSON_COMPACT) > VARIABLES_BYTES_MAX)
        return error_set(err, ERROR_INVALID, "the variables take more than %d bytes", VARIABLES_BYTES_MAX);
    return 0;
}

/* Every value is expanded with the variables as they were before the instruction. */
static int apply_env(Scope *scope, const Strings *pairs, Error *err)
{
    AUTO(json_decref) json_t *before = scope_variables(scope);

    if (!json_object_get(scope->config, "env"))
        json_set(scope->config, "env", json_object());
    for (size_t i = 0; i + 1 < pairs->count; i += 2) {
        AUTO(free) char *name = expand_word(pairs->items[i], before, scope->escape, err);
        AUTO(free) char *value = name ? expand_word(pairs->items[i + 1], before, scope->escape, err) : NULL;

        if (!value || set_variable(json_object_get(scope->config, "env"), name, value, err) < 0)
            return -1;
    }
    return 0;
}

static int apply_argument(Scope *scope, const char *word, Error *err)
{
    const char *equals = strchrnul(word, '=');
    AUTO(free) char *name = text_printf("%.*s", (int)(equals - word), word);
    AUTO(free) char *fallback = NULL;
    const char *value = json_get_text(scope->given, name);

    if (!value && *equals && !(value = fallback = scope_expand(scope, equals + 1, err)))
        return -1;
    if (!value && scope->global)
        value = json_get_text(scope->global->arguments, name);
    return value ? set_variable(scope->arguments, name, value, err) : 0;
}

static int apply_text(Scope *scope, const Step *step, Error *err)
{
    AUTO(free) char *text = scope_expand(scope, step->words.items[0], err);

    if (!text)
        return -1;
    if (!*text)
        return error_set(err, ERROR_INVALID, "%.80s is empty", step->words.items[0]);
    if (step->kind == STEP_USER) {
        json_set(scope->config, "user", json_text(text));
        return 0;
    }

    AUTO(free) char *path = scope_path(scope, step, text);
    AUTO(free) char *tidy = tidy_path(path);
    AUTO(free) char *workdir = text_printf("/%s", tidy);

    json_set(scope->config, "workdir", json_text(workdir));
    return 0;
}

static void apply_command(Scope *scope, const Step *step)
{
    json_set(scope->config, step->kind == STEP_CMD ? "cmd" : "entrypoint", scope_command(scope, step));
    scope->sets_command = true;
    scope->sets_cmd |= step->kind == STEP_CMD;
    /* A CMD from further down was meant for another ENTRYPOINT. */
    if (!scope->sets_cmd)
        json_object_del(scope->config, "cmd");
}

int scope_apply(Scope *scope, const Step *step, Error *err)
{
    switch (step->kind) {
    case STEP_ENV:
        return apply_env(scope, &step->words, err);
    case STEP_ARG:
        for (size_t i = 0; i < step->words.count; i++) {
            if (apply_argument(scope, step->words.items[i], err) < 0)
                return -1;
        }
        return 0;
    case STEP_WORKDIR:
    case STEP_USER:
        return apply_text(scope, step, err);
    case STEP_SHELL:
        json_set(scope->config, "shell", scope_command(scope, &(Step){.form = FORM_ARGUMENTS, .words = step->words}));
        return 0;
    case STEP_CMD:
    case STEP_ENTRYPOINT:
        apply_command(scope, step);
        return 0;
    default:
        return 0;
    }
}
