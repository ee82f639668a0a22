#include "guest/greeting.h"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "base/text.h"
#include "base/thread.h"
#include "guest/boot.h"
#include "guest/network.h"
#include "guest/output.h"
#include "guest/workload.h"
#include "wire/hardware.h"

#define OWN_HOSTS_LINE "\n127.0.1.1\t"
#define FIRST_HOSTS "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback" OWN_HOSTS_LINE "sandbox\n"

enum {
    ENTROPY_SIZE = 32,
    HOSTS_MAX = 1024 * 1024,
    FREEZE_TIMEOUT = 20 * 1000,
    NS_PER_SECOND = 1000 * 1000 * 1000,
};

static int random_fd = -1, hosts_fd = -1, hostname_fd = -1;

/*
 * A server can die with a freeze or a greeting under way, and the next one sends its own. So these take turns, and one
 * that was overtaken does nothing. Else it could thaw a workload that is being captured, or freeze one for good.
 */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static int check_not_overtaken(const Request *request, Error *err)
{
    static uint64_t latest;

    if (request->number < latest)
        return error_errnum(err, ECANCELED, "a later request came first");
    latest = request->number;
    return 0;
}

/* Covers a file in /etc with one in memory, so that naming a sandbox neither needs disk space nor counts as a change.
 */
static int cover_file(const char *name, const char *contents, Error *err)
{
    char source[64], target[64];
    struct stat status;

    TEXT_FORMAT(source, "/run/berth/%s", name);
    TEXT_FORMAT(target, "/etc/%s", name);
    if (lstat(target, &status) < 0 || !S_ISREG(status.st_mode)) {
        if (tree_remove(AT_FDCWD, target, err) < 0 || directory_make_parents(AT_FDCWD, target, 0755, err) < 0 ||
            file_create(AT_FDCWD, target, (Bytes){0}, 0644, err) < 0)
            return -1;
    }
    if (directory_make_parents(AT_FDCWD, source, 0755, err) < 0 ||
        file_create(AT_FDCWD, source, bytes_of_text(contents), 0644, err) < 0)
        return -1;
    if (mount(source, target, NULL, MS_BIND, NULL) < 0)
        return error_system(err, "mount %s", target);
    return file_open(AT_FDCWD, source, O_RDWR, 0, err);
}

int greeting_prepare(Error *err)
{
    AUTO(free) char *resolver = text_printf("nameserver %s\n", WORKLOAD_LINK.host.address);
    AUTO_FD int resolver_fd = cover_file("resolv.conf", resolver, err);

    if (resolver_fd < 0 || (random_fd = file_open(AT_FDCWD, "/dev/urandom", O_RDWR, 0, err)) < 0 ||
        (hosts_fd = cover_file("hosts", FIRST_HOSTS, err)) < 0 || (hostname_fd = cover_file("hostname", "", err)) < 0)
        return -1;
    return 0;
}

/* Adding entropy is not enough: the generator would go on from its old key until its next scheduled reseed. */
static int reseed(Bytes entropy, Error *err)
{
    struct {
        int bits, size;
        uint8_t bytes[ENTROPY_SIZE];
    } pool = {8 * ENTROPY_SIZE, ENTROPY_SIZE, {0}};

    if (entropy.size < ENTROPY_SIZE)
        return error_set(err, ERROR_INVALID, "the greeting has too little entropy");
    memcpy(pool.bytes, entropy.data, ENTROPY_SIZE);
    if (ioctl(random_fd, RNDADDENTROPY, &pool) < 0 || ioctl(random_fd, RNDRESEEDCRNG, 0) < 0)
        return error_system(err, "reseed the random number generator");
    return 0;
}

static int set_clock(uint64_t nanoseconds, Error *err)
{
    struct timespec now = {(time_t)(nanoseconds / NS_PER_SECOND), (long)(nanoseconds % NS_PER_SECOND)};

    return clock_settime(CLOCK_REALTIME, &now) < 0 ? error_system(err, "set the clock") : 0;
}

static bool rewrite(int fd, const char *text)
{
    Error ignored;

    return file_write_at(fd, bytes_of_text(text), 0, &ignored) == 0 && ftruncate(fd, (off_t)strlen(text)) == 0;
}

