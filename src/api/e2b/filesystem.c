/* The service filesystem.Filesystem, but for its watches. The user chooses the home and the owner, not the rights. */
#include <sys/stat.h>

#include "api/e2b/handlers.h"
#include "base/fields.h"
#include "base/text.h"

enum {
    DEPTH_MAX = 64,
};

FileTarget e2b_file_target(const E2bRequest *request, const char *path)
{
    return (FileTarget){&request->caller, request->sandbox.text, path && *path ? path : NULL, request->user, true};
}

int e2b_read_target(const E2bRequest *request, FileTarget *target, Error *err)
{
    const char *path = NULL;
    int found = field_text(request->body, "path", &path, err);

    *target = e2b_file_target(request, path);
    return found;
}

/* Without its "..", which is how the clients expect to be told of it. */
static char *shown_path(const char *path)
{
    AUTO(free) char *copy = text_duplicate(path);
    Buffer shown = {0};
    char *position;

    for (const char *part = strtok_r(copy, "/", &position); part; part = strtok_r(NULL, "/", &position)) {
        if (!text_equal(part, ".."))
            buffer_printf(&shown, "/%s", part);
        else if (shown.size > 0)
            shown.size = (size_t)((char *)memrchr(shown.data, '/', shown.size) - shown.data);
    }
    if (shown.size == 0)
        buffer_append_text(&shown, "/");
    return buffer_text(&shown);
}

json_t *e2b_file_json(const char *path, json_t *metadata)
{
    AUTO(free) char *shown = shown_path(path);
    const char *name = strrchr(shown, '/') + 1;

    return json_pack("{so so sO*}", "name", json_text(*name ? name : "/"), "path", json_text(shown), "metadata",
                     json_object_size(metadata) ? metadata : NULL);
}

/* As Go prints a file's mode. */
static json_t *permissions_json(mode_t mode)
{
    const struct {
        bool is_set;
        char letter;
    } marks[] = {{S_ISDIR(mode), 'd'},  {S_ISLNK(mode), 'L'},  {S_ISBLK(mode) || S_ISCHR(mode), 'D'},
                 {S_ISFIFO(mode), 'p'}, {S_ISSOCK(mode), 'S'}, {mode & S_ISUID, 'u'},
                 {mode & S_ISGID, 'g'}, {S_ISCHR(mode), 'c'},  {mode & S_ISVTX, 't'}};
    char text[32] = "-";
    size_t size = 0;

    FOR_EACH (mark, marks) {
        if (mark->is_set)
            text[size++] = mark->letter;
    }
    size = MAX(size, 1);
    for (int bit = 0; bit < 9; bit++)
        text[size++] = mode & (S_IRUSR >> bit) ? "rwx"[bit % 3] : '-';
    return json_stringn(text, size);
}

/* A link has the type and the mode of what it leads to. A time must be one that protobuf can hold. */
json_t *e2b_entry_json(const FileEntry *entry)
{
    static const int64_t latest = SECONDS(253402300799);
    AUTO(json_decref) json_t *metadata = file_entry_metadata(entry);
    json_t *json = e2b_file_json(entry->path, metadata);
    bool is_link = S_ISLNK(entry->mode);
    mode_t reached = (mode_t)(is_link ? entry->real_mode : entry->mode);

    if (S_ISREG(reached) || S_ISDIR(reached) || is_link)
        json_set(json, "type",
                 json_text(S_ISREG(reached)   ? "FILE_TYPE_FILE"
                           : S_ISDIR(reached) ? "FILE_TYPE_DIRECTORY"
                                              : "FILE_TYPE_SYMLINK"));
    json_set(json, "size", json_sprintf("%jd", (intmax_t)entry->size));
    json_set(json, "mode", json_integer(reached & ACCESSPERMS));
    json_set(json, "permissions", permissions_json((mode_t)entry->mode));
    json_set(json, "owner", json_text(entry->owner ? entry->owner : ""));
    json_set(json, "group", json_text(entry->group ? entry->group : ""));
    json_set(json, "modifiedTime", json_text(time_format(MIN(entry->modified_at, latest)).text));
    if (is_link) {
        json_set(json, "isSymlink", json_true());
        json_set(json, "symlinkTarget", json_text(entry->real_path ? entry->real_path : entry->link_target));
    }
    return json;
}

