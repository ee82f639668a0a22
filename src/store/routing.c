#include "store/routing.h"

#include "store/internal.h"

static bool read_id(void *id, const SqlValue *row)
{
    *(Id *)id = id_of(row[0].text ? row[0].text : "");
    return false;
}

int store_sandbox_of_session(Database *store, const char *session, Id *sandbox, Error *err)
{
    return sql_run(store, "SELECT sandbox FROM sessions WHERE id = $1", VALUES(TEXT(session)), read_id, sandbox, err);
}

int store_sandbox_of_operation(Database *store, const char *operation, Id *sandbox, Error *err)
{
    return sql_run(store, "SELECT sandbox FROM operations WHERE id = $1", VALUES(TEXT(operation)), read_id, sandbox,
                   err);
}

int store_worker_of_build(Database *store, const char *build, Id *worker, Error *err)
{
    return sql_run(store, "SELECT worker FROM builds WHERE id = $1", VALUES(TEXT(build)), read_id, worker, err);
}

int store_live_worker_ids(Database *store, bool only_staying, Strings *ids, Error *err)
{
    return sql_run(store, "SELECT id FROM workers WHERE lease_until >= now_ms() AND is_leaving <= $1",
                   VALUES(NUMBER(!only_staying)), collect_text, ids, err);
}

int store_list_live_workers(Database *store, size_t limit, Records *workers, Error *err)
{
    return table_list(store, &WORKERS, "WHERE lease_until >= now_ms() ORDER BY id LIMIT $1", VALUES(NUMBER(limit)),
                      workers, err);
}
