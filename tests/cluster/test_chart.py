"""What the chart renders, with no cluster."""

import json
import re
import subprocess

import pytest
import yaml

from cluster.controllers import CHART, HOME, REQUIRED_VALUES
from cluster.machines import run
from cluster.services import BIN

GRANT = {"namespace": "team-a", "secret": "forge", "key": "token", "name": "forge-token"}
PEM = "-----BEGIN CERTIFICATE-----\r\nAAAA\r\n-----END CERTIFICATE-----"
EVERYTHING = {
    "domain": "sandboxes.test",
    "database": {"url": "postgresql://berth:hunter2@db.test/berth\n", "ca": PEM},
    "s3": {"url": "https://s3.test/b", "region": "r", "accessKeyId": "id", "secretAccessKey": "hunter2", "ca": PEM},
    "egress": {"clusterRanges": ["192.0.2.0/24"], "allowRanges": ["192.0.2.1"], "dns": ["::1"], "upstreamCa": PEM},
    "api": {"tlsSecret": "site"},
    "ingress": {"enabled": True, "tlsSecret": "wildcard"},
    "controller": {"namespaces": ["default", "team-a"], "grants": [GRANT]},
}


def helm(*words, values):
    command = [BIN / "helm", *words, CHART, "--namespace", HOME, "--values", "-"]
    return subprocess.run(command, input=json.dumps(REQUIRED_VALUES | values), capture_output=True, text=True, env={})


def render(values, name="berth"):
    result = helm("template", name, "--kube-version=1.30.0", values=values)
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.safe_load_all(result.stdout) if each]


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def pods(objects):
    templates = {each["metadata"]["name"]: each["spec"]["template"] for each in of_kind(objects, "Deployment")}
    templates |= {each["metadata"]["name"]: each["template"] for each in of_kind(objects, "PodTemplate")}
    return {name: template["spec"] for name, template in templates.items()}


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["least", "everything"])
def test_helm_finds_no_fault(values):
    result = helm("lint", "--strict", "--kube-version=1.30.0", values=values)
    assert result.returncode == 0, result.stdout + result.stderr


def test_its_version_is_the_programs(program):
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] in run(program, "--version").split()


def test_every_variable_is_an_option_of_its_command(program, everything):
    for name, pod in pods(everything).items():
        options = re.findall(r"--([a-z0-9-]+)", run(program, *pod["containers"][0]["args"], "--help"))
        known = {"BERTH_" + option.upper().replace("-", "_") for option in options} | {"BERTH_API_KEY"}
        assert {each for each in variables(pod) if each.startswith("BERTH_")} <= known, name


def test_only_workers_are_privileged_and_only_the_controller_has_a_token(everything):
    found = pods(everything)
    assert sorted(found) == ["berth-api", "berth-controller", "berth-pool", "berth-worker"]
    for name, pod in found.items():
        assert not {"hostNetwork", "hostPID", "hostIPC", "runtimeClassName"} & pod.keys()
        assert not any("hostPath" in volume for volume in pod["volumes"])
        assert pod.get("automountServiceAccountToken", True) == (name == "berth-controller")
        for container in pod["containers"] + pod.get("initContainers", []):
            context = container["securityContext"]
            assert context.get("privileged", False) == (container["name"] == "worker")
            assert context.get("privileged") or context["capabilities"]["drop"] == ["ALL"]
            assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert {"startupProbe", "readinessProbe", "livenessProbe"} <= pod["containers"][0].keys()
    assert all(found[name]["securityContext"]["runAsNonRoot"] for name in ("berth-api", "berth-controller"))


