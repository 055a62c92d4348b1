"""Tests that need something from outside skip on a bare machine. With --no-skips, as in CI, they fail instead."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# The tests start hundreds of interpreters, and each would compile what it imports again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Every job makes and removes several folders, which on a disk can take a fifth of a small job's time.
MEMORY = "/dev/shm"
if "TMPDIR" not in os.environ and os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > 6 << 30:
    os.environ["TMPDIR"] = tempfile.tempdir = MEMORY

NEEDS = ("download", "chromium", "redis", "nginx", "runtime")
COSTLY_FIXTURES = ("clustered", "tight", "proxied", "guarded", "locked")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help=f"fail tests marked {' or '.join(NEEDS)} that skip")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one process, so that it is set up once."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if shared := [name for name in COSTLY_FIXTURES if name in (*item.fixturenames, parameters.get("server"))]:
            item.add_marker(pytest.mark.xdist_group(shared[0]))
    result = yield
    items.sort(key=lambda item: item.path.parent.name != "service")  # the short tests come last, and fill the gaps
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    needs_something = any(item.get_closest_marker(marker) for marker in NEEDS)
    if report.skipped and needs_something and item.config.getoption("no_skips") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips forbids this: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="module")
def chromium():
    """A browser, for tests marked `chromium`. It ends with the module, since `asyncio.run` cannot run beside it."""
    from service.browser import launched

    path = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not on PATH")
    with launched(path) as browser:
        yield browser


@pytest.fixture(scope="session")
def download():
    """`download(repository, filename)` gives the path of a file from Hugging Face, for tests marked `download`."""
    from huggingface_hub import hf_hub_download

    def fetch(repository, filename):
        try:
            return Path(hf_hub_download(repository, filename))
        except Exception as error:
            pytest.skip(f"{repository} cannot be downloaded: {error}")

    return fetch


@pytest.fixture
def inject(monkeypatch):
    """A decorator that adds rules for one test. The search for a faulty one has time, however busy the machine is."""
    from graphlathe import rules
    from graphlathe.rewrite.rule import RuleSet

    monkeypatch.setattr("graphlathe.pipeline.bisection._LEAST_SECONDS", 600)
    monkeypatch.setitem(rules.FAMILIES, "injected", RuleSet())
    return rules.FAMILIES["injected"]


@pytest.fixture
def fed(monkeypatch):
    """Fills with the feeds that the original is given for the samples."""
    from graphlathe.frontends import reference

    feeds, read = [], reference.read_samples

    def watched(*arguments):
        labelled, notes = read(*arguments)
        feeds[:] = [feed for _, feed in labelled]
        return labelled, notes

    monkeypatch.setattr(reference, "read_samples", watched)
    return feeds
