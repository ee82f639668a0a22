"""What one guest can take of the machine's disk and processors."""

import time

import pytest

MIB_PER_SECOND, REQUESTS_PER_SECOND = 1, 64


def seconds_for(sandbox, script):
    started = time.monotonic()
    sandbox.sh(script)
    return time.monotonic() - started


@pytest.mark.firecracker
def test_a_disk_keeps_to_the_limit_of_the_server_that_woke_it(start_server):
    """A second's worth may pass as a burst."""
    server = start_server()
    sandbox = server.api.create()
    sandbox.sh("head -c 5M /dev/urandom >file && sync")
    sandbox.act("suspend")
    server.stop()
    server.options += ["--disk-bandwidth", str(MIB_PER_SECOND)]
    server.start()
    sandbox.act("wake")
    assert seconds_for(sandbox, "dd if=file of=/dev/null bs=1M iflag=direct") >= 5 / MIB_PER_SECOND - 2
    assert seconds_for(sandbox, "dd if=/dev/zero of=file bs=1M count=5 oflag=direct") >= 5 / MIB_PER_SECOND - 2
    assert seconds_for(sandbox, "dd if=file of=/dev/null bs=4K count=256 iflag=direct") >= 256 / REQUESTS_PER_SECOND - 2


@pytest.mark.firecracker
def test_an_idle_guest_stops_its_timers_tick(shared):
    assert set(shared.sh("sudo awk '$1 == \".nohz\" { print $3 }' /proc/timer_list").split()) == {"1"}
