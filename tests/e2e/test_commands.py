"""Commands and their event streams."""

import itertools

import pytest

from support.api import Result, bearer, read_until

EVENTS = {"Accept": "text/event-stream"}


def kinds(frames):
    return [kind for kind, _ in itertools.groupby(frame["type"] for frame in frames)]


def replay(api, command, last_event_id=None):
    with api.attach(command, last_event_id) as frames:
        return Result(list(frames))


@pytest.mark.firecracker
def test_a_command_gives_both_outputs_and_its_exit_code(shared):
    result = shared.run("sh", "-c", r"printf 'out\0\377'; printf err >&2; exit 7")
    assert (result.stdout, result.stderr) == (b"out\0\xff", b"err")
    assert (
        result.exit.items()
        >= {"exit_code": 7, "status": "exited", "output_truncated": False, "oom_killed": False}.items()
    )


def test_the_one_request_form_leads_with_the_command(api, shared):
    response = shared.post("commands", EVENTS, command=["echo", "hello"])
    assert (response.status, response.headers["Content-Type"]) == (201, "text/event-stream")
    assert response.headers["Cache-Control"] == "no-cache"
    events = [
        dict(line.split(": ", 1) for line in event.splitlines()) for event in response.body.decode().split("\n\n")[:-1]
    ]
    assert [event["event"] for event in events] == [
        "command",
        "attached",
        "process_started",
        "stdout",
        "process_exited",
        "closed",
    ]
    assert all(f'"type":"{event["event"]}"' in event["data"] for event in events)
    assert [event["event"] for event in events if "id" in event] == ["stdout"]


@pytest.mark.firecracker
def test_arguments_arrive_untouched(shared):
    arguments = ["", " a  b ", "$HOME `id` *", "'\"\\", "line\nbreak", "%s%n", "--help", "żółć 🚢", "x" * 100_000]
    assert shared.run("printf", r"%s\0", *arguments).stdout.decode().split("\0")[:-1] == arguments


def test_a_command_runs_in_the_users_home_or_where_it_is_told(shared, directory):
    assert shared.sh("pwd") == "/home/user"
    assert shared.sh("pwd", user="root") == "/root"
    assert shared.sh("pwd", cwd="/var/lib") == "/var/lib"
    assert shared.sh("pwd", cwd=directory.removeprefix("/home/user/")) == directory


def test_the_commands_environment_overrides_the_sandboxs_and_has_nothing_of_the_hosts(api):
    sandbox = api.create(env={"KEPT": "a=b\nc", "CHANGED": "old"})
    listed = sandbox.run("env", "-0", env={"CHANGED": "new", "EMPTY": ""}).stdout.decode()
    env = dict(entry.split("=", 1) for entry in listed.split("\0")[:-1])
    assert "/usr/bin" in env.pop("PATH").split(":")
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NODE_EXTRA_CA_CERTS"):
        assert sandbox.read(env.pop(name)).startswith(b"-----BEGIN CERTIFICATE-----")
    assert env == {
        "KEPT": "a=b\nc",
        "CHANGED": "new",
        "EMPTY": "",
        "HOME": "/home/user",
        "USER": "user",
        "LOGNAME": "user",
        "LANG": "C.UTF-8",
    }


def test_a_program_is_looked_up_in_the_commands_own_path(shared, directory):
    shared.write(f"{directory}/mine", b"#!/bin/sh\necho found\n", mode="755")
    assert shared.run("mine", env={"PATH": directory}).stdout == b"found\n"


@pytest.mark.parametrize(
    ("user", "ids"), [("user", "1000 1000"), ("root", "0 0"), ("nobody", "65534 65534"), ("4321:100", "4321 100")]
)
def test_a_command_runs_as_the_user_it_names(shared, user, ids):
    assert shared.sh("echo $(id -u) $(id -G)", user=user) == ids


def test_a_command_inherits_nothing_of_the_agents(shared):
    assert shared.run("ls", "/proc/self/fd").stdout.split() == [b"0", b"1", b"2", b"3"]
    status = shared.run("grep", "-E", "^(SigBlk|SigIgn|CapEff|CapAmb)", "/proc/self/status").stdout
    assert status.split()[1::2] == [b"0" * 16] * 4


def test_a_command_can_open_its_streams_by_name_and_sees_the_end_of_its_input(shared):
    result = shared.run("sh", "-c", "cat /dev/stdin; echo out >/dev/stdout; echo err >/dev/stderr", stdin=True)
    assert (result.stdout, result.stderr, result.exit["exit_code"]) == (b"out\n", b"err\n", 0)


@pytest.mark.parametrize(
    ("name", "code", "why"), [("no-such-program", 127, "No such file"), ("/etc/passwd", 126, "Permission denied")]
)
def test_a_program_that_cannot_run_ends_as_in_a_shell(shared, name, code, why):
    result = shared.run(name)
    assert result.exit["exit_code"] == code
    assert f"{name}: {why}" in result.stderr.decode()


