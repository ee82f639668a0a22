"""However a sandbox ends, the host is afterwards as it was before."""

import collections
import contextlib
import os
import re
import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.firecracker import IS_NESTED
from support.host import HAS_CGROUP_V2, UID_SERVER, cgroup_of, descriptors_of, parent_of, starting_cgroup_of, status_of
from support.server import Server, wait_until

pytestmark = pytest.mark.firecracker

ROUNDS = 10 if IS_NESTED else 100
AT_ONCE = 3


def track_network_of(pid):
    """Gives the namespace an id in ours. The id does not keep it alive, and lasts for as long as anything else does."""
    new_nsid, request_and_ack, nsid_attribute, pid_attribute, any_id = 88, 5, 1, 2, -1
    body = struct.pack("4x HHi HHi", 8, nsid_attribute, any_id, 8, pid_attribute, pid)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(body), new_nsid, request_and_ack) + body)
        assert struct.unpack_from("i", kernel.recv(4096), 16) == (0,)


class Host:
    """All that a sandbox could leave behind, by kind."""

    def __init__(self, server):
        self.server = server
        self.cgroups = set()
        others = self.inventory()["networks"]  # such as the test hosts'
        sandbox = server.api.create()
        vmm = server.vmm_pid(sandbox)
        self.cgroups = {cgroup_of(vmm, controller).parent for controller in ("memory", "pids", "cpu")}
        track_network_of(vmm)
        during = self.inventory()
        sandbox.delete()
        wait_until(lambda: self.inventory()["networks"] == others and not server.children("berth-keeper"))
        self.before = self.inventory()
        # An inventory that cannot see a living sandbox would prove nothing.
        assert [kind for kind in during if not during[kind] - self.before[kind]] == ["mounts"]

    def inventory(self):
        server, data = self.server, self.server.data_dir
        kinds = {
            "processes": self.processes(),
            "networks": subprocess.check_output(["ip", "netns", "list-id"], text=True).splitlines(),
            "cgroups": [path for parent in self.cgroups for path in parent.iterdir() if path.is_dir()],
            "mounts": Path(f"/proc/{server.monitor.pid}/mountinfo").read_text().splitlines(),
            "descriptors": [
                (pid, re.sub(r"\[\d+\]", "", target))
                for pid in (server.monitor.pid, server.pid)
                for target in descriptors_of(pid).values()
            ],
            "files": [path for path in data.rglob("*") if not path.name.startswith("records.db")],
        }
        return {kind: collections.Counter(things) for kind, things in kinds.items()}

    def processes(self):
        """Those with one of Berth's user ids, zombies included."""
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if int((status := status_of(process.name))["Uid"][0]) >= UID_SERVER:
                    yield process.name, status["Name"][0]

    def assert_as_before(self):
        """The kernel frees a namespace a moment after its last user has gone."""
        left = {}

        def is_clean():
            with contextlib.suppress(FileNotFoundError):
                left.update({kind: things - self.before[kind] for kind, things in self.inventory().items()})
                return not any(left.values())

        with contextlib.suppress(AssertionError):
            wait_until(is_clean, timeout=30)
        assert left and not any(left.values()), left


@pytest.fixture(scope="module")
def host(new_server):
    server = new_server()
    yield Host(server)
    server.remove()


@pytest.mark.parametrize("rounds", [ROUNDS])
def test_creates_and_deletes_leave_nothing(host, rounds):
    def live_and_die(number):
        sandbox = host.server.api.create()
        track_network_of(host.server.vmm_pid(sandbox))
        if number % 10:
            return sandbox.delete()
        with sandbox.stream("sh", "-c", "echo started; exec sleep 1000") as frames:
            assert any(frame["type"] == "stdout" for frame in frames)
            return sandbox.delete()

    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(live_and_die, range(rounds)))
    assert host.server.api.list_all("/v1/sandboxes") == []
    host.assert_as_before()


@pytest.mark.parametrize("victim", ["vmm", "keeper"])
def test_a_killed_process_leaves_nothing(host, victim):
    sandbox = host.server.api.create()
    vmm = host.server.vmm_pid(sandbox)
    track_network_of(vmm)
    os.kill(vmm if victim == "vmm" else parent_of(vmm), signal.SIGKILL)
    wait_until(lambda: sandbox.get()["state"] == "failed")
    wait_until(lambda: not Path(f"/proc/{vmm}").exists())
    sandbox.delete()
    host.assert_as_before()


@contextlib.contextmanager
def replaced(files, make):
    """By renaming, since the files' contents are shared with other copies of the installation."""
    assert files
    for file in files:
        file.rename(f"{file}.good")
        make(file)
    try:
        yield
    finally:
        for file in files:
            os.replace(f"{file}.good", file)


def write_garbage(file):
    file.write_bytes(b"garbage" * 1000)
    file.chmod(0o444)
    os.chown(file, UID_SERVER, UID_SERVER)


@pytest.mark.parametrize(
    ("pattern", "damage", "reason"),
    [
        pytest.param("runtimes/*/modules", lambda file: None, "modules", id="in the keeper"),
        pytest.param("state/snapshots/boot_*/state", write_garbage, "migration|snapshot", id="in the VMM"),
    ],
)
def test_a_failed_create_says_why_and_leaves_nothing(host, pattern, damage, reason):
    api = host.server.api
    with replaced(list(host.server.data_dir.glob(pattern)), damage):
        operation = api.wait(api.call("POST", "/v1/sandboxes", {"template": "base"}))
    assert operation["state"] == "failed"
    assert re.search(reason, str(operation["terminal_error"])), operation
    assert api.list_all("/v1/sandboxes") == []
    host.assert_as_before()


@pytest.mark.skipif(not HAS_CGROUP_V2, reason="needs cgroup v2, which the nested Firecracker run has")
def test_in_a_cgroup_with_processes_berth_stays_below_it_and_removes_its_own(
    server, program, new_data_dir, vmm_options
):
    """As in a login session or a container, where the cgroup must be emptied before it can have limited children."""
    session = starting_cgroup_of(server.monitor.pid, "memory") / "session"
    session.mkdir()
    data = new_data_dir()
    launcher = data.with_name("launcher")
    launcher.write_text(f'#!/bin/sh\necho 0 >"{session}/cgroup.procs" && exec "{program}" "$@"\n')
    launcher.chmod(0o755)

    inside = Server(launcher, data, data.with_name("log"), vmm_options).start()
    try:
        assert cgroup_of(inside.monitor.pid, "memory") == session / "berth-host"
        assert cgroup_of(inside.vmm_pid(inside.api.create()), "memory").parent.parent == session
    finally:
        inside.remove()
    (session / "berth-host").rmdir()
    session.rmdir()
