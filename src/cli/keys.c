/* `berth key`. It works on the records, so that it needs neither a server nor a key. */
#include "control/keys.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/layout.h"
#include "base/log.h"
#include "cli/cluster/settings.h"
#include "cli/commands.h"
#include "cli/installation.h"
#include "cli/listing.h"
#include "keeper/privilege.h"

static const Option TENANT_OPTION = {"tenant", 0, "NAME", "whose key it is; a new name makes a tenant", DEFAULT_TENANT};
static const Option NAME_OPTION = {"name", 0, "TEXT", "what the key is for", NULL};

static const ListingColumn COLUMNS[] = {
    {"ID", "id", NULL}, {"TENANT", "tenant", NULL}, {"CREATED", "created_at", show_time}, {"NAME", "name", NULL}, {0},
};

/* The records are the server's, so root neither parses them nor leaves files of its own beside them. */
static Database *open_records(const Invocation *invocation, Error *err)
{
    AUTO_CLUSTER_SETTINGS ClusterSettings cluster = {0};

    if (option_text(invocation, &DATABASE_OPTION))
        return cluster_read_database(invocation, &cluster, err) < 0 ? NULL : store_connect(cluster.database, err);
    if (installation_enter(invocation, false, err) < 0 || privilege_drop(UID_SERVER, UID_SERVER, err) < 0)
        return NULL;
    umask(077);
#ifdef __SANITIZE_ADDRESS__
    /* The leak checker traces its own process. */
    prctl(PR_SET_DUMPABLE, 1);
#endif
    return store_open(err);
}

static int create(const Invocation *invocation, Error *err)
{
    const char *tenant = option_text(invocation, &TENANT_OPTION), *name = option_text(invocation, &NAME_OPTION);
    AUTO(database_close) Database *store = open_records(invocation, err);
    AUTO_RECORD(key_record) KeyRecord record = {0};
    Id key;

    if (!store || key_create(store, tenant, name, &record, &key, err) < 0)
        return -1;
    log_info("made %s for tenant %s; the key cannot be shown again", record.id.text, record.tenant.text);
    puts(key.text);
    return EXIT_SUCCESS;
}

static int list(const Invocation *invocation, Error *err)
{
    AUTO(database_close) Database *store = open_records(invocation, err);
    AUTO_RECORDS Records records = {0};

    if (!store || store_list_keys(store, &records, err) < 0)
        return -1;

    json_t *items = json_array();

    for (size_t i = 0; i < records.count; i++) {
        const KeyRecord *key = (KeyRecord *)records.items + i;

        json_array_append_new(items, json_pack("{so so so so}", "id", json_text(key->id.text), "tenant",
                                               json_text(key->tenant.text), "name", json_text(key->name), "created_at",
                                               json_time(key->created_at)));
    }
    return listing_print(invocation, COLUMNS, items, err);
}

static int revoke_keys(const Invocation *invocation, Error *err)
{
    AUTO(database_close) Database *store = open_records(invocation, err);
    int status = EXIT_SUCCESS;

    if (!store)
        return -1;
    for (size_t i = 0; i < invocation->arguments.count; i++) {
        if (key_revoke(store, invocation->arguments.items[i], err) < 0) {
            log_error("%s", err->message);
            status = EXIT_FAILURE;
        }
    }
    return status;
}

const Command KEY_CREATE_COMMAND = {
    .name = "key create",
    .summary = "Make an API key, and print it",
    .details = "It needs root, or --database. Only a digest of the key is stored.",
    .options = OPTIONS(&TENANT_OPTION, &NAME_OPTION, &DATA_DIR_OPTION, &DATABASE_OPTION),
    .run = create,
};

const Command KEY_LS_COMMAND = {
    .name = "key ls",
    .summary = "List the keys that \"key create\" has made",
    .details = "It needs root, or --database.",
    .options = OPTIONS(LISTING_OPTIONS, &DATA_DIR_OPTION, &DATABASE_OPTION),
    .run = list,
};

const Command KEY_RM_COMMAND = {
    .name = "key rm",
    .arguments = "KEY_ID...",
    .summary = "Revoke API keys",
    .details = "It needs root, or --database. A running server refuses them at once.",
    .options = OPTIONS(&DATA_DIR_OPTION, &DATABASE_OPTION),
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .run = revoke_keys,
};
