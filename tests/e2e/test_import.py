"""From registries, layouts and archives to templates. Equal images share one boot, which keeps this file quick."""

import contextlib
import gzip
import io
import json
import os
import signal
import struct
import subprocess
import tarfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import images
from support.authority import Authority
from support.cli import client_of, finish
from support.images import await_build, directory, hardlink, import_error, import_image, member, symlink, tar
from support.registry import BASIC, LOGIN, PASSWORD, USER, DockerRegistry, MockRegistry, skopeo
from support.server import KEY, wait_until

NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
ACCESS_LIST = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 6, 1234, 4, 4, -1, 16, 6, -1, 32, 4, -1)
RUN = {"User": "app", "WorkingDir": "/srv/app", "Env": ["PATH=/opt/bin:/usr/bin:/bin", "GREETING=a b=c"], "Cmd": ["sh"]}
LONG_NAME = "/".join(["t", *["long" * 30] * 3])
MADE_BY_THE_AGENT = {"dev", "proc", "sys", "run", "etc", "lib", "var", "usr", "srv"}


def zstd(data):
    return subprocess.run(["zstd"], input=data, capture_output=True, check=True).stdout


def layers():
    system = [
        *images.busybox(),
        *images.host_programs("tar"),
        member("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:70000:70001::/home/app:/bin/sh\n"),
        member("etc/group", b"root:x:0:\napp:x:70001:\nextra:x:9:app\n"),
        member("opt/bin/hello", b"#!/bin/sh\necho $GREETING\n", 0o755),
    ]
    first = [
        directory("t", 0o1777, xattrs={"user.replaced": b"1"}),
        member("t/setuid", b"x", 0o6755, uid=70000, gid=4_000_000),
        member("t/ping", b"x", 0o755, xattrs={"security.capability": NET_RAW, "user.binary": b"\0\xff\n"}),
        member("t/listed", mode=0o664, xattrs={"system.posix_acl_access": ACCESS_LIST}),
        member("t/null", mode=0o666, type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        member("t/disk", mode=0o660, type=tarfile.BLKTYPE, devmajor=259, devminor=300),
        member("t/pipe", type=tarfile.FIFOTYPE),
        member("t/holes", bytes(300_000) + b"middle" + bytes(300_000)),
        member("t/original", b"first"),
        hardlink("t/linked", "t/original"),
        *(member(f"t/{name}", name.encode(errors="surrogateescape")) for name in ("\xe9", "e\u0301", "\udcff", "a\nb")),
        *(member(f"t/{name}", b"old") for name in ("gone/a/b", "opaque/old", "opaque/sub/old", "to_file/a", "to_dir")),
        member(LONG_NAME, b"far"),
        symlink("t/far", LONG_NAME),
        directory("t/real"),
        symlink("t/absolute", "/t/real"),
        symlink("t/up", "../../../../t/real"),
    ]
    second = [
        directory("./t/", 0o2775, gid=9, xattrs={"user.new": b"2"}),
        member("t/.wh.gone"),
        member("t/opaque/sub/new", b"new"),
        member("t/opaque/.wh..wh..opq"),
        member("t/to_file", b"now a file"),
        directory("t/to_dir", 0o700),
        member("t/original", b"second"),
        hardlink("t/across", "t/linked"),
        member("t/absolute/one", b"1"),
        member("t/up/two", b"2"),
    ]
    return [tar(system), tar(first), tar(second)]


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    layout, tars = images.Layout(tmp_path_factory.mktemp("layout")), layers()
    image = layout.tag("app", layout.image(tars, **RUN))
    layout.tag("multi", layout.index(layout.image([tar([member("wrong")])], "s390x"), image))
    layout.tag("zstd", layout.image(tars, pack=zstd, **RUN))
    return layout


@pytest.fixture(scope="module")
def hosts(layout, tmp_path_factory):
    """The operator has opened 127.0.0.2 and named the plain ones. `closed` and `unlisted` are neither."""
    authority = Authority(tmp_path_factory.mktemp("tls") / "authority")

    def secure(address):
        return MockRegistry(layout, address, authority.server_context(address, ("http/1.1",)))

    mocks = {name: MockRegistry(layout) for name in ("plain", "mirror", "unlisted")}
    mocks |= {"secure": secure("127.0.0.2"), "storage": secure("127.0.0.2"), "closed": secure("127.0.0.1")}
    real = DockerRegistry(tmp_path_factory.mktemp("registry"))
    yield SimpleNamespace(**mocks, mocks=mocks.values(), real=real, authority=authority)
    for host in (real, *mocks.values()):
        host.close()


@pytest.fixture(autouse=True)
def well_behaved(hosts):
    for mock in hosts.mocks:
        mock.reset()


@pytest.fixture(scope="module")
def server(new_server, hosts):
    started = new_server(
        *("--plain-registry", f"{hosts.real.name}, {hosts.plain.name}"),
        *("--registry-mirror", f"{hosts.storage.name}={hosts.mirror.url}/cache/"),
        *("--registry-ca", hosts.authority.certificate, "--registry-allow-range", "127.0.0.2", "--max-image", "64M"),
    )
    yield started
    started.remove()


@pytest.fixture(scope="module")
def berth(server):
    return client_of(server)


@pytest.fixture(scope="module")
def release(berth, hosts, layout):
    """Of the template "app", from the real registry."""
    reference = hosts.real.push(layout, "multi", "team/app:1")
    done = berth.run(
        *("template", "import", "app", reference, "--registry-user", USER, "--password-stdin"),
        input=f"{PASSWORD}\r\n".encode(),
    )
    assert done.returncode == 0, done
    for stage in ("fetching layer 3 of 3", "unpacking layer 3 of 3", "writing the image"):
        assert stage in done.stderr
    return done.stdout.decode().strip().removeprefix("app@")


def small_image(layout, tag):
    """One that the server does not have, and its layer."""
    image = layout.tag(tag, layout.image([tar([member(tag, os.urandom(100_000))])]))
    return layout.read(image)["layers"][0]


def stored(server):
    """The files of images, and the nameless ones that the server has open."""
    held = []
    for fd in Path(f"/proc/{server.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            held += [path for path in [os.readlink(fd)] if "/state/" in path and "(deleted)" in path]
    return sorted(os.listdir(server.data_dir / "state/images")) + held


@pytest.fixture
def leaves_nothing(server, release):
    def state():
        return stored(server), server.api.list_all("/v1/templates"), server.children("berth-warden")

    templates = server.api.list_all("/v1/templates")
    in_use = {variant["image_hash"].removeprefix("sha256:") for each in templates for variant in each["variants"]}
    before = (sorted(in_use), templates, [])
    yield
    wait_until(lambda: state() == before, timeout=30)


def describe_tree(packed):
    """From what GNU tar makes of it. Tools differ in the times of directories, so those are left out."""
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        return {
            info.name.removeprefix("./"): (
                (info.type, oct(info.mode), info.uid, info.gid, info.linkname, info.devmajor, info.devminor),
                {key: value for key, value in info.pax_headers.items() if key.startswith("SCHILY.xattr.")},
                None if info.isdir() else info.mtime,
                images.digest_of(archive.extractfile(info).read()) if info.isreg() else None,
            )
            for info in archive
        }


def test_an_image_from_a_registry_starts_with_its_user_directory_and_environment(api, release):
    sandbox = api.create(template="app")
    assert sandbox.sh("id; pwd; hello; echo $HOME").splitlines() == [
        "uid=70000(app) gid=70001(app) groups=9(extra),70001(app)",
        "/srv/app",
        "a b=c",
        "/home/app",
    ]
    assert sandbox.sh("id -u; pwd; hello", user="root", cwd="/t", env={"GREETING": "own"}) == "0\n/t\nown"
    [variant] = api.call("GET", "/v1/templates/app:latest")["variants"]
    assert (variant["content_hash"], variant["config"]["cmd"], variant["has_base_snapshot"]) == (release, ["sh"], True)


def test_the_tree_is_what_umoci_unpacks(api, release, layout, tmp_path):
    subprocess.run(["umoci", "raw", "unpack", "--image", f"{layout.path}:app", tmp_path / "root"], check=True)
    command = ["tar", "-c", "--xattrs", "--xattrs-include=*", "--numeric-owner", "--sort=name", "--one-file-system"]
    theirs = describe_tree(subprocess.run([*command, "-C", tmp_path / "root", "."], capture_output=True).stdout)
    ours = describe_tree(api.create(template="app").run(*command, "-C", "/", ".", user="root").stdout)
    assert {"t/real/two", "t/opaque/sub/new", "t/\udcff", "t/disk"} < theirs.keys()
    assert "SCHILY.xattr.security.capability" in theirs["t/ping"][1]
    assert {name: ours.get(name) for name in theirs} == theirs
    assert {name.split("/")[0] for name in ours.keys() - theirs.keys()} <= MADE_BY_THE_AGENT


def test_every_form_of_an_image_gives_the_same_release(berth, release, layout, tmp_path):
    skopeo("copy", f"oci:{layout.path}:app", f"docker-archive:{tmp_path}/saved:app:1")
    skopeo("copy", f"oci:{layout.path}:app", f"oci-archive:{tmp_path}/oci.tar")
    subprocess.run(["tar", "-C", layout.path.parent, "-cf", tmp_path / "nested.tar", layout.path.name], check=True)

    def imported(*words, **options):
        return berth("template", "import", "app:again", *words, cwd=tmp_path, **options).removeprefix("app@")

    assert imported("saved") == release
    assert imported("-", "--pick", "app:1", input=gzip.compress((tmp_path / "saved").read_bytes(), 1)) == release
    assert imported("oci.tar") == release
    assert imported("nested.tar", "--pick", "multi") == release
    assert imported(f"{layout.path}/", "--pick", "zstd") == release
    assert "several images, so pick one (--pick): app, multi" in berth.fails("template", "import", "x", layout.path)
    assert "No such file" in berth.fails("template", "import", "x", "absent.tar.gz")
    assert "is not an OCI layout" in berth.fails("template", "import", "x", tmp_path)


def test_docker_s_manifests_and_digests_work_and_a_known_image_is_not_fetched_again(api, release, hosts, layout):
    reference = hosts.real.push(layout, "app", "team/app:docker", "--format", "v2s2")
    assert import_image(api, "app:docker", image=reference, registry_auth=LOGIN) == release
    digest = layout.tags["app"]["digest"]
    assert import_image(api, "app:pinned", image=f"{hosts.plain.name}/app:ignored@{digest}") == release
    assert [request.path.split("/")[3] for request in hosts.plain.requests] == ["manifests", "blobs"]


def test_a_refusal_says_what_to_do_and_no_password_is_kept(server, api, hosts, leaves_nothing):
    reference = f"{hosts.real.name}/team/app:1"
    assert "wants a user and password" in import_error(api, "x", image=reference)
    wrong = {"username": USER, "password": "not " + PASSWORD}
    assert "refused the user and password" in import_error(api, "x", image=reference, registry_auth=wrong)
    assert "not found" in import_error(api, "x", image=f"{reference}0", registry_auth=LOGIN)
    for file in [server.log, *server.data_dir.glob("state/records.db*")]:
        assert PASSWORD.encode() not in file.read_bytes() and BASIC.encode() not in file.read_bytes()


def test_tokens_are_renewed_and_a_redirect_takes_no_credential_along(api, hosts, layout, leaves_nothing):
    registry, tokens = hosts.secure, []

    def intercept(request):
        if request.path == "/token":
            assert request.headers["Authorization"] == BASIC
            assert request.query == {"a": "b", "service": "a service", "scope": "repository:team/app:pull"}
            tokens.append(f"token-{len(tokens)}")
            return request.reply(200, json.dumps({"access_token": tokens[-1]}).encode())
        if not tokens or request.headers["Authorization"] != f"Bearer {tokens[-1]}":
            return request.reply(401, WWW_Authenticate=f'Bearer realm="{registry.url}/token?a=b",service="a service"')
        tokens.append("each serves once")
        return "/blobs/" in request.path and request.reply(307, Location=hosts.storage.url + request.path)

    registry.intercept = intercept
    layout.tag("climbs", layout.image([tar([member("a")]), tar([member("../b")])]))
    error = import_error(api, "x", image=f"{registry.name}/team/app:climbs", registry_auth=LOGIN)
    assert "layer 2" in error and 'entry "../b": a path with ".."' in error
    assert [request.headers["Authorization"] for request in hosts.storage.requests] == [None] * 3


def test_a_failing_registry_is_tried_again_and_a_cut_download_goes_on(api, hosts, layout, leaves_nothing):
    plain = tar([member("a", os.urandom(100_000))])
    layer = layout.read(layout.tag("flaky", layout.image([plain, tar([member("../end")])])))["layers"][0]
    mishaps = [
        lambda request: request.reply(200, request.wanted, cut_at=30_000),
        lambda request: request.reply(503),
        lambda request: request.reply(200, request.wanted, cut_at=60_000),
    ]
    hosts.plain.intercept = lambda request: layer["digest"] in request.path and mishaps and mishaps.pop(0)(request)
    assert "layer 2 (" in import_error(api, "x", image=f"{hosts.plain.name}/app:flaky")
    ranges = [request.headers["Range"] for request in hosts.plain.requests if layer["digest"] in request.path]
    assert ranges == [None, "bytes=30000-", "bytes=30000-", "bytes=60000-"]


def test_a_mirror_comes_first_and_gets_no_password(api, release, hosts):
    source = {"image": f"{hosts.storage.name}/team/app:app", "registry_auth": LOGIN}
    assert import_image(api, "app:mirrored", **source) == release
    assert hosts.mirror.requests[0].path == "/v2/cache/team/app/manifests/app" and not hosts.storage.requests
    hosts.mirror.intercept = lambda request: request.reply(401, WWW_Authenticate='Basic realm="mirror"')
    assert import_image(api, "app:mirrored", **source) == release
    assert hosts.storage.requests and not any(request.headers["Authorization"] for request in hosts.mirror.requests)


def test_no_reference_realm_or_redirect_reaches_what_the_operator_has_not_opened(api, hosts):
    def refusal(reply):
        hosts.secure.intercept = reply
        return import_error(api, "x", image=f"{hosts.secure.name}/app:app")

    for name in (hosts.closed.name, f"localhost:{hosts.closed.server_port}", f"0x7f.1:{hosts.closed.server_port}"):
        assert "is not at a public address" in import_error(api, "x", image=f"{name}/app:app")
    for target, saying in [
        (f"{hosts.closed.url}/?signed", "is not at a public address"),
        (f"https://{hosts.secure.name}@{hosts.closed.name}/?signed", "is not at a public address"),
        (f"{hosts.unlisted.url}/?signed", "is plain HTTP"),
        (f"file://{hosts.authority.certificate}", "not an HTTP URL"),
    ]:
        for reply in (
            lambda request, url=target: request.reply(302, Location=url),
            lambda request, url=target: request.reply(401, WWW_Authenticate=f'Bearer realm="{url}"'),
        ):
            assert saying in (error := refusal(reply)) and "signed" not in error
    assert "redirects more than" in refusal(lambda request: request.reply(302, Location="/again"))
    assert (hosts.closed.connections, hosts.unlisted.connections) == (0, 0)


def test_a_registry_whose_certificate_is_not_trusted_is_refused(api, layout, tmp_path):
    context = Authority(tmp_path / "stranger").server_context("127.0.0.2", ("http/1.1",))
    with contextlib.closing(MockRegistry(layout, "127.0.0.2", context)) as stranger:
        assert "--registry-ca" in import_error(api, "x", image=f"{stranger.name}/app:app", registry_auth=LOGIN)
        assert not stranger.requests


def test_a_truncated_layer_a_wrong_digest_and_dot_dot_are_explained(berth, hosts, layout, tmp_path, leaves_nothing):
    def errors(tag):
        """From a registry, and from a layout."""
        sources = ([f"{hosts.plain.name}/app:{tag}"], [own.path, "--pick", tag])
        return [berth.fails("template", "import", "app", *source) for source in sources]

    own = hosts.plain.layout = images.Layout(tmp_path / "layout")
    os.truncate(own.file(small_image(own, "short")["digest"]), 5000)
    own.tag("cut", own.image([tar([member("a", os.urandom(100_000))])], pack=lambda data: images.compress(data)[:5000]))
    with own.file((changed := small_image(own, "changed"))["digest"]).open("r+b") as file:
        file.write(b"else")
    own.tag("swapped", own.image([tar([member("a")])], pack=lambda _: tar([member("b")])))
    own.tag("climbs", own.image([tar([member(f"a/../../../../..{tmp_path}/escaped", b"x")])]))
    own.tag("foreign", own.image([], "s390x"))
    try:
        for tag, saying in {
            "short": "it is truncated: it has 5000 of",
            "cut": "it is truncated, damaged or not a tar archive",
            "changed": f"and should be {changed['digest']}",
            "swapped": "unpacked: its digest is sha256:",
            "climbs": 'a path with ".." could lead outside the image',
            "foreign": "only for linux/s390x",
        }.items():
            assert all(saying in error for error in errors(tag)), (tag, errors(tag))
    finally:
        hosts.plain.layout = layout
    assert not (tmp_path / "escaped").exists()


def test_a_bad_archive_or_request_is_explained(api, hosts, leaves_nothing):
    whole = tar([member("a", b"x" * 512), member("b")])
    assert "truncated" in import_error(api, "x", whole[:1024])
    assert "not a tar archive" in import_error(api, "x", b"<html>" * 1000)
    unnamed = [{"Config": f"{digit * 64}.json", "Layers": []} for digit in "12"]
    saved = tar([member("manifest.json", json.dumps(unnamed).encode())])
    assert "pick one (--pick): 111111111111, 222222222222" in import_error(api, "x", saved)
    assert "empty" in import_error(api, "x", b"")
    assert "--max-image" in import_error(api, "x", zstd(tar([member("zeros", bytes(65 << 20))])))
    image = f"{hosts.plain.name}/app:app"
    for fields, saying in [
        ({"template": "x"}, "either image or upload_id"),
        ({"template": "x", "image": "/etc/passwd"}, "not an image's reference"),
        ({"template": "a/b", "image": image}, "is not of the form"),
        ({"template": "snap_x", "image": image}, "snap_"),
        ({"template": "x", "image": image, "workdir": "relative"}, "absolute"),
        ({"template": "x", "image": image, "resources": {"vcpu": 999}}, "vCPUs"),
    ]:
        api.request("POST", "/v1/templates:import", fields).refusal(400, saying)
    assert not hosts.plain.requests


@pytest.fixture
def stalled(server, berth, hosts, layout):
    """An import whose unpacker waits for a layer that does not come."""
    layer, asked, over = small_image(layout, "stalls"), threading.Event(), threading.Event()
    hosts.plain.intercept = lambda request: layer["digest"] in request.path and (asked.set() or over.wait())
    client = berth.start("template", "import", "app", f"{hosts.plain.name}/app:stalls")
    assert asked.wait(60)
    [warden] = server.children("berth-warden")
    [unpacker] = Path(f"/proc/{warden}/task/{warden}/children").read_text().split()
    yield SimpleNamespace(client=client, unpacker=Path("/proc", unpacker))
    over.set()
    client.kill()


def test_the_unpacker_has_nothing_but_its_descriptors_and_ctrl_c_ends_it(server, leaves_nothing, stalled):
    process = stalled.unpacker
    status = dict(line.split(":\t", 1) for line in (process / "status").read_text().splitlines() if ":\t" in line)
    [uid] = set(status["Uid"].split() + status["Gid"].split())
    assert int(uid) not in (0, Path(f"/proc/{server.pid}").stat().st_uid)
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapBnd"], 16)) == ("2", "1", 0)
    for kind in ("net", "mnt", "pid", "ipc"):
        assert os.readlink(process / "ns" / kind) != os.readlink(f"/proc/self/ns/{kind}")
    assert not os.listdir(process / "root") and len((process / "mountinfo").read_text().splitlines()) == 1
    assert KEY.encode() not in (process / "environ").read_bytes()
    assert len(os.listdir(process / "fd")) == 4 and "berth-" in (process / "cgroup").read_text()

    stalled.client.send_signal(signal.SIGINT)
    assert finish(stalled.client).returncode == 130
    assert server.api.list_all("/v1/builds")[0]["state"] == "cancelled"


def test_an_import_does_not_outlive_a_crash_of_the_server(server, leaves_nothing, stalled):
    os.kill(server.pid, signal.SIGKILL)
    assert finish(stalled.client).returncode == 1
    assert await_build(server.api, server.api.list_all("/v1/builds")[0])["state"] == "failed"
    wait_until(lambda: not stalled.unpacker.exists())
