#include "cli/client/discovery.h"

#include <sys/file.h>

#include "base/file.h"
#include "base/layout.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/client/interrupt.h"

enum {
    TRANSIT_TIMEOUT = 5 * 60 * 1000, /* a first start may try a guest in each VMM */
    TRANSIT_PAUSE = 10,
};

const Option URL_OPTION = {"url", 0, "URL", "the server (default: the one that serves the data directory)", NULL};
const Option API_KEY_OPTION = {"api-key", 0, "KEY", "the API key (default: the one in the data directory)", NULL};
const Option CA_OPTION = {"ca", 0, "FILE", "trust only these PEM certificate authorities", NULL};

int data_dir_open(const Invocation *invocation, Error *err)
{
    const char *path = option_text(invocation, &DATA_DIR_OPTION);
    AUTO_FD int dir = file_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, err);

    if (dir < 0 && err->errnum != ENOENT)
        return -1;
    if (dir < 0 || !file_exists(dir, DIR_STATE))
        return error_set(err, ERROR_PRECONDITION, "%s is not set up: run \"sudo berth setup\", or set BERTH_URL", path);
    return fd_take(&dir);
}

LocalServer local_server_probe(int data_dir)
{
    Error absent;
    AUTO_FD int lock = file_open(data_dir, FILE_SERVER_LOCK, O_RDONLY, 0, &absent);
    LocalServer server = {.presence = SERVER_NONE};

    /* A server that was killed leaves its file, but not its lock. */
    if (lock < 0 || flock(lock, LOCK_SH | LOCK_NB) == 0)
        return server;

    AUTO(json_decref) json_t *json = json_parse_file(data_dir, FILE_SERVER, &absent);
    const char *url = json_get_text(json, "url"), *authority = json_get_text(json, "ca");

    server.presence = !url                                             ? SERVER_IN_TRANSIT
                      : json_is_true(json_object_get(json, "private")) ? SERVER_PRIVATE
                                                                       : SERVER_PUBLIC;
    TEXT_COPY(server.url, url ? url : "");
    TEXT_COPY(server.authority_path, authority ? authority : "");
    return server;
}

int local_server_find(int data_dir, LocalServer *server, Error *err)
{
    Wait wait = interruptible(TRANSIT_TIMEOUT);

    while ((*server = local_server_probe(data_dir)).presence == SERVER_IN_TRANSIT) {
        if (wait_pause(TRANSIT_PAUSE, wait, err) < 0)
            return error_wrap(err, "wait for the server to start");
    }
    return 0;
}

int client_open_local(Client *client, const Invocation *invocation, int data_dir, const LocalServer *server, Error *err)
{
    /* A key in the environment was meant for some other server than one that has only just been started. */
    const char *given = server->presence == SERVER_PRIVATE ? NULL : option_text(invocation, &API_KEY_OPTION);
    const char *authority = option_text(invocation, &CA_OPTION);
    char stored[ID_MAX];

    if (!given && file_read_text(data_dir, FILE_API_KEY, stored, sizeof stored, err) < 0)
        return error_wrap(err, "no API key: set BERTH_API_KEY, or run eval \"$(sudo berth env)\"");
    if (!authority && *server->authority_path)
        authority = server->authority_path;
    return client_init(client, server->url, given ? given : stored, authority, err);
}

/* The key and the authority in the data directory are for that directory's server, and for no other. */
static int open_by_url(Client *client, const Invocation *invocation, const char *url, Error *err)
{
    const char *key = option_text(invocation, &API_KEY_OPTION);
    AUTO_FD int dir = data_dir_open(invocation, err);
    LocalServer server = dir < 0 ? (LocalServer){.presence = SERVER_NONE} : local_server_probe(dir);

    if (server.presence == SERVER_PUBLIC && text_equal(server.url, url))
        return client_open_local(client, invocation, dir, &server, err);
    if (!key)
        return error_set(err, ERROR_UNAUTHORIZED, "no API key for %s: set BERTH_API_KEY", url);
    return client_init(client, url, key, option_text(invocation, &CA_OPTION), err);
}

int client_open(Client *client, const Invocation *invocation, Error *err)
{
    const char *url = option_text(invocation, &URL_OPTION);

    if (url)
        return open_by_url(client, invocation, url, err);

    AUTO_FD int dir = data_dir_open(invocation, err);
    LocalServer server;

    if (dir < 0 || local_server_find(dir, &server, err) < 0)
        return -1;
    if (server.presence != SERVER_PUBLIC)
        return error_set(err, ERROR_PRECONDITION,
                         "no server is running%s: start one with \"sudo berth serve\", or set BERTH_URL",
                         server.presence == SERVER_PRIVATE ? " but the private one of a \"berth run\"" : "");
    return client_open_local(client, invocation, dir, &server, err);
}

int client_for_each(const Invocation *invocation, ArgumentHandler *handle, Error *err)
{
    AUTO_CLIENT Client client = {0};
    int status = EXIT_SUCCESS;

    if (client_open(&client, invocation, err) < 0)
        return -1;
    for (size_t i = 0; i < invocation->arguments.count; i++) {
        if (handle(&client, invocation, invocation->arguments.items[i], err) == 0)
            continue;
        if (err->kind == ERROR_UNAVAILABLE)
            return -1;
        log_error("%s", err->message);
        status = EXIT_FAILURE;
    }
    return status;
}
