"""The JavaScript `e2b` client against a real server. Its programs are in tests/clients/sdk.mjs."""

import pytest

from support.e2b import ROOT, run_js
from support.web import Reply

PROGRAMS = ROOT / "tests/clients/sdk.mjs"


@pytest.mark.parametrize("name", ["sandboxes", "commands", "files", "git", "lifecycle", "templates", "unsupported"])
def test_the_client_works_with(server, api, name):
    run_js(server, PROGRAMS, name)


def test_the_client_sets_network_rules_and_secrets(online, online_api, network):
    network.serve("api.test", lambda request: Reply(b"%d" % len(request.header("authorization"))))
    run_js(online, PROGRAMS, "network")
