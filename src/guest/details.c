#include "guest/details.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <sys/xattr.h>

#include "base/text.h"

/* Metadata is kept in extended attributes, under the name that programs written for E2B look for. */
#define METADATA_PREFIX "user.e2b."

enum {
    ACCOUNT_ENTRY_MAX = 32 * 1024,
    NAMES_MAX = 16 * 1024,
    VALUE_MAX = 4096,
    METADATA_MAX = 16 * 1024, /* that is reported of one file */
    NAME_LIFETIME = 1000,
};

/* The last name that was looked up. A directory's files mostly have one owner, and each lookup reads a file. */
typedef struct {
    unsigned id;
    int64_t expires_at;
    char name[256];
} KnownName;

static const char *name_of(unsigned id, bool is_group)
{
    static _Thread_local KnownName known[2];
    KnownName *last = &known[is_group];
    char strings[ACCOUNT_ENTRY_MAX];
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;

    if (last->id == id && clock_monotonic() < last->expires_at)
        return last->name;
    *last = (KnownName){.id = id, .expires_at = clock_monotonic() + NAME_LIFETIME};
    if (is_group)
        getgrgid_r(id, &group, strings, sizeof strings, &found_group);
    else
        getpwuid_r(id, &user, strings, sizeof strings, &found_user);
    if (found_user || found_group)
        TEXT_COPY(last->name, found_user ? user.pw_name : group.gr_name);
    else
        TEXT_FORMAT(last->name, "%u", id);
    return last->name;
}

static void describe_metadata(const char *path, Frame *frame)
{
    char names[NAMES_MAX], value[VALUE_MAX];
    ssize_t size = listxattr(path, names, sizeof names);
    size_t limit = frame->fields.size + METADATA_MAX;

    for (const char *name = names; name < names + MAX(size, 0) && frame->fields.size < limit;
         name += strlen(name) + 1) {
        const char *key = text_after(name, METADATA_PREFIX);
        ssize_t length = key && !strchr(key, '=') ? getxattr(path, name, value, sizeof value) : -1;
        AUTO(free) char *pair = length < 0 ? NULL : text_printf("%s=%.*s", key, (int)length, value);

        frame_put_text(frame, FIELD_METADATA, pair);
    }
}

void details_describe(const char *path, const struct stat *status, Frame *frame)
{
    AUTO(free) char *real_path = S_ISLNK(status->st_mode) ? realpath(path, NULL) : NULL;
    struct stat reached;

    frame_put_text(frame, FIELD_OWNER, name_of(status->st_uid, false));
    frame_put_text(frame, FIELD_GROUP, name_of(status->st_gid, true));
    frame_put_text(frame, FIELD_REAL_PATH, real_path);
    if (real_path && stat(path, &reached) == 0)
        frame_put_number(frame, FIELD_REAL_MODE, reached.st_mode);
    describe_metadata(path, frame);
}

int details_replace_metadata(int fd, const Frame *request, Error *err)
{
    char names[NAMES_MAX];
    ssize_t size = flistxattr(fd, names, sizeof names);
    const char *pair;

    for (const char *name = names; name < names + MAX(size, 0); name += strlen(name) + 1) {
        if (text_after(name, METADATA_PREFIX) && fremovexattr(fd, name) < 0)
            return error_system(err, "remove the old metadata");
    }
    for (size_t position = 0; (pair = frame_next_text(request, FIELD_METADATA, &position));) {
        const char *equals = strchr(pair, '=');
        AUTO(free) char *name = equals ? text_printf(METADATA_PREFIX "%.*s", (int)(equals - pair), pair) : NULL;

        if (name && fsetxattr(fd, name, equals + 1, strlen(equals + 1), 0) < 0)
            return error_system(err, "set the metadata");
    }
    return 0;
}
