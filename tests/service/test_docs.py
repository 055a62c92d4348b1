"""The commands and the Python in the docs, run as they stand."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RUN = ["conversion", "flat", "interface", "python", "recipes", "speed", "split", "state", "writing-rules"]


def run_examples(page, server, folder, leave_out="^$"):
    (folder / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "NO_PROXY": "*",
    }
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    output = ""
    for language, code in blocks:
        code = re.sub(leave_out, "", code.replace("localhost:8000", server.http.base_url.netloc.decode()), flags=re.M)
        command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, code + done.stdout + done.stderr
        output += done.stdout
    return output


@pytest.mark.parametrize("page", RUN)
def test_the_examples_run(page, server, tmp_path):
    run_examples(ROOT / "docs" / f"{page}.md", server, tmp_path)


@pytest.mark.download
def test_the_readme_shows_what_its_commands_print(server, download, tmp_path):
    """.ci/run itself runs `make`, and installs in each way."""
    shutil.copyfile(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path / "in.onnx")
    output = run_examples(ROOT / "README.md", server, tmp_path, leave_out=r"^(make|uv tool) .*")
    assert output.splitlines()[0] in (ROOT / "README.md").read_text()


def test_the_page_of_options_is_current():
    generated = runpy.run_path(str(ROOT / "docs/list_options.py"))["page"]()
    assert (ROOT / "docs/options.md").read_text("utf-8") == generated, "run `make docs`"


def test_every_link_leads_somewhere():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.exists() else []
            anchors = {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}
            broken += [] if target.exists() and anchor in anchors else [f"{page.name}: {path}#{anchor}"]
    assert broken == []
