"""E2B's template builds, tags and aliases, with its own Python client."""

import contextlib
import gzip
import uuid

import pytest
from e2b import BuildException, Sandbox, Template, wait_for_file

from support import builds, images
from support.api import Api
from support.e2b import pointed_at
from support.images import member, tar
from support.registry import LOGIN, DockerRegistry

# Stands in for a distribution's package manager.
APK = b'#!/bin/sh\necho "$*" >/asked\n'


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with contextlib.closing(DockerRegistry(tmp_path_factory.mktemp("registry"))) as running:
        yield running


@pytest.fixture(scope="module")
def builder(new_server, registry):
    server = new_server("--plain-registry", registry.name)
    with pointed_at(server):
        yield server
    print(server.log.read_text()[-8000:])
    server.remove()


@pytest.fixture(scope="module")
def image(tmp_path_factory, registry):
    files = [
        *images.busybox(),
        *images.host_programs("bash"),
        images.symlink("bin/bash", "/usr/bin/bash"),
        member("sbin/apk", APK, 0o755),
        member("usr/bin/git", mode=0o755),
        member("etc/passwd", b"root:x:0:0::/root:/bin/sh\nfirst:x:1000:1000::/:/bin/sh\n"),
        member("etc/profile", b"PATH=/usr/bin:/bin\n"),
    ]
    layout = images.Layout(tmp_path_factory.mktemp("layout"))
    layout.tag("app", layout.image([tar(files)], WorkingDir="/sbin"))
    return registry.push(layout, "app", "team/app:1")


def build(template, name, **options):
    lines = []
    info = Template.build(template, name, on_build_logs=lambda entry: lines.append(entry.message), **options)
    return info, lines


def test_a_template_is_built_from_an_image_with_every_kind_of_step(builder, image, tmp_path):
    (tmp_path / "site/deep").mkdir(parents=True)
    (tmp_path / "site/deep/page $x.txt").write_text("hello")
    (tmp_path / "note").write_text("a note")
    template = (
        Template(file_context_path=tmp_path)
        .from_image(image, **LOGIN)
        .copy("note", "renamed", mode=0o600)
        .set_envs({"PATH": "/opt/bin:$PATH", "TEXT": "it's $(not run) \\ $"})
        .run_cmd('echo "$(whoami) $PWD ${PATH%%:*} $TEXT" >/code/seen; seq 150')
        .set_user("worker")
        .set_workdir("/srv/app")
        .copy("site/**/*.txt", "./")
        .run_cmd("whoami >who", user="root")
        .set_start_cmd("httpd -p 8000 && sleep 1 && touch /code/up", wait_for_file("/code/up"))
    )
    info, lines = build(template, "App:v1", tags=["default"], cpu_count=1, memory_mb=512)
    assert (info.template_id, info.tags) == ("app", ["v1", "default"])
    assert [line for line in lines if line.isdigit()] == [str(number) for number in range(1, 151)]

    sandbox = Sandbox.create("app")
    assert sandbox.get_info().memory_mb == 512
    script = """wget -qO- '127.0.0.1:8000/deep/page%20$x.txt'; echo; whoami; pwd; cat who /code/seen /asked
    stat -c '%U %a' . /home/user/renamed; id -u user"""
    assert sandbox.commands.run(script).stdout.splitlines() == [
        *("hello", "worker", "/srv/app", "root", "user /home/user /opt/bin it's $(not run) \\ $"),
        *("add --no-cache sudo curl jq socat iproute2 procps ca-certificates", "worker 755", "user 600", "1001"),
    ]
    assert "NOPASSWD" in sandbox.files.read("/etc/sudoers.d/user", user="root")
    sandbox.kill()

    again, lines = build(template, "app:v2", cpu_count=1, memory_mb=512)
    assert lines.count("CACHED") == 7 and "1" not in lines
    assert Template.get_build_status(again).status == "ready"


