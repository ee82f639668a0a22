"""Services in a guest, and ways to reach them."""

import contextlib
import http.client
import urllib.parse
from pathlib import Path

import pytest
import websocket

from support.api import TIMEOUT, bearer

HTTP, ECHO, SINK, HTTPS, UNUSED = 8000, 8001, 8002, 8443, 8009
SERVICES = Path(__file__).with_name("port_services.py").read_text()
START_SERVICES = "setsid python3 /tmp/services.py </dev/null >/tmp/services.log 2>&1"


def start_services(sandbox):
    """They listen when this returns."""
    sandbox.write("/tmp/services.py", SERVICES.encode())
    sandbox.sh(START_SERVICES)
    return sandbox


def saying(response):
    """The target at which the web server answers with exactly these bytes."""
    return "/say?" + urllib.parse.quote(response)


def open_socket(api, path, **options):
    url = api.url.replace("http", "ws", 1) + path
    settings = {"timeout": TIMEOUT, "sslopt": {"context": api.tls}, "http_no_proxy": ["*"]}
    return contextlib.closing(websocket.create_connection(url, **settings, **options))


class Port:
    """A port as a client sees it: below a path, with the headers that every request needs."""

    def __init__(self, api, prefix, headers):
        self.api, self.prefix, self.headers = api, prefix, {"Authorization": None, **headers}

    def open(self, target, method="GET", body=None, headers=None):
        return self.api.open(method, self.prefix + target, body, self.headers | (headers or {}))

    def request(self, target="/", method="GET", body=None, headers=None):
        return self.api.request(method, self.prefix + target, body, self.headers | (headers or {}))

    def seen(self, *args, **options):
        """The request as the web server saw it."""
        response = self.request(*args, **options)
        assert response.status == 200, response.body
        return response.json()

    @contextlib.contextmanager
    def held(self, report=""):
        """A response that has begun and will not end."""
        with self.open(f"/hold?{report}") as response:
            assert response.read(12) == b"data: held\n\n"
            yield response


def port_session(sandbox, port, **fields):
    return sandbox.api.call("POST", f"{sandbox.path}/port-sessions", {"port": port, **fields})


def through(api, session):
    return Port(api, session["attach"]["url"], bearer(session))


def host_of(sandbox, port, domain="sb.localhost"):
    return f"{port}-{sandbox.id.removeprefix('sbx_')}.{domain}"


def by_name(sandbox, port, token=None, domain="sb.localhost"):
    return Port(sandbox.api, "", {"Host": host_of(sandbox, port, domain), "X-Berth-Token": token})


def expose(sandbox, port, verb="open", **fields):
    return sandbox.api.call("POST", f"{sandbox.path}/ports/{port}/{verb}", fields)["exposure"]


def assert_is_cut(response):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        response.read()
