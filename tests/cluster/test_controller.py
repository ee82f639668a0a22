"""The controller, on a real API server, etcd and PostgreSQL. No pod runs, so the tests say what pods would."""

import contextlib
import itertools
import subprocess

import pytest

from cluster.controllers import HOME, LEASE, Controller, Release, Resource
from support.server import clean_environment, wait_until

VALUES = {
    "workers": {"nodeSelector": {"kvm": "yes"}},
    "controller": {
        "namespaces": ["default", "team-a"],
        "maxWorkersPerNamespace": 4,
        "grants": [{"namespace": "default", "secret": "forge", "key": "token", "name": "forge-token"}],
    },
}
SHORT_LEASE = {"BERTH_LEASE": "6s"}
LONG_LEASE = {"BERTH_LEASE": "30m"}
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def installed(workspace):
    release = Release(workspace / "release")
    try:
        yield release.install(VALUES, ["default", "team-a", "stranger"])
    finally:
        release.control_plane.power_off()


@pytest.fixture
def release(installed):
    yield installed
    installed.clear()


@pytest.fixture
def cluster(start_fleet):
    """Records, and no worker."""
    return start_fleet(workers=0, apis=0)


@pytest.fixture
def start_controller(release, cluster):
    with contextlib.ExitStack() as controllers:

        def start(**variables):
            controller = Controller(cluster, release, f"controller-{next(NUMBERS)}", variables).launch()
            controllers.callback(controller.remove)
            controller.wait_for_log("standing for election")
            return controller

        yield start


def pools(cluster):
    return cluster.query("SELECT tenant, template, replicas FROM pools ORDER BY 1, 2")


def replicas(deployment):
    return deployment.get()["spec"]["replicas"]


def pod_of(deployment):
    """Its spec, its worker and that one's variables."""
    spec = deployment.get()["spec"]["template"]["spec"]
    worker = spec["containers"][0]
    return spec, worker, {each["name"]: each.get("value") for each in worker["env"]}


def report_warm(cluster, group, template, ready):
    """Writes what a worker of the group would."""
    sql = """INSERT INTO workers (id, name, address, team, runtimes, processor, room, is_leaving, lease_until,
               is_reported, heard) VALUES ('w', 'w', '127.0.0.1:1', :'group', '', '', 1, 0, now_ms() + 600000, 0, 0);
             INSERT INTO holdings VALUES ('default', :'template', 'w', :ready, now_ms())"""
    cluster.query(sql, group=group, template=template, ready=ready)


