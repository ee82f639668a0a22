"""One `helm install` on a real cluster of two nodes, with real VMs in pods."""

import os
import signal
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import e2b
import pytest

from cluster.checks import Counter, Guard, assert_retryable, wait_until_reported_lost
from cluster.kubernetes import is_true
from cluster.machines import HUB, SUBNET
from cluster.release import NAMESPACE, PORT, REPOSITORY, RESOURCES, TAG, WARM, resource, slowly
from support.api import Sandbox
from support.counter import wait_for_state
from support.e2b import is_client_setting
from support.egress import egress_log
from support.network import CDN
from support.policies import policy
from support.server import wait_until

CONTROLLER = f"system:serviceaccount:{NAMESPACE}:berth-controller"

pytestmark = pytest.mark.timeout(600)


def e2b_pointed_at(api):
    kept = {name: value for name, value in os.environ.items() if not is_client_setting(name)}
    ours = {"E2B_API_URL": api.url, "E2B_SANDBOX_URL": api.url, "E2B_API_KEY": api.key}
    return mock.patch.dict(os.environ, kept | ours, clear=True)


def scale(berth, replicas):
    berth.kubernetes.kubectl("scale", "warmpool/base", f"--replicas={replicas}")
    berth.wait_until_steady()


def test_e2bs_sdk_gets_a_sandbox_from_the_pool_which_refills(berth):
    warm = berth.machines_on(berth.pool_node)
    assert len(warm) == WARM
    with e2b_pointed_at(berth.api):
        sandbox = e2b.Sandbox.create()
        machine = berth.machine_of(Sandbox(berth.api, f"sbx_{sandbox.sandbox_id}"))
        assert machine in warm
        sandbox.files.write("greeting", "hello from a pod")
        assert sandbox.commands.run("cat greeting").stdout == "hello from a pod"
        wait_until(lambda: len(berth.machines_on(berth.pool_node) - {machine}) == WARM)
        berth.wait_until_steady()
        assert sandbox.kill()


def test_twenty_creates_at_once_get_twenty_sandboxes_and_ask_kubernetes_nothing(berth, kubernetes):
    apis = [berth.api_of(pod) for pod in berth.pods("api")]
    assert len(apis) == 2
    earlier = len(kubernetes.control_plane.audit())
    with ThreadPoolExecutor(20) as pool:
        sandboxes = [*pool.map(lambda api: api.create(), apis * 10)]
        asked = kubernetes.control_plane.audit()[earlier:]
        [*pool.map(lambda sandbox: sandbox.write("owner", sandbox.id.encode(), append="true"), sandboxes)]
    assert len({sandbox.id for sandbox in sandboxes}) == len({berth.machine_of(each) for each in sandboxes}) == 20
    for sandbox in sandboxes:
        assert Sandbox(berth.api, sandbox.id).read("owner") == sandbox.id.encode()

    # The controller goes on leading, and saying how full the pool is.
    assert earlier > 0 and {event["user"]["username"] for event in asked} <= {CONTROLLER}
    changed = {event["objectRef"]["resource"] for event in asked if event["verb"] not in ("get", "list", "watch")}
    assert changed <= {"leases", "warmpools"}


def test_a_policy_and_its_secret_hold_and_the_cluster_is_out_of_reach(berth, kubernetes, hosts, postgres, minio):
    guard = Guard(berth.api, hosts)
    guard.assert_holds(berth.api.create(network_policy=guard.policy))

    ports = {"api": PORT, "worker": 8443, "controller": 8081}
    targets = [
        *((pod.address, port) for component, port in ports.items() for pod in berth.pods(component)),
        *((node.address, 10250) for node in kubernetes.nodes),
        (urllib.parse.urlsplit(berth.api.url).hostname, PORT),
        (kubernetes.list("namespaces/default/services")[0]["spec"]["clusterIP"], 443),
        (kubernetes.control_plane.address, 6443),
        (HUB, postgres.port),
        (HUB, minio.port),
    ]
    sandbox = berth.api.create(network_policy=policy(SUBNET, default="allow"))
    urls = [f"http://{address}:{port}/healthz" for address, port in [*targets, (CDN, 80)]]
    statuses = sandbox.run("curl", "-s", "-w", "%{stderr}%{http_code} ", *urls).stderr.decode().split()
    assert set(statuses[:-1]) <= {"403", "000"} and statuses[-1] == "404"  # the test hosts have no such site

    def verdicts():
        entries = [entry for entry in egress_log(sandbox) if entry.get("address") not in (None, CDN)]
        return {(entry["address"], entry["port"], entry["rule"]) for entry in entries}

    slowly(lambda: len(verdicts()) >= len(targets))
    assert verdicts() == {(*target, "platform.denied_range") for target in targets}


