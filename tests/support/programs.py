"""Lends a guest programs that the base template lacks."""

import io
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

# What Debian's build of Node.js reads when it starts.
NODE_PARTS = ["acorn", "acorn-walk", "cjs-module-lexer", "minimatch", "undici"]


def lend_program(sandbox, name):
    """The loader looks in /usr/lib last, so the host's libraries serve only where the template has none."""
    program = Path(shutil.which(name))
    libraries = map(Path, re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", program], text=True)))
    present = set(sandbox.sh("ls /usr/lib/*-linux-gnu").split())
    files = {f"usr/lib/{library.name}": library for library in libraries if library.name not in present}
    if name == "node":
        files |= {str(path)[1:]: path for part in NODE_PARTS if (path := Path("/usr/share/nodejs", part)).exists()}
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", dereference=True) as tar:
        for target, source in files.items():
            tar.add(source, target)
    sandbox.write(f"/tmp/{name}", program.read_bytes())
    sandbox.write("/tmp/libraries.tar", archive.getvalue())
    sandbox.sh(f"tar xf /tmp/libraries.tar -C / && chmod +x /tmp/{name} && mv /tmp/{name} /usr/bin", user="root")


def lend_package(sandbox, package):
    """A package of pure Python, into the user's home."""
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.add(package.__path__[0], package.__name__)
    sandbox.write("/tmp/package.tar", archive.getvalue())
    sandbox.sh("tar xf /tmp/package.tar")
