"""The command line against a running server: commands, lists, keys and wrong usage."""

import fcntl
import json
import os
import pty
import random
import re
import select
import signal
import ssl
import struct
import subprocess
import termios

import pytest

from support.api import Sandbox
from support.cli import TIMEOUT, Cli, client_of, finish
from support.server import KEY, wait_until


@pytest.fixture(scope="module")
def berth(server):
    yield client_of(server)
    server.delete_sandboxes()


@pytest.fixture(scope="module")
def box(berth, server):
    return Sandbox(server.api, berth("create", "-e", "FROM_CREATE=1"))


def made_by_run(server):
    return server.api.list_all("/v1/sandboxes?metadata=berth.run=true")


def is_running(box, pattern):
    return box.run("pgrep", "-f", pattern).exit["exit_code"] == 0


def test_run_passes_on_streams_and_status_and_deletes_its_sandbox(berth, server):
    script = 'cat; echo "$A $B $PWD $USER" >&2; exit 7'
    options = ["-e", "A=x=y z", "-e", "B", "--cwd", "/tmp", "--user", "root"]
    result = berth.with_variables(B="ours").run("run", *options, "--", "sh", "-c", script, input=b"in\0put")
    assert (result.returncode, result.stdout, result.stderr) == (7, b"in\0put", "x=y z ours /tmp root\n")
    assert made_by_run(server) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_the_create_leaves_no_sandbox(berth, server, number):
    process = berth.start("run", "sleep", "600")
    wait_until(lambda: made_by_run(server))
    process.send_signal(number)
    result = finish(process)
    assert (result.returncode, result.stderr, made_by_run(server)) == (128 + number, "", [])


def test_ctrl_c_reaches_the_command_and_then_the_sandbox_goes(berth, server):
    process = berth.start("run", "sh", "-c", "trap 'echo caught; exit' INT; echo up; while :; do sleep 0.05; done")
    assert process.stdout.readline() == b"up\n"
    process.send_signal(signal.SIGINT)
    result = finish(process)
    assert (result.returncode, result.stdout, made_by_run(server)) == (130, b"caught\n", [])


def test_a_closed_stdout_ends_run_quietly(berth, server):
    process = berth.start("run", "yes")
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    result = finish(process)
    assert (result.returncode, result.stderr, made_by_run(server)) == (141, "", [])


def test_an_interrupt_kills_a_command_that_ignores_it_even_while_output_is_stuck(berth, box):
    process = berth.start("exec", box.id, "sh", "-c", "trap '' TERM; exec yes stubborn")
    fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    assert select.select([process.stdout], [], [], TIMEOUT)[0]
    process.terminate()
    assert process.wait(TIMEOUT) == 143
    finish(process)
    wait_until(lambda: not is_running(box, "stubborn"))


def test_binary_data_passes_through_stdin_stdout_and_stderr(berth, box):
    data = random.Random(1).randbytes(3_000_000)
    result = berth.run("exec", box.id, "tee", "/dev/stderr", input=data)
    assert (result.returncode, result.stdout == data) == (0, True)
    assert result.stderr.encode(errors="surrogateescape") == data


def test_a_command_that_does_not_read_holds_its_input_back(berth, box, tmp_path):
    with (tmp_path / "endless").open("w+b") as source:
        source.truncate(1 << 30)
        berth("exec", box.id, "sleep", "0.5", stdin=source)
        assert 0 < os.lseek(source.fileno(), 0, os.SEEK_CUR) < 4 << 20


def test_exec_takes_a_bare_id_and_leaves_the_commands_options_alone(berth, box):
    script = 'echo "$FROM_CREATE" "$@"'
    assert berth("exec", box.id.removeprefix("sbx_"), "sh", "-c", script, "sh", "--help", "", "é") == "1 --help  é"


def test_the_status_tells_how_the_command_ended(berth, box):
    assert "no-such-program" in berth.fails("exec", box.id, "no-such-program", status=127)
    assert berth.fails("exec", box.id, "sh", "-c", "kill -TERM $$", status=143) == ""
    assert "timeout" in berth.fails("exec", "--timeout", "0.2", box.id, "sleep", "600", status=137)
    assert "nobody-here" in berth.fails("exec", "--user", "nobody-here", box.id, "true", status=125)
    with open("/dev/full", "wb") as full:
        result = berth.run("exec", box.id, "echo", "lost", stdout=full)
    assert result.returncode == 125 and "No space left" in result.stderr


