"""A second berth setup, with the real mmdebstrap and a Debian mirror that is a directory."""

import shutil
import subprocess

import pytest

from support.cli import client_of
from support.counter import ask_counter, start_counter

FIRMWARE = {"bios-microvm.bin": "seabios", "pvh.bin": "qemu", "linuxboot_dma.bin": "qemu", "kvmvapic.bin": "qemu"}
PROGRAM = "qemu-system-x86_64"


def place_of(name):
    if name in FIRMWARE:
        return f"usr/share/{FIRMWARE[name]}"
    return {PROGRAM: "usr/bin", "ld-linux-x86-64.so.2": "usr/lib64"}.get(name, "usr/lib/x86_64-linux-gnu")


class Mirror:
    """Has one package: the installation's QEMU, with the version written after the program's end."""

    def __init__(self, directory, installation):
        self.tree, self.pool = directory / "tree", directory / "pool"
        self.source = f"deb [trusted=yes] copy://{self.pool} ./"
        for file in (installation / "parts/qemu").iterdir():
            if file.name not in ("digest", "origin"):
                (self.tree / place_of(file.name)).mkdir(parents=True, exist_ok=True)
                shutil.copy(file, self.tree / place_of(file.name))
        (self.tree / "DEBIAN").mkdir()
        self.pool.mkdir()

    def publish(self, version):
        control = f"Package: qemu-system-x86\nVersion: {version}\nArchitecture: amd64\nMaintainer: -\nDescription: -\n"
        (self.tree / "DEBIAN/control").write_text(control)
        with (self.tree / "usr/bin" / PROGRAM).open("a") as program:
            program.write(version)
        subprocess.run(["dpkg-deb", "-Znone", "--build", self.tree, self.pool / "qemu.deb"], check=True)
        index = subprocess.run(["dpkg-scanpackages", "."], cwd=self.pool, check=True, stdout=subprocess.PIPE)
        (self.pool / "Packages").write_bytes(index.stdout)


@pytest.fixture
def served(start_server):
    server = start_server("--vmm", "qemu")
    # Only what this test's mirror can make is left to be looked after.
    shutil.rmtree(server.data_dir / "parts/code-interpreter", ignore_errors=True)
    return server


def setup(server, *options):
    done = client_of(server).run("setup", "--vmm", "qemu", *options)
    assert done.returncode == 0, done.stderr
    return done.stderr


def runtime_of(server):
    return server.api.call("GET", "/v1/info")["vmm"]["runtime"]


def runtimes(server):
    return {path.name for path in (server.data_dir / "runtimes").iterdir()}


def vmm_ends_with(server, sandbox, text):
    with open(f"/proc/{server.vmm_pid(sandbox)}/root/vmm/{PROGRAM}", "rb") as program:
        return program.read().endswith(text)


def test_an_update_reaches_new_sandboxes_of_a_running_server_and_the_old_runtime_goes_when_unused(served, tmp_path):
    old, first = served.api.create(), runtime_of(served)
    start_counter(old)
    reading, vmm = ask_counter(old), served.vmm_pid(old)
    mirror = Mirror(tmp_path, served.data_dir)
    online = ["--offline=false", "--mirror", mirror.source]

    mirror.publish("99+fixed")
    said = setup(served, *online)
    assert "Debian's QEMU has an update" in said
    # The mirror has no kernel, which is as if it were down.
    assert "cannot look for updates of Debian's kernel" in said and "Debian's kernel is in place\n" in said
    second = runtime_of(served)
    assert second != first and f"gives new sandboxes the runtime {second}" in said
    new = served.api.create()
    assert vmm_ends_with(served, new, b"99+fixed") and not vmm_ends_with(served, old, b"99+fixed")
    assert served.vmm_pid(old) == vmm and runtimes(served) == {first, second}

    old.act("suspend")
    server = served.pid
    said = setup(served, *online)
    assert "Debian's QEMU is in place, and up to date" in said
    assert served.pid == server and runtimes(served) == {first, second}
    assert ask_counter(old).secret == reading.secret

    # Its last suspend rests until the sandbox goes.
    old.delete()
    assert f"removed the runtime {first}" in setup(served)
    assert runtimes(served) == {second} and new.sh("echo well") == "well"


def test_fetching_only_runs_no_guest_and_makes_no_key_or_records(served):
    served.stop()
    kept = served.data_dir.with_name("kept")
    kept.mkdir()
    made_later = [served.data_dir / name for name in ("api-key", "vmm.json", "state/records.db")]
    for file in made_later:
        file.rename(kept / file.name)
    assert "trying" not in setup(served, "--fetch-only")
    assert not any(file.exists() for file in made_later)
    for file in made_later:
        (kept / file.name).rename(file)
