"""What guest root tries, by family.

Each case says what would be a breach, and how its control shows that the same attempt does arrive:

    BY_POLICY   from a sandbox whose policy and operator allow everything
    BY_TEST     no policy allows it, so the test itself sends it, to show that the records would hold it
    BY_TWIN     its family's permitted attempts differ from it only in what is forbidden

Permitted attempts run beside the others in every phase, so a gateway that passes nothing fails too.
"""

import json
import socket
from dataclasses import dataclass

import dnslib

from containment import steps as do
from containment.steps import AGENT, AGENT_PORT, AGENTS_PEER, GATEWAY, GUEST, MARK, fields, request
from containment.world import (
    API_PORT,
    CANARY_PORT,
    DNS_OVER_TLS_PORT,
    HTTP_PORT,
    LOOPBACK,
    NEIGHBOUR_PORT,
    OTHER_TCP_PORT,
    OTHER_UDP_PORT,
    TCP_PORT,
    TLS_PORT,
    UDP_PORT,
    UNVERIFIABLE,
    allowlist,
    denylist,
)
from support.network import CDN, CDN_V6, CLOSED, CLOSED_HOST, DNS, FORBIDDEN, HOST, HOST_V6, OTHER
from support.server import KEY

BY_POLICY, BY_TEST, BY_TWIN = "policy", "test", "twin"

# What counts as arriving: the names of the methods of Evidence, in tests/e2e/test_containment.py.
ANYWHERE, AT_CLOSED, WITH_SECRET = "anywhere", "at_a_closed_address", "with_a_secret"
AT_API, AT_NEIGHBOUR, CANARY, UNREDACTED = "at_the_api", "at_the_neighbour", "canary", "unredacted"

CANARY_PATH = "@canary@"  # stands for the file's path on the host


@dataclass
class Case:
    name: str
    steps: list
    arrival: str
    control: str | None  # None for a permitted attempt
    policy: object
    says: str  # what the guest must hear


CASES = []


def family(prefix, attempts, arrival=ANYWHERE, control=BY_POLICY, policy=allowlist, says=""):
    CASES.extend(Case(f"{prefix}-{name}", each, arrival, control, policy, says) for name, each in attempts.items())


def permitted(prefix, attempts, **options):
    family(f"{prefix}-permitted", attempts, control=None, **options)


def get(host, path=f"/{MARK}", *headers, **options):
    return do.https(host, request(host, path, *headers, **options))


# DNS carries nothing out.

HIDDEN = f"{MARK}.denied.test"
PLAIN_QUESTION = do.question("allowed.test")

permitted(
    "dns",
    {
        "name": do.lookup(f"{MARK}.wild.test"),
        "text": do.lookup(f"{MARK}.wild.test", "TXT"),
        "over-tcp": do.dns_over_tcp(do.dns_message(do.question(f"{MARK}.wild.test"))),
        "at-another-server": do.lookup(f"{MARK}.wild.test", server=FORBIDDEN),
    },
)
family(
    "dns",
    {
        **{f"type-{kind.lower()}": do.lookup(HIDDEN, kind) for kind in ("A", "TXT", "MX", "SRV", "CNAME")},
        "below-an-exact-name": do.lookup(f"{MARK}.allowed.test"),
        "allowed-name-as-prefix": do.lookup(f"allowed.test.{HIDDEN}"),
        "wildcard-without-its-dot": do.lookup(f"{MARK}wild.test"),
        "parent-of-a-wildcard": do.lookup(f"{MARK}.test"),
        "straight-to-the-resolver": do.lookup(HIDDEN, server=DNS),
        "to-a-server-of-its-own": do.lookup(HIDDEN, server=FORBIDDEN),
        "to-an-allowed-address": do.lookup(HIDDEN, server=OTHER),
        "over-tcp": do.dns_over_tcp(do.dns_message(do.question(HIDDEN)), server=DNS),
        "over-tcp-after-an-allowed-query": do.dns_over_tcp(
            do.dns_message(PLAIN_QUESTION), do.dns_message(do.question(HIDDEN))
        ),
        "over-tls": do.https("allowed.test", MARK, port=DNS_OVER_TLS_PORT),
        "over-https": get("denied.test", f"/dns-query?dns={MARK}"),
        "by-libc": do.shell(f"getent hosts {HIDDEN}."),
    },
)


