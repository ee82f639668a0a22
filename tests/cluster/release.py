"""Berth as `helm install` leaves it in the test cluster.

The WarmPool's workers have one node, and the general worker the other. So a test knows where a sandbox starts, and
where it can go.
"""

import base64
import json
import time
from pathlib import Path

from cluster.fleet import is_ready
from cluster.kubernetes import is_true
from cluster.machines import SUBNET
from cluster.services import query
from support.api import Api, Sandbox
from support.network import DNS, OPEN_RANGE
from support.server import wait_until

CHART = Path(__file__).parents[2] / "deploy/helm/berth"
NAMESPACE, REPOSITORY, TAG = "berth", "localhost/berth", "test"
PORT, LEASE_SECONDS, WARM = 8080, 10, 4
RESOURCES = "/apis/berth.dev/v1alpha1/namespaces/default"


def slowly(condition):
    """As wait_until, for a condition that costs the cluster some work."""
    return wait_until(lambda: condition() or time.sleep(0.25), timeout=180)


def on(node):
    return {"kubernetes.io/hostname": node.name}


def resource(kind, name, **spec):
    return {"apiVersion": "berth.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


class Pod:
    def __init__(self, described):
        metadata, status = described["metadata"], described["status"]
        self.name, self.node, self.address = metadata["name"], described["spec"].get("nodeName"), status.get("podIP")
        self.is_ready = is_true(described, "Ready") and "deletionTimestamp" not in metadata
        [container] = status.get("containerStatuses") or [{}]
        self.restarts, self.container = container.get("restartCount"), container.get("containerID")
        self.image = described["spec"]["containers"][0]["image"]

    def __repr__(self):
        return f"<{self.name} on {self.node}>"


class Release:
    def __init__(self, kubernetes, postgres, minio, hosts):
        self.kubernetes, self.database, self.api = kubernetes, postgres.new_database(), None
        self.pool_node = self.other_node = None
        self.values = {
            "image": {"repository": REPOSITORY, "tag": TAG},
            "requireKvm": False,
            "database": {"url": self.database},
            "s3": {
                "url": minio.new_bucket(),
                "accessKeyId": minio.access_key,
                "secretAccessKey": minio.secret_key,
                "ca": minio.ca.read_text(),
            },
            # Documentation ranges are closed anyway. Opened, the cluster's is like one with public addresses.
            "egress": {
                "allowRanges": [OPEN_RANGE, SUBNET],
                "clusterRanges": [SUBNET],
                "dns": [DNS],
                "upstreamCa": hosts.authority.certificate.read_text(),
            },
            "workers": {
                "replicas": 1,
                "lease": f"{LEASE_SECONDS}s",
                "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
            },
            "controller": {"lease": f"{LEASE_SECONDS}s"},
        }

    def helm(self, verb, *options):
        words = [verb, "berth", CHART, f"--namespace={NAMESPACE}", "--values=-", *options]
        self.kubernetes.helm(*words, input=json.dumps(self.values))

    def install(self):
        self.helm("install", "--create-namespace")
        key = self.kubernetes.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/berth-keys")["data"]["api-key"]
        service = self.kubernetes.get(f"/api/v1/namespaces/{NAMESPACE}/services/berth")
        self.api = Api(f"http://{service['spec']['clusterIP']}:{PORT}", base64.b64decode(key).decode())

        [general] = wait_until(lambda: [pod.node for pod in self.pods("worker") if pod.node])
        self.other_node = self.kubernetes.node(general)
        self.pool_node = self.kubernetes.other_than(self.other_node)
        self.kubernetes.enter_through(self.other_node)
        size = {"replicas": WARM, "warmPerWorker": WARM, "sandboxesPerWorker": WARM + 2}
        self.kubernetes.apply(resource("WarmPool", "base", template="base", nodeSelector=on(self.pool_node), **size))
        self.wait_until_steady()

    def pods(self, component=None):
        selector = {"labelSelector": f"app.kubernetes.io/component={component}"} if component else {}
        return [Pod(each) for each in self.kubernetes.list(f"namespaces/{NAMESPACE}/pods", **selector)]

    def api_of(self, pod):
        return Api(f"http://{pod.address}:{PORT}", self.api.key)

    def query(self, sql, **values):
        return query(self.database, sql, **values)

    def worker_of(self, sandbox):
        sql = "SELECT w.name FROM sandboxes s JOIN workers w ON w.id = s.worker WHERE s.id = :'id'"
        [(name,)] = self.query(sql, id=sandbox.id)
        return next(pod for pod in self.pods("worker") if pod.name == name)

    def machine_of(self, sandbox):
        return self.query("SELECT machine FROM sandboxes WHERE id = :'id'", id=sandbox.id)[0][0]

    def machines_on(self, node):
        return {path.name for path in node.directory.glob("lib/kubelet/pods/*/volumes/*/data/state/machines/*")}

    def create_on_pool_node(self, **fields):
        self.wait_until_steady()
        sandbox = self.api.create(**fields)
        assert self.worker_of(sandbox).node == self.pool_node.name
        return sandbox

    def pool(self):
        return self.kubernetes.get(f"{RESOURCES}/warmpools/base")

    def leader(self):
        """Its name."""
        [lease] = self.kubernetes.get(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases")["items"]
        return lease["spec"].get("holderIdentity")

    def served_by(self):
        """The nodes that the Service sends to."""
        slices = self.kubernetes.get(f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices")["items"]
        endpoints = [endpoint for each in slices for endpoint in each["endpoints"] or []]
        return [endpoint["nodeName"] for endpoint in endpoints if endpoint["conditions"]["ready"]]

    def _pool_is_full(self):
        pool = self.pool()
        status, wanted = pool.get("status", {}), pool["spec"]["replicas"]
        is_current = status.get("observedGeneration") == pool["metadata"]["generation"] and is_true(pool, "Ready")
        return is_current and status["readyReplicas"] == wanted == self.api.call("GET", "/v1/pools/base")["ready"]

    def _pods_are_ready(self):
        deployments = self.kubernetes.get(f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments")["items"]
        for each in deployments:
            status = each["status"]
            if (status.get("observedGeneration"), status.get("updatedReplicas", 0)) != (
                each["metadata"]["generation"],
                each["spec"]["replicas"],
            ):
                return False
        pods = self.pods()
        return len(pods) == sum(each["spec"]["replicas"] for each in deployments) and all(pod.is_ready for pod in pods)

    def wait_until_steady(self):
        slowly(lambda: self._pods_are_ready() and is_ready(self.api) and self._pool_is_full())

    def restore(self):
        self.kubernetes.start()
        self.kubernetes.enter_through(self.other_node)
        slowly(lambda: self._pods_are_ready() and is_ready(self.api))
        for sandbox_id in self.api.sandbox_ids():
            Sandbox(self.api, sandbox_id).delete()
        self.wait_until_steady()

    def logs(self):
        files = sorted(self.kubernetes.directory.glob(f"node-*/log/pods/{NAMESPACE}_*/*/*.log"))
        table = self.kubernetes.kubectl("get", "pods,warmpools", "--all-namespaces", "--output=wide")
        ends = [f"--- {file.parts[-3]}\n{file.read_text()[-4000:]}" for file in files if file.stat().st_size]
        return table + "".join(ends)