def test_the_oom_killer_is_named(berth, box):
    script = "echo 8M >/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max && exec tail /dev/zero"
    assert "OOM killer" in berth.fails("exec", "--user", "root", box.id, "sh", "-c", script, status=137)


def test_nothing_is_lost_or_repeated_when_the_server_restarts(start_server):
    server = start_server()
    process = client_of(server).start("run", "cat", stdin=subprocess.PIPE, bufsize=0)
    data, echoed = random.Random(2).randbytes(40_000), b""
    for interrupt in [lambda: os.kill(server.pid, signal.SIGKILL), server.stop]:
        process.stdin.write(data)
        echoed += process.stdout.read(1000)
        interrupt()
        process.stdin.write(b"meanwhile")
        if server.monitor.poll() is not None:
            server.start()
        while not echoed.endswith(b"meanwhile"):
            assert (piece := process.stdout.read(1 << 16)), finish(process)
            echoed += piece
    result = finish(process)
    assert (result.returncode, result.stderr, made_by_run(server)) == (0, "", [])
    assert echoed + result.stdout == (data + b"meanwhile") * 2


class Terminal:
    """The program on a pseudo-terminal that is its controlling one."""

    def __init__(self, berth, *words):
        self.master, self.slave = pty.openpty()
        self.resize(30, 100)
        self.modes, self.seen = termios.tcgetattr(self.slave), b""
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        self.process = berth.start(
            *words, start_new_session=True, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **streams
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys)

    def expect(self, text):
        while text not in self.seen:
            assert select.select([self.master], [], [], TIMEOUT)[0], self.seen
            self.seen += os.read(self.master, 4096)
        self.seen = self.seen.partition(text)[2]

    def close(self):
        """The exit status, once the terminal's modes are seen to be as they were."""
        status = finish(self.process).returncode
        assert termios.tcgetattr(self.slave) == self.modes
        os.close(self.master)
        os.close(self.slave)
        return status


def test_shell_follows_the_window_and_passes_ctrl_c_on(berth, box):
    terminal = Terminal(berth, "shell", box.id)
    terminal.expect(b"$ ")
    terminal.type(b"stty size\r")
    terminal.expect(b"30 100")
    terminal.resize(40, 120)
    terminal.type(b"sh -c 'until stty size | grep ^40; do :; done; exec sleep 600'\r")
    terminal.expect(b"40 120")
    terminal.type(b"\x03")
    terminal.expect(b"$ ")
    terminal.type(b"exit 5\r")
    assert terminal.close() == 5


def test_the_terminal_is_restored_after_a_signal(berth, box):
    terminal = Terminal(berth, "exec", "-t", box.id, "sh", "-c", "tty; exec sleep 600")
    terminal.expect(b"/dev/pts/")
    assert not termios.tcgetattr(terminal.slave)[3] & termios.ICANON
    terminal.process.terminate()
    assert terminal.close() == 143


def test_shell_runs_a_script_that_is_piped_in(berth, box):
    result = berth.run("shell", box.id, input=b"echo $((6 * 7))\n(exit 3)\n")
    assert (result.returncode, result.stdout) == (3, b"42\n")


def test_lists_show_hostile_text_harmlessly_and_json_keeps_it(berth, box):
    name = "a\x1b[2J\x9b\nb\u202eé"
    made = berth("create", "--name", name, "--metadata", "team=a&b c", "--metadata", "bell=\a")
    lines = berth("ls").split("\n")
    assert lines[0].split()[:3] == ["ID", "NAME", "STATE"] and all(line.isprintable() for line in lines)
    assert lines[1].split()[:3] == [made, r"a\x1b[2J\xc2\x9b\x0ab\xe2\x80\xaeé", "running"]
    assert [item["name"] for item in berth.json("ls", "--metadata", "team=a&b c")] == [name]
    assert "sbx_missing" in berth.fails("rm", "sbx_missing", made)
    assert berth("ls", "-q") == box.id


def test_info_and_template_ls_describe_the_server(berth, server):
    info = server.api.call("GET", "/v1/info")
    assert berth.json("info") == {**info, "url": server.api.url}
    assert re.search(rf"^VMM: +{info['vmm']['name']}$", berth("info"), re.MULTILINE)
    assert berth("template", "ls", "-q").split() == [item["name"] for item in server.api.list_all("/v1/templates")]


