#include "store/schema.h"

/* A migration's number is its place here, from 1. One that was released never changes. Times are milliseconds. */
static const char *const MIGRATIONS[] = {
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);"

    "CREATE TABLE tenants (id TEXT PRIMARY KEY, created_at BIGINT NOT NULL);"

    "CREATE TABLE api_keys ("
    "  id TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE, name TEXT,"
    "  hash TEXT NOT NULL UNIQUE, created_at BIGINT NOT NULL);"

    /* A system template has the empty tenant. */
    "CREATE TABLE templates ("
    "  tenant TEXT NOT NULL, name TEXT NOT NULL, tag TEXT NOT NULL, description TEXT, image TEXT NOT NULL,"
    "  image_size BIGINT NOT NULL, config TEXT NOT NULL, created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL,"
    "  PRIMARY KEY (tenant, name, tag));"

    "CREATE TABLE sandboxes ("
    "  id TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants, name TEXT, state TEXT NOT NULL,"
    "  settled TEXT NOT NULL,"
    "  template TEXT NOT NULL, image TEXT NOT NULL, runtime TEXT NOT NULL, vcpus BIGINT NOT NULL,"
    "  memory_mib BIGINT NOT NULL, disk_mib BIGINT NOT NULL, config TEXT NOT NULL, metadata TEXT NOT NULL,"
    "  machine TEXT NOT NULL, failure TEXT, workload_failed BIGINT NOT NULL, created_at BIGINT NOT NULL,"
    "  updated_at BIGINT NOT NULL);"
    "CREATE INDEX sandboxes_by_age ON sandboxes (tenant, created_at, id);"

    /* An operation outlives its sandbox. */
    "CREATE TABLE operations ("
    "  id TEXT PRIMARY KEY, tenant TEXT NOT NULL, sandbox TEXT NOT NULL, position BIGINT NOT NULL,"
    "  action TEXT NOT NULL, arguments TEXT, state TEXT NOT NULL, result TEXT, error_kind TEXT NOT NULL, error TEXT,"
    "  request_key TEXT NOT NULL, request_hash TEXT NOT NULL, created_at BIGINT NOT NULL, started_at BIGINT NOT NULL,"
    "  completed_at BIGINT NOT NULL);"
    "CREATE UNIQUE INDEX operations_by_key ON operations (request_key) WHERE request_key <> '';"
    "CREATE INDEX operations_by_end ON operations (completed_at);"

    "CREATE TABLE sessions ("
    "  id TEXT PRIMARY KEY, tenant TEXT NOT NULL, sandbox TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,"
    "  kind TEXT NOT NULL, state TEXT NOT NULL, process TEXT NOT NULL, spec TEXT, attach_count BIGINT NOT NULL,"
    "  request_key TEXT NOT NULL, request_hash TEXT NOT NULL, created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL);"
    "CREATE UNIQUE INDEX sessions_by_key ON sessions (request_key) WHERE request_key <> '';"
    "CREATE INDEX sessions_by_age ON sessions (sandbox, created_at, id);"
    "CREATE INDEX sessions_by_state ON sessions (sandbox, state);",

    /* A limit of -1 is none. */
    "ALTER TABLE tenants ADD COLUMN is_erasing BIGINT NOT NULL DEFAULT 0;"
    "ALTER TABLE tenants ADD COLUMN max_sandboxes BIGINT NOT NULL DEFAULT -1;"
    "ALTER TABLE tenants ADD COLUMN max_memory_mib BIGINT NOT NULL DEFAULT -1;"
    "ALTER TABLE tenants ADD COLUMN max_storage_mib BIGINT NOT NULL DEFAULT -1;"
    "ALTER TABLE tenants ADD COLUMN stored_bytes BIGINT NOT NULL DEFAULT 0;"

    "ALTER TABLE sandboxes ADD COLUMN parent TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE sandboxes ADD COLUMN rest TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE sandboxes ADD COLUMN epoch BIGINT NOT NULL DEFAULT 0;"
    "ALTER TABLE sandboxes ADD COLUMN lifecycle TEXT NOT NULL DEFAULT '{}';"
    "ALTER TABLE sandboxes ADD COLUMN accessed_at BIGINT NOT NULL DEFAULT 0;"
    "ALTER TABLE sandboxes ADD COLUMN commanded_at BIGINT NOT NULL DEFAULT 0;"
    "ALTER TABLE sandboxes ADD COLUMN deletes_at BIGINT NOT NULL DEFAULT 0;"

    "CREATE TABLE snapshots ("
    "  id TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE, sandbox TEXT NOT NULL, name "
    "TEXT,"
    "  is_rest BIGINT NOT NULL, manifest TEXT NOT NULL, size BIGINT NOT NULL, template TEXT NOT NULL,"
    "  image TEXT NOT NULL, runtime TEXT NOT NULL, processor TEXT NOT NULL, vcpus BIGINT NOT NULL,"
    "  memory_mib BIGINT NOT NULL, disk_mib BIGINT NOT NULL, config TEXT NOT NULL, created_at BIGINT NOT NULL);"
    "CREATE INDEX snapshots_by_age ON snapshots (tenant, created_at, id);"
    "CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox);"

    "CREATE TABLE pools ("
    "  tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE, template TEXT NOT NULL, replicas BIGINT NOT NULL,"
    "  vcpus BIGINT NOT NULL, memory_mib BIGINT NOT NULL, disk_mib BIGINT NOT NULL, created_at BIGINT NOT NULL,"
    "  PRIMARY KEY (tenant, template));",

    "ALTER TABLE sandboxes ADD COLUMN term TEXT;"
    "ALTER TABLE snapshots ADD COLUMN is_for_boot BIGINT NOT NULL DEFAULT 0;"
    "CREATE INDEX operations_by_sandbox ON operations (sandbox, completed_at);",

    "CREATE TABLE builds ("
    "  id TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE, kind TEXT NOT NULL,"
    "  template TEXT NOT NULL, arguments TEXT, state TEXT NOT NULL, memory_mib BIGINT NOT NULL, release TEXT NOT NULL,"
    "  step BIGINT NOT NULL, error_kind TEXT NOT NULL, error TEXT, created_at BIGINT NOT NULL,"
    "  started_at BIGINT NOT NULL, completed_at BIGINT NOT NULL, request_key TEXT NOT NULL,"
    "  request_hash TEXT NOT NULL);"
    "CREATE UNIQUE INDEX builds_by_key ON builds (request_key) WHERE request_key <> '';"
    "CREATE INDEX builds_by_age ON builds (tenant, created_at, id);"

    "CREATE TABLE build_entries ("
    "  build TEXT NOT NULL REFERENCES builds ON DELETE CASCADE, sequence BIGINT NOT NULL, time BIGINT NOT NULL,"
    "  step BIGINT NOT NULL, level TEXT NOT NULL, message TEXT NOT NULL, done BIGINT NOT NULL, total BIGINT NOT NULL,"
    "  PRIMARY KEY (build, sequence));"

    "CREATE TABLE cached_steps ("
    "  tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE, key TEXT NOT NULL, result TEXT NOT NULL,"
    "  size BIGINT NOT NULL, used_at BIGINT NOT NULL, PRIMARY KEY (tenant, key));",

    "ALTER TABLE sandboxes ADD COLUMN ingress TEXT;",

    "ALTER TABLE sandboxes ADD COLUMN network_policy TEXT;"

    "CREATE TABLE secrets ("
    "  id TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE, name TEXT NOT NULL,"
    "  version BIGINT NOT NULL, sealed TEXT NOT NULL, key_id TEXT NOT NULL, metadata TEXT NOT NULL,"
    "  created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL, UNIQUE (tenant, name));"

    "CREATE TABLE secret_writes ("
    "  request_key TEXT PRIMARY KEY, request_hash TEXT NOT NULL,"
    "  secret TEXT NOT NULL REFERENCES secrets ON DELETE CASCADE, created_at BIGINT NOT NULL);"
    "CREATE INDEX secret_writes_by_secret ON secret_writes (secret);"

    /* An egress log outlives its sandbox, and then has a row in ended_egress_logs. */
    "CREATE TABLE egress_entries ("
    "  sandbox TEXT NOT NULL, sequence BIGINT NOT NULL, verdict TEXT NOT NULL, ordinal BIGINT NOT NULL,"
    "  entry TEXT NOT NULL, PRIMARY KEY (sandbox, sequence));"
    "CREATE INDEX egress_entries_by_verdict ON egress_entries (sandbox, verdict, ordinal);"
    "CREATE TABLE ended_egress_logs ("
    "  sandbox TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants, entries BIGINT NOT NULL,"
    "  ended_at BIGINT NOT NULL);",

    "CREATE TABLE releases ("
    "  tenant TEXT NOT NULL, name TEXT NOT NULL, digest TEXT NOT NULL, description TEXT, image TEXT NOT NULL,"
    "  image_size BIGINT NOT NULL, config TEXT NOT NULL, created_at BIGINT NOT NULL,"
    "  PRIMARY KEY (tenant, name, digest));"
    "CREATE INDEX releases_by_image ON releases (image);"

    "CREATE TABLE tags ("
    "  tenant TEXT NOT NULL, name TEXT NOT NULL, tag TEXT NOT NULL, digest TEXT NOT NULL, updated_at BIGINT NOT NULL,"
    "  PRIMARY KEY (tenant, name, tag), FOREIGN KEY (tenant, name, digest) REFERENCES releases ON DELETE CASCADE);"

    /* An artifact outlives its tenant, until the collector has removed its file. */
    "CREATE TABLE artifacts (id TEXT NOT NULL, tenant TEXT NOT NULL, size BIGINT NOT NULL, PRIMARY KEY (id, tenant));"

    "CREATE TABLE artifact_keys ("
    "  tenant TEXT NOT NULL, digest TEXT NOT NULL, artifact TEXT NOT NULL, note TEXT, kept_until BIGINT NOT NULL,"
    "  PRIMARY KEY (tenant, digest));"
    "CREATE INDEX artifact_keys_by_artifact ON artifact_keys (artifact);"

    "INSERT INTO releases SELECT tenant, name, image, description, image, image_size, config, updated_at"
    "  FROM templates;"
    "INSERT INTO tags SELECT tenant, name, tag, image, updated_at FROM templates;"
    "INSERT INTO artifacts SELECT DISTINCT image, tenant, image_size FROM templates;"
    "DROP TABLE templates;"
    "CREATE VIEW templates AS SELECT tenant, name, tag, digest, description, image, image_size, config, created_at,"
    "  COALESCE(updated_at, created_at) AS updated_at FROM releases LEFT JOIN tags USING (tenant, name, digest);",

    /* On one machine there is no worker, and what it owns has the empty one. */
    "CREATE TABLE workers ("
    "  id TEXT PRIMARY KEY, name TEXT NOT NULL, address TEXT NOT NULL, team TEXT NOT NULL, runtimes TEXT NOT NULL,"
    "  processor TEXT NOT NULL, room BIGINT NOT NULL, is_leaving BIGINT NOT NULL, lease_until BIGINT NOT NULL,"
    "  is_reported BIGINT NOT NULL, heard BIGINT NOT NULL);"

    "CREATE TABLE holdings ("
    "  tenant TEXT NOT NULL, template TEXT NOT NULL, worker TEXT NOT NULL REFERENCES workers ON DELETE CASCADE,"
    "  ready BIGINT NOT NULL, used_at BIGINT NOT NULL, PRIMARY KEY (tenant, template, worker));"

    "CREATE TABLE notices ("
    "  sequence BIGINT PRIMARY KEY, kind TEXT NOT NULL, tenant TEXT NOT NULL, subject TEXT NOT NULL,"
    "  created_at BIGINT NOT NULL);"

    "ALTER TABLE sandboxes ADD COLUMN worker TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE sandboxes ADD COLUMN generation BIGINT NOT NULL DEFAULT 0;"
    "CREATE INDEX sandboxes_by_worker ON sandboxes (worker);"
    "ALTER TABLE builds ADD COLUMN worker TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE pools ADD COLUMN team TEXT;",

    "ALTER TABLE sandboxes ADD COLUMN origin TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE snapshots ADD COLUMN origin TEXT NOT NULL DEFAULT '';",

    "CREATE TABLE managed ("
    "  tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE, kind TEXT NOT NULL, name TEXT NOT NULL,"
    "  owner TEXT NOT NULL, version TEXT NOT NULL, build TEXT NOT NULL, result TEXT NOT NULL, failure TEXT,"
    "  failures BIGINT NOT NULL, failed_at BIGINT NOT NULL, created_at BIGINT NOT NULL,"
    "  PRIMARY KEY (tenant, kind, name));",

    /* Only a cluster has a bucket. */
    "CREATE TABLE deposits ("
    "  id TEXT PRIMARY KEY, shelf TEXT NOT NULL, tenant TEXT NOT NULL, bases TEXT NOT NULL, opened_at BIGINT NOT NULL);"
    "CREATE TABLE chores ("
    "  kind TEXT NOT NULL, tenant TEXT NOT NULL, wishes BIGINT NOT NULL, rests_until BIGINT NOT NULL,"
    "  PRIMARY KEY (kind, tenant));"
    "CREATE TABLE runtimes (id TEXT PRIMARY KEY, manifest TEXT NOT NULL, used_at BIGINT NOT NULL);"
    "CREATE TABLE artifact_holds (artifact TEXT NOT NULL, worker TEXT NOT NULL, PRIMARY KEY (artifact, worker));"
    "ALTER TABLE artifacts ADD COLUMN manifest TEXT NOT NULL DEFAULT '';",
};

static bool read_version(void *version, const SqlValue *row)
{
    *(int64_t *)version = row[0].number;
    return false;
}

int schema_migrate(Database *database, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin(database, err);
    int64_t version = 0, latest = ARRAY_LEN(MIGRATIONS);

    if (!transaction ||
        sql_run_script(database, "CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY)", err) < 0 ||
        sql_run(database, "SELECT COALESCE(MAX(number), 0) FROM migrations", NULL, read_version, &version, err) < 0)
        return -1;
    if (version > latest)
        return error_set(err, ERROR_PRECONDITION,
                         "the records have version %d, and this Berth knows up to %d: upgrade it", (int)version,
                         (int)latest);
    for (; version < latest; version++) {
        if (sql_run_script(database, MIGRATIONS[version], err) < 0 ||
            sql_run(database, "INSERT INTO migrations VALUES ($1)", VALUES(NUMBER(version + 1)), NULL, NULL, err) < 0)
            return error_wrap(err, "migration %d", (int)version + 1);
    }
    return sql_commit(TAKE(transaction), err);
}
