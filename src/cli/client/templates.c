/* `berth template`, but for the commands that make one. */
#include "cli/client/templates.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/commands.h"
#include "cli/listing.h"

#define PASSWORD_VARIABLE "BERTH_REGISTRY_PASSWORD"

enum {
    PASSWORD_MAX = 64 * 1024,
    DIGEST_SHOWN = sizeof "sha256:" - 1 + 12,
};

const Option SYSTEM_OPTION = {"system", 0, NULL, "a template of the system's, which every tenant can use", NULL};
const Option DESCRIPTION_OPTION = {"description", 0, "TEXT", "what the list says about it", NULL};
const Option REGISTRY_USER_OPTION = {"registry-user", 0, "NAME",
                                     "log in to the registry, with the password in " PASSWORD_VARIABLE, NULL};
const Option PASSWORD_STDIN_OPTION = {"password-stdin", 0, NULL, "read that password from standard input", NULL};

int put_publication(json_t *request, const Invocation *invocation, Error *err)
{
    if (put_flag(request, "system", invocation, &SYSTEM_OPTION, err) < 0)
        return -1;
    return put_text(request, "description", invocation, &DESCRIPTION_OPTION, err);
}

static int read_password(bool is_on_stdin, Buffer *password, Error *err)
{
    ssize_t length = 0;

    if (!is_on_stdin)
        buffer_append_text(password, getenv(PASSWORD_VARIABLE) ? getenv(PASSWORD_VARIABLE) : "");
    while (is_on_stdin && password->size <= PASSWORD_MAX &&
           (length = interruptible_read(STDIN_FILENO, buffer_reserve(password, KIB), KIB, err)) > 0)
        password->size += (size_t)length;
    while (password->size > 0 && strchr("\r\n", password->data[password->size - 1]))
        password->size--;
    if (length >= 0 && (password->size == 0 || password->size > PASSWORD_MAX))
        return error_set(err, ERROR_INVALID,
                         "--registry-user needs a password, in " PASSWORD_VARIABLE " or by --password-stdin");
    return length < 0 ? -1 : 0;
}

int put_registry_auth(json_t *request, const Invocation *invocation, Error *err)
{
    const char *user = option_text(invocation, &REGISTRY_USER_OPTION);
    AUTO(json_decref) json_t *auth = json_object();
    AUTO_BUFFER Buffer password = {0};
    bool is_on_stdin = false;

    if (option_flag(invocation, &PASSWORD_STDIN_OPTION, &is_on_stdin, err) < 0)
        return -1;
    if (!user)
        return is_on_stdin ? error_set(err, ERROR_INVALID, "--password-stdin needs --registry-user") : 0;
    if (read_password(is_on_stdin, &password, err) < 0 || put_argument(auth, "username", user, err) < 0)
        return -1;

    const char *text = buffer_text(&password), *unmarked = text_after(text, "\xef\xbb\xbf");

    if (json_object_set_new(auth, "password", json_string(unmarked ? unmarked : text)) < 0)
        return error_set(err, ERROR_INVALID, "the password is not UTF-8");
    json_set(request, "registry_auth", TAKE(auth));
    return 0;
}

static void show_digest(Buffer *cell, const json_t *digest)
{
    buffer_printf(cell, "%.*s", DIGEST_SHOWN, json_is_string(digest) ? json_string_value(digest) : "");
}

static void show_references(Buffer *cell, const json_t *variants)
{
    const json_t *variant;
    size_t i, untagged = 0;

    json_array_foreach (variants, i, variant) {
        const char *reference = json_get_text(variant, "reference");

        if (reference && !strchr(reference, '@'))
            buffer_printf(cell, "%s%s", i > untagged ? " " : "", reference);
        else
            untagged++;
    }
    if (untagged > 0)
        buffer_printf(cell, "%s(%zu untagged)", i > untagged ? " " : "", untagged);
}

static void show_json(Buffer *cell, const json_t *value)
{
    if (value)
        json_append(cell, value);
}

static const ListingColumn TEMPLATE_COLUMNS[] = {
    {"NAME", "name", NULL},
    {"VERSIONS", "variants", show_references},
    {"UPDATED", "updated_at", show_time},
    {"DESCRIPTION", "description", NULL},
    {0},
};

static const ListingColumn VARIANT_COLUMNS[] = {
    {"REFERENCE", "reference", NULL},
    {"RELEASE", "content_hash", show_digest},
    {"SIZE", "artifact_size_bytes", show_bytes},
    {"SYSTEM", "system", NULL},
    {"BUILT", "built_at", show_time},
    {0},
};

static const ListingColumn VARIANT_FIELDS[] = {
    {"Reference", "reference", NULL},
    {"Release", "content_hash", NULL},
    {"Image", "image_hash", NULL},
    {"Size", "artifact_size_bytes", show_bytes},
    {"System", "system", NULL},
    {"Built", "built_at", show_time},
    {"vCPUs", "resources.vcpu", NULL},
    {"Memory", "resources.memory_mib", show_mib},
    {"Disk", "resources.disk_mib", show_mib},
    {"User", "config.user", NULL},
    {"Working directory", "config.workdir", NULL},
    {"Environment", "config.env", show_pairs},
    {"Entry point", "config.entrypoint", show_json},
    {"Command", "config.cmd", show_json},
    {"Start", "config.start", show_json},
    {"Network policy", "config.network_policy", show_json},
    {0},
};