def test_a_dockerfile_starts_from_the_same_image(builder, image):
    dockerfile, size = (
        f'FROM {image} AS a\nFROM a\nSHELL ["bash", "-c"]\nRUN echo $0 in $PWD; false',
        {"vcpu": 1, "memory_mib": 512},
    )
    builds.build(builder.api, "native", dockerfile, registry_auth=LOGIN, resources=size).failed("bash in /sbin")
    builds.build(builder.api, "native", dockerfile).failed("line 1: pull")


def test_tags_and_aliases_come_and_go(builder):
    assert Template.exists("base") and not Template.exists("tagged")
    info, _ = build(Template().from_template("base"), "tagged:v1")
    assert Template.exists("tagged") and Template.get_info("tagged").default_build is None

    assigned = Template.assign_tags("tagged:v1", ["default", "v1.0"])
    assert (uuid.UUID(assigned.build_id), assigned.tags) == (uuid.UUID(info.build_id), ["default", "v1.0"])
    tagged = {tag.tag: tag.build_id for tag in Template.get_tags("tagged")}
    assert tagged == dict.fromkeys(["default", "v1", "v1.0"], info.build_id)
    assert Template.get_info("default/tagged").default_build.build_id == info.build_id
    assert "default/tagged" in [name for one in builder.api.call("GET", "/templates") for name in one["names"]]
    builder.api.request("PATCH", "/v2/templates/tagged", {"public": True}).refusal(501, "publishing")

    with pytest.raises(BuildException):
        build(Template().from_template("absent"), "tagged")
    pages = Template.list_builds("tagged", limit=1)
    [failed], [ready] = pages.next_items(), pages.next_items()
    assert (failed.status, ready.build_id, sorted(ready.tags)) == ("error", info.build_id, sorted(tagged))
    assert not pages.has_next
    assert Template.list_builds("tagged", tags=["v1", "absent"]).next_items() == [ready]
    assert Template.list_builds("tagged", statuses=[failed.status]).next_items() == [failed]
    assert "tagged" in [one.template_id for one in Template.list().next_items()]

    Template.remove_tags("tagged", ["v1", "default"])
    assert [tag.tag for tag in Template.get_tags("tagged")] == ["v1.0"]
    assert Template.delete("tagged") and not Template.delete("tagged") and not Template.exists("tagged")


def test_a_failure_names_its_step(builder):
    failing = Template().from_template("base").set_envs({"A": "b"}).run_cmd("echo $A went wrong; exit 2")
    with pytest.raises(BuildException, match="exited with status 2: b went wrong"):
        build(failing, "failing")
    [last] = builder.api.call("GET", "/v1/builds?limit=1")["data"]
    status = builder.api.call("GET", f"/templates/failing/builds/{uuid.UUID(last['id'][4:])}/status")
    assert (status["status"], status["reason"]["step"]) == ("error", "2")
    with pytest.raises(BuildException, match="not found"):
        build(Template().from_template("absent"), "failing")
    with pytest.raises(BuildException, match="AWS"):
        build(Template().from_aws_registry("127.0.0.1:9/app", "id", "key", "region"), "failing")
    with pytest.raises(BuildException, match="no good"):
        build(Template().from_template("base"), "no good")
    with pytest.raises(BuildException, match="ceiling"):
        build(Template().from_template("base"), "failing", max_cpu_count=4)
    assert not Template.exists("failing")


def test_an_upload_needs_its_address_and_no_key(builder):
    path, nobody = f"/templates/t/files/{'0' * 64}", Api(builder.api.url, "")
    link = builder.api.call("GET", path)
    address, body = link["url"].removeprefix(builder.api.url), gzip.compress(tar([]))
    assert not link["present"] and address.startswith("/templates/")
    for forged in (address[:-1], address.replace("=default.", "=other."), address.partition("?")[0]):
        nobody.request("PUT", forged, body, {"Authorization": None}).refusal(401)
    assert not builder.api.call("GET", path)["present"]
    nobody.call("PUT", address, body, {"Authorization": None})
    assert builder.api.call("GET", path)["present"]
