"""berth setup, offline, on copies of an installation that has its parts already."""

import hashlib
import http.server
import io
import json
import shutil
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest

from support import firecracker
from support.server import Server, clean_environment, copy_installation

# In a mount namespace of its own: a /dev/kvm that opens and then fails at once, whatever this machine's does.
WITH_BROKEN_KVM = [
    "unshare",
    "--mount",
    "sh",
    "-c",
    '[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm; exec "$@"',
    "-",
]
NOT_A_PROGRAM = b"stands in for Firecracker"


class Releases(http.server.HTTPServer):
    """Has one archive, laid out as the official one is."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.path)
            if self.path == "/release.tgz":
                self.send_response(302)
                self.send_header("Location", "/stored.tgz")
            else:
                self.send_response(200 if self.path == "/stored.tgz" else 404)
            self.end_headers()
            self.wfile.write(self.server.archive if self.path == "/stored.tgz" else b"")

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.requests, self.url = [], f"http://127.0.0.1:{self.server_port}"
        self.publish(NOT_A_PROGRAM)

    def publish(self, program, name="firecracker-v1.16.1-x86_64"):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            for member_name, data in ((f"{name}.debug", b"symbols"), (name, program)):
                member = tarfile.TarInfo(f"release-v1.16.1-x86_64/{member_name}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        self.archive = packed.getvalue()
        self.sha256 = hashlib.sha256(self.archive).hexdigest()


@pytest.fixture
def releases():
    with Releases() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def data(new_data_dir):
    """With no Firecracker installed."""
    path = new_data_dir()
    shutil.rmtree(path / "parts/firecracker", ignore_errors=True)
    yield path
    shutil.rmtree(path.parent)


@pytest.fixture
def setup(program, data, releases):
    """Runs it, checks its exit status, and gives what it said. Options in the environment yield to those given."""

    def run(*options, status=0, prefix=()):
        environment = clean_environment(
            BERTH_DATA_DIR=str(data),
            BERTH_FIRECRACKER_URL=f"{releases.url}/release.tgz",
            BERTH_FIRECRACKER_SHA256=releases.sha256,
            no_proxy="127.0.0.1",
        )
        done = subprocess.run([*prefix, program, "setup", *options], env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr

    return run


def findings_of(data):
    return json.loads((data / "vmm.json").read_text())


def remember(data, findings):
    """As if earlier trials had ended so: true, or the reason for a failure."""
    digest = (data / "parts/qemu/digest").read_text()
    stored = {"host": findings_of(data)["host"], **{f"{vmm} {digest}": finding for vmm, finding in findings.items()}}
    (data / "vmm.json").write_text(json.dumps(stored))


def identity_of(data):
    files = [data / "api-key", data / "vmm.json", *data.glob("parts/*/*"), *data.glob("state/images/*")]
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in [*files, *data.glob("runtimes/*")]}


needs_dev_kvm = pytest.mark.skipif(not Path("/dev/kvm").exists(), reason="with no /dev/kvm, KVM is never tried")


def test_a_second_setup_changes_nothing(setup, data):
    setup("--vmm", "qemu")
    before = identity_of(data)
    said = setup("--vmm", "qemu")
    assert said.count("is in place") >= 3 and "..." not in said and "trying" not in said
    assert identity_of(data) == before


@needs_dev_kvm
def test_the_choice_is_made_by_running_guests_explained_and_remembered(setup, data, releases):
    # What was found on another machine counts for nothing.
    (data / "vmm.json").write_text(json.dumps({**findings_of(data), "host": "another"}))
    first = setup(prefix=WITH_BROKEN_KVM)
    assert first.count("trying a guest in qemu-kvm") == first.count("trying a guest in qemu-tcg") == 1
    assert "Firecracker is not fetched" in first and releases.requests == []

    [failure] = [finding for key, finding in findings_of(data).items() if key.startswith("qemu-kvm ")]
    assert "kvm" in failure.lower()
    second = setup(prefix=WITH_BROKEN_KVM)
    assert "trying" not in second
    for said in (first, second):
        assert "using qemu-tcg (firecracker-kvm: firecracker is not installed" in said
        assert f"qemu-kvm: {failure}; qemu-tcg ran a guest)" in said
        assert "not a security boundary" in said


@pytest.mark.parametrize("command", ["setup", "serve"])
def test_require_kvm_refuses_to_emulate(program, data, releases, command):
    remember(data, {"qemu-kvm": "it hung", "qemu-tcg": True})
    options = {"setup": ["--firecracker-url", releases.url], "serve": ["--listen", "127.0.0.1:0"]}[command]
    done = subprocess.run(
        [*WITH_BROKEN_KVM, program, command, "--data-dir", data, "--require-kvm", *options],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 1
    assert "no VMM can run a guest here" in done.stderr and "without --require-kvm" in done.stderr
    # With nothing to fall back on, KVM gets another chance, and one only.
    assert done.stderr.count("trying a guest") == (1 if Path("/dev/kvm").exists() else 0)
    assert not (data / "server.json").exists()


@needs_dev_kvm
def test_where_kvm_works_firecracker_is_downloaded_once_and_must_run_a_guest(setup, data, releases):
    remember(data, {"qemu-kvm": True})
    said = setup("--firecracker-sha256", releases.sha256.upper())
    assert (data / "parts/firecracker/firecracker").read_bytes() == NOT_A_PROGRAM
    assert "using qemu-kvm (firecracker-kvm: the VM could not start" in said
    setup()
    assert releases.requests == ["/release.tgz", "/stored.tgz"]


@pytest.fixture(params=["wrong digest", "not found", "no program in it"])
def bad_download(request, releases):
    """Options, and what setup must say about them."""
    if request.param == "wrong digest":
        return ["--firecracker-sha256", "0" * 64], f"has the SHA-256 {releases.sha256}, not {'0' * 64}"
    if request.param == "not found":
        return ["--firecracker-url", f"{releases.url}/missing.tgz"], "error: 404"
    releases.publish(b"", name="jailer")
    return [], "the archive has no firecracker-v1.16.1-x86_64"


@needs_dev_kvm
def test_after_a_bad_download_setup_says_so_and_goes_on_with_qemu(setup, data, bad_download):
    options, reason = bad_download
    remember(data, {"qemu-kvm": True})
    said = setup(*options)
    assert f"{reason}; going on with QEMU" in said and "using qemu-kvm" in said
    assert not (data / "parts/firecracker").exists()


def test_a_bad_download_fails_a_setup_that_asked_for_firecracker(setup, data, bad_download):
    options, reason = bad_download
    assert reason in setup("--vmm", "firecracker", *options, status=1)
    assert not (data / "parts/firecracker").exists()


def test_by_default_only_the_official_archive_is_accepted(setup, data):
    said = setup("--vmm", "firecracker", status=1, prefix=["env", "--unset", "BERTH_FIRECRACKER_SHA256"])
    assert ", not 382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6" in said
    assert not (data / "parts/firecracker").exists()


@pytest.mark.firecracker
@firecracker.needs_firecracker
def test_with_no_options_setup_finds_kvm_and_ends_up_with_firecracker(setup, data, releases, installation):
    program = Path(firecracker.PROGRAM).read_bytes()
    if (installation / "parts/firecracker/libc.so.6").exists():
        pytest.skip("a release holds one static program, and this Firecracker needs libraries")
    (data / "vmm.json").unlink()
    releases.publish(program)
    said = setup()
    assert "trying a guest in qemu-kvm" in said and "trying a guest in firecracker-kvm" in said
    assert "using firecracker-kvm" in said and "emulated" not in said
    assert (data / "parts/firecracker/firecracker").read_bytes() == program


def test_a_directory_with_someone_elses_files_is_refused_and_left_alone(setup, tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch/thesis").write_text("the only copy")
    mode = tmp_path.stat().st_mode
    assert "has files that are not Berth's" in setup("--data-dir", tmp_path, status=1)
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "scratch", tmp_path / "scratch/thesis"]
    assert tmp_path.stat().st_mode == mode


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--vmm", "docker"], '--vmm must be auto, firecracker or qemu, not "docker"'),
        (["--firecracker", "/no/such/program"], "--firecracker /no/such/program: "),
        (["--firecracker", "/etc"], "--firecracker /etc is not a program"),
        (["interpreter"], 'there is no system template "interpreter"; there are: base, code-interpreter'),
    ],
)
def test_a_wrong_option_is_refused_before_any_work(setup, tmp_path, options, message):
    assert message in setup("--data-dir", tmp_path / "new", "--mirror", "http://127.0.0.1:1", *options, status=1)
    assert not (tmp_path / "new").exists()


def test_a_data_directory_can_be_below_a_private_one_and_have_an_odd_name(setup, program, data):
    private = data.parent / "private"
    private.mkdir(mode=0o700)
    path = copy_installation(data, private / "my data, 100% $mine")
    path.chmod(0o700)
    assert f"{path} is set up" in setup("--data-dir", path, "--vmm", "qemu")

    server = Server(program, path, private / "log", ["--vmm", "qemu"]).start()
    try:
        assert server.api.create().sh("echo $((6 * 7))") == "42"
    finally:
        server.remove()
    assert private.stat().st_mode & 0o777 == 0o700
