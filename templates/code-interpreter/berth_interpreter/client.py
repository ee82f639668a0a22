"""One running kernel, as the server sees it: Jupyter's messages over ZeroMQ, and signals."""

import asyncio
import contextlib
import os
import shutil
import signal
import tempfile
from typing import Any

import zmq
import zmq.asyncio
from jupyter_client.connect import write_connection_file
from jupyter_client.session import Session

from .launcher import KernelSpec, Launcher

Message = dict[str, Any]
Replies = asyncio.Queue[Message | None]
"""What a kernel publishes about one request. None says that the kernel has ended."""

RECONNECT_MS = 20


def is_idle(message: Message) -> bool:
    return bool(message["msg_type"] == "status" and message["content"]["execution_state"] == "idle")


class KernelClient:
    def __init__(self, launcher: Launcher, language: str, cwd: str) -> None:
        self._directory = tempfile.mkdtemp(dir=launcher.directory)
        sockets = f"{self._directory}/socket"
        key = os.urandom(16).hex().encode()
        file, ports = write_connection_file(f"{self._directory}/connection.json", ip=sockets, transport="ipc", key=key)
        self._process = launcher.launch(KernelSpec(language, cwd, file))
        self._session = Session(key=key)
        self._shell = self._connect(zmq.DEALER, f"ipc://{sockets}-{ports['shell_port']!s}")
        self._published = self._connect(zmq.SUB, f"ipc://{sockets}-{ports['iopub_port']!s}")
        self._published.subscribe(b"")
        self._request_id = ""
        self._replies = Replies()
        self._has_spoken = asyncio.Event()
        self._readers = [asyncio.create_task(self._read_published()), asyncio.create_task(self._read_shell())]
        self.is_alive = True
        asyncio.get_running_loop().add_reader(self._process.pidfd, self.close)

    def _connect(self, kind: int, address: str) -> zmq.asyncio.Socket:
        channel = zmq.asyncio.Context.instance().socket(kind)
        channel.linger = 0
        channel.reconnect_ivl = RECONNECT_MS
        # At a limit, a publisher drops messages, and one of them may be the end of a cell.
        channel.rcvhwm = 0
        channel.connect(address)
        return channel

    async def _read_published(self) -> None:
        while True:
            _, parts = self._session.feed_identities(await self._published.recv_multipart())
            message = self._session.deserialize(parts)
            self._has_spoken.set()
            if message["parent_header"].get("msg_id") == self._request_id:
                self._replies.put_nowait(message)
                if is_idle(message):
                    self._request_id = ""
            # Receiving does not yield while there is more, and a flood must not hide a client that hangs up.
            await asyncio.sleep(0)

    async def _read_shell(self) -> None:
        """All that a reply says is published too. But a subscriber misses what is published before it is connected."""
        while True:
            if not self._has_spoken.is_set():
                self._send("kernel_info_request", {}, {})
            await self._shell.recv_multipart()

    def _send(self, kind: str, content: Message, metadata: Message) -> str:
        message = self._session.msg(kind, content, metadata=metadata)
        self._shell.send_multipart(self._session.serialize(message))
        return str(message["msg_id"])

    async def wait_until_ready(self) -> None:
        """Or until it has ended."""
        await self._has_spoken.wait()

    def execute(self, code: str, metadata: Message) -> Replies:
        """One at a time."""
        self._replies = Replies()
        if self.is_alive:
            content = {"code": code, "silent": False, "allow_stdin": False, "stop_on_error": False}
            self._request_id = self._send("execute_request", content, metadata)
        else:
            self._replies.put_nowait(None)
        return self._replies

    def interrupt(self) -> None:
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGINT)

    def close(self) -> None:
        if not self.is_alive:
            return
        self.is_alive = False
        # A kernel that is only just forked has no group yet.
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._process.pidfd, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        asyncio.get_running_loop().remove_reader(self._process.pidfd)
        os.close(self._process.pidfd)
        for reader in self._readers:
            reader.cancel()
        self._shell.close()
        self._published.close()
        shutil.rmtree(self._directory, ignore_errors=True)
        self._has_spoken.set()
        self._replies.put_nowait(None)
