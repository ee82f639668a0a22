"""Large streams pass byte for byte, and the server holds no more than a piece of them."""

import concurrent.futures
import contextlib
import hashlib
import os
import random
import re
from pathlib import Path

import pytest

from support.api import Result
from support.sockets import Socket

MIB = 1024 * 1024
OUTPUT_LIMIT = 8 * MIB
GROWTH_MAX = 16 * MIB


@pytest.fixture(scope="module")
def server(new_server):
    """AddressSanitizer keeps freed memory aside, which would look like growth. This server keeps only 1 MiB."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASAN_OPTIONS", f"{os.environ.get('ASAN_OPTIONS', '')}:quarantine_size_mb=1")
        own = new_server("--output-limit", f"{OUTPUT_LIMIT // MIB}M")
    yield own
    own.remove()


@pytest.fixture(scope="module")
def data():
    return os.urandom(50 * MIB)


@contextlib.contextmanager
def flat_memory(server):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+) kB", (process / "status").read_text())[1]) * 1024

    process = Path(f"/proc/{server.pid}")
    (process / "clear_refs").write_text("5")  # The peak starts again from what is in use now.
    before = peak()
    yield
    print(f"the server's memory peaked {(peak() - before) / MIB:.1f} MiB above {before / MIB:.1f} MiB")
    assert peak() - before < GROWTH_MAX


def digest(data):
    """A failed comparison of these is short."""
    return len(data), hashlib.sha256(data).hexdigest()


def test_fifty_megabytes_of_output_wait_for_their_reader_and_only_the_end_is_kept(server, api, sandbox, data):
    sandbox.write("data", data)
    command = sandbox.command("cat", "data")
    with flat_memory(server), api.attach(command) as frames:
        # Time enough for an unheld command to end, and for its first output to be dropped.
        sandbox.sh("cat data >/dev/null; sleep 1")
        assert len(api.list_all(f"{sandbox.path}/processes")) == 1
        result = Result(list(frames))
    assert digest(result.stdout) == digest(data)
    assert (result.exit["exit_code"], result.exit["output_truncated"]) == (0, False)

    with api.attach(command) as frames:
        late = Result(list(frames))
    assert late.frames[2].items() >= {"type": "resync_required", "reason": "cursor_out_of_window"}.items()
    assert late.exit["output_truncated"]
    assert OUTPUT_LIMIT <= len(late.stdout) < OUTPUT_LIMIT + MIB
    assert digest(late.stdout) == digest(data[-len(late.stdout) :])


def test_fifty_megabytes_of_input_come_back_while_they_are_sent(server, api, sandbox, data):
    def send(socket):
        for start in range(0, len(data), MIB // 2):
            socket.write(data[start : start + MIB // 2])
        socket.send("close_stdin")

    command = sandbox.command("cat", stdin=True)
    with flat_memory(server), concurrent.futures.ThreadPoolExecutor() as pool, Socket(api, command) as socket:
        sending = pool.submit(send, socket)
        result = socket.finish()
        sending.result()
    assert digest(result.stdout) == digest(data)


@pytest.mark.bulk
def test_a_gigabyte_file_goes_both_ways(server, api, sandbox):
    def pieces():
        generator = random.Random(1)
        for _ in range(1024):
            piece = generator.randbytes(MIB)
            sent.update(piece)
            yield piece

    sent = hashlib.sha256()
    with flat_memory(server):
        assert sandbox.write("large", pieces()) == {"bytes_written": 1024 * MIB}
        with api.open("GET", sandbox.file_url("large")) as response:
            assert hashlib.file_digest(response, "sha256").hexdigest() == sent.hexdigest()
    assert sandbox.files("stat", path="large")["entry"]["size_bytes"] == 1024 * MIB
