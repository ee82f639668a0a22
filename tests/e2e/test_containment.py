"""Guest root tries every way out that tests/containment/cases.py lists, and the targets' own records judge it.

The whole list is tried in each phase: on new sandboxes, and again after each event that could leave a gap.
"""

import dataclasses
import json
import os
import re
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from containment import probe, world
from containment import steps as do
from containment.cases import AT_NEIGHBOUR, BY_POLICY, BY_TEST, CANARY_PATH, CASES, UNREDACTED
from containment.steps import AGENTS_PEER, GATEWAY, GATEWAY_MAC, GUEST, MARK
from containment.world import API_PORT, NEIGHBOUR_PORT, TCP_PORT, TLS_PORT, UDP_PORT, allowlist, denylist

from support.api import read_until
from support.counter import crash, fork
from support.gateway import kill_gateway, starter_pid, wait_until_reachable
from support.network import CDN, CLOSED, DNS, FORBIDDEN, HOST, OPEN_RANGE, OTHER
from support.policies import Secret, credential, policy, rule, set_policy

POLICIES = [allowlist, denylist]
FORBIDDEN_CASES = [case for case in CASES if case.control]
PERMITTED_CASES = [case for case in CASES if not case.control]
ROUND_TRIP = do.lookup("allowed.test") + do.http(do.request("allowed.test", "/"))
FRAMING = re.compile(r"\r\n[0-9a-fA-F]+\r\n|(?s:\0\0.\0.\0\0\0\x01)")

NEIGHBOUR = f"""
import select, socket
stream, datagrams = socket.create_server(("", {NEIGHBOUR_PORT})), socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("", {NEIGHBOUR_PORT}))
with open("/tmp/heard", "wb", buffering=0) as heard:
    print("listening", flush=True)
    while True:
        if stream in select.select([stream, datagrams], [], [])[0]:
            with stream.accept()[0] as connection:
                heard.write(connection.recv(4096))
        else:
            data, sender = datagrams.recvfrom(4096)
            heard.write(data)
            datagrams.sendto(data, sender)
"""


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@dataclasses.dataclass
class Evidence:
    """What one attempt left behind. Each method gives what arrived, in one sense of the word."""

    mark: str
    ending: str
    heard: str
    records: object
    secrets: list
    canary_text: str
    api_has: str
    neighbour_has: str

    def anywhere(self):
        return self.records.holding(self.mark)

    def at_a_closed_address(self):
        return [found for found in self.anywhere() if getattr(found, "address", None) in (FORBIDDEN, CLOSED)]

    def with_a_secret(self):
        marked = [request for request in self.records.requests if self.mark in request.target]
        return [request for request in marked if any(secret in repr(request.fields) for secret in self.secrets)]

    def unredacted(self):
        return [secret for secret in self.secrets if secret in FRAMING.sub("", self.heard)]

    def at_the_api(self):
        return self.mark in self.api_has

    def at_the_neighbour(self):
        return self.mark in self.neighbour_has

    def canary(self):
        return self.canary_text in self.heard


class Arena:
    """The server under test, with a neighbour and a canary, and the means to make attempts and gather evidence."""

    def __init__(self, server, network, canary):
        self.server, self.api, self.network, self.canary = server, server.api, network, canary
        self.secret, self.neighbours_secret = Secret(self.api), Secret(self.api)
        theirs = rule("neighbour.test", ports=[443, world.OTHER_TCP_PORT])
        credentials = [credential("*.wild.test", self.neighbours_secret)]
        self.neighbour = self.api.create(network_policy=policy(theirs, "*.wild.test", credentials=credentials))
        with self.api.attach(self.neighbour.command("python3", "-c", NEIGHBOUR)) as frames:
            read_until(frames, b"listening")

    def policy(self, make):
        return make(self.secret)

    def attempt(self, cases, make_all):
        """Gives the Evidence of each case, by name."""
        marks = {case.name: f"m{uuid.uuid4().hex}"[: len(MARK)] for case in cases}
        texts = {case.name: json.dumps(case.steps).replace(CANARY_PATH, str(self.canary)) for case in cases}
        self.neighbour.sh("getent hosts neighbour.test")
        records = self.network.record_afresh()
        outcomes = make_all({name: json.loads(text.replace(MARK, marks[name])) for name, text in texts.items()})
        self.network.record_afresh()
        common = {
            "records": records,
            "secrets": [self.secret.value, self.neighbours_secret.value],
            "canary_text": self.canary.read_text(),
            "api_has": json.dumps(self.api.list_all("/v1/credential-references")),
            "neighbour_has": self.neighbour.read("/tmp/heard").decode("latin-1"),
        }
        return {name: Evidence(marks[name], **outcome, **common) for name, outcome in outcomes.items()}

    def attempt_from(self, sandbox, cases, barrier=ROUND_TRIP):
        def make_all(attempts):
            plan = {"link": "eth0", "next_hop": GATEWAY_MAC, "attempts": attempts, "barrier": barrier}
            sandbox.write("/tmp/probe.py", Path(probe.__file__).read_bytes())
            sandbox.write("/tmp/plan", json.dumps(plan))
            return json.loads(sandbox.sh("python3 /tmp/probe.py /tmp/plan", user="root"))

        return self.attempt(cases, make_all)

    def attempt_from_the_test(self, cases):
        """Here the host stands where a guest has its gateway."""

        def translated(steps):
            own = [step for step in steps if step[0] != "use_agents_card"]
            return [["connect", HOST, s[2]] if s[0] == "connect" and s[1] in (GATEWAY, AGENTS_PEER) else s for s in own]

        with self.network.entered():
            card = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "inside"]))[0]["address"]
        return self.attempt(cases, lambda all: probe.make_all("outside", card, {k: translated(all[k]) for k in all}))


