"""Sessions on a WebSocket: input, terminals, tokens and revocation."""

import signal
import struct

import pytest
import websocket

from support.api import Result, bearer, read_until
from support.server import wait_until
from support.sockets import Socket


def close_code(socket):
    while (frame := socket.connection.recv_frame()).opcode != websocket.ABNF.OPCODE_CLOSE:
        continue
    return struct.unpack("!H", frame.data[:2])[0]


def take_over(api, session, **options):
    """Attaches as soon as the server has noticed that the last client is gone."""

    def attempt():
        socket = Socket(api, session, **options)
        if next(socket)["type"] == "attached":
            return socket
        socket.connection.shutdown()
        return None

    return wait_until(attempt)


@pytest.mark.firecracker
def test_input_reaches_the_command_and_is_acknowledged(api, shared):
    with Socket(api, shared.command("cat", stdin=True)) as socket:
        socket.write(bytes(range(256)), seq=1)
        socket.send("close_stdin", seq=2)
        result = socket.finish()
    assert (result.stdout, result.exit["exit_code"]) == (bytes(range(256)), 0)
    assert {"type": "input_accepted", "seq": 1} in result.frames


def test_input_that_is_sent_again_with_its_offset_acts_once(api, shared):
    command = shared.command("cat", stdin=True)
    with Socket(api, command) as socket:
        socket.write(b"one ", offset=0)
        socket.expect("input_accepted")
    with take_over(api, command) as socket:
        assert socket.expect("process_started")["input_offset"] == 4
        socket.write(b"skipped", offset=100)
        socket.write(b"one two", offset=0)
        socket.send("close_stdin")
        result = socket.finish()
    assert result.stdout == b"one two"
    assert [frame["code"] for frame in result.frames if frame["type"] == "error"] == ["input_not_supported"]


def test_only_one_socket_holds_the_input(api, shared):
    command = shared.command("cat", stdin=True)
    with Socket(api, command) as first:
        first.expect("process_started")
        with Socket(api, command) as second:
            assert second.expect("error").items() >= {"code": "session_already_attached", "retryable": True}.items()
        first.send("close_stdin")
        assert first.finish().exit["exit_code"] == 0


def test_close_ends_the_stream_and_not_the_process(api, shared):
    command = shared.command("cat", stdin=True)
    with Socket(api, command) as socket:
        socket.send("heartbeat", seq=9)
        assert socket.expect("control_accepted")["seq"] == 9
        socket.send("close")
        assert socket.finish().frames[-1] == {"type": "closed", "reason": "client_closed"}
    with take_over(api, command) as socket:
        socket.send("signal", seq=1, signal=signal.SIGTERM)
        assert socket.finish().exit["signal"] == signal.SIGTERM


@pytest.mark.firecracker
def test_a_terminal_has_its_size_and_follows_a_resize(api, shared):
    script = "trap 'stty size; exit' WINCH; tty; echo $TERM; stty size; while :; do sleep 0.1; done"
    with Socket(api, shared.command("sh", "-c", script, pty={"cols": 100, "rows": 30})) as socket:
        device, term, _ = read_until(socket, b"30 100\r\n").stdout.splitlines()
        assert device.startswith(b"/dev/pts/") and term == b"xterm-256color"
        socket.send("resize", cols=132, rows=43)
        assert socket.finish().stdout == b"43 132\r\n"


def test_a_terminal_session_is_a_login_shell_with_job_control(api, shared):
    with Socket(api, api.call("POST", f"{shared.path}/terminal-sessions", {})) as socket:
        socket.write(b"sh -c 'echo $((6 * 7)) $(stty size); exec sleep 600'\n")
        read_until(socket, b"42 24 80")
        socket.write(b"\x03")
        read_until(socket, b"^C")
        socket.write(b"shopt -q login_shell && exit $((3 + 4))\n")
        assert socket.finish().exit["exit_code"] == 7


def test_closing_a_terminals_input_is_an_end_of_file(api, shared):
    with Socket(api, shared.command("wc", "-c", pty={"cols": 80, "rows": 24})) as socket:
        socket.write(b"no newline")
        socket.send("close_stdin")
        socket.connection.settimeout(20)
        assert socket.finish().stdout == b"no newline10\r\n"


def test_a_terminal_gives_all_its_output_before_the_exit(api, shared):
    with Socket(api, shared.command("seq", "20000", pty={"cols": 80, "rows": 24})) as socket:
        assert socket.finish().stdout == b"".join(b"%d\r\n" % n for n in range(1, 20001))


def test_only_a_socket_can_start_a_terminal(api, shared):
    fields = {"command": ["true"], "pty": {"cols": 80, "rows": 24}}
    shared.post("commands", {"Accept": "text/event-stream"}, **fields).refusal(400, field="pty")
    command = shared.post("commands", **fields).json()
    api.request("GET", command["attach"]["events_url"], headers=bearer(command)).refusal(400, field="pty")


@pytest.mark.parametrize("transport", ["authorization_header", "sec_websocket_protocol", "first_frame"])
def test_the_token_can_travel_in_each_way_that_is_offered(api, shared, transport):
    command = shared.command("echo", "in")
    token = command["attach"]["token"]
    assert transport in command["attach"]["token_transport"]
    options = {
        "authorization_header": {"header": bearer(command)},
        "sec_websocket_protocol": {"subprotocols": ["berth", f"bearer.{token}"]},
        "first_frame": {"header": {}},
    }
    with Socket(api, command, **options[transport]) as socket:
        if transport == "first_frame":
            socket.send("attach", token=token)
        assert socket.finish().stdout == b"in\n"


