#include "keeper/privilege.h"

#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int privilege_drop(uid_t uid, uid_t real_uid, Error *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++) {
        if (prctl(PR_CAPBSET_DROP, capability) < 0)
            return error_system(err, "drop capability %d", capability);
    }
    /* Changing user clears the other sets, but not the inheritable one. */
    if (setgroups(0, NULL) < 0 || setresgid(uid, uid, uid) < 0 || setresuid(real_uid, uid, uid) < 0 ||
        syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_system(err, "become user %u", uid);
    return 0;
}

int privilege_deny_system_calls(Error *err)
{
    /* clone3 hides its flags from a filter. Told that it does not exist, the C library uses clone. */
    static const int denied[] = {
        SCMP_SYS(clone3),      SCMP_SYS(unshare),          SCMP_SYS(setns),
        SCMP_SYS(ptrace),      SCMP_SYS(process_vm_readv), SCMP_SYS(process_vm_writev),
        SCMP_SYS(bpf),         SCMP_SYS(perf_event_open),  SCMP_SYS(io_uring_setup),
        SCMP_SYS(userfaultfd), SCMP_SYS(keyctl),           SCMP_SYS(add_key),
        SCMP_SYS(request_key), SCMP_SYS(syslog),
    };
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int result = filter ? seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(clone), 1,
                                           SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER))
                        : -ENOMEM;

    /* A network namespace does not confine every family: vsock reaches the host's own hypervisor. */
    if (result == 0)
        result =
            seccomp_rule_add(filter, SCMP_ACT_ERRNO(EAFNOSUPPORT), SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_GT, AF_INET));
    for (size_t i = 0; result == 0 && i < ARRAY_LEN(denied); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), denied[i], 0);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return result < 0 ? error_errnum(err, -result, "load a seccomp filter") : 0;
}

void descriptors_close_except(const int *keep, size_t count)
{
    for (unsigned first = STDERR_FILENO + 1;;) {
        unsigned kept = ~0U;

        for (size_t i = 0; i < count; i++) {
            if (keep[i] >= (int)first)
                kept = MIN(kept, (unsigned)keep[i]);
        }
        if (kept > first)
            close_range(first, kept - 1, 0);
        if (kept == ~0U)
            return;
        first = kept + 1;
    }
}
