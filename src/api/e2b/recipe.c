#include "api/e2b/recipe.h"

#include <strings.h>

#include "api/e2b/names.h"
#include "base/digest.h"
#include "base/embed.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/uploads.h"
#include "dockerfile/expand.h"

#define DEFAULT_IMAGE "e2bdev/base"
#define DEFAULT_USER "user"
/* A login shell, as upstream's is. Its profile may set PATH afresh, so the template's is put back in front. */
#define IN_LOGIN_SHELL "SAVED_PATH=$PATH exec /bin/bash -l -c 'PATH=$SAVED_PATH:$PATH; unset SAVED_PATH; '\"$0\""

EMBED(prepare_script, "templates/e2b/prepare.sh")

enum {
    STEPS_MAX = RECIPE_STEPS_MAX / 2 - 2, /* since one may become two */
    READY_SECONDS = 10 * 60,
};

typedef struct {
    const E2bRequest *request;
    BuildOrder *order;
    const json_t *step;
    int number;
    Strings arguments;
    char user[256]; /* of the steps so far */
} Reader;

Id e2b_upload_id(const char *hash)
{
    Id id;

    TEXT_FORMAT(id.text, UPLOAD_PREFIX "%s", digest_text(digest_of(bytes_of_text(hash))).text);
    return id;
}

static const char *argument(const Reader *reader, size_t i)
{
    return i < reader->arguments.count && *reader->arguments.items[i] ? reader->arguments.items[i] : NULL;
}

static void add_quoted(Step *step, const char *text, bool keeps_variables)
{
    AUTO(free) char *word = expand_quote(text, keeps_variables);

    strings_add(&step->words, word);
}

static Step *add_step(const Reader *reader, StepKind kind, const char *name)
{
    AUTO_BUFFER Buffer title = {0};

    for (size_t i = 0; i < reader->arguments.count; i++)
        buffer_printf(&title, " %s", reader->arguments.items[i]);

    Step *step =
        recipe_add(&reader->order->recipe, kind, reader->number, "%s %s", name, text_trim(buffer_text(&title)));

    step->is_forced = json_is_true(json_object_get(reader->step, "force"));
    step->directory = kind == STEP_RUN                   ? text_duplicate("~")
                      : text_equal(reader->user, "root") ? text_duplicate("/root")
                                                         : text_printf("/home/%s", reader->user);
    return step;
}

static void add_preparation(const Reader *reader, const char *title, const char *what, const char *name)
{
    Step *step = recipe_add(&reader->order->recipe, STEP_RUN, reader->number, "%s", title);
    Bytes script = prepare_script();

    step->form = FORM_ARGUMENTS;
    step->user = text_duplicate("root");
    STRINGS_ADD(&step->words, "/bin/sh", "-c");
    strings_printf(&step->words, "%.*s", (int)script.size, (const char *)script.data);
    STRINGS_ADD(&step->words, "prepare.sh", what, name);
}

static int read_run(Reader *reader, Error *err)
{
    Step *step = add_step(reader, STEP_RUN, "RUN");

    (void)err;
    step->form = FORM_ARGUMENTS;
    step->user = text_duplicate(argument(reader, 1));
    STRINGS_ADD(&step->words, "/bin/sh", "-c", IN_LOGIN_SHELL, argument(reader, 0));
    return 0;
}

static int read_copy(Reader *reader, Error *err)
{
    const char *hash, *source = argument(reader, 0), *owner = argument(reader, 2), *mode = argument(reader, 3);

    if (field_required_text(reader->step, "filesHash", &hash, err) < 0)
        return -1;

    int fd = upload_borrow(&reader->request->caller, e2b_upload_id(hash).text, err);

    if (fd < 0)
        return err->kind == ERROR_NOT_FOUND ? error_set(err, ERROR_INVALID, "its files have not been uploaded") : -1;

    Step *step = add_step(reader, STEP_COPY, "COPY");
    /* The client has chosen the files already, by patterns that can say more than Docker's. */
    int fixed = (int)strcspn(source, "*?[{");
    bool is_deep = strstr(source, "**") || strchr(source, '{');

    while (is_deep && fixed > 0 && source[fixed - 1] != '/')
        fixed--;

    AUTO(free) char *chosen = is_deep ? text_printf("./%.*s", fixed, source) : text_duplicate(source);

    step->context = build_order_add_context(reader->order, fd);
    step->owner = expand_quote(owner ? owner : reader->user, false);
    step->mode = mode ? expand_quote(mode, false) : NULL;
    add_quoted(step, chosen, false);
    add_quoted(step, reader->arguments.items[1], false);
    return 0;
}

