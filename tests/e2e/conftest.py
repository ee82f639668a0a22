"""The end-to-end tests start the real server and real VMs. scripts/test runs them as root, in a sealed network."""

import contextlib
import fcntl
import os
import shlex
import shutil
import signal
import socket
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from support.api import Sandbox
from support.network import Network
from support.server import Server, copy_installation


def pytest_addoption(parser):
    parser.addoption("--berth", default="build/berth", help="the program to test")
    parser.addoption("--installation", default="build/test-data", help="a data directory that berth setup made")
    parser.addoption("--previous", help="an earlier build of it, to upgrade from")
    parser.addoption("--full-load", action="store_true", help="run the load test at its full size and length")
    parser.addoption("--vmm", default="auto", help="passed to berth serve")


def pytest_sessionstart():
    # A shell ignores SIGINT for what it runs in the background, and every program under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if any(Path("/proc/net/route").read_text().splitlines()[1:]) or "lo" not in dict(socket.if_nameindex()).values():
        pytest.exit("these tests run only in a network namespace with no route: use scripts/test", returncode=2)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config, specs):
    """Each worker is sealed by itself, so it sees only its own network and its own processes."""
    for spec in specs:
        spec.python = shlex.join([str(config.rootpath / "scripts/sealed"), sys.executable])


@pytest.fixture(scope="session")
def program(pytestconfig):
    return Path(pytestconfig.getoption("--berth")).resolve()


@pytest.fixture
def only_own_threads(program):
    if b"libtsan.so" in program.read_bytes():
        pytest.skip("ThreadSanitizer adds a thread to each process, before that gives up its privilege")


@pytest.fixture(scope="session")
def workspace(pytestconfig):
    """Beside the installation, since copies of it are hard links."""
    path = Path(tempfile.mkdtemp(prefix="test-run-", dir=Path(pytestconfig.getoption("--installation")).parent))
    yield path.resolve()
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def vmm_options(pytestconfig):
    return ["--vmm", pytestconfig.getoption("--vmm")]


@pytest.fixture(scope="session")
def installation(pytestconfig, program, workspace, vmm_options):
    """Served once, so that every copy has this build's runtime and a booted base template."""
    path = Path(pytestconfig.getoption("--installation")).resolve()
    run = os.environ.get("PYTEST_XDIST_TESTRUNUID", uuid.uuid4().hex)
    with path.with_name(f"{path.name}.served").open("a+") as last_run:
        fcntl.flock(last_run, fcntl.LOCK_EX)
        last_run.seek(0)
        if last_run.read() != run:
            Server(program, path, workspace / "first.log", vmm_options).start().stop()
            last_run.truncate(0)
            last_run.write(run)
    return path


@pytest.fixture(scope="session")
def new_data_dir(installation, workspace):
    return lambda: copy_installation(installation, Path(tempfile.mkdtemp(dir=workspace)) / "data")


@pytest.fixture(scope="session")
def new_server(program, new_data_dir, vmm_options):
    def start(*options, tls=None, variables=None, listen="127.0.0.1:0"):
        data_dir = new_data_dir()
        log = data_dir.parent / "server.log"
        return Server(program, data_dir, log, [*vmm_options, *options], tls, variables, listen).start()

    return start


@pytest.fixture
def start_server(new_server):
    """For a test that needs other options, or a server that nothing else has used."""
    servers = []

    def start(*options, **settings):
        servers.append(new_server(*options, **settings))
        return servers[-1]

    yield start
    for server in servers:
        print(server.log.read_text()[-8000:])
        server.remove()


@pytest.fixture(scope="session")
def server(new_server):
    shared = new_server()
    yield shared
    shared.remove()


@pytest.fixture(scope="module")
def module_sandbox(server):
    sandbox = server.api.create()
    yield sandbox
    sandbox.delete()


@contextlib.contextmanager
def tidied_api(server):
    start = server.log.stat().st_size
    before = server.api.sandbox_ids()
    yield server.api
    print(server.log.read_bytes()[start:][-8000:].decode(errors="replace"))
    for sandbox_id in server.api.sandbox_ids() - before:
        Sandbox(server.api, sandbox_id).delete()


@pytest.fixture
def api(server):
    """The shared server's API. Sandboxes that the test leaves are deleted."""
    with tidied_api(server) as tidied:
        yield tidied


@pytest.fixture
def sandbox(api):
    return api.create()


@pytest.fixture
def shared(module_sandbox, api):
    """One sandbox for all the tests of a file that do it no harm."""
    return module_sandbox


@pytest.fixture
def directory(shared):
    """An empty directory of the user's in the shared sandbox."""
    path = f"/home/user/{uuid.uuid4().hex}"
    shared.files("mkdir", path=path)
    return path


@pytest.fixture(scope="session")
def network():
    """The test hosts. Their directory is one that Berth's own users can read."""
    with tempfile.TemporaryDirectory(prefix="test-hosts-") as directory:
        os.chmod(directory, 0o755)
        with contextlib.closing(Network(Path(directory))) as hosts:
            yield hosts


@pytest.fixture(scope="session")
def online(new_server, network):
    """A second shared server, to which the test hosts are the internet."""
    shared = new_server(variables=network.settings)
    yield shared
    shared.remove()


@pytest.fixture
def online_api(online):
    with tidied_api(online) as tidied:
        yield tidied


@pytest.fixture
def records(network):
    """What reaches the test hosts during this test."""
    return network.record_afresh()
