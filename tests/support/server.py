"""Real servers, each on its own copy of an installation that `berth setup` made."""

import contextlib
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

from support.api import Api, Sandbox

KEY = "e2b_" + "7e57" * 10
NO_DNS = "127.0.0.1:9"
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")


def wait_until(condition, timeout=120):
    """Polls for what has no event, and gives the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.02)
    return value


def copy_installation(source, target):
    """Large files never change, so the copy shares them by hard links."""
    subprocess.run(["cp", "-al", source, target], check=True)
    for file in [*target.glob("*"), *target.glob("state/*")]:
        if file.is_file():
            file.unlink()
            subprocess.run(["cp", "-a", source / file.relative_to(target), file], check=True)
    return target


def clean_environment(**variables):
    """With a DNS server on loopback, so that no gateway ever turns to the machine's own. Nor does setup."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BERTH_")}
    return {**inherited, "BERTH_DNS": NO_DNS, "BERTH_OFFLINE": "true", "BERTH_CONFIG": "/dev/null", **variables}


class Server:
    def __init__(self, program, data_dir, log, options=(), tls=None, variables=None, listen="127.0.0.1:0"):
        self.program, self.data_dir, self.log, self.options, self.tls = program, data_dir, log, list(options), tls
        self.environment = clean_environment(BERTH_API_KEY=KEY, **(variables or {}))
        self.monitor, self.address = None, listen.rpartition(":")[0]
        self.api = Api(f"http://{listen}", KEY, tls)

    def start(self):
        """Starts it on a free port, or on the same one again, and waits until it is ready."""
        (self.data_dir / "server.json").unlink(missing_ok=True)
        listen = f"{self.address}:{self.api.url.rpartition(':')[2]}"
        command = [self.program, "serve", "--data-dir", self.data_dir, "--listen", listen]
        with self.log.open("a") as log:
            self.monitor = subprocess.Popen(command + self.options, stdout=log, stderr=log, env=self.environment)
        self.wait_until_ready()
        return self

    def wait_until_ready(self):
        wait_until(self._is_ready, timeout=300)

    def _is_ready(self):
        assert self.monitor.poll() is None, self.log.read_text()
        if not (self.data_dir / "server.json").exists():
            return False
        self.api.url = json.loads((self.data_dir / "server.json").read_text())["url"]
        with contextlib.suppress(ConnectionError):
            return self.api.request("GET", "/readyz").status == 200
        return False

    def children(self, name):
        """The monitor's children with that name: berth-server or berth-keeper."""
        found = subprocess.run(["pgrep", "-P", str(self.monitor.pid), "-x", name], capture_output=True, text=True)
        return [int(pid) for pid in found.stdout.split()]

    @property
    def pid(self):
        return wait_until(lambda: self.children("berth-server"))[0]

    def vmm_pid(self, sandbox):
        """The process whose /vm/disk is this sandbox's disk, whichever monitor started it."""
        query = "SELECT machine FROM sandboxes WHERE id = ?"
        disk = self.data_dir / "state/machines" / self.query(query, sandbox.id)[0][0] / "disk"
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "root/vm/disk").samefile(disk):
                    return int(process.name)
        raise AssertionError(f"{sandbox.id} has no VMM")

    def query(self, sql, *values):
        with contextlib.closing(sqlite3.connect(f"file:{self.data_dir}/state/records.db?mode=ro", uri=True)) as records:
            return records.execute(sql, values).fetchall()

    def execute(self, sql):
        """Changes the records behind the server's back."""
        with contextlib.closing(sqlite3.connect(self.data_dir / "state/records.db", timeout=30)) as records, records:
            records.execute(sql)

    def stop(self):
        """Sandboxes run on."""
        self.monitor.send_signal(signal.SIGTERM)
        status = self.monitor.wait(timeout=60)
        log = self.log.read_text()
        assert status == 0 and not SANITIZER_REPORT.search(log), log[-6000:]

    def delete_sandboxes(self, api=None):
        api = api or self.api
        for sandbox in api.list_all("/v1/sandboxes"):
            Sandbox(api, sandbox["id"]).delete()

    def remove(self):
        """Deletes every tenant's sandboxes, stops, and removes the data directory."""
        if self.monitor.poll() is not None:
            self.start()
        self.delete_sandboxes()
        self.stop()
        if any((self.data_dir / "state/machines").iterdir()):
            # With no records, the next server takes every machine for an orphan.
            for file in self.data_dir.glob("state/records.db*"):
                file.unlink()
            setup = [self.program, "setup", "--data-dir", self.data_dir]
            subprocess.run(setup, check=True, capture_output=True, env=clean_environment())
            self.start().stop()
        shutil.rmtree(self.data_dir)
