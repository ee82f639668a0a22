import shutil
import subprocess

import pytest

from support.api import Result
from support.counter import ask_counter, fork, start_counter
from support.server import Server, clean_environment


def test_sandboxes_of_an_earlier_build_go_on_under_this_one(pytestconfig, program, new_data_dir, vmm_options):
    previous = pytestconfig.getoption("--previous")
    if not previous:
        pytest.skip("needs an earlier build: scripts/test --upgrade-from COMMIT")
    data_dir = new_data_dir()
    for file in data_dir.glob("state/records.db*"):
        file.unlink()
    # The earlier build would want to make its own, and there is no network for that.
    shutil.rmtree(data_dir / "parts/code-interpreter", ignore_errors=True)
    subprocess.run([previous, "setup", "--data-dir", data_dir, *vmm_options], check=True, env=clean_environment())
    server = Server(previous, data_dir, data_dir.parent / "server.log", vmm_options).start()

    running, suspended = server.api.create(), server.api.create()
    commands = [start_counter(sandbox) for sandbox in (running, suspended)]
    readings = [ask_counter(sandbox) for sandbox in (running, suspended)]
    running.act("checkpoint", name="old")
    suspended.act("suspend")
    vmm = server.vmm_pid(running)
    server.stop()

    server.program = program
    server.start()
    assert server.vmm_pid(running) == vmm and suspended.get()["state"] == "suspended"
    for sandbox, command, before in zip((running, suspended), commands, readings, strict=True):
        now = ask_counter(sandbox)
        assert now.secret == before.secret and now.count > before.count
        sandbox.act("suspend")
        assert ask_counter(fork(sandbox)[0]).secret == before.secret
        sandbox.write("/tmp/stop", b"")
        with server.api.attach(command) as frames:
            counts = Result(list(frames)).stdout.split()
        assert counts == [str(n).encode() for n in range(1, len(counts) + 1)] and len(counts) >= now.count
    running.act("rollback", snapshot_name="old")
    assert ask_counter(running).secret == readings[0].secret
    server.remove()
