"""Policies, secrets and small probes, for the tests of what lies above the gateway."""

import re
import subprocess
import uuid

from support.api import Api
from support.server import clean_environment

SECRETS = "/v1/credential-references"
DENY_ALL = {"version": "v1", "egress": {"default_action": "deny"}}


def allowing(*hosts, secret=None):
    """In its normal form. The secret goes to the first host, as a bearer token."""
    policy = {"version": "v1", "egress": {"default_action": "deny", "allow": [{"domain": host} for host in hosts]}}
    if secret:
        binding = {"header_name": "Authorization", "credential_reference_id": secret, "format": "Bearer {}"}
        rule = {"destination": {"exact_host": hosts[0]}, "credential_header_bindings": [binding]}
        policy["network_credential_rules"] = [rule]
    return policy


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex}"


def store_secret(api, value):
    """Gives its name."""
    return api.call("POST", SECRETS, {"provider": "inline", "name": unique("token"), "value": value})["name"]


def reachable(sandbox, *hosts):
    """Those of the hosts that answer a plain request."""
    script = r"""for host; do (
        exec 3<>/dev/tcp/$host/80 && printf 'GET / HTTP/1.1\r\nHost: %s\r\n\r\n' $host >&3 &&
        read -r _ status _ <&3 && [ $status = 200 ] && echo $host
    ) 2>/dev/null; done"""
    return sandbox.run("bash", "-c", script, "probe", *hosts).stdout.decode().split()


def status_of(sandbox, url):
    return int(sandbox.sh(f"curl -s -o /dev/null -w '%{{http_code}}' '{url}'"))


def egress_log(sandbox, query=""):
    return sandbox.api.list_all(f"{sandbox.path}/egress-log{query}")


def new_tenant(server, name):
    """The API, as that tenant sees it."""
    command = [server.program, "key", "create", "--tenant", name, "--data-dir", server.data_dir]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, env=clean_environment()).stdout
    return Api(server.api.url, re.search("e2b_[0-9a-f]+", printed).group())