def test_an_unknown_user_or_directory_is_an_http_error_and_starts_nothing(api, shared):
    shared.post("commands", EVENTS, command=["sleep", "60"], user="ghost").refusal(400, 'no user "ghost"')
    shared.post("commands", EVENTS, command=["sleep", "60"], cwd="/nowhere").refusal(400, "/nowhere")
    assert api.list_all(f"{shared.path}/processes") == []


@pytest.mark.firecracker
def test_a_command_runs_at_the_first_attach_and_only_once(api, shared, directory):
    command = shared.command("sh", "-c", "echo ran | tee -a log", cwd=directory)
    assert command["state"] == "pending"
    api.request("GET", f"{shared.path}/processes/{command['process_id']}").refusal(404)
    assert shared.files("list", path=directory)["entries"] == []

    for _ in range(2):
        result = replay(api, command)
        assert kinds(result.frames) == ["attached", "process_started", "stdout", "process_exited", "closed"]
        assert result.stdout == b"ran\n"
    assert shared.read(f"{directory}/log") == b"ran\n"


def test_output_comes_as_it_is_written_and_a_stream_resumes_after_its_last_event(api, shared, directory):
    command = shared.command("sh", "-c", "mkfifo gate; echo before; cat gate; echo after >&2; exit 3", cwd=directory)
    with api.attach(command) as frames:
        last = read_until(frames, b"before\n").frames[-1]
    shared.sh("echo between >gate", cwd=directory)

    rest = replay(api, command, str(last["id"]))
    assert (rest.stdout, rest.stderr, rest.exit["exit_code"]) == (b"between\n", b"after\n", 3)
    assert [frame["seq"] for frame in [last, *rest.frames] if "seq" in frame] == [1, 2, 3]
    assert replay(api, command).stdout == b"before\nbetween\n"


def test_every_event_is_a_place_to_resume(api, shared):
    command = shared.command("seq", "60000")
    whole = replay(api, command)
    places = [i for i, frame in enumerate(whole.frames) if frame["type"] == "stdout"]
    assert len(places) > 3
    for i in (places[0], places[len(places) // 2], places[-1]):
        rest = replay(api, command, str(whole.frames[i]["id"]))
        assert Result(whole.frames[: i + 1]).stdout + rest.stdout == whole.stdout
        assert rest.exit["exit_code"] == 0


def test_an_event_id_that_was_never_given_is_told_apart(api, shared):
    command = shared.command("echo", "all")
    replay(api, command)
    beyond = replay(api, command, "999999")
    assert [frame["reason"] for frame in beyond.frames if frame["type"] == "resync_required"] == [
        "cursor_replay_unavailable"
    ]
    assert beyond.stdout == b"all\n"
    api.request("GET", command["attach"]["events_url"], headers={**bearer(command), "Last-Event-ID": "x"}).refusal(400)


def test_several_clients_can_follow_one_command(api, shared, directory):
    command = shared.command("sh", "-c", "mkfifo gate; echo ready; cat gate", cwd=directory)
    with api.attach(command) as first, api.attach(command) as second:
        read_until(first, b"ready\n")
        shared.sh("echo go >gate", cwd=directory)
        assert Result(list(first)).stdout == b"go\n"
        assert Result(list(second)).stdout == b"ready\ngo\n"


def test_a_background_program_neither_holds_the_stream_nor_dies_with_it(shared, directory):
    assert shared.sh("mkfifo in out; (cat in; echo unheard; echo alive >out) & echo done", cwd=directory) == "done"
    assert shared.sh("echo go >in; cat out", cwd=directory, timeout="60s") == "alive"


def test_commands_run_side_by_side_and_keep_their_outputs_apart(api, shared, directory):
    count = 12
    script = f"touch $0; until [ $(ls | wc -l) = {count} ]; do sleep 0.5; done; echo $0"
    commands = [shared.command("sh", "-c", script, str(i), cwd=directory, timeout="2m") for i in range(count)]
    for command in commands:
        with api.attach(command) as frames:
            assert next(frames)["type"] == "attached"
    assert [replay(api, command).stdout for command in commands] == [b"%d\n" % i for i in range(count)]


def test_a_command_that_meets_its_timeout_is_left_alone(shared):
    assert shared.run("sleep", "0.2", timeout="1.5m").exit["status"] == "exited"


def test_a_stream_says_so_when_its_sandbox_is_deleted(sandbox):
    with sandbox.stream("sh", "-c", "echo ready; sleep 600") as frames:
        read_until(frames, b"ready\n")
        sandbox.delete()
        assert kinds(frames) == ["error", "closed"]
