"""A workload that takes all it can get, in a small sandbox, while the agent goes on answering."""

import pytest

from support.api import Result, read_until
from support.server import wait_until

MIB = 1024 * 1024
SMALL = {"vcpu": 2, "memory_mib": 256, "disk_mib": 128}


@pytest.fixture
def small(api):
    return api.create(resources=SMALL)


def stats(sandbox):
    return sandbox.api.call("GET", f"{sandbox.path}/stats")


def assert_agent_answers(sandbox):
    assert sandbox.read("/etc/hostname")
    assert sandbox.files("list", path="/")["entries"]
    assert stats(sandbox)["sandbox_id"] == sandbox.id


def test_a_sandbox_has_the_size_that_was_asked_for(small):
    assert small.get()["resources"] == SMALL
    cpus, memory_kib = small.sh("nproc; awk '/MemTotal/ { print $2 }' /proc/meminfo").split()
    assert cpus == "2"
    assert 192 < int(memory_kib) / 1024 <= 256
    assert 96 < stats(small)["disk_max"] / MIB <= 128


def test_a_fork_bomb_is_contained_and_can_be_killed(api, small):
    # A shell gives up when a fork fails. This never does.
    with small.stream("perl", "-e", '$| = 1; print "ready\\n"; fork while 1') as frames:
        process = read_until(frames, b"ready\n").frames[0]["command"]["process_id"]
        wait_until(lambda: (now := stats(small))["pids_current"] > now["pids_max"] / 3)
        assert_agent_answers(small)
        api.call("POST", f"{small.path}/processes/{process}:kill")
        assert Result(list(frames)).exit["exit_code"] == 137
    wait_until(lambda: stats(small)["pids_current"] == 0)
    assert small.sh("echo calm") == "calm"


def test_a_command_that_takes_every_process_id_leaves_some_for_the_next(small):
    program = '$| = 1; while (defined($child = fork)) { sleep 600 if !$child } print "full: $!\\n"; sleep 600'
    with small.stream("perl", "-e", program) as frames:
        read_until(frames, b"full: Resource temporarily unavailable")
        assert small.sh("echo still | cat") == "still"


def test_a_command_that_runs_out_of_memory_says_so_and_others_go_on(api, small):
    with small.stream("sh", "-c", "echo ready; exec sleep 600") as bystander:
        read_until(bystander, b"ready\n")
        ending = small.run("tail", "/dev/zero").exit
        assert ending.items() >= {"oom_killed": True, "exit_code": 137, "signal": 9}.items()
        assert api.call("GET", f"{small.path}/processes/{ending['process_id']}")["oom_killed"]
        assert len(api.list_all(f"{small.path}/processes")) == 1
    assert small.run("sh", "-c", "tail /dev/zero; exit $?").exit["oom_killed"]
    assert not small.run("sh", "-c", "kill -KILL $$").exit["oom_killed"]


def test_the_agent_answers_when_memory_is_gone_for_good(small):
    # Killing a process does not free a file in memory.
    script = "mkdir /hoard && mount -t tmpfs -o size=1g none /hoard && exec cat /dev/zero >/hoard/all"
    assert small.run("sh", "-c", script, user="root").exit["oom_killed"]
    now = stats(small)
    assert now["memory_current"] > 0.9 * now["memory_max"]
    assert_agent_answers(small)
    small.files("remove", path="/hoard/all", user="root")
    assert small.sh("echo freed") == "freed"


def test_an_upload_into_memory_cannot_take_the_agents(api, small):
    small.sh("mkdir /roomy && mount -t tmpfs -o size=1g none /roomy", user="root")
    api.request("PUT", small.file_url("/roomy/all"), bytes(300 * MIB)).refusal(412, "No space left")
    assert_agent_answers(small)
    assert small.sh("echo alive") == "alive"


def test_a_full_disk_loses_no_file_and_no_output(api, small):
    small.write("precious", b"old")
    assert b"No space left" in small.run("sh", "-c", "cat /dev/zero >/filler", user="root").stderr
    assert_agent_answers(small)
    api.request("PUT", small.file_url("precious"), bytes(8 * MIB)).refusal(412, "No space left")
    api.request("PUT", small.file_url("precious", append="true"), bytes(8 * MIB)).refusal(412, "No space left")
    assert small.read("precious") == b"old"
    assert small.run("head", "-c", "8M", "/dev/zero").stdout == bytes(8 * MIB)

    # The guest's kernel can hold on to a removed file for a moment, and frees its blocks only then.
    small.files("remove", path="/filler", user="root")
    wait_until(lambda: stats(small)["disk_current"] < 64 * MIB)
    assert small.write("precious", bytes(8 * MIB)) == {"bytes_written": 8 * MIB}


def test_the_agent_outlives_signals_and_the_loss_of_the_system(small):
    small.run("sh", "-c", "kill -TERM 1; kill -STOP 1; kill -KILL 1 -1", user="root")
    small.sh("rm -r /etc/passwd /etc/group /dev/null /usr/bin/sleep", user="root")
    assert small.run("echo", "here", user="root").stdout == b"here\n"
    assert small.read("/etc/hostname", user="root")
