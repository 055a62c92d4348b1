"""Intel's OpenVINO, on a CPU."""

from pathlib import Path

from graphlathe.rewrite.integers import Int8Support
from graphlathe.targets.backend import python_host
from graphlathe.targets.listed import Listed
from graphlathe.targets.quirks import for_recurrent_layers, has_sequence_lengths


class OpenVino(Listed):
    title = "OpenVINO"
    int8 = Int8Support(("static",), has_fast_transposed_convs=True, grid="symmetric", needs_integer_results=False)
    quirks = for_recurrent_layers(has_sequence_lengths)

    def host(self) -> list[str]:
        return python_host(self.name, Path(__file__).with_name("loader.py"))


TARGET = OpenVino("openvino")
