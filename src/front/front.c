#include "front/front.h"

#include <sys/eventfd.h>

#include "base/log.h"
#include "base/metrics.h"
#include "base/text.h"
#include "front/locate.h"
#include "front/passage.h"
#include "http/observation.h"
#include "http/rest.h"

enum {
    PATIENCE = 120 * 1000, /* for a worker to be reached, or its lease to end */
    PAUSE_MIN = 20,
    PAUSE_MAX = 500,
    STEADY_AFTER = 5 * 1000, /* a stream that has lasted this long gets a new patience when it breaks */
    QUIET_PERIOD = 1500,     /* in which load balancers learn that this pod is going */
    DRAIN_POLL = 50,
};

struct Front {
    FrontConfig config;
    Links *links;
    int stop_fd;
    atomic_bool is_draining;
    atomic_int requests;
    _Atomic int64_t active_at;
};

typedef struct {
    Front *front;
    Locator locator;
    Passage passage;
    Strings refusers; /* workers that will not do */
    Strings missed;   /* workers that did not do, since the last pause */
    Wait patience;
    int64_t pause;
} Journey;

static void journey_free(Journey *journey)
{
    locator_free(&journey->locator);
    passage_free(&journey->passage);
    strings_free(&journey->refusers);
    strings_free(&journey->missed);
}

/* Fails with the last try's error if there is to be no other. */
static int pause_journey(Journey *journey)
{
    struct pollfd ends[] = {http_hangup(journey->passage.exchange), {journey->front->stop_fd, POLLIN, 0}};

    strings_free(&journey->missed);
    journey->pause = MIN(MAX(2 * journey->pause, PAUSE_MIN), PAUSE_MAX);
    return wait_is_over(journey->patience) ||
                   wait_any(ends, ARRAY_LEN(ends), wait_for(journey->pause), &(Error){0}) == 0
               ? -1
               : 0;
}

static PassageResult visit(Journey *journey, const WorkerRecord *worker, Error *err)
{
    Passage *passage = &journey->passage;
    AUTO_LINK Link link = {0};
    int64_t began_at = clock_monotonic();
    PassageResult result = PASSAGE_BROKEN;

    if (link_open(&link, journey->front->links, &worker->id, worker->address, !passage_is_repeatable(passage), err) ==
        0)
        result = passage_try(passage, &link, err);
    if (result != PASSAGE_BROKEN)
        return result;
    if (link.client && passage->exchange->state != RESPONSE_NONE && clock_monotonic() - began_at > STEADY_AFTER) {
        journey->patience = wait_for(PATIENCE);
        journey->pause = 0;
    }
    /* A stream also breaks off whenever its sandbox moves, which is no cause for alarm. */
    if (journey->pause == 0 && (!link.client || passage->exchange->state == RESPONSE_NONE))
        log_warning("worker %s at %s: %s", worker->id.text, worker->address, err->message);
    error_set(err, ERROR_UNAVAILABLE, "the worker for this request cannot be reached: try again");
    return result;
}

/* The best of those that are left, or null. `is_last` says if all the others have refused. */
static const WorkerRecord *choose(const Journey *journey, const Records *candidates, bool *is_last)
{
    const WorkerRecord *workers = candidates->items, *chosen = NULL;
    size_t left = 0;

    for (size_t i = 0; i < candidates->count; i++) {
        const WorkerRecord *worker = &workers[i];

        if (strings_contain(&journey->refusers, worker->id.text))
            continue;
        left++;
        if (!chosen && !strings_contain(&journey->missed, worker->id.text))
            chosen = worker;
    }
    *is_last = left <= 1 || journey->refusers.count + 1 >= WORKERS_ASKED_MAX;
    return journey->refusers.count < WORKERS_ASKED_MAX ? chosen : NULL;
}

/* Whoever asks may be a stranger, and is not told where the database is. */
static int find_workers(Journey *journey, Records *candidates, Error *err)
{
    if (locate(&journey->locator, candidates, err) >= 0)
        return 0;
    if (err->kind != ERROR_UNAVAILABLE)
        log_error("find a worker: %s", err->message);
    return error_set(err, ERROR_UNAVAILABLE, "the database cannot be reached: try again");
}

static int no_worker(const Journey *journey, Error *err)
{
    if (journey->locator.destination.kind == TO_CREATE)
        return error_set(err, ERROR_CAPACITY, "no worker has room for another sandbox: try again");
    return error_set(err, ERROR_UNAVAILABLE, "no worker can take this request: try again");
}

/* Gives 1 for another step, or 0 when the journey is over. */
static int step(Journey *journey, Error *err)
{
    Passage *passage = &journey->passage;
    bool is_streaming = passage->exchange->state != RESPONSE_NONE, is_last;
    AUTO_RECORDS Records candidates = {0};

    /* A client that has no response yet can be told to come back; a stream is ours to carry through. */
    if (find_workers(journey, &candidates, err) < 0)
        return is_streaming && pause_journey(journey) == 0 ? 1 : -1;

    const WorkerRecord *worker = choose(journey, &candidates, &is_last);

    if (!worker && !is_streaming && (journey->missed.count == 0 || journey->refusers.count > 0))
        return no_worker(journey, err);
    if (!worker)
        return pause_journey(journey) == 0 ? 1 : -1;
    passage->passes_full = is_last && journey->locator.destination.kind != TO_CREATE;
    passage->withheld_status = journey->locator.destination.kind == TO_SEARCH && !is_last ? 401 : 0;

    PassageResult result = visit(journey, worker, err);

    if (result == PASSAGE_OVER || result == PASSAGE_COLLECTED)
        return 0;
    if (result == PASSAGE_FAILED || wait_is_over(journey->patience))
        return -1;
    strings_add(result == PASSAGE_REFUSED ? &journey->refusers : &journey->missed, worker->id.text);
    return 1;
}

