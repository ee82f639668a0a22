"""Real PostgreSQL and MinIO, at the hub's address, which can be stopped, started again and frozen."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import uuid
from collections import Counter
from pathlib import Path

from cluster.machines import HUB, free_port, make_bridge, run
from support.server import wait_until

PROGRAMS = (Path(__file__).parents[2] / "build/cluster").resolve()
BIN = PROGRAMS / "bin"


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


class Service:
    STOP_SIGNAL = signal.SIGKILL

    def __init__(self, directory):
        assert BIN.exists(), "run scripts/install-cluster"
        make_bridge()
        directory.mkdir()
        self.directory, self.log, self.port, self.process = directory, directory / "log", free_port(), None
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(directory)}

    def start(self):
        """On the same port and data as before. Returns once it answers."""
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, env=self.environment)
        wait_until(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self):
        self.process.send_signal(self.STOP_SIGNAL)
        self.process.wait(timeout=60)

    def _signal_all(self, number):
        self.process.send_signal(number)
        children = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True).stdout.split()
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(child), number)

    @contextlib.contextmanager
    def stopped(self):
        """Connections are closed, and new ones refused."""
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def frozen(self):
        """Connections stay open and new ones are accepted, but nothing answers."""
        self._signal_all(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal_all(signal.SIGCONT)


class Postgres(Service):
    STOP_SIGNAL = signal.SIGINT  # its fast shutdown
    # It refuses to run as root. This way it is not, and still reads a checkout that only root can.
    AS_USER = ["unshare", "--map-user=1000", "--map-group=1000"]

    def __init__(self, directory):
        super().__init__(directory)
        self.data, self.password = directory / "data", uuid.uuid4().hex
        (directory / "password").write_text(self.password)
        login = ["--username=berth", f"--pwfile={directory / 'password'}", "--auth=scram-sha-256"]
        run(*self.AS_USER, BIN / "initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *login, self.data)
        with (self.data / "pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")

    def command(self):
        settings = [f"--listen_addresses={HUB}", "--unix_socket_directories=", "--fsync=off", "--max_connections=300"]
        settings += ["--shared_preload_libraries=pg_stat_statements"]
        return [*self.AS_USER, BIN / "postgres", "-D", self.data, f"--port={self.port}", *settings]

    def answers(self):
        return succeeds(BIN / "pg_isready", "--dbname", self.url("postgres"))

    def url(self, database):
        return f"postgresql://berth:{self.password}@{HUB}:{self.port}/{database}"

    def statements(self, url):
        """How often each has run on that database."""
        sql = """CREATE EXTENSION IF NOT EXISTS pg_stat_statements;
            SELECT query, SUM(calls) FROM pg_stat_statements JOIN pg_database ON oid = dbid
            WHERE datname = :'name' GROUP BY query"""
        rows = query(self.url("postgres"), sql, name=url.rpartition("/")[2])
        return Counter({text: int(calls) for text, calls in rows})

    def new_database(self):
        """Gives its URL."""
        name = f"berth_{uuid.uuid4().hex[:8]}"
        query(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)


def query(url, sql, **values):
    """Rows, as tuples of text. :'name' in the query stands for a value."""
    variables = [f"--set={name}={value}" for name, value in {"ON_ERROR_STOP": 1, **values}.items()]
    printed = run(BIN / "psql", "-XqAt", "-F", "\x1f", "-0", *variables, url, input=sql)
    return [tuple(row.split("\x1f")) for row in printed.split("\0")[:-1]]


class Minio(Service):
    REGION = "us-east-1"

    def __init__(self, directory, authority):
        super().__init__(directory)
        self.ca, self.url = authority.certificate, f"https://{HUB}:{self.port}"
        self.access_key, self.secret_key = "berth", uuid.uuid4().hex
        shutil.copy(authority.issue(HUB), directory / "public.crt")
        shutil.copy(authority.leaf_key, directory / "private.key")
        self.environment |= {"MINIO_ROOT_USER": self.access_key, "MINIO_ROOT_PASSWORD": self.secret_key}
        self.environment |= {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
        self.environment |= {"MINIO_PROMETHEUS_AUTH_TYPE": "public"}
        self.environment |= {"MINIO_CI_CD": "on"}  # or it refuses a directory on the root file system

    def command(self):
        options = ["--address", f"{HUB}:{self.port}", "--certs-dir", self.directory, "--quiet"]
        return [BIN / "minio", "server", *options, self.directory / "data"]

    def _curl(self, url, *options):
        signing = ["--aws-sigv4", f"aws:amz:{self.REGION}:s3", "--user", f"{self.access_key}:{self.secret_key}"]
        unsigned_body = ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        return [
            "curl",
            "-sS",
            "--fail-with-body",
            "--noproxy",
            "*",
            "--cacert",
            self.ca,
            *signing,
            *unsigned_body,
            *options,
            url,
        ]

    def answers(self):
        return succeeds(*self._curl(f"{self.url}/"))

    @property
    def credentials(self):
        return {"AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}

    def new_bucket(self):
        """Gives its URL."""
        url = f"{self.url}/berth-{uuid.uuid4().hex[:8]}"
        run(*self._curl(url, "--request", "PUT"))
        return url

    def traffic(self):
        """Requests so far by their kind, as "PutObject", and the bytes "received" and "sent"."""
        metrics = run(
            "curl", "-sSf", "--noproxy", "*", "--cacert", self.ca, f"{self.url}/minio/metrics/v3/api/requests"
        )
        found = re.findall(r'^minio_api_requests_total{name="(\w+)".* (\S+)$', metrics, re.M)
        found += re.findall(r"^minio_api_requests_traffic_(\w+)_bytes{.* (\S+)$", metrics, re.M)
        return Counter({name: int(float(value)) for name, value in found})

    def keys(self, bucket):
        found = []
        while True:
            marker = found[-1].replace("/", "%2F") if found else ""
            page = run(*self._curl(f"{bucket}?marker={marker}"))
            found += re.findall("<Key>(.*?)</Key>", page)
            if "<IsTruncated>true" not in page:
                return found

    def read(self, bucket, *keys):
        """The objects, joined in no particular order."""
        return subprocess.run(self._curl(*(f"{bucket}/{key}" for key in keys)), capture_output=True, check=True).stdout
