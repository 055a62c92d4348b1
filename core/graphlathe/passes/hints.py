"""Telling a user what an option would gain on their model."""

from collections import Counter
from collections.abc import Iterator

from graphlathe.analysis.items import SHAPE_ARITHMETIC
from graphlathe.analysis.sensitivity import forbids_rounding
from graphlathe.ir import Model, Node
from graphlathe.ir.declarations import dim_name
from graphlathe.ir.dim import is_size_arithmetic
from graphlathe.options import Options
from graphlathe.rules.activations import match_gelu
from graphlathe.rules.attention import match_attention
from graphlathe.rules.normalizations import match_normalization
from graphlathe.rules.rotary import match_rotation

_FIRST_OPSET = {"LayerNormalization": 17, "Gelu": 20, "RMSNormalization": 23, "RotaryEmbedding": 23, "Attention": 23}
_NOTABLE_SHAPE_OPS = 3


def suggest_options(model: Model, options: Options) -> Iterator[str]:
    """For an optimized model."""
    if abs(options.level) < 2:
        return
    graph = model.graph
    nodes = [node for inner in graph.with_bodies() for node in inner.nodes]
    may_round = not options.exact and "composites" not in options.skip
    blocks = Counter(op for op in map(_composite, nodes) if op and _FIRST_OPSET[op] > graph.opset) if may_round else {}
    if blocks:
        *others, last = (f"{blocks[op]} {op}" for op in _FIRST_OPSET if op in blocks)
        listed = f"{', '.join(others)} and {last}" if others else last
        yield f"opset={max(map(_FIRST_OPSET.__getitem__, blocks))} would fuse {listed} blocks"
    if defaults := sum(value.stored is not None for value in graph.inputs):
        yield f"freeze_initializers=true would let rules use {defaults} initializers that callers may now override"
    if (count := sum(map(_computes_sizes, nodes))) >= _NOTABLE_SHAPE_OPS:
        yield f"fixing the input shapes with input_shapes or dims would remove at least {count} ops of shape arithmetic"


def _composite(node: Node) -> str | None:
    if node.op not in ("Add", "Div", "MatMul", "Mul") or forbids_rounding(node.output):
        return None
    if found := match_normalization(node):
        return found.op
    matchers = {"Gelu": match_gelu, "RotaryEmbedding": match_rotation, "Attention": match_attention}
    return next((op for op, match in matchers.items() if match(node)), None)


def _computes_sizes(node: Node) -> bool:
    items = node.output.items if node.op in SHAPE_ARITHMETIC else None
    return items is not None and all(
        is_size_arithmetic(dim) and (isinstance(dim, int) or dim_name(dim)) for dim in items.flat
    )
