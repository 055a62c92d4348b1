"""Telling a near-tie from a fault.

A last-bit difference can flip a TopK, an ArgMax or a comparison, and everything after it then differs. So the result
is run again with the original's decisions fed in. It is right if the floats that feed each decision
agree, and its outputs.
"""

from typing import Any

import numpy as np
from onnx import helper

from graphlathe.analysis.op_kinds import COMPARISONS
from graphlathe.ir import Model, Node, dtypes
from graphlathe.report import OutputComparison
from graphlathe.validation.compare import Tolerance, compare
from graphlathe.validation.runner import Feed, Runnable

_DECISIONS = COMPARISONS | {
    "ArgMax",
    "ArgMin",
    "Ceil",
    "Floor",
    "Hardmax",
    "NonMaxSuppression",
    "Round",
    "Sign",
    "TopK",
}


def _decides(node: Node) -> bool:
    is_step = node.op in _DECISIONS or (node.op == "Cast" and node.output.dtype in dtypes.INTEGERS | {dtypes.BOOL})
    return is_step and node.inputs[0].dtype in dtypes.FLOATS


def compare_past_decisions(
    model: Model,
    outputs: list[str],
    original: Runnable,
    result: Runnable,
    feeds: list[Feed],
    tolerance: Tolerance,
    seed_by_name: bool,
) -> tuple[list[list[OutputComparison]], list[Node]] | None:
    """The comparisons of each run and the decisions that flipped, if near-ties explain every difference."""
    decisions = {node.outputs[-1].name: node for node in model.graph.nodes if _decides(node)}
    pinned = result.copy()
    feeders: list[tuple[str, str]] = []
    matched: dict[str, Node] = {}
    for proto in pinned.graph.node:
        node = decisions.get(proto.output[-1]) if proto.output else None
        if node and node.source and (proto.op_type, proto.attribute) == (node.source.op_type, node.source.attribute):
            matched[name := proto.output[-1]] = node
            feeders += [(old.name, new) for old, new in zip(node.inputs, proto.input, strict=False) if old and new]
            proto.output[-1] = _own(name)
            pinned.graph.input.append(helper.make_tensor_value_info(name, node.outputs[-1].dtype, None))
    if not matched:
        return None
    before = original.open(seed_by_name=seed_by_name, extra=[*outputs, *matched, *(old for old, _ in feeders)])
    after = result.open(
        seed_by_name=seed_by_name, extra=[*map(_own, matched), *(new for _, new in feeders)], proto=pinned
    )
    runs, flipped = [], dict[Node, None]()
    for feed in feeds:
        want: dict[str, Any] = before.run(feed)
        got = after.run(feed | {name: want[name] for name in matched})
        runs.append([compare(name, want[name], got[name], tolerance) for name in outputs])
        fed = [compare(old, want[old], got[new], tolerance) for old, new in feeders]
        if any(comparison.mismatch for comparison in (*runs[-1], *fed)):
            return None
        flipped |= {node: None for name, node in matched.items() if not np.array_equal(want[name], got[_own(name)])}
    return (runs, list(flipped)) if flipped else None


def _own(name: str) -> str:
    return f"{name} as decided here"
