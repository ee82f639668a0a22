"""The web console in Debian's headless Chromium. Every test also checks what the page did behind the scenes."""

import contextlib
import os
import re
import urllib.parse
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

CHROMIUM = "/usr/bin/chromium-headless-shell"
TIMEOUT = 120_000
WINDOW = {"width": 1280, "height": 720}
WATCH_POLICY = """addEventListener("securitypolicyviolation",
    (event) => reportViolation(`${event.violatedDirective} in ${event.sourceFile}: ${event.sample}`))"""


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=TIMEOUT)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        yield browser


class Console:
    def __init__(self, context, api):
        self.api, self.page = api, context.new_page()
        self.faults, self.requests = [], set()
        self.page.set_default_timeout(TIMEOUT)
        self.page.expose_function("reportViolation", lambda text: self.faults.append(text))
        self.page.add_init_script(WATCH_POLICY)
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("request", lambda request: self.requests.add((request.method, request.url)))
        self.page.on("websocket", lambda socket: self.requests.add(("GET", socket.url.replace("ws", "http", 1))))

    def sign_in(self, key=None):
        self.page.goto(self.api.url)
        self.page.get_by_label("API key").fill(key or self.api.key)
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_role("heading", name="Sandboxes", exact=True)).to_be_visible()
        return self

    def go(self, path):
        self.page.goto(f"{self.api.url}/#{path}")

    def button(self, name):
        return self.page.get_by_role("main").get_by_role("button", name=name, exact=True).first

    def row(self, text):
        return self.page.get_by_role("row").filter(has_text=text)

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    def submit(self, verb, fields=None):
        for label, value in (fields or {}).items():
            self.dialog.get_by_label(label, exact=True).fill(value)
        self.dialog.get_by_role("button", name=verb, exact=True).click()

    def answer(self, verb, fields=None):
        """Fills in the dialog, and waits until its action has succeeded."""
        self.submit(verb, fields)
        expect(self.page.locator("dialog[open]:not(:has([role=alert]:not(:empty)))")).to_have_count(0)
        assert self.dialog.count() == 0, self.dialog.inner_text()

    @property
    def screen(self):
        return self.page.locator(".xterm-rows")

    def wait_for_shell(self):
        expect(self.page.get_by_role("status")).to_contain_text("Connected")

    def run(self, line, until):
        """Types into the terminal. `until` must not be in the line itself, which is echoed."""
        self.page.keyboard.insert_text(line)
        self.page.keyboard.press("Enter")
        expect(self.screen).to_contain_text(until)

    def photograph(self, name):
        """In light and in dark, if CONSOLE_SCREENSHOTS names a directory."""
        for scheme in ("dark", "light") if "CONSOLE_SCREENSHOTS" in os.environ else ():
            self.page.emulate_media(color_scheme=scheme)
            expect(self.page.locator("html")).to_have_attribute("data-theme", scheme)
            self.page.screenshot(path=Path(os.environ["CONSOLE_SCREENSHOTS"], f"{name}-{scheme}.png"))

    def check(self):
        """No script failed, the policy blocked nothing, and it asked only for its files and documented routes."""
        assert not self.faults, self.faults
        routes = [("GET", r"/|/console/[\w.-]+")] + [
            (method.upper(), re.sub(r"\{\w+\}", "[^/:]+", path))
            for path, methods in self.api.call("GET", "/openapi.json")["paths"].items()
            for method in methods
        ]
        for method, url in self.requests:
            assert url.startswith(f"{self.api.url}/") and self.api.key not in url, url
            path = urllib.parse.urlsplit(url).path
            assert any(method == known and re.fullmatch(pattern, path) for known, pattern in routes), (method, url)


@contextlib.contextmanager
def open_console(browser, api):
    with browser.new_context(viewport=WINDOW, ignore_https_errors=True) as context:
        console = Console(context, api)
        try:
            yield console
        finally:
            print(console.faults, console.page.locator("body").inner_text()[:4000])
        console.check()
