"""Converting weights and arithmetic between float32 and float16. Inputs and outputs keep their types."""

import numpy as np

from graphlathe.analysis.purity import is_pure
from graphlathe.analysis.sensitivity import DECIDING, mark_graph
from graphlathe.ir import Graph, Node, Tensor, Value, dtypes, find_operator, order
from graphlathe.ops.signature import Contradiction, solve_types
from graphlathe.ops.traits import BOUNDED, OVERFLOW_PRONE, QUANTIZATION_MARK, SHAPE_ONLY
from graphlathe.passes.captures import tidy_bodies
from graphlathe.rewrite.context import Context
from graphlathe.transforms.contract import Contract

CONVERT_PRECISION = "convert_precision"
"""Asked for by an option, so it is not in the registry."""

_HALF = np.finfo(np.float16)


def convert_precision(graph: Graph, context: Context, precision: str, contract: Contract) -> None:
    contract.computes_in_half = precision == "fp16"
    types = (dtypes.FLOAT, dtypes.FLOAT16)
    _convert(context, *(types if precision == "fp16" else types[::-1]), rounds=False)
    context.count(CONVERT_PRECISION)


def simulate_fp16(context: Context) -> None:
    """Compute in float32, but round each value that was float16 as soon as it is made."""
    _convert(context, dtypes.FLOAT16, dtypes.FLOAT, rounds=True)


def _convert(context: Context, source: int, target: int, *, rounds: bool) -> None:
    model = context.model
    context.inference.graph(model.graph)
    mark_graph(model.graph, model)
    graphs = list(model.graph.with_bodies())
    for graph in graphs:
        _Conversion(graph, context, source, target, rounds).run()
    tidy_bodies(context)


def _fits_half(tensor: Tensor) -> bool:
    """Whether no finite element overflows, and the tensor as a whole does not vanish, as an epsilon would."""
    array = tensor.array()
    largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    if not np.isfinite(largest):
        largest = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    return largest == 0 or float(_HALF.tiny) <= largest <= float(_HALF.max)


class _Conversion:
    def __init__(self, graph: Graph, context: Context, source: int, target: int, rounds: bool) -> None:
        self.graph, self.context, self.source, self.target, self.rounds = graph, context, source, target, rounds
        self.converted: dict[Value, Value] = {}
        """Each value in the target type. A value is cast at most once, and never there and back."""
        self.made_here: set[Value] = set()
        """The values whose nodes now compute in the target type."""
        self.wide: set[Value] = set()
        """The values that may not fit float16."""

    def run(self) -> None:
        order.sort(self.graph)
        for node in list(self.graph.nodes):
            if node.op in ("Cast", *SHAPE_ONLY) and node.inputs[0] in self.made_here and not self.rounds:
                node.set_inputs([self.converted[node.inputs[0]]])
            slots = [index for index, value in enumerate(node.inputs) if value.dtype == self.source]
            if self.target == dtypes.FLOAT16 and self.must_stay_wide(node, slots):
                if node.op not in BOUNDED and (node.op != "Div" or node.inputs[1].const):
                    self.wide.update(node.outputs)
            elif slots := self.convertible(node, slots):
                self.convert(node, slots)
        for node in self.graph.nodes:
            if node.op == "Cast" and node.inputs[0].dtype == node.output.dtype:
                node.output.replace_with(node.inputs[0])

    def must_stay_wide(self, node: Node, slots: list[int]) -> bool:
        values = [node.inputs[index] for index in slots]
        if any(value.is_counted and value.sensitivity & DECIDING for value in (*values, *node.outputs)):
            return True  # a length or a level would land on the wrong side of its step
        if node.op == "ConstantOfShape":
            return node.output.dtype == self.source and node.has("value") and not _fits_half(node.attr("value"))
        if node.op == "Cast":  # positions and counts
            return node.inputs[0] in self.wide or node.inputs[0].dtype == dtypes.DOUBLE or self.counts(node.inputs[0])
        is_square = node.op == "Mul" and node.inputs[0] is node.inputs[1]
        if values and (node.op in OVERFLOW_PRONE or is_square or not self.wide.isdisjoint(values)):
            return True
        return any(value.const and value not in self.converted and not _fits_half(value.const) for value in values)

    @staticmethod
    def counts(value: Value) -> bool:
        while (node := value.producer) and node.op in ("Expand", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"):
            value = node.inputs[0]
        return value.dtype in dtypes.INTEGERS and bool(
            value.made_by("Add", "CumSum", "MatMulInteger", "Range", "Shape", "Size")
        )

    def convertible(self, node: Node, slots: list[int]) -> list[int]:
        """Those of the inputs that can change type, if the node then still runs and its output types follow."""
        schema = node.operator.schema
        if (
            not slots
            or schema is None
            or node.bodies
            or node.op in (*QUANTIZATION_MARK, "BitCast", "Cast", *SHAPE_ONLY)
        ):
            return []
        runtime = self.context.target
        runs = runtime.runs(node.operator, self.target)
        runs = runs and not (self.target == dtypes.FLOAT16 and runtime.half_precision_hazard(node))
        if not (runs and is_pure(node, self.context.model)):
            return []
        formals, name = schema.inputs, f"tensor({dtypes.NAMES[self.target]})"
        slots = [index for index in slots if name in formals[min(index, len(formals) - 1)].types]
        try:
            types = self.output_types(node, slots)
        except Contradiction:
            return []
        return slots if all(types) else []

    def output_types(self, node: Node, slots: list[int]) -> tuple[int, ...]:
        given = tuple(
            self.target if i in slots else value.dtype if value else -1 for i, value in enumerate(node.inputs)
        )
        return solve_types(node.operator, given, len(node.outputs))

    def convert(self, node: Node, slots: list[int]) -> None:
        types = self.output_types(node, slots)
        node.set_inputs([self.in_target(value, node) if i in slots else value for i, value in enumerate(node.inputs)])
        for index, (old, dtype) in enumerate(zip(list(node.outputs), types, strict=True)):
            if old and dtype != old.dtype:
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
