"""Root in a guest can replace the agent. Whatever it then says is an error of that sandbox alone."""

import concurrent.futures
import contextlib
import http.client
import struct
from pathlib import Path

import pytest

from support import impostor
from support.api import read_until
from support.server import wait_until

# From src/wire/protocol.h.
OK, ERROR, ITEM, DATA, END, OUTPUT, GAP, EXIT = range(1, 9)
TAGS = {
    "errno": 1,
    "message": 2,
    "data": 3,
    "offset": 4,
    "size": 6,
    "time": 7,
    "process": 48,
    "ending": 62,
    "path": 80,
    "mode": 81,
}
HUGE = 2**64 - 1


def framed(kind, payload, size=None):
    return struct.pack("<HHI", ord("B"), kind, size or len(payload)) + payload


def frame(kind, **fields):
    values = {
        TAGS[name]: struct.pack("<Q", value) if isinstance(value, int) else value for name, value in fields.items()
    }
    return framed(kind, b"".join(struct.pack("<BI", tag, len(value)) + value for tag, value in values.items()))


def dictate(first=b"", endless=b""):
    return f"<{first.hex()},{endless.hex()}>"


@contextlib.contextmanager
def subverted(api):
    sandbox = api.create()
    with sandbox.stream("python3", "-c", Path(impostor.__file__).read_text(), user="root") as frames:
        read_until(frames, b"ready\n")
        yield sandbox, frames


@pytest.fixture(scope="module")
def liar(server):
    with subverted(server.api) as (sandbox, _):
        yield sandbox
    sandbox.delete()


@pytest.fixture(autouse=True)
def others_are_undisturbed(server, shared):
    pid = server.pid
    yield
    assert shared.sh("echo well") == "well"
    assert server.pid == pid


GARBAGE = {
    "not-a-frame": (b"HTTP/1.1 200 OK\r\n\r\n", "not a frame"),
    "four-gigabytes": (framed(OK, b"", size=2**32 - 1), "over the limit"),
    "overrunning-field": (framed(OK, struct.pack("<BI", TAGS["path"], 2**32 - 1)), "overrun"),
    "unknown-type": (frame(999), "out of turn"),
    "unterminated-text": (frame(OK, path=b"/no end"), "no path"),
    "relative-path": (frame(OK, path=b"no slash\0"), "no path"),
}


@pytest.mark.parametrize("name", GARBAGE)
def test_a_malformed_answer_is_an_error_that_blames_the_agent(liar, name):
    answer, saying = GARBAGE[name]
    error = liar.post("files:stat", path=dictate(answer)).refusal(503, saying)
    assert "agent is broken" in error["message"] and not error["retryable"]


def test_each_kind_of_request_survives_garbage(api, liar):
    for route in ("stats", "metrics-stream", "processes", "processes/proc_a", "files?path=a"):
        api.request("GET", f"{liar.path}/{route}").refusal(503, "agent is broken")
    api.request("PUT", liar.file_url("a"), b"data").refusal(503, "agent is broken")
    for route in ("commands", "files:list", "files:mkdir", "files:modified", "processes/proc_a:kill"):
        liar.post(route, {"Accept": "text/event-stream"}, command=["true"], path="a").refusal(503, "agent is broken")


def test_absurd_values_still_make_valid_json(liar):
    for number in (HUGE, 2**63 - 1, 2**62):
        answer = frame(OK, path=b'/\xff"\n\0', size=number, time=number, mode=number)
        entry = liar.files("stat", path=dictate(answer))["entry"]
        assert entry["name"] == '\N{REPLACEMENT CHARACTER}"\n'
        assert entry["size_bytes"] >= 0 and entry["mode"] <= 0o7777


def test_an_agents_message_is_cut_and_kept_on_one_line(liar):
    answer = frame(ERROR, errno=HUGE, message=b"%n\r\nForged: \x1b[2J\xff" + b"x" * 1500 + b"\0")
    message = liar.post("files:stat", path=dictate(answer)).refusal(400, "%n")["message"]
    assert message.isprintable() and len(message) < 512


def test_an_endless_list_is_cut_off(liar):
    liar.post("files:list", path=dictate(endless=frame(ITEM, path=b"/again\0"))).refusal(412, "too long")


def test_a_file_that_is_longer_than_was_asked_for_is_cut_off_visibly(liar):
    with pytest.raises(http.client.IncompleteRead) as cut:
        liar.post("files:read", path=dictate(frame(OK), frame(DATA, data=b"12345")), length=12)
    assert cut.value.partial == b"1234512345"
    liar.post("files:read", path=dictate(frame(OK), frame(DATA)), length=12).refusal(503)


@pytest.mark.parametrize(
    "lie",
    [
        frame(OUTPUT, offset=0, data=b"the same again"),
        frame(OUTPUT, offset=0),
        frame(GAP, offset=HUGE),
        frame(GAP, offset=0),
        frame(EXIT, process=b"proc_a\0", ending=99),
        frame(EXIT, process=b"../a\0", ending=1),
    ],
    ids=["repeated-output", "empty-output", "endless-gap", "no-gap", "unknown-ending", "malformed-id"],
)
def test_a_stream_that_makes_no_sense_ends_with_an_error(liar, lie):
    *_, error, closed = liar.run(dictate(frame(OK), lie)).frames
    assert (error["code"], closed["reason"]) == ("backend_stream_error", "error")


def test_a_sandbox_whose_agent_is_silent_can_be_deleted_which_frees_who_waits(api):
    with subverted(api) as (sandbox, frames), concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(sandbox.post, "files:stat", path=dictate())
        read_until(frames, b"asked")
        sandbox.delete()
        waiting.result(timeout=30).refusal(503)


def test_a_guest_that_crashes_its_kernel_fails_alone_and_can_be_deleted(sandbox):
    assert sandbox.run("sh", "-c", "echo c >/proc/sysrq-trigger", user="root").frames[-1]["reason"] == "error"
    wait_until(lambda: sandbox.get()["state"] == "failed")
    sandbox.post("commands", command=["true"]).refusal(409, reason="sandbox_not_running", state="failed")
    sandbox.delete()
