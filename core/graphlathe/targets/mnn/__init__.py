"""Alibaba's MNN, on a CPU."""

from pathlib import Path

from graphlathe.targets.backend import python_host
from graphlathe.targets.listed import Listed


class Mnn(Listed):
    title = "MNN"
    how_to_install = "install Graphlathe with its extra mnn"

    def host(self) -> list[str]:
        return python_host(self.name, Path(__file__).with_name("loader.py"))


TARGET = Mnn("mnn")
