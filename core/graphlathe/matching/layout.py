"""Running a whole region of the graph in another layout, so that the Transposes around it cancel."""

from collections.abc import Collection

from graphlathe.analysis.sensitivity import forbids_rounding
from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.order import dependencies_first
from graphlathe.matching.views import can_reshape, inverse, transposed
from graphlathe.ops.parameters import axis_of, cuts_of, pad_widths, perm_of, reduced_axes
from graphlathe.ops.traits import BROADCASTING, QUANTIZATION_MARK, REDUCTION, ROUNDS_BY_LAYOUT, VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.insertion import freed_bytes
from graphlathe.rewrite.rule import Mismatch, require

_LARGEST_REGION = 64


def cancel_across(root: Node, build: Builder, ops: Collection[str]) -> Value | None:
    perm, start = perm_of(root), root.inputs[0].producer
    if perm is None or start is None:
        return None
    region = require(_grow(start, perm, ops), "no small region of ops that work in any layout precedes it")
    inside = {value for node in region for value in node.outputs}
    entries = {value: None for node in region for value in _data(node) if value not in inside}
    if any((flip := value.made_by("Transpose")) and flip.inputs[0] in inside for value in entries):
        raise Mismatch("the region meets itself in another layout, so a Transpose stays")
    exits = [value for node in region for value in node.outputs if not region.keys() >= value.users.keys()]
    costs = [_entry_cost(value, region, perm, build) for value in entries]
    require(None not in costs, "an operand has fewer axes, or is a weight with other readers")
    added = sum(filter(None, costs)) + sum(_exit_cost(value, region, perm) for value in exits)
    require(added < 0, "it would take as many Transposes as it saves")
    is_free = not any(cost and cost > 0 for cost in costs) and not any(_needs_old_layout(v, region) for v in exits)
    if not is_free and any(node.op in QUANTIZATION_MARK for node in region):
        raise Mismatch("a new Transpose could come between a quantizer and its op")
    if any(node.op in ROUNDS_BY_LAYOUT for node in region) and any(forbids_rounding(v) for v in inside):
        raise Mismatch("the last bits may change, and reach a quantizer or a step")

    # An entry may be computed from an exit. That is no cycle, as each new node reads only what its old one did.
    moved = {value: _enter(value, perm, build) for value in entries}
    for node in dependencies_first(region, {value for member in region for value in member.inputs} - inside):
        data = [moved[value] for value in _data(node)]
        moved.update(zip(node.outputs, build.remake(node, *data, **_parameters(node, perm) or {}), strict=True))
    result = moved[root.inputs[0]]
    for value in exits:
        # Transposes that read an exit merge at once, or they would look like a gain to the next region.
        for user in value.users:
            if user.op == "Transpose" and (second := perm_of(user)):
                build.also_replaced[user.output] = transposed(
                    build, moved[value], [perm.index(axis) for axis in second]
                )
        if _needs_old_layout(value, region):
            build.also_replaced[value] = transposed(build, moved[value], inverse(perm))
    return result


def _needs_old_layout(value: Value, region: Collection[Node]) -> bool:
    return any(user not in region and user.op != "Transpose" for user in value.users)


def _data(node: Node) -> list[Value]:
    return node.inputs if node.op in BROADCASTING or node.op in ("Concat", "PRelu") else node.inputs[:1]


def _grow(start: Node, perm: list[int], ops: Collection[str]) -> dict[Node, None] | None:
    region: dict[Node, None] = {}
    pending = [start]
    while pending:
        node = pending.pop()
        if node in region or node.op not in ops or node.output.rank != len(perm) or _parameters(node, perm) is None:
            continue
        if len(region) == _LARGEST_REGION:
            return None
        region[node] = None
        pending += [value.producer for value in _data(node) if value.producer]
        pending += [user for value in node.outputs for user in value.users if value in _data(user)]
    return region or None


def _parameters(node: Node, perm: list[int]) -> dict[str, object] | None:
    """What changes in a node when its data is transposed, or None if it should stay as it is."""
    last = len(perm) - 1
    if node.op in ("Concat", "Split"):
        return {"axis": perm.index(node.attr("axis") % len(perm))}
    if node.op in ("Softmax", "LogSoftmax"):  # slow on any axis but the last
        return {"axis": -1} if node.operator.since >= 13 and axis_of(node) == perm[-1] else None
    if node.op in REDUCTION:
        axes = reduced_axes(node)
        # Runtimes fuse a LayerNormalization only over the last axes.
        if not axes or not node.attr("keepdims") or (last in axes and perm[-1] not in axes):
            return None
        return {"axes": sorted(perm.index(axis) for axis in axes)}
    if node.op in QUANTIZATION_MARK:
        return {} if node.inputs[1].shape == () and not node.inputs[0].const else None
    if node.op == "Slice":
        cuts = cuts_of(node)
        is_wide = node.operator.since < 10 or node.inputs[1].dtype == dtypes.INT64
        return {"axes": [perm.index(axis) for axis in cuts]} if cuts and is_wide else None
    if node.op == "Pad":
        widths = pad_widths(node)
        if widths is None or node.has("axes") or node.ints("pads") is None:
            return None
        return {"pads": [widths[axis][side] for side in (0, 1) for axis in perm]}
    return {}


def _is_single(value: Value) -> bool:
    return value.shape is not None and all(dim == 1 for dim in value.shape)


def _entry_cost(value: Value, region: Collection[Node], perm: list[int], build: Builder) -> int | None:
    """How many more Transposes it takes to have an input of the region in the new layout."""
    if _is_single(value):
        return 0
    if value.const:
        return 0 if value.const.size < build.fold_limit or freed_bytes([value], region) else None
    if value.rank != len(perm):
        return None
    inner = value.made_by("Transpose")
    if inner is None:  # a view that is transposed around its ones is still one view
        moved = [axis for axis in perm if value.dims[axis] != 1]
        is_view = value.made_for_one_by(*VIEW) and moved == sorted(moved)
        return int(not (is_view and can_reshape(value.maker.inputs[0].shape, tuple(value.dims[axis] for axis in perm))))
    return (perm_of(inner) != inverse(perm)) - all(user in region for user in value.users)


def _exit_cost(value: Value, region: Collection[Node], perm: list[int]) -> int:
    outside = [user for user in value.users if user not in region]
    cancelled = sum(user.op == "Transpose" and perm_of(user) == perm for user in outside)
    return _needs_old_layout(value, region) - cancelled


def _enter(value: Value, perm: list[int], build: Builder) -> Value:
    if _is_single(value):
        return value
    if tensor := value.const:
        return build.const(
            tensor.array().reshape((1,) * (len(perm) - len(tensor.shape)) + tensor.shape).transpose(perm)
        )
    if (inner := value.made_by("Transpose")) and (first := perm_of(inner)):
        return transposed(build, inner.inputs[0], [first[axis] for axis in perm])
    return transposed(build, value, perm)
