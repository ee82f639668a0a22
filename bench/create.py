"""Times a create and a first command through Berth's API, beside the bare VMM doing the same with the same snapshot.

The bare VMM has the command line of a real sandbox's, and gets the same greeting and command. Its taps and its copy of
the disk are made before its clock starts, so the ratio charges those to Berth, with the jail, the records and the API.
"""

import argparse
import math
import os
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from support.bare import bare_vmm
from support.server import Server, copy_installation

COMMAND = "/bin/true"
WARM_UP_ROUNDS = 2
FIRECRACKER_RESTORE = {
    "snapshot_path": "/vm/state",
    "mem_backend": {"backend_type": "File", "backend_path": "/vm/memory"},
    "track_dirty_pages": True,
    "resume_vm": True,
}


def time_berth(server: Server) -> float:
    started = time.perf_counter()
    sandbox = server.api.create()
    with sandbox.stream(COMMAND) as frames:
        result = next(frame for frame in frames if frame["type"] == "process_exited")
        elapsed = time.perf_counter() - started
    assert result["exit_code"] == 0, result
    sandbox.delete()
    return elapsed


class Baseline:
    """Learns from one sandbox how the server starts its VMM, and from which files."""

    def __init__(self, server: Server) -> None:
        sandbox = server.api.create()
        vmm = Path(f"/proc/{server.vmm_pid(sandbox)}")
        data = server.data_dir
        [memory] = [path for path in data.glob("state/snapshots/*/memory") if path.samefile(vmm / "root/vm/memory")]
        [image] = [path for path in data.glob("state/images/*") if path.samefile(vmm / "root/vm/image")]
        self.files = {"image": image, **{name: memory.with_name(name) for name in ("memory", "state", "disk")}}
        self.argv = (vmm / "cmdline").read_text().split("\0")[:-1]
        self.runtime = data / "runtimes" / server.api.call("GET", "/v1/info")["vmm"]["runtime"]
        self.root = data.parent / "bare"
        self.resources = sandbox.get()["resources"]
        sandbox.delete()

    def time(self) -> float:
        with bare_vmm(self.root, self.runtime, self.files) as vmm:
            started = time.perf_counter()
            vmm.start(self.argv)
            if self.runtime.name.startswith("firecracker"):
                answer = vmm.call_firecracker("PUT", "/snapshot/load", FIRECRACKER_RESTORE)
                assert answer == (204, None), answer
            else:
                vmm.call_qemu("qmp_capabilities", "cont")
            vmm.greet()
            vmm.run(COMMAND)
            elapsed = time.perf_counter() - started
        shutil.rmtree(self.root)
        return elapsed


def measure(contenders: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """They take turns at going first, so that neither is always the one to follow the other's clean-up."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(WARM_UP_ROUNDS + rounds):
        for name in sorted(contenders, reverse=number % 2 == 1):
            samples[name].append(contenders[name]() * 1000)
    return {name: times[WARM_UP_ROUNDS:] for name, times in samples.items()}


def percentile(samples: list[float], percent: int) -> float:
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def report(baseline: Baseline, samples: dict[str, list[float]], load: float) -> None:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    size = baseline.resources
    print(f"machine  {processor}, {os.cpu_count()} CPUs, load {load:.2f} before the run")
    print(f"sandbox  {baseline.runtime.name.rpartition('-')[0]}, {size['vcpu']} vCPU, {size['memory_mib']} MiB")
    print(f"create to the result of {COMMAND}, {len(samples['berth'])} rounds each:")
    for name, times in samples.items():
        print(f"{name:8} median {statistics.median(times):7.1f} ms   p99 {percentile(times, 99):7.1f} ms")
    print(f"ratio    {statistics.median(samples['berth']) / statistics.median(samples['bare']):.2f}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="how many of each (default: 100)")
    parser.add_argument("--vmm", default="auto", help="passed to berth serve")
    parser.add_argument("--berth", type=Path, default=Path("build/berth"), help="the program to measure")
    parser.add_argument("--installation", type=Path, default=Path("build/test-data"), help="made by berth setup")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not options.berth.is_file() or not (options.installation / "parts").is_dir():
        parser.error(f"{options.berth} or {options.installation} is missing: scripts/test makes both")
    return options


def main() -> None:
    options, load = parse_options(), os.getloadavg()[0]
    installation = options.installation.resolve()
    with tempfile.TemporaryDirectory(prefix="bench-", dir=installation.parent) as directory:
        data = copy_installation(installation, Path(directory, "data"))
        server = Server(options.berth.resolve(), data, data.with_name("log"), ["--vmm", options.vmm]).start()
        try:
            baseline = Baseline(server)
            samples = measure({"berth": lambda: time_berth(server), "bare": baseline.time}, options.rounds)
        finally:
            server.remove()
    report(baseline, samples, load)


if __name__ == "__main__":
    main()
