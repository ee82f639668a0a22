#include "keeper/home.h"

#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "keeper/cgroup.h"

/* Those that have our limits, and the one by which systemd knows its services. */
static const char *const HIERARCHIES[HOME_HIERARCHIES_MAX] = {"memory", "pids", "cpu", "systemd"};

/* Beside version 1 it has no controllers, and so a cgroup there may have processes of its own. */
static int open_unified(Home *home, const char *path, Error *err)
{
    bool is_alone = file_exists(AT_FDCWD, CGROUP_ROOT "/cgroup.controllers");
    AUTO(free)
    char *place = text_printf(is_alone ? CGROUP_ROOT "%s/" CGROUP_HOST_LEAF : CGROUP_ROOT "/unified%s", path);

    if (!is_alone && !file_exists(AT_FDCWD, place))
        return 0;
    if (directory_make(AT_FDCWD, place, 0755, err) < 0 || (home->unified = directory_open(AT_FDCWD, place, err)) < 0)
        return -1;
    home->has_unified = true;
    return 0;
}

int home_open(Home *home, const char *path, Error *err)
{
    FOR_EACH (hierarchy, HIERARCHIES) {
        AUTO(free) char *tasks = text_printf(CGROUP_ROOT "/%s%s/tasks", *hierarchy, path);
        int fd = file_open(AT_FDCWD, tasks, O_WRONLY, 0, err);

        if (fd >= 0)
            home->tasks[home->count++] = fd;
        else if (err->errnum != ENOENT)
            return -1;
    }
    return open_unified(home, path, err);
}

void home_close(Home *home)
{
    while (home->count > 0)
        fd_close(&home->tasks[--home->count]);
    if (home->has_unified)
        fd_close(&home->unified);
}

/* Neither way takes the lock that is global to the kernel, as moving a process would. */
pid_t home_fork(const Home *home)
{
    pid_t child = home->has_unified ? process_clone(0, home->unified, NULL) : fork();

    for (size_t i = 0; child == 0 && i < home->count; i++) {
        if (write(home->tasks[i], "0", 1) < 0) {
            log_error("a keeper cannot join the sandboxes' cgroup: %s", strerror(errno));
            _exit(EXIT_FAILURE);
        }
    }
    return child;
}
