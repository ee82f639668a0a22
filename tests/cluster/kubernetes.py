"""A real Kubernetes: a machine for the control plane, and two nodes with a kubelet, containerd and kube-proxy each.

Pods have addresses in 192.0.2.64/26 and 192.0.2.128/26, and Services in 192.0.2.192/26. The tests reach them all.
There is no cluster DNS, and nothing enforces a NetworkPolicy.
"""

import contextlib
import hashlib
import io
import json
import os
import shlex
import signal
import ssl
import subprocess
import tarfile
import urllib.parse
import uuid
from concurrent.futures import ThreadPoolExecutor

from cluster.fleet import is_ready
from cluster.machines import CGROUPS, Machine, run
from cluster.services import BIN, PROGRAMS
from support.api import Api
from support.authority import openssl
from support.network import ip
from support.server import wait_until

SERVICES = "192.0.2.192/26"
DEBIAN = PROGRAMS / "debian/usr"
PATH = f"{DEBIAN}/bin:{DEBIAN}/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
PAUSE_IMAGE = "localhost/pause:test"
PAUSE = "#include <signal.h>\n#include <unistd.h>\nint main(void) { signal(SIGTERM, _exit); for (;;) pause(); }"
NODE_LOST_AFTER_SECONDS = 12
CONTROLLERS = (
    "clusterrole-aggregation daemonset deployment disruption endpointslice garbagecollector namespace nodelifecycle "
    "replicaset root-ca-cert-publisher serviceaccount statefulset"
)

# The kubelet insists on three settings that belong to the whole kernel. It is shown files that have them already.
NODE_MOUNTS = """
mount --bind "$root/lib" /var/lib
mount --bind "$root/log" /var/log
mount -t tmpfs -o mode=755 tmpfs /run

mkdir -p /run/dev && mount -t tmpfs -o mode=755 tmpfs /run/dev && mkdir /run/dev/{net,pts,shm}
cp -a /dev/{fd,full,null,random,stderr,stdin,stdout,tty,urandom,zero} /run/dev
cp -a /dev/net/tun /run/dev/net
ln -s null /run/dev/kmsg && ln -s pts/ptmx /run/dev/ptmx
mount -t devpts -o newinstance,ptmxmode=666 devpts /run/dev/pts
umount --lazy /dev && mount --move /run/dev /dev

echo 1 >/proc/sys/net/ipv4/ip_forward
for global in /proc/sys/*; do [[ $global == */net ]] || mount --bind -o ro $global $global; done
mount -o remount,bind,ro /sys
pretend() { echo "$2" >"/run/${1##*/}" && mount --bind "/run/${1##*/}" "/proc/sys/$1"; }
pretend vm/overcommit_memory 1 && pretend kernel/panic 10 && pretend kernel/panic_on_oops 1
mount --make-rshared /
"""

CONTAINERD = """version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{networks}" }}
"""

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
    "failCgroupV1": False,
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "maxOpenFiles": 4096,
    "nodeLeaseDurationSeconds": NODE_LOST_AFTER_SECONDS // 2,
    "nodeStatusUpdateFrequency": "2s",
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}

# Kubernetes' own parts all use the administrator's token, so what is left is what pods ask.
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata"}],
}


def flags(**values):
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def tar_of(files):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


