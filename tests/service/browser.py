"""A real Chromium that notes what goes wrong, and what leaves for another host."""

import re
from contextlib import contextmanager
from dataclasses import dataclass, field

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import Page, expect, sync_playwright

from service.harness import PATIENCE

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=PATIENCE * 200)


@dataclass
class Visit:
    page: Page
    errors: list = field(default_factory=list)
    addresses: list = field(default_factory=list)

    def run(self, task, **files):
        self.page.get_by_role("radio", name=task).check()
        for part, (name, content) in files.items():
            self.page.locator(f"#{part}").set_input_files({"name": name, "mimeType": "", "buffer": content})
        self.page.get_by_role("button", name=task).click()

    def download(self, link):
        with self.page.expect_download() as download:
            link.click()
        return download.value.suggested_filename, download.value.path().read_bytes()

    def assert_accessible(self):
        """Netron's own page, in the frame, is not ours to mend."""
        found = Axe().run(self.page, options={"iframes": False, "resultTypes": ["violations"]}).response["violations"]
        assert not found, [(each["id"], each["nodes"][0]["html"]) for each in found]
        assert self.page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")


@contextmanager
def launched(path):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@contextmanager
def visiting(browser, home, width=1280, scheme="light"):
    """Each visit has cookies and storage of its own."""
    outside = []
    with browser.new_context(viewport={"width": width, "height": 850}, color_scheme=scheme) as context:
        # With a function in place of the pattern, every request would wait for Python.
        elsewhere = re.compile(f"^(?!{re.escape(home)}|blob:)")
        context.route(elsewhere, lambda route: (outside.append(route.request.url), route.abort()))
        visit = Visit(context.new_page())
        context.on("console", lambda message: message.type == "error" and visit.errors.append(message.text))
        context.on("weberror", lambda error: visit.errors.append(str(error.error)))
        context.on("request", lambda request: visit.addresses.append(request.url))
        visit.page.goto(home)
        yield visit
    assert not (outside or visit.errors), (outside, visit.errors)
