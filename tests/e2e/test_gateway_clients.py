"""Ordinary programs, with no proxy settings, through an allowlist."""

import hashlib
import json
import os
import queue
import re
import subprocess
import sys
import zipfile

import pytest
import websocket

from support import grpc_host, sites
from support.api import Result, read_until
from support.network import OTHER
from support.policies import Secret, credential, policy, rule
from support.programs import lend_package, lend_program
from support.web import Reply

MIB = 1 << 20
SSH_PORT, GREETER_PORT, DIGEST_PORT, EARLY_END_PORT, UDP_PORT = 22, 25, 7001, 7002, 7003
MAIL_PORT, DATABASE_PORT, HASTY_PORT, ANTIQUE_PORT = 465, 7004, 7005, 7006
SITES = ["echo", "git", "pip", "apt", "stream", "old", "big"]

# With a secret a reply goes through redaction, which is another path through the gateway.
with_and_without_a_secret = pytest.mark.parametrize("host", ["echo.test", "secret.echo.test"])
versions = pytest.mark.parametrize("version", ["--http1.1", "--http2"])


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout.strip()


@pytest.fixture(scope="module")
def secret(online):
    return Secret(online.api)


@pytest.fixture(scope="module")
def grpc_port(network):
    network.name("grpc.test", OTHER)
    command = [sys.executable, grpc_host.__file__, network.authority.issue("grpc.test"), network.authority.leaf_key]
    return int(network.spawn(command, stdout=subprocess.PIPE).stdout.readline())


@pytest.fixture(scope="module")
def guest(online, network, secret, grpc_port):
    for name in ("echo.test", "secret.echo.test"):
        network.serve(name, sites.echo)
    network.name("shell.test", OTHER)
    allowed = policy(
        *(f"{prefix}{site}.test" for site in SITES for prefix in ("", "secret.")),
        rule("grpc.test", ports=[grpc_port]),
        rule("shell.test", ports=[SSH_PORT, GREETER_PORT, DIGEST_PORT, EARLY_END_PORT, MAIL_PORT, DATABASE_PORT]),
        rule("shell.test", ports=[HASTY_PORT, ANTIQUE_PORT]),
        rule("shell.test", ports=[UDP_PORT], protocols=["udp"]),
        credentials=[
            credential("git.test", secret, binding={"basic_username": "git"}),
            *(credential(f"secret.{site}.test", secret) for site in SITES),
        ],
    )
    sandbox = online.api.create(network_policy=allowed)
    yield sandbox
    sandbox.delete()


@pytest.fixture(scope="module")
def node(guest):
    lend_program(guest, "node")
    return lambda program, *arguments: succeeding(guest.run("node", "-e", program, *arguments))


def succeeding(result):
    assert result.exit["exit_code"] == 0, result.stderr.decode()
    return result.stdout.decode().strip()


def python(guest, program, *arguments):
    return succeeding(guest.run("python3", "-c", program, *map(str, arguments)))


@pytest.mark.parametrize(("option", "version"), [("--http1.0", "1"), ("--http1.1", "1.1"), ("--http2", "2")])
def test_curl(guest, option, version):
    output = guest.sh(f"curl -sSf {option} -w '%{{http_version}}' https://echo.test/a?b -H 'X-Mine: é' -d body")
    seen, spoken = output.split("\n")
    assert spoken.startswith(version)
    assert {"method": "POST", "target": "/a?b", "size": 4}.items() <= json.loads(seen).items()
    assert json.loads(seen)["headers"]["x-mine"].encode("latin-1").decode() == "é"


def test_a_client_of_http2_reaches_a_server_that_has_none(guest, network):
    network.serve("old.test", sites.echo, tls=network.authority.server_context("old.test", ("http/1.1",)))
    assert json.loads(guest.sh("curl -sSf --http2 https://old.test -d body"))["size"] == 4


def test_git_clones_and_pushes_with_a_token_that_it_never_sees(guest, network, secret, tmp_path):
    run("git", "init", "--bare", "--initial-branch=main", bare := tmp_path / "project.git")
    network.serve("git.test", sites.git(tmp_path, sites.basic("git", secret.value)))
    pushed, cloned = guest.sh("""set -e
        git clone -q https://git.test/project.git first && cd first
        head -c 3M /dev/urandom >large && git add large
        git -c user.name=Test -c user.email=test@git.test -c core.compression=0 commit -qm "Add a file"
        git push -q origin HEAD:main && git rev-parse HEAD
        git clone -q https://git.test/project.git ../second && git -C ../second rev-parse HEAD
    """).split()
    assert pushed == cloned == run("git", "-C", bare, "rev-parse", "main")


