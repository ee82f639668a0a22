"""`berth api`: any pod serves any request, whichever worker it is for."""

import contextlib
import hashlib
import json
import os
import signal
import ssl
import struct
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest

from cluster.checks import assert_retryable
from cluster.clients import pointed_at
from cluster.fleet import Fleet, WorkerApi, is_ready
from support.api import Api, Result, Sandbox, read_until
from support.builds import follow
from support.cli import Cli
from support.http2 import Connection
from support.images import member, tar
from support.ports import (
    ECHO,
    HTTP,
    by_name,
    expose,
    host_of,
    open_socket,
    port_session,
    saying,
    start_services,
    through,
)
from support.server import wait_until
from support.sockets import Socket

NO_KEY = {"Authorization": None}


def on_each_worker(fleet, **fields):
    return [Sandbox(fleet.api, worker.api.create(**fields).id) for worker in fleet.workers]


def through_each_pod(fleet, sandbox):
    return [Sandbox(pod.api, sandbox.id) for pod in fleet.apis]


def test_any_pod_reaches_a_sandbox_its_operations_and_its_sessions_on_any_worker(fleet):
    for sandbox in on_each_worker(fleet):
        one, other = through_each_pod(fleet, sandbox)
        handle = one.api.call("POST", f"{one.path}:pause")
        assert other.api.wait({"operation_id": handle["operation_id"]})["state"] == "succeeded"
        other.act("resume")
        with other.api.attach(one.command("echo", sandbox.id)) as frames:
            assert Result(list(frames)).stdout.decode() == sandbox.id + "\n"
        with Socket(one.api, other.command("cat", stdin=True)) as connection:
            connection.write(b"typed")
            connection.send("close_stdin")
            assert connection.finish().stdout == b"typed"


def test_bodies_of_any_size_and_framing_arrive_whole(fleet):
    sandbox, data = fleet.api.create(), os.urandom(3 << 20)
    pieces = (data[start : start + 70000] for start in range(0, len(data), 70000))
    for name, body, wanted in (("empty", b"", b""), ("sized", data, data), ("chunked", pieces, data)):
        sandbox.write(f"/tmp/{name}", body)
        assert sandbox.read(f"/tmp/{name}") == wanted
    stranger = Api(fleet.api.url, "e2b_wrong")
    stranger.request("PUT", sandbox.file_url("/tmp/sized"), data[:200000]).refusal(401)
    assert sandbox.read("/tmp/sized") == data


def test_a_worker_says_what_is_wrong_with_a_request(fleet):
    api = fleet.api
    api.request("POST", "/v1/sandboxes", {"template": "base"}, NO_KEY).refusal(401)
    api.request("POST", "/v1/sandboxes", {"template": "absent"}).refusal(400, "not found")
    api.request("POST", "/v1/sandboxes", b"{", {"Content-Type": "application/json"}).refusal(400)
    for path in ("sandboxes/sbx_absent", "operations/op_absent", "builds/bld_absent", "nothing"):
        api.request("GET", f"/v1/{path}").refusal(404)
    api.request("GET", "/v1/sandboxes/%00'").refusal(400)
    response = api.request("GET", "/v1/sandboxes/sbx_absent", headers={"X-Request-Id": "mine-1"})
    assert response.headers.get_all("X-Request-Id") == [response.json()["request_id"]] == ["mine-1"]


def test_ports_are_reached_by_name_and_by_session_and_the_cluster_s_headers_stay_inside(fleet):
    sandbox = start_services(fleet.api.create())
    assert (
        expose(sandbox, HTTP, visibility="public")["host"]
        == host_of(sandbox, HTTP) + ":" + fleet.api.url.rpartition(":")[2]
    )
    for guest in through_each_pod(fleet, sandbox):
        for web in (by_name(guest, HTTP), through(guest.api, port_session(guest, HTTP))):
            seen = web.seen("/v1/sandboxes?a=%20", "POST", b"body", {"Berth-Cluster-Domain": "other.test"})
            assert (seen["target"], seen["sha256"]) == ("/v1/sandboxes?a=%20", hashlib.sha256(b"body").hexdigest())
            assert not [name for name in seen["headers"] if name.startswith("berth-cluster")]
    claim = "HTTP/1.1 503 No\r\nBerth-Cluster-Refusal: elsewhere\r\nContent-Length: 5\r\n\r\nguest"
    response = by_name(sandbox, HTTP).request(saying(claim))
    assert (response.status, response.body, response.headers["Berth-Cluster-Refusal"]) == (503, b"guest", None)

    with open_socket(fleet.api, "/socket", host=host_of(sandbox, HTTP)) as connection:
        connection.send("echo")
        assert [connection.recv(), connection.recv()] == [">", "echo"]
    tunnel = port_session(sandbox, ECHO, protocol="tcp")["attach"]
    with open_socket(fleet.api, tunnel["url"], header={"Authorization": f"Bearer {tunnel['token']}"}) as connection:
        connection.send_binary(b"echo")
        assert connection.recv() == b"echo"


