"""`berth mcp`, driven by the protocol's official client, and by hand for what that client would never send."""

import contextlib
import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import mcp
import pytest
from anyio.from_thread import start_blocking_portal

from support import sites
from support.api import Sandbox
from support.cli import client_of, finish
from support.policies import Secret
from support.server import wait_until

OUTPUT_MAX = 1000


class Agent:
    """The official client, for tests that are not asynchronous."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def start(self, tool, **arguments):
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def answer(self, tool, arguments, is_error):
        result = self.start(tool, **arguments).result()
        assert result.is_error == is_error, result
        return result.content[0].text

    def __call__(self, tool, **arguments):
        return self.answer(tool, arguments, is_error=False)

    def fails(self, tool, **arguments):
        return self.answer(tool, arguments, is_error=True)

    def sh(self, command, **arguments):
        output, _, status = self("run", command=command, **arguments).rpartition("[exit status ")
        assert status == "0]\n", output
        return output.strip()

    def default_sandbox(self, api):
        return Sandbox(api, re.search(r"(\S+) \(default\)", self("list"))[1])


@contextlib.contextmanager
def connect(server, *options, mode="auto"):
    command = mcp.StdioServerParameters(
        command=str(server.program), args=["mcp", *options], env=client_of(server).environment
    )
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(mcp.Client(command, mode=mode)) as client:
        yield Agent(portal, client)


@pytest.fixture(scope="module")
def secret(online):
    return Secret(online.api)


@pytest.fixture(scope="module")
def agent(online, secret):
    limits = ["--max-output", str(OUTPUT_MAX), "--max-sandboxes", "3", "--max-snapshots", "1"]
    with connect(online, "--secret", f"{secret.name}@api.test", "-e", "GREETING=hello", *limits) as connected:
        connected.sh("true")
        yield connected


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_client_learns_the_tools_and_that_starts_no_sandbox(online, pytestconfig, mode, version):
    before = online.api.sandbox_ids()
    with connect(online, "--allow", "pypi.test", mode=mode) as agent:
        tools = agent.portal.call(agent.client.list_tools).tools
        assert (agent.client.protocol_version, agent.client.server_info.name) == (version, "berth")
        assert "pypi.test" in agent.client.instructions and "0 of at most 8" in agent("list")
        assert online.api.sandbox_ids() <= before
    documented = re.findall(r"^\| `(\w+)` \|(.*?)\|", (pytestconfig.rootpath / "docs/mcp.md").read_text(), re.MULTILINE)
    assert {name: re.findall(r"`(\w+)`", arguments) for name, arguments in documented} == {
        tool.name: list(tool.input_schema["properties"]) for tool in tools
    }
    assert [tool.name for tool in tools if tool.annotations.read_only_hint] == ["read", "list"]


def test_a_command_gives_its_output_and_its_status(agent):
    ran = agent("run", command='[[ $PWD == /etc ]] && echo "$GREETING" >&2; cat; exit 3', cwd="/etc")
    assert ran == "hello\n[exit status 3]\n"
    assert agent.sh(r"printf 'a\0b\377c'") == "a\ufffdb\ufffdc"
    assert "reached its timeout" in agent("run", command="sleep 600", timeout_seconds=1)


def test_a_file_is_written_and_read_exactly(agent):
    path, text = "new dir/a&b?c=%41 é.txt", '\ufeff"quoted" \\ $HOME\r\n😀 no last newline'
    assert agent("write", path=path, content=text) == f"wrote {len(text.encode())} bytes"
    assert agent("read", path=path) == agent.sh(f"cat '{path}'") == text
    agent("write", path=path, content="")
    assert agent("read", path=path) == ""
    assert "missing" in agent.fails("read", path="missing")
    assert "denied" in agent.fails("write", path="/etc/passwd", content="")
    assert "not text" in agent("read", path="/bin/true")


def test_long_output_keeps_both_ends_and_says_what_was_cut(agent):
    whole = "start" + "€" * 100_000 + "end"
    output = agent.sh("printf start; yes € | head -n 100000 | tr -d '\\n'; printf end")
    head, cut, size, tail = re.fullmatch(r"(.*)\n\[(\d+) of (\d+) bytes were cut .*\]\n(.*)", output).groups()
    shown = len((head + tail).encode())
    assert whole.startswith(head) and whole.endswith(tail) and OUTPUT_MAX - 6 <= shown <= OUTPUT_MAX
    assert int(cut) + shown == int(size) == len(whole.encode())
    assert agent.sh(f"printf %0{OUTPUT_MAX}d 0") == "0" * OUTPUT_MAX


def test_a_long_file_comes_in_pieces_that_join_up(agent):
    whole, pieces, offset = "€\n😀" * 333 + "é", [], 0
    agent("write", path="long", content=whole)
    while cut := re.fullmatch(
        r"(?s)(.*)\n\[cut here.* offset (\d+)\]\n", last := agent("read", path="long", offset=offset)
    ):
        pieces.append(cut[1])
        offset = int(cut[2])
    assert len(pieces) == 2 and "".join(pieces) + last == whole


def test_a_rollback_brings_back_files_and_processes(agent):
    pid = agent.sh("echo before >state; sleep 600 >/dev/null 2>&1 & echo $!")
    snapshot = agent("snapshot")
    assert "you may have 1 snapshots" in agent.fails("snapshot")
    agent.sh(f"echo after >state; kill {pid}")
    agent("rollback", snapshot=snapshot)
    assert agent.sh(f"cat state /proc/{pid}/comm") == "before\nsleep"
    agent("delete", id=snapshot)
    assert "you have no snapshot" in agent.fails("rollback", snapshot=snapshot)


def test_forks_are_separate_and_counted_and_keep_the_policy(agent, network, records, secret):
    network.serve("api.test", sites.echo)
    network.serve("other.test", sites.echo)
    agent("write", path="who", content="parent")
    first, second = agent("fork", count=2).split()
    assert "you may have 3 sandboxes" in agent.fails("fork") and "you may have 3" in agent.fails("create")
    agent("write", path="who", content="first", sandbox=first)
    assert [agent("read", path="who", sandbox=each) for each in (first, second, None)] == ["first", "parent", "parent"]

    echoed = agent("run", command="curl -sS https://api.test; curl -sS https://other.test", sandbox=second)
    assert [(r.host, r.header("authorization")) for r in records.requests] == [("api.test", f"Bearer {secret.value}")]
    assert "Bearer ***" in echoed and secret.value not in echoed and "[exit status 0]" not in echoed
    for each in (first, second):
        agent("delete", id=each)


def test_an_agent_can_name_no_policy_and_nothing_that_it_has_not_made(agent, online_api):
    for argument in ("template", "network_policy", "allow", "user"):
        for tool, arguments in ("create", {}), ("fork", {}), ("run", {"command": "true"}):
            assert f'no argument "{argument}"' in agent.fails(tool, **arguments, **{argument: "base"})

    other, own = online_api.create(), agent.default_sandbox(online_api)
    snapshot = other.act("checkpoint")["snapshot_id"]
    for name in (other.id, other.id.removeprefix("sbx_"), f"{own.id}/../{other.id}", ""):
        assert "you have no sandbox" in agent.fails("run", command="true", sandbox=name)
        assert "you have no sandbox" in agent.fails("fork", sandbox=name)
        assert "you have no sandbox" in agent.fails("delete", id=name)
    assert "you have no snapshot" in agent.fails("rollback", snapshot=snapshot)
    assert "you have no snapshot" in agent.fails("delete", id=snapshot)
    assert other.id not in agent("list") and other.get()["state"] == "running"
    assert online_api.request("DELETE", f"/v1/snapshots/{snapshot}").status < 300


def test_wrong_arguments_are_explained_to_the_model(agent):
    assert agent.fails("run") == "command is required"
    assert agent.fails("run", command=["ls"]) == "command must be a string"
    assert "count must be from 1" in agent.fails("fork", count=0)
    with pytest.raises(mcp.MCPError, match="no such tool"):
        agent("format")
    with pytest.raises(mcp.MCPError, match="NUL"):
        agent("write", path="zero", content="\0")


@pytest.mark.parametrize("command", ["sleep 600", "yes"])
def test_calls_run_side_by_side_and_a_cancelled_command_is_killed(agent, command):
    count = f"pgrep -cx {command.split()[0]} -u root || true"
    call = agent.start("run", command=f"sudo {command}")
    wait_until(lambda: agent.sh(count) == "1")
    call.cancel()
    wait_until(lambda: agent.sh(count) == "0")


def test_a_command_loses_no_output_when_the_server_restarts(agent, online):
    sandbox = agent.default_sandbox(online.api)
    call = agent.start("run", command="echo one; touch began; until [ -e go-on ]; do sleep 0.2; done; echo two")
    wait_until(lambda: sandbox.post("files:stat", path="began").status == 200)
    online.stop()
    online.start()
    sandbox.write("go-on", b"")
    assert call.result().content[0].text == "one\ntwo\n[exit status 0]\n"


def test_the_operators_options_hold_and_all_is_deleted_when_the_agent_leaves(agent, online):
    def left():
        return online.api.list_all("/v1/sandboxes?metadata=task%3Dleaving") + online.api.list_all("/v1/snapshots")

    agent("write", path="/tmp/origin", content="template")
    before, template = left(), agent("snapshot")
    with connect(
        online, "--template", template, "--user", "root", "--timeout", "15s", "--metadata", "task=leaving"
    ) as other:
        with ThreadPoolExecutor() as threads:
            assert set(threads.map(other.sh, ["whoami; cat /tmp/origin"] * 3)) == {"root\ntemplate"}
        assert "sandboxes, 1 of" in other("list")
        agent("delete", id=template)
        other("snapshot")
        assert "reached its timeout" in other("run", command="sleep 600", timeout_seconds=9999)
        assert len(left()) == len(before) + 2
    wait_until(lambda: left() == before)


def test_a_create_that_fails_says_why_and_takes_no_room(online):
    with connect(online, "--template", "missing", "--max-sandboxes", "1") as agent:
        assert all("missing" in agent.fails("run", command="true") for _ in range(2))


def request(method, number=1, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode()


@pytest.mark.parametrize("keeps", [False, True])
def test_a_signal_ends_the_command_and_the_sandbox_unless_that_is_to_be_kept(online, online_api, keeps):
    process = client_of(online).start("mcp", "--metadata", "task=signal", *["--keep"] * keeps, stdin=subprocess.PIPE)
    process.stdin.write(request("tools/call", name="run", arguments={"command": "touch began; sleep 600"}) + b"\n")
    process.stdin.flush()
    (record,) = wait_until(lambda: online_api.list_all("/v1/sandboxes?metadata=task%3Dsignal"))
    sandbox = Sandbox(online_api, record["id"])
    wait_until(lambda: sandbox.post("files:stat", path="began").status == 200)
    process.terminate()
    assert process.wait(60) == 128 + signal.SIGTERM and (ended := finish(process)).stderr == ""
    assert ended.stdout == b""
    if keeps:
        wait_until(lambda: sandbox.sh("pgrep -cx sleep || true") == "0")
    else:
        assert [stage["action"] for stage in record["auto_lifecycle"]["stages"]] == ["suspend", "delete"]
        wait_until(lambda: sandbox.id not in online_api.sandbox_ids())


def test_each_bad_message_gets_an_error_and_the_conversation_goes_on(online):
    newer = {"io.modelcontextprotocol/protocolVersion": "2999-01-01"}
    exchanges = [
        (b"\xef\xbb\xbf" + request("ping", "first") + b"\r\n \r\n", ("first", {})),
        (b"{\xff", (None, -32700)),
        (b"[" * 100_000, (None, -32700)),
        (b"[]", (None, -32600)),
        (b'{"id": 2, "method": "ping"}', (2, -32600)),
        (b'{"jsonrpc": "2.0", "id": null, "method": "ping"}', (None, -32600)),
        (b" " * (17 << 20) + request("ping"), (None, -32600)),
        (request("resources/list", 3), (3, -32601)),
        (request("tools/call", 4, name="list", arguments=[]), (4, -32602)),
        (request("tools/list", 5, _meta=newer), (5, -32022)),
        (b'{"jsonrpc": "2.0", "method": "notifications/cancelled"}', None),
        (b'{"jsonrpc": "2.0", "id": 6, "result": {}}', None),
        (request("ping", "last"), ("last", {})),
    ]
    output = client_of(online)("mcp", input=b"\n".join(line for line, _ in exchanges))
    answers = [
        (each["id"], each["error"]["code"] if "error" in each else each["result"])
        for each in map(json.loads, output.split("\n"))
    ]
    assert answers == [answer for _, answer in exchanges if answer]


@pytest.mark.parametrize(("wanted", "chosen"), [("2024-11-05", "2024-11-05"), ("1999-01-01", "2025-11-25")])
def test_the_handshake_agrees_on_a_revision(online, wanted, chosen):
    answer = client_of(online)("mcp", input=request("initialize", protocolVersion=wanted))
    assert json.loads(answer)["result"]["protocolVersion"] == chosen


def test_the_operator_hears_of_a_mistake_at_once(online):
    berth = client_of(online)
    assert "standard input" in berth.fails("mcp", "--policy", "-")
    assert "--allow" in berth.fails("mcp", "--allow", "")
    assert "key" in berth.fails("mcp", "--api-key", "wrong")
