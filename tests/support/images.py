"""Container images made from parts, without a container tool."""

import gzip
import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

FETCHED = Path("build/test-images").resolve()  # by scripts/test-images
OCI = "application/vnd.oci.image"
ARCHITECTURE = "amd64"
MTIME = 1_700_000_000


def member(name, data=b"", mode=0o644, xattrs=None, **fields):
    """An entry and its contents. The fields are those of tarfile.TarInfo."""
    info = tarfile.TarInfo(name)
    info.size, info.mode, info.mtime = len(data), mode, MTIME
    attributes = (xattrs or {}).items()
    info.pax_headers = {f"SCHILY.xattr.{key}": value.decode(errors="surrogateescape") for key, value in attributes}
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def directory(name, mode=0o755, **fields):
    return member(name, mode=mode, type=tarfile.DIRTYPE, **fields)


def symlink(name, target):
    return member(name, mode=0o777, type=tarfile.SYMTYPE, linkname=target)


def hardlink(name, target):
    return member(name, type=tarfile.LNKTYPE, linkname=target)


def host_programs(*names):
    """Programs of this machine in /usr/bin, with their libraries."""
    programs = [shutil.which(name) for name in names]
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    files = {f"usr/bin/{name}": path for name, path in zip(names, programs, strict=True)}
    files |= {path[1:]: path for path in sorted(re.findall(r"(/\S+) \(0x", listing))}
    return [member(name, Path(path).read_bytes(), 0o755) for name, path in files.items()]


def busybox(link=hardlink, target="bin/busybox"):
    program = FETCHED / "busybox"
    applets = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()
    links = [link(f"bin/{name}", target) for name in applets if name != "busybox"]
    return [directory("bin"), member("bin/busybox", program.read_bytes(), 0o755), *links]


def tar(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def compress(data):
    return gzip.compress(data, compresslevel=1, mtime=0)


class Layout:
    """An OCI image layout. Its methods give descriptors."""

    def __init__(self, path):
        self.path, self.tags = path, {}
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def file(self, digest):
        return self.path / "blobs" / digest.replace(":", "/")

    def read(self, descriptor):
        return json.loads(self.file(descriptor["digest"]).read_bytes())

    def blob(self, kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.file(digest_of(data)).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest_of(data), "size": len(data)}

    def _document(self, kind, **fields):
        return self.blob(kind, {"schemaVersion": 2, "mediaType": f"{OCI}.{kind}", **fields})

    def image(self, tars, architecture=ARCHITECTURE, pack=compress, **run):
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest_of(plain) for plain in tars]}
        config = self.blob("config.v1+json", {**platform, "config": run, "rootfs": rootfs})
        layers = [self.blob("layer.v1.tar+gzip", pack(plain)) for plain in tars]
        return {**self._document("manifest.v1+json", config=config, layers=layers), "platform": platform}

    def index(self, *images):
        return self._document("index.v1+json", manifests=images)

    def tag(self, name, descriptor):
        self.tags[name] = {**descriptor, "annotations": {"org.opencontainers.image.ref.name": name}}
        (self.path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": list(self.tags.values())}))
        return descriptor


def start_import(api, template, archive=None, **fields):
    if archive is not None:
        fields["upload_id"] = api.call("POST", "/v1/uploads", archive)["id"]
    return api.call("POST", "/v1/templates:import", {"template": template, **fields})


def await_build(api, build):
    """The build once it has ended, with the messages of its log."""
    path = f"/v1/builds/{build['id']}"
    assert api.request("GET", f"{path}/log", headers={"Accept": "text/event-stream"}).status == 200
    return {**api.call("GET", path), "log": [entry["message"] for entry in api.list_all(f"{path}/log")]}


def import_image(api, template, archive=None, **fields):
    """The digest of the release."""
    build = await_build(api, start_import(api, template, archive, **fields))
    assert build["state"] == "succeeded", build
    return build["release"]


def import_error(api, template, archive=None, **fields):
    build = await_build(api, start_import(api, template, archive, **fields))
    assert build["state"] == "failed", build
    return build["error"]["message"]
