"""Secrets as they are stored and managed. test_policy.py has them in use."""

import base64
import hashlib
import json
import os
import pty
import signal
import termios

import pytest

from support.cli import client_of, finish
from support.egress import SECRETS, allowing, new_tenant, store_secret, unique
from support.server import wait_until

JSON = {"Content-Type": "application/json"}


def everything_stored(server):
    return b"".join(file.read_bytes() for file in [*server.data_dir.glob("state/records.db*"), server.log])


def refuses_to_use(api, name, status, saying):
    body = {"template": "base", "network_policy": allowing("api.test", secret=name)}
    return api.request("POST", "/v1/sandboxes", body).refusal(status, saying)


def test_a_secret_is_versioned_and_never_given_back_or_stored_in_the_clear(server, api):
    name, values = unique("Token"), [unique("first"), unique("second")]
    body = {"provider": "inline", "name": name, "value": values[0], "metadata": {"team": "a"}}
    created = api.request("POST", SECRETS, body, {"Idempotency-Key": name})
    secret = created.json()
    assert (created.status, secret["name"], secret["version"]) == (201, name.lower(), 1)
    api.request("POST", SECRETS, body).refusal(409, "already")

    rotated = api.call("PUT", f"{SECRETS}/{name.upper()}", {"value": values[1]})
    assert (rotated["id"], rotated["version"], rotated["metadata"]) == (secret["id"], 2, {"team": "a"})
    assert api.call("GET", f"{SECRETS}/{secret['id']}") == rotated and rotated in api.list_all(f"{SECRETS}?limit=1")

    seen = everything_stored(server) + created.body + json.dumps(rotated).encode()
    assert name.lower().encode() in everything_stored(server)
    canonical = json.dumps(body, sort_keys=True, separators=(",", ":"))
    for text in (*values, canonical):
        forms = [text, text.encode().hex(), base64.b64encode(text.encode()).decode()]
        assert not [form for form in (*forms, hashlib.sha256(text.encode()).hexdigest()) if form.encode() in seen]

    assert api.request("DELETE", f"{SECRETS}/{name}").status == 204
    api.request("GET", f"{SECRETS}/{secret['id']}").refusal(404)
    refuses_to_use(api, name, 400, "berth secret ls")


def test_a_repeated_write_acts_once(api):
    body = {"name": unique("token"), "value": "1", "request_id": unique("request")}
    path = f"{SECRETS}/{body['name']}"
    assert api.call("POST", SECRETS, body) == api.call("POST", SECRETS, body)
    api.request("POST", SECRETS, {**body, "value": "2"}).refusal(409, "another request")
    first, second = ({"Idempotency-Key": unique("key")} for _ in range(2))
    attempts = [("2", first), ("3", second), ("2", first)]
    assert [api.call("PUT", path, {"value": value}, key)["version"] for value, key in attempts] == [2, 3, 3]


@pytest.mark.parametrize(
    ("fields", "status", "field"),
    [
        ({"provider": "aws_secrets_manager"}, 400, "provider"),
        ({"name": None}, 422, "name"),
        ({"name": "sk live hunter2"}, 400, "name"),
        ({"name": "CRED_a"}, 400, "name"),
        ({"name": "n" * 129}, 400, "name"),
        ({"value": ["hunter2"]}, 422, "value"),
        ({"value": " \n"}, 400, "value"),
        ({"value": "hunter2\r\nX-Other: 1"}, 400, "value"),
        ({"value": "hunter2" * 3000}, 400, "value"),
        ({"metadata": {"n": 1}}, 422, "metadata"),
        ({"metadata": {str(n): "" for n in range(33)}}, 400, "metadata"),
    ],
)
def test_a_wrong_field_is_named_and_the_value_is_not_repeated(api, fields, status, field):
    response = api.request("POST", SECRETS, {"name": "refused", "value": "hunter2", **fields})
    response.refusal(status, field=field)
    assert b"hunter2" not in response.body and api.request("GET", f"{SECRETS}/refused").status == 404


@pytest.mark.parametrize(
    "body", ['{"value": hunter}', '{"value" "hunter"}', '{"value": "hunter\n"}', '{"value": "hunter']
)
def test_malformed_json_is_not_quoted(api, body):
    assert "hunter" not in api.request("POST", SECRETS, body, JSON).refusal(400, "malformed JSON")["message"]


