"""A kernel whose cells run in another program, which lives from cell to cell.

The program reads cells from one pipe and reports on another. What it, or anything that it starts, writes to its
standard output and error during a cell is that cell's output.
"""

import asyncio
import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

from ipykernel.kernelbase import Kernel

from ..launcher import end_with_parent
from .pipes import OutputPipes, read_all
from .variables import VariableReader, Variables


class CellError(Exception):
    def __init__(self, name: str, value: str, traceback: str = "") -> None:
        self.content = {"ename": name, "evalue": value, "traceback": [traceback or f"{name}: {value}"]}


class Child:
    def __init__(self, command: Callable[[int], list[str]], on_output: Callable[[str, str], None]) -> None:
        """`command` is given the number of the descriptor to report on."""
        self._reports, reports = os.pipe()
        self._output = OutputPipes(on_output)
        try:
            self.process = subprocess.Popen(
                command(reports),
                stdin=subprocess.PIPE,
                stdout=self._output.stdout,
                stderr=self._output.stderr,
                pass_fds=[reports],
                start_new_session=True,
                preexec_fn=end_with_parent,
            )
        finally:
            for pipe in (reports, self._output.stdout, self._output.stderr):
                os.close(pipe)
        self._ended = os.pidfd_open(self.process.pid)
        for pipe in self._output.open:
            asyncio.get_running_loop().add_reader(pipe, self._drain_between_cells, pipe)

    def _drain_between_cells(self, pipe: int) -> None:
        """Nobody receives it, but a program in the background must not stall on a full pipe."""
        self._output.relay()
        if pipe not in self._output.open:
            asyncio.get_running_loop().remove_reader(pipe)

    def send(self, line: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(line.encode(errors="replace") + b"\n")
            self.process.stdin.flush()

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def reports(self) -> Iterator[bytes]:
        """Each line, after the output that came before it. It ends when the program does."""
        pending = bytearray()
        while True:
            ready = select.select([self._reports, self._ended, *self._output.open], [], [])[0]
            data = read_all(self._reports) if self._reports in ready else b""
            self._output.relay()
            if not data and (self._reports in ready or self._ended in ready):
                return
            pending += data
            if b"\n" in data:
                *complete, pending = pending.split(b"\n")
                yield from map(bytes, complete)

    def close(self) -> int:
        self.signal(signal.SIGKILL)
        with contextlib.suppress(BrokenPipeError):
            self.process.communicate()
        for pipe in self._output.all:
            asyncio.get_running_loop().remove_reader(pipe)
            os.close(pipe)
        os.close(self._reports)
        os.close(self._ended)
        return self.process.wait()


class ChildKernel(Kernel):
    implementation = "berth"
    implementation_version = "1"
    banner = ""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._child: Child | None = None
        self._variables = VariableReader()
        signal.signal(signal.SIGINT, lambda *_: self.interrupt(self._child) if self._child else None)

    def pre_handler_hook(self) -> None:
        """An interrupt is always the child's."""

    def post_handler_hook(self) -> None:
        pass

    def interrupt(self, child: Child) -> None:
        child.signal(signal.SIGINT)

    def start_child(self) -> Child:
        raise NotImplementedError

    def run_cell(self, child: Child, code: str, variables: Variables) -> bool:
        """False if the child ended. Raises CellError."""
        raise NotImplementedError

    def publish(self, kind: str, content: dict[str, Any]) -> None:
        self.send_response(self.iopub_socket, kind, content)

    def publish_output(self, stream: str, text: str) -> None:
        self.publish("stream", {"name": stream, "text": text})

    def _execute(self, code: str) -> None:
        if not self._child:
            self._variables = VariableReader()
            self._child = self.start_child()
        if not self.run_cell(self._child, code, self._variables.read(self.get_parent())):
            child, self._child = self._child, None
            if status := child.close():
                ending = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
                raise CellError("KernelDied", f"The {self.language_info['name']} process {ending}. Its state is gone.")

    async def do_execute(self, code: str, silent: bool, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            self._execute(code)
        except (CellError, OSError) as error:
            content = (error if isinstance(error, CellError) else CellError("OSError", str(error))).content
            self.publish("error", content)
            return {"status": "error", "execution_count": self.execution_count, **content}
        return {"status": "ok", "execution_count": self.execution_count, "payload": [], "user_expressions": {}}
