/* The tables, as numbered migrations. */
#pragma once

#include "store/sql.h"

/* Applies those that are missing, all or none. Refuses records from a newer release. */
int schema_migrate(Database *database, Error *err);
