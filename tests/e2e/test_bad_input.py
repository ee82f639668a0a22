"""Requests that are wrong get a clear error, leave nothing behind and disturb no sandbox."""

import json

import pytest

JSON = {"Content-Type": "application/json"}
MIB = 1024 * 1024


@pytest.fixture(autouse=True)
def nothing_is_left(server, shared):
    def holdings():
        counts = [server.query(f"SELECT count(*) FROM {table}") for table in ("sandboxes", "operations", "sessions")]
        return server.pid, counts, sorted((server.data_dir / "state/machines").iterdir())

    before = holdings()
    yield
    assert holdings() == before
    assert shared.read("/etc/hostname")


def cases(*rows):
    """Names each row by the start of its first value, which can be far too long for a name."""
    return [pytest.param(*row, id=ascii(row[0])[:48]) for row in rows]


@pytest.mark.parametrize(
    ("body", "status", "saying"),
    cases(
        (b'{"template": "base"', 400, "line 1"),
        (b'{"template": "base"} more', 400, "malformed JSON"),
        (b'{"template": "a", "template": "base"}', 400, "duplicate"),
        (b'{"template": "base", "name": "\xff"}', 400, "malformed JSON"),
        (b'{"template": "base", "name": "\\ud800"}', 400, "malformed JSON"),
        (b'{"template": "base\\u0000"}', 400, "NUL"),
        (b'{"\\u0000": 1, "template": "base"}', 400, "NUL"),
        (b'{"resources": {"vcpu": 99999999999999999999}}', 400, "too big"),
        (b"[" * MIB, 400, "nested"),
        (b'{"a":' * 100_000, 400, "nested"),
        (b'["base"]', 422, "object"),
        (b"null", 422, "object"),
        (b"", 422, "template is required"),
        (b" " * (2 * MIB + 1), 413, str(2 * MIB)),
    ),
)
def test_a_body_that_is_not_a_json_object_is_refused(api, body, status, saying):
    assert api.request("POST", "/v1/sandboxes", body, JSON).refusal(status, saying)["code"] == "invalid_request"


def test_a_chunked_body_has_the_same_limit(api):
    api.request("POST", "/v1/sandboxes", iter([b" " * MIB] * 3), JSON).refusal(413)


@pytest.mark.parametrize(
    ("headers", "status", "saying"),
    cases(
        ({"Content-Type": "text/plain"}, 415, "application/json"),
        ({"Content-Type": None}, 415, "application/json"),
        ({"Content-Encoding": "gzip"}, 415, "Content-Encoding"),
        ({"Idempotency-Key": "k" * 1025}, 400, "1024"),
        ({"Idempotency-Key": "caf\xe9"}, 400, "ASCII"),
    ),
)
def test_a_wrong_header_is_refused(api, headers, status, saying):
    api.request("POST", "/v1/sandboxes", json.dumps({"template": "base"}), {**JSON, **headers}).refusal(status, saying)


@pytest.mark.parametrize(
    ("fields", "status", "field"),
    cases(
        ({"template": "missing"}, 400, "template"),
        ({"template": "base:missing"}, 400, "template"),
        ({"template": "base@sha256:000000000000"}, 400, "template"),
        ({"template": "../../etc/passwd"}, 400, "template"),
        ({"template": "\N{SHIP}" * 5000}, 400, "template"),
        ({"template": 7}, 422, "template"),
        ({"runtime": "gvisor"}, 400, "runtime"),
        ({"name": "n" * 257}, 400, "name"),
        ({"env": {"A": 1}}, 422, "env"),
        ({"env": {"A=B": ""}}, 400, "env"),
        ({"env": {"A": "v" * 8193}}, 400, "env"),
        ({"env": {f"V{n}": "" for n in range(257)}}, 400, "env"),
        ({"metadata": {"nested": {}}}, 422, "metadata"),
        ({"metadata": {"fraction": 0.5}}, 422, "metadata"),
        ({"metadata": {str(n): "v" * 1024 for n in range(17)}}, 400, "metadata"),
        ({"resources": []}, 422, "resources"),
        ({"resources": {"vcpu": 0}}, 400, "resources.vcpu"),
        ({"resources": {"vcpu": 2**32 + 1}}, 400, "resources.vcpu"),
        ({"resources": {"vcpu": "2"}}, 422, "resources.vcpu"),
        ({"resources": {"memory_mib": 1}}, 400, "resources.memory_mib"),
        ({"resources": {"disk_mib": 2**30}}, 400, "resources.disk_mib"),
        ({"network_policy": {}}, 422, "network_policy.egress"),
        ({"volumes": []}, 400, "volumes"),
    ),
)
def test_a_wrong_or_unbuilt_field_of_a_create_is_named(api, fields, status, field):
    api.request("POST", "/v1/sandboxes", {"template": "base", **fields}).refusal(status, field=field)


