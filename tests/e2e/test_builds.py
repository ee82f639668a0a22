"""Dockerfile builds. Every new image has to boot, so most of these start from a small one, and few succeed."""

import lzma
import os
import re
import shutil
import signal
import subprocess

import pytest

from support import images, web
from support.api import Api, read_events
from support.builds import EVENTS, begin, build, follow
from support.cli import client_of, finish
from support.images import directory, hardlink, member, symlink, tar
from support.policies import Secret, policy
from support.server import wait_until

ACCOUNTS = [
    member("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:70:71::/home/app:/bin/sh\n"),
    member("etc/group", b"root:x:0:\napp:x:71:\nstaff:x:50:\n"),
]
OLD_FILES = [member(f"old/{name}", b"old") for name in ("gone", "emptied/a", "moved/a", "moved/sub/b", "kept")]
WAITING = "FROM tiny\nRUN echo begun; sleep 600"
PAGE = "wget -qO- 127.0.0.1:8000"

WEB_APP = """\
# syntax=docker/dockerfile:1
ARG BASE=base
FROM $BASE AS unused
RUN false

FROM $BASE AS fetch
USER root
run curl -fsS -o /tmp/site.deb https://packages.test/site.deb \\
    # the policy allows no other host
    && ! curl -sS http://elsewhere.test/ \\
    && dpkg -i /tmp/site.deb

FROM tiny
ARG WORD
ENV SITE=/srv/site
WORKDIR $SITE
COPY --from=fetch /usr/share/site/ ./
COPY . /context/
EXPOSE 8000
RUN echo "$WORD" >word
USER app
CMD echo "$SITE $(id -un) ${OWN-}" >/dev/shm/started; sleep 1; exec httpd -f -p 8000
"""


@pytest.fixture(scope="module")
def builder(new_server, network):
    server = new_server(variables=network.settings)
    images.import_image(server.api, "tiny", tar([*images.busybox(), *ACCOUNTS, *OLD_FILES]), system=True)
    yield server
    print(server.log.read_text()[-8000:])
    server.remove()


@pytest.fixture
def api(builder):
    yield builder.api
    builder.delete_sandboxes()


def machines(server):
    return list((server.data_dir / "state/machines").iterdir())


def release_of(api, name):
    return [variant["content_hash"] for variant in api.call("GET", f"/v1/templates/{name}")["variants"]]


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def debian_package(root):
    control = "Package: site\nVersion: 1\nArchitecture: all\nMaintainer: tests\nDescription: a page\n"
    write_files(root, {"DEBIAN/control": control, "usr/share/site/index.html": "from the package"})
    subprocess.run(["dpkg-deb", "-Zgzip", "--build", root, f"{root}.deb"], check=True, capture_output=True)
    return root.with_suffix(".deb").read_bytes()


