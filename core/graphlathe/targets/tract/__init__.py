"""Sonos's tract."""

from pathlib import Path

from graphlathe.rewrite.integers import WEIGHTS_ONLY
from graphlathe.targets.backend import python_host
from graphlathe.targets.listed import Listed
from graphlathe.targets.quirks import for_recurrent_layers, has_sequence_lengths


class Tract(Listed):
    title = "tract"
    int8 = WEIGHTS_ONLY
    has_threads = False
    quirks = for_recurrent_layers(has_sequence_lengths)

    def host(self) -> list[str]:
        return python_host(self.name, Path(__file__).with_name("loader.py"))


TARGET = Tract("tract")
