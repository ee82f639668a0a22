/* An upload is a file with no name, held open. So neither a crash nor a failure can leave one behind.
 * Each reader has a shared lock on it, by which it goes on counting against its tenant until the last has closed it. */
#include "control/uploads.h"

#include <sys/file.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/text.h"
#include "control/building.h"

#define TENANT_BYTES_MAX (32 * (uint64_t)1024 * MIB)

enum {
    TENANT_UPLOADS_MAX = 256, /* beyond which the one longest unused gives way */
    UPLOADS_MAX = 4096,
    PERMIT_LIFE = 60 * 60 * 1000,
};

struct Upload {
    TAILQ_ENTRY(Upload) link;
    Id tenant, id; /* with no id it is still arriving, or is dropped */
    bool is_dropped;
    int fd;
    uint64_t size;
    int64_t used_at;
};

int scratch_open(Error *err)
{
    return file_open(AT_FDCWD, DIR_STATE, O_TMPFILE | O_RDWR, 0600, err);
}

static bool is_of(const Upload *upload, const Caller *caller)
{
    return text_equal(upload->tenant.text, caller->tenant.text);
}

static Upload *find_locked(const Caller *caller, const char *id)
{
    Upload *upload = TAILQ_FIRST(&caller->control->builds->uploads);

    while (upload && !(is_of(upload, caller) && id_is_set(&upload->id) && text_equal(upload->id.text, id)))
        upload = TAILQ_NEXT(upload, link);
    return upload;
}

static void drop_locked(Builds *builds, Upload *upload)
{
    upload->id = (Id){0};
    upload->is_dropped = true;
    if (flock(upload->fd, LOCK_EX | LOCK_NB) < 0)
        return;
    TAILQ_REMOVE(&builds->uploads, upload, link);
    fd_close(&upload->fd);
    free(upload);
}

static Upload *begin(const Caller *caller, Error *err)
{
    Builds *builds = caller->control->builds;
    AUTO_FD int fd = scratch_open(err);
    Upload *oldest = NULL;
    size_t all = 0, own = 0;

    if (fd < 0)
        return NULL;
    uploads_drop(builds, 0);

    LOCK(&builds->uploads_lock);

    for (Upload *other = TAILQ_FIRST(&builds->uploads); other; other = TAILQ_NEXT(other, link), all++) {
        own += is_of(other, caller);
        if (!oldest && is_of(other, caller) && id_is_set(&other->id))
            oldest = other;
    }
    if (own >= TENANT_UPLOADS_MAX || all >= UPLOADS_MAX) {
        if (!oldest) {
            error_set(err, ERROR_BUSY, "too many uploads at once");
            return NULL;
        }
        drop_locked(builds, oldest);
    }

    Upload *upload = allocate(sizeof *upload);

    *upload = (Upload){.tenant = caller->tenant, .fd = fd_take(&fd)};
    TAILQ_INSERT_TAIL(&builds->uploads, upload, link);
    return upload;
}

static int grow(const Caller *caller, Upload *upload, size_t size, uint64_t limit, Error *err)
{
    Builds *builds = caller->control->builds;
    uint64_t total = size;

    LOCK(&builds->uploads_lock);

    for (const Upload *other = TAILQ_FIRST(&builds->uploads); other; other = TAILQ_NEXT(other, link))
        total += is_of(other, caller) ? other->size : 0;
    if (total > limit)
        return error_set(err, limit == TENANT_BYTES_MAX ? ERROR_TOO_LARGE : ERROR_QUOTA,
                         "tenant %s has room for %ju MiB of uploads", caller->tenant.text, (uintmax_t)(limit / MIB));
    upload->size += size;
    return 0;
}

static int receive(const Caller *caller, Upload *upload, UploadReader *read, void *context, Error *err)
{
    uint64_t limit;
    Bytes piece;
    int more;

    if (quota_storage_left(caller->control->store, caller->tenant.text, &limit, err) < 0)
        return -1;
    while ((more = read(context, &piece, err)) > 0) {
        if (grow(caller, upload, piece.size, MIN(limit, TENANT_BYTES_MAX), err) < 0)
            return -1;
        if (io_write(upload->fd, piece, WAIT_FOREVER, err) < 0)
            return err->errnum == ENOSPC ? error_as(err, ERROR_CAPACITY) : -1;
    }
    return more;
}

