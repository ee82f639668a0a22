#include "store/upkeep.h"

#include "store/internal.h"

#define RESTING_STATES "('suspended', 'stopped', 'failed')"
#define NOT_AT_REST " FROM sandboxes WHERE state NOT IN " RESTING_STATES

int store_runtimes_in_use(Database *store, Strings *runtimes, Error *err)
{
    return sql_run(store, "SELECT runtime" NOT_AT_REST " UNION SELECT runtime FROM snapshots", NULL, collect_text,
                   runtimes, err);
}

int store_sandboxes_not_at_rest(Database *store, Strings *sandboxes, Error *err)
{
    return sql_run(store, "SELECT id || ' (tenant ' || tenant || ')'" NOT_AT_REST " ORDER BY id", NULL, collect_text,
                   sandboxes, err);
}

int store_machines_at_rest(Database *store, Strings *machines, Error *err)
{
    return sql_run(store, "SELECT machine FROM sandboxes WHERE machine <> '' AND state IN " RESTING_STATES, NULL,
                   collect_text, machines, err);
}
