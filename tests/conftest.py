"""Tests that need something from outside skip on a bare machine. With --no-skips, as in CI, they fail instead."""

import os
import shutil
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

NEEDS = ("download", "chromium", "redis", "nginx")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help=f"fail tests marked {' or '.join(NEEDS)} that skip")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    needs_something = any(item.get_closest_marker(marker) for marker in NEEDS)
    if report.skipped and needs_something and item.config.getoption("no_skips") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips forbids this: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def chromium():
    """The path of the browser, for tests marked `chromium`."""
    return shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not on PATH")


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
    """A decorator that adds rules for one test."""
    from graphlathe import rules
    from graphlathe.rewrite.rule import RuleSet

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
