import _thread
import os
import select
import sys
import threading
from typing import Any

from .pipes import OutputPipes


class Capture:
    """Makes what subprocesses and C libraries write part of a Python cell's output.

    ipykernel can do that too, but it cuts characters in two, and loses what it has not read when the cell ends.
    """

    def __init__(self) -> None:
        streams: dict[str, Any] = {"stdout": sys.stdout, "stderr": sys.stderr}
        self._pipes = OutputPipes(lambda name, text: streams[name].write(text))
        self._lock = threading.Lock()
        for name, pipe, number in (("stdout", self._pipes.stdout, 1), ("stderr", self._pipes.stderr, 2)):
            os.dup2(pipe, number)
            os.close(pipe)
            streams[name].fileno = lambda number=number: number
        # ipykernel gives the output of a `Thread` to the cell that started it, for ever.
        _thread.start_new_thread(self._watch, ())

    def _watch(self) -> None:
        while self._pipes.open:
            select.select(list(self._pipes.open), [], [])
            self.drain()

    def drain(self) -> None:
        with self._lock:
            self._pipes.relay()
