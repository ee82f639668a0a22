"""PostgreSQL or S3 fails at a bad moment, or a worker is given the wrong ones."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.checks import Counter
from cluster.fleet import is_ready
from support import images
from support.images import await_build, import_image, member, start_import, tar
from support.server import wait_until


def begin(sandbox, verb):
    return sandbox.api.call("POST", f"{sandbox.path}:{verb}")


def assert_failed_for_now(operation):
    error = operation["terminal_error"]
    assert operation["state"] == "failed" and error["retryable"] and "S3" in error["message"], operation


def wait_for_deposit(fleet):
    return wait_until(lambda: fleet.query("SELECT id FROM deposits"))[0][0]


def test_s3_that_hangs_fails_a_suspend_and_what_was_written_is_swept(fleet, minio):
    counter = Counter(sandbox := fleet.api.create())
    with ThreadPoolExecutor() as pool, minio.frozen():
        handle = pool.submit(begin, sandbox, "suspend")
        deposit = wait_for_deposit(fleet)
        assert fleet.api.create().sh("echo cached") == "cached"
        assert_failed_for_now(fleet.api.wait(handle.result()))
        counter.assert_goes_on()
    sandbox.act("suspend")
    counter.assert_goes_on()
    sandbox.delete()
    wait_until(lambda: not [key for key in minio.keys(fleet.bucket) if deposit in key])


def test_without_s3_a_wake_and_an_import_fail_and_work_afterwards(fleet, minio):
    counter = Counter(sandbox := fleet.api.create())
    archive = tar([*images.busybox(), member("data", os.urandom(8))])
    sandbox.act("suspend")
    with minio.stopped():
        assert_failed_for_now(fleet.api.wait(begin(sandbox, "wake")))
        assert sandbox.post("commands", command=["true"], headers={"Accept": "text/event-stream"}).refusal(503)
        assert sandbox.get()["state"] == "suspended"
        error = await_build(fleet.api, start_import(fleet.api, "late", archive))["error"]
        assert error["retryable"] and "S3" in error["message"], error
    counter.assert_goes_on()
    import_image(fleet.api, "late", archive)


def test_a_suspend_that_loses_postgresql_halfway_loses_nothing(fleet, postgres, minio):
    counter = Counter(sandbox := fleet.api.create())
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as outage:
        with minio.frozen():  # which holds the suspend halfway
            pool.submit(sandbox.api.request, "POST", f"{sandbox.path}:suspend")
            wait_for_deposit(fleet)
            outage.enter_context(postgres.stopped())
        wait_until(lambda: not any(is_ready(worker.health) for worker in fleet.workers))
    fleet.revive()
    wait_until(lambda: not fleet.query("SELECT id FROM operations WHERE completed_at = 0"))
    wait_until(lambda: sandbox.get()["state"] in ("suspended", "running"))
    counter.assert_goes_on()
    wait_until(lambda: not fleet.query("SELECT id FROM deposits"))


def test_a_worker_that_starts_in_an_outage_waits_it_out(fleet, postgres, minio):
    worker = fleet.workers[1]
    for service, saying in ((minio, "S3 cannot be reached"), (postgres, "the records cannot be reached")):
        worker.stop()
        with service.stopped():
            worker.launch()
            wait_until(lambda saying=saying: f"waiting for the cluster: {saying}" in worker.log.read_text())
        worker.wait_until_ready()


@pytest.mark.parametrize("fault", ["password", "bucket", "authority"])
def test_a_worker_with_wrong_storage_settings_says_which_and_ends(start_fleet, minio, vmm_options, fault):
    variables, saying = {
        "password": ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
        "bucket": ({"BERTH_S3_URL": f"{minio.url}/absent"}, "NoSuchBucket"),
        "authority": ({"BERTH_S3_CA": ""}, "--s3-ca"),
    }[fault]
    worker = start_fleet(workers=0, apis=0).launch_worker(*vmm_options, variables=variables)
    assert worker.monitor.wait(timeout=60) != 0
    assert saying in worker.log.read_text()
