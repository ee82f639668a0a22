"""Learning what changed: as it happens, or afterwards."""

import contextlib
import itertools

import pytest

from support.api import bearer
from support.sockets import Socket


@contextlib.contextmanager
def watching(sandbox, path, **fields):
    """Gives a function that gives the changes since it was last called. A last file marks where they end."""

    def changes():
        marker = f"{path}/marker-{next(markers)}"
        sandbox.files("mkdir", path=marker)
        events = itertools.takewhile(lambda frame: frame["path"] != marker, frames)
        seen = ((event["kind"], event["path"].removeprefix(f"{path}/")) for event in events)
        return [change for change, _ in itertools.groupby(seen)]

    markers = itertools.count()
    with sandbox.api.attach(sandbox.post("file-watch-sessions", path=path, **fields).json()) as frames:
        assert next(frames)["type"] == "attached"
        yield changes


def modified(sandbox, root, **fields):
    reply = sandbox.files("modified", **fields)
    return {file["path"].removeprefix(f"{root}/"): file["kinds"] for file in reply["files"]}, reply


@pytest.mark.firecracker
def test_a_watch_reports_each_kind_of_change_in_order(shared, directory):
    with watching(shared, directory) as changes:
        shared.sh("echo text >a; chmod 600 a; mv a b; rm b", cwd=directory)
        assert changes() == [
            ("created", "a"),
            ("modified", "a"),
            ("chmod", "a"),
            ("renamed", "a"),
            ("renamed", "b"),
            ("removed", "b"),
        ]


def test_an_upload_shows_under_its_own_name_only(shared, directory):
    with watching(shared, directory) as changes:
        shared.write(f"{directory}/file", b"first")
        assert changes() == [("created", "file")]
        shared.write(f"{directory}/file", b"second")
        assert changes() == [("modified", "file")]


def test_only_a_recursive_watch_looks_inside_directories(shared, directory):
    shared.files("mkdir", path=f"{directory}/old")
    with watching(shared, directory) as flat:
        shared.sh(": >old/a", cwd=directory)
        assert flat() == []
        shared.files("remove", path=f"{directory}/marker-0")
    with watching(shared, directory, recursive=True) as deep:
        shared.sh(": >old/b; mkdir -p new/inner; : >new/inner/c", cwd=directory)
        assert set(deep()) == {("created", path) for path in ("old/b", "new", "new/inner", "new/inner/c")}
        shared.sh("mv new moved", cwd=directory)
        deep()
        shared.sh("rm moved/inner/c", cwd=directory)
        assert deep() == [("removed", "moved/inner/c")]


def test_a_watch_on_one_file_outlives_its_replacement(api, shared, directory):
    path = f"{directory}/file"
    shared.write(path, b"first")
    with Socket(api, shared.post("file-watch-sessions", path=path).json()) as socket:
        socket.expect("attached")
        shared.write(f"{directory}/other", b"unwatched")
        shared.write(path, b"second")
        assert socket.expect("file_event").items() >= {"path": path, "kind": "modified"}.items()
        shared.files("remove", path=path)
        assert socket.expect("file_event").items() >= {"path": path, "kind": "removed"}.items()


def test_a_watch_that_is_attached_again_says_that_changes_were_missed(api, shared, directory):
    session = shared.post("file-watch-sessions", path=directory).json()
    with api.attach(session) as frames:
        next(frames)
    with Socket(api, session) as socket:
        assert socket.expect("resync_required")["reason"] == "file_watch_restarted"
        socket.write(b"input")
        assert socket.expect("error")["code"] == "input_not_supported"


@pytest.mark.parametrize(("path", "status"), [("/nowhere", 404), ("/root", 403)])
def test_a_watch_needs_a_path_that_the_user_can_read(api, shared, path, status):
    session = shared.post("file-watch-sessions", path=path).json()
    api.request("GET", session["attach"]["events_url"], headers=bearer(session)).refusal(status, path)


def test_tracking_lists_what_changed_since_it_began_or_since_a_cursor(shared, directory):
    shared.sh("touch untouched doomed; mkdir .git", cwd=directory)
    assert shared.files("changes_enable", roots=[directory])["monitoring_enabled"]
    shared.sh("echo text >new; rm doomed; touch .git/index", cwd=directory)
    files, first = modified(shared, directory)
    assert files == {"new": ["created", "modified"], "doomed": ["removed"]}
    assert {file["root"] for file in first["files"]} == {directory}
    assert not first["overflowed"]

    shared.files("changes_enable", roots=[directory])
    shared.write(f"{directory}/later", b"")
    assert list(modified(shared, directory, cursor=first["cursor"])[0]) == ["later"]
    assert list(modified(shared, directory, window_seconds=3600)[0]) == ["new", "doomed", "later"]
    assert modified(shared, directory, since="2999-01-01T00:00:00Z")[0] == {}
    shared.post("files:modified", window_seconds=1, cursor="1").refusal(400, "at most one")

    assert not shared.files("changes_disable")["monitoring_enabled"]
    files, last = modified(shared, directory)
    assert (files, last["monitoring_enabled"]) == ({}, False)


def test_tracking_follows_its_patterns(shared, directory):
    shared.sh("mkdir src build .git", cwd=directory)
    shared.files(
        "changes_enable", roots=[directory], include_globs=["*.c"], exclude_globs=["build"], use_default_excludes=False
    )
    shared.sh("touch src/a.c src/a.o build/b.c .git/c.c", cwd=directory)
    assert set(modified(shared, directory)[0]) == {"src/a.c", ".git/c.c"}
