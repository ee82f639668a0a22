"""Sandboxes, operations, templates and stats, and the conventions that all routes share."""

import concurrent.futures
import contextlib
import datetime
import itertools
import time

import pytest

from support.api import Sandbox, read_events

EVENTS = {"Accept": "text/event-stream"}
MIB = 1024 * 1024


def seconds(rfc_3339):
    return datetime.datetime.fromisoformat(rfc_3339).timestamp()


def listed(api, query):
    return [sandbox["id"] for sandbox in api.list_all(f"/v1/sandboxes?{query}")]


@pytest.mark.firecracker
def test_a_sandbox_is_made_and_deleted_by_operations_that_outlive_it(api):
    before = time.time()
    metadata = {"text": "<b>żółć</b> %s '; --", "number": -(2**63), "flag": True}
    handle = api.call("POST", "/v1/sandboxes", {"template": "base", "name": "a name\n", "metadata": metadata})
    sandbox, create = Sandbox(api, handle["sandbox_id"]), api.wait(handle)
    assert (
        create.items()
        >= {
            "kind": "create_sandbox",
            "state": "succeeded",
            "target_type": "sandbox",
            "target_id": sandbox.id,
            "terminal_error": None,
        }.items()
    )
    times = [seconds(create[f"{step}_at"]) for step in ("created", "started", "completed")]
    assert before - 0.01 <= times[0] <= times[1] <= times[2] <= time.time()

    record = sandbox.get()
    assert (
        record.items()
        >= {
            "id": sandbox.id,
            "name": "a name\n",
            "state": "running",
            "template": "base:latest",
            "metadata": metadata,
            "failure_code": None,
        }.items()
    )
    assert record["conditions"][0].items() >= {"condition_type": "ready", "status": "true"}.items()

    delete = api.wait(api.call("DELETE", sandbox.path))
    assert (delete["kind"], delete["result"]["state"]) == ("delete_sandbox", "deleted")
    api.request("GET", sandbox.path).refusal(404, sandbox.id)
    sandbox.post("commands", command=["true"]).refusal(404, sandbox.id)
    assert [api.call("GET", f"/v1/operations/{operation['id']}") for operation in (create, delete)] == [create, delete]


def test_an_operations_events_come_as_a_page_or_as_a_stream(api):
    url = f"/v1/operations/{api.call('POST', '/v1/sandboxes', {'template': 'base'})['operation_id']}/events"
    with api.open("GET", url, headers=EVENTS) as response:
        events = list(read_events(response))
    assert [event["event_type"] for event in events] == [
        "operation.created",
        "operation.claimed",
        "operation.completed",
    ]
    assert api.list_all(f"{url}?limit=2") == events
    with api.open("GET", url, headers={**EVENTS, "Last-Event-ID": "2"}) as response:
        assert list(read_events(response)) == events[2:]


def test_sandboxes_are_paged_newest_first_and_filtered(api):
    made = [api.create(metadata={"set": "a=b", "n": n, "odd": n % 2 == 1}) for n in range(3)]
    newest_first = [sandbox.id for sandbox in reversed(made)]
    assert listed(api, "metadata=set%3Da%3Db&limit=1") == listed(api, "metadata=set=a=b&state=running") == newest_first
    assert listed(api, "metadata=odd=false&metadata=n=2") == [made[2].id]
    assert listed(api, "metadata=set=other") == listed(api, "state=failed") == []

    first = api.call("GET", "/v1/sandboxes?limit=1")
    assert [sandbox["id"] for sandbox in first["data"]] == [made[2].id]
    made[2].delete()
    assert api.call("GET", f"/v1/sandboxes?limit=1&cursor={first['next_cursor']}")["data"][0]["id"] == made[1].id
    assert api.call("GET", "/v1/sandboxes?limit=0") == api.call("GET", "/v1/sandboxes?limit=65535")


def test_a_create_that_is_retried_makes_one_sandbox(api):
    key, before = {"Idempotency-Key": "create once"}, api.sandbox_ids()
    body = {"template": "base", "name": "once"}
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        handles = list(pool.map(lambda _: api.call("POST", "/v1/sandboxes", body, key), range(8)))
    respelled = b'{ "name": "\\u006fnce", "template": "base" }'
    handles.append(api.call("POST", "/v1/sandboxes", respelled, {**key, "Content-Type": "application/json"}))
    [(sandbox_id, _)] = {(handle["sandbox_id"], handle["operation_id"]) for handle in handles}
    assert (
        api.request("POST", "/v1/sandboxes", {"template": "base"}, key).refusal(409)["code"] == "idempotency_conflict"
    )
    assert api.sandbox_ids() - before == {sandbox_id}

    delete = api.wait(api.call("DELETE", f"/v1/sandboxes/{sandbox_id}", headers=key))
    assert api.call("DELETE", f"/v1/sandboxes/{sandbox_id}", headers=key)["operation_id"] == delete["id"]
    assert api.call("POST", "/v1/sandboxes", body, key)["sandbox_id"] == sandbox_id
    assert api.sandbox_ids() == before


