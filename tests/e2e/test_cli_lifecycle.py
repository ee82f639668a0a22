"""The commands for a sandbox's states, snapshots, forks, pools and tenants."""

import subprocess

import pytest

from support.cli import client_of, finish
from support.server import wait_until


@pytest.fixture
def berth(server, api):
    return client_of(server)


def state_of(berth, box):
    return {item["id"]: item["state"] for item in berth.json("ls")}[box]


def test_a_command_streams_on_through_pause_and_suspend(berth):
    box = berth("create")
    process = berth.start("exec", box, "cat", stdin=subprocess.PIPE, bufsize=0)
    for verb, state in [("pause", "paused"), ("suspend", "suspended")]:
        process.stdin.write(f"{verb}\n".encode())
        assert process.stdout.readline() == f"{verb}\n".encode()
        berth(verb, box)
        assert state_of(berth, box) == state
        berth("wake", box)
        assert state_of(berth, box) == "running"
    result = finish(process, b"end")
    assert (result.returncode, result.stdout, result.stderr) == (0, b"end", "")


def test_stop_and_start_keep_the_disk_and_kill_ends_the_vm(berth):
    box = berth("create")
    berth("cp", "-", f"{box}:kept", input=b"on disk")
    berth("stop", box)
    assert state_of(berth, box) == "stopped"
    berth("start", box)
    assert berth("exec", box, "cat", "kept") == "on disk"
    assert "sbx_missing" in berth.fails("kill", "sbx_missing", box)
    assert state_of(berth, box) == "stopped"


def test_snapshot_diff_and_rollback(berth):
    box = berth("create")
    berth("exec", box, "touch", "early")
    process = berth.start("exec", box, "cat", stdin=subprocess.PIPE, bufsize=0)
    process.stdin.write(b"before\n")
    assert process.stdout.readline() == b"before\n"
    snapshot = berth("snapshot", "create", box, "--name", "a & b")
    assert [(item["id"], item["label"]) for item in berth.json("snapshot", "ls", box)] == [(snapshot, "a & b")]

    process.stdin.write(b"undone\n")
    assert process.stdout.readline() == b"undone\n"
    berth("exec", box, "sh", "-c", "rm early; touch 'late\x1b'")
    changes = {item["path"]: item["change"] for item in berth.json("diff", box, "--snapshot", "a & b")}
    assert (changes["/home/user/early"], changes["/home/user/late\x1b"]) == ("removed", "added")
    assert ["added", "file", r"/home/user/late\x1b"] in [line.split() for line in berth("diff", box).splitlines()]

    assert berth.json("diff", box, "--path", "/usr") == []

    berth("rollback", box, "a & b")
    assert berth("exec", box, "ls") == "early"
    result = finish(process, b"after\n")
    assert (result.returncode, result.stdout) == (0, b"before\nafter\n") and "rolled back" in result.stderr
    assert "nope" in berth.fails("rollback", box, "nope")
    assert "from_disk needs a snapshot" in berth.fails("create", "--from-disk")

    berth("rm", box)
    assert berth("run", "--template", snapshot, "ls") == "early"
    berth("snapshot", "rm", snapshot)
    assert snapshot not in berth("snapshot", "ls")


def test_forks_are_listed_and_deleted_by_their_metadata(berth):
    box = berth("create")
    berth("exec", box, "touch", "inherited")
    forks = berth("fork", box, "--count", "2", "--metadata", "batch=7").split()
    assert [berth("exec", fork, "ls") for fork in forks] == ["inherited"] * 2
    assert sorted(berth("ls", "-q", "--metadata", "batch=7").split()) == sorted(forks)
    berth.with_variables(BERTH_METADATA="batch=7").fails("rm")
    assert sorted(berth("rm", "--metadata", "batch=7").split()) == sorted(forks)
    assert berth("ls", "-q") == box


def test_create_passes_on_its_timers(berth):
    berth("create", "--idle-timeout", "1", "--idle-action", "suspend", "--max-lifetime", "1h")
    [box] = berth.json("ls")
    assert box["expires_at"] and box["idle_action"] == "suspend"
    wait_until(lambda: state_of(berth, box["id"]) == "suspended")
    assert "idle_action" in berth.fails("create", "--idle-action", "dance")


def test_the_sandbox_of_a_killed_run_is_set_to_delete_itself(berth):
    process = berth.start("run", "sh", "-c", "echo up; exec sleep 600")
    assert process.stdout.readline() == b"up\n"
    process.kill()
    finish(process)
    assert [(box["idle_timeout"], box["idle_action"]) for box in berth.json("ls")] == [("300s", "delete")]


def test_a_pool_fills_and_goes(berth):
    berth("pool", "set", "base:latest", "--replicas", "1")
    wait_until(lambda: [(pool["replicas"], pool["ready"]) for pool in berth.json("pool", "ls")] == [(1, 1)])
    berth("pool", "rm", berth("pool", "ls", "-q"))
    assert berth.json("pool", "ls") == []
    assert "nope" in berth.fails("pool", "set", "nope", "--replicas", "1")


def test_a_tenant_is_limited_and_erased(berth, server):
    def limits():
        [tenant] = [item for item in berth.json("tenant", "ls") if item["id"] == "acme"]
        return tenant["max_sandboxes"], tenant["max_memory_mib"], tenant["max_storage_mib"]

    assert "not found" in berth.fails("tenant", "set", "acme", "--max-sandboxes", "1")
    berth("tenant", "create", "acme", "--max-sandboxes", "1", "--max-memory", "8G")
    assert "exists already" in berth.fails("tenant", "create", "acme")
    berth("tenant", "set", "acme", "--max-memory", "none", "--max-storage", "1G")
    assert limits() == (1, None, 1024)

    acme = berth.with_variables(BERTH_API_KEY=berth("key", "create", "--tenant", "acme"))
    acme("create")
    assert "acme" in acme.fails("create")
    assert "operator" in acme.fails("tenant", "ls")
    berth("tenant", "rm", "acme")
    assert server.query("SELECT id FROM sandboxes WHERE tenant = 'acme'") == []
    assert "not valid" in acme.fails("ls")
