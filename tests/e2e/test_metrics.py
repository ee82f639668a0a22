"""What an operator watches: the metrics, as Prometheus reads them, and the log."""

import json
import re
import subprocess
import urllib.parse
import uuid

import pytest
from e2b import Sandbox as E2bSandbox

from support import e2b
from support.api import Api, Sandbox, read_until
from support.cli import client_of
from support.policies import Secret, credential, policy
from support.server import KEY, wait_until

PROMTOOL = e2b.CLIENTS / "promtool/promtool"
MIB = 1 << 20


@pytest.fixture(scope="module")
def watched(new_server):
    server = new_server("--log-format", "json", "--log-level", "debug", "--metrics-listen", "127.0.0.1:0")
    yield server
    server.remove()


@pytest.fixture(scope="module")
def secret(watched):
    return Secret(watched.api)


@pytest.fixture(scope="module")
def guest(watched, secret):
    rules = policy("api.test", credentials=[credential("api.test", secret)])
    return watched.api.create(network_policy=rules, env={"PASSWORD": "hidden-in-a-create"})


def lines(server, **wanted):
    """Every line has to be JSON."""
    parsed = [json.loads(line) for line in server.log.read_text().splitlines()]
    return [line for line in parsed if wanted.items() <= line.items()]


def scrape(server):
    response = server.api.request("GET", "/metrics")
    assert response.status == 200, response.body
    return response.body.decode()


def value(server, name, **labels):
    """The sum of the series that have these labels."""
    series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", scrape(server), re.MULTILINE)
    return sum(float(number) for has, number in series if all(f'{k}="{v}"' in has for k, v in labels.items()))


def stages(server, action):
    counted = rf'^berth_operation_stage_duration_seconds_count\{{action="{action}",stage="(\w+)"\}} [1-9]'
    return set(re.findall(counted, scrape(server), re.MULTILINE))


def test_operations_are_counted_and_timed_by_stage(watched, guest):
    (child,) = guest.act("fork", count=1)["results"]
    child = Sandbox(watched.api, child["sandbox_id"])
    child.act("suspend")
    assert [value(watched, "berth_sandboxes", state=state) for state in ("running", "suspended", "paused")] == [1, 1, 0]
    child.act("wake")
    child.delete()
    wait_until(lambda: value(watched, "berth_operations_total", action="delete", result="succeeded") == 1)

    start = {"load", "admission", "disk", "vmm", "gateway", "restore", "greeting", "commit"}
    assert stages(watched, "create") == stages(watched, "wake") == start
    assert stages(watched, "suspend") == {"drain", "freeze", "capture", "flatten", "store", "commit"}
    assert stages(watched, "fork") == {"freeze", "capture", "greeting", "flatten", "children", "commit"}
    whole = value(watched, "berth_operation_duration_seconds_sum", action="wake")
    assert 0.7 * whole < value(watched, "berth_operation_stage_duration_seconds_sum", action="wake") <= whole


def test_a_failed_operation_is_counted_and_not_timed(watched):
    started = value(watched, "berth_operation_duration_seconds_count", action="update")
    sandbox = watched.api.create()
    failed = watched.api.wait(watched.api.call("PATCH", sandbox.path, {"resources": {"memory_mib": 768}}))
    assert failed["state"] == "failed"
    wait_until(lambda: value(watched, "berth_operations_total", action="update", result="failed") == 1)
    assert value(watched, "berth_operation_duration_seconds_count", action="update") == started
    sandbox.delete()


def test_pool_hits_and_misses_are_told_apart(watched, guest):
    misses = value(watched, "berth_pool_claims_total", result="miss")
    assert misses > 0 and value(watched, "berth_pool_claims_total", result="hit") == 0
    watched.api.call("PUT", "/v1/pools/base", {"replicas": 1})
    wait_until(lambda: watched.api.call("GET", "/v1/pools/base")["ready"] == 1)
    warm = watched.api.create()
    watched.api.request("DELETE", "/v1/pools/base")
    warm.delete()
    assert [value(watched, "berth_pool_claims_total", result=result) for result in ("hit", "miss")] == [1, misses]


def test_denials_memory_and_streams_follow_what_a_guest_does(watched, guest):
    assert value(watched, "berth_egress_denials_total") == 0
    assert guest.run("getent", "hosts", "denied.test").exit["exit_code"] != 0
    wait_until(lambda: value(watched, "berth_egress_denials_total", type="lookup") > 0)

    assert value(watched, "berth_guest_memory_granted_bytes") == guest.get()["resources"]["memory_mib"] * MIB
    before = value(watched, "berth_guest_memory_private_bytes")
    with guest.stream("sh", "-c", "head -c 48M /dev/zero >/dev/shm/filled; echo full; sleep 600") as frames:
        read_until(frames, b"full")
        assert value(watched, "berth_guest_memory_private_bytes") > before + 32 * MIB
        assert value(watched, "berth_streams_open") == 1
    wait_until(lambda: value(watched, "berth_streams_open") == 0)
    assert value(watched, "process_resident_memory_bytes") > MIB and value(watched, "process_cpu_seconds_total") > 0