/* The files are the workload's to change: lines that it added stay, and what it broke does not fail a greeting. */
static int set_hostname(const char *name, Error *err)
{
    AUTO(free) char *line = text_printf("%s\n", name);
    AUTO_BUFFER Buffer hosts = {0};
    struct stat status;

    if (sethostname(name, strlen(name)) < 0)
        return error_system(err, "set the hostname");
    rewrite(hostname_fd, line);
    if (fstat(hosts_fd, &status) < 0 || status.st_size > HOSTS_MAX ||
        file_read_at(hosts_fd, buffer_reserve(&hosts, (size_t)status.st_size), (size_t)status.st_size, 0, err) < 0)
        return 0;
    hosts.size = (size_t)status.st_size;

    char *own = strstr(buffer_text(&hosts), OWN_HOSTS_LINE);

    if (own) {
        const char *rest = strchrnul(own + 1, '\n');
        AUTO(free)
        char *text = text_printf("%.*s" OWN_HOSTS_LINE "%s%s", (int)(own - hosts.data), hosts.data, name, rest);

        rewrite(hosts_fd, text);
    }
    return 0;
}

/* A sandbox that wakes keeps any hostname that it gave itself. One that is new, such as a fork, gets its own. */
static int take_identity(const char *name, Error *err)
{
    static Id identity;

    if (text_equal(identity.text, name))
        return 0;
    if (set_hostname(name, err) < 0)
        return -1;
    identity = id_of(name);
    output_abandon_holds();
    return 0;
}

int handle_greet(Request *request, Error *err)
{
    const Frame *greeting = &request->frame;
    const char *hostname = frame_text(greeting, FIELD_HOSTNAME);

    LOCK(&turn);

    if (check_not_overtaken(request, err) < 0 || set_clock(frame_number(greeting, FIELD_TIME), err) < 0 ||
        reseed(frame_bytes(greeting, FIELD_ENTROPY), err) < 0 || (hostname && take_identity(hostname, err) < 0))
        return -1;
    output_set_limit(frame_number(greeting, FIELD_LIMIT));
    output_renew_holds();
    if (frame_number(greeting, FIELD_RESTORED))
        server_drop_others(request);
    frame_put_number(&request->reply, FIELD_VERSION, WIRE_VERSION);
    return frame_number(greeting, FIELD_FROZEN) ? 0 : workload_thaw(err);
}

/*
 * A capture needs no flush, as it has the page cache too, but a start from its disk alone does. Most of the flushing
 * happens while the workload still runs. A disk with errors is no reason to refuse to save the memory.
 */
int handle_freeze(Request *request, Error *err)
{
    syncfs(boot_disks()->private);

    LOCK(&turn);

    if (check_not_overtaken(request, err) < 0 ||
        workload_freeze(wait_at_most(request_wait(request), FREEZE_TIMEOUT), err) < 0)
        return -1;
    syncfs(boot_disks()->private);
    return 0;
}

static uint64_t link_counter(const char *name)
{
    char path[96], text[32];
    uint64_t count = 0;
    Error ignored;

    TEXT_FORMAT(path, "/sys/class/net/" WORKLOAD_INTERFACE "/statistics/%s", name);
    if (file_read_text(AT_FDCWD, path, text, sizeof text, &ignored) == 0)
        text_to_number(text, UINT64_MAX, &count);
    return count;
}

int handle_stats(Request *request, Error *err)
{
    struct statvfs disk;

    if (fstatvfs(boot_disks()->private, &disk) < 0)
        return error_system(err, "measure the disk");
    frame_put_number(&request->reply, FIELD_DISK_MAX, disk.f_blocks * disk.f_frsize);
    frame_put_number(&request->reply, FIELD_DISK_USED, (disk.f_blocks - disk.f_bfree) * disk.f_frsize);
    frame_put_number(&request->reply, FIELD_BYTES_SENT, link_counter("tx_bytes"));
    frame_put_number(&request->reply, FIELD_BYTES_RECEIVED, link_counter("rx_bytes"));
    workload_report(&request->reply);
    return 0;
}
