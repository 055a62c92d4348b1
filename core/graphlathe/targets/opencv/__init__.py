"""The dnn module of OpenCV 5."""

from pathlib import Path

from graphlathe.targets.backend import python_host
from graphlathe.targets.listed import Listed
from graphlathe.targets.quirks import for_recurrent_layers, has_a_vector_operand, has_sequence_lengths, is_in_float16


class OpenCv(Listed):
    title = "OpenCV"
    quirks = for_recurrent_layers(has_sequence_lengths) | {
        "LayerNormalization": [is_in_float16],
        "MatMul": [has_a_vector_operand],
    }
    how_to_install = "install Graphlathe with its extra opencv"

    def host(self) -> list[str]:
        return python_host(self.name, Path(__file__).with_name("loader.py"))


TARGET = OpenCv("opencv")
