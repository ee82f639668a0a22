#include "control/context.h"

#include <archive.h>
#include <archive_entry.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "control/uploads.h"
#include "dockerfile/paths.h"
#include "wire/attribute.h"

enum {
    INDEX_BYTES_MAX = 128 * 1024 * 1024, /* of the memory that one archive's members take */
    LINKS_FOLLOWED_MAX = 40,
    BLOCK_SIZE = 64 * 1024,
};

typedef struct {
    char *path;   /* tidy */
    char *target; /* of a link; a hard one's is gone once it has been found */
    mode_t mode;
    uint64_t uid, gid, time, device, offset, size;
    Frame attributes;
    size_t order; /* from 1, and the same for all names of a file; 0 for a directory that is only implied */
    bool is_linked;
} Member;

struct Context {
    Build *build;
    int contents;
    uint64_t size, room;
    size_t index_bytes;
    bool keeps_owners;
    Member *members; /* by path */
    size_t count;
};

/* A part of a file, as libarchive's input. */
typedef struct {
    Build *build;
    int fd;
    uint64_t offset, end;
    char block[BLOCK_SIZE];
} Input;

DEFINE_AUTO(struct archive, archive_free)

static void member_free(Member *member)
{
    free(member->path);
    free(member->target);
    frame_free(&member->attributes);
}

void context_free(Context *context)
{
    for (size_t i = 0; i < context->count; i++)
        member_free(&context->members[i]);
    free(context->members);
    fd_close(&context->contents);
    free(context);
}

static int archive_failed(struct archive *archive, Error *err)
{
    const char *reason = archive_error_string(archive);

    return error_set(err, ERROR_INVALID, "the archive is damaged: %s", reason ? reason : "it ends too soon");
}

static la_ssize_t read_input(struct archive *archive, void *argument, const void **data)
{
    Input *input = argument;
    size_t size = MIN(input->end - input->offset, sizeof input->block);
    Error err;

    if (build_check(input->build, &err) < 0 || file_read_at(input->fd, input->block, size, input->offset, &err) < 0) {
        archive_set_error(archive, EIO, "%s", err.message);
        return -1;
    }
    input->offset += size;
    *data = input->block;
    return (la_ssize_t)size;
}

/* Takes the member. */
static int add_member(Context *context, Member member, Error *err)
{
    if ((context->count & (context->count - 1)) == 0)
        context->members = reallocate(context->members, 2 * context->count + 1, sizeof member);
    context->members[context->count++] = member;
    context->index_bytes += 2 * sizeof member + strlen(member.path) + (member.target ? strlen(member.target) : 0) +
                            member.attributes.fields.capacity;
    if (context->index_bytes > INDEX_BYTES_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the archive has too many files: leave some out (.dockerignore)");
    return strlen(member.path) < PATH_MAX ? 0 : error_set(err, ERROR_INVALID, "a name in the archive is too long");
}

/* Those that the member before had too are there already. */
static int imply_parents(Context *context, const char *path, Error *err)
{
    const char *before = context->count ? context->members[context->count - 1].path : "";

    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        int length = (int)(slash - path);

        if ((strncmp(before, path, (size_t)length) != 0 || (before[length] && before[length] != '/')) &&
            add_member(context, (Member){.path = text_printf("%.*s", length, path), .mode = S_IFDIR | 0755}, err) < 0)
            return -1;
    }
    return 0;
}

static int keep_contents(Context *context, struct archive *archive, Member *member, Error *err)
{
    char block[BLOCK_SIZE];

    for (la_ssize_t length; (length = archive_read_data(archive, block, sizeof block)) != 0;) {
        if (length < 0)
            return archive_failed(archive, err);
        if ((uint64_t)length > context->room - context->size)
            return error_set(err, ERROR_TOO_LARGE,
                             "the archive unpacks to more than the %ju MiB that there is room for",
                             (uintmax_t)(context->room / MIB));
        if (file_write_at(context->contents, (Bytes){block, (size_t)length}, context->size, err) < 0)
            return -1;
        context->size += (uint64_t)length;
        member->size += (uint64_t)length;
    }
    return 0;
}

static int read_member(Context *context, struct archive *archive, struct archive_entry *entry, Error *err)
{
    const char *original = archive_entry_hardlink(entry), *name = archive_entry_pathname(entry);
    AUTO(free) char *path = tidy_path(name ? name : "");
    const void *value;
    size_t size;

    if (imply_parents(context, path, err) < 0)
        return -1;

    Member member = {
        .path = TAKE(path),
        .target = original ? tidy_path(original) : text_duplicate(archive_entry_symlink(entry)),
        .mode = original ? S_IFREG : archive_entry_mode(entry),
        .uid = context->keeps_owners ? (uint32_t)archive_entry_uid(entry) : 0,
        .gid = context->keeps_owners ? (uint32_t)archive_entry_gid(entry) : 0,
        .time = (uint64_t)SECONDS(MIN(MAX(archive_entry_mtime(entry), 0), UINT32_MAX)),
        .device = archive_entry_rdev(entry),
        .offset = context->size,
        .order = context->count + 1,
    };

    for (archive_entry_xattr_reset(entry); archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;)
        attribute_put(&member.attributes, name, (Bytes){value, size});
    if (add_member(context, member, err) < 0)
        return -1;
    return S_ISREG(member.mode) ? keep_contents(context, archive, &context->members[context->count - 1], err) : 0;
}

