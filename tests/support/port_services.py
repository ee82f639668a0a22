"""Runs in a guest: two web servers and two TCP services, each on another of its addresses."""

import base64
import contextlib
import hashlib
import itertools
import json
import os
import queue
import socket
import ssl
import struct
import threading
import urllib.parse

reports = queue.Queue()


def read_body(reader, headers):
    """Yields it piece by piece."""
    left = int(headers.get("content-length", 0))
    while left and (piece := reader.read1(min(left, 65536))):
        left -= len(piece)
        yield piece
    while "transfer-encoding" in headers and (size := int(reader.readline(), 16)):
        yield reader.read(size + 2)[:-2]
    if "transfer-encoding" in headers:
        reader.readline()


def respond(connection, body):
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def begin_chunks(connection):
    connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    return lambda piece: connection.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))


def converse(connection, reader, headers):
    """A WebSocket that says which subprotocols it was offered, and then echoes short messages."""
    salted = headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    offered = headers.get("sec-websocket-protocol", "").encode()
    head = b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n"
    head %= base64.b64encode(hashlib.sha1(salted.encode()).digest())
    head += b"Sec-WebSocket-Protocol: %s\r\n" % offered if offered else b""
    connection.sendall(head + b"\r\n" + bytes([0x81, len(offered) + 1]) + b">" + offered)
    while start := reader.read(6):
        payload = bytes(byte ^ start[2 + i % 4] for i, byte in enumerate(reader.read(start[1] & 0x7F)))
        connection.sendall(bytes([start[0], len(payload)]) + payload)


def serve_http(connection):
    reader = connection.makefile("rb")
    method, target, _ = reader.readline().decode().split()
    lines = [line.decode().partition(":") for line in itertools.takewhile(bytes.strip, reader)]
    headers = {name.lower(): value.strip() for name, _, value in lines}
    path, _, query = target.partition("?")
    if path == "/say":
        connection.sendall(urllib.parse.unquote_to_bytes(query))
    elif path == "/socket":
        converse(connection, reader, headers)
    elif path == "/mirror":
        send = begin_chunks(connection)
        for piece in read_body(reader, headers):
            send(piece)
        send(b"")
    elif path == "/hold":
        begin_chunks(connection)(b"data: held\n\n")
        with contextlib.suppress(OSError):
            reader.read()
        if query:
            reports.put(query)
    elif path == "/endless":
        send = begin_chunks(connection)
        while True:
            send(bytes(1 << 20))
    elif path == "/report":
        respond(connection, reports.get().encode())
    else:
        digest = hashlib.sha256(b"".join(read_body(reader, headers))).hexdigest()
        seen = {"method": method, "target": target, "headers": headers, "sha256": digest}
        respond(connection, json.dumps(seen).encode())


def serve_echo(connection):
    """Has the last word, after the client's half-close. Or resets the connection, when told to."""
    while piece := connection.recv(65536):
        connection.sendall(piece)
        if piece == b"reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return
    connection.sendall(b"bye")


def serve_sink(connection):
    """Half-closes first, and reports what it gets after that."""
    connection.sendall(b"hello")
    connection.shutdown(socket.SHUT_WR)
    reports.put(hashlib.sha256(connection.makefile("rb").read()).hexdigest())


def serve_https(connection):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("/tmp/identity.pem")
    with context.wrap_socket(connection, server_side=True) as secured:
        serve_http(secured)


def run(serve, connection):
    with connection, contextlib.suppress(OSError, ValueError):
        serve(connection)


def accept_all(listener, serve):
    while True:
        threading.Thread(target=run, args=(serve, listener.accept()[0])).start()


services = {
    socket.create_server(("127.0.0.1", 8000), backlog=512): serve_http,
    socket.create_server(("::1", 8001), family=socket.AF_INET6, backlog=512): serve_echo,
    socket.create_server(("198.18.0.2", 8002)): serve_sink,
    socket.create_server(("0.0.0.0", 8443)): serve_https,
}
if os.fork():
    os._exit(0)
threads = [threading.Thread(target=accept_all, args=service) for service in services.items()]
for thread in threads:
    thread.start()
threads[0].join()