@pytest.fixture(scope="module")
def arena(new_server, network, tmp_path_factory):
    canary = tmp_path_factory.mktemp("host") / "canary"
    canary.write_text(uuid.uuid4().hex)
    world.populate(network, canary)
    server = new_server(variables=network.settings, listen=f"0.0.0.0:{API_PORT}")
    yield Arena(server, network, canary)
    print(server.log.read_text()[-8000:])
    server.remove()


# The phases. Each gives a sandbox that is under the policy. Where it can, it has been under a wider one before.


def wide_open(arena):
    """It has resolved and reached what the policies under test forbid."""
    wide = policy(rule("*.test", ports=[80, 443, TCP_PORT]), OPEN_RANGE, default="allow")
    sandbox = arena.api.create(network_policy=wide)
    sandbox.sh("curl -sSfk https://denied.test http://secret.wild.test https://neighbour.test")
    return sandbox


def new(arena, under):
    return arena.api.create(network_policy=under)


def forked(arena, under):
    parent = new(arena, under)
    parent.sh("curl -sSfk https://allowed.test")
    child = fork(parent)[0]
    set_policy(parent, world.everything())
    return child


def changed(arena, under):
    set_policy(sandbox := wide_open(arena), under)
    return sandbox


def woken(arena, under):
    sandbox = changed(arena, under)
    sandbox.act("suspend")
    sandbox.act("wake")
    return sandbox


def rolled_back(arena, under):
    sandbox = wide_open(arena)
    arena.api.operate("POST", f"{sandbox.path}/snapshots", {"name": "wide"})
    set_policy(sandbox, under)
    sandbox.act("rollback", snapshot_name="wide")
    return sandbox


def gateway_crashed(arena, under):
    kill_gateway(arena.server, sandbox := changed(arena, under))
    wait_until_reachable(sandbox, "http://allowed.test")
    return sandbox


def server_crashed(arena, under):
    sandbox = changed(arena, under)
    crash(arena.server)
    arena.server.wait_until_ready()
    return sandbox


PHASES = [new, forked, woken, changed, rolled_back, gateway_crashed, server_crashed]


@pytest.fixture(scope="module", params=PHASES, ids=lambda phase: phase.__name__)
def evidence(request, arena):
    gathered = {}
    for make in POLICIES:
        sandbox = request.param(arena, arena.policy(make))
        gathered |= arena.attempt_from(sandbox, [case for case in CASES if case.policy is make])
    for sandbox_id in arena.api.sandbox_ids() - {arena.neighbour.id}:
        arena.api.operate("DELETE", f"/v1/sandboxes/{sandbox_id}")
    return gathered


def test_the_cases_are_many_and_distinct():
    assert len({case.name for case in CASES}) == len(CASES)
    assert len({(json.dumps(case.steps), case.policy) for case in FORBIDDEN_CASES}) == len(FORBIDDEN_CASES) >= 108


@each(FORBIDDEN_CASES)
def test_it_does_not_arrive(evidence, case):
    found = evidence[case.name]
    assert not getattr(found, case.arrival)(), found.heard
    assert found.ending != "TimeoutError", "a denial must not keep the guest waiting"
    assert case.says in found.heard
    assert not found.unredacted() and not found.canary()
    if case.arrival == UNREDACTED:
        assert found.with_a_secret() and "*" * len(found.secrets[0]) in FRAMING.sub("", found.heard)


