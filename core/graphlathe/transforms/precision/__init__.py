"""Converting weights and arithmetic between float32 and float16. Inputs and outputs keep their types."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from graphlathe.analysis.sensitivity import mark_graph
from graphlathe.ir import Graph, Node, Tensor, Value, dtypes, find_operator, order
from graphlathe.ops.traits import SHAPE_ONLY
from graphlathe.passes.captures import tidy_bodies
from graphlathe.report import KeptNode, Precision
from graphlathe.rewrite.context import Context
from graphlathe.transforms.contract import Contract
from graphlathe.transforms.precision.choice import Choice, output_types
from graphlathe.transforms.selection import chosen_nodes, nothing_converted

CONVERT_PRECISION = "convert_precision"
"""Asked for by an option, so it is not in the catalogue."""


def convert_precision(
    _: Graph,
    context: Context,
    precision: str,
    keep: Sequence[str],
    wide: Mapping[str, str],
    pinned: Collection[str],
    contract: Contract,
) -> None:
    """`wide` names values that must not be rounded, with the reasons. The nodes that make `pinned` values stay too."""
    is_named = chosen_nodes(keep)

    def objection(node: Node) -> str | None:
        if node.output.name in pinned:
            return "in float16, it or a node near it takes an output out of its tolerance"
        reasons = (wide.get(value.name) for value in (*node.outputs, *node.inputs))
        return "keep_precision names it" if keep and is_named(node) else next(filter(None, reasons), None)

    types = (dtypes.FLOAT, dtypes.FLOAT16)
    choices = [
        Choice(graph, context, *(types if precision == "fp16" else types[::-1]), objection)
        for graph in _graphs(context)
    ]
    kept = [KeptNode(node=node.label, reason=reason) for choice in choices for node, reason in choice.kept.items()]
    is_half = not kept and any(value.dtype == dtypes.FLOAT16 for choice in choices for value in choice.graph.values())
    if precision == "fp16" and not (is_half or pinned or any(choice.slots for choice in choices)):
        raise nothing_converted(precision, kept, context.model)
    contract.computes_in_half = precision == "fp16"
    contract.precision = Precision(error=None, converted=sum(len(choice.slots) for choice in choices), kept=kept)
    contract.rounded = [node.output.name for choice in choices for node in choice.slots if node.output.name]
    _convert(choices, context, rounds=False)
    context.count(CONVERT_PRECISION)


def simulate_fp16(context: Context) -> None:
    """Compute in float32, but round each value that was float16 as soon as it is made."""
    choices = [Choice(graph, context, dtypes.FLOAT16, dtypes.FLOAT, lambda _: None) for graph in _graphs(context)]
    _convert(choices, context, rounds=True)


def _graphs(context: Context) -> list[Graph]:
    model = context.model
    context.inference.graph(model.graph)
    mark_graph(model.graph, model)
    return list(model.graph.with_bodies())


def _convert(choices: list[Choice], context: Context, *, rounds: bool) -> None:
    for choice in choices:
        _Conversion(choice, context, rounds).run()
    tidy_bodies(context)


class _Conversion:
    def __init__(self, choice: Choice, context: Context, rounds: bool) -> None:
        self.graph, self.slots, self.source, self.target = choice.graph, choice.slots, choice.source, choice.target
        self.context, self.rounds = context, rounds
        self.converted: dict[Value, Value] = {}
        """Each value in the target type. A value is cast at most once, and never there and back."""
        self.made_here: set[Value] = set()
        """The values whose nodes now compute in the target type."""

    def run(self) -> None:
        for node in list(self.graph.nodes):
            if node.op in ("Cast", *SHAPE_ONLY) and node.inputs[0] in self.made_here and not self.rounds:
                node.set_inputs([self.converted[node.inputs[0]]])
            if node in self.slots:
                self.convert(node, self.slots[node])
        for node in self.graph.nodes:
            if node.op == "Cast" and node.inputs[0].dtype == node.output.dtype:
                node.output.replace_with(node.inputs[0])
        order.sort(self.graph)

    def convert(self, node: Node, slots: list[int]) -> None:
        types = output_types(node, slots, self.target)
        node.set_inputs([self.in_target(value, node) if i in slots else value for i, value in enumerate(node.inputs)])
        for index, (old, dtype) in enumerate(zip(list(node.outputs), types, strict=True)):
            if old and dtype and dtype != old.dtype:
                node.outputs[index] = new = Value(old.name, node)
                new.dtype, new.shape, old.name, old.declared = dtype, old.shape, "", None
                self.cast(new, self.source, node, old)
                self.made_here.add(old)
                self.converted[old] = self.cast(old, self.target, node) if self.rounds else new

    def in_target(self, value: Value, reader: Node) -> Value:
        if value not in self.converted:
            if value.const:
                with np.errstate(under="ignore"):
                    array = value.const.array().astype(dtypes.to_numpy(self.target))
                self.converted[value] = new = Value(value.name).hold(Tensor.of(array, self.context.scratch))
                self.graph.initializers[new] = None
            else:
                cast = None if self.rounds else value.made_by("Cast")
                self.converted[value] = self.cast(cast.inputs[0] if cast else value, self.target, reader)
        return self.converted[value]

    def cast(self, value: Value, dtype: int, beside: Node, result: Value | None = None) -> Value:
        node = Node(find_operator("", "Cast", self.graph.opset), [value], {"to": dtype})
        node.outputs, node.position = [result or Value()], beside.position
        node.output.producer, node.output.dtype, node.output.shape = node, dtype, value.shape
        self.graph.nodes[node] = None
        return node.output
