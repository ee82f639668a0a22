#include "cli/bench/rig.h"

#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/layout.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/server.h"
#include "control/idle.h"
#include "control/templates.h"
#include "runtime/system_template.h"

enum {
    METRICS_SIZE_MAX = 16 * 1024 * 1024,
};

static int share(const char *from, const char *to, const char *name, Error *err)
{
    AUTO(free) char *source = text_printf("%s/%s", from, name), *target = text_printf("%s/%s", to, name);
    AUTO_BUFFER Buffer output = {0};

    if (!file_exists(AT_FDCWD, source))
        return 0;
    return program_run(&(Program){.argv = ARGV("cp", "-al", source, target), .output = &output}, err);
}

static int share_files(const char *directory, Error *err)
{
    static const char *const installed[] = {DIR_PARTS, DIR_RUNTIMES, "vmm.json"};
    static const char *const booted[] = {DIR_SNAPSHOTS, FILE_AUTHORITY};
    bool is_first = text_equal(directory, DIR_RIG);

    if (directory_make(AT_FDCWD, directory, 0755, err) < 0 ||
        directory_make(AT_FDCWD, layout_path(directory, DIR_SCRATCH, NULL).text, 0700, err) < 0 ||
        directory_make_all(AT_FDCWD, layout_path(directory, DIR_IMAGES, NULL).text, 0700, err) < 0)
        return -1;
    FOR_EACH (name, installed) {
        if (share(is_first ? ".." : DIR_RIG, directory, *name, err) < 0)
            return -1;
    }
    FOR_EACH (name, booted) {
        if (!is_first && share(DIR_RIG, directory, *name, err) < 0)
            return -1;
    }
    return 0;
}

static int link_image(Rig *rig, Error *err)
{
    if (system_template_image(&BASE_SYSTEM_TEMPLATE, &rig->image, err) < 0)
        return error_wrap(err, "the template \"base\" is missing (sudo berth setup)");

    AUTO_FD int installation = directory_open(AT_FDCWD, "../..", err);
    AUTO_FD int images = installation < 0 ? -1 : file_open_beneath(installation, DIR_IMAGES, O_PATH, err);

    if (images < 0)
        return -1;
    if (linkat(images, rig->image.text, AT_FDCWD, layout_path(DIR_IMAGES, rig->image.text, NULL).text, 0) < 0)
        return error_system(err, "link the image of the template \"base\"");
    return 0;
}

static int add_record(Database *store, const Rig *rig, const json_t *config, int64_t time, Error *err)
{
    AUTO_RECORD(sandbox_record)
    SandboxRecord record = {
        .id = id_generate("sbx_"),
        .tenant = id_of(DEFAULT_TENANT),
        .state = SANDBOX_SUSPENDED,
        .settled = SANDBOX_SUSPENDED,
        .template = text_duplicate("base:latest"),
        .image = rig->image,
        .vcpus = 1,
        .memory_mib = KIB,
        .disk_mib = KIB,
        .config = json_deep_copy(config),
        .metadata = json_object(),
        .lifecycle = idle_policy_default(),
        .accessed_at = time,
        .commanded_at = time,
        .created_at = time,
        .updated_at = time,
    };

    return table_put(store, &SANDBOXES, &record, err);
}

static int write_records(const Rig *rig, uint32_t count, Error *err)
{
    AUTO(json_decref) json_t *recipe = system_template_recipe(&BASE_SYSTEM_TEMPLATE);
    AUTO(database_close) Database *store = store_open(err);

    if (!store || template_register_system(store, recipe, &rig->image, err) < 0 ||
        store_add_tenant(store, DEFAULT_TENANT, err) < 0)
        return -1;

    AUTO(sql_rollback) Database *transaction = sql_begin(store, err);

    for (uint32_t i = 0; transaction && i < count; i++) {
        if (add_record(store, rig, json_object_get(recipe, "config"), clock_wall() - count + i, err) < 0)
            return -1;
    }
    return transaction ? sql_commit(TAKE(transaction), err) : -1;
}

static int give_state_to_server(Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, DIR_STATE, &names, err) < 0)
        return -1;
    strings_add(&names, ".");
    for (size_t i = 0; i < names.count; i++) {
        if (lchown(layout_path(DIR_STATE, names.items[i], NULL).text, UID_SERVER, UID_SERVER) < 0)
            return error_system(err, "give %s to the server", names.items[i]);
    }
    return 0;
}

