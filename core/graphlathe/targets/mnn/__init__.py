"""Alibaba's MNN, on a CPU."""

from pathlib import Path

from graphlathe.ir import Node
from graphlathe.targets.backend import python_host
from graphlathe.targets.listed import Listed
from graphlathe.targets.quirks import for_recurrent_layers, has_a_vector_operand, has_sequence_lengths


def _lacks_its_first_state(node: Node) -> str | None:
    return None if node.operand("initial_h") else "MNN needs the initial state, even if that is zeros"


def _is_part_of_a_gelu(node: Node) -> str | None:
    return "MNN's converter replaces this Gelu by an approximation" if node.inputs[0].made_by("Div", "Mul") else None


class Mnn(Listed):
    title = "MNN"
    quirks = for_recurrent_layers(has_sequence_lengths, _lacks_its_first_state) | {
        "Erf": [_is_part_of_a_gelu],
        "MatMul": [has_a_vector_operand],
    }
    how_to_install = "install Graphlathe with its extra mnn"

    def host(self) -> list[str]:
        return python_host(self.name, Path(__file__).with_name("loader.py"))


TARGET = Mnn("mnn")
