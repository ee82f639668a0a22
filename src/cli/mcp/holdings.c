#include "cli/mcp/holdings.h"

#include "base/text.h"
#include "cli/client/arguments.h"

#define LABEL_KEY "berth.mcp"

void holdings_init(Holdings *holdings, json_t *creation, uint32_t sandboxes_max, uint32_t snapshots_max)
{
    *holdings = (Holdings){
        .creation = creation,
        .label = id_generate(""),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .sandboxes = {.noun = "sandbox", .plural = "sandboxes", .max = sandboxes_max},
        .snapshots = {.noun = "snapshot", .plural = "snapshots", .max = snapshots_max},
        .default_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!json_object_get(creation, "metadata"))
        json_set(creation, "metadata", json_object());
    json_set(json_object_get(creation, "metadata"), LABEL_KEY, json_string(holdings->label.text));
}

void holdings_free(Holdings *holdings)
{
    json_decref(holdings->creation);
    strings_free(&holdings->sandboxes.ids);
    strings_free(&holdings->snapshots.ids);
}

static int find(Holdings *holdings, const Shelf *shelf, const char *name, Id *id, Error *err)
{
    LOCK(&holdings->lock);

    if (!strings_contain(&shelf->ids, name))
        return error_set(err, ERROR_NOT_FOUND, "you have no %s \"%.80s\": the tool `list` shows yours", shelf->noun,
                         name);
    *id = id_of(name);
    return 0;
}

static int promise(Holdings *holdings, Shelf *shelf, size_t count, Error *err)
{
    LOCK(&holdings->lock);

    if (shelf->ids.count + shelf->promised + count > shelf->max)
        return error_set(err, ERROR_QUOTA, "you may have %u %s and have %zu: `delete` makes room", shelf->max,
                         shelf->plural, shelf->ids.count + shelf->promised);
    shelf->promised += count;
    return 0;
}

/* Ends one promise, with the id in that field of the answer. The answer is null if `err` says why there is none. */
static int settle(Holdings *holdings, Shelf *shelf, const json_t *answer, const char *field, Id *id, Error *err)
{
    LOCK(&holdings->lock);

    shelf->promised--;
    if (!answer || answer_id(answer, field, id, err) < 0)
        return -1;
    strings_add(&shelf->ids, id->text);
    return 0;
}

static int discard(Client *client, const Shelf *shelf, const Id *id, Error *err)
{
    int result = client_discard(client_call(client, "DELETE", NULL, err, "/v1/%s/%s", shelf->plural, id->text));

    return result < 0 && err->kind != ERROR_NOT_FOUND ? -1 : 0;
}

int holdings_create(Holdings *holdings, Client *client, Id *id, Error *err)
{
    if (promise(holdings, &holdings->sandboxes, 1, err) < 0)
        return -1;

    AUTO(json_decref) json_t *handle = client_call(client, "POST", holdings->creation, err, "/v1/sandboxes");
    AUTO(json_decref) json_t *result = handle ? client_await(client, handle, err) : NULL;
    Error secondary;
    Id failed;

    if (settle(holdings, &holdings->sandboxes, result, "sandbox_id", id, err) == 0)
        return 0;
    if (handle && answer_id(handle, "sandbox_id", &failed, &secondary) == 0)
        discard(client, &holdings->sandboxes, &failed, &secondary);
    return error_wrap(err, "cannot create a sandbox");
}

int holdings_find_sandbox(Holdings *holdings, Client *client, const char *name, Id *id, Error *err)
{
    if (name)
        return find(holdings, &holdings->sandboxes, name, id, err);

    LOCK(&holdings->default_lock);

    if (find(holdings, &holdings->sandboxes, holdings->default_sandbox.text, id, err) < 0 &&
        holdings_create(holdings, client, id, err) < 0)
        return -1;
    holdings->default_sandbox = *id;
    return 0;
}

int holdings_find_snapshot(Holdings *holdings, const char *name, Id *id, Error *err)
{
    return find(holdings, &holdings->snapshots, name, id, err);
}

