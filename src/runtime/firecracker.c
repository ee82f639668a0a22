#include <curl/curl.h>
#include <strings.h>

#include "base/arch.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "image/archive.h"
#include "runtime/fetch.h"
#include "runtime/part.h"

#define RELEASES "https://github.com/firecracker-microvm/firecracker/releases/download/"
#define RELEASE_NAME "firecracker-" FIRECRACKER_VERSION "-%s"

enum {
    DOWNLOAD_MAX = 256 * 1024 * 1024,
    STALL_SECONDS = 30,
    STALL_BYTES_PER_SECOND = 1024,
};

DEFINE_AUTO(CURL, curl_easy_cleanup)

static size_t collect(const char *data, size_t one, size_t size, void *argument)
{
    Buffer *body = argument;

    if (body->size + one * size > DOWNLOAD_MAX)
        return 0;
    buffer_append(body, data, one * size);
    return one * size;
}

static int download(const char *url, Buffer *body, Error *err)
{
    AUTO(curl_easy_cleanup) CURL *curl = curl_easy_init();
    char reason[CURL_ERROR_SIZE] = "";

    if (!curl)
        return error_set(err, ERROR_INTERNAL, "cannot start libcurl");
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_BYTES_PER_SECOND);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);

    CURLcode result = curl_easy_perform(curl);

    if (result != CURLE_OK)
        return error_set(err, ERROR_UNAVAILABLE, "cannot download %s: %s", url,
                         *reason ? reason : curl_easy_strerror(result));
    return 0;
}

int fetch_firecracker(const char *url, const char *sha256, Error *err)
{
    AUTO(free) char *official = text_printf(RELEASES FIRECRACKER_VERSION "/" RELEASE_NAME ".tgz", ARCH.name);
    AUTO(free) char *name = text_printf(RELEASE_NAME, ARCH.name);
    AUTO_BUFFER Buffer archive = {0}, program = {0};

    url = url ? url : official;
    sha256 = sha256 ? sha256 : ARCH.firecracker_sha256;
    if (download(url, &archive, err) < 0)
        return -1;

    DigestText digest = digest_text(digest_of(buffer_bytes(&archive)));

    if (strcasecmp(digest.text, sha256) != 0)
        return error_set(err, ERROR_INVALID, "%s has the SHA-256 %s, not %s", url, digest.text, sha256);
    if (archive_extract(buffer_bytes(&archive), name, DOWNLOAD_MAX, &program, err) < 0 || part_begin(err) < 0 ||
        file_create(AT_FDCWD, SCRATCH_PART "/" PART_FIRECRACKER, buffer_bytes(&program), 0755, err) < 0)
        return -1;
    return part_commit(PART_FIRECRACKER, err) < 0 ? -1 : part_note_origin(PART_FIRECRACKER, FIRECRACKER_VERSION, err);
}

bool firecracker_is_current(void)
{
    AUTO(free) char *origin = part_origin(PART_FIRECRACKER);

    return origin ? text_equal(origin, FIRECRACKER_VERSION) : part_exists(PART_FIRECRACKER);
}

int gather_firecracker(const char *path, Error *err)
{
    AUTO_BUFFER Buffer libraries = {0};

    if (part_begin(err) < 0 || part_add_file("/", path, PART_FIRECRACKER, err) < 0)
        return -1;
    /* ldd fails for a static program, such as the official one. */
    if (program_run(&(Program){.argv = ARGV("ldd", path), .output = &libraries}, err) < 0)
        return 0;
    return part_add_libraries("/", buffer_text(&libraries), err);
}
