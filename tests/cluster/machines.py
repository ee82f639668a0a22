"""Machines made of namespaces, on a bridge in the sealed network.

    the tests, PostgreSQL, MinIO, ...        each machine
    192.0.2.1  ─────────── bridge ────────── 192.0.2.x, with its own processes, mounts and cgroups

A machine reaches the test hosts of support/network.py through 192.0.2.1, and nothing beyond them.
"""

import contextlib
import fcntl
import os
import shlex
import signal
import socket
import subprocess
import uuid
from pathlib import Path

from support.network import OPEN_RANGE, call_libc, ip
from support.server import wait_until

BRIDGE, SUBNET, HUB = "cluster", "192.0.2.0/24", "192.0.2.1"
PREFIX_LENGTH = 26  # the rest of the subnet is for pods and Services
CGROUPS, CGROUP_PREFIX = Path("/sys/fs/cgroup"), "berth-test-machine-"
CLONE_NEWPID = 0x20000000
NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--cgroup"]

# The test hosts stay in reach, as witnesses of what a cut-off machine's guests still send.
PARTITION = f"""table ip partition {{
    chain in {{ type filter hook prerouting priority -400; iif eth0 ip saddr != {OPEN_RANGE} drop; }}
    chain out {{ type filter hook postrouting priority 400; oif eth0 ip daddr != {OPEN_RANGE} drop; }}
}}"""


def run(*command, **options):
    """The output of a command that must succeed."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{shlex.join(map(str, command))}\n{result.stdout}{result.stderr}"
    return result.stdout


def make_bridge():
    if BRIDGE not in dict(socket.if_nameindex()).values():
        # Left to itself, a bridge changes its hardware address as ports come and go.
        ip(f"link add {BRIDGE} address 02:00:00:00:00:01 type bridge")
        ip(f"address add {HUB}/{PREFIX_LENGTH} dev {BRIDGE}", f"link set {BRIDGE} up")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # of the sealed namespace alone


def free_port():
    with socket.create_server(("", 0)) as probe:
        return probe.getsockname()[1]


def own_cgroups():
    """This process's cgroup in each hierarchy that is mounted, by its controllers. Version 2 has none."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        mount = CGROUPS / controllers.removeprefix("name=")
        if (mount / "cgroup.procs").exists():
            own = mount / path.removesuffix("/berth-host").lstrip("/")
            found[controllers] = own if own.exists() else mount
    return found


@contextlib.contextmanager
def cgroups_locked():
    """Or another test process could take a new cgroup for an idle one."""
    lock = os.open(CGROUPS, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


@cgroups_locked()
def remove_idle_cgroups():
    """A machine's first process holds a lock on its cgroups, so those of a killed run are found too."""
    for parent in own_cgroups().values():
        for top in parent.glob(f"{CGROUP_PREFIX}*"):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, lock := os.open(top, os.O_RDONLY))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for directory, _, _ in os.walk(top, topdown=False):
                    os.rmdir(directory)


