#include "node/unpack.h"

#include "base/file.h"
#include "base/text.h"
#include "image/manifest.h"
#include "image/unpacker.h"
#include "node/internal.h"
#include "wire/hardware.h"

static int receive(const Unpack *unpack, UnpackReply *reply, Error *err)
{
    if (progress_check(unpack->progress, err) < 0 ||
        packet_receive(unpack->fd, reply, sizeof *reply, NULL, unpack->progress->wait, err) < 0)
        return -1;
    reply->text[sizeof reply->text - 1] = '\0';
    text_flatten(reply->text);
    return 0;
}

static int take_step(const Unpack *unpack, UnpackStep *step, const Descriptors *fds, Error *err)
{
    const Progress *progress = unpack->progress;
    UnpackReply reply;

    step->size_max = unpack->size_max;
    /* One that has ended may have said why. */
    if (packet_send(unpack->fd, (Bytes){step, sizeof *step}, fds, progress->wait, err) < 0 && err->kind != ERROR_CLOSED)
        return -1;
    do {
        if (receive(unpack, &reply, err) < 0)
            return error_wrap(err, "the unpacker");
        if (reply.news == UNPACK_COUNT)
            progress->count(progress->context, reply.text, MIN(reply.done, INT64_MAX), MIN(reply.total, INT64_MAX));
    } while (reply.news == UNPACK_COUNT);
    if (reply.news == UNPACK_DONE)
        return 0;

    bool is_users = reply.error_kind == ERROR_INVALID || reply.error_kind == ERROR_TOO_LARGE;

    return error_set(err, is_users ? reply.error_kind : ERROR_INTERNAL, "%s", reply.text);
}

static int open_scratch(Error *err)
{
    return file_open(AT_FDCWD, DIR_IMAGES, O_TMPFILE | O_RDWR, 0600, err);
}

/* The caller's descriptor may be open for writing. */
static int open_to_read(int fd, Error *err)
{
    AUTO(free) char *path = text_printf("/proc/self/fd/%d", fd);

    return file_open(AT_FDCWD, path, O_RDONLY, 0, err);
}

int unpack_open(Node *node, uint64_t size_max, const Progress *progress, Unpack *unpack, Error *err)
{
    /* The scratch file holds an archive's files, and then those of its layers. */
    MonitorRequest request = {MONITOR_START_UNPACKER,
                              .size.disk_mib = (uint32_t)MIN(2 * (size_max / MIB + 1), UINT32_MAX)};
    AUTO_FD int scratch = open_scratch(err);
    int ends[2];

    if (scratch < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(err, "make a socket pair");
    *unpack = (Unpack){progress, ends[0], size_max};

    int result = packet_send(node->config.monitor_fd, (Bytes){&request, sizeof request}, &(Descriptors){{ends[1]}, 1},
                             wait_at_most(progress->wait, VMM_TIMEOUT), err);

    fd_close(&ends[1]);
    if (result < 0)
        return error_wrap(err, "ask the monitor for an unpacker");
    return take_step(unpack, &(UnpackStep){.type = UNPACK_BEGIN}, &(Descriptors){{scratch}, 1}, err);
}

void unpack_close(Unpack *unpack)
{
    if (TAKE(unpack->progress))
        fd_close(&unpack->fd);
}

int unpack_base(Unpack *unpack, int image, Error *err)
{
    return take_step(unpack, &(UnpackStep){.type = UNPACK_BASE}, &(Descriptors){{image}, 1}, err);
}

/* A template's config is made afresh from the image's, so the unpacker cannot slip in what no image could say. */
static json_t *read_config(int fd, Error *err)
{
    AUTO_CONTENT Content content = {0};
    AUTO_BUFFER Buffer text = {0};
    AUTO(json_decref) json_t *run = NULL;

    if (content_of_file(fd, &content, err) < 0 || content_load(&content, MANIFEST_SIZE_MAX, &text, err) < 0 ||
        !(run = json_parse_request(buffer_bytes(&text), err))) {
        error_wrap(err, "the image's config");
        return NULL;
    }
    return config_translate(run, err);
}

json_t *unpack_archive(Unpack *unpack, int archive, const char *pick, Error *err)
{
    UnpackStep step = {.type = UNPACK_ARCHIVE};
    AUTO_FD int fd = open_to_read(archive, err), config = fd < 0 ? -1 : open_scratch(err);

    TEXT_COPY(step.text, pick ? pick : "");
    if (config < 0 || take_step(unpack, &step, &(Descriptors){{fd, config}, 2}, err) < 0)
        return NULL;
    return read_config(config, err);
}

int unpack_layer(Unpack *unpack, int layer, const char *name, const char *diff_id, Error *err)
{
    AUTO_FD int fd = open_to_read(layer, err);
    UnpackStep step = {.type = UNPACK_LAYER};

    TEXT_COPY(step.name, name);
    TEXT_COPY(step.diff_id, diff_id ? diff_id : "");
    return fd < 0 ? -1 : take_step(unpack, &step, &(Descriptors){{fd}, 1}, err);
}

int unpack_finish(Unpack *unpack, int image, const char *directory, Error *err)
{
    UnpackStep step = {.type = UNPACK_WRITE, .name = LABEL_IMAGE};

    TEXT_COPY(step.text, directory ? directory : "");
    if (take_step(unpack, &step, &(Descriptors){{image}, 1}, err) < 0)
        return -1;
    /* The socket hangs up when the unpacker and its warden have both closed it, and only then is the image final. */
    shutdown(unpack->fd, SHUT_WR);
    for (UnpackReply last; receive(unpack, &last, err) == 0;)
        continue;
    return err->kind == ERROR_CLOSED ? progress_check(unpack->progress, err) : -1;
}

int unpack_flat(Unpack *unpack, int archive, const FlatRequest *request, int index, int contents, Error *err)
{
    AUTO_FD int fd = open_to_read(archive, err);
    UnpackStep step = {.type = UNPACK_FLATTEN, .flat = *request};

    return fd < 0 ? -1 : take_step(unpack, &step, &(Descriptors){{fd, index, contents}, 3}, err);
}
