"""The bucket that workers share: what is in it, what leaves it, and what each worker keeps of it."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from cluster.checks import Counter
from cluster.fleet import Worker, WorkerApi
from cluster.machines import run
from support import builds, images
from support.images import import_image, member, tar
from support.server import clean_environment, wait_until

MIB = 2**20
SMALL = {"resources": {"memory_mib": 256}}
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def objects(fleet, shelf, tenant):
    return {key for key in fleet.minio.keys(fleet.bucket) if f"/{shelf}/{tenant}/" in key}


def new_tenant(fleet, name, **limits):
    """Gives each worker's API, as that tenant sees it."""
    fleet.api.call("PUT", f"/v1/tenants/{name}", limits)
    key = run(fleet.program, "key", "create", "--tenant", name, env=clean_environment(BERTH_DATABASE=fleet.database))
    apis = [WorkerApi(worker.machine.address, fleet.api_tls) for worker in fleet.workers]
    for api in apis:
        api.key = key.strip()
    return apis


def root_with(data):
    return tar([*images.busybox(), member("data", data)])


def image_of(api, template):
    return api.call("GET", f"/v1/templates/{template}")["variants"][0]["image_hash"].removeprefix("sha256:")


def cached(worker, kind):
    return {path.name for path in (worker.data_dir / "state" / kind).iterdir()}


