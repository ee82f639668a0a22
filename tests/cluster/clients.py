"""E2B's Python client, pointed at an API pod."""

import os
from unittest import mock

from support.e2b import is_client_setting


def pointed_at(pod):
    """A context manager."""
    kept = {name: value for name, value in os.environ.items() if not is_client_setting(name)}
    url = pod.api.url
    settings = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": pod.api.key, "E2B_DOMAIN": "sb.localhost"}
    return mock.patch.dict(os.environ, kept | settings, clear=True)
