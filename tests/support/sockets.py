"""Sessions on a WebSocket, through a client library that is not ours."""

import base64
import json

import websocket

from support.api import TIMEOUT, Result, bearer


class Socket:
    """Iterates over the server's frames. The token goes in a header, unless options of the library are given."""

    def __init__(self, api, session, **options):
        self.connection = websocket.create_connection(
            api.url.replace("http", "ws", 1) + session["attach"]["url"],
            timeout=TIMEOUT,
            skip_utf8_validation=True,
            sslopt={"context": api.tls},
            http_no_proxy=["*"],
            **(options or {"header": bearer(session)}),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.shutdown()

    def __iter__(self):
        return self

    def __next__(self):
        if not (message := self.connection.recv()):
            raise StopIteration
        return json.loads(message)

    def send(self, kind, **fields):
        self.connection.send(json.dumps({"type": kind, **fields}))

    def write(self, data, **fields):
        self.send("input", data_base64=base64.b64encode(data).decode(), **fields)

    def expect(self, kind):
        """The next frame of that type."""
        skipped = []
        for frame in self:
            if frame["type"] == kind:
                return frame
            skipped.append(frame)
        raise AssertionError(f"the socket closed without {kind}: {skipped[-3:]}")

    def finish(self):
        return Result(list(self))
