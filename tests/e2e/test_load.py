"""A full machine under churn, and tenants who take all they can. With --full-load the first runs at full size."""

import contextlib
import itertools
import os
import re
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import h2.errors
import h2.events
import pytest

from support.api import Api, Result, Sandbox, read_until
from support.http2 import Connection
from support.network import HOST
from support.server import clean_environment, wait_until
from support.site import SelfSignedServer

SMALL = {"vcpu": 1, "memory_mib": 256, "disk_mib": 512}
AWAKE = {"idle_timeout": "7200s"}
CHURNERS = 3
FLOODERS, FLOOD_REQUESTS_MAX = 16, 20_000
STARTS_AT_ONCE = 4 * os.cpu_count()
MIB = 1024 * 1024


@dataclass
class Scale:
    sandboxes: int
    streams: int
    seconds: int


@pytest.fixture
def scale(pytestconfig):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return Scale(200, 2000, 20 * 60) if pytestconfig.getoption("--full-load") else Scale(4, 40, 10)


def tenant(server, name):
    command = [server.program, "key", "create", "--tenant", name, "--data-dir", server.data_dir]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, env=clean_environment()).stdout
    return Api(server.api.url, re.search("e2b_[0-9a-f]+", printed).group(), server.api.tls)


def in_parallel(count, work, items):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, items))


def pause_and_wake(sandbox):
    sandbox.act("pause")
    sandbox.act("wake")


def suspend_and_wake(sandbox):
    sandbox.act("suspend")
    sandbox.act("wake")


def fork(sandbox):
    child = Sandbox(sandbox.api, sandbox.act("fork")["results"][0]["sandbox_id"])
    assert child.read("mark") == sandbox.id.encode()
    child.delete()


def snapshot_and_roll_back(sandbox):
    snapshot = sandbox.act("checkpoint")["snapshot_id"]
    sandbox.write("mark", b"spoiled")
    sandbox.act("rollback", snapshot_name=snapshot)
    assert sandbox.api.request("DELETE", f"/v1/snapshots/{snapshot}").status < 300


LIVES = (pause_and_wake, suspend_and_wake, fork, snapshot_and_roll_back)


def churn(api, seconds):
    """Gives the number of sandboxes that came and went. Each kind of life is lived at least once."""
    deadline, numbers = time.monotonic() + seconds, itertools.count()

    def live(_):
        lived = 0
        while (number := next(numbers)) < len(LIVES) or time.monotonic() < deadline:
            sandbox = api.create(resources=SMALL)
            sandbox.write("mark", sandbox.id.encode())
            LIVES[number % len(LIVES)](sandbox)
            assert sandbox.sh("cat mark") == sandbox.id
            sandbox.delete()
            lived += 1
        return lived

    return sum(in_parallel(CHURNERS, live, range(CHURNERS)))


def disk_use(server):
    """In bytes, without the records. Files may go while it counts."""
    command = ["du", "-sB1", "--exclude=records.db*", server.data_dir]
    return int(subprocess.run(command, capture_output=True, text=True).stdout.split()[0])


def long_lived(server):
    return [Path(f"/proc/{pid}") for pid in (server.monitor.pid, server.pid)]


def holdings(server):
    """The records are left out: they keep each operation for a day."""
    status, state = Path(f"/proc/{server.pid}/status").read_text(), server.data_dir / "state"
    return {
        "descriptors": sum(len(list((process / "fd").iterdir())) for process in long_lived(server)),
        "threads": int(re.search(r"Threads:\s*(\d+)", status)[1]),
        "keepers": len(server.children("berth-keeper")),
        "machines": len(list((state / "machines").iterdir())),
        "snapshots": len(list((state / "snapshots").iterdir())),
        "chunks": sum(path.is_file() for path in (state / "blobs").rglob("*")),
    }


def heap(server):
    statuses = [(process / "status").read_text() for process in long_lived(server)]
    return sum(int(re.search(r"RssAnon:\s*(\d+)", status)[1]) for status in statuses) * 1024


def settle(server, machines):
    wait_until(lambda: (now := holdings(server))["chunks"] == 0 and now["keepers"] == machines, timeout=300)
    return holdings(server)


