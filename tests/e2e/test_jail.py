"""The jail as the kernel sees it. Nothing here takes Berth's word for anything."""

import json
import os
import re
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import firecracker
from support.host import (
    HAS_CGROUP_V2,
    UID_KEEPER,
    UID_SERVER,
    UID_VMM_BASE,
    cgroup_of,
    descriptors_of,
    parent_of,
    starting_cgroup_of,
    status_of,
)

pytestmark = pytest.mark.firecracker

READ_ONLY_FILES = {"/vm/image", "/vm/modules", "/vm/memory", "/vm/state"}
WRITABLE_FILES = {"/vm/disk", "/vm/new-memory", "/vm/new-state"}


@dataclass
class Vmm:
    pid: int
    sandbox: object
    record: dict

    @property
    def proc(self):
        return Path(f"/proc/{self.pid}")

    @property
    def uid(self):
        return int(status_of(self.pid)["Uid"][0])

    def in_its_network(self, *command):
        return subprocess.check_output(["nsenter", "--target", str(self.pid), "--net", *command], text=True)

    def can_change(self, path):
        """The file is handed over, so that its own mode and mount must refuse, and not the directories above it."""
        file = os.open(path, os.O_PATH)
        script = f"true >>/proc/self/fd/{file} || chmod {stat.S_IMODE(os.stat(file).st_mode):o} /proc/self/fd/{file}"
        attempt = subprocess.run(
            ["/bin/sh", "-c", script], user=self.uid, group=self.uid, extra_groups=[], pass_fds=[file], cwd="/"
        )
        os.close(file)
        return attempt.returncode == 0


@pytest.fixture(scope="module")
def vmms(server):
    sandboxes = [server.api.create(), server.api.create()]
    yield [Vmm(server.vmm_pid(sandbox), sandbox, sandbox.get()) for sandbox in sandboxes]
    for sandbox in sandboxes:
        sandbox.delete()


@pytest.fixture
def vmm(vmms):
    return vmms[0]


def threads_of(pid):
    """Not KVM's workers, which run only the kernel's code."""
    statuses = [status_of(task.name) for task in Path(f"/proc/{pid}/task").iterdir()]
    return [status for status in statuses if not status["Name"][0].startswith("kvm-")]


def assert_unprivileged(pid, uid, real_uid=None):
    for thread in threads_of(pid):
        assert thread["Uid"] == [str(real_uid or uid)] + [str(uid)] * 3
        assert thread["Gid"] == [str(uid)] * 4
        assert thread["Groups"] == []
        assert thread["NoNewPrivs"] == ["1"]
        assert [int(thread[name][0], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")] == [0] * 5


def test_each_vmm_has_a_user_of_its_own_and_no_privilege(vmms):
    assert vmms[0].uid != vmms[1].uid
    for vmm in vmms:
        assert vmm.uid > UID_VMM_BASE
        assert_unprivileged(vmm.pid, vmm.uid)


@pytest.mark.usefixtures("only_own_threads")
def test_the_server_and_the_keeper_have_no_privilege(server, vmm):
    keeper = parent_of(vmm.pid)
    assert_unprivileged(server.pid, UID_SERVER)
    assert_unprivileged(keeper, UID_KEEPER, real_uid=vmm.uid)
    assert os.listdir(f"/proc/{keeper}/root") == ["control"]
    assert status_of(server.monitor.pid)["Threads"] == ["1"]


def added_filters(vmm):
    inherited = int(status_of("self")["Seccomp_filters"][0])
    return {int(thread["Seccomp_filters"][0]) - inherited for thread in threads_of(vmm.pid)}


def test_every_thread_of_the_vmm_is_under_the_jails_seccomp_filter(vmm):
    assert {thread["Seccomp"][0] for thread in threads_of(vmm.pid)} == {"2"}
    assert min(added_filters(vmm)) >= 1


def test_the_vmm_adds_its_own_seccomp_filter(vmm):
    if firecracker.PROGRAM and (vmm.proc / "root/vmm/libc.so.6").exists() and added_filters(vmm) == {1}:
        pytest.skip("a Firecracker that is linked against glibc has an empty filter")
    assert min(added_filters(vmm)) >= 2


def test_each_vmm_has_namespaces_of_its_own(server, vmms):
    for kind in ("mnt", "pid", "ipc", "net", "uts", "cgroup"):
        assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in (server.pid, vmms[0].pid, vmms[1].pid)}) == 3, kind
    assert status_of(vmms[0].pid)["NSpid"][-1] == "1"


def test_the_root_holds_only_the_vmm_and_this_sandboxs_files(server, vmm):
    root = vmm.proc / "root"
    found = {f"/{path.relative_to(root)}" for path in root.rglob("*") if path.parent != root / "lib64"}
    runtime = server.data_dir / "runtimes" / server.api.call("GET", "/v1/info")["vmm"]["runtime"]
    expected = {"/dev", "/dev/net", "/dev/net/tun", "/lib64", "/run", "/run/control", "/vm", "/vmm"}
    expected |= {"/dev/kvm"} if vmm.record["hardware_isolation"] else set()
    expected |= {f"/vmm/{name}" for name in os.listdir(runtime / "vmm")}
    assert found == expected | READ_ONLY_FILES | WRITABLE_FILES
    assert os.readlink(root / "lib64") == "vmm"


