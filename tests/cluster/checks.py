"""What must hold of a sandbox wherever it runs, with or without Kubernetes."""

import contextlib
from concurrent.futures import Future

from support.api import Result
from support.counter import ask_counter, start_counter, wait_for_state
from support.egress import allowing, reachable, status_of, store_secret, unique
from support.network import in_background
from support.server import wait_until
from support.web import Reply

API_HOST, OTHER_HOST = "api.cluster.test", "other.cluster.test"


class Counter:
    """The process of support/counter.py, and what it last said."""

    def __init__(self, sandbox):
        self.sandbox, self.command = sandbox, start_counter(sandbox)
        self.last = ask_counter(sandbox)

    def assert_goes_on(self):
        before, self.last = self.last, ask_counter(self.sandbox)
        assert self.last.secret == before.secret and self.last.count > before.count

    def assert_is_the_same_process(self):
        """From a snapshot, its count may have gone back."""
        assert ask_counter(self.sandbox).secret == self.last.secret

    @contextlib.contextmanager
    def followed(self, after=None):
        """One connection gets every number once, from the start or after a frame. The counter stops at the end."""
        stream, earlier = Future(), [after] if after else []

        def read(frames):
            try:
                stream.set_result(Result([*earlier, *frames]))
            except Exception as error:
                stream.set_exception(error)

        with self.sandbox.api.attach(self.command, after and str(after["id"])) as frames:
            in_background(read, frames)
            try:
                yield
            finally:
                self.sandbox.write("/tmp/stop", b"")
            result = stream.result(timeout=120)
        assert not [frame for frame in result.frames if frame["type"] in ("resync_required", "error")]
        counts = [int(count) for count in result.stdout.split()]
        assert counts == list(range(1, len(counts) + 1)) and len(counts) >= self.last.count
        assert result.exit["exit_code"] == 0


class Guard:
    """A policy that allows one host, and adds a secret to what goes there."""

    def __init__(self, api, network):
        for host in (API_HOST, OTHER_HOST):
            network.serve(host, lambda _: Reply(b"hello"))
        self.network, self.value = network, unique("value")
        self.secret = store_secret(api, self.value)
        self.policy = allowing(API_HOST, secret=self.secret)

    def assert_holds(self, sandbox):
        records = self.network.record_afresh()
        assert status_of(sandbox, f"https://{API_HOST}/") == 200 and not reachable(sandbox, OTHER_HOST)
        assert [request.header("authorization") for request in records.requests] == [f"Bearer {self.value}"]
        assert not self.network.settle().holding(OTHER_HOST)


def wait_until_reported_lost(sandbox):
    ready = wait_for_state(sandbox, "failed")["conditions"][0]
    assert ready["reason"] == "platform_failure" and "worker" in ready["message"], ready


def wait_for_warm(api, template, count):
    wait_until(lambda: api.call("GET", f"/v1/pools/{template}")["ready"] == count, timeout=240)


def assert_retryable(response):
    assert response.refusal(503)["retryable"]
