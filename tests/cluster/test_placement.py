"""Which worker a create goes to."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.checks import Counter, wait_for_warm
from support.api import Sandbox
from support.egress import unique
from support.server import wait_until

ROOM = 2  # of each worker


@pytest.fixture(scope="module")
def shared_fleet(new_fleet):
    with new_fleet("--max-sandboxes", str(ROOM), workers=2, apis=2) as fleet:
        yield fleet


@pytest.fixture(autouse=True)
def all_room_is_known(fleet):
    fleet.wait_for_room(2 * ROOM)


def create_at_once(fleet, count, headers=None):
    """The responses, from each API pod in turn."""

    def create(number):
        return fleet.apis[number % 2].api.request("POST", "/v1/sandboxes", {"template": "base"}, headers)

    with ThreadPoolExecutor(count) as pool:
        return [*pool.map(create, range(count))]


def test_creates_fill_every_worker_and_then_get_503_until_there_is_room(fleet):
    responses = create_at_once(fleet, 2 * ROOM + 3)
    assert sorted(response.status for response in responses) == [202] * 2 * ROOM + [503] * 3
    for response in responses:
        if response.status == 202:
            assert fleet.api.wait(response.json())["state"] == "succeeded"
        else:
            error = response.refusal(503)
            assert error["code"] == "capacity_unavailable" and error["retryable"] and response.headers["Retry-After"]
    assert [len(worker.machines()) for worker in fleet.workers] == [ROOM, ROOM]

    sleeper, other, *_ = (Sandbox(fleet.api, each) for each in fleet.api.sandbox_ids())
    sleeper.act("suspend")
    fleet.wait_for_room(1)
    fleet.api.create()
    assert sleeper.post("files:stat", path=".").refusal(503)["retryable"] and sleeper.get()["state"] == "suspended"


def test_a_sandbox_whose_worker_is_full_wakes_on_one_with_room(fleet):
    full, empty = fleet.workers
    counter = Counter(sleeper := fleet.create_on(full))
    sleeper.act("suspend")
    for _ in range(ROOM):
        fleet.create_on(full)
    counter.assert_goes_on()
    assert fleet.worker_of(sleeper) is empty


def test_a_create_prefers_a_warm_vm_and_then_a_worker_that_has_the_snapshot(fleet):
    holder = fleet.workers[1]
    sandbox = fleet.create_on(holder)
    snapshot = sandbox.act("checkpoint")["snapshot_id"]
    for _ in range(6):
        sandbox.delete()
        fleet.wait_for_room(2 * ROOM)
        assert fleet.worker_of(sandbox := fleet.api.create(template=snapshot)) is holder
    sandbox.delete()

    fleet.api.call("PUT", "/v1/pools/base", {"replicas": 1})
    for _ in range(6):
        wait_until(lambda: sum(len(worker.machines()) for worker in fleet.workers) == 1)
        wait_for_warm(fleet.api, "base", 1)
        warm = set.union(*(worker.machines() for worker in fleet.workers))
        sandbox = fleet.api.create()
        assert {fleet.machine_of(sandbox)} == warm
        sandbox.delete()
    fleet.api.call("DELETE", "/v1/pools/base")
    wait_until(lambda: not any(worker.machines() for worker in fleet.workers))


def test_one_key_makes_one_sandbox_whichever_pods_it_reaches(fleet):
    responses = create_at_once(fleet, 8, {"Idempotency-Key": unique("key")})
    assert [response.status for response in responses] == [202] * 8
    made = {fleet.api.wait(response.json())["result"]["sandbox_id"] for response in responses}
    assert len(made) == 1 and made == fleet.api.sandbox_ids()


def test_a_create_passes_over_a_dead_worker_whose_lease_still_runs(fleet):
    dead, live = fleet.workers
    dead.kill()
    assert [fleet.worker_of(fleet.api.create()) for _ in range(ROOM)] == [live] * ROOM
