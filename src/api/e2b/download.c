/* GET /files. A signed URL may be opened in a browser, so what a sandbox wrote must not run as a page of this origin.
 */
#include <strings.h>
#include <sys/stat.h>

#include "api/e2b/handlers.h"
#include "base/text.h"
#include "http/url.h"

enum {
    OFFERED_NAME_MAX = 255,
};

typedef struct {
    int64_t offset, length; /* a length of -1 is all */
    int64_t size;           /* of the file */
} Range;

static const char *content_type_of(const char *name)
{
    static const struct {
        const char *extension, *type;
    } types[] = {
        {".css", "text/css; charset=utf-8"},
        {".csv", "text/csv; charset=utf-8"},
        {".gif", "image/gif"},
        {".html", "text/html; charset=utf-8"},
        {".jpeg", "image/jpeg"},
        {".jpg", "image/jpeg"},
        {".json", "application/json"},
        {".mp3", "audio/mpeg"},
        {".mp4", "video/mp4"},
        {".pdf", "application/pdf"},
        {".png", "image/png"},
        {".svg", "image/svg+xml"},
        {".txt", "text/plain; charset=utf-8"},
        {".webm", "video/webm"},
        {".webp", "image/webp"},
    };
    const char *extension = strrchr(name, '.');

    FOR_EACH (entry, types) {
        if (extension && strcasecmp(extension, entry->extension) == 0)
            return entry->type;
    }
    return "application/octet-stream";
}

static void note_size(void *size, const FileEntry *entry)
{
    *(int64_t *)size = S_ISREG(entry->mode) ? entry->size : 0;
}

/* One range of a plain file is honoured. For anything else, HTTP allows the whole file as the answer. */
static int read_range(E2bRequest *request, const FileTarget *target, Range *range, Error *err)
{
    const char *header = http_header(request->exchange->head, "Range");
    AUTO(free) char *copy = header ? text_duplicate(text_after(header, "bytes=")) : NULL;
    char *last_text = copy;
    const char *first_text = strsep(&last_text, "-");
    uint64_t first = 0, last = INT64_MAX - 1;
    int64_t size = 0;

    if (!first_text || !last_text || http_header(request->exchange->head, "If-Range") ||
        (*first_text && !text_to_number(first_text, last, &first)) ||
        ((*last_text || !*first_text) && !text_to_number(last_text, last, &last)) || last < first)
        return 0;
    if (file_stat(target, note_size, &size, err) < 0 || size == 0)
        return 0;
    range->size = size;
    range->offset = *first_text ? (int64_t)first : size - MIN(size, (int64_t)last);
    range->length = (*first_text ? MIN(size, (int64_t)last + 1) : size) - range->offset;
    if (range->length > 0)
        return 1;
    http_add_header(request->exchange, "Content-Range", "bytes */%jd", (intmax_t)size);
    error_set(err, ERROR_INVALID, "the file has %jd bytes", (intmax_t)size);
    return e2b_with_status(err, 416);
}

static void describe_file(HttpExchange *exchange, const char *name, const Range *range)
{
    AUTO_BUFFER Buffer encoded = {0};

    url_encode(&encoded, name);
    if (strlen(name) <= OFFERED_NAME_MAX)
        http_add_header(exchange, "Content-Disposition", "inline; filename*=utf-8''%s", buffer_text(&encoded));
    http_add_header(exchange, "Content-Security-Policy", "sandbox");
    http_add_header(exchange, "Referrer-Policy", "no-referrer");
    http_add_header(exchange, "Accept-Ranges", "bytes");
    if (range->length > 0)
        http_add_header(exchange, "Content-Range", "bytes %jd-%jd/%jd", (intmax_t)range->offset,
                        (intmax_t)(range->offset + range->length - 1), (intmax_t)range->size);
}

/* With no Content-Length, since the files of /proc have no size and others can change theirs. */
int e2b_download_file(E2bRequest *request, Error *err)
{
    HttpExchange *exchange = request->exchange;
    FileTarget target = e2b_file_target(request, e2b_query(request, "path"));
    Range range = {0, -1, 0};
    Bytes piece = {0};

    if (!target.path)
        return error_set(err, ERROR_INVALID, "say which file, as ?path=");
    if (read_range(request, &target, &range, err) < 0)
        return -1;

    AUTO(transfer_close) Transfer *transfer = download_open(&target, range.offset, range.length, err);
    const char *slash = strrchr(target.path, '/'), *name = slash ? slash + 1 : target.path;
    int more = transfer ? download_next(transfer, &piece, err) : -1;

    if (more < 0)
        return err->errnum == ENOTDIR ? error_as(err, ERROR_NOT_FOUND) : -1;
    describe_file(exchange, name, &range);
    if (more == 0)
        return http_respond(exchange, 200, content_type_of(name), (Bytes){0}, err);
    if (http_stream_begin(exchange, range.length > 0 ? 206 : 200, content_type_of(name), err) < 0)
        return -1;
    while (more > 0)
        more = http_stream_write(exchange, piece, err) < 0 ? -1 : download_next(transfer, &piece, err);
    return more < 0 ? -1 : http_stream_end(exchange, err);
}
