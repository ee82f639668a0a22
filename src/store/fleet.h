/*
 * The records of a cluster: its workers, which of them owns what, and what they tell each other. Leases run on the
 * database's clock, so that no two machines' clocks are ever compared.
 */
#pragma once

#include "store/records.h"

typedef struct {
    Id id;
    char *name, *address; /* for people, and HOST:PORT for API pods */
    char *team;           /* whose pools it fills, or empty */
    char *runtimes;       /* their ids, between spaces */
    char *processor;
    int64_t room; /* for how many more sandboxes */
    int64_t is_leaving;
    int64_t lease_until;
} WorkerRecord;

DECLARE_RECORD(WorkerRecord, worker_record, WORKERS)

/* Writes the record, with a lease of that length from now. A new worker has heard every notice so far. */
int store_renew_worker(Database *store, const WorkerRecord *worker, int64_t lease, Error *err);
int store_delete_worker(Database *store, const char *id, Error *err);
/* These list only workers whose lease runs. */
int store_find_live_worker(Database *store, const char *id, Records *workers, Error *err);
/* Those that stay, in a random order, and those with room first. With a runtime, those that have it before all. */
int store_list_staying_workers(Database *store, const char *runtime, size_t limit, Records *workers, Error *err);
/* Those with room for a sandbox of that template: first with a warm VM, then with its snapshot. */
int store_rank_workers(Database *store, const char *tenant, const char *template, size_t limit, Records *workers,
                       Error *err);
/* How many stay of that team, or of all if it is empty, and how many of those come before this one. */
int store_count_team(Database *store, const char *team, const char *id, int64_t *size, int64_t *rank, Error *err);

/* Those whose lease has ended, and whose sandboxes do not say so yet. */
int store_list_unreported_workers(Database *store, Strings *ids, Error *err);
/* Gives 1 if its lease has ended. In a transaction, it then cannot be renewed before that ends. */
int store_hold_lapsed_worker(Database *store, const char *id, Error *err);
/* Makes the sandboxes that have a machine on it read as failed. They stay its own, and keep their settled state. */
int store_report_lost(Database *store, const char *worker, const char *reason, Error *err);
int store_fail_builds_of(Database *store, const char *worker, const char *reason, Error *err);
int store_report_returned(Database *store, const char *worker, Error *err);

/* A negative `ready` notes only that the worker has the snapshot. */
int store_note_holding(Database *store, const char *worker, const char *tenant, const char *template, int64_t ready,
                       Error *err);
int store_take_from_holding(Database *store, const char *worker, const char *tenant, const char *template, Error *err);
int store_count_ready(Database *store, const PoolRecord *pool, int64_t *ready, Error *err);

/* Of any tenant. */
int store_locate_sandbox(Database *store, const char *id, SandboxRecord *record, Error *err);
int store_sandboxes_of_worker(Database *store, const char *worker, Records *records, Error *err);
/* Gives 1 if the record's generation is still the sandbox's. In a transaction, it then stays so until that ends. */
int store_hold_sandbox(Database *store, const SandboxRecord *record, Error *err);
int store_release_sandbox(Database *store, const char *id, Error *err);
/*
 * Sandboxes that any worker may take: those of none, and of one lost worker at random, first those with an operation
 * waiting. One whose machine is on a lost worker is
 * among them only once its life is over, or the worker has been gone for `patience`.
 */
int store_list_strays(Database *store, int64_t patience, size_t limit, Records *records, Error *err);
int store_unfinished_operations_of(Database *store, const char *sandbox, Records *records, Error *err);
/* Those that have not begun. */
int store_queued_operations(Database *store, const char *worker, Records *records, Error *err);
/* Also that of a suspend. */
int store_find_last_snapshot(Database *store, const char *sandbox, SnapshotRecord *record, Error *err);

typedef struct {
    int64_t sequence;
    char *kind;
    Id tenant, subject;
    int64_t created_at;
} NoticeRecord;

DECLARE_RECORD(NoticeRecord, notice_record, NOTICES)
/* Gives it the next sequence number. */
int store_add_notice(Database *store, NoticeRecord *notice, Error *err);
int store_list_unheard_notices(Database *store, const char *worker, Records *notices, Error *err);
int store_note_heard(Database *store, const char *worker, int64_t sequence, Error *err);
/* Counts the live workers, other than this one, that have yet to hear it. */
int store_count_deaf_workers(Database *store, const char *except, int64_t sequence, int64_t *count, Error *err);

/* Forgets notices and holdings older than `age`, and workers that have been gone so long and own nothing. */
int store_prune_fleet(Database *store, int64_t age, Error *err);
