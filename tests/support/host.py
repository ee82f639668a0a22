"""What the kernel says about Berth's processes."""

from pathlib import Path

# From src/base/layout.h.
UID_SERVER = 0x70000000
UID_KEEPER = UID_SERVER + 1
UID_VMM_BASE = UID_SERVER + 0x400000

CGROUP_ROOT = Path("/sys/fs/cgroup")
HAS_CGROUP_V2 = (CGROUP_ROOT / "cgroup.controllers").exists()


def status_of(pid):
    """Each line of /proc/PID/status, as a list of words."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def parent_of(pid):
    return int(status_of(pid)["PPid"][0])


def descriptors_of(pid):
    return {int(link.name): str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir()}


def cgroup_of(pid, controller):
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if HAS_CGROUP_V2 and not controllers:
            return CGROUP_ROOT / path[1:]
        if controller in controllers.split(","):
            return CGROUP_ROOT / controller / path[1:]
    raise AssertionError(f"process {pid} has no {controller} cgroup")


def starting_cgroup_of(monitor, controller):
    """Where it was before Berth moved it to a leaf."""
    own = cgroup_of(monitor, controller)
    return own.parent if own.name == "berth-host" else own
