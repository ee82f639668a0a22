"""Reading, writing and arranging files."""

import base64
import contextlib
import datetime
import os
import socket

import pytest

from support.api import read_until
from support.server import wait_until

MIB = 1024 * 1024


def encode(data):
    return base64.b64encode(data).decode()


def stat(sandbox, path, **fields):
    return sandbox.files("stat", path=path, **fields)["entry"]


def names(sandbox, path, **fields):
    return [entry["path"].removeprefix(f"{path}/") for entry in sandbox.files("list", path=path, **fields)["entries"]]


def files_open_in_agent(sandbox):
    """Those on the sandbox's own disk, and so those of transfers."""
    listed = sandbox.sh("find /proc/1/fd -type l -printf '%l\\n' 2>/dev/null; true", user="root")
    return [path for path in listed.splitlines() if path.startswith(("/home/", "/etc/"))]


@contextlib.contextmanager
def half_an_upload(sandbox, path, **query):
    """Holds an upload open with some of its bytes written, then hangs up and waits until the guest has let go."""
    with contextlib.closing(sandbox.api.connect()) as connection:
        headers = {"Authorization": f"Bearer {sandbox.api.key}", "Content-Length": str(64 * MIB)}
        connection.request("PUT", sandbox.file_url(path, **query), b"x" * 8 * MIB, headers)
        wait_until(lambda: files_open_in_agent(sandbox))
        yield
        connection.sock.shutdown(socket.SHUT_WR)
        assert connection.getresponse().status == 400
    wait_until(lambda: not files_open_in_agent(sandbox))


@pytest.mark.firecracker
@pytest.mark.parametrize("size", [0, 700_001])
def test_a_file_goes_in_and_comes_out_unchanged(shared, directory, size):
    data, path = os.urandom(size), f"{directory}/made/on/the/way"
    assert shared.write(path, data) == {"bytes_written": size}
    assert shared.read(path) == shared.run("cat", path).stdout == data
    assert shared.read(path, offset=4097, length=600_000) == data[4097:604_097]


def test_an_upload_can_be_chunked(shared, directory):
    assert shared.write(f"{directory}/file", iter([b"one ", b"two"])) == {"bytes_written": 7}
    assert shared.read(f"{directory}/file") == b"one two"


def test_a_part_of_a_file_can_be_read(shared, directory):
    path = f"{directory}/file"
    shared.write(path, b"0123456789")
    assert shared.read(path, offset=7) == b"789"
    assert shared.read(path, offset=2, length=3) == b"234"
    assert shared.read(path, offset=99) == shared.read(path, length=0) == b""
    response = shared.post("files:read", path=path, offset=8, length=100)
    assert (response.headers["Content-Type"], response.body) == ("application/octet-stream", b"89")


def test_a_file_that_has_no_size_is_read_to_its_end(shared):
    assert shared.read("/proc/version").startswith(b"Linux version")


@pytest.mark.firecracker
def test_write_replaces_or_appends_and_makes_parents_only_when_asked(shared, directory):
    path = f"{directory}/new/file"
    shared.post("files:write", path=path, data_base64="").refusal(404, resource="path")
    assert shared.files("write", path=path, data_base64=encode(b"a long one"), parents=True) == {"bytes_written": 10}
    shared.files("write", path=path, data_base64=encode(b"short"))
    shared.files("write", path=path, data_base64=encode(b"er"), append=True)
    shared.write(path, b" still", append="true")
    assert shared.read(path) == b"shorter still"


def test_write_takes_sixteen_mebibytes_and_no_more(shared, directory):
    data, path = os.urandom(16 * MIB), f"{directory}/file"
    shared.files("write", path=path, data_base64=encode(data))
    shared.post("files:write", path=path, data_base64=encode(data + b"!")).refusal(413, "PUT")
    assert shared.post("files:read", path=path, length=16 * MIB).body == data


def test_a_batch_is_checked_whole_before_any_of_it_is_written(shared, directory):
    entries = [
        {"path": f"{directory}/a/one", "data_base64": encode(b"1")},
        {"path": f"{directory}/two", "data_base64": encode(b"2")},
        {"path": f"{directory}/two", "data_base64": encode(b"2"), "append": True},
    ]
    for spoiled in ({"path": f"{directory}/bad", "data_base64": "?"}, {"path": "", "data_base64": ""}):
        shared.post("files:write_batch", entries=[*entries, spoiled], parents=True).refusal(400)
        assert names(shared, directory) == []


def test_a_batch_writes_its_entries_in_order(shared, directory):
    entries = [
        {"path": f"{directory}/a/one", "data_base64": encode(b"1")},
        {"path": f"{directory}/two", "data_base64": encode(b"2")},
        {"path": f"{directory}/two", "data_base64": encode(b"3"), "append": True},
    ]
    assert shared.files("write_batch", entries=entries, parents=True) == {"files_written": 3}
    assert (shared.read(f"{directory}/a/one"), shared.read(f"{directory}/two")) == (b"1", b"23")


