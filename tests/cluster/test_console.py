"""The web console, through an API pod that relays to the workers."""

from playwright.sync_api import expect

from support.console import chromium, open_console
from support.egress import DENY_ALL, reachable
from support.web import Reply

HOST = "wanted.console.test"


def test_the_console_works_through_an_api_pod(fleet, hosts):
    hosts.serve(HOST, lambda _: Reply(b"hello"))
    sandboxes = [fleet.create_on(worker, network_policy=DENY_ALL) for worker in fleet.workers]
    with chromium() as browser, open_console(browser, fleet.api) as console:
        console.sign_in()
        for sandbox in sandboxes:
            expect(console.row(sandbox.id)).to_contain_text("%")

        console.go(f"/sandboxes/{sandbox.id}/terminal")
        console.wait_for_shell()
        console.run("echo relayed-$((6 * 7)) | tee note", "relayed-42")
        console.go(f"/sandboxes/{sandbox.id}/files?path=note")
        expect(console.page.get_by_label("Content")).to_have_text("relayed-42")

        console.go(f"/sandboxes/{sandbox.id}/network")
        assert not reachable(sandbox, HOST)
        console.button("Allow this host").click()
        console.answer("Allow")
        assert reachable(sandbox, HOST)