/* The store and the parts are found from the working directory. */
static int set_up(Rig *rig, const RigSpec *spec, Id *key, Error *err)
{
    if (share_files(spec->directory, err) < 0)
        return -1;
    if (chdir(spec->directory) < 0)
        return error_system(err, "enter %s", spec->directory);

    bool is_done = link_image(rig, err) == 0 && write_records(rig, spec->records, err) == 0 &&
                   give_state_to_server(err) == 0 && installation_api_key(key, err) == 0 &&
                   (rig->clients_lock = file_open(AT_FDCWD, FILE_CLIENTS_LOCK, O_RDONLY | O_CREAT, 0644, err)) >= 0;

    if (chdir("..") < 0)
        abort();
    if (is_done && flock(rig->clients_lock, LOCK_SH) < 0)
        return error_system(err, "lock " FILE_CLIENTS_LOCK);
    return is_done ? 0 : -1;
}

/* The settings of the machine's own server are not for this one. */
static int start_server(Rig *rig, const RigSpec *spec, Error *err)
{
    AUTO(free) char *program = realpath("/proc/self/exe", NULL);
    AUTO_STRINGS Strings argv = {0}, environment = {0};

    if (!program)
        return error_system(err, "find the berth program");
    for (char **entry = environ; *entry; entry++) {
        if (!text_after(*entry, "BERTH_"))
            strings_add(&environment, *entry);
    }
    STRINGS_ADD(&argv, program, "serve", "--private", "--config=/dev/null", "--data-dir", spec->directory);
    strings_add_all(&argv, (const char *const *)spec->options->items);
    return child_start(
        &rig->server,
        &(ChildSpec){argv.items, environment.items, .log = layout_path(spec->directory, "server.log", NULL).text}, err);
}

int rig_open(Rig *rig, const RigSpec *spec, Error *err)
{
    Wait wait = interruptible(PATIENCE);
    AUTO_FD int directory = -1;
    LocalServer server;
    Id key;

    if (set_up(rig, spec, &key, err) < 0 || (directory = directory_open(AT_FDCWD, spec->directory, err)) < 0 ||
        start_server(rig, spec, err) < 0)
        return -1;
    while (!*(server = local_server_probe(directory)).url) {
        if (child_pause(&rig->server, wait, err) < 0)
            return error_wrap(err, "the benchmark's server did not start");
    }
    if (client_init(&rig->client, server.url, key.text, NULL, err) < 0)
        return -1;
    return client_discard(client_call(&rig->client, "GET", NULL, err, "/v1/info"));
}

void rig_close(Rig *rig)
{
    client_free(&rig->client);
    fd_close(&rig->clients_lock);
    child_stop(&rig->server);
}

int rig_connect(const Rig *rig, Client *client, Error *err)
{
    return client_init(client, rig->client.url, rig->client.key, NULL, err);
}

int rig_metric(Rig *rig, const char *series, double *value, Error *err)
{
    AUTO(free) char *start = text_printf("\n%s ", series);
    AUTO_BUFFER Buffer text = {0};
    Client *client = &rig->client;

    if (client_send(client, (HttpRequest){.method = "GET", .target = "/metrics"}, err) < 0 ||
        client_receive_head(client, err) < 0 ||
        http_read_whole_body(&client->connection->reader, METRICS_SIZE_MAX, &text, interruptible(PATIENCE), err) < 0)
        return -1;

    const char *line = strstr(buffer_text(&text), start);

    *value = line ? strtod(line + strlen(start), NULL) : 0;
    return 0;
}

int rig_clear(Rig *rig, Error *err)
{
    AUTO(json_decref)
    json_t *answer = client_call(&rig->client, "DELETE", NULL, err, "/v1/sandboxes?metadata=" RUN_MARKER "=true");
    const json_t *handle;
    size_t i;

    json_array_foreach (json_object_get(answer, "data"), i, handle) {
        if (client_discard(client_await(&rig->client, handle, err)) < 0)
            return -1;
    }
    return answer ? 0 : -1;
}

int rig_find_vmm(const Rig *rig, pid_t *vmm, Error *err)
{
    AUTO_BUFFER Buffer found = {0};
    size_t count = 0;

    if (descendants_list(rig->server.pid, &found, err) < 0)
        return -1;

    const Descendant *all = (const void *)found.data;

    for (size_t i = 0; i < found.size / sizeof *all; i++) {
        count += all[i].is_vmm;
        *vmm = all[i].is_vmm ? all[i].pid : *vmm;
    }
    return count == 1 ? 0 : error_set(err, ERROR_INTERNAL, "the server runs %zu VMMs, and not one", count);
}

int rig_open_network(const Rig *rig, Error *err)
{
    char path[64];
    pid_t vmm = 0;

    if (rig_find_vmm(rig, &vmm, err) < 0)
        return -1;
    TEXT_FORMAT(path, "/proc/%d/ns/net", vmm);
    return file_open(AT_FDCWD, path, O_RDONLY, 0, err);
}