class Machine:
    def __init__(self, name, number):
        self.name, self.address, self.link = name, f"192.0.2.{number}", f"machine{number}"
        self.pid, self.cgroups, self.children = None, {}, []

    def boot(self, script=":"):
        """The script arranges the machine's mounts."""
        make_bridge()
        with contextlib.ExitStack() as stack:
            locks = self._make_cgroups(stack)
            init = f"{self._mount_cgroups()}\nhostname {self.name}\n{script}\necho up\nwhile :; do sleep 1d; done"
            unshare = ["unshare", *NAMESPACES, "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-ec", init]
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            holder = subprocess.Popen(self._in_cgroups(unshare), pass_fds=locks, start_new_session=True, **output)
        with holder.stdout:
            assert (said := holder.stdout.readline()) == b"up\n", said
        self.pid, self.children = int(run("pgrep", "-P", str(holder.pid))), [holder]

        hardware = f"02:00:00:00:00:{int(self.address.rpartition('.')[2]):02x}"
        ip(f"link add {self.link} master {BRIDGE} up type veth peer name eth0 address {hardware} netns {self.pid}")
        self.sh(f"ip link set lo up; ip link set eth0 up; ip address add {self.address}/{PREFIX_LENGTH} dev eth0")
        self.sh(f"ip route add {OPEN_RANGE} via {HUB}")
        return self

    @cgroups_locked()
    def _make_cgroups(self, stack):
        name, locks = f"{CGROUP_PREFIX}{uuid.uuid4().hex[:8]}", []
        self.cgroups = {controllers: parent / name for controllers, parent in own_cgroups().items()}
        for controllers, cgroup in self.cgroups.items():
            cgroup.mkdir()
            locks.append(os.open(cgroup, os.O_RDONLY))
            stack.callback(os.close, locks[-1])
            fcntl.flock(locks[-1], fcntl.LOCK_EX)
            if controllers == "cpuset":
                for file in ("cpuset.cpus", "cpuset.mems"):
                    (cgroup / file).write_text((cgroup.parent / file).read_text())
            if "cpu" in controllers.split(","):
                (cgroup / "cpu.shares").write_text("4096")  # or all its processes together would count as one
            if not controllers:
                offered = (cgroup.parent / "cgroup.controllers").read_text().split()
                (cgroup.parent / "cgroup.subtree_control").write_text(" ".join(f"+{each}" for each in offered))
        return locks

    def _mount_cgroups(self):
        """Afterwards the machine sees no cgroup but its own."""
        lines = ["umount --lazy /sys", "mount -t sysfs sysfs /sys"]
        if "" in self.cgroups:
            leaf = f"{CGROUPS}/init"  # version 2 lets a cgroup have processes or limited children, not both
            return "\n".join(
                [*lines, f"mount -t cgroup2 cgroup2 {CGROUPS}", f"mkdir {leaf}", f"echo 1 >{leaf}/cgroup.procs"]
            )
        lines.append(f"mount -t tmpfs -o mode=755 tmpfs {CGROUPS}")
        for controllers in self.cgroups:
            mount = CGROUPS / controllers.removeprefix("name=")
            lines += [f"mkdir {mount}", f"mount -t cgroup -o {controllers} cgroup {mount}"]
            lines += [f"ln -s {mount} {CGROUPS / each}" for each in controllers.split(",") if "," in controllers]
        return "\n".join(lines)

    def _in_cgroups(self, command):
        leaves = [cgroup / "init" if (cgroup / "init").exists() else cgroup for cgroup in self.cgroups.values()]
        joins = "".join(f"echo 0 >{shlex.quote(str(leaf))}/cgroup.procs; " for leaf in leaves)
        return ["sh", "-ec", f'{joins}exec "$@"', "join", *command]

    def spawn(self, command, **options):
        """Starts a program on the machine, as a child of this process."""
        with open(f"/proc/{self.pid}/ns/pid") as theirs, open("/proc/self/ns/pid") as ours:
            call_libc("setns", theirs.fileno(), CLONE_NEWPID)
            try:
                entered = ["nsenter", f"--target={self.pid}", *NAMESPACES, *command]
                self.children.insert(0, subprocess.Popen(self._in_cgroups(entered), start_new_session=True, **options))
            finally:
                call_libc("setns", ours.fileno(), CLONE_NEWPID)
        return self.children[0]

    def run(self, *command, **options):
        return run("nsenter", f"--target={self.pid}", "--pid", *NAMESPACES, *command, **options)

    def sh(self, script):
        return self.run("sh", "-ec", script)

    @property
    def is_up(self):
        return self.pid is not None

    def states_of(self, name):
        """The state of each live process whose name starts so, as a letter: T is stopped."""
        processes = [line.split(None, 1) for line in self.run("ps", "-eo", "state=,comm=").splitlines()]
        return [state for state, command in processes if command.startswith(name) and state != "Z"]

    @contextlib.contextmanager
    def partitioned(self):
        """Packets vanish, both ways, between it and the rest of the cluster."""
        self.run("nft", "-f", "-", input=PARTITION)
        try:
            yield
        finally:
            self.run("nft", "delete table ip partition")

    def power_off(self):
        """Every process dies at once, and no peer is told."""
        if not self.is_up:
            return
        ip(f"link delete {self.link}")
        os.kill(self.pid, signal.SIGKILL)
        for child in self.children:
            child.wait()
        self.pid = None
        wait_until(lambda: remove_idle_cgroups() or not any(cgroup.exists() for cgroup in self.cgroups.values()))
