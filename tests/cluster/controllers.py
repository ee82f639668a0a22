"""`berth controller` as the chart runs it, with the chart's rights, against an API server that has no nodes."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

from cluster.fleet import Role
from cluster.kubernetes import ControlPlane
from cluster.machines import free_port, run
from cluster.services import BIN
from support.api import Api
from support.server import SANITIZER_REPORT, wait_until

CHART = Path(__file__).parents[2] / "deploy/helm/berth"
HOME = "sandboxes"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{HOME}/deployments"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{HOME}/leases/berth-controller"
ACCOUNT = f"system:serviceaccount:{HOME}:berth-controller"
REQUIRED_VALUES = {"database": {"existingSecret": "db"}, "s3": {"url": "https://s3.test/b", "existingSecret": "s3"}}


class Resource:
    def __init__(self, release, path):
        self.api, self.path = release.api, path

    def get(self):
        """None if it is not there."""
        response = self.api.request("GET", self.path)
        assert response.status in (200, 404), response.body
        return response.json() if response.status == 200 else None

    def patch(self, part="", **changes):
        return self.api.call("PATCH", self.path + part, changes, {"Content-Type": "application/merge-patch+json"})

    def delete(self):
        self.api.call("DELETE", self.path)

    def wait_for(self, reason, **fields):
        """Gives its status, with the condition's members, once that is about the present spec and says this."""
        seen = {}

        def matches():
            resource = self.get()
            seen.update(status := resource.get("status", {}), **status.get("conditions", [{}])[0])
            wanted = {"reason": reason, "observedGeneration": resource["metadata"]["generation"], **fields}
            return wanted.items() <= seen.items()

        try:
            wait_until(matches)
        except AssertionError as error:
            raise AssertionError(f"{self.path} is not {reason} with {fields}: {seen}") from error
        return seen


class Release:
    """The chart, installed where no pod will ever run."""

    def __init__(self, directory):
        directory.mkdir()
        self.directory, self.control_plane = directory, ControlPlane(directory, number=9)
        self.environment = {"HOME": str(directory), "KUBECONFIG": str(self.control_plane.kubeconfig)}

    def install(self, values, namespaces):
        self.control_plane.start_api()
        wait_until(self.control_plane.is_ready)
        self.api, self.namespaces = self.control_plane.api, namespaces
        for name in {HOME, *namespaces} - {"default"}:
            self.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        words = ["install", "berth", CHART, "--namespace", HOME, "--values", "-"]
        run(BIN / "helm", *words, env=self.environment, input=json.dumps(REQUIRED_VALUES | values))
        return self

    def kubectl(self, *words):
        return run(BIN / "kubectl", *words, env=self.environment)

    def new_token(self):
        path = f"/api/v1/namespaces/{HOME}/serviceaccounts/berth-controller/token"
        return self.api.call("POST", path, {"spec": {}})["status"]["token"]

    def controller_variables(self):
        """Those that the chart gives it as plain values."""
        container = self.api.call("GET", f"{DEPLOYMENTS}/berth-controller")["spec"]["template"]["spec"]["containers"][0]
        return {each["name"]: each["value"] for each in container["env"] if "value" in each}

    def submit(self, kind, name, namespace="default", **spec):
        body = {"apiVersion": "berth.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        return self.api.request("POST", f"/apis/berth.dev/v1alpha1/namespaces/{namespace}/{kind.lower()}s", body)

    def create(self, kind, name, namespace="default", **spec):
        assert (response := self.submit(kind, name, namespace, **spec)).status == 201, response.body
        return Resource(self, f"/apis/berth.dev/v1alpha1/namespaces/{namespace}/{kind.lower()}s/{name}")

    def create_secret(self, name, namespace, **texts):
        path = f"/api/v1/namespaces/{namespace}/secrets"
        self.api.call("POST", path, {"metadata": {"name": name}, "stringData": texts})
        return Resource(self, f"{path}/{name}")

    def pool_deployments(self):
        return self.api.call("GET", f"{DEPLOYMENTS}?labelSelector=berth.dev/pool-of")["items"]

    def deployment_of(self, pool):
        return Resource(self, f"{DEPLOYMENTS}/{wait_until(lambda: pool.get().get('status', {}).get('deployment'))}")

    @property
    def leader(self):
        return (Resource(self, LEASE).get() or {}).get("spec", {}).get("holderIdentity")

    def requests(self):
        """The controller's so far."""
        events = self.control_plane.audit()
        return [e for e in events if e["user"].get("username") == ACCOUNT and e["stage"] == "RequestReceived"]

    def clear(self):
        for namespace in self.namespaces:
            self.api.call("DELETE", f"/api/v1/namespaces/{namespace}/secrets")
            for plural in ("templates", "warmpools"):
                self.api.call("DELETE", f"/apis/berth.dev/v1alpha1/namespaces/{namespace}/{plural}")
        self.api.call("DELETE", f"{DEPLOYMENTS}?labelSelector=berth.dev/pool-of")


class Wire:
    """Carries one controller's connections to the API server, so that it alone can be cut off."""

    def __init__(self, address):
        self.address, self.is_cut, self.sockets = address, False, []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://localhost:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError), self.listener:
            while near := self.listener.accept()[0]:
                self.sockets += [near, far := socket.create_connection(self.address)]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and not self.is_cut:
                target.sendall(data)
        self._end(source, target)

    def _end(self, *ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def cut(self):
        self.is_cut = True
        self._end(*self.sockets)
        yield
        self.is_cut = False

    def close(self):
        self._end(self.listener, *self.sockets)
        for each in self.sockets:
            each.close()


class Controller(Role):
    _spawn = subprocess.Popen

    def __init__(self, fleet, release, name, variables):
        self.account, self.wire = fleet.directory / name, Wire((release.control_plane.address, 6443))
        self.account.mkdir()
        shutil.copy(release.control_plane.ca, self.account / "ca.crt")
        (self.account / "namespace").write_text(HOME)
        self.set_token(release.new_token())
        listen = f"127.0.0.1:{free_port()}"
        own = {
            "BERTH_NAME": name,
            "BERTH_KUBERNETES": self.wire.url,
            "BERTH_SERVICE_ACCOUNT": self.account,
            "BERTH_CLUSTER_TLS": fleet.api_tls,
            "BERTH_HEALTH_LISTEN": listen,
        }
        super().__init__(fleet, name, ["controller"], release.controller_variables() | own | variables)
        self.health = Api(f"http://{listen}", "")

    def set_token(self, token):
        (self.account / "next").write_text(token)
        os.replace(self.account / "next", self.account / "token")

    def wait_for_log(self, pattern, count=1):
        wait_until(lambda: len(re.findall(pattern, self.log.read_text())) >= count or not self.is_running)
        assert self.is_running, self.log.read_text()

    @contextlib.contextmanager
    def frozen(self):
        self.monitor.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.monitor.send_signal(signal.SIGCONT)

    def remove(self):
        """By SIGTERM, so that a leak is found."""
        try:
            if self.is_running:
                self.stop()
        finally:
            self.monitor.kill()
            self.wire.close()
            print(f"--- {self.name}\n{(log := self.log.read_text())[-6000:]}")
        assert not SANITIZER_REPORT.search(log)
