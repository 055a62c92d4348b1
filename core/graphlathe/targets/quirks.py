"""What more than one runtime gets wrong although it has the op. `benchmarks/runtimes.py` has shown each."""

from graphlathe.ir import Node, dtypes
from graphlathe.ops.traits import RECURRENT
from graphlathe.targets.listed import Quirk


def for_recurrent_layers(*quirks: Quirk) -> dict[str, list[Quirk]]:
    return {op: list(quirks) for op in RECURRENT}


def has_sequence_lengths(node: Node) -> str | None:
    return "the runtime ignores or refuses sequence_lens" if node.operand("sequence_lens") else None


def has_a_vector_operand(node: Node) -> str | None:
    return "the runtime fails on a product with a vector" if any(value.rank == 1 for value in node.inputs) else None


def is_in_float16(node: Node) -> str | None:
    return "the runtime refuses it in float16" if node.inputs[0].dtype == dtypes.FLOAT16 else None
