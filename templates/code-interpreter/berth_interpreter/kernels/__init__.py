"""The Jupyter kernels. Each runs in a process of its own, forked from one that has imported all this."""

import os
import sys

from ipykernel.kernelapp import IPKernelApp
from traitlets.config import Config

from ..launcher import KernelSpec
from . import python
from .bash import BashKernel
from .javascript import JavaScriptKernel, TypeScriptKernel

KERNELS = {
    "python": python.PythonKernel,
    "bash": BashKernel,
    "javascript": JavaScriptKernel,
    "typescript": TypeScriptKernel,
}
SETTINGS = {
    "HistoryManager": {"hist_file": ":memory:"},
    "InteractiveShell": {"colors": "NoColor"},
    "IPKernelApp": {"capture_fd_output": False, "log_level": "CRITICAL"},
}


class Application(IPKernelApp):
    def log_connection_info(self) -> None:
        """Nobody is there to read it."""


def preload() -> None:
    python.preload()


def run(spec: KernelSpec) -> None:
    os.chdir(spec.cwd)
    # Programs that parse their arguments should find none.
    del sys.argv[1:]
    application = Application.instance(
        config=Config(SETTINGS), kernel_class=KERNELS[spec.language], connection_file=spec.connection_file
    )
    application.initialize([])
    application.start()
