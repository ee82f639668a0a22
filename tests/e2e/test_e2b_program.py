"""One E2B program from start to end. It uses release 2.21.1, which is all Python, so that it can also run nested."""

import sys

import pytest

from support.e2b import CLIENTS, environment, output_of

PROGRAM = """
from e2b import Sandbox

PATIENT = {"timeout": 3600, "request_timeout": 600}
with Sandbox.create(**PATIENT) as sandbox:
    sandbox.files.write("greeting", "hello ")
    cat = sandbox.commands.run("cat greeting -", background=True, stdin=True, timeout=0)
    sandbox.pause(request_timeout=600)
    print(sandbox.is_running())
    again = Sandbox.connect(sandbox.sandbox_id, **PATIENT)
    again.commands.send_stdin(cat.pid, "again")
    output = ""
    for stdout, _, _ in cat:
        if (output := output + stdout).endswith("again"):
            break
    print(output, again.commands.kill(cat.pid))
"""


@pytest.mark.firecracker
def test_a_program_for_e2b_runs_unchanged(server):
    (packages,) = CLIENTS.glob("python/lib/*/site-packages")
    variables = environment(server, PYTHONPATH=str(packages), PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION="python")
    assert output_of([sys.executable, "-S", "-c", PROGRAM], variables) == "False\nhello again True\n"
