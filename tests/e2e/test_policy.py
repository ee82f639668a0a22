"""Which policy and which secrets a sandbox has, all through its life. The containment tests try to get past them."""

import concurrent.futures
import json
import os
import signal
import threading

import pytest

from support import policies
from support.api import Sandbox
from support.cli import client_of
from support.egress import DENY_ALL, SECRETS, allowing, egress_log, reachable, status_of, store_secret, unique
from support.network import OTHER
from support.policies import set_policy
from support.server import wait_until
from support.web import Reply

HOSTS = ONE, TWO, API = "one.policy.test", "two.policy.test", "api.policy.test"


@pytest.fixture(scope="module", autouse=True)
def hosts(network):
    for host in HOSTS:
        network.serve(host, lambda _: Reply(b"hello"))


@pytest.fixture
def token_sent(records):
    """What the API's host gets as Authorization from a sandbox, or None if the gateway refuses the request."""

    def ask(sandbox):
        path = f"/{unique('probe')}"
        status = status_of(sandbox, f"https://{API}{path}")
        arrived = [request.header("authorization") for request in records.requests if request.path == path]
        assert (status, len(arrived)) in [(200, 1), (403, 0)]
        return arrived[0] if arrived else None

    return ask


def fork(sandbox, **fields):
    return Sandbox(sandbox.api, sandbox.act("fork", **fields)["results"][0]["sandbox_id"])


def network_condition(sandbox):
    return next(item["status"] for item in sandbox.get()["conditions"] if item["condition_type"] == "network_ready")


def test_the_current_policy_and_secret_hold_after_every_change_of_state(online_api, token_sent):
    name = store_secret(online_api, "0")
    sandbox = online_api.create(network_policy=allowing(API, secret=name))
    assert token_sent(sandbox) == "Bearer 0" and network_condition(sandbox) == "true"
    sandbox.act("checkpoint", name="start")
    ways = [("pause", "wake", {}), ("suspend", "wake", {}), ("wake", "rollback", {"snapshot_name": "start"})]
    for round, (leave, come_back, fields) in enumerate(ways, 1):
        policy = allowing(API, HOSTS[round % 2], secret=name)
        sandbox.act(leave)
        state = sandbox.get()["state"]
        set_policy(sandbox, policy)
        online_api.call("PUT", f"{SECRETS}/{name}", {"value": str(round)})
        assert sandbox.get()["state"] == state and network_condition(sandbox) == str(state == "running").lower()
        sandbox.act(come_back, **fields)
        assert reachable(sandbox, ONE, TWO) == [HOSTS[round % 2]] and token_sent(sandbox) == f"Bearer {round}"
        assert sandbox.get()["network_policy"] == policy

    sandbox.act("kill")
    set_policy(sandbox, allowing(ONE))
    sandbox.act("start")
    assert reachable(sandbox, ONE, TWO) == [ONE]
    stats = online_api.call("GET", f"{sandbox.path}/stats")
    assert stats["net_gateway_reachable"] and stats["tcp_total_connections"] >= 1 and stats["bytes_forwarded"] > 0


def test_a_fork_inherits_secrets_and_a_snapshot_does_not(online_api, token_sent):
    name = store_secret(online_api, "first")
    parent = online_api.create(network_policy=DENY_ALL)
    set_policy(parent, allowing(API, ONE, secret=name))
    heir, confined = fork(parent), fork(parent, network_policy=allowing(TWO))
    assert token_sent(heir) == "Bearer first" and reachable(confined, *HOSTS) == [TWO]

    online_api.request("DELETE", f"{SECRETS}/{name}")
    assert token_sent(heir) is None and reachable(heir, ONE, TWO) == [ONE]
    parent.api.request("POST", f"{parent.path}:fork", {"network_policy": allowing(API, secret=name)}).refusal(400, name)
    online_api.call("POST", SECRETS, {"name": name, "value": "second"})
    assert token_sent(parent) == "Bearer second"

    parent.act("suspend")
    set_policy(parent, allowing(API, TWO, secret=name))
    snapshot = parent.act("checkpoint")["snapshot_id"]
    stranger = online_api.create(template=snapshot)
    assert stranger.get()["network_policy"] == allowing(API, TWO)
    assert token_sent(stranger) == "" and reachable(stranger, ONE, TWO) == [TWO]
    online_api.call("DELETE", f"/v1/snapshots/{snapshot}")


