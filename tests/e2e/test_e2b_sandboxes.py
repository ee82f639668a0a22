"""The control plane, through the newest Python client of E2B."""

import datetime
import re
import subprocess
import time

import pytest
from e2b import (
    AuthenticationException,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
    Volume,
)

from support import api as native
from support.e2b import pointed_at
from support.server import clean_environment, wait_until

BOOT_ID = "/proc/sys/kernel/random/boot_id"


@pytest.fixture(autouse=True)
def clients(server, api):
    with pointed_at(server):
        yield


def ids(**options):
    paginator, found = Sandbox.list(**options), []
    while paginator.has_next:
        found += [item.sandbox_id for item in paginator.next_items()]
    return found


def seconds_left(sandbox):
    return sandbox.get_info().end_at.timestamp() - time.time()


def wait_for_pause(sandbox):
    wait_until(lambda: sandbox.get_info().state == SandboxState.PAUSED)


def test_sandboxes_are_described_listed_and_killed():
    odd = {"a b": "c&d=é%20+"}
    first = Sandbox.create(metadata={"test": "list", **odd}, envs={"GREETING": "hello"}, timeout=1000)
    second = Sandbox.create(metadata={"test": "list"})
    info = first.get_info()
    assert (info.template_id, info.state, info.metadata["a b"]) == ("base", SandboxState.RUNNING, odd["a b"])
    assert info.lifecycle["on_timeout"] == "kill" and 100 < seconds_left(second) <= 300 < seconds_left(first) <= 1000
    assert first.commands.run("echo $GREETING $E2B_SANDBOX_ID $E2B_TEMPLATE_ID $E2B_SANDBOX").stdout.split() == [
        *("hello", first.sandbox_id, "base", "true")
    ]

    both, ours = [second.sandbox_id, first.sandbox_id], {"test": "list"}
    assert ids(query=SandboxQuery(metadata=ours), limit=1) == both
    assert ids(query=SandboxQuery(metadata=ours, template="base"), limit=1, order="asc") == both[::-1]
    assert ids(query=SandboxQuery(metadata=odd)) == [first.sandbox_id]
    assert ids(query=SandboxQuery(started_after=second.get_info().started_at)) == [second.sandbox_id]
    assert ids(query=SandboxQuery(template="bas")) == []
    assert second.pause() and not second.pause() and not second.is_running()
    assert ids(query=SandboxQuery(state=[SandboxState.PAUSED])) == [second.sandbox_id]
    assert ids(query=SandboxQuery(metadata=ours, state=[SandboxState.RUNNING])) == [first.sandbox_id]
    with pytest.raises(SandboxNotRunningException):
        second.files.read("/etc/hostname")

    sleeper = first.commands.run("sleep 600", background=True, timeout=0)
    assert first.kill() and second.kill() and not first.kill() and not first.is_running()
    with pytest.raises(SandboxNotRunningException, match="sandbox was killed or reached its end of life"):
        sleeper.wait()
    with pytest.raises(SandboxNotRunningException):
        first.files.exists("/etc")
    for call in (first.get_info, first.connect, first.pause, first.fork, first.get_metrics):
        with pytest.raises(SandboxNotFoundException):
            call()


def test_a_timeout_ends_a_busy_sandbox_and_a_connect_only_lengthens_it():
    sandbox = Sandbox.create(timeout=200)
    end = sandbox.get_info().end_at
    assert sandbox.connect(timeout=10).get_info().end_at == end
    assert seconds_left(sandbox.connect(timeout=600)) > 500
    sandbox.commands.run("sleep 100", background=True)
    sandbox.set_timeout(1)
    wait_until(lambda: sandbox.sandbox_id not in ids(), timeout=30)


def test_files_survive_ten_quick_pauses_also_by_timeout():
    sandbox = Sandbox.create(lifecycle={"on_timeout": "pause"})
    boot = sandbox.files.read(BOOT_ID)
    for turn in range(10):
        sandbox.files.write(f"rounds/{turn}", str(turn))
        if turn % 3:
            assert sandbox.pause()
        else:
            sandbox.set_timeout(0)
            wait_for_pause(sandbox)
        sandbox = Sandbox.connect(sandbox.sandbox_id)
    assert sandbox.commands.run("cat rounds/*").stdout == "0123456789" and sandbox.files.read(BOOT_ID) == boot