def test_a_multi_stage_build_gives_sandboxes_that_answer_at_once(builder, api, network, records, tmp_path):
    package, secret, berth = debian_package(tmp_path / "site"), Secret(api), client_of(builder)
    network.serve("packages.test", lambda _: web.Reply(package))
    network.serve("elsewhere.test", lambda _: web.Reply(b""))
    files = {
        "Dockerfile": "\ufeff" + WEB_APP.replace("\n", "\r\n"),
        ".dockerignore": "**/*.key\r\nlogs\r\n!logs/keep\r\n*ockeri*\r\nDockerfile",
    }
    context = write_files(tmp_path / "context", files | dict.fromkeys(["é", "a/b.key", "logs/old", "logs/keep"], "x"))
    command = ["template", "build", "-t", "web", context, "--secret", f"{secret.name}@packages.test", "--ready", PAGE]

    first = berth.run(*command, "--build-arg", "WORD=one")
    assert first.returncode == 0, first.stderr
    assert first.stdout.decode() == f"web@{release_of(api, 'web')[0]}\n"
    assert "Setting up site (1)" in first.stderr and "line 19: EXPOSE is skipped" in first.stderr
    [request] = records.requests
    assert request.header("authorization") == f"Bearer {secret.value}"
    assert (machines(builder), api.sandbox_ids()) == ([], set())
    kept = [*builder.data_dir.glob("state/images/*"), *builder.data_dir.glob("state/snapshots/step_*/memory")]
    assert subprocess.run(["grep", "-lF", secret.value, *kept]).returncode == 1

    sandbox = api.create(template="web", env={"OWN": "the sandbox's"})
    assert sandbox.sh(f"{PAGE}; echo; cat word /dev/shm/started") == "from the package\none\n/srv/site app"
    assert sandbox.sh("echo ${WORD-unset}; find /context -type f | sort") == "unset\n/context/logs/keep\n/context/é"
    assert "packages.test" not in str(sandbox.get())

    os.utime(context / "é", (1, 1))
    second = berth.run(*command, "--build-arg", "WORD=two")
    assert second.returncode == 0, second.stderr
    assert re.findall(r"\] (RUN|COPY|WORKDIR) .*\n(CACHED)?", second.stderr) == [
        *((name, "CACHED") for name in ("RUN", "WORKDIR", "COPY", "COPY")),
        ("RUN", ""),
    ]
    assert len(records.requests) == 1
    api.call("PUT", "/v1/pools/web", {"replicas": 1})
    wait_until(lambda: api.call("GET", "/v1/pools/web")["ready"])
    assert api.create(template="web").sh(f"{PAGE}/word") == "two"
    api.call("DELETE", "/v1/pools/web")

    # The first keeps its release, and gets its server back with its machine.
    sandbox.act("stop")
    sandbox.act("start")
    assert sandbox.sh(f"{PAGE}/word") == "one"
    # No snapshot of this size exists yet.
    other = api.create(template="web", resources={"memory_mib": 256}, env={"OWN": "the sandbox's"}, idle_timeout="3s")
    assert other.sh(f"{PAGE}/word; cat /dev/shm/started") == "two\n/srv/site app"
    wait_until(lambda: other.get()["state"] == "suspended")


FILES = """\
FROM tiny AS made
RUN mkdir -p /out/d && echo hi >/out/d/one && ln /out/d/one /out/d/two && chown app:app /out/d/one \\
    && chmod 4755 /out/d/one && ln -s d/one /out/link && mkfifo /out/d/pipe && touch /out/a.so /out/.b.so

FROM made
RUN <<EOF
rm -r /old/gone /old/emptied
mkdir /old/emptied && touch /old/emptied/new
mv /old/moved /old/here && rm /old/here/a
mkdir -m 750 /run/server && chown app /run/server
sleep 600 &
EOF
RUN <<EOF
#!/bin/awk BEGIN { print "by its own interpreter" >"/awk" }
EOF
RUN ["sh", "-c", "! pidof sleep"]
COPY --chown=app:staff --chmod=640 *.txt link [x].js /new/texts/
COPY --from=0 /out/d /out/link /out/*.so /from/
COPY --from=made /out/link /renamed
COPY tree tree/old/d* /
COPY a.txt /run/server/
RUN chmod 600 /run/server/a.txt
ADD packed.tar.xz a.txt /added/
ARG WHO=world
COPY <<expanded <<'literal' /documents/
it's "$WHO"
expanded
$WHO
literal
"""


def debugfs(image, request):
    return subprocess.run(["debugfs", "-R", request, image], capture_output=True, text=True, check=True).stdout


def names_in(image, path):
    return {line.split("/")[5] for line in debugfs(image, f"ls -p {path}").split()} - {".", ".."}


