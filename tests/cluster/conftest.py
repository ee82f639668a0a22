"""The tests of a cluster, on real PostgreSQL, MinIO and Kubernetes. scripts/test --cluster runs them."""

import contextlib
import functools
import shutil
import tempfile
from pathlib import Path

import pytest

import e2e.conftest
from cluster.fleet import Fleet
from cluster.kubernetes import Kubernetes
from cluster.machines import SUBNET, run
from cluster.release import REPOSITORY, TAG, Release
from cluster.services import Minio, Postgres
from cluster.witness import Witness
from e2e.conftest import (  # noqa: F401
    installation,
    network,
    program,
    pytest_sessionstart,
    pytest_xdist_setupnodes,
    records,
    vmm_options,
    workspace,
)
from support.authority import Authority
from support.network import HOST, ip
from support.server import copy_installation


def pytest_addoption(parser):
    e2e.conftest.pytest_addoption(parser)


@pytest.fixture(scope="session")
def new_data_dir(installation, workspace):
    """With the base template alone, since every system template goes into the image and into each bucket."""

    def copy():
        data_dir = copy_installation(installation, Path(tempfile.mkdtemp(dir=workspace)) / "data")
        for image in data_dir.glob("parts/*/image"):
            if image.parent.name != "base":
                shutil.rmtree(image.parent)
        return data_dir

    return copy


@pytest.fixture(scope="session")
def authority(workspace):
    return Authority(workspace / "cluster-authority")


@pytest.fixture(scope="session")
def postgres(workspace):
    service = Postgres(workspace / "postgres").start()
    yield service
    service.stop()


@pytest.fixture(scope="session")
def minio(workspace, authority):
    service = Minio(workspace / "minio", authority).start()
    yield service
    service.stop()


@pytest.fixture(scope="session")
def hosts(network):
    """The test hosts, in reach of every machine. A worker needs `hosts.settings` among its variables."""
    with network.entered():
        ip(f"route add {SUBNET} via {HOST}")
    return network


@pytest.fixture(scope="module")
def kubernetes(workspace):
    cluster = Kubernetes(Path(tempfile.mkdtemp(dir=workspace)) / "kubernetes")
    try:
        yield cluster.start()
    finally:
        cluster.stop()


@pytest.fixture(scope="module")
def installed(pytestconfig, kubernetes, program, new_data_dir, postgres, minio, hosts):
    image = kubernetes.directory / "berth.tar"
    options = [f"--program={program}", f"--installation={new_data_dir()}", f"--tag={REPOSITORY}:{TAG}"]
    run(pytestconfig.rootpath / "scripts/build-image", *options, f"--output={image}")
    kubernetes.load(image)
    release = Release(kubernetes, postgres, minio, hosts)
    try:
        release.install()
    finally:
        print(release.logs())
    return release


@pytest.fixture
def berth(installed):
    """The release. Nodes that the test stopped are started again, and its sandboxes are deleted."""
    yield installed
    print(installed.logs())
    installed.restore()


@pytest.fixture
def witness(hosts):
    return functools.partial(Witness, hosts)


@pytest.fixture(scope="session")
def new_fleet(workspace, program, new_data_dir, postgres, minio, authority, vmm_options):
    """A context manager. The options and variables are the workers'."""

    @contextlib.contextmanager
    def start(*options, workers=2, apis=1, variables=None, api_options=()):
        fleet = Fleet(Path(tempfile.mkdtemp(dir=workspace)), program, new_data_dir, postgres, minio, authority)
        try:
            for _ in range(workers):
                fleet.launch_worker(*vmm_options, *options, variables=variables)
            for _ in range(apis):
                fleet.launch_api(*api_options)
            for role in fleet.workers + fleet.apis:
                role.wait_until_ready()
            yield fleet
        finally:
            print(fleet.logs())
            fleet.remove()

    return start


@pytest.fixture
def start_fleet(new_fleet):
    """For a test that harms its fleet, or needs other options."""
    with contextlib.ExitStack() as fleets:
        yield lambda *options, **settings: fleets.enter_context(new_fleet(*options, **settings))


@pytest.fixture(scope="session")
def shared_fleet(new_fleet, hosts):
    with new_fleet(workers=2, apis=2, variables=hosts.settings) as fleet:
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    """Two workers and two API pods. What the test stopped is started again, and its sandboxes are deleted."""
    yield shared_fleet
    print(shared_fleet.logs())
    shared_fleet.restore()
