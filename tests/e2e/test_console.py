"""The web console, as a user drives it in a browser."""

import io
import re
import subprocess
import uuid
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from support.api import Sandbox
from support.console import chromium, open_console
from support.egress import allowing, new_tenant, reachable, status_of, store_secret
from support.ports import HTTP, by_name, expose, start_services
from support.server import clean_environment, wait_until
from support.web import Reply

MARKUP = "<img src=x onerror=alert(1)>"
KNOWN, WANTED, BARRED = "known.console.test", "wanted.console.test", "barred.console.test"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def server(new_server, network):
    """Its own, since the pages show all that a tenant has."""
    own = new_server(variables=network.settings)
    yield own
    own.remove()


@pytest.fixture
def visitor(browser, api):
    with open_console(browser, api) as opened:
        yield opened


@pytest.fixture
def console(visitor):
    yield visitor.sign_in()
    assert visitor.page.locator("img[src=x]").count() == 0


def test_its_files_need_no_key_and_come_with_a_strict_policy(api):
    page = api.request("GET", "/?from=a-link", headers={"Authorization": None})
    policy = dict(part.split(" ", 1) for part in page.headers["Content-Security-Policy"].split("; "))
    assert (policy["default-src"], policy["frame-ancestors"], policy["trusted-types"]) == ("'none'",) * 3
    assert set(policy.values()) == {"'none'", "'self'", "'script'"} and b"<title>Berth</title>" in page.body
    cached = api.request("GET", "/", headers={"If-None-Match": page.headers["ETag"]})
    assert (cached.status, cached.body) == (304, b"")
    assert b"xterm.js authors" in api.request("GET", "/console/console-notices.txt").body
    for path in ("/console/", "/console/absent.js", "/console/main.js/", "/console/../console/main.js"):
        assert api.request("GET", path).status in (400, 404)


def test_it_is_never_served_on_a_guest_s_origin(shared):
    start_services(shared)
    for path in ("/", "/console/main.js"):
        by_name(shared, HTTP).request(path).refusal(403)
    expose(shared, HTTP, visibility="public")
    for path in ("/", "/console/main.js"):
        assert by_name(shared, HTTP).seen(path)["target"] == path
        for port in (49983, 49999):
            assert by_name(shared, port).request(path).status >= 400


def test_signing_in_and_out(visitor, server, shared):
    page, tenant = visitor.page, new_tenant(server, "console")
    page.goto(visitor.api.url)
    for key, refusal in (("e2b_wrong", "does not know that key"), ("clé privée", "not a key")):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    visitor.photograph("sign-in")

    visitor.sign_in(f"\ufeff {visitor.api.key} ")
    page.reload()
    expect(visitor.row(shared.id)).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    assert page.evaluate("sessionStorage.length + localStorage.length + document.cookie.length") == 0

    visitor.sign_in(tenant.key)
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()
    visitor.go(f"/sandboxes/{shared.id}")
    expect(page.get_by_text("There is no such sandbox")).to_be_visible()
    [(key_id,)] = server.query("SELECT id FROM api_keys WHERE tenant = 'console'")
    command = [server.program, "key", "rm", key_id, "--data-dir", server.data_dir]
    subprocess.run(command, check=True, env=clean_environment())
    expect(page.get_by_role("alert")).to_contain_text("no longer takes that key")


