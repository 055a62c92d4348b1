"""Inference through If, Loop and Scan."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from onnx import ValueInfoProto

from graphlathe.analysis.fallback import UNTYPED, Typed, without_shapes
from graphlathe.ir import Dim, Endpoint, Graph, Node, Tensor, Value, dtypes
from graphlathe.ir.declarations import DeclaredDim, declared_shape
from graphlathe.ir.dim import Atom, Poly, as_dim, bounds, substitute, unknown, unknowns_in
from graphlathe.ops import Guess
from graphlathe.ops.parameters import normalize, scalar
from graphlathe.ops.signature import Contradiction

_DEEPEST_OWN_DIMS = 2
"""A branch that learns is inferred again, and so are the bodies in it."""
_MOST_RETRIED_LEVELS = 3
"""A body is inferred again for each dim that it changes, and so are the loops in it. Outer levels assume no shapes."""

InferGraph = Callable[[Graph], None]


def infer_bodies(node: Node, infer: InferGraph, depth: int, *, is_outermost: bool) -> Sequence[Typed]:
    """`depth` counts the bodies around the node that are being inferred."""
    for body in node.bodies:
        for capture, outer in zip(body.captures, node.captured, strict=True):
            pass_facts(outer, capture)
    if node.op == "If":
        return _if(node, infer, depth < _DEEPEST_OWN_DIMS, is_outermost)
    if node.op == "Loop":
        return _loop(node, infer)
    if node.op == "Scan" and node.operator.since >= 9:
        return _scan(node, infer)
    for body in node.bodies:
        for value in body.inputs:
            _enter(value, _declared_type(value))
        infer(body)
    return [UNTYPED] * len(node.outputs)


def pass_facts(outer: Value, inner: Value) -> None:
    inner.dtype, inner.shape, inner.container = outer.dtype, outer.shape, outer.container
    inner.const, inner.items = outer.const, outer.items
    inner.is_counted = outer.is_counted


def _declared_type(value: Value) -> Typed:
    declared = value.declared.type if value.declared else None
    if declared is None or not declared.WhichOneof("value"):
        return UNTYPED
    if declared.HasField("tensor_type"):
        return declared.tensor_type.elem_type if declared.tensor_type.elem_type in dtypes.NAMES else 0, None, None
    return 0, None, without_shapes(declared)


def _enter(value: Value, typed: Typed) -> None:
    value.dtype, guess, value.container = typed
    value.shape = None if guess is None else tuple(unknown() if dim is None else dim for dim in guess)


def _common(a: Guess, b: Guess) -> Guess:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def unknowns_of(values: Iterable[Value]) -> set[Atom]:
    return {atom for value in values for dim in value.shape or () for atom in unknowns_in(dim)}


def _with_own_dims(branch: Graph, remembers: bool) -> dict[Atom, Dim]:
    """Give the branch's captures stand-ins for the outer unknowns. Returns the outer dim of each stand-in.

    A rewrite may remove the node that proved a bound, so a branch of the main graph remembers its bounds. A deeper one
    must not: it may have learnt them from a loop's first guess, and the memo's key would not show them.
    """
    inner: dict[Atom, Dim] = {}
    before, branch.learnt = (branch.learnt, inner) if remembers else ({}, {})

    def stand_in(atom: Atom) -> Dim:
        if atom not in inner:
            inner[atom] = unknown(atom.name, max(atom.low, bounds(before.get(atom, as_dim(atom)))[0]), atom.high)
        return inner[atom]

    for capture in branch.captures:
        capture.shape = capture.shape and tuple(substitute(dim, stand_in) for dim in capture.shape)
        if capture.items is not None and not capture.const:
            items = [substitute(item, stand_in) if isinstance(item, Poly) else item for item in capture.items.flat]
            capture.items = np.array(items, object).reshape(capture.items.shape)
    return {next(unknowns_in(dim)): as_dim(atom) for atom, dim in inner.items()}


def _if(node: Node, infer: InferGraph, may_learn: bool, remembers: bool) -> list[Typed]:
    outer: dict[Atom, Dim] = {}
    for body in node.bodies:
        if body.inputs or len(body.outputs) != len(node.outputs):
            raise Contradiction("its branches do not fit its outputs")
        body.has_own_dims = may_learn
        outer |= _with_own_dims(body, remembers) if may_learn else {}
        infer(body)

    def outside(value: Value) -> Guess:
        return value.shape and tuple(substitute(dim, lambda a: outer.get(a) or as_dim(a)) for dim in value.shape)

    condition = scalar(node.inputs[0])
    possible = node.bodies if condition is None else [node.attrs["then_branch" if condition else "else_branch"]] * 2
    pairs = zip(*([endpoint.value for endpoint in body.outputs] for body in possible), strict=True)
    return [
        (a.dtype or b.dtype, _common(outside(a), outside(b)), a.container) if a.container == b.container else UNTYPED
        for a, b in pairs
    ]


def _carry(
    body: Graph, first: Sequence[Value], inputs: Sequence[Value], results: int, infer: InferGraph
) -> list[Typed]:
    """Assume that carried values keep their first shapes, and give up each dim that the body changes."""
    assumes = not _nests_loops(body, _MOST_RETRIED_LEVELS)
    types = [
        (value.dtype, value.shape if assumes else None, None) if value.dtype else _declared_type(inner)
        for value, inner in zip(first, inputs, strict=True)
    ]
    for value, inner in zip(first, inputs, strict=True):
        inner.is_counted = value.is_counted or value.const is not None
    while True:
        for value, typed in zip(inputs, types, strict=True):
            _enter(value, typed)
        infer(body)
        after = [endpoint.value.shape for endpoint in body.outputs[results:]]
        wider = [
            (dtype, _common(shape, new), container)
            for (dtype, shape, container), new in zip(types, after, strict=False)
        ]
        if wider == types:
            return [typed if typed[2] is None else UNTYPED for typed in types]
        types = wider


def _nests_loops(graph: Graph, levels: int) -> bool:
    return not levels or any(
        _nests_loops(body, levels - (node.op != "If")) for node in graph.nodes for body in node.bodies
    )


def _loop(node: Node, infer: InferGraph) -> list[Typed]:
    [body], first = node.bodies, node.operands[2:]
    if len(body.inputs) != len(first) + 2 or not len(first) <= len(node.outputs) == len(body.outputs) - 1:
        raise Contradiction("its body does not fit its inputs and outputs")
    counter, condition = body.inputs[:2]
    # onnxruntime passes these as scalars or as vectors of one, whichever the body declares.
    _enter(counter, (dtypes.INT64, () if _declared_dims(counter.declared) == [] else None, None))
    _enter(condition, (dtypes.BOOL, () if _declared_dims(condition.declared) == [] else None, None))
    handed_on = body.outputs[0].value.made_by("Identity")
    if condition.shape == () and (node.operands[1] or (handed_on and handed_on.inputs[0] is condition)):
        condition.const = Tensor.of(np.array(True))  # or else this trip would not run
    carried = _carry(body, first, body.inputs[2:], 1, infer)
    return carried + [(e.value.dtype, _stacked(e), None) for e in body.outputs[1 + len(first) :]]


def _declared_dims(info: ValueInfoProto | None) -> list[DeclaredDim] | None:
    return None if info is None else declared_shape(info.type)


def _stacked(endpoint: Endpoint) -> Guess:
    """With zero trips, the runtime makes up a scan output's shape from what the body declares."""
    declared, shape = _declared_dims(endpoint.info), endpoint.value.shape
    if declared is None or shape is None or len(declared) != len(shape):
        return None
    return None, *(dim if dim == size else None for dim, size in zip(shape, declared, strict=True))