def test_traffic_resumes_a_sandbox_that_may_and_retention_deletes_one(api):
    sandbox = Sandbox.create(timeout=0, lifecycle={"on_timeout": "pause", "auto_resume": True})
    wait_for_pause(sandbox)
    assert not sandbox.is_running()
    assert sandbox.commands.run("echo awake").stdout == "awake\n" and seconds_left(sandbox) > 200

    sandbox.set_paused_retention(3600)
    sandbox.pause()
    path = f"/sandboxes/{sandbox.sandbox_id}"
    expiry = datetime.datetime.fromisoformat(api.call("GET", path)["expiresAt"])
    assert expiry - sandbox.get_info().end_at == datetime.timedelta(hours=1)
    assert api.request("PUT", f"{path}/paused-retention", {"pausedRetentionSeconds": 1}).status == 204
    wait_until(lambda: api.request("GET", path).status == 404, timeout=30)


def test_a_pause_or_a_snapshot_without_memory_keeps_the_disk_and_boots():
    sandbox = Sandbox.create()
    boot = sandbox.files.read(BOOT_ID)
    sandbox.files.write("kept", "on disk")
    snapshot = sandbox.create_snapshot(mode="filesystem")
    assert sandbox.pause(mode="filesystem") and not sandbox.is_running()
    sandbox.connect(on_resume={"action": "reboot", "memory_mb": 256})
    for booted in (sandbox, Sandbox.create(snapshot.snapshot_id)):
        assert booted.files.read("kept") == "on disk" and booted.files.read(BOOT_ID) != boot
    assert sandbox.get_info().memory_mb == 256 and Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_a_token_a_watch_and_a_timeout_outlast_the_server(start_server):
    server = start_server()
    with pointed_at(server):
        sandbox = Sandbox.create(timeout=1000)
    watch, end = sandbox.files.watch_dir("/tmp"), sandbox.get_info().end_at
    sandbox.files.make_dir("/tmp/before")
    server.stop()
    server.start()
    assert [event.name for event in watch.get_new_events()] == ["before"] and sandbox.get_info().end_at == end


def test_another_tenant_finds_nothing(server, api):
    command = [server.program, "key", "create", "--tenant", "e2b-strangers", "--data-dir", server.data_dir]
    made = subprocess.run(command, env=clean_environment(), check=True, capture_output=True, text=True)
    key = re.search(r"e2b_[0-9a-f]+", made.stdout)[0]
    sandbox = Sandbox.create()
    snapshot = sandbox.create_snapshot(name="ours")
    stranger, path = native.Api(api.url, key), f"/sandboxes/{sandbox.sandbox_id}"
    attempts = [
        *(("GET", path + rest, None) for rest in ("", "/metrics", "/logs")),
        *(("POST", f"{path}/{verb}", {}) for verb in ("connect", "pause", "fork", "snapshots", "refreshes")),
        *(("PUT", f"{path}/{verb}", {}) for verb in ("network", "paused-retention")),
        ("POST", f"{path}/timeout", {"timeout": 0}),
        ("POST", "/sandboxes", {"templateID": snapshot.snapshot_id}),
        ("DELETE", f"/templates/{snapshot.snapshot_id}", None),
        ("DELETE", path, None),
    ]
    assert {stranger.request(*attempt).status for attempt in attempts} == {404}
    assert stranger.call("GET", "/v2/sandboxes") == stranger.call("GET", "/snapshots") == []
    assert sandbox.is_running() and Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_snapshots_and_forks_start_new_sandboxes_with_their_own_tokens(api):
    source = Sandbox.create(timeout=2000)
    source.files.write("state", "first")
    plain, older = source.create_snapshot(), source.create_snapshot(name="Work")
    source.files.write("state", "second")
    named = source.create_snapshot(name="work")
    assert named.snapshot_id == older.snapshot_id == "default/work:default" and named.names == [named.snapshot_id]
    assert Sandbox.create(plain.snapshot_id).files.read("state") == "first"
    assert Sandbox.create("work").files.read("state") == "second"
    listed = [item.snapshot_id for item in source.list_snapshots().next_items()]
    assert len(set(listed)) == 3 and listed[::2] == [named.snapshot_id, plain.snapshot_id]
    assert len(Sandbox.list_snapshots(name="work").next_items()) == 2
    with pytest.raises(SandboxException, match="a template has the name"):
        source.create_snapshot(name="base")
    assert Sandbox.delete_snapshot(named.snapshot_id) and Sandbox.delete_snapshot(plain.snapshot_id)
    assert not Sandbox.delete_snapshot(named.snapshot_id) and not source.list_snapshots().next_items()

    sleeper = source.commands.run("sleep 1000", background=True, timeout=0)
    forks = source.fork(count=2, timeout=900)
    assert len({each._envd_access_token for each in (source, *forks)}) == 3
    for fork in forks:
        assert [process.pid for process in fork.commands.list()] == [sleeper.pid] and 600 < seconds_left(fork) <= 900
        assert fork.commands.run("echo $E2B_SANDBOX_ID").stdout.strip() == fork.sandbox_id
    crossed = {"E2b-Sandbox-Id": source.sandbox_id, "X-Access-Token": forks[0]._envd_access_token}
    assert api.request("GET", "/files?path=state", headers=crossed).status == 401 and seconds_left(source) > 1000