def test_a_sandbox_s_life_by_keyboard_alone(console, api, shared):
    page, keys = console.page, console.page.keyboard
    keys.press("n")
    expect(console.dialog.get_by_label("Name")).to_be_focused()
    keys.type(MARKUP)
    console.photograph("create")
    keys.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    sandbox = Sandbox(api, page.url.rpartition("/")[2])

    sandbox.sh("head -c 50M /dev/zero >zeros; setsid sh -c 'while :; do :; done' </dev/null >/dev/null 2>&1 &")
    expect(page.get_by_role("region", name="Disk")).to_contain_text(re.compile(r"5\d MiB"))
    expect(page.get_by_role("region", name="CPU")).to_contain_text(re.compile(r"[1-9]\d+%"))
    console.photograph("overview")

    keys.press("s")
    expect(console.row(sandbox.id)).to_contain_text(re.compile(r"running.*\d%.*5\d MiB"))
    console.photograph("sandboxes")
    keys.press("/")
    keys.type("ONERROR")
    expect(console.row(shared.id)).to_have_count(0)
    keys.press("Escape")
    keys.press("j")
    sandbox.act("pause")
    expect(console.row(sandbox.id)).to_contain_text("paused")
    expect(page.get_by_role("link", name=MARKUP)).to_be_focused()

    keys.press("Enter")
    expect(page.get_by_role("link", name="Files")).to_be_visible()
    keys.press("3")
    expect(page.get_by_text("This sandbox is paused")).to_be_visible()
    assert sandbox.get()["state"] == "paused"
    keys.press("Tab")
    expect(console.button("Wake")).to_be_focused()
    keys.press("Enter")
    expect(console.row("zeros")).to_contain_text("50 MiB")

    console.button("Delete").press("Enter")
    expect(console.dialog.get_by_role("button", name="Cancel")).to_be_focused()
    keys.press("Tab")
    keys.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sandboxes")
    assert sandbox.id not in api.sandbox_ids()


def test_a_refusal_is_shown_and_what_was_typed_stays(console):
    console.button("New sandbox").click()
    console.submit("Create", {"Name": "kept", "Allow only these hosts": "a..b"})
    expect(console.dialog.get_by_role("alert")).to_contain_text("a..b")
    expect(console.dialog.get_by_label("Name")).to_have_value("kept")


