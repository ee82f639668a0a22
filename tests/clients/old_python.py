"""Run by tests/e2e/test_e2b_envd.py with e2b 2.21.1, which after a connect names its sandbox only by the token."""

import asyncio
from importlib.metadata import version

from e2b import AsyncSandbox, CommandExitException, FileType, NotFoundException, PtySize, Sandbox, TimeoutException
from e2b import SandboxQuery as Query

EUROS = """python3 -c 'import os
text = "€".encode() * 50000
for start in range(0, len(text), 1000):
    os.write(1, text[start : start + 1000])
os.write(2, b"\\xe2")'"""


def failure(kind, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kind as error:
        return error
    raise AssertionError(f"{call} did not raise {kind}")


def use_commands(sandbox):
    pieces = []
    result = sandbox.commands.run(EUROS, on_stdout=pieces.append)
    assert (result.stdout, result.stderr) == ("€" * 50000, "\ufffd") and len(pieces) > 1
    assert failure(CommandExitException, sandbox.commands.run, "exit 3").exit_code == 3
    failure(TimeoutException, sandbox.commands.run, "while sleep 0.1; do echo; done", timeout=1)

    terminal, output = sandbox.pty.create(PtySize(rows=30, cols=100)), []
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=output.append)
    assert b"30 100" in b"".join(output)


def use_files(sandbox):
    assert sandbox.files.make_dir("work") and not sandbox.files.make_dir("work")
    watch = sandbox.files.watch_dir("work")
    sandbox.files.write_files([{"path": "work/a", "data": "one"}, {"path": "work/b/c", "data": b"two"}])
    sandbox.files.write("work/packed", "three", gzip=True, use_octet_stream=True)
    assert {event.name for event in watch.get_new_events()} == {"a", "b", "packed"}
    assert [entry.type for entry in sandbox.files.list("work")] == [FileType.FILE, FileType.DIR, FileType.FILE]
    assert sandbox.files.read("work/packed") == "three"
    failure(NotFoundException, sandbox.files.read, "missing")


async def use_async(sandbox_id):
    sandbox, changes = await AsyncSandbox.connect(sandbox_id), asyncio.Queue()
    watch = await sandbox.files.watch_dir("work", on_event=changes.put_nowait)
    assert (await sandbox.commands.run("cat work/b/c; rm work/a")).stdout == "two"
    assert (await changes.get()).name == "a"
    await watch.stop()


with Sandbox.create(timeout=600, metadata={"client": "old one"}) as made:
    assert [info.sandbox_id for info in Sandbox.list(Query({"client": "old one"})).next_items()] == [made.sandbox_id]
    use_commands(made)
    made.pause()
    assert not made.is_running()
    connected = Sandbox.connect(made.sandbox_id)
    use_files(connected)
    asyncio.run(use_async(made.sandbox_id))
    sleeper = connected.commands.run("sleep 60", background=True)
    assert connected.kill()
    assert "was killed or reached its end of life" in str(failure(TimeoutException, sleeper.wait))
print(version("e2b"), "works")