def test_more_memory_than_the_machine_has_is_refused(api):
    with open("/proc/meminfo") as meminfo:
        total_mib = int(meminfo.readline().split()[1]) // 1024
    body = {"template": "base", "resources": {"memory_mib": total_mib + 1}}
    api.request("POST", "/v1/sandboxes", body).refusal(400, "the machine has", field="resources.memory_mib")


@pytest.mark.parametrize(
    ("fields", "status", "field"),
    cases(
        ({"command": None}, 422, "command"),
        ({"command": "ls -l"}, 422, "command"),
        ({"command": ["ls", 1]}, 422, "command"),
        ({"command": []}, 400, "command"),
        ({"command": [""]}, 400, "command"),
        ({"command": ["x"] * 4097}, 400, "command"),
        ({"command": ["y" * 262145]}, 400, "command"),
        ({"cwd": "/tmp\n"}, 400, "cwd"),
        ({"cwd": "/" * 4097}, 400, "cwd"),
        ({"env": {"1ST": ""}}, 400, "env"),
        ({"user": ""}, 400, "user"),
        ({"timeout": 30}, 422, "timeout"),
        *(({"timeout": text}, 400, "timeout") for text in ("30", "0s", "-1s", "1e9s", "1h30m", "9" * 20 + "d")),
        ({"stdin": "yes"}, 422, "stdin"),
        ({"pty": {"cols": 80}}, 422, "pty.rows"),
        ({"pty": {"cols": 65536, "rows": 1}}, 400, "pty.cols"),
    ),
)
def test_a_wrong_field_of_a_command_is_named(shared, fields, status, field):
    shared.post("commands", **{"command": ["true"], **fields}).refusal(status, field=field)


@pytest.mark.parametrize(
    ("route", "fields", "status", "field"),
    cases(
        ("files:stat", {}, 422, "path"),
        ("files:remove", {"path": "", "recursive": True}, 400, "path"),
        ("files:list", {"path": "/", "depth": -1}, 400, "depth"),
        ("files:read", {"path": "/etc/passwd"}, 422, "length"),
        ("files:read", {"path": "/etc/passwd", "length": 16 * MIB + 1}, 400, "length"),
        ("files:write", {"path": "file", "data_base64": "not base64"}, 400, "data_base64"),
        ("files:write_batch", {"entries": [7]}, 422, "entries.path"),
        ("files:write_batch", {"entries": [{"path": "f", "data_base64": ""}] * 1025}, 413, "entries"),
        ("files:rename", {"old_path": ".bashrc"}, 422, "new_path"),
        ("files:changes_enable", {"roots": [7]}, 422, "roots"),
        ("files:modified", {"since": "yesterday"}, 400, "since"),
        ("processes/proc_a:signal", {"signal": 65}, 400, "signal"),
    ),
)
def test_a_wrong_field_of_another_request_is_named(shared, route, fields, status, field):
    shared.post(route, **fields).refusal(status, field=field)


@pytest.mark.parametrize(
    ("target", "saying"),
    cases(
        ("/v1/sandboxes/op_123", "sbx_"),
        ("/v1/sandboxes/sbx_..%2F..%2Fapi-key", "sandbox_id"),
        ("/v1/sandboxes/sbx_%00", "sandbox_id"),
        ("/v1/sandboxes/sbx_%ff", "sandbox_id"),
        ("/v1/sandboxes/sbx_" + "a" * 9000, "sandbox_id"),
        ("/v1/operations/op_a?wait=61", "wait"),
        ("/v1/sandboxes?limit=-1", "limit"),
        ("/v1/sandboxes?limit=65536", "limit"),
        ("/v1/sandboxes?cursor=forged", "cursor"),
        ("/v1/sandboxes?state=sleepy", "sleepy"),
        ("/v1/sandboxes?metadata=alone", "KEY=VALUE"),
        ("/v1/sandboxes?metadata=%ff=%ff", "UTF-8"),
        ("/v1/sandboxes?limit=%z", "query"),
        ("{sandbox}/files", "?path="),
        ("{sandbox}/files?path=/etc/passwd%00.txt", "query"),
        ("{sandbox}/files?path=/etc/passwd&offset=" + "9" * 30, "offset"),
    ),
)
def test_a_wrong_url_is_explained(api, shared, target, saying):
    api.request("GET", target.format(sandbox=shared.path)).refusal(400, saying)


def test_json_with_very_many_values_is_refused_before_it_is_parsed(api):
    api.request("POST", "/v1/sandboxes", {"template": "base", "padding": [{}] * 100_000}).refusal(413, "values")
