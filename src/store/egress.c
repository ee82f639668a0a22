#include "store/egress.h"

#include "base/clock.h"
#include "store/internal.h"

const char *const LOGGED_VERDICT_NAMES[LOGGED_VERDICTS + 1] = {
    [LOGGED_ALLOWED] = "allowed",
    [LOGGED_DENIED] = "denied",
    [LOGGED_FAILED] = "failed",
};

static const Column SECRET_COLUMNS[] = {
    COLUMN(SecretRecord, id, ID),
    COLUMN(SecretRecord, tenant, ID),
    COLUMN(SecretRecord, name, TEXT),
    COLUMN(SecretRecord, version, NUMBER),
    COLUMN(SecretRecord, sealed, TEXT),
    COLUMN(SecretRecord, key_id, ID),
    COLUMN(SecretRecord, metadata, JSON),
    COLUMN(SecretRecord, created_at, NUMBER),
    COLUMN(SecretRecord, updated_at, NUMBER),
};

static const Column SECRET_WRITE_COLUMNS[] = {
    REQUEST_COLUMNS(SecretWriteRecord),
    COLUMN(SecretWriteRecord, secret, ID),
    COLUMN(SecretWriteRecord, created_at, NUMBER),
};

static const Column EGRESS_ENTRY_COLUMNS[] = {
    COLUMN(EgressEntryRecord, sandbox, ID),
    COLUMN(EgressEntryRecord, sequence, NUMBER),
    ENUM_COLUMN(EgressEntryRecord, verdict, LOGGED_VERDICT_NAMES),
    COLUMN(EgressEntryRecord, ordinal, NUMBER),
    COLUMN(EgressEntryRecord, entry, JSON),
};

const Table SECRETS = TABLE("secrets", SecretRecord, SECRET_COLUMNS, 1);
const Table SECRET_WRITES = TABLE("secret_writes", SecretWriteRecord, SECRET_WRITE_COLUMNS, 1);
const Table EGRESS_ENTRIES = TABLE("egress_entries", EgressEntryRecord, EGRESS_ENTRY_COLUMNS, 2);

int store_find_secret(Database *store, const char *tenant, const char *reference, SecretRecord *record, Error *err)
{
    return table_find(store, &SECRETS, "WHERE (id = $2 AND tenant = $1) OR (tenant = $1 AND name = LOWER($2))",
                      VALUES(TEXT(tenant), TEXT(reference)), record, err);
}

int store_list_secrets(Database *store, const char *tenant, const Page *page, Records *records, Error *err)
{
    return table_list(store, &SECRETS, "WHERE tenant = $1" AFTER_PAGE_START, VALUES(TEXT(tenant), PAGE_VALUES(page)),
                      records, err);
}

int store_count_secrets(Database *store, const char *tenant, int64_t *count, Error *err)
{
    return sql_run(store, "SELECT COUNT(*) FROM secrets WHERE tenant = $1", VALUES(TEXT(tenant)), read_number, count,
                   err);
}

int store_count_secrets_of_other_keys(Database *store, const char *key_id, int64_t *count, Error *err)
{
    return sql_run(store, "SELECT COUNT(*) FROM secrets WHERE key_id <> $1", VALUES(TEXT(key_id)), read_number, count,
                   err);
}

int store_delete_secret(Database *store, const char *id, Error *err)
{
    return change(store, "DELETE FROM secrets WHERE id = $1", VALUES(TEXT(id)), err);
}

int store_find_secret_write(Database *store, const char *key, SecretWriteRecord *record, Error *err)
{
    return table_find(store, &SECRET_WRITES, "WHERE request_key = $1", VALUES(TEXT(key)), record, err);
}

int store_set_network_policy(Database *store, const char *sandbox, const json_t *policy, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    if (policy)
        json_append(&text, policy);
    return change(store, "UPDATE sandboxes SET network_policy = $2, updated_at = $3 WHERE id = $1",
                  VALUES(TEXT(sandbox), TEXT(policy ? buffer_text(&text) : NULL), NUMBER(clock_wall())), err);
}

