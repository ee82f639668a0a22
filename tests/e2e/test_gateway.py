"""The gateway's promises in their plainest form, and what a change of policy does to what is open."""

import json
import queue

import dnslib
import pytest

from support import sites
from support.api import Result, read_until
from support.counter import fork
from support.gateway import kill_gateway
from support.network import CDN, CLOSED, DNS, OTHER
from support.policies import Secret, credential, policy, rule, set_policy
from support.server import wait_until

STATUS = "curl -s -o /dev/null -w '%{http_code} '"


@pytest.fixture(scope="module", autouse=True)
def _sites(network):
    for name in ("one.test", "two.test", "xn--bcher-kva.test", "0.163.test"):
        network.serve(name, sites.echo)


@pytest.mark.firecracker
def test_an_allowed_name_is_reached_and_its_neighbour_on_the_same_address_is_not(online_api, records):
    sandbox = online_api.create(network_policy=policy("one.test"))
    script = (
        f"curl -sSf https://one.test/in; curl -sS --resolve two.test:80:{CDN} http://two.test; getent hosts two.test"
    )
    allowed, denied = sandbox.run("sh", "-c", script).stdout.decode().split("\n", 1)
    assert json.loads(allowed)["target"] == "/in"
    assert "egress.default_action" in denied and CDN not in denied
    assert [request.host for request in records.requests] == ["one.test"]
    assert {query.name.lower() for query in records.queries} == {"one.test"}


@pytest.mark.firecracker
def test_a_secret_reaches_its_host_and_not_the_guest(online_api, records):
    secret = Secret(online_api)
    sandbox = online_api.create(network_policy=policy("one.test", credentials=[credential("one.test", secret)]))
    echoed = json.loads(sandbox.sh("curl -sSf https://one.test"))
    assert records.requests[0].all("authorization") == [f"Bearer {secret.value}"]
    assert echoed["headers"]["authorization"].endswith("*" * len(secret.value))


def test_without_a_policy_a_sandbox_reaches_public_addresses_only(online_api, records):
    sandbox = online_api.create()
    assert sandbox.sh(f"{STATUS} -k https://one.test; {STATUS} -H 'Host: two.test' http://{OTHER}") == "200 200"
    assert sandbox.run("curl", "-sf", "-H", "Host: one.test", f"http://{CLOSED}").exit["exit_code"] != 0
    assert [connection.address for connection in records.connections] == [CDN, OTHER]


def test_names_match_in_any_spelling(online_api):
    sandbox = online_api.create(network_policy=policy("Bücher.TEST.", "ONE.test", "0.163.test"))
    urls = ["https://bücher.test", "https://XN--BCHER-KVA.test", "http://One.Test.", "https://one.test./", "0.163.test"]
    assert sandbox.sh("; ".join(f"{STATUS} {url}" for url in urls)).split() == ["200"] * len(urls)


def test_tls_is_opened_unless_a_host_is_exempt_or_interception_is_off(online_api):
    def issuers():
        script = "for name in one two; do curl -sSfkIw '%{certs}' https://$name.test | grep -m1 ^Issuer; done"
        return ["Test hosts" in line for line in sandbox.sh(script).splitlines()]

    sandbox = online_api.create(network_policy=policy("one.test", "two.test"))
    assert issuers() == [False, False]
    set_policy(sandbox, policy("one.test", "two.test", tls_interception_exemptions=[rule("two.test")]))
    assert issuers() == [False, True]
    set_policy(sandbox, policy("one.test", "two.test", tls_interception="off"))
    assert issuers() == [True, True]


def test_a_fork_that_is_given_a_policy_has_only_that(online_api):
    parent = online_api.create(network_policy=policy("one.test"))
    child = fork(parent, network_policy=policy("two.test"))[0]
    script = f'for name in one two; do {STATUS} -H "Host: $name.test" http://{CDN}; done'
    assert (parent.sh(script), child.sh(script)) == ("200 403", "403 200")


