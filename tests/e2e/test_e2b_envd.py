"""Commands, terminals, files and watches, through the Python clients of E2B: the newest in both forms, and 2.21.1."""

import asyncio
import base64
import gzip
import io
import itertools
import json
import os
import struct
import threading
import urllib.parse
import uuid
from pathlib import Path

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    FileNotFoundException,
    FileType,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    RateLimitException,
    Sandbox,
    SandboxException,
    TimeoutException,
)

from support.e2b import pointed_at, run_old_python
from support.server import wait_until


@pytest.fixture(scope="module")
def box(server):
    with pointed_at(server), Sandbox.create(timeout=3600, envs={"SHARED": "outer"}) as sandbox:
        yield sandbox


@pytest.fixture
def folder(box):
    path = f"/home/user/{uuid.uuid4().hex}"
    assert box.files.make_dir(path)
    return path


@pytest.fixture
def envd(server, box):
    """A request with the sandbox's token, and nothing else to route it by."""

    def request(method, path, body=None, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        own = {"Authorization": None, "X-Access-Token": box._envd_access_token}
        return server.api.request(method, path, body, {**own, **named})

    return request


def read_until(handle, text):
    """A command's output, up to and with the piece that has the text."""
    output = ""
    for stdout, _, terminal in handle:
        output += stdout or (terminal or b"").decode()
        if text in output:
            return output
    raise AssertionError(f"{text!r} is not in {output!r}")


def frame(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def messages(response):
    while header := response.read(5):
        yield json.loads(response.read(int.from_bytes(header[1:])))


def test_a_command_gets_its_settings_and_tells_how_it_ended(box):
    script = 'echo "$SHARED $OWN $(whoami) $PWD"; cat; echo trouble >&2; exit 3'
    with pytest.raises(CommandExitException) as failure:
        box.commands.run(script, envs={"OWN": "a b", "dotted.name": ""}, user="root", cwd="/tmp")
    result = failure.value
    assert (result.stdout, result.stderr) == ("outer a b root /tmp\n", "trouble\n")
    assert (result.exit_code, result.error) == (3, "exit status 3")
    with pytest.raises(AuthenticationException, match="invalid username: 'nobody7'"):
        box.commands.run("true", user="nobody7")
    with pytest.raises(InvalidArgumentException, match="not a directory"):
        box.commands.run("true", cwd="/nowhere")
    with pytest.raises(TimeoutException):
        box.commands.run("sleep 5000", timeout=2)
    wait_until(lambda: not box.commands.list(), timeout=30)


def test_a_kill_takes_the_children_too(box):
    command = box.commands.run("sleep 777 & echo started; wait", background=True, envs={"A": "b"}, cwd="/tmp")
    (listed,) = box.commands.list()
    assert (listed.pid, listed.cmd, listed.envs, listed.cwd) == (command.pid, "/bin/bash", {"A": "b"}, "/tmp")
    wait_until(lambda: box.commands.run("pgrep -x sleep || true").stdout)
    assert command.kill()
    with pytest.raises(CommandExitException) as failure:
        command.wait()
    assert (failure.value.exit_code, failure.value.error) == (-1, "signal: killed")
    assert box.commands.run("pgrep -x sleep || true").stdout == "" and not command.kill()
    with pytest.raises(NotFoundException):
        box.commands.connect(999999)


def test_input_arrives_whole_from_any_number_of_senders(box):
    command = box.commands.run("wc -c", background=True, stdin=True)
    senders = [threading.Thread(target=command.send_stdin, args=(b"x" * 300_000,)) for _ in range(4)]
    for sender in senders:
        sender.start()
    box.commands.stream_input(command.pid, ["one", bytes(2_000_000), b"two"])
    for sender in senders:
        sender.join()
    command.close_stdin()
    assert command.wait().stdout == "3200006\n"

    closed = box.commands.run("sleep 50", background=True)
    with pytest.raises(SandboxException, match="stdin not enabled"):
        closed.send_stdin("lost")
    closed.kill()


def test_a_terminal_is_resized_and_rejoined(box):
    terminal = box.pty.create(PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b"stty size\n")
    read_until(terminal, "30 100")
    terminal.disconnect()
    box.pty.resize(terminal.pid, PtySize(rows=40, cols=90))
    again = box.pty.connect(terminal.pid)
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    output = []
    assert again.wait(on_pty=output.append).exit_code == 0 and b"40 90" in b"".join(output)


def test_a_terminal_is_announced_with_its_first_output_and_a_silent_one_all_the_same(box, folder):
    size, home = PtySize(rows=30, cols=100), {"HOME": folder}
    box.files.write(f"{folder}/.profile", "sleep 0.3; : >~/ready; echo hello")
    slow = box.pty.create(size, envs=home)
    assert box.files.exists(f"{folder}/ready")
    box.files.write(f"{folder}/.profile", "exec sleep 777")
    silent = box.pty.create(size, envs=home)
    assert slow.kill() and silent.kill()


def test_a_reattached_cat_echoes_after_each_of_twelve_resumes(box):
    cat = box.commands.run("cat", background=True, stdin=True, timeout=0)
    staying = box.commands.connect(cat.pid, timeout=0)
    cat.disconnect()
    for turn in range(12):
        assert box.pause()
        box.connect()
        again = box.commands.connect(cat.pid)
        box.commands.send_stdin(cat.pid, f"turn {turn}\n")
        assert read_until(again, "\n") == f"turn {turn}\n"
        again.disconnect()
    box.commands.close_stdin(cat.pid)
    assert staying.wait().stdout == "".join(f"turn {turn}\n" for turn in range(12))


def test_output_made_while_nobody_was_attached_arrives(box, folder):
    script = "echo seen; read -r; echo missed; touch done; read -r; echo last"
    command = box.commands.run(script, background=True, stdin=True, cwd=folder)
    read_until(command, "seen")
    command.disconnect()
    command.send_stdin("\n")
    wait_until(lambda: box.files.exists(f"{folder}/done"))
    command.send_stdin("\n")
    wait_until(lambda: not box.commands.list())
    assert box.commands.connect(command.pid).wait().stdout == "missed\nlast\n"


def test_streams_that_time_out_in_turn_lose_nothing_between_them(box, envd):
    script = "python3 -c \"import os; input(); [os.write(1, (f'{n}€' * 100).encode()) for n in range(5000)]\""
    command = box.commands.run(script, background=True, stdin=True, timeout=0)
    command.disconnect()
    command.send_stdin("\n")
    rejoin, events = frame({"process": {"pid": command.pid}}), []
    stream = {"Content_Type": "application/connect+json", "Connect_Timeout_Ms": "200"}
    while not events or "end" not in events[-1]:
        body = io.BytesIO(envd("POST", "/process.Process/Connect", rejoin, **stream).body)
        events += [message["event"] for message in messages(body) if "event" in message]
    output = "".join(base64.b64decode(event["data"]["stdout"]).decode() for event in events if "data" in event)
    assert len(output) == sum(len(f"{n}€") * 100 for n in range(5000)) and output.endswith("4999€")


def test_an_unread_stream_blocks_nothing_else(box):
    flood = box.commands.run("exec yes", background=True, timeout=0)
    written = f"grep wchar /proc/{flood.pid}/io"
    wait_until(lambda: int(box.commands.run(written).stdout.split()[1]) > 8 << 20)
    assert box.commands.run("echo free").stdout == "free\n" and flood.kill()
    flood.disconnect()


def test_a_tag_names_a_process_and_silence_is_pinged(server, box, envd):
    stream, job = {"Content_Type": "application/connect+json"}, {"process": {"tag": "job"}}
    start = {"process": {"cmd": "sleep", "args": ["1000"]}, "tag": "job"}
    headers = {"Content-Type": stream["Content_Type"], "Keepalive-Ping-Interval": "1"}
    headers |= {"Authorization": None, "X-Access-Token": box._envd_access_token}
    with server.api.open("POST", "/process.Process/Start", frame(start), headers) as response:
        started, ping = itertools.islice(messages(response), 2)
        assert ping == {"event": {"keepalive": {}}} and [process.tag for process in box.commands.list()] == ["job"]
        assert envd("POST", "/process.Process/SendSignal", {**job, "signal": "SIGNAL_SIGTERM"}).json() == {}
        *_, end, last = messages(response)
    assert (end["event"]["end"]["status"], last) == ("signal: terminated", {})
    rejoined = envd("POST", "/process.Process/Connect", frame(job), **stream)
    assert list(messages(io.BytesIO(rejoined.body))) == [started, end, {}]

    for body in (b"", b"{}", frame(start)[:-1], frame(start) * 2, frame([]), frame({"process": {"cmd": 1}})):
        (refusal,) = messages(io.BytesIO(envd("POST", "/process.Process/Start", body, **stream).body))
        assert refusal["error"]["code"] == "invalid_argument"
    binary = envd("POST", "/process.Process/List", b"", Content_Type="application/proto")
    assert (binary.status, binary.json()["code"]) == (501, "unimplemented")


@pytest.mark.parametrize("form", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=["multipart", "plain", "gzip"])
def test_files_are_the_same_in_every_form_of_upload(box, folder, form):
    contents = {'deep/er/naïve "quoted" \\ + %20.bin': os.urandom(700_000) + bytes(600_000), "empty": b""}
    files = [{"path": f"{folder}/{name}", "data": io.BytesIO(data)} for name, data in contents.items()]
    written = box.files.write_files(files, **{"use_octet_stream": "gzip" in form, **form}, metadata={"Kind": "a=b"})
    assert [(info.path, info.metadata) for info in written] == [(file["path"], {"kind": "a=b"}) for file in files]
    for name, data in contents.items():
        assert box.files.read(f"{folder}/{name}", format="bytes") == data
    assert box.files.get_info(f"{folder}/empty").metadata == {"kind": "a=b"}
    box.files.write(f"{folder}/empty", "full", **form)
    assert box.files.get_info(f"{folder}/empty").metadata is None


def test_a_broken_upload_loses_nothing(box, folder, envd):
    box.files.write(f"{folder}/old", "precious")
    packed = gzip.compress(os.urandom(1000))
    form = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nthe last boundary never comes'
    for name in ("old", "new"):
        url = f"/files?path={folder}/{name}"
        envd("POST", url, packed[:-9], Content_Encoding="gzip").refusal(400, "cut short")
        envd("POST", url, b"plain text", Content_Encoding="gzip").refusal(400, "not gzip")
        envd("POST", url, form, Content_Type="multipart/form-data; boundary=b").refusal(400, "last boundary")
    wait_until(lambda: [entry.name for entry in box.files.list(folder)] == ["old"], timeout=30)
    assert box.files.read(f"{folder}/old") == "precious"
    assert envd("POST", url, gzip.compress(b"one ") + gzip.compress(b"two"), Content_Encoding="gzip").status == 200
    assert box.files.read(f"{folder}/new") == "one two"
    envd("POST", f"/files?path={folder}", b"").refusal(400, "directory")
    envd("POST", "/files", b"").refusal(400, "say which file")


def test_the_user_chooses_the_home_and_the_owner_but_not_the_rights(box):
    assert box.files.write("note", "mine", user="root").path == "/root/note"
    assert box.files.write("../../srv/made/here", "theirs").path == "/srv/made/here"
    assert box.files.read("/root/note") == "mine" and box.files.read("/proc/version").startswith("Linux")
    assert [(entry.owner, entry.group) for entry in box.files.list("/srv", depth=2)] == [("user", "user")] * 2
    with pytest.raises(AuthenticationException, match="invalid username"):
        box.files.read("note", user="nobody7")


def test_entries_are_described_moved_and_removed(box, folder):
    box.files.write(f"{folder}/a/file", "four")
    box.commands.run("ln -s a/file link; ln -s nowhere dangling", cwd=folder)
    entries = {entry.path.removeprefix(folder): entry for entry in box.files.list(folder, depth=2)}
    assert list(entries) == ["/a", "/a/file", "/dangling", "/link"]
    file, link = entries["/a/file"], entries["/link"]
    assert (file.name, file.type, file.size, file.mode, file.permissions) == (
        "file",
        FileType.FILE,
        4,
        0o644,
        "-rw-r--r--",
    )
    assert (link.type, link.symlink_target_type, link.symlink_target) == (FileType.SYMLINK, FileType.FILE, file.path)
    assert not box.files.make_dir(f"{folder}/a") and not box.files.exists(f"{file.path}/below")
    for call in (box.files.make_dir, box.files.list, box.files.watch_dir):
        with pytest.raises(InvalidArgumentException):
            call(file.path)
    for call in (
        box.files.read,
        box.files.list,
        box.files.watch_dir,
        lambda path: box.files.rename(path, f"{path}/a/b"),
    ):
        with pytest.raises(FileNotFoundException):
            call(f"{folder}/missing")
    assert box.files.rename(f"{folder}/a", f"{folder}/b/c").type == FileType.DIR
    assert box.files.read(f"{folder}/b/c/file") == "four" and not box.files.exists(f"{folder}/missing")
    with pytest.raises(InvalidArgumentException):
        box.files.remove("")
    box.files.remove(folder)
    assert not box.files.exists(folder)


def test_a_polled_watch_has_every_change_at_once(box, folder):
    watch = box.files.watch_dir(folder, recursive=True, include_entry=True)
    box.files.make_dir(f"{folder}/inner")
    box.files.write(f"{folder}/inner/a", "text")
    events = watch.get_new_events()
    assert (events[-1].name, events[-1].type.value, events[-1].entry.owner) == ("inner/a", "write", "user")
    box.commands.run("mv inner/a b; rm b", cwd=folder)
    assert [(event.name, event.type.value) for event in watch.get_new_events()] == [
        *(("inner/a", "rename"), ("b", "create"), ("b", "remove"))
    ]
    assert watch.get_new_events() == []
    watch.stop()


def test_a_watch_that_falls_behind_says_so(box, folder):
    names = [f"{folder}/{letter * 250}" for letter in "ab"]
    box.files.write_files([{"path": name, "data": ""} for name in names])
    watch = box.files.watch_dir(folder, include_entry=True)
    box.commands.run(f'python3 -c "import os; [os.utime(name) for name in {names} * 2000]"', timeout=0)
    assert 2000 < len(watch.get_new_events()) < 4000
    with pytest.raises(RateLimitException, match="changed faster"):
        watch.get_new_events()
    watch.stop()


def test_signed_urls_open_one_file_for_one_purpose(server, box, folder, envd):
    def fetch(method, url, body=None, **headers):
        parts = urllib.parse.urlsplit(url)
        return server.api.request(method, f"{parts.path}?{parts.query}", body, {"Authorization": None, **headers})

    path = f"{folder}/a page.html"
    download, upload = box.download_url(path, use_signature_expiration=600), box.upload_url(path)
    assert fetch("POST", upload, b"0123456789").status == 200
    page = fetch("GET", download)
    assert (page.body, page.headers["Content-Security-Policy"]) == (b"0123456789", "sandbox")
    assert [fetch("GET", download, Range=f"bytes={part}").body for part in ("2-4", "8-", "-3")] == [
        b"234",
        b"89",
        b"789",
    ]
    assert fetch("GET", download, Range="bytes=10-").status == 416

    expired = fetch("GET", box.download_url(path, use_signature_expiration=-10))
    assert expired.json() == {"code": 401, "message": "signature is already expired"}
    fetch("POST", download, b"no").refusal(401, "invalid signature")
    for changed in (upload, download.replace("page", "cage"), download + "&username=root"):
        fetch("GET", changed).refusal(401, "invalid signature")
    for token in (None, "wrong", box.sandbox_id + "." + "0" * 40, server.api.key):
        for route in ("/health", "/files?path=/etc/hostname"):
            assert envd("GET", route, X_Access_Token=token, E2b_Sandbox_Id=box.sandbox_id).status == 401
        assert envd("POST", "/process.Process/List", {}, X_Access_Token=token).json()["code"] == "unauthenticated"
    assert envd("GET", "/v2/sandboxes").status == 401


def test_the_git_helpers_work(box, folder):
    box.git.init(folder, initial_branch="main")
    box.files.write(f"{folder}/file", "text")
    box.git.add(folder)
    assert box.git.status(folder).staged_count == 1
    box.git.commit(folder, "First", author_name="Test", author_email="test@berth.test")
    box.git.clone(folder, path=f"{folder}/copy")
    assert box.files.read(f"{folder}/copy/file") == "text"


def test_async_streams_go_on_after_a_pause(box, folder):
    async def scenario():
        sandbox, changes = await AsyncSandbox.connect(box.sandbox_id), asyncio.Queue()
        watch = await sandbox.files.watch_dir(folder, on_event=changes.put_nowait, timeout=0)
        command = await sandbox.commands.run("tee -a log", background=True, stdin=True, cwd=folder, timeout=0)
        assert (await changes.get()).type.value == "create"
        assert await sandbox.pause()
        await sandbox.connect()
        async with sandbox.commands.stream_input(command.pid) as stream:
            await stream.send("after the pause")
            change = await changes.get()
        await command.close_stdin()
        assert (change.name, change.type.value) == ("log", "write") and changes.empty()
        assert (await command.wait()).stdout == await sandbox.files.read(f"{folder}/log") == "after the pause"
        await watch.stop()

    asyncio.run(asyncio.wait_for(scenario(), 120))


def test_release_2_21_1_works(server):
    assert run_old_python(server, Path(__file__).parents[1] / "clients/old_python.py") == "2.21.1 works\n"
