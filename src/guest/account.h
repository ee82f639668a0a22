/* The guest's users, as its /etc/passwd and /etc/group have them at the time of each request. */
#pragma once

#include <limits.h>

#include "guest/server.h"

enum {
    ACCOUNT_GROUPS_MAX = 128,
};

typedef struct {
    char name[256];
    char home[PATH_MAX];
    char shell[256];
    uid_t uid;
    gid_t gid;
    gid_t groups[ACCOUNT_GROUPS_MAX];
    int group_count;
} Account;

/* Takes USER or USER:GROUP, each a name or a number. Null is root. */
int account_find(const char *user, Account *account, Error *err);

/* An absolute form of the path: "~" and relative paths start at the account's home. The caller frees it. */
char *account_resolve(const Account *account, const char *path);

/*
 * From here on the calling thread reaches files with the rights of the request's user. Gives the request's path,
 * resolved, which the caller frees.
 */
char *account_enter(const Request *request, Account *account, Error *err);
