"""Which nodes of a graph change their precision, and why the others do not."""

from collections.abc import Callable, Collection, Iterator

import numpy as np

from graphlathe.analysis.purity import is_pure
from graphlathe.analysis.sensitivity import DECIDING
from graphlathe.compress.calibration import peak_of
from graphlathe.compress.float16.masks import mask_of
from graphlathe.ir import Endpoint, Graph, Node, Tensor, Value, dtypes, order
from graphlathe.ops import facts
from graphlathe.ops.signature import Contradiction, solve_types
from graphlathe.ops.traits import (
    BOUNDED,
    KEEPS_ELEMENTS,
    MOVEMENT,
    OVERFLOW_PRONE,
    PERIODIC,
    QUANTIZATION_MARK,
    SHAPE_ONLY,
    TAKES_WEIGHTS,
)
from graphlathe.rewrite.context import Context

_HALF = np.finfo(np.float16)
_PASSIVE = ("Cast", "Constant", *SHAPE_ONLY)
_FEW_TERMS = 4
"""A product over no more terms than this spreads positions over frequencies or axes, and is no trained layer."""


class Choice:
    def __init__(
        self,
        graph: Graph,
        context: Context,
        source: int,
        target: int,
        objection: Callable[[Node], str | None],
        narrowed: Collection[Value] = (),
    ) -> None:
        """`narrowed` are the values that an earlier step of the conversion has cast from another float type."""
        self._narrowed = narrowed
        self.graph, self.context, self.source, self.target = graph, context, source, target
        self.slots: dict[Node, list[int]] = {}
        """The nodes to convert, and which of their inputs change type."""
        self.kept: dict[Node, str] = {}
        self._unbounded: set[Value] = set()
        self._fitting: dict[Value, bool] = {}
        order.sort(graph)
        narrows = target == dtypes.FLOAT16
        fine = _fine_nodes(graph) if narrows else {}
        for node in graph.nodes:
            slots = [index for index, value in enumerate(node.inputs) if value.dtype == source]
            danger = self._danger(node, slots) if narrows else None
            if danger and node.op not in BOUNDED and (node.op != "Div" or node.inputs[1].const):
                self._unbounded.update(value for value in node.outputs if value.dtype != dtypes.BOOL)
            if slots and not node.bodies and node.op not in _PASSIVE:
                if reason := objection(node) or fine.get(node) or danger or self._obstacle(node, slots):
                    self.kept[node] = reason
                else:
                    self.slots[node] = slots
        if narrows:
            self._give_up_islands()

    def _danger(self, node: Node, slots: list[int]) -> str | None:
        """Why the node's numbers may not fit float16."""
        mask = mask_of(node, self.graph)
        values = [node.inputs[index] for index in slots if node.inputs[index] is not mask]
        if any(value.is_counted and value.sensitivity & DECIDING for value in (*values, *node.outputs)):
            return "a length or a level that it computes would land on the wrong side of a step"
        if node.op == "ConstantOfShape":
            is_wide = node.output.dtype == self.source and node.has("value") and not _fits_half(node.attr("value"))
            return "its value does not fit float16" if is_wide else None
        if node.op == "Cast":
            x = node.inputs[0]
            is_wide = x.dtype == dtypes.DOUBLE and node.output not in self._narrowed
            return "it holds positions or counts" if x in self._unbounded or is_wide or _counts(x) else None
        if values and (node.op in OVERFLOW_PRONE or (node.op == "Mul" and node.inputs[0] is node.inputs[1])):
            return "its result can overflow float16"
        if not self._unbounded.isdisjoint(values):
            return "it reads a value that may not fit float16"
        for value in values:
            if value.const and value not in self._fitting:
                self._fitting[value] = _fits_half(value.const)
        return None if all(self._fitting.get(v, True) for v in values) else "a constant of it does not fit float16"

    def _obstacle(self, node: Node, slots: list[int]) -> str | None:
        """Why the node would not run in the other type. `slots` is cut down to the inputs that can change."""
        schema, runtime, name = node.operator.schema, self.context.target, dtypes.NAMES[self.target]
        if schema is None or not all(value.dtype for value in node.inputs if value):
            return "the types that it takes are unknown"
        if node.op in (*QUANTIZATION_MARK, "BitCast") or not is_pure(node, self.context.model):
            return "quantizers and random ops keep their types"
        if self.target == dtypes.FLOAT16 and (hazard := runtime.half_precision_hazard(node)):
            return hazard
        formals = schema.inputs
        slots[:] = [index for index in slots if f"tensor({name})" in formals[min(index, len(formals) - 1)].types]
        try:
            types = output_types(node, slots, self.target)
        except Contradiction:
            types = ()
        is_typed = types and all(dtype or not value.users for dtype, value in zip(types, node.outputs, strict=True))
        return None if slots and is_typed and runtime.runs(node.operator, self.target) else f"it has no {name} form"

    def _give_up_islands(self) -> None:
        """A few cheap ops between kept ones would cost more Casts than they are ops."""
        seen: set[Node] = set()
        for start in list(self.slots):
            island, casts, is_enclosed = [] if start in seen else [start], set(), False
            seen.add(start)
            for node in island:
                for value, other in self._neighbours(node):
                    if other not in self.slots:
                        casts.add(value)
                        is_enclosed |= other in self.kept
                    elif other and other not in seen:
                        seen.add(other)
                        island.append(other)
            if is_enclosed and len(island) <= len(casts) and not any(map(_is_heavy, island)):
                for node in island:
                    del self.slots[node]
                    self.kept[node] = "the Casts around it would cost more than it saves"

    def _neighbours(self, node: Node) -> Iterator[tuple[Value, Node | None]]:
        """Each value that would change type, with a node on its other side."""
        for value in node.inputs:
            if value.dtype == self.source and not value.const and not value.made_by("Cast"):
                yield value, value.producer
        for value in node.outputs:
            readers = (user for user in value.users if isinstance(user, Endpoint) or user.op not in _PASSIVE)
            yield from ((value, reader) for reader in readers if value.dtype == self.source)


