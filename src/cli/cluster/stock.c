/*
 * A snapshot runs only under the runtime that made it, so a worker needs the runtimes of the workers that it replaces.
 * Root owns those, and the server cannot write them: hence they are fetched before the server starts.
 */
#include "cli/cluster/stock.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "base/wait.h"
#include "cli/installation.h"
#include "control/image_cache.h"
#include "control/templates.h"
#include "runtime/part.h"
#include "runtime/system_template.h"

enum {
    OTHERS_TURN = 2 * 60 * 1000, /* for how long another worker's upload is waited for, rather than made again */
    TURN_PAUSE = 200,
    KEPT_UNTIL_REGISTERED = 10 * 60 * 1000,
};

typedef struct {
    Database *store;
    Vault *vault;
} Stock;

typedef int Check(const Stock *stock, const Id *id, Error *err);

static int has_runtime(const Stock *stock, const Id *id, Error *err)
{
    return store_touch_runtime(stock->store, id, err);
}

/* If it is there, it stays until it has its release. */
static int has_image(const Stock *stock, const Id *id, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin_for(stock->store, SYSTEM_TENANT, err);
    ArtifactKey key = {.digest = *id, .artifact = *id, .kept_until = clock_wall() + KEPT_UNTIL_REGISTERED};
    int found =
        transaction ? store_find_artifact(stock->store, SYSTEM_TENANT, id->text, &(ArtifactRecord){0}, err) : -1;

    if (found < 0 || table_put(stock->store, &ARTIFACT_KEYS, &key, err) < 0 || sql_commit(TAKE(transaction), err) < 0)
        return -1;
    return found;
}

/* Gives 1 if the bucket has it, or 0 once it is this worker's turn to put it there. */
static int await_turn(const Stock *stock, Check *is_there, const Id *id, Error *err)
{
    for (;;) {
        int is_busy = store_has_deposit(stock->store, SHELF_IMAGES, SYSTEM_TENANT, OTHERS_TURN, err);
        int found = is_busy < 0 ? -1 : is_there(stock, id, err);

        if (found != 0 || !is_busy)
            return found;
        wait_pause(TURN_PAUSE, WAIT_FOREVER, err);
    }
}

static int list_runtime(const char *directory, Strings *names, Error *err)
{
    AUTO_STRINGS Strings vmm = {0};

    if (directory_list(AT_FDCWD, directory, names, err) < 0 ||
        directory_list(AT_FDCWD, layout_path(directory, DIR_VMM, NULL).text, &vmm, err) < 0)
        return -1;
    strings_remove(names, DIR_VMM);
    for (size_t i = 0; i < vmm.count; i++)
        strings_printf(names, DIR_VMM "/%s", vmm.items[i]);
    return 0;
}

