"""Forks the server, and a kernel whenever the server asks. It ends with the server, and its children end with it."""

import contextlib
import ctypes
import dataclasses
import json
import os
import signal
import socket
import tempfile
import traceback
from collections.abc import Callable
from functools import partial

MESSAGE_MAX = 65536
PR_SET_PDEATHSIG = 1


@dataclasses.dataclass(frozen=True)
class KernelSpec:
    language: str
    cwd: str
    connection_file: str


@dataclasses.dataclass(frozen=True)
class Process:
    """The leader of a process group. The descriptor becomes readable when it ends."""

    pid: int
    pidfd: int


class Launcher:
    """The server's end."""

    def __init__(self, link: socket.socket, directory: str) -> None:
        self._link = link
        self.directory = directory
        """Private, for the kernels' sockets."""

    def launch(self, spec: KernelSpec) -> Process:
        """Blocks, but only for as long as a fork takes."""
        self._link.send(json.dumps(dataclasses.asdict(spec)).encode())
        reply, descriptors, _, _ = socket.recv_fds(self._link, MESSAGE_MAX, 1)
        if not descriptors:
            raise OSError(reply.decode())
        return Process(int(reply), descriptors[0])


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))


def _fork(body: Callable[[], None], unwanted: socket.socket) -> int:
    if pid := os.fork():
        return pid
    try:
        unwanted.close()
        os.setsid()
        end_with_parent()
        body()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def run(serve: Callable[[Launcher], None], run_kernel: Callable[[KernelSpec], None]) -> None:
    link, servers_link = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with tempfile.TemporaryDirectory(
        prefix="berth-interpreter-", dir=os.getenv("XDG_RUNTIME_DIR", "/run")
    ) as directory:
        with servers_link:
            _fork(partial(serve, Launcher(servers_link, directory)), link)
        while request := link.recv(MESSAGE_MAX):
            _reap()
            try:
                pid = _fork(partial(run_kernel, KernelSpec(**json.loads(request))), link)
            except OSError as error:
                link.send(str(error).encode())
                continue
            pidfd = os.pidfd_open(pid)
            socket.send_fds(link, [str(pid).encode()], [pidfd])
            os.close(pidfd)