class TestPools:
    def test_a_pool_becomes_a_record_and_workers_and_goes_with_them(self, release, cluster, start_controller):
        start_controller()
        size = {"vcpu": 2, "memoryMiB": 384}
        pool = release.create(
            "WarmPool", "py", template="base", replicas=5, sandboxesPerWorker=6, resources=size, nodeSelector={"a": "b"}
        )
        status = pool.wait_for("TemplateNotFound", workers=2, readyReplicas=0)
        deployment = release.deployment_of(pool)
        spec, worker, variables = pod_of(deployment)

        assert status["status"] == "False"
        assert replicas(deployment) == 2
        assert spec["nodeSelector"] == {"kvm": "yes", "a": "b"}
        assert worker["resources"]["requests"]["memory"] == f"{6 * (384 + 128) + 512}Mi"
        assert variables["BERTH_MAX_SANDBOXES"] == "6"
        assert cluster.query("SELECT tenant, template, replicas, vcpus, memory_mib, team FROM pools") == [
            ("default", "base:latest", "5", "2", "384", variables["BERTH_GROUP"])
        ]

        pool.delete()
        wait_until(lambda: not release.pool_deployments() and not cluster.query("SELECT * FROM managed"))
        assert pools(cluster) == []

    def test_kubectl_shows_ready_against_wanted_and_scales(self, release, cluster, start_controller):
        start_controller()
        pool = release.create("WarmPool", "py", template="base", replicas=3)
        deployment = release.deployment_of(pool)
        report_warm(cluster, pod_of(deployment)[2]["BERTH_GROUP"], "base:latest", 3)
        deployment.patch("/status", status={"replicas": 1, "readyReplicas": 1})
        assert pool.wait_for("Filled", readyWorkers=1)["status"] == "True"

        release.kubectl("scale", "warmpool/py", "--replicas=9")
        pool.wait_for("TemplateNotFound", workers=3)
        titles, row = (line.split()[:4] for line in release.kubectl("get", "warmpool").splitlines())
        assert (titles, row) == (["NAME", "TEMPLATE", "READY", "WANTED"], ["py", "base", "3", "9"])
        assert (replicas(deployment), pools(cluster)) == (3, [("default", "base:latest", "9")])

        pool.patch("/scale", spec={"replicas": 0})
        pool.wait_for("Filled", workers=0, readyReplicas=0)
        assert replicas(deployment) == 0

    def test_a_namespace_is_a_tenant_and_others_are_ignored(self, release, cluster, start_controller):
        ignored = release.create("WarmPool", "py", "stranger", template="base")
        made = [release.create("WarmPool", "py", each, template="base") for each in ("default", "team-a")]
        first = start_controller()
        assert len({release.deployment_of(pool).path for pool in made}) == 2
        assert pools(cluster) == [("default", "base:latest", "1"), ("team-a", "base:latest", "1")]
        assert "status" not in ignored.get()

        first.stop()
        start_controller(BERTH_NAMESPACE="default")
        wait_until(lambda: len(release.pool_deployments()) == len(pools(cluster)) == 1)
        assert pools(cluster)[0][0] == "default"

    def test_a_namespace_gets_no_more_than_the_operator_allows(self, release, cluster, start_controller):
        start_controller()
        first = release.create("WarmPool", "a", template="one", replicas=12)
        first.wait_for("TemplateNotFound", workers=3)
        second = release.create("WarmPool", "b", template="two", replicas=12)
        second.wait_for("TooManyWorkers", workers=1)
        assert pools(cluster) == [("default", "one:latest", "12"), ("default", "two:latest", "4")]

        first.patch(spec={"sandboxesPerWorker": 1000})
        assert "sandboxesPerWorker" in first.wait_for("TooLarge", workers=3)["message"]
        first.patch(spec={"sandboxesPerWorker": 16, "nodeSelector": {"kvm": "no"}})
        assert "kvm=yes" in first.wait_for("Invalid")["message"]
        first.patch(spec={"nodeSelector": {"kvm": None, "not a label": "x"}})
        assert "not a label" in first.wait_for("Invalid")["message"]
        assert pod_of(release.deployment_of(first))[0]["nodeSelector"] == {"kvm": "yes"}

        first.delete()
        second.wait_for("TemplateNotFound", workers=3)
        cluster.query("UPDATE tenants SET max_sandboxes = 12")
        second.patch(spec={"replicas": 13})
        second.wait_for("OverQuota", workers=3)
        assert pools(cluster) == [("default", "two:latest", "12")]

    def test_one_template_has_one_pool(self, release, cluster, start_controller):
        start_controller()
        first = release.create("WarmPool", "z.with." + "a-long-name" * 20, template="base", replicas=2)
        release.deployment_of(first)
        second = release.create("WarmPool", "a", template="base:latest", replicas=3)
        assert "WarmPool default/z.with." in second.wait_for("Conflict", workers=0)["message"]

        first.patch(spec={"template": "other"})
        wait_until(lambda: pools(cluster) == [("default", "base:latest", "3"), ("default", "other:latest", "2")])

    def test_workers_follow_the_chart_and_not_edits_by_hand(self, release, start_controller):
        start_controller()
        deployment = release.deployment_of(release.create("WarmPool", "py", template="base"))
        deployment.patch(spec={"replicas": 7})
        wait_until(lambda: replicas(deployment) == 1)
        deployment.delete()
        wait_until(deployment.get)

        source = Resource(release, f"/api/v1/namespaces/{HOME}/podtemplates/berth-pool")
        source.patch(template={"spec": {"terminationGracePeriodSeconds": 901}})
        wait_until(lambda: pod_of(deployment)[0]["terminationGracePeriodSeconds"] == 901)
        assert deployment.get()["metadata"]["ownerReferences"][0]["uid"] == source.get()["metadata"]["uid"]


