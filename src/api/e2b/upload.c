/* POST /files: one file as the body or several as a form, either perhaps compressed. All of it streams. */
#include <ctype.h>
#include <strings.h>

#define ZLIB_CONST
#include <zlib.h>

#include "api/e2b/handlers.h"
#include "base/text.h"
#include "http/multipart.h"

#define METADATA_HEADER "X-Metadata-"

enum {
    METADATA_KEY_MAX = 246,
    METADATA_TOTAL_MAX = 4096,
    FILES_MAX = 10000,
    PATHS_TOTAL_MAX = 8 * 1024 * 1024,
    INFLATED_PIECE = 256 * 1024,
    GZIP_WINDOW = 16 + MAX_WBITS,
};

typedef struct {
    E2bRequest *request;
    json_t *metadata;
    json_t *written; /* what to tell of each file, by the path that it was given */
    size_t paths_size;

    char *inflated; /* null unless the body is compressed */
    z_stream zlib;
    bool is_between_members;

    Transfer *transfer; /* null in a part that is no file */
    char *path;
} Upload;

static void upload_free(Upload *upload)
{
    json_decref(upload->metadata);
    json_decref(upload->written);
    if (upload->inflated)
        inflateEnd(&upload->zlib);
    free(upload->inflated);
    if (upload->transfer)
        transfer_close(upload->transfer);
    free(upload->path);
}

static bool is_printable(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return *text == '\0';
}

