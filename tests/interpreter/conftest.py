"""The server of the code-interpreter template, run on this machine and driven by the real client.

The libraries are pinned to Debian's versions. tests/e2e/test_interpreter.py covers what needs a sandbox.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from e2b_code_interpreter import Sandbox

from support.e2b import CLIENTS, NODE, ROOT
from support.server import wait_until


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def url(home):
    links = {route.split()[0] for route in Path("/proc/net/route").read_text().splitlines()[1:]}
    # Another test may have made the link to the test hosts.
    assert links <= {"outside"}, "it runs anyone's code: use scripts/test"
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    modules = CLIENTS / "js/node_modules"
    with tempfile.TemporaryDirectory() as sockets:
        environment = {
            "PATH": f"{NODE.parent}:{modules}/.bin:{os.defpath}",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "NODE_PATH": str(modules),
            "PYTHONPATH": str(ROOT / "templates/code-interpreter"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "XDG_RUNTIME_DIR": sockets,
        }
        command = [sys.executable, "-P", "-m", "berth_interpreter", f"--port={port}", f"--home={home}"]
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: server.poll() is not None or is_listening(port))
                assert server.poll() is None
                yield f"http://127.0.0.1:{port}"
            finally:
                server.kill()


@pytest.fixture(scope="session")
def interpreter(url):
    """With `debug`, the client asks no API for a sandbox."""
    return Sandbox.create(debug=True, api_url=url, sandbox_url=url, domain="localhost", api_key="e2b_00")


@pytest.fixture
def run(interpreter):
    """Runs a cell that must succeed and write no errors."""

    def run_cell(code, **options):
        execution = interpreter.run_code(code, **options)
        assert (execution.error, execution.logs.stderr) == (None, [])
        return execution

    return run_cell
