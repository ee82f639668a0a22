#include "guest/account.h"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/text.h"

enum {
    ENTRY_MAX = 32 * 1024,
    ID_NUMBER_MAX = INT32_MAX,
};

static int find_user(const char *user, Account *account, Error *err)
{
    char strings[ENTRY_MAX];
    struct passwd entry, *found = NULL;
    uint64_t uid = 0;
    bool is_number = text_equal(user, "root") || text_to_number(user, ID_NUMBER_MAX, &uid);

    if (is_number)
        getpwuid_r((uid_t)uid, &entry, strings, sizeof strings, &found);
    else
        getpwnam_r(user, &entry, strings, sizeof strings, &found);
    if (!found && !is_number) {
        error_set(err, ERROR_INVALID, "the sandbox has no user \"%s\"", user);
        err->errnum = WIRE_NO_USER;
        return -1;
    }

    /* Images run as numbers that have no entry, and some have no /etc/passwd at all. */
    *account = (Account){.uid = found ? entry.pw_uid : (uid_t)uid, .gid = found ? entry.pw_gid : (gid_t)uid};
    TEXT_COPY(account->name, found ? entry.pw_name : user);
    TEXT_COPY(account->home, found && entry.pw_dir[0] == '/' ? entry.pw_dir : "/");
    TEXT_COPY(account->shell, found && entry.pw_shell[0] ? entry.pw_shell : "/bin/sh");
    return 0;
}

static int find_group(const char *group, gid_t *gid, Error *err)
{
    char strings[ENTRY_MAX];
    struct group entry, *found = NULL;
    uint64_t number;

    if (text_to_number(group, ID_NUMBER_MAX, &number)) {
        *gid = (gid_t)number;
        return 0;
    }
    getgrnam_r(group, &entry, strings, sizeof strings, &found);
    if (!found)
        return error_set(err, ERROR_INVALID, "the sandbox has no group \"%s\"", group);
    *gid = entry.gr_gid;
    return 0;
}

int account_find(const char *user, Account *account, Error *err)
{
    AUTO(free) char *name = text_duplicate(user ? user : "root");
    char *colon = strchr(name, ':');

    if (colon)
        *colon = '\0';
    if (find_user(name, account, err) < 0 || (colon && find_group(colon + 1, &account->gid, err) < 0))
        return -1;
    account->groups[0] = account->gid;
    account->group_count = ACCOUNT_GROUPS_MAX;
    if (getgrouplist(account->name, account->gid, account->groups, &account->group_count) < 0)
        account->group_count = account->group_count > ACCOUNT_GROUPS_MAX ? ACCOUNT_GROUPS_MAX : 1;
    return 0;
}

char *account_resolve(const Account *account, const char *path)
{
    AUTO(free) char *joined = NULL;
    Buffer clean = {0};
    char *position;

    if (text_equal(path, "~") || text_after(path, "~/"))
        joined = text_printf("%s/%s", account->home, path + 1);
    else
        joined = text_printf("%s/%s", path[0] == '/' ? "" : account->home, path);

    /* ".." stays, because what it means depends on the links before it. */
    for (char *part = strtok_r(joined, "/", &position); part; part = strtok_r(NULL, "/", &position)) {
        if (!text_equal(part, "."))
            buffer_printf(&clean, "/%s", part);
    }
    if (clean.size == 0)
        buffer_append_text(&clean, "/");
    return buffer_text(&clean);
}

/* A thread loses these when it becomes another user of files. */
static int regain_capabilities(Error *err)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capget, &header, sets) < 0)
        return error_system(err, "read the capabilities");
    FOR_EACH (set, sets)
        set->effective = set->permitted;
    return syscall(SYS_capset, &header, sets) < 0 ? error_system(err, "keep root's rights") : 0;
}

char *account_enter(const Request *request, Account *account, Error *err)
{
    const char *path = frame_text(&request->frame, FIELD_PATH);

    if (account_find(frame_text(&request->frame, FIELD_USER), account, err) < 0)
        return NULL;
    /* The C library's setgroups would change every thread. */
    if (syscall(SYS_setgroups, account->group_count, account->groups) < 0) {
        error_system(err, "act as %s", account->name);
        return NULL;
    }
    setfsgid(account->gid);
    setfsuid(account->uid);
    if (frame_number(&request->frame, FIELD_PRIVILEGED) && regain_capabilities(err) < 0)
        return NULL;
    return account_resolve(account, path ? path : "~");
}
