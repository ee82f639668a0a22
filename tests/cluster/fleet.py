"""A cluster without Kubernetes: `berth worker` on machines of their own, and `berth api` at the hub.

fleet = start_fleet(workers=2, apis=1)
sandbox = fleet.api.create()
with fleet.worker_of(sandbox).partitioned(): ...
"""

import contextlib
import http.client
import itertools
import os
import shutil
import signal
import ssl
import subprocess

from cluster.machines import Machine, free_port
from cluster.services import query
from support.api import Api, Sandbox
from support.server import KEY, SANITIZER_REPORT, Server, clean_environment, wait_until

LEASE_SECONDS = 5
WORKER_PORT, HEALTH_PORT = 8443, 8081
MACHINE_NUMBERS = itertools.cycle(range(10, 63))


def write_cluster_tls(authority, name, directory):
    """What --cluster-tls takes."""
    directory.mkdir()
    for source, file in (
        (authority.certificate, "ca.crt"),
        (authority.issue(name), "tls.crt"),
        (authority.leaf_key, "tls.key"),
    ):
        shutil.copy(source, directory / file)
    return directory


def is_ready(api):
    with contextlib.suppress(OSError, http.client.HTTPException):
        return api.request("GET", "/readyz").status == 200
    return False


class WorkerConnection(http.client.HTTPConnection):
    def __init__(self, address, tls):
        super().__init__(address, WORKER_PORT, timeout=300)
        self.tls = tls

    def connect(self):
        super().connect()
        self.sock = self.tls.wrap_socket(self.sock, server_hostname="berth-worker")


class WorkerApi(Api):
    """Speaks to one worker as an API pod does."""

    def __init__(self, address, certificates):
        tls = ssl.create_default_context(cafile=certificates / "ca.crt")
        tls.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
        super().__init__(f"https://{address}:{WORKER_PORT}", KEY, tls)
        self.address = address

    def connect(self):
        return WorkerConnection(self.address, self.tls)


class Role:
    """One process of the fleet. `monitor` is its Popen."""

    children, pid = Server.children, Server.pid

    def __init__(self, fleet, name, command, variables):
        self.fleet, self.name, self.program, self.monitor = fleet, name, fleet.program, None
        self.command, self.log = [fleet.program, *command], fleet.directory / f"{name}.log"
        self.environment = clean_environment(BERTH_API_KEY=KEY, BERTH_DATABASE=fleet.database, **variables)

    def launch(self):
        with self.log.open("a") as log:
            self.monitor = self._spawn(self.command, stdout=log, stderr=log, env=self.environment)
        return self

    def wait_until_ready(self):
        wait_until(lambda: not self.is_running or is_ready(self.health), timeout=300)
        assert self.is_running, self.log.read_text()[-6000:]
        return self

    def start(self):
        return self.launch().wait_until_ready()

    @property
    def is_running(self):
        return self.monitor.poll() is None

    def stop(self):
        """SIGTERM, which it must end well on. A worker hands its sandboxes over first."""
        self.monitor.send_signal(signal.SIGTERM)
        self.wait_for_exit()

    def wait_for_exit(self):
        assert self.monitor.wait(timeout=120) == 0, self.log.read_text()[-6000:]


class ApiPod(Role):
    _spawn = subprocess.Popen

    def __init__(self, fleet, name, options, variables):
        listen = f"127.0.0.1:{free_port()}"
        super().__init__(fleet, name, ["api", "--listen", listen, "--cluster-tls", fleet.api_tls, *options], variables)
        self.api = self.health = Api(f"http://{listen}", KEY)

    def kill(self):
        self.monitor.kill()
        self.monitor.wait()