def test_env_prints_what_a_shell_can_evaluate(berth, server):
    def evaluate(exports):
        script = f'{exports}\nprintf "%s\\n" "$BERTH_URL" "$BERTH_API_KEY"'
        return subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout.splitlines()

    assert evaluate(berth("env")) == [server.api.url, (server.data_dir / "api-key").read_text().strip()]
    assert evaluate(berth("env", "--api-key", "it's $(echo odd)"))[1] == "it's $(echo odd)"


def test_variables_are_trimmed_and_the_stored_key_goes_to_no_other_url(berth, server, tmp_path):
    remote = Cli(berth.program, tmp_path, BERTH_URL=f" {server.api.url}/\r\n", BERTH_API_KEY=f"{KEY}\r")
    assert remote.json("info")["tenant"] == "default"
    assert "not valid" in remote.fails("ls", "--api-key", "wrong")
    assert "printable" in remote.fails("ls", "--api-key", "a\r\nb")
    assert "no API key" in berth.fails("ls", "--url", server.api.url.replace("127.0.0.1", "localhost"))


def test_keys_are_made_listed_and_revoked(berth):
    key = berth("key", "create", "--tenant", "cli-keys", "--name", "laptop")
    [record] = [item for item in berth.json("key", "ls") if item["tenant"] == "cli-keys"]
    assert record["name"] == "laptop" and key not in json.dumps(record)
    assert berth.json("info", "--api-key", key)["tenant"] == "cli-keys"
    berth("key", "rm", record["id"])
    assert "not valid" in berth.fails("ls", "--api-key", key)
    assert "not found" in berth.fails("key", "rm", record["id"])


def test_tls_needs_a_trusted_certificate(start_server, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    trust = ssl.create_default_context(cafile=certificate)
    server = start_server("--tls-cert", certificate, "--tls-key", key, tls=trust)
    data = random.Random(3).randbytes(300_000)
    assert "not trusted" in client_of(server).fails("ls")
    assert client_of(server).run("run", "--ca", certificate, "cat", input=data).stdout == data
    server.stop()
    assert "no server is running" in client_of(server).fails("ls")
    assert "refused" in client_of(server).fails("ls", "--url", server.api.url, "--api-key", KEY)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["frobnicate"], 2, "unknown command"),
        (["ls", "--frob"], 2, "unknown option --frob"),
        (["ls", "extra"], 2, "unexpected argument"),
        (["ls", "--url", "localhost", "--api-key", "k"], 1, "not a URL"),
        (["ls", "--state", "sleepy"], 1, "sleepy"),
        (["run"], 125, "expected"),
        (["run", "--cpus"], 125, "needs a value"),
        (["run", "--cpus", "0", "true"], 125, "--cpus must be"),
        (["run", "--memory", "lots", "true"], 125, "--memory must be"),
        (["run", "--memory", "900T", "true"], 125, "memory"),
        (["run", "--timeout", "soon", "true"], 125, "--timeout must be"),
        (["run", "-e", "=x", "true"], 125, "NAME=VALUE"),
        (["run", "--template", "nope", "true"], 125, '"nope" not found'),
        (["run", "--vmm", "other", "true"], 125, "--vmm must be"),
        (["run", "echo", b"\xff"], 125, "not UTF-8"),
        (["exec", "../templates", "true"], 125, "not the id of a sandbox"),
        (["exec", "sbx_missing", "true"], 125, "not found"),
        (["create", "--metadata", "bare"], 1, "NAME=VALUE"),
        (["rm"], 1, "by id or by --metadata"),
        (["cp", "a", "b"], 1, "SANDBOX:PATH"),
        (["fork", "sbx_missing", "--count", "101"], 1, "--count must be"),
        (["pool", "set", "base"], 1, "--replicas"),
        (["key", "create", "--tenant", "a/b"], 1, "tenant's name"),
    ],
)
def test_wrong_usage_gets_a_clear_error(berth, words, status, message):
    assert message in berth.fails(*words, status=status)


def test_every_command_has_help_and_is_in_the_manual(berth, pytestconfig):
    commands = re.findall(r"^  (\w+(?: \w+)?)  ", berth("--help"), re.MULTILINE)
    manual = (pytestconfig.rootpath / "docs/cli.md").read_text()
    assert {"run", "snapshot create"} <= set(commands)
    for command in commands:
        assert berth(*command.split(), "--help").startswith(f"Usage: berth {command} ")
        assert f"`{command}" in manual