def test_a_client_cannot_pass_for_a_stream_that_goes_on(fleet):
    command = fleet.api.create().command("echo", "private")
    headers = {**NO_KEY, "Berth-Cluster-Resume": json.dumps({"session": command["session_id"]})}
    fleet.api.request("GET", command["attach"]["events_url"], headers=headers).refusal(401)


def test_the_e2b_client_works_on_both_planes_and_with_urls_that_name_no_sandbox(fleet):
    with pointed_at(fleet.apis[1]):
        assert e2b.Sandbox.create(timeout=600).kill()
        for sandbox in on_each_worker(fleet):
            box = e2b.Sandbox.connect(sandbox.id.removeprefix("sbx_"))
            box.files.write("/tmp/name", sandbox.id)
            assert box.commands.run("cat /tmp/name", user="root").stdout == sandbox.id
            url = urllib.parse.urlsplit(box.download_url("/tmp/name"))
            assert fleet.api.request("GET", f"{url.path}?{url.query}", headers=NO_KEY).body.decode() == sandbox.id
            fleet.api.request("GET", f"{url.path}?{url.query}&username=other", headers=NO_KEY).refusal(401)


def test_a_build_finds_what_was_uploaded_through_another_pod(fleet):
    one, other = (pod.api for pod in fleet.apis)
    upload = one.call("POST", "/v1/uploads", tar([member("note", b"uploaded")]))["id"]
    order = {"template": "relayed", "dockerfile": "FROM base\nCOPY note /note", "context": upload}
    follow(one, other.call("POST", "/v1/builds", order)).succeeded()
    assert one.create(template="relayed").sh("cat /note") == "uploaded"


def test_a_delete_by_metadata_reaches_every_worker(fleet):
    ids = sorted(sandbox.id for sandbox in on_each_worker(fleet, metadata={"batch": "doomed"}))
    reply = fleet.api.call("DELETE", "/v1/sandboxes?metadata=batch=doomed")
    assert reply.keys() == {"data", "has_more"} and sorted(handle["sandbox_id"] for handle in reply["data"]) == ids
    wait_until(lambda: not fleet.api.sandbox_ids())


def test_creates_fill_every_worker_and_then_get_a_503_but_a_repeated_one_is_still_answered(start_fleet):
    fleet = start_fleet("--max-sandboxes", "1", workers=2, apis=2)

    def create(number):
        api = fleet.apis[number % 2].api
        return api.request("POST", "/v1/sandboxes", {"template": "base"}, {"Idempotency-Key": f"key-{number}"})

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(create, range(4)))
    assert sorted(response.status for response in responses) == [202, 202, 503, 503]
    for number, response in enumerate(responses):
        if response.status == 202:
            assert create(number).json()["sandbox_id"] == response.json()["sandbox_id"]
        else:
            assert_retryable(response)
            assert response.json()["code"] == "capacity_unavailable" and response.headers["Retry-After"]
    owners = {fleet.worker_of(Sandbox(fleet.api, sandbox_id)) for sandbox_id in fleet.api.sandbox_ids()}
    assert owners == set(fleet.workers)
    fleet.api.request("POST", "/sandboxes", {"templateID": "base"}).refusal(503)
    fleet.api.request("POST", "/v1/sandboxes", {"template": "base"}, NO_KEY).refusal(401)


def test_a_create_finds_room_that_the_records_do_not_show(fleet):
    fleet.query("CREATE FUNCTION hide() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.room = 0; RETURN NEW; END'")
    try:
        fleet.query("CREATE TRIGGER hide BEFORE UPDATE ON workers FOR EACH ROW EXECUTE FUNCTION hide()")
        wait_until(lambda: fleet.query("SELECT MAX(room) FROM workers WHERE lease_until >= now_ms()") == [("0",)])
        assert fleet.api.create().get()["state"] == "running"
    finally:
        fleet.query("DROP FUNCTION hide CASCADE")


def test_a_request_that_may_have_acted_is_not_sent_again(fleet):
    sandbox = start_services(fleet.api.create())
    expose(sandbox, HTTP, visibility="public")
    web, worker = by_name(sandbox, HTTP), fleet.worker_of(sandbox)
    with ThreadPoolExecutor(1) as pool:
        unanswered = pool.submit(web.request, "/report", "POST", b"once")
        wait_until(lambda: sandbox.sh(f"grep -c ':{HTTP:04X} [0-9A-F:]* 01' /proc/net/tcp || true") != "0")
        os.kill(worker.pid, signal.SIGKILL)
        unanswered.result(timeout=60).refusal(503, "may have taken effect")
    assert wait_until(lambda: (response := web.request()).status == 200 and response).json()["method"] == "GET"


