"""The controller, on a real API server, etcd and PostgreSQL. No pod runs, and only TestWithAWorker has a worker."""

import base64
import contextlib
import itertools
import subprocess
import threading

import pytest

from cluster.controllers import HOME, LEASE, Controller, Release, Resource
from cluster.machines import HUB, run
from support import images, sites
from support.api import Api
from support.egress import SECRETS, allowing, status_of
from support.registry import MockRegistry
from support.server import clean_environment, wait_until

VALUES = {
    "domain": "sandboxes.test",  # these three only so that a real API server checks every object of the chart
    "ingress": {"enabled": True, "tlsSecret": "wildcard"},
    "networkPolicy": {"metricsFrom": [{"podSelector": {}}]},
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
    installed.api.request("DELETE", LEASE)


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
        with release.control_plane.partitioned():
            controller.wait_for_log("no longer leading")
            assert controller.health.request("GET", "/healthz").status == 200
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


@pytest.fixture(scope="module")
def registry(workspace, postgres):
    layout = images.Layout(workspace / "controller-images")
    layout.tag("v1", layout.image([images.tar(images.busybox())]))
    with contextlib.closing(MockRegistry(layout, HUB)) as running:
        yield running


class TestWithAWorker:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, new_fleet, hosts, registry):
        with new_fleet("--plain-registry", registry.name, workers=1, variables=hosts.settings) as fleet:
            yield fleet

    @pytest.fixture(autouse=True)
    def controller(self, release, cluster, registry, start_controller):
        yield start_controller()
        registry.reset()
        release.clear()
        wait_until(lambda: not cluster.query("SELECT * FROM managed"))

    def test_a_template_is_built_follows_its_spec_and_goes(self, release, cluster, registry):
        spec = {"env": {"WORD": "one"}, "resources": {"memoryMiB": 256}, "networkPolicy": allowing("a.test")}
        template = release.create("Template", "box", image=f"{registry.name}/box:v1", description="a box", **spec)
        first = template.wait_for("Built")
        [variant] = cluster.api.call("GET", "/v1/templates/box:latest")["variants"]
        assert (first["status"], first["release"]) == ("True", variant["content_hash"])
        assert variant["config"]["network_policy"] == allowing("a.test")
        assert variant["resources"]["memory_mib"] == 256

        template.patch(spec={"image": f"{registry.name}/box:missing"})
        failed = template.wait_for("BuildFailed", release=first["release"])
        assert failed["message"] == cluster.api.call("GET", f"/v1/builds/{failed['build']}")["error"]["message"]
        template.patch(spec={"image": f"{registry.name}/box:v1", "workdir": "relative"})
        assert "absolute path" in template.wait_for("BuildFailed", release=first["release"])["message"]

        dockerfile = f"FROM {registry.name}/box:v1\r\nARG WORD\r\nENV WORD=$WORD"
        template.patch(
            spec={"image": None, "env": None, "workdir": None, "dockerfile": dockerfile, "buildArgs": {"WORD": "two"}}
        )
        assert template.wait_for("Built")["release"] != first["release"]
        sandbox = cluster.api.create(template="box")
        template.delete()
        wait_until(lambda: cluster.api.request("GET", "/v1/templates/box").status == 404)
        assert sandbox.run("sh", "-c", "echo $WORD").stdout == b"two\n"
        sandbox.delete()

    def test_a_new_spec_cancels_the_build_and_a_new_leader_repeats_none(
        self, release, cluster, registry, controller, start_controller
    ):
        asked, allowed = threading.Event(), threading.Event()
        registry.intercept = lambda _: asked.set() or not allowed.wait(120)
        template = release.create("Template", "slow", image=f"{registry.name}/box:v1")
        old = template.wait_for("Building")["build"]
        assert asked.wait(60)
        template.patch(spec={"description": "another"})
        wait_until(lambda: template.get()["status"]["build"] != old)
        controller.stop()
        start_controller().wait_for_log("leading, as")
        allowed.set()
        template.wait_for("Built")
        states = cluster.query("SELECT state FROM builds WHERE template = 'slow:latest' ORDER BY created_at")
        assert states == [("cancelled",), ("succeeded",)]

    def test_both_apis_refuse_an_edit_of_what_is_owned(self, release, cluster, registry):
        image = f"{registry.name}/box:v1"
        release.create_secret("forge", "default", token="one")
        release.create("WarmPool", "warm", template="base", replicas=0).wait_for("Filled")
        release.create("Template", "owned", image=image).wait_for("Built")
        api, e2b = cluster.api, {"Authorization": None, "X-API-Key": cluster.api.key}
        secret = wait_until(lambda: api.list_all(SECRETS))[0]["id"]
        edits = {
            "Template default/owned": [
                ("POST", "/v1/templates:import", {"template": "owned", "image": image}),
                ("POST", "/v1/builds", {"template": "owned:v2", "dockerfile": f"FROM {image}"}),
                ("PUT", "/v1/templates/owned/tags/latest", {"source": "base"}),
                ("DELETE", "/v1/templates/owned", None),
                ("POST", "/v3/templates", {"name": "owned"}),
                ("POST", "/templates/tags", {"target": "owned", "tags": ["v2"]}),
                ("DELETE", "/templates/tags", {"name": "owned", "tags": ["default"]}),
                ("DELETE", "/templates/owned", None),
            ],
            "WarmPool default/warm": [
                ("PUT", "/v1/pools/base", {"replicas": 1}),
                ("DELETE", "/v1/pools/base:latest", None),
            ],
            "Secret default/forge": [
                ("PUT", f"{SECRETS}/FORGE-TOKEN", {"value": "two"}),
                ("DELETE", f"{SECRETS}/{secret}", None),
                ("POST", "/secrets/forge-token", {"value": "two"}),
                ("DELETE", "/secrets/forge-token", None),
            ],
        }
        for owner, requests in edits.items():
            for method, path, body in requests:
                # The controller's header counts for nothing from a client.
                headers = {"Berth-Cluster-Tenant": "default"} | ({} if path.startswith("/v1/") else e2b)
                api.request(method, path, body, headers).refusal(409, owner)
        api.request("GET", SECRETS, None, {"Berth-Cluster-Tenant": "default", "Authorization": None}).refusal(401)
        api.call("PUT", "/v1/templates/copy/tags/latest", {"source": "owned"})

    def test_what_the_api_made_is_not_overwritten(self, release, cluster, registry, controller):
        cluster.api.call("PUT", "/v1/templates/mine/tags/latest", {"source": "base"})
        cluster.api.call("POST", SECRETS, {"name": "forge-token", "value": "mine"})
        template = release.create("Template", "mine", image=f"{registry.name}/box:v1")
        release.create_secret("forge", "default", token="theirs")
        assert "made through the API" in template.wait_for("Conflict")["message"]
        controller.wait_for_log("cannot grant forge-token .* made through the API")
        assert cluster.api.call("GET", f"{SECRETS}/forge-token")["version"] == 1

        cluster.api.call("DELETE", "/v1/templates/mine")
        assert cluster.api.request("DELETE", f"{SECRETS}/forge-token").status == 204
        template.wait_for("Built")
        controller.wait_for_log("copied the Secret default/forge")

    def test_a_tenant_sees_its_namespace_alone(self, release, cluster, registry, program):
        release.create("Template", "theirs", "team-a", image=f"{registry.name}/box:v1").wait_for("Built")
        key = run(program, "key", "create", "--tenant=team-a", env=clean_environment(BERTH_DATABASE=cluster.database))
        assert Api(cluster.api.url, key.strip()).request("GET", "/v1/templates/theirs").status == 200
        assert cluster.api.request("GET", "/v1/templates/theirs").status == 404
        cluster.api.request("DELETE", "/v1/tenants/team-a").refusal(409, "Template team-a/theirs")

    def test_a_granted_secret_is_sent_rotated_and_withdrawn(self, release, cluster, hosts, records, controller):
        hosts.serve("forge.test", sites.echo)
        release.create_secret("ungranted", "default", token="never")
        source = release.create_secret("forge", "default", token="\ufeffone\r\n", other="never")
        controller.wait_for_log("copied the Secret")
        sandbox = cluster.api.create(network_policy=allowing("forge.test", secret="forge-token"))
        assert status_of(sandbox, "https://forge.test/") == 200

        source.patch(data={"token": base64.b64encode(b"\xff\0").decode()})
        controller.wait_for_log("is not text in UTF-8")
        assert status_of(sandbox, "https://forge.test/") == 200
        source.patch(stringData={"token": "rotated"})
        controller.wait_for_log("copied the Secret", count=2)
        assert status_of(sandbox, "https://forge.test/") == 200
        assert [each["name"] for each in cluster.api.list_all(SECRETS)] == ["forge-token"]

        source.delete()
        controller.wait_for_log("removed the secret")
        assert status_of(sandbox, "https://forge.test/") == 403
        sent = [request.header("authorization") for request in records.requests]
        assert sent == ["Bearer one", "Bearer one", "Bearer rotated"]
        assert "rotated" not in controller.log.read_text() + str(cluster.query("SELECT * FROM secrets, managed"))
        sandbox.delete()

    def test_a_registry_gets_the_password_of_a_grant(self, release, registry):
        wanted = "Basic " + base64.b64encode(b"robot:one").decode()
        registry.intercept = lambda request: (
            request.headers["Authorization"] != wanted and request.reply(401, WWW_Authenticate='Basic realm="tests"')
        )
        release.create_secret("forge", "default", token="one\n")
        spec = {"image": f"{registry.name}/private:v1", "registryAuth": {"username": "robot", "secret": "forge-token"}}
        release.create("Template", "private", **spec).wait_for("Built")
        assert "no secret" in release.create("Template", "private", "team-a", **spec).wait_for("BuildFailed")["message"]