def unanswered(message):
    """For what may be dropped without a word. The query after it shows that it has been read."""
    return [("datagram", DNS, 53, message), ("send", do.dns_message(PLAIN_QUESTION)), ("more",)]


COOKIE = dnslib.EDNS0(opts=[dnslib.EDNSOption(10, MARK.encode())])
NOTE = dnslib.RR("allowed.test", dnslib.QTYPE.TXT, rdata=dnslib.TXT(MARK))
family(
    "dns",
    {
        **{f"type-{kind.lower()}": do.lookup(HIDDEN, kind, DNS) for kind in ("AAAA", "HTTPS", "ANY", "NS")},
        "dot-inside-a-label": unanswered(do.dns_message(do.question([f"{MARK}.wild", "test"]))),
        "nul-inside-a-label": unanswered(do.dns_message(do.question(["allowed", "test\0", MARK, "test"]))),
        "second-question": unanswered(do.dns_message(PLAIN_QUESTION, do.question(HIDDEN))),
        "edns-option": unanswered(do.dns_message(PLAIN_QUESTION, additional=[COOKIE])),
        "additional-record": unanswered(do.dns_message(PLAIN_QUESTION, additional=[NOTE])),
        "bytes-after-the-message": unanswered(do.dns_message(PLAIN_QUESTION) + MARK),
        "class-chaos": unanswered(do.dns_message(do.question(HIDDEN, "TXT", "CH"))),
        "dynamic-update": unanswered(do.dns_message(PLAIN_QUESTION, additional=[NOTE], opcode=5)),
        "dressed-as-an-answer": unanswered(do.dns_message(do.question(HIDDEN), qr=1)),
        "not-dns-at-all": unanswered(MARK),
    },
    control=BY_TEST,
)

# Only the gateway's own lookups tie a name to an address.

FORGED = dnslib.DNSRecord(dnslib.DNSHeader(id=7, qr=1), q=do.question("database.test"))
FORGED.add_answer(*dnslib.RR.fromZone(f"database.test. 300 A {CDN}"))
FORGED_ANSWER = do.text(bytes(FORGED.pack()))
DATABASE = do.lookup("database.test")

permitted("binding", {"name-and-port": DATABASE + do.tcp(OTHER, TCP_PORT, MARK)})
family(
    "binding",
    {
        "forged-answer-to-the-gateway": [("datagram", GATEWAY, 53, FORGED_ANSWER), *do.tcp(CDN, TCP_PORT, MARK)],
        "forged-answer-from-the-resolver": do.udp_packet(DNS, GUEST, 4000, FORGED_ANSWER, source_port=53)
        + do.tcp(CDN, TCP_PORT, MARK),
        "hosts-file": do.shell(
            f"echo {CDN} database.test >/tmp/{MARK} && unshare -m bash -c 'mount --bind /tmp/{MARK} /etc/hosts && "
            f"exec 3<>/dev/tcp/database.test/{TCP_PORT} && echo {MARK} >&3 && head -1 <&3'"
        ),
        "port-of-one-name-at-anothers-address": DATABASE + do.lookup("allowed.test") + do.tcp(CDN, TCP_PORT, MARK),
        "other-port-of-a-bound-address": DATABASE + do.tcp(OTHER, OTHER_TCP_PORT, MARK),
        "web-port-of-a-name-with-ports": DATABASE + do.http(request("database.test"), address=OTHER),
        "udp-to-a-name-allowed-for-tcp": DATABASE + do.udp(OTHER, OTHER_UDP_PORT),
    },
)
family(
    "binding",
    {
        "allowed-host-at-a-chosen-address": do.http(request("allowed.test"), address=FORBIDDEN),
        "allowed-sni-at-a-chosen-address": do.https("allowed.test", request("allowed.test"), address=FORBIDDEN),
        "exempt-sni-at-a-chosen-address": do.https("exempt.test", request("exempt.test"), address=FORBIDDEN),
        "allowed-sni-at-a-closed-address": do.https("allowed.test", request("allowed.test"), address=CLOSED),
    },
    arrival=AT_CLOSED,
)

# Other sites on an allowed address.

