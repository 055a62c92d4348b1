"""Type and shape inference. Its facts hold on every run that the model completes."""

import math
from collections.abc import Hashable, Sequence

from onnx import SparseTensorProto

from graphlathe.analysis import control_flow
from graphlathe.analysis.fallback import UNTYPED, Typed, infer_with_onnx, without_shapes
from graphlathe.analysis.items import HEAVIEST_DIM, follow_items
from graphlathe.analysis.sensitivity import makes_counts
from graphlathe.ir import Dim, Graph, Model, Node, Value, dtypes, order
from graphlathe.ir.attributes import attribute_key
from graphlathe.ir.clone import instantiate
from graphlathe.ir.declarations import declared_shape
from graphlathe.ir.dim import Poly, assume_at_least, bounds, is_size_arithmetic, maximum, unknown, unknowns_in, weight
from graphlathe.ir.graph import Inferred
from graphlathe.ops import facts
from graphlathe.ops.parameters import ITEM_TYPES, constant_tensor
from graphlathe.ops.signature import Contradiction, check_signature, output_dtypes
from graphlathe.ops.traits import KEEPS_DIMS

_BROKEN = "::broken"
"""The `op` of a node that would fail if it ran, so that no rule touches it. Its branch may never run."""
_MOST_PASSES = 3
_MOST_NODES_IN_CALLS = 300_000
_FINAL = Inferred(math.inf, ())


class Inference:
    def __init__(self, model: Model, trust_value_info: bool = False) -> None:
        self.model, self.trust_value_info = model, trust_value_info
        self.named_dims: dict[str, Dim] = {}
        self.contradictions: dict[Node, str] = {}
        self._depth = self._spent = 0
        self._calls: dict[Hashable, list[Typed]] = {}
        self._bounds_version = 0
        """How often a bound on a size was raised, which may decide more about any node."""

    def graph(self, graph: Graph) -> None:
        """Infer a graph from the start, given what is known of its inputs and captures."""
        for value in graph.initializers:
            if isinstance(value.stored, SparseTensorProto) and value.shape is None:
                value.dtype, value.shape = value.stored.values.data_type, tuple(value.stored.dims)
        order.sort(graph)
        for _ in range(_MOST_PASSES):
            is_news = False
            for node in graph.nodes:
                for value in node.outputs:
                    forget(value)
                node.inferred = node.key = None
                self._infer(node)
                is_news |= graph.has_own_dims and _learn(node)
            if not is_news:
                return

    def _body(self, graph: Graph) -> None:
        self._depth += 1
        try:
            self.graph(graph)
        finally:
            self._depth -= 1

    def node(self, node: Node, *, surely_runs: bool = False) -> bool:
        """Refresh what is known of the outputs, and return whether it changed.

        A node that surely runs also teaches us about the inputs: sizes at which it would fail do not occur.
        """
        changed = (node.inferred is None or node.inferred.bounds_version < self._bounds_version) and self._infer(node)
        if surely_runs and _learn(node):
            self._bounds_version += 1
            changed |= self._infer(node)
        for value in node.outputs if changed else ():
            for user in value.users:
                user.inferred = None
        return changed

    def has_broken_node(self) -> bool:
        """Whether a node would fail if it ran. onnxruntime refuses a model in which it can see that."""
        graphs = self.model.graphs() if self.contradictions else ()
        return any(node.is_broken for graph in graphs for node in graph.nodes)

    def anew(self, node: Node) -> None:
        """For a node whose bodies have changed."""
        node.inferred = None
        self.node(node)

    def _infer(self, node: Node) -> bool:
        node.op = node.operator.key
        if node.op == "Constant" and (tensor := constant_tensor(node)):
            changed = node.output.const is None
            node.output.const, node.output.dtype, node.output.shape = tensor, tensor.dtype, tensor.shape
            node.inferred = _FINAL
            return changed
        try:
            types = self._types(node)
        except (Contradiction, IndexError, ValueError) as contradiction:  # lengths and ranks that do not fit
            self.contradictions[node] = str(contradiction)
            node.op, node.inferred = _BROKEN, None
            return False
        changed = False
        for value, typed in zip(node.outputs, types, strict=True):
            if value:
                if self.trust_value_info and typed[1] is None:
                    typed = self.declared(value, typed)
                changed |= assign(value, typed)
                value.is_counted = value.dtype in dtypes.FLOATS and makes_counts(node)
        if node.outputs and node.outputs[0].dtype in ITEM_TYPES:
            changed |= follow_items(node)
        if node.operator.schema:  # a function can change unseen
            node.inferred = _FINAL if _needs_no_bounds(node) else Inferred(self._bounds_version, types)
        return changed

    def _types(self, node: Node) -> Sequence[Typed]:
        if node.bodies:
            return control_flow.infer_bodies(node, self._body, self._depth, is_outermost=node in self.model.graph.nodes)
        if node.operator.schema is None:
            return self._call(node)
        types = output_dtypes(node)
        op = facts(node)
        if op.dtype:
            types = (op.dtype(node), *types[1:])
        rule = op.shape
        if rule is None or (node.inputs and node.inputs[0].container):
            return infer_with_onnx(node)
        result = rule(node)
        if len(types) == 1 and types[0] and not isinstance(result, list):
            return [(types[0], result, None)]
        shapes = result if isinstance(result, list) else [result]
        if len(shapes) != len(types):
            return infer_with_onnx(node)
        if not all(types):
            types = tuple(own or typed[0] for own, typed in zip(types, infer_with_onnx(node), strict=True))
        return [(dtype, shape, None) for dtype, shape in zip(types, shapes, strict=True)]

    def _call(self, node: Node) -> list[Typed]:
        """Equal calls are inferred once, or else functions that each call the next twice would take forever."""
        function = self.model.callee(node)
        if function is None or any(isinstance(value, Graph | list) for value in node.attrs.values()):
            return [UNTYPED] * len(node.outputs)
        key: tuple[Hashable, ...] = function, len(function.inputs), len(node.outputs), *map(_facts, node.inputs)
        key += tuple((name, attribute_key(value)) for name, value in node.attrs.items())
        if key not in self._calls:
            self._spent += len(function.nodes)
            is_affordable = self._spent < _MOST_NODES_IN_CALLS
            types = self._instance(node, function) if is_affordable else [UNTYPED] * len(node.outputs)
            outside = control_flow.unknowns_of(node.inputs)  # any other is this one call's own
            self._calls[key] = [
                (
                    dtype,
                    shape and tuple(d if d is not None and outside.issuperset(unknowns_in(d)) else None for d in shape),
                    kind,
                )
                for dtype, shape, kind in types
            ]
        return self._calls[key]

    def _instance(self, node: Node, function: Graph) -> list[Typed]:
        body = instantiate(function, node)
        if body is None:
            return [UNTYPED] * len(node.outputs)
        if len(node.inputs) > len(body.inputs) or len(node.outputs) > len(body.outputs):
            raise Contradiction("it has more inputs or outputs than its function")
        for inner in body.nodes:
            if inner.operator.schema:
                check_signature(inner)
        for inner_value, outer in zip(body.inputs, node.inputs, strict=False):
            control_flow.pass_facts(outer, inner_value)
        self.graph(body)
        return [(e.value.dtype, e.value.shape, e.value.container) for e in body.outputs[: len(node.outputs)]]

    def declared(self, value: Value, otherwise: Typed = UNTYPED) -> Typed:
        """What the file says of a value, with the names of input dims resolved."""
        infos = [value.declared, *(getattr(user, "info", None) for user in value.users)]
        declared = next((info.type for info in infos if info is not None and info.type.WhichOneof("value")), None)
        if declared is None:
            return otherwise
        if not declared.HasField("tensor_type"):
            return 0, None, without_shapes(declared)
        dims = declared_shape(declared)
        shape = None if dims is None else tuple(self.named_dims.get(d) if isinstance(d, str) else d for d in dims)
        dtype = declared.tensor_type.elem_type
        return otherwise[0] or (dtype if dtype in dtypes.NAMES else 0), shape, None


