"""A guest's services, through port sessions."""

import hashlib
import os
import time

import pytest
import websocket

from support.api import Sandbox, bearer
from support.ports import (
    ECHO,
    HTTP,
    SINK,
    UNUSED,
    assert_is_cut,
    open_socket,
    port_session,
    saying,
    start_services,
    through,
)
from support.server import KEY

OK = "HTTP/1.1 200 OK\r\n"
LATE_SERVICE = """
import os, socket, sys, time
if os.fork() == 0:
    time.sleep(int(sys.argv[1]))
    with socket.create_server(("", 8010)) as listener, listener.accept()[0] as client:
        client.recv(4096)
        client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nlate")
"""


@pytest.fixture(scope="module")
def guest(module_sandbox):
    return start_services(module_sandbox)


@pytest.fixture
def session(guest):
    return port_session(guest, HTTP)


@pytest.fixture
def web(api, session):
    return through(api, session)


def tunnel(guest, port):
    session = port_session(guest, port, protocol="tcp")
    return open_socket(guest.api, session["attach"]["url"], header=bearer(session))


def receive_all(socket):
    return b"".join(iter(socket.recv, b""))


def test_the_method_target_and_body_arrive_as_they_were_sent(web):
    data = os.urandom(1_000_000)
    target = "/a//b/../%2f%zz:c?x=%&y=+"
    for method, body in (("PUT", data), ("PROPFIND", iter([data[:7], data[7:]]))):
        seen = web.seen(target, method, body, {"Content-Encoding": "br", "X-Empty": ""})
        assert (seen["method"], seen["target"], seen["sha256"]) == (method, target, hashlib.sha256(data).hexdigest())
        assert (seen["headers"]["content-encoding"], seen["headers"]["x-empty"]) == ("br", "")
    assert [web.seen(target)["target"] for target in ("", "?a", "/")] == ["/", "/?a", "/"]


def test_the_guest_gets_no_credential_of_berth_s_and_no_header_of_the_connection(web, session):
    token = session["attach"]["token"]
    ours = {"X-API-Key": KEY, "X-Berth-Token": token, "E2B-Traffic-Access-Token": "x", "Cookie": "login=1"}
    hops = {"Connection": "Upgrade, X-Hop", "X-Hop": "1", "Upgrade": "h2c", "Proxy-Authorization": "x", "TE": "gzip"}
    assert web.seen(headers=ours | hops)["headers"] == {
        "host": f"localhost:{HTTP}",
        "accept-encoding": "identity",
        "connection": "close",
        "x-forwarded-host": web.api.url.removeprefix("http://"),
        "x-forwarded-proto": "http",
        "x-forwarded-prefix": web.prefix,
    }
    assert "authorization" not in web.seen(headers=ours | {"Authorization": f"bearer  {KEY}"})["headers"]
    theirs = web.seen(headers={"X-Berth-Token": token, "Authorization": "Bearer app", "X-API-Key": "own"})["headers"]
    assert (theirs["authorization"], theirs["x-api-key"]) == ("Bearer app", "own")


def test_a_page_is_kept_from_the_origin_that_it_shares_with_the_api(web):
    reaching = ["Set-Cookie: a=b", 'Clear-Site-Data: "*"', "Service-Worker-Allowed: /", 'Alt-Svc: h2=":1"']
    own = ["Location: /login", "Content-Security-Policy: img-src *", f"X-Long: {'x' * 5000}"]
    response = web.request(saying("\r\n".join(["HTTP/1.1 302 Found", *reaching, *own, "", ""])))
    assert not [line for line in reaching if line.partition(":")[0] in response.headers]
    ours, theirs = response.headers.get_all("Content-Security-Policy")
    assert ours.startswith("sandbox") and "allow-same-origin" not in ours and theirs == "img-src *"
    assert (response.headers["Location"], len(response.headers["X-Long"])) == (f"{web.prefix}/login", 5000)


def test_every_framing_of_a_response_leaves_the_connection_usable(api, web, session):
    cases = [
        ("GET", "HTTP/1.0 200 OK\r\n\r\nto the end", 200, b"to the end"),
        ("GET", OK + "Content-Length: 2\r\n\r\nab" + OK + "Content-Length: 6\r\n\r\nforged", 200, b"ab"),
        ("GET", OK + "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nTrailer: x\r\n\r\n", 200, b"a"),
        ("HEAD", OK + "Content-Length: 6\r\n\r\nforged", 200, b""),
        ("GET", "HTTP/1.1 204 No\r\nContent-Length: 6\r\n\r\nforged", 204, b""),
        ("GET", "HTTP/1.1 304 No\r\nContent-Length: 6\r\n\r\n", 304, b""),
        ("GET", "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 418 Tea\r\nContent-Length: 0\r\n\r\n", 418, b""),
    ]
    connection = api.connect()
    for method, said, status, body in cases * 2:
        connection.request(method, web.prefix + saying(said), headers=bearer(session))
        response = connection.getresponse()
        assert (response.status, response.read(), response.will_close) == (status, body, False), said
    connection.close()


