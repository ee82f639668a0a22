"""Injection and redaction, as the guest and the upstream see them. test_containment.py tries to misdirect a secret."""

import base64
import json
import threading
import uuid

import pytest
import zstandard

from support import sites
from support.api import Result, read_until
from support.counter import fork
from support.policies import Secret, credential, policy
from support.web import Reply

HIDDEN = "*" * 32
versions = pytest.mark.parametrize("version", ["--http1.1", "--http2"])


@pytest.fixture(scope="module")
def secret(online):
    return Secret(online.api)


@pytest.fixture(scope="module")
def injecting(network, secret):
    network.serve("*.keys.test", sites.echo)
    rules = [
        credential("basic.keys.test", secret, binding={"basic_username": "git"}),
        credential("narrow.keys.test", secret, ["PUT", "DELETE"], {"header_name": "X-Api-Key"}, path_prefix="/v1"),
        *(credential(f"{name}.keys.test", secret) for name in ("api", "odd")),
    ]
    return policy("*.keys.test", credentials=rules)


@pytest.fixture(scope="module")
def guest(online, injecting):
    sandbox = online.api.create(network_policy=injecting)
    yield sandbox
    sandbox.delete()


def sent(records, header="authorization"):
    return [request.header(header) for request in records.requests]


@versions
def test_the_secret_replaces_whatever_the_guest_sent(guest, secret, records, version):
    guest.sh(f"curl -sSf {version} -H 'Authorization: one' -H 'authorization: two' https://api.keys.test")
    assert sent(records) == [f"Bearer {secret.value}"]


def test_a_rule_applies_to_its_methods_and_its_prefix(guest, secret, records):
    calls = ["PUT /v1", "DELETE /v1/a?b=../c", "GET /v1", "PUT /v2", "PUT /v10"]
    guest.sh("curl " + " -: ".join("-sSf -X {} https://narrow.keys.test{}".format(*call.split()) for call in calls))
    assert sent(records, "x-api-key") == [secret.value, secret.value, "", "", ""]


def test_the_encoded_form_of_basic_auth_is_redacted(guest, secret, records):
    echoed = guest.sh("curl -sSfi 'https://basic.keys.test/?in=header'")
    assert sent(records) == [sites.basic("git", secret.value)]
    assert sent(records)[0].split()[1][8:24] not in echoed and echoed.count(HIDDEN) == 2


@versions
@pytest.mark.parametrize("coding", ["gzip", "deflate", "raw-deflate", "br", "zstd"])
def test_an_echo_is_redacted_under_compression(guest, coding, version):
    urls = [f"'https://api.keys.test/?coding={coding}&piece={piece}'" for piece in (0, 1)]
    for line in guest.sh(f"curl -sSf --compressed {version} {' '.join(urls)}").splitlines():
        assert json.loads(line)["headers"]["authorization"].endswith(HIDDEN)


def test_an_echo_is_redacted_wherever_it_is_cut(guest, network, secret):
    def site(request):
        value, at = request.header("authorization").split()[1].encode(), int(request.path[1:])
        return Reply([value[:1] + value[:at], value[at:] + value[:5]])

    network.serve("odd.keys.test", site)
    expected = f"{secret.value[0]}{HIDDEN}{secret.value[:5]}" * 31
    for version in ("--http1.1", "--http2"):
        assert guest.sh(f"curl -sSf {version} 'https://odd.keys.test/[1-31]'") == expected


def test_what_is_held_back_says_nothing_of_the_secret(guest, network, secret):
    """Or a guest could guess it letter by letter, from any reply that repeats the guest's own words."""

    def repeat(request):
        yield f"start {request.query['guess']}".encode()
        has_started.wait(60)
        yield b" end"

    def first_chunk_size(guess):
        has_started.clear()
        with guest.stream("curl", "-sSfN", "--http1.1", "--raw", f"https://odd.keys.test/?guess={guess}") as frames:
            size = read_until(frames, b"\r\n").stdout.split()[0]
            has_started.set()
            assert Result(list(frames)).exit["exit_code"] == 0
        return size

    has_started = threading.Event()
    network.serve("odd.keys.test", lambda request: Reply(repeat(request)))
    wrong = ("1" if secret.value[0] == "0" else "0") * 4
    assert first_chunk_size(secret.value[:4]) == first_chunk_size(wrong)


def packed(coding, label=None):
    def site(request):
        body = request.header("authorization").encode() * 3
        for each in coding.split():
            body = sites.compress(each, body)
        return Reply(body, headers={"content-encoding": label or coding})

    return site


def two_members(request):
    pieces = [b"first", request.header("authorization").encode()]
    return Reply(b"".join(sites.compress("gzip", piece) for piece in pieces), headers={"content-encoding": "gzip"})


