"""What programs write to their standard output and error, as text."""

import codecs
import fcntl
import os
import select
from collections.abc import Callable


def read_all(pipe: int) -> bytes:
    return os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))


class OutputPipes:
    def __init__(self, on_output: Callable[[str, str], object]) -> None:
        """The caller closes the write ends, `stdout` and `stderr`, and `all` the read ends."""
        (stdout, self.stdout), (stderr, self.stderr) = os.pipe(), os.pipe()
        self.all = (stdout, stderr)
        self.open = {stdout: "stdout", stderr: "stderr"}
        self._decoders = {pipe: codecs.getincrementaldecoder("utf-8")("replace") for pipe in self.open}
        self._on_output = on_output

    def relay(self) -> None:
        """Hands on all that has been written so far, and does not wait for more."""
        for pipe in select.select(list(self.open), [], [], 0)[0]:
            data = read_all(pipe)
            if text := self._decoders[pipe].decode(data, final=not data):
                self._on_output(self.open[pipe], text)
            if not data:
                del self.open[pipe]
