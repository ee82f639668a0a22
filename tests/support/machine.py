"""A second machine to install Berth on: a throwaway copy of this one, under a real systemd (boot-copy)."""

import os
import signal
import subprocess
import uuid
from pathlib import Path

from support.host import CGROUP_ROOT, HAS_CGROUP_V2, starting_cgroup_of
from support.server import NO_DNS, SANITIZER_REPORT, wait_until

NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"]
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def own_cgroups():
    if HAS_CGROUP_V2:
        own = starting_cgroup_of(os.getpid(), "")
        (own / "cgroup.subtree_control").write_text("+memory +pids")
        return [own]
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    return [CGROUP_ROOT / (names.removeprefix("name=") or "unified") / path[1:] for _, names, path in lines]


def make_cgroup(path):
    path.mkdir()
    for name in ("cpuset.cpus", "cpuset.mems"):
        if not HAS_CGROUP_V2 and (path / name).exists():
            (path / name).write_text((path.parent / name).read_text())
    return path


def remove_cgroup(path):
    """False while it has a process that is still dying."""
    try:
        for directory, _, _ in os.walk(path, topdown=False):
            os.rmdir(directory)
    except OSError:
        return False
    return True


def join(cgroups):
    for cgroup in cgroups:
        (cgroup / "cgroup.procs").write_text("0")


class Machine:
    """Files that are put in `shared` are in its /mnt."""

    def __init__(self, work, data_dir, hidden):
        self.shared = work / "shared"
        self.shared.mkdir()
        name = f"test-machine-{uuid.uuid4().hex}"
        self.cgroups = [make_cgroup(own / name) for own in own_cgroups()]
        boot = [Path(__file__).with_name("boot-copy"), work, data_dir, *hidden]
        self.unshare = subprocess.Popen(
            ["unshare", *NAMESPACES, "--fork", "--kill-child", *boot],
            stdin=subprocess.DEVNULL,
            preexec_fn=lambda: join(self.cgroups),
        )

    def wait_until_booted(self):
        wait_until(self._find_systemd)
        wait_until(lambda: self.run("systemctl is-active systemd-journald").returncode == 0)
        self.sh(f"systemctl set-environment BERTH_DNS={NO_DNS}")

    def _find_systemd(self):
        assert self.unshare.poll() is None, "the machine did not boot"
        found = subprocess.run(["pgrep", "-P", str(self.unshare.pid), "-x", "systemd"], capture_output=True)
        self.pid = int(found.stdout or 0)
        return self.pid and Path(f"/proc/{self.pid}/root/run/systemd/private").exists()

    def run(self, script):
        """As root, in a cgroup of its own, as after a login."""
        (self.shared / "script").write_text(script)
        # In version 1 systemd removes the cgroups below the top as it likes. In version 2 the top takes no process.
        entrances = [cgroup / "init.scope" if HAS_CGROUP_V2 else cgroup for cgroup in self.cgroups]
        in_a_scope = ["systemd-run", "--quiet", "--scope", "--property=Delegate=yes", "bash", "-e", "/mnt/script"]
        done = subprocess.run(
            ["nsenter", "--target", str(self.pid), *NAMESPACES, "--root", "--wd", *in_a_scope],
            env={"PATH": PATH, "HOME": "/root", "BERTH_DNS": NO_DNS, "BERTH_OFFLINE": "true"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
            preexec_fn=lambda: join(entrances),
        )
        assert not SANITIZER_REPORT.search(done.stderr), done.stderr
        return done

    def sh(self, script):
        done = self.run(script)
        assert done.returncode == 0, (done, self.run("journalctl --no-pager -n 40").stdout)
        return done.stdout.strip()

    def close(self):
        """As if its power were cut."""
        self.unshare.send_signal(signal.SIGKILL)
        self.unshare.wait()
        for cgroup in self.cgroups:
            wait_until(lambda cgroup=cgroup: remove_cgroup(cgroup))
