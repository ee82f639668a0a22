"""The gateway's own confinement, as the kernel sees it, and its limits, as the test hosts do."""

import os
import re
import time
from pathlib import Path

import pytest

from support import sites
from support.gateway import gateway_pid, kill_gateway, wait_until_reachable
from support.host import UID_KEEPER, UID_SERVER, cgroup_of, descriptors_of, status_of
from support.network import OTHER
from support.policies import Secret, credential, policy, rule
from support.server import KEY
from support.web import Reply

MIB = 1 << 20
CONNECTIONS, MIB_PER_SECOND = 16, 1
PORT = 7010


@pytest.fixture(scope="module")
def limited(new_server, network):
    network.serve("limits.test", sites.echo)
    network.listen(PORT, sites.tcp_greeter)
    limits = ["--egress-connections", str(CONNECTIONS), "--egress-bandwidth", str(MIB_PER_SECOND)]
    server = new_server(*limits, variables=network.settings)
    yield server
    server.remove()


@pytest.fixture(scope="module")
def secrets(limited):
    return [Secret(limited.api), Secret(limited.api)]


@pytest.fixture(scope="module")
def guests(limited, secrets):
    allowed = ["limits.test", "large.test", rule(OTHER, ports=[PORT])]
    policies = [policy(*allowed, credentials=[credential("limits.test", secret)]) for secret in secrets]
    sandboxes = [limited.api.create(network_policy=each) for each in policies]
    for sandbox in sandboxes:
        sandbox.sh("curl -sSf https://limits.test")
    return sandboxes


@pytest.fixture(scope="module", params=["first", "restarted"])
def gateway(request, limited, guests):
    if request.param == "restarted":
        kill_gateway(limited, guests[0])
        wait_until_reachable(guests[0], "https://limits.test")
    return gateway_pid(limited, guests[0])


@pytest.mark.usefixtures("only_own_threads")
def test_a_gateway_has_a_user_of_its_own_no_privilege_and_a_filter(limited, guests, gateway):
    others = [gateway_pid(limited, guests[1]), *map(limited.vmm_pid, guests)]
    taken = {0, UID_SERVER, UID_KEEPER, *(int(status_of(pid)["Uid"][0]) for pid in others)}
    inherited = int(status_of("self")["Seccomp_filters"][0])
    for thread in map(status_of, os.listdir(f"/proc/{gateway}/task")):
        assert len(ids := {*thread["Uid"], *thread["Gid"]}) == 1 and int(*ids) not in taken
        assert (thread["Groups"], thread["NoNewPrivs"], thread["Seccomp"]) == ([], ["1"], ["2"])
        assert int(thread["Seccomp_filters"][0]) > inherited
        assert [int(thread[name][0], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")] == [0] * 5


def test_a_gateway_sees_no_file_and_no_other_process(limited, gateway):
    assert os.listdir(f"/proc/{gateway}/root") == []
    harmless = re.compile(r"socket:|pipe:|anon_inode:(?!\[pidfd)|/memfd:|/dev/null$")
    assert [target for target in descriptors_of(gateway).values() if not harmless.match(target)] == []
    for kind in ("mnt", "pid", "ipc"):
        assert os.readlink(f"/proc/{gateway}/ns/{kind}") != os.readlink(f"/proc/{limited.pid}/ns/{kind}"), kind
    assert re.search(r"Max core file size +0 +0 ", Path(f"/proc/{gateway}/limits").read_text())
    assert cgroup_of(gateway, "memory") != cgroup_of(limited.pid, "memory")


def written_memory(pid):
    """Each mapping that has pages of its own, but for a sanitizer's shadow."""
    mappings = re.findall(r"(?ms)^(\w+)-(\w+) rw.*?^Anonymous: +(\d+)", Path(f"/proc/{pid}/smaps").read_text())
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end in ((int(start, 16), int(end, 16)) for start, end, kib in mappings if int(kib)):
            if end - start <= 128 * MIB:
                yield os.pread(memory.fileno(), end - start, start)


def test_a_gateway_holds_its_own_sandboxs_secret_and_no_other(gateway, secrets):
    words = {"own": secrets[0].value, "other": secrets[1].value, "API key": KEY}
    found = {name for data in written_memory(gateway) for name, word in words.items() if word.encode() in data}
    assert found == {"own"}


HOARDER = f"""
import socket, time
def greeted():
    try:
        end = socket.create_connection(("{OTHER}", {PORT}), 60)
        return end if end.recv(100) else None
    except ConnectionError:
        return None
held = [greeted() for _ in range({CONNECTIONS} * 2)]
print(sum(map(bool, held)))
held.clear()
while not greeted():
    time.sleep(0.05)
"""


def test_connections_beyond_the_limit_are_refused_until_some_end(limited, records):
    sandbox = limited.api.create(network_policy=policy(rule(OTHER, ports=[PORT])))
    result = sandbox.run("timeout", "60", "python3", "-c", HOARDER)
    assert (result.stdout, result.exit["exit_code"]) == (b"%d\n" % CONNECTIONS, 0), result.stderr
    assert len(records.connections) == CONNECTIONS + 1


@pytest.mark.parametrize("way", ["-d @/tmp/half", "-G -d down"], ids=["upload", "download"])
def test_a_sandboxs_connections_share_one_bandwidth(guests, network, records, way):
    """Two transfers of 1.5 MiB. A second's worth may pass as a burst."""
    half = b"x" * (3 * MIB // 2)
    network.serve("large.test", lambda request: Reply(request.body and b"thanks" or half))
    guests[1].write("/tmp/half", half)
    started = time.monotonic()
    guests[1].sh(f"curl -sSfZ --parallel-immediate {way} -o /dev/null -o /dev/null large.test/1 large.test/2")
    assert time.monotonic() - started >= 3 / MIB_PER_SECOND - 1
    assert len(records.connections) == 2
