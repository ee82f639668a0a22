import re
import shutil
import signal
import subprocess

import pytest

from support.cli import Cli, client_of, finish
from support.server import wait_until

PROOFS = ["fresh entropy", "separate disks", "clock", "denial", "secret"]
LINE = re.compile(r"^(ok|warning|FAILED|skipped) +(.{16})(.*)(?:\n +fix: (.*))?", re.MULTILINE)


def findings(done):
    """Each subject's grade, text and fix."""
    return {subject.strip(): (grade, text, fix) for grade, subject, text, fix in LINE.findall(done.stdout.decode())}


@pytest.fixture
def berth(program, new_data_dir):
    data_dir = new_data_dir()
    yield Cli(program, data_dir)
    shutil.rmtree(data_dir.parent)


def berths_processes(name="berth|qemu|firecracker"):
    return set(subprocess.run(["pgrep", name], capture_output=True).stdout.split())


@pytest.mark.firecracker
def test_the_promises_are_proved_beside_a_server_that_notices_nothing(server, api, vmm_options):
    before, processes = api.sandbox_ids(), berths_processes()
    done = client_of(server).with_variables(BERTH_EGRESS_DENY_RANGE="0.0.0.0/0").run("doctor", *vmm_options)
    found = findings(done)
    assert done.returncode == 0 and [found[proof][0] for proof in PROOFS] == ["ok"] * 5, done
    assert all(fix for grade, _, fix in found.values() if grade != "ok")
    assert api.sandbox_ids() == before and "doctor" not in client_of(server)("secret", "ls")
    assert not (server.data_dir / "doctor").exists()
    wait_until(lambda: berths_processes() <= processes)


def put_into_base_image(data_dir, files, scratch):
    image = data_dir / "state/images" / (data_dir / "parts/base/image").read_text()
    subprocess.run(["cp", "-a", "--reflink=auto", image, scratch / "image"], check=True)
    for path, text in files.items():
        (scratch / "file").write_text(text)
        (scratch / "file").chmod(0o755)
        subprocess.run(["debugfs", "-w", "-R", f"write file {path}", "image"], cwd=scratch, check=True)
    (scratch / "image").replace(image)


def test_each_proof_fails_on_guests_that_behave_as_if_its_promise_were_broken(berth, vmm_options):
    broken = {
        "/usr/local/bin/od": f"#!/bin/sh\necho {'5a' * 16}\n",
        "/var/tmp/someone-elses": "",
        "/usr/local/bin/date": "#!/bin/sh\nexec /bin/date -d '-1 hour' \"$@\"\n",
        "/usr/local/bin/bash": '#!/bin/sh\ncase $2 in */dev/tcp/*) echo reached ;; *) exec /bin/bash "$@" ;; esac\n',
        "/usr/local/bin/curl": "#!/bin/sh\necho no way out\n",
    }
    put_into_base_image(berth.data_dir, broken, berth.data_dir.parent)
    done = berth.run("doctor", *vmm_options)
    found = findings(done)
    assert done.returncode == 1 and [found[proof][0] for proof in PROOFS] == ["FAILED"] * 5, done
    assert "drew the same random bytes" in found["fresh entropy"][1]
    assert "someone-elses" in found["separate disks"][1]
    assert re.search(r"wrong by 3[56]\d\d s", found["clock"][1])
    assert "reached a host that the policy does not allow" in found["denial"][1]
    assert "the host did not get the secret" in found["secret"][1]


def test_what_a_killed_or_interrupted_doctor_started_does_not_stay(berth, vmm_options):
    before = berths_processes()
    killed = berth.start("doctor", *vmm_options)
    first = wait_until(lambda: berths_processes("berth-keeper") - before)
    assert "another berth doctor" in berth.run("doctor", *vmm_options).stderr
    killed.kill()
    finish(killed)

    interrupted = berth.start("doctor", *vmm_options)
    assert any(b"using a private server" in line for line in interrupted.stderr)
    assert not berths_processes() & first
    interrupted.send_signal(signal.SIGINT)
    assert finish(interrupted).returncode == 128 + signal.SIGINT
    wait_until(lambda: berths_processes() <= before)
    assert not (berth.data_dir / "doctor").exists()


HIDE_NFT = 'mount --bind /bin/false "$(PATH=$PATH:/usr/sbin:/sbin command -v nft)"'
# What is done to the machine, in a mount namespace; the check that must then fail; and a part of its fix.
FAULTS = [
    (
        "[ ! -e /dev/kvm ] || mount -o bind,nodev /dev/kvm /dev/kvm; export BERTH_REQUIRE_KVM=1",
        "virtualization",
        "virtualization|modprobe",
    ),
    ("mount -t tmpfs none /sys/fs/cgroup", "cgroups", "controllers"),
    ("mount -t tmpfs none /dev/net", "taps", "modprobe tun"),
    (HIDE_NFT, "nftables", "apt install nftables"),
    ('mount -t tmpfs -o size=8M none "$BERTH_DATA_DIR"', "disk", "free 10 GiB"),
    ('mount -t tmpfs -o noexec none "$BERTH_DATA_DIR"', "disk", "noexec"),
    ("echo 'MemAvailable: 1024 kB' > low; mount --bind low /proc/meminfo", "memory", "add memory"),
    ("ulimit -n 256", "open files", "nofile"),
    ("true", "guest", "sudo berth setup"),
]


@pytest.mark.parametrize(("fault", "subject", "fix"), FAULTS, ids=[subject for _, subject, _ in FAULTS])
def test_a_fault_of_the_machine_is_named_with_its_fix(program, workspace, tmp_path, fault, subject, fix):
    data_dir = workspace / "not set up"
    data_dir.mkdir(exist_ok=True)
    script = f'{fault}; exec "$0" doctor'
    done = Cli("unshare", data_dir).run("--mount", "sh", "-ec", script, program, cwd=tmp_path)
    found = findings(done)
    assert done.returncode == 1 and [name for name in found if found[name][0] == "FAILED"] == [subject], done
    assert re.search(fix, found[subject][2])
    assert [found[proof][0] for proof in PROOFS] == ["skipped"] * 5
    assert not any(data_dir.iterdir())
