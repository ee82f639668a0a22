#include "control/requests.h"

#include <inttypes.h>

#include "base/digest.h"
#include "base/text.h"

#define CURSOR_PREFIX "pc1_"

enum {
    KEY_MAX = 1024,
};

int request_key_make(const Caller *caller, const char *method, const char *route, const char *key, Bytes content,
                     RequestKey *result, Error *err)
{
    AUTO(free) char *scope = text_printf("%s\n%s\n%s\n%s", caller->tenant.text, method, route, key);
    bool is_printable = *key;

    for (const char *c = key; *c; c++)
        is_printable &= *c == '\t' || (*c >= ' ' && *c <= '~');
    if (!is_printable || strlen(key) > KEY_MAX)
        return error_field(err, ERROR_INVALID, "Idempotency-Key",
                           "Idempotency-Key must have 1 to %d printable ASCII characters", KEY_MAX);
    /* The content may hold a password. Keyed by what is not stored, its digest is no help in guessing that. */
    *result = (RequestKey){id_of(digest_text(digest_of(bytes_of_text(scope))).text),
                           id_of(digest_text(digest_keyed(bytes_of_text(scope), content)).text)};
    return 0;
}

char *page_cursor(int64_t created_at, const Id *id)
{
    return text_printf(CURSOR_PREFIX "%" PRId64 ".%s", created_at, id->text);
}

bool page_read_cursor(const char *cursor, Page *page)
{
    AUTO(free) char *copy = text_duplicate(text_after(cursor, CURSOR_PREFIX));
    char *id = copy;
    const char *digits = strsep(&id, ".");
    uint64_t time;

    if (!id || !text_to_number(digits, INT64_MAX, &time) || !id_is_valid(id, ""))
        return false;
    page->created_at = (int64_t)time;
    page->id = id_of(id);
    return true;
}
