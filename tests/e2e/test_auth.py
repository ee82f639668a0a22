"""API keys, tenants and attach tokens."""

import hashlib
import hmac
import re
import subprocess
import time

import pytest

from support.api import Api, Result, bearer
from support.server import clean_environment


@pytest.fixture(scope="module")
def stranger(server):
    """The API as another tenant sees it."""
    command = [server.program, "key", "create", "--tenant", "strangers", "--data-dir", server.data_dir]
    output = subprocess.run(command, env=clean_environment(), check=True, capture_output=True, text=True).stdout
    api = Api(server.api.url, re.search(r"e2b_[0-9a-f]+", output)[0])
    yield api
    server.delete_sandboxes(api)


def with_token(api, session, token):
    return api.request("GET", session["attach"]["events_url"], headers={"Authorization": f"Bearer {token}"})


def test_a_request_without_a_valid_key_is_refused_and_does_nothing(api):
    before = api.sandbox_ids()
    for authorization in (
        None,
        "",
        "Bearer",
        f"Bearer {api.key[:-1]}",
        f"Bearer {api.key}0",
        f"Basic {api.key}",
        api.key,
    ):
        response = api.request("POST", "/v1/sandboxes", {"template": "base"}, {"Authorization": authorization})
        assert response.refusal(401)["code"] == "unauthorized"
        assert response.headers["WWW-Authenticate"] == "Bearer"
    assert api.sandbox_ids() == before


def test_every_route_but_the_public_ones_needs_a_key(api):
    ids = {"sandbox_id": "sbx_a", "operation_id": "op_a", "process_id": "proc_a", "snapshot_id": "snap_a"}
    ids["build_id"] = "bld_a"
    statuses = {}
    for pattern, methods in api.call("GET", "/openapi.json")["paths"].items():
        path = re.sub(r"{(\w+)}", lambda name: ids.get(name[1], "a"), pattern)
        for method in methods.keys() & {"get", "post", "put", "patch", "delete"}:
            statuses[method, pattern] = api.request(method.upper(), path, headers={"Authorization": None}).status
    assert statuses["post", "/v1/sandboxes"] == 401
    # A WebSocket may send its token after the handshake, which this request lacks.
    assert {pattern: status for (_, pattern), status in statuses.items() if status != 401} == {
        "/healthz": 200,
        "/readyz": 200,
        "/openapi.json": 200,
        "/v1/sessions/{session_id}/attach": 400,
    }


def test_the_stored_key_and_the_environments_are_both_the_default_tenants(server, api):
    stored = (server.data_dir / "api-key").read_text().strip()
    assert re.fullmatch(r"e2b_[0-9a-f]{40}", stored)
    for headers in ({"Authorization": f"bearer {stored}"}, {"Authorization": None, "X-API-Key": api.key}):
        assert api.call("GET", "/v1/info", headers=headers)["tenant"] == "default"


def test_a_tenants_key_is_stored_only_as_its_hash(server, stranger):
    assert stranger.call("GET", "/v1/info")["tenant"] == "strangers"
    assert server.query("SELECT hash FROM api_keys WHERE tenant = 'strangers'") == [
        (hashlib.sha256(stranger.key.encode()).hexdigest(),)
    ]
    for file in [*server.data_dir.glob("state/records.db*"), server.log]:
        assert stranger.key.encode() not in file.read_bytes()
        assert server.api.key.encode() not in file.read_bytes()


def test_another_tenants_objects_are_not_found(api, stranger):
    handle = api.call("POST", "/v1/sandboxes", {"template": "base"})
    api.wait(handle)
    ours, theirs = f"/v1/sandboxes/{handle['sandbox_id']}", stranger.create()
    session = api.call("POST", f"{ours}/commands", {"command": ["echo", "private"]})
    with api.attach(session) as frames:
        list(frames)
    process = session["process_id"]

    attempts = [
        *(("GET", f"/v1/operations/{handle['operation_id']}{rest}") for rest in ("", "/events")),
        *(
            ("GET", ours + rest)
            for rest in ("", "/stats", "/metrics-stream", "/sessions", "/processes", "/files?path=/etc/passwd")
        ),
        *(
            ("POST", f"{ours}/{rest}")
            for rest in (
                "commands",
                "terminal-sessions",
                "file-watch-sessions",
                "files:stat",
                "files:remove",
                "files:modified",
            )
        ),
        *(
            ("POST", f"{owner}/processes/{process}:{verb}")
            for owner in (ours, theirs.path)
            for verb in ("kill", "attach")
        ),
        *((method, f"{owner}/sessions/{process}") for owner in (ours, theirs.path) for method in ("GET", "DELETE")),
        ("PUT", f"{ours}/files?path=planted"),
        ("DELETE", ours),
    ]
    for method, path in attempts:
        body = {"command": ["true"], "path": "/tmp"} if method == "POST" else None
        assert stranger.request(method, path, body).status == 404, (method, path)

    hidden, missing = (stranger.request("GET", path).json()["message"] for path in (ours, "/v1/sandboxes/sbx_none"))
    assert hidden.replace(handle["sandbox_id"], "sbx_none") == missing
    assert stranger.sandbox_ids() == {theirs.id}
    assert theirs.id not in api.sandbox_ids()
    with api.attach(session) as frames:
        assert Result(list(frames)).stdout == b"private\n"
    theirs.delete()


def test_tenants_do_not_share_idempotency_keys(api, stranger):
    request = ("POST", "/v1/sandboxes", {"template": "base"}, {"Idempotency-Key": "the same"})
    assert api.call(*request)["sandbox_id"] != stranger.call(*request)["sandbox_id"]


def test_a_token_opens_its_own_session_and_nothing_else(api, shared):
    command, other = shared.command("true"), shared.command("true")
    token = command["attach"]["token"]
    with_token(api, other, token).refusal(403, "another session")
    with_token(api, other, token.replace(command["session_id"], other["session_id"])).refusal(401)
    with_token(api, command, token[:-1]).refusal(401)
    with_token(api, command, api.key).refusal(401)
    api.request("GET", f"{command['attach']['events_url']}?token={token}", headers={"Authorization": None}).refusal(401)
    api.request("GET", shared.path, headers=bearer(command)).refusal(401)
    assert with_token(api, command, token).status == 200


def test_a_token_expires_after_five_minutes(server, api, shared):
    def signed_until(seconds):
        text = f"bat_{command['session_id']}.{int(seconds * 1000)}."
        return text + hmac.new(secret.encode(), text.encode(), "sha256").hexdigest()

    before = time.time()
    command = shared.command("true")
    assert before + 299 < int(command["attach"]["token"].split(".")[1]) / 1000 < time.time() + 301

    # In place of waiting, the test signs with the server's own secret.
    [(secret,)] = server.query("SELECT value FROM settings WHERE name LIKE '%secret%'")
    with_token(api, command, signed_until(time.time() - 1)).refusal(401, "expired")
    assert with_token(api, command, signed_until(time.time() + 300)).status == 200
