/* `berth template build`. */
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/builds.h"
#include "cli/client/context.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/client/policy.h"
#include "cli/client/templates.h"
#include "cli/commands.h"
#include "dockerfile/recipe.h"

static const Option TAG_OPTION = {"tag", 't', "NAME[:TAG]", "the template to make", NULL};
static const Option FILE_OPTION = {"file", 'f', "FILE", "the Dockerfile, or - for standard input; else DIR's own",
                                   NULL};
static const Option BUILD_ARG_OPTION = {"build-arg", 0, "NAME[=VALUE]", "the value of an ARG; may be repeated", NULL};
static const Option TARGET_OPTION = {"target", 0, "STAGE", "the stage to make it from; else the last", NULL};
static const Option NO_CACHE_OPTION = {"no-cache", 0, NULL, "run every step again", NULL};
static const Option TEMPLATE_POLICY_OPTION = {"template-policy", 0, "FILE",
                                              "the network policy of its start command and its sandboxes", NULL};

static char *find_dockerfile(const Invocation *invocation)
{
    static const char *const names[] = {"Dockerfile", "dockerfile", "Containerfile"};
    const char *given = option_text(invocation, &FILE_OPTION), *directory = invocation->arguments.items[0];

    FOR_EACH (name, names) {
        AUTO(free) char *path = text_printf("%s/%s", directory, *name);

        if (!given && file_exists(AT_FDCWD, path))
            return TAKE(path);
    }
    return given ? text_duplicate(given) : text_printf("%s/%s", directory, names[0]);
}

/* It is parsed here too, so that a mistake shows before the context has been sent. */
static int put_dockerfile(json_t *request, const char *path, Recipe *recipe, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    if (file_read(AT_FDCWD, text_equal(path, "-") ? "/dev/stdin" : path, DOCKERFILE_SIZE_MAX, &text, err) < 0)
        return -1;

    /* A comment in another encoding does no harm. The parser refuses such bytes anywhere else. */
    bool has_zeros = strlen(buffer_text(&text)) < text.size;

    json_set(request, "dockerfile", json_text(text.data));
    if (dockerfile_parse(has_zeros ? buffer_bytes(&text) : bytes_of_text(json_get_text(request, "dockerfile")), recipe,
                         err) < 0)
        return error_wrap(err, "%s", path);
    return 0;
}

/* As for Docker, a name alone takes its value from here, if it has one. */
static int put_arguments(json_t *request, const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *arguments = json_object();
    AUTO_STRINGS Strings pairs = {0};

    option_texts(invocation, &BUILD_ARG_OPTION, &pairs);
    for (size_t i = 0; i < pairs.count; i++) {
        char *value = pairs.items[i];
        const char *name = strsep(&value, "=");
        AUTO(json_decref) json_t *checked = argument_json(name, err);

        value = value ? value : getenv(name);
        if (!checked || (value && put_argument(arguments, name, value, err) < 0))
            return error_wrap(err, "--build-arg");
    }
    json_set(request, "build_args", TAKE(arguments));
    return 0;
}

static int put_template_settings(json_t *request, const Invocation *invocation, Error *err)
{
    const char *path = option_text(invocation, &TEMPLATE_POLICY_OPTION);
    json_t *policy = path ? json_parse_file(AT_FDCWD, path, err) : NULL;

    if (path && !policy)
        return error_wrap(err, "--template-policy");
    if (policy)
        json_set(request, "template_network_policy", policy);
    if (put_start(request, invocation, err) < 0)
        return -1;
    if (option_is_given(invocation, &START_OPTION) && !option_text(invocation, &START_OPTION)) {
        AUTO(json_decref) json_t *none = json_pack("{s{ss}}", "start", "command", "");

        json_object_update_recursive(request, none);
    }
    return put_resources(request, invocation, err) < 0 ? -1 : put_publication(request, invocation, err);
}

static bool needs_context(const Recipe *recipe)
{
    for (const Step *step = recipe->steps; step < recipe->steps + recipe->count; step++) {
        if ((step->kind == STEP_COPY || step->kind == STEP_ADD) && !step->from && step->words.count > 1)
            return true;
    }
    return false;
}

static int read_ignore(const char *directory, const char *dockerfile, Ignore *ignore, Error *err)
{
    AUTO(free) char *own = text_printf("%s.dockerignore", dockerfile);
    AUTO(free) char *shared = text_printf("%s/.dockerignore", directory);
    const char *path = file_exists(AT_FDCWD, own) ? own : shared;
    AUTO_BUFFER Buffer text = {0};

    if (file_exists(AT_FDCWD, path) && file_read(AT_FDCWD, path, DOCKERFILE_SIZE_MAX, &text, err) < 0)
        return -1;
    /* To ignore nothing instead would send what was meant to stay here. */
    if (strlen(buffer_text(&text)) < text.size)
        return error_set(err, ERROR_INVALID, "%s is not text: save it as UTF-8", path);
    ignore_parse(ignore, text.data);
    return 0;
}

static int put_context(json_t *request, Client *client, const char *directory, const char *dockerfile, Error *err)
{
    AUTO_IGNORE Ignore ignore = {0};
    AUTO_FD int fd = read_ignore(directory, dockerfile, &ignore, err) < 0 ? -1 : context_pack(directory, &ignore, err);
    Id upload;

    if (fd < 0 || upload_send(client, fd, &upload, err) < 0)
        return -1;
    json_set(request, "context", json_text(upload.text));
    return 0;
}

static int build(const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *request = json_object();
    AUTO(free) char *dockerfile = find_dockerfile(invocation);
    AUTO_RECIPE Recipe recipe = {0};
    AUTO_CLIENT Client client = {0};

    if (!option_text(invocation, &TAG_OPTION))
        return error_set(err, ERROR_INVALID, "name the template, with -t NAME[:TAG]");
    if (put_text(request, "template", invocation, &TAG_OPTION, err) < 0 ||
        put_dockerfile(request, dockerfile, &recipe, err) < 0 || put_arguments(request, invocation, err) < 0 ||
        put_text(request, "target", invocation, &TARGET_OPTION, err) < 0 ||
        put_flag(request, "no_cache", invocation, &NO_CACHE_OPTION, err) < 0 ||
        put_policy(request, invocation, err) < 0 || put_template_settings(request, invocation, err) < 0 ||
        put_registry_auth(request, invocation, err) < 0 || client_open(&client, invocation, err) < 0 ||
        interrupts_catch(err) < 0)
        return -1;
    if (needs_context(&recipe) && put_context(request, &client, invocation->arguments.items[0], dockerfile, err) < 0)
        return interrupt_status(-1);
    return build_run(&client, "/v1/builds", request, err);
}

const Command TEMPLATE_BUILD_COMMAND = {
    .name = "template build",
    .arguments = "-t NAME[:TAG] DIR",
    .summary = "Make a template from a Dockerfile",
    .details =
        "Steps run in a VM, under the network policy that --allow and its like describe. The Dockerfile's own CMD\n"
        "and ENTRYPOINT are the start command, unless --start gives another, or with '' none.",
    .options = OPTIONS(&TAG_OPTION, &FILE_OPTION, &BUILD_ARG_OPTION, &TARGET_OPTION, &NO_CACHE_OPTION, START_OPTIONS,
                       SIZE_OPTIONS, POLICY_OPTIONS, &TEMPLATE_POLICY_OPTION, PUBLICATION_OPTIONS, REGISTRY_OPTIONS,
                       CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = build,
};
