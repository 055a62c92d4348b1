"""Converting weights and arithmetic to float16 or to float32. Inputs and outputs keep their types."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from graphlathe.analysis.sensitivity import DECIDING, mark_graph
from graphlathe.compress.calibration import peak_of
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
_SINGLE = np.finfo(np.float32)


@dataclass(frozen=True)
class FloatConversion:
    """The recipe of fp16 and of fp32."""

    options: PrecisionOptions
    out_of_range: Mapping[str, str] = field(default_factory=dict)
    """The values that must not be rounded, with the reasons."""
    pinned: Collection[str] = ()
    """The results of the nodes that the search leaves in their wider type."""

    @property
    def narrows(self) -> bool:
        return self.options.precision == "fp16"

    def steps(self, context: Context) -> list[tuple[int, int]]:
        """Each type that is converted, with its new type. bfloat16 and float64 reach float16 by way of float32."""
        present = {value.dtype for graph in context.model.graph.with_bodies() for value in graph.values()}
        last = (dtypes.FLOAT, dtypes.FLOAT16) if self.narrows else (dtypes.FLOAT16, dtypes.FLOAT)
        return [*((dtype, dtypes.FLOAT) for dtype in (dtypes.BFLOAT16, dtypes.DOUBLE) if dtype in present), last]

    def choices(self, context: Context, source: int, target: int, narrowed: Collection[Value] = ()) -> list[Choice]:
        keep = self.options.keep_precision
        is_named = chosen_nodes(keep)

        def objection(node: Node) -> str | None:
            if node.output.name in self.pinned and source != dtypes.BFLOAT16:  # float32 holds all of its numbers
                name = "float16" if self.narrows else "float32"
                return f"in {name}, it or a node near it takes an output out of its tolerance"
            if keep and is_named(node):
                return "keep_precision names it"
            if source == dtypes.DOUBLE:
                return _need_for_float64(node, self.narrows)
            mask = mask_of(node, context.model.graph)
            reasons = (self.out_of_range.get(v.name) for v in (*node.outputs, *node.inputs) if v is not mask)
            return next(filter(None, reasons), None) if target == dtypes.FLOAT16 else None

        return [Choice(graph, context, source, target, objection, narrowed) for graph in _graphs(context)]

    def __call__(self, manager: PassManager, contract: Contract) -> None:
        Pass(CONVERT_PRECISION, partial(self._convert, contract=contract))(manager)

    def _convert(self, _: Graph, context: Context, contract: Contract) -> None:
        reasons: dict[Node, KeptNode] = {}
        converted: dict[int, set[Node]] = {}
        narrowed: set[Value] = set()
        for source, target in self.steps(context):
            choices = self.choices(context, source, target, narrowed)
            reasons |= {n: KeptNode(node=n.label, reason=why) for each in choices for n, why in each.kept.items()}
            converted[source] = {node for choice in choices for node in choice.slots}
            narrowed |= _convert(choices, context, rounds=False)
        kept, count = list(reasons.values()), len(set[Node]().union(*converted.values()))
        if self.narrows and not (count := len(converted[dtypes.FLOAT])):
            values = (value for graph in context.model.graph.with_bodies() for value in graph.values())
            if kept or all(value.dtype != dtypes.FLOAT16 for value in values):
                raise nothing_converted("fp16", kept, context.model, "float32 op")
        judged_as = dtypes.FLOAT16 if self.narrows else dtypes.FLOAT if converted.get(dtypes.DOUBLE) else 0
        contract.loss = Loss(Precision(error=None, converted=count, kept=kept), judged_as)
        context.count(CONVERT_PRECISION)


def _need_for_float64(node: Node, narrows: bool) -> str | None:
    """Why the node must not compute in float32. Counts would not go on to float16, so fp16 leaves them all alone."""
    values = [value for value in (*node.inputs, *node.outputs) if value.dtype == dtypes.DOUBLE]
    if any(value.is_counted and value.sensitivity & DECIDING for value in values):
        return "a length or a level that it computes would land on the wrong side of a step"
    if narrows and node.output in values and node.output.is_counted:
        return "it holds positions or counts"
    peaks = (peak_of(value.const.array()) for value in values if value.const)
    fits = all(peak == 0 or float(_SINGLE.tiny) <= peak <= float(_SINGLE.max) for peak in peaks)
    return None if fits else "a constant of it does not fit float32"


def simulate_fp16(context: Context) -> None:
    """Compute in float32, but round each value that was float16 as soon as it is made."""
    choices = [Choice(graph, context, dtypes.FLOAT16, dtypes.FLOAT, lambda _: None) for graph in _graphs(context)]
    _convert(choices, context, rounds=True)


def _graphs(context: Context) -> list[Graph]:
    model = context.model
    context.inference.graph(model.graph)
    mark_graph(model.graph, model)
    return list(model.graph.with_bodies())


def _convert(choices: list[Choice], context: Context, *, rounds: bool) -> set[Value]:
    """Returns the values that stand for those of the old type."""
    conversions = [_Conversion(choice, context, rounds) for choice in choices]
    for conversion in conversions:
        conversion.run()
    tidy_bodies(context)
    return {value for conversion in conversions for value in conversion.converted.values()}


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
            elif (fill := value.made_by("ConstantOfShape")) and self.source in (dtypes.BFLOAT16, dtypes.DOUBLE):
                attrs = {"value": Tensor.of(fill.attr("value").array().astype(dtypes.to_numpy(self.target)))}
                self.converted[value] = self.add(Node(fill.operator, fill.inputs, attrs), self.target, value, reader)
            else:
                cast = None if self.rounds else value.made_by("Cast")
                self.converted[value] = self.cast(cast.inputs[0] if cast else value, self.target, reader)
        return self.converted[value]

    def cast(self, value: Value, dtype: int, beside: Node, result: Value | None = None) -> Value:
        node = Node(find_operator("", "Cast", self.graph.opset), [value], {"to": dtype})
        return self.add(node, dtype, value, beside, result)

    def add(self, node: Node, dtype: int, like: Value, beside: Node, result: Value | None = None) -> Value:
        node.outputs, node.position = [result or Value()], beside.position
        node.output.producer, node.output.dtype, node.output.shape = node, dtype, like.shape
        self.graph.nodes[node] = None
        return node.output