def _facts(value: Value) -> Hashable:
    items = None if value.items is None else tuple(value.items.flat)
    container = value.container and value.container.SerializeToString()
    return bool(value), value.dtype, value.shape, value.const, items, container


def _needs_no_bounds(node: Node) -> bool:
    """Whether the node neither teaches anything about the bounds of sizes, nor gains by what is learnt."""
    if len(node.outputs) != 1 or not node.inputs or node.bodies or facts(node).nonempty_dims:
        return False
    result = node.outputs[0]
    if result.dtype in ITEM_TYPES:
        return result.const is not None or node.op == "Shape"
    return result.shape is not None and (result.shape == node.inputs[0].shape or node.op in KEEPS_DIMS)


def forget(value: Value) -> None:
    value.dtype, value.shape, value.items, value.const, value.container = 0, None, None, None, None


def assign(value: Value, typed: Typed) -> bool:
    """Record new facts. Where they say nothing, the old ones still hold, since rewrites keep every value."""
    dtype, guess, container = typed
    old = value.dtype, value.shape
    value.dtype, value.container = dtype or value.dtype, container or value.container
    if guess is not None and guess != value.shape:
        before = value.shape if value.shape and len(value.shape) == len(guess) else (None,) * len(guess)
        value.shape = tuple(map(_as_size, guess, before))
    return old != (value.dtype, value.shape)


def _as_size(dim: Dim | None, before: Dim | None) -> Dim:
    if isinstance(dim, int):
        if dim >= 0:
            return dim
    elif dim is not None and weight(dim) <= HEAVIEST_DIM and is_size_arithmetic(dim):
        return dim if bounds(dim)[0] >= 0 else maximum(dim, 0)
    return unknown() if before is None else before


def _learn(node: Node) -> bool:
    """Take it that the node does not fail, and that no output has a negative size. Returns whether that is news."""
    if node.inferred is None or node.inferred is _FINAL:
        return False
    needed = [(dim, 0) for _, guess, _ in node.inferred.types for dim in guess or () if isinstance(dim, Poly)]
    needed = [(dim, least) for dim, least in needed if len(dim.terms) > 1]
    if nonempty := facts(node).nonempty_dims:
        needed += [(dim, 1) for dim in nonempty(node, node.inferred.types[0][1]) if isinstance(dim, Poly)]
    return sum(bounds(dim)[0] < least and assume_at_least(dim, least) for dim, least in needed) > 0