def test_a_service_that_breaks_http_gets_a_gateway_error_or_a_cut(web, guest):
    for said in (
        "",
        "SSH-2.0\r\n",
        OK + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        OK + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        OK + "A: b\r\n c\r\n\r\n",
        OK + "A: b\r\n" * 200 + "\r\n",
        "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        "HTTP/1.1 100 Wait\r\n\r\n" * 50,
    ):
        assert web.request(saying(said)).refusal(502, f"port {HTTP}")["code"] == "upstream_error", said
    for said in ("Content-Length: 9\r\n\r\nshort", "Transfer-Encoding: chunked\r\n\r\n5\r\nshort\r\n"):
        with web.open(saying(OK + said)) as response:
            assert_is_cut(response)
    through(guest.api, port_session(guest, UNUSED)).request().refusal(502, str(UNUSED), reason="port_not_open")


def test_a_request_waits_for_a_service_that_is_about_to_listen_and_longer_after_a_wake(api, sandbox):
    late, start = through(api, port_session(sandbox, 8010)), 'setsid python3 -c "$CODE" {} </dev/null >/dev/null 2>&1'
    sandbox.sh(start.format(1), env={"CODE": LATE_SERVICE})
    assert late.request().body == b"late"
    sandbox.sh(start.format(5), env={"CODE": LATE_SERVICE})
    sandbox.act("pause")
    assert late.request().body == b"late"


def test_bodies_stream_both_ways_at_once(api, web, session):
    connection = api.connect()
    headers = {**bearer(session), "Transfer-Encoding": "chunked"}
    connection.request("POST", f"{web.prefix}/mirror", headers=headers)
    with connection.sock.dup() as sending, connection.getresponse() as response:
        for word in (b"one", b"two"):
            sending.sendall(b"3\r\n%s\r\n" % word)
            assert response.read(3) == word
        sending.sendall(b"0\r\n\r\n")
        assert response.read() == b""


def test_the_service_learns_that_the_client_has_left(web):
    with web.held("left"):
        pass
    assert web.request("/report").body == b"left"


def test_a_websocket_passes_without_its_token(api, web, session):
    token = session["attach"]["token"]
    for options, offered in (
        ({"header": bearer(session)}, ""),
        ({"subprotocols": [token]}, ""),
        ({"subprotocols": ["wombat_chat", f"berth.{token}"]}, "wombat_chat"),
    ):
        with open_socket(api, f"{web.prefix}/socket", **options) as socket:
            socket.send("hello")
            assert (socket.recv(), socket.recv()) == (f">{offered}", "hello")


def test_a_tunnel_passes_a_half_close_from_either_end(guest, web):
    data = os.urandom(1_000_000)
    with tunnel(guest, ECHO) as socket:
        socket.send_binary(data[:100_000])
        socket.send_binary(b"")
        assert receive_all(socket) == data[:100_000] + b"bye"
        assert socket.recv_data(control_frame=True) == (websocket.ABNF.OPCODE_CLOSE, (1000).to_bytes(2, "big"))
    with tunnel(guest, SINK) as socket:
        assert receive_all(socket) == b"hello"
        socket.send_binary(data)
        socket.send_binary(b"")
    assert web.request("/report").body.decode() == hashlib.sha256(data).hexdigest()


def test_a_reset_comes_after_the_last_bytes_and_is_no_clean_end(guest):
    with tunnel(guest, ECHO) as socket:
        socket.send_binary(b"reset")
        assert socket.recv() == b"reset"
        with pytest.raises(websocket.WebSocketConnectionClosedException):
            socket.recv()


def test_only_its_own_token_opens_a_session(api, guest, web, session):
    command = guest.command("true")
    web.request(headers={"Authorization": None}).refusal(401, "token")
    web.request(headers={"Authorization": f"Bearer {KEY}"}).refusal(401, "token")
    web.request(headers=bearer(port_session(guest, HTTP))).refusal(403, "another session")
    api.request("GET", f"/v1/sessions/{command['session_id']}/proxy/", None, bearer(command)).refusal(400, "not a port")
    api.request("GET", f"/v1/sessions/{session['id']}/events", None, bearer(session)).refusal(400, "no events")
    api.request("GET", f"/v1/sessions/{session['id']}/tunnel", None, bearer(session)).refusal(400, "WebSocket")
    guest.post("port-sessions").refusal(422, field="port")
    guest.post("port-sessions", port=65536).refusal(400, field="port")
    guest.post("port-sessions", port=80, protocol="udp").refusal(400, field="protocol")


def test_revoking_a_session_cuts_its_connections_and_no_others(api, guest, web, session):
    with web.held() as response, tunnel(guest, ECHO) as other:
        api.call("DELETE", f"{guest.path}/sessions/{session['id']}")
        assert_is_cut(response)
        other.send_binary(b"here")
        assert other.recv() == b"here"
    web.request().refusal(401, "revoked")


def test_open_connections_survive_a_fork_and_do_not_hold_up_a_pause(api, guest, web):
    with web.held("cut") as response, web.open("/endless"), tunnel(guest, ECHO) as socket:
        child = Sandbox(api, guest.act("fork", count=1)["results"][0]["sandbox_id"])
        socket.send_binary(b"here")
        assert socket.recv() == b"here"
        assert through(api, port_session(child, HTTP)).request("/report").body == b"cut"
        began = time.monotonic()
        guest.act("pause")
        assert time.monotonic() - began < 8, "other requests get ten seconds"
        assert_is_cut(response)
    assert web.request("/report").body == b"cut"