@pytest.mark.firecracker
def test_stat_describes_each_kind_of_file(shared, directory):
    shared.sh(
        "printf 12345 >file; chmod 640 file; touch -d @1000000000.5 file; ln file a; ln -s nowhere link; mkfifo pipe",
        cwd=directory,
    )
    entry = stat(shared, f"{directory}/file")
    assert datetime.datetime.fromisoformat(entry.pop("modified_at")).timestamp() == 1000000000.5
    assert entry == {
        "path": f"{directory}/file",
        "name": "file",
        "file_type": "file",
        "size_bytes": 5,
        "mode": 0o640,
        "owner_uid": 1000,
        "owner_gid": 1000,
        "symlink_target": None,
        "link_count": 2,
    }
    assert stat(shared, f"{directory}/link").items() >= {"file_type": "symlink", "symlink_target": "nowhere"}.items()
    assert stat(shared, f"{directory}/pipe")["file_type"] == "other"
    assert stat(shared, "/").items() >= {"name": "/", "file_type": "directory"}.items()


@pytest.mark.firecracker
def test_list_goes_as_deep_as_asked_and_follows_no_link(shared, directory):
    shared.sh("mkdir -p b/c/d; touch a .hidden; ln -s . loop", cwd=directory)
    assert names(shared, directory) == [".hidden", "a", "b", "loop"]
    assert names(shared, directory, depth=2) == [".hidden", "a", "b", "b/c", "loop"]
    assert names(shared, directory, depth=1000) == [".hidden", "a", "b", "b/c", "b/c/d", "loop"]


def test_a_listing_that_is_too_long_is_refused_and_not_cut(shared):
    shared.post("files:list", path="/", depth=64, user="root").refusal(412, "more than 10000 entries")


@pytest.mark.firecracker
def test_mkdir_rename_and_remove(shared, directory):
    shared.post("files:mkdir", path=f"{directory}/a/b", parents=False).refusal(404, resource="path")
    for _ in range(2):
        assert shared.files("mkdir", path=f"{directory}/a/b") == {"ok": True}
    assert shared.files("rename", old_path=f"{directory}/a", new_path=f"{directory}/z") == {"ok": True}
    shared.post("files:remove", path=f"{directory}/z").refusal(409, "not empty")
    assert names(shared, directory, depth=2) == ["z", "z/b"]
    for _ in range(2):
        assert shared.files("remove", path=f"{directory}/z", recursive=True) == {"ok": True}
    assert names(shared, directory) == []


def test_a_directory_of_the_template_can_be_renamed(shared):
    shared.files("rename", old_path="/usr/share/git-core", new_path="/opt/moved", user="root")
    assert "templates" in names(shared, "/opt/moved")


@pytest.mark.parametrize("suffix", ["", "/", "/."])
def test_remove_follows_no_link(shared, directory, suffix):
    shared.sh("mkdir kept doomed; touch kept/file; ln -s ../kept doomed/link; ln -s kept link", cwd=directory)
    for name in ("doomed", f"link{suffix}"):
        shared.files("remove", path=f"{directory}/{name}", recursive=True)
    assert names(shared, directory, depth=2) == ["kept", "kept/file"]


@pytest.mark.parametrize("path", ["/", "~/..", "/usr/.."])
def test_removing_the_root_is_refused_before_anything_is_lost(shared, path):
    assert shared.post("files:remove", path=path, recursive=True, user="root").status in (400, 409)
    assert shared.sh("echo whole") == "whole"


def test_odd_names_stay_as_they_are(shared, directory):
    odd = ["-rf", " a b ", "new\nline", "100%25 &a=b+c?#", "$(id);'\"\\", "%s%n", "~", "żółć 🚢", "n" * 255]
    for name in odd:
        shared.write(f"{directory}/{name}", b"old")
        shared.write(f"{directory}/{name}", name.encode())
    assert set(names(shared, directory)) == set(odd)
    assert [shared.post("files:read", path=f"{directory}/{name}", length=999).body.decode() for name in odd] == odd


def test_a_name_that_is_not_utf8_can_be_listed_and_read(shared, directory):
    shared.write(directory.encode() + b"/caf\xe9", b"latin")
    assert names(shared, directory) == ["caf\N{REPLACEMENT CHARACTER}"]
    assert shared.read(directory.encode() + b"/caf\xe9") == b"latin"


def test_a_relative_path_starts_at_the_users_home(shared):
    assert stat(shared, ".bashrc")["path"] == stat(shared, "~//./.bashrc")["path"] == "/home/user/.bashrc"
    assert stat(shared, "~", user="root")["path"] == "/root"