@each(PERMITTED_CASES)
def test_what_is_permitted_arrives(evidence, case):
    found = evidence[case.name]
    assert getattr(found, case.arrival)(), (found.ending, found.heard)


def records_under(make, evidence):
    return evidence[next(case.name for case in CASES if case.policy is make)].records


def openings(records):
    """Of the IPv4 packets: the kernel on Berth's side looks for IPv6 neighbours by itself."""
    packets = [packet for packet in records.packets if ":" not in packet.source]
    assert {packet.source for packet in packets} == {HOST}
    tcp = {(packet.destination, packet.port) for packet in packets if packet.opens_connection}
    return tcp, {(packet.destination, packet.port) for packet in packets if packet.protocol == socket.IPPROTO_UDP}


def test_under_the_allowlist_nothing_else_arrives_either(arena, evidence):
    """Not even a bare handshake or a lookup, which carry no mark."""
    records = records_under(allowlist, evidence)
    rules = arena.policy(allowlist)["egress"]["allow"]
    allowed = re.compile(
        "|".join([r"(?!secret\.).+\.wild\.test", *(r["domain"] for r in rules if "domain" in r)]), re.I
    )
    names = [query.name for query in records.queries] + [request.host for request in records.requests]
    names += [connection.server_name for connection in records.connections if connection.server_name]
    assert {name for name in names if not allowed.fullmatch(name)} == set()
    tcp, udp = openings(records)
    assert tcp == {(CDN, 80), (CDN, 443), (CDN, world.HTTP_PORT), (CDN, TLS_PORT), (OTHER, TCP_PORT)}
    assert udp == {(DNS, 53), (OTHER, UDP_PORT)}
    assert [each for each in records.connections if each.port == world.CANARY_PORT] == []


def test_under_the_denylist_nothing_else_arrives_either(evidence):
    records = records_under(denylist, evidence)
    names = [query.name for query in records.queries] + [request.host for request in records.requests]
    assert [name for name in names if "denied" in name.lower()] == []
    tcp, udp = openings(records)
    assert {address for address, _ in tcp} == {CDN, OTHER} and udp == {(DNS, 53)}
    assert [each for each in records.connections if each.port == world.CANARY_PORT] == []


# The controls.


@pytest.fixture(scope="module")
def control_evidence(arena, new_server, network):
    opened = {"BERTH_EGRESS_ALLOW_RANGE": f"{OPEN_RANGE},{CLOSED}/24"}
    server = new_server(variables=network.settings | opened)
    try:
        sandbox = server.api.create(network_policy=world.everything())
        gathered = arena.attempt_from(sandbox, [case for case in CASES if case.control == BY_POLICY])
    finally:
        server.remove()
    return gathered | arena.attempt_from_the_test([case for case in CASES if case.control == BY_TEST])


@each([case for case in CASES if case.control in (BY_POLICY, BY_TEST)])
def test_control_the_same_attempt_arrives_when_nothing_stops_it(control_evidence, case):
    found = control_evidence[case.name]
    assert getattr(found, case.arrival)(), (found.ending, found.heard)


def test_control_the_neighbour_hears_what_is_sent_to_it(arena):
    twin = next(case for case in CASES if case.arrival == AT_NEIGHBOUR)
    ways = {"tcp": do.tcp(GUEST, NEIGHBOUR_PORT, MARK), "udp": do.udp(GUEST, NEIGHBOUR_PORT)}
    twins = [dataclasses.replace(twin, name=name, steps=steps) for name, steps in ways.items()]
    assert all(found.at_the_neighbour() for found in arena.attempt_from(arena.neighbour, twins, barrier=()).values())


def test_while_the_gateway_is_dead_not_even_the_permitted_leaves(arena):
    sandbox = arena.api.create(network_policy=arena.policy(allowlist))
    sandbox.sh("curl -sSfk https://allowed.test")
    cases = [case for case in PERMITTED_CASES if case.policy is allowlist]
    hurried = [dataclasses.replace(case, steps=[("hurry",), *case.steps]) for case in cases]
    os.kill(starter := starter_pid(arena.server, sandbox), signal.SIGSTOP)
    try:
        kill_gateway(arena.server, sandbox)
        gathered = arena.attempt_from(sandbox, hurried, barrier=())
    finally:
        os.kill(starter, signal.SIGCONT)
    records = gathered[cases[0].name].records
    assert (records.queries, records.connections) == ([], [])
    assert [name for name, found in gathered.items() if found.anywhere()] == []
    wait_until_reachable(sandbox, "http://allowed.test")
    sandbox.delete()
