#include "control/tokens.h"

#include <time.h>

#include "base/digest.h"
#include "base/text.h"
#include "control/internal.h"

#define SANDBOX_PREFIX "sbx_"
#define NS_PER_SECOND 1000000000LL

enum {
    MAC_DIGITS = 40,
    SEARCH_SHARE = 10,        /* searches get one part in this many of the time, */
    SEARCH_BURST_SECONDS = 5, /* and can use this much time's share at once */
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
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find_any(control, id->text);

    if (!sandbox)
        return sandbox_not_found(id->text, err);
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

int sandbox_token_search(Control *control, const char *purpose, bool (*fits)(void *context, const Id *token),
                         void *context, Id *sandbox, Error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int64_t paid_off_at; /* when time will have made up for the searches so far */

    LOCK(&lock);
    int64_t now = clock_monotonic_ns(), before = thread_time_ns();

    if (paid_off_at > now + SEARCH_BURST_SECONDS * NS_PER_SECOND)
        return error_set(err, ERROR_BUSY, "too many requests that do not name their sandbox");
    *sandbox = (Id){0};
    registry_each(control, try_token, &(Search){purpose, fits, context, sandbox});
    paid_off_at = MAX(paid_off_at, now) + (thread_time_ns() - before) * SEARCH_SHARE;
    return id_is_set(sandbox);
}
