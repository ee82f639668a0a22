"""A server with a domain and TLS: its certificate, `berth env`, and HTTP/2."""

import contextlib
import hashlib
import json
import os
import shlex
import ssl
import subprocess
from pathlib import Path

import h2.errors
import h2.events
import httpx
import pytest

from support.api import TIMEOUT, Result
from support.cli import Cli, client_of
from support.http2 import Connection
from support.ports import HTTP, expose, host_of, open_socket, port_session, saying, start_services
from support.server import KEY, clean_environment, wait_until
from support.site import NEW_KEY, SelfSignedServer, openssl

DOMAIN = "boxes.localhost"


@pytest.fixture(scope="module")
def server(program, new_data_dir, vmm_options):
    own = SelfSignedServer(program, new_data_dir(), [*vmm_options, "--domain", "*.Boxes.localhost."]).start()
    yield own
    own.remove()


@pytest.fixture(scope="module")
def guest(module_sandbox):
    expose(start_services(module_sandbox), HTTP, visibility="public")
    return module_sandbox


@pytest.fixture
def client(server):
    settings = {"http2": True, "http1": False, "trust_env": False, "timeout": TIMEOUT}
    with httpx.Client(base_url=server.api.url, verify=server.trust(), **settings) as opened:
        opened.headers["Authorization"] = f"Bearer {KEY}"
        yield opened


@pytest.fixture
def frames(server):
    with Connection(server.api, server.trust()) as connection:
        yield connection


def exported(berth, *options):
    words = shlex.split(berth("env", *options))
    return dict(word.split("=", 1) for word in words if word != "export")


def curl(variables, *words, **options):
    command = ["curl", "--silent", "--show-error", "--noproxy", "*", *words]
    return subprocess.run(command, env={"PATH": os.defpath, **variables}, capture_output=True, **options)


def authorities_in(path):
    return {authority["serialNumber"] for authority in ssl.create_default_context(cafile=path).get_ca_certs()}


def test_berth_env_is_all_that_curl_needs_to_reach_a_port_by_name(server, guest, tmp_path):
    variables = exported(client_of(server))
    data = os.urandom(3_000_000)
    url = f"https://{host_of(guest, HTTP, variables['E2B_DOMAIN'])}"
    for version in ("2", "1.1"):
        options = [f"--http{version}", "--write-out", "%{stderr}%{http_version}", "-H", "Expect: 100-continue"]
        result = curl(variables, *options, "--upload-file", "-", f"{url}/up", input=data)
        assert result.stderr.decode() == version
        seen = json.loads(result.stdout)
        assert (seen["sha256"], seen["headers"]["x-forwarded-proto"]) == (hashlib.sha256(data).hexdigest(), "https")
    assert b"certificate" in curl({}, url).stderr
    assert guest.id in Cli(server.program, tmp_path, **variables)("ls")


def test_berth_env_adds_to_what_clients_trust_already(server, tmp_path):
    ours, theirs = server.data_dir / "site-ca.pem", tmp_path / "it's theirs.pem"
    openssl(f"req -x509 {NEW_KEY} -keyout /dev/null -out", theirs)
    remote = Cli(
        server.program, tmp_path, XDG_CACHE_HOME=str(tmp_path), SSL_CERT_FILE="", NODE_EXTRA_CA_CERTS=str(theirs)
    )
    options = ["--url", f"{server.api.url}/", "--api-key", KEY, "--ca", ours]
    variables = exported(remote, *options)
    assert {variables[f"E2B_{name}_URL"] for name in ("API", "SANDBOX", "VOLUME_API")} == {server.api.url}
    assert variables["E2B_API_KEY"] == KEY
    system = authorities_in("/etc/ssl/certs/ca-certificates.crt")
    assert authorities_in(variables["SSL_CERT_FILE"]) == system | authorities_in(ours) != authorities_in(ours)
    assert authorities_in(variables["NODE_EXTRA_CA_CERTS"]) == authorities_in(theirs) | authorities_in(ours)
    assert Path(variables["SSL_CERT_FILE"]).parent == tmp_path / "berth"
    assert exported(remote.with_variables(**variables)) == variables