static json_t *get_variants(Client *client, const char *reference, Error *err)
{
    AUTO(free) char *escaped = argument_for_url(reference);
    AUTO(json_decref) json_t *template = client_call(client, "GET", NULL, err, "/v1/templates/%s", escaped);
    json_t *variants = json_object_get(template, "variants");

    if (template && json_array_size(variants) == 0)
        error_set(err, ERROR_PROTOCOL, "the server's answer is not a template");
    return json_array_size(variants) ? json_incref(variants) : NULL;
}

static int list(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};

    if (client_open(&client, invocation, err) < 0)
        return -1;
    if (invocation->arguments.count > 0)
        return listing_print(invocation, VARIANT_COLUMNS, get_variants(&client, invocation->arguments.items[0], err),
                             err);
    return listing_print(invocation, TEMPLATE_COLUMNS, client_list(&client, err, "/v1/templates"), err);
}

static int inspect(const Invocation *invocation, Error *err)
{
    const char *given = invocation->arguments.items[0];
    AUTO(free) char *reference = text_printf("%s%s", given, strchr(given, ':') ? "" : ":latest");
    AUTO_CLIENT Client client = {0};
    AUTO(json_decref)
    json_t *variants = client_open(&client, invocation, err) < 0 ? NULL : get_variants(&client, reference, err);

    return listing_print_one(invocation, VARIANT_FIELDS, json_incref(json_array_get(variants, 0)), err);
}

static int tag(const Invocation *invocation, Error *err)
{
    AUTO(free) char *target = text_duplicate(invocation->arguments.items[1]);
    char *rest = target;
    AUTO(free) char *name = argument_for_url(strsep(&rest, ":")), *label = argument_for_url(rest ? rest : "latest");
    AUTO(json_decref) json_t *request = json_object();
    AUTO_CLIENT Client client = {0};

    if (!*name || !*label)
        return error_set(err, ERROR_INVALID, "give the new name as NAME or NAME:TAG");
    if (put_argument(request, "source", invocation->arguments.items[0], err) < 0 ||
        put_publication(request, invocation, err) < 0 || client_open(&client, invocation, err) < 0)
        return -1;
    return client_discard(client_call(&client, "PUT", request, err, "/v1/templates/%s/tags/%s", name, label));
}

static int delete_one(Client *client, const Invocation *invocation, const char *argument, Error *err)
{
    AUTO(free) char *reference = argument_for_url(argument);
    bool is_system = false;

    if (option_flag(invocation, &SYSTEM_OPTION, &is_system, err) < 0)
        return -1;
    return client_discard(
        client_call(client, "DELETE", NULL, err, "/v1/templates/%s%s", reference, is_system ? "?system=true" : ""));
}

static int remove_all(const Invocation *invocation, Error *err)
{
    return client_for_each(invocation, delete_one, err);
}

static int prune(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    AUTO(json_decref)
    json_t *answer = client_open(&client, invocation, err) < 0
                         ? NULL
                         : client_call(&client, "POST", NULL, err, "/v1/templates:prune");
    intmax_t count = json_get_number(answer, "deleted_releases");

    if (!answer)
        return -1;
    printf("deleted %jd release%s\n", count, count == 1 ? "" : "s");
    return EXIT_SUCCESS;
}

const Command TEMPLATE_LS_COMMAND = {
    .name = "template ls",
    .arguments = "[NAME]",
    .summary = "List templates, or the tags and releases of one",
    .options = OPTIONS(LISTING_OPTIONS, CLIENT_OPTIONS),
    .arguments_max = 1,
    .run = list,
};

const Command TEMPLATE_INSPECT_COMMAND = {
    .name = "template inspect",
    .arguments = "TEMPLATE",
    .summary = "Show a release and its config",
    .options = OPTIONS(&JSON_OPTION, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = inspect,
};

const Command TEMPLATE_TAG_COMMAND = {
    .name = "template tag",
    .arguments = "TEMPLATE NAME[:TAG]",
    .summary = "Point a tag at a release",
    .options = OPTIONS(PUBLICATION_OPTIONS, CLIENT_OPTIONS),
    .arguments_min = 2,
    .arguments_max = 2,
    .run = tag,
};

const Command TEMPLATE_RM_COMMAND = {
    .name = "template rm",
    .arguments = "TEMPLATE...",
    .summary = "Delete templates, tags or releases",
    .details =
        "NAME deletes all of it, NAME@sha256:DIGEST one release, and NAME:TAG the tag, with its release if that\n"
        "has no other. Sandboxes and snapshots keep the release that they have.",
    .options = OPTIONS(&SYSTEM_OPTION, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .run = remove_all,
};

const Command TEMPLATE_PRUNE_COMMAND = {
    .name = "template prune",
    .summary = "Delete releases that have no tag, and what builds have cached",
    .options = OPTIONS(CLIENT_OPTIONS),
    .run = prune,
};
