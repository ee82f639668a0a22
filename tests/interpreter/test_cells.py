import base64
import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from e2b import NotFoundException, SandboxException, TimeoutException

from support.server import wait_until

READ_VARIABLE = {
    "python": "import os; print(os.getenv('{}', 'unset'))",
    "bash": "printenv {} || echo unset",
    "javascript": "console.log(process.env.{} ?? 'unset')",
    "typescript": "console.log(process.env.{} ?? 'unset')",
}
AWKWARD = "a 'b' \"c\" \\n $(d) `e` !f\n\t€ \u2028"


def stdout(execution):
    return "".join(execution.logs.stdout)


def test_state_output_results_and_errors_arrive_apart(interpreter, home):
    context = interpreter.create_code_context()
    seen = []
    code = "import sys\nx = 20\nprint('out')\nprint('err', file=sys.stderr)\ndisplay(1)\n'hi'"
    first = interpreter.run_code(code, context=context, on_stdout=seen.append)
    assert (first.logs.stdout, first.logs.stderr, first.execution_count) == (["out\n"], ["err\n"], 1)
    assert [(result.text, result.is_main_result) for result in first.results] == [("1", False), ("hi", True)]
    assert abs(seen[0].timestamp / 1e9 - time.time()) < 60

    error = interpreter.run_code("x / 0", context=context).error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "----> 1 x / 0\n" in error.traceback and "\x1b" not in error.traceback
    third = interpreter.run_code("!pwd\nimport asyncio\nawait asyncio.sleep(0, x + 1)", context=context)
    assert (stdout(third).strip(), third.text, third.execution_count) == (str(home), "21", 3)


def test_contexts_are_apart_and_can_be_restarted_and_removed(interpreter, run, home):
    (home / "a 'b'").mkdir()
    assert [context.language for context in interpreter.list_code_contexts()[:2]] == ["python", "javascript"]
    context = interpreter.create_code_context(cwd="a 'b'")
    assert interpreter.list_code_contexts()[-1] == context
    assert stdout(run("import os; mine = 1; print(os.getcwd())", context=context)) == f"{home}/a 'b'\n"
    assert interpreter.run_code("mine").error.name == "NameError"

    interpreter.restart_code_context(context)
    assert interpreter.run_code("mine", context=context).error.name == "NameError"
    interpreter.remove_code_context(context)
    assert context not in interpreter.list_code_contexts()
    with pytest.raises(NotFoundException):
        interpreter.run_code("1", context=context)


def test_callers_without_a_token_get_few_contexts_and_small_bodies(interpreter, run, url):
    # The body is only announced. The server would not read it, and its close would then be a reset.
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60) as connection:
        connection.sendall(b"POST /contexts HTTP/1.1\r\nHost: a\r\nContent-Length: 9000\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 400 ")
    assert run(f"len('{'x' * 1_000_000}')").text == "1000000"
    room = 32 - len(interpreter.list_code_contexts())
    with ThreadPoolExecutor(40) as pool, httpx.Client(timeout=120) as client:
        replies = list(pool.map(lambda _: client.post(f"{url}/contexts", json={"language": "bash"}), range(room + 2)))
    assert sorted(reply.status_code for reply in replies) == [200] * room + [429] * 2
    for reply in filter(lambda reply: reply.is_success, replies):
        interpreter.remove_code_context(reply.json()["id"])


@pytest.mark.parametrize(("language", "said"), [("r", "R is not"), ("java", "Java is not"), ("cobol", "unknown")])
def test_another_language_is_refused_by_name(interpreter, language, said):
    with pytest.raises(SandboxException, match=said):
        interpreter.run_code("1", language=language)
    with pytest.raises(SandboxException, match=said):
        interpreter.create_code_context(language=language)


@pytest.mark.parametrize(
    ("path", "body", "said"),
    [
        ("/execute", "{", "not JSON"),
        ("/execute", "[]", "object"),
        ("/execute", "{}", "code is required"),
        ("/execute", '{"code": 1}', "code must be a string"),
        ("/execute", '{"code": "\\ud800"}', "not valid Unicode"),
        ("/execute", '{"code": "", "language": "js", "context_id": "x"}', "only one"),
        ("/execute", '{"code": "", "env_vars": {"A=B": ""}}', "environment variable"),
        ("/execute", '{"code": "", "env_vars": {"A": "\\u0000"}}', "environment variable"),
        ("/contexts", '{"cwd": "/no/such"}', "not a directory"),
    ],
)
def test_a_bad_request_is_explained(url, path, body, said):
    reply = httpx.post(url + path, content=body)
    assert reply.status_code == 400 and said in reply.text