@pytest.fixture
def lone_pod(tmp_path, program, postgres, minio, authority):
    """An API pod with no worker, so that no VM is needed."""
    fleet = Fleet(tmp_path, program, None, postgres, minio, authority)
    yield fleet.launch_api()
    print(fleet.logs())
    fleet.remove()


def test_without_the_database_each_api_says_in_its_own_way_to_try_again(lone_pod):
    fleet, api = lone_pod.fleet, lone_pod.api

    def readiness():
        with contextlib.suppress(OSError):
            return api.request("GET", "/readyz").refusal(503)["message"]
        return ""

    wait_until(lambda: "no worker" in readiness())
    assert_retryable(api.request("POST", "/v1/sandboxes", {"template": "base"}))
    with fleet.postgres.stopped():
        wait_until(lambda: "database" in readiness())
        assert api.request("GET", "/healthz").status == 200
        native = api.request("GET", "/v1/sandboxes")
        assert_retryable(native)
        assert native.json()["request_id"] == native.headers["X-Request-Id"] and native.headers["Retry-After"]
        assert str(fleet.postgres.port) not in native.json()["message"]
        assert api.request("GET", "/v1/sessions/proc_1/events").json()["error"]["code"] == "service_unavailable"
        assert api.request("POST", "/sandboxes", {"templateID": "base"}).refusal(503)["code"] == 503
        assert api.request("POST", "/process.Process/List", {}).refusal(503)["code"] == "unavailable"
        envelope = api.request("POST", "/process.Process/Start", b"").body
        assert envelope[:5] == struct.pack(">BI", 2, len(envelope) - 5)
        assert json.loads(envelope[5:])["error"]["code"] == "unavailable"
        assert by_name(Sandbox(api, "sbx_1"), HTTP).request().refusal(503)["port"] == HTTP
    wait_until(lambda: "no worker" in readiness())


def test_a_pod_ends_tls_and_serves_http_2(fleet, authority):
    sandbox = fleet.api.create()
    pod = fleet.launch_api("--tls-cert", authority.issue("127.0.0.1"), "--tls-key", authority.leaf_key)
    try:
        pod.api = pod.health = Api(pod.api.url.replace("http", "https"), pod.api.key, authority.client_context)
        pod.wait_until_ready()
        assert Sandbox(pod.api, sandbox.id).sh("echo secured") == "secured"
        tls = ssl.create_default_context(cafile=authority.certificate)
        with Connection(pod.api, tls) as connection:
            stream = connection.request(f"{sandbox.path}/stats", headers=[("x-api-key", pod.api.key)])
            assert connection.status(stream) == 200
        pod.stop()
    finally:
        fleet.apis.pop().kill()


def test_a_worker_answers_nobody_without_an_api_pods_certificate(fleet):
    address = fleet.workers[0].machine.address
    pod, nobody, worker = (WorkerApi(address, files) for files in (fleet.api_tls, fleet.api_tls, fleet.worker_tls))
    nobody.tls = ssl.create_default_context(cafile=fleet.api_tls / "ca.crt")
    for stranger in (nobody, worker):
        with pytest.raises(OSError):
            stranger.request("GET", "/healthz")
    assert pod.request("GET", "/healthz").status == 200


def test_a_pod_reports_its_own_metrics_to_the_operator_alone(fleet):
    fleet.api.call("GET", "/v1/info")
    metrics = fleet.api.request("GET", "/metrics").body.decode()
    assert 'api="relay"' in metrics and 'api="native"' not in metrics
    fleet.api.request("GET", "/metrics", headers=NO_KEY).refusal(401)


def test_on_sigterm_a_pod_stops_being_ready_and_lets_a_request_end(fleet):
    leaving, staying = fleet.apis
    sandbox = Sandbox(leaving.api, fleet.api.create().id)
    with sandbox.stream("sh", "-c", "echo begun; until [ -e /tmp/go ]; do sleep 0.1; done; echo ended") as frames:
        read_until(frames, b"begun")
        leaving.monitor.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_ready(leaving.api))
        Sandbox(staying.api, sandbox.id).write("/tmp/go", b"")
        assert Result(list(frames)).stdout == b"ended\n"
    assert leaving.monitor.wait(timeout=60) == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "--database URL is needed"),
        (("--database", "postgresql://127.0.0.1:9/none"), "--cluster-tls DIR is needed"),
        (("--database", "postgresql://127.0.0.1:9/none", "--cluster-tls", "/absent"), "/absent"),
    ],
)
def test_it_says_which_setting_is_missing(program, tmp_path, words, message):
    result = Cli(program, tmp_path).run("api", *words)
    assert result.returncode != 0 and message in result.stderr
