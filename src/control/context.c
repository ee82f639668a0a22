#include "control/context.h"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "control/internal.h"
#include "control/uploads.h"
#include "dockerfile/paths.h"
#include "node/unpack.h"
#include "wire/attribute.h"

enum {
    INDEX_BYTES_MAX = 128 * 1024 * 1024, /* of the memory that one archive's members take */
    TEXT_COST_MIN = 256,
    LINKS_FOLLOWED_MAX = 40,
    ATTRIBUTES_BYTES_MAX = 256 * 1024, /* of one file, as a frame has them */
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
    bool keeps_owners, is_empty;
    Member *members; /* by path */
    size_t count;
};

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

static int charge(Context *context, size_t bytes, Error *err)
{
    context->index_bytes += bytes;
    if (context->index_bytes > INDEX_BYTES_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the archive has too many files: leave some out (.dockerignore)");
    return 0;
}

static size_t size_of_text(const char *text)
{
    return text ? MAX(2 * strlen(text), TEXT_COST_MIN) : 0;
}

/* Takes the member. */
static int add_member(Context *context, Member member, Error *err)
{
    if ((context->count & (context->count - 1)) == 0)
        context->members = reallocate(context->members, 2 * context->count + 1, sizeof member);
    context->members[context->count++] = member;
    return charge(context, sizeof member + size_of_text(member.path) + size_of_text(member.target), err);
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

static int add_attribute(Context *context, const char *name, Bytes value, Error *err)
{
    Frame *attributes = &context->members[context->count - 1].attributes;
    size_t before = attributes->fields.capacity;

    attribute_put(attributes, name, value);
    if (attributes->fields.size > ATTRIBUTES_BYTES_MAX)
        return error_set(err, ERROR_INVALID, "a file in the archive has too many attributes");
    return charge(context, attributes->fields.capacity - before, err);
}

static int add_item(Context *context, const FlatItem *item, const char *name, const char *target, Error *err)
{
    AUTO(free) char *path = tidy_path(name);
    bool is_hard_link = item->type == FLAT_HARD_LINK;

    if (item->size > context->room - context->size)
        return error_set(err, ERROR_PROTOCOL, "the unpacker wrote more than it may");
    if (imply_parents(context, path, err) < 0)
        return -1;

    Member member = {
        .path = TAKE(path),
        .target = is_hard_link ? tidy_path(target) : text_duplicate(S_ISLNK(item->mode) ? target : NULL),
        .mode = is_hard_link ? S_IFREG : item->mode,
        .uid = context->keeps_owners ? item->uid : 0,
        .gid = context->keeps_owners ? item->gid : 0,
        .time = (uint64_t)SECONDS(MIN(item->time, UINT32_MAX)),
        .device = item->device,
        .offset = context->size,
        .size = item->size,
        .order = context->count + 1,
    };

    context->size += item->size;
    return add_member(context, member, err);
}

/* What the unpacker wrote is as hostile as what it read. */
static int read_index(Context *context, int index, Error *err)
{
    AUTO(free) char *name = allocate(FLAT_TEXT_MAX + 1);
    AUTO(free) char *value = allocate(FLAT_VALUE_MAX + 1);
    uint64_t size = (uint64_t)lseek(index, 0, SEEK_END);
    FlatItem item;

    for (uint64_t at = 0; at < MIN(size, FLAT_INDEX_MAX); at += sizeof item + item.name_size + item.value_size) {
        if (build_check(context->build, err) < 0 || file_read_at(index, &item, sizeof item, at, err) < 0)
            return -1;
        if (item.name_size > FLAT_TEXT_MAX ||
            item.value_size > (item.type == FLAT_ATTRIBUTE ? FLAT_VALUE_MAX : FLAT_TEXT_MAX))
            return error_set(err, ERROR_PROTOCOL, "the unpacker wrote a malformed index");
        if (file_read_at(index, name, item.name_size, at + sizeof item, err) < 0 ||
            file_read_at(index, value, item.value_size, at + sizeof item + item.name_size, err) < 0)
            return -1;
        name[item.name_size] = value[item.value_size] = '\0';
        if ((item.type == FLAT_ATTRIBUTE ? add_attribute(context, name, (Bytes){value, item.value_size}, err)
                                         : add_item(context, &item, name, value, err)) < 0)
            return -1;
    }
    context->is_empty = size == 0;
    return 0;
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

static int join_hard_link(Context *context, Member *member, Error *err)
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
    return charge(context, member->attributes.fields.capacity + size_of_text(member->target), err);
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

static int flatten(Context *context, int fd, const FlatRequest *request, int index, Error *err)
{
    Progress progress = build_as_progress(context->build);
    AUTO_UNPACK Unpack unpack = {0};

    if (unpack_open(build_caller(context->build)->control->node, MAX(request->room, FLAT_INDEX_MAX), &progress, &unpack,
                    err) < 0)
        return -1;
    return unpack_flat(&unpack, fd, request, index, context->contents, err);
}

static Context *read_all(Build *build, int fd, const FlatRequest *request, bool keeps_owners, Error *err)
{
    AUTO(context_free) Context *context = allocate(sizeof *context);
    AUTO_FD int index = scratch_open(err);

    *context = (Context){build, scratch_open(err), .room = request->room, .keeps_owners = keeps_owners};
    if (index < 0 || context->contents < 0 || flatten(context, fd, request, index, err) < 0 ||
        add_member(context, (Member){.path = text_duplicate(""), .mode = S_IFDIR | 0755}, err) < 0 ||
        read_index(context, index, err) < 0 || put_in_order(context, err) < 0)
        return NULL;
    return TAKE(context);
}

Context *context_read(Build *build, int fd, uint64_t room, Error *err)
{
    return read_all(build, fd, &(FlatRequest){.size = (uint64_t)lseek(fd, 0, SEEK_END), .room = room}, false, err);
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

static int add_unpacked(const Context *context, const Member *member, const char *name, Parcel *parcel, Error *err)
{
    FlatRequest request = {member->offset, member->size, context->room - context->size, .may_be_other = true};
    AUTO(context_free) Context *inner = read_all(context->build, context->contents, &request, true, err);

    if (!inner)
        return error_wrap(err, "%.200s", member->path);
    return inner->is_empty ? add_entry(context, member, name, NULL, parcel, err)
                           : add_directory(inner, inner->members, parcel, err);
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
    if (unpacks && S_ISREG(member->mode))
        return add_unpacked(context, member, basename(path), parcel, err);
    return add_entry(context, member, basename(path), NULL, parcel, err);
}

/* A link that leads nowhere in the context, and that only a pattern has chosen, is copied as the link that it is. */
static int add_match(const Context *context, const Member *member, bool unpacks, Parcel *parcel, Error *err)
{
    if (!resolve(context, member->path, LINKS_FOLLOWED_MAX))
        return add_entry(context, member, basename(member->path), NULL, parcel, err);
    return add_named(context, member->path, unpacks, parcel, err);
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
        if (build_check(context->build, err) < 0 ||
            (*rest && fnmatch(name, rest, FNM_PATHNAME) == 0 && add_match(context, member, unpacks, parcel, err) < 0))
            return -1;
    }
    return 0;
}