def test_a_command_that_is_retried_runs_once(shared, directory):
    headers = {"Idempotency-Key": "run once", **EVENTS}
    for _ in range(2):
        assert b'"exit_code":0' in shared.post("commands", headers, command=["mktemp", "-p", directory]).body
    shared.post("commands", headers, command=["true"]).refusal(409)
    assert len(shared.files("list", path=directory)["entries"]) == 1


def test_a_refused_request_does_not_use_up_its_key(shared):
    key = {"Idempotency-Key": "second try"}
    shared.post("commands", key, command=[]).refusal(400)
    assert shared.post("commands", key, command=["true"]).status == 201


def test_an_error_has_every_key_and_names_its_request(api):
    response = api.request("GET", "/v1/sandboxes/sbx_missing")
    assert response.headers["Content-Type"] == "application/json"
    assert response.json() == {
        "code": "not_found",
        "message": "sandbox sbx_missing not found",
        "request_id": response.headers["X-Request-Id"],
        "retryable": False,
        "details": [],
    }


def test_an_error_of_the_data_plane_is_nested(api):
    error = api.request("GET", "/v1/sessions/proc_missing/events").json()["error"]
    assert (error["code"], error["retryable"], sorted(error)) == (
        "unauthorized",
        False,
        ["code", "message", "retryable"],
    )


def test_a_request_id_is_the_callers_if_that_is_plain_and_otherwise_new(api):
    def request_id(headers):
        return api.request("GET", "/v1/info", headers=headers).headers["X-Request-Id"]

    assert request_id({"X-Request-Id": "a.b:c-1_"}) == request_id({"X-Correlation-Id": "a.b:c-1_"}) == "a.b:c-1_"
    assert request_id({"X-Request-Id": "x" * 128}) == "x" * 128
    made = {request_id({"X-Request-Id": given}) for given in (None, "", "<script>", "x" * 129)}
    assert [name[:4] for name in made] == ["req_"] * 4


def test_a_wrong_route_or_method_is_explained(api):
    api.request("GET", "/v9/sandboxes").refusal(404, "/openapi.json")
    response = api.request("PUT", "/v1/sandboxes")
    response.refusal(405)
    assert {"GET", "POST"} <= set(response.headers["Allow"].split(", "))


def test_the_routes_are_also_below_api(api):
    assert api.call("GET", "/api/v1/templates") == api.call("GET", "/v1/templates")


def test_one_connection_serves_many_requests_and_streams(api, shared):
    headers = {"Authorization": f"Bearer {api.key}", "Content-Type": "application/json", **EVENTS}
    requests = [
        ("HEAD", "/healthz", None),
        ("POST", f"{shared.path}/commands", '{"command": ["true"]}'),
        ("GET", "/nowhere", None),
        ("GET", shared.file_url("/etc/passwd"), None),
        ("GET", "/readyz", None),
    ]
    statuses, sockets = [], set()
    with contextlib.closing(api.connect()) as connection:
        for method, path, body in requests:
            connection.request(method, path, body, headers)
            with connection.getresponse() as response:
                response.read()
            statuses.append(response.status)
            sockets.add(connection.sock)
    assert statuses == [200, 201, 404, 200, 200]
    assert len(sockets) == 1 and None not in sockets


def test_base_and_seed_are_one_template_that_can_be_named_by_digest(api):
    templates = {template["name"]: template for template in api.list_all("/v1/templates?limit=1")}
    assert api.call("GET", "/v1/templates/base") == templates["base"]
    [base], [seed] = templates["base"]["variants"], templates["seed"]["variants"]
    assert (base["reference"], seed["reference"]) == ("base:latest", "seed:latest")
    assert base["content_hash"] == seed["content_hash"]
    assert base["has_base_snapshot"]
    assert api.create(template=f"base@{base['content_hash'][:19]}").get()["template_digest"] == base["content_hash"]
    api.request("GET", "/v1/templates/missing").refusal(404, "missing")


def test_stats_follow_what_the_workload_does(api, sandbox):
    before = api.call("GET", f"{sandbox.path}/stats")
    sandbox.sh("head -c 20M /dev/zero | tee /dev/shm/file >file; sync file; sleep 600 >/dev/null 2>&1 &")
    with api.open("GET", f"{sandbox.path}/metrics-stream") as response:
        _, after = itertools.islice(read_events(response), 2)
    assert after["memory_max"] > after["memory_current"] >= before["memory_current"] + 20 * MIB
    assert after["disk_max"] > after["disk_current"] >= before["disk_current"] + 20 * MIB
    assert after["cpu_usage_usec"] > before["cpu_usage_usec"]
    assert (before["pids_current"], after["pids_current"]) == (0, 1)


def test_the_operators_limits_bound_a_sandbox(start_server):
    largest = {"vcpu": 2, "memory_mib": 1024, "disk_mib": 10240}
    api = start_server("--max-cpus", "2", "--max-memory", "1G", "--max-disk", "10G").api
    assert api.call("GET", "/v1/info")["max_resources"] == largest
    for name, most in largest.items():
        body = {"template": "base", "resources": {name: most + 1}}
        api.request("POST", "/v1/sandboxes", body).refusal(400, str(most), field=f"resources.{name}")
    assert api.create(resources={"memory_mib": 1024, "disk_mib": 10240}).get()["state"] == "running"
