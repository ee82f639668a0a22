"""A log that is much smaller than its command's output."""

import subprocess

import pytest

from support.api import Result
from support.counter import crash
from support.server import wait_until

COUNT = 4_000_000
EVERYTHING = subprocess.run(["seq", str(COUNT)], capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def small_logs(new_server):
    server = new_server("--output-limit", "8M")
    yield server
    server.remove()


def wait_until_blocked(sandbox):
    """Until seq is asleep on a full pipe, and stays where it is."""

    def written():
        return sandbox.sh("grep wchar /proc/$(pgrep -x seq)/io; sleep 0.3")

    wait_until(lambda: written() == written())


def test_a_full_log_waits_for_its_reader_across_a_crash_of_the_server(small_logs):
    sandbox = small_logs.api.create()
    command = sandbox.command("seq", str(COUNT))
    with small_logs.api.attach(command) as frames:
        first = Result([next(frames) for _ in range(20)])
        wait_until_blocked(sandbox)
        crash(small_logs)
    with small_logs.api.attach(command, str(first.frames[-1]["id"])) as frames:
        rest = Result(list(frames))
    assert first.stdout + rest.stdout == EVERYTHING and not rest.exit["output_truncated"]


def test_a_stalled_reader_delays_no_other_command_and_in_the_end_gets_a_gap(small_logs):
    api = small_logs.api
    sandbox = api.create()
    command = sandbox.command("seq", str(COUNT))
    with api.attach(command) as frames:
        wait_until_blocked(sandbox)
        assert sandbox.sh("echo unhindered") == "unhindered"
        wait_until(lambda: "exit_code" in api.call("GET", f"{sandbox.path}/processes/{command['process_id']}"))
        result = Result(list(frames))
    [gap] = [i for i, frame in enumerate(result.frames) if frame["type"] == "resync_required"]
    before, after = Result(result.frames[:gap]).stdout, Result(result.frames[gap:]).stdout
    assert EVERYTHING.startswith(before) and EVERYTHING.endswith(after) and len(after) >= 8 << 20
    assert result.exit["output_truncated"] and result.exit["exit_code"] == 0
