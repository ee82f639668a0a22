"""One installation is backed up once, and each test restores that or tries to."""

import io
import shutil
import tarfile
from types import SimpleNamespace

import pytest

from support.api import Api, Sandbox
from support.cli import Cli, client_of
from support.counter import ask_counter, start_counter
from support.server import Server

SECRET = "kept-across-the-move"


@pytest.fixture(scope="module")
def original(new_server):
    """Its server is gone by the time of the tests, and so is its data directory."""
    server = new_server()
    berth, backup = client_of(server), server.data_dir.with_name("my backup.tar.zst")
    if (server.data_dir / "parts/code-interpreter").exists():
        drop_the_large_template(server)
    berth("secret", "create", "token", input=SECRET.encode())
    key = berth("key", "create", "--tenant", "other")
    suspended, stopped = server.api.create(), Api(server.api.url, key).create()
    start_counter(suspended)
    snapshot = berth("snapshot", "create", suspended.id)
    reading = ask_counter(suspended)
    suspended.act("suspend")
    stopped.sh("echo draft > notes")
    stopped.act("stop")
    running = server.api.create()

    refusals = [berth.fails("backup", backup)]
    server.stop()
    refusals.append(berth.fails("backup", backup))
    left_by_refusals = list(backup.parent.glob("my backup*"))
    done = berth.run("backup", "--skip-running", backup.name, cwd=backup.parent)
    assert done.returncode == 0, done.stderr
    refusals.append(berth.fails("backup", backup))
    files = {name: (server.data_dir / name).read_bytes() for name in ("api-key", "secrets-key", "state/gateway-ca.pem")}

    server.start()
    assert running.sh("echo still here") == "still here"
    server.remove()
    yield SimpleNamespace(
        backup=backup,
        said=done.stderr,
        refusals=refusals,
        left_by_refusals=left_by_refusals,
        files=files,
        key=key,
        snapshot=snapshot,
        reading=reading,
        suspended=suspended.id,
        stopped=stopped.id,
        running=running.id,
    )
    backup.unlink()


def drop_the_large_template(server):
    """It would only make the backup slow."""
    image = (server.data_dir / "parts/code-interpreter/image").read_text()
    (server.data_dir / "state/images" / image).unlink()
    shutil.rmtree(server.data_dir / "parts/code-interpreter")


@pytest.fixture
def berth(program, workspace):
    target = workspace / "restored here"
    yield Cli(program, target)
    shutil.rmtree(target, ignore_errors=True)


def test_a_backup_is_refused_while_it_would_lose_something(original):
    with_server, with_sandbox, with_file = original.refusals
    assert "stop the server first" in with_server
    assert f"running or paused: {original.running} (tenant default)." in with_sandbox
    assert "is there already" in with_file
    assert original.left_by_refusals == []
    assert f"{original.running} (tenant default) is not at rest" in original.said
    assert original.backup.stat().st_mode & 0o777 == 0o600


def test_a_restored_installation_has_all_that_the_original_had(original, berth, vmm_options):
    with original.backup.open("rb") as backup:
        berth("restore", "-", stdin=backup)
    assert "has an installation, which is left as it is" in berth.fails("restore", original.backup)
    assert {name: (berth.data_dir / name).read_bytes() for name in original.files} == original.files
    assert (berth.data_dir / "secrets-key").stat().st_mode & 0o077 == 0
    assert (berth.data_dir / "parts/kernel/kernel").stat().st_nlink > 1
    [disk] = berth.data_dir.glob("state/machines/*/disk")
    assert disk.stat().st_blocks * 512 < disk.stat().st_size / 10

    server = Server(berth.program, berth.data_dir, berth.data_dir.with_name("restored.log"), vmm_options).start()
    try:
        now = ask_counter(Sandbox(server.api, original.suspended))
        assert now.secret == original.reading.secret and now.count > original.reading.count
        assert ask_counter(server.api.create(template=original.snapshot)).secret == original.reading.secret
        stopped = Sandbox(Api(server.api.url, original.key), original.stopped)
        stopped.act("start")
        assert stopped.sh("cat notes") == "draft"
        assert Sandbox(server.api, original.running).get()["state"] == "failed"
        assert [secret["state"] for secret in berth.json("secret", "ls")] == ["ready"]
        assert berth("run", "echo", "new") == "new"
    finally:
        server.remove()


def tar_of(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data, fields in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            for field, value in fields.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


VERSION = ("berth-backup", b"1", {})
BAD_BACKUPS = {
    "empty": (b"", "not a file that"),
    "another archive": (tar_of(("notes", b"x", {})), "not a file that"),
    "later version": (tar_of(("berth-backup", b"2", {})), "a later version"),
    "no end": (tar_of(VERSION, ("api-key", b"x", {})), "damaged or cut short"),
    "changed": (tar_of(VERSION, ("api-key", b"x", {}), ("berth-backup.sha256", b"0" * 64, {})), "checksum is wrong"),
    "upward path": (tar_of(VERSION, ("parts/../../stray", b"x", {})), "does not put in one"),
    "link": (tar_of(VERSION, ("parts", b"", {"type": tarfile.SYMTYPE, "linkname": ".."})), "does not put in one"),
}


def assert_nothing_is_restored(berth):
    assert sorted(path.name for path in berth.data_dir.rglob("*")) == ["clients.lock", "scratch"]


@pytest.mark.parametrize("case", BAD_BACKUPS)
def test_what_is_not_a_whole_backup_restores_nothing(berth, case):
    data, message = BAD_BACKUPS[case]
    assert message in berth.fails("restore", "-", input=data)
    assert_nothing_is_restored(berth)


def test_a_backup_that_was_cut_short_restores_nothing(original, berth):
    with original.backup.open("rb") as backup:
        assert "damaged or cut short" in berth.fails("restore", "-", input=backup.read(8 << 20))
    assert_nothing_is_restored(berth)


def test_a_directory_with_someone_elses_files_is_not_restored_into(berth):
    berth.data_dir.mkdir()
    (berth.data_dir / "thesis").write_text("the only copy")
    assert "has files that are not Berth's" in berth.fails("restore", "-", input=tar_of(VERSION))
    assert [path.name for path in berth.data_dir.iterdir()] == ["thesis"]
