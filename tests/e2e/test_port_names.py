"""A guest's services by host name, over plain HTTP."""

import pytest

from support.api import Sandbox, bearer
from support.cli import client_of
from support.ports import (
    ECHO,
    HTTP,
    UNUSED,
    assert_is_cut,
    by_name,
    expose,
    host_of,
    open_socket,
    port_session,
    saying,
    start_services,
)
from support.server import KEY, wait_until


@pytest.fixture(scope="module")
def services(module_sandbox):
    return start_services(module_sandbox)


@pytest.fixture
def guest(services, api):
    expose(services, HTTP)
    return services


def token_for(sandbox, port):
    return port_session(sandbox, port)["attach"]["token"]


def test_a_port_that_was_never_opened_takes_only_a_session_s_token_for_it(api, services):
    token = token_for(services, UNUSED)
    assert by_name(services, UNUSED, token).request().json() == {
        "code": 502,
        "message": "The sandbox is running but port is not open",
        "sandboxId": services.id.removeprefix("sbx_"),
        "port": UNUSED,
    }
    for wrong in (
        None,
        "",
        "bat_",
        token[:-1],
        KEY,
        token_for(services, ECHO),
        services.command("id")["attach"]["token"],
    ):
        by_name(services, UNUSED, wrong).request().refusal(403, "token")
    by_name(Sandbox(api, "sbx_absent"), HTTP, token).request().refusal(502, "The sandbox was not found")


def test_the_name_is_read_in_any_spelling_and_no_path_reaches_the_api(guest):
    web, plain = by_name(guest, HTTP), host_of(guest, HTTP)
    credentials = {**bearer(port_session(guest, HTTP)), "X-API-Key": KEY, "Cookie": "own=1"}
    for host in (plain, plain.upper(), f"{plain}.", f"{plain}.:8080", f"{HTTP}-{guest.id}.sb.localhost:1"):
        seen = web.seen("/v1/sandboxes", headers={**credentials, "Host": host})["headers"]
        assert (seen["host"], seen["cookie"]) == (host, "own=1")
        assert not {"authorization", "x-api-key"} & seen.keys()
    assert web.seen(f"http://{plain}?a", headers=credentials)["target"] == "/?a"
    for host in (f"{plain}.example", f"x.{plain}", "api.sb.localhost"):
        assert web.request("/healthz", headers={"Host": host}).json() == {"ok": True}


def test_a_public_port_has_its_own_origin_and_needs_no_token(api, guest):
    assert expose(guest, HTTP, visibility="public")["token"] is None
    response = by_name(guest, HTTP).request(saying("HTTP/1.1 302 Go\r\nSet-Cookie: a=b\r\nLocation: /in\r\n\r\n"))
    assert (response.headers["Set-Cookie"], response.headers["Location"]) == ("a=b", "/in")
    assert "Content-Security-Policy" not in response.headers
    with open_socket(api, "/socket", host=host_of(guest, HTTP)) as socket:
        assert socket.recv() == ">"
    by_name(guest, ECHO).request().refusal(403, "private")


def test_a_change_of_exposure_is_in_force_for_open_connections(guest):
    token = expose(guest, HTTP)["token"]
    by_name(guest, ECHO, token).request().refusal(403, "not valid")
    with by_name(guest, HTTP, token).held() as owners:
        expose(guest, HTTP, visibility="public")
        with by_name(guest, HTTP).held() as strangers:
            assert expose(guest, HTTP, visibility="private")["token"] == token
            assert_is_cut(strangers)
        by_name(guest, HTTP).request().refusal(403, "private")
        assert expose(guest, HTTP, "close")["desired_state"] == "closed"
        assert_is_cut(owners)
    by_name(guest, HTTP, token_for(guest, HTTP)).request().refusal(403, "closed")
    by_name(guest, HTTP, expose(guest, HTTP)["token"]).seen()
    by_name(guest, HTTP, token).request().refusal(403, "not valid")


def test_a_wrong_exposure_is_refused(guest):
    for port in ("0", "65536", "http"):
        guest.post(f"ports/{port}/open").refusal(400, field="port")
    guest.post("ports/80/open", visibility="open").refusal(400, field="visibility")
    guest.post("ports/80/close", protocol="udp").refusal(400, field="protocol")


def test_a_fork_has_its_own_tokens_and_only_a_token_wakes_it(api, guest):
    token = expose(guest, HTTP)["token"]
    child = Sandbox(api, guest.act("fork", count=1)["results"][0]["sandbox_id"])
    child.act("suspend")
    for parents in (token, token_for(guest, HTTP)):
        by_name(child, HTTP, parents).request().refusal(403, "not valid")
    assert child.get()["state"] == "suspended"
    [exposure] = api.call("GET", f"{child.path}/ports")["exposures"]
    web = by_name(child, HTTP, exposure["token"])
    with web.held():
        assert child.get()["state"] == "running"
        stages = [{"condition_set": "access_idle", "at": "1s", "action": "pause"}]
        sets = {"access_idle": {"kind": "inactivity", "activity_source": "access"}}
        policy = {"condition_sets": sets, "stages": stages}
        api.operate("PATCH", child.path, {"auto_lifecycle": {"mode": "set", "policy": policy}})
    wait_until(lambda: child.get()["state"] == "paused")
    web.request().refusal(502, "paused")


def test_the_command_line_opens_lists_and_closes(server, guest):
    berth = client_of(server).with_variables(BERTH_PUBLIC="1")
    private = berth.json("port", "open", guest.id, str(HTTP))
    assert private["host"] == f"{host_of(guest, HTTP)}:{server.api.url.rpartition(':')[2]}"
    assert private["visibility"] == "private"
    assert private["host"] in berth("port", "open", guest.id, str(HTTP), "--public")
    by_name(guest, HTTP).seen()
    berth("port", "close", guest.id, str(HTTP))
    assert berth("port", "ls", guest.id).splitlines()[1].split()[:2] == [str(HTTP), "closed"]
    assert "port must be" in berth.fails("port", "open", guest.id, "../x")
