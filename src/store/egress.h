/* The records of what leaves sandboxes: secrets, policies and the audit log. The rules of records.h apply. */
#pragma once

#include "store/records.h"

typedef struct {
    Id id, tenant;
    char *name;
    int64_t version;
    char *sealed; /* the value, encrypted */
    Id key_id;    /* of the key that it was encrypted with */
    json_t *metadata;
    int64_t created_at, updated_at;
} SecretRecord;

DECLARE_RECORD(SecretRecord, secret_record, SECRETS)
/* By its id or its name, in any letter case. */
int store_find_secret(Database *store, const char *tenant, const char *reference, SecretRecord *record, Error *err);
int store_list_secrets(Database *store, const char *tenant, const Page *page, Records *records, Error *err);
int store_count_secrets(Database *store, const char *tenant, int64_t *count, Error *err);
int store_count_secrets_of_other_keys(Database *store, const char *key_id, int64_t *count, Error *err);
int store_delete_secret(Database *store, const char *id, Error *err);

/* A request that wrote a secret. It goes with its secret, or with store_prune. */
typedef struct {
    RequestKey request;
    Id secret;
    int64_t created_at;
} SecretWriteRecord;

extern const Table SECRET_WRITES;
int store_find_secret_write(Database *store, const char *key, SecretWriteRecord *record, Error *err);

/* The policy may be null. Gives the number of sandboxes that were changed. */
int store_set_network_policy(Database *store, const char *sandbox, const json_t *policy, Error *err);

typedef enum {
    LOGGED_ALLOWED,
    LOGGED_DENIED,
    LOGGED_FAILED,
    LOGGED_VERDICTS,
} LoggedVerdict;

extern const char *const LOGGED_VERDICT_NAMES[LOGGED_VERDICTS + 1];

typedef struct {
    Id sandbox;
    int64_t sequence; /* counts the sandbox's entries, from 1 */
    LoggedVerdict verdict;
    int64_t ordinal; /* counts those with this verdict */
    json_t *entry;   /* as the gateway gave it */
} EgressEntryRecord;

DECLARE_RECORD(EgressEntryRecord, egress_entry_record, EGRESS_ENTRIES)
/* The entry is given as `text`, so that a transaction need not be held while it is written out. */
int store_add_egress_entry(Database *store, const EgressEntryRecord *place, const char *text, Error *err);
/* These give 0 for a log that has none. */
int store_last_egress_sequence(Database *store, const char *sandbox, int64_t *sequence, Error *err);
int store_last_egress_ordinal(Database *store, const char *sandbox, LoggedVerdict verdict, int64_t *ordinal,
                              Error *err);
/* From the oldest. A null verdict lists all. */
int store_list_egress_entries(Database *store, const char *sandbox, int64_t after, const char *verdict, size_t limit,
                              Records *records, Error *err);
int store_trim_egress_entries(Database *store, const char *sandbox, LoggedVerdict verdict, int64_t last_ordinal,
                              Error *err);

/* store_delete_sandbox leaves the log behind. This finds one whose sandbox exists, or was deleted since that time. */
int store_find_egress_log(Database *store, const char *tenant, const char *sandbox, int64_t since, Error *err);
/*
 * Appends the ids of deleted sandboxes whose logs are due to go: those deleted before that time, and each tenant's
 * oldest beyond that many entries. A null tenant lists all.
 */
int store_expired_egress_logs(Database *store, const char *tenant, int64_t before, int64_t entries_max,
                              Strings *sandboxes, Error *err);
/* Deletes up to `limit` entries of such a log, and gives their number. With none left it deletes the log. */
int store_shrink_egress_log(Database *store, const char *sandbox, size_t limit, Error *err);