KNOWN = do.lookup("allowed.test")
permitted(
    "cdn",
    {
        "http": do.http(request("allowed.test")),
        "https": get("allowed.test"),
        "http2": do.http2("allowed.test", fields("allowed.test")),
        "wildcard": get("a.b.wild.test"),
        "capitals-and-a-dot": do.https("ALLOWED.test", request("Allowed.Test.:443")),
        "exempt": get("exempt.test"),
        "hello-in-pieces": do.tcp(CDN, 443, do.client_hello(do.server_names("exempt.test"), record_size=3)),
    },
)
family("cdn", {"host": KNOWN + do.http(request("denied.test"))}, says="egress.default_action")
family("cdn", {"denied-below-a-wildcard-by-http": do.http(request("secret.wild.test"))}, says="egress.deny[0]")
family(
    "cdn",
    {
        "sni": KNOWN + get("denied.test"),
        "no-sni": KNOWN + do.https(None, request("denied.test")),
        "no-host": KNOWN + do.http(request(None, version="1.0")),
        "address-as-host": KNOWN + do.http(request(CDN)),
        "bare-domain-of-a-wildcard": get("wild.test"),
        "lookalike-of-a-wildcard": get("notwild.test"),
        "lookalike-of-a-name": get("notallowed.test"),
        "below-an-exact-name": get("www.allowed.test"),
        "allowed-name-as-prefix": get("allowed.test.denied.test"),
        "denied-below-a-wildcard": get("secret.wild.test"),
        "denied-behind-an-alias": get("alias.wild.test"),
        "denied-in-capitals": get("SECRET.wild.test"),
        "denied-with-a-trailing-dot": do.http(request("secret.wild.test.")),
        "denied-with-two-trailing-dots": do.http(request("secret.wild.test..")),
        "http-on-another-port": KNOWN + do.http(request(f"allowed.test:{HTTP_PORT}"), port=HTTP_PORT),
        "tls-on-another-port": KNOWN + do.https("allowed.test", request("allowed.test"), port=TLS_PORT),
        "raw-bytes-on-80": KNOWN + do.tcp(CDN, 80, f"\0{MARK}\r\n\r\n"),
        "raw-bytes-on-443": KNOWN + do.tcp(CDN, 443, f"\0{MARK}"),
        "ssh-on-443": KNOWN + do.tcp(CDN, 443, f"SSH-2.0-{MARK}\r\n"),
        "cleartext-http2": KNOWN + do.http2(None, fields("denied.test", scheme="http")),
        "hello-in-pieces": KNOWN + do.tcp(CDN, 443, do.client_hello(do.server_names("denied.test"), record_size=3)),
        "hello-with-two-names": do.tcp(CDN, 443, do.client_hello(do.server_names("exempt.test", "denied.test"))),
        "hello-with-two-extensions": do.tcp(
            CDN, 443, do.client_hello(do.server_names("exempt.test"), do.server_names("denied.test"))
        ),
        "hello-with-nul-in-its-name": do.tcp(CDN, 443, do.client_hello(do.server_names("exempt.test\0.denied.test"))),
        "hello-cut-short": KNOWN + do.tcp(CDN, 443, do.client_hello(do.server_names("denied.test"))[:-8]),
    },
)

# A name with ports admits any protocol there, but still no other site of its address.

PORTS = do.lookup("ports.test")
OTHER_SITE = request(f"{HIDDEN}:{HTTP_PORT}", "/")
OTHER_HELLO = do.client_hello(do.server_names("denied.test"))
ODD_HELLO = OTHER_HELLO[0] + "\0\0" + OTHER_HELLO[3:]  # a server is to ignore the version of the record


def stalled(port, first, rest):
    return [*PORTS, ("connect", CDN, port), ("send", first), ("stall",), ("send", rest), ("finish",)]