static void collect_entry(void *entries, const FileEntry *entry)
{
    json_array_append_new(entries, e2b_entry_json(entry));
}

static json_t *describe(const FileTarget *target, Error *err)
{
    AUTO(json_decref) json_t *entries = json_array();

    if (file_stat(target, collect_entry, entries, err) == 0)
        return json_incref(json_array_get(entries, 0));
    if (err->errnum == ENOTDIR)
        error_as(err, ERROR_NOT_FOUND);
    return NULL;
}

static int reply_entry(E2bRequest *request, const FileTarget *target, Error *err)
{
    json_t *entry = describe(target, err);

    return entry ? e2b_reply(request, 200, json_pack("{so}", "entry", entry), err) : -1;
}

int e2b_stat_file(E2bRequest *request, Error *err)
{
    FileTarget target;

    return e2b_read_target(request, &target, err) < 0 ? -1 : reply_entry(request, &target, err);
}

int e2b_list_directory(E2bRequest *request, Error *err)
{
    AUTO(json_decref) json_t *entries = json_array();
    FileTarget target;
    int64_t depth = 1;

    if (e2b_read_target(request, &target, err) < 0 ||
        field_number(request->body, "depth", 0, UINT32_MAX, &depth, err) < 0 ||
        file_list(&target, MIN(depth, DEPTH_MAX), collect_entry, entries, err) < 0)
        return -1;
    return e2b_reply(request, 200, json_pack("{sO}", "entries", entries), err);
}

int e2b_make_directory(E2bRequest *request, Error *err)
{
    FileTarget target;

    if (e2b_read_target(request, &target, err) < 0)
        return -1;

    AUTO(json_decref) json_t *existing = describe(&target, err);
    const char *path = json_get_text(existing, "path");

    if (text_equal(json_get_text(existing, "type"), "FILE_TYPE_DIRECTORY")) {
        error_set(err, ERROR_CONFLICT, "directory already exists: %s", path);
        return e2b_with_code(err, "already_exists");
    }
    if (existing)
        return error_set(err, ERROR_INVALID, "path already exists but it is not a directory: %s", path);
    if (err->kind != ERROR_NOT_FOUND || file_mkdir(&target, true, err) < 0)
        return -1;
    return reply_entry(request, &target, err);
}

/* A path that is left out is never taken for the working directory here. */
int e2b_remove_file(E2bRequest *request, Error *err)
{
    FileTarget target;

    if (e2b_read_target(request, &target, err) < 0 || check_path(target.path ? target.path : "", "path", err) < 0 ||
        file_remove(&target, true, err) < 0)
        return -1;
    return e2b_reply(request, 200, json_object(), err);
}

/* Directories are made for the destination only if the source is there. */
static int move_with_parents(const FileTarget *source, const char *destination, Error *err)
{
    const char *slash = strrchr(destination, '/');

    if (file_rename(source, destination, NULL, err) == 0)
        return 0;
    if (err->errnum != ENOENT || !slash || slash == destination)
        return -1;

    AUTO(json_decref) json_t *existing = describe(source, err);
    AUTO(free) char *directory = text_printf("%.*s", (int)(slash - destination), destination);
    FileTarget parent = *source;

    parent.path = directory;
    return !existing || file_mkdir(&parent, true, err) < 0 ? -1 : file_rename(source, destination, NULL, err);
}

int e2b_move_file(E2bRequest *request, Error *err)
{
    const char *from = "", *to = "";

    if (field_text(request->body, "source", &from, err) < 0 || field_text(request->body, "destination", &to, err) < 0 ||
        check_path(from, "source", err) < 0 || check_path(to, "destination", err) < 0)
        return -1;

    FileTarget source = e2b_file_target(request, from), destination = e2b_file_target(request, to);

    return move_with_parents(&source, to, err) < 0 ? -1 : reply_entry(request, &destination, err);
}