@pytest.mark.parametrize(
    "site",
    [
        packed("gzip br", "gzip, br"),
        *(packed("gzip", name) for name in ("x-gzip", "GZIP", "identity, gzip")),
        two_members,
    ],
    ids=["twice", "x-gzip", "capitals", "with-identity", "two-members"],
)
def test_an_unusual_reply_is_redacted_or_refused(guest, network, secret, records, site):
    network.serve("odd.keys.test", site)
    output = guest.sh("curl -sSi --compressed https://odd.keys.test")
    assert sent(records) == [f"Bearer {secret.value}"]
    assert secret.value not in output and (HIDDEN in output or output.split()[1] == "502")


def test_a_coding_that_the_gateway_cannot_read_is_neither_asked_for_nor_passed_on(guest, network, records):
    network.serve("odd.keys.test", packed("gzip", "compress"))
    status = guest.sh("curl -s -o /dev/null -w '%{http_code}' -H 'Accept-Encoding: compress' https://odd.keys.test")
    assert status == "502" and "compress" not in sent(records, "accept-encoding")[0]


@versions
def test_an_echo_is_redacted_in_early_hints_and_in_a_later_reply(guest, network, secret, records, version):
    network.serve("odd.keys.test", lambda request: Reply(f"stored: {secret.value}".encode()))
    urls = "'https://api.keys.test/?in=hint' http://odd.keys.test/log"
    output = guest.sh(f"curl -sSfi {version} {urls}")
    assert secret.value not in output and f"stored: {HIDDEN}" in output


KEEPER_OF_A_CONNECTION = """
import http.client, os, time
connection = http.client.HTTPSConnection("api.keys.test")
for step in ("/tmp/rotated", "/tmp/deleted", "/"):
    connection.request("GET", "/")
    reply = connection.getresponse()
    print(reply.status, reply.read().count(b"*" * 32), step, flush=True)
    while not os.path.exists(step):
        time.sleep(0.02)
"""


def test_rotation_and_deletion_act_at_once_on_an_open_connection(online_api, injecting, records):
    secret = Secret(online_api)
    first = secret.value
    sandbox = online_api.create(network_policy=policy("*.keys.test", credentials=[credential("*.keys.test", secret)]))
    with sandbox.stream("python3", "-c", KEEPER_OF_A_CONNECTION) as frames:
        read_until(frames, b"200 1 /tmp/rotated\n")
        secret.rotate()
        sandbox.write("/tmp/rotated", b"")
        read_until(frames, b"200 1 /tmp/deleted\n")
        assert online_api.request("DELETE", secret.path).status < 300
        sandbox.write("/tmp/deleted", b"")
        assert Result(list(frames)).stdout.startswith(b"403")
    assert sent(records) == [f"Bearer {first}", f"Bearer {secret.value}"]


def test_a_fork_inherits_the_secret_and_a_create_from_a_snapshot_does_not(online_api, guest, secret, records):
    snapshot = online_api.operate("POST", f"{guest.path}/snapshots", {})["snapshot_id"]
    restored = online_api.create(template=snapshot)
    for sandbox in (fork(guest)[0], restored):
        sandbox.sh("curl -sSf https://api.keys.test")
    assert sent(records) == [f"Bearer {secret.value}", ""]


def files_at_rest(server, sandbox):
    """Yields (name, bytes) for each run of a suspended sandbox's chunks. Runs overlap, so no border hides a word."""
    chunks = {path.name: path for path in (server.data_dir / "state/blobs").glob("*/*/*")}
    query = "SELECT manifest FROM snapshots WHERE sandbox = ?"

    def read(digest):
        return zstandard.ZstdDecompressor().decompressobj().decompress(chunks[digest].read_bytes())

    for (manifest,) in server.query(query, sandbox.id):
        name, tail = None, b""
        for words in map(str.split, read(manifest).decode().splitlines()[1:]):
            if words[0] == "file":
                name = words[1]
            else:
                yield name, (run := tail + read(words[1]))
                tail = run[-100:]


def test_a_suspended_sandbox_holds_what_it_was_sent_but_not_the_secret(online, online_api, injecting, network, secret):
    """The control comes the same way as the secret's echo, and is kept in the same places."""
    control = uuid.uuid4().hex
    network.serve("odd.keys.test", lambda request: Reply(f"{request.header('authorization')} {control}".encode()))
    sandbox = online_api.create(network_policy=injecting)
    fetch = "curl -sSfi --compressed https://odd.keys.test https://basic.keys.test 'https://api.keys.test/?coding=gzip'"
    assert HIDDEN in sandbox.sh(f"{fetch} | tee /dev/shm/kept kept && sync")
    sandbox.act("suspend")

    encoded = base64.b64encode(f"git:{secret.value}".encode()).decode()
    words = {"control": control, "secret": secret.value, "encoded secret": encoded}
    runs = files_at_rest(online, sandbox)
    found = {(kind, name) for name, run in runs for kind, word in words.items() if word.encode() in run}
    assert found == {("control", "memory"), ("control", "disk")}

    kept = [online.log, *(online.data_dir / "state").glob("*.db*")]
    assert [path for path in kept if secret.value.encode() in path.read_bytes()] == []
