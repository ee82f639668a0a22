#include "store/fleet.h"

#include "base/clock.h"
#include "store/internal.h"

#define IS_LIVE "lease_until >= (SELECT now_ms())" /* so the clock is read once, and not for each row */
#define STAYS IS_LIVE " AND is_leaving = 0"

static const Column WORKER_COLUMNS[] = {
    COLUMN(WorkerRecord, id, ID),
    COLUMN(WorkerRecord, name, TEXT),
    COLUMN(WorkerRecord, address, TEXT),
    COLUMN(WorkerRecord, team, TEXT),
    COLUMN(WorkerRecord, runtimes, TEXT),
    COLUMN(WorkerRecord, processor, TEXT),
    COLUMN(WorkerRecord, room, NUMBER),
    COLUMN(WorkerRecord, is_leaving, NUMBER),
    COLUMN(WorkerRecord, lease_until, NUMBER),
};

static const Column NOTICE_COLUMNS[] = {
    COLUMN(NoticeRecord, sequence, NUMBER), COLUMN(NoticeRecord, kind, TEXT),         COLUMN(NoticeRecord, tenant, ID),
    COLUMN(NoticeRecord, subject, ID),      COLUMN(NoticeRecord, created_at, NUMBER),
};

const Table WORKERS = TABLE("workers", WorkerRecord, WORKER_COLUMNS, 1);
const Table NOTICES = TABLE("notices", NoticeRecord, NOTICE_COLUMNS, 1);

int store_renew_worker(Database *store, const WorkerRecord *worker, int64_t lease, Error *err)
{
    return change(store,
                  "INSERT INTO workers VALUES ($1, $2, $3, $4, $5, $6, $7, $8, now_ms() + $9, 0,"
                  " (SELECT COALESCE(MAX(sequence), 0) FROM notices)) ON CONFLICT (id) DO UPDATE SET name = $2,"
                  " address = $3, team = $4, runtimes = $5, processor = $6, room = $7, is_leaving = $8,"
                  " lease_until = now_ms() + $9, is_reported = 0",
                  VALUES(TEXT(worker->id.text), TEXT(worker->name), TEXT(worker->address), TEXT(worker->team),
                         TEXT(worker->runtimes), TEXT(worker->processor), NUMBER(worker->room),
                         NUMBER(worker->is_leaving), NUMBER(lease)),
                  err);
}

int store_delete_worker(Database *store, const char *id, Error *err)
{
    return change(store, "DELETE FROM workers WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE worker = $1)",
                  VALUES(TEXT(id)), err);
}

int store_find_live_worker(Database *store, const char *id, Records *workers, Error *err)
{
    return table_list(store, &WORKERS, "WHERE id = $1 AND " IS_LIVE, VALUES(TEXT(id)), workers, err);
}

int store_list_staying_workers(Database *store, const char *runtime, size_t limit, Records *workers, Error *err)
{
    return table_list(store, &WORKERS,
                      "WHERE " STAYS
                      " ORDER BY runtimes LIKE '% ' || $1 || ' %' DESC, room > 0 DESC, random() LIMIT $2",
                      VALUES(TEXT(runtime ? runtime : ""), NUMBER(limit)), workers, err);
}

int store_rank_workers(Database *store, const char *tenant, const char *template, size_t limit, Records *workers,
                       Error *err)
{
    return table_list(store, &WORKERS,
                      "LEFT JOIN (SELECT worker, MAX(ready) AS ready FROM holdings WHERE tenant IN ($1, '')"
                      " AND template = $2 GROUP BY worker) AS held ON worker = id WHERE " STAYS " AND room > 0"
                      " ORDER BY CASE WHEN ready > 0 THEN 0 WHEN ready = 0 THEN 1 ELSE 2 END, random() LIMIT $3",
                      VALUES(TEXT(tenant), TEXT(template), NUMBER(limit)), workers, err);
}

int store_count_team(Database *store, const char *team, const char *id, int64_t *size, int64_t *rank, Error *err)
{
    int64_t numbers[2] = {0};
    int result = sql_run(
        store, "SELECT COUNT(*), COUNT(CASE WHEN id < $2 THEN 1 END) FROM workers WHERE " STAYS " AND $1 IN (team, '')",
        VALUES(TEXT(team), TEXT(id)), read_two_numbers, numbers, err);

    *size = numbers[0];
    *rank = numbers[1];
    return result;
}

