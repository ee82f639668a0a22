"""Takes the agent's place, as root in a guest. A request dictates its own answer, as <FIRST,ENDLESS> in hex."""

import contextlib
import ctypes
import os
import re
import socket
import struct
import threading

PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207
SYS_PIDFD_GETFD = 438
ALL_CHILDREN = 0x40000000

libc = ctypes.CDLL(None)


def take_listener():
    agent = os.pidfd_open(1)
    for number in os.listdir("/proc/1/fd"):
        with contextlib.suppress(OSError, ValueError):
            candidate = socket.socket(fileno=libc.syscall(SYS_PIDFD_GETFD, agent, int(number), 0))
            if candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                return candidate
    raise SystemExit("the agent does not listen")


def stop_the_agents_acceptor():
    """That is the first thread that it started. The others go on, and carry this program's output."""
    thread = sorted(map(int, os.listdir("/proc/1/task")))[1]
    assert libc.ptrace(PTRACE_SEIZE, thread, None, None) == libc.ptrace(PTRACE_INTERRUPT, thread, None, None) == 0
    os.waitpid(thread, ALL_CHILDREN)


def answer(host):
    with host, host.makefile("rb") as incoming, contextlib.suppress(OSError):
        _, _, size = struct.unpack("<HHI", incoming.read(8))
        dictated = re.search(rb"<([0-9a-f]*),([0-9a-f]*)>", incoming.read(size))
        print("asked", flush=True)
        first, endless = (bytes.fromhex(part.decode()) for part in dictated.groups()) if dictated else (b"?" * 99, b"")
        host.sendall(first)
        while endless:
            host.sendall(endless * 1000)
        incoming.read()


if __name__ == "__main__":
    listener = take_listener()
    stop_the_agents_acceptor()
    listener.setblocking(True)
    print("ready", flush=True)
    while True:
        threading.Thread(target=answer, args=[listener.accept()[0]]).start()