def write_pause_image(path):
    """What holds a pod's namespaces, as `docker save` would write it."""
    run("musl-gcc", "-static", "-x", "c", "-", "-o", path, input=PAUSE)
    layer = tar_of({"pause": path.read_bytes()})
    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    config = {"architecture": "amd64", "os": "linux", "config": {"Entrypoint": ["/pause"]}, "rootfs": layers}
    manifest = [{"Config": "config.json", "RepoTags": [PAUSE_IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    path.write_bytes(tar_of({"layer.tar": layer, **documents}))


def is_true(resource, condition):
    conditions = resource.get("status", {}).get("conditions", [])
    return any(each["type"] == condition and each["status"] == "True" for each in conditions)


def takes_pods(node):
    return is_true(node, "Ready") and not node["spec"].get("taints")


class Host(Machine):
    def __init__(self, name, number, directory):
        super().__init__(name, number)
        self.directory, self.kubeconfig = directory / name, directory / "kubeconfig"
        self.directory.mkdir()

    def daemon(self, program, *arguments):
        with (self.directory / f"{program.name}.log").open("a") as log:
            return self.spawn(
                [program, *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={"PATH": PATH}
            )

    def file(self, name, text):
        (path := self.directory / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path


class ControlPlane(Host):
    def __init__(self, directory, number=2):
        super().__init__("control-plane", number, directory)
        self.url, self.token = f"https://{self.address}:6443", uuid.uuid4().hex
        self.ca = self.directory / "apiserver.crt"  # it makes this itself, with its issuer at the end
        config = {
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.ca)}}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(
            json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "test"} | config)
        )

    def start_api(self):
        self.boot()
        self.file("accounts.key", openssl("genrsa").decode())
        self.daemon(BIN / "etcd", *flags(data_dir=self.directory / "etcd", unsafe_no_fsync="true"))
        self._start_server()

    def _start_server(self):
        etcd, key = "http://127.0.0.1:2379", self.directory / "accounts.key"
        options = flags(
            advertise_address=self.address,
            allow_privileged="true",
            audit_log_path=self.directory / "audit.log",
            audit_policy_file=self.file("audit.json", json.dumps(AUDIT_POLICY)),
            authorization_mode="RBAC",
            cert_dir=self.directory,
            enable_priority_and_fairness="false",
            etcd_servers=etcd,
            kubelet_preferred_address_types="InternalIP",
            service_account_issuer=self.url,
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_cluster_ip_range=SERVICES,
            token_auth_file=self.file("tokens", f"{self.token},admin,admin,system:masters\n"),
        )
        self.server = self.daemon(BIN / "kube-apiserver", *options)

    @contextlib.contextmanager
    def without_api(self):
        self.server.kill()
        self.server.wait()
        try:
            yield
        finally:
            self._start_server()
            wait_until(self.is_ready)

    @property
    def api(self):
        return Api(self.url, self.token, ssl.create_default_context(cafile=self.ca))

    def is_ready(self):
        return self.ca.exists() and is_ready(self.api)

    def audit(self):
        """An event for each stage of every request that a pod has made."""
        lines = (self.directory / "audit.log").read_text().split("\n")
        return [json.loads(line) for line in lines[:-1]]

    def start_controllers(self):
        common = flags(kubeconfig=self.kubeconfig, leader_elect="false", secure_port=0)
        options = flags(
            controllers=",".join(CONTROLLERS.split()),
            flex_volume_plugin_dir=self.directory / "volume-plugins",
            node_monitor_grace_period=f"{NODE_LOST_AFTER_SECONDS}s",
            node_monitor_period="1s",
            root_ca_file=self.ca,
        )
        self.daemon(BIN / "kube-controller-manager", *common, *options)
        self.daemon(BIN / "kube-scheduler", *common)


class Node(Host):
    def __init__(self, index, directory):
        super().__init__(f"node-{index}", 2 + index, directory)
        self.pods = f"192.0.2.{64 * index}/26"
        for name in ("lib", "log"):
            (self.directory / name).mkdir()

    def start_runtime(self, nodes):
        self.boot(f"root={shlex.quote(str(self.directory))}\n{NODE_MOUNTS}")
        for other in nodes:
            if other is not self:
                self.sh(f"ip route add {other.pods} via {other.address}")
        ip(f"route replace {self.pods} via {self.address}")

        addresses = {"type": "host-local", "subnet": self.pods, "routes": [{"dst": "0.0.0.0/0"}], "dataDir": "/run/cni"}
        network = {"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": addresses}
        networks = self.file("cni/pods.conf", json.dumps(network)).parent
        config = CONTAINERD.format(pause=PAUSE_IMAGE, plugins=DEBIAN / "lib/cni", networks=networks)
        self.daemon(DEBIAN / "bin/containerd", "--config", self.file("containerd.toml", config))

    def load(self, image):
        wait_until(lambda: os.path.exists(f"/proc/{self.pid}/root/run/containerd/containerd.sock"))
        self.ctr("images", "import", image)

    def ctr(self, *words):
        return self.run(DEBIAN / "bin/ctr", "--namespace=k8s.io", *words)

    def kill_container(self, container, number=signal.SIGKILL):
        self.ctr("tasks", "kill", f"--signal={number.name}", container.removeprefix("containerd://"))

    def check_containment(self):
        """A kubelet changes settings, and kills what it finds in its cgroups. It must find nothing of the host's."""
        writable = self.sh("find /proc/sys -path /proc/sys/net -prune -o -type f -writable -printf '%D\\n'").split()
        assert set(writable) == {str(os.stat(f"/proc/{self.pid}/root/run").st_dev)}, "only the stand-ins in /run"
        for controllers, cgroup in self.cgroups.items():
            assert cgroup.samefile(f"/proc/{self.pid}/root{CGROUPS}/{controllers.removeprefix('name=')}"), cgroup

    def join(self):
        self.check_containment()
        common = flags(kubeconfig=self.kubeconfig, hostname_override=self.name)
        config = self.file("kubelet.json", json.dumps(KUBELET))
        self.daemon(BIN / "kubelet", *common, *flags(config=config, node_ip=self.address))
        # With these at zero it leaves connection tracking, which belongs to the whole kernel, as it is.
        untouched = flags(
            conntrack_max_per_core=0, conntrack_tcp_timeout_close_wait=0, conntrack_tcp_timeout_established=0
        )
        options = flags(proxy_mode="nftables", masquerade_all="true", oom_score_adj=0, iptables_min_sync_period="0s")
        self.daemon(BIN / "kube-proxy", *common, *untouched, *options)


class Kubernetes:
    def __init__(self, directory):
        directory.mkdir(parents=True)
        self.directory, self.control_plane = directory, ControlPlane(directory)
        self.nodes = [Node(index, directory) for index in (1, 2)]
        self.environment = {"PATH": PATH, "HOME": str(directory), "KUBECONFIG": str(self.control_plane.kubeconfig)}

    def start(self):
        """Starts whichever machines are down, and waits until pods can run."""
        is_new, down = not self.control_plane.is_up, [node for node in self.nodes if not node.is_up]
        if is_new:
            self.control_plane.start_api()
        for node in down:
            node.start_runtime(self.nodes)
        if is_new:
            write_pause_image(self.directory / "pause.tar")
            self.load(self.directory / "pause.tar")
            wait_until(self.control_plane.is_ready)
            self.control_plane.start_controllers()
        for node in down:
            node.join()
        if is_new:
            self.enter_through(self.nodes[0])
        wait_until(lambda: sum(map(takes_pods, self.list("nodes"))) == len(self.nodes))
        return self

    def stop(self):
        for machine in (*self.nodes, self.control_plane):
            machine.power_off()

    def load(self, image):
        with ThreadPoolExecutor() as pool:
            [*pool.map(lambda node: node.load(image), self.nodes)]

    def enter_through(self, node):
        """The tests' new connections to Services go by this node's kube-proxy."""
        ip(f"route replace {SERVICES} via {node.address}")

    def node(self, name):
        return next(node for node in self.nodes if node.name == name)

    def other_than(self, node):
        return next(other for other in self.nodes if other is not node)

    def kubectl(self, *words, **options):
        return run(BIN / "kubectl", *words, env=self.environment, **options)

    def helm(self, *words, **options):
        return run(BIN / "helm", *words, env=self.environment, **options)

    def apply(self, *resources):
        self.kubectl("apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": resources}))

    def get(self, path, **query):
        """Straight from the API server, since starting kubectl for every poll would take the processor from the VMs."""
        return self.control_plane.api.call("GET", f"{path}?{urllib.parse.urlencode(query)}")

    def list(self, kind, **query):
        return self.get(f"/api/v1/{kind}", **query)["items"]