int store_list_unreported_workers(Database *store, Strings *ids, Error *err)
{
    return sql_run(store, "SELECT id FROM workers WHERE is_reported = 0 AND NOT " IS_LIVE, NULL, collect_text, ids,
                   err);
}

int store_hold_lapsed_worker(Database *store, const char *id, Error *err)
{
    return change(store, "UPDATE workers SET room = 0 WHERE id = $1 AND NOT " IS_LIVE, VALUES(TEXT(id)), err);
}

int store_report_lost(Database *store, const char *worker, const char *reason, Error *err)
{
    if (change(store, "UPDATE workers SET is_reported = 1 WHERE id = $1", VALUES(TEXT(worker)), err) < 0)
        return -1;
    return change(store,
                  "UPDATE sandboxes SET state = 'failed', failure = $2, workload_failed = 0, updated_at = $3"
                  " WHERE worker = $1 AND machine <> '' AND state <> 'failed'",
                  VALUES(TEXT(worker), TEXT(reason), NUMBER(clock_wall())), err);
}

int store_fail_builds_of(Database *store, const char *worker, const char *reason, Error *err)
{
    return change(store,
                  "UPDATE builds SET state = 'failed', error_kind = $2, error = $3, memory_mib = 0, completed_at = $4"
                  " WHERE worker = $1 AND completed_at = 0",
                  VALUES(TEXT(worker), TEXT(ERROR_KIND_NAMES[ERROR_UNAVAILABLE]), TEXT(reason), NUMBER(clock_wall())),
                  err);
}

int store_report_returned(Database *store, const char *worker, Error *err)
{
    return change(store,
                  "UPDATE sandboxes SET state = settled, failure = NULL, updated_at = $2"
                  " WHERE worker = $1 AND state = 'failed' AND settled <> 'failed'",
                  VALUES(TEXT(worker), NUMBER(clock_wall())), err);
}

int store_note_holding(Database *store, const char *worker, const char *tenant, const char *template, int64_t ready,
                       Error *err)
{
    if (ready < 0)
        return change(store,
                      "INSERT INTO holdings VALUES ($1, $2, $3, 0, now_ms())"
                      " ON CONFLICT (tenant, template, worker) DO UPDATE SET used_at = now_ms()",
                      VALUES(TEXT(tenant), TEXT(template), TEXT(worker)), err);
    return change(store,
                  "INSERT INTO holdings VALUES ($1, $2, $3, $4, now_ms()) ON CONFLICT (tenant, template, worker)"
                  " DO UPDATE SET ready = $4, used_at = now_ms() WHERE holdings.ready <> $4",
                  VALUES(TEXT(tenant), TEXT(template), TEXT(worker), NUMBER(ready)), err);
}

int store_take_from_holding(Database *store, const char *worker, const char *tenant, const char *template, Error *err)
{
    return change(store,
                  "UPDATE holdings SET ready = ready - 1 WHERE tenant = $1 AND template = $2 AND worker = $3"
                  " AND ready > 0",
                  VALUES(TEXT(tenant), TEXT(template), TEXT(worker)), err);
}

int store_count_ready(Database *store, const PoolRecord *pool, int64_t *ready, Error *err)
{
    return sql_run(store,
                   "SELECT CAST(COALESCE(SUM(ready), 0) AS BIGINT) FROM holdings JOIN workers ON worker = id"
                   " WHERE tenant = $1 AND template = $2 AND $3 IN (team, '') AND " STAYS,
                   VALUES(TEXT(pool->tenant.text), TEXT(pool->template), TEXT(pool->team ? pool->team : "")),
                   read_number, ready, err);
}

int store_locate_sandbox(Database *store, const char *id, SandboxRecord *record, Error *err)
{
    return table_find(store, &SANDBOXES, "WHERE id = $1", VALUES(TEXT(id)), record, err);
}

int store_sandboxes_of_worker(Database *store, const char *worker, Records *records, Error *err)
{
    return table_list(store, &SANDBOXES, "WHERE worker = $1", VALUES(TEXT(worker)), records, err);
}

