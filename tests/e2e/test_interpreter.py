"""The code-interpreter template in real sandboxes. tests/interpreter covers its server in detail."""

import asyncio
import threading

import pytest
from e2b import TimeoutException
from e2b_code_interpreter import AsyncSandbox, Sandbox

from support.e2b import ROOT, pointed_at, run_js, run_old_python
from support.site import SelfSignedServer

DRAW = "[random.random(), numpy.random.rand(), held.random(), seeded.random()]"
GENERATORS = "import random, numpy; held, seeded = numpy.random.default_rng(), random.Random(1)"

# It goes by the host name 49999-ID.DOMAIN, which the test network cannot resolve.
OLD_PROGRAM = """
import socket
from e2b_code_interpreter import Sandbox

resolve = socket.getaddrinfo
socket.getaddrinfo = lambda host, *rest: resolve("127.0.0.1" if host.endswith(".sb.localhost") else host, *rest)
sandbox = Sandbox.create(envs={"A": "a"})
print(sandbox.run_code("import os; os.environ['A']").text, sandbox.list_code_contexts()[0].language)
"""


@pytest.fixture(scope="module", autouse=True)
def booted(server):
    """If another build set the installation up, the first create boots the template, for longer than clients wait."""
    server.api.create(template="code-interpreter-v1").delete()


@pytest.fixture(autouse=True)
def clients(server, api):
    with pointed_at(server):
        yield


def run(sandbox, code, **options):
    execution = sandbox.run_code(code, **options)
    assert (execution.error, execution.logs.stderr) == (None, [])
    return execution


def printed(sandbox, code, **options):
    return "".join(run(sandbox, code, **options).logs.stdout)


def test_a_new_sandbox_has_a_warm_kernel_that_gives_tables_and_charts():
    sandbox = Sandbox.create()
    first = run(sandbox, "import sys; [name in sys.modules for name in ('numpy', 'pandas', 'matplotlib.pyplot')]")
    assert (first.results[0].json, first.execution_count) == ([True] * 3, 1)

    sandbox.files.write("data.csv", "day,load\n2024-01-01,inf\n2024-01-02,\n2024-01-03,2\n")
    table = run(sandbox, "import pandas; table = pandas.read_csv('data.csv', parse_dates=['day']); table").results[0]
    assert table.data == {"day": [f"2024-01-0{day}T00:00:00" for day in (1, 2, 3)], "load": [None, None, 2]}
    [figure] = run(sandbox, "import matplotlib.pyplot as plt; plt.bar(['a'], [2]); plt.show()").results
    assert figure.png and [(bar.label, bar.value) for bar in figure.chart.elements] == [("a", 2)]


def test_each_language_sees_the_sandboxs_variables_and_the_users_home():
    sandbox = Sandbox.create(envs={"A": "it's €"})
    for language, code in {
        "python": "import os; print(os.environ['A'], os.environ['B'], os.getcwd())",
        "bash": 'echo "$A" "$B" "$PWD"',
        "javascript": "console.log(process.env.A, process.env.B, process.cwd())",
    }.items():
        assert printed(sandbox, code, language=language, envs={"B": "$b"}) == "it's € $b /home/user\n"


def test_forks_keep_variables_and_draw_their_own_numbers():
    parent, stranger = Sandbox.create(), Sandbox.create()
    run(stranger, GENERATORS)
    run(parent, f"{GENERATORS}; kept = 'kept'")
    forks = parent.fork(count=2)
    for fork in forks:
        assert printed(fork, "import os; print(kept, os.environ['E2B_SANDBOX_ID'])") == f"kept {fork.sandbox_id}\n"
    draws = [run(sandbox, DRAW).results[0].json for sandbox in (parent, stranger, *forks)]
    assert [len(set(numbers)) for numbers in zip(*draws, strict=True)] == [4, 4, 4, 1]


def test_a_timeout_interrupts_a_pause_keeps_state_and_a_kill_is_no_success():
    sandbox = Sandbox.create()
    run(sandbox, "kept = 1")
    with pytest.raises(TimeoutException):
        sandbox.run_code("while True: pass", timeout=1)
    sandbox.pause()
    assert run(Sandbox.connect(sandbox.sandbox_id), "kept").text == "1"
    killer = threading.Thread(target=sandbox.kill)
    with pytest.raises(TimeoutException, match="killed"):
        sandbox.run_code("import time; print(end='.', flush=True); time.sleep(999)", on_stdout=lambda _: killer.start())
    killer.join()


def test_the_async_client_has_contexts():
    async def program():
        sandbox = await AsyncSandbox.create()
        context = await sandbox.create_code_context(cwd="/tmp")
        cells = (sandbox.run_code("import os; os.getcwd()", **where) for where in ({}, {"context": context}))
        assert [execution.text for execution in await asyncio.gather(*cells)] == ["/home/user", "/tmp"]
        await sandbox.restart_code_context(context)
        assert (await sandbox.run_code("os", context=context)).error.name == "NameError"

    asyncio.run(program())


def test_the_javascript_client_runs_code(server):
    run_js(server, ROOT / "tests/clients/interpreter.mjs")


def test_the_client_that_goes_with_2_21_1_runs_code_over_tls(program, new_data_dir, vmm_options):
    secure = SelfSignedServer(program, new_data_dir(), vmm_options).start()
    try:
        assert run_old_python(secure, "-c", OLD_PROGRAM) == "a python\n"
    finally:
        secure.remove()
