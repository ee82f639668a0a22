/* `berth cp`. */
#include "cli/client/copy.h"

#include <signal.h>

#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/commands.h"

static const Option USER_OPTION = {"user", 'u', "NAME", "whom to act as in the sandbox (default: the template's user)",
                                   NULL};

json_t *remote_call(const Remote *remote, const char *verb, const char *path, Error *err)
{
    AUTO(json_decref) json_t *request = json_object();

    if (put_argument(request, "path", path, err) < 0 ||
        (remote->user && put_argument(request, "user", remote->user, err) < 0))
        return NULL;
    return client_call(remote->client, "POST", request, err, "/v1/sandboxes/%s/files:%s", remote->sandbox.text, verb);
}

bool entry_is(const json_t *entry, const char *file_type)
{
    return text_equal(json_get_text(entry, "file_type"), file_type);
}

json_t *remote_stat(const Remote *remote, const char *path, Error *err)
{
    AUTO(json_decref) json_t *answer = remote_call(remote, "stat", path, err);
    const json_t *entry = json_object_get(answer, "entry");

    if (!answer)
        return NULL;
    if (!entry_is(entry, "symlink"))
        return json_pack("O?", entry);
    return client_discard(remote_call(remote, "list", path, err)) == 0
               ? json_pack("{ss si}", "file_type", "directory", "mode", 0777)
               : json_pack("{ss si}", "file_type", "file", "mode", 0666);
}

char *remote_file_target(const Remote *remote, const char *path)
{
    Buffer target = {0};

    buffer_printf(&target, "/v1/sandboxes/%s/files?path=", remote->sandbox.text);
    url_encode(&target, path);
    if (remote->user) {
        buffer_append_text(&target, "&user=");
        url_encode(&target, remote->user);
    }
    return buffer_text(&target);
}

char *copy_name(const char *source)
{
    size_t end = strlen(source), start;

    while (end > 0 && source[end - 1] == '/')
        end--;
    for (start = end; start > 0 && source[start - 1] != '/';)
        start--;

    AUTO(free) char *name = text_printf("%.*s", (int)(end - start), source + start);

    return !*name || text_equal(name, "..") || text_equal(source, "~") ? text_duplicate(".") : TAKE(name);
}

bool path_ends_in_slash(const char *path)
{
    return *path && path[strlen(path) - 1] == '/';
}

/* What follows "SANDBOX:", or null for a local path. One with a colon in its first name is written as ./a:b. */
static const char *remote_path(const char *argument)
{
    const char *colon = argument + strcspn(argument, ":/");

    return *colon != ':' || colon == argument ? NULL : colon[1] ? colon + 1 : "~";
}

static int copy(const Invocation *invocation, Error *err)
{
    const char *source = invocation->arguments.items[0], *destination = invocation->arguments.items[1];
    const char *from = remote_path(source), *to = remote_path(destination), *named = from ? source : destination;
    AUTO(free) char *sandbox = text_printf("%.*s", (int)strcspn(named, ":"), named);
    AUTO_CLIENT Client client = {0};
    Remote remote = {.client = &client, .user = option_text(invocation, &USER_OPTION)};

    if (!from == !to || !*source || !*destination)
        return error_set(err, ERROR_INVALID, "one of the two paths must be SANDBOX:PATH, and the other a local one");
    if (argument_sandbox(sandbox, &remote.sandbox, err) < 0 || client_open(&client, invocation, err) < 0 ||
        interrupts_catch(err) < 0)
        return -1;
    if ((from ? download(&remote, from, destination, err) : upload(&remote, source, to, err)) == 0)
        return EXIT_SUCCESS;
    return interrupt_status(err->kind == ERROR_INTERNAL && err->errnum == EPIPE ? EXIT_SIGNAL_BASE + SIGPIPE : -1);
}

const Command CP_COMMAND = {
    .name = "cp",
    .arguments = "SOURCE DESTINATION",
    .summary = "Copy a file or a directory into or out of a sandbox",
    .details = "One of the two is SANDBOX:PATH, where a relative path starts at the user's home. The other is a local\n"
               "path, or - for standard input or output. A directory that exists is copied into, and a source of\n"
               "DIR/. copies the contents of DIR.",
    .options = OPTIONS(&USER_OPTION, CLIENT_OPTIONS),
    .arguments_min = 2,
    .arguments_max = 2,
    .run = copy,
};
