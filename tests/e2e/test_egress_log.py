"""The audit log, as the API and the command line give it."""

import json
import os
import pty
import signal

import pytest

from support.api import read_events
from support.cli import client_of, finish
from support.egress import DENY_ALL, allowing, egress_log, new_tenant, reachable, status_of, store_secret, unique
from support.server import wait_until
from support.web import Reply

API = "api.audit.test"
LOOKUPS = 600
FLOOD = f"""
import socket
for n in range({LOOKUPS}):
    try: socket.gethostbyname(f"{{n}}.flood.test.")
    except OSError: pass
"""


@pytest.fixture(scope="module", autouse=True)
def hosts(network):
    network.serve(API, lambda _: Reply(b"x" * 5000))


def hosts_in(entries):
    return list(dict.fromkeys(entry["host"] for entry in entries if entry.get("host", "").endswith(".test")))


def test_the_log_tells_what_happened_and_outlasts_a_rollback_and_the_sandbox(online, online_api):
    value = unique("value")
    name = store_secret(online_api, value)
    sandbox = online_api.create(network_policy=allowing(API, secret=name))
    sandbox.act("checkpoint", name="start")
    assert status_of(sandbox, f"https://{API}/a?private=1") == 200 and not reachable(sandbox, "before.test")

    entries = egress_log(sandbox)
    assert [entry["sequence"] for entry in entries] == list(range(1, len(entries) + 1))
    assert {entry["type"] for entry in entries} == {"lookup", "connection", "request"}
    opened, closed = [entry for entry in entries if entry["type"] == "request"]
    expected = {"verdict": "allowed", "rule": "egress.allow[0]", "host": API, "path": "/a", "secrets": [name]}
    assert {**expected, "phase": "open"}.items() <= opened.items()
    assert {**expected, "phase": "close", "status": 200}.items() <= closed.items() and closed["bytes_received"] >= 5000
    assert value not in json.dumps(entries) and "private" not in json.dumps(entries)

    sandbox.act("rollback", snapshot_name="start")
    reachable(sandbox, "after.test")
    sandbox.delete()
    assert egress_log(sandbox)[: len(entries)] == entries
    assert hosts_in(egress_log(sandbox, "?verdict=denied")) == ["before.test", "after.test"]

    berth = client_of(online)
    assert [json.loads(line) for line in berth("egress", sandbox.id, "--json").splitlines()] == egress_log(sandbox)
    assert f"GET https://{API}:443/a 200 (egress.allow[0]) secret={name}" in berth("egress", sandbox.id)
    assert API not in berth("egress", sandbox.id, "--verdict", "denied", "--follow")
    assert "verdict" in berth.fails("egress", sandbox.id, "--verdict", "blocked")

    stranger = new_tenant(online, unique("stranger"))
    for query in ("", "?follow=true"):
        stranger.request("GET", f"{sandbox.path}/egress-log{query}").refusal(404)

    # A gateway that a guest has taken over could write anything.
    forged = "json_set(entry, '$.path', char(27) || ']0;title' || char(7, 10, 155))"
    online.execute(f"UPDATE egress_entries SET entry = {forged} WHERE sandbox = '{sandbox.id}'")
    assert "\\x1b]0;title\\x07\\x0a" in berth("egress", sandbox.id)
    for form in ([], ["--json"]):
        assert all(line.isascii() and line.isprintable() for line in berth("egress", sandbox.id, *form).split("\n"))


def test_a_run_that_fails_tells_a_person_what_was_denied(online):
    screen, terminal = pty.openpty()
    result = client_of(online).run("run", "--allow", API, "getent", "hosts", "forgotten.test", stderr=terminal)
    os.write(terminal, b"end")
    assert result.returncode == 2 and b"denied forgotten.test (--allow" in os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)


def test_pages_and_streams_miss_and_repeat_nothing(online_api):
    sandbox = online_api.create(network_policy=DENY_ALL)
    path = f"{sandbox.path}/egress-log"
    with online_api.open("GET", f"{path}?follow=true") as response:
        stream = read_events(response)
        sandbox.run("python3", "-c", FLOOD)
        entries = egress_log(sandbox, "?limit=70")
        assert hosts_in(entries) == [f"{n}.flood.test" for n in range(LOOKUPS)]
        assert [next(stream) for _ in entries] == entries
    assert online_api.call("GET", f"{path}?after=10&limit=2")["data"] == entries[10:12]

    with online_api.open("GET", f"{path}?follow=true", headers={"Last-Event-ID": "500"}) as response:
        reachable(sandbox, "last.test")
        sandbox.delete()
        assert list(read_events(response)) == [*egress_log(sandbox)[500:], {}]


def test_a_follower_goes_on_through_a_restart_and_the_log_then_expires(start_server):
    server = start_server()
    sandbox, acme = server.api.create(network_policy=DENY_ALL), new_tenant(server, "acme")
    follower = client_of(server).start("egress", sandbox.id, "--follow", "--json", bufsize=0)
    reachable(sandbox, "first.test")
    assert egress_log(sandbox)
    first = follower.stdout.readline()

    erased = acme.create(network_policy=DENY_ALL)
    reachable(erased, "erased.test")
    assert egress_log(erased)
    server.api.call("DELETE", "/v1/tenants/acme")
    wait_until(lambda: server.api.request("GET", "/v1/tenants/acme").status == 404)
    assert server.query("SELECT DISTINCT sandbox FROM egress_entries") == [(sandbox.id,)]

    killed = server.pid
    os.kill(killed, signal.SIGKILL)
    wait_until(lambda: server.pid != killed and server.api.request("GET", "/readyz").status == 200)
    reachable(sandbox, "second.test")
    sandbox.delete()
    result = finish(follower)
    followed = [json.loads(line) for line in (first + result.stdout).splitlines()]
    assert result.returncode == 0 and followed == egress_log(sandbox)
    assert hosts_in(followed) == ["first.test", "second.test"]

    server.stop()
    server.options += ["--egress-log-retention", "1s"]
    server.start()
    wait_until(lambda: not server.query("SELECT * FROM egress_entries"))
    server.api.request("GET", f"{sandbox.path}/egress-log").refusal(404)