def test_a_tenants_template_and_snapshot_cross_workers_encrypted_and_are_erased_everywhere(fleet):
    here, there = new_tenant(fleet, "acme")
    secret = os.urandom(MIB)  # compression would leave it as it is
    import_image(here, "app", root_with(secret), **SMALL)
    image = image_of(here, "app")
    assert image not in cached(fleet.workers[1], "images")
    sandbox = there.create(template="app")
    assert sandbox.read("/data") == secret
    sandbox.write("/copy", secret)
    snapshot = sandbox.act("checkpoint")["snapshot_id"]
    assert here.create(template=snapshot).read("/copy") == secret

    for shelf in ("images", "snapshots"):
        keys = objects(fleet, shelf, "acme")
        assert len(keys) > 4
        contents = fleet.minio.read(fleet.bucket, *keys)
        assert len(contents) > len(secret) and contents.count(ZSTD_MAGIC) < 4
        assert not [part for part in (secret[:32], secret[MIB // 2 :][:32], b"berth-snapshot") if part in contents]
        assert not [key for key in keys if image[:16] in key]

    fleet.api.call("DELETE", "/v1/tenants/acme")
    wait_until(lambda: fleet.api.request("GET", "/v1/tenants/acme").status == 404)
    assert not objects(fleet, "snapshots", "acme")
    wait_until(lambda: not objects(fleet, "images", "acme"))
    for worker in fleet.workers:
        wait_until(lambda w=worker: not [n for n in cached(w, "snapshots") if n == snapshot or image[:24] in n])
        wait_until(lambda w=worker: image not in cached(w, "images") and not w.machines())


def test_a_second_snapshot_adds_what_changed_and_a_sweep_takes_only_what_nothing_needs(fleet):
    here, there = new_tenant(fleet, "thrifty")
    counter = Counter(sandbox := here.create())
    first = sandbox.act("checkpoint")["snapshot_id"]
    of_first = objects(fleet, "snapshots", "thrifty")
    second = sandbox.act("checkpoint")["snapshot_id"]
    of_both = objects(fleet, "snapshots", "thrifty")
    assert of_first < of_both and len(of_both) < len(of_first) * 1.6

    here.call("DELETE", f"/v1/snapshots/{first}")
    wait_until(lambda: objects(fleet, "snapshots", "thrifty") < of_both)
    wait_until(lambda: not fleet.query("SELECT kind FROM chores WHERE tenant = 'thrifty' AND wishes > 0"))
    counter.sandbox = there.create(template=second)
    counter.assert_is_the_same_process()
    assert fleet.api.call("GET", "/v1/tenants/thrifty")["usage"]["storage_mib"] > 1

    for each in (sandbox, counter.sandbox):
        each.delete()
    there.call("DELETE", f"/v1/snapshots/{second}")
    wait_until(lambda: fleet.api.call("GET", "/v1/tenants/thrifty")["usage"]["storage_mib"] == 0)
    assert not objects(fleet, "snapshots", "thrifty") and not fleet.query("SELECT id FROM deposits")


def test_a_build_keeps_its_base_though_another_worker_deletes_it(fleet):
    here, there = (worker.api for worker in fleet.workers)
    of_other_tests = objects(fleet, "images", "default")
    import_image(here, "seed", root_with(b"seed"), **SMALL)
    assert objects(fleet, "images", "default") - of_other_tests
    seed = image_of(here, "seed")
    build = builds.begin(there, "grown", "FROM seed\nRUN cat /data >/grown", system=True, **SMALL)
    held = "SELECT 1 FROM artifact_holds WHERE artifact = :'seed' AND worker = :'worker'"
    wait_until(lambda: fleet.query(held, seed=seed, worker=fleet.workers[1].id))
    here.call("DELETE", "/v1/templates/seed")
    builds.follow(there, build).succeeded()

    # The system's copy is all that is left.
    wait_until(lambda: objects(fleet, "images", "default") <= of_other_tests)
    assert here.create(template="grown").read("/grown") == b"seed"
    wait_until(lambda: not [worker for worker in fleet.workers if seed in cached(worker, "images")])


def test_quotas_hold_against_two_workers_at_once(fleet):
    apis = new_tenant(fleet, "small", max_sandboxes=2, max_storage_mib=16)
    with ThreadPoolExecutor(8) as pool:
        answers = [*pool.map(lambda api: api.request("POST", "/v1/sandboxes", {"template": "base"}), apis * 4)]
    assert sorted(answer.status for answer in answers) == [202] * 2 + [429] * 6

    api, handle = next((api, a.json()) for api, a in zip(apis * 4, answers, strict=True) if a.status == 202)
    sandbox_id = api.wait(handle)["result"]["sandbox_id"]
    assert api.wait(api.call("POST", f"/v1/sandboxes/{sandbox_id}:suspend"))["terminal_error_code"] == "quota_exceeded"
    wait_until(lambda: fleet.api.call("GET", "/v1/tenants/small")["usage"]["storage_mib"] == 0)
    assert not objects(fleet, "snapshots", "small")
    fleet.api.call("DELETE", "/v1/tenants/small")
    wait_until(lambda: fleet.api.request("GET", "/v1/tenants/small").status == 404)


def test_a_workers_caches_stay_within_their_bound_and_are_filled_again(start_fleet):
    [worker] = start_fleet("--cache-size=16M", workers=1, apis=0).workers
    installed, data = cached(worker, "images"), [os.urandom(5 * MIB) for _ in range(4)]
    for number, each in enumerate(data):
        import_image(worker.api, f"t{number}", root_with(each), **SMALL)

    def size():
        files = [worker.data_dir / "state/images" / name for name in cached(worker, "images") - installed]
        return sum(file.stat().st_blocks * 512 for file in files if file.exists())

    wait_until(lambda: size() <= 16 * MIB)
    assert image_of(worker.api, "t0") not in cached(worker, "images")
    assert image_of(worker.api, "t3") in cached(worker, "images")

    sandbox = worker.api.create(template="t0")
    snapshot = sandbox.act("checkpoint")["snapshot_id"]
    wait_until(lambda: cached(worker, "snapshots") == {".boot-id"})
    assert worker.api.create(template=snapshot).read("/data") == data[0]


def test_a_new_worker_fetches_the_runtime_of_the_one_that_it_replaces(start_fleet, vmm_options):
    fleet = start_fleet(workers=0, apis=0)
    fleet.workers.append(old := Worker(fleet, "old", vmm_options, {}))
    shutil.rmtree(old.data_dir / "runtimes")
    (old.data_dir / "runtimes").mkdir()
    (digest := old.data_dir / "parts/kernel/digest").unlink()  # it is a link to the installation's
    digest.write_text("0" * 64)
    counter = Counter(old.start().api.create())
    [(runtime,)] = fleet.query("SELECT runtime FROM sandboxes")
    counter.sandbox.act("suspend")
    old.stop()

    new = fleet.add_worker(*vmm_options)
    assert f"fetching the runtime {runtime}" in new.log.read_text()
    counter.sandbox.api = new.api
    counter.assert_goes_on()
    assert len(fleet.query("SELECT id FROM runtimes")) == 2
