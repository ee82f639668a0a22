from support.counter import ask_counter, machines, start_counter
from support.server import wait_until


def wait_until_ready(api, template, count):
    wait_until(lambda: api.call("GET", f"/v1/pools/{template}")["ready"] == count)


def machine_of(server, sandbox):
    return server.query("SELECT machine FROM sandboxes WHERE id = ?", sandbox.id)[0][0]


def test_creates_take_from_a_pool_which_refills_and_follows_its_template(start_server):
    server = start_server()
    api = server.api
    api.request("PUT", "/v1/pools/missing", {"replicas": 1}).refusal(400, "not found")
    assert api.call("PUT", "/v1/pools/base", {"replicas": 2})["template"] == "base:latest"
    wait_until_ready(api, "base:latest", 2)
    warm = machines(server)

    first = api.create(env={"WHO": "first"}, metadata={"a": 1}, idle_timeout="1h")
    assert machine_of(server, first) in warm and first.get()["state"] == "running"
    assert first.sh("touch used; echo $WHO $(hostname)") == f"first {first.id.replace('_', '-')}"
    used = machine_of(server, first)
    first.delete()
    wait_until_ready(api, "base", 2)
    warm = machines(server)
    assert used not in warm and len(warm) == 2

    # What the template runs to warm up is part of its snapshot, so changing that rebuilds it.
    server.execute("UPDATE releases SET config = json_set(config, '$.warm_up', 'touch /tmp/rebuilt')")
    wait_until(lambda: not warm & machines(server) and api.call("GET", "/v1/pools/base")["ready"] == 2)
    warm = machines(server)
    second = api.create()
    assert machine_of(server, second) in warm and second.sh("ls /tmp ~") == "/home/user:\n\n/tmp:\nrebuilt"

    api.call("DELETE", "/v1/pools/base")
    start_counter(second)
    secret = ask_counter(second).secret
    snapshot = second.act("checkpoint")["snapshot_id"]
    second.delete()
    wait_until(lambda: not machines(server))
    api.call("PUT", f"/v1/pools/{snapshot}", {"replicas": 1})
    wait_until_ready(api, snapshot, 1)
    warm = machines(server)
    third = api.create(template=snapshot)
    assert machine_of(server, third) in warm and ask_counter(third).secret == secret


def test_a_create_that_finds_no_memory_waits_and_then_may_be_retried(start_server):
    server = start_server("--memory-reserve", "64T")
    operation = server.api.wait(server.api.call("POST", "/v1/sandboxes", {"template": "base"}))
    assert operation["terminal_error_code"] == "capacity_unavailable" and operation["terminal_error"]["retryable"]
    assert not server.api.sandbox_ids() and not machines(server)
