"""Releases, tags and their storage, shown on an image that has no shell, no accounts and no /etc."""

import contextlib
import os

import pytest

from support import images
from support.api import Api
from support.cli import client_of
from support.images import import_error, import_image, member, tar
from support.server import wait_until


def root_tar(version):
    return tar([*images.host_programs("cat"), member("version", version)])


def version_in(sandbox):
    return sandbox.run("cat", "/version").stdout


def variants(api, name):
    return {variant["reference"]: variant for variant in api.call("GET", f"/v1/templates/{name}")["variants"]}


def image_file(server, variant):
    return server.data_dir / "state/images" / variant["image_hash"].removeprefix("sha256:")


@contextlib.contextmanager
def tenant(server, name, **limits):
    server.api.call("PUT", f"/v1/tenants/{name}", limits)
    yield Api(server.api.url, client_of(server)("key", "create", "--tenant", name))
    server.api.call("DELETE", f"/v1/tenants/{name}")
    wait_until(lambda: server.api.request("GET", f"/v1/tenants/{name}").status == 404)


@pytest.mark.firecracker
def test_an_image_with_no_shell_starts(api):
    import_image(api, "bare", root_tar(b"bare"), resources={"memory_mib": 256}, workdir="/made")
    sandbox = api.create(template="bare")
    assert version_in(sandbox) == b"bare" and sandbox.get()["resources"]["memory_mib"] == 256
    assert b"\nUid:\t0\t" in sandbox.run("cat", "/proc/self/status").stdout
    assert sandbox.run("sh").exit["exit_code"] == 127
    sandbox.write("/made/file", b"data")
    assert sandbox.run("cat", "file").stdout == b"data"
    assert [change["path"] for change in api.call("GET", f"{sandbox.path}/diff")["changes"]] == ["/made/file"]
    api.call("DELETE", "/v1/templates/bare")


def test_tags_move_and_what_runs_or_sleeps_keeps_its_release(server, api):
    berth = client_of(server)
    first = import_image(api, "app", root_tar(b"1"))
    old = api.create(template="app")
    second = import_image(api, "app", root_tar(b"2"), description="the second")
    assert old.get()["template_digest"] == first
    assert (version_in(old), version_in(api.create(template="app"))) == (b"1", b"2")
    pinned = api.create(template=f"app@{first[:19]}")
    assert (version_in(pinned), pinned.get()["template"]) == (b"1", f"app@{first}")
    pinned.delete()
    found = variants(api, "app")
    assert {name: variant["content_hash"] for name, variant in found.items()} == {
        "app:latest": second,
        f"app@{first}": first,
    }
    assert "app:latest (1 untagged)" in berth("template", "ls") and "the second" in berth("template", "ls")

    berth("template", "tag", f"app@{first}", "app:stable")
    berth("template", "tag", "app", "copy")
    assert berth("template", "ls", "app", "-q").split() == ["app:latest", "app:stable"]
    assert berth.json("template", "inspect", "copy")["content_hash"] == second
    berth("template", "tag", "app", "app:stable")
    assert berth("template", "prune") == "deleted 1 release"
    assert "not found" in berth.fails("template", "inspect", f"app@{first}")
    berth("template", "rm", "app:stable")
    assert list(variants(api, "app")) == ["app:latest"]

    snapshot = old.act("checkpoint")["snapshot_id"]
    for sandbox_id in api.sandbox_ids():
        api.operate("DELETE", f"/v1/sandboxes/{sandbox_id}")
    berth("template", "rm", "app", f"copy@{second}")
    wait_until(lambda: not image_file(server, found["app:latest"]).exists())
    revived = api.create(template=snapshot)
    api.call("DELETE", f"/v1/snapshots/{snapshot}")
    revived.act("suspend")
    assert version_in(revived) == b"1"
    revived.delete()
    wait_until(lambda: not image_file(server, found[f"app@{first}"]).exists())
    boots = [server.data_dir / "state/snapshots" / each["snapshots"][0]["snapshot_hash"] for each in found.values()]
    wait_until(lambda: not any(boot.exists() for boot in boots))
    api.request("DELETE", "/v1/templates/app").refusal(404)


def test_a_tenant_has_its_own_templates_and_pays_for_them(server, api):
    def used():
        return api.call("GET", "/v1/tenants/owner")["usage"]["storage_mib"]

    with tenant(server, "owner", max_storage_mib=8) as owner, tenant(server, "other") as other:
        import_image(owner, "base:own", root_tar(b"own"))
        own = variants(owner, "base")["base:own"]
        assert used() == -(-own["artifact_size_bytes"] // 2**20) and not own["system"]
        assert list(variants(other, "base")) == ["base:latest"]
        other.request("POST", "/v1/sandboxes", {"template": f"base@{own['content_hash']}"}).refusal(400, "not found")
        other.request("PUT", "/v1/templates/x/tags/y", {"source": "base:own"}).refusal(404)
        other.request("DELETE", "/v1/templates/base").refusal(403, "the system's")
        other.request("DELETE", "/v1/templates/seed?system=true").refusal(403, "operator")
        other.request("PUT", "/v1/templates/x/tags/y", {"source": "base", "system": True}).refusal(403, "operator")

        large = images.compress(tar([member(str(n), os.urandom(8) * 2**17) for n in range(6)]))
        assert "of storage left" in import_error(owner, "large", large)

        owner.call("PUT", "/v1/templates/base/tags/latest", {"source": "base:own"})
        assert version_in(sandbox := owner.create()) == b"own"
        sandbox.delete()
        owner.call("DELETE", "/v1/templates/base:latest")
        assert variants(owner, "base")["base:latest"]["system"] and image_file(server, own).exists()

        api.call("PUT", "/v1/templates/shared/tags/latest", {"source": "base", "system": True})
        assert variants(other, "shared")["shared:latest"]["system"]
        api.call("DELETE", "/v1/templates/shared?system=true")
        api.request("DELETE", "/v1/templates/base?system=true").refusal(412)
    wait_until(lambda: not image_file(server, own).exists())
    assert image_file(server, variants(api, "base")["base:latest"]).exists()
