"""The scripts in examples/, run as their README says, against the test hosts."""

import base64
import bz2
import gzip
import lzma
import os
import subprocess
import uuid

import pytest

from support import sites
from support.api import Sandbox
from support.cli import client_of
from support.server import wait_until
from support.web import Reply


@pytest.fixture
def example(online, online_api, pytestconfig, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/berth").symlink_to(online.program)
    berth = client_of(online).with_variables(PATH=f"{tmp_path}/bin:{os.environ['PATH']}")

    def run(name, *arguments, succeeds=True, **variables):
        command = [pytestconfig.rootpath / "examples" / name / "run.sh", *arguments]
        environment = berth.with_variables(**variables).environment
        result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode == 0) == succeeds, result
        return result.stdout.strip() if succeeds else result.stdout + result.stderr

    return run


def git(repository, *arguments):
    return subprocess.run(["git", "-C", repository, *arguments], check=True, capture_output=True, text=True).stdout


def test_the_coding_agent_pushes_with_a_token_that_it_never_sees(example, online_api, network, records, tmp_path):
    token, origin = uuid.uuid4().hex, tmp_path / "app.git"
    git(tmp_path, "init", "--bare", origin)
    git(tmp_path, "init", "--bare", "private.git")
    network.serve("git.test", sites.git(tmp_path, sites.basic("x-access-token", token)))
    before = online_api.sandbox_ids(), online_api.list_all("/v1/credential-references")
    curious = """
        { env; git config --list; GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git ls-remote origin; } >seen 2>&1
        ! git ls-remote https://git.test/private.git
    """
    output = example("coding-agent", "https://git.test/app.git", "work", "sh", "-c", curious, GIT_TOKEN=token)

    seen = git(origin, "show", "work:seen")
    assert "Send header: GET /app.git/" in seen and "/app.git/git-receive-pack" in output
    assert token not in seen + output and base64.b64encode(f"x-access-token:{token}".encode()).decode() not in seen
    assert {r.header("authorization") for r in records.requests if r.path.startswith("/private.git")} == {""}
    assert (online_api.sandbox_ids(), online_api.list_all("/v1/credential-references")) == before


def test_best_of_n_fetches_once_and_keeps_the_smallest_result(example, online_api, network, records, tmp_path):
    text = "".join(f"{number} squared is {number**2}\n" for number in range(3000)).encode()
    network.serve("files.test", lambda request: Reply(text))
    before = online_api.sandbox_ids()
    *scores, _ = example("best-of-n", "https://files.test/squares", "the result").splitlines()

    ranked = sorted((gzip, bz2, lzma), key=lambda module: len(module.compress(text)))
    assert [score.partition(":")[0] for score in scores] == [module.__name__ for module in ranked]
    assert ranked[0].decompress((tmp_path / "the result").read_bytes()) == text
    assert len(records.requests_to("files.test")) == 1 and online_api.sandbox_ids() == before


def test_the_analysis_suspends_by_itself_and_wakes_with_its_memory(example, online, network, records):
    table = '\ufeffcity, amount\r\nOslo, 3\r\n"Rome, Italy",10\r\n\r\nOslo,4'
    network.serve("data.test", lambda request: Reply(table.encode()))
    sandbox = Sandbox(online.api, example("overnight-analysis", "load", "https://data.test/a.csv", IDLE_TIMEOUT="10s"))
    example(
        "overnight-analysis", "ask", sandbox.id, "CREATE TABLE totals AS SELECT city, sum(amount) FROM data GROUP BY 1"
    )

    wait_until(lambda: sandbox.get()["state"] == "suspended")
    online.stop()
    online.start()
    assert example("overnight-analysis", "ask", sandbox.id, "SELECT * FROM totals") == 'Oslo,7\n"Rome, Italy",10'
    assert "no such table" in example("overnight-analysis", "ask", sandbox.id, "SELECT * FROM lost", succeeds=False)
    assert len(records.requests_to("data.test")) == 1