class TestResources:
    @pytest.mark.parametrize(
        ("kind", "spec", "saying"),
        [
            ("WarmPool", {}, "template"),
            ("WarmPool", {"template": "a b"}, "spec.template"),
            ("WarmPool", {"template": "base", "replicas": -1}, "spec.replicas"),
            ("WarmPool", {"template": "base", "warmPerWorker": 17}, "cannot be more than"),
            ("Template", {}, "either image or dockerfile"),
            ("Template", {"image": "a", "dockerfile": "FROM a"}, "either image or dockerfile"),
            ("Template", {"image": "a", "target": "b"}, "go with dockerfile"),
        ],
    )
    def test_a_wrong_one_is_refused_at_once(self, release, kind, spec, saying):
        response = release.submit(kind, "wrong", **spec)
        assert (response.status, saying in response.json()["message"]) == (422, True), response.body

    def test_many_and_odd_ones_hide_no_other(self, release, start_controller):
        deep = {}
        for _ in range(100):
            deep = {'a"[\\': deep}
        made = [release.create("Template", f"t{number}", image="a") for number in range(45)]
        made.append(release.create("Template", "odd", image="a", description="\0 \\u0000", networkPolicy=deep))
        start_controller()
        made.append(release.create("Template", "later", image="a", description="\0", networkPolicy=deep))
        for template in made:
            template.wait_for("NoWorker")


class TestLeading:
    def test_a_leader_that_is_killed_or_stopped_is_followed(self, release, start_controller):
        first = start_controller(**SHORT_LEASE)
        first.wait_for_log("leading, as")
        second = start_controller(**SHORT_LEASE)
        pool = release.create("WarmPool", "py", template="base")
        deployment = release.deployment_of(pool)
        assert release.leader == first.name
        assert "leading" not in second.log.read_text()
        assert second.health.request("GET", "/healthz").status == 200

        first.monitor.kill()
        pool.patch(spec={"replicas": 8})
        wait_until(lambda: replicas(deployment) == 2)
        assert release.leader == second.name
        assert Resource(release, LEASE).get()["spec"]["leaseTransitions"] == 1

        second.stop()
        assert not release.leader

    def test_a_leader_that_wakes_late_undoes_nothing(self, release, cluster, start_controller):
        first = start_controller(**SHORT_LEASE)
        release.deployment_of(release.create("WarmPool", "old", template="old"))
        second = start_controller()
        with first.wire.cut(), first.frozen():
            release.deployment_of(release.create("WarmPool", "new", template="new"))
            made = cluster.query("SELECT name, created_at FROM managed ORDER BY 1")
        first.wait_for_log("no longer leading")
        assert release.leader == second.name
        assert cluster.query("SELECT name, created_at FROM managed ORDER BY 1") == made

    def test_it_watches_and_writes_nothing_while_nothing_changes(self, release, start_controller):
        start_controller()
        pool = release.create("WarmPool", "py", template="base")
        release.deployment_of(pool)

        def after_two_renewals():
            before = len(release.requests())
            wait_until(lambda: sum(each["verb"] == "update" for each in release.requests()[before:]) >= 2)
            return {each["objectRef"]["resource"] for each in release.requests()[before:]}

        after_two_renewals()
        assert after_two_renewals() == {"leases"}

    def test_it_reads_its_token_again(self, release, start_controller):
        controller = start_controller()
        controller.wait_for_log("leading, as")
        controller.set_token("expired")
        controller.wait_for_log("answers 401")
        controller.set_token(release.new_token() + "\n")
        release.deployment_of(release.create("WarmPool", "py", template="base"))


