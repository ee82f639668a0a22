"""What a cluster asks of PostgreSQL and S3. docs/kubernetes.md works from these figures, which -s prints."""

import contextlib
import time
from dataclasses import dataclass

import pytest

from cluster.checks import wait_for_warm
from cluster.services import query
from support.server import wait_until

CREATES, QUIET_SECONDS = 8, 10
LEASE = "30s"  # the default, since it sets how often a worker writes


@dataclass
class Cost:
    seconds: float = 0
    statements: float = 0
    s3_requests: float = 0
    s3_mib: float = 0


@pytest.fixture(scope="module")
def shared_fleet(new_fleet):
    with new_fleet("--lease", LEASE, workers=1, apis=1) as fleet:
        yield fleet


@contextlib.contextmanager
def measured(fleet, what, count=1, idle=None):
    """For each of `count`, less what an idle fleet would have asked in the same time."""
    cost, began = Cost(), time.monotonic()
    statements, traffic = fleet.postgres.statements(fleet.database), fleet.minio.traffic()
    yield cost
    statements, traffic = fleet.postgres.statements(fleet.database) - statements, fleet.minio.traffic() - traffic
    cost.seconds = time.monotonic() - began
    background = idle.statements * cost.seconds / idle.seconds if idle else 0
    cost.statements = (statements.total() - background) / count
    cost.s3_mib = (traffic.pop("sent", 0) + traffic.pop("received", 0)) / count / 2**20
    cost.s3_requests = traffic.total() / count
    print(f"\n{what}: {cost}")
    for text, calls in [*statements.most_common(30), *traffic.items()]:
        print(f"  {calls / count:7.2f}  {text[:50]} … {text[-60:]}")


def at_rest(fleet, what):
    with measured(fleet, f"{what}, in {QUIET_SECONDS} s") as cost:
        time.sleep(QUIET_SECONDS)  # the time that is measured
    return cost


def test_creates_and_running_sandboxes_cost_the_records_little_and_s3_nothing(fleet):
    api = fleet.api
    api.create().delete()
    # A worker that has just started sweeps the bucket.
    wait_until(lambda: fleet.query("SELECT 1 FROM chores WHERE kind = 'snapshots' AND tenant = 'default'"))
    wait_until(lambda: not fleet.query("SELECT 1 FROM chores WHERE wishes > 0"))
    idle = at_rest(fleet, "a worker and an API pod")
    with measured(fleet, "a create from the cache", CREATES, idle) as restore:
        sandboxes = [api.create() for _ in range(CREATES)]
    busy = at_rest(fleet, f"the same with {CREATES} running sandboxes")
    with measured(fleet, "a command", CREATES, idle) as command:
        for sandbox in sandboxes:
            sandbox.sh("true")
    with measured(fleet, "a first suspend", 1, idle):
        sandboxes[0].act("suspend")
    with measured(fleet, "a suspend", 1, idle) as suspend:
        sandboxes[1].act("suspend")
    with measured(fleet, "a wake", 1, idle) as wake:
        sandboxes[1].act("wake")
    with measured(fleet, "a delete", CREATES, idle) as delete:
        for sandbox in sandboxes:
            sandbox.delete()

    api.call("PUT", "/v1/pools/base", {"replicas": CREATES})
    wait_for_warm(api, "base", CREATES)
    with measured(fleet, "a create from a pool", CREATES, idle) as claim:
        for _ in range(CREATES):
            api.create()
    api.call("DELETE", "/v1/pools/base")
    sql = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    print("connections of the two:", connections := int(query(fleet.database, sql)[0][0]))

    assert 0 < idle.statements < 20 * QUIET_SECONDS and busy.statements < 2 * idle.statements and connections <= 20
    assert all(0 < cost.statements < 60 for cost in (restore, claim, command, delete))
    assert idle.s3_requests == busy.s3_requests == restore.s3_requests == command.s3_requests == 0
    assert 0 < suspend.s3_requests < 500 and wake.s3_requests < 500