def _scan(node: Node, infer: InferGraph) -> list[Typed]:
    [body], operands = node.bodies, node.operands
    states = len(operands) - node.attr("num_scan_inputs")
    if (
        len(body.inputs) != len(operands)
        or len(body.outputs) != len(node.outputs)
        or not 0 <= states <= len(node.outputs)
    ):
        raise Contradiction("its body does not fit its inputs and outputs")
    trips: Dim | None = None
    input_axes, output_axes = (dict(enumerate(node.attr(f"scan_{side}_axes") or ())) for side in ("input", "output"))
    for index, (outer, inner) in enumerate(zip(operands[states:], body.inputs[states:], strict=True)):
        row = None
        if outer.shape is not None:
            axis = normalize(input_axes.get(index, 0), len(outer.shape))
            trips, row = outer.shape[axis], outer.shape[:axis] + outer.shape[axis + 1 :]
        _enter(inner, (outer.dtype, row, None))
        inner.is_counted = outer.is_counted
    types = _carry(body, operands[:states], body.inputs[:states], 0, infer)
    outside = unknowns_of(node.inputs)
    for index, endpoint in enumerate(body.outputs[states:]):
        stacked: Guess = None
        if (shape := endpoint.value.shape) is not None:
            dims: list[Dim | None] = [dim if outside.issuperset(unknowns_in(dim)) else None for dim in shape]
            dims.insert(normalize(output_axes.get(index, 0), len(shape) + 1), trips)
            stacked = tuple(dims)
        types.append((endpoint.value.dtype, stacked, None))
    return types
