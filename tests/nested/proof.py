"""A plugin of the Firecracker run: whichever tests are selected, none passes on another VMM."""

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
