"""The environment variables that come with a cell, in its request's metadata. They never become part of its code."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Variables:
    lasting: dict[str, str]
    passing: dict[str, str]
    """For this cell only."""


class VariableReader:
    """Hands on each of the sandbox's variables once, so a cell may change them, and again if a fork has new values."""

    def __init__(self) -> None:
        self._seen: dict[str, str] = {}

    def read(self, request: dict[str, Any]) -> Variables:
        metadata = request.get("metadata", {})
        news = {name: value for name, value in metadata.get("sandbox_env", {}).items() if self._seen.get(name) != value}
        self._seen.update(news)
        return Variables(news, metadata.get("env", {}))
