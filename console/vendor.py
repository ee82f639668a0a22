#!/usr/bin/python3
"""Takes xterm.js and its notice from npm's packages, as package-lock.json pins them.

npm fetches them, so its settings choose the registry. They are kept in ~/.cache/berth/npm for every build to share.
"""

import argparse
import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

FETCH_TIMEOUT = 300
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth/npm"
FILES = {
    "@xterm/xterm": {"lib/xterm.mjs": "xterm.js", "css/xterm.css": "xterm.css"},
    "@xterm/addon-fit": {"lib/addon-fit.mjs": "addon-fit.js"},
}
# xterm.js makes <style> elements and style attributes, which the console's policy forbids. These changes have it use
# the CSS object model instead (see adopted-style.js). Each must apply exactly so many times.
CHANGES = {
    "xterm.js": [
        (b'createElement("style")', b'createElement("adopted-style")', 3),
        (b't.setAttribute("style",`${t.getAttribute("style")||""}${e};`)', b"t.style.cssText+=`${e};`", 1),
    ]
}


class VendorError(Exception):
    pass


def integrity_of(path: Path) -> str:
    return "sha512-" + base64.b64encode(hashlib.sha512(path.read_bytes()).digest()).decode()


def download(package: str, directory: str) -> Path:
    if not shutil.which("npm"):
        raise VendorError(f"cannot fetch {package}: npm is not installed (scripts/install-packages build)")
    command = ["npm", "pack", "--ignore-scripts", "--loglevel=error", "--fetch-retries=1", package]
    try:
        subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, timeout=FETCH_TIMEOUT, check=True)
    except subprocess.SubprocessError as error:
        raise VendorError(f"npm could not fetch {package}") from error
    return next(Path(directory).glob("*.tgz"))


def archive_of(name: str, version: str, integrity: str) -> Path:
    """It has the name that `npm pack` gives it, so that a machine with no network can be handed the file."""
    path = CACHE / f"{name.lstrip('@').replace('/', '-')}-{version}.tgz"
    if path.is_file() and integrity_of(path) == integrity:
        return path
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as directory:
        fetched = download(f"{name}@{version}", directory)
        if integrity_of(fetched) != integrity:
            raise VendorError(f"the registry's {name}@{version} is not the one that console/package-lock.json pins")
        return fetched.replace(path)


def read(archive: tarfile.TarFile, member: str) -> bytes:
    file = archive.extractfile(f"package/{member}")
    assert file
    return file.read()


def adapted(name: str, content: bytes) -> bytes:
    for old, new, count in CHANGES.get(name, []):
        if content.count(old) != count:
            raise VendorError(f"this {name} does not have {old.decode()} {count} times: update console/vendor.py")
        content = content.replace(old, new)
    return content.partition(b"//# sourceMappingURL=")[0]


def vendor(lock: Path, output: Path) -> None:
    pins = json.loads(lock.read_text())["packages"]
    notices = [b"Berth's web console includes the following, changed to set styles through the CSS object model.\n"]
    for name, files in FILES.items():
        pin = pins[f"node_modules/{name}"]
        with tarfile.open(archive_of(name, pin["version"], pin["integrity"])) as archive:
            notices += [f"{name} {pin['version']}\n".encode(), read(archive, "LICENSE")]
            for member, target in files.items():
                (output / target).write_bytes(adapted(target, read(archive, member)))
    (output / "console-notices.txt").write_bytes(b"\n".join(notices))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lock", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    try:
        vendor(arguments.lock, arguments.output)
    except (VendorError, OSError) as error:
        sys.exit(f"console: {error}\nTo build Berth without its web console: meson configure build -Dconsole=disabled")


if __name__ == "__main__":
    main()
