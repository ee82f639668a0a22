import os

import pytest

pytestmark = pytest.mark.firecracker


def test_the_guest_runs_its_own_kernel(server, sandbox):
    release = sandbox.sh("uname -r")
    assert release != os.uname().release
    assert f"Linux version {release} ".encode() in (server.data_dir / "parts/kernel/kernel").read_bytes()
    assert server.vmm_pid(sandbox)
