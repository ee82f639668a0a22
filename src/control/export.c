#include "control/export.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include "base/text.h"
#include "node/agent.h"
#include "wire/attribute.h"

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"

enum {
    BLOCK_SIZE = 256 * 1024,
};

typedef struct {
    Build *build;
    Draft *layer;
    struct archive *tar;
    uint64_t owed; /* of the last entry's contents */
    bool has_failed;
    Error failure;
} Export;

DEFINE_AUTO(struct archive_entry, archive_entry_free)

int export_mark(Machine *machine, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_MARK};

    return agent_ask(machine, &frame, AGENT_TIMEOUT, err);
}

static la_ssize_t write_block(struct archive *tar, void *argument, const void *data, size_t size)
{
    Export *export = argument;

    (void)tar;
    export->has_failed = export->has_failed || draft_append(export->layer, (Bytes){data, size}, &export->failure) < 0;
    return export->has_failed ? -1 : (la_ssize_t)size;
}

static int tar_failed(const Export *export, Error *err)
{
    const char *reason = archive_error_string(export->tar);

    if (!export->has_failed)
        return error_set(err, ERROR_INVALID, "cannot write the layer: %s", reason ? reason : "no reason was given");
    *err = export->failure;
    return -1;
}

static int write_marker(Export *export, const char *directory, int length, const char *prefix, const char *name,
                        Error *err)
{
    AUTO(archive_entry_free) struct archive_entry *entry = archive_entry_new();
    AUTO(free) char *path = text_printf("%.*s%s%s", length, directory, prefix, name);

    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, S_IFREG);
    archive_entry_set_size(entry, 0);
    return archive_write_header(export->tar, entry) < ARCHIVE_WARN ? tar_failed(export, err) : 0;
}

static int write_header(Export *export, const Frame *item, const char *path, Error *err)
{
    AUTO(archive_entry_free) struct archive_entry *entry = archive_entry_new();
    AUTO_BUFFER Buffer value = {0};
    const char *target = frame_text(item, FIELD_TARGET), *name;
    mode_t mode = (mode_t)frame_number(item, FIELD_MODE);

    export->owed = S_ISREG(mode) && !target ? (uint64_t)agent_number(item, FIELD_SIZE) : 0;
    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_uid(entry, (uint32_t)frame_number(item, FIELD_UID));
    archive_entry_set_gid(entry, (uint32_t)frame_number(item, FIELD_GID));
    archive_entry_set_mtime(entry, agent_number(item, FIELD_TIME) / SECONDS(1), 0);
    archive_entry_set_size(entry, (la_int64_t) export->owed);
    archive_entry_set_rdev(entry, frame_number(item, FIELD_DEVICE));
    if (target)
        (S_ISLNK(mode) ? archive_entry_set_symlink : archive_entry_set_hardlink)(entry, target);
    for (size_t position = 0; (name = attribute_next(item, &position, &value));)
        archive_entry_xattr_add_entry(entry, name, buffer_text(&value), value.size);
    return archive_write_header(export->tar, entry) < ARCHIVE_WARN ? tar_failed(export, err) : 0;
}

static int take_entry(Export *export, const Frame *item, Error *err)
{
    const char *path = frame_text(item, FIELD_PATH);

    if (!path || !*path)
        return agent_garbage("a file with no name", err);

    const char *name = basename(path);

    if (text_after(name, WHITEOUT))
        return error_set(err, ERROR_INVALID, "/%.300s cannot be in an image, where \"" WHITEOUT "\" marks a deletion",
                         path);
    if (frame_number(item, FIELD_CHANGE) == CHANGE_REMOVED)
        return write_marker(export, path, (int)(name - path), WHITEOUT, name, err);
    if (write_header(export, item, path, err) < 0)
        return -1;
    return frame_number(item, FIELD_OPAQUE) ? write_marker(export, path, (int)strlen(path), "/", OPAQUE, err) : 0;
}

static int take_frames(Export *export, Machine *machine, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_EXPORT};
    AUTO_CALL Call call = CALL_NONE;

    if (call_open(&call, machine, &frame, err) < 0)
        return -1;
    while (build_check(export->build, err) == 0 && call_receive(&call, &frame, AGENT_TIMEOUT, err) == 0) {
        Bytes data = frame_bytes(&frame, FIELD_DATA);

        if (export->owed == 0 && frame.type == FRAME_END)
            return archive_write_close(export->tar) == ARCHIVE_OK ? 0 : tar_failed(export, err);
        if (frame.type != (export->owed ? FRAME_DATA : FRAME_ITEM) || data.size > export->owed)
            return agent_garbage("a frame out of turn", err);
        export->owed -= data.size;
        if (frame.type == FRAME_ITEM && take_entry(export, &frame, err) < 0)
            return -1;
        if (data.size > 0 && archive_write_data(export->tar, data.data, data.size) < 0)
            return tar_failed(export, err);
        if (export->layer->size > 0)
            build_progress(export->build, "Saving the changes", export->layer->size, 0);
    }
    return -1;
}

int export_layer(Build *build, Machine *machine, Draft *layer, Error *err)
{
    Export export = {.build = build, .layer = layer, .tar = archive_write_new()};

    /* Names are bytes, whatever the locale. */
    archive_write_set_format_pax_restricted(export.tar);
    archive_write_set_options(export.tar, "hdrcharset=BINARY,xattrheader=SCHILY");
    archive_write_set_bytes_per_block(export.tar, BLOCK_SIZE);
    archive_write_set_bytes_in_last_block(export.tar, 1);

    int result = archive_write_open(export.tar, &export, NULL, write_block, NULL) == ARCHIVE_OK
                     ? take_frames(&export, machine, err)
                     : tar_failed(&export, err);

    /* Or closing would pad out a file that a guest only claimed to have. */
    export.has_failed = true;
    archive_write_free(export.tar);
    return result;
}
