"""Sonos's tract."""

from pathlib import Path

from graphlathe.targets.backend import python_host
from graphlathe.targets.listed import Listed


class Tract(Listed):
    title = "tract"
    how_to_install = "install Graphlathe with its extra tract"

    def host(self) -> list[str]:
        return python_host(self.name, Path(__file__).with_name("loader.py"))


TARGET = Tract("tract")
