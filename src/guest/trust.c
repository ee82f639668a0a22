/*
 * These are real files, not mounts, since update-ca-certificates replaces the bundle by a rename. It then finds the
 * authority among the local ones, and keeps it.
 */
#include "guest/trust.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#define OWN_FILE "/usr/local/share/ca-certificates/berth-gateway.crt"
#define RED_HAT_ANCHORS "/etc/pki/ca-trust/source/anchors"

enum {
    BUNDLE_SIZE_MAX = 16 * 1024 * 1024,
};

/* No clock gives this time, so it marks what is ours. Any write replaces it. */
static const struct timespec MARK[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = 86400, .tv_nsec = 198018001}};

static const char *const BUNDLES[] = {
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
};

static const char *_Atomic bundle;

bool trust_is_ours(const struct stat *status)
{
    return status->st_mtim.tv_sec == MARK[1].tv_sec && status->st_mtim.tv_nsec == MARK[1].tv_nsec;
}

void trust_add_variables(Strings *env)
{
    static const char *const names[] = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"};

    if (!bundle)
        return;
    FOR_EACH (name, names)
        strings_printf(env, "%s=%s", *name, bundle);
    strings_add(env, "NODE_EXTRA_CA_CERTS=" OWN_FILE);
}

/* Marks the file, and the directories that were made for it. */
static int create(const char *path, Bytes contents, Error *err)
{
    AUTO(free) char *ancestor = text_duplicate(path);
    AUTO_STRINGS Strings made = {0};

    for (; *ancestor && !file_exists(AT_FDCWD, ancestor); *strrchr(ancestor, '/') = '\0')
        strings_add(&made, ancestor);
    unlink(path);
    if (directory_make_parents(AT_FDCWD, path, 0755, err) < 0 || file_create(AT_FDCWD, path, contents, 0644, err) < 0)
        return -1;
    for (size_t i = 0; i < made.count; i++)
        utimensat(AT_FDCWD, made.items[i], MARK, 0);
    return 0;
}

static bool is_regular(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

/* A file that is missing starts as `others`. */
static int ensure(const char *path, Bytes authority, Bytes others, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    if ((!is_regular(path) && create(path, others, err) < 0) ||
        file_read(AT_FDCWD, path, BUNDLE_SIZE_MAX, &text, err) < 0)
        return -1;
    if (text.size > 0 && memmem(text.data, text.size, authority.data, authority.size))
        return 0;

    AUTO_FD int fd = file_open(AT_FDCWD, path, O_WRONLY | O_APPEND, 0, err);

    if (fd < 0 || (text.size > 0 && io_write(fd, bytes_of_text("\n"), WAIT_FOREVER, err) < 0) ||
        io_write(fd, authority, WAIT_FOREVER, err) < 0)
        return -1;
    futimens(fd, MARK);
    return 0;
}

static int install(Bytes authority, Bytes public_roots, Error *err)
{
    const char *first = NULL;

    if (ensure(OWN_FILE, authority, (Bytes){0}, err) < 0 ||
        (file_exists(AT_FDCWD, RED_HAT_ANCHORS) &&
         ensure(RED_HAT_ANCHORS "/berth-gateway.crt", authority, (Bytes){0}, err) < 0))
        return -1;
    FOR_EACH (path, BUNDLES) {
        if (is_regular(*path) && ensure(*path, authority, public_roots, err) < 0)
            return -1;
        first = !first && is_regular(*path) ? *path : first;
    }
    /* The variables replace a library's own list, so the bundle that they name must have the public authorities too. */
    if (!first && ensure(BUNDLES[0], authority, public_roots, err) < 0)
        return -1;
    bundle = first ? first : BUNDLES[0];
    return 0;
}

/* A full disk or a strange image costs the sandbox its opened TLS, and not its start. */
int handle_trust(Request *request, Error *err)
{
    if (install(frame_bytes(&request->frame, FIELD_DATA), frame_bytes(&request->frame, FIELD_ROOT), err) < 0)
        log_warning("cannot install the gateway's authority: %s", err->message);
    return 0;
}
