import re
import subprocess

from support.api import Api
from support.counter import has_no_chunks, machines
from support.server import clean_environment, wait_until

TENANT = "/v1/tenants/acme"


def test_a_tenant_is_held_to_its_limits_and_erased_whole(start_server):
    server = start_server()
    operator = server.api
    operator.call("PUT", TENANT, {"max_sandboxes": 2, "max_memory_mib": 1024, "max_storage_mib": 1})
    command = [server.program, "key", "create", "--tenant", "acme", "--data-dir", server.data_dir]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, env=clean_environment()).stdout
    acme = Api(operator.url, re.search("e2b_[0-9a-f]+", printed).group())
    acme.request("PUT", TENANT, {"max_sandboxes": None}).refusal(403)

    first = acme.create()
    assert (
        acme.request("POST", "/v1/sandboxes", {"template": "base"}).refusal(429, "memory")["code"] == "quota_exceeded"
    )
    assert acme.wait(acme.call("POST", f"{first.path}:suspend"))["terminal_error_code"] == "quota_exceeded"
    assert first.sh("echo still running") == "still running"

    assert operator.call("PUT", TENANT, {"max_storage_mib": None})["max_sandboxes"] == 2
    first.act("suspend")
    second = acme.create()
    first.post("files:stat", path=".").refusal(429, "memory")
    assert "at most 2 sandboxes" in second.act("fork")["results"][0]["error"]["message"]
    snapshot = second.act("checkpoint")["snapshot_id"]
    usage = operator.call("GET", TENANT)["usage"]
    assert (usage["sandboxes"], usage["memory_mib"]) == (2, 1024) and usage["storage_mib"] > 1

    own = operator.create()
    operator.request("GET", f"/v1/snapshots/{snapshot}").refusal(404)
    operator.request("POST", "/v1/sandboxes", {"template": snapshot}).refusal(400, "not found")
    operator.request("POST", f"{own.path}:rollback", {"snapshot_name": snapshot}).refusal(404)

    assert operator.call("DELETE", TENANT)["state"] == "erasing"
    acme.request("GET", "/v1/sandboxes").refusal(401)
    wait_until(lambda: operator.request("GET", TENANT).status == 404)
    assert has_no_chunks(server, "acme") and len(machines(server)) == 1
    assert not list(server.data_dir.glob("state/snapshots/snap_*")) and own.sh("echo spared") == "spared"
    for table in ("sandboxes", "snapshots", "operations", "sessions", "api_keys", "pools"):
        assert not server.query(f"SELECT * FROM {table} WHERE tenant = 'acme'")
