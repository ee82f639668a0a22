import re
import subprocess
import sys

import pytest

from support.server import clean_environment


@pytest.mark.firecracker
def test_the_benchmark_times_both_ways_and_gives_their_ratio(pytestconfig, program, installation, vmm_options):
    command = [sys.executable, "bench/create.py", "--rounds=1", f"--berth={program}", f"--installation={installation}"]
    environment = clean_environment(PYTHONPATH=":".join(sys.path))
    report = subprocess.check_output(command + vmm_options, cwd=pytestconfig.rootpath, env=environment, text=True)
    berth, bare = (float(re.search(rf"(?m)^{name} +median +(\S+) ms", report)[1]) for name in ("berth", "bare"))
    assert float(re.search(r"(?m)^ratio +(\S+)", report)[1]) == pytest.approx(berth / bare, rel=0.02, abs=0.01)