def output_types(node: Node, slots: list[int], dtype: int) -> tuple[int, ...]:
    given = tuple(dtype if i in slots else value.dtype if value else -1 for i, value in enumerate(node.inputs))
    return solve_types(node.operator, given, len(node.outputs))


def _is_heavy(node: Node) -> bool:
    is_cheap = node.op in KEEPS_ELEMENTS or node.op in BOUNDED - TAKES_WEIGHTS
    return not is_cheap or "Attention" in node.op or any(v.const and v.const.size >= 1024 for v in node.inputs)


def _fine_nodes(graph: Graph) -> dict[Node, str]:
    """The nodes that compute angles and coordinates, where the digits after the point count however large they are."""
    needed: dict[Value, str] = {}
    fine: dict[Node, str] = {}
    for node in reversed(graph.nodes):
        if node.op in PERIODIC:
            needed[node.inputs[0]] = fine[node] = "it computes an angle for Sin or Cos"
        elif places := [v for index in facts(node).coordinates if (v := node.input(index)).dtype == dtypes.FLOAT]:
            fine[node] = "it computes or reads coordinates"
            needed |= dict.fromkeys(places, fine[node])
        elif (reason := next(filter(None, map(needed.get, node.outputs)), None)) and _hands_digits_on(node):
            fine[node] = reason
            needed |= dict.fromkeys(node.inputs, reason)
    return fine


def _hands_digits_on(node: Node) -> bool:
    if node.op in ("Gemm", "MatMul"):
        terms = node.inputs[0].dims[-1:] or [None]
        return isinstance(terms[0], int) and terms[0] <= _FEW_TERMS
    is_arithmetic = node.op in KEEPS_ELEMENTS - BOUNDED or node.op in ("AffineGrid", "Einsum", "Resize")
    return is_arithmetic or node.op in MOVEMENT


def _counts(value: Value) -> bool:
    while (node := value.producer) and node.op in ("Expand", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"):
        value = node.inputs[0]
    return value.dtype in dtypes.INTEGERS and bool(
        value.made_by("Add", "CumSum", "MatMulInteger", "Range", "Shape", "Size")
    )


def _fits_half(tensor: Tensor) -> bool:
    """Whether no finite element overflows, and the tensor as a whole does not vanish, as an epsilon would."""
    largest = peak_of(tensor.array())
    return largest == 0 or float(_HALF.tiny) <= largest <= float(_HALF.max)
