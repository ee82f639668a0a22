/*
 * Records for a test: in SQLite, or in the PostgreSQL database that TEST_DATABASE names, which is emptied before each.
 * tests/cluster/test_records.py runs these tests that way.
 */
#pragma once

#include "store/records.h"
#include "unit.h"

#define with_records(test) cmocka_unit_test_setup_teardown(test, records_enter, scratch_leave)

int records_enter(void **state);
bool is_postgres(void);

/* Each call gives another handle on the same records. The first does not migrate them. */
Database *open_database(void);
Database *open_store(void);

int count_rows(Database *store, const char *query);

/* Of the default tenant unless they say otherwise. What must not be null is filled in. */
int put_sandbox_as(Database *store, SandboxRecord record, Error *err);
int put_snapshot_as(Database *store, SnapshotRecord record, Error *err);
void put_worker(Database *store, const char *id, const char *team, int64_t room, int64_t lease);

/* These join the texts, or the ids that the records start with, by spaces. They empty the list. */
void assert_texts(Strings *texts, const char *expected);
void assert_ids(Records *records, const char *expected);

#define assert_gives(call, expected)                \
    do {                                            \
        int given = (call);                         \
                                                    \
        if (given < 0)                              \
            fail_msg("%s: %s", #call, err.message); \
        assert_int_equal(given, expected);          \
    } while (0)

/* These expect the call to fill in a variable named `records`, `texts` or `number`. */
#define assert_lists(call, ids)    \
    do {                           \
        Records records = {0};     \
                                   \
        assert_succeeds(call);     \
        assert_ids(&records, ids); \
    } while (0)
#define assert_appends(call, expected)  \
    do {                                \
        Strings texts = {0};            \
                                        \
        assert_succeeds(call);          \
        strings_sort(&texts);           \
        assert_texts(&texts, expected); \
    } while (0)
#define assert_counts(call, expected)       \
    do {                                    \
        int64_t number = -1;                \
                                            \
        assert_succeeds(call);              \
        assert_int_equal(number, expected); \
    } while (0)
