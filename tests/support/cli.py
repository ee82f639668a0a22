"""Runs the real program as a user would."""

import json
import subprocess

from support.server import SANITIZER_REPORT, clean_environment

TIMEOUT = 120


class Cli:
    """The variables always name a data directory, so that no test can find the machine's own installation."""

    def __init__(self, program, data_dir, **variables):
        self.program, self.data_dir, self.variables = program, data_dir, variables

    def with_variables(self, **variables):
        return Cli(self.program, self.data_dir, **{**self.variables, **variables})

    @property
    def environment(self):
        return clean_environment(BERTH_DATA_DIR=str(self.data_dir), **self.variables)

    def start(self, *words, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        # The tests may have inherited other ignored signals too, as from nohup.
        command = ["env", "--default-signal", self.program, *words]
        return subprocess.Popen(command, env=self.environment, **{**streams, **options})

    def run(self, *words, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        return finish(self.start(*words, **options), input)

    def __call__(self, *words, **options):
        """The output of a command that must succeed."""
        result = self.run(*words, **options)
        assert result.returncode == 0, result
        return result.stdout.decode().strip()

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def fails(self, *words, status=1, **options):
        """The message of a command that must fail."""
        result = self.run(*words, **options)
        assert (result.returncode, result.stdout) == (status, b""), result
        return result.stderr


def finish(process, input=None):
    """Waits for it. Its stdout stays bytes, and its stderr becomes text."""
    try:
        stdout, stderr = process.communicate(input, timeout=TIMEOUT)
    finally:
        process.kill()
    stderr = (stderr or b"").decode(errors="surrogateescape")
    assert not SANITIZER_REPORT.search(stderr), stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def client_of(server):
    return Cli(server.program, server.data_dir)