def test_pip_installs_from_an_index(guest, network, tmp_path):
    (project := tmp_path / "simple/greeting").mkdir(parents=True)
    with zipfile.ZipFile(project / "greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('hello from a wheel')")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    network.serve_directory("pip.test", tmp_path)
    install = "pip install -q --disable-pip-version-check --no-compile --index-url https://pip.test/simple greeting"
    assert guest.sh(f"{install} && python3 -m greeting") == "hello from a wheel"


def test_apt_installs_from_a_repository(guest, network, records, tmp_path):
    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: Test <test@apt.test>\nDescription: test\n"
    for name, content in {"DEBIAN/control": control, "usr/share/greeting": "hello from a package"}.items():
        (file := tmp_path / "tree" / name).parent.mkdir(parents=True, mode=0o755)
        file.write_text(content)
    run("dpkg-deb", "--build", tmp_path / "tree", package := tmp_path / "greeting.deb")
    digest = hashlib.sha256(package.read_bytes()).hexdigest()
    (tmp_path / "Packages").write_text(
        f"{control}Filename: greeting.deb\nSize: {package.stat().st_size}\nSHA256: {digest}\n"
    )
    network.serve_directory("apt.test", tmp_path)
    guest.write(
        "/tmp/test.list", b"deb [trusted=yes] https://apt.test ./\ndeb [trusted=yes] http://secret.apt.test ./\n"
    )
    network.serve_directory("secret.apt.test", tmp_path)
    apt = "apt-get -qq -o Dir::Etc::SourceList=/tmp/test.list -o Dir::Etc::SourceParts=- -o Acquire::Languages=none"
    script = f"{apt} update --error-on=any && {apt} install greeting >&2 && cat /usr/share/greeting"
    assert guest.sh(script, user="root") == "hello from a package"
    assert {r.connection.is_tls for r in records.requests if r.path.endswith("/Packages")} == {True, False}


def test_python_trusts_the_gateway(guest):
    program = """
import json, urllib.request
from pip._vendor import requests
print(json.load(urllib.request.urlopen("https://echo.test/urllib"))["target"])
print(requests.get("https://echo.test/requests").json()["target"])
"""
    assert python(guest, program).split() == ["/urllib", "/requests"]


def test_node_trusts_the_gateway(node):
    assert node("fetch('https://echo.test/node').then(r => r.json()).then(r => console.log(r.target))") == "/node"


def test_grpc_streams_both_ways_and_keeps_its_trailers(node, grpc_port):
    program = """
const session = require("http2").connect(`https://grpc.test:${process.argv[1]}`);
const call = words => new Promise(resolve => {
    const route = {":method": "POST", ":path": "/test.Echo/Repeat"};
    const stream = session.request({...route, "content-type": "application/grpc", te: "trailers"});
    const seen = {answers: []};
    const framed = word => Buffer.from([0, 0, 0, 0, word.length, ...Buffer.from(word)]);
    const next = word => word ? stream.write(framed(word)) : stream.end();
    stream.on("data", data => { seen.answers.push(data.subarray(5).toString()); next(words.shift()); });
    for (const event of ["response", "trailers"])
        stream.on(event, fields => Object.assign(seen, {status: fields["grpc-status"], count: fields["x-count"]}));
    stream.on("end", () => { stream.close(); resolve(seen); });
    next(words.shift());
});
Promise.all([call(["a", "b", "c"]), call(["d", "fail"]), call(["fail"])])
    .then(calls => { console.log(JSON.stringify(calls)); session.close(); });
"""
    assert json.loads(node(program, str(grpc_port))) == [
        {"answers": ["A", "B", "C"], "status": "0", "count": "3"},
        {"answers": ["D"], "status": "5"},
        {"answers": [], "status": "5"},
    ]