static int read_metadata(const HttpHead *head, json_t *metadata, Error *err)
{
    size_t total = 0;

    for (HttpHeader header = {0}; http_next_header(head, &header);) {
        const char *name = header.name, *value = header.value;

        if (strncasecmp(name, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
            continue;

        AUTO(free) char *key = text_duplicate(name + strlen(METADATA_HEADER));

        for (char *c = key; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        if (!*key || strlen(key) > METADATA_KEY_MAX || !is_printable(value))
            return error_set(err, ERROR_INVALID, "metadata needs keys of 1 to %d bytes, and values in printable ASCII",
                             METADATA_KEY_MAX);
        if ((total += strlen(key) + strlen(value)) > METADATA_TOTAL_MAX)
            return error_set(err, ERROR_INVALID, "metadata is larger than %d bytes", METADATA_TOTAL_MAX);
        json_set(metadata, key, json_string(value));
    }
    return 0;
}

static int choose_encoding(Upload *upload, Error *err)
{
    const char *encoding = http_header(upload->request->exchange->head, "Content-Encoding");

    if (!encoding || strcasecmp(encoding, "identity") == 0)
        return 0;
    if (strcasecmp(encoding, "gzip") != 0)
        return error_set(err, ERROR_MEDIA_TYPE, "Content-Encoding must be gzip or identity");
    if (inflateInit2(&upload->zlib, GZIP_WINDOW) != Z_OK)
        return error_set(err, ERROR_INTERNAL, "cannot set up zlib");
    upload->inflated = allocate(INFLATED_PIECE);
    return 0;
}

/* A gzip stream may be several, one after the other. */
static int inflate_some(Upload *upload, Bytes *piece, Error *err)
{
    z_stream *zlib = &upload->zlib;

    if (upload->is_between_members && zlib->avail_in > 0)
        inflateReset(zlib);
    zlib->next_out = (Bytef *)upload->inflated;
    zlib->avail_out = INFLATED_PIECE;

    int result = inflate(zlib, Z_NO_FLUSH);

    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
        return error_set(err, ERROR_INVALID, "the body is not gzip: %s", zlib->msg ? zlib->msg : zError(result));
    upload->is_between_members = result == Z_STREAM_END;
    *piece = (Bytes){upload->inflated, INFLATED_PIECE - zlib->avail_out};
    return 0;
}

/* As http_receive, with the encoding undone. */
static int receive(Upload *upload, Bytes *piece, Error *err)
{
    HttpExchange *exchange = upload->request->exchange;

    if (!upload->inflated)
        return http_receive(exchange, piece, err);
    for (;;) {
        if (inflate_some(upload, piece, err) < 0)
            return -1;
        if (piece->size > 0)
            return 1;
        if (upload->zlib.avail_in > 0)
            continue;

        int more = http_receive(exchange, piece, err);

        if (more == 0 && !upload->is_between_members)
            return error_set(err, ERROR_INVALID, "the body's gzip stream is cut short");
        if (more <= 0)
            return more;
        upload->zlib.next_in = piece->data;
        upload->zlib.avail_in = (uInt)piece->size;
    }
}

static int begin_file(Upload *upload, const char *path, Error *err)
{
    FileTarget target = e2b_file_target(upload->request, path);

    if (!target.path)
        return error_set(err, ERROR_INVALID, "say which file, as ?path= or as the part's filename");
    if (json_object_get(upload->written, path))
        return error_set(err, ERROR_INVALID, "the upload has %.300s twice", path);
    if (json_object_size(upload->written) == FILES_MAX || upload->paths_size > PATHS_TOTAL_MAX)
        return error_set(err, ERROR_TOO_LARGE, "an upload can have %d files, with %d bytes of paths and metadata",
                         FILES_MAX, PATHS_TOTAL_MAX);
    free(upload->path);
    upload->path = text_duplicate(path);
    upload->transfer =
        upload_open(&target, &(UploadOptions){.parents = true, .mode = -1, .metadata = upload->metadata}, err);
    return upload->transfer ? 0 : -1;
}

static int end_file(Upload *upload, Error *err)
{
    AUTO(transfer_close) Transfer *transfer = TAKE(upload->transfer);

    if (upload_finish(transfer, &(int64_t){0}, err) < 0)
        return -1;

    json_t *file = e2b_file_json(upload_path(transfer) ? upload_path(transfer) : upload->path, upload->metadata);

    json_set(file, "type", json_text("file"));
    upload->paths_size += strlen(upload->path) + json_dumpb(file, NULL, 0, JSON_COMPACT);
    return json_object_set_new_nocheck(upload->written, upload->path, file);
}

static int take_body(Upload *upload, Error *err)
{
    Bytes piece;
    int more;

    if (begin_file(upload, e2b_query(upload->request, "path"), err) < 0)
        return -1;
    while ((more = receive(upload, &piece, err)) > 0) {
        if (upload_write(upload->transfer, piece, err) < 0)
            return -1;
    }
    return more < 0 ? -1 : end_file(upload, err);
}

static int take_form_event(Upload *upload, Multipart *form, MultipartEvent event, Bytes data, Error *err)
{
    const char *path = e2b_query(upload->request, "path");

    if (event == MULTIPART_BEGIN)
        return text_equal(form->name, "file") ? begin_file(upload, path ? path : form->file_name, err) : 0;
    if (event == MULTIPART_DATA)
        return upload->transfer ? upload_write(upload->transfer, data, err) : 0;
    if (event == MULTIPART_END)
        return upload->transfer ? end_file(upload, err) : 0;

    int more = receive(upload, &data, err);

    if (more > 0)
        multipart_feed(form, data);
    return more == 0 ? error_set(err, ERROR_INVALID, "the form ends before its last boundary") : MIN(more, 0);
}

static int take_form(Upload *upload, Error *err)
{
    AUTO_MULTIPART Multipart form = {0};
    Bytes data = {0};
    int event;

    if (multipart_open(&form, http_header(upload->request->exchange->head, "Content-Type"), err) < 0)
        return -1;
    while ((event = multipart_next(&form, &data, err)) != MULTIPART_DONE) {
        if (event < 0 || take_form_event(upload, &form, (MultipartEvent)event, data, err) < 0)
            return -1;
    }
    /* To the end, so that the connection can be used again. */
    while ((event = receive(upload, &data, err)) > 0)
        continue;
    if (event == 0 && json_object_size(upload->written) == 0)
        return error_set(err, ERROR_INVALID, "the form has no part named \"file\"");
    return event;
}

int e2b_upload_files(E2bRequest *request, Error *err)
{
    __attribute__((cleanup(upload_free)))
    Upload upload = {.request = request, .metadata = json_object(), .written = json_object()};
    const HttpHead *head = request->exchange->head;
    bool is_form = http_header_lists(head, "Content-Type", "multipart/form-data");
    const char *path;
    json_t *file;

    if (read_metadata(head, upload.metadata, err) < 0 || choose_encoding(&upload, err) < 0 ||
        (is_form ? take_form : take_body)(&upload, err) < 0)
        return -1;

    json_t *files = json_array();

    json_object_foreach (upload.written, path, file)
        json_array_append(files, file);
    return e2b_reply(request, 200, files, err);
}