@pytest.mark.parametrize("language", READ_VARIABLE)
def test_variables_stay_text_and_last_as_long_as_they_should(url, run, language):
    def read(name, **options):
        return stdout(run(READ_VARIABLE[language].format(name), language=language, **options))[:-1]

    def in_sandbox_with(variables):
        headers = {"Berth-Sandbox-Env": base64.b64encode(json.dumps(variables).encode())}
        httpx.post(f"{url}/execute", json={"code": "", "language": language}, headers=headers, timeout=60)

    assert (read("ONCE", envs={"ONCE": AWKWARD}), read("ONCE")) == (AWKWARD, "unset")
    in_sandbox_with({"KEPT": AWKWARD, "not-a-name": "1"})
    assert (read("KEPT", envs={"KEPT": "hidden"}), read("KEPT")) == ("hidden", AWKWARD)
    in_sandbox_with({"KEPT": "in a fork"})
    assert read("KEPT") == "in a fork"


@pytest.mark.parametrize(
    ("language", "setting", "endless", "reading"),
    [
        ("python", "kept = 7", "print(flush=True)\nwhile True: pass", "print(kept)"),
        ("python", "kept = 7", "print(flush=True)\n!sleep 999", "print(kept)"),
        ("bash", "kept=7", "f() { echo; while :; do sleep 999; done; }; f; kept=8", "echo $kept"),
        ("javascript", "var kept = 7", "console.log(); for (;;);", "console.log(kept)"),
        ("javascript", "var kept = 7", "console.log(); await new Promise(() => {})", "console.log(kept)"),
    ],
)
def test_a_client_that_hangs_up_interrupts_its_cell(interpreter, run, language, setting, endless, reading):
    run(setting, language=language)
    with pytest.raises(ZeroDivisionError):
        interpreter.run_code(endless, language=language, envs={"DURING": "1"}, on_stdout=lambda _: 1 / 0)
    assert stdout(run(reading, language=language)) == "7\n"
    assert stdout(run(READ_VARIABLE[language].format("DURING"), language=language)) == "unset\n"


def test_node_is_replaced_if_it_cannot_be_interrupted(interpreter, run):
    with pytest.raises(ZeroDivisionError):
        code = "await new Promise(setImmediate); console.log(); for (;;);"
        interpreter.run_code(code, language="js", on_stdout=lambda _: 1 / 0)
    assert run("1 + 1", language="js").text == "2"


def test_a_cell_that_times_out_in_the_queue_never_runs_and_interrupts_nothing(interpreter, run, home):
    code = "import os, time\nopen('begun', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.01)\n'done'"
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, code)
        wait_until(lambda: (home / "begun").exists() or first.done())
        with pytest.raises(TimeoutException):
            interpreter.run_code("late = 1", timeout=0.3)
        # The server has seen the hang-up by the time that it answers this.
        interpreter.list_code_contexts()
        (home / "go").touch()
        assert first.result().text == "done"
    assert interpreter.run_code("late").error.name == "NameError"


@pytest.mark.parametrize(
    ("language", "fatal"), [("python", "import os; os._exit(1)"), ("bash", "exit 3"), ("js", "process.exit(3)")]
)
def test_a_kernel_that_dies_is_reported_and_replaced(interpreter, run, language, fatal):
    assert interpreter.run_code(fatal, language=language).error.name == "KernelDied"
    run("", language=language)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "for _ in range(50_000): print('€\\u2028')"),
        ("python", "import subprocess as s, sys; s.run('yes €\\u2028 | head -50000', shell=True, stdout=sys.stdout)"),
        ("bash", "yes $'€\\u2028' | head -50000"),
        ("js", "for (let i = 0; i < 5000; i++) process.stdout.write('€\\u2028\\n'.repeat(10))"),
    ],
)
def test_much_output_arrives_whole(run, language, code):
    assert stdout(run(code, language=language)) == "€\u2028\n" * 50_000


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import os; os.system('(cat go; seq 99999; mkdir done) &');"),
        ("bash", "(cat go; seq 99999; mkdir done) &"),
        ("js", "fs.readFile('go', () => { console.log('x'.repeat(1e6)); fs.mkdirSync('done') })"),
    ],
)
def test_output_between_cells_stalls_nothing(interpreter, run, tmp_path, language, code):
    os.mkfifo(tmp_path / "go")
    run(code, context=interpreter.create_code_context(str(tmp_path), language))
    (tmp_path / "go").write_text("")
    wait_until((tmp_path / "done").exists)