int64_t upload_store(const Caller *caller, const Id *id, UploadReader *read, void *context, Error *err)
{
    Builds *builds = caller->control->builds;
    Upload *upload = begin(caller, err);

    if (!upload)
        return -1;

    int result = receive(caller, upload, read, context, err);

    LOCK(&builds->uploads_lock);
    Upload *unwanted = result < 0 ? upload : find_locked(caller, id->text);

    if (unwanted)
        drop_locked(builds, unwanted);
    if (result < 0)
        return -1;
    upload->id = *id;
    upload->used_at = clock_wall();
    return (int64_t)upload->size;
}

static int reopen(const Caller *caller, const char *id, bool drops, Error *err)
{
    Builds *builds = caller->control->builds;
    char path[32];

    LOCK(&builds->uploads_lock);
    Upload *upload = find_locked(caller, id);

    if (!upload)
        return error_set(err, ERROR_NOT_FOUND, "upload %.80s not found: send it again", id);
    /* Unlike a duplicate, this has a position of its own. */
    TEXT_FORMAT(path, "/proc/self/fd/%d", upload->fd);

    int fd = file_open(AT_FDCWD, path, O_RDONLY, 0, err);

    if (fd >= 0)
        flock(fd, LOCK_SH | LOCK_NB);
    upload->used_at = clock_wall();
    TAILQ_REMOVE(&builds->uploads, upload, link);
    TAILQ_INSERT_TAIL(&builds->uploads, upload, link);
    if (drops && fd >= 0)
        drop_locked(builds, upload);
    return fd;
}

int upload_borrow(const Caller *caller, const char *id, Error *err)
{
    return reopen(caller, id, false, err);
}

int upload_take(const Caller *caller, const char *id, Error *err)
{
    return reopen(caller, id, true, err);
}

void uploads_drop(Builds *builds, int64_t before)
{
    LOCK(&builds->uploads_lock);

    for (Upload *upload = TAILQ_FIRST(&builds->uploads), *next; upload; upload = next) {
        next = TAILQ_NEXT(upload, link);
        if (upload->is_dropped || (id_is_set(&upload->id) && upload->used_at < before))
            drop_locked(builds, upload);
    }
}

/* "<tenant>.<id>.<expiry>.<HMAC of those>" */
static char *sign(const Control *control, const Id *tenant, const Id *id, uint64_t expiry)
{
    AUTO(free) char *claim = text_printf("%s.%s.%ju", tenant->text, id->text, (uintmax_t)expiry);
    AUTO(free) char *message = text_printf("upload\n%s", claim);

    return text_printf(
        "%s.%s", claim,
        digest_text(digest_keyed(bytes_of_text(control->token_secret.text), bytes_of_text(message))).text);
}

char *upload_permit(const Caller *caller, const Id *id)
{
    return sign(caller->control, &caller->tenant, id, (uint64_t)(clock_wall() + PERMIT_LIFE));
}

int upload_check_permit(Control *control, const char *permit, Caller *owner, Id *id, Error *err)
{
    AUTO(free) char *copy = text_printf("%s..", permit);
    char *rest = copy;
    Id tenant = id_of(strsep(&rest, "."));
    uint64_t expiry = 0;

    *id = id_of(strsep(&rest, "."));
    text_to_number(strsep(&rest, "."), INT64_MAX, &expiry);

    AUTO(free) char *genuine = sign(control, &tenant, id, expiry);

    if (!secrets_equal(genuine, permit) || (int64_t)expiry < clock_wall())
        return error_set(err, ERROR_UNAUTHORIZED, "the upload's address is not valid, or has expired");
    *owner = (Caller){.control = control, .tenant = tenant};
    return 0;
}
