"""One real worker and API pod, among the records of a large cluster. -s prints the figures of docs/kubernetes.md."""

import time
from dataclasses import dataclass

WORKERS, SANDBOXES, TENANTS = 1000, 100_000, 100
CREATES, QUIET_SECONDS = 4, 5

# Copies of real rows. The workers have no room, so nothing is sent to them. Each has the template's snapshot.
CROWD = """
INSERT INTO workers SELECT copy.* FROM workers w, generate_series(2, :workers) n, jsonb_populate_record(w,
    jsonb_build_object('id', 'wrk_' || n, 'name', 'crowd', 'room', 0, 'lease_until', now_ms() + 3600000)) copy;
INSERT INTO holdings SELECT 'default', 'base:latest', id, 0, now_ms() FROM workers WHERE name = 'crowd';
INSERT INTO tenants (id, created_at) SELECT 'crowd' || n, 1 FROM generate_series(1, :tenants) n;
INSERT INTO sandboxes SELECT copy.* FROM sandboxes s, generate_series(1, :sandboxes) n, jsonb_populate_record(s,
    jsonb_build_object('id', 'sbx_' || n, 'tenant', 'crowd' || n % :tenants + 1,
                       'worker', 'wrk_' || n % (:workers - 1) + 2)) copy;
VACUUM ANALYZE;
CREATE EXTENSION pg_stat_statements"""

SPENT = """SELECT total_exec_time, shared_blks_hit + shared_blks_read, wal_bytes, calls, right(query, 120)
    FROM pg_stat_statements JOIN pg_database ON oid = dbid
    WHERE datname = current_database() AND query NOT LIKE '%pg_stat_statements%' ORDER BY 1 DESC"""


@dataclass
class Cost:
    seconds: float
    milliseconds: float  # of executing, without parsing, planning and the disk's flush
    pages: float
    log_bytes: float


def measure(fleet, what, work):
    fleet.query("SELECT pg_stat_statements_reset()")
    began = time.monotonic()
    work()
    rows = fleet.query(SPENT)
    cost = Cost(time.monotonic() - began, *(sum(float(row[column]) for row in rows) for column in range(3)))
    print(f"\n{what}: {cost}", *rows[:6], sep="\n  ")
    return cost


def test_neither_waiting_nor_a_create_reads_the_sandboxes_of_others(start_fleet):
    fleet = start_fleet("--lease", "30s", workers=1, apis=1)
    fleet.api.create()
    fleet.query(CROWD, workers=WORKERS, sandboxes=SANDBOXES, tenants=TENANTS)
    [(table, size)] = fleet.query(
        "SELECT relpages, pg_total_relation_size(oid) FROM pg_class WHERE relname = 'sandboxes'"
    )
    print(f"\na sandbox's record: {int(size) // SANDBOXES} bytes")

    idle = measure(fleet, "at rest", lambda: time.sleep(QUIET_SECONDS))  # the time that is measured
    busy = measure(fleet, f"{CREATES} creates", lambda: [fleet.api.create() for _ in range(CREATES)])

    assert 0 < idle.pages / idle.seconds < int(table) / 10
    assert 0 < (busy.pages - idle.pages / idle.seconds * busy.seconds) / CREATES < int(table) / 10
