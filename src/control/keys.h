/* API keys. Only their digests are stored; a key has too many random bits to need a slow hash. */
#pragma once

#include "control/control.h"

/* "e2b_" and 40 hexadecimal digits, a form that some E2B clients insist on. */
Id key_generate(void);
Id key_digest(const char *key);

int key_authenticate(Control *control, const char *key, Caller *caller, Error *err);

/* For the command line. Makes the tenant if it is new. `name` may be null. */
int key_create(Database *store, const char *tenant, const char *name, KeyRecord *record, Id *key, Error *err);
int key_revoke(Database *store, const char *id, Error *err);
