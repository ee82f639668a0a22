"""What Schemathesis makes up from the OpenAPI document, valid and not, gets no 5xx and only replies that fit it.

SCHEMATHESIS_SEED chooses other requests, and SCHEMATHESIS_EXAMPLES how many for each operation.
"""

import json
import os
import re
from pathlib import Path

import hypothesis
import pytest
import schemathesis
from hypothesis import strategies
from schemathesis import checks

from support.api import TIMEOUT, Sandbox, bearer
from support.policies import Secret, policy

DOCUMENT = json.loads((Path(__file__).parents[2] / "src/api/native/openapi.json").read_text())
SEED, EXAMPLES = int(os.environ.get("SCHEMATHESIS_SEED", 1)), int(os.environ.get("SCHEMATHESIS_EXAMPLES", 12))
CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
NO_REGISTRY = "127.0.0.1:9"
BREEDING = [("POST", "/v1/sandboxes"), ("POST", "/v1/sandboxes/{sandbox_id}:fork")]


def harm(operation):
    """One sandbox serves all, so what changes its state, its timers or its policy waits, and deletes come last."""
    method, path = operation
    changes_sandbox = method == "PATCH" or re.search(r"\{sandbox_id\}:", path)
    return method == "DELETE", path.startswith("/v1/tenants"), bool(changes_sandbox), -len(path) * (method == "DELETE")


OPERATIONS = sorted(
    ((method.upper(), path) for path, item in DOCUMENT["paths"].items() for method in item if method != "parameters"),
    key=harm,
)


def with_whole_events(document):
    """The document gives the schema of each event's data, as it says. Schemathesis expects that of the event."""
    for method, path in OPERATIONS:
        for response in document["paths"][path][method.lower()]["responses"].values():
            if stream := response.get("content", {}).get("text/event-stream"):
                data = {"type": "string", "contentMediaType": "application/json", "contentSchema": stream["schema"]}
                stream["schema"] = {"type": "object", "properties": {"data": data}}
    return document


class Subject:
    """A server with one of each thing, since made-up ids alone would get no further than a 404."""

    def __init__(self, server):
        self.api = api = server.api
        self.schema = schemathesis.openapi.from_dict(with_whole_events(api.call("GET", "/openapi.json")))
        sandbox = api.create(network_policy=policy())
        self.session = sandbox.command("true")
        with api.attach(self.session) as frames:
            list(frames)
        handle = api.call("POST", f"{sandbox.path}/snapshots", {})
        self.ids = {
            "sandbox_id": sandbox.id,
            "session_id": self.session["session_id"],
            "process_id": self.session["process_id"],
            "operation_id": handle["operation_id"],
            "snapshot_id": api.wait(handle)["result"]["snapshot_id"],
            "build_id": api.call("POST", "/v1/templates:import", {"template": "a", "image": f"{NO_REGISTRY}/a"})["id"],
            "secret": Secret(api).name,
            "template_name": "base",
            "template": "base",
        }
        # Or a fork could start a hundred VMs, and a pool as many again.
        api.call("PUT", "/v1/tenants/default", {"max_sandboxes": 3})

    def make_real(self, case):
        """A stream that never ends keeps its made-up id. test_openapi.py checks those."""
        if not case.path.endswith("metrics-stream") and "follow" not in (case.query or {}):
            case.path_parameters = {name: self.ids.get(name, value) for name, value in case.path_parameters.items()}
        if isinstance(case.body, dict) and case.path == "/v1/sandboxes":
            case.body["template"] = "base"

    def delete_offspring(self):
        """So that the quota leaves room for the next request."""
        for sandbox in self.api.list_all("/v1/sandboxes"):
            if sandbox["id"] != self.ids["sandbox_id"]:
                Sandbox(self.api, sandbox["id"]).delete()

    def call(self, case):
        is_session = case.path.startswith("/v1/sessions/")
        headers = bearer(self.session) if is_session else {"Authorization": f"Bearer {self.api.key}"}
        return case.call(base_url=self.api.url, headers=headers, timeout=TIMEOUT)


def name_no_registry(case):
    """Any word is the name of an image at Docker Hub, which no test may turn to."""
    if isinstance(case.body, dict):
        hypothesis.assume("from" not in str(case.body.get("dockerfile")).lower())
        if isinstance(case.body.get("image"), str):
            case.body["image"] = f"{NO_REGISTRY}/{case.body['image']}"


@pytest.fixture(scope="module")
def subject(new_server):
    server = new_server("--egress-default", "deny")
    yield Subject(server)
    server.remove()


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_no_request_gets_a_server_error_or_a_reply_outside_the_document(subject, method, path):
    operation = subject.schema[path][method]
    cases = strategies.one_of([operation.as_strategy(mode) for mode in schemathesis.GenerationMode])

    # A failure is not shrunk, since the server has moved on.
    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases, strategies.sampled_from([True, True, True, False]))
    def try_one(case, is_real):
        if is_real:
            subject.make_real(case)
        name_no_registry(case)
        response = subject.call(case)
        case.validate_response(response, checks=CHECKS)
        if (method, path) in BREEDING and response.status_code < 300:
            subject.api.wait(response.json())
            subject.delete_offspring()
            bred.append(case)

    bred = []
    try_one()
    assert bred or (method, path) not in BREEDING or "SCHEMATHESIS_SEED" in os.environ