def test_files_come_out_of_a_build_as_they_would_from_docker(builder, api):
    packed = [member("p/file", b"packed", 0o600, {"user.k": b"\0v"}, uid=7, gid=8), hardlink("p/again", "p/file")]
    context = [
        *(member(name, name.encode(), uid=1234) for name in ("a.txt", "b.txt", "sub/c.txt", "[x].js")),
        symlink("link", "../../sub/c.txt"),
        directory("tree", 0o700),
        member("tree/old/large", bytes(range(256)) * 2500),
        symlink("tree/old/dangling", "/nowhere"),
        member("packed.tar.xz", lzma.compress(tar(packed))),
    ]
    made = build(api, "files", FILES, images.compress(tar(context))).succeeded()
    sandbox = api.create(template="files")

    def listing(path):
        return sandbox.sh(f"cd {path}; find . | sort | xargs stat -c '%n %A %u:%g'").splitlines()

    assert sandbox.sh("cd /old; find . | sort").split() == [
        *(".", "./dangling", "./emptied", "./emptied/new", "./here", "./here/sub", "./here/sub/b", "./kept", "./large")
    ]
    assert listing("/run/server") == [". drwxr-x--- 70:0", "./a.txt -rw------- 0:0"]
    assert sandbox.sh("readlink /dangling") == "/nowhere"
    assert sandbox.read("/old/large") == bytes(range(256)) * 2500
    assert listing("/new") == [". drwxr-xr-x 70:50", "./texts drwxr-xr-x 70:50"] + [
        f"./texts/{name} -rw-r----- 70:50" for name in ("[x].js", "a.txt", "b.txt", "link")
    ]
    assert listing("/from")[1:] == [
        *("./.b.so -rw-r--r-- 0:0", "./a.so -rw-r--r-- 0:0", "./link -rwsr-xr-x 70:71", "./one -rwsr-xr-x 70:71"),
        *("./pipe prw-r--r-- 0:0", "./two -rwsr-xr-x 70:71"),
    ]
    assert listing("/added")[1:] == [
        *("./a.txt -rw-r--r-- 0:0", "./p drwxr-xr-x 0:0", "./p/again -rw------- 7:8", "./p/file -rw------- 7:8")
    ]
    assert sandbox.sh("stat -c %h /from/one /out/d/one /added/p/file /renamed; stat -c %a /").split() == [
        *"2221",
        "755",
    ]
    assert sandbox.sh("cat /new/texts/link /renamed /awk /documents/*").splitlines() == [
        *("sub/c.txthi", "by its own interpreter", 'it\'s "world"', "$WHO")
    ]

    # Nothing of the agent's is in the image, and attributes are.
    [variant] = api.call("GET", "/v1/templates/files")["variants"]
    image = builder.data_dir / "state/images" / variant["image_hash"].removeprefix("sha256:")
    assert names_in(image, "/etc") == {"passwd", "group"}
    assert not names_in(image, "/") & {"proc", "sys", "dev", "var", "lib"}
    assert "user.k (2) = 00 76" in debugfs(image, "ea_list /added/p/file")

    again = build(api, "files:again", FILES, tar(context)).succeeded()
    assert again.cached == [2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15]
    assert again.build["release"] == made.build["release"]


def test_an_image_with_no_shell_builds_and_starts(builder, api, tmp_path):
    root = [member("etc/hosts", b"covered"), member("usr/lib/file", b"x"), symlink("lib", "usr/lib")]
    (tmp_path / "root.tar").write_bytes(tar(root))
    (tmp_path / "Containerfile").write_text(
        "FROM scratch AS wanted\nADD root.tar /\nCOPY --from=tiny /bin/busybox /\nCMD false\nFROM tiny\nRUN false"
    )
    options = ["--target", "wanted", "--start", '["/busybox", "httpd", "-f", "-p", "8000", "-h", "/"]']
    client_of(builder)("template", "build", "-t", "bare", *options, tmp_path)
    assert api.create(template="bare").run("/busybox", "wget", "-qO-", "127.0.0.1:8000/lib/file").stdout == b"x"


def test_a_start_that_fails_fails_the_build_with_its_output(builder, api, network, records):
    old = build(api, "app", "FROM tiny").succeeded().build["release"]
    network.serve("allowed.test", lambda _: web.Reply(b"reached\n"))
    network.serve("denied.test", lambda _: web.Reply(b"leaked\n"))
    start = {"command": "wget -qO- allowed.test; wget -qO- denied.test; exit 3", "ready": "sleep 600"}
    dies = begin(api, "app", "FROM tiny", start=start, template_network_policy=policy("allowed.test"))
    never = begin(api, "app", "FROM tiny", start={"ready": "echo not yet; false", "timeout_seconds": 3})

    follow(api, never).failed("did not pass within 3 s", "exited with status 1: not yet")
    assert "reached" in follow(api, dies).failed("the start command exited with status 3", "reached").log
    assert [request.host for request in records.requests] == ["allowed.test"]
    assert (release_of(api, "app"), machines(builder)) == ([old], [])