static int travel(Journey *journey, Error *err)
{
    int more;

    journey->patience = wait_for(PATIENCE);
    while ((more = step(journey, err)) > 0)
        continue;
    return more;
}

/* Adds one worker's reply to those of the others. */
static int merge(json_t *all, Buffer *reply, json_t *pending, Error *err)
{
    AUTO(json_decref) json_t *part = json_parse(buffer_bytes(reply), err);

    reply->size = 0;
    if (!part)
        return error_as(err, ERROR_PROTOCOL);
    json_array_extend(json_object_get(all, "data"), json_object_get(part, "data"));
    if (json_is_true(json_object_get(part, "has_more")))
        json_set(all, "has_more", json_true());
    if (pending)
        json_array_extend(pending, json_object_get(part, "elsewhere"));
    return 0;
}

/* A worker deletes those of the sandboxes that it can, and lists the others. Each of their workers is then asked too.
 */
static int travel_to_every(Journey *journey, Error *err)
{
    AUTO(json_decref) json_t *all = json_pack("{s[] sb}", "data", "has_more", false), *pending = json_array();
    HttpExchange *exchange = journey->passage.exchange;
    AUTO_STRINGS Strings asked = {0};
    AUTO_BUFFER Buffer reply = {0};

    journey->passage.collected = &reply;
    for (size_t i = 0; i <= json_array_size(pending); i++) {
        const char *sandbox = i > 0 ? json_string_value(json_array_get(pending, i - 1)) : NULL;
        AUTO_RECORDS Records workers = {0};

        if (sandbox) {
            journey->locator.destination = (Destination){TO_SANDBOX, id_of(sandbox)};
            if (find_workers(journey, &workers, err) < 0)
                return -1;

            const char *owner = workers.count > 0 ? ((WorkerRecord *)workers.items)->id.text : "";

            if (strings_contain(&asked, owner))
                continue;
            strings_add(&asked, owner);
        }
        strings_free(&journey->missed);
        if (travel(journey, err) < 0)
            return -1;
        /* A worker's error has gone to the client. */
        if (reply.size == 0)
            return 0;
        if (merge(all, &reply, i == 0 ? pending : NULL, err) < 0)
            return -1;
    }
    return http_respond_json(exchange, 202, TAKE(all), err);
}

static int relay(Front *front, HttpExchange *exchange, const Destination *destination, Error *err)
{
    __attribute__((cleanup(journey_free))) Journey journey = {
        .front = front,
        .locator = {.store = front->config.store, .destination = *destination},
        .passage = {.exchange = exchange, .domain = front->config.domain},
    };

    if (passage_read_ahead(&journey.passage, destination->kind == TO_CREATE, err) < 0)
        return -1;
    locator_read(&journey.locator, exchange->head, buffer_bytes(&journey.passage.body), &front->config.operator_key);
    return destination->kind == TO_EVERY ? travel_to_every(&journey, err) : travel(&journey, err);
}

static int report(Front *front, HttpExchange *exchange, Error *err)
{
    bool asks_ready = text_after(exchange->head->target, "/readyz") != NULL;

    if (asks_ready && front->is_draining)
        return error_set(err, ERROR_UNAVAILABLE, "this server is stopping");
    if (asks_ready && links_check_ready(front->links, err) < 0)
        return -1;
    return http_respond_json(exchange, 200, json_pack("{sb}", "ok", true), err);
}

static int report_metrics(HttpExchange *exchange, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    metrics_write(&text);
    return http_respond(exchange, 200, METRICS_MEDIA_TYPE, buffer_bytes(&text), err);
}

void front_handle(void *context, HttpExchange *exchange)
{
    Front *front = context;
    Destination destination = route_find(exchange->head, front->config.domain);
    Observation observation = observation_begin(exchange, RELAY_API);
    Error err;
    int result;

    /* The client's next request then goes to another pod. */
    exchange->keep_alive &= !front->is_draining;
    if (destination.kind == TO_SELF) {
        result = report(front, exchange, &err);
    } else if (destination.kind == TO_METRICS && carries_key(exchange->head, &front->config.operator_key)) {
        result = report_metrics(exchange, &err);
    } else {
        front->requests++;
        result = relay(front, exchange, &destination, &err);
        front->active_at = clock_monotonic();
        front->requests--;
    }
    if (result < 0 && exchange->state == RESPONSE_NONE)
        front->config.fail(exchange, front->config.domain, &err);
    observation_end(&observation, NULL, DESTINATION_NAMES[destination.kind]);
}

Front *front_open(const FrontConfig *config, Error *err)
{
    AUTO_FD int stop_fd = eventfd(0, EFD_CLOEXEC);
    Links *links = stop_fd < 0 ? NULL : links_start(config->store, config->tls, err);

    if (stop_fd < 0)
        error_system(err, "make an eventfd");
    if (!links)
        return NULL;

    Front *front = allocate(sizeof *front);

    *front = (Front){.config = *config, .links = links, .stop_fd = fd_take(&stop_fd)};
    return front;
}

void front_drain(Front *front, Wait wait)
{
    front->is_draining = true;
    front->active_at = clock_monotonic();
    while ((front->requests > 0 || clock_monotonic() < front->active_at + QUIET_PERIOD) &&
           wait_pause(DRAIN_POLL, wait, &(Error){0}) == 0)
        continue;
    eventfd_write(front->stop_fd, 1);
}

void front_close(Front *front)
{
    links_stop(front->links);
    fd_close(&front->stop_fd);
    free(front);
}
