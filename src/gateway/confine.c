#include "gateway/confine.h"

#include <linux/landlock.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Newer than the headers that Berth builds with. */
typedef struct {
    uint64_t files, network, scopes;
} Restrictions;

/* What each version of Landlock added. Nothing is granted back: no file, no listening port, no other process. */
static const struct {
    long version;
    Restrictions added;
} LANDLOCK[] = {
    {1, {.files = (1 << 13) - 1}},
    {2, {.files = 1 << 13}}, /* moving between directories */
    {3, {.files = 1 << 14}}, /* truncating */
    {4, {.network = 1}},     /* binding TCP */
    {5, {.files = 1 << 15}}, /* ioctl on devices */
    {6, {.scopes = 3}},      /* abstract Unix sockets and signals */
};

static const int ALLOWED[] = {
    SCMP_SYS(read),
    SCMP_SYS(write),
    SCMP_SYS(writev),
    SCMP_SYS(pread64),
    SCMP_SYS(lseek),
    SCMP_SYS(close),
    SCMP_SYS(poll),
    SCMP_SYS(ppoll),
    SCMP_SYS(eventfd2),

    SCMP_SYS(accept4),
    SCMP_SYS(connect),
    SCMP_SYS(shutdown),
    SCMP_SYS(sendto),
    SCMP_SYS(sendmsg),
    SCMP_SYS(recvfrom),
    SCMP_SYS(recvmsg),
    SCMP_SYS(getsockname),
    SCMP_SYS(getsockopt),
    SCMP_SYS(setsockopt),
    SCMP_SYS(brk),
    SCMP_SYS(munmap),
    SCMP_SYS(mremap),
    SCMP_SYS(madvise),
    SCMP_SYS(futex),
    SCMP_SYS(rseq),
    SCMP_SYS(set_robust_list),
    SCMP_SYS(sched_yield),
    SCMP_SYS(sched_getaffinity),
    SCMP_SYS(rt_sigaction),
    SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(rt_sigreturn),
    SCMP_SYS(sigaltstack),
    SCMP_SYS(getpid),
    SCMP_SYS(gettid),
    SCMP_SYS(getrandom),
    SCMP_SYS(clock_gettime),
    SCMP_SYS(gettimeofday),
    SCMP_SYS(time),
    SCMP_SYS(restart_syscall),
    SCMP_SYS(exit),
    SCMP_SYS(exit_group),
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    SCMP_SYS(prlimit64),
    SCMP_SYS(nanosleep),
#endif
};

/* Calls that are allowed if one argument, masked, has one value. */
static const struct {
    int call;
    unsigned argument;
    uint64_t mask, value;
} ALLOWED_WITH[] = {
    {SCMP_SYS(clone), 0, CLONE_THREAD | CLONE_NEWUSER, CLONE_THREAD},
    {SCMP_SYS(mmap), 2, PROT_EXEC, 0},
    {SCMP_SYS(mprotect), 2, PROT_EXEC, 0},
    {SCMP_SYS(ioctl), 1, UINT32_MAX, SIOCOUTQ},
};

static int restrict_by_landlock(Error *err)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    Restrictions all = {0};

    /* The root is empty, and the filter leaves no way to open a file either. */
    if (version < 0)
        return 0;
    FOR_EACH (step, LANDLOCK) {
        if (step->version <= version)
            all = (Restrictions){all.files | step->added.files, all.network | step->added.network,
                                 all.scopes | step->added.scopes};
    }

    AUTO_FD int ruleset = (int)syscall(SYS_landlock_create_ruleset, &all, sizeof all, 0);

    if (ruleset < 0 || syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return error_system(err, "restrict the gateway by Landlock");
    return 0;
}

static int allow_sockets(scmp_filter_ctx filter)
{
    static const struct {
        uint64_t family, type;
    } kinds[] = {{AF_INET, SOCK_STREAM}, {AF_INET, SOCK_DGRAM}, {AF_INET6, SOCK_STREAM}, {AF_INET6, SOCK_DGRAM}};
    int result = 0;

    for (size_t i = 0; result == 0 && i < ARRAY_LEN(kinds); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3, SCMP_A0(SCMP_CMP_EQ, kinds[i].family),
                                  SCMP_A1(SCMP_CMP_EQ, kinds[i].type | SOCK_NONBLOCK), SCMP_A2(SCMP_CMP_EQ, 0));
    return result;
}

/* The rest are said not to exist. Libraries then take an older way, which a kill would not let them. */
static int filter_system_calls(Error *err)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int result = filter ? allow_sockets(filter) : -ENOMEM;

    for (size_t i = 0; result == 0 && i < ARRAY_LEN(ALLOWED); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, ALLOWED[i], 0);
    for (size_t i = 0; result == 0 && i < ARRAY_LEN(ALLOWED_WITH); i++)
        result = seccomp_rule_add(
            filter, SCMP_ACT_ALLOW, ALLOWED_WITH[i].call, 1,
            SCMP_CMP(ALLOWED_WITH[i].argument, SCMP_CMP_MASKED_EQ, ALLOWED_WITH[i].mask, ALLOWED_WITH[i].value));
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return result < 0 ? error_errnum(err, -result, "load the gateway's seccomp filter") : 0;
}

int confine(Error *err)
{
    return restrict_by_landlock(err) < 0 ? -1 : filter_system_calls(err);
}
