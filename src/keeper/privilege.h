/* Giving up root, for good. */
#pragma once

#include "base/error.h"

/*
 * Takes `uid` as user and group, with no other group, no capability and no way to gain one. The real user id may be
 * another, which gives the right to signal that user's processes and no more. For a process with one thread.
 */
int privilege_drop(uid_t uid, uid_t real_uid, Error *err);

/* Refuses the system calls that open most of the kernel to attack, and that no VMM needs. After privilege_drop. */
int privilege_deny_system_calls(Error *err);

/* Closes every descriptor above standard error but these. */
void descriptors_close_except(const int *keep, size_t count);