def test_rotations_that_race_with_creates_leave_none_behind(online_api, token_sent):
    name, created = store_secret(online_api, "0"), threading.Event()

    def rotate():
        version = 0
        while not created.is_set():
            online_api.call("PUT", f"{SECRETS}/{name}", {"value": str(version := version + 1)})
        return version

    with concurrent.futures.ThreadPoolExecutor() as pool:
        last = pool.submit(rotate)
        try:
            parent = online_api.create(network_policy=allowing(API, secret=name))
            child = fork(parent)
        finally:
            created.set()
        assert [token_sent(parent), token_sent(child)] == [f"Bearer {last.result()}"] * 2


def test_a_change_does_not_wait_for_an_operation_which_then_does_not_undo_it(online_api):
    sandbox = online_api.create(network_policy=allowing(ONE))
    sandbox.write("upload", b"")

    # A pause waits for a request that is under way, such as this one.
    upload = online_api.connect()
    headers = {"Authorization": f"Bearer {online_api.key}", "Content-Length": "2"}
    upload.request("PUT", sandbox.file_url("upload", append="true"), b"1", headers)
    wait_until(lambda: sandbox.read("upload") == b"1")

    with concurrent.futures.ThreadPoolExecutor() as pool:
        pausing = pool.submit(sandbox.act, "pause")
        wait_until(lambda: sandbox.get()["state"] == "pausing")
        handle = online_api.call("PATCH", sandbox.path, {"network_policy": {"mode": "set", "policy": allowing(TWO)}})
        assert handle["operation"]["state"] == "succeeded" and sandbox.get()["state"] == "pausing"
        upload.close()
        pausing.result()
    assert sandbox.get()["network_policy"] == allowing(TWO)
    sandbox.act("wake")
    assert reachable(sandbox, ONE, TWO) == [TWO]


def test_a_refused_or_repeated_change_changes_nothing(online_api):
    sandbox = online_api.create()
    online_api.request("GET", f"{sandbox.path}/network-policy").refusal(404, "default")
    first, key = {"network_policy": allowing(ONE)}, {"Idempotency-Key": unique("key")}
    handle = online_api.call("PATCH", sandbox.path, first, key)
    online_api.operate("PATCH", sandbox.path, {"network_policy": allowing(TWO), "metadata": {"a": "b"}})
    assert online_api.call("PATCH", sandbox.path, first, key) == handle

    for body, status, saying in [
        ({"network_policy": allowing(API, secret="absent")}, 400, '"absent" not found'),
        ({"network_policy": allowing("https://a.test/")}, 400, "egress.allow[0]"),
        ({"network_policy": {"mode": "set"}}, 400, "with a policy"),
        ({"network_policy": []}, 422, "object"),
        ({**first, "metadata": {"nested": {}}}, 422, "metadata"),
        ({**first, "resources": {"memory_mib": 512}}, 409, "stop it first"),
    ]:
        online_api.request("PATCH", sandbox.path, body).refusal(status, saying)
    assert online_api.call("GET", f"{sandbox.path}/network-policy") == allowing(TWO)
    assert sandbox.get()["metadata"] == {"a": "b"} and reachable(sandbox, ONE, TWO) == [TWO]


def test_a_new_server_applies_the_records_its_default_and_the_templates_policy(start_server, network, token_sent):
    server = start_server(variables=network.settings)
    api, name = server.api, store_secret(server.api, "first")
    plain, confined = api.create(), api.create()
    assert reachable(plain, ONE) == [ONE]

    set_policy(confined, allowing(API, secret=name))
    killed = server.pid
    os.kill(killed, signal.SIGKILL)
    wait_until(lambda: server.pid != killed and api.request("GET", "/readyz").status == 200)
    api.call("PUT", f"{SECRETS}/{name}", {"value": "second"})
    assert reachable(confined, ONE) == [] and token_sent(confined) == "Bearer second"

    # As if it had died between storing a change and telling the gateway.
    server.stop()
    server.execute(f"UPDATE sandboxes SET network_policy = '{json.dumps(allowing(ONE))}' WHERE id = '{confined.id}'")
    server.options += ["--egress-default", "deny"]
    server.start()
    assert reachable(confined, ONE, API) == [ONE] and reachable(plain, ONE) == []
    assert json.loads(client_of(server)("policy", "show", plain.id)) == DENY_ALL

    inherited = json.dumps(allowing(TWO))
    server.execute(f"UPDATE releases SET config = json_set(config, '$.network_policy', json('{inherited}'))")
    api.call("PUT", "/v1/pools/base", {"replicas": 1})
    wait_until(lambda: api.call("GET", "/v1/pools/base")["ready"] == 1)
    warm = {path.name for path in server.data_dir.glob("state/machines/*")}
    pooled = api.create()
    api.call("DELETE", "/v1/pools/base")
    assert server.query("SELECT machine FROM sandboxes WHERE id = ?", pooled.id)[0][0] in warm
    assert reachable(pooled, ONE, TWO) == [TWO]
    set_policy(pooled, allowing(ONE))
    client_of(server)("policy", "reset", pooled.id)
    assert reachable(pooled, ONE, TWO) == [TWO]


