"""What a killed server, a dead VM, a full disk and a damaged chunk leave."""

import base64
import contextlib
import hashlib
import http.client
import os
import random
import signal
import socket
import struct
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from support import bare
from support.api import Sandbox, bearer, read_events
from support.counter import ask_counter, crash, has_no_chunks, machines, start_counter, wait_for_state, wait_until_gone
from support.server import wait_until

# Numbered lines until it is told to stop; the shell then prints their digest.
LINES = r"""
$| = 1;
until (-e "/tmp/stop") { print map { ++$n . " " . "x" x 200 . "\n" } 1 .. 100; select undef, undef, undef, 0.2 }
"""
CHECKSUMMED = f"exec 3>&1; perl -e '{LINES}' | tee /dev/fd/3 | sha256sum >&2"
KEEPER_MAKE_SOCKET = 3
CHUNK_SIZE = 256 * 1024
LOST = (OSError, http.client.HTTPException, ValueError)


def persist(request):
    """What a client does about a server that keeps dying."""

    def attempt():
        with contextlib.suppress(*LOST):
            return request()

    return wait_until(attempt)


def follow(sandbox, command, hang_up):
    """Reads a command to its end through any number of lost connections. Gives its two streams."""
    api, output, cursor = sandbox.api, {"stdout": b"", "stderr": b""}, None
    while True:
        session = persist(lambda: api.call("GET", f"{sandbox.path}/sessions/{command['session_id']}"))
        headers = {**bearer(session), "Last-Event-ID": cursor}
        with contextlib.suppress(*LOST), api.open("GET", session["attach"]["events_url"], headers=headers) as response:
            assert response.status == 200, response.read()
            for frame in read_events(response):
                assert frame["type"] not in ("resync_required", "error"), frame
                if frame["type"] == "process_exited":
                    return output
                if frame["type"] in output:
                    output[frame["type"]] += base64.b64decode(frame["data_base64"])
                    cursor = str(frame["id"])
                if hang_up.is_set():
                    hang_up.clear()
                    break


def test_every_byte_arrives_once_through_chaos(start_server):
    seed = int(os.environ.get("CHAOS_SEED", "1"))
    print(f"CHAOS_SEED={seed}")
    dice, server, hang_up = random.Random(seed), start_server(), threading.Event()
    api = server.api
    sandbox = api.create()
    command = sandbox.command("sh", "-c", CHECKSUMMED)
    steps = [(verb, kills) for verb in ("pause", "suspend", "fork", "checkpoint") for kills in (False, True, True)]
    dice.shuffle(steps)
    made = {"fork": set(), "checkpoint": set()}

    def operate(verb, kills, pool):
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        sent = pool.submit(persist, lambda: api.request("POST", f"{sandbox.path}:{verb}", {}, headers))
        if kills:
            time.sleep(dice.uniform(0, 0.05 if verb == "pause" else 0.6))  # chooses the moment
            crash(server)
        assert sent.result().status == 202, sent.result().body
        operation = persist(lambda: api.wait(sent.result().json()))
        assert operation["state"] == "succeeded", operation
        return operation["result"]

    with ThreadPoolExecutor() as pool:
        stream = pool.submit(follow, sandbox, command, hang_up)
        try:
            wait_until(lambda: api.list_all(f"{sandbox.path}/processes"))
            for verb, kills in steps:
                result = operate(verb, kills, pool)
                if verb == "fork":
                    made[verb].add(result["results"][0]["sandbox_id"])
                    Sandbox(api, result["results"][0]["sandbox_id"]).sh("touch /tmp/stop")
                elif verb == "checkpoint":
                    made[verb].add(result["snapshot_id"])
                else:
                    operate("wake", kills and dice.random() < 0.5, pool)
                hang_up.set()
        finally:
            persist(lambda: sandbox.write("/tmp/stop", b""))
        output = stream.result()

    numbers = [int(line.split()[0]) for line in output["stdout"].splitlines()]
    assert len(numbers) > 1000 and numbers == list(range(1, len(numbers) + 1))
    assert hashlib.sha256(output["stdout"]).hexdigest().encode() == output["stderr"].split()[0]
    assert {(found["id"], found["state"]) for found in api.list_all("/v1/sandboxes")} == {
        (sandbox_id, "running") for sandbox_id in {sandbox.id} | made["fork"]
    }
    assert {found["id"] for found in api.list_all("/v1/snapshots")} == made["checkpoint"]

    server.delete_sandboxes()
    for snapshot in made["checkpoint"]:
        api.call("DELETE", f"/v1/snapshots/{snapshot}")
    wait_until(lambda: has_no_chunks(server) and not server.children("berth-keeper"))
    assert not machines(server)
    assert all(path.name.startswith(("boot_", ".")) for path in (server.data_dir / "state/snapshots").iterdir())


def dial_agent(server, sandbox):
    """As the server does: on a socket that the keeper makes."""
    machine = server.query("SELECT machine FROM sandboxes WHERE id = ?", sandbox.id)[0][0]
    with (
        contextlib.chdir(server.data_dir / "state/machines" / machine),
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as keeper,
    ):
        keeper.connect("keeper")
        keeper.send(struct.pack("II", 1, KEEPER_MAKE_SOCKET))
        agent = socket.socket(fileno=socket.recv_fds(keeper, 8, 1)[1][0])
    agent.settimeout(60)
    agent.connect(bare.AGENT)
    return agent