def test_the_controller_has_these_rights_and_nobody_has_others(everything):
    rights = {
        (role["metadata"]["namespace"], resource, *rule.get("resourceNames", []), " ".join(rule["verbs"]))
        for role in of_kind(everything, "Role")
        for rule in role["rules"]
        for resource in rule["resources"]
    }
    of_tenants = {
        (namespace, plural + part, verbs)
        for namespace in ("default", "team-a")
        for plural in ("templates", "warmpools")
        for part, verbs in (("", "list watch"), ("/status", "update"))
    }
    assert rights - of_tenants == {
        (HOME, "leases", "create"),
        (HOME, "leases", "berth-controller", "get update"),
        (HOME, "podtemplates", "berth-pool", "list watch"),
        (HOME, "deployments", "list watch create patch delete"),
        ("team-a", "secrets", "forge", "list watch"),
    }
    assert not [each for each in everything if each["kind"].startswith("Cluster")]
    assert {s["name"] for each in of_kind(everything, "RoleBinding") for s in each["subjects"]} == {"berth-controller"}


def test_passwords_are_only_in_secrets_and_keys_only_with_workers(everything):
    assert "hunter2" not in json.dumps(everything)
    for name, pod in pods(everything).items():
        is_worker = name in ("berth-worker", "berth-pool")
        assert ("secrets-key" in json.dumps(pod), "AWS_SECRET_ACCESS_KEY" in variables(pod)) == (is_worker, is_worker)


def test_kvm_is_required_unless_the_values_say_otherwise(everything):
    for objects, wanted in ((everything, "true"), (render({"requireKvm": False}), "false")):
        found = pods(objects)
        assert {variables(found[name])["BERTH_REQUIRE_KVM"] for name in ("berth-worker", "berth-pool")} == {wanted}


def test_it_has_an_ingress_budgets_and_network_policies(everything):
    [ingress] = of_kind(everything, "Ingress")
    assert [rule["host"] for rule in ingress["spec"]["rules"]] == ["api.sandboxes.test", "*.sandboxes.test"]
    assert len(of_kind(everything, "PodDisruptionBudget")) == 3
    policies = {each["metadata"]["name"]: each["spec"] for each in of_kind(everything, "NetworkPolicy")}
    [rule] = policies["berth-worker"]["ingress"]
    peers = {peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"] for peer in rule["from"]}
    assert (rule["ports"], peers) == ([{"port": 8443}], {"api", "controller"})
    assert "ingress" not in policies["berth-controller"]


def test_values_stay_text_and_a_long_name_fits():
    found = pods(render({"api": {"env": {"NOTE": 'a: "b"\n$(POD_NAME)'}}}, name="n" * 53))
    [api] = [pod for name, pod in found.items() if name.endswith("-api")]
    assert variables(api)["NOTE"] == 'a: "b"\n$$(POD_NAME)'
    assert max(len(variables(pod).get("BERTH_RELEASE", "")) for pod in found.values()) == 30


@pytest.mark.parametrize(
    ("values", "saying"),
    [
        ({"worker": {}}, "worker"),
        ({"workers": {"replicas": -1}}, "replicas"),
        ({"requireKvm": "no"}, "requireKvm"),
        ({"domain": "https://sandboxes.test"}, "domain"),
        ({"egress": {"clusterRanges": ["pods"]}}, "clusterRanges"),
        ({"workers": {"dataVolume": {"hostPath": {"path": "/"}}}}, "hostPath"),
        ({"database": {}}, "set either database.url or database.existingSecret"),
        ({"s3": {"url": "https://s3.test/b"}}, "set either s3.accessKeyId"),
        ({"s3": {"url": "s3.test", "existingSecret": "s3"}}, "url"),
        ({"ingress": {"enabled": True}}, 'needs the value "domain"'),
        ({"clusterTls": {"apiSecret": "a"}}, "go together"),
        ({"controller": {"grants": [GRANT]}}, "is not in controller.namespaces"),
        ({"controller": {"namespaces": ["team-a"], "grants": [GRANT, GRANT | {"key": "b"}]}}, "twice"),
        ({"controller": {"defaultNamespace": "team-a"}}, "both would be the tenant"),
    ],
)
def test_wrong_values_are_refused(values, saying):
    result = helm("template", "--kube-version=1.30.0", values=values)
    assert (result.returncode, saying in result.stderr) == (1, True), result.stderr
