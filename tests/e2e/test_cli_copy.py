"""`berth cp`."""

import contextlib
import http.server
import json
import os
import random
import signal
import stat
import subprocess
import threading

import pytest

from support.cli import Cli, client_of, finish
from support.server import wait_until


@pytest.fixture(scope="module")
def berth(server):
    return client_of(server)


@pytest.fixture(scope="module")
def box(server):
    sandbox = server.api.create()
    yield sandbox
    sandbox.delete()


def describe(root):
    def content(path):
        if path.is_symlink():
            return os.readlink(path)
        return None if path.is_dir() else (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))

    return {path.relative_to(root): content(path) for path in root.rglob("*")}


def test_a_tree_comes_back_as_it_went(berth, box, tmp_path):
    tree = tmp_path / "tree"
    (tree / "deep/empty").mkdir(parents=True)
    (tree / "deep/a b&c=%41?é\n").write_bytes(random.Random(1).randbytes(1_000_000))
    (tree / "-nothing").touch(0o600)
    (tree / "script").touch(0o755)
    (tree / "link").symlink_to("deep/missing")
    berth("cp", tree, f"{box.id}:")
    berth("cp", f"{box.id}:/home/user/tree", tmp_path / "back")
    berth("cp", f"{box.id}:tree/.", tmp_path / "back")
    assert describe(tmp_path / "back") == describe(tree)


def test_a_file_goes_to_a_new_name_or_into_a_directory(berth, box, tmp_path):
    (tmp_path / "a:b").write_text("one")
    berth("cp", "./a:b", f"{box.id}:/tmp", cwd=tmp_path)
    berth("cp", "--user", "root", tmp_path / "a:b", f"{box.id}:/opt/new/")
    assert box.sh("cat /tmp/a:b /opt/new/a:b; stat -c %U /tmp/a:b /opt/new/a:b") == "oneoneuser\nroot"
    (tmp_path / "secret").touch(0o600)
    berth("cp", f"{box.id}:/tmp/a:b", "secret", cwd=tmp_path)
    assert describe(tmp_path)[(tmp_path / "secret").relative_to(tmp_path)] == (b"one", 0o600)


def test_a_dash_is_standard_input_or_output(berth, box):
    data = random.Random(2).randbytes(2_000_000)
    berth("cp", "-", f"{box.id}:piped", input=data)
    assert berth.run("cp", f"{box.id}:piped", "-").stdout == data


def test_failures_say_why_and_change_nothing(berth, box, tmp_path):
    kept = tmp_path / "kept"
    kept.write_bytes(bytes(20_000_000))
    assert "No such file" in berth.fails("cp", f"{box.id}:/missing", kept)
    assert "Permission denied" in berth.fails("cp", f"{box.id}:/etc/shadow", kept)
    assert "Permission denied" in berth.fails("cp", kept, f"{box.id}:/etc/passwd")
    assert "No such file" in berth.fails("cp", tmp_path / "missing", f"{box.id}:")
    assert "directory" in berth.fails("cp", f"{box.id}:/etc", "-")
    assert (list(tmp_path.iterdir()), kept.stat().st_size) == ([kept], 20_000_000)


def test_an_interrupted_copy_keeps_the_old_file_in_both_directions(berth, box, tmp_path):
    box.sh("truncate -s 5G huge; echo old >target")
    (tmp_path / "kept").write_text("old")
    download = berth.start("cp", f"{box.id}:huge", tmp_path / "kept")
    wait_until(lambda: any(draft.stat().st_size for draft in tmp_path.glob(".berth-*")))
    download.send_signal(signal.SIGINT)
    assert finish(download).returncode == 130
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]

    upload = berth.start("cp", "-", f"{box.id}:target", stdin=subprocess.PIPE, bufsize=0)
    upload.stdin.write(bytes(1_000_000))
    upload.send_signal(signal.SIGINT)
    assert finish(upload).returncode == 130
    assert box.read("target") == b"old\n"


def test_links_from_the_sandbox_are_never_written_through(berth, box, tmp_path):
    outside, copy = tmp_path / "outside", tmp_path / "copy"
    outside.mkdir()
    box.sh(f"mkdir links; ln -s {outside}/file links/file; ln -s {outside} links/sub")
    berth("cp", f"{box.id}:links", copy)
    box.sh("cd links; rm file sub; mkdir sub; echo x | tee file sub/file; chmod 6755 file")
    assert "symbolic link" in berth.fails("cp", f"{box.id}:links/file", copy / "file")
    for destination in [f"{copy}/sub", f"{copy}/sub//"]:
        assert "symbolic link" in berth.fails("cp", f"{box.id}:links/sub/.", destination)
    assert "in the way" in berth.fails("cp", f"{box.id}:links/.", copy)
    assert (list(outside.iterdir()), (copy / "file").lstat().st_mode) == ([], stat.S_IFREG | 0o755)


@contextlib.contextmanager
def lying_server(name):
    """Stands in for a guest that lists a name which no real file system can hold, and cuts every file short."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self, body, length):
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            entries = [{"name": name, "file_type": "file", "mode": 0o644}]
            body = json.dumps({"entry": {"file_type": "directory", "mode": 0o755}, "entries": entries}).encode()
            self.answer(body, len(body))

        def do_GET(self):
            self.answer(b"half", 8)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("name", "message"),
    [("../escaped", "no file can have"), ("..", "no file can have"), ("", "no file can have"), ("kept", "cannot talk")],
)
def test_a_false_name_or_half_a_file_writes_nothing(program, tmp_path, name, message):
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/kept").write_text("old")
    before = describe(tmp_path)
    with lying_server(name) as url:
        berth = Cli(program, tmp_path, BERTH_URL=url, BERTH_API_KEY="any")
        assert message in berth.fails("cp", "sbx_a:/tree/.", tmp_path / "copy")
    assert describe(tmp_path) == before
