"""Workers that die, hang or are cut off. A sandbox never runs in two places, and none is killed for an outage."""

import os
import signal

from cluster.checks import Counter, assert_retryable, wait_until_reported_lost
from support.api import Sandbox
from support.counter import wait_for_state
from support.server import wait_until


def test_a_lapse_pauses_vms_and_closes_gateways_until_the_worker_returns(fleet, witness):
    worker = fleet.workers[0]
    sandbox, paused = fleet.create_on(worker), fleet.create_on(worker)
    counter, calls = Counter(sandbox), witness(sandbox)
    paused.act("pause")
    with worker.partitioned():
        wait_until_reported_lost(sandbox)
        assert worker.vm_states() == ["T", "T"] and not calls.open_calls()
        sandbox.post("commands", command=["true"]).refusal(409, state="failed")

    wait_for_state(sandbox, "running")
    wait_for_state(paused, "paused")
    counter.assert_goes_on()
    assert calls.call().source == worker.machine.address and paused.sh("echo awake") == "awake"


def test_vms_stop_on_time_though_their_server_hangs(fleet, witness):
    worker = fleet.workers[0]
    sandbox = fleet.create_on(worker)
    counter, calls, server = Counter(sandbox), witness(sandbox), worker.pid
    os.kill(server, signal.SIGSTOP)
    try:
        wait_until_reported_lost(sandbox)
        assert worker.vm_states() == ["T"] and not calls.open_calls()
    finally:
        os.kill(server, signal.SIGKILL)  # its monitor starts another, which finds the VM
    wait_for_state(sandbox, "running")
    counter.assert_goes_on()
    assert calls.call().source == worker.machine.address


def test_a_start_elsewhere_waits_out_the_lease_and_the_old_worker_is_fenced(fleet, witness):
    old, new = fleet.workers
    moved, left = fleet.create_on(old), fleet.create_on(old)
    counters, calls = [Counter(moved), Counter(left)], witness(moved)
    moved.act("checkpoint")
    moved.write("file", b"old")

    with old.partitioned():
        answers = []
        wait_until(lambda: answers.append(new.api.request("POST", f"{moved.path}:start")) or answers[-1].status < 300)
        assert old.vm_states() == ["T", "T"] and len(answers) > 1
        for answer in answers[:-1]:
            assert_retryable(answer)
        assert fleet.api.wait(answers[-1].json())["state"] == "succeeded"
        counters[0].assert_is_the_same_process()
        moved.sh("test ! -e file && echo new > file")
        record = fleet.query("SELECT worker, generation, machine FROM sandboxes WHERE id = :'id'", id=moved.id)

    wait_for_state(left, "running")
    counters[1].assert_goes_on()
    wait_until(lambda: len(old.machines()) == 1)
    assert_retryable(Sandbox(old.api, moved.id).post("files:stat", path="file"))
    assert_retryable(old.api.request("DELETE", moved.path))
    assert fleet.query("SELECT worker, generation, machine FROM sandboxes WHERE id = :'id'", id=moved.id) == record
    assert moved.read("file") == b"new\n" and calls.call().source == new.machine.address
    calls.assert_one_at_a_time()


def test_a_lost_workers_sandboxes_fail_and_start_from_their_last_snapshots(fleet):
    old, new = fleet.workers
    saved, unsaved, unwanted = [fleet.create_on(old) for _ in range(3)]
    counter = Counter(saved)
    for text in (b"first", b"second"):
        saved.write("file", text)
        saved.act("checkpoint")
    saved.write("file", b"lost")
    unsaved.sh("echo flushed > file; sync")
    old.kill()

    for sandbox in (saved, unsaved, unwanted):
        wait_until_reported_lost(sandbox)
    saved.act("start")
    counter.assert_is_the_same_process()
    assert saved.read("file") == b"second" and fleet.worker_of(saved) is new
    fleet.api.request("POST", f"{unsaved.path}:start").refusal(412, "snapshot")
    unwanted.delete()

    # The machine's disk still has all three, and one of them has gone nowhere else.
    old.start()
    wait_until(lambda: len(old.machines()) == 1)
    assert fleet.api.sandbox_ids() == {saved.id, unsaved.id} and saved.read("file") == b"second"
    unsaved.act("start")
    assert unsaved.read("file") == b"flushed\n"


def test_an_outage_of_postgresql_gives_errors_to_retry_and_kills_nothing(fleet, postgres):
    counters = [Counter(fleet.create_on(worker)) for worker in fleet.workers]
    for outage in (postgres.stopped, postgres.frozen):
        with outage():
            assert_retryable(fleet.api.request("POST", "/v1/sandboxes", {"template": "base"}))
            wait_until(lambda: all(worker.vm_states() == ["T"] for worker in fleet.workers))
        fleet.revive()
        for counter, worker in zip(counters, fleet.workers, strict=True):
            wait_for_state(counter.sandbox, "running")
            counter.assert_goes_on()
            assert fleet.worker_of(counter.sandbox) is worker
