"""E2B's network settings and secrets, against the test hosts, and what guards the interpreter's port."""

import base64
import json
import shlex

import pytest
from e2b import ALL_TRAFFIC, Sandbox, SandboxException, Secret

from support import api as native
from support import sites
from support.e2b import pointed_at
from support.network import CDN, OTHER
from support.ports import host_of

INTERPRETER = 49999
MIRROR = """
import http.server, json, os
class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.headers.items()).encode())
    do_POST = do_GET
server = http.server.HTTPServer(("127.0.0.1", 49999), Mirror)
os.fork() or server.serve_forever()
"""


@pytest.fixture(autouse=True)
def clients(online, online_api, network):
    for name in ("api.shop.test", "img.shop.test", "a.eu.shop.test"):
        network.serve(name, sites.echo)
    network.serve("other.test", sites.echo, address=OTHER)
    with pointed_at(online):
        yield


def statuses(sandbox, *hosts):
    urls = " ".join(f"-o /dev/null http://{host}/" for host in hosts)
    return sandbox.commands.run(f"curl -s -w '%{{http_code}} ' {urls} || true").stdout.split()


def setting(headers):
    return [{"transform": {"headers": headers}}]


def test_allow_beats_deny_and_an_update_replaces_all_rules(records):
    hosts = ("api.shop.test", "other.test", OTHER)
    sandbox = Sandbox.create(network={"allow_out": ["*.shop.test"], "deny_out": [ALL_TRAFFIC]})
    assert statuses(sandbox, *hosts) == ["200", "000", "403"] and not records.holding("other.test")
    described = sandbox.get_info().network
    assert (described["allow_out"], described["deny_out"]) == (["*.shop.test"], [ALL_TRAFFIC])

    sandbox.update_network({"allow_out": [OTHER], "deny_out": [CDN, OTHER]})
    assert [status == "200" for status in statuses(sandbox, *hosts[:2])] == [False, True]
    sandbox.update_network({})
    assert statuses(sandbox, *hosts[:2]) == ["200", "200"]


def test_a_sandbox_without_internet_access_reaches_nothing(records):
    sandbox = Sandbox.create(allow_internet_access=False)
    assert statuses(sandbox, "api.shop.test", CDN) == ["000", "403"] and not records.requests + records.queries
    assert sandbox.get_info().allow_internet_access is False


def test_the_most_specific_rule_sets_its_headers_and_fills_in_secrets(records):
    secret = Secret.create("Shop-Key", "first-secret-value", {"team": "red"})
    rules = {
        "*.shop.test": setting({"X-Rule": "wide", "X-Wide": "yes"}),
        "*.eu.shop.test": setting({"X-Rule": "narrow"}),
        "api.shop.test": setting({"Authorization": f"Bearer {Secret.fill(secret)};v=1"}),
    }
    sandbox = Sandbox.create(network={"rules": {**rules, "other.test": []}})
    assert sandbox.get_info().network["rules"] == rules

    urls = " ".join(f"https://{name}.shop.test" for name in ("api", "img", "a.eu"))
    assert "secret-value" not in sandbox.commands.run(f"curl -sSf -H 'Authorization: own' {urls}").stdout
    assert [
        [request.header(name) for name in ("authorization", "x-rule", "x-wide")] for request in records.requests
    ] == [
        ["Bearer first-secret-value;v=1", "", ""],
        ["own", "wide", "yes"],
        ["own", "narrow", ""],
    ]

    updated = Secret.update(secret.secret_id, "second-secret-value")
    sandbox.commands.run("curl -sSf https://api.shop.test")
    assert records.requests[-1].header("authorization") == "Bearer second-secret-value;v=1"
    assert (updated.name, updated.version, updated.metadata) == ("shop-key", 2, {"team": "red"})
    assert updated in Secret.list().next_items() and Secret.exists("shop-key")
    assert Secret.destroy("shop-key") and not Secret.destroy(secret.secret_id)


@pytest.mark.parametrize(
    ("network_settings", "saying"),
    [
        ({"allow_out": ["api.shop.test"]}, "400.*ALL_TRAFFIC"),
        ({"deny_out": ["203.0.113.0/99"]}, r"400.*denyOut\[0\]"),
        ({"rules": {"a.test": setting({"A": Secret.fill("missing")})}}, "400.*missing"),
        ({"rules": {"a.test": setting({"A": Secret.fill("a") + Secret.fill("b")})}}, "more than one secret"),
        ({"rules": {"*.test": setting({"A": "b"}), "a.test": []}}, "must set a header"),
        ({"egress_proxy": {"address": "proxy.test:1080"}}, "501.*the SOCKS"),
        ({"dns_servers": [OTHER]}, "501.*DNS servers"),
    ],
)
def test_settings_that_cannot_be_kept_are_refused(network_settings, saying):
    with pytest.raises(SandboxException, match=saying):
        Sandbox.create(network=network_settings)


@pytest.mark.parametrize("is_public", [True, False])
def test_the_interpreter_s_port_runs_code_only_for_the_access_token(online_api, is_public):
    sandbox = Sandbox.create(envs={"A": "b"}, network={"allow_public_traffic": is_public})
    sandbox.commands.run(f"python3 -c {shlex.quote(MIRROR)} >/dev/null 2>&1")
    own = native.Sandbox(online_api, f"sbx_{sandbox.sandbox_id}")
    token, traffic = {"X-Access-Token": sandbox._envd_access_token}, sandbox.traffic_access_token
    by_headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": str(INTERPRETER)}
    assert (traffic is None) == is_public

    def send(method, path, *headers):
        merged = {name: value for each in headers for name, value in each.items()}
        return online_api.request(method, path, headers={"Authorization": None, **merged})

    for route in (by_headers, {"Host": host_of(own, INTERPRETER)}):
        admitted = {"E2B-Traffic-Access-Token": traffic}
        seen = send("POST", "/execute", route, token, {"Berth-Sandbox-Env": "forged"}).json()
        (env,) = [json.loads(base64.b64decode(value)) for name, value in seen if name == "Berth-Sandbox-Env"]
        assert (env["A"], env["E2B_SANDBOX_ID"]) == ("b", sandbox.sandbox_id)
        assert sandbox._envd_access_token not in str(seen)
        assert send("POST", "/execute", route, admitted).status == 401
        assert send("POST", "/contexts/%2e%2e%2fexecute%3f/restart", route, admitted).status == 404
        for path in ("/contexts", "/health"):
            assert send("GET", path, route, admitted).status == 200
            assert send("GET", path, route).status == (200 if is_public else 403)

    envd = {"Host": host_of(own, 49983)}
    assert [send("GET", "/files?path=/etc/hostname", envd, more).status for more in (token, {})] == [200, 401]
    assert send("GET", "/v2/sandboxes", envd, {"X-API-Key": online_api.key}).status == 404
