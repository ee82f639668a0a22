"""E2B's clients, as scripts/install-clients leaves them, pointed at a test server the way a user would do it."""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from support.cli import client_of

ROOT = Path(__file__).parents[2]
CLIENTS = ROOT / "build/clients"
OLD_PYTHON = CLIENTS / "python/bin/python"
NODE = CLIENTS / "node/bin/node"
TIMEOUT = 300


def variables(server):
    """What `eval "$(berth env)"` sets."""
    words = shlex.split(client_of(server)("env"), comments=True)
    return dict(word.split("=", 1) for word in words if word != "export")


def environment(server, **more):
    """For a client's process. The user's own E2B settings and proxies are left out."""
    kept = {name: value for name, value in os.environ.items() if not is_client_setting(name)}
    return {**kept, **variables(server), "NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1", **more}


def is_client_setting(name):
    return name.startswith(("E2B_", "BERTH_")) or name.lower().endswith("_proxy")


@contextlib.contextmanager
def pointed_at(server, **more):
    """For the newest Python clients, which the tests import."""
    with mock.patch.dict(os.environ, environment(server, **more), clear=True):
        yield


def output_of(command, env, **options):
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=TIMEOUT, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_old_python(server, *arguments, **more):
    """The output of Python with e2b 2.21.1, which must succeed."""
    return output_of([OLD_PYTHON, *arguments], environment(server, **more))


def run_js(server, script, *arguments, **more):
    """The output of an ES module, which must succeed. A copy of it runs where its imports are found."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "node_modules").symlink_to(CLIENTS / "js/node_modules")
        command = [NODE, shutil.copy(script, directory), *arguments]
        return output_of(command, environment(server, **more), cwd=directory)


class CommandLine:
    """The `e2b` program, with a home of its own."""

    def __init__(self, server, home):
        self.environment, self.home = environment(server, HOME=str(home)), home
        self.command = [NODE, CLIENTS / "js/node_modules/.bin/e2b"]

    def run(self, *words, input=""):
        options = {"capture_output": True, "text": True, "timeout": TIMEOUT}
        return subprocess.run([*self.command, *words], env=self.environment, cwd=self.home, input=input, **options)

    def __call__(self, *words, input=""):
        """The output of a command that must succeed."""
        return output_of([*self.command, *words], self.environment, cwd=self.home, input=input)
