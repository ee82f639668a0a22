"""What a real server does too rarely or too slowly for a test, played by a scripted one."""

import base64
import contextlib
import hashlib
import http.server
import json
import threading

import pytest

from support.cli import Cli

BUSY = (503, {"code": "capacity_unavailable", "message": "the machine is full", "retryable": True})
HANG_UP = (None, None)


def session(token):
    return 200, {"id": "proc_a", "process_id": "proc_a", "attach": {"token": token}}


def output(text, cursor):
    return {"type": "stdout", "id": cursor, "data_base64": base64.b64encode(text).decode()}


class Script(http.server.BaseHTTPRequestHandler):
    """Gives each request the next answer. With status 101 that is a list of frames."""

    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.requests.append((self.path, self.headers))
        status, body = self.server.answers.pop(0)
        if status == 101:
            self.stream(body)
        elif status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    do_POST = do_DELETE = do_GET

    def stream(self, frames):
        digest = hashlib.sha1(f"{self.headers['Sec-WebSocket-Key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode())
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest.digest()).decode())
        self.end_headers()
        for text in map(json.dumps, frames):
            self.wfile.write(bytes([0x81, len(text)]) + text.encode())


@pytest.fixture
def scripted(program, tmp_path):
    """Gives a client, and the list to which its requests are added."""
    with contextlib.ExitStack() as stack:

        def start(*answers):
            server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Script))
            server.answers, server.requests = list(answers), []
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            url = f"http://127.0.0.1:{server.server_port}"
            return Cli(program, tmp_path, BERTH_URL=url, BERTH_API_KEY="any"), server.requests

        yield start


def test_a_create_is_retried_under_one_idempotency_key(scripted):
    handle = {"operation_id": "op_a", "sandbox_id": "sbx_a"}
    berth, requests = scripted(HANG_UP, BUSY, (202, handle), (200, {"completed_at": "now", "result": {}}))
    assert berth("create") == "sbx_a"
    [key] = {headers["Idempotency-Key"] for _, headers in requests[:3]}
    assert key and requests[3][0].startswith("/v1/operations/op_a?wait=")


def test_a_refusal_is_not_retried_and_cannot_drive_the_terminal(scripted):
    berth, requests = scripted((400, {"code": "invalid_request", "message": "no\x9b2J", "retryable": False}))
    assert (berth.fails("ls"), len(requests)) == ("berth: no\\xc2\\x9b2J\n", 1)


def test_a_list_follows_its_cursor(scripted):
    pages = [{"data": [{"id": "sbx_a"}], "next_cursor": "a&b"}, {"data": [{"id": "sbx_b"}], "next_cursor": None}]
    berth, requests = scripted(*[(200, page) for page in pages])
    assert berth("ls", "-q", "--state", "running") == "sbx_a\nsbx_b"
    assert requests[1][0] == "/v1/sandboxes?state=running&cursor=a%26b"


def test_rm_by_metadata_goes_on_while_there_are_more(scripted):
    ended = {"operation_id": "op_a", "operation": {"completed_at": "now", "result": {}}}
    pages = [{"data": [{**ended, "sandbox_id": name}], "has_more": name == "sbx_a"} for name in ["sbx_a", "sbx_b"]]
    berth, _ = scripted(*[(202, page) for page in pages])
    assert berth("rm", "--metadata", "k=v") == "sbx_a\nsbx_b"


def test_a_stream_goes_on_from_its_cursor_with_a_fresh_token_and_reports_a_gap(scripted):
    rest = [{"type": "resync_required", "id": 90}, output(b"two", 93), {"type": "process_exited", "exit_code": 4}]
    berth, requests = scripted(session("old"), (101, [output(b"one", 3)]), session("new"), (101, rest))
    result = berth.run("exec", "sbx_a", "true")
    assert (result.returncode, result.stdout) == (4, b"onetwo") and "gap" in result.stderr
    assert (requests[3][1]["Authorization"], requests[3][1]["Last-Event-ID"]) == ("Bearer new", "3")
