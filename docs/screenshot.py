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

if __name__ == "__main__":
    with (
        TemporaryDirectory() as folder,
        serve(Path(folder)) as server,
        launched(shutil.which("chromium")) as browser,
        visiting(browser, f"{server.http.base_url}/", width=1050) as visit,
    ):
        visit.run("Optimize", model=("classifier.onnx", (ROOT / "examples/classifier.onnx").read_bytes()))
        expect(visit.page.frame_locator("iframe").locator("#origin")).to_contain_text("Softmax")
        visit.page.wait_for_timeout(1000)  # the viewer fades in
        visit.page.screenshot(path=ROOT / "docs/page.png", full_page=True)
