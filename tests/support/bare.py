"""A VMM without Berth around it: no keeper, jail, records or API. It needs a network namespace that was made for it.

Snapshots hold the paths of their disks, so the VMM runs chrooted in a directory that has them.
"""

import contextlib
import http.client
import json
import os
import shutil
import socket
import stat
import struct
import subprocess
import time
from pathlib import Path

TIMEOUT = 120
DIAL_PATIENCE = 0.25

# From src/wire.
AGENT = ("198.18.0.6", 1024)
TAPS = """\
tuntap add workload mode tap vnet_hdr
tuntap add agent mode tap vnet_hdr
link set workload address 02:be:00:00:00:01 up
link set agent address 02:be:00:00:01:01 up
address add 198.18.0.5/30 dev agent
neighbour add 198.18.0.6 lladdr 02:be:00:00:01:02 dev agent
"""
FRAME_OK, FRAME_ERROR, FRAME_EXIT = 1, 2, 8
REQUEST_GREET, REQUEST_FREEZE, REQUEST_RUN = 32, 33, 48
DATA, TIME, LIMIT, USER, ENTROPY, HOSTNAME, RESTORED = 3, 7, 8, 9, 17, 18, 19
PROCESS, ARGUMENT, EXIT_CODE = 48, 50, 61
FRAME_HEAD, FIELD_HEAD = struct.Struct("<2sHI"), struct.Struct("<BI")


def copy_sparse(source, target):
    subprocess.run(["cp", "--no-preserve=mode", source, target], check=True)


def lay_out(root, runtime, files):
    """`files` has the image and the disk, and for a restore the memory and the state."""
    for directory in ("vm", "run", "dev/net"):
        (root / directory).mkdir(parents=True)
    shutil.copytree(runtime / "vmm", root / "vmm", copy_function=os.link)
    (root / "lib64").symlink_to("vmm")
    for name, source in {**{name: runtime / name for name in ("kernel", "initramfs", "modules")}, **files}.items():
        (copy_sparse if name == "disk" else os.link)(source, root / "vm" / name)
    for device in filter(os.path.exists, ["/dev/kvm", "/dev/net/tun"]):
        os.mknod(root / device[1:], stat.S_IFCHR | 0o600, os.stat(device).st_rdev)


class BareVmm:
    def __init__(self, root):
        self.root, self.process, self.control = root, None, socket.socket(socket.AF_UNIX)

    def start(self, argv):
        """Returns once the control socket is connected."""
        with (self.root / "console").open("w") as console:
            self.process = subprocess.Popen(
                [shutil.which("chroot"), self.root, *argv],
                env={"LD_LIBRARY_PATH": "/vmm"},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        # By way of a descriptor, since the path may be too long for a socket's address.
        run = os.open(self.root / "run", os.O_PATH)
        while self.control.connect_ex(f"/proc/self/fd/{run}/control"):
            self.check_alive()
            time.sleep(0.001)
        os.close(run)
        self.control.settimeout(TIMEOUT)

    def check_alive(self):
        assert self.process.poll() is None, (self.root / "console").read_text(errors="replace")

    def call_firecracker(self, method, path, body):
        connection = http.client.HTTPConnection("localhost")
        connection.sock = self.control
        connection.request(method, path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")

    def dial(self):
        deadline = time.monotonic() + TIMEOUT
        while True:
            with contextlib.suppress(TimeoutError):
                agent = socket.create_connection(AGENT, DIAL_PATIENCE)
                agent.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                agent.settimeout(TIMEOUT)
                return agent
            self.check_alive()
            assert time.monotonic() < deadline, "the agent does not answer"

    def ask(self, request, fields, last=FRAME_OK):
        """The fields of each frame of the agent's answer."""
        payload = b"".join(encode_field(tag, value) for tag, value in fields)
        frames = []
        with self.dial() as agent, agent.makefile("rb") as answer:
            agent.sendall(FRAME_HEAD.pack(b"B", request, len(payload)) + payload)
            while True:
                _, kind, size = FRAME_HEAD.unpack(answer.read(FRAME_HEAD.size))
                frames.append(dict(decode_fields(answer.read(size))))
                assert kind != FRAME_ERROR, frames[-1]
                if kind == last:
                    return frames

    def greet(self):
        fields = {TIME: time.time_ns(), ENTROPY: os.urandom(32), HOSTNAME: "bare", RESTORED: 1, LIMIT: 256 << 20}
        self.ask(REQUEST_GREET, fields.items())

    def freeze(self):
        self.ask(REQUEST_FREEZE, [])

    def run(self, *argv):
        """The output of a command that must succeed."""
        fields = [(PROCESS, os.urandom(8).hex()), (USER, "user"), *((ARGUMENT, argument) for argument in argv)]
        frames = self.ask(REQUEST_RUN, fields, last=FRAME_EXIT)
        assert frames[-1][EXIT_CODE] == bytes(8), frames
        return b"".join(frame.get(DATA, b"") for frame in frames)


def encode_field(tag, value):
    if isinstance(value, int):
        value = value.to_bytes(8, "little")
    elif isinstance(value, str):
        value = value.encode() + b"\0"
    return FIELD_HEAD.pack(tag, len(value)) + value


def decode_fields(payload):
    while payload:
        tag, size = FIELD_HEAD.unpack_from(payload)
        yield tag, payload[FIELD_HEAD.size :][:size]
        payload = payload[FIELD_HEAD.size + size :]


@contextlib.contextmanager
def bare_vmm(root: Path, runtime: Path, files: dict[str, Path]):
    """Ready to start, in a new directory that the caller removes. There can be one at a time."""
    lay_out(root, runtime, files)
    subprocess.run(["ip", "-batch", "-"], input=TAPS, text=True, check=True)
    vmm = BareVmm(root)
    try:
        yield vmm
    finally:
        vmm.control.close()
        if vmm.process:
            vmm.process.kill()
            vmm.process.wait()
        subprocess.run(["ip", "-batch", "-"], input="link delete workload\nlink delete agent\n", text=True, check=True)