def test_ssh_is_allowed_by_name_and_port(guest, network, tmp_path):
    (keys := tmp_path / ".ssh").mkdir(mode=0o700)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / "key")
    (keys / "key.pub").rename(keys / "authorized_keys")
    run("dropbearkey", "-t", "ed25519", "-f", keys / "host")
    # The server sees a list of accounts of its own, with one whose home is here.
    (tmp_path / "passwd").write_text(f"tester:x:0:0::{tmp_path}:/bin/sh\n")
    server = ["unshare", "-m", "sh", "-c", "mount --bind passwd /etc/passwd && exec dropbear -i -s -j -k -r .ssh/host"]

    def serve(connection):
        with network.entered():
            subprocess.run(server, stdin=connection.socket, stdout=connection.socket, cwd=tmp_path)

    network.listen(SSH_PORT, serve)
    lend_program(guest, "ssh")
    guest.write("key", (keys / "key").read_bytes())
    ssh = "ssh -i key -o BatchMode=yes -o StrictHostKeyChecking=no -o KexAlgorithms=curve25519-sha256 tester@shell.test"
    assert guest.sh(f"chmod 600 key && echo sent | {ssh} 'cat; echo $SSH_CONNECTION'").split()[::3] == ["sent", OTHER]


def test_raw_tcp_passes_whoever_speaks_or_ends_first(guest, network):
    def end_early(connection):
        connection.sendall(b"all I have to say")
        connection.socket.shutdown(1)
        late.put(b"".join(iter(connection.recv, b"")))

    late = queue.Queue()
    for port, handler in {
        GREETER_PORT: sites.tcp_greeter,
        DIGEST_PORT: sites.tcp_digest,
        EARLY_END_PORT: end_early,
    }.items():
        network.listen(port, handler)
    program = """
import socket, sys
greeter, digest, early = (socket.create_connection(("shell.test", int(port)), 60) for port in sys.argv[1:])
print(greeter.recv(100).decode().strip())
digest.sendall(bytes(range(256)) * 16384)
digest.shutdown(socket.SHUT_WR)
print(digest.makefile().read())
print(early.makefile().read())
early.sendall(b"after its end")
"""
    digest = hashlib.sha256(bytes(range(256)) * 16384).hexdigest()
    output = python(guest, program, GREETER_PORT, DIGEST_PORT, EARLY_END_PORT)
    assert output.splitlines() == ["220 ready", digest, "all I have to say"]
    assert late.get(timeout=60) == b"after its end"


def test_other_protocols_pass_inside_tls_from_the_start_or_after_asking(guest, network):
    """As mail does on 465, and as PostgreSQL does."""

    def after_asking(connection):
        connection.recv(8)
        connection.sendall(b"S")
        context = network.authority.server_context("shell.test")
        connection.socket = context.wrap_socket(connection.socket, server_side=True)
        sites.tcp_greeter(connection)

    network.listen(MAIL_PORT, sites.tcp_greeter, tls=True)
    network.listen(DATABASE_PORT, after_asking)
    guest.write("/tmp/upstream.pem", network.authority.certificate.read_bytes())
    program = """
import socket, ssl, sys
mail, database = (socket.create_connection(("shell.test", int(port)), 60) for port in sys.argv[1:])
database.sendall((8).to_bytes(4) + (80877103).to_bytes(4))
assert database.recv(1) == b"S"
for end, authority in ((mail, None), (database, "/tmp/upstream.pem")):
    end = ssl.create_default_context(cafile=authority).wrap_socket(end, server_hostname="shell.test")
    print(end.recv(100).decode().strip())
    end.sendall(b"QUIT now\\r\\n")
    print(end.recv(100).decode().strip())
"""
    assert python(guest, program, MAIL_PORT, DATABASE_PORT).splitlines() == ["220 ready", "QUIT now"] * 2


def test_udp_passes_by_name_where_a_rule_says_so(guest, network):
    network.listen_udp(UDP_PORT, bytes.upper)
    program = """
import socket, sys
end = socket.socket(type=socket.SOCK_DGRAM)
end.settimeout(60)
end.connect(("shell.test", int(sys.argv[1])))
for size in (1, 1400, 9000):
    end.send(b"a" * size)
    print(end.recv(65536) == b"A" * size)
"""
    assert python(guest, program, UDP_PORT).split() == ["True"] * 3


@versions
@pytest.mark.parametrize("host", ["stream.test", "secret.stream.test"])
def test_each_server_sent_event_arrives_before_the_next_is_made(guest, network, host, version):
    network.serve(host, sites.events(events := queue.Queue()))
    with guest.stream("curl", "-sSfN", "--max-time", "60", version, f"https://{host}") as frames:
        for word in ("one", "two", "three"):
            events.put(word)
            read_until(frames, f"data: {word}\n\n".encode())
        events.put(None)
        assert Result(list(frames)).exit["exit_code"] == 0


