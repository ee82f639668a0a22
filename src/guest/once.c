#include "guest/once.h"

#include "base/id.h"
#include "base/text.h"
#include "base/thread.h"

enum {
    REMEMBERED_MAX = 2048,
    REMEMBERED_FOR = 10 * 60 * 1000,
};

typedef struct {
    Id key, fingerprint;
    int64_t expires_at; /* NO_DEADLINE while the request runs */
    Frame reply;
} Memo;

static struct {
    pthread_mutex_t lock;
    Memo *memos;
    size_t count;
} recent = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Gives 1 with the earlier reply in place, or 0 with the index of a memo that is now the caller's. */
static int claim(Request *request, const char *key, size_t *index, Error *err)
{
    const char *fingerprint = frame_text(&request->frame, FIELD_FINGERPRINT);
    int64_t now = clock_monotonic();
    size_t oldest = 0;

    LOCK(&recent.lock);

    for (size_t i = 0; i < recent.count; i++) {
        const Memo *memo = &recent.memos[i];

        if (memo->expires_at < recent.memos[oldest].expires_at)
            oldest = i;
        if (memo->expires_at <= now || !text_equal(memo->key.text, key))
            continue;
        if (!text_equal(memo->fingerprint.text, fingerprint))
            return error_errnum(err, WIRE_KEY_REUSED, "the idempotency key was used for another request");
        if (memo->expires_at == NO_DEADLINE)
            return error_errnum(err, WIRE_KEY_IN_USE, "a request with this idempotency key");
        buffer_append(&request->reply.fields, memo->reply.fields.data, memo->reply.fields.size);
        return 1;
    }
    /* There are more memos than connections, so the oldest of a full table is never one in use. */
    if (recent.count == 0 || (recent.count < REMEMBERED_MAX && recent.memos[oldest].expires_at > now)) {
        recent.memos = reallocate(recent.memos, recent.count + 1, sizeof(Memo));
        oldest = recent.count++;
    } else {
        frame_free(&recent.memos[oldest].reply);
    }
    recent.memos[oldest] = (Memo){id_of(key), id_of(fingerprint ? fingerprint : ""), NO_DEADLINE, {0}};
    *index = oldest;
    return 0;
}

int handle_once(Request *request, Handler *handler, Handler *instead, Error *err)
{
    const char *key = frame_text(&request->frame, FIELD_KEY);
    size_t index = 0;

    if (!key)
        return handler(request, err);

    int result = claim(request, key, &index, err);

    if (result != 0)
        return result < 0 ? -1 : instead ? instead(request, err) : 0;
    result = handler(request, err);

    LOCK(&recent.lock);
    Memo *memo = &recent.memos[index];

    memo->expires_at = result < 0 ? 0 : clock_monotonic() + REMEMBERED_FOR;
    buffer_append(&memo->reply.fields, request->reply.fields.data, request->reply.fields.size);
    return result;
}
