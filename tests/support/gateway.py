"""Finds a sandbox's gateway among the host's processes."""

import contextlib
import os
import signal
import subprocess

from support.host import parent_of, status_of
from support.server import wait_until


def children_of(pid, name):
    found = subprocess.run(["pgrep", "-P", str(pid), "-x", name], capture_output=True, text=True)
    return [int(child) for child in found.stdout.split()]


def starter_pid(server, sandbox):
    keeper = parent_of(server.vmm_pid(sandbox))
    return wait_until(lambda: children_of(keeper, "berth-starter"))[0]


def gateway_pid(server, sandbox):
    starter = starter_pid(server, sandbox)
    return wait_until(lambda: children_of(starter, "berth-gateway"))[0]


def is_dead(pid):
    with contextlib.suppress(OSError):
        return status_of(pid)["State"][0] == "Z" and status_of(pid)["Threads"] == ["1"]
    return True


def kill_gateway(server, sandbox):
    os.kill(pid := gateway_pid(server, sandbox), signal.SIGKILL)
    wait_until(lambda: is_dead(pid))


def wait_until_reachable(sandbox, url):
    wait_until(lambda: sandbox.run("curl", "-sf", "--max-time", "20", url).exit["exit_code"] == 0)