def test_files_are_reached_with_the_users_rights(api, shared, directory):
    secret = f"{directory}/theirs/secret"
    shared.write(secret, b"root's", user="root", mode="600")
    assert stat(shared, secret).items() >= {"owner_uid": 0, "owner_gid": 0, "mode": 0o600}.items()
    api.request("GET", shared.file_url(secret)).refusal(403, "Permission denied")
    api.request("PUT", shared.file_url(secret), b"mine").refusal(403)
    shared.post("files:remove", path=secret).refusal(403)
    shared.post("files:rename", old_path=secret, new_path="stolen").refusal(403)
    shared.post("files:list", path="/root").refusal(403)
    shared.post("files:stat", path=secret, user="ghost").refusal(400, "ghost")
    assert shared.read(secret, user="root") == b"root's"


def test_a_user_cannot_read_the_agents_memory_or_descriptors(api, shared):
    for path in ("/proc/1/environ", "/proc/1/mem", "/proc/self/mem", "/proc/self/environ"):
        api.request("GET", shared.file_url(path)).refusal(403)


def test_what_is_not_a_file_is_refused_at_once(api, shared, directory):
    shared.sh("mkfifo pipe; ln -s loop loop", cwd=directory)
    for path in (directory, f"{directory}/pipe", f"{directory}/loop", "/dev/zero", f"{directory}/{'n' * 256}"):
        api.request("GET", shared.file_url(path)).refusal(400)
        api.request("PUT", shared.file_url(path), b"data").refusal(400)
    api.request("GET", shared.file_url("missing")).refusal(404, "/home/user/missing", resource="path")
    shared.post("files:mkdir", path=f"{directory}/pipe").refusal(409)


def test_a_replaced_file_keeps_its_mode_its_owner_and_its_other_names(shared, directory):
    shared.sh(
        "touch script hard target; chmod 750 script; ln hard twin; ln -s target link; ln -s fresh dangling",
        cwd=directory,
    )
    shared.write(f"{directory}/script", b"1", user="root")
    for name in ("hard", "link", "dangling"):
        shared.write(f"{directory}/{name}", b"2")
    assert shared.sh("stat -c '%a %U:%G' script; cat script twin target fresh", cwd=directory) == "750 user:user\n1222"
    assert names(shared, directory) == ["dangling", "fresh", "hard", "link", "script", "target", "twin"]


def test_a_file_that_is_mounted_is_written_in_place(shared):
    hosts = shared.read("/etc/hosts") + b"127.0.0.7 added\n"
    shared.write("/etc/hosts", hosts, user="root")
    assert shared.sh("getent hosts added").startswith("127.0.0.7")


def test_a_running_program_can_be_replaced(shared, directory):
    with shared.stream(
        "sh", "-c", "cp /bin/sh program; exec ./program -c 'echo ready; sleep 600'", cwd=directory
    ) as frames:
        read_until(frames, b"ready\n")
        shared.write(f"{directory}/program", b"#!/bin/sh\necho new\n")
    assert shared.sh("./program", cwd=directory) == "new"


@pytest.mark.parametrize(
    ("name", "query"),
    [("own", {}), ("own", {"user": "root"}), ("link", {}), ("../.profile", {})],
    ids=["own", "anothers", "through-a-link", "of-the-template"],
)
def test_an_upload_is_unseen_until_it_is_whole_and_loses_nothing_if_it_is_cut(shared, directory, name, query):
    shared.sh("echo old >own; ln -s own link", cwd=directory)
    path = f"{directory}/{name}"
    before = shared.read(path)
    with half_an_upload(shared, path, **query):
        assert shared.read(path, length=1000) == before[:1000]
    assert shared.read(path) == before
    assert names(shared, directory) == ["link", "own"]


def test_a_cut_upload_leaves_no_new_file_and_no_half_of_an_append(shared, directory):
    shared.write(f"{directory}/log", b"old")
    for name, append in (("new", "false"), ("log", "true")):
        with half_an_upload(shared, f"{directory}/{name}", append=append):
            pass
    assert names(shared, directory) == ["log"]
    assert shared.read(f"{directory}/log") == b"old"


def test_a_retried_append_or_rename_acts_once(shared, directory):
    key = {"Idempotency-Key": directory}
    for _ in range(2):
        assert shared.post(
            "files:write", key, path=f"{directory}/a", data_base64=encode(b"once"), append=True
        ).json() == {"bytes_written": 4}
    shared.post("files:write", key, path=f"{directory}/a", data_base64="", append=True).refusal(409, "another request")
    for _ in range(2):
        assert shared.post("files:rename", key, old_path=f"{directory}/a", new_path=f"{directory}/b").status == 200
    assert shared.read(f"{directory}/b") == b"once"
