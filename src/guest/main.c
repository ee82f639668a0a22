/*
 * berth-guest: PID 1 of every sandbox. It turns the bare kernel into the template's system, then serves the host.
 *
 * It runs from the initramfs, which is never paged out, and outside the cgroup that limits the workload. So it answers
 * whatever the workload does to memory, process ids or the disk. Root in the guest can still subvert it, which is why
 * the host trusts nothing that it says.
 */
#include <signal.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "guest/boot.h"
#include "guest/greeting.h"
#include "guest/network.h"
#include "guest/output.h"
#include "guest/processes.h"
#include "guest/samples.h"
#include "guest/server.h"
#include "guest/workload.h"
#include "wire/hardware.h"

static int run(Error *err)
{
    int listener = -1;

    if (boot_kernel(err) < 0 || workload_create(err) < 0 || (listener = network_start(err)) < 0 || boot_root(err) < 0 ||
        greeting_prepare(err) < 0)
        return -1;
    output_store_in(boot_disks()->private);
    return server_start(listener, err) < 0 || samples_start(err) < 0 ? -1 : processes_supervise(err);
}

int main(void)
{
    sigset_t children;
    Error err;

    log_as_command(AGENT_NAME);
    if (getpid() != 1) {
        log_error("this program is the init process of a sandbox, and has no other use");
        return 2;
    }
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);

    run(&err);
    log_error("%s", err.message);
    return reboot(RB_AUTOBOOT);
}
