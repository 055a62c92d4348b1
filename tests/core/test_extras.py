"""A missing extra gets a command that fits how Graphlathe was installed."""

import json
import shlex
import sys

import click
import pytest

from graphlathe.extras import how_to_install
from graphlathe_service.cli.environment import read_settings

PIP = [sys.executable, "-m", "pip", "install"]
GIT = {"url": "https://example.org/g.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
WHEEL = {"url": "https://example.org/g.whl", "archive_info": {}}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Leaves the records that an installer would."""

    def install(origin, installer="pip"):
        (records := tmp_path / "graphlathe-1.dist-info").mkdir(exist_ok=True)
        (records / "METADATA").write_text("Name: graphlathe")
        (records / "INSTALLER").write_text(installer)
        (records / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "prefix", str(tmp_path))

    return install


def command(extra="tract"):
    return shlex.split(how_to_install(extra).split("`")[1])


def test_the_command_names_the_source(installed, tmp_path):
    (clone := tmp_path / "my clone").mkdir()
    for origin, arguments in (
        (GIT, ["graphlathe[tract] @ git+https://example.org/g.git@abc"]),
        (WHEEL, ["graphlathe[tract] @ https://example.org/g.whl"]),
        ({"url": clone.as_uri(), "dir_info": {}}, [f"{clone}[tract]"]),
        ({"url": clone.as_uri(), "dir_info": {"editable": True}}, ["--editable", f"{clone}[tract]"]),
        ({"url": (tmp_path / "deleted.whl").as_uri()}, [".[tract]"]),
    ):
        installed(origin)
        assert command() == PIP + arguments
    assert "from a clone" in how_to_install("tract")


def test_it_names_the_installer_and_keeps_the_other_extras(installed, tmp_path, monkeypatch):
    installed(WHEEL, "uv")
    assert command()[:5] == ["uv", "pip", "install", "--python", sys.executable]
    (tmp_path / "uv-receipt.toml").write_text('tool.requirements = [{name = "graphlathe", extras = ["mnn", "opencv"]}]')
    assert command("opencv4") == ["uv", "tool", "install", "graphlathe[mnn,opencv4] @ https://example.org/g.whl"]
    monkeypatch.setenv("GRAPHLATHE_IMAGE_EXTRAS", "openvino")
    assert command()[:4] == ["docker", "build", "--build-arg", "EXTRAS=openvino,tract"]


def test_a_cluster_without_its_extra(installed, monkeypatch):
    installed(WHEEL)
    monkeypatch.delitem(sys.modules, "graphlathe_service.jobs.cluster.queue", raising=False)
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(click.UsageError, match=r"needs the package redis; .*graphlathe\[cluster\] @ https"):
        read_settings(redis_url="redis://127.0.0.1", storage_url="files")