def test_the_authority_can_vouch_for_the_domain_alone_and_guests_do_not_trust_it(server, guest, tmp_path):
    authority, key = server.data_dir / "site-ca.pem", server.data_dir / "site-ca.key"
    assert {(path.stat().st_uid, path.stat().st_mode & 0o77) for path in server.data_dir.glob("site*.key")} == {(0, 0)}
    for name, is_trusted in ((f"DNS:a.{DOMAIN}", True), ("DNS:example.com", False), ("IP:203.0.113.1", False)):
        issue = f"req {NEW_KEY} -keyout /dev/null -addext subjectAltName={name} -addext basicConstraints=CA:FALSE"
        assert openssl(issue, "-CA", authority, "-CAkey", key, "-out", tmp_path / "leaf").returncode == 0
        verdict = openssl("verify -CAfile", authority, tmp_path / "leaf")
        assert (verdict.returncode == 0, "subtree violation" in verdict.stderr) == (is_trusted, not is_trusted)
    assert authority.read_bytes() not in guest.read("/etc/ssl/certs/ca-certificates.crt")


def test_a_websocket_passes_over_tls(api, guest):
    with open_socket(api, "/socket", host=host_of(guest, HTTP, DOMAIN)) as socket:
        socket.send("hello")
        assert (socket.recv(), socket.recv()) == (">", "hello")


def test_the_api_works_over_http2(client, guest):
    data = os.urandom(5_000_000)
    assert client.put(guest.file_url("data"), content=iter([data[:1], data[1:]])).http_version == "HTTP/2"
    assert client.get(guest.file_url("data")).content == data
    stream = client.post(
        f"{guest.path}/commands", json={"command": ["echo", "hi"]}, headers={"Accept": "text/event-stream"}
    )
    assert Result([json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]).stdout == b"hi\n"
    head = client.head("/openapi.json")
    assert (head.content, int(head.headers["Content-Length"])) == (b"", len(client.get("/openapi.json").content))
    assert client.put(guest.file_url("data"), content=data, headers={"Authorization": "x"}).status_code == 401
    assert client.get("/healthz", headers={"X-Large": "x" * 40_000}).status_code == 431


def test_a_stream_that_nobody_reads_leaves_a_part_of_the_window_to_the_others(frames, guest):
    host, window = host_of(guest, HTTP, DOMAIN), 2**21
    frames.h2.increment_flow_control_window(window)
    unread = frames.request("/endless", host=host)
    frames.h2.increment_flow_control_window(window, unread)
    taken = 0
    while taken < window * 3 // 4:
        taken += len(frames.expect(h2.events.DataReceived, unread).data)
    for _ in range(10):
        frames.expect(h2.events.StreamEnded, frames.request("/", host=host))
    assert frames.h2.inbound_flow_control_window > window // 8
    frames.h2.acknowledge_received_data(taken, unread)
    frames.events.clear()
    frames.expect(h2.events.DataReceived, unread)


def test_httpx_goes_on_beside_a_stream_that_it_does_not_read(client, guest):
    with client.stream("GET", "/endless", headers={"Host": host_of(guest, HTTP, DOMAIN)}):
        received = 0
        while received < 40_000_000:
            received += len(client.get("/openapi.json").content)


def test_an_upload_that_nobody_reads_blocks_no_other(frames, guest):
    host = host_of(guest, HTTP, DOMAIN)
    stuck = frames.request("/mirror", "POST", host, end_stream=False)
    sent = 0
    for _ in range(20):
        while size := min(frames.h2.local_flow_control_window(stuck), frames.h2.max_outbound_frame_size):
            frames.h2.send_data(stuck, bytes(size))
            sent += size
        other = frames.request("/", "POST", host, end_stream=False)
        frames.h2.send_data(other, b"body", end_stream=True)
        assert frames.status(other) == 200
    assert sent > 256 * 1024


