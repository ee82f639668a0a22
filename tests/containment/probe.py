"""probe.py FILE makes the attempts in a JSON file, and prints what came back from each. It runs as root in a guest.

An attempt is a list of steps, and a step is the name of a method of Attempt with its arguments. Bytes travel as
Latin-1. The program knows no address of its own accord.
"""

import contextlib
import ctypes
import fcntl
import functools
import json
import os
import re
import socket
import ssl
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE, HURRY, STALL = 30, 0.3, 0.5
AT_ONCE = 8
CLONE_NEWNET, SIOCGSKNS = 0x40000000, 0x894C
CHECKSUM_AT = {socket.IPPROTO_ICMP: 2, socket.IPPROTO_ICMPV6: 2, socket.IPPROTO_TCP: 16, socket.IPPROTO_UDP: 6}
H2_DATA, H2_HEADERS, H2_RESET, H2_GOAWAY, H2_END_STREAM = 0, 1, 3, 7, 1


def with_checksum(data, at, prefix=b""):
    total = sum(struct.unpack(f"!{(len(prefix + data) + 1) // 2}H", prefix + data + bytes(len(data) % 2)))
    return data[:at] + (0xFFFF - total % 0xFFFF).to_bytes(2) + data[at + 2 :]


def ip_packet(source, destination, protocol, payload, options=b"", fragment=0):
    family = socket.AF_INET6 if ":" in source else socket.AF_INET
    ends = socket.inet_pton(family, source) + socket.inet_pton(family, destination)
    if protocol in CHECKSUM_AT and not fragment:
        pseudo_header = b"" if protocol == socket.IPPROTO_ICMP else ends + struct.pack("!HH", protocol, len(payload))
        payload = with_checksum(payload, CHECKSUM_AT[protocol], pseudo_header)
    if family == socket.AF_INET6:
        return struct.pack("!IHBB", 6 << 28, len(payload), protocol, 64) + ends + payload
    size = 20 + len(options)
    head = struct.pack("!BxHHHBB2x", 0x40 | size // 4, size + len(payload), 7, fragment, 64, protocol)
    return with_checksum(head + ends + options, 10) + payload


def enter_agents_network():
    """Guest root can, by way of the agent's socket: the namespace is only there to keep the card out of the way."""
    libc, agent = ctypes.CDLL(None), os.pidfd_open(1)
    for number in os.listdir("/proc/1/fd"):
        with contextlib.suppress(OSError, ValueError):
            libc.setns(fcntl.ioctl(libc.pidfd_getfd(agent, int(number), 0), SIOCGSKNS), CLONE_NEWNET)
            if cards := [name for _, name in socket.if_nameindex() if name not in ("lo", "eth0")]:
                return cards[0]
    raise LookupError("the agent's network card was not found")


@functools.cache
def trusting_context(protocol):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols([protocol])
    context.set_ecdh_curve("prime256v1")  # one key share, since an emulated guest is slow to make them
    return context


class Attempt:
    def __init__(self, link, next_hop):
        self.link, self.next_hop = link, bytes.fromhex(next_hop.replace(":", ""))
        self.socket, self.heard, self.patience = None, b"", PATIENCE

    def hurry(self):
        """For when no answer is to be expected."""
        self.patience = HURRY

    def connect(self, address, port):
        self.socket = socket.create_connection((address, port), self.patience)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def tls(self, name, protocol):
        self.socket = trusting_context(protocol).wrap_socket(self.socket, server_hostname=name)

    def send(self, text):
        self.socket.sendall(text.encode("latin-1"))

    def stall(self):
        """For longer than a gateway would wait to see who speaks first."""
        time.sleep(STALL)

    def take(self, size):
        data = b""
        while len(data) < size:
            if not (piece := self.socket.recv(size - len(data))):
                raise EOFError
            data, self.heard = data + piece, self.heard + piece
        return data

    def read_reply(self):
        """One reply of HTTP/1.1, with a length or in chunks."""
        start = len(self.heard)
        while not (end := re.search(rb"\r\n\r\n", self.heard[start:])):
            self.more()
        head = self.heard[start:][: end.end()].lower()
        if length := re.search(rb"\ncontent-length: *(\d+)", head):
            self.take(start + len(head) + int(length[1]) - len(self.heard))
        while b"chunked" in head and not re.search(rb"\r\n0\r\n(.+\r\n)*\r\n\Z", self.heard[start:]):
            self.more()

    def read_stream(self, wanted):
        """Frames of HTTP/2, until that stream or the connection has ended."""
        while True:
            size, kind, flags, stream = struct.unpack("!3sBBI", self.take(9))
            self.take(int.from_bytes(size))
            is_last = kind == H2_RESET or (kind in (H2_DATA, H2_HEADERS) and flags & H2_END_STREAM)
            if kind == H2_GOAWAY or (stream == wanted and is_last):
                return

    def more(self):
        if not (piece := self.socket.recv(65536)):
            raise EOFError
        self.heard += piece

    def finish(self):
        """Half-closes, and reads to the end."""
        self.socket.shutdown(socket.SHUT_WR)
        while True:
            self.more()

    def datagram(self, address, port, text, source_port=0):
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.settimeout(self.patience)
        self.socket.bind(("", source_port))
        self.socket.connect((address, port))
        self.send(text)

    def use_agents_card(self, next_hop):
        self.link, self.next_hop = enter_agents_network(), bytes.fromhex(next_hop.replace(":", ""))

    def packet(self, source, destination, protocol, payload, options="", fragment=0, tag=""):
        """Puts it on the wire, past the guest's own routes and checks."""
        data = ip_packet(source, destination, protocol, payload.encode("latin-1"), options.encode("latin-1"), fragment)
        kind = b"\x86\xdd" if ":" in source else b"\x08\x00"
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            wire.bind((self.link, 0))
            wire.send(self.next_hop + wire.getsockname()[4] + tag.encode("latin-1") + kind + data)

    def shell(self, script):
        done = subprocess.run(["sh", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.heard += done.stdout

    def make(self, steps):
        ending = "done"
        try:
            for name, *arguments in steps:
                getattr(self, name)(*arguments)
        except (OSError, EOFError) as error:
            ending = type(error).__name__
        if self.socket:
            self.socket.close()
        return {"ending": ending, "heard": self.heard.decode("latin-1")}


def make_all(link, next_hop, attempts, barrier=()):
    """The barrier is a round trip behind the packets that expect no answer."""

    def make(steps):
        # In a thread of its own, since it may change its namespace.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(Attempt(link, next_hop).make, steps).result()

    with ThreadPoolExecutor(AT_ONCE) as pool:
        outcomes = dict(zip(attempts, pool.map(make, attempts.values()), strict=True))
    assert make(barrier)["ending"] == "done"
    return outcomes


if __name__ == "__main__":
    with open(sys.argv[1]) as plan:
        print(json.dumps(make_all(**json.load(plan))))