static int read_env(Reader *reader, Error *err)
{
    Step *step = add_step(reader, STEP_ENV, "ENV");

    if (reader->arguments.count % 2 != 0)
        return error_set(err, ERROR_INVALID, "ENV takes names and values in turn");
    for (size_t i = 0; i < reader->arguments.count; i++)
        add_quoted(step, reader->arguments.items[i], i % 2 != 0);
    return 0;
}

static int read_workdir(Reader *reader, Error *err)
{
    (void)err;
    add_quoted(add_step(reader, STEP_WORKDIR, "WORKDIR"), argument(reader, 0), false);
    return 0;
}

static int read_user(Reader *reader, Error *err)
{
    const char *user = argument(reader, 0);

    if (!text_consists_of(user, TEXT_ALNUM "._-:") || !TEXT_FORMAT(reader->user, "%.*s", (int)strcspn(user, ":"), user))
        return error_set(err, ERROR_INVALID, "\"%.80s\" cannot name a user", user);
    if (!text_equal(reader->user, "root") && !text_equal(reader->user, DEFAULT_USER) &&
        !text_consists_of(reader->user, TEXT_DIGITS))
        add_preparation(reader, "Add the account if it is missing", "user", reader->user);
    add_quoted(add_step(reader, STEP_USER, "USER"), user, false);
    return 0;
}

static int read_step(Reader *reader, Error *err)
{
    static const struct {
        const char *type;
        size_t least;
        int (*read)(Reader *reader, Error *err);
    } types[] = {{"RUN", 1, read_run},
                 {"COPY", 2, read_copy},
                 {"ENV", 2, read_env},
                 {"WORKDIR", 1, read_workdir},
                 {"USER", 1, read_user}};
    json_t *arguments = NULL, *value;
    const char *name;
    size_t i;

    if (field_required_text(reader->step, "type", &name, err) < 0 ||
        field_array(reader->step, "args", &arguments, err) < 0)
        return -1;
    if (json_array_size(arguments) > STEP_WORDS_MAX)
        return error_set(err, ERROR_INVALID, "a step can have at most %d args", STEP_WORDS_MAX);
    json_array_foreach (arguments, i, value) {
        if (!json_is_string(value))
            return error_set(err, ERROR_SCHEMA, "args must be strings");
        strings_add(&reader->arguments, json_string_value(value));
    }
    FOR_EACH (type, types) {
        if (strcasecmp(type->type, name) != 0)
            continue;
        if (reader->arguments.count < type->least || !argument(reader, 0))
            return error_set(err, ERROR_INVALID, "%s lacks an argument", type->type);
        return type->read(reader, err);
    }
    return error_set(err, ERROR_INVALID, "there is no step of the type \"%.40s\"", name);
}

static int read_registry(const json_t *body, BuildOrder *order, Error *err)
{
    const char *type = "", *username = "_json_key", *password = NULL;
    json_t *registry = NULL;

    if (field_object(body, "fromImageRegistry", &registry, err) < 0 || field_text(registry, "type", &type, err) < 0)
        return -1;
    if (!registry)
        return 0;
    if (!text_equal(type, "registry") && !text_equal(type, "gcp"))
        return e2b_unsupported("logging in to a registry with AWS keys: give the user \"AWS\" and the password from "
                               "`aws ecr get-login-password`",
                               err);
    if (text_equal(type, "gcp") ? field_required_text(registry, "serviceAccountJson", &password, err) < 0
                                : field_required_text(registry, "username", &username, err) < 0 ||
                                      field_required_text(registry, "password", &password, err) < 0)
        return -1;
    order->username = text_duplicate(username);
    order->password = text_duplicate(password);
    return 0;
}

