"""A thin client of the native API, on the standard library alone."""

import base64
import contextlib
import http.client
import json
import urllib.parse
from dataclasses import dataclass

TIMEOUT = 300


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)

    def refusal(self, status, saying="", **details):
        """The error of a request that must have failed in this way. The data plane's errors are unwrapped."""
        assert self.status == status, (self.status, self.body[:2000])
        error = self.json().get("error", self.json())
        assert saying in error["message"], error
        assert details.items() <= {d["key"]: d["value"] for d in error.get("details", [])}.items(), error
        return error


@dataclass
class Result:
    """All that a command's stream brought."""

    frames: list

    def output(self, stream):
        return b"".join(base64.b64decode(f["data_base64"], validate=True) for f in self.frames if f["type"] == stream)

    @property
    def stdout(self):
        return self.output("stdout")

    @property
    def stderr(self):
        return self.output("stderr")

    @property
    def exit(self):
        exits = [frame for frame in self.frames if frame["type"] == "process_exited"]
        assert exits, self.frames[-3:]
        return exits[0]


def read_events(response):
    """Yields the data of each server-sent event."""
    for line in response:
        if line.startswith(b"data:"):
            yield json.loads(line[5:])


def read_until(frames, text):
    """Takes frames until the standard output holds the text, and gives those."""
    result = Result([])
    for frame in frames:
        result.frames.append(frame)
        if frame["type"] == "stdout" and text in result.stdout:
            return result
    raise AssertionError(f"the stream ended without {text}: {result.stdout} {result.stderr} {result.frames[-3:]}")


def bearer(session):
    return {"Authorization": f"Bearer {session['attach']['token']}"}


class Api:
    def __init__(self, url, key, tls=None):
        self.url, self.key, self.tls = url, key, tls

    def connect(self):
        address = urllib.parse.urlsplit(self.url).netloc
        if self.url.startswith("https:"):
            return http.client.HTTPSConnection(address, timeout=TIMEOUT, context=self.tls)
        return http.client.HTTPConnection(address, timeout=TIMEOUT)

    @contextlib.contextmanager
    def open(self, method, path, body=None, headers=None):
        """Gives the response unread. A dict is sent as JSON, and a header whose value is None is left out."""
        headers = {"Authorization": f"Bearer {self.key}", **(headers or {})}
        if isinstance(body, dict):
            body = json.dumps(body)
            headers.setdefault("Content-Type", "application/json")
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, {k: v for k, v in headers.items() if v is not None})
            with connection.getresponse() as response:
                yield response

    def request(self, method, path, body=None, headers=None):
        with self.open(method, path, body, headers) as response:
            return Response(response.status, response.headers, response.read())

    def call(self, method, path, body=None, headers=None):
        """The JSON of a request that must succeed."""
        response = self.request(method, path, body, headers)
        assert response.status < 300, (method, path, response.status, response.body)
        return response.json()

    def wait(self, handle):
        """The handle's operation, once it has ended either way."""
        operation = handle.get("operation")
        while not operation or not operation["completed_at"]:
            operation = self.call("GET", f"/v1/operations/{handle['operation_id']}?wait=30")
        return operation

    def operate(self, method, path, body=None):
        """The result of an operation that must succeed."""
        operation = self.wait(self.call(method, path, body))
        assert operation["state"] == "succeeded", operation
        return operation["result"]

    def create(self, **fields):
        return Sandbox(self, self.operate("POST", "/v1/sandboxes", {"template": "base", **fields})["sandbox_id"])

    def list_all(self, path):
        page = self.call("GET", path)
        items = page["data"]
        while page["next_cursor"]:
            page = self.call("GET", f"{path}{'&' if '?' in path else '?'}cursor={page['next_cursor']}")
            items += page["data"]
        return items

    def sandbox_ids(self):
        return {sandbox["id"] for sandbox in self.list_all("/v1/sandboxes")}

    @contextlib.contextmanager
    def attach(self, session, last_event_id=None):
        """The frames of a command or a session, as they come."""
        headers = {**bearer(session), "Last-Event-ID": last_event_id}
        with self.open("GET", session["attach"]["events_url"], headers=headers) as response:
            assert response.status == 200, response.read()
            yield read_events(response)


class Sandbox:
    def __init__(self, api, sandbox_id):
        self.api, self.id, self.path = api, sandbox_id, f"/v1/sandboxes/{sandbox_id}"

    def get(self):
        return self.api.call("GET", self.path)

    def act(self, verb, **fields):
        return self.api.operate("POST", f"{self.path}:{verb}", fields)

    def delete(self):
        return self.api.operate("DELETE", self.path)

    def command(self, *argv, **fields):
        """Creates a command, which runs at the first attach."""
        return self.api.call("POST", f"{self.path}/commands", {"command": argv, **fields})

    @contextlib.contextmanager
    def stream(self, *argv, **fields):
        """Runs a command in one request, and gives its frames as they come."""
        body, headers = {"command": argv, **fields}, {"Accept": "text/event-stream"}
        with self.api.open("POST", f"{self.path}/commands", body, headers) as response:
            assert response.status == 201, response.read()
            yield read_events(response)

    def run(self, *argv, **fields):
        with self.stream(*argv, **fields) as frames:
            return Result(list(frames))

    def sh(self, script, **fields):
        """The output of a script that must succeed."""
        result = self.run("sh", "-c", script, **fields)
        assert result.exit["exit_code"] == 0, (script, result.exit, result.stdout[-2000:], result.stderr[-2000:])
        return result.stdout.decode().strip()

    def post(self, route, headers=None, **fields):
        """The response, whatever its status, of a route below the sandbox."""
        return self.api.request("POST", f"{self.path}/{route}", fields, headers)

    def files(self, verb, **fields):
        return self.api.call("POST", f"{self.path}/files:{verb}", fields)

    def file_url(self, path, **query):
        return f"{self.path}/files?{urllib.parse.urlencode({'path': path, **query})}"

    def write(self, path, data, **query):
        return self.api.call("PUT", self.file_url(path, **query), data)

    def read(self, path, **query):
        response = self.api.request("GET", self.file_url(path, **query))
        assert response.status == 200, response.body
        return response.body
