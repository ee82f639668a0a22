/* A build is reserved, its files are uploaded, it is started, and then it is polled. Its id is the native one as a
 * UUID. */
#include "api/e2b/handlers.h"
#include "api/e2b/names.h"
#include "api/e2b/recipe.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/uploads.h"

enum {
    LOG_PAGE = 100,
    DISK_MIB_USUAL = 8 * 1024, /* is free on a disk of the default size */
    HOST_MAX = 260,
};

json_t *e2b_build_id(const char *digits)
{
    return json_sprintf("%.8s-%.4s-%.4s-%.4s-%.12s", digits, digits + 8, digits + 12, digits + 16, digits + 20);
}

static int find_build(const E2bRequest *request, BuildRecord *record, Error *err)
{
    AUTO_BUFFER Buffer id = {0};

    buffer_append_text(&id, BUILD_PREFIX);
    for (const char *c = e2b_parameter(request, "build"); *c; c++)
        buffer_append(&id, c, *c != '-');
    if (!id_is_valid(buffer_text(&id), BUILD_PREFIX))
        return error_set(err, ERROR_NOT_FOUND, "there is no such build");
    return build_get(&request->caller, id.data, record, err);
}

/* The tags as the client spells them: the name's own, then the others. */
static json_t *read_tags(const E2bRequest *request, const char *name, Error *err)
{
    AUTO(json_decref) json_t *tags = json_array();
    const char *colon = strchr(name, ':');
    json_t *more = NULL;

    if (field_array(request->body, "tags", &more, err) < 0)
        return NULL;
    if (colon || json_array_size(more) == 0)
        json_array_append_new(tags, json_text(colon ? colon + 1 : E2B_DEFAULT_TAG));
    json_array_extend(tags, more);
    return e2b_check_tags(&request->caller, name, tags, err) < 0 ? NULL : TAKE(tags);
}

int e2b_reserve_build(E2bRequest *request, Error *err)
{
    AUTO_RECORD(build_record) BuildRecord record = {0};
    const json_t *body = request->body;
    const char *name = NULL;
    int64_t free_disk = 0;
    MachineSize size;

    if (e2b_check_fields(body, E2B_FIELDS("name", "alias", "tags", "teamID", "cpuCount", "memoryMB", "minFreeDiskMb"),
                         err) < 0 ||
        field_text(body, "alias", &name, err) < 0 || (!name && field_require(body, "name", err) < 0) ||
        field_text(body, "name", &name, err) < 0 || e2b_read_size(body, &size, err) < 0 ||
        field_number(body, "minFreeDiskMb", 0, INT32_MAX / 2, &free_disk, err) < 0)
        return -1;

    AUTO(json_decref) json_t *tags = read_tags(request, name, err);

    if (!tags)
        return -1;
    record.template = e2b_tagged(name, json_string_value(json_array_get(tags, 0)));
    record.arguments = json_pack("{sO sI sI sI}", "tags", tags, "vcpu", (json_int_t)size.vcpus, "memory_mib",
                                 (json_int_t)size.memory_mib, "disk_mib",
                                 (json_int_t)(free_disk > DISK_MIB_USUAL ? free_disk + free_disk / 4 : 0));
    if (build_create(&request->caller, &record, err) < 0)
        return -1;

    json_t *reply = e2b_template_names(&request->caller, record.template);

    json_set(reply, "buildID", e2b_build_id(record.id.text + strlen(BUILD_PREFIX)));
    json_object_set(reply, "tags", tags);
    return e2b_reply(request, 202, reply, err);
}

/* The client sends no key with the files, so the address is all the authority that it has. */
int e2b_get_upload_link(E2bRequest *request, Error *err)
{
    const HttpExchange *exchange = request->exchange;
    const char *host = http_header(exchange->head, "Host");
    bool is_tls = exchange->is_tls || http_header_lists(exchange->head, "X-Forwarded-Proto", "https");
    Id id = e2b_upload_id(e2b_parameter(request, "hash"));
    AUTO_FD int present = upload_borrow(&request->caller, id.text, err);
    AUTO(free) char *permit = upload_permit(&request->caller, &id);

    if (!host || strlen(host) > HOST_MAX || !text_consists_of(host, TEXT_ALNUM "._-:[]"))
        return error_set(err, ERROR_INVALID, "the Host header must name this server");
    return e2b_reply(
        request, 201,
        json_pack("{sb so}", "present", present >= 0, "url",
                  json_sprintf("http%s://%s/templates/uploads?permit=%s", is_tls ? "s" : "", host, permit)),
        err);
}

static int read_piece(void *exchange, Bytes *piece, Error *err)
{
    return http_receive(exchange, piece, err);
}

