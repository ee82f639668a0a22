"""HTTP/2 frame by frame, for what a finished client would not do."""

import socket
import urllib.parse

import h2.config
import h2.connection
import h2.events

from support.api import TIMEOUT


class Connection:
    """Gives no window back unless it is told to."""

    def __init__(self, api, tls):
        address = urllib.parse.urlsplit(api.url)
        tls.set_alpn_protocols(["h2"])
        plain = socket.create_connection((address.hostname, address.port), TIMEOUT)
        self.socket = tls.wrap_socket(plain, server_hostname=address.hostname)
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
        self.h2.initiate_connection()
        self.events = []
        self.expect(h2.events.SettingsAcknowledged)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def request(self, path, method="GET", host="localhost", headers=(), end_stream=True):
        stream = self.h2.get_next_available_stream_id()
        pseudo = [(":method", method), (":scheme", "https"), (":authority", host), (":path", path)]
        self.h2.send_headers(stream, [*pseudo, *headers], end_stream=end_stream)
        return stream

    def expect(self, kind, stream=None):
        """Sends what is pending, and takes the first such event."""
        while True:
            for event in self.events:
                if isinstance(event, kind) and (stream is None or event.stream_id == stream):
                    self.events.remove(event)
                    return event
            self.socket.sendall(self.h2.data_to_send())
            data = self.socket.recv(65536)
            assert data, f"closed before {kind}: {self.events[-3:]}"
            self.events += self.h2.receive_data(data)

    def status(self, stream):
        return int(dict(self.expect(h2.events.ResponseReceived, stream).headers)[":status"])