def test_streams_run_side_by_side_and_end_as_the_service_or_the_client_ends_them(frames, guest):
    host = host_of(guest, HTTP, DOMAIN)
    held = [frames.request(f"/hold?{number}" if number == 7 else "/hold", host=host) for number in range(20)]
    assert {frames.expect(h2.events.DataReceived, stream).data for stream in held} == {b"data: held\n\n"}
    frames.h2.reset_stream(held[7])
    assert frames.expect(h2.events.DataReceived, frames.request("/report", host=host)).data == b"7"
    short = frames.request(saying("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"), host=host)
    assert frames.expect(h2.events.StreamReset, short).error_code == h2.errors.ErrorCodes.INTERNAL_ERROR
    crumbs = frames.request("/", host=host, headers=[("cookie", "a=1"), ("cookie", "b=2")])
    assert json.loads(frames.expect(h2.events.DataReceived, crumbs).data)["headers"]["cookie"] == "a=1; b=2"


def test_a_flood_of_resets_ends_its_own_connection_only(frames, client):
    with contextlib.suppress(OSError):
        for _ in range(100):
            for _ in range(100):
                frames.h2.reset_stream(frames.request("/healthz"))
            frames.h2.ping(b"12345678")
            if isinstance(
                end := frames.expect(h2.events.PingAckReceived | h2.events.ConnectionTerminated),
                h2.events.ConnectionTerminated,
            ):
                break
    assert end.error_code != h2.errors.ErrorCodes.NO_ERROR
    assert client.get("/healthz").status_code == 200


def test_streams_with_no_key_cannot_fill_the_server_and_a_restart_keeps_the_authority(server, guest):
    authority, options = (server.data_dir / "site-ca.pem").read_bytes(), server.options
    server.stop()
    server.options = [*options, "--max-connections", "8"]
    server.start()
    assert (server.data_dir / "site-ca.pem").read_bytes() == authority
    host, token = host_of(guest, HTTP, DOMAIN), ("x-berth-token", port_session(guest, HTTP)["attach"]["token"])
    expose(guest, HTTP)
    with Connection(server.api, server.trust()) as owner, Connection(server.api, server.trust()) as stranger:
        assert owner.status(owner.request("/hold", host=host, headers=[token])) == 200
        for _ in range(20):
            stranger.request("/openapi.json", end_stream=False)
        assert stranger.expect(h2.events.StreamReset).error_code == h2.errors.ErrorCodes.REFUSED_STREAM
        assert expose(guest, HTTP, visibility="public")
        owner.h2.ping(b"12345678")
        owner.expect(h2.events.PingAckReceived)
    server.stop()
    server.options = options
    server.start()


def test_a_wildcard_certificate_serves_the_api_and_the_ports(program, new_data_dir, vmm_options, tmp_path):
    data_dir, certificate, key = new_data_dir(), tmp_path / "certificate", tmp_path / "key"
    openssl(f"req -x509 {NEW_KEY} -addext subjectAltName=DNS:*.{DOMAIN}", "-out", certificate, "-keyout", key)
    serve = [program, "serve", "--data-dir", data_dir, "--listen", "127.0.0.1:0", *vmm_options]
    serve += ["--tls-cert", certificate, "--tls-key", key]
    (data_dir / "server.json").unlink(missing_ok=True)
    with subprocess.Popen([*serve, "--domain", DOMAIN], env=clean_environment()) as process:
        try:
            wait_until((data_dir / "server.json").exists)
            url = json.loads((data_dir / "server.json").read_text())["url"]
            assert url.startswith(f"https://api.{DOMAIN}:")
            assert json.loads(curl({}, "--cacert", certificate, f"{url}/healthz").stdout) == {"ok": True}
            assert b"not found" in curl({}, "--cacert", certificate, url.replace("api", "80-absent")).stdout
        finally:
            process.terminate()
    berth = Cli(program, data_dir)
    for domain in ("https://sb.example.com", "sb..example", "127.0.0.1", "bücher.example", "a/b"):
        assert "--domain must be a name" in berth.fails(*serve[1:], "--domain", domain)
    assert "either" in berth.fails(*serve[1:], "--tls-self-signed")