@pytest.mark.timeout(3600)
def test_a_full_machine_holds_no_more_after_churn_than_before(start_server, scale, pytestconfig):
    server = start_server()
    api = server.api
    held = in_parallel(4, lambda _: api.create(resources=SMALL, **AWAKE), range(scale.sandboxes))
    running, paused = held[::2], held[1::2]
    in_parallel(4, lambda sandbox: sandbox.act("pause"), paused)

    with contextlib.ExitStack() as stack:
        script = "mkfifo bell; echo waiting; cat bell"
        sessions = [sandbox.command("sh", "-c", script) for sandbox in running]
        streams = [
            stack.enter_context(api.attach(session))
            for session in sessions
            for _ in range(scale.streams // len(sessions))
        ]
        for frames in streams:
            read_until(frames, b"waiting\n")

        # The first quarter brings heaps and caches to their working size.
        lived = churn(api, scale.seconds / 4)
        before, heap_before = settle(server, len(held)), heap(server)
        disk_before = disk_use(server)
        lived += churn(api, scale.seconds * 3 / 4)
        settle(server, len(held))
        wait_until(lambda: all(now <= before[name] for name, now in holdings(server).items()), timeout=60)
        disk_growth = disk_use(server) - disk_before
        heap_growth = heap(server) - heap_before
        records = sum(file.stat().st_size for file in server.data_dir.glob("state/records.db*"))
        print(f"{lived} lives beside {before}; heap {heap_before} + {heap_growth}; disk + {disk_growth}; {records=}")
        assert disk_growth < 4 * MIB and records < 16 * MIB + lived * 32 * 1024
        # A sanitizer keeps what is freed.
        assert not pytestconfig.getoption("--full-load") or heap_growth < 8 * MIB

        in_parallel(4, lambda sandbox: sandbox.sh("echo rung >bell"), running)
        assert [Result(list(frames)).stdout for frames in streams] == [b"rung\n"] * scale.streams

    assert in_parallel(4, lambda sandbox: sandbox.sh("echo awake"), paused) == ["awake"] * len(paused)
    assert not re.search(r"\berror\b", server.log.read_text())


@pytest.mark.skipif(STARTS_AT_ONCE > 32, reason="a flood for this many processors would take too much memory")
def test_a_tenants_flood_of_creates_does_not_hold_up_anothers(start_server):
    server = start_server()
    greedy, modest = tenant(server, "greedy"), tenant(server, "modest")
    modest.create(resources=SMALL).delete()
    body, count = {"template": "base", "resources": SMALL}, 5 * STARTS_AT_ONCE
    # An answer waits a while for its sandbox, so the flood's would come when much of it is over.
    with ThreadPoolExecutor(count) as threads:
        flood = threads.map(lambda _: greedy.call("POST", "/v1/sandboxes", body), range(count))
        wait_until(lambda: len(greedy.sandbox_ids()) == count)
        own = modest.wait(modest.call("POST", "/v1/sandboxes", body))
    ended = [greedy.wait(handle) for handle in flood]
    assert {operation["state"] for operation in [own, *ended]} == {"succeeded"}
    # First come, first served, at most one batch of starts could end after it.
    assert sum(operation["completed_at"] > own["completed_at"] for operation in ended) > STARTS_AT_ONCE
    server.delete_sandboxes(greedy)
    server.delete_sandboxes(modest)


def test_a_tenant_that_takes_all_the_connections_it_can_leaves_another_some(start_server):
    server = start_server("--max-connections", "18")
    greedy, modest = tenant(server, "greedy"), tenant(server, "modest")
    sandbox = greedy.create(resources=SMALL)
    session = sandbox.command("sh", "-c", "echo waiting; sleep 600")
    with contextlib.ExitStack() as stack:
        for _ in range(16):
            read_until(stack.enter_context(greedy.attach(session)), b"waiting\n")
        greedy.request("GET", "/v1/sandboxes").refusal(429, "its share")
        assert modest.create(resources=SMALL).sh("echo served") == "served"
    wait_until(lambda: greedy.request("GET", "/v1/sandboxes").status == 200)
    server.delete_sandboxes(greedy)
    server.delete_sandboxes(modest)


def test_a_tenant_is_charged_for_the_http2_connections_that_its_streams_keep(program, new_data_dir, vmm_options):
    server = SelfSignedServer(program, new_data_dir(), [*vmm_options, "--max-connections", "18"]).start()
    greedy, modest = tenant(server, "greedy"), tenant(server, "modest")
    endless, key = f"{greedy.create(resources=SMALL).path}/metrics-stream", [("x-api-key", greedy.key)]
    with contextlib.ExitStack() as stack:
        connections, statuses = [], []
        for _ in range(9):
            connections.append(last := stack.enter_context(Connection(greedy, server.trust())))
            statuses.append(last.status(last.request(endless, headers=key)))
        assert statuses == [200] * 8 + [429]
        for _ in range(2):
            connections[0].request("/openapi.json", end_stream=False)
        assert connections[0].expect(h2.events.StreamReset).error_code == h2.errors.ErrorCodes.REFUSED_STREAM
        assert modest.list_all("/v1/sandboxes") == []
    wait_until(lambda: greedy.request("GET", "/v1/sandboxes").status == 200)
    server.delete_sandboxes(greedy)
    server.remove()


def test_a_tenants_flood_of_small_requests_leaves_another_its_turn(start_server):
    server = start_server()
    greedy = tenant(server, "greedy")
    server.api.create(resources=SMALL).delete()
    with ThreadPoolExecutor(FLOODERS + 1) as threads:
        lives = threads.submit(churn, server.api, 0)

        def flood(_):
            """Gives the statuses that it got while the other tenant worked."""
            rounds = itertools.takewhile(lambda _: not lives.done(), range(FLOOD_REQUESTS_MAX))
            return [greedy.request("GET", "/v1/sandboxes").status for _ in rounds]

        floods = list(threads.map(flood, range(FLOODERS)))
    lives.result()
    assert all(set(statuses) == {200} and len(statuses) < FLOOD_REQUESTS_MAX for statuses in floods)


BURNERS = {
    "processor": "for i in $(seq $(nproc)); do yes >/dev/null & done; wait",
    "disk": "while :; do dd if=/dev/urandom of=fill bs=1M count=32 conv=fsync 2>/dev/null; done",
    "network": "for i in {1..20000}; do getent hosts $i.example; : 3<>/dev/tcp/$BURNT/80; done 2>/dev/null",
}


def processor_time(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def share_of_processors(server, burner):
    """What a guest with one busy vCPU gets, as a part of what the burner gets, or of one processor if that is less."""
    worker = server.api.create(resources=SMALL)
    with worker.stream("sh", "-c", "echo working; exec yes >/dev/null") as frames:
        read_until(frames, b"working\n")
        pids = [server.vmm_pid(sandbox) for sandbox in (worker, burner)]
        started, before = time.monotonic(), [processor_time(pid) for pid in pids]
        time.sleep(5)
        own, burnt = (processor_time(pid) - start for pid, start in zip(pids, before, strict=True))
        elapsed = time.monotonic() - started
    worker.delete()
    return own / min(burnt, elapsed)


def test_guests_that_burn_all_they_can_leave_another_its_turn(start_server, network):
    server = start_server(variables=network.settings)
    greedy = tenant(server, "greedy")
    with contextlib.ExitStack() as stack:
        sizes = [{**SMALL, "vcpu": 12} if name == "processor" else SMALL for name in BURNERS]
        burners = [greedy.create(resources=size, env={"BURNT": HOST}) for size in sizes]
        for burner, script in zip(burners, BURNERS.values(), strict=True):
            stack.callback(burner.delete)
            frames = stack.enter_context(burner.stream("timeout", "600", "bash", "-c", f"echo burning; {script}"))
            read_until(frames, b"burning\n")
        churn(server.api, 0)
        # If threads took turns, and not sandboxes, two processors would give it a seventh.
        assert share_of_processors(server, burners[0]) > 0.3
        assert [len(greedy.list_all(f"{burner.path}/processes")) for burner in burners] == [1] * len(burners)
