"""Short ways to write a network policy."""

import uuid


def rule(destination, **fields):
    kind = "cidr" if "/" in destination else "ip" if destination.replace(".", "").isdigit() else "domain"
    return {"wildcard_domain" if destination.startswith("*") else kind: destination, **fields}


def policy(*allow, deny=(), default="deny", credentials=(), **fields):
    """A rule may be given as its destination alone."""
    allow, deny = ([rule(each) if isinstance(each, str) else each for each in rules] for rules in (allow, deny))
    egress = {"default_action": default, "allow": allow, "deny": deny}
    return {"egress": egress, "network_credential_rules": list(credentials), **fields}


def credential(host, secret, methods=None, binding=None, **destination):
    """Sets Authorization: Bearer, unless the binding says otherwise."""
    header = {"header_name": "Authorization", "credential_reference_id": secret.name}
    return {
        "rule_id": uuid.uuid4().hex,
        "destination": {"wildcard_host" if host.startswith("*") else "exact_host": host, **destination},
        "credential_header_bindings": [header | (binding or {"format": "Bearer {}"})],
        **({"supported_http_methods": methods} if methods else {}),
    }


def set_policy(sandbox, new):
    sandbox.api.operate("PATCH", sandbox.path, {"network_policy": new})


class Secret:
    def __init__(self, api):
        self.api, self.name, self.value = api, f"key-{uuid.uuid4().hex[:8]}", uuid.uuid4().hex
        fields = {"provider": "inline", "name": self.name, "value": self.value}
        self.path = f"/v1/credential-references/{api.call('POST', '/v1/credential-references', fields)['id']}"

    def rotate(self):
        self.value = uuid.uuid4().hex
        self.api.call("PUT", self.path, {"value": self.value})
