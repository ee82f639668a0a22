#include "cli/installation.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/layout.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "base/wait.h"
#include "control/keys.h"
#include "keeper/monitor.h"

enum {
    /* A client that looks for the server holds its lock for an instant, and a server that is leaving for a moment. */
    SERVER_LOCK_TIMEOUT = 2 * 1000,
    SERVER_LOCK_PAUSE = 20,
};

const Option DATA_DIR_OPTION = {"data-dir", 0, "DIR", "where Berth keeps everything", "/var/lib/berth"};

static int make_owned(const char *path, mode_t mode, uid_t owner, Error *err)
{
    if (mkdir(path, mode) < 0 && errno != EEXIST)
        return error_system(err, "make directory %s", path);

    AUTO_FD int dir = file_open_beneath(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, err);

    if (dir < 0)
        return -1;
    return fchown(dir, owner, owner) < 0 ? error_system(err, "set the owner of %s", path) : 0;
}

static int lay_out(Error *err)
{
    if (make_owned(DIR_PARTS, 0755, 0, err) < 0 || make_owned(DIR_RUNTIMES, 0755, 0, err) < 0 ||
        make_owned(DIR_STATE, 0700, UID_SERVER, err) < 0)
        return -1;
    return make_owned(DIR_IMAGES, 0700, UID_SERVER, err);
}

/* Setup empties directories with plain names, so it must never be let loose among someone else's files. */
static int check_is_ours(const char *path, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, ".", &names, err) < 0)
        return -1;
    strings_remove(&names, "lost+found");
    if (names.count > 0 && !strings_contain(&names, FILE_CLIENTS_LOCK))
        return error_set(err, ERROR_INVALID,
                         "%s has files that are not Berth's: give --data-dir a new or empty directory", path);
    return file_exists(AT_FDCWD, FILE_CLIENTS_LOCK) ? 0
                                                    : file_create(AT_FDCWD, FILE_CLIENTS_LOCK, (Bytes){0}, 0644, err);
}

int installation_check_root(const Invocation *invocation, Error *err)
{
    const char *command = invocation->command->name;

    umask(022);
    return geteuid() == 0
               ? 0
               : error_set(err, ERROR_FORBIDDEN, "berth %s must run as root (sudo berth %s)", command, command);
}

/* The server's user has to look things up in it. */
static int open_to_server(const char *path, Error *err)
{
    struct stat status;

    if (stat(".", &status) < 0 ||
        (!(status.st_mode & S_IXOTH) && chmod(".", (status.st_mode & ALLPERMS) | S_IXGRP | S_IXOTH) < 0))
        return error_system(err, "open %s to the server", path);
    return 0;
}

int installation_claim(const Invocation *invocation, Error *err)
{
    const char *path = option_text(invocation, &DATA_DIR_OPTION);

    if (installation_check_root(invocation, err) < 0 || directory_make_all(AT_FDCWD, path, 0755, err) < 0)
        return -1;
    if (chdir(path) < 0)
        return error_system(err, "enter %s", path);
    return check_is_ours(path, err) < 0 || make_owned(DIR_SCRATCH, 0700, 0, err) < 0 ? -1 : open_to_server(path, err);
}

int installation_enter(const Invocation *invocation, bool create, Error *err)
{
    const char *path = option_text(invocation, &DATA_DIR_OPTION);

    if (create)
        return installation_claim(invocation, err) < 0 ? -1 : lay_out(err);
    if (installation_check_root(invocation, err) < 0)
        return -1;
    if (chdir(path) < 0 || !file_exists(AT_FDCWD, DIR_STATE))
        return error_set(err, ERROR_PRECONDITION, "%s is not set up (sudo berth setup)", path);
    return open_to_server(path, err);
}

int installation_lock_scratch(Error *err)
{
    AUTO_FD int fd = directory_open(AT_FDCWD, DIR_SCRATCH, err);

    if (fd < 0)
        return -1;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        log_info("waiting for a setup that is under way");
        if (flock(fd, LOCK_EX) < 0)
            return error_system(err, "lock " DIR_SCRATCH);
    }
    return fd_take(&fd);
}

int installation_lock_server(Error *err)
{
    AUTO_FD int fd = file_open(AT_FDCWD, FILE_SERVER_LOCK, O_RDWR | O_CREAT | O_NOFOLLOW, 0644, err);
    Wait wait = wait_for(SERVER_LOCK_TIMEOUT);

    if (fd < 0)
        return -1;
    while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (wait_pause(SERVER_LOCK_PAUSE, wait, err) < 0)
            return error_set(err, ERROR_CONFLICT,
                             "another server, or a \"berth run\" with its own, is using this data directory");
    }
    return fd_take(&fd);
}

int installation_give_api_key(Error *err)
{
    const char *sudo_uid = getenv("SUDO_UID");
    uint64_t owner;

    if (sudo_uid && text_to_number(sudo_uid, UINT32_MAX, &owner) && lchown(FILE_API_KEY, (uid_t)owner, (gid_t)-1) < 0)
        return error_system(err, "give " FILE_API_KEY " to user %s", sudo_uid);
    return 0;
}

int installation_api_key(Id *key, Error *err)
{
    char text[ID_MAX];

    if (file_read_text(AT_FDCWD, FILE_API_KEY, text, sizeof text, err) == 0 && *text_trim(text)) {
        *key = id_of(text_trim(text));
        return 0;
    }
    *key = key_generate();
    TEXT_FORMAT(text, "%s\n", key->text);
    return file_replace(AT_FDCWD, FILE_API_KEY, bytes_of_text(text), 0600, err) < 0 ? -1
                                                                                    : installation_give_api_key(err);
}

typedef struct {
    int (*run)(void *context, int monitor_fd, Error *err);
    void *context;
    Error *shared;
} Errand;

static int run_errand(void *context, int monitor_fd)
{
    const Errand *errand = context;

    process_reset_signals();
    signal(SIGPIPE, SIG_IGN);
    return errand->run(errand->context, monitor_fd, errand->shared) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int installation_run_as_server(int (*run)(void *context, int monitor_fd, Error *err), void *context, Error *err)
{
    Errand errand = {run, context,
                     mmap(NULL, sizeof(Error), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)};

    if (errand.shared == MAP_FAILED)
        return error_system(err, "map memory");

    int status = monitor_run(&(MonitorChild){.run = run_errand, .context = &errand}, err);

    if (status > 0)
        error_set(err, ERROR_INTERNAL, "%.*s", ERROR_MESSAGE_MAX - 1,
                  *errand.shared->message ? errand.shared->message : "a step failed");
    munmap(errand.shared, sizeof(Error));
    return status ? -1 : 0;
}