def test_a_dead_servers_freeze_does_not_overtake_the_next_ones_greeting(server, sandbox):
    def freeze(agent):
        agent.sendall(bare.FRAME_HEAD.pack(b"B", bare.REQUEST_FREEZE, 0))
        return bare.FRAME_HEAD.unpack(agent.makefile("rb").read(bare.FRAME_HEAD.size))[1]

    with dial_agent(server, sandbox) as late, dial_agent(server, sandbox) as timely:
        assert freeze(timely) == bare.FRAME_OK
        sandbox.act("pause")
        sandbox.act("wake")
        assert freeze(late) == bare.FRAME_ERROR
    assert sandbox.sh("echo thawed") == "thawed"


def test_a_suspend_and_a_timer_outlast_every_process(start_server):
    server = start_server()
    api = server.api
    suspended, running, doomed = api.create(), api.create(), api.create(max_lifetime="15s")
    start_counter(suspended)
    secret = ask_counter(suspended).secret
    suspended.act("suspend")
    running.sh("echo flushed > file; sync")

    for pid in [server.monitor.pid, server.pid, *server.children("berth-keeper")]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    server.monitor.wait()
    server.start()

    assert ask_counter(suspended).secret == secret
    assert wait_for_state(running, "failed")["conditions"][0]["reason"] == "platform_failure"
    running.act("start")
    assert running.read("file") == b"flushed\n"
    wait_until_gone(doomed)


def test_a_dead_vm_says_whose_fault_it_was(server, api):
    panicked, killed = api.create(), api.create()
    stream = panicked.run("sh", "-c", "echo c > /proc/sysrq-trigger", user="root")
    assert "Kernel panic" in stream.frames[-2]["message"]
    assert wait_for_state(panicked, "failed")["conditions"][0]["reason"] == "workload_failure"

    os.kill(server.vmm_pid(killed), signal.SIGKILL)
    ready = wait_for_state(killed, "failed")["conditions"][0]
    assert ready["reason"] == "platform_failure" and "signal 9" in ready["message"]


def templates_chunks(server):
    """The digests of the memory that its one sandbox was started from."""
    [memory] = server.data_dir.glob("state/machines/*/memory")
    with memory.open("rb") as file:
        chunks = iter(lambda: file.read(CHUNK_SIZE), b"")
        return [hashlib.sha256(chunk).hexdigest() for chunk in chunks if chunk != bytes(CHUNK_SIZE)]


def test_a_wake_does_without_the_chunks_that_its_template_has(start_server):
    server = start_server()
    sandbox = server.api.create()
    start_counter(sandbox)
    secret = ask_counter(sandbox).secret
    digests = templates_chunks(server)
    sandbox.act("suspend")

    # One that is there twice could also be needed at a third place.
    shared = [path for path in server.data_dir.glob("state/blobs/default/*/*") if digests.count(path.name) == 1]
    assert len(shared) > 100
    for path in shared:
        path.unlink()
    assert ask_counter(sandbox).secret == secret


def test_a_full_disk_and_a_damaged_chunk_lose_nothing(start_server):
    server = start_server()
    api, chunks = server.api, server.data_dir / "state/blobs/default"
    sandbox = api.create()
    start_counter(sandbox)
    secret = ask_counter(sandbox).secret
    sandbox.write("file", b"on the disk")

    chunks.mkdir()
    os.chown(chunks, chunks.parent.stat().st_uid, -1)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,mode=777", "full", chunks], check=True)
    try:
        error = api.wait(api.call("POST", f"{sandbox.path}:suspend"))["terminal_error"]
    finally:
        subprocess.run(["umount", "--lazy", chunks], check=True)
    assert "No space left" in error["message"] and error["code"] == "capacity_unavailable" and error["retryable"]
    assert sandbox.get()["state"] == "running" and ask_counter(sandbox).secret == secret

    borrowed = templates_chunks(server)
    sandbox.act("suspend")
    victim = max((path for path in chunks.glob("*/*") if path.name not in borrowed), key=os.path.getsize)
    whole = victim.read_bytes()
    victim.write_bytes(whole[:5000] + bytes(byte ^ 1 for byte in whole[5000:5008]) + whole[5008:])
    sandbox.post("files:stat", path="file").refusal(412, f"chunk {victim.name} is damaged")
    assert sandbox.get()["state"] == "suspended"
    victim.write_bytes(whole)
    assert ask_counter(sandbox).secret == secret

    sandbox.act("suspend")
    server.execute("UPDATE snapshots SET runtime = 'qemu-tcg-gone'")
    message = api.wait(api.call("POST", f"{sandbox.path}:wake"))["terminal_error"]["message"]
    assert "needs the runtime qemu-tcg-gone" in message and ":start" in message
    sandbox.act("stop")
    sandbox.act("start")
    assert sandbox.read("file") == b"on the disk"