def test_what_clients_ask_for_makes_no_new_series(watched):
    def ask():
        for path in ("/", "/v1/sandboxes/sbx_", "/sandboxes/"):
            assert watched.api.request("GET", path + uuid.uuid4().hex, headers={"X-API-Key": KEY}).status == 404

    def missing():
        return value(watched, "berth_http_requests_total", route="/sandboxes/{sandbox}", api="e2b", status="4xx")

    ask()
    wait_until(lambda: missing() == 1)
    before = scrape(watched).count("\n")
    for _ in range(10):
        ask()
    wait_until(lambda: missing() == 11)
    assert scrape(watched).count("\n") == before
    assert value(watched, "berth_http_request_duration_seconds_bucket", route="/sandboxes/{sandbox}", le="+Inf") == 11


def test_metrics_take_the_operators_key_or_their_own_listener(watched):
    watched.api.request("GET", "/metrics", headers={"Authorization": None}).refusal(401)
    tenants_key = client_of(watched)("key", "create", "--tenant", "others")
    Api(watched.api.url, tenants_key).request("GET", "/metrics").refusal(403, "operator")

    keyless = Api(re.search(r"serving metrics at (\S+)/metrics", watched.log.read_text())[1], KEY)
    assert b"berth_sandboxes{" in keyless.request("GET", "/metrics", headers={"Authorization": None}).body
    assert keyless.request("GET", "/v1/sandboxes").status == 404


def test_an_operations_lines_name_its_sandbox_and_the_request_that_asked_for_it(watched):
    handle = watched.api.call("POST", "/v1/sandboxes", {"template": "base"}, {"X-Request-Id": "mine-1"})
    (operation,) = wait_until(lambda: lines(watched, message="operation", operation_id=handle["operation_id"]))
    (request,) = wait_until(lambda: lines(watched, message="request", request_id="mine-1"))
    assert (request["method"], request["route"], request["status"]) == ("POST", "/v1/sandboxes", 202)
    assert (operation["request_id"], operation["result"]) == ("mine-1", "succeeded") and "greeting_ms" in operation
    assert [line["sandbox_id"] for line in lines(watched, request_id="mine-1")] == [handle["sandbox_id"]] * 3

    target = f"/sandboxes/{handle['sandbox_id'].removeprefix('sbx_')}"
    theirs = watched.api.request("DELETE", target, headers={"X-API-Key": KEY}).headers["X-Request-Id"]
    (request,) = wait_until(lambda: lines(watched, message="request", request_id=theirs))
    assert (request["api"], request["sandbox_id"]) == ("e2b", handle["sandbox_id"])
    wait_until(lambda: lines(watched, request_id=theirs, action="delete"))


def test_the_log_and_the_metrics_hold_no_secret(watched, guest, secret):
    api, hidden = watched.api, [KEY, secret.value, "hidden-in"]
    secret.rotate()
    session = guest.command("echo", "hidden-in-an-argument", env={"TOKEN": "hidden-in-a-command"})
    with api.attach(session) as frames:
        read_until(frames, b"hidden-in-an-argument")
    token = session["attach"]["token"]
    guest.write("hidden-in-a-name", b"hidden-in-a-file")
    api.request("GET", f"{session['attach']['events_url']}?token={token}", headers={"Authorization": None})
    api.request("GET", "/v1/info", headers={"Authorization": "Bearer hidden-in-a-wrong-key"})
    for place in ("/v1/sandboxes", "/sandboxes"):
        api.request("GET", f"{place}/{KEY}")
    api.request("GET", "/hidden-in-a-path?key=hidden-in-a-query")
    api.request("POST", "/v1/credential-references", b'{"value": hidden-in-bad-json}', {"Content-Type": "text/plain"})
    api.request("GET", "/hidden-in-a-port", headers={"Host": f"8000-{guest.id[4:]}.sb.localhost"})
    with e2b.pointed_at(watched):
        connected = E2bSandbox.connect(guest.id.removeprefix("sbx_"))
        connected.commands.run("true", envs={"TOKEN": "hidden-in-e2b"})
        signed = urllib.parse.urlsplit(connected.download_url("hidden-in-a-name"))
    assert api.request("GET", f"{signed.path}?{signed.query}", headers={"Authorization": None}).status == 200
    signature = re.search(r"signature=v1_([^&]+)", signed.query)[1]
    hidden += [secret.value, token, connected._envd_access_token, signature, urllib.parse.unquote(signature)]

    wait_until(lambda: lines(watched, api="e2b", route="/files", sandbox_id=guest.id))
    assert lines(watched, api="port", sandbox_id=guest.id) and lines(watched, route="unknown", status=404)
    assert lines(watched, route="/v1/sessions/{session_id}/events", status=200, sandbox_id=guest.id)
    everything = watched.log.read_text() + scrape(watched)
    assert [each for each in hidden if each in everything] == []


def test_promtool_finds_no_fault_and_the_manual_names_every_metric(watched, guest, pytestconfig):
    text = scrape(watched)
    checked = subprocess.run([PROMTOOL, "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    manual = (pytestconfig.rootpath / "docs/monitoring.md").read_text()
    documented = set(re.findall(r"^\| `((?:berth|process)_\w+)`", manual, re.MULTILINE))
    assert documented == set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))


def test_by_default_the_log_is_text_and_leaves_out_probes(server):
    server.api.request("GET", "/healthz", headers={"X-Request-Id": "a-probe"})
    server.api.request("GET", "/v1/info", headers={"X-Request-Id": "a-call"})
    line = r"Z info request_id=a-call: request api=native method=GET route=/v1/info status=200 duration_ms=\d+\n"
    wait_until(lambda: re.search(line, server.log.read_text()))
    assert "a-probe" not in server.log.read_text()