def test_kubectl_shows_and_scales_a_pool_and_the_api_cannot(berth, kubernetes):
    def shown():
        heading, row = (line.split() for line in kubernetes.kubectl("get", "warmpool").splitlines())
        return [int(row[heading.index(column)]) for column in ("READY", "WANTED", "WORKERS")]

    slowly(lambda: shown() == [WARM, WARM, 1])
    berth.api.request("PUT", "/v1/pools/base", {"replicas": 1}).refusal(409, "WarmPool")
    berth.api.request("DELETE", "/v1/pools/base").refusal(409, "WarmPool")
    scale(berth, WARM + 1)
    slowly(lambda: shown() == [WARM + 1, WARM + 1, 2])

    counter = Counter(berth.create_on_pool_node())
    scale(berth, 0)
    slowly(lambda: shown() == [0, 0, 0])
    counter.assert_goes_on()
    assert berth.worker_of(counter.sandbox).node == berth.other_node.name
    scale(berth, WARM)


def test_a_template_resource_is_built_and_belongs_to_kubernetes(berth, kubernetes):
    kubernetes.apply(resource("Template", "marked", dockerfile="FROM base\nUSER root\nRUN echo built > /marked\n"))
    slowly(lambda: is_true(kubernetes.get(f"{RESOURCES}/templates/marked"), "Ready"))
    assert berth.api.create(template="marked").read("/marked") == b"built\n"
    berth.api.request("DELETE", "/v1/templates/marked").refusal(409, "Template")
    kubernetes.kubectl("delete", "template/marked")
    slowly(lambda: berth.api.request("GET", "/v1/templates/marked").status == 404)


def test_a_stream_goes_on_at_another_api_pod_when_its_own_is_lost(berth, kubernetes):
    lost, other = berth.pods("api")
    counter = Counter(sandbox := berth.api_of(lost).create())
    with sandbox.api.attach(counter.command) as frames:
        last = next(frame for frame in frames if frame["type"] == "stdout")
        kubernetes.node(lost.node).kill_container(lost.container)

    sandbox.api = berth.api_of(other)
    with counter.followed(after=last):
        counter.assert_goes_on()
        assert sandbox.api.create().sh("echo served") == "served"
    slowly(lambda: sum(pod.restarts for pod in berth.pods("api")) == lost.restarts + other.restarts + 1)


def test_another_controller_leads_when_the_leader_hangs(berth, kubernetes):
    [leader] = [pod for pod in berth.pods("controller") if pod.name == berth.leader()]
    node = kubernetes.node(leader.node)
    node.kill_container(leader.container, signal.SIGSTOP)
    try:
        assert berth.api.create().sh("echo served") == "served"
        slowly(lambda: berth.leader() not in (leader.name, None, ""))
        successor = berth.leader()
        kubernetes.kubectl("scale", "warmpool/base", f"--replicas={WARM - 1}")
        slowly(lambda: berth.api.call("GET", "/v1/pools/base")["replicas"] == WARM - 1)
    finally:
        node.kill_container(leader.container, signal.SIGCONT)
    scale(berth, WARM)
    assert berth.leader() == successor