int store_hold_sandbox(Database *store, const SandboxRecord *record, Error *err)
{
    return change(store, "UPDATE sandboxes SET generation = $2 WHERE id = $1 AND generation = $2",
                  VALUES(TEXT(record->id.text), NUMBER(record->generation)), err);
}

int store_release_sandbox(Database *store, const char *id, Error *err)
{
    return change(store, "UPDATE sandboxes SET worker = '', generation = generation + 1 WHERE id = $1",
                  VALUES(TEXT(id)), err);
}

/* Every worker asks often. One lost worker at a time lets this go by the index: for all, PostgreSQL reads every row. */
int store_list_strays(Database *store, int64_t patience, size_t limit, Records *records, Error *err)
{
    return table_list(store, &SANDBOXES,
                      "WHERE worker IN ('', (SELECT id FROM workers WHERE NOT " IS_LIVE
                      " AND (SELECT 1 FROM sandboxes WHERE worker = workers.id LIMIT 1) = 1 ORDER BY random() LIMIT 1))"
                      " AND (machine = '' OR deletes_at BETWEEN 1 AND now_ms()"
                      " OR worker IN (SELECT id FROM workers WHERE lease_until < now_ms() - $1))"
                      " ORDER BY id IN (SELECT sandbox FROM operations WHERE completed_at = 0) DESC, random() LIMIT $2",
                      VALUES(NUMBER(patience), NUMBER(limit)), records, err);
}

int store_unfinished_operations_of(Database *store, const char *sandbox, Records *records, Error *err)
{
    return table_list(store, &OPERATIONS, "WHERE sandbox = $1 AND completed_at = 0 ORDER BY position, created_at",
                      VALUES(TEXT(sandbox)), records, err);
}

int store_queued_operations(Database *store, const char *worker, Records *records, Error *err)
{
    return table_list(store, &OPERATIONS,
                      "WHERE completed_at = 0 AND state = 'queued'"
                      " AND EXISTS (SELECT 1 FROM sandboxes WHERE sandboxes.id = sandbox AND worker = $1)"
                      " ORDER BY position, created_at",
                      VALUES(TEXT(worker)), records, err);
}

int store_find_last_snapshot(Database *store, const char *sandbox, SnapshotRecord *record, Error *err)
{
    return table_find(store, &SNAPSHOTS, "WHERE sandbox = $1 ORDER BY created_at DESC LIMIT 1", VALUES(TEXT(sandbox)),
                      record, err);
}

/* Notices are numbered one at a time, so that whoever has heard one has heard all before it. */
int store_add_notice(Database *store, NoticeRecord *notice, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, "/notices", err);

    if (!transaction ||
        sql_run(store, "SELECT COALESCE(MAX(sequence), 0) + 1 FROM notices", NULL, read_number, &notice->sequence,
                err) < 0 ||
        table_put(store, &NOTICES, notice, err) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

int store_list_unheard_notices(Database *store, const char *worker, Records *notices, Error *err)
{
    return table_list(store, &NOTICES, "WHERE sequence > (SELECT heard FROM workers WHERE id = $1) ORDER BY sequence",
                      VALUES(TEXT(worker)), notices, err);
}

int store_note_heard(Database *store, const char *worker, int64_t sequence, Error *err)
{
    return change(store, "UPDATE workers SET heard = $2 WHERE id = $1", VALUES(TEXT(worker), NUMBER(sequence)), err);
}

int store_count_deaf_workers(Database *store, const char *except, int64_t sequence, int64_t *count, Error *err)
{
    return sql_run(store, "SELECT COUNT(*) FROM workers WHERE id <> $1 AND heard < $2 AND " IS_LIVE,
                   VALUES(TEXT(except), NUMBER(sequence)), read_number, count, err);
}

int store_prune_fleet(Database *store, int64_t age, Error *err)
{
    static const char *const queries[] = {
        "DELETE FROM notices WHERE created_at < now_ms() - $1 AND sequence < (SELECT MAX(sequence) FROM notices)",
        "DELETE FROM holdings WHERE ready = 0 AND used_at < now_ms() - $1",
        "DELETE FROM workers WHERE lease_until < now_ms() - $1"
        " AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE worker = workers.id)",
    };

    FOR_EACH (query, queries) {
        if (change(store, *query, VALUES(NUMBER(age)), err) < 0)
            return -1;
    }
    return 0;
}
