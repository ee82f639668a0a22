#include "cli/doctor/patient.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/layout.h"
#include "base/sparse.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/creation.h"
#include "cli/client/interrupt.h"
#include "cli/server.h"
#include "control/templates.h"

enum {
    SCRIPT_TIMEOUT = 2 * 60 * 1000,
    STREAM_SIZE_MAX = 1024 * 1024,
};

static json_t *marker(void)
{
    return json_pack("{sb}", RUN_MARKER, true);
}

int patient_create(Client *client, Id *sandbox, Error *err)
{
    AUTO(json_decref)
    json_t *request = json_pack("{ss so s{s{ss}}}", "template", BASE_TEMPLATE, "metadata", marker(), "network_policy",
                                "egress", "default_action", "deny");

    return creation_run(client, request, sandbox, err);
}

int patient_fork(Client *client, const Id *parent, Id children[2], Error *err)
{
    AUTO(json_decref) json_t *request = json_pack("{si so}", "count", 2, "metadata", marker());
    AUTO(json_decref)
    json_t *result = client_operate(client, "POST", request, err, "/v1/sandboxes/%s:fork", parent->text);

    for (size_t i = 0; i < 2; i++) {
        if (!result ||
            answer_id(json_array_get(json_object_get(result, "results"), i), "sandbox_id", &children[i], err) < 0)
            return error_wrap(err, "fork");
    }
    return 0;
}

int patient_act(Client *client, const Id *sandbox, const char *verb, Error *err)
{
    return client_discard(client_operate(client, "POST", NULL, err, "/v1/sandboxes/%s:%s", sandbox->text, verb));
}

int patient_set_policy(Client *client, const Id *sandbox, json_t *policy, Error *err)
{
    AUTO(json_decref) json_t *request = json_pack("{so}", "network_policy", policy);

    return client_discard(client_operate(client, "PATCH", request, err, "/v1/sandboxes/%s", sandbox->text));
}

static char *read_output(char *events, Error *err)
{
    AUTO_BUFFER Buffer output = {0};

    for (char *line; (line = strsep(&events, "\n"));) {
        const char *data = text_after(line, "data:");
        AUTO(json_decref) json_t *frame = data ? json_parse(bytes_of_text(data), err) : NULL;
        const char *piece = json_get_text(frame, "data_base64");

        if (piece)
            base64_decode(bytes_of_text(piece), &output);
        if (text_equal(json_get_text(frame, "type"), "process_exited"))
            return text_duplicate(text_trim(buffer_text(&output)));
    }
    error_set(err, ERROR_UNAVAILABLE, "a command in the sandbox did not run to its end");
    return NULL;
}

char *patient_run(Client *client, const Id *sandbox, const char *script, Error *err)
{
    AUTO(json_decref) json_t *spec = json_pack("{s[sss]}", "command", "bash", "-c", script);
    AUTO(free) char *target = text_printf("/v1/sandboxes/%s/commands", sandbox->text), *body = json_canonical(spec);
    HttpRequest request = {.method = "POST",
                           .target = target,
                           .headers = "Accept: text/event-stream\r\nContent-Type: application/json\r\n",
                           .body = bytes_of_text(body)};
    AUTO_BUFFER Buffer events = {0};

    if (client_send(client, request, err) < 0 || client_receive_head(client, err) < 0 ||
        http_read_whole_body(&client->connection->reader, STREAM_SIZE_MAX, &events, interruptible(SCRIPT_TIMEOUT),
                             err) < 0)
        return NULL;
    return read_output(buffer_text(&events), err);
}

static int search_file(const char *path, const char *const *texts, bool *found, Error *err)
{
    AUTO_FD int fd = file_open_beneath(AT_FDCWD, path, O_RDONLY, err);
    Extent extent = {0};
    struct stat status;
    char *data;
    int result;

    if (fd < 0)
        return -1;
    if (fstat(fd, &status) < 0 ||
        (data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, fd, 0)) == MAP_FAILED)
        return error_system(err, "map %s", path);
    while ((result = sparse_next(fd, (uint64_t)status.st_size, &extent, err)) > 0) {
        for (size_t i = 0; texts[i]; i++)
            found[i] |= memmem(data + extent.start, extent.end - extent.start, texts[i], strlen(texts[i])) != NULL;
    }
    munmap(data, (size_t)status.st_size);
    return result;
}

/* A snapshot that has just been taken is in the cache, as plain files. */
int patient_search(Client *client, const Id *sandbox, const char *const *texts, bool *found, Error *err)
{
    AUTO(json_decref)
    json_t *result = client_operate(client, "POST", NULL, err, "/v1/sandboxes/%s/snapshots", sandbox->text);
    Id snapshot;

    if (!result || answer_id(result, "snapshot_id", &snapshot, err) < 0 ||
        search_file(layout_path(DIR_SNAPSHOTS, snapshot.text, FILE_MEMORY).text, texts, found, err) < 0)
        return -1;
    return search_file(layout_path(DIR_SNAPSHOTS, snapshot.text, FILE_DISK).text, texts, found, err);
}
