"""Sends a real Firecracker the transcript that tests/unit/test_firecracker.c holds the driver to."""

import json
import os
from pathlib import Path

import pytest

from support.bare import bare_vmm, copy_sparse
from support.firecracker import needs_firecracker

pytestmark = [pytest.mark.firecracker, needs_firecracker]

TRANSCRIPT = Path(__file__).parent.parent / "data/firecracker-1.16.1.jsonl"
ARGV = ["/vmm/firecracker", "--api-sock", "/run/control"]
MEMORY_SIZE = 256 << 20


def create_sparse(path, size):
    path.touch()
    os.truncate(path, size)
    return path


def overlay(changes, target):
    """Copies all that is not a hole, as a capture does."""
    with changes.open("rb", buffering=0) as source, target.open("r+b") as out:
        end = 0
        while end < MEMORY_SIZE:
            try:
                start = source.seek(end, os.SEEK_DATA)
            except OSError:
                return
            end = source.seek(start, os.SEEK_HOLE)
            os.pwrite(out.fileno(), os.pread(source.fileno(), end - start, start), start)


def test_firecracker_accepts_the_transcript_and_its_diffs_add_up(server, workspace):
    exchanges = [json.loads(line) for line in TRANSCRIPT.read_text().splitlines()]
    unsent = {exchange["step"] for exchange in exchanges}
    runtime = server.data_dir / "runtimes" / server.api.call("GET", "/v1/info")["vmm"]["runtime"]
    image = server.data_dir / "state/images" / (server.data_dir / "parts/base/image").read_text()

    def replay(vmm, *steps):
        for step in steps:
            unsent.discard(step)
            for exchange in (exchange for exchange in exchanges if exchange["step"] == step):
                answer = vmm.call_firecracker(exchange["method"], exchange["path"], exchange["body"])
                assert answer == (exchange["status"], exchange.get("reply")), exchange

    def start(name, files):
        new_memory = create_sparse(workspace / f"{name}-changes", MEMORY_SIZE)
        return bare_vmm(workspace / name, runtime, {"image": image, "new-memory": new_memory, **files})

    def snapshot_of(vmm, parent_memory):
        copy_sparse(parent_memory, vmm.root / "flattened")
        overlay(vmm.root / "vm/new-memory", vmm.root / "flattened")
        return {"memory": vmm.root / "flattened", "state": vmm.root / "vm/new-state", "disk": vmm.root / "vm/disk"}

    with start("booted", {"disk": runtime / "blank-disk"}) as vmm:
        vmm.start(ARGV)
        replay(vmm, "pause before a start", "boot", "limit")
        vmm.freeze()
        replay(vmm, "pause", "capture")
    parent = snapshot_of(vmm, create_sparse(workspace / "no-memory", MEMORY_SIZE))

    # Each file is written between two other captures, and lives in memory alone. Every step may be repeated.
    with start("child", parent) as vmm:
        vmm.start(ARGV)
        replay(vmm, "restore", "limit", "resume")
        written = b""
        for name in ("/dev/shm/1", "/dev/shm/2", "/dev/shm/3"):
            vmm.greet()
            written += vmm.run("/bin/sh", "-c", f"head -c 1M /dev/urandom >{name} && /bin/cksum {name}")
            vmm.freeze()
            replay(vmm, "pause", "pause", "capture", "capture", "resume")
        replay(vmm, "pause", "capture")
    assert (vmm.root / "vm/new-memory").stat().st_blocks * 512 < MEMORY_SIZE / 4

    with start("grandchild", snapshot_of(vmm, parent["memory"])) as vmm:
        vmm.start(ARGV)
        replay(vmm, "restore")
        vmm.greet()
        assert vmm.run("/bin/sh", "-c", "/bin/cksum /dev/shm/*") == written
    assert written.count(b" 1048576 ") == 3
    assert not unsent
