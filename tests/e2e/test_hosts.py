"""The test hosts themselves. Other tests conclude much from their silence, so they must be shown to hear."""

import json
import socket
import subprocess

import dnslib
import pytest

from support import sites
from support.network import CDN, DNS, FORBIDDEN


def curl(network, url, *options):
    routing = ["--noproxy", "*", "--connect-to", f"::{CDN}:", "--cacert", network.authority.certificate]
    return subprocess.check_output(["curl", "-sSf", *routing, *options, url])


@pytest.mark.parametrize(
    ("scheme", "option", "version"),
    [
        ("http", "--http1.1", "1.1"),
        ("http", "--http2-prior-knowledge", "2"),
        ("https", "--http1.1", "1.1"),
        ("https", "--http2", "2"),
    ],
)
def test_requests_are_served_and_recorded(network, records, scheme, option, version):
    network.serve("echo.test", sites.echo)
    url = f"{scheme}://echo.test/needle?coding=gzip&piece=7&in=trailer"
    seen = json.loads(curl(network, url, option, "--compressed", "-d", "x" * 100_000, "-H", "Authorization: a"))
    assert (seen["version"], seen["size"]) == (version, 100_000)
    assert [request.path for request in records.requests] == ["/needle"]
    assert records.connections[0].server_name == ("echo.test" if scheme == "https" else None)
    assert records.holding("NEEDLE") and not records.holding("thread")


def test_a_directory_is_served(network, tmp_path):
    (tmp_path / "file").write_bytes(content := bytes(range(256)) * 4096)
    network.serve_directory("files.test", tmp_path)
    assert curl(network, "https://files.test/file") == content


@pytest.mark.parametrize("tcp", [False, True])
def test_queries_are_answered_and_recorded(network, records, tcp):
    network.name("*.alias.test", "CNAME target.test.")
    network.name("target.test", CDN)
    reply = dnslib.DNSRecord.parse(dnslib.DNSRecord.question("a.b.alias.test").send(DNS, tcp=tcp, timeout=30))
    assert [str(record.rdata) for record in reply.rr] == ["target.test.", CDN]
    assert [query.name for query in records.queries] == ["a.b.alias.test"]


def test_a_packet_is_recorded_though_nothing_listens(network, records):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((FORBIDDEN, 1))
    assert [(p.destination, p.port) for p in network.settle().packets if p.opens_connection] == [(FORBIDDEN, 1)]


def test_neither_side_has_a_default_route(network):
    def defaults():
        return [subprocess.check_output(["ip", family, "route", "show", "default"]) for family in ("-4", "-6")]

    with network.entered():
        assert defaults() == [b"", b""]
    assert defaults() == [b"", b""]