int e2b_take_build_files(E2bRequest *request, Error *err)
{
    const char *permit = e2b_query(request, "permit");
    Id id;

    if (upload_check_permit(request->caller.control, permit ? permit : "", &request->caller, &id, err) < 0 ||
        http_trust_as(request->exchange, request->caller.tenant.text, err) < 0 ||
        upload_store(&request->caller, &id, read_piece, request->exchange, err) < 0)
        return -1;
    return e2b_reply(request, 200, json_object(), err);
}

static void take_reservation(const BuildRecord *record, BuildOrder *order)
{
    const json_t *arguments = record->arguments, *tags = json_object_get(arguments, "tags");

    order->template = text_duplicate(record->template);
    order->size =
        (MachineSize){(uint32_t)json_get_number(arguments, "vcpu"), (uint32_t)json_get_number(arguments, "memory_mib"),
                      (uint32_t)json_get_number(arguments, "disk_mib")};
    for (size_t i = 1; i < json_array_size(tags); i++) {
        AUTO(free) char *target = e2b_tagged(record->template, json_string_value(json_array_get(tags, i)));

        strings_add(&order->tags, strchr(target, ':') + 1);
    }
}

int e2b_start_build(E2bRequest *request, Error *err)
{
    AUTO_RECORD(build_record) BuildRecord record = {0};
    AUTO(build_order_free) BuildOrder *order = allocate(sizeof *order);

    if (find_build(request, &record, err) < 0)
        return -1;
    take_reservation(&record, order);
    if (e2b_read_order(request, order, err) == 0 && builder_submit(&request->caller, TAKE(order), &record, err) == 0)
        return e2b_reply(request, 202, json_object(), err);
    /* No client tries again, and the reservation would count against the tenant for an hour. */
    if (record.state == BUILD_WAITING)
        build_cancel(&request->caller, record.id.text, &record, &(Error){0});
    return -1;
}

static json_t *step_json(int64_t step)
{
    return step > 0 ? json_sprintf("%jd", (intmax_t)step) : json_text(step == BUILD_STEP_FINISH ? "finalize" : "base");
}

static json_t *entry_json(const BuildEntry *entry)
{
    static const char *const levels[BUILD_LEVELS] = {
        [BUILD_INFO] = "info", [BUILD_WARNING] = "warn", [BUILD_OUTPUT] = "info", [BUILD_PROGRESS] = "debug"};
    AUTO(free)
    char *message = entry->level == BUILD_PROGRESS
                        ? text_printf("%s: %s", entry->message, size_text((uint64_t)entry->done).text)
                        : text_duplicate(entry->message);

    return json_pack("{so so ss so}", "timestamp", json_time(entry->time), "message", json_text(message), "level",
                     levels[entry->level], "step", step_json(entry->step));
}

const char *e2b_build_status(BuildState state)
{
    static const char *const statuses[BUILD_STATES] = {
        [BUILD_WAITING] = "waiting", [BUILD_QUEUED] = "building", [BUILD_RUNNING] = "building",
        [BUILD_SUCCEEDED] = "ready", [BUILD_FAILED] = "error",    [BUILD_CANCELLED] = "error"};

    return statuses[state];
}

int e2b_get_build_status(E2bRequest *request, Error *err)
{
    AUTO_RECORD(build_record) BuildRecord record = {0};
    AUTO_RECORDS Records entries = {0};
    int64_t offset = 0;

    if (pairs_number(&request->query, "logsOffset", INT32_MAX, &offset, err) < 0 ||
        find_build(request, &record, err) < 0 ||
        build_read_log(&request->caller, &record, offset, LOG_PAGE, wait_for(0), &entries, err) < 0)
        return -1;

    /* Older clients stop reading at the first status that is final. */
    BuildState state = entries.count == LOG_PAGE && build_has_ended(&record) ? BUILD_RUNNING : record.state;
    json_t *log = json_array(), *lines = json_array();
    json_t *reply = json_pack("{so so ss so so}", "templateID", e2b_template_id(record.template), "buildID",
                              e2b_build_id(record.id.text + strlen(BUILD_PREFIX)), "status", e2b_build_status(state),
                              "logEntries", log, "logs", lines);

    for (size_t i = 0; i < entries.count; i++) {
        json_array_append_new(log, entry_json((BuildEntry *)entries.items + i));
        json_array_append(lines, json_object_get(json_array_get(log, i), "message"));
    }
    if (record.error && state == record.state)
        json_set(reply, "reason",
                 json_pack("{so so}", "message", json_text(record.error), "step", step_json(record.step)));
    return e2b_reply(request, 200, reply, err);
}
