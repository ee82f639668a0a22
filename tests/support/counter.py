"""A process whose state is in its memory alone. It is in Perl, which starts quickly even in a nested guest."""

import os
import signal
from dataclasses import dataclass

from support.api import Sandbox
from support.server import wait_until

# Counts aloud, draws from an open /dev/urandom at each step, and tells whoever connects all that it holds.
PROGRAM = r"""
use IO::Socket::INET;
$| = 1;
my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7000", Listen => 5) or die;
open my $random, "<", "/dev/urandom" or die;
sysread $random, my $secret, 8;
my ($count, %draws);
until (-e "/tmp/stop") {
    open my $file, "<", "/proc/sys/kernel/hostname" or die;
    chomp(my $host = <$file>);
    sysread $random, my $bytes, 8;
    push @{$draws{$host}}, unpack("H*", $bytes) if @{$draws{$host} ||= []} < 3;
    print ++$count, "\n";
    vec(my $ready = "", fileno $listener, 1) = 1;
    next unless select($ready, undef, undef, 0.25) > 0;
    print { $listener->accept } join(" ", unpack("H*", $secret), $count, @{$draws{$host}}), "\n";
}
"""
# A connection that is answered before the first step on a new host would show the old one's draws, so ask twice.
ASK = "for i in 1 2; do read -r answer </dev/tcp/127.0.0.1/7000; done; echo $answer"


@dataclass
class Reading:
    secret: str
    count: int
    first_draws: list


def start_counter(sandbox):
    """Gives its command, once it listens."""
    command = sandbox.command("perl", "-e", PROGRAM)
    with sandbox.api.attach(command) as frames:
        assert next(frame for frame in frames if frame["type"] in ("stdout", "stderr"))["type"] == "stdout"
    return command


def ask_counter(sandbox):
    result = sandbox.run("bash", "-ec", ASK)
    assert result.exit["exit_code"] == 0, result.stderr
    secret, count, *draws = result.stdout.decode().split()
    return Reading(secret, int(count), draws)


def fork(sandbox, count=1, **fields):
    result = sandbox.act("fork", count=count, **fields)
    assert result["type"] == "fork" and len(result["results"]) == count
    return [Sandbox(sandbox.api, child["sandbox_id"]) for child in result["results"]]


def wait_for_state(sandbox, state):
    """Reading a sandbox's record neither wakes it nor counts as use."""
    return wait_until(lambda: (record := sandbox.get())["state"] == state and record)


def wait_until_gone(sandbox):
    wait_until(lambda: sandbox.api.request("GET", sandbox.path).status == 404)


def crash(server):
    """Kills the server outright. Its monitor starts another."""
    pid = server.pid
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: pid not in server.children("berth-server"))


def stored_bytes(server, tenant="default"):
    return sum(file.stat().st_size for file in (server.data_dir / "state/blobs" / tenant).glob("*/*"))


def has_no_chunks(server, tenant="default"):
    return not any((server.data_dir / "state/blobs" / tenant).glob("*/*"))


def machines(server):
    return {path.name for path in (server.data_dir / "state/machines").iterdir()}
