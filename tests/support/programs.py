"""Lends a guest programs that the base template lacks."""

import io
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

C_LIBRARY = re.compile(r"lib(c|m|dl|pthread|resolv|rt)\.so")
# What Debian's build of Node.js reads when it starts.
NODE_PARTS = ["acorn", "acorn-walk", "cjs-module-lexer", "minimatch", "undici"]


def lend_program(sandbox, name):
    """With the host's libraries, but for the C library's own, which must match the guest's loader."""
    program, home = Path(shutil.which(name)), f"opt/{name}"
    libraries = map(Path, re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", program], text=True)))
    files = {f"{home}/{library.name}": library for library in libraries if not C_LIBRARY.match(library.name)}
    if name == "node":
        files |= {str(path)[1:]: path for part in NODE_PARTS if (path := Path("/usr/share/nodejs", part)).exists()}
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", dereference=True) as tar:
        for target, source in files.items():
            tar.add(source, target)
    sandbox.write("/tmp/libraries.tar", archive.getvalue())
    sandbox.write("/tmp/program", program.read_bytes())
    sandbox.write("/tmp/launcher", f'#!/bin/sh\nLD_LIBRARY_PATH=/{home} exec /{home}/program "$@"\n'.encode())
    install = f"chmod +x program launcher && mv program /{home} && mv launcher /usr/bin/{name}"
    sandbox.sh(f"mkdir -p /{home} && tar xf libraries.tar -C / && {install}", user="root", cwd="/tmp")


def lend_package(sandbox, package):
    """A package of pure Python, into the user's home."""
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.add(package.__path__[0], package.__name__)
    sandbox.write("/tmp/package.tar", archive.getvalue())
    sandbox.sh("tar xf /tmp/package.tar")
