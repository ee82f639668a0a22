"""IPython, with E2B's result formats, variables for one cell, and random numbers that differ between sandboxes."""

import contextlib
import importlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any

import pandas
from ipykernel.ipkernel import IPythonKernel
from ipykernel.zmqshell import ZMQInteractiveShell
from matplotlib.figure import Figure
from traitlets import Type

from ..results import charts, images
from ..results.formatter import Formatter
from . import randomness
from .capture import Capture
from .variables import VariableReader, Variables

LOADED_LATE = ("matplotlib.pyplot", "pandas.plotting._matplotlib", "IPython.core.pylabtools")


def preload() -> None:
    """Does once what a first cell would otherwise wait for."""
    # ipykernel would load a debugger, which is slow to import and which no request can reach.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    importlib.import_module("ipykernel.debugger")
    del sys.modules["debugpy"]
    for name in LOADED_LATE:
        importlib.import_module(name)
    charts.note_boxes()
    randomness.note_seeds()

    figure = Figure()
    figure.subplots().plot([0, 1])
    figure.savefig(io.BytesIO(), format="png")
    table = pandas.DataFrame({"a": [0.5]})
    table.to_html()
    table.to_string()


@contextlib.contextmanager
def _environment(variables: Variables) -> Iterator[None]:
    os.environ.update(variables.lasting)
    hidden = {name: os.environ.get(name) for name in variables.passing}
    try:
        os.environ.update(variables.passing)
        yield
    finally:
        for name, value in hidden.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class Shell(ZMQInteractiveShell):
    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)  # type: ignore[arg-type]


class PythonKernel(IPythonKernel):
    shell_class = Type(Shell)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._variables = VariableReader()
        self._hostname = ""
        images.display_when_shown()
        images.display_when_saved()
        assert self.shell
        self.shell.events.register("post_execute", Capture().drain)

    async def execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        # Berth names each new sandbox before any of its processes go on.
        if (hostname := os.uname().nodename) != self._hostname:
            randomness.reseed()
            self._hostname = hostname
        with _environment(self._variables.read(parent)):
            await super().execute_request(stream, ident, parent)