def test_a_sandbox_of_either_api_is_usable_from_the_other(api):
    theirs = api.create(metadata={"attempt": 2})
    connected = Sandbox.connect(theirs.id.removeprefix("sbx_"))
    connected.files.write("note", "from E2B")
    assert theirs.read("note") == b"from E2B" and connected.get_info().metadata == {"attempt": "2"}

    made = Sandbox.create(timeout=100)
    ours = native.Sandbox(api, f"sbx_{made.sandbox_id}")
    assert datetime.datetime.fromisoformat(ours.get()["expires_at"]) == made.get_info().end_at
    api.call("POST", f"/v1/sandboxes/{ours.id}:set_timeout", {"timeout": "1000s"})
    assert seconds_left(made) > 900 and ours.sh("whoami") == "user"
    ours.act("pause")
    assert made.get_info().state == SandboxState.PAUSED and made.connect().is_running()


def test_metrics_and_logs_tell_what_happened(api):
    start = datetime.datetime.now(datetime.UTC)
    sandbox = Sandbox.create()
    (first, *_), info = sandbox.get_metrics(start=start), sandbox.get_info()
    assert first.cpu_count == info.cpu_count and 0 <= first.cpu_used_pct <= 100
    assert 0 < first.mem_used < first.mem_total <= info.memory_mb << 20 and 0 < first.disk_used < first.disk_total
    assert sandbox.get_metrics(end=start - datetime.timedelta(minutes=1)) == []
    sandbox.pause()
    logs = api.call("GET", f"/sandboxes/{sandbox.sandbox_id}/logs")
    assert [entry["message"] for entry in logs["logEntries"]] == ["create: now running", "suspend: now suspended"]


def test_a_repeated_create_makes_one_sandbox():
    first, again = (Sandbox.create(idempotency_key="same-request") for _ in range(2))
    assert first.sandbox_id == again.sandbox_id
    with pytest.raises(SandboxException, match="idempotency key"):
        Sandbox.create(idempotency_key="same-request", timeout=7)


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"volume_mounts": {"/data": "mine"}}, "not support volumes"),
        ({"mcp": {"duckduckgo": {}}}, "not support the MCP gateway"),
        ({"iam": {"tokens": {"t": {"audience": "a", "token_type": "JWT-SVID"}}}}, "not support IAM"),
        ({"template": "nothing"}, "404.*not found"),
        ({"timeout": -1}, "timeout must be from 0"),
        ({"memory_mb": 1 << 30}, "MiB of memory"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(options, saying):
    before = ids()
    with pytest.raises(SandboxException, match=saying):
        Sandbox.create(**options)
    assert ids() == before


def test_keys_routes_and_browsers(api):
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    with pytest.raises(Exception, match="not support volumes"):
        Volume.create("mine")
    unknown = api.request("POST", "/sandboxes", {"templateID": "base", "gpu": 1})
    assert unknown.json() == {"code": 400, "message": 'Berth does not know the field "gpu"'}
    assert [api.request(method, "/v2/sandboxes/x/connect").status for method in ("POST", "PUT")] == [404, 405]
    asked = {"Origin": "http://page.test", "Access-Control-Request-Headers": "x-api-key"}
    preflight = api.request("OPTIONS", "/v2/sandboxes", headers=asked)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "x-api-key")
    assert api.request("GET", "/v2/sandboxes", headers=asked).headers["Access-Control-Allow-Origin"] == "*"
