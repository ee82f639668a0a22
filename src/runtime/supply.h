/* Decides which parts to make from Debian's packages: those that are missing, and those with a package that is old. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef struct {
    const char *mirror; /* or null */
    bool refreshes;     /* everything is due */
    bool is_offline;    /* nothing that is usable is */
    Buffer origin;      /* today's versions for the last supply, or empty if they are not known */
} Supplier;

#define AUTO_SUPPLIER __attribute__((cleanup(supplier_free)))

void supplier_free(Supplier *supplier);

typedef struct {
    const char *title, *part;
    const char *packages; /* with commas between */
    bool installs;        /* rather than extracts */
    bool is_usable;       /* as it is now */
} Supply;

/* Tells the user too. What is usable stays if the mirror cannot be asked. */
bool supply_is_due(Supplier *supplier, const Supply *supply);
/* Once it has been made. An update that came in between only makes it due once more. */
int supply_note(Supplier *supplier, const Supply *supply, Error *err);
