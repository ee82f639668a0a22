"""Dockerfile builds through the native API."""

from dataclasses import dataclass

from support.api import read_events

EVENTS = {"Accept": "text/event-stream"}


@dataclass
class Outcome:
    build: dict
    entries: list

    @property
    def log(self):
        return "\n".join(entry["message"] for entry in self.entries)

    @property
    def cached(self):
        """The numbers of the steps that came from the cache."""
        return [entry["step"] for entry in self.entries if entry["message"] == "CACHED"]

    def succeeded(self):
        assert self.build["state"] == "succeeded", (self.build["error"], self.log[-3000:])
        return self

    def failed(self, *saying):
        assert self.build["state"] == "failed", (self.build, self.log[-3000:])
        assert all(part in self.build["error"]["message"] for part in saying), self.build["error"]
        return self


def begin(api, template, dockerfile, context=None, **fields):
    if context is not None:
        fields["context"] = api.call("POST", "/v1/uploads", context)["id"]
    return api.call("POST", "/v1/builds", {"template": template, "dockerfile": dockerfile, **fields})


def follow(api, build, until=None):
    """All of its log and its end; or with `until`, the log up to that message."""
    entries = []
    with api.open("GET", f"/v1/builds/{build['id']}/log", headers=EVENTS) as response:
        for event in read_events(response):
            if "state" in event:
                assert until is None, (event, entries[-5:])
                return Outcome(event, entries)
            entries.append(event)
            if event["message"] == until:
                return Outcome(build, entries)
    raise AssertionError(f"the log has no end: {entries[-5:]}")


def build(api, template, dockerfile, context=None, **fields):
    return follow(api, begin(api, template, dockerfile, context, **fields))