def test_a_reply_streams_while_its_request_still_does(guest, network):
    network.serve("stream.test", lambda request: Reply(piece.upper() for piece in request.pieces))
    program = """
import socket, ssl
plain = socket.create_connection(("stream.test", 443), 60)
end = ssl.create_default_context().wrap_socket(plain, server_hostname="stream.test")
end.sendall(b"POST / HTTP/1.1\\r\\nHost: stream.test\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n")
lines = end.makefile("rb")
for word in (b"one", b"two"):
    end.sendall(b"3\\r\\n%s\\r\\n" % word)
    print(next(line for line in lines if word.upper() in line).decode().strip())
"""
    assert python(guest, program).split() == ["ONE", "TWO"]


@with_and_without_a_secret
def test_a_websocket_carries_messages_both_ways(guest, host):
    lend_package(guest, websocket)
    program = """
import os, sys, websocket
for scheme in ("ws", "wss"):
    end = websocket.create_connection(f"{scheme}://{sys.argv[1]}/", timeout=60, header=["Authorization: mine"])
    end.send("héllo")
    assert end.recv() == "héllo"
    end.send_binary(sent := os.urandom(200_000))
    assert end.recv() == sent
    end.ping("there")
    assert end.recv_data(control_frame=True) == (websocket.ABNF.OPCODE_PONG, b"there")
    end.send("authorization")
    print(end.recv().split()[-1])
    end.close()
"""
    assert python(guest, program, host).split() == ["mine", "*" * 32 if host.startswith("secret") else "mine"]


@versions
def test_a_large_upload_arrives_whole(guest, version):
    block = os.urandom(MIB)
    guest.write("/tmp/block", block)
    upload = f"for i in $(seq 24); do cat /tmp/block; done | curl -sSf {version} -T - https://secret.echo.test/up"
    seen = json.loads(guest.sh(upload))
    assert (seen["size"], seen["sha256"]) == (24 * MIB, hashlib.sha256(block * 24).hexdigest())


@pytest.mark.parametrize("url", ["--http1.1 https://secret.big.test", "--http2 https://secret.big.test", "big.test"])
def test_a_large_download_arrives_whole(guest, network, url):
    content = os.urandom(8 * MIB)
    for name in ("big.test", "secret.big.test"):
        network.serve(name, lambda request: Reply(content))
    assert guest.sh(f"curl -sSf {url} | md5sum").split()[0] == hashlib.md5(content).hexdigest()


@versions
@with_and_without_a_secret
def test_trailers_and_replies_without_a_body_pass(guest, network, host, version):
    network.serve(name := host.replace("echo", "stream"), lambda request: Reply(status=int(request.path[1:])))
    heads = guest.sh(
        f"curl -sS {version} -D - -o /dev/null 'https://{host}/?in=trailer' -: -sSI {version} https://{host} "
        f"-: -sSi {version} https://{name}/204 https://{name}/304 https://{name}/404"
    )
    assert "\r\n\r\nx-echo:" in heads.lower()
    assert re.findall(r"(?m)^HTTP/\S+ (\d+)", heads) == ["200", "200", "204", "304", "404"]


def test_a_reply_that_the_server_cuts_short_is_not_passed_off_as_whole(guest, network):
    def cut(request):
        yield b"the first half"
        request.connection.socket.shutdown(2)

    network.serve("stream.test", lambda request: Reply(cut(request)))
    script = "for way in '--http1.1 https' https http; do curl -so /dev/null $way://stream.test; echo $?; done"
    assert "0" not in guest.sh(script).split()


def test_an_upload_goes_on_after_an_early_reply_that_closes(guest, network):
    def hasty(connection):
        head = connection.recv()
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        sizes.put(b"".join([head, *iter(connection.recv, b"")]).count(0))

    sizes = queue.Queue()
    network.listen(HASTY_PORT, hasty)
    program = """
import socket, sys
end = socket.create_connection(("shell.test", int(sys.argv[1])), 60)
end.sendall(b"PUT / HTTP/1.1\\r\\nHost: shell.test\\r\\nContent-Length: 1000000\\r\\n\\r\\n")
print(end.recv(4096).split()[1].decode())
end.sendall(bytes(1000000))
"""
    assert python(guest, program, HASTY_PORT) == "200"
    assert sizes.get(timeout=60) == 1_000_000


def test_a_body_that_ends_with_its_connection_still_does(guest, network):
    network.listen(ANTIQUE_PORT, lambda end: end.recv() and end.sendall(b"HTTP/1.0 200 OK\r\n\r\nall of it"))
    assert guest.sh(f"curl -sSf --raw http://shell.test:{ANTIQUE_PORT}") == "all of it"