def test_a_value_is_the_same_from_wherever_the_command_line_reads_it(online, online_api, records, tmp_path):
    berth = client_of(online).with_variables(TOKEN="s3 cr=t")
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3 cr=t\r\n")
    piped, saved, exported = (unique("token") for _ in range(3))
    berth("secret", "create", piped, input=b"old")
    berth("secret", "rotate", piped, input=b"s3 cr=t\n")
    berth("secret", "create", saved, "--from-file", tmp_path / "token")
    berth("secret", "create", exported, "--from-env", "TOKEN")
    uses = [f"{piped}@{API}", f"{saved}@{API}/v1,header=X-Key", f"{exported}@{API}:443,header=X-Git,basic=git"]
    assert berth("run", *(f"--secret={use}" for use in uses), "curl", "-sS", f"https://{API}/v1/a") == "hello"
    sent = [records.requests[-1].header(name) for name in ("authorization", "x-key", "x-git")]
    assert sent == ["Bearer s3 cr=t", "s3 cr=t", "Basic Z2l0OnMzIGNyPXQ="]


def test_the_command_line_makes_shows_and_changes_policies(online, online_api, tmp_path):
    berth = client_of(online)
    sandbox = berth("create", "--allow", ONE.upper(), "--allow", "a.test:22,5432,*.b.test")
    rules = [{"domain": ONE}, {"domain": "a.test", "ports": [22, 5432]}, {"wildcard_domain": "*.b.test"}]

    def egress(of=sandbox):
        return json.loads(berth("policy", "show", of))["egress"]

    assert egress() == {"default_action": "deny", "allow": rules}
    (tmp_path / "saved").write_text(berth("policy", "show", sandbox), encoding="utf-8-sig", newline="\r\n")
    berth("policy", "add", sandbox, "--deny", "c.b.test", "--allow", ONE)
    assert egress() == {"default_action": "deny", "allow": rules, "deny": [{"domain": "c.b.test"}]}
    berth("policy", "set", sandbox, "--deny", ONE)
    assert egress() == {"default_action": "allow", "deny": [{"domain": ONE}]}
    berth("policy", "set", sandbox, "--default-action", "deny")
    assert egress() == {"default_action": "deny"}
    child = berth("fork", sandbox, "--policy", tmp_path / "saved", "--allow", TWO)
    assert egress(child) == {"default_action": "deny", "allow": [*rules, {"domain": TWO}]}

    (tmp_path / "misspelled").write_text('{"egress": {"default_action": "deny", "alow": []}}')
    for words, saying in [
        (["--allow", f"https://{ONE}/"], ONE),
        (["--allow", ""], "expected a host"),
        (["--policy", ""], "needs a file"),
        (["--policy", tmp_path / "absent"], "No such file"),
        (["--policy", tmp_path / "misspelled"], "alow"),
        (["--secret", "hunter2"], "NAME@HOST"),
        (["--secret", f"absent@{API}"], "not found"),
        (["--secret", "a@203.0.113.10"], "by its name"),
        (["--default-action", "block"], "allow|deny"),
        ([], "give a rule"),
    ]:
        assert saying in berth.fails("policy", "set", sandbox, *words)
    assert egress() == {"default_action": "deny"}


def test_a_range_that_the_operator_denies_is_closed_to_every_policy(start_server, network, records):
    network.serve("denied.policy.test", lambda _: Reply(b"hello"), address=OTHER)
    server = start_server("--egress-deny-range", OTHER, variables=network.settings)
    sandbox = server.api.create(network_policy=policies.policy(OTHER, default="allow"))
    assert reachable(sandbox, ONE, OTHER, "denied.policy.test") == [ONE]
    assert OTHER not in {packet.destination for packet in network.settle().packets}
    wait_until(lambda: "platform.denied_range" in {entry.get("rule") for entry in egress_log(sandbox)})
