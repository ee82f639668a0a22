"""`get_host` of E2B's clients. Names under .localhost are resolved as systemd-resolved would, which CI may lack."""

import json
import sys

import pytest
from e2b import Sandbox

from support import api as native
from support.e2b import OLD_PYTHON, environment, output_of, pointed_at, run_js
from support.ports import HTTP, HTTPS, Port, start_services
from support.site import NEW_KEY, SelfSignedServer, openssl

PYTHON = """
import socket, sys
import e2b, httpx

resolve = socket.getaddrinfo
socket.getaddrinfo = lambda host, *rest: resolve("127.0.0.1" if host.endswith(".sb.localhost") else host, *rest)
sandbox = e2b.Sandbox.connect(sys.argv[1])
assert sandbox.commands.run("echo hello").stdout == "hello\\n"
print(httpx.get(f"https://{sandbox.get_host(8000)}/python").text)
"""

JAVASCRIPT = """
import dns from "node:dns";
import { Sandbox } from "e2b";

const lookup = dns.lookup;
dns.lookup = (host, ...rest) => lookup(host.endsWith(".sb.localhost") ? "127.0.0.1" : host, ...rest);
const sandbox = await Sandbox.connect(process.argv[2]);
const { stdout } = await sandbox.commands.run("printf javascript");
console.log(await (await fetch(`https://${sandbox.getHost(8000)}/${stdout}`)).text());
"""


@pytest.fixture(scope="module")
def secure(program, new_data_dir, vmm_options):
    own = SelfSignedServer(program, new_data_dir(), vmm_options).start()
    yield own
    own.remove()


def natively(api, sandbox_id):
    return native.Sandbox(api, f"sbx_{sandbox_id}")


def get_host(api, sandbox, port, token=None):
    return Port(api, "", {"Host": sandbox.get_host(port), "E2B-Traffic-Access-Token": token})


def test_every_client_reaches_the_api_and_a_port_over_tls_with_what_berth_env_prints(secure, tmp_path):
    sandbox_id = secure.api.call("POST", "/sandboxes", {"templateID": "base"}, {"X-API-Key": secure.api.key})[
        "sandboxID"
    ]
    start_services(natively(secure.api, sandbox_id))
    script = tmp_path / "get_host.mjs"
    script.write_text(JAVASCRIPT)
    assert json.loads(run_js(secure, script, sandbox_id))["target"] == "/javascript"
    # With no E2B_SANDBOX_URL, commands go by host name too.
    for python, more in ((sys.executable, {}), (OLD_PYTHON, {"E2B_SANDBOX_URL": ""})):
        seen = json.loads(output_of([python, "-c", PYTHON, sandbox_id], environment(secure, **more)))
        assert (seen["target"], seen["headers"]["x-forwarded-proto"]) == ("/python", "https")


def test_the_settings_for_incoming_traffic_hold_and_a_fork_has_its_own_token(server, api, tmp_path):
    identity = tmp_path / "identity.pem"
    openssl(f"req -x509 {NEW_KEY} -keyout {identity} -out {identity}")
    network = {
        "allow_public_traffic": False,
        "mask_request_host": "app:${PORT}",
        "https_ports": [HTTPS],
        "expose_localhost_ports": False,
    }
    with pointed_at(server):
        sandbox = Sandbox.create(network=network)
        start_services(natively(api, sandbox.sandbox_id)).write("/tmp/identity.pem", identity.read_bytes())
        token = sandbox.traffic_access_token
        get_host(api, sandbox, HTTPS).request().refusal(403, "token")
        envd = {"X-Access-Token": sandbox._envd_access_token}
        seen = get_host(api, sandbox, HTTPS, token).seen("/", "POST", b"body", envd)["headers"]
        assert (seen["host"], seen["x-forwarded-host"]) == (f"app:{HTTPS}", sandbox.get_host(HTTPS))
        assert not {"x-access-token", "e2b-traffic-access-token"} & seen.keys()
        get_host(api, sandbox, HTTP, token).request().refusal(502, "The sandbox is running but port is not open")

        [fork] = sandbox.fork()
        get_host(api, fork, HTTPS, token).request().refusal(403, "token")
        get_host(api, fork, HTTPS, fork.traffic_access_token).seen()
        sandbox.kill()
        get_host(api, sandbox, HTTPS, token).request().refusal(502, "The sandbox was not found")