int store_add_egress_entry(Database *store, const EgressEntryRecord *place, const char *text, Error *err)
{
    return change(store, "INSERT INTO egress_entries VALUES ($1, $2, $3, $4, $5)",
                  VALUES(TEXT(place->sandbox.text), NUMBER(place->sequence), TEXT(LOGGED_VERDICT_NAMES[place->verdict]),
                         NUMBER(place->ordinal), TEXT(text)),
                  err);
}

int store_last_egress_sequence(Database *store, const char *sandbox, int64_t *sequence, Error *err)
{
    return sql_run(store, "SELECT COALESCE(MAX(sequence), 0) FROM egress_entries WHERE sandbox = $1",
                   VALUES(TEXT(sandbox)), read_number, sequence, err);
}

int store_last_egress_ordinal(Database *store, const char *sandbox, LoggedVerdict verdict, int64_t *ordinal, Error *err)
{
    return sql_run(store, "SELECT COALESCE(MAX(ordinal), 0) FROM egress_entries WHERE sandbox = $1 AND verdict = $2",
                   VALUES(TEXT(sandbox), TEXT(LOGGED_VERDICT_NAMES[verdict])), read_number, ordinal, err);
}

int store_list_egress_entries(Database *store, const char *sandbox, int64_t after, const char *verdict, size_t limit,
                              Records *records, Error *err)
{
    return table_list(
        store, &EGRESS_ENTRIES,
        "WHERE sandbox = $1 AND sequence > $2 AND verdict = COALESCE($3, verdict) ORDER BY sequence LIMIT $4",
        VALUES(TEXT(sandbox), NUMBER(after), TEXT(verdict), NUMBER(limit)), records, err);
}

int store_trim_egress_entries(Database *store, const char *sandbox, LoggedVerdict verdict, int64_t last_ordinal,
                              Error *err)
{
    return change(store, "DELETE FROM egress_entries WHERE sandbox = $1 AND verdict = $2 AND ordinal <= $3",
                  VALUES(TEXT(sandbox), TEXT(LOGGED_VERDICT_NAMES[verdict]), NUMBER(last_ordinal)), err);
}

int store_find_egress_log(Database *store, const char *tenant, const char *sandbox, int64_t since, Error *err)
{
    return sql_run(store,
                   "SELECT 1 FROM sandboxes WHERE id = $2 AND tenant = $1 UNION"
                   " SELECT 1 FROM ended_egress_logs WHERE sandbox = $2 AND tenant = $1 AND ended_at > $3",
                   VALUES(TEXT(tenant), TEXT(sandbox), NUMBER(since)), NULL, NULL, err);
}

int store_expired_egress_logs(Database *store, const char *tenant, int64_t before, int64_t entries_max,
                              Strings *sandboxes, Error *err)
{
    return sql_run(store,
                   "SELECT sandbox FROM (SELECT sandbox, ended_at,"
                   " SUM(entries) OVER (PARTITION BY tenant ORDER BY ended_at DESC, sandbox) AS total"
                   " FROM ended_egress_logs WHERE tenant = COALESCE($1, tenant)) AS logs"
                   " WHERE ended_at <= $2 OR total > $3",
                   VALUES(TEXT(tenant), NUMBER(before), NUMBER(entries_max)), collect_text, sandboxes, err);
}

int store_shrink_egress_log(Database *store, const char *sandbox, size_t limit, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin(store, err);
    int count = !transaction ? -1
                             : change(store,
                                      "DELETE FROM egress_entries WHERE sandbox = $1 AND sequence IN"
                                      " (SELECT sequence FROM egress_entries WHERE sandbox = $1 LIMIT $2)",
                                      VALUES(TEXT(sandbox), NUMBER(limit)), err);

    if (count < 0 || (count == 0 && change(store, "DELETE FROM ended_egress_logs WHERE sandbox = $1",
                                           VALUES(TEXT(sandbox)), err) < 0))
        return -1;
    return sql_commit(TAKE(transaction), err) < 0 ? -1 : count;
}