def test_no_mount_is_both_writable_and_executable(vmm):
    lines = [line.split() for line in (vmm.proc / "mountinfo").read_text().splitlines()]
    mounts = {line[4]: set(line[5].split(",")) - {"relatime", "noatime", "nodiratime"} for line in lines}
    harmless = {"nosuid", "nodev", "noexec"}
    assert mounts == {
        "/": {"ro", "nosuid", "noexec"},
        "/run": {"rw", "nosymfollow", *harmless},
        "/vmm": {"ro", "nosuid", "nodev"},
        **{path: {"ro", *harmless} for path in READ_ONLY_FILES},
        **{path: {"rw", *harmless} for path in WRITABLE_FILES},
    }
    assert {line[6] for line in lines} == {"-"}, "a mount takes part in propagation"


def test_the_vmms_user_can_change_only_its_own_disk_and_capture(server, vmms):
    vmm, other = vmms
    for path in READ_ONLY_FILES | WRITABLE_FILES | {"/vmm"}:
        assert vmm.can_change(vmm.proc / f"root{path}") == (path in WRITABLE_FILES), path
        assert not vmm.can_change(other.proc / f"root{path}"), path

    shared = [*server.data_dir.glob("state/images/*"), *server.data_dir.glob("state/snapshots/boot_*/*")]
    for name in ("image", "memory", "state"):
        assert any(path.samefile(vmm.proc / "root/vm" / name) for path in shared)
    assert [path for path in shared if vmm.can_change(path)] == []


def test_the_cgroup_limits_memory_tasks_and_processor_time(server, vmm):
    def read(controller, v2, v1):
        directory = cgroup_of(vmm.pid, controller)
        assert (directory / "cgroup.procs").read_text().split() == [str(vmm.pid)]
        assert directory.parent.parent == starting_cgroup_of(server.monitor.pid, controller)
        file = directory / (v2 if HAS_CGROUP_V2 else v1)
        assert not vmm.can_change(file)
        return int(file.read_text().split()[0])

    memory, vcpus = vmm.record["resources"]["memory_mib"], vmm.record["resources"]["vcpu"]
    assert memory < read("memory", "memory.max", "memory.limit_in_bytes") >> 20 < memory + 512
    assert read("pids", "pids.max", "pids.max") == vcpus + 128
    assert read("cpu", "cpu.max", "cpu.cfs_quota_us") == vcpus * 100_000 + 50_000


def test_the_vmm_cannot_grow_a_file_dump_core_or_read_the_servers_environment(vmm):
    limits = dict(re.findall(r"Max ([a-z ]+?) +(\d+) ", (vmm.proc / "limits").read_text()))
    assert int(limits["file size"]) == vmm.record["resources"]["disk_mib"] << 20
    assert (limits["core file size"], limits["open files"]) == ("0", "512")
    assert (vmm.proc / "environ").read_bytes() == b"LD_LIBRARY_PATH=/vmm\0"


def test_the_vmm_inherits_no_descriptor(server, vmm):
    descriptors = descriptors_of(vmm.pid)
    console = descriptors[1]
    assert descriptors[0] == "/dev/null" and console.startswith("pipe:")

    allowed = READ_ONLY_FILES | WRITABLE_FILES | {"/dev/null", "/dev/kvm", "/dev/net/tun", console}
    own = re.compile(r"anon_inode:(?!\[pidfd)|socket:|/memfd:")
    assert [target for target in descriptors.values() if target not in allowed and not own.match(target)] == []

    # Sockets of another namespace, such as the server's or the keeper's listener, are not in this table.
    local = {f"socket:[{line.split()[6]}]" for line in (vmm.proc / "net/unix").read_text().splitlines()[1:]}
    assert {target for target in descriptors.values() if target.startswith("socket:")} <= local


def test_the_network_has_two_taps_and_no_way_out(vmm):
    links = {link["ifname"]: link for link in json.loads(vmm.in_its_network("ip", "-json", "-details", "link"))}
    assert {name for name, link in links.items() if "UP" in link["flags"]} == {"workload", "agent"}
    for name in ("workload", "agent"):
        assert links[name]["linkinfo"]["info_kind"] == "tun"
        assert links[name]["linkinfo"]["info_data"]["user"] == vmm.uid
    routes = json.loads(vmm.in_its_network("ip", "-json", "route"))
    kinds = {route["dst"]: route.get("type") for route in routes}
    assert kinds == {"default": "local", "198.18.0.0/30": None, "198.18.0.4/30": None}
    assert vmm.in_its_network("cat", "/proc/sys/net/ipv4/ip_forward") == "0\n"
    assert vmm.in_its_network("cat", "/proc/sys/net/ipv4/conf/all/rp_filter") == "1\n"

    rules = vmm.in_its_network("nft", "list", "ruleset")
    assert re.search(r"hook prerouting .* policy drop;", rules)
    accepting = [line for line in rules.splitlines() if "accept" in line]
    assert re.search(r'iifname "agent" .* tcp sport 1024', accepting[0])
    assert ["tproxy to :1025" in line for line in accepting[1:]] == [True, True]


def test_clones_map_one_memory_file_privately(vmms):
    files = [vmm.proc / "root/vm/memory" for vmm in vmms]
    assert files[0].samefile(files[1])
    before = files[0].stat()
    vmms[0].sandbox.sh("head -c 4M /dev/urandom >/dev/shm/written")

    for vmm in vmms:
        smaps = (vmm.proc / "smaps").read_text()
        mappings = re.findall(r"(?s) (\S{4}) \S+ \S+ \d+ +/vm/memory\n(.*?)VmFlags", smaps)
        assert {permissions for permissions, _ in mappings} == {"rw-p"}
        kib = {name: int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", mappings[0][1])}
        assert kib["Shared_Clean"] + kib["Shared_Dirty"] > 1024
        assert kib["Anonymous"] >= (4096 if vmm is vmms[0] else 1)
    assert (files[0].stat().st_mtime_ns, files[0].stat().st_blocks) == (before.st_mtime_ns, before.st_blocks)
