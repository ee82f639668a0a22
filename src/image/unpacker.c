#include "image/unpacker.h"

#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "image/bundle.h"
#include "image/volume.h"

enum {
    COUNT_INTERVAL = 200,
    REPORT_TIMEOUT = 10 * 1000,
};

typedef struct {
    int server, base;
    Tree tree;
    Spool spool;
    Progress progress;
    int64_t counted_at;
} Unpacker;

static const char *or_null(const char *text)
{
    return *text ? text : NULL;
}

static void send_count(void *context, const char *what, uint64_t done, uint64_t total)
{
    Unpacker *unpacker = context;
    int64_t now = clock_monotonic();

    if (done < total && now < unpacker->counted_at + COUNT_INTERVAL)
        return;

    UnpackReply reply = {.news = UNPACK_COUNT, .done = done, .total = total};

    unpacker->counted_at = now;
    TEXT_COPY(reply.text, what);
    packet_send(unpacker->server, (Bytes){&reply, sizeof reply}, NULL, WAIT_FOREVER, &(Error){0});
}

static int begin(Unpacker *unpacker, const UnpackStep *step, int *fds, Error *err)
{
    (void)err;
    fd_close(&unpacker->spool.fd);
    unpacker->spool = (Spool){.fd = fd_take(&fds[0]), .limit = step->size_max};
    return 0;
}

static int read_base(Unpacker *unpacker, const UnpackStep *step, int *fds, Error *err)
{
    (void)step;
    fd_close(&unpacker->base);
    unpacker->base = fd_take(&fds[0]);
    return volume_read(unpacker->base, &unpacker->tree, err);
}

static int add_layer(Unpacker *unpacker, const UnpackStep *step, int *fds, Error *err)
{
    AUTO_CONTENT Content content = {0};
    Layer layer = {&content, step->name, or_null(step->diff_id), .needs_end = false};

    if (content_of_file(fds[0], &content, err) < 0)
        return -1;
    return layer_apply(&unpacker->tree, &unpacker->spool, &layer, &unpacker->progress, err);
}

static int read_archive(Unpacker *unpacker, const UnpackStep *step, int *fds, Error *err)
{
    AUTO_CONTENT Content content = {0};
    AUTO(json_decref) json_t *config = NULL;
    AUTO_BUFFER Buffer text = {0};

    if (content_of_file(fds[0], &content, err) < 0 ||
        !(config = bundle_unpack(&unpacker->tree, &unpacker->spool, &(Bundle){&content, or_null(step->text)},
                                 &unpacker->progress, err)))
        return -1;
    json_append(&text, config);
    return file_write_at(fds[1], buffer_bytes(&text), 0, err);
}

static int write_image(Unpacker *unpacker, const UnpackStep *step, int *fds, Error *err)
{
    if (!tree_make_directory(&unpacker->tree, step->text, err))
        return error_wrap(err, "the working directory %.200s", step->text);
    return volume_write(&unpacker->tree, &(VolumeFile){fds[0], step->name, step->size_max}, &unpacker->progress, err);
}

static int flatten(Unpacker *unpacker, const UnpackStep *step, int *fds, Error *err)
{
    (void)unpacker;
    return flat_write(fds[0], &step->flat, fds[1], fds[2], err);
}

static const struct {
    int (*run)(Unpacker *unpacker, const UnpackStep *step, int *fds, Error *err);
    size_t descriptors;
} STEPS[UNPACK_STEPS] = {
    [UNPACK_BEGIN] = {begin, 1},          [UNPACK_BASE] = {read_base, 1},    [UNPACK_LAYER] = {add_layer, 1},
    [UNPACK_ARCHIVE] = {read_archive, 2}, [UNPACK_WRITE] = {write_image, 1}, [UNPACK_FLATTEN] = {flatten, 3},
};

void unpacker_report(int server, const Error *failure)
{
    UnpackReply reply = {.news = UNPACK_FAILED, .error_kind = failure->kind};

    TEXT_COPY(reply.text, failure->message);
    packet_send(server, (Bytes){&reply, sizeof reply}, NULL, wait_for(REPORT_TIMEOUT), &(Error){0});
}

static int serve_step(Unpacker *unpacker, Error *err)
{
    AUTO_DESCRIPTORS Descriptors fds = {0};
    UnpackReply done = {.news = UNPACK_DONE};
    UnpackStep step;

    if (packet_receive(unpacker->server, &step, sizeof step, &fds, WAIT_FOREVER, err) < 0)
        return -1;
    if (step.type >= UNPACK_STEPS || fds.count != STEPS[step.type].descriptors)
        return error_set(err, ERROR_PROTOCOL, "the unpacker got a malformed step");
    if (STEPS[step.type].run(unpacker, &step, fds.fds, err) < 0)
        return -1;
    return packet_send(unpacker->server, (Bytes){&done, sizeof done}, NULL, WAIT_FOREVER, err);
}

void unpacker_serve(int server)
{
    Unpacker unpacker = {.server = server, .base = -1, .spool = {.fd = -1}};
    Error err;

    unpacker.progress = (Progress){.count = send_count, .context = &unpacker, .wait = WAIT_FOREVER};
    tree_open(&unpacker.tree, UNPACK_ENTRIES_MAX);
    while (serve_step(&unpacker, &err) == 0)
        continue;
    unpacker_report(server, &err);
    tree_close(&unpacker.tree);
    fd_close(&unpacker.base);
    fd_close(&unpacker.spool.fd);
}
