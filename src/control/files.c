#include "control/files.h"

#include "base/text.h"
#include "control/internal.h"
#include "node/agent.h"

enum {
    ENTRIES_MAX = 10000,
    ENTRIES_BYTES_MAX = 8 * 1024 * 1024,
    PATTERNS_MAX = 64,
    WORK_TIMEOUT = 5 * 60 * 1000, /* for what walks a tree */
};

struct Transfer {
    Visit visit;
    Call call;
    Frame frame;
    uint64_t left; /* that a download may still bring */
};

void transfer_close(Transfer *transfer)
{
    frame_free(&transfer->frame);
    call_close(&transfer->call);
    visit_close(&transfer->visit);
    free(transfer);
}

static Transfer *request_new(FrameType type)
{
    Transfer *request = allocate(sizeof *request);

    request->call = CALL_NONE;
    request->frame.type = type;
    return request;
}

int file_target_visit(const FileTarget *target, Visit *visit, Frame *request, Error *err)
{
    if (check_path(target->path, "path", err) < 0 || check_user(target->user, err) < 0 ||
        visit_open(target->caller, target->sandbox, FOR_ACCESS, visit, err) < 0)
        return -1;
    frame_put_text(request, FIELD_PATH,
                   target->path || !target->is_privileged ? target->path : json_get_text(visit->config, "workdir"));
    frame_put_text(request, FIELD_USER, visit_user(visit, target->user));
    frame_put_number(request, FIELD_PRIVILEGED, target->is_privileged);
    return 0;
}

static int request_send(Transfer *request, const FileTarget *target, const RequestKey *key, Error *err)
{
    if (file_target_visit(target, &request->visit, &request->frame, err) < 0)
        return -1;
    frame_put_number(&request->frame, FIELD_DETAILS, target->is_privileged);
    if (key && id_is_set(&key->key)) {
        frame_put_text(&request->frame, FIELD_KEY, key->key.text);
        frame_put_text(&request->frame, FIELD_FINGERPRINT, key->hash.text);
    }
    return call_open(&request->call, request->visit.machine, &request->frame, err);
}

/* Tells a missing file from a missing sandbox. */
static int agent_refused(Error *err)
{
    if (err->errnum == ENOENT)
        error_add_detail(err, "resource", "path");
    return -1;
}

static int request_expect_ok(Transfer *request, Error *err)
{
    return call_expect(&request->call, FRAME_OK, &request->frame, WORK_TIMEOUT, err) < 0 ? agent_refused(err) : 0;
}

static int request_run(Transfer *request, const FileTarget *target, const RequestKey *key, Error *err)
{
    return request_send(request, target, key, err) < 0 ? -1 : request_expect_ok(request, err);
}

bool file_entry_read(const Frame *frame, FileEntry *entry)
{
    *entry = (FileEntry){
        .path = frame_text(frame, FIELD_PATH),
        .link_target = frame_text(frame, FIELD_TARGET),
        .mode = agent_number(frame, FIELD_MODE),
        .size = agent_number(frame, FIELD_SIZE),
        .modified_at = agent_number(frame, FIELD_TIME),
        .uid = agent_number(frame, FIELD_UID),
        .gid = agent_number(frame, FIELD_GID),
        .links = agent_number(frame, FIELD_LINKS),
        .owner = frame_text(frame, FIELD_OWNER),
        .group = frame_text(frame, FIELD_GROUP),
        .real_path = frame_text(frame, FIELD_REAL_PATH),
        .real_mode = agent_number(frame, FIELD_REAL_MODE),
        .frame = frame,
    };
    return entry->path && entry->path[0] == '/';
}

json_t *file_entry_metadata(const FileEntry *entry)
{
    json_t *metadata = json_object();
    const char *pair;

    for (size_t position = 0; (pair = frame_next_text(entry->frame, FIELD_METADATA, &position));) {
        const char *equals = strchr(pair, '=');

        if (equals)
            json_object_setn_new(metadata, pair, (size_t)(equals - pair), json_text(equals + 1));
    }
    return metadata;
}

static int deliver_entry(const Frame *frame, EachEntry *each, void *context, Error *err)
{
    FileEntry entry;

    if (!file_entry_read(frame, &entry))
        return agent_garbage("a file with no path", err);
    each(context, &entry);
    return 0;
}

int file_stat(const FileTarget *target, EachEntry *each, void *context, Error *err)
{
    AUTO(transfer_close) Transfer *request = request_new(REQUEST_STAT);

    return request_run(request, target, NULL, err) < 0 ? -1 : deliver_entry(&request->frame, each, context, err);
}