def test_sandboxes_are_served_and_made_while_the_kubernetes_api_is_down(berth, kubernetes):
    counter, before = Counter(berth.api.create()), {pod.name: pod.restarts for pod in berth.pods("worker")}
    with kubernetes.control_plane.without_api():
        assert berth.api.create().sh("echo served") == "served"
        counter.sandbox.act("suspend")
        counter.assert_goes_on()
        slowly(lambda: berth.api.call("GET", "/v1/pools/base")["ready"] == WARM)
    scale(berth, WARM - 1)
    scale(berth, WARM)
    counter.assert_goes_on()
    assert {pod.name: pod.restarts for pod in berth.pods("worker")} == before


def outside(berth, node):
    """An API pod on the other node. The Service would send to both until Kubernetes gives the node up."""
    return berth.api_of(next(pod for pod in berth.pods("api") if pod.node != node.name))


def test_a_partition_pauses_a_nodes_vms_and_fences_those_that_start_elsewhere(berth, witness):
    node = berth.pool_node
    moved, left = (Sandbox(outside(berth, node), berth.create_on_pool_node().id) for _ in range(2))
    counters, calls = [Counter(moved), Counter(left)], witness(moved)
    moved.act("checkpoint")
    machine = berth.machine_of(moved)

    with node.partitioned():
        assert_retryable_or_failed(moved.post("files:stat", path="."))
        wait_until_reported_lost(moved)
        assert set(node.states_of("qemu")) == {"T"} and not calls.open_calls()
        moved.act("start")
        counters[0].assert_is_the_same_process()
        moved.write("file", b"new")

    wait_for_state(left, "running")
    counters[1].assert_goes_on()
    wait_until(lambda: machine not in berth.machines_on(node))
    assert moved.read("file") == b"new" and calls.call().source == berth.worker_of(moved).address
    assert berth.worker_of(moved).node == berth.other_node.name and berth.worker_of(left).node == node.name
    calls.assert_one_at_a_time()


def assert_retryable_or_failed(response):
    """Which it is depends on whether the request outwaits the lease."""
    response.refusal(409, state="failed") if response.status == 409 else assert_retryable(response)


def test_a_lost_nodes_sandboxes_fail_and_start_from_their_last_snapshots(berth):
    node = berth.pool_node
    counter = Counter(sandbox := berth.create_on_pool_node())
    sandbox.write("file", b"kept")
    sandbox.act("checkpoint")
    sandbox.write("file", b"lost")
    node.power_off()

    slowly(lambda: set(berth.served_by()) == {berth.other_node.name})
    wait_until_reported_lost(sandbox)
    sandbox.act("start")
    counter.assert_is_the_same_process()
    assert sandbox.read("file") == b"kept" and berth.worker_of(sandbox).node == berth.other_node.name
    assert berth.api.create().sh("echo served") == "served"


def test_a_process_survives_the_drain_of_its_node_with_its_stream_and_its_policy(berth, kubernetes, hosts):
    node, guard = berth.pool_node, Guard(berth.api, hosts)
    sandbox = Sandbox(outside(berth, node), berth.create_on_pool_node(network_policy=guard.policy).id)
    counter = Counter(sandbox)
    try:
        with counter.followed():
            kubernetes.kubectl("drain", node.name, "--delete-emptydir-data", "--timeout=240s")
            assert not node.states_of("qemu")
            counter.assert_goes_on()
        assert berth.worker_of(sandbox).node == berth.other_node.name
        guard.assert_holds(sandbox)
    finally:
        kubernetes.kubectl("uncordon", node.name)


def test_a_rolling_upgrade_replaces_every_pod_and_loses_nothing(berth, kubernetes):
    counter, before = Counter(berth.create_on_pool_node()), {pod.name for pod in berth.pods()}
    for node in kubernetes.nodes:
        node.ctr("images", "tag", f"{REPOSITORY}:{TAG}", f"{REPOSITORY}:next")
    berth.values["image"]["tag"] = "next"
    berth.helm("upgrade")

    def is_replaced():
        assert counter.sandbox.get()["state"] != "failed"
        return not before & {pod.name for pod in berth.pods()}

    slowly(is_replaced)
    berth.wait_until_steady()
    counter.assert_goes_on()
    assert {pod.image for pod in berth.pods()} == {f"{REPOSITORY}:next"}
