"""`berth bench` works from end to end. Its figures are not judged here: it is a benchmark, not a timed test."""

import json
import re
import signal
import statistics
import subprocess

import pytest

from support.images import FETCHED
from support.server import clean_environment, wait_until

COMPARED = """
    create pool pool_gain creates wakes fork command depth upload download output
    relay_bytes relay_requests opened_bytes opened_requests
    create_by_records list_by_records frozen frozen_by_size frozen_by_disk
""".split()  # noqa: SIM905
ALONE = ["host_memory", "kernel_memory", "guest_memory"]


@pytest.fixture(scope="module")
def data_dir(new_data_dir):
    return new_data_dir()


@pytest.fixture
def start(program, data_dir, vmm_options):
    """Afterwards no file and no process of the benchmark's may be left."""

    def processes():
        found = subprocess.run(
            ["pgrep", "-f", "--", r"--data-dir (first|many|few) |nginx"], capture_output=True, text=True
        )
        return found.stdout

    def start(*words):
        command = [program, "bench", "--data-dir", data_dir, *vmm_options, *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=clean_environment(), text=True, **pipes)

    yield start
    assert not list(data_dir.glob("bench/*")) and not processes()


def output_of(bench, status=0):
    out, err = bench.communicate()
    assert bench.returncode == status, out + err
    return out if status == 0 else out + err


def test_a_quick_run_measures_every_row_beside_its_baseline(start):
    report = json.loads(output_of(start("--quick", "--json", "--nginx", FETCHED / "nginx")))
    rows = {row["name"]: row for row in report["rows"]}
    assert list(rows) == ALONE + COMPARED
    for name in COMPARED:
        [berth], [baseline] = (rows[name][side]["samples"] for side in ("berth", "baseline"))
        assert berth > 0 and rows[name]["ratio"] == pytest.approx(berth / baseline), name
    assert 0 < rows["guest_memory"]["berth"]["p50"] < 1024
    assert not [name for name, row in rows.items() if "holds" in row], "the goals are for the full sizes"


@pytest.mark.firecracker
def test_the_table_has_the_figures_and_the_verdict(start):
    header, row = (re.split("  +", line) for line in output_of(start("--rounds=1", "create")).splitlines()[-2:])
    assert header == "MEASURE UNIT ROUNDS P50 P99 BASELINE P50 P99 ADDED RATIO GOAL HOLDS".split()  # noqa: SIM905
    berth, bare, added, ratio = (float(row[column]) for column in (3, 6, 8, 9))
    assert (added, ratio) == (pytest.approx(berth - bare, abs=1.5), pytest.approx(berth / bare, rel=0.02, abs=0.01))
    assert row[10] == "<=1.15x" and (row[11] == ("yes" if ratio < 1.15 else "NO") or ratio == 1.15)


def test_an_interrupt_keeps_the_rows_so_far_and_a_second_benchmark_is_refused(start):
    bench = start("--json", "--rounds=5", "command", "freeze")
    wait_until(lambda: "freeze" in bench.stderr.readline() or bench.poll() is not None, timeout=300)
    assert "another benchmark" in output_of(start("--quick"), status=1)
    bench.send_signal(signal.SIGINT)
    command, freeze = json.loads(bench.communicate()[0])["rows"]
    assert (bench.returncode, freeze) == (128 + signal.SIGINT, {"name": "freeze", "skipped": "interrupted"})
    times = command["berth"]
    assert (len(times["samples"]), times["p50"]) == (5, statistics.median(times["samples"]))
    assert times["p99"] == max(times["samples"]) and command["holds"] == (command["ratio"] <= 1.2)


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        (["creat"], 'no group "creat"'),
        (["--rounds=0"], "--rounds"),
        (["--quick", "--rounds=2"], "not both"),
        (["--nginx=/absent"], "/absent"),
    ],
)
def test_wrong_usage_is_explained(start, words, saying):
    assert saying in output_of(start(*words), status=1)