@pytest.mark.parametrize(
    ("step", "context", "saying"),
    [
        ("RUN echo oh no >&2; exit 7", None, "the command exited with status 7: oh no"),
        ("USER nobody-here\nRUN true", None, 'no user "nobody-here"'),
        ("RUN touch /.wh.bin", None, "marks a deletion"),
        ("COPY a /", None, "no context"),
        ("COPY ../../etc/passwd /", tar([]), '"etc/passwd" is not in the build\'s context'),
        ("COPY out /", tar([symlink("out", "/etc/passwd")]), "is not in the build's context"),
        ("COPY a /", tar([symlink("a", "b"), symlink("b", "a")]), "is not in the build's context"),
        ("COPY a /", tar([hardlink("a", "../../etc/passwd")]), "a hard link to no file"),
        ("COPY a /", tar([member("a", bytes(9000))])[:2000], "the archive is damaged"),
        (
            "COPY a /",
            tar([member("a", xattrs={"user.a": bytes(60000)}), *(hardlink(str(i), "a") for i in range(1200))]),
            "too many files",
        ),
        ("COPY a /", b"this is no archive" * 100, "the archive is damaged"),
        ("COPY a /bin/busybox/", tar([member("a", bytes(5_000_000))]), "/bin/busybox"),
        ("COPY --chmod=u+x a /", tar([member("a")]), "in octal"),
        ("COPY --from=tiny /absent /", None, "/absent: No such file"),
        ("COPY --from=later a /\nFROM tiny AS later\nCOPY --from=0 b /", None, 'no stage before this one is "later"'),
        ("FROM --platform=linux/s390x tiny", None, 'not "linux/s390x"'),
        ("FROM $UNSET", None, "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_step_that_cannot_be_done_says_why_and_leaves_nothing(builder, api, step, context, saying):
    failure = build(api, "never", f"FROM tiny\n{step}", context).failed(saying)
    assert ".wh." in step or re.match("line [23]: ", failure.build["error"]["message"])
    api.request("GET", "/v1/templates/never").refusal(404)
    assert machines(builder) == []


def test_a_wrong_request_makes_no_build(builder, api, tmp_path):
    before = api.list_all("/v1/builds")
    for fields, saying in [
        ({"dockerfile": "FROM tiny\n\nONBUILD RUN x"}, "line 3: ONBUILD is not supported"),
        ({"template": "no good"}, "no good"),
        ({"target": "absent"}, 'no stage "absent"'),
        ({"context": "upl_absent"}, "not found"),
        ({"start": {"timeout_seconds": 0}}, "timeout_seconds"),
        ({"resources": {"memory_mib": 1}}, "MiB of memory"),
        ({"network_policy": policy("not a host")}, "not a host"),
    ]:
        api.request("POST", "/v1/builds", {"template": "t", "dockerfile": "FROM tiny", **fields}).refusal(400, saying)
    berth = client_of(builder)
    assert "Dockerfile: No such file" in berth.fails("template", "build", "-t", "t", tmp_path)
    (tmp_path / "Dockerfile").write_text("FROM tiny", encoding="utf-16")
    assert "save it as UTF-8" in berth.fails("template", "build", "-t", "t", tmp_path)
    assert "line 2:" in berth.fails("template", "build", "-t", "t", "-f", "-", tmp_path, input=b"# caf\xe9\nFORM x")
    assert api.list_all("/v1/builds") == before


def test_the_log_is_bounded_keeps_the_end_of_a_failure_and_resumes(api):
    script = r"printf 'a\033[31mb\033[0m\n1%%\r2%%\r\n\377\n'; seq 30000; false"
    request = {"template": "noisy", "dockerfile": f"FROM tiny\nRUN {script}"}
    first, retry = (api.call("POST", "/v1/builds", request, {"Idempotency-Key": "once"}) for _ in range(2))
    assert first["id"] == retry["id"]
    outcome = follow(api, first).failed("29999 30000")
    messages = [entry["message"] for entry in outcome.entries]
    assert messages[3:7] == ["ab", "2%", "\ufffd", "1"] and messages[-1] == "30000"
    assert "The log is full" in outcome.log and "25000" not in messages
    assert [entry["sequence"] for entry in outcome.entries] == list(range(1, len(messages) + 1))
    path, resumed = f"/v1/builds/{first['id']}/log", {**EVENTS, "Last-Event-ID": str(len(messages) - 2)}
    with api.open("GET", path, headers=resumed) as response:
        assert list(read_events(response)) == [*outcome.entries[-2:], outcome.build]
    assert api.list_all(f"{path}?after={len(messages) - 150}") == outcome.entries[-150:]


def test_a_tenant_has_its_own_builds_and_cache_and_they_count_against_it(builder, api):
    api.call("PUT", "/v1/tenants/acme", {"max_sandboxes": 1})
    acme = Api(api.url, re.search("e2b_[0-9a-f]+", client_of(builder)("key", "create", "--tenant", "acme")).group())
    dockerfile = "FROM tiny\nRUN touch /mine\nRUN false"
    ours = build(api, "t", dockerfile).failed()
    assert build(api, "t", dockerfile).cached == [2]
    assert build(api, "t", dockerfile, no_cache=True).cached == []
    assert build(acme, "t", dockerfile).cached == []
    acme.request("GET", f"/v1/builds/{ours.build['id']}/log").refusal(404)
    upload = api.call("POST", "/v1/uploads", b"x")["id"]
    acme.request("POST", "/v1/builds", {"template": "t", "dockerfile": dockerfile, "context": upload}).refusal(400)

    follow(acme, begin(acme, "t", WAITING), until="begun")
    assert acme.sandbox_ids() == set()
    acme.request("POST", "/v1/sandboxes", {"template": "tiny"}).refusal(429, "at most 1 sandboxes")
    api.call("DELETE", "/v1/tenants/acme")
    wait_until(lambda: api.request("GET", "/v1/tenants/acme").status == 404)
    assert machines(builder) == []

    api.call("POST", "/v1/templates:prune")
    assert not list((builder.data_dir / "state/snapshots").glob("step_*"))


def test_builds_take_turns_and_ctrl_c_cancels(builder, api, tmp_path):
    (tmp_path / "Dockerfile").write_text(WAITING)
    process = client_of(builder).start("template", "build", "-t", "never", tmp_path)
    assert any(line.strip() == b"begun" for line in process.stderr)
    others = [begin(api, "never", WAITING) for _ in range(max(2, os.cpu_count() // 2))]
    follow(api, others[-1], until="Waiting for other builds to end")
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130
    client_of(builder)("build", "cancel", *(other["id"] for other in others))
    assert {one["state"] for one in client_of(builder).json("build", "ls")[: len(others) + 1]} == {"cancelled"}
    assert machines(builder) == []


def test_a_build_fails_with_its_server_and_the_cache_outlasts_that(builder, api):
    dockerfile = WAITING.replace("\n", "\nRUN touch /before\n")
    crashed, old = follow(api, begin(api, "never", dockerfile), until="begun"), builder.pid
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: builder.pid != old)
    builder.wait_until_ready()
    assert "begun" in follow(api, crashed.build).failed("the server stopped").log
    assert machines(builder) == []

    stopped = follow(api, begin(api, "never", dockerfile), until="begun")
    assert stopped.cached == [2]
    builder.stop()
    assert machines(builder) == []
    for step in (builder.data_dir / "state/snapshots").glob("step_*"):
        shutil.rmtree(step)
    builder.start()
    follow(api, stopped.build).failed("the server stopped")
    assert build(api, "never", "FROM tiny\nRUN touch /before\nRUN false").failed("line 3").cached == []
