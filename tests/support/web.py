"""HTTP/1.1 and HTTP/2 for the test hosts, on h11 and h2. A site is a function from a Request to a Reply."""

import collections
import functools
import urllib.parse
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h11

HTTP2_PREFACE = b"PRI * HTTP/2.0"
PROTOCOL_ERRORS = (h11.ProtocolError, h2.exceptions.H2Error)


@dataclass
class Request:
    connection: object
    version: str
    method: str
    target: str
    fields: list  # (name in lower case, value), as they came
    pieces: Iterable = field(default=(), repr=False)  # the body, as it arrives
    trailers: list = field(default_factory=list)

    def all(self, name):
        return [value for key, value in self.fields if key == name]

    def header(self, name):
        return ", ".join(self.all(name))

    @property
    def host(self):
        authority = self.header(":authority") or self.header("host")
        return authority.partition(":")[0].rstrip(".").lower()

    @property
    def path(self):
        return urllib.parse.unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2]))

    @functools.cached_property
    def body(self):
        return b"".join(self.pieces)


@dataclass
class Reply:
    body: bytes | Iterable = b""  # each piece of an iterable is sent at once, as a chunk or a frame
    status: int = 200
    headers: dict = field(default_factory=dict)
    trailers: dict = field(default_factory=dict)
    reason: str = ""
    hints: dict = field(default_factory=dict)  # sent first, as 103 Early Hints
    then: Callable | None = None  # takes the connection over after a 101

    def fields(self):
        has_length = isinstance(self.body, bytes) and not self.trailers and self.status not in (101, 204, 304)
        length = {"content-length": str(len(self.body))} if has_length else {}
        return list((length | {name.lower(): value for name, value in self.headers.items()}).items())

    def pieces(self, request):
        if request.method == "HEAD":
            return []
        return filter(None, [self.body] if isinstance(self.body, bytes) else self.body)


def decoded(fields):
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in fields]


class Http1:
    def __init__(self, connection, first):
        self.connection, self.parser = connection, h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 20)
        self.parser.receive_data(first)

    def next_event(self):
        while (event := self.parser.next_event()) is h11.NEED_DATA:
            self.parser.receive_data(self.connection.recv())
        return event

    def send(self, event):
        self.connection.sendall(self.parser.send(event))

    def read_body(self, request):
        if self.parser.they_are_waiting_for_100_continue:
            self.send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := self.next_event(), h11.Data):
            yield bytes(event.data)
        request.trailers += decoded(event.headers)

    def serve(self, answer):
        while isinstance(head := self.next_event(), h11.Request):
            method, target = head.method.decode(), head.target.decode("latin-1")
            request = Request(self.connection, head.http_version.decode(), method, target, decoded(head.headers))
            request.pieces = self.read_body(request)
            reply = answer(request)
            if reply.then:
                collections.deque(request.pieces, 0)
                self.send(h11.InformationalResponse(status_code=101, headers=reply.fields()))
                return reply.then(self.connection)
            self.respond(request, reply)
            collections.deque(request.pieces, 0)
            self.parser.start_next_cycle()

    def respond(self, request, reply):
        if reply.hints:
            self.send(h11.InformationalResponse(status_code=103, headers=list(reply.hints.items())))
        self.send(h11.Response(status_code=reply.status, headers=reply.fields(), reason=reply.reason))
        for piece in reply.pieces(request):
            self.send(h11.Data(data=piece))
        self.send(h11.EndOfMessage(headers=list(reply.trailers.items())))


class Http2:
    """Answers one stream at a time, in order. It is lenient on purpose: it is there to record what arrives."""

    def __init__(self, connection, first):
        self.connection, self.waiting, self.events = connection, collections.deque(), {}
        lenient = h2.config.H2Configuration(client_side=False, validate_inbound_headers=False)
        self.peer = h2.connection.H2Connection(lenient)
        self.peer.initiate_connection()
        self.peer.increment_flow_control_window(1 << 30)
        self.take(first)

    def flush(self):
        self.connection.sendall(self.peer.data_to_send())

    def take(self, data):
        if not data:
            raise ConnectionAbortedError
        for event in self.peer.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                self.waiting.append(event)
                self.events[event.stream_id] = collections.deque()
            elif getattr(event, "stream_id", None) in self.events:
                self.events[event.stream_id].append(event)
        self.flush()

    def wait_for(self, condition):
        while not (value := condition()):
            self.take(self.connection.recv())
        return value

    def read_body(self, stream, request):
        while True:
            match event := self.wait_for(lambda: self.events[stream]).popleft():
                case h2.events.DataReceived():
                    self.peer.acknowledge_received_data(event.flow_controlled_length, stream)
                    self.flush()
                    yield event.data
                case h2.events.TrailersReceived():
                    request.trailers += decoded(event.headers)
                case h2.events.StreamEnded() | h2.events.StreamReset():
                    return

    def serve(self, answer):
        while head := self.wait_for(lambda: self.waiting).popleft():
            fields = decoded(head.headers)
            request = Request(self.connection, "2", dict(fields)[":method"], dict(fields).get(":path", ""), fields)
            request.pieces = self.read_body(head.stream_id, request)
            try:
                self.respond(head.stream_id, request, answer(request))
                collections.deque(request.pieces, 0)
            except h2.exceptions.StreamClosedError:
                pass
            del self.events[head.stream_id]

    def respond(self, stream, request, reply):
        if reply.hints:
            self.peer.send_headers(stream, [(":status", "103"), *reply.hints.items()])
        self.peer.send_headers(stream, [(":status", str(reply.status)), *reply.fields()])
        self.flush()
        for piece in map(memoryview, reply.pieces(request)):
            while piece:
                room = self.wait_for(lambda: max(0, self.peer.local_flow_control_window(stream)))
                size = min(room, self.peer.max_outbound_frame_size)
                self.peer.send_data(stream, bytes(piece[:size]))
                self.flush()
                piece = piece[size:]
        if reply.trailers:
            self.peer.send_headers(stream, list(reply.trailers.items()), end_stream=True)
        else:
            self.peer.end_stream(stream)
        self.flush()


def serve(connection, answer):
    """Speaks whichever version the client starts with."""
    first = connection.recv()
    try:
        (Http2 if first.startswith(HTTP2_PREFACE) else Http1)(connection, first).serve(answer)
    except PROTOCOL_ERRORS:
        return
