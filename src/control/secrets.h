/*
 * A tenant's secrets. A value goes in, and comes out only to the gateways of sandboxes whose policy names it. A change
 * is in force in all of them when its call returns.
 *
 * A reference is a secret's id or its name. Names are kept in lower case, and match in any. `key` may be null.
 */
#pragma once

#include "control/control.h"
#include "store/egress.h"

#define SECRET_PREFIX "cred_"

enum {
    SECRETS_PER_TENANT_MAX = 1000,
};

/* Both are borrowed. The value loses a byte order mark and the white space around it. */
typedef struct {
    const char *value;
    json_t *metadata; /* an object of strings, or null to leave it as it is */
} SecretContent;

/* A name that is taken is ERROR_CONFLICT. */
int secret_create(const Caller *caller, const char *name, const SecretContent *content, const RequestKey *key,
                  SecretRecord *record, Error *err);
/* Replaces the value, and raises the version. */
int secret_rotate(const Caller *caller, const char *reference, const SecretContent *content, const RequestKey *key,
                  SecretRecord *record, Error *err);
/* Requests that a rule would have put it on are refused from then on, until a secret has that name again. */
int secret_delete(const Caller *caller, const char *reference, Error *err);

int secret_get(const Caller *caller, const char *reference, SecretRecord *record, Error *err);
int secret_list(const Caller *caller, const Page *page, Records *records, Error *err);

/* False if it was stored under another key than this server has. */
bool secret_is_usable(const Control *control, const SecretRecord *record);