def test_bash_keeps_its_state_and_reports_a_status(interpreter, run):
    run("cd /usr\r\ndeclare -A map=([a]=1)\r\nf() { echo \"$PWD ${map[a]}!\"; }\r\nPS1='(venv) '; cat", language="bash")
    failed = interpreter.run_code("f; cat >&2 <<END\n\there\nEND\n(exit 4)", language="bash")
    assert (failed.logs.stdout, failed.logs.stderr, failed.error.value) == (["/usr 1!\n"], ["\there\n"], "4")
    assert interpreter.run_code("if 'open", language="bash").error.value == "2"
    assert run("printf end", language="bash").logs.stdout == ["end"]


def test_javascript_has_imports_await_and_names_that_can_be_declared_again(interpreter, run, home):
    (home / "own.mjs").write_text("export default 5; export const six = 6")
    run("import five, { six as half } from './own.mjs'\nimport * as path from 'path'\nconst n = 1", language="js")
    code = "export const n = five + half + (await import('./own.mjs')).six; console.log(n); console.log(path.sep)"
    assert run(code, language="js").logs.stdout == ["17\n", "/\n"]
    assert run("(async () => ({ n, sep: require('path').sep }))()", language="js").text == "{ n: 17, sep: '/' }"
    assert run(
        "void require('child_process').execSync('echo child', { stdio: [0, 1] })", language="js"
    ).logs.stdout == ["child\n"]

    error = interpreter.run_code("await 0\nnull.x", language="js").error
    assert error.name == "TypeError" and ":2:" in error.traceback
    assert interpreter.run_code("1 +", language="js").error.name == "SyntaxError"
    assert interpreter.run_code("throw 'text'", language="js").error.value == "text"
    stray = interpreter.run_code("void Promise.reject(new Error('stray'))", language="js")
    assert "stray" in "".join(stray.logs.stderr) and run("n", language="js").text == "17"


def test_typescript_runs_without_its_types(interpreter, run):
    run("import { sep } from 'path'\ninterface P { x: number }\nenum E { A = 2 }\nconst p: P = { x: 1 }", language="ts")
    assert run("sep + ((await p.x) + E.A)", language="ts").text == "/3"
    assert [run(code, language="ts").text for code in ("p", "1 + 1", "'text'")] == ["{ x: 1 }", "2", "text"]
    assert interpreter.run_code("let x: = 1", language="ts").error.name == "SyntaxError"


def test_only_generators_without_a_chosen_seed_are_seeded_again(interpreter, run):
    code = """
        import copy, random, numpy as np
        from berth_interpreter.kernels.randomness import reseed

        def changed(*generators):
            state = lambda g: repr(g.getstate() if hasattr(g, 'getstate') else
                                   g.get_state() if hasattr(g, 'get_state') else g.bit_generator.state)
            before = list(map(state, generators))
            reseed()
            return [state(g) != old for g, old in zip(generators, before)]

        free = [random, np.random, random.Random(), np.random.default_rng(), np.random.RandomState()]
        answers = [changed(*free, *np.random.default_rng().spawn(1))]
        random.seed(0), np.random.seed(0)
        seeded = [random.Random(0), np.random.default_rng(2**127), np.random.RandomState(0)]
        answers += [changed(random, np.random, *seeded)]
        random.seed(), np.random.seed()
        twins = [free[3], copy.deepcopy(free[3])]
        answers + [changed(random, np.random), len({twin.spawn(1)[0].random() for twin in twins})]
    """
    answers = run(code, context=interpreter.create_code_context()).results[0].json
    assert answers == [[True] * 6, [False] * 5, [True] * 2, 2]