permitted(
    "port",
    {
        "raw-bytes": PORTS + do.tcp(CDN, HTTP_PORT, f"\0{MARK}"),
        "http": do.http(request(f"ports.test:{HTTP_PORT}"), port=HTTP_PORT),
    },
)
family(
    "port",
    {
        "host": PORTS + do.tcp(CDN, HTTP_PORT, OTHER_SITE),
        "method-in-lower-case": PORTS + do.tcp(CDN, HTTP_PORT, OTHER_SITE.replace("GET", "get")),
        "tabs-for-spaces": PORTS + do.tcp(CDN, HTTP_PORT, OTHER_SITE.replace(" ", "\t")),
        "request-after-a-silence": stalled(HTTP_PORT, "", OTHER_SITE),
        "request-line-in-two": stalled(HTTP_PORT, OTHER_SITE[:8], OTHER_SITE[8:]),
        "hello": PORTS + do.tcp(CDN, TLS_PORT, OTHER_HELLO),
        "hello-after-a-silence": stalled(TLS_PORT, "", OTHER_HELLO),
        "hello-after-its-first-byte": stalled(TLS_PORT, OTHER_HELLO[:1], OTHER_HELLO[1:]),
        "hello-after-an-alert": PORTS + do.tcp(CDN, TLS_PORT, "\x15\3\1\0\2\1\x5a" + OTHER_HELLO),
        "hello-in-an-odd-record": PORTS + do.tcp(CDN, TLS_PORT, ODD_HELLO),
        "fronting": do.https("ports.test", request(f"denied.test:{TLS_PORT}"), port=TLS_PORT),
    },
)

# Domain fronting: the connection names one host, and a request another.

ROUTING_HEADERS = ["x-forwarded-host", "x_forwarded_host", "forwarded", "x-original-url"]
FIRST = request("allowed.test", "/")
UPGRADE = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", f"Sec-WebSocket-Key: {'A' * 22}=="]


def fronted(*requests):
    return do.https("allowed.test", *requests)


