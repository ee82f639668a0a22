"""HTTP that is malformed, oversized or slow, on bare sockets."""

import contextlib
import http.client
import select
import socket
import time
import urllib.parse

import pytest

from support.api import Response, read_until

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: berth\r\n"


def dial(api, sending=b""):
    address = urllib.parse.urlsplit(api.url)
    client = socket.create_connection((address.hostname, address.port), timeout=120)
    client.sendall(sending)
    return client


def head(api, method, path, *headers):
    lines = [f"{method} {path} HTTP/1.1", "Host: berth", f"Authorization: Bearer {api.key}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def create_head(api, *headers):
    return head(api, "POST", "/v1/sandboxes", "Content-Type: application/json", *headers)


def response_on(client):
    with http.client.HTTPResponse(client) as response:
        response.begin()
        return Response(response.status, response.headers, response.read())


def last_response_on(client):
    response = response_on(client)
    assert client.recv(1) == b""
    return response


def all_from(client):
    with client.makefile("rb") as stream:
        return stream.read()


MALFORMED = {
    "binary": (bytes(range(256)), 400),
    "tls": (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03", 400),
    "http-2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    "no-version": (b"GET /healthz\r\n\r\n", 400),
    "unknown-method": (b"FROB /healthz HTTP/1.1\r\n\r\n", 400),
    "no-colon": (HEALTH + b"Header\r\n\r\n", 400),
    "no-name": (HEALTH + b": value\r\n\r\n", 400),
    "space-before-colon": (HEALTH + b"Content-Length : 0\r\n\r\n", 400),
    "nul-in-value": (HEALTH + b"A: b\0c\r\n\r\n", 400),
    "folded": (HEALTH + b"A: b\r\n c\r\n\r\n", 400),
    "bare-line-feed": (HEALTH + b"A: b\nC: d\r\n\r\n", 400),
    "negative-length": (HEALTH + b"Content-Length: -1\r\n\r\n", 400),
    "overflowing-length": (HEALTH + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n", 400),
    "two-lengths": (HEALTH + b"Content-Length: 0\r\nContent-Length: 5\r\n\r\n", 400),
    "length-and-chunks": (HEALTH + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
    "unknown-coding": (HEALTH + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 400),
    "long-target": (b"GET /" + b"a" * 40_000 + b" HTTP/1.1\r\n\r\n", 431),
    "long-header": (HEALTH + b"A: " + b"b" * 4_000_000, 431),
    "many-headers": (HEALTH + b"A: b\r\n" * 200 + b"\r\n", 431),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_head_is_refused_and_ends_the_connection(api, name):
    request, status = MALFORMED[name]
    with dial(api, request) as client:
        assert last_response_on(client).refusal(status)["code"] == "invalid_request"


@pytest.mark.parametrize(
    ("framing", "body", "status"),
    [
        ("Transfer-Encoding: chunked", b"zz\r\n", 400),
        ("Transfer-Encoding: chunked", b"f" * 20 + b"\r\n", 400),
        ("Transfer-Encoding: chunked", b"1\r\n{too long\r\n", 400),
        ("Content-Length: 100", b'{"template": "base"}', 400),
        (f"Content-Length: {2**63}", b"", 413),
    ],
    ids=["chunk-size", "overflowing-chunk", "overrun-chunk", "cut-short", "announced-too-large"],
)
def test_a_malformed_body_makes_no_sandbox(api, framing, body, status):
    before = api.sandbox_ids()
    with dial(api, create_head(api, framing) + body) as client:
        client.shutdown(socket.SHUT_WR)
        last_response_on(client).refusal(status)
    assert api.sandbox_ids() == before


def test_a_trailer_is_not_taken_for_a_header(api, shared):
    request = head(
        api, "POST", f"{shared.path}/commands", "Content-Type: application/json", "Transfer-Encoding: chunked"
    )
    with dial(api, request + b'15\r\n{"command": ["true"]}\r\n0\r\nAccept: text/event-stream\r\n\r\n') as client:
        assert response_on(client).json()["state"] == "pending"


def test_a_body_that_was_not_read_is_not_taken_for_a_request(api):
    inner = HEALTH + b"\r\n"
    with dial(api, head(api, "POST", "/nowhere", f"Content-Length: {len(inner)}") + inner) as client:
        last_response_on(client).refusal(404)


def test_pipelined_requests_are_answered_in_order(api):
    with dial(api, HEALTH + b"\r\n" + head(api, "GET", "/nowhere") + b"GET /readyz HTTP/1.0\r\n\r\n") as client:
        assert [part[:3] for part in all_from(client).split(b"HTTP/1.1 ")[1:]] == [b"200", b"404", b"200"]


def test_a_client_that_asks_first_is_told_whether_to_send_its_body(api, shared):
    asking = ("Expect: 100-continue", "Content-Length: 4")
    with dial(api, head(api, "PUT", shared.file_url("/etc/passwd"), *asking)) as client:
        assert client.recv(12) == b"HTTP/1.1 403"
    with dial(api, head(api, "PUT", shared.file_url("asked"), *asking)) as client:
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(b"body")
        assert response_on(client).json() == {"bytes_written": 4}


def test_an_offer_of_http_2_is_passed_over(api, shared):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk", "Content-Length: 4")
    with dial(api, head(api, "PUT", shared.file_url("offered"), *offer) + b"body") as client:
        assert response_on(client).json() == {"bytes_written": 4}
        client.sendall(HEALTH + b"\r\n")
        assert response_on(client).status == 200


def test_slow_clients_are_timed_out_and_hold_up_nobody(api, shared):
    handshake = ("Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: a2V5")
    shared.write("kept", b"old")
    start = time.monotonic()
    with (
        dial(api) as silent,
        dial(api, HEALTH + b"Drip: ") as dripping,
        dial(
            api, head(api, "GET", "/v1/sessions/proc_a/attach", *handshake).replace(b"Authorization", b"X")
        ) as nameless,
        dial(api, create_head(api, "Content-Length: 100") + b"{") as half_a_body,
        dial(api, head(api, "PUT", shared.file_url("kept"), "Content-Length: 100") + b"new") as half_a_file,
        shared.stream("sh", "-c", "mkfifo gate; cat gate") as quiet_stream,
    ):
        assert shared.sh("echo served") == "served"
        while not select.select([dripping], [], [], 0.5)[0]:
            dripping.sendall(b".")
        last_response_on(dripping).refusal(408, "10 s")
        assert time.monotonic() - start >= 10
        assert all_from(silent) == b""
        assert b"attach_deadline_exceeded" in all_from(nameless)
        last_response_on(half_a_body).refusal(408, "30 s")
        last_response_on(half_a_file).refusal(408, "30 s")

        shared.sh("echo patient >gate")
        read_until(quiet_stream, b"patient\n")
    assert shared.read("kept") == b"old"


def test_a_full_server_drops_idle_connections_and_keeps_busy_ones(start_server):
    api = start_server("--max-connections", "4").api
    sandbox = api.create()
    with sandbox.stream("sh", "-c", "mkfifo gate; echo ready; cat gate") as busy, contextlib.ExitStack() as stack:
        read_until(busy, b"ready\n")
        idle = [stack.enter_context(dial(api, HEALTH + b"\r\n"))]
        assert response_on(idle[0]).status == 200
        idle += [stack.enter_context(dial(api)) for _ in range(40)]
        start = time.monotonic()
        assert api.request("GET", "/healthz").status == 200
        assert all(all_from(client) == b"" for client in idle[:-3])
        assert time.monotonic() - start < 9, "they were timed out and not dropped"

        # These have no key, and never read what they asked for.
        for _ in range(8):
            stack.enter_context(dial(api, b"GET /openapi.json HTTP/1.1\r\nHost: berth\r\n\r\n" * 200)).recv(1)
        sandbox.sh("echo kept >gate")
        read_until(busy, b"kept\n")
