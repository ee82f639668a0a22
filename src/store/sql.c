#include "store/driver.h"

void database_close(Database *database)
{
    database->driver->close(database);
}

int sql_run(Database *database, const char *query, const SqlValue *values, SqlRow *row, void *context, Error *err)
{
    return database->driver->run(database, query, values, row, context, err);
}

int sql_run_script(Database *database, const char *statements, Error *err)
{
    return database->driver->run_script(database, statements, err);
}

Database *sql_begin(Database *database, Error *err)
{
    return sql_begin_for(database, NULL, err);
}

Database *sql_begin_for(Database *database, const char *tenant, Error *err)
{
    return database->driver->begin(database, tenant, err) < 0 ? NULL : database;
}

int sql_commit(Database *database, Error *err)
{
    return database->driver->commit(database, err);
}

void sql_rollback(Database *database)
{
    database->driver->rollback(database);
}

int sql_make_durable(Database *database, Error *err)
{
    return database->driver->make_durable ? database->driver->make_durable(database, err) : 0;
}

void sql_reserve_room(Database *database)
{
    if (database->driver->reserve_room)
        database->driver->reserve_room(database);
}