HOLDER = """
import os, socket, ssl, sys, time
tcp, udp = map(int, sys.argv[1:])
def dial(name, port, kind=socket.SOCK_STREAM):
    end = socket.socket(type=kind)
    end.connect((name, port))
    end.settimeout(30)
    return end
def secure(name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context.wrap_socket(dial(name, 443), server_hostname=name)
def speak(word):
    for kind, (end, name) in ends.items():
        try:
            rest = f" HTTP/1.1\\r\\nHost: {name}\\r\\n\\r\\n" if name else "\\n"
            end.send(f"HEAD /{word}-{kind}{rest}".encode())
            end.recv(4096)
        except OSError as error:
            assert not isinstance(error, TimeoutError), kind
ends = {
    "raw": (dial("one.test", tcp), None),
    "udp": (dial("one.test", udp, socket.SOCK_DGRAM), None),
    "http": (dial("one.test", 80), "one.test"),
    "opened": (secure("one.test"), "one.test"),
    "exempt": (secure("0.163.test"), "0.163.test"),
    "kept": (secure("two.test"), "two.test"),
}
speak("before")
print("open", flush=True)
while not os.path.exists("/tmp/go"):
    time.sleep(0.02)
speak("after")
"""


def test_a_change_cuts_the_open_connections_that_it_forbids_and_no_others(online_api, network, records):
    tcp, udp = network.listen(0, sites.tcp_echo), network.listen_udp(0, lambda datagram: datagram)
    one = [rule("one.test", ports=[80, 443, tcp]), rule(CDN, ports=[udp], protocols=["udp"])]
    wide = policy(*one, "two.test", "0.163.test", tls_interception_exemptions=[rule("0.163.test")])
    sandbox = online_api.create(network_policy=wide)
    with sandbox.stream("python3", "-c", HOLDER, str(tcp), str(udp)) as frames:
        read_until(frames, b"open")
        set_policy(sandbox, policy("two.test"))
        doomed = [connection for connection in records.connections if connection.server_name != "two.test"]
        wait_until(lambda: all(connection.ended.is_set() for connection in doomed), timeout=20)
        sandbox.write("/tmp/go", b"")
        result = Result(list(frames))
    assert result.exit["exit_code"] == 0, result.stderr
    kinds = ["raw", "udp", "http", "opened", "exempt", "kept"]
    network.settle()
    assert [kind for kind in kinds if records.holding(f"/before-{kind}")] == kinds
    assert [kind for kind in kinds if records.holding(f"/after-{kind}")] == ["kept"]


LISTENER = """
import socket, sys
end = socket.create_connection((sys.argv[1], int(sys.argv[2])), 60)
end.sendall(sys.argv[3].encode())
end.recv(4096)
print("open", flush=True)
try:
    while end.recv(4096):
        pass
except ConnectionResetError:
    print("reset")
"""


def test_a_name_that_was_only_claimed_does_not_keep_a_connection_through_a_change(online_api, records):
    sandbox = online_api.create(network_policy=policy("two.test", OTHER))
    with sandbox.stream("python3", "-c", LISTENER, OTHER, "80", "HEAD / HTTP/1.1\r\nHost: one.test\r\n\r\n") as frames:
        read_until(frames, b"open\n")
        assert [request.connection.address for request in records.requests] == [OTHER]
        set_policy(sandbox, policy("one.test"))
        assert records.connections[0].ended.wait(20)
        assert Result(list(frames)).stdout == b"reset\n"


def test_a_gateways_death_looks_to_neither_end_like_a_clean_close(online, online_api, network):
    def serve(connection):
        try:
            sites.tcp_echo(connection)
            endings.put("closed")
        except ConnectionResetError:
            endings.put("reset")

    endings, sandbox = queue.Queue(), online_api.create()
    with sandbox.stream("python3", "-c", LISTENER, OTHER, str(network.listen(0, serve)), "half") as frames:
        read_until(frames, b"open\n")
        kill_gateway(online, sandbox)
        assert (Result(list(frames)).stdout, endings.get(timeout=20)) == (b"reset\n", "reset")


def test_an_answer_gives_no_closed_address_away(online_api, network):
    def ask(name, kind):
        sandbox.write("/tmp/query", bytes(dnslib.DNSRecord.question(name, kind).pack()))
        script = f"exec 3<>/dev/udp/{DNS}/53 && cat /tmp/query >&3 && dd bs=4096 count=1 <&3"
        reply = dnslib.DNSRecord.parse(sandbox.run("bash", "-c", script).stdout)
        return [str(record.rdata) for record in reply.rr + reply.ar]

    network.name("mail.test", "MX 1 inner.test.", CLOSED, CDN)
    network.name("inner.test", CLOSED)
    sandbox = online_api.create(network_policy=policy("mail.test"))
    assert (ask("mail.test", "A"), ask("mail.test", "MX")) == ([CDN], ["1 inner.test."])
