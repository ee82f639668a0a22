/* The contents of files. GET and PUT stream them through a fixed amount of memory; SPACE's verbs carry pieces. */
#include "api/native/handlers.h"
#include "base/fields.h"
#include "base/text.h"

enum {
    PIECE_MAX = 16 * 1024 * 1024,
    BATCH_BYTES_MAX = 3 * 1024 * 1024,
    BATCH_FILES_MAX = 1024,
    MODE_MAX = 07777,
};

/* The first piece is read before the response begins, so that a file which cannot be read gets a status. */
static int send_file(Request *request, const FileTarget *target, int64_t offset, int64_t length, Error *err)
{
    AUTO(transfer_close) Transfer *transfer = download_open(target, offset, length, err);
    Bytes piece;
    int more = transfer ? download_next(transfer, &piece, err) : -1;

    if (more < 0 || http_stream_begin(request->exchange, 200, "application/octet-stream", err) < 0)
        return -1;
    for (; more > 0; more = download_next(transfer, &piece, err)) {
        if (http_stream_write(request->exchange, piece, err) < 0)
            return -1;
    }
    return more < 0 ? -1 : http_stream_end(request->exchange, err);
}

static int read_query_target(Request *request, FileTarget *target, Error *err)
{
    *target = (FileTarget){&request->caller, request_sandbox(request), query_text(request, "path"),
                           query_text(request, "user"), false};
    return target->path ? 0 : error_field(err, ERROR_INVALID, "path", "name the file in the query, as ?path=PATH");
}

int download_file(Request *request, Error *err)
{
    FileTarget target;
    int64_t offset = 0, length = -1;

    if (read_query_target(request, &target, err) < 0 ||
        query_number(request, "offset", INT64_MAX / 2, &offset, err) < 0 ||
        query_number(request, "length", INT64_MAX / 2, &length, err) < 0)
        return -1;
    return send_file(request, &target, offset, length, err);
}

int read_file(Request *request, Error *err)
{
    FileTarget target;
    int64_t offset = 0, length = 0;

    if (read_target(request, "path", &target, err) < 0 ||
        field_number(request->body, "offset", 0, INT64_MAX / 2, &offset, err) < 0 ||
        field_require(request->body, "length", err) < 0 ||
        field_number(request->body, "length", 0, PIECE_MAX, &length, err) < 0)
        return -1;
    return send_file(request, &target, offset, length, err);
}

static int reply_written(Request *request, int64_t size, Error *err)
{
    return reply_json(request, 200, json_pack("{sI}", "bytes_written", (json_int_t)size), err);
}

static int read_mode(const Request *request, int64_t *mode, Error *err)
{
    const char *text = query_text(request, "mode");

    if (text && (!text_consists_of(text, "01234567") || (*mode = strtol(text, NULL, 8)) > MODE_MAX))
        return error_field(err, ERROR_INVALID, "mode", "mode must be octal, such as 644");
    return 0;
}

int upload_file(Request *request, Error *err)
{
    UploadOptions options = {.parents = true, .mode = -1, .key = &request->key};
    FileTarget target;
    int64_t size;
    Bytes piece;
    int more;

    if (read_query_target(request, &target, err) < 0 || query_flag(request, "append", &options.append, err) < 0 ||
        query_flag(request, "parents", &options.parents, err) < 0 || read_mode(request, &options.mode, err) < 0)
        return -1;

    AUTO(transfer_close) Transfer *transfer = upload_open(&target, &options, err);

    if (!transfer)
        return -1;
    while ((more = http_receive(request->exchange, &piece, err)) > 0) {
        if (upload_write(transfer, piece, err) < 0)
            return -1;
    }
    return more < 0 || upload_finish(transfer, &size, err) < 0 ? -1 : reply_written(request, size, err);
}

static int write_whole(const FileTarget *target, const UploadOptions *options, Bytes data, int64_t *size, Error *err)
{
    AUTO(transfer_close) Transfer *transfer = upload_open(target, options, err);

    return !transfer || upload_write(transfer, data, err) < 0 ? -1 : upload_finish(transfer, size, err);
}

int write_file(Request *request, Error *err)
{
    UploadOptions options = {.mode = -1, .key = &request->key};
    AUTO_BUFFER Buffer data = {0};
    FileTarget target;
    int64_t size;

    if (read_target(request, "path", &target, err) < 0 || field_base64(request->body, "data_base64", &data, err) < 0 ||
        field_flag(request->body, "append", &options.append, err) < 0 ||
        field_flag(request->body, "parents", &options.parents, err) < 0)
        return -1;
    if (data.size > PIECE_MAX)
        return error_field(err, ERROR_TOO_LARGE, "data_base64",
                           "data_base64 holds more than %d bytes; PUT the file to stream it", PIECE_MAX);
    return write_whole(&target, &options, buffer_bytes(&data), &size, err) < 0 ? -1 : reply_written(request, size, err);
}

static int read_entry(const json_t *entry, FileTarget *target, UploadOptions *options, Buffer *data, Error *err)
{
    options->append = false;
    data->size = 0;
    if (field_required_text(entry, "entries.path", &target->path, err) < 0 ||
        check_path(target->path, "entries.path", err) < 0 ||
        field_flag(entry, "entries.append", &options->append, err) < 0)
        return -1;
    return field_base64(entry, "entries.data_base64", data, err);
}

/* All entries are checked before any is written. Each has a key of its own, so a retry goes on where the batch stopped.
 */
int write_files(Request *request, Error *err)
{
    RequestKey key = request->key;
    UploadOptions options = {.mode = -1, .key = &key};
    AUTO_BUFFER Buffer data = {0};
    json_t *entries = NULL, *entry;
    FileTarget target;
    size_t i, total = 0;

    if (read_target(request, NULL, &target, err) < 0 ||
        field_flag(request->body, "parents", &options.parents, err) < 0 ||
        field_require(request->body, "entries", err) < 0 || field_array(request->body, "entries", &entries, err) < 0)
        return -1;
    json_array_foreach (entries, i, entry) {
        if (read_entry(entry, &target, &options, &data, err) < 0)
            return -1;
        if ((total += data.size + strlen(target.path)) > BATCH_BYTES_MAX || i == BATCH_FILES_MAX)
            return error_field(err, ERROR_TOO_LARGE, "entries", "a batch holds at most %d files and %d bytes",
                               BATCH_FILES_MAX, BATCH_BYTES_MAX);
    }
    json_array_foreach (entries, i, entry) {
        if (id_is_set(&key.key))
            TEXT_FORMAT(key.key.text, "%s-%zu", request->key.key.text, i);
        if (read_entry(entry, &target, &options, &data, err) < 0 ||
            write_whole(&target, &options, buffer_bytes(&data), &(int64_t){0}, err) < 0) {
            error_wrap(err, "entries[%zu], after %zu files were written", i, i);
            return i > 0 ? error_after_effect(err) : -1;
        }
    }
    return reply_json(request, 200, json_pack("{sI}", "files_written", (json_int_t)json_array_size(entries)), err);
}
