"""A plugin of the Firecracker run: whichever tests are selected, none passes on another VMM."""

import sys
from pathlib import Path

import pytest

from support import firecracker


def pytest_ignore_collect(collection_path):
    """The other modules are slow to import under emulation, and some need extensions built for the host's Python."""
    if collection_path.match("test_*.py") and "mark.firecracker" not in collection_path.read_text():
        return True
    return None


@pytest.fixture(scope="session", autouse=True)
def _sandboxes_run_in_the_given_firecracker(server):
    sandbox = server.api.create()
    running = Path(f"/proc/{server.vmm_pid(sandbox)}/exe").read_bytes()
    sandbox.delete()
    if running != Path(firecracker.PROGRAM).read_bytes():
        pytest.exit("the server did not choose the Firecracker under test", returncode=1)


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    """At once, since the outer machine may not live to print the summary."""
    if report.failed:
        print(f"\n{report.nodeid}\n{report.longreprtext}", file=sys.__stdout__, flush=True)
