"""Servers with certificates."""

import ssl
import subprocess

from support.server import Server

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test"


def openssl(words, *more):
    return subprocess.run(["openssl", *words.split(), *more], capture_output=True, text=True)


class SelfSignedServer(Server):
    """Its authority exists only once it has started."""

    def __init__(self, program, data_dir, options):
        super().__init__(program, data_dir, data_dir.parent / "server.log", [*options, "--tls-self-signed"])

    def trust(self):
        context = ssl.create_default_context(cafile=self.data_dir / "site-ca.pem")
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def _is_ready(self):
        if not (self.data_dir / "server.json").exists():
            assert self.monitor.poll() is None, self.log.read_text()
            return False
        self.api.tls = self.trust()
        return super()._is_ready()