static void add_image(Reader *reader, const char *image)
{
    Recipe *recipe = &reader->order->recipe;
    Step *step = recipe_add(recipe, STEP_FROM, 0, "FROM %s", image);

    add_quoted(step, image, false);
    step->base = BASE_IMAGE;
    step->drops_workdir = true;
    step->fallback = text_equal(image, DEFAULT_IMAGE) ? BASE_TEMPLATE : NULL;
    add_preparation(reader, "Add the tools and the account that are missing", "image", NULL);
    add_quoted(recipe_add(recipe, STEP_USER, 0, "USER " DEFAULT_USER), DEFAULT_USER, false);
}

/* One that is not there fails the build, and not the request: that is where clients look for it. */
static void add_template(Reader *reader, const char *template)
{
    AUTO(free) char *native = e2b_native_reference(template);
    AUTO_RECORD(template_record) TemplateRecord record = {0};
    Recipe *recipe = &reader->order->recipe;
    Step *step = recipe_add(recipe, STEP_FROM, 0, "FROM TEMPLATE %s", template);

    add_quoted(step, native, false);
    step->base = BASE_TEMPLATE_ONLY;
    template_resolve(&reader->request->caller, native, &record, &(Error){0});

    const char *user = json_get_text(record.config, "user");

    if (user)
        TEXT_FORMAT(reader->user, "%.*s", (int)strcspn(user, ":"), user);
    if (!text_equal(user, DEFAULT_USER))
        add_preparation(reader, "Add the account if it is missing", "template", NULL);
    if (!user)
        add_quoted(recipe_add(recipe, STEP_USER, 0, "USER " DEFAULT_USER), DEFAULT_USER, false);
}

static int read_start(const json_t *body, BuildOrder *order, Error *err)
{
    static const char *const names[][2] = {{"startCmd", "command"}, {"readyCmd", "ready"}};

    order->start = json_pack("{si}", "timeout_seconds", READY_SECONDS);
    FOR_EACH (name, names) {
        const char *text = "";

        if (field_text(body, (*name)[0], &text, err) < 0)
            return -1;
        if (*text)
            json_set(order->start, (*name)[1], json_pack("[ssss]", "/bin/sh", "-c", IN_LOGIN_SHELL, text));
    }
    return 0;
}

int e2b_read_order(const E2bRequest *request, BuildOrder *order, Error *err)
{
    const json_t *body = request->body;
    Reader reader = {request, order, .user = DEFAULT_USER};
    const char *image = "", *template = "";
    json_t *steps = NULL;

    if (e2b_check_fields(
            body,
            E2B_FIELDS("fromImage", "fromTemplate", "fromImageRegistry", "force", "steps", "startCmd", "readyCmd"),
            err) < 0 ||
        field_text(body, "fromImage", &image, err) < 0 || field_text(body, "fromTemplate", &template, err) < 0 ||
        field_flag(body, "force", &order->ignores_cache, err) < 0 || field_array(body, "steps", &steps, err) < 0 ||
        read_registry(body, order, err) < 0 || read_start(body, order, err) < 0)
        return -1;
    if (!*image == !*template)
        return error_set(err, ERROR_INVALID, "give one of fromImage and fromTemplate");
    if (json_array_size(steps) > STEPS_MAX)
        return error_set(err, ERROR_INVALID, "a build can have at most %d steps", STEPS_MAX);
    (*image ? add_image : add_template)(&reader, *image ? image : template);
    while ((reader.step = json_array_get(steps, (size_t)reader.number++))) {
        int result = read_step(&reader, err);

        strings_free(&reader.arguments);
        if (result < 0)
            return error_wrap(err, "step %d", reader.number);
    }
    return 0;
}
