"""Looking at processes, signalling them, and ending all that they started."""

import contextlib
import signal

import pytest

from support.api import Result, read_until
from support.server import wait_until

# Each child leaves in its own way: by a new session, by losing its parent, by becoming root, by ignoring signals.
TREE = """
mkfifo up; exec 3<>up
child='echo >&3; exec sleep 7777'
setsid sh -c "$child" &
(sh -c "$child" &)
sudo setsid sh -c 'echo >up; exec sleep 7777' &
sh -c "trap '' TERM HUP; $child" >/dev/null 2>&1 &
for i in 1 2 3 4; do read line <&3; done
echo ready
wait
"""


@contextlib.contextmanager
def running(sandbox, script, **fields):
    """Gives the URL and the remaining frames of a script that has said "ready"."""
    with sandbox.stream("sh", "-c", script, **fields) as frames:
        command = read_until(frames, b"ready\n").frames[0]["command"]
        yield f"{sandbox.path}/processes/{command['process_id']}", frames


def survivors(sandbox):
    return int(sandbox.run("pgrep", "-cf", "sleep 7777$").stdout)


@pytest.mark.firecracker
def test_a_process_is_listed_while_it_runs_and_remembered_when_it_has_ended(api, shared):
    script = "echo $$ ready; exec sleep 600"
    with shared.stream("sh", "-c", script, cwd="/tmp", env={"SECRET": "hunter2"}) as frames:
        start = read_until(frames, b"ready\n")
        [process] = api.list_all(f"{shared.path}/processes")
        assert process == {
            "process_id": start.frames[0]["command"]["process_id"],
            "pid": int(start.stdout.split()[0]),
            "command": ["sh", "-c", script],
            "cwd": "/tmp",
            "user": "user",
            "tag": None,
        }
        url = f"{shared.path}/processes/{process['process_id']}"
        assert api.call("GET", url) == process
        assert api.call("POST", f"{url}:kill") == {"ok": True}
        assert Result(list(frames)).exit["exit_code"] == 137
    assert api.list_all(f"{shared.path}/processes") == []
    ended = api.call("GET", url)
    assert ended.pop("ended_at")
    assert ended == {
        **process,
        "state": "exited",
        "exit_code": 137,
        "exit_status": "signaled",
        "signal": 9,
        "oom_killed": False,
    }


def test_processes_are_paged_by_id(api, shared):
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(running(shared, "echo ready; exec sleep 600")) for _ in range(3)]
        listed = api.list_all(f"{shared.path}/processes?limit=2")
        for url, frames in started:
            api.call("POST", f"{url}:kill")
            list(frames)
    assert [process["process_id"] for process in listed] == sorted(url.rsplit("/")[-1] for url, _ in started)


def test_a_signal_can_be_caught(api, shared):
    with running(shared, "trap 'echo caught; exit 5' USR1; echo ready; while :; do sleep 0.1; done") as (url, frames):
        api.call("POST", f"{url}:signal", {"signal": signal.SIGUSR1})
        result = Result(list(frames))
    assert (result.stdout, result.exit["exit_code"], result.exit["status"]) == (b"caught\n", 5, "exited")


def test_a_signal_that_is_not_caught_shows_in_the_exit(api, shared):
    with running(shared, "echo ready; exec sleep 600") as (url, frames):
        api.call("POST", f"{url}:signal", {"signal": signal.SIGTERM})
        assert Result(list(frames)).exit.items() >= {"exit_code": 143, "status": "signaled", "signal": 15}.items()
    assert api.call("POST", f"{url}:signal", {"signal": signal.SIGTERM}) == {"ok": True}
    assert api.call("GET", url)["signal"] == 15


def test_kill_ends_the_whole_tree(api, shared, directory):
    with running(shared, TREE, cwd=directory) as (url, frames):
        assert survivors(shared) >= 4
        api.call("POST", f"{url}:kill")
        assert Result(list(frames)).exit["status"] == "signaled"
    assert survivors(shared) == 0


def test_a_timeout_ends_the_whole_tree(shared, directory):
    # The tree must stand before the time is up, which takes longer on a busy machine.
    for seconds in (2, 8, 32):
        result = shared.run("sh", "-c", f"cd $(mktemp -dp {directory})\n{TREE}", timeout=f"{seconds}s")
        assert (result.exit["status"], result.exit["exit_code"]) == ("timed_out", 137)
        assert survivors(shared) == 0
        if result.stdout == b"ready\n":
            return
    pytest.fail(f"the tree never stood: {result.stderr}")


@pytest.mark.firecracker
def test_a_timeout_ends_even_a_stopped_process(shared):
    assert shared.run("sh", "-c", "kill -STOP $$", timeout="0.5s").exit["status"] == "timed_out"


def test_kill_ends_what_a_finished_command_left_behind(api, shared):
    result = shared.run("sh", "-c", "setsid sleep 7777 >/dev/null 2>&1 &")
    wait_until(lambda: survivors(shared) == 1)
    url = f"{shared.path}/processes/{result.exit['process_id']}"
    api.call("POST", f"{url}:kill")
    wait_until(lambda: survivors(shared) == 0)
    assert api.call("GET", url)["exit_code"] == 0


def test_orphans_are_reaped(shared):
    shared.sh("for i in 1 2 3 4 5; do (true &); done")
    wait_until(lambda: "Z" not in shared.sh("ps -eo state="))


def test_a_new_session_can_attach_to_a_process(api, shared):
    process = shared.run("echo", "kept").exit["process_id"]
    session = api.call("POST", f"{shared.path}/processes/{process}:attach")
    assert session["process_id"] == process != session["session_id"]
    with api.attach(session) as frames:
        assert Result(list(frames)).stdout == b"kept\n"


@pytest.mark.parametrize("verb", ["kill", "signal", "attach"])
def test_an_unknown_process_is_not_found(shared, verb):
    shared.post(f"processes/proc_unknown:{verb}", signal=15).refusal(404, "proc_unknown")
