"""Taking out of the bodies of Loop and Scan what need not be there."""

from graphlathe.analysis.failure import cannot_fail
from graphlathe.analysis.purity import holds_kept_values, is_pure
from graphlathe.ir import Graph, Node, Value, order
from graphlathe.ir.dim import at_least
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.bodies import Carried, carried_values, drop_outputs, origin, outer_value
from graphlathe.ops.parameters import scalar, vector
from graphlathe.ops.traits import QUANTIZATION_MARK
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.editor import Editor
from graphlathe.rewrite.rule import RuleSet, require
from graphlathe.rewrite.splicing import add_capture, copy_node, rebuild

rule = RuleSet()

_STAY_INSIDE = QUANTIZATION_MARK | {"Constant", "Identity"}
_NEEDS_THEM = "the loop must stay, and cannot do without those values"


def _is_modern(node: Node) -> bool:
    return node.op == "Loop" or node.operator.since >= 9  # the first Scan has a batch axis


def _without(
    node: Node, operands: list[Value], captured: list[Value], carried: list[Carried], scans: list[int], build: Builder
) -> dict[Value, Value]:
    """The loop without some carried values and the scan outputs at some positions."""
    [body], is_loop = node.bodies, node.op == "Loop"
    slots = [body.inputs.index(entry.before) for entry in carried]
    endpoints = body.outputs[is_loop:]
    count = len(operands) - (2 if is_loop else node.attr("num_scan_inputs"))
    gone = [entry.after for entry in carried] + [endpoints[count + index] for index in scans]
    outputs = [value for value, endpoint in zip(node.outputs, endpoints, strict=True) if endpoint not in gone]
    drop_outputs(body, gone, build)
    body.inputs, operands = (
        [v for slot, v in enumerate(side) if slot not in slots] for side in (body.inputs, operands)
    )
    attrs = {
        name: tuple(entry for index, entry in enumerate(node.attrs[name]) if index not in scans)
        for name in ("scan_output_axes", "scan_output_directions")
        if name in node.attrs
    }
    return rebuild(node, operands, captured, outputs, build, **attrs)


def _may_lose(node: Node, carried: int, scans: int) -> bool:
    needs_one = node.op == "Loop" and node.operator.since < 11
    return 0 < carried + scans < len(node.outputs) and not (needs_one and carried == len(carried_values(node)))


@rule("Loop", "Scan")
def remove_dead_loop_values(node: Node, build: Builder) -> list[Value] | None:
    """Scan outputs that nothing reads, and carried values that only feed themselves, are dropped"""
    if not _is_modern(node) or all(value.users for value in node.outputs):
        return None
    [body], carried = node.bodies, carried_values(node)
    stacked = list(zip(body.outputs[node.op == "Loop" :], node.outputs, strict=True))[len(carried) :]
    # The condition is never dead: onnxruntime stops on it even if the Loop has no condition input.
    needed: list[Node] = [*body.outputs[: node.op == "Loop"], *body.kept, *(end for end, out in stacked if out.users)]
    needed += [inner for inner in body.nodes if not build.may_drop(inner)]
    dead = carried
    while True:
        live = order.dependencies_first(needed)
        revived = [entry for entry in dead if entry.last.users or not live.keys().isdisjoint(entry.before.users)]
        if not revived:
            break
        needed += [entry.after for entry in revived]
        dead = [entry for entry in dead if entry not in revived]
    scans = [index for index, (_, output) in enumerate(stacked) if not output.users]
    require(dead or scans, "each unread value feeds one that is read")
    require(_may_lose(node, len(dead), len(scans)), _NEEDS_THEM)
    build.commit()
    body.remove([inner for inner in body.nodes if inner not in live])
    results = _without(node, node.operands, node.captured, dead, scans, build)
    return [results.get(value, ABSENT) for value in node.outputs]


@rule("Loop", "Scan")
def remove_unchanging_loop_values(node: Node, build: Builder) -> list[Value] | None:
    """A carried value that every trip hands on as it is = its first value"""
    if not _is_modern(node):
        return None
    [body], operands, captured = node.bodies, node.operands, node.captured
    same = [
        entry
        for entry in carried_values(node)
        if origin(entry.after.value) is entry.before or outer_value(node, body, entry.after.value) is entry.first
    ]
    results = {entry.last: entry.first for entry in same}
    if len(same) == len(node.outputs) and build.may_drop(node):
        return [entry.first for entry in same]
    require(same, "each carried value may change")
    require(_may_lose(node, len(same), 0), _NEEDS_THEM)
    build.commit()
    for entry in same:
        entry.before.replace_with(_captured(node, captured, entry.first))
    results |= _without(node, operands, captured, same, [], build)
    return [results[value] for value in node.outputs]


def _captured(loop: Node, captured: list[Value], outer: Value) -> Value:
    position = add_capture(loop.bodies, captured, outer)
    return loop.bodies[0].captures[position]


def _surely_runs(node: Node) -> bool:
    if node.op == "Scan":
        shape, axis = node.operands[-1].shape, (node.attr("scan_input_axes") or (0,))[-1]
        return shape is not None and at_least(shape[axis], 1)
    trips, go = node.operands[:2]
    return (not trips or at_least((vector(trips) or [0])[0], 1)) and (not go or bool(scalar(go)))


@rule("Loop", "Scan")
def hoist_invariants(node: Node, build: Builder) -> list[Value] | None:
    """What is the same on every trip is computed once, before the loop, if it cannot fail or the loop surely runs"""
    if not _is_modern(node):
        return None
    [body], operands, captured = node.bodies, node.operands, node.captured
    fixed, surely_runs, hoisted = {ABSENT, *body.captures}, _surely_runs(node), list[Node]()
    for inner in body.nodes:
        is_invariant = all(value in fixed or value.const for value in inner.inputs)
        if is_invariant and _may_move(inner, body, build) and (surely_runs or cannot_fail(inner)):
            hoisted.append(inner)
            fixed.update(inner.outputs)
    require(hoisted, "each node depends on the trip, is not pure, or may fail where the loop would not run")
    build.commit()
    values = {ABSENT: ABSENT, **dict(zip(body.captures, captured, strict=True))}
    for inner in hoisted:
        copy_node(inner, values, build)
    editor = Editor(body, build.context)
    editor.release(value for inner in hoisted for value in inner.inputs)
    body.remove(hoisted)
    for value in (value for inner in hoisted for value in inner.outputs if value.users):
        value.replace_with(_captured(node, captured, values[value]))
    editor.sweep()
    results = rebuild(node, operands, captured, node.outputs, build)
    return [results[value] for value in node.outputs]


def _may_move(node: Node, body: Graph, build: Builder) -> bool:
    if node.op in _STAY_INSIDE or node.is_broken or not is_pure(node, build.context.model):
        return False
    is_kept = holds_kept_values(node) or any(user in body.kept for value in node.outputs for user in value.users)
    return (
        not is_kept
        and any(value.users for value in node.outputs)
        and all(value.dtype for value in node.outputs if value)
    )