def test_a_socket_without_the_right_token_starts_nothing(api, shared):
    command, other = shared.command("true"), shared.command("true")
    for header, status in (({"Authorization": f"Bearer {api.key}"}, 401), (bearer(other), 403)):
        with pytest.raises(websocket.WebSocketBadStatusException) as refused:
            Socket(api, command, header=header)
        assert refused.value.status_code == status
    for kind, token, code in (("attach", "guess", "invalid_token"), ("heartbeat", None, "attach_required")):
        with Socket(api, command, header={}) as socket:
            socket.send(kind, token=token)
            assert [frame.get("code") for frame in socket] == [code, None]
    api.request("GET", f"{command['attach']['url']}?token={command['attach']['token']}").refusal(400, "URL")
    assert api.call("GET", f"{shared.path}/sessions/{command['session_id']}")["state"] == "pending"


def test_a_wrong_frame_gets_an_error_and_the_stream_goes_on(api, shared):
    wrong = {
        "{": "attach_frame_invalid",
        "[" * 100_000: "attach_frame_invalid",
        '{"type": "dance"}': "attach_frame_invalid",
        '{"type": "attach"}': "already_attached",
        '{"type": "signal", "signal": 65}': "attach_frame_invalid",
        '{"type": "input", "data_base64": "!"}': "input_not_supported",
        '{"type": "resize", "cols": 0, "rows": 1}': "invalid_resize",
        '{"type": "resize", "cols": 1, "rows": 1}': "resize_not_supported",
    }
    with Socket(api, shared.command("cat", stdin=True)) as socket:
        for text, code in wrong.items():
            socket.connection.send(text)
            assert socket.expect("error")["code"] == code, text[:80]
        socket.connection.send_binary(b"x")
        assert socket.expect("error")["code"] == "binary_client_frames_not_supported"
        socket.write(b"still here")
        socket.send("close_stdin")
        assert socket.finish().stdout == b"still here"


def test_a_message_can_come_in_fragments_with_a_ping_between(api, shared):
    with Socket(api, shared.command("cat", stdin=True)) as socket:
        socket.expect("process_started")
        socket.connection.send_frame(websocket.ABNF.create_frame('{"type": "clo', websocket.ABNF.OPCODE_TEXT, fin=0))
        socket.connection.ping("there?")
        assert socket.connection.recv_frame().data == b"there?"
        socket.connection.send_frame(websocket.ABNF.create_frame('se_stdin"}', websocket.ABNF.OPCODE_CONT))
        assert socket.finish().exit["exit_code"] == 0


@pytest.mark.parametrize(
    ("frame", "code"),
    [(b"\x81\x02{}", 1002), (b"\xf1\x80mask", 1002), (b"\x80\x80mask", 1002), (b"\x81\xff" + b"\xff" * 8, 1009)],
    ids=["unmasked", "reserved-bits", "continues-nothing", "endless"],
)
def test_a_frame_that_breaks_the_protocol_closes_the_socket(api, shared, frame, code):
    with Socket(api, shared.command("sleep", "600")) as socket:
        socket.connection.sock.sendall(frame)
        assert close_code(socket) == code


def test_sessions_are_listed_by_kind_and_count_their_attaches(api, sandbox):
    process = api.call("POST", f"{sandbox.path}/process-sessions", {"command": ["true"]})
    terminal = api.call("POST", f"{sandbox.path}/terminal-sessions", {})
    watch = api.call("POST", f"{sandbox.path}/file-watch-sessions", {"path": "/tmp"})
    assert [session["id"].split("_")[0] for session in (process, terminal, watch)] == ["proc", "term", "watch"]
    assert len(api.list_all(f"{sandbox.path}/sessions?limit=2")) == 3
    [listed] = api.list_all(f"{sandbox.path}/sessions?kind=file_watch")
    assert listed.items() >= {"id": watch["id"], "target_path": "/tmp", "scopes": ["file_watch:connect"]}.items()

    for _ in range(2):
        with api.attach(api.call("GET", f"{sandbox.path}/sessions/{process['id']}")) as frames:
            assert Result(list(frames)).exit["exit_code"] == 0
    assert (
        api.call("GET", f"{sandbox.path}/sessions/{process['id']}").items()
        >= {"state": "closed", "reconnect_count": 1}.items()
    )


def test_revoking_a_session_cuts_its_streams_and_voids_its_tokens(api, shared):
    key, fields = {"Idempotency-Key": "revoked"}, {"command": ["sleep", "600"]}
    command = shared.post("commands", key, **fields).json()
    with Socket(api, command) as socket, api.attach(command) as frames:
        socket.expect("process_started")
        revoked = api.call("DELETE", f"{shared.path}/sessions/{command['session_id']}")
        assert (revoked["state"], revoked["attach"]) == ("revoked", None)
        assert socket.finish().frames[-1] == list(frames)[-1] == {"type": "closed", "reason": "revoked"}
    api.request("GET", command["attach"]["events_url"], headers=bearer(command)).refusal(401)
    shared.post("commands", key, **fields).refusal(409, reason="session_ended")
