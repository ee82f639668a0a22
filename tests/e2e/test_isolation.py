"""What a new sandbox is, and what it shares with the host and with others."""

import json
import time
from pathlib import Path

import pytest

from support.bare import AGENT

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
GATEWAY = "198.18.0.1"
MIB = 1024 * 1024


def measure(sandbox):
    """The size of the machine as the guest sees it. Its kernel and file system keep some for themselves."""
    cpus, memory_kib, disk = sandbox.sh(
        "nproc; grep MemTotal /proc/meminfo | tr -dc '0-9\\n'; df -B1 --output=size / | tail -1"
    ).split()
    return int(cpus), int(memory_kib) / 1024, int(disk) / MIB


@pytest.mark.firecracker
def test_the_guest_runs_its_own_kernel(server, shared):
    release = shared.sh("uname -r")
    # The host may well run the same release, but not the same boot of it.
    assert shared.sh(f"cat {BOOT_ID}") != BOOT_ID.read_text().strip()
    assert f"Linux version {release} ".encode() in (server.data_dir / "parts/kernel/kernel").read_bytes()
    assert server.vmm_pid(shared)


@pytest.mark.firecracker
def test_the_first_command_sees_the_right_time(api):
    before = time.time()
    seen = float(api.create().sh("date +%s.%N"))
    assert before <= seen <= time.time() + 0.5


@pytest.mark.firecracker
def test_two_sandboxes_share_no_name_no_random_numbers_and_no_files(api):
    first, second = api.create(), api.create()
    script = "od -An -N16 -tx8 /dev/urandom; cat /proc/sys/kernel/random/uuid; hostname"
    ours, theirs = (sandbox.sh(script).splitlines() for sandbox in (first, second))
    assert len(ours) == 3
    assert all(one != other for one, other in zip(ours, theirs, strict=True))

    places = "/home/user/mark /tmp/mark /dev/shm/mark /run/mark /var/lib/docker/mark"
    first.sh(f"touch {places} && rm /etc/debian_version && sync", user="root")
    check = f"for file in {places} /etc/debian_version; do test ! -e $file || echo $file; done"
    assert first.sh(check, user="root").split() == places.split()
    assert second.sh(check, user="root") == "/etc/debian_version"
    assert api.create().sh(check, user="root") == "/etc/debian_version"


def test_a_create_is_a_restore_and_not_a_boot(api):
    first_lines = "dmesg | head -200"
    assert api.create().sh(first_lines, user="root") == api.create().sh(first_lines, user="root") != ""


def test_the_hostname_is_the_sandboxs_own_and_resolves(shared):
    name = shared.sh("hostname")
    assert shared.id.removeprefix("sbx_") in name
    assert shared.read("/etc/hostname").decode() == f"{name}\n"
    assert shared.sh(f"getent ahostsv4 {name}").startswith("127.")


def test_the_network_ends_at_the_gateway(server, shared):
    routes = json.loads(shared.sh("ip -json route show default"))
    assert [route["gateway"] for route in routes] == [GATEWAY]
    api_port = server.api.url.rsplit(":", 1)[1]
    assert "platform.non_public_address" in shared.sh(f"curl -s http://{GATEWAY}:{api_port}/healthz")

    with open(f"/proc/{server.vmm_pid(shared)}/net/dev") as devices:
        assert {line.split(":")[0].strip() for line in devices if ":" in line} == {"lo", "workload", "agent"}


def test_the_workload_cannot_reach_the_agent(shared):
    assert [link["ifname"] for link in json.loads(shared.sh("ip -json link"))] == ["lo", "eth0"]
    assert shared.sh("ss -Hltn", user="root") == ""
    for address in ("127.0.0.1", AGENT[0]):
        assert b"Connection refused" in shared.run("bash", "-c", f": </dev/tcp/{address}/{AGENT[1]}").stderr


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("echo $(id -un) $(id -gn) $HOME $(umask)", "user user /home/user 0022"),
        ("stat -c %U ~ ~/.bashrc /root", "user\nuser\nroot"),
        ("sudo -n id -u 2>&1", "0"),
        ("bash -c 'echo ${BASH##*/}'; ls --version | grep -o coreutils", "bash\ncoreutils"),
        (
            "curl --version | grep -o ' https'; grep -m1 BEGIN /etc/ssl/certs/ca-certificates.crt",
            "https\n-----BEGIN CERTIFICATE-----",
        ),
        ("git daemon -h 2>&1 | grep -o 'usage: git daemon'", "usage: git daemon"),
        ("tput -T xterm-256color colors", "256"),
        ("test $(stat -c %s ~) -gt 0 && cat /proc/1/comm >/dev/null && echo fine", "fine"),
        ("command -v mcp-gateway || echo absent", "absent"),
    ],
    ids=["account", "homes", "sudo", "shell", "curl", "git-daemon", "terminfo", "sizes", "no-mcp-gateway"],
)
def test_base_has_what_agents_expect(shared, script, output):
    assert shared.sh(script) == output


def test_base_has_python_with_pip_and_venv_and_keeps_extended_attributes(shared, directory):
    program = """
import ensurepip, os, pip, venv
venv.create("env")
os.setxattr("env", "user.colour", b"blue")
print(os.getxattr("env", "user.colour").decode(), bool(ensurepip.version()), bool(pip.__version__))
"""
    assert shared.run("python", "-c", program, cwd=directory).stdout == b"blue True True\n"
    assert shared.sh("test python3 -ef /usr/bin/python && test -x pip && echo same", cwd="/usr/bin") == "same"
    assert shared.sh("env/bin/python -c 'import sys; print(sys.prefix)'", cwd=directory) == f"{directory}/env"


@pytest.mark.firecracker
def test_a_sandbox_has_the_default_size(api, shared):
    vcpus = 2 if api.call("GET", "/v1/info")["vmm"]["hardware_isolation"] else 1
    assert shared.get()["resources"] == {"vcpu": vcpus, "memory_mib": 1024, "disk_mib": 10240}
    assert measure(shared) == (vcpus, pytest.approx(1024, rel=0.1), pytest.approx(10240, rel=0.1))
