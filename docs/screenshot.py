"""Writes docs/page.png, for `make screenshot`. It needs Chromium."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import expect

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from service.browser import launched, visiting  # noqa: E402
from service.harness import serve  # noqa: E402

# Netron sets shapes in brackets that only an East Asian font has.
PLAIN_BRACKETS = """frame => frame.contentDocument.querySelectorAll("tspan").forEach(
    text => text.textContent = text.textContent.replace("\\u3008", " [").replace("\\u3009", "]"))"""

if __name__ == "__main__":
    with (
        TemporaryDirectory() as folder,
        serve(Path(folder)) as server,
        launched(shutil.which("chromium")) as browser,
        visiting(browser, f"{server.http.base_url}/", {"width": 1280, "height": 720}) as visit,
    ):
        visit.drop({"classifier.onnx": (ROOT / "examples/classifier.onnx").read_bytes()})
        expect(visit.page.locator("#today")).to_contain_text("Runs as it is")
        visit.page.locator("#target-onnxruntime").check()
        visit.run()
        visit.page.get_by_role("button", name="Before").click()
        expect(visit.page.locator("#marks")).to_contain_text("removed")
        visit.page.evaluate("scrollTo(0, 0)")
        visit.page.locator("iframe.shown").evaluate(PLAIN_BRACKETS)
        visit.page.wait_for_timeout(1000)  # the viewer fades in
        visit.page.screenshot(path=ROOT / "docs/page.png", full_page=True)
