"""Registries on loopback: Debian's real one, and one that can be told to misbehave."""

import base64
import contextlib
import http.server
import json
import socket
import subprocess
import threading
import urllib.parse

from support.images import FETCHED
from support.server import wait_until

USER, PASSWORD = "robot", "correct horse: staple"
PASSWORD_BCRYPT = "$2b$04$eE9KW4Ar1YNXr7RDvC77.eJyjjFAdwRpwzIUUJpBqvSm4smWhowX."
LOGIN = {"username": USER, "password": PASSWORD}
BASIC = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def skopeo(*words):
    done = subprocess.run(["skopeo", "--insecure-policy", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class DockerRegistry:
    """With basic authentication, over plain HTTP."""

    def __init__(self, directory):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = free.getsockname()
        self.name = f"127.0.0.1:{self.address[1]}"
        config = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(directory / "storage")}},
            "auth": {"htpasswd": {"realm": "tests", "path": str(directory / "passwords")}},
            "http": {"addr": self.name},
        }
        (directory / "passwords").write_text(f"{USER}:{PASSWORD_BCRYPT}\n")
        (directory / "config.yml").write_text(json.dumps(config))
        self.process = subprocess.Popen([FETCHED / "docker-registry", "serve", directory / "config.yml"])
        wait_until(self._is_listening)

    def _is_listening(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(self.address) == 0

    def push(self, layout, tag, name, *options):
        login = ["--dest-tls-verify=false", "--dest-creds", f"{USER}:{PASSWORD}"]
        skopeo("copy", "--all", *login, *options, f"oci:{layout.path}:{tag}", f"docker://{self.name}/{name}")
        return f"{self.name}/{name}"

    def close(self):
        self.process.kill()
        self.process.wait()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        self.path, self.query = url.path, dict(urllib.parse.parse_qsl(url.query))
        self.server.requests.append(self)
        self.close_connection = True
        with contextlib.suppress(OSError):
            if not self.server.intercept(self):
                self.serve_layout()

    def reply(self, status, body=b"", cut_at=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "Connection": "close", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body[:cut_at])
        return True

    @property
    def wanted(self):
        """The bytes that the path names, or None."""
        layout, name = self.server.layout, self.path.rsplit("/", 1)[-1]
        file = layout.file(layout.tags[name]["digest"] if name in layout.tags else name)
        return file.read_bytes() if file.is_file() else None

    def serve_layout(self):
        body, start = self.wanted, int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        if body is None:
            return self.reply(404, b'{"errors": [{"message": "manifest unknown"}]}')
        if start:
            return self.reply(206, body[start:], Content_Range=f"bytes {start}-{len(body) - 1}/{len(body)}")
        return self.reply(200, body)

    def log_message(self, *_):
        pass


class MockRegistry(http.server.ThreadingHTTPServer):
    """Serves a layout under every repository's name, unless intercept(request) has replied and gives a true value."""

    def __init__(self, layout, address="127.0.0.1", tls=None):
        super().__init__((address, 0), Handler)
        self.layout, self.name = layout, f"{address}:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.name}"
        self.reset()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def reset(self):
        self.requests, self.connections, self.intercept = [], 0, lambda _: False

    def get_request(self):
        self.connections += 1
        return super().get_request()

    def close(self):
        self.shutdown()
        self.server_close()