def test_a_tenant_has_its_own_bounded_secrets_which_are_erased_with_it(server, api):
    tenant = unique("acme")
    acme, ours = new_tenant(server, tenant), api.call("GET", f"{SECRETS}/{store_secret(api, 'ours')}")
    for reference in (ours["id"], ours["name"]):
        for method in ("GET", "PUT", "DELETE"):
            acme.request(method, f"{SECRETS}/{reference}", {"value": "theirs"}).refusal(404)
        refuses_to_use(acme, reference, 400, "not found")
    theirs = acme.call("POST", SECRETS, {"name": ours["name"], "value": "theirs"})
    assert acme.list_all(SECRETS) == [theirs]

    server.execute(
        f"UPDATE secrets SET sealed = (SELECT sealed FROM secrets WHERE id = '{ours['id']}') WHERE tenant = '{tenant}'"
    )
    refuses_to_use(acme, ours["name"], 412, "damaged")

    server.execute(f"""WITH RECURSIVE numbers(n) AS (SELECT 1 UNION SELECT n + 1 FROM numbers WHERE n < 998)
        INSERT INTO secrets SELECT 'cred_' || n, '{tenant}', 's' || n, 1, sealed, key_id, metadata, 1, 1
        FROM numbers, secrets WHERE id = '{theirs["id"]}'""")
    store_secret(acme, "the thousandth")
    acme.request("POST", SECRETS, {"name": "more", "value": "1"}).refusal(429, "1000 secrets")

    api.call("DELETE", f"/v1/tenants/{tenant}")
    wait_until(lambda: api.request("GET", f"/v1/tenants/{tenant}").status == 404)
    assert not server.query("SELECT id FROM secrets WHERE tenant = ?", tenant)
    assert api.call("GET", f"{SECRETS}/{ours['id']}") == ours


def test_another_key_is_told_of_and_loses_nothing(start_server, tmp_path):
    server = start_server()
    api, own_key = server.api, server.data_dir / "secrets-key"
    kept, given_again = store_secret(api, "1"), store_secret(api, "2")
    assert (own_key.stat().st_uid, own_key.stat().st_mode & 0o777) == (0, 0o600)
    assert own_key.read_bytes().strip() not in everything_stored(server)

    def states():
        return [api.call("GET", f"{SECRETS}/{name}")["state"] for name in (kept, given_again)]

    server.stop()
    (tmp_path / "moved").write_bytes(own_key.read_bytes())
    own_key.unlink()
    server.start()
    assert "not the key that 2 of the secrets were stored under" in server.log.read_text()
    refuses_to_use(api, kept, 412, "--secrets-key")
    api.call("PUT", f"{SECRETS}/{given_again}", {"value": "2"})
    assert states() == ["key_missing", "ready"]

    server.stop()
    (tmp_path / "short").write_text("password\n")
    serve = ["serve", "--listen", "127.0.0.1:0", *server.options, "--secrets-key"]
    assert "No such file" in client_of(server).fails(*serve, tmp_path / "absent")
    assert "openssl rand" in client_of(server).fails(*serve, tmp_path / "short")
    server.options += ["--secrets-key", tmp_path / "moved"]
    server.start()
    assert states() == ["ready", "key_missing"]


def test_the_command_line_takes_no_value_as_an_argument(server):
    berth, name = client_of(server), unique("token")
    for words in ([name, "hunter2"], [f"{name}=hunter2"], [name, "--from-env", "hunter2"]):
        assert "hunter2" not in berth.fails("secret", "create", *words)
    assert "UTF-8" in berth.fails("secret", "create", name, input="hunter2".encode("utf-16"))
    assert "1 to 16384 bytes" in berth.fails("secret", "create", name)
    assert "not found" in berth.fails("secret", "rotate", name, input=b"1")

    secret_id = berth("secret", "create", name, "--metadata", "team=a", input=b"1")
    [row] = [line.split() for line in berth("secret", "ls").splitlines() if name in line]
    assert row[:4] + row[-1:] == [name, secret_id, "1", "ready", "team=a"]
    berth("secret", "rm", name)
    assert name not in berth("secret", "ls", "-q")


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_terminal_does_not_show_the_value_and_is_left_as_it_was(server, is_interrupted):
    name, (keyboard, terminal) = unique("token"), pty.openpty()
    before = termios.tcgetattr(terminal)
    process = client_of(server).start("secret", "create", name, stdin=terminal)
    assert process.stderr.read(7) == b"Value: "
    if is_interrupted:
        process.send_signal(signal.SIGINT)
    else:
        os.write(keyboard, b"hunter2\n")
    assert finish(process).returncode == (130 if is_interrupted else 0)
    os.write(terminal, b"end")
    assert os.read(keyboard, 100) == b"end" and termios.tcgetattr(terminal) == before
    assert server.api.request("GET", f"{SECRETS}/{name}").status == (404 if is_interrupted else 200)
    os.close(keyboard)
    os.close(terminal)
