"""What the test hosts can serve. Libraries with compiled parts are imported late: the nested run has none."""

import base64
import hashlib
import html
import json
import mimetypes
import os
import subprocess
import zlib

import wsproto
import wsproto.events
import wsproto.extensions

from support.web import Reply


def directory(root):
    """Files, and a page of links for each directory, which is all that pip and apt ask of a server."""

    def site(request):
        path = (root / request.path.lstrip("/")).resolve()
        if not path.is_relative_to(root.resolve()) or not path.exists():
            return Reply(b"not found\n", 404)
        if path.is_dir():
            links = "".join(f'<a href="{name}">{name}</a>\n' for name in map(html.escape, sorted(os.listdir(path))))
            return Reply(f"<!DOCTYPE html>\n{links}".encode(), headers={"content-type": "text/html"})
        kind, encoding = mimetypes.guess_type(path)
        return Reply(path.read_bytes(), headers={"content-type": not encoding and kind or "application/octet-stream"})

    return site


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def git(root, authorization):
    """Git's own smart HTTP server for the repositories in a directory, for clients that send that header."""

    def site(request):
        if request.header("authorization") != authorization:
            return Reply(b"who are you?\n", 401, {"www-authenticate": 'Basic realm="git"'})
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.header("git-protocol"),
            "REMOTE_USER": "tester",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.header("content-type"),
            "HTTP_CONTENT_ENCODING": request.header("content-encoding"),
        }
        output = subprocess.run(["git", "http-backend"], input=request.body, env=variables, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Reply(body, int(headers.pop("Status", "200")[:3]), headers)

    return site


def compress(coding, data):
    if coding == "br":
        import brotli

        return brotli.compress(data)
    if coding == "zstd":
        import zstandard

        return zstandard.compress(data)
    return zlib.compress(data, wbits={"gzip": 31, "deflate": 15, "raw-deflate": -15}[coding])


def echo(request):
    """Describes the request in JSON, and puts its Authorization wherever the query says.

    coding=gzip,br   compresses the body        piece=N   sends it N bytes at a time
    refuse           takes no WebSocket         in=header|name|trailer|reason|hint|location
    """
    if request.header("upgrade").lower() == "websocket" and "refuse" not in request.target:
        return websocket_echo(request)
    size, digest = 0, hashlib.sha256()
    for piece in request.pieces:
        size += len(piece)
        digest.update(piece)
    described = {"host": request.host, "method": request.method, "target": request.target, "version": request.version}
    described |= {"headers": dict(request.fields), "trailers": dict(request.trailers)}
    body = json.dumps({**described, "size": size, "sha256": digest.hexdigest()}).encode() + b"\n"
    reply = Reply(headers={"content-type": "application/json"})

    if codings := request.query.get("coding"):
        reply.headers["content-encoding"] = codings.replace("raw-", "")
        for coding in codings.split(","):
            body = compress(coding, body)
    step = int(request.query.get("piece", 0))
    reply.body = [body[at : at + step] for at in range(0, len(body), step)] if step else body

    value = request.header("authorization")
    match request.query.get("in"):
        case "header":
            reply.headers["x-echo"] = value
        case "name":
            reply.headers[f"x-{value.split()[-1]}"] = "echo"
        case "trailer":
            reply.trailers["x-echo"] = value
        case "reason":
            reply.reason = value
        case "hint":
            reply.hints["x-echo"] = value
        case "location":
            reply.status, reply.headers["location"] = 302, f"/?token={value.split()[-1]}"
    return reply


def websocket_echo(request):
    """Sends back each message, and answers "authorization" with that header, in frames of three bytes."""
    peer = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
    peer.initiate_upgrade_connection([(k.encode(), v.encode()) for k, v in request.fields], request.target)
    next(peer.events())
    head = peer.send(wsproto.events.AcceptConnection(extensions=[wsproto.extensions.PerMessageDeflate()]))

    def answers(event):
        if isinstance(event, wsproto.events.CloseConnection | wsproto.events.Ping):
            return [event.response()]
        if event.data != "authorization":
            return [event]
        value = request.header("authorization")
        pieces = [wsproto.events.TextMessage(value[at : at + 3], True, False) for at in range(0, len(value), 3)]
        return [*pieces, wsproto.events.TextMessage("")]

    def converse(connection):
        while peer.state is not wsproto.ConnectionState.CLOSED and (data := connection.recv()):
            peer.receive_data(data)
            for event in peer.events():
                for answer in answers(event):
                    connection.sendall(peer.send(answer))

    headers = dict(line.split(": ", 1) for line in head.decode().strip().splitlines()[1:])
    return Reply(status=101, headers=headers, then=converse)


def events(queue):
    """Server-sent events: each text that the test puts in the queue, until None."""
    return lambda request: Reply(
        (f"data: {text}\n\n".encode() for text in iter(queue.get, None)), headers={"content-type": "text/event-stream"}
    )


# For Network.listen.


def tcp_echo(connection):
    while data := connection.recv():
        connection.sendall(data)


def tcp_greeter(connection):
    """Speaks first, as SSH and SMTP servers do."""
    connection.sendall(b"220 ready\r\n")
    tcp_echo(connection)


def tcp_digest(connection):
    """Answers only after the client's half-close."""
    digest = hashlib.sha256()
    while data := connection.recv():
        digest.update(data)
    connection.sendall(digest.hexdigest().encode())
