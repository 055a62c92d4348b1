"""Converting weights and arithmetic between float32 and float16. Inputs and outputs keep their types."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from graphlathe.analysis.sensitivity import mark_graph
from graphlathe.compress.float16.choice import Choice, output_types
from graphlathe.compress.float16.masks import bounded, mask_of
from graphlathe.compress.scheme import nothing_converted
from graphlathe.contract import Contract, Loss
from graphlathe.ir import Graph, Node, Tensor, Value, dtypes, find_operator, order
from graphlathe.matching.selection import chosen_nodes
from graphlathe.ops.traits import SHAPE_ONLY
from graphlathe.options.groups import PrecisionOptions
from graphlathe.passes.captures import tidy_bodies
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.report import KeptNode, Precision
from graphlathe.rewrite.context import Context

CONVERT_PRECISION = "convert_precision"
"""Asked for by an option, so it is not in the catalogue."""


@dataclass(frozen=True)
class FloatConversion:
    """The recipe of fp16 and of fp32."""

    options: PrecisionOptions
    out_of_range: Mapping[str, str] = field(default_factory=dict)
    """The values that must not be rounded, with the reasons."""
    pinned: Collection[str] = ()
    """The results of the nodes that the search leaves in float32."""

    def choices(self, context: Context) -> list[Choice]:
        keep = self.options.keep_precision
        is_named = chosen_nodes(keep)

        def objection(node: Node) -> str | None:
            if node.output.name in self.pinned:
                return "in float16, it or a node near it takes an output out of its tolerance"
            mask = mask_of(node, context.model.graph)
            reasons = (self.out_of_range.get(v.name) for v in (*node.outputs, *node.inputs) if v is not mask)
            return "keep_precision names it" if keep and is_named(node) else next(filter(None, reasons), None)

        types = (dtypes.FLOAT, dtypes.FLOAT16)[:: 1 if self.options.precision == "fp16" else -1]
        return [Choice(graph, context, types[0], types[1], objection) for graph in _graphs(context)]

    def __call__(self, manager: PassManager, contract: Contract) -> None:
        Pass(CONVERT_PRECISION, partial(self._convert, contract=contract))(manager)

    def _convert(self, _: Graph, context: Context, contract: Contract) -> None:
        choices, narrows = self.choices(context), self.options.precision == "fp16"
        kept = [KeptNode(node=node.label, reason=reason) for choice in choices for node, reason in choice.kept.items()]
        converted = sum(len(choice.slots) for choice in choices)
        is_half_already = not kept and any(v.dtype == dtypes.FLOAT16 for each in choices for v in each.graph.values())
        if narrows and not (converted or is_half_already):
            raise nothing_converted("fp16", kept, context.model, "float32 op")
        contract.loss = Loss(Precision(error=None, converted=converted, kept=kept), dtypes.FLOAT16 * narrows)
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
        self.masks: dict[tuple[Value, bool], Value] = {}
        """Each mask within float16's range, for standard ops and for others."""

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
        if self.target == dtypes.FLOAT16:
            self.bound_mask(node)
        node.set_inputs([self.in_target(value, node) if i in slots else value for i, value in enumerate(node.inputs)])
        for index, (old, dtype) in enumerate(zip(list(node.outputs), types, strict=True)):
            if old and dtype and dtype != old.dtype:
                node.outputs[index] = new = Value(old.name, node)
                new.dtype, new.shape, old.name, old.declared = dtype, old.shape, "", None
                self.cast(new, self.source, node, old)
                self.made_here.add(old)
                self.converted[old] = self.cast(old, self.target, node) if self.rounds else new

    def bound_mask(self, node: Node) -> None:
        mask = mask_of(node, self.graph)
        if not mask or mask in self.made_here or (mask.made_by("Cast") and mask.maker.inputs[0].dtype == self.target):
            return
        if (key := (mask, node.operator.is_standard)) not in self.masks:
            self.masks[key] = bounded(mask, node, self.graph)
        node.swap_input(mask, self.masks[key])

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
