"""Imported systems at work: they trust the gateway, and Debian's Podman runs containers."""

import subprocess
from pathlib import Path

import pytest

from support import images
from support.cli import client_of
from support.images import directory, import_image, member, symlink, tar
from support.web import Reply

HOST = "imported.test"
OPENED = {"version": "v1", "tls_interception": "on", "egress": {"default_action": "deny", "allow": [{"domain": HOST}]}}


@pytest.fixture(scope="module", autouse=True)
def site(network):
    network.serve(HOST, lambda _: Reply(b"from outside"))


def alpine_style(scratch):
    """BusyBox behind absolute links, musl, a bundle with a link to it, and a resolv.conf that leads nowhere."""
    source = b"#include <netdb.h>\nint main(int argc, char **argv) { return !gethostbyname(argv[1]); }\n"
    subprocess.run(["musl-gcc", "-x", "c", "-o", scratch / "lookup", "-"], input=source, check=True)
    [loader] = Path("/lib").glob("ld-musl-*.so.1")
    return [
        *images.busybox(symlink, "/bin/busybox"),
        member(f"lib/{loader.name}", loader.read_bytes(), 0o755),
        member("usr/bin/lookup", (scratch / "lookup").read_bytes(), 0o755),
        member("etc/passwd", b"root:x:0:0:root:/root:/bin/ash\n"),
        member("etc/ssl/certs/ca-certificates.crt"),
        symlink("etc/ssl/cert.pem", "certs/ca-certificates.crt"),
        symlink("etc/resolv.conf", "../run/resolver/resolv.conf"),
        directory("var"),
        symlink("var/run", "../run"),
    ]


def test_an_alpine_style_image_resolves_names_and_trusts_the_gateway(online_api, tmp_path):
    import_image(online_api, "alpine", tar([*alpine_style(tmp_path), *images.host_programs("curl")]))
    sandbox = online_api.create(template="alpine", network_policy=OPENED)
    assert sandbox.sh(f"lookup {HOST} && curl -sS --cacert /etc/ssl/cert.pem https://{HOST}") == "from outside"


def test_an_image_with_only_one_program_trusts_the_gateway_under_the_template_s_policy(online_api):
    import_image(online_api, "curl", tar(images.host_programs("curl")), network_policy=OPENED, user="65532")
    sandbox = online_api.create(template="curl")
    assert sandbox.run("curl", "-sS", f"https://{HOST}").stdout == b"from outside"
    assert sandbox.run("curl", "-sS", "https://other.test").exit["exit_code"] == 6


def test_debian_s_podman_runs_a_container_on_a_bridge(online, online_api):
    client_of(online)("template", "import", "podman", images.FETCHED / "podman.tar")
    sandbox = online_api.create(template="podman", network_policy=OPENED)
    assert sandbox.sh(f"curl -sS https://{HOST}") == "from outside"
    sandbox.write("/tmp/busybox.tar", tar(images.busybox(symlink, "busybox")))
    inside = f'wget -qO /page http://{HOST} && echo " via $(hostname -i)" >>/page && exec httpd -f'
    script = f"""set -e
        podman import /tmp/busybox.tar busybox >&2
        podman run --detach --network bridge --publish 8080:80 --memory 64m busybox sh -c '{inside}' >&2
        curl -sS --retry 60 --retry-all-errors --retry-delay 1 http://127.0.0.1:8080/page"""
    assert sandbox.sh(script) == "from outside via 10.88.0.2"
