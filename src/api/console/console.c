#include "api/console/console.h"

#include "api/console/files.h"
#include "base/text.h"

/* With Trusted Types required and no policy to make one, no string can become markup or a script. */
#define POLICY                                                                                                       \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; " \
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

static const struct {
    const char *name, *value;
} HEADERS[] = {
    {"Cache-Control", "no-cache"},
    {"Content-Security-Policy", POLICY},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "no-referrer"},
    {"X-Content-Type-Options", "nosniff"},
};

static const ConsoleFile *find_file(const HttpHead *head)
{
    if (!text_equal(head->method, "GET") && !text_equal(head->method, "HEAD"))
        return NULL;
    for (const ConsoleFile *file = CONSOLE_FILES; file->path; file++) {
        const char *rest = text_after(head->target, file->path);

        if (rest && (*rest == '\0' || *rest == '?'))
            return file;
    }
    return NULL;
}

bool console_claims(const HttpHead *head)
{
    return find_file(head) != NULL;
}

void console_handle(HttpExchange *exchange)
{
    const ConsoleFile *file = find_file(exchange->head);
    bool is_cached = http_header_lists(exchange->head, "If-None-Match", file->etag);
    Error unsent;

    FOR_EACH (header, HEADERS)
        http_add_header(exchange, header->name, "%s", header->value);
    http_add_header(exchange, "ETag", "%s", file->etag);
    http_respond(exchange, is_cached ? 304 : 200, file->content_type, file->content(), &unsent);
}
