"""Sandboxes that go from one worker to another, and what they keep."""

import signal
from concurrent.futures import ThreadPoolExecutor

from cluster.checks import Counter, Guard
from support.api import Sandbox
from support.counter import ask_counter, wait_for_state, wait_until_gone
from support.egress import SECRETS, egress_log, unique
from support.server import wait_until


def test_a_drain_keeps_sandboxes_in_every_state_and_a_stream_carries_on(fleet):
    old, new = fleet.workers
    running, paused, suspended, stopped = sandboxes = [fleet.create_on(old) for _ in range(4)]
    counters = [Counter(sandbox) for sandbox in (running, paused, suspended)]
    for sandbox in sandboxes:
        sandbox.write("file", sandbox.id.encode())
    paused.act("pause")
    suspended.act("suspend")
    stopped.act("stop")

    with counters[0].followed():
        old.stop()
        assert not old.machines()
        assert [sandbox.get()["state"] for sandbox in sandboxes[1:]] == ["suspended", "suspended", "stopped"]
        for counter in counters:
            counter.assert_goes_on()

    stopped.post("commands", command=["true"]).refusal(409, state="stopped")
    stopped.act("start")
    for sandbox in sandboxes:
        assert sandbox.read("file") == sandbox.id.encode() and fleet.worker_of(sandbox) is new


def test_a_sandbox_that_was_running_runs_on_though_nobody_asks(fleet, witness):
    old, new = fleet.workers
    calls = witness(fleet.create_on(old))
    old.stop()
    wait_until(lambda: [call.source for call in calls.open_calls()] == [new.machine.address])
    calls.assert_one_at_a_time()


def test_the_policy_and_its_secret_hold_on_the_next_worker_and_follow_a_rotation(fleet, hosts):
    old, new = fleet.workers
    guard = Guard(fleet.api, hosts)
    sandbox = fleet.create_on(old, network_policy=guard.policy)
    guard.assert_holds(sandbox)
    assert egress_log(sandbox)
    old.stop()
    guard.assert_holds(sandbox)

    guard.value = unique("rotated")
    old.start().api.call("PUT", f"{SECRETS}/{guard.secret}", {"value": guard.value})
    guard.assert_holds(sandbox)
    assert fleet.worker_of(sandbox) is new


def test_a_suspend_is_safe_once_it_is_acknowledged(fleet):
    old, new = fleet.workers
    counter = Counter(sandbox := fleet.create_on(old))
    sandbox.act("suspend")
    old.kill()
    old.wait_until_lapsed()
    assert sandbox.get()["state"] == "suspended"
    counter.assert_goes_on()
    assert fleet.worker_of(sandbox) is new


def test_without_s3_a_suspend_fails_and_a_drain_waits(fleet, minio):
    old, new = fleet.workers
    counter = Counter(sandbox := fleet.create_on(old))
    with minio.stopped():
        operation = fleet.api.wait(fleet.api.call("POST", f"{sandbox.path}:suspend"))
        assert operation["state"] == "failed" and operation["terminal_error"]["retryable"], operation
        assert sandbox.get()["state"] == "running"
        counter.assert_goes_on()
        old.monitor.send_signal(signal.SIGTERM)
        wait_until(lambda: old.health.request("GET", "/readyz").status == 503)
        assert old.is_running and fleet.worker_of(sandbox) is old
    old.wait_for_exit()
    counter.assert_goes_on()
    assert fleet.worker_of(sandbox) is new


def test_sandboxes_and_their_timers_outlast_all_workers_and_two_never_wake_one(fleet):
    counter = Counter(sandbox := fleet.create_on(fleet.workers[0]))
    sandbox.act("suspend")
    doomed = fleet.create_on(fleet.workers[0], max_lifetime="10s")
    for worker in reversed(fleet.workers):
        worker.stop()
    assert sandbox.post("commands", command=["true"]).refusal(503)["retryable"]
    fleet.revive()

    with ThreadPoolExecutor() as pool:
        answers = [*pool.map(lambda worker: worker.api.request("POST", f"{sandbox.path}:wake"), fleet.workers * 2)]
    owner = fleet.worker_of(sandbox)
    assert [answer.status == 202 for answer in answers] == [worker is owner for worker in fleet.workers * 2]
    wait_for_state(sandbox, "running")
    counter.assert_goes_on()
    wait_until_gone(doomed)
    wait_until(lambda: [len(worker.machines()) for worker in fleet.workers] == [w is owner for w in fleet.workers])


def test_a_snapshot_of_one_worker_starts_on_another_until_it_is_deleted(fleet):
    first, second = fleet.workers
    counter = Counter(sandbox := fleet.create_on(first))
    snapshot = sandbox.act("checkpoint")["snapshot_id"]
    sandbox.delete()
    copy = fleet.create_on(second, template=snapshot)
    child = Sandbox(fleet.api, copy.act("fork")["results"][0]["sandbox_id"])
    first.api.call("DELETE", f"/v1/snapshots/{snapshot}")
    second.api.request("POST", "/v1/sandboxes", {"template": snapshot}).refusal(400, "not found")

    second.stop()
    assert ask_counter(copy).secret == ask_counter(child).secret == counter.last.secret
