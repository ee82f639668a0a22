"""`berth run` where no server is running."""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.cli import Cli, finish
from support.server import SANITIZER_REPORT, wait_until

NOBODY = 65534


@pytest.fixture
def berth(program, new_data_dir, pytestconfig):
    data_dir = new_data_dir()
    (data_dir / "private.log").unlink(missing_ok=True)
    yield Cli(program, data_dir, BERTH_VMM=pytestconfig.getoption("--vmm"))
    log = (data_dir / "private.log").read_text()
    assert not SANITIZER_REPORT.search(log), log
    shutil.rmtree(data_dir)


def processes_in(data_dir):
    """It is the working directory of every process of a server."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").samefile(data_dir):
                found.append(process.name)
    return found


def leftovers(berth):
    with (berth.data_dir / "server.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return [*berth.data_dir.glob("server.json"), *berth.data_dir.glob("state/machines/*")]


def start_cat(berth):
    process = berth.start("run", "cat", stdin=subprocess.PIPE, bufsize=0)
    process.stdin.write(b"up\n")
    return process


def test_run_starts_a_server_says_which_vmm_and_leaves_nothing(berth):
    result = berth.run("run", "sh", "-c", "uname -r; exit 3")
    assert result.returncode == 3 and result.stdout.decode().strip() not in ("", os.uname().release)
    [notice] = result.stderr.splitlines()
    is_emulated = "using qemu-tcg" in (berth.data_dir / "private.log").read_text()
    assert ("qemu" in notice or "firecracker" in notice) and ("security boundary" in notice) == is_emulated
    assert (leftovers(berth), processes_in(berth.data_dir)) == ([], [])


def test_two_at_once_share_a_server_which_goes_with_the_last(berth):
    first, second = start_cat(berth), start_cat(berth)
    assert (first.stdout.readline(), second.stdout.readline()) == (b"up\n", b"up\n")
    assert (berth.data_dir / "private.log").read_text().count("listening on") == 1
    assert "private one" in berth.fails("ls")
    assert finish(first).returncode == 0
    second.stdin.write(b"still\n")
    assert second.stdout.readline() == b"still\n"
    second.send_signal(signal.SIGINT)
    assert finish(second).returncode == 130
    assert leftovers(berth) == []


def test_a_killed_client_leaves_nothing_either(berth):
    process = start_cat(berth)
    assert process.stdout.readline() == b"up\n"
    process.kill()
    finish(process)
    wait_until(lambda: not processes_in(berth.data_dir))
    assert leftovers(berth) == []


def test_ctrl_c_while_the_server_starts_leaves_nothing(berth):
    process = berth.start("run", "sleep", "600")
    wait_until((berth.data_dir / "private.log").exists)
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130
    assert (leftovers(berth), processes_in(berth.data_dir)) == ([], [])


def test_a_server_that_fails_has_its_last_words_shown(berth):
    message = berth.with_variables(BERTH_MAX_CPUS="many").fails("run", "true", status=125)
    assert "--max-cpus must be" in message and "private.log" in message


def test_without_setup_the_error_names_it(program, tmp_path):
    for data_dir in [tmp_path, tmp_path / "missing"]:
        assert "sudo berth setup" in Cli(program, data_dir).fails("run", "true", status=125)
    assert list(tmp_path.iterdir()) == []


def test_another_user_is_sent_through_sudo_or_told_that_it_takes_root(program):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        home.chmod(0o755)
        (home / "state").mkdir()
        (home / "clients.lock").touch(0o644)
        (home / "env").symlink_to(shutil.which("env"))
        berth = Cli(shutil.copy(program, home), home, PATH=name, TOKEN="secret")
        words = ["run", "-e", "TOKEN", "echo", "a b"]
        assert "run this as root" in berth.fails(*words, status=125, user=NOBODY)

        (home / "sudo").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        (home / "sudo").chmod(0o755)
        result = berth.run(*words, user=NOBODY)
        options, command = (part.splitlines() for part in result.stdout.decode().split("--\n"))
        kept = ("BERTH_CONFIG", "BERTH_DATA_DIR", "BERTH_DNS", "BERTH_OFFLINE", "TOKEN")
        assert sorted(options) == [f"--preserve-env={name}" for name in kept]
        assert command == [berth.program, *words] and "trying sudo" in result.stderr
