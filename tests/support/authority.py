"""A certificate authority of the tests' own, made with the openssl program."""

import functools
import ipaddress
import ssl
import subprocess
import threading
import uuid


def openssl(*words, input=None):
    return subprocess.run(["openssl", *words], input=input, check=True, capture_output=True).stdout


def alternative_name(name):
    try:
        return f"IP:{ipaddress.ip_address(name)}"
    except ValueError:
        return f"DNS:{name}"


class Authority:
    def __init__(self, directory):
        directory.mkdir()
        self.directory, self.certificate = directory, directory / "ca.pem"
        self.own_key, self.leaf_key = directory / "ca.key", directory / "leaf.key"
        self.contexts, self.lock = {}, threading.Lock()
        for key in (self.own_key, self.leaf_key):
            openssl("genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", key)
        subject = ["-subj", f"/CN=Test hosts {directory.name}", "-addext", "keyUsage=critical,keyCertSign"]
        openssl("req", "-x509", "-key", self.own_key, *subject, "-days", "2", "-out", self.certificate)

    def issue(self, name, days=1):
        """The file of a new certificate for `leaf_key`. With no days it has expired."""
        path = self.directory / f"{uuid.uuid4().hex}.pem"
        subject = ["-subj", "/O=Test hosts", "-addext", f"subjectAltName={alternative_name(name)}"]
        request = openssl("req", "-new", "-key", self.leaf_key, *subject, "-addext", "basicConstraints=CA:FALSE")
        signer = ["-CA", self.certificate, "-CAkey", self.own_key, "-copy_extensions", "copy"]
        openssl("x509", "-req", *signer, "-days", str(days), "-out", path, input=request)
        return path

    def server_context(self, name, protocols=("h2", "http/1.1"), days=1):
        with self.lock:
            if (key := (name, protocols, days)) not in self.contexts:
                context = self.contexts[key] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.issue(name, days), self.leaf_key)
                context.set_alpn_protocols(protocols)
            return self.contexts[key]

    @functools.cached_property
    def client_context(self):
        return ssl.create_default_context(cafile=self.certificate)