static int publish_runtime(const Stock *stock, const Id *id, Error *err)
{
    Path directory = layout_path(DIR_RUNTIMES, id->text, NULL);
    AUTO_STRINGS Strings names = {0}, bases = {0};
    int found = await_turn(stock, has_runtime, id, err);
    Receipt receipt;

    if (found != 0)
        return MIN(found, 0);
    if (list_runtime(directory.text, &names, err) < 0 || store_runtime_bases(stock->store, &bases, err) < 0)
        return -1;
    log_info("putting the runtime %s in the bucket", id->text);

    AUTO(deposit_close) Deposit *deposit = deposit_open(stock->vault, SYSTEM_TENANT, UINT64_MAX);

    deposit_build_on(deposit, &bases);
    if (deposit_store(deposit, directory.text, (const char *const *)names.items, &receipt, err) < 0)
        return -1;

    AUTO(sql_rollback) Database *transaction = sql_begin_for(stock->store, SYSTEM_TENANT, err);

    if (!transaction || deposit_confirm(deposit, err) < 0 ||
        store_add_runtime(stock->store, id, &receipt.manifest, err) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

/* The directory is the server's, which must not lead root to any other file. */
static int open_image(ArtifactRecord *record, Error *err)
{
    AUTO_FD int fd =
        file_open_beneath(AT_FDCWD, layout_path(DIR_IMAGES, record->id.text, NULL).text, O_RDONLY | O_NONBLOCK, err);
    struct stat status;

    if (fd < 0)
        return -1;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return error_set(err, ERROR_PRECONDITION, "its image is not a file (berth setup --refresh)");
    record->size = status.st_size;
    return fd_take(&fd);
}

static int publish_image(const Stock *stock, const Id *id, Error *err)
{
    int found = await_turn(stock, has_image, id, err);
    AUTO(deposit_close) Deposit *deposit = NULL;
    ArtifactRecord record = {.id = *id};

    if (found != 0)
        return MIN(found, 0);
    log_info("putting the image %.12s in the bucket", id->text);

    AUTO_FD int fd = open_image(&record, err);

    if (fd < 0 || image_deposit(stock->store, stock->vault, fd, &record, &deposit, err) < 0)
        return -1;

    AUTO(sql_rollback) Database *transaction = sql_begin_for(stock->store, SYSTEM_TENANT, err);

    if (!transaction || deposit_confirm(deposit, err) < 0 || store_add_artifact(stock->store, &record, err) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

static int is_registered(const Stock *stock, const json_t *recipe, const Id *image, Error *err)
{
    const char *name = json_string_value(json_array_get(json_object_get(recipe, "names"), 0));
    Id digest = release_digest(image, json_object_get(recipe, "config"));
    AUTO_RECORDS Records releases = {0};

    if (store_list_templates(stock->store, SYSTEM_TENANT, name, &releases, err) < 0)
        return -1;
    for (size_t i = 0; i < releases.count; i++) {
        if (text_equal(((TemplateRecord *)releases.items)[i].digest.text, digest.text))
            return 1;
    }
    return 0;
}

/* A release that the cluster has is left alone, so that no start undoes a tag that the operator has moved. */
static int publish_template(const Stock *stock, const SystemTemplate *template, Error *err)
{
    AUTO(json_decref) json_t *recipe = system_template_recipe(template);
    Id image;
    int found = system_template_image(template, &image, err) < 0 ? -1 : is_registered(stock, recipe, &image, err);

    if (found != 0)
        return MIN(found, 0);
    if (publish_image(stock, &image, err) < 0 || template_register_system(stock->store, recipe, &image, err) < 0)
        return -1;
    if (store_delete_artifact_keys(stock->store, SYSTEM_TENANT, image.text, err) < 0)
        return -1;
    /* Two workers may have stored it at once. */
    return store_want_chore(stock->store, SHELF_IMAGES, SYSTEM_TENANT, err) < 0 ? -1 : 0;
}

static int make_executable(const char *directory, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, directory, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        if (chmod(layout_path(directory, names.items[i], NULL).text, 0755) < 0)
            return error_system(err, "make %s executable", names.items[i]);
    }
    return 0;
}

static int fetch_runtime(const Stock *stock, const RuntimeRecord *runtime, Error *err)
{
    Path path = layout_path(DIR_RUNTIMES, runtime->id.text, NULL);
    AUTO_FD int directory = -1;

    if (!id_is_valid(runtime->id.text, "") || file_exists(AT_FDCWD, path.text))
        return 0;
    log_info("fetching the runtime %s", runtime->id.text);
    if (part_begin(err) < 0 || directory_make(AT_FDCWD, SCRATCH_PART "/" DIR_VMM, 0755, err) < 0 ||
        vault_fetch(stock->vault, &(Withdrawal){SYSTEM_TENANT, .manifest = runtime->manifest}, SCRATCH_PART, err) < 0 ||
        make_executable(SCRATCH_PART "/" DIR_VMM, err) < 0 ||
        (directory = directory_open(AT_FDCWD, SCRATCH_PART, err)) < 0)
        return -1;
    return syncfs(directory) < 0 || rename(SCRATCH_PART, path.text) < 0 ? error_system(err, "install %s", path.text)
                                                                        : 0;
}

/* One that is damaged costs only the snapshots that need it. */
static int fetch_runtimes(const Stock *stock, Error *err)
{
    AUTO_FD int lock = installation_lock_scratch(err);
    AUTO_RECORDS Records runtimes = {0};

    if (lock < 0 || store_list_used_runtimes(stock->store, &runtimes, err) < 0)
        return -1;
    for (size_t i = 0; i < runtimes.count; i++) {
        const RuntimeRecord *runtime = (RuntimeRecord *)runtimes.items + i;

        if (fetch_runtime(stock, runtime, err) == 0)
            continue;
        error_wrap(err, "fetch the runtime %s", runtime->id.text);
        if (err->kind != ERROR_PRECONDITION)
            return -1;
        log_warning("%s", err->message);
    }
    return 0;
}

static int exchange(const ClusterSettings *settings, const char *key_path, const Id *runtime, Error *err)
{
    AUTO(database_close) Database *store = NULL;
    AUTO(vault_close) Vault *vault = NULL;
    SealingKey key;

    if (sealing_key_read(key_path, &key, err) < 0 || !(store = store_connect(settings->database, err)) ||
        bucket_probe(store, &settings->s3, err) < 0 ||
        !(vault = shelf_open(store, &settings->s3, &key, SHELF_IMAGES, err)))
        return -1;

    Stock stock = {store, vault};

    if (publish_runtime(&stock, runtime, err) < 0)
        return error_wrap(err, "publish the runtime");
    for (size_t i = 0; SYSTEM_TEMPLATES[i]; i++) {
        if (part_exists(SYSTEM_TEMPLATES[i]->name) && publish_template(&stock, SYSTEM_TEMPLATES[i], err) < 0)
            return error_wrap(err, "publish the template \"%s\"", SYSTEM_TEMPLATES[i]->name);
    }
    return fetch_runtimes(&stock, err);
}

static int await_child(pid_t child, const Error *failure, Error *err)
{
    char how[ERROR_MESSAGE_MAX / 2];
    int status;

    while (waitpid(child, &status, 0) < 0) {
        if (errno != EINTR)
            return error_system(err, "wait for a child");
    }
    if (status == 0)
        return 0;
    if (WIFEXITED(status) && *failure->message) {
        *err = *failure;
        return -1;
    }
    process_describe_end(status, how, sizeof how);
    return error_set(err, ERROR_INTERNAL, "the process that stocks the worker %s", how);
}

int cluster_stock(const ClusterSettings *settings, const char *secrets_key_path, const Id *runtime, Error *err)
{
    Error *failure = mmap(NULL, sizeof(Error), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (failure == MAP_FAILED)
        return error_system(err, "map memory");

    pid_t child = fork();

    if (child == 0) {
        process_reset_signals();
        signal(SIGPIPE, SIG_IGN);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(exchange(settings, secrets_key_path, runtime, failure) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
    }

    int result = child < 0 ? error_system(err, "fork") : await_child(child, failure, err);

    munmap(failure, sizeof(Error));
    return result;
}
