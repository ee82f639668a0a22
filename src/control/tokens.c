#include "control/tokens.h"

#include <time.h>

#include "base/digest.h"
#include "base/text.h"
#include "control/internal.h"

#define SANDBOX_PREFIX "sbx_"
#define NS_PER_SECOND 1000000000LL

enum {
    MAC_DIGITS = 40,
    ASKER_SHARE = 20,  /* one asker's searches get one part in this many of the time, */
    TOTAL_SHARE = 4,   /* and everybody's one in this many; */
    BURST_SECONDS = 5, /* this much time's share can be used at once */
    ASKER_BUCKETS = 256,
};

/* "<id without its prefix>.<HMAC of the purpose and the id>" */
Id sandbox_token(const Control *control, const Id *sandbox, const char *purpose)
{
    char message[2 * ID_MAX];
    Id token;

    TEXT_FORMAT(message, "%s\n%s", purpose, sandbox->text);
    TEXT_FORMAT(token.text, "%s.%.*s", sandbox->text + strlen(SANDBOX_PREFIX), MAC_DIGITS,
                digest_text(digest_keyed(bytes_of_text(control->token_secret.text), bytes_of_text(message))).text);
    return token;
}

int sandbox_token_check(const Control *control, const char *token, const char *purpose, Id *sandbox, Error *err)
{
    size_t id_size = strcspn(token, ".");

    TEXT_FORMAT(sandbox->text, SANDBOX_PREFIX "%.*s", (int)id_size, token);
    if (strlen(token + id_size) == 1 + MAC_DIGITS &&
        secrets_equal(sandbox_token(control, sandbox, purpose).text, token))
        return 0;
    *sandbox = (Id){0};
    return error_set(err, ERROR_UNAUTHORIZED, "the access token is not valid");
}

int sandbox_find_owner(Control *control, const Id *id, Caller *owner, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find_any(control, id->text, err);

    if (!sandbox)
        return -1;
    *owner = (Caller){.control = control, .tenant = sandbox->tenant};
    return 0;
}

typedef struct {
    const char *purpose;
    bool (*fits)(void *context, const Id *token);
    void *context;
    Id *found;
} Search;

static void try_token(Sandbox *sandbox, void *argument)
{
    const Search *search = argument;

    if (id_is_set(search->found))
        return;

    Id token = sandbox_token(sandbox->control, &sandbox->id, search->purpose);

    if (search->fits(search->context, &token))
        *search->found = sandbox->id;
}

static int64_t thread_time_ns(void)
{
    struct timespec time;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

int sandbox_token_search(Control *control, uint64_t asker, const char *purpose,
                         bool (*fits)(void *context, const Id *token), void *context, Id *sandbox, Error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    /* When time will have made up for the searches so far. Nobody can tell with whom they share a bucket. */
    static int64_t all_paid_off_at, paid_off_at[ASKER_BUCKETS];
    Digest hash = digest_keyed(bytes_of_text(control->token_secret.text), (Bytes){&asker, sizeof asker});
    int64_t *own = &paid_off_at[hash.bytes[0] % ASKER_BUCKETS];

    LOCK(&lock);
    int64_t now = clock_monotonic_ns(), before = thread_time_ns();

    if (MAX(*own, all_paid_off_at) > now + BURST_SECONDS * NS_PER_SECOND)
        return error_set(err, ERROR_BUSY, "too many requests that do not name their sandbox");
    *sandbox = (Id){0};
    registry_each(control, try_token, &(Search){purpose, fits, context, sandbox});

    int64_t cost = thread_time_ns() - before;

    *own = MAX(*own, now) + cost * ASKER_SHARE;
    all_paid_off_at = MAX(all_paid_off_at, now) + cost * TOTAL_SHARE;
    return id_is_set(sandbox);
}