class Worker(Role):
    def __init__(self, fleet, name, options, variables):
        self.machine, self.data_dir = Machine(name, next(MACHINE_NUMBERS)), fleet.new_data_dir()
        address = self.machine.address
        settings = {
            "BERTH_DATA_DIR": self.data_dir,
            "BERTH_NAME": name,
            "BERTH_LISTEN": f"{address}:{WORKER_PORT}",
            "BERTH_ADVERTISE": f"{address}:{WORKER_PORT}",
            "BERTH_HEALTH_LISTEN": f"{address}:{HEALTH_PORT}",
            "BERTH_LEASE": f"{LEASE_SECONDS}s",
            "BERTH_CLUSTER_TLS": fleet.worker_tls,
            "BERTH_SECRETS_KEY": fleet.secrets_key,
            "BERTH_S3_URL": fleet.bucket,
            "BERTH_S3_REGION": fleet.minio.REGION,
            "BERTH_S3_CA": fleet.minio.ca,
            **fleet.minio.credentials,
        }
        super().__init__(fleet, name, ["worker", *options], settings | variables)
        self.api, self.health = WorkerApi(address, fleet.api_tls), Api(f"http://{address}:{HEALTH_PORT}", KEY)

    def _spawn(self, command, **options):
        return (self.machine if self.machine.is_up else self.machine.boot()).spawn(command, **options)

    @property
    def id(self):
        sql = "SELECT id FROM workers WHERE name = :'name' ORDER BY lease_until DESC"
        return self.fleet.query(sql, name=self.name)[0][0]

    def machines(self):
        """The names of its VMs, warm ones included."""
        return {path.name for path in (self.data_dir / "state/machines").iterdir()}

    def kill(self):
        """Its machine is lost, with every VM. `start` boots it again, on the same disk."""
        self.machine.power_off()

    def partitioned(self):
        return self.machine.partitioned()

    def wait_until_lapsed(self):
        sql = "SELECT id FROM workers WHERE name = :'name' AND lease_until >= now_ms()"
        wait_until(lambda: not self.fleet.query(sql, name=self.name))

    def vm_states(self):
        return self.machine.states_of("qemu")


class Fleet:
    """Has a database and a bucket of its own."""

    def __init__(self, directory, program, new_data_dir, postgres, minio, authority):
        self.directory, self.program, self.new_data_dir = directory, program, new_data_dir
        self.postgres, self.database = postgres, postgres.new_database()
        self.minio, self.bucket = minio, minio.new_bucket()
        self.worker_tls = write_cluster_tls(authority, "berth-worker", directory / "worker-tls")
        self.api_tls = write_cluster_tls(authority, "berth-api", directory / "api-tls")
        self.secrets_key = directory / "secrets.key"
        self.secrets_key.touch(0o600)
        self.secrets_key.write_text(os.urandom(32).hex())
        self.workers, self.apis = [], []

    def launch_worker(self, *options, variables=None):
        self.workers.append(Worker(self, f"worker-{len(self.workers)}", options, variables or {}))
        return self.workers[-1].launch()

    def launch_api(self, *options, variables=None):
        self.apis.append(ApiPod(self, f"api-{len(self.apis)}", options, variables or {}))
        return self.apis[-1].launch()

    def add_worker(self, *options, **settings):
        return self.launch_worker(*options, **settings).wait_until_ready()

    def add_api(self, *options, **settings):
        return self.launch_api(*options, **settings).wait_until_ready()

    @property
    def api(self):
        """The first API pod's, or without one the first worker's."""
        return (self.apis or self.workers)[0].api

    def query(self, sql, **values):
        return query(self.database, sql, **values)

    def worker_of(self, sandbox):
        """None if no worker has it."""
        sql = "SELECT w.name FROM sandboxes s JOIN workers w ON w.id = s.worker WHERE s.id = :'id'"
        rows = self.query(sql, id=sandbox.id)
        return next((worker for worker in self.workers if (worker.name,) in rows), None)

    def machine_of(self, sandbox):
        return self.query("SELECT machine FROM sandboxes WHERE id = :'id'", id=sandbox.id)[0][0]

    def create_on(self, worker, **fields):
        """Later requests go through the first API pod."""
        return Sandbox(self.api, worker.api.create(**fields).id)

    def wait_for_room(self, count):
        """Workers say how much they have a moment after it changes."""
        wait_until(lambda: self.query("SELECT SUM(room) FROM workers WHERE lease_until >= now_ms()") == [(str(count),)])

    def logs(self):
        return "".join(f"--- {role.name}\n{role.log.read_text()[-6000:]}" for role in self.apis + self.workers)

    def revive(self):
        for role in [role.launch() for role in self.workers + self.apis if not role.is_running]:
            role.wait_until_ready()
        wait_until(lambda: all(is_ready(role.health) for role in self.workers + self.apis))

    def restore(self):
        self.revive()
        for sandbox_id in self.api.sandbox_ids():
            Sandbox(self.api, sandbox_id).delete()

    def remove(self):
        for role in self.apis + self.workers:
            role.kill()
        for worker in self.workers:
            shutil.rmtree(worker.data_dir)
        for role in self.apis + self.workers:
            assert not SANITIZER_REPORT.search(log := role.log.read_text()), log[-6000:]
