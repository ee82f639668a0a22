"""Forks, snapshots, rollbacks and diffs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.api import Result
from support.counter import ask_counter, fork, start_counter


@pytest.mark.firecracker
@pytest.mark.timeout(1500)
def test_eight_forks_go_on_apart_and_the_parents_stream_never_notices(api, sandbox):
    command = start_counter(sandbox)
    sandbox.sh("echo parent > file")
    before = ask_counter(sandbox)
    with api.attach(command) as frames, ThreadPoolExecutor() as pool:
        stream = pool.submit(list, frames)
        children = fork(sandbox, 8)
        family = [sandbox, *children]
        for member in family:
            member.write("file", f"{member.id}\n".encode(), append="true")
        readings = [ask_counter(member) for member in family]
        sandbox.write("/tmp/stop", b"")
        result = Result(stream.result())

    assert all(reading.secret == before.secret and reading.count > before.count for reading in readings)
    draws = [draw for reading in readings for draw in reading.first_draws]
    assert len(set(draws)) == len(draws) >= len(family)
    for member in family:
        assert member.read("file").decode().split() == ["parent", member.id]
        assert member.read("/proc/sys/kernel/hostname").decode().strip() == member.id.replace("_", "-")
    assert {child.get()["parent_id"] for child in children} == {sandbox.id}

    counts = result.stdout.split()
    assert counts == [str(n).encode() for n in range(1, len(counts) + 1)]
    assert {frame["type"] for frame in result.frames} == {
        "attached",
        "process_started",
        "stdout",
        "process_exited",
        "closed",
    }

    # The parent's counter has stopped. A child's goes on, and its log has all that came before the fork.
    assert ask_counter(children[0]).count > readings[1].count
    children[0].write("/tmp/stop", b"")
    inherited = api.call("POST", f"{children[0].path}/processes/{command['process_id']}:attach")
    with api.attach(inherited) as frames:
        counts = Result(list(frames)).stdout.split()
    assert counts == [str(n).encode() for n in range(1, len(counts) + 1)] and len(counts) > before.count


@pytest.mark.firecracker
def test_a_rollback_brings_back_a_file_and_a_process(api, sandbox):
    command = start_counter(sandbox)
    secret = ask_counter(sandbox).secret
    sandbox.write("file", b"precious")
    snapshot = api.operate("POST", f"{sandbox.path}/snapshots", {"name": "before"})["snapshot_id"]
    for reference in ("before", snapshot):
        sandbox.files("remove", path="file")
        api.call("POST", f"{sandbox.path}/processes/{command['process_id']}:kill")
        with api.attach(api.call("GET", f"{sandbox.path}/sessions/{command['session_id']}")) as frames:
            killed = Result(list(frames))
        assert killed.exit["status"] == "signaled"

        sandbox.act("rollback", snapshot_name=reference)
        assert sandbox.read("file") == b"precious" and ask_counter(sandbox).secret == secret

        # A cursor from the future that was undone is said to be void, and the output starts again.
        cursor = [frame["id"] for frame in killed.frames if "id" in frame][-1]
        with api.attach(api.call("GET", f"{sandbox.path}/sessions/{command['session_id']}"), str(cursor)) as frames:
            seen = [next(frames) for _ in range(4)]
        assert seen[2]["reason"] == "cursor_replay_unavailable" and Result(seen).stdout.startswith(b"1\n")
    api.request("POST", f"{sandbox.path}:rollback", {"snapshot_name": "never"}).refusal(404, "never")


def test_forks_of_forks_need_none_of_their_ancestors(server, sandbox):
    start_counter(sandbox)
    secret = ask_counter(sandbox).secret
    for depth in range(6):
        sandbox.write("line", f"{depth}\n".encode(), append="true")
        if depth % 3:
            sandbox.act(("pause", "suspend")[depth % 3 - 1])
        [child] = fork(sandbox)
        sandbox.delete()
        sandbox = child
    assert sandbox.read("line") == b"0\n1\n2\n3\n4\n5\n" and ask_counter(sandbox).secret == secret
    assert not list(server.data_dir.glob("state/snapshots/fork_*"))
    sandbox.api.request("POST", f"{sandbox.path}:fork", {"count": 101}).refusal(400, field="count")


def test_a_snapshot_outlives_its_sandbox_and_serves_as_a_template(api):
    sandbox = api.create(env={"FROM": "the first"})
    start_counter(sandbox)
    secret = ask_counter(sandbox).secret
    snapshot = sandbox.act("checkpoint", name="ready")["snapshot_id"]
    sandbox.delete()
    [listed] = [found for found in api.list_all("/v1/snapshots") if found["sandbox_id"] == sandbox.id]
    assert (listed["id"], listed["label"]) == (snapshot, "ready") and listed["size_bytes"] > 0

    copy = api.create(template=snapshot)
    assert listed["origin_snapshot_id"] is None and copy.get()["origin_snapshot_id"] == snapshot
    api.call("DELETE", f"/v1/snapshots/{snapshot}")
    assert ask_counter(copy).secret == secret and copy.sh("echo $FROM") == "the first"
    api.request("POST", "/v1/sandboxes", {"template": snapshot}).refusal(400, "not found")


def test_a_diff_lists_changes_since_the_template_or_a_snapshot(api, sandbox):
    def diff(query=""):
        return {
            change["path"]: change["change"] for change in api.call("GET", f"{sandbox.path}/diff{query}")["changes"]
        }

    assert diff() == {}
    sandbox.sh("echo 1 > new; echo 1 > same; echo 1 > brief; echo >> .bashrc; rm .profile")
    home = {"new": "added", "same": "added", "brief": "added", ".bashrc": "changed", ".profile": "removed"}
    assert diff() == {f"/home/user/{name}": change for name, change in home.items()}

    sandbox.act("checkpoint", name="first")
    sandbox.sh("cd /home/user; echo 2 > new; rm brief; touch .profile; mv /etc/skel /etc/moved", user="root")
    since = {"/home/user/new": "changed", "/home/user/brief": "removed", "/home/user/.profile": "added"}
    assert diff("?snapshot=first&path=/home/") == since
    for name in ("", "/.bashrc", "/.profile", "/.bash_logout"):
        since |= {f"/etc/skel{name}": "removed", f"/etc/moved{name}": "added"}
    assert diff("?snapshot=first") == since
