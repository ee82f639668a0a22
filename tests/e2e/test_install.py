"""The package and `meson install`, each on a machine that has no checkout, no KVM and a real systemd."""

import contextlib
import json
import shutil
import subprocess

import pytest

from support.machine import Machine
from support.server import wait_until

INSTALL = "dpkg --install /mnt/berth.deb"
ALLOW_EMULATION = "sed -i 's/^require-kvm = true/require-kvm = false/' /etc/berth/berth.conf"


@pytest.fixture
def machine(pytestconfig, program, new_data_dir):
    """Its data directory has what setup would fetch, and no records, key or runtime."""
    data_dir = new_data_dir()
    for path in [data_dir / "api-key", *data_dir.glob("state/records.db*")]:
        path.unlink()
    shutil.rmtree(data_dir / "runtimes")
    with contextlib.closing(Machine(data_dir.parent, data_dir, [program.parent, pytestconfig.rootpath])) as booted:
        booted.wait_until_booted()
        assert booted.sh(f"ls -A '{pytestconfig.rootpath}'") == ""
        yield booted
    shutil.rmtree(data_dir.parent)


def server_of(machine):
    return machine.sh("systemctl show --value -p MainPID berth")


def start_a_process(machine):
    """Gives a script that prints what the process holds in its memory."""
    sandbox = machine.sh("berth create")
    machine.sh(f"berth exec {sandbox} -- sh -c 'WORD=alive sleep 1d >/dev/null 2>&1 & echo $! > pid'")
    return f"berth exec {sandbox} -- sh -c 'grep -zo \"^WORD=.*\" /proc/$(cat pid)/environ | tr -d \\\\0'"


def assert_manual_and_units_are_in_place(machine, prefix):
    assert "berth doctor" in machine.sh("man berth")
    assert machine.sh(f"source {prefix}/share/bash-completion/completions/berth; complete -p berth")
    verified = machine.run("systemd-analyze verify berth.service berth-sandboxes.service")
    assert (verified.returncode, verified.stdout, verified.stderr) == (0, "", "")


def test_the_package_from_its_installation_through_an_upgrade_to_its_removal(pytestconfig, program, machine):
    build_deb = pytestconfig.rootpath / "scripts/build-deb"
    subprocess.run([build_deb, "--build", program.parent, "--output", machine.shared / "berth.deb"], check=True)
    assert "sudo berth setup" in machine.sh(INSTALL)
    assert machine.sh("dpkg --verify berth; systemctl is-enabled berth") == "enabled"
    assert_manual_and_units_are_in_place(machine, "/usr")

    refused = machine.run("berth setup")
    assert refused.returncode == 1 and "no VMM can run a guest here" in refused.stderr
    assert (
        'require-kvm is on in /etc/berth/berth.conf, line 6; to turn it off, write "require-kvm = false"'
        in refused.stderr
    )
    machine.sh(f"{ALLOW_EMULATION}; berth setup")
    assert machine.sh("berth run -- echo hello") == "hello"

    machine.sh("systemctl start berth")
    ask = start_a_process(machine)
    servers = [server_of(machine)]
    for change in ("systemctl restart berth", "systemctl stop berth; systemctl start berth", INSTALL):
        machine.sh(change)
        assert machine.sh(ask) == "WORD=alive"
        servers.append(server_of(machine))
    assert len(set(servers)) == 4
    assert machine.sh("readlink /proc/$(systemctl show --value -p MainPID berth)/exe") == "/usr/bin/berth"
    assert "require-kvm = false" in machine.sh("cat /etc/berth/berth.conf")
    assert "listening on http://127.0.0.1:8080" in machine.sh("journalctl -u berth")
    assert "left-over" not in machine.sh("journalctl")

    machine.sh("systemctl kill --signal=KILL berth")
    wait_until(lambda: server_of(machine) not in ("0", servers[-1]))
    machine.sh("systemctl start berth")
    assert machine.sh(ask) == "WORD=alive"

    assert "/var/lib/berth is kept" in machine.sh("dpkg --purge berth")
    wait_until(lambda: machine.run("pgrep 'berth|qemu|firecracker'").returncode == 1)
    machine.sh("test -e /var/lib/berth/state/records.db -a ! -e /usr/bin/berth -a ! -e /etc/berth")


def test_meson_install(program, machine):
    subprocess.run(["ninja", "-C", program.parent, "installable"], check=True)
    subprocess.run(
        ["meson", "install", "-C", program.parent, "--no-rebuild", "--quiet", "--destdir", machine.shared], check=True
    )
    machine.sh("tar -C /mnt -c usr | tar -C / -x --keep-directory-symlink; systemctl daemon-reload")
    assert_manual_and_units_are_in_place(machine, "/usr/local")

    machine.sh("berth setup")
    assert machine.sh("berth run -- echo hello") == "hello"

    machine.sh("systemctl enable --now berth; berth create; systemctl stop berth-sandboxes")
    wait_until(lambda: machine.run("pgrep 'berth|qemu|firecracker'").returncode == 1)
    assert [sandbox["state"] for sandbox in wait_until(lambda: failed_sandboxes(machine))] == ["failed"]


def failed_sandboxes(machine):
    return json.loads(machine.sh("systemctl start berth; berth ls --state failed --json"))