int file_list(const FileTarget *target, int64_t depth, EachEntry *each, void *context, Error *err)
{
    AUTO(transfer_close) Transfer *request = request_new(REQUEST_LIST);
    int more;

    frame_put_number(&request->frame, FIELD_DEPTH, (uint64_t)depth);
    frame_put_number(&request->frame, FIELD_LIMIT, ENTRIES_MAX);
    if (request_send(request, target, NULL, err) < 0)
        return -1;

    ListBounds bounds = {wait_for(WORK_TIMEOUT), ENTRIES_MAX, ENTRIES_BYTES_MAX};

    while ((more = call_next_item(&request->call, &request->frame, &bounds, err)) > 0) {
        if (deliver_entry(&request->frame, each, context, err) < 0)
            return -1;
    }
    if (more < 0 && err->errnum == EOVERFLOW)
        return error_set(err, ERROR_PRECONDITION, "%s has more than %d entries at that depth", target->path,
                         ENTRIES_MAX);
    return more < 0 ? agent_refused(err) : 0;
}

int file_mkdir(const FileTarget *target, bool parents, Error *err)
{
    AUTO(transfer_close) Transfer *request = request_new(REQUEST_MKDIR);

    frame_put_number(&request->frame, FIELD_PARENTS, parents);
    return request_run(request, target, NULL, err);
}

int file_remove(const FileTarget *target, bool recursive, Error *err)
{
    AUTO(transfer_close) Transfer *request = request_new(REQUEST_REMOVE);

    frame_put_number(&request->frame, FIELD_RECURSIVE, recursive);
    return request_run(request, target, NULL, err);
}

int file_rename(const FileTarget *target, const char *new_path, const RequestKey *key, Error *err)
{
    AUTO(transfer_close) Transfer *request = request_new(REQUEST_RENAME);

    if (check_path(new_path, "new_path", err) < 0)
        return -1;
    frame_put_text(&request->frame, FIELD_TARGET, new_path);
    return request_run(request, target, key, err);
}

Transfer *download_open(const FileTarget *target, int64_t offset, int64_t length, Error *err)
{
    AUTO(transfer_close) Transfer *transfer = request_new(REQUEST_READ);

    transfer->left = length < 0 ? UINT64_MAX : (uint64_t)length;
    frame_put_number(&transfer->frame, FIELD_OFFSET, (uint64_t)offset);
    frame_put_number(&transfer->frame, FIELD_SIZE, transfer->left);
    return request_run(transfer, target, NULL, err) < 0 ? NULL : TAKE(transfer);
}

int download_next(Transfer *transfer, Bytes *piece, Error *err)
{
    if (call_receive(&transfer->call, &transfer->frame, AGENT_TIMEOUT, err) < 0)
        return -1;
    if (transfer->frame.type == FRAME_END)
        return 0;
    *piece = frame_bytes(&transfer->frame, FIELD_DATA);
    if (transfer->frame.type != FRAME_DATA || piece->size == 0 || piece->size > transfer->left)
        return agent_garbage("something other than the file", err);
    transfer->left -= piece->size;
    return 1;
}

Transfer *upload_open(const FileTarget *target, const UploadOptions *options, Error *err)
{
    AUTO(transfer_close) Transfer *transfer = request_new(REQUEST_WRITE);
    const json_t *value;
    const char *name;

    json_object_foreach ((json_t *)options->metadata, name, value) {
        AUTO(free) char *pair = text_printf("%s=%s", name, json_string_value(value));

        frame_put_text(&transfer->frame, FIELD_METADATA, pair);
    }
    frame_put_number(&transfer->frame, FIELD_APPEND, options->append);
    frame_put_number(&transfer->frame, FIELD_PARENTS, options->parents);
    if (options->mode >= 0)
        frame_put_number(&transfer->frame, FIELD_MODE, (uint64_t)options->mode);
    return request_run(transfer, target, options->key, err) < 0 ? NULL : TAKE(transfer);
}

/* An agent that cannot write says why and hangs up, which is what we notice first. */
static int upload_send(Transfer *transfer, Error *err)
{
    Error reason;

    if (call_send(&transfer->call, &transfer->frame, AGENT_TIMEOUT, err) == 0)
        return 0;
    if (call_receive(&transfer->call, &transfer->frame, 0, &reason) < 0 && transfer->frame.type == FRAME_ERROR)
        *err = reason;
    return -1;
}

