"""E2B's own `e2b` program against a real server."""

import contextlib
import json
import os
import pty
import re
import subprocess

import pytest

from support import images
from support.e2b import CommandLine
from support.registry import MockRegistry
from support.server import wait_until


@pytest.fixture
def e2b(server, api, tmp_path):
    return CommandLine(server, tmp_path)


def create(e2b, *words):
    return e2b("sandbox", "create", "--detach", *words).strip()


def listed(e2b, *words):
    return [item["sandboxId"] for item in json.loads(e2b("sandbox", "list", "--format=json", *words))]


def test_a_sandbox_is_created_used_paused_and_killed(e2b, api):
    sandbox = create(e2b)
    assert sandbox in listed(e2b) and f"sbx_{sandbox}" in api.sandbox_ids()
    script = 'echo "$USER $PWD $A"; cat; echo no >&2; exit 3'
    done = e2b.run("sandbox", "exec", "-u", "root", "-c", "/tmp", "-e", "A=a b", sandbox, script, input="€ in\n")
    assert (done.returncode, done.stdout, done.stderr) == (3, "root /tmp a b\n€ in\n", "no\nexit status 3\n")
    wait_until(lambda: "memUsed" in e2b("sandbox", "metrics", "--format=json", sandbox))

    e2b("sandbox", "pause", sandbox)
    assert listed(e2b, "--state=paused") == [sandbox]
    e2b("sandbox", "resume", sandbox)
    assert json.loads(e2b("sandbox", "info", "--format=json", sandbox))["state"] == "running"
    assert "INFO" in e2b("sandbox", "logs", sandbox)

    e2b("sandbox", "snapshot", "create", "--name", "from-cli", sandbox)
    snapshot = re.search(r"\S*from-cli:\w+", e2b("sandbox", "snapshot", "list"))[0]
    assert "deleted" in e2b("sandbox", "snapshot", "delete", snapshot)
    e2b("sandbox", "kill", sandbox)
    assert sandbox not in listed(e2b)


def test_connect_gives_a_terminal(e2b, sandbox):
    ours, theirs = pty.openpty()
    command = [*e2b.command, "sandbox", "connect", sandbox.id.removeprefix("sbx_")]
    with subprocess.Popen(command, env=e2b.environment, stdin=theirs, stdout=theirs, stderr=theirs) as client:
        os.close(theirs)
        try:
            screen = b""
            while b"user@" not in screen:
                screen += os.read(ours, 4096)
            os.write(ours, b"tty > /tmp/seen; exit\r")
            assert client.wait(timeout=120) == 0
        finally:
            client.kill()
            os.close(ours)
    assert sandbox.read("/tmp/seen").startswith(b"/dev/pts/")


def test_a_template_is_built_from_a_dockerfile_listed_and_deleted(start_server, tmp_path):
    files = [
        *images.busybox(),
        *images.host_programs("bash"),
        images.symlink("bin/bash", "/usr/bin/bash"),
        images.member("sbin/apk", b"#!/bin/sh\n", 0o755),  # there is nowhere to get the tools that a build adds
        images.member("etc/passwd", b"root:x:0:0::/root:/bin/sh\n"),
    ]
    layout = images.Layout(tmp_path / "layout")
    layout.tag("1", layout.image([images.tar(files)]))
    (tmp_path / "note").write_text("copied")
    (tmp_path / "Dockerfile").write_text("FROM small:1\nCOPY note /note\n")
    with contextlib.closing(MockRegistry(layout)) as registry:
        e2b = CommandLine(start_server("--registry-mirror", registry.url), tmp_path)
        e2b("template", "create", "from-dockerfile")
    sandbox = create(e2b, "from-dockerfile")
    assert e2b("sandbox", "exec", sandbox, "cat /note") == "copied"
    e2b("sandbox", "kill", sandbox)

    assert "from-dockerfile" in e2b("template", "list")
    e2b("template", "delete", "--yes", "from-dockerfile")
    assert "from-dockerfile" not in e2b("template", "list")