static int compare_members(const void *one, const void *other)
{
    const Member *a = one, *b = other;
    int order = strcmp(a->path, b->path);

    return order ? order : (a->order > b->order) - (a->order < b->order);
}

/* The first whose path is not before this one. */
static Member *seek(const Context *context, const char *path)
{
    size_t low = 0;

    for (size_t high = context->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(context->members[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return context->members + low;
}

static Member *find(const Context *context, const char *path)
{
    Member *member = seek(context, path);

    return member < context->members + context->count && text_equal(member->path, path) ? member : NULL;
}

static int join_hard_link(const Context *context, Member *member, Error *err)
{
    Member *original = find(context, member->target), name = *member;

    if (!original || S_ISDIR(original->mode) || (S_ISREG(original->mode) && original->target))
        return error_set(err, ERROR_INVALID, "the archive is damaged: %.200s is a hard link to no file", member->path);
    original->is_linked = S_ISREG(original->mode);
    *member = *original;
    member->path = name.path;
    member->target = text_duplicate(original->target);
    member->attributes = name.attributes;
    member->attributes.fields.size = 0;
    buffer_append(&member->attributes.fields, original->attributes.fields.data, original->attributes.fields.size);
    free(name.target);
    return 0;
}

/* Of members with one name, the last counts. */
static int put_in_order(Context *context, Error *err)
{
    size_t kept = 0;

    qsort(context->members, context->count, sizeof *context->members, compare_members);
    for (size_t i = 0; i < context->count; i++) {
        if (i + 1 < context->count && text_equal(context->members[i].path, context->members[i + 1].path))
            member_free(&context->members[i]);
        else
            context->members[kept++] = context->members[i];
    }
    context->count = kept;
    for (Member *member = context->members; member < context->members + kept; member++) {
        if (S_ISREG(member->mode) && member->target && join_hard_link(context, member, err) < 0)
            return -1;
    }
    return 0;
}

static struct archive *open_archive(Input *input)
{
    struct archive *archive = archive_read_new();

    archive_read_support_format_tar(archive);
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_open(archive, input, NULL, read_input, NULL);
    return archive;
}

/* A warning is about a name that is not in the locale's encoding, and the name is there all the same. */
static bool is_header(int result)
{
    return result == ARCHIVE_OK || result == ARCHIVE_WARN;
}

static Context *read_all(Input *input, uint64_t room, bool keeps_owners, Error *err)
{
    AUTO(archive_free) struct archive *archive = open_archive(input);
    AUTO(context_free) Context *context = allocate(sizeof *context);
    struct archive_entry *entry;
    int result;

    *context = (Context){input->build, scratch_open(err), .room = room, .keeps_owners = keeps_owners};
    if (context->contents < 0 ||
        add_member(context, (Member){.path = text_duplicate(""), .mode = S_IFDIR | 0755}, err) < 0)
        return NULL;
    while (is_header(result = archive_read_next_header(archive, &entry))) {
        if (read_member(context, archive, entry, err) < 0)
            return NULL;
    }
    return (result == ARCHIVE_EOF ? put_in_order(context, err) : archive_failed(archive, err)) < 0 ? NULL
                                                                                                   : TAKE(context);
}

Context *context_read(Build *build, int fd, uint64_t room, Error *err)
{
    struct stat status;

    if (fstat(fd, &status) == 0)
        return read_all(&(Input){build, fd, .end = (uint64_t)status.st_size}, room, false, err);
    error_system(err, "measure the context");
    return NULL;
}

/* `sent` has the names under which the files that have several have gone so far. Null sends this one alone. */
static int add_entry(const Context *context, const Member *member, const char *name, json_t *sent, Parcel *parcel,
                     Error *err)
{
    AUTO_FRAME Frame frame = {.type = FRAME_ITEM};
    AUTO(free) char *key = text_printf("%zu", member->order);
    const char *original = member->is_linked ? json_get_text(sent, key) : NULL;
    uint64_t size = original ? 0 : member->size;
    AUTO(free) void *block = size ? reallocate(NULL, MIN(size, WIRE_DATA_MAX), 1) : NULL;

    if (member->is_linked && sent && !original)
        json_set(sent, key, json_string_nocheck(name));
    frame_put_text(&frame, FIELD_PATH, name);
    frame_put_number(&frame, FIELD_MODE, member->mode);
    frame_put_number(&frame, FIELD_UID, member->uid);
    frame_put_number(&frame, FIELD_GID, member->gid);
    frame_put_number(&frame, FIELD_TIME, member->time);
    frame_put_number(&frame, FIELD_SIZE, size);
    frame_put_number(&frame, FIELD_DEVICE, member->device);
    frame_put_number(&frame, FIELD_ALONE, !sent);
    frame_put_text(&frame, FIELD_TARGET, original ? original : member->target);
    buffer_append(&frame.fields, member->attributes.fields.data, member->attributes.fields.size);
    for (uint64_t done = 0; parcel_add(parcel, &frame, err) == 0; done += WIRE_DATA_MAX) {
        if (done >= size)
            return 0;

        size_t length = MIN(size - done, WIRE_DATA_MAX);

        if (file_read_at(context->contents, block, length, member->offset + done, err) < 0)
            return -1;
        frame_reset(&frame, FRAME_DATA);
        frame_put_bytes(&frame, FIELD_DATA, (Bytes){block, length});
    }
    return -1;
}

static int add_directory(const Context *context, const Member *directory, Parcel *parcel, Error *err)
{
    AUTO(free) char *prefix = text_printf("%s%s", directory->path, *directory->path ? "/" : "");
    AUTO(json_decref) json_t *sent = json_object();
    const char *name;

    if (add_entry(context, directory, ".", NULL, parcel, err) < 0)
        return -1;
    for (const Member *member = seek(context, prefix);
         member < context->members + context->count && (name = text_after(member->path, prefix)); member++) {
        if (*name && add_entry(context, member, name, sent, parcel, err) < 0)
            return -1;
    }
    return 0;
}

static bool is_archive(const Context *context, const Member *member)
{
    Input input = {context->build, context->contents, member->offset, .end = member->offset + member->size};
    AUTO(archive_free) struct archive *archive = open_archive(&input);
    struct archive_entry *entry;

    return is_header(archive_read_next_header(archive, &entry));
}

static int add_unpacked(const Context *context, const Member *member, Parcel *parcel, Error *err)
{
    Input input = {context->build, context->contents, member->offset, .end = member->offset + member->size};
    AUTO(context_free) Context *inner = read_all(&input, context->room, true, err);

    return inner ? add_directory(inner, inner->members, parcel, err) : error_wrap(err, "%.200s", member->path);
}

/* Follows every link on the way, as if the context were the root. */
static const Member *resolve(const Context *context, const char *path, int links_left)
{
    for (const char *end = strchrnul(path, '/');; end = strchrnul(end + 1, '/')) {
        AUTO(free) char *step = text_printf("%.*s", (int)(end - path), path);
        const Member *member = find(context, step);

        if (member && S_ISLNK(member->mode) && member->target) {
            AUTO(free)
            char *joined = text_printf("%s/../%s%s", *member->target == '/' ? "" : step, member->target, end);
            AUTO(free) char *next = tidy_path(joined);

            return links_left > 0 ? resolve(context, next, links_left - 1) : NULL;
        }
        if (!member || !*end)
            return member;
    }
}

static int add_named(const Context *context, const char *path, bool unpacks, Parcel *parcel, Error *err)
{
    const Member *member = resolve(context, path, LINKS_FOLLOWED_MAX);

    if (!member)
        return error_set(err, ERROR_INVALID, "\"%.300s\" is not in the build's context, or .dockerignore leaves it out",
                         path);
    if (S_ISDIR(member->mode))
        return add_directory(context, member, parcel, err);
    if (unpacks && S_ISREG(member->mode) && is_archive(context, member))
        return add_unpacked(context, member, parcel, err);
    return add_entry(context, member, basename(path), NULL, parcel, err);
}

/* A name that is there is taken as it is, even one like "[id].js". */
int context_choose(const Context *context, const char *pattern, bool unpacks, Parcel *parcel, Error *err)
{
    AUTO(free) char *tidy = tidy_path(pattern);
    const char *name = tidy + strcspn(tidy, "*?[");

    if (!*name || resolve(context, tidy, LINKS_FOLLOWED_MAX))
        return add_named(context, tidy, unpacks, parcel, err);
    while (name > tidy && name[-1] != '/')
        name--;

    AUTO(free) char *fixed = text_printf("%.*s", (int)(name - tidy) - (name > tidy), tidy);
    const Member *directory = resolve(context, fixed, LINKS_FOLLOWED_MAX);
    AUTO(free) char *prefix = directory ? text_printf("%s%s", directory->path, *directory->path ? "/" : "") : NULL;
    const char *rest;

    for (const Member *member = prefix ? seek(context, prefix) : NULL;
         member && member < context->members + context->count && (rest = text_after(member->path, prefix)); member++) {
        if (build_check(context->build, err) < 0 || (*rest && fnmatch(name, rest, FNM_PATHNAME) == 0 &&
                                                     add_named(context, member->path, unpacks, parcel, err) < 0))
            return -1;
    }
    return 0;
}
