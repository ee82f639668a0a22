"""The served document is valid, and what the server really takes and sends fits it."""

import base64
import contextlib
import json
import urllib.parse

import jsonschema
import openapi_spec_validator
import websocket

from support.api import TIMEOUT, Sandbox, read_events
from support.ports import HTTP, open_socket, start_services

EVENTS = {"Accept": "text/event-stream"}


def closed(node):
    """A copy of the document in which a field that it does not name is an error."""
    if isinstance(node, list):
        return [closed(item) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {key: closed(value) for key, value in node.items()}
    return {"additionalProperties": False, **copy} if "properties" in node else copy


class Client:
    """Calls operations by their id, as a generated client would, and holds all that passes against the document."""

    def __init__(self, api):
        self.api = api
        self.document = closed(api.call("GET", "/openapi.json"))
        self.operations = {
            operation["operationId"]: (method.upper(), path, operation)
            for path, item in self.document["paths"].items()
            for method, operation in item.items()
            if method != "parameters"
        }
        self.untried = set(self.operations)
        self.ids = {}

    def resolve(self, node):
        if "$ref" not in node:
            return node
        kind, name = node["$ref"].split("/")[-2:]
        return self.document["components"][kind][name]

    def check(self, value, schema):
        validator = jsonschema.Draft202012Validator
        schema = {**schema, "components": self.document["components"]}
        validator(schema, format_checker=validator.FORMAT_CHECKER).validate(value)
        return value

    @contextlib.contextmanager
    def open(self, name, body=None, headers=None, status=None, **query):
        """Gives the response and its schema. With a status it must be that error, else the documented success."""
        method, path, operation = self.operations[name]
        parameters = {parameter["name"]: parameter for parameter in map(self.resolve, operation.get("parameters", []))}
        if not status:
            self.untried.discard(name)
            for key, value in query.items():
                self.check(value, parameters[key]["schema"])
            if isinstance(body, dict):
                self.check(body, operation["requestBody"]["content"]["application/json"]["schema"])
        target = f"{path.format(**self.ids)}?{urllib.parse.urlencode(query, doseq=True)}"
        with self.api.open(method, target, body, headers) as response:
            assert response.status == (status or int(min(operation["responses"]))), response.read()
            described = self.resolve(operation["responses"]["default" if status else str(response.status)])
            kinds = described["content"] if response.status != 204 else {"*/*": {}}
            yield response, kinds["*/*" if "*/*" in kinds else response.headers.get_content_type()].get("schema")

    def __call__(self, name, body=None, **options):
        with self.open(name, body, **options) as (response, schema):
            if response.headers.get_content_type() == "text/event-stream":
                return [self.check(event, schema) for event in read_events(response)]
            if schema and response.headers.get_content_type() == "text/plain":
                return self.check(response.read().decode(), schema)
            return self.check(json.load(response), schema) if schema else response.read()

    def finish(self, handle):
        """The result of the handle's operation."""
        self.ids["operation_id"] = handle["operation_id"]
        while not (operation := self("getOperation", wait=60))["completed_at"]:
            continue
        assert operation["state"] == "succeeded", operation
        return operation["result"]

    def use(self, session):
        """Later calls are about this session. Gives the header that opens it."""
        self.ids.update(session_id=session.get("id") or session["session_id"], process_id=session["process_id"])
        return {"Authorization": f"Bearer {session['attach']['token']}"}


def encode(data):
    return base64.b64encode(data).decode()


def try_service(call):
    for name in ("getHealth", "getReadiness", "getOpenapi", "getMetrics", "getInfo"):
        call(name)
    call.ids["template_name"] = call("listTemplates", limit=1)["data"][0]["name"]
    call("getTemplate")


def try_creating(call):
    fields = {"name": "described", "runtime": "fc", "env": {"A": "b"}, "metadata": {"text": "a", "n": 1, "flag": True}}
    fields |= {"idle_timeout": "1h", "idle_action": "suspend", "max_lifetime": "1d"}
    call.ids.update(sandbox_id=call.finish(call("createSandbox", {"template": "base", **fields}))["sandbox_id"])
    assert call("getOperationEvents")["data"] == call("getOperationEvents", headers=EVENTS)
    assert call("listSandboxes", metadata=["text=a"], state="running")["data"]
    call("getSandbox")
    call("getStats")
    with call.open("streamStats") as (response, schema):
        call.check(next(read_events(response)), schema)


def try_commands(call):
    script = {"command": ["sh", "-c", "echo out; echo err >&2"], "cwd": "/tmp", "env": {"A": "b"}, "timeout": "5m"}
    frames = call("createCommand", script, headers=EVENTS)
    assert {"command", "stdout", "stderr", "process_exited", "closed"} < {frame["type"] for frame in frames}
    call("createProcessSession", {"command": ["true"], "user": "root", "pty": {"cols": 80, "rows": 24}})

    token = call.use(call("createCommand", {"command": ["sleep", "1000"], "stdin": True}))
    with call.open("streamSession", headers=token) as (response, schema):
        frames = (call.check(frame, schema) for frame in read_events(response))
        assert any(frame["type"] == "process_started" for frame in frames)
        assert call("listProcesses")["data"] == [call("getProcess")]
        call("signalProcess", {"signal": 18})
        call("killProcess")
        assert any(frame.get("signal") == 9 for frame in frames)
    assert call("getProcess")["exit_status"] == "signaled"
    call("attachToProcess")
    assert call("listSessions", kind="process", limit=2)["next_cursor"]
    call("getSession")
    assert call("revokeSession")["attach"] is None


def try_terminal(call):
    session = call("createTerminalSession", {"command": ["cat"], "size": {"cols": 100, "rows": 30}})
    _, path, operation = call.operations["attachSocket"]
    described = operation["responses"]["101"]
    url = "ws" + call.api.url.removeprefix("http") + path.format(session_id=session["id"])
    exchanges = [
        ({"type": "attach", "token": session["attach"]["token"]}, "process_started"),
        ({"type": "input", "seq": 1, "data_base64": encode(b"hello\n"), "offset": 0}, "input_accepted"),
        ({"type": "resize", "cols": 90, "rows": 20}, None),
        ({"type": "signal", "seq": 2, "signal": 18}, "control_accepted"),
        ({"type": "heartbeat", "seq": 3}, "control_accepted"),
        ({"type": "attach", "token": "again"}, "error"),
        ({"type": "close"}, "closed"),
    ]
    with contextlib.closing(websocket.create_connection(url, TIMEOUT, http_no_proxy=["*"])) as socket:
        for frame, answer in exchanges:
            socket.send(json.dumps(call.check(frame, described["x-client-messages"])))
            while answer and call.check(json.loads(socket.recv()), described["x-server-messages"])["type"] != answer:
                continue
    call.untried.remove("attachSocket")


def try_ports(call):
    call.ids.update(port=HTTP)
    start_services(Sandbox(call.api, call.ids["sandbox_id"]))
    session = call("createPortSession", {"port": HTTP, "protocol": "http"})
    token = call.use(session)
    assert json.loads(call("proxyRequest", headers=token))["target"] == "/?"
    with open_socket(call.api, call.operations["openTunnel"][1].format(**call.ids), header=token):
        call.untried.remove("openTunnel")
    assert [call("openPort", {"visibility": "private"})["exposure"]] == call("listPorts")["exposures"]
    call("closePort", {"protocol": "tcp"})


def try_files(call):
    call("makeDirectory", {"path": "/tmp/d", "parents": True})
    call("enableTracking", {"roots": ["/tmp/d"], "exclude_globs": ["*.o"]})
    token = call.use(call("createWatchSession", {"path": "/tmp/d", "recursive": True}))
    with call.open("streamSession", headers=token) as (response, schema):
        call("uploadFile", b"abc", path="/tmp/d/a", mode="600", parents=True)
        assert any(call.check(frame, schema)["type"] == "file_event" for frame in read_events(response))
    call("writeFile", {"path": "/tmp/d/a", "data_base64": encode(b"def"), "append": True})
    call("writeFiles", {"entries": [{"path": "/tmp/d/b", "data_base64": ""}]})
    assert call("downloadFile", path="/tmp/d/a", offset=1, length=4) == b"bcde"
    assert call("readFile", {"path": "/tmp/d/a", "offset": 5, "length": 9}) == b"f"
    call("renameFile", {"old_path": "/tmp/d/b", "new_path": "/tmp/d/c"})
    call("statFile", {"path": "/tmp/d/a"})
    assert any(entry["symlink_target"] for entry in call("listFiles", {"path": "/", "depth": 1})["entries"])
    assert call("listModifiedFiles", {"window_seconds": 600})["files"]
    call("disableTracking")
    call("removeFile", {"path": "/tmp/d", "recursive": True})


def try_timers(call):
    sets = {"command_idle": {"kind": "inactivity", "activity_source": "command"}}
    stages = [{"condition_set": "command_idle", "at": "1.5h", "action": "pause"}]
    policy = {"wake": {"on": ["command"]}, "condition_sets": sets, "stages": stages}
    assert call("setTimeout", {"timeout": "2h"})["idle_timeout"] == "7200s"
    call.finish(call("updateSandbox", {"metadata": {"text": "a"}, "auto_lifecycle": {"mode": "set", "policy": policy}}))
    assert call("getSandbox")["auto_lifecycle"] == policy


def try_egress(call):
    secret = {"provider": "inline", "name": "described", "value": "1", "metadata": {"a": "b"}, "request_id": "once"}
    call.ids["secret"] = call("createSecret", secret)["id"]
    assert call("rotateSecret", {"value": "2"}) == call("getSecret") == call("listSecrets", limit=1)["data"][0]
    binding = {"header_name": "Authorization", "credential_reference_id": "described", "format": "Bearer {}"}
    policy = {
        "version": "v1",
        "egress": {"default_action": "deny", "allow": [{"domain": "a.test", "ports": [443], "methods": ["GET"]}]},
        "network_credential_rules": [
            {"destination": {"exact_host": "a.test"}, "credential_header_bindings": [binding]}
        ],
    }
    call.finish(call("updateSandbox", {"network_policy": {"mode": "set", "policy": policy}}))
    assert call("getNetworkPolicy") == call("getSandbox")["network_policy"] == policy
    call("createCommand", {"command": ["getent", "hosts", "denied.test"]}, headers=EVENTS)
    entry = call("getEgressLog", verdict="denied", after=0)["data"][0]
    with call.open("getEgressLog", follow=True, verdict="denied") as (response, schema):
        assert call.check(next(read_events(response)), schema) == entry
    call("deleteSecret")


def try_snapshots(call):
    call.ids["snapshot_id"] = call.finish(call("createSnapshot", {"name": "first"}))["snapshot_id"]
    assert call("listSnapshots")["data"][0] == call("getSnapshot")
    assert call("listSandboxSnapshots")["data"] == [call("getSandboxSnapshot")]
    call("uploadFile", b"", path="/home/user/new")
    assert call("diffSandbox", path="/home")["changes"]
    call.finish(call("rollBackSandbox", {"snapshot_name": "first"}))
    call("deleteSandboxSnapshot")
    call.ids["snapshot_id"] = call.finish(call("checkpointSandbox"))["snapshot_id"]
    call("deleteSnapshot")

    assert call.finish(call("forkSandbox", {"count": 1, "metadata": {"is": "child"}}))["results"][0]["sandbox_id"]
    assert call("listSandboxes", metadata=["is=child"])["data"][0]["parent_id"]
    [handle] = call("deleteSandboxes", metadata=["is=child"])["data"]
    call.finish(handle)


def try_states(call):
    for verb in ("pause", "resume", "suspend", "restore", "wake", "stop", "start", "kill"):
        call.finish(call(f"{verb}Sandbox"))
    call("getSandbox")


def try_pools_and_tenants(call):
    call.ids.update(template="base", tenant="described")
    call("setPool", {"replicas": 0, "resources": {"memory_mib": 1024}})
    assert call("getPool") in call("listPools")["data"]
    call("deletePool")
    call("setTenant", {"max_sandboxes": 1, "max_memory_mib": None})
    assert call("getTenant") in call("listTenants")["data"]
    call("eraseTenant")


def try_templates(call):
    call.ids.update(template_name="described", tag="v1")
    assert call("tagTemplate", {"source": "base", "description": "a copy"}) == call("getTemplate")["variants"][0]
    call("deleteTemplate", system=False)
    call("pruneTemplates")
    fields = {"user": "root", "workdir": "/", "env": {"A": "b"}, "resources": {"vcpu": 1}, "start": {"ready": "true"}}
    upload = call("createUpload", b"not a tar")["id"]
    assert call("importTemplate", {"template": "described", "upload_id": upload, **fields})["kind"] == "import"


def try_builds(call):
    request = {"template": "built", "dockerfile": "FROM base\nEXPOSE 80\nCOPY a b", "build_args": {"A": "b"}}
    call.ids["build_id"] = call("createBuild", request)["id"]
    *entries, ended = call("getBuildLog", headers=EVENTS)
    assert entries[1:] == call("getBuildLog", after=1, wait=1)["data"]
    assert ended["error"] and ended == call("getBuild") == call("cancelBuild") == call("listBuilds")["data"][0]


def try_errors(call):
    call("getInfo", headers={"Authorization": None}, status=401)
    call("streamSession", status=401)
    assert call("createSandbox", {"template": 1}, status=422)["details"]
    call("downloadFile", path="/absent", status=404)


def test_the_served_document_is_valid_openapi(api):
    openapi_spec_validator.OpenAPIV31SpecValidator(api.call("GET", "/openapi.json")).validate()


def test_every_operation_takes_and_gives_what_the_document_says(api):
    call = Client(api)
    try_service(call)
    try_creating(call)
    try_commands(call)
    try_terminal(call)
    try_ports(call)
    try_files(call)
    try_errors(call)
    try_timers(call)
    try_egress(call)
    try_snapshots(call)
    try_states(call)
    try_pools_and_tenants(call)
    try_templates(call)
    try_builds(call)
    call.finish(call("deleteSandbox"))
    assert not call.untried
