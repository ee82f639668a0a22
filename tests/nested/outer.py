"""outer.py FIRECRACKER [PYTEST ARGUMENT...] runs the Firecracker tests in an emulated machine that has KVM.

QEMU can emulate AMD's virtualization. Nothing is downloaded: QEMU, the kernel and the root file system are the
installation's own. The host's programs, the tests and the installation come in on a disk that is made for each run.
"""

import os
import re
import shutil
import stat
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

INSTALLATION = Path("build/test-data").resolve()
PARTS = INSTALLATION / "parts"
WORK = Path("build/nested").resolve()
MEMORY_MIB = 6144
TIMEOUT = 60 * 60
HOST_TOOLS = ["nft", "openssl"]
EARLY_TOOLS = ["sh", "mount", "insmod", "switch_root", "uname"]


def find_tool(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or sys.exit(f"{name} is not installed")


def libraries_of(*programs):
    """ldd fails for a static program, which has none."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


def link(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "-al", source, target], check=True)


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)


def write_initramfs(path):
    tools = {f"bin/{name}": Path(find_tool(name)) for name in EARLY_TOOLS}
    files = {"init": Path("tests/nested/init"), **tools}
    files |= {str(library)[1:]: library for library in libraries_of(*tools.values())}
    files |= {f"modules/{module.name}": module for module in PARTS.glob("kernel/module-*")}
    directories = {
        "dev",
        "proc",
        "sys",
        "image",
        "run",
        "payload",
        "root",
        *(str(p) for f in files for p in Path(f).parents),
    }

    members = [(name, stat.S_IFDIR, b"") for name in sorted(directories)]
    members += [(name, stat.S_IFREG, source.read_bytes()) for name, source in files.items()]
    with path.open("wb") as archive:
        for inode, (name, kind, data) in enumerate([*members, ("TRAILER!!!", 0, b"")]):
            fields = (inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
            for piece in (f"070701{''.join(f'{n:08x}' for n in fields)}{name}\0".encode(), data):
                archive.write(piece + bytes(-len(piece) % 4))


def gather_host_programs(root, firecracker):
    """The loader looks in /usr/lib last, so the host's libraries serve only where the template has none."""
    tools = [find_tool(name) for name in HOST_TOOLS]
    for tool in tools:
        copy(tool, root / "usr/bin" / Path(tool).name)
    for library in libraries_of("build/berth", firecracker, *tools):
        copy(library, root / "usr/lib" / library.name)
    release = re.search(rb"Linux version (\d\S+)", (PARTS / "kernel/kernel").read_bytes())[1].decode()
    (root / "usr/lib/modules" / release).mkdir(parents=True)


def gather_project(root, firecracker, arguments):
    unwanted = shutil.ignore_patterns("__pycache__", "*.so", "pip", "setuptools", "pkg_resources", "mypy*", "ruff*")
    shutil.copytree(sysconfig.get_path("purelib"), root / "packages", ignore=unwanted)
    for name in ("tests", "scripts", "build/clients/python/lib"):
        shutil.copytree(name, root / name, ignore=unwanted)
    for name in ("pyproject.toml", "build/berth"):
        copy(name, root / name)
    for name in ("parts", "state/images"):
        link(INSTALLATION / name, root / "build/test-data" / name)
    copy(firecracker, root / "firecracker")
    (root / "arguments").write_bytes(b"".join(os.fsencode(argument) + b"\0" for argument in arguments))


def make_disk(label, size, *options):
    path = WORK / label
    path.unlink(missing_ok=True)
    command = [find_tool("mke2fs"), "-q", "-t", "ext4", "-b", "4096", "-L", label, *options, path, size]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


def make_payload(firecracker, arguments):
    tree = WORK / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    gather_host_programs(tree / "host", firecracker)
    gather_project(tree / "project", firecracker, arguments)
    (tree / "upper").mkdir()
    (tree / "work").mkdir()
    disk = make_disk("payload", "32G", "-O", "^has_journal", "-N", "65536", "-d", tree)
    shutil.rmtree(tree)
    return disk


def timer_khz():
    """An emulated kernel cannot time its own clock, which runs at the rate of the host's."""
    return round(float(re.search(r"(?i)bogomips\s*: (\S+)", Path("/proc/cpuinfo").read_text())[1]) * 500)


def run_machine(initramfs, disks):
    qemu = PARTS / "qemu"
    kernel_arguments = "console=ttyS0 loglevel=2 oops=panic panic=-1 reboot=t mitigations=off no_timer_check"
    kernel_arguments += f" tsc=reliable tsc_early_khz={timer_khz()}"
    # When any processor restores its floating-point state, QEMU 10 rewrites the first one's flags with no lock
    # (cpu_clear_ignne). That can undo its entry to a guest or its exit, and crash either. So it is left idle.
    kernel_arguments += " isolcpus=0"
    command = [qemu / "ld-linux-x86-64.so.2", "--library-path", qemu, qemu / "qemu-system-x86_64", "-L", qemu]
    command += ["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio", "-nic", "none"]
    command += ["-machine", "microvm,acpi=on,pic=on,pit=on,rtc=on", "-accel", "tcg", "-cpu", "EPYC,+svm,+npt,check=off"]
    command += ["-smp", "3", "-m", str(MEMORY_MIB), "-global", "virtio-mmio.force-legacy=off"]
    command += ["-kernel", PARTS / "kernel/kernel", "-initrd", initramfs, "-append", kernel_arguments]
    for index, (path, is_read_only) in enumerate(disks):
        drive = (
            f"if=none,id=d{index},format=raw,cache=unsafe,file.locking=off,readonly={'on' if is_read_only else 'off'}"
        )
        command += ["-drive", f"{drive},file.filename={str(path).replace(',', ',,')}"]
        command += ["-device", f"virtio-blk-device,drive=d{index}"]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, timeout=TIMEOUT)


def main(firecracker, *arguments):
    started = time.monotonic()
    WORK.mkdir(exist_ok=True)
    write_initramfs(WORK / "initramfs")
    payload = make_payload(firecracker, arguments)
    # Compiling pytest takes long under emulation, so its bytecode is kept between runs.
    bytecode = WORK / "bytecode" if (WORK / "bytecode").exists() else make_disk("bytecode", "128M")
    image = INSTALLATION / "state/images" / (PARTS / "base/image").read_text()
    print(f"made the outer machine in {time.monotonic() - started:.0f} s", flush=True)

    try:
        disks = [(image, True), (PARTS / "kernel/modules", True), (payload, False), (bytecode, False)]
        run_machine(WORK / "initramfs", disks)
        read = [find_tool("debugfs"), "-c", "-R", "cat /project/status", payload]
        status = subprocess.run(read, capture_output=True, text=True).stdout.strip()
    finally:
        payload.unlink()
    return int(status) if status.isdigit() else "the outer machine ended before the tests did"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
