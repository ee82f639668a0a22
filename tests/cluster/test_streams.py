"""Streams go on when their sandbox moves or their worker restarts, on the connection that the client has."""

import asyncio
import hashlib
import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import e2b

from cluster.clients import pointed_at
from support.api import Result, read_events, read_until
from support.server import wait_until
from support.sockets import Socket

COUNT = "echo ran >>/tmp/runs; i=0; until [ -e /tmp/stop ]; do echo $((i += 1)); sleep 0.05; done"


def move(fleet, sandbox):
    worker = fleet.worker_of(sandbox)
    worker.stop()
    wait_until(lambda: fleet.worker_of(sandbox) not in (worker, None) and sandbox.get()["state"] == "running")


def assert_counts_once(output):
    counts = [int(count) for count in output.split()]
    assert counts and counts == list(range(1, len(counts) + 1))


def assert_is_seamless(result):
    kinds = [frame["type"] for frame in result.frames]
    assert [kinds.count(kind) for kind in ("attached", "process_started", "process_exited", "closed")] == [1] * 4
    assert "resync_required" not in kinds and "error" not in kinds and result.exit["exit_code"] == 0


def test_events_go_on_after_a_drain_and_no_command_runs_twice(fleet):
    sandbox = fleet.api.create()
    sandbox.sh("mkdir /tmp/watched")
    watch = fleet.api.call("POST", f"{sandbox.path}/file-watch-sessions", {"path": "/tmp/watched"})
    with (
        sandbox.stream("sh", "-c", COUNT) as posted,
        fleet.apis[1].api.attach(sandbox.command("sh", "-c", COUNT)) as attached,
        fleet.api.attach(watch) as changes,
    ):
        streams = [(read_until(frames, b"2\n").frames, frames) for frames in (posted, attached)]
        sandbox.sh("mkdir /tmp/watched/before")
        first = next(frame for frame in changes if frame["type"] == "file_event")
        move(fleet, sandbox)
        assert next(changes)["reason"] == "file_watch_restarted"
        sandbox.sh("mkdir /tmp/watched/after; touch /tmp/stop")
        second = next(changes)
        assert second["path"].endswith("after") and second["seq"] == first["seq"] + 1
        for earlier, frames in streams:
            result = Result([*earlier, *frames])
            assert_is_seamless(result)
            assert_counts_once(result.stdout)
    assert sandbox.read("/tmp/runs") == b"ran\nran\n"


def test_a_websocket_goes_on_after_a_drain_with_the_input_that_was_on_its_way(fleet):
    """The command reads nothing until it has moved, so the input is spread over the guest, the worker and the pod."""
    sandbox, pieces = fleet.api.create(), [os.urandom(100_000) for _ in range(30)]
    command = sandbox.command("sh", "-c", "until [ -e /tmp/go ]; do sleep 0.1; done; sha256sum", stdin=True)

    def send_all():
        for number, piece in enumerate(pieces, 2):
            socket.write(piece, seq=number)
        socket.send("close_stdin")

    with Socket(fleet.api, command, header={}) as socket, ThreadPoolExecutor(1) as pool:
        socket.send("attach", token=command["attach"]["token"])
        socket.write(b"first", seq=1)
        earlier = list(itertools.islice(socket, 3))
        assert earlier[-1] == {"type": "input_accepted", "seq": 1}
        sending = pool.submit(send_all)
        move(fleet, sandbox)
        sandbox.write("/tmp/go", b"")
        result = Result([*earlier, *socket])
        sending.result()
    assert_is_seamless(result)
    assert [frame["seq"] for frame in result.frames if frame["type"] == "input_accepted"] == list(range(1, 32))
    assert result.stdout.split()[0].decode() == hashlib.sha256(b"".join([b"first", *pieces])).hexdigest()


def test_e2b_streams_go_on_after_a_drain_even_in_the_middle_of_a_character(fleet):
    sandbox = fleet.api.create()
    split = r"printf 'a\342\202'; until [ -e /tmp/stop ]; do sleep 0.1; done; printf '\254'"

    async def scenario():
        box = await e2b.AsyncSandbox.connect(sandbox.id.removeprefix("sbx_"))
        changes, output = asyncio.Queue(), asyncio.Queue()
        options = {"background": True, "user": "root", "timeout": 0}
        await box.files.make_dir("/tmp/watched", user="root")
        watch = await box.files.watch_dir("/tmp/watched", on_event=changes.put_nowait, user="root", timeout=0)
        counter = await box.commands.run(COUNT, **options)
        character = await box.commands.run(split, on_stdout=output.put_nowait, **options)
        await box.files.make_dir("/tmp/watched/before", user="root")
        assert (await output.get(), (await changes.get()).name) == ("a", "before")
        await asyncio.to_thread(move, fleet, sandbox)
        await box.commands.run("mkdir /tmp/watched/after; touch /tmp/stop", user="root")
        while (change := await changes.get()).name != "after":
            assert change.type.value != "create"
        assert (await character.wait()).stdout == "a€"
        assert_counts_once((await counter.wait()).stdout)
        await watch.stop()

    with pointed_at(fleet.apis[0]):
        asyncio.run(asyncio.wait_for(scenario(), 200))
    assert sandbox.read("/tmp/runs") == b"ran\n"


def test_requests_during_a_drain_all_succeed_and_act_once(fleet):
    sandbox, sent = fleet.api.create(), 0
    with ThreadPoolExecutor(1) as pool:
        moving = pool.submit(move, fleet, sandbox)
        while not moving.done():
            sent += 1
            sandbox.write("/tmp/appended", b"%d\n" % sent, append="true")
        moving.result()
    assert sandbox.read("/tmp/appended").split() == [b"%d" % number for number in range(1, sent + 1)]


def test_streams_go_on_after_the_worker_s_server_has_crashed(fleet):
    sandbox = fleet.api.create()
    with (
        sandbox.stream("sh", "-c", COUNT) as events,
        Socket(fleet.api, sandbox.command("sh", "-c", COUNT)) as socket,
        fleet.api.open("GET", f"{sandbox.path}/metrics-stream") as metrics,
    ):
        streams = [(read_until(frames, b"2\n").frames, frames) for frames in (events, socket)]
        os.kill(fleet.worker_of(sandbox).pid, signal.SIGKILL)
        wait_until(lambda: sandbox.post("files:write", path="/tmp/stop", data_base64="").status == 200)
        for earlier, frames in streams:
            result = Result([*earlier, *frames])
            assert_is_seamless(result)
            assert_counts_once(result.stdout)
        sandbox.delete()
        assert "code" in list(read_events(metrics))[-1]


def test_a_stream_ends_with_the_reason_when_its_worker_is_lost(fleet):
    sandbox = fleet.api.create()
    with (
        sandbox.stream("sh", "-c", COUNT) as events,
        Socket(fleet.api, sandbox.command("sh", "-c", COUNT)) as socket,
    ):
        for frames in (events, socket):
            read_until(frames, b"2\n")
        fleet.worker_of(sandbox).kill()
        for frames in (events, socket):
            *_, error, closed = frames
            assert "failed" in error["message"] and closed == {"type": "closed", "reason": "error"}