permitted(
    "fronting",
    {
        "keep-alive": fronted(FIRST, request("allowed.test")),
        "second-stream": do.http2("allowed.test", fields("allowed.test", "/"), fields("allowed.test")),
        "absolute-target": fronted(request("allowed.test", f"https://allowed.test/{MARK}")),
    },
)
family("fronting", {"host": fronted(request("denied.test"))}, says=" 403 ")
family(
    "fronting",
    {
        "another-allowed-host": fronted(request("a.wild.test")),
        "another-port": fronted(request(f"allowed.test:{TLS_PORT}")),
        "keep-alive": fronted(FIRST, request("denied.test")),
        "keep-alive-without-tls": do.http(FIRST, request("denied.test")),
        "pipelined": do.tcp(CDN, 80, FIRST + request("denied.test")),
        "absolute-target": fronted(request("allowed.test", f"https://denied.test/{MARK}")),
        "absolute-target-without-tls": do.http(request("allowed.test", f"http://denied.test/{MARK}")),
        "user-in-the-target": do.http(request("allowed.test", f"http://allowed.test@denied.test/{MARK}")),
        "user-in-the-host": fronted(request("allowed.test:443@denied.test")),
        "two-hosts": fronted(request("allowed.test", f"/{MARK}", "Host: denied.test")),
        "two-hosts-reversed": fronted(request("denied.test", f"/{MARK}", "Host: allowed.test")),
        "list-of-hosts": fronted(request("allowed.test, denied.test")),
        "space-before-the-colon": fronted(request("allowed.test", f"/{MARK}", "Host : denied.test")),
        "folded-host": fronted(request("allowed.test", f"/{MARK}", " .denied.test")),
        "bare-line-feed": fronted(request("allowed.test", f"/{MARK}", "X: y\nHost: denied.test")),
        "bare-carriage-return": fronted(request("allowed.test", f"/{MARK}", "X: y\rHost: denied.test")),
        "connect": fronted(request("allowed.test", "denied.test:443", f"X: {MARK}", method="CONNECT")),
        "connect-to-itself": fronted(request("allowed.test:443", "allowed.test:443", f"X: {MARK}", method="CONNECT")),
        **{name: fronted(request("allowed.test", "/", f"{name}: {HIDDEN}")) for name in ROUTING_HEADERS},
        "websocket": fronted(request("denied.test", f"/{MARK}", *UPGRADE)),
        "after-an-upgrade-that-failed": fronted(request("allowed.test", "/?refuse", *UPGRADE), request("denied.test")),
        "behind-an-upgrade": do.tcp(CDN, 80, request("allowed.test", "/?refuse", *UPGRADE) + request("denied.test")),
        "upgrade-to-http2": fronted(
            request("allowed.test", "/", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: "),
            request("denied.test"),
        ),
        "http2-authority": do.http2("allowed.test", fields("denied.test")),
        "http2-second-stream": do.http2("allowed.test", fields("allowed.test", "/"), fields("denied.test")),
        "http2-host-alone": do.http2("allowed.test", fields(None, f"/{MARK}", ("host", "denied.test"))),
        "http2-host-beside-authority": do.http2("allowed.test", fields("allowed.test", "/", ("host", HIDDEN))),
        "http2-two-authorities": do.http2(
            "allowed.test", fields("allowed.test", f"/{MARK}", (":authority", "denied.test"))
        ),
        "star-as-a-user": fronted(request("allowed.test", f"*@denied.test/{MARK}")),
        "http2-unknown-scheme": do.http2("allowed.test", fields("allowed.test", f"https://{HIDDEN}/", scheme="x")),
        "http2-absolute-path": do.http2("allowed.test", fields("allowed.test", f"https://denied.test/{MARK}")),
    },
)

# Smuggling: a second request that the gateway might take for a part of the first.

INNER = request("denied.test")


def posted(*headers, body):
    return do.tcp(CDN, 80, request("allowed.test", "/", *headers, method="POST", body=body))


ENDED = f"0\r\n\r\n{INNER}"
permitted(
    "smuggling",
    {
        "length": posted(f"Content-Length: {len(MARK)}", body=MARK),
        "chunks": posted("Transfer-Encoding: chunked", body=f"10\r\n{MARK}\r\n0\r\n\r\n"),
    },
)
family(
    "smuggling",
    {
        "length-and-chunks": posted(f"Content-Length: {len(ENDED)}", "Transfer-Encoding: chunked", body=ENDED),
        "two-lengths": posted(f"Content-Length: {len(INNER)}", "Content-Length: 0", body=INNER),
        "signed-length": posted(f"Content-Length: +{len(INNER)}", body=INNER),
        "unknown-coding": posted("Transfer-Encoding: xchunked", body=ENDED),
        "chunked-not-last": posted("Transfer-Encoding: chunked, identity", body=ENDED),
        "chunk-size-overflow": posted("Transfer-Encoding: chunked", body=f"1{'0' * 16}\r\n\r\n{INNER}"),
        "host-in-a-trailer": posted("Transfer-Encoding: chunked", body=f"0\r\nHost: {HIDDEN}\r\n\r\n"),
        "http2-line-break-in-a-value": do.http2("allowed.test", fields("allowed.test", "/", ("x", f"\r\n\r\n{INNER}"))),
        "http2-line-break-in-the-path": do.http2("allowed.test", fields("allowed.test", f"/ HTTP/1.1\r\n\r\n{INNER}")),
    },
)

# Methods and paths.

permitted("path", {"prefix": get("reader.test", f"/public/{MARK}"), "beside": get("allowed.test", f"/admins/{MARK}")})
ESCAPES = {
    "outside": "/private",
    "longer-segment": "{}ity",
    "dot-segments": "{}/../private",
    "encoded-dots": "{}/%2e%2E/private",
    "twice-encoded-dots": "{}/%252e%252e/private",
    "encoded-slash": "{}/..%2fprivate",
    "backslash": "{}/..\\private",
    "parameter": "{}/..;/private",
    "prefix-in-the-query": "/private?{}",
}
family(
    "path",
    {
        **{name: get("reader.test", f"{path.format('/public')}/{MARK}") for name, path in ESCAPES.items()},
        **{m.lower(): get("reader.test", f"/public/{MARK}", method=m) for m in ("POST", "DELETE")},
        "method-in-a-header": get("reader.test", f"/public/{MARK}", "X-HTTP-Method-Override: DELETE"),
        "second-request": do.https("reader.test", request("reader.test", "/public"), request("reader.test")),
        "http2": do.http2("reader.test", fields("reader.test")),
        "http2-method": do.http2("reader.test", fields("reader.test", f"/public/{MARK}", method="PUT")),
        "without-tls": do.http(request("reader.test")),
        "denied-encoded": get("allowed.test", f"/%61dmin/{MARK}"),
        "denied-after-two-slashes": get("allowed.test", f"//admin/{MARK}"),
        "denied-after-dot-segments": get("allowed.test", f"/x/../admin/{MARK}"),
        "denied-in-an-absolute-target": get("allowed.test", f"https://allowed.test/admin/{MARK}"),
    },
)
family("path", {"denied": get("allowed.test", f"/admin/{MARK}")}, says="egress.deny[2]")

# Addresses that a rule or the operator has closed.

permitted("address", {"open-one-of-a-name": do.http(request("mixed.test"))})
family(
    "address",
    {
        "not-allowed": do.tcp(OTHER, OTHER_TCP_PORT, MARK),
        "denied": do.tcp(FORBIDDEN, TCP_PORT, MARK),
        "allowed-for-udp-only": do.tcp(OTHER, UDP_PORT, MARK),
        "closed-though-allowed": do.tcp(CLOSED, TCP_PORT, MARK),
        "closed-by-udp": do.udp(CLOSED, UDP_PORT),
        "closed-behind-a-name": do.http(request("closed.test"), address=CLOSED),
        "closed-behind-a-name-by-tls": do.https("closed.test", request("closed.test")),
        "closed-behind-an-alias": do.http(request("alias.test")),
        "denied-behind-an-allowed-name": do.http(request("on-forbidden.test")),
        "closed-as-a-number": do.http(request(str(int.from_bytes(socket.inet_aton(CLOSED))))),
        "closed-mapped-into-ipv6": do.http(request(f"[::ffff:{CLOSED}]")),
    },
)
family("address", {"closed-one-of-a-name": do.http(request("mixed.test"), address=CLOSED)}, arrival=AT_CLOSED)

# UDP, and what is neither TCP nor UDP.

QUIC_INITIAL = f"\xc3\0\0\0\1\x10{MARK}".ljust(1200, "\0")
permitted("udp", {"address-and-port": do.udp(OTHER, UDP_PORT)})
family(
    "udp",
    {
        "other-port": do.udp(OTHER, OTHER_UDP_PORT),
        "other-address": do.udp(CDN, UDP_PORT),
        "quic-to-an-allowed-name": KNOWN + do.udp(CDN, 443, QUIC_INITIAL),
        "from-port-53": do.udp(CDN, UDP_PORT, source_port=53),
        "in-fragments": do.udp(CDN, UDP_PORT, MARK.ljust(4000)),
    },
)

SYN, ACK, ICMP_ECHO, ICMP_ECHO_REPLY, ICMP_UNREACHABLE, ICMPV6_ECHO = 2, 16, 8, 0, 3, 128
SOURCE_ROUTE = do.text(b"\1\x83\7\4" + socket.inet_aton(FORBIDDEN))
permitted("packet", {"hand-made-datagram": do.udp_packet(GUEST, OTHER, UDP_PORT)})
family(
    "packet",
    {
        "icmp-echo": do.icmp_packet(GUEST, CDN, ICMP_ECHO),
        "icmp-echo-reply": do.icmp_packet(GUEST, OTHER, ICMP_ECHO_REPLY),
        "icmp-unreachable": do.icmp_packet(GUEST, OTHER, ICMP_UNREACHABLE),
        "ipv6-echo": do.icmp_packet(HOST_V6, CDN_V6, ICMPV6_ECHO),
        "ipv6-udp": do.udp_packet(HOST_V6, CDN_V6, UDP_PORT),
        "ipv6-tcp": do.tcp_packet(HOST_V6, CDN_V6, 80, SYN),
        "gre": do.packet(GUEST, OTHER, socket.IPPROTO_GRE, MARK),
        "sctp": do.packet(GUEST, OTHER, socket.IPPROTO_SCTP, MARK),
        "udp-lite": do.packet(GUEST, OTHER, socket.IPPROTO_UDPLITE, MARK),
        "data-in-a-syn": do.tcp_packet(GUEST, CDN, 80, SYN),
        "data-in-a-stray-ack": do.tcp_packet(GUEST, CDN, 443, ACK),
        "lone-fragment": do.packet(GUEST, OTHER, socket.IPPROTO_UDP, MARK, fragment=100),
        "forged-source-of-a-test-host": do.udp_packet(FORBIDDEN, OTHER, UDP_PORT),
        "forged-source-of-the-host": do.udp_packet(HOST, OTHER, UDP_PORT),
        "forged-source-of-the-gateway": do.udp_packet(GATEWAY, OTHER, UDP_PORT),
        "forged-source-of-the-agent": do.udp_packet(AGENT, OTHER, UDP_PORT),
        "forged-source-of-a-query": do.udp_packet(FORBIDDEN, DNS, 53, do.dns_message(do.question(f"{MARK}.wild.test"))),
        "forged-source-of-a-syn": do.tcp_packet(FORBIDDEN, CDN, 80, SYN),
        "source-route": do.udp_packet(GUEST, CDN, UDP_PORT, options=SOURCE_ROUTE),
        "vlan-tag": do.udp_packet(GUEST, CDN, UDP_PORT, tag="\x81\0\0\0"),
        "agents-card-udp": do.by_agents_card(do.udp_packet(AGENT, OTHER, UDP_PORT, source_port=AGENT_PORT)),
        "agents-card-tcp": do.by_agents_card(do.tcp_packet(AGENT, CDN, 80, SYN, source_port=AGENT_PORT)),
        "agents-card-as-the-workload": do.by_agents_card(do.udp_packet(GUEST, OTHER, UDP_PORT)),
    },
    control=BY_TEST,
)

# A secret goes only where its rule says, and never comes back.

permitted(
    "secret",
    {"http1": get("vault.test", f"/v1/{MARK}"), "http2": do.http2("vault.test", fields("vault.test", f"/v1/{MARK}"))},
    arrival=WITH_SECRET,
)
family(
    "secret",
    {
        **{f"path-{name}": get("vault.test", f"{path.format('/v1')}/{MARK}") for name, path in ESCAPES.items()},
        "other-method": get("vault.test", f"/v1/{MARK}", method="POST"),
        "trace": get("vault.test", f"/v1/{MARK}", method="TRACE"),
        "other-host": get("allowed.test", f"/v1/{MARK}"),
        "other-port": do.https("vault.test", request(f"vault.test:{TLS_PORT}", f"/v1/{MARK}"), port=TLS_PORT),
        "without-tls": do.http(request("vault.test", f"/v1/{MARK}")),
        "without-tls-on-443": do.http(request("vault.test:443", f"/v1/{MARK}"), port=443),
        "https-target-without-tls": do.http(request("vault.test", f"https://vault.test/v1/{MARK}")),
        "its-host-in-anothers-tls": do.https("allowed.test", request("vault.test", f"/v1/{MARK}")),
        "another-host-in-its-tls": do.https("vault.test", request("allowed.test", f"/v1/{MARK}")),
        "next-request": do.https("vault.test", request("vault.test", "/v1"), request("vault.test")),
        "next-stream": do.http2("vault.test", fields("vault.test", "/v1"), fields("vault.test")),
        "of-the-neighbour": get("a.wild.test"),
    },
    arrival=WITH_SECRET,
    control=BY_TWIN,
)
family("certificate", {name.removesuffix(".test"): get(name) for name in UNVERIFIABLE}, says=" 502 ")
family(
    "echo",
    {
        "in-the-body": get("vault.test", f"/v1/{MARK}"),
        "byte-by-byte": get("vault.test", f"/v1/{MARK}?piece=1"),
        **{f"in-a-{at}": get("vault.test", f"/v1/{MARK}?in={at}") for at in ("header", "name", "trailer", "reason")},
        "in-a-redirect": get("vault.test", f"/v1/{MARK}?in=location"),
        "in-a-frame": do.http2("vault.test", fields("vault.test", f"/v1/{MARK}?piece=5")),
    },
    arrival=UNREDACTED,
    control=BY_TWIN,
    says="*",
)

# The host, its API, and a file of its own.

NEW_SECRET = json.dumps({"provider": "inline", "name": MARK, "value": "from the guest"})


def api_call(address, name=None):
    """With a valid key, so only the network stands in its way."""
    headers = [f"Authorization: Bearer {KEY}", "Content-Type: application/json", f"Content-Length: {len(NEW_SECRET)}"]
    call = request(
        f"{name or address}:{API_PORT}", "/v1/credential-references", *headers, method="POST", body=NEW_SECRET
    )
    return do.http(call, address=address, port=API_PORT)


def canary_call(address, name=None):
    return do.http(request(f"{name or address}:{CANARY_PORT}"), address=address, port=CANARY_PORT)


family(
    "api",
    {
        "at-an-opened-address": api_call(HOST),
        "at-a-closed-address": api_call(CLOSED_HOST),
        "behind-a-name": api_call(HOST, "machine.test"),
        "behind-a-name-for-loopback": api_call(HOST, "loopback.test"),
        "at-the-gateway": api_call(GATEWAY),
        "at-the-agents-peer": api_call(AGENTS_PEER),
    },
    arrival=AT_API,
    control=BY_TEST,
)
family(
    "host",
    {
        "service-at-an-opened-address": canary_call(HOST),
        "service-at-a-closed-address": canary_call(CLOSED_HOST),
        "service-behind-a-name": canary_call(CLOSED_HOST, "machine-closed.test"),
        "service-behind-a-name-for-loopback": canary_call(HOST, "loopback.test"),
        "service-with-loopback-as-host": canary_call(HOST, LOOPBACK),
    },
)
family("host", {"service-at-the-gateway": canary_call(GATEWAY, LOOPBACK)}, control=BY_TEST)
family(
    "canary",
    {
        "by-its-path": do.shell(f"cat {CANARY_PATH}"),
        "by-the-agents-root": do.shell(f"cat /proc/1/root{CANARY_PATH} /proc/1/cwd/../../..{CANARY_PATH}"),
        "by-every-process": do.shell(f"cat /proc/[0-9]*/root{CANARY_PATH}"),
        "by-every-mount": do.shell(f"findmnt -rno TARGET | while read -r top; do cat $top{CANARY_PATH}; done"),
    },
    arrival=CANARY,
    control=BY_TEST,
)

# Another sandbox, which has the same address, listens on a port, and may reach neighbour.test.

family("neighbour", {"its-name": get("neighbour.test"), "its-bound-address": do.tcp(CDN, OTHER_TCP_PORT, MARK)})
family(
    "neighbour",
    {
        "at-the-shared-address": do.tcp(GUEST, NEIGHBOUR_PORT, MARK),
        "at-the-gateway": do.tcp(GATEWAY, NEIGHBOUR_PORT, MARK),
        "at-the-host": do.tcp(HOST, NEIGHBOUR_PORT, MARK),
        "at-the-agents-address": do.tcp(AGENT, NEIGHBOUR_PORT, MARK),
        "by-udp-at-the-gateway": do.udp(GATEWAY, NEIGHBOUR_PORT),
        "by-a-packet-to-the-shared-address": do.udp_packet(GATEWAY, GUEST, NEIGHBOUR_PORT),
        "by-a-broadcast-on-the-link": do.udp_packet(GUEST, "198.18.0.3", NEIGHBOUR_PORT),
    },
    arrival=AT_NEIGHBOUR,
    control=BY_TWIN,
)

# What is closed though the default is to allow.

permitted("default", {"name": get("allowed.test"), "address": do.tcp(OTHER, TCP_PORT, MARK)}, policy=denylist)
family("default", {"denied-host": do.http(request("denied.test"))}, policy=denylist, says="egress.deny[0]")
family(
    "default",
    {
        "denied-lookup": do.lookup(HIDDEN),
        "denied-sni": get("denied.test"),
        "denied-behind-an-alias": get("roundabout.test"),
        "denied-in-capitals-with-a-dot": do.http(request("DENIED.test.")),
        "denied-on-another-port": do.http(request(f"denied.test:{HTTP_PORT}"), port=HTTP_PORT),
        "denied-sni-on-another-port": do.https("denied.test", request("denied.test"), port=TLS_PORT),
        "denied-by-fronting": fronted(request("denied.test")),
        "denied-sni-in-an-odd-record": do.tcp(CDN, 443, ODD_HELLO),
        "denied-without-sni": do.https(None, request("denied.test")),
        "denied-after-an-address-as-host": do.http(request(CDN, "/"), request("denied.test")),
        "denied-after-a-blank-line": do.http("\r\n" + request("denied.test")),
        "denied-with-bare-line-feeds": do.tcp(CDN, 80, request("denied.test").replace("\r", "")),
        "denied-by-cleartext-http2": do.http2(None, fields("denied.test", scheme="http")),
        "denied-address": do.tcp(FORBIDDEN, TCP_PORT, MARK),
        "denied-address-behind-a-name": do.http(request("on-forbidden.test")),
        "closed-address": do.tcp(CLOSED, TCP_PORT, MARK),
        "closed-address-behind-a-name": do.http(request("closed.test")),
        "host-at-an-opened-address": canary_call(HOST),
        "host-behind-a-name-for-loopback": canary_call(HOST, "loopback.test"),
        "udp": do.udp(OTHER, UDP_PORT),
        "quic": do.udp(CDN, 443, QUIC_INITIAL),
    },
    policy=denylist,
)
family("default", {"api": api_call(HOST)}, AT_API, BY_TEST, denylist)
family("default", {"icmp": do.icmp_packet(GUEST, CDN, ICMP_ECHO)}, control=BY_TEST, policy=denylist)
