"""Sonos's tract."""

from pathlib import Path

from graphlathe.targets.backend import python_host
from graphlathe.targets.listed import Listed
from graphlathe.targets.quirks import for_recurrent_layers, has_sequence_lengths


class Tract(Listed):
    title = "tract"
    has_threads = False
    quirks = for_recurrent_layers(has_sequence_lengths)
    how_to_install = "install Graphlathe with its extra tract"

    def host(self) -> list[str]:
        return python_host(self.name, Path(__file__).with_name("loader.py"))


TARGET = Tract("tract")
