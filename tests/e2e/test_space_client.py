"""A client that is as strict as SPACE's example: it retries nothing, and reads only what that one reads."""

import base64
import json
import re
import time
import urllib.request
import uuid

import pytest

HOPELESS = {"failed", "canceled", "expired", "deleted", "deleting", "stopped", "paused", "suspended"}


class NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


class Client:
    def __init__(self, origin, key):
        self.origin, self.key = origin, key
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), NoRedirects)

    def call(self, method, path, body=None, step=None):
        headers = {"Authorization": f"Bearer {self.key}", "Accept": "application/json"}
        if body is not None:
            headers["Content-Type"] = "application/json"
        if step:
            headers["Idempotency-Key"] = f"first-sandbox-{step}-{uuid.uuid4().hex}"
        request = urllib.request.Request(self.origin + path, body and json.dumps(body).encode(), headers, method=method)
        with self.opener.open(request, timeout=180 if "/processes" in path else 30) as response:
            reply = json.load(response)
        assert isinstance(reply, dict)
        return reply

    def poll(self, path, wanted):
        deadline = time.monotonic() + 300
        while (state := self.call("GET", path)["state"]) != wanted:
            assert state and state not in HOPELESS and time.monotonic() < deadline
            time.sleep(0.1)

    def frames(self, path, token):
        """Reads to the end of the body. Only a blank line completes a frame."""
        headers = {"Authorization": f"Bearer {token}", "Accept": "text/event-stream"}
        with self.opener.open(urllib.request.Request(self.origin + path, headers=headers), timeout=45) as response:
            *events, rest = response.read().decode().split("\n\n")
        assert rest == ""
        texts = ["\n".join(re.findall(r"^data:(.*)$", event, re.MULTILINE)) for event in events]
        return [json.loads(text) for text in texts if text]


def identifier(reply, field, prefix):
    assert re.fullmatch(rf"{prefix}_[A-Za-z0-9_-]+", reply[field])
    return reply[field]


@pytest.mark.firecracker
def test_the_first_sandbox_of_a_space_client(api):
    client = Client(api.url, api.key)
    created = client.call("POST", "/v1/sandboxes", {"template": "seed:latest", "runtime": "fc"}, "create")
    sandbox = f"/v1/sandboxes/{identifier(created, 'sandbox_id', 'sbx')}"
    operation = f"/v1/operations/{identifier(created, 'operation_id', 'op')}"
    client.poll(operation, "succeeded")
    client.poll(sandbox, "running")
    assert client.call("GET", f"{sandbox}/processes?limit=1")["data"] == []

    body = {"command": ["sh", "-c", "printf 'Hello from SPACE\\n'"], "timeout": "30s"}
    command = client.call("POST", f"{sandbox}/commands", body, "command")
    identifier(command, "process_id", "proc")
    events = f"/v1/sessions/{identifier(command, 'session_id', 'proc')}/events"
    assert command["attach"]["events_url"] in (events, api.url + events)

    frames = client.frames(events, command["attach"]["token"])
    assert not {frame["type"] for frame in frames} & {"error", "resync_required"}
    output = [base64.b64decode(frame["data_base64"], validate=True) for frame in frames if frame["type"] == "stdout"]
    assert b"".join(output) == b"Hello from SPACE\n"
    [ending] = [frame for frame in frames if frame["type"] == "process_exited"]
    assert json.dumps(ending["exit_code"]) == "0" and ending.get("output_truncated") is not True

    for path in ("/v1/sandboxes?limit=10", operation, sandbox, f"{sandbox}/processes?limit=10"):
        client.call("GET", path)
    deleted = client.call("DELETE", sandbox, step="delete")
    client.poll(f"/v1/operations/{identifier(deleted, 'operation_id', 'op')}", "succeeded")
