"""The outside world of the tests: hosts in a network namespace of their own, which record all that reaches them.

    the tests, Berth                          the test hosts
    203.0.113.1, 198.51.100.1  ── veth ──  203.0.113.10 … (opened, so they count as public), 198.51.100.10 (closed)

Every address is from a documentation range, and neither side has a default route. The hosts' servers are threads of
the test process, whose sockets were made in that namespace. Ports 80 and 443 of every address serve every site, as a
CDN does.

    network.serve_directory("files.test", path)
    network.serve("api.test", lambda request: Reply(b"hello"))
    online.api.create(network_policy=...).sh("curl https://api.test")
    assert network.records.requests[-1].host == "api.test"
"""

import contextlib
import ctypes
import os
import socket
import ssl
import struct
import subprocess
import threading
import uuid
from dataclasses import dataclass, field

import dnslib

from support import sites, web
from support.authority import Authority

OPEN_RANGE = "203.0.113.0/24"
HOST = "203.0.113.1"  # Berth's own machine
CDN, OTHER, FORBIDDEN, DNS = "203.0.113.10", "203.0.113.20", "203.0.113.66", "203.0.113.53"
CLOSED_HOST, CLOSED = "198.51.100.1", "198.51.100.10"
HOST_V6, CDN_V6 = "2001:db8::1", "2001:db8::10"
ADDRESSES = [CDN, OTHER, FORBIDDEN, DNS, CLOSED]

TIMEOUT = 120
KEPT_BYTES = 256 * 1024  # of each connection
KEPT_PACKET_BYTES = 2048
SENTINEL_PORT = 9

CLONE_NEWNET = 0x40000000
ETH_P_ALL, ETH_P_IP, ETH_P_IPV6 = 3, 0x0800, 0x86DD
SO_RCVBUFFORCE, SOL_PACKET, PACKET_STATISTICS = 33, 263, 6
TCP_SYN = 2


def call_libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def in_background(function, *arguments):
    def run():
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()


@dataclass
class Packet:
    source: str
    destination: str
    protocol: int
    payload: bytes  # all that follows the IP header

    @classmethod
    def parse(cls, kind, data):
        if kind == ETH_P_IP:
            return cls(*map(socket.inet_ntoa, (data[12:16], data[16:20])), data[9], data[(data[0] & 15) * 4 :])
        return cls(*(socket.inet_ntop(socket.AF_INET6, data[at : at + 16]) for at in (8, 24)), data[6], data[40:])

    @property
    def port(self):
        return int.from_bytes(self.payload[2:4]) if self.protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP) else None

    @property
    def opens_connection(self):
        return self.protocol == socket.IPPROTO_TCP and self.payload[13] == TCP_SYN


@dataclass
class Query:
    name: str  # in the letter case that it came in
    type: str
    message: bytes = field(repr=False)


class Connection:
    """An accepted connection, which keeps the start of what it reads, after TLS."""

    def __init__(self, accepted):
        self.socket, self.server_name, self.is_tls = accepted, None, False
        self.address, self.port = accepted.getsockname()[:2]
        self.received, self.ended = b"", threading.Event()
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def recv(self, size=256 * 1024):
        data = self.socket.recv(size)
        if len(self.received) < KEPT_BYTES:
            self.received += data
        return data

    def sendall(self, data):
        self.socket.sendall(data)

    def __repr__(self):
        return f"<to {self.address}:{self.port} for {self.server_name}: {self.received[:200]}>"


@dataclass
class Records:
    packets: list = field(default_factory=list)
    queries: list = field(default_factory=list)
    connections: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def holding(self, text):
        """Every record in which the text appears, in whatever letter case."""
        needle = text.lower().encode()
        return [
            *(packet for packet in self.packets if needle in packet.payload.lower()),
            *(query for query in self.queries if needle in query.message.lower()),
            *(connection for connection in self.connections if needle in connection.received.lower()),
            *(request for request in self.requests if needle in repr(request).lower().encode()),
        ]

    def requests_to(self, host):
        return [request for request in self.requests if request.host == host]


