"""The same API over TLS."""

import os
import socket
import ssl
import subprocess
import urllib.parse

import pytest

from support.api import Api
from support.server import clean_environment
from support.sockets import Socket


def make_certificate(directory, name):
    certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=berth"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    return certificate, key


@pytest.fixture(scope="module")
def server(new_server, workspace):
    """The key is for root alone to read, as an operator would keep it."""
    certificate, key = make_certificate(workspace, "server")
    key.chmod(0o600)
    own = new_server("--tls-cert", certificate, "--tls-key", key, tls=ssl.create_default_context(cafile=certificate))
    yield own
    own.remove()


def test_commands_files_and_sockets_work_over_tls(api, sandbox):
    assert api.url.startswith("https://")
    data = os.urandom(3_000_000)
    sandbox.write("data", data)
    assert sandbox.read("data") == sandbox.run("cat", "data").stdout == data
    with Socket(api, sandbox.command("cat", stdin=True)) as attached:
        for start in range(0, 100_000, 10_000):
            attached.write(data[start : start + 10_000])
        attached.send("close_stdin")
        assert attached.finish().stdout == data[:100_000]


def test_a_failed_handshake_gets_no_answer_and_harms_no_other(api):
    address = urllib.parse.urlsplit(api.url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as plain:
        plain.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        assert b"HTTP" not in plain.recv(1000)
    with pytest.raises(ssl.SSLCertVerificationError):
        Api(api.url, api.key, ssl.create_default_context()).request("GET", "/healthz")
    assert api.request("GET", "/healthz").status == 200


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion:DeprecationWarning")
def test_old_versions_of_tls_are_refused(api):
    old = ssl.create_default_context()
    old.set_ciphers("ALL:@SECLEVEL=0")
    old.minimum_version = old.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"):
        Api(api.url, api.key, old).request("GET", "/healthz")


def test_a_server_with_a_wrong_key_says_so_and_does_not_start(program, new_data_dir, vmm_options, tmp_path):
    certificate, _ = make_certificate(tmp_path, "one")
    _, other_key = make_certificate(tmp_path, "other")
    serve = [program, "serve", "--data-dir", new_data_dir(), "--listen", "127.0.0.1:0", *vmm_options]
    for options, saying in (
        ([], "go together"),
        (["--tls-key", "/missing"], "/missing"),
        (["--tls-key", other_key], str(other_key)),
    ):
        ended = subprocess.run(
            [*serve, "--tls-cert", certificate, *options],
            env=clean_environment(),
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert ended.returncode != 0
        assert saying in ended.stderr
