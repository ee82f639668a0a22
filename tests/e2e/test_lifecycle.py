"""Pause, suspend, stop, timers, and what survives each."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.api import Result
from support.counter import (
    ask_counter,
    fork,
    has_no_chunks,
    machines,
    start_counter,
    stored_bytes,
    wait_for_state,
    wait_until_gone,
)
from support.server import wait_until

MIB = 1 << 20


def clock_error(sandbox):
    """How far outside the request's own span the guest's clock is."""
    before = time.time()
    guest = float(sandbox.run("date", "+%s.%N").stdout)
    return max(before - guest, guest - time.time(), 0)


@pytest.mark.firecracker
@pytest.mark.timeout(1500)
def test_memory_a_server_and_a_file_survive_twenty_suspends(server, sandbox):
    start_counter(sandbox)
    last = ask_counter(sandbox)
    for round_number in range(20):
        sandbox.write("rounds", f"{round_number}\n".encode(), append="true")
        assert sandbox.act("suspend")["state"] == "suspended"
        assert server.query("SELECT machine FROM sandboxes WHERE id = ?", sandbox.id) == [("",)]
        assert sandbox.act(("wake", "resume", "restore", "start")[round_number % 4])["state"] == "running"
        assert clock_error(sandbox) < 1
        now = ask_counter(sandbox)
        assert now.secret == last.secret and now.count > last.count
        last = now
    assert sandbox.read("rounds").split() == [str(n).encode() for n in range(20)]


def test_a_stream_stays_open_while_its_sandbox_sleeps_and_does_not_wake_it(api, sandbox):
    command = start_counter(sandbox)
    with api.attach(command) as frames, ThreadPoolExecutor() as pool:
        stream = pool.submit(list, frames)
        for verb, state in (("pause", "paused"), ("suspend", "suspended")):
            sandbox.act(verb)
            time.sleep(1.5)  # the time in which nothing must happen
            assert sandbox.get()["state"] == state and not stream.done()
            api.request("GET", f"{sandbox.path}/stats").refusal(409, state=state)
            assert clock_error(sandbox) < 1
        sandbox.act("checkpoint")
        sandbox.sh("touch /tmp/stop")
        result = Result(stream.result())
    counts = result.stdout.split()
    assert counts == [str(n).encode() for n in range(1, len(counts) + 1)] and result.exit["exit_code"] == 0
    assert not {"resync_required", "error"} & {frame["type"] for frame in result.frames}


def test_a_stop_keeps_the_disk_alone_and_allows_another_size(api, sandbox):
    start_counter(sandbox)
    sandbox.sh("echo kept > file")
    resize = {"resources": {"memory_mib": 512}}
    assert api.wait(api.call("PATCH", sandbox.path, resize))["terminal_error_code"] == "conflict"
    sandbox.act("stop")
    sandbox.post("commands", command=["true"]).refusal(409, state="stopped", wake=f"POST {sandbox.path}:start")
    api.request("POST", f"{sandbox.path}:pause").refusal(409)
    api.operate("PATCH", sandbox.path, {**resize, "metadata": {"size": "small"}})
    sandbox.act("start")
    assert sandbox.sh("cat file; pgrep -c perl || true") == "kept\n0"
    assert 400 < int(sandbox.sh("free -m").split()[7]) < 512 and sandbox.get()["metadata"] == {"size": "small"}
    assert sandbox.act("kill")["state"] == "stopped"


def test_an_idle_sandbox_suspends_once_its_command_has_ended_and_wakes_on_a_request(api, sandbox):
    record = sandbox.get()
    assert (record["idle_timeout"], record["idle_action"]) == ("900s", "suspend")
    with sandbox.stream("sleep", "4") as frames:
        assert api.call("POST", f"{sandbox.path}:set_timeout", {"timeout": "1s"})["idle_timeout"] == "1s"
        assert Result(list(frames)).exit["exit_code"] == 0
    wait_for_state(sandbox, "suspended")
    assert sandbox.sh("echo awake") == "awake"


def test_stages_follow_each_other_and_a_policy_without_wake_refuses(api):
    policy = {
        "condition_sets": {"access_idle": {"kind": "inactivity", "activity_source": "access"}},
        "stages": [{"condition_set": "access_idle", "at": "1s", "action": "pause"}],
    }
    sandbox = api.create(auto_lifecycle=policy)
    wait_for_state(sandbox, "paused")
    sandbox.post("commands", command=["true"]).refusal(409, reason="sandbox_not_running", state="paused")
    policy["stages"].append({"condition_set": "access_idle", "at": "0.5s", "action": "delete"})
    change = {"auto_lifecycle": {"mode": "set", "policy": policy}}
    api.request("PATCH", sandbox.path, change).refusal(400, "must be later")
    policy["stages"][1]["at"] = "2s"
    api.operate("PATCH", sandbox.path, change)
    wait_until_gone(sandbox)


def test_a_lifetime_ends_a_sandbox_in_any_state_and_its_forks(api):
    parent = api.create(max_lifetime="12s")
    [child] = fork(parent)
    assert child.get()["deletes_at"] == parent.get()["deletes_at"] is not None
    child.act("pause")
    wait_until_gone(parent)
    wait_until_gone(child)


def test_sandboxes_are_listed_and_deleted_by_metadata(api):
    doomed, spared = api.create(metadata={"job": 7}), api.create(metadata={"job": 8})
    assert [found["id"] for found in api.list_all("/v1/sandboxes?metadata=job%3D7")] == [doomed.id]
    api.request("DELETE", "/v1/sandboxes").refusal(400, "metadata")
    [handle] = api.call("DELETE", "/v1/sandboxes?metadata=job%3D7")["data"]
    assert handle["sandbox_id"] == doomed.id and api.wait(handle)["state"] == "succeeded"
    assert spared.get()["state"] == "running"


def test_conflicting_requests_each_end_in_a_legal_state(server, api, sandbox):
    ends_in = {"pause": "paused", "suspend": "suspended", "wake": "running", "rollback": "running"}
    start_counter(sandbox)
    secret = ask_counter(sandbox).secret
    snapshot = sandbox.act("checkpoint")["snapshot_id"]
    verbs = [*ends_in] * 4
    random.Random(1).shuffle(verbs)

    def send(verb):
        return api.request("POST", f"{sandbox.path}:{verb}", {"snapshot_name": snapshot})

    with ThreadPoolExecutor(len(verbs)) as pool:
        responses = list(pool.map(send, verbs))
    for verb, response in zip(verbs, responses, strict=True):
        if response.status == 409:
            assert verb == "pause", response.body
        else:
            operation = api.wait(response.json())
            assert operation["result"] and operation["result"]["state"] == ends_in[verb], operation
    assert ask_counter(sandbox).secret == secret

    def finish(verb):
        method, path = ("DELETE", sandbox.path) if verb == "delete" else ("POST", f"{sandbox.path}:{verb}")
        response = api.request(method, path)
        assert response.status in (202, 404, 409), response.body
        assert response.status != 202 or api.wait(response.json())["state"] == "succeeded"

    [(machine,)] = server.query("SELECT machine FROM sandboxes WHERE id = ?", sandbox.id)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(finish, ["pause", "kill", "delete", "stop", "delete", "wake"]))
    assert api.request("GET", sandbox.path).status == 404 and machine not in machines(server)


def test_a_suspended_sandbox_costs_what_it_wrote_whatever_its_memory(start_server):
    server = start_server()
    sandbox = server.api.create(resources={"memory_mib": 4096})
    digest = sandbox.sh("head -c 50000000 /dev/urandom | tee random | cksum")
    sandbox.act("suspend")
    first = stored_bytes(server)
    assert 50e6 < first < 3.5 * 50e6
    assert not machines(server) and not list(server.data_dir.glob("state/snapshots/snap_*"))

    # A second snapshot adds little more than the pages that changed.
    sandbox.act("wake")
    snapshot = sandbox.act("checkpoint")["snapshot_id"]
    assert stored_bytes(server) - first < 25 * MIB

    sandbox.delete()
    copy = server.api.create(template=snapshot)
    assert copy.sh("cksum < random") == digest
    server.api.call("DELETE", f"/v1/snapshots/{snapshot}")
    wait_until(lambda: has_no_chunks(server))
