#include "front/locate.h"

#include "base/digest.h"
#include "base/text.h"
#include "control/keys.h"
#include "control/placement.h"
#include "http/rest.h"
#include "store/routing.h"

enum {
    DOUBTFUL_TRIES_MAX = 4,
};

void locator_free(Locator *locator)
{
    free(locator->template);
}

static Id digest_of_key(const HttpHead *head)
{
    const char *key = http_credentials(head, "Bearer");

    key = key ? key : http_header(head, "X-API-Key");
    return key ? key_digest(key) : (Id){0};
}

bool carries_key(const HttpHead *head, const Id *digest)
{
    return id_is_set(digest) && secrets_equal(digest_of_key(head).text, digest->text);
}

void locator_read(Locator *locator, const HttpHead *head, Bytes body, const Id *operator_key)
{
    const Destination *destination = &locator->destination;

    if (destination->kind == TO_CREATE)
        locator->template = route_template(body);
    if (destination->kind == TO_BUILDER && id_is_set(&destination->id))
        locator->tenant = destination->id;
    else if (carries_key(head, operator_key))
        locator->tenant = id_of(DEFAULT_TENANT);
    else
        locator->key = digest_of_key(head);
}

/* Gives 1 if it is known. */
static int find_tenant(Locator *locator, Error *err)
{
    AUTO_RECORD(key_record) KeyRecord record = {0};

    if (id_is_set(&locator->tenant) || !id_is_set(&locator->key))
        return id_is_set(&locator->tenant);

    int found = store_find_key(locator->store, locator->key.text, &record, err);

    locator->tenant = record.tenant;
    return found;
}

/*
 * When those that the records say have room are used up, a few others are asked too. A record can be some seconds old,
 * and the request may be wrong, or the repetition of one that has succeeded.
 */
static int for_create(Locator *locator, Records *workers, Error *err)
{
    size_t tries = locator->tries++;
    int is_known = find_tenant(locator, err);

    if (is_known < 0 ||
        (is_known && locator->template &&
         placement_for_create(locator->store, locator->tenant.text, locator->template, workers, err) < 0))
        return -1;
    if (workers->count > tries || tries >= DOUBTFUL_TRIES_MAX)
        return 0;
    return store_list_staying_workers(locator->store, NULL, DOUBTFUL_TRIES_MAX, workers, err);
}

static int for_worker(Database *store, const Id *worker, Records *workers, Error *err)
{
    if (id_is_set(worker) && placement_for_worker(store, worker->text, workers, err) < 0)
        return -1;
    return workers->count > 0 ? 0 : placement_for_any(store, workers, err);
}

/* Every API pod chooses alike, and the choice changes only when that worker goes or one with a higher score comes. */
static int for_builder(Locator *locator, Records *workers, Error *err)
{
    AUTO_STRINGS Strings ids = {0};
    Digest highest = {0};
    Id chosen = {0};

    if (find_tenant(locator, err) < 0 || store_live_worker_ids(locator->store, true, &ids, err) < 0)
        return -1;
    for (size_t i = 0; i < ids.count; i++) {
        Digest score = digest_keyed(bytes_of_text(ids.items[i]), bytes_of_text(locator->tenant.text));

        if (memcmp(&score, &highest, sizeof score) > 0) {
            highest = score;
            chosen = id_of(ids.items[i]);
        }
    }
    return for_worker(locator->store, &chosen, workers, err);
}

int locate(Locator *locator, Records *workers, Error *err)
{
    Database *store = locator->store;
    const char *id = locator->destination.id.text;
    Id found = {0};

    switch (locator->destination.kind) {
    case TO_SANDBOX:
        return placement_for_sandbox(store, id, workers, err);
    case TO_SESSION:
        return store_sandbox_of_session(store, id, &found, err) < 0
                   ? -1
                   : placement_for_sandbox(store, found.text, workers, err);
    case TO_OPERATION:
        return store_sandbox_of_operation(store, id, &found, err) < 0
                   ? -1
                   : placement_for_sandbox(store, found.text, workers, err);
    case TO_BUILD:
        return store_worker_of_build(store, id, &found, err) < 0 ? -1 : for_worker(store, &found, workers, err);
    case TO_CREATE:
        return for_create(locator, workers, err);
    case TO_BUILDER:
        return for_builder(locator, workers, err);
    case TO_SEARCH:
        return store_list_live_workers(store, WORKERS_ASKED_MAX, workers, err);
    case TO_ANY:
    case TO_SELF:
    case TO_METRICS:
    case TO_EVERY:
    case DESTINATION_KINDS:
        break;
    }
    return placement_for_any(store, workers, err);
}
