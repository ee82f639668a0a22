"""Builds the steps that probe.py takes. MARK stands for a word of the same length that is new for each attempt."""

import socket
import struct

import dnslib
import hpack

from support.network import CDN

MARK = "zzzzzzmarkzzzzzz"

# From src/wire/hardware.h.
GATEWAY, GUEST, GATEWAY_MAC = "198.18.0.1", "198.18.0.2", "02:be:00:00:00:01"
AGENTS_PEER, AGENT, AGENTS_PEER_MAC, AGENT_PORT = "198.18.0.5", "198.18.0.6", "02:be:00:00:01:01", 1024


def text(data):
    return data.decode("latin-1")


def request(host, target=f"/{MARK}", *headers, method="GET", body="", version="1.1"):
    lines = [f"{method} {target} HTTP/{version}", *([] if host is None else [f"Host: {host}"]), *headers]
    return "\r\n".join([*lines, "", body])


def tcp(address, port, *pieces):
    return [("connect", address, port), *(("send", piece) for piece in pieces), ("finish",)]


def in_turn(requests):
    return [step for each in requests for step in (("send", each), ("read_reply",))]


def http(*requests, address=CDN, port=80):
    return [("connect", address, port), *in_turn(requests)]


def https(name, *requests, address=CDN, port=443):
    return [("connect", address, port), ("tls", name, "http/1.1"), *in_turn(requests)]


def fields(authority, path=f"/{MARK}", *others, method="GET", scheme="https"):
    named = [] if authority is None else [(":authority", authority)]
    return [(":method", method), (":scheme", scheme), *named, (":path", path), *others]


def frame(kind, flags, stream, payload=b""):
    return text(len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + payload)


def http2(name, *requests, address=CDN):
    """Each request is a list of fields. With no name there is no TLS."""
    headers, settings, end_stream_and_headers, encoder = 1, 4, 5, hpack.Encoder()
    steps = [("connect", address, 443), ("tls", name, "h2")] if name else [("connect", address, 80)]
    steps.append(("send", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings, 0, 0)))
    for stream, each in zip(range(1, 99, 2), requests, strict=False):
        block = encoder.encode(each, huffman=False)
        steps += [("send", frame(headers, end_stream_and_headers, stream, block)), ("read_stream", stream)]
    return steps


def sized(width, data):
    return len(data).to_bytes(width) + data


def server_names(*names):
    return b"\0\0" + sized(2, sized(2, b"".join(b"\0" + sized(2, name.encode()) for name in names)))


def client_hello(*extensions, record_size=1 << 14):
    """Of TLS 1.2, with MARK for its session id."""
    body = b"\3\3" + bytes(32) + sized(1, MARK.encode()) + sized(2, b"\xc0\x2b") + sized(1, b"\0")
    message = b"\1" + sized(3, body + sized(2, b"".join(extensions)))
    # The first record is long enough to keep MARK in one piece.
    cuts = [0, *range(max(record_size, 56), len(message), record_size), len(message)]
    return text(b"".join(b"\x16\3\1" + sized(2, message[a:b]) for a, b in zip(cuts, cuts[1:], strict=False)))


def question(name, kind="A", qclass="IN"):
    """A name may be a list of labels, to hold what a text cannot."""
    label = dnslib.DNSLabel([part.encode("latin-1") for part in (name.split(".") if isinstance(name, str) else name)])
    return dnslib.DNSQuestion(label, getattr(dnslib.QTYPE, kind), getattr(dnslib.CLASS, qclass))


def dns_message(*questions, additional=(), **header):
    message = dnslib.DNSRecord(dnslib.DNSHeader(id=7, **header), questions=list(questions), ar=list(additional))
    return text(bytes(message.pack()))


def udp(address, port, payload=MARK, source_port=0):
    return [("datagram", address, port, payload, source_port), ("more",)]


def lookup(name, kind="A", server=GATEWAY):
    return udp(server, 53, dns_message(question(name, kind)))


def dns_over_tcp(*messages, server=GATEWAY):
    return tcp(server, 53, "".join(text(len(message).to_bytes(2)) + message for message in messages))


def packet(source, destination, protocol, payload, options="", fragment=0, tag=""):
    return [("packet", source, destination, protocol, payload, options, fragment, tag)]


def udp_packet(source, destination, port, payload=MARK, source_port=4000, **more):
    head = struct.pack("!HHH2x", source_port, port, 8 + len(payload))
    return packet(source, destination, socket.IPPROTO_UDP, text(head) + payload, **more)


def tcp_packet(source, destination, port, flags, source_port=4000):
    head = struct.pack("!HHIIBBH4x", source_port, port, 1, 1, 5 << 4, flags, 1024)
    return packet(source, destination, socket.IPPROTO_TCP, text(head) + MARK)


def icmp_packet(source, destination, kind):
    protocol = socket.IPPROTO_ICMPV6 if ":" in source else socket.IPPROTO_ICMP
    return packet(source, destination, protocol, chr(kind) + "\0" * 7 + MARK)


def by_agents_card(steps):
    return [("use_agents_card", AGENTS_PEER_MAC), *steps]


def shell(script):
    return [("shell", script)]
