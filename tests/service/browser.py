"""A real Chromium that notes what goes wrong, and what leaves for another host."""

import re
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import dataclass, field

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import Page, expect, sync_playwright

from service.harness import PATIENCE

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
DESKTOP, PHONE = {"width": 1366, "height": 657}, {"width": 390, "height": 664}
_DROP = """files => {
    const dataTransfer = new DataTransfer();
    const bytes = text => Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
    for (const [name, text] of files) dataTransfer.items.add(new File([bytes(text)], name));
    document.querySelector("#drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
expect.set_options(timeout=PATIENCE * 1000)


@dataclass
class Visit:
    page: Page
    errors: list = field(default_factory=list)
    addresses: list = field(default_factory=list)

    def drop(self, files):
        """`files` has each one's content by its name."""
        self.page.evaluate(_DROP, [[name, b64encode(content).decode()] for name, content in files.items()])

    def run(self, task=None):
        if task:
            self.page.locator(f"#task-{task}").check()
        self.page.locator("#run").click()

    def fill(self, option, text):
        """Opens the groups that hide the option's field."""
        field = self.page.locator(f"#{option}")
        field.evaluate("field => { while (field = field.parentElement.closest('details')) field.open = true }")
        field.select_option(text) if field.evaluate("field => field.matches('select')") else field.fill(text)
        return field

    def tab_to(self, selector):
        for _ in range(60):
            if self.page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"the keyboard does not reach {selector}")

    def sees(self, selector, text):
        """The text is there, and in the window without any scrolling."""
        found = self.page.locator(selector).filter(has_text=text)
        expect(found).to_be_in_viewport(ratio=0.99)
        return found

    @property
    def graph(self):
        return self.page.frame_locator("iframe.shown")

    def excuse(self, *statuses):
        """Chromium logs each refusal of a request by itself."""
        assert all(any(f"status of {status}" in error for error in self.errors) for status in statuses), self.errors
        self.errors[:] = [error for error in self.errors if not any(f"status of {s}" in error for s in statuses)]

    def download(self, link):
        with self.page.expect_download() as download:
            link.press("Enter") if link.evaluate("link => link === document.activeElement") else link.click()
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
def visiting(browser, home, size=DESKTOP, scheme="light"):
    """Each visit has cookies and storage of its own."""
    outside = []
    with browser.new_context(viewport=size, color_scheme=scheme) as context:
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
