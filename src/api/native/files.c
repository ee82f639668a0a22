#include "control/files.h"

#include <sys/stat.h>

#include "api/native/handlers.h"
#include "base/fields.h"

enum {
    DEPTH_MAX = 64,
};

int read_target(Request *request, const char *path_name, FileTarget *target, Error *err)
{
    *target = (FileTarget){.caller = &request->caller, .sandbox = request_sandbox(request)};
    if (path_name && field_required_text(request->body, path_name, &target->path, err) < 0)
        return -1;
    return field_text(request->body, "user", &target->user, err);
}

const char *file_type_name(int64_t mode)
{
    return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "directory" : S_ISLNK(mode) ? "symlink" : "other";
}

static void collect_entry(void *entries, const FileEntry *entry)
{
    mode_t mode = (mode_t)entry->mode;
    const char *name = strrchr(entry->path, '/') + 1;
    json_t *json = json_object();

    json_set(json, "path", json_text(entry->path));
    json_set(json, "name", json_text(*name ? name : "/"));
    json_set(json, "file_type", json_text(file_type_name(mode)));
    json_set(json, "size_bytes", json_integer(entry->size));
    json_set(json, "mode", json_integer(mode & ALLPERMS));
    json_set(json, "modified_at", json_text(time_format(entry->modified_at).text));
    json_set(json, "owner_uid", json_integer(entry->uid));
    json_set(json, "owner_gid", json_integer(entry->gid));
    json_set(json, "symlink_target", json_text(entry->link_target));
    json_set(json, "link_count", json_integer(entry->links));
    json_array_append_new(entries, json);
}

int stat_file(Request *request, Error *err)
{
    AUTO(json_decref) json_t *entries = json_array();
    FileTarget target;

    if (read_target(request, "path", &target, err) < 0 || file_stat(&target, collect_entry, entries, err) < 0)
        return -1;
    return reply_json(request, 200, json_pack("{sO}", "entry", json_array_get(entries, 0)), err);
}

int list_files(Request *request, Error *err)
{
    AUTO(json_decref) json_t *entries = json_array();
    FileTarget target;
    int64_t depth = 1;

    if (read_target(request, "path", &target, err) < 0 ||
        field_number(request->body, "depth", 0, UINT32_MAX, &depth, err) < 0 ||
        file_list(&target, MIN(depth, DEPTH_MAX), collect_entry, entries, err) < 0)
        return -1;
    return reply_json(request, 200, json_pack("{sO}", "entries", entries), err);
}

int make_directory(Request *request, Error *err)
{
    FileTarget target;
    bool parents = true;

    if (read_target(request, "path", &target, err) < 0 || field_flag(request->body, "parents", &parents, err) < 0 ||
        file_mkdir(&target, parents, err) < 0)
        return -1;
    return reply_ok(request, err);
}

int remove_file(Request *request, Error *err)
{
    FileTarget target;
    bool recursive = false;

    if (read_target(request, "path", &target, err) < 0 || field_flag(request->body, "recursive", &recursive, err) < 0 ||
        file_remove(&target, recursive, err) < 0)
        return -1;
    return reply_ok(request, err);
}

int rename_file(Request *request, Error *err)
{
    FileTarget target;
    const char *new_path = NULL;

    if (read_target(request, "old_path", &target, err) < 0 ||
        field_required_text(request->body, "new_path", &new_path, err) < 0 ||
        file_rename(&target, new_path, &request->key, err) < 0)
        return -1;
    return reply_ok(request, err);
}