class TestOutages:
    def lists_of_pools(self, release):
        return sum(e["verb"] == "list" and "default/warmpools" in e["requestURI"] for e in release.requests())

    def test_a_broken_watch_goes_on_and_an_expired_one_lists_again(self, release, cluster, start_controller):
        controller = start_controller(**LONG_LEASE)
        pool = release.create("WarmPool", "py", template="base")
        deployment = release.deployment_of(pool)
        lists = self.lists_of_pools(release)
        with controller.wire.cut():
            pool.patch(spec={"replicas": 8})
        wait_until(lambda: replicas(deployment) == 2)
        assert self.lists_of_pools(release) == lists

        # When a definition changes, the server forgets the history of its resources.
        definition = Resource(release, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/warmpools.berth.dev")
        watch = f"{pool.path.removesuffix('/py')}?watch=1&timeoutSeconds=1&resourceVersion="
        with controller.wire.cut():
            version = pool.get()["metadata"]["resourceVersion"]
            pool.delete()
            release.create("WarmPool", "next", template="next")
            definition.patch(spec={"names": {"shortNames": ["forget"]}})
            wait_until(lambda: b'"code":410' in release.api.request("GET", watch + version).body)
        wait_until(lambda: pools(cluster) == [("default", "next:latest", "1")] and not deployment.get())
        assert self.lists_of_pools(release) > lists

    def test_without_kubernetes_it_removes_nothing_and_then_goes_on(self, release, cluster, start_controller):
        controller = start_controller(**SHORT_LEASE)
        pool = release.create("WarmPool", "py", template="base")
        deployment = release.deployment_of(pool)
        made = cluster.query("SELECT created_at FROM managed"), deployment.get()["metadata"]["uid"]
        release.control_plane.partition()
        try:
            controller.wait_for_log("no longer leading")
            assert controller.health.request("GET", "/healthz").status == 200
        finally:
            release.control_plane.heal()
        pool.patch(spec={"replicas": 8})
        wait_until(lambda: replicas(deployment) == 2)
        assert (cluster.query("SELECT created_at FROM managed"), deployment.get()["metadata"]["uid"]) == made

    def test_what_it_may_not_list_is_not_taken_for_deleted(self, release, cluster, start_controller):
        first = start_controller()
        release.deployment_of(release.create("WarmPool", "py", "team-a", template="base"))
        first.stop()
        role = Resource(release, "/apis/rbac.authorization.k8s.io/v1/namespaces/team-a/roles/berth-tenant")
        rules = role.get()["rules"]
        role.patch(rules=[])
        try:
            start_controller().wait_for_log("cannot watch .*team-a/warmpools.* 403")
            release.deployment_of(release.create("WarmPool", "py", template="base"))
            assert len(pools(cluster)) == len(release.pool_deployments()) == 2
        finally:
            role.patch(rules=rules)

    def test_without_the_database_it_says_so_and_then_goes_on(self, release, cluster, start_controller):
        first = start_controller()
        pool = release.create("WarmPool", "py", template="base")
        deployment = release.deployment_of(pool)
        with cluster.postgres.stopped():
            assert pool.wait_for("DatabaseUnavailable", workers=1)["status"] == "Unknown"
            first.stop()
            start_controller()
            pool.patch(spec={"replicas": 8})
            pool.wait_for("DatabaseUnavailable")
            assert replicas(deployment) == 1
        pool.wait_for("TemplateNotFound", workers=2)
        assert pools(cluster) == [("default", "base:latest", "8")]


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ([], "this is not a pod"),
        (["--kubernetes", "http://127.0.0.1:1"], "must start with https://"),
        (["--kubernetes", "https://127.0.0.1:1", "--service-account", "/nonexistent"], "/nonexistent/token"),
        (["--namespace", "a/b"], '--namespace: "a/b" is not'),
        (["--namespace", "default,a", "--default-namespace", "a"], "would be one tenant"),
        (["--namespace", "a", "--grant", "token=a/b"], "is not NAME=NAMESPACE/SECRET/KEY"),
        (["--namespace", "a", "--grant", "token=b/c/d"], "not among"),
        (["--namespace", "a", "--grant", "token=a/b/c,token=a/d/e"], "of that name already"),
        (["--lease", "1s"], "from 2s to 1h"),
    ],
)
def test_wrong_options_are_explained(program, options, saying):
    environment = {k: v for k, v in clean_environment().items() if not k.startswith("KUBERNETES_")}
    result = subprocess.run([program, "controller", *options], capture_output=True, text=True, env=environment)
    assert (result.returncode, saying in result.stderr) == (1, True), result.stderr