int upload_write(Transfer *transfer, Bytes piece, Error *err)
{
    for (size_t done = 0; done < piece.size; done += WIRE_DATA_MAX) {
        frame_reset(&transfer->frame, FRAME_DATA);
        frame_put_bytes(&transfer->frame, FIELD_DATA,
                        (Bytes){(const char *)piece.data + done, MIN(piece.size - done, WIRE_DATA_MAX)});
        if (upload_send(transfer, err) < 0)
            return -1;
    }
    return 0;
}

int upload_finish(Transfer *transfer, int64_t *size, Error *err)
{
    frame_reset(&transfer->frame, FRAME_END);
    if (upload_send(transfer, err) < 0 || request_expect_ok(transfer, err) < 0)
        return -1;
    *size = agent_number(&transfer->frame, FIELD_SIZE);
    return 0;
}

const char *upload_path(const Transfer *transfer)
{
    const char *path = frame_text(&transfer->frame, FIELD_PATH);

    return path && strlen(path) < PATH_MAX ? path : NULL;
}

static int put_patterns(Frame *frame, Field field, const json_t *list, const char *name, Error *err)
{
    const json_t *item;
    size_t i;

    if (json_array_size(list) > PATTERNS_MAX)
        return error_field(err, ERROR_INVALID, name, "%s has more than %d items", name, PATTERNS_MAX);
    json_array_foreach (list, i, item) {
        if (!json_is_string(item))
            return error_field(err, ERROR_SCHEMA, name, "%s[%zu] must be a string", name, i);
        if (check_path(json_string_value(item), name, err) < 0)
            return -1;
        frame_put_text(frame, field, json_string_value(item));
    }
    return 0;
}

static Tracking read_tracking(const Frame *frame)
{
    return (Tracking){frame_number(frame, FIELD_ENABLED), frame_number(frame, FIELD_OVERFLOWED),
                      agent_number(frame, FIELD_SEQUENCE), agent_number(frame, FIELD_OBSERVED_SINCE),
                      agent_number(frame, FIELD_RETAINED_SINCE)};
}

int tracking_set(const FileTarget *target, const TrackingSpec *spec, Tracking *tracking, Error *err)
{
    static const char *const noise[] = {".git", "node_modules", "__pycache__", ".cache", ".venv"};
    AUTO(transfer_close) Transfer *request = request_new(REQUEST_TRACK);

    frame_put_number(&request->frame, FIELD_ENABLED, spec->enabled);
    for (size_t i = 0; spec->default_excludes && i < ARRAY_LEN(noise); i++)
        frame_put_text(&request->frame, FIELD_EXCLUDE, noise[i]);
    if (put_patterns(&request->frame, FIELD_PATH, spec->roots, "roots", err) < 0 ||
        put_patterns(&request->frame, FIELD_INCLUDE, spec->includes, "include_globs", err) < 0 ||
        put_patterns(&request->frame, FIELD_EXCLUDE, spec->excludes, "exclude_globs", err) < 0 ||
        request_run(request, target, NULL, err) < 0)
        return -1;
    *tracking = read_tracking(&request->frame);
    return 0;
}

int tracking_list(const FileTarget *target, int64_t since, int64_t after_sequence,
                  void (*each)(void *context, const TrackedFile *file), void *context, Tracking *tracking, Error *err)
{
    AUTO(transfer_close) Transfer *request = request_new(REQUEST_CHANGED);
    Frame *frame = &request->frame;
    int more;

    frame_put_number(frame, FIELD_TIME, (uint64_t)MAX(since, 0));
    frame_put_number(frame, FIELD_SEQUENCE, (uint64_t)after_sequence);
    if (request_send(request, target, NULL, err) < 0)
        return -1;

    ListBounds bounds = {wait_for(WORK_TIMEOUT), ENTRIES_MAX, ENTRIES_BYTES_MAX};

    while ((more = call_next_item(&request->call, frame, &bounds, err)) > 0) {
        TrackedFile file = {frame_text(frame, FIELD_PATH), frame_text(frame, FIELD_ROOT),
                            agent_number(frame, FIELD_TIME), 0};
        uint64_t change;

        for (size_t position = 0; frame_next_number(frame, FIELD_CHANGE, &position, &change);)
            file.changes |= change <= CHANGE_ATTRIBUTES ? 1U << change : 0;
        if (!file.path)
            return agent_garbage("a file with no path", err);
        each(context, &file);
    }
    *tracking = read_tracking(frame);
    return more;
}