class Network:
    def __init__(self, directory):
        self.directory, self.authority = directory, Authority(directory / "authority")
        self.records, self.zone, self.sites, self.certificates = Records(), {}, {}, {}
        self.resources, self.sentinels = contextlib.ExitStack(), {}
        self._make_namespace()
        self._record_packets()
        self.listen_udp(53, self._resolve)
        self.listen(53, self._resolve_over_tcp)
        self.listen_http(80)
        self.listen_http(443, tls=True)

    def close(self):
        self.resources.close()

    @property
    def settings(self):
        """The variables of a Berth server whose sandboxes can reach these hosts."""
        certificate = str(self.authority.certificate)
        return {"BERTH_DNS": DNS, "BERTH_UPSTREAM_CA": certificate, "BERTH_EGRESS_ALLOW_RANGE": OPEN_RANGE}

    # The namespace

    def _open_own_namespace(self):
        return self.resources.enter_context(open("/proc/thread-self/ns/net")).fileno()  # noqa: SIM115

    def _make_namespace(self):
        self.home = self._open_own_namespace()
        call_libc("unshare", CLONE_NEWNET)
        self.namespace = self._open_own_namespace()
        call_libc("setns", self.home, CLONE_NEWNET)

        ip(f"link add outside type veth peer name inside netns /proc/{os.getpid()}/fd/{self.namespace}")
        self.resources.callback(ip, "link delete outside")
        self._raise_link("outside", [HOST, CLOSED_HOST], HOST_V6)
        with self.entered():
            self._raise_link("inside", ADDRESSES, CDN_V6)

    @staticmethod
    def _raise_link(link, addresses, address_v6):
        ip(
            *(f"address add {address}/24 dev {link}" for address in addresses),
            f"address add {address_v6}/64 dev {link} nodad",
            f"link set {link} up",
            "link set lo up",
        )

    @contextlib.contextmanager
    def entered(self):
        """Sockets and processes that this thread makes meanwhile belong to the test hosts."""
        call_libc("setns", self.namespace, CLONE_NEWNET)
        try:
            yield
        finally:
            call_libc("setns", self.home, CLONE_NEWNET)

    def spawn(self, command, **options):
        """Runs a program on the test hosts until the network closes."""
        with self.entered():
            process = self.resources.enter_context(subprocess.Popen(command, **options))
        self.resources.callback(process.kill)
        return process

    # Records

    def _record_packets(self):
        with self.entered():
            self.tap = self.resources.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM))
        self.tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 28)
        self.tap.bind(("inside", ETH_P_ALL))
        in_background(self._read_packets)

    def _read_packets(self):
        while True:
            data, (_, kind, direction, *_) = self.tap.recvfrom(KEPT_PACKET_BYTES)
            if direction == socket.PACKET_OUTGOING or kind not in (ETH_P_IP, ETH_P_IPV6):
                continue
            packet = Packet.parse(kind, data)
            if packet.port == SENTINEL_PORT and (sentinel := self.sentinels.pop(packet.payload[8:], None)):
                sentinel.set()
            else:
                self.records.packets.append(packet)

    def settle(self):
        """Returns the records, once they hold every packet that has been sent so far."""
        word, seen = uuid.uuid4().bytes, threading.Event()
        self.sentinels[word] = seen
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(word, (CDN, SENTINEL_PORT))
        assert seen.wait(TIMEOUT), "the recorder does not see packets"
        _, dropped = struct.unpack("II", self.tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        assert dropped == 0, "the recorder has missed packets"
        return self.records

    def record_afresh(self):
        """Gives empty records, which fill until the next call."""
        self.settle()
        self.records = Records()
        return self.records

    # Names

    def name(self, name, *answers):
        """An answer is an IPv4 address, or a type and its data such as "TXT hello". A name may start with "*."."""
        self.zone[name] = [answer if " " in answer else f"A {answer}" for answer in answers]

    @staticmethod
    def _find(table, name):
        labels = name.lower().rstrip(".").split(".")
        keys = [".".join(labels), *(".".join(["*", *labels[start:]]) for start in range(1, len(labels)))]
        return next((table[key] for key in keys if key in table), None)

    def _answers(self, name, kind):
        for answer in self._find(self.zone, str(name)) or []:
            if answer.split()[0] in (kind, "CNAME"):
                record = dnslib.RR.fromZone(f"x. 0 IN {answer}")[0]
                record.rname = name
                yield record
                if record.rtype == dnslib.QTYPE.CNAME and kind != "CNAME":
                    yield from self._answers(record.rdata.label, kind)

    def _resolve(self, message):
        try:
            query = dnslib.DNSRecord.parse(message)
        except dnslib.DNSError:
            self.records.queries.append(Query("", "", message))
            return None
        name, kind = query.q.qname, dnslib.QTYPE.get(query.q.qtype)
        self.records.queries.append(Query(str(name).rstrip("."), kind, message))
        reply = query.reply()
        reply.add_answer(*self._answers(name, kind))
        for exchange in (record.rdata.label for record in reply.rr if record.rtype == dnslib.QTYPE.MX):
            reply.add_ar(*self._answers(exchange, "A"))
        if self._find(self.zone, str(name)) is None:
            reply.header.rcode = dnslib.RCODE.NXDOMAIN
        return reply.pack()

    def _resolve_over_tcp(self, connection):
        with connection.socket.makefile("rb") as stream:
            while (size := stream.read(2)) and (reply := self._resolve(stream.read(int.from_bytes(size)))):
                connection.sendall(len(reply).to_bytes(2) + reply)

    # Servers

    def listen(self, port, handler, tls=False, beside_berth=False):
        """Calls handler(Connection) in a thread for each connection to any address. Gives the port; 0 picks one."""
        with contextlib.nullcontext() if beside_berth else self.entered():
            listener = self.resources.enter_context(socket.create_server(("", port), backlog=1024))
        self.resources.callback(listener.shutdown, socket.SHUT_RDWR)
        in_background(self._accept, listener, handler, tls)
        return listener.getsockname()[1]

    def _accept(self, listener, handler, tls):
        while True:
            connection = Connection(listener.accept()[0])
            self.records.connections.append(connection)
            in_background(self._converse, connection, handler, tls)

    def _converse(self, connection, handler, tls):
        try:
            if tls:
                self._start_tls(connection)
            handler(connection)
            if tls:
                connection.socket.settimeout(1)
                connection.socket.unwrap()
        finally:
            connection.socket.close()
            connection.ended.set()

    def _start_tls(self, connection):
        def choose_certificate(tls, name, _):
            connection.server_name = name
            name = (name or connection.address).lower().rstrip(".")
            tls.context = self._find(self.certificates, name) or self.authority.server_context(name)

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sni_callback = choose_certificate
        connection.socket, connection.is_tls = context.wrap_socket(connection.socket, server_side=True), True

    def listen_udp(self, port, handler):
        """Sends back what handler(datagram) gives, if anything."""

        def answer(server):
            while True:
                datagram, sender = server.recvfrom(65536)
                if reply := handler(datagram):
                    with contextlib.suppress(OSError):  # a forged sender has no route
                        server.sendto(reply, sender)

        for address in ADDRESSES:
            with self.entered():
                server = self.resources.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            server.bind((address, port))
            port = server.getsockname()[1]
            in_background(answer, server)
        return port

    def listen_http(self, port, **options):
        """Serves the sites on one more port."""
        return self.listen(port, lambda connection: web.serve(connection, self._answer), **options)

    def _answer(self, request):
        self.records.requests.append(request)
        site = self._find(self.sites, request.host)
        return site(request) if site else web.Reply(b"no such site\n", 404)

    def serve(self, name, site, address=CDN, tls=None):
        """Serves site(Request) -> Reply under a name, by HTTP and HTTPS. `tls` is a context in place of a good one."""
        self.name(name, address)
        self.sites[name], self.certificates[name] = site, tls

    def serve_directory(self, name, path, address=CDN):
        self.serve(name, sites.directory(path), address)