/* The request names no policy and no metadata, so the copies have their parent's. */
int holdings_fork(Holdings *holdings, Client *client, const Id *parent, size_t count, Buffer *lines, Error *err)
{
    if (promise(holdings, &holdings->sandboxes, count, err) < 0)
        return -1;

    AUTO(json_decref) json_t *request = json_pack("{sI}", "count", (json_int_t)count);
    AUTO(json_decref)
    json_t *result = client_operate(client, "POST", request, err, "/v1/sandboxes/%s:fork", parent->text);
    size_t made = 0;

    for (size_t i = 0; i < count; i++) {
        const json_t *copy = json_array_get(json_object_get(result, "results"), i);
        const json_t *failure = json_object_get(copy, "error");
        Id id;

        if (result && (!copy || json_is_object(failure)))
            error_from_json(failure, err);
        if (settle(holdings, &holdings->sandboxes, json_is_object(failure) ? NULL : copy, "sandbox_id", &id, err) < 0) {
            buffer_printf(lines, "[copy %zu failed: %s]\n", i + 1, err->message);
        } else {
            buffer_printf(lines, "%s\n", id.text);
            made++;
        }
    }
    return made > 0 ? 0 : -1;
}

int holdings_snapshot(Holdings *holdings, Client *client, const Id *sandbox, Id *id, Error *err)
{
    if (promise(holdings, &holdings->snapshots, 1, err) < 0)
        return -1;

    AUTO(json_decref) json_t *request = json_object();
    AUTO(json_decref)
    json_t *result = client_operate(client, "POST", request, err, "/v1/sandboxes/%s/snapshots", sandbox->text);

    return settle(holdings, &holdings->snapshots, result, "snapshot_id", id, err);
}

int holdings_delete(Holdings *holdings, Client *client, const char *name, Error *err)
{
    Shelf *shelf = id_is_valid(name, "snap_") ? &holdings->snapshots : &holdings->sandboxes;
    Id id;

    if (find(holdings, shelf, name, &id, err) < 0 || discard(client, shelf, &id, err) < 0)
        return -1;

    LOCK(&holdings->lock);

    strings_remove(&shelf->ids, id.text);
    return 0;
}

static Id default_sandbox(Holdings *holdings)
{
    LOCK(&holdings->default_lock);

    return holdings->default_sandbox;
}

void holdings_describe(Holdings *holdings, Buffer *lines)
{
    Id preferred = default_sandbox(holdings);
    const Shelf *shelves[] = {&holdings->sandboxes, &holdings->snapshots};
    LOCK(&holdings->lock);

    FOR_EACH (shelf, shelves) {
        const Strings *ids = &(*shelf)->ids;

        buffer_printf(lines, "%s, %zu of at most %u:\n", (*shelf)->plural, ids->count, (*shelf)->max);
        for (size_t i = 0; i < ids->count; i++)
            buffer_printf(lines, "%s%s\n", ids->items[i],
                          text_equal(ids->items[i], preferred.text) ? " (default)" : "");
    }
}

static bool first_snapshot(Holdings *holdings, Id *id)
{
    LOCK(&holdings->lock);

    *id = id_of(holdings->snapshots.ids.count > 0 ? holdings->snapshots.ids.items[0] : "");
    return id_is_set(id);
}

int holdings_delete_all(Holdings *holdings, Client *client, Error *err)
{
    const char *label = holdings->label.text;

    if (client_discard(client_call(client, "DELETE", NULL, err, "/v1/sandboxes?metadata=" LABEL_KEY "%%3D%s", label)) <
        0)
        return error_wrap(err, "sandboxes may be left (berth rm --metadata " LABEL_KEY "=%s)", label);
    for (Id id; first_snapshot(holdings, &id);) {
        if (holdings_delete(holdings, client, id.text, err) < 0)
            return error_wrap(err, "snapshots may be left (berth snapshot ls)");
    }
    return 0;
}
