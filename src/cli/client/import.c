/* `berth template import`. Files are read here and uploaded: the server opens no path for a client. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/builds.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/client/policy.h"
#include "cli/client/templates.h"
#include "cli/commands.h"
#include "image/archive.h"

static const Option PICK_OPTION = {"pick", 0, "NAME", "which image, if an archive or a layout has several", NULL};
static const Option USER_OPTION = {"user", 'u', "NAME", "whom commands run as (default: the image's USER)", NULL};
static const Option WORKDIR_OPTION = {"workdir", 0, "DIR", "where they run (default: the image's WORKDIR)", NULL};

static bool is_layout(const char *source)
{
    AUTO(free) char *marker = text_printf("%s/oci-layout", source);

    return file_exists(AT_FDCWD, marker);
}

/* A directory named "python" must not hide the image of that name, nor a mistyped file be looked for in a registry. */
static bool is_local(const char *source)
{
    static const char *const endings[] = {".tar", ".gz", ".tgz", ".zst", ".xz", ".bz2"};
    const char *extension = strrchr(source, '.');
    struct stat status;

    if (text_after(source, "docker://"))
        return false;
    FOR_EACH (ending, endings) {
        if (extension && text_equal(extension, *ending))
            return true;
    }
    return text_equal(source, "-") || *source == '/' || *source == '.' || is_layout(source) ||
           (stat(source, &status) == 0 && !S_ISDIR(status.st_mode));
}

static int pack_layout(const char *directory, Error *err)
{
    const char *temporary = getenv("TMPDIR");

    if (!is_layout(directory))
        return error_set(err, ERROR_INVALID,
                         "%s is not an OCI layout. For a root directory: tar -C %s -c . | berth template import NAME -",
                         directory, directory);

    AUTO_FD int fd =
        file_open(AT_FDCWD, temporary && *temporary ? temporary : "/var/tmp", O_TMPFILE | O_RDWR, 0600, err);

    if (fd < 0 || archive_write_tar(directory, fd, err) < 0)
        return error_wrap(err, "pack %s", directory);
    return lseek(fd, 0, SEEK_SET) < 0 ? error_system(err, "pack %s", directory) : fd_take(&fd);
}

static int open_source(const char *source, Error *err)
{
    struct stat status;

    if (!text_equal(source, "-"))
        return stat(source, &status) == 0 && S_ISDIR(status.st_mode) ? pack_layout(source, err)
                                                                     : file_open(AT_FDCWD, source, O_RDONLY, 0, err);
    if (isatty(STDIN_FILENO))
        return error_set(err, ERROR_INVALID, "\"-\" reads an archive from standard input, which is a terminal");

    int fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);

    return fd < 0 ? error_system(err, "read standard input") : fd;
}

static json_t *make_request(const Invocation *invocation, Error *err)
{
    const char *source = invocation->arguments.items[1];
    AUTO(json_decref) json_t *request = json_object();

    if (put_argument(request, "template", invocation->arguments.items[0], err) < 0 ||
        put_publication(request, invocation, err) < 0 || put_text(request, "pick", invocation, &PICK_OPTION, err) < 0 ||
        put_text(request, "user", invocation, &USER_OPTION, err) < 0 ||
        put_text(request, "workdir", invocation, &WORKDIR_OPTION, err) < 0 || put_env(request, invocation, err) < 0 ||
        put_resources(request, invocation, err) < 0 || put_start(request, invocation, err) < 0 ||
        put_policy(request, invocation, err) < 0)
        return NULL;
    if (!is_local(source) &&
        (put_argument(request, "image", source, err) < 0 || put_registry_auth(request, invocation, err) < 0))
        return NULL;
    return TAKE(request);
}

static int import(const Invocation *invocation, Error *err)
{
    const char *source = invocation->arguments.items[1];
    AUTO(json_decref) json_t *request = make_request(invocation, err);
    AUTO_CLIENT Client client = {0};
    AUTO_FD int archive = -1;
    Id upload;

    if (!request || (!json_object_get(request, "image") && (archive = open_source(source, err)) < 0) ||
        client_open(&client, invocation, err) < 0 || interrupts_catch(err) < 0)
        return -1;
    if (archive >= 0) {
        log_info("uploading %s", text_equal(source, "-") ? "standard input" : source);
        if (upload_send(&client, archive, &upload, err) < 0)
            return interrupt_status(-1);
        json_set(request, "upload_id", json_text(upload.text));
    }
    return build_run(&client, "/v1/templates:import", request, err);
}

const Command TEMPLATE_IMPORT_COMMAND = {
    .name = "template import",
    .arguments = "NAME[:TAG] SOURCE",
    .summary = "Make a template of an image",
    .details =
        "SOURCE is an image in a registry, such as python:3.13 or docker://HOST/NAME:TAG; a directory with an OCI\n"
        "layout; or a tar of such a layout, of `docker save` or of a root directory. \"-\" reads standard input.",
    .options = OPTIONS(REGISTRY_OPTIONS, &PICK_OPTION, &USER_OPTION, &WORKDIR_OPTION, &ENV_OPTION, SIZE_OPTIONS,
                       START_OPTIONS, POLICY_OPTIONS, PUBLICATION_OPTIONS, CLIENT_OPTIONS),
    .arguments_min = 2,
    .arguments_max = 2,
    .run = import,
};
