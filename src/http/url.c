#include "http/url.h"

#include <ctype.h>
#include <strings.h>

#include "base/text.h"

char *url_decode(const char *text, size_t size, bool plus_is_space)
{
    AUTO(free) char *decoded = allocate(size + 1);
    char *out = decoded;

    for (size_t i = 0; i < size; i++, out++) {
        *out = (char)(plus_is_space && text[i] == '+' ? ' ' : text[i]);
        if (text[i] == '%') {
            if (size - i < 3 || !isxdigit((unsigned char)text[i + 1]) || !isxdigit((unsigned char)text[i + 2]))
                return NULL;
            *out = (char)strtol((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        if (*out == '\0')
            return NULL;
    }
    return TAKE(decoded);
}

void url_encode(Buffer *out, const char *text)
{
    for (; *text; text++) {
        if (strchr(TEXT_ALNUM "-._~", *text))
            buffer_append(out, text, 1);
        else
            buffer_printf(out, "%%%02X", (unsigned char)*text);
    }
}

int url_parse_query(const char *query, Strings *pairs, Error *err)
{
    while (*(query += strspn(query, "&"))) {
        size_t size = strcspn(query, "&"), name_size = strcspn(query, "=&");
        size_t value_start = MIN(name_size + 1, size);
        AUTO(free) char *name = url_decode(query, name_size, true);
        AUTO(free) char *value = url_decode(query + value_start, size - value_start, true);

        if (!name || !value)
            return error_set(err, ERROR_INVALID, "the query has a malformed escape, or NUL");
        STRINGS_ADD(pairs, name, value);
        query += size;
    }
    return 0;
}

int endpoint_parse(const char *text, const char *default_port, Endpoint *endpoint, Error *err)
{
    bool bracketed = text[0] == '[';
    const char *host = text + bracketed;
    size_t size = strspn(host, bracketed ? TEXT_ALNUM ":.%" : TEXT_ALNUM ".-_");
    const char *rest = bracketed ? text_after(host + size, "]") : host + size;
    const char *port = text_equal(rest, "") ? default_port : rest ? text_after(rest, ":") : NULL;
    uint64_t number;

    if (size == 0 || !port || !text_to_number(port, UINT16_MAX, &number) ||
        !TEXT_FORMAT(endpoint->host, "%.*s", (int)size, host))
        return error_set(err, ERROR_INVALID, "\"%s\" is not of the form HOST:PORT", text);
    TEXT_FORMAT(endpoint->port, "%u", (unsigned)number);
    return 0;
}

void endpoint_fold_name(Endpoint *endpoint)
{
    for (char *c = endpoint->host; *c; c++)
        *c = (char)(*c == '.' && !c[1] ? '\0' : tolower((unsigned char)*c));
}

char *endpoint_text(const Endpoint *endpoint)
{
    return text_printf(strchr(endpoint->host, ':') ? "[%s]:%s" : "%s:%s", endpoint->host, endpoint->port);
}

int origin_parse(const char *url, Origin *origin, Error *err)
{
    const char *separator = strstr(url, "://");

    origin->is_tls = strncasecmp(url, "https://", strlen("https://")) == 0;
    if (separator && (origin->is_tls || strncasecmp(url, "http://", strlen("http://")) == 0)) {
        AUTO(free) char *authority = text_duplicate(separator + strlen("://"));
        char *path = strchrnul(authority, '/');
        bool has_path = path[strspn(path, "/")] != '\0';

        *path = '\0';
        if (!has_path && endpoint_parse(authority, origin->is_tls ? "443" : "80", &origin->endpoint, err) == 0)
            return 0;
    }
    return error_set(err, ERROR_INVALID, "\"%s\" is not a URL like http://127.0.0.1:8080", url);
}