def test_light_and_dark_follow_the_system_until_the_user_chooses(console):
    page, light, dark = console.page, "rgb(245, 247, 249)", "rgb(14, 19, 24)"
    expect(page.locator("html")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", dark)
    page.keyboard.press("d")
    page.reload()
    expect(console.button("New sandbox")).to_be_visible()
    expect(page.locator("html")).to_have_css("background-color", light)
    page.keyboard.press("?")
    expect(console.dialog).to_contain_text("Light or dark")


def test_the_terminal(console, shared):
    page = console.page
    console.go(f"/sandboxes/{shared.id}/terminal")
    console.wait_for_shell()
    console.run(rf"kept=$((6 * 7)); printf '\e[38;2;200;0;0m%s\e[m é$%s\n' '{MARKUP}' $kept", f"{MARKUP} é$42")
    expect(console.screen.get_by_text(MARKUP, exact=True)).to_have_css("color", "rgb(200, 0, 0)")
    console.run(r"printf '\e[6n'; read -rsdR at; echo asked-${at:1:1}", "asked-[")
    console.run("ls --color /", "usr")
    console.photograph("terminal")

    rows = console.screen.locator("> div")
    before = rows.count()
    page.set_viewport_size({"width": 900, "height": 600})
    expect(rows).not_to_have_count(before)
    console.run("echo rows=$(stty size)", f"rows={rows.count()} ")

    page.keyboard.press("Shift+F6")
    page.keyboard.press("1")
    expect(page.get_by_role("region", name="Memory")).to_be_visible()
    page.keyboard.press("2")
    console.wait_for_shell()
    console.run("echo back-$kept", "back-42")

    # The question above is in the output that comes again. An answer to it would spoil the next line.
    page.reload()
    expect(console.screen).to_contain_text("back-42")
    console.run("echo reloaded-$kept", "reloaded-42")

    console.run("echo sleeping-$kept; sleep 1000", "sleeping-42")
    wait_until(lambda: shared.sh("cat /proc/*/comm || true").split().count("sleep"))
    page.keyboard.press("Control+c")
    page.keyboard.type("exit 3\n")
    expect(page.get_by_role("status")).to_contain_text("ended with status 3")
    page.keyboard.press("Enter")
    console.wait_for_shell()
    console.run("echo new-${kept:-0}-$TMOUT", "new-0-1800")
    console.button("End shell").click()
    expect(console.button("New shell")).to_be_visible()


def test_a_shell_outlasts_a_restart_of_the_server_a_suspend_and_a_rollback(console, server, sandbox):
    page = console.page
    console.go(f"/sandboxes/{sandbox.id}/terminal")
    console.wait_for_shell()
    console.run("n=1; echo first-$n", "first-1")
    sandbox.act("checkpoint", name="one")

    server.stop()
    try:
        expect(page.get_by_text("Cannot reach the server")).to_be_visible()
        page.keyboard.type("echo typed-$((++n))\n")
    finally:
        server.start()
    expect(console.screen).to_contain_text("typed-2")
    assert console.screen.inner_text().count("first-1") == 1
    expect(page.get_by_text("Cannot reach the server")).to_have_count(0)

    console.button("Suspend").click()
    expect(page.get_by_text("This sandbox is suspended")).to_be_visible()
    console.button("Wake").click()
    console.wait_for_shell()
    console.run("echo woken-$n", "woken-2")

    sandbox.act("rollback", snapshot_name="one")
    expect(console.screen).not_to_contain_text("woken-2")
    console.run("echo undone-$n", "undone-1")


# A screen that draws nothing until the shell's socket has been closed on it.
STUCK_SCREEN = """async ([sandbox, input]) => {
    const { Shell } = await import("/console/shell.js");
    const drawing = Promise.withResolvers(), decoder = new TextDecoder(), close = WebSocket.prototype.close;
    let output = "", heldBack = 0;
    WebSocket.prototype.close = function () {
        heldBack ||= output.length;
        close.call(this);
        drawing.resolve();
    };
    const shell = new Shell(sandbox, {
        size: () => ({ cols: 80, rows: 24 }),
        write(data) {
            const text = decoder.decode(data);
            output += text;
            if (input.length && output.includes("ready-42")) shell.type(new TextEncoder().encode(input.pop()));
            return drawing.promise;
        },
        replay() {},
        report() {},
    });
    shell.type(new TextEncoder().encode(input.shift()));
    await shell.run(new AbortController().signal);
    return [output, heldBack];
}"""


def test_a_long_paste_and_output_that_outruns_the_screen_both_come_whole(console, shared):
    pasted = "".join(f"{number:09}\n" for number in range(10_000))
    script = f"stty raw -echo; echo ready-$((6 * 7)); head -c {len(pasted)} >pasted; cat {'pasted ' * 60}; exit\n"
    output, held_back = console.page.evaluate(STUCK_SCREEN, [shared.id, [script, pasted]])
    assert 0 < held_back < 50 * len(pasted)
    assert output.count(pasted) == 60


def test_the_file_browser(console, shared, directory):
    page, odd, drawn = console.page, "a&b=c #%20?+.txt", io.BytesIO()
    Image.new("RGB", (64, 48), "teal").save(drawn, "PNG")
    contents = {
        f"{MARKUP}.html": MARKUP.encode(),
        odd: "\ufeffone\r\ntwo".encode(),
        "wide.txt": "wide".encode("utf-16"),
        "gpj.\u202eexe\n": b"\0\1",
        "chart.png": drawn.getvalue(),
        "sub/inner": b"",
    }
    for name, content in contents.items():
        shared.write(f"{directory}/{name}", content)
    shared.sh("ln -s sub link; mkfifo pipe", cwd=directory)
    console.go(f"/sandboxes/{shared.id}/files")

    def visit(name):
        page.get_by_role("table").get_by_role("link", name=name, exact=True).click()

    visit(directory.rpartition("/")[2])
    expect(console.row("link")).to_contain_text("→ sub")
    console.photograph("files")
    for name, text in {f"{MARKUP}.html": MARKUP, odd: "one\ntwo", "wide.txt": "wide"}.items():
        visit(name)
        assert page.get_by_label("Content").text_content() == text
        page.go_back()
    for name, text in {r"gpj.\u202eexe\x0a": "is not text", "pipe": "a pipe or a socket", "link": "inner"}.items():
        visit(name)
        expect(page.get_by_role("main")).to_contain_text(text)
        page.go_back()
    visit("chart.png")
    expect(page.get_by_role("img", name="chart.png")).to_have_attribute("width", "64")
    page.go_back()
    with page.expect_download() as download:
        console.button(f"Download {odd}").click()
    assert Path(download.value.path()).read_bytes() == contents[odd]

    for name in ("new é.bin", odd):
        with page.expect_file_chooser() as chooser:
            console.button("Upload").click()
        chooser.value.set_files({"name": name, "mimeType": "text/html", "buffer": bytes(range(256))})
        expect(console.row("new é.bin")).to_contain_text("256 B")
    expect(console.dialog).to_contain_text("Replace 1 file?")
    assert shared.read(f"{directory}/{odd}") == contents[odd]
    console.answer("Replace")
    assert shared.read(f"{directory}/{odd}") == bytes(range(256))

    console.button("Rename wide.txt").click()
    console.submit("Rename", {"Name": "chart.png"})
    expect(console.dialog.get_by_role("alert")).to_contain_text("here already")
    console.answer("Rename", {"Name": "narrow.txt"})
    console.button("New folder").click()
    console.answer("Create", {"Name": "made"})
    console.button("Delete sub").click()
    console.answer("Delete")
    names = {entry["name"] for entry in shared.files("list", path=directory)["entries"]}
    assert names & {"narrow.txt", "made", "sub", "wide.txt"} == {"narrow.txt", "made"}

    console.go(f"/sandboxes/{shared.id}/files?path=/etc/shadow")
    expect(page.get_by_role("main")).to_contain_text("Permission denied")
    page.get_by_label("As root").click()
    expect(page.get_by_label("Content")).to_contain_text("root:")


def outline(console):
    """The tree, with a dot for each level."""
    items = console.page.get_by_role("treeitem").evaluate_all("all => all.map((it) => [it.ariaLevel, it.ariaLabel])")
    return ["." * (int(level) - 1) + re.sub(r"sbx_\w+", "*", label) for level, label in items]


def test_the_tree_forks_rolls_back_and_compares(console, api):
    page, sandbox = console.page, api.create(name="fix-the-parser")
    selected = page.get_by_role("complementary")

    def act(point, verb):
        page.get_by_role("treeitem", name=point).click()
        selected.get_by_role("button", name=verb, exact=True).click()

    console.go(f"/sandboxes/{sandbox.id}/history")
    for name, script in (
        ("cloned", "echo 1 >kept; echo 1 >gone"),
        ("first-try", f"echo 2 >kept; rm gone; >'{MARKUP}'"),
    ):
        sandbox.sh(script)
        act("sandbox fix-the-parser", "Snapshot")
        console.answer("Take snapshot", {"Name": name})

    act("snapshot cloned", "Diff")
    console.dialog.get_by_label("Filter by path").fill("/home/user/")
    changes = [f"added/home/user/{MARKUP}", "removed/home/user/gone", "changed/home/user/kept"]
    expect(console.row("/home/user/")).to_have_count(3)
    assert sorted(console.row("/home/user/").all_text_contents()) == sorted(changes)
    console.photograph("diff")
    console.dialog.get_by_role("button", name="Close").click()

    act("snapshot cloned", "Roll back")
    console.answer("Roll back")
    assert sandbox.sh("cat kept gone") == "1\n1"
    act("sandbox fix-the-parser", "Fork")
    console.answer("Fork", {"Copies": "2"})
    act("snapshot first-try", "Fork from here")
    console.answer("Create", {"Name": "second-opinion"})
    expect(page.get_by_role("heading", level=1)).to_have_text("second-opinion")
    Sandbox(api, page.url.rpartition("/")[2]).act("pause")

    console.go(f"/sandboxes/{sandbox.id}/history")
    expect(page.get_by_role("treeitem")).to_have_count(8)
    assert outline(console) == [
        "template base:latest",
        ".snapshot cloned",
        "..snapshot first-try",
        "...sandbox second-opinion",
        "..fork",
        "...sandbox fix-the-parser",
        "...sandbox *",
        "...sandbox *",
    ]
    page.get_by_role("treeitem", selected=True).focus()
    for key, heading in (("Up", "second-opinion"), ("Left", "first-try"), ("Left", "cloned"), ("Right", "first-try")):
        page.keyboard.press(f"Arrow{key}")
        expect(selected.get_by_role("heading")).to_have_text(heading)
    page.reload()
    page.get_by_role("treeitem", name="snapshot cloned").click()
    console.photograph("history")

    console.go("/history")
    for name in ("cloned", "first-try"):
        act(f"snapshot {name}", "Delete")
        console.answer("Delete")
        expect(page.get_by_role("treeitem", name=f"snapshot {name}")).to_have_count(0)
    assert not api.list_all(f"{sandbox.path}/snapshots")
    expect(page.get_by_role("treeitem", name="sandbox fix-the-parser")).to_be_visible()


def test_a_denial_shows_as_it_happens_and_its_host_can_be_allowed(console, api, network):
    for host in (KNOWN, WANTED, BARRED):
        network.serve(host, lambda _: Reply(b"hello"))
    policy = allowing(KNOWN, secret=store_secret(api, uuid.uuid4().hex))
    policy["egress"]["deny"] = [{"domain": BARRED}]
    page, sandbox = console.page, api.create(network_policy=policy)
    console.go(f"/sandboxes/{sandbox.id}/network")
    expect(page.get_by_text("Nothing yet")).to_be_visible()

    assert status_of(sandbox, f"https://{KNOWN}/<b>bold</b>") == 200 and not reachable(sandbox, BARRED, WANTED)
    expect(console.row(f"GET {KNOWN}:443/<b>bold</b>").first).to_contain_text("200")
    expect(console.row(WANTED).first).to_contain_text("denied")
    expect(console.row(BARRED).first).to_contain_text("egress.deny[0]")
    assert console.row(BARRED).get_by_role("button").count() == 0
    console.photograph("network")

    page.get_by_label("Verdict").select_option("denied")
    expect(console.row(KNOWN)).to_have_count(0)
    console.row(WANTED).first.get_by_role("button", name="Allow this host").click()
    console.answer("Allow")
    expect(console.row(WANTED).first).to_contain_text("Allowed now")
    assert reachable(sandbox, BARRED, WANTED) == [WANTED]
    widened = {**policy, "egress": {**policy["egress"], "allow": [{"domain": KNOWN}, {"domain": WANTED}]}}
    assert sandbox.get()["network_policy"] == widened

    console.button(f"Remove {WANTED}").click()
    console.answer("Remove")
    assert sandbox.get()["network_policy"] == policy


def test_a_build_s_log_its_template_and_a_pool(console, api):
    page = console.page
    page.keyboard.press("t")
    console.button("New build").click()
    dockerfile = f"FROM base\nRUN printf '\\033[31m%s-%s\\033[m\\n' '{MARKUP}' $((6 * 7))\n"
    console.answer("Build", {"Name": "from-console:v1", "Dockerfile": dockerfile})
    expect(page.get_by_role("log").get_by_text(f"{MARKUP}-42", exact=True)).to_be_visible()
    expect(page.get_by_text("succeeded", exact=True)).to_be_visible()
    console.photograph("build")

    page.keyboard.press("p")
    console.button("New pool").click()
    console.dialog.get_by_label("Template").select_option("from-console:v1")
    console.answer("Create")
    expect(console.row("from-console")).to_contain_text("1 of 1")
    console.photograph("pools")
    console.button("Resize").click()
    console.answer("Resize", {"VMs to keep ready": "0"})
    expect(console.row("from-console")).to_contain_text("0 of 0")
    console.button("Delete").click()
    console.answer("Delete")
    assert not api.list_all("/v1/pools")

    page.keyboard.press("t")
    expect(console.row("from-console")).to_have_count(2)
    console.photograph("templates")
    console.row("from-console").get_by_role("button", name="Delete").click()
    console.answer("Delete")
    api.request("GET", "/v1/templates/from-console").refusal(404)

    console.button("New build").click()
    console.answer("Build", {"Name": "endless", "Dockerfile": "FROM base\nRUN echo begun-$((6 * 7)); sleep 1000"})
    expect(page.get_by_role("log")).to_contain_text("begun-42")
    console.button("Cancel build").click()
    expect(page.get_by_text("cancelled", exact=True)).to_be_visible()
