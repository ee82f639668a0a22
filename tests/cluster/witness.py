"""A test host that a guest keeps calling. It shows from outside when, and from which machine, a sandbox runs."""

import time
from dataclasses import dataclass

from support.network import CDN
from support.server import wait_until

CALLER = r"""
use IO::Socket::INET;
$SIG{PIPE} = "IGNORE";
for (;;) {
    my $host = IO::Socket::INET->new(PeerAddr => $ARGV[0], Timeout => 2);
    do { select undef, undef, undef, 0.2 } while $host && print $host ".";
}
"""


@dataclass
class Call:
    source: str
    began: float
    ended: float | None = None


class Witness:
    def __init__(self, network, sandbox):
        self.calls = []
        sandbox.write("/tmp/caller", CALLER.encode())
        sandbox.sh(f"setsid -f perl /tmp/caller {CDN}:{network.listen(0, self._listen)} </dev/null >/dev/null 2>&1")
        self.call()

    def _listen(self, connection):
        self.calls.append(call := Call(connection.socket.getpeername()[0], time.monotonic()))
        try:
            while connection.recv():
                pass
        finally:
            call.ended = time.monotonic()

    def open_calls(self):
        return [call for call in self.calls if not call.ended]

    def call(self):
        """The one that is open, once there is one."""
        [call] = wait_until(self.open_calls)
        return call

    def assert_one_at_a_time(self):
        for earlier, later in zip(self.calls, self.calls[1:], strict=False):
            assert earlier.source == later.source or (earlier.ended and earlier.ended < later.began), self.calls
