"""If, Loop and Scan: deciding them ahead, and taking out of their bodies what need not be there."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphlathe.analysis.failure import cannot_fail
from graphlathe.analysis.parameters import scalar, vector
from graphlathe.analysis.purity import QUANTIZATION_MARKS, is_pure, is_understood
from graphlathe.ir import Endpoint, Graph, Node, Value, dtypes, order
from graphlathe.ir.dim import at_least
from graphlathe.ir.graph import ABSENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.editor import Editor
from graphlathe.rewrite.registry import Family
from graphlathe.rewrite.splicing import add_capture, copy_node, inline, rebuild

rule = Family("control flow")
_MOST_TRIPS = 64
_MOST_UNROLLED_NODES = 4096
_STAY_INSIDE = QUANTIZATION_MARKS | {"Constant", "Identity"}


@rule("If")
def inline_decided_if(node: Node, build: Builder) -> list[Value] | None:
    """If(true, a, b) = a, also where symbolic shapes decide the condition"""
    condition = scalar(node.inputs[0])
    if condition is None:
        return None
    taken, other = (node.attrs[name] for name in ("then_branch", "else_branch")[:: 1 if condition else -1])
    if any(graph.kept for graph in other.with_bodies()):
        return None
    return inline(taken, (), node.captured, build)


def _sweep(body: Graph, endpoints: Iterable[Endpoint], build: Builder) -> None:
    """Drop some outputs of a body, and what only they needed."""
    editor = Editor(body, build.context)
    for endpoint in list(endpoints):
        editor.release(endpoint.inputs)
        endpoint.set_inputs(())
        body.outputs.remove(endpoint)
    editor.sweep()


@rule("If")
def remove_if_outputs(node: Node, build: Builder) -> list[Value] | None:
    """An If has no output that is unread, or that both branches take from the same outer value"""
    results: dict[Value, Value] = {}
    gone = []
    for index, output in enumerate(node.outputs):
        sources = {_outer(node, body, body.outputs[index].value) for body in node.bodies}
        if not output.users or (len(sources) == 1 and ABSENT not in sources):
            results[output] = sources.pop() if output.users else ABSENT
            gone.append(index)
    left = [output for index, output in enumerate(node.outputs) if index not in gone]
    if not gone or (not left and not is_understood(node, build.context.model)):
        return None
    if left:
        for body in node.bodies:
            _sweep(body, [body.outputs[index] for index in gone], build)
        results |= rebuild(node, node.operands, node.captured, left, build)
    return [results[output] for output in node.outputs]


def _outer(node: Node, body: Graph, value: Value) -> Value:
    """The outer value that a body's value is, if any."""
    value = _origin(value)
    return node.captured[body.captures.index(value)] if value in body.captures else ABSENT


class _Carried(NamedTuple):
    """One value that a Loop or Scan hands from trip to trip."""

    first: Value
    before: Value
    after: Endpoint
    last: Value


def _carried(node: Node) -> list[_Carried]:
    [body], is_loop = node.bodies, node.op == "Loop"
    first = node.operands[2:] if is_loop else node.operands[: len(node.operands) - node.attr("num_scan_inputs")]
    columns = first, body.inputs[2 * is_loop :], body.outputs[is_loop:], node.outputs
    return [_Carried(*row) for row in zip(*columns, strict=False)]


def _is_modern(node: Node) -> bool:
    return node.op == "Loop" or node.operator.since >= 9  # the first Scan has a batch axis


def _without(
    node: Node, operands: list[Value], captured: list[Value], carried: list[_Carried], scans: list[int], build: Builder
) -> dict[Value, Value]:
    """The loop without some carried values and the scan outputs at some positions."""
    [body], is_loop = node.bodies, node.op == "Loop"
    slots = [body.inputs.index(entry.before) for entry in carried]
    endpoints = body.outputs[is_loop:]
    count = len(operands) - (2 if is_loop else node.attr("num_scan_inputs"))
    gone = [entry.after for entry in carried] + [endpoints[count + index] for index in scans]
    outputs = [value for value, endpoint in zip(node.outputs, endpoints, strict=True) if endpoint not in gone]
    _sweep(body, gone, build)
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
    return 0 < carried + scans < len(node.outputs) and not (needs_one and carried == len(_carried(node)))


@rule("Loop", "Scan")
def remove_dead_loop_values(node: Node, build: Builder) -> list[Value] | None:
    """Scan outputs that nothing reads, and carried values that only feed themselves, are dropped"""
    if not _is_modern(node) or all(value.users for value in node.outputs):
        return None
    [body], carried = node.bodies, _carried(node)
    stacked = list(zip(body.outputs[len(body.outputs) - len(node.outputs) :], node.outputs, strict=True))[
        len(carried) :
    ]
    # The condition is never dead: onnxruntime stops on it even if the Loop has no condition input.
    needed: list[Node] = [*body.outputs[: node.op == "Loop"], *body.kept, *(end for end, out in stacked if out.users)]
    needed += [inner for inner in body.nodes if not is_understood(inner, build.context.model)]
    dead = carried
    while True:
        live = order.dependencies_first(needed)
        revived = [entry for entry in dead if entry.last.users or not live.keys().isdisjoint(entry.before.users)]
        if not revived:
            break
        needed += [entry.after for entry in revived]
        dead = [entry for entry in dead if entry not in revived]
    scans = [index for index, (_, output) in enumerate(stacked) if not output.users]
    if not _may_lose(node, len(dead), len(scans)):
        return None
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
        for entry in _carried(node)
        if _origin(entry.after.value) is entry.before or _outer(node, body, entry.after.value) is entry.first
    ]
    results = {entry.last: entry.first for entry in same}
    if len(same) == len(node.outputs) and is_understood(node, build.context.model) and not body.kept:
        return list(results.values()) if len(results) == len(same) else None
    if not _may_lose(node, len(same), 0):
        return None
    for entry in same:
        entry.before.replace_with(_captured(node, captured, entry.first))
    results |= _without(node, operands, captured, same, [], build)
    return [results[value] for value in node.outputs]


def _captured(loop: Node, captured: list[Value], outer: Value) -> Value:
    position = add_capture(loop.bodies, captured, outer)
    return loop.bodies[0].captures[position]


def _origin(value: Value) -> Value:
    while copy := value.made_by("Identity"):
        value = copy.inputs[0]
    return value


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
    if not hoisted:
        return None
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
    if node.op in _STAY_INSIDE or node.op != node.operator.key or not is_pure(node, build.context.model):
        return False
    is_kept = any(user in body.kept for value in node.outputs for user in value.users)
    return (
        not is_kept
        and any(value.users for value in node.outputs)
        and all(value.dtype for value in node.outputs if value)
    )


def _trip_count(node: Node, build: Builder) -> int | None:
    """How often a Loop runs, if that is constant and its body can be repeated."""
    [body], (trips, go) = node.bodies, node.operands[:2]
    count, goes_on = scalar(trips), body.outputs[0].value
    if (go and scalar(go) == 0) or (count is not None and count <= 0):
        count = 0
    elif (
        count is None
        or (go and not scalar(go))
        or not (count == 1 or _origin(goes_on) is body.inputs[1] or scalar(goes_on))
    ):
        return None
    counter, condition = body.inputs[:2]
    if count and (counter.users and counter.shape != ()):
        return None
    if (
        count
        and condition.shape != ()
        and any(user not in (body.outputs[0], goes_on.producer) for user in condition.users)
    ):
        return None
    is_stackable = count > 0 or len(node.outputs) == len(_carried(node))
    is_short = count <= _MOST_TRIPS and count * len(body.nodes) <= _MOST_UNROLLED_NODES
    is_plain = is_pure(node, build.context.model) and not any(graph.kept for graph in body.with_bodies())
    has_marks = count > 1 and any(inner.op in QUANTIZATION_MARKS for inner in body.nodes)
    return int(count) if is_stackable and is_short and is_plain and not has_marks else None


def _unrolled(node: Node, trips: int, build: Builder) -> list[Value]:
    [body], state = node.bodies, node.operands[2:]
    rows: list[Sequence[Value]] = []
    for trip in range(trips):
        inputs = [build.const(trip, dtypes.INT64), build.const(np.array(True)), *state]
        results = inline(body, inputs, node.captured, build, f"{node.name or 'loop'}/{trip}/")[1:]
        state = results[: len(state)]
        rows.append([build.op("Unsqueeze", value, axes=[0]) for value in results[len(state) :]])
    return state + [
        build.op("Concat", *column, axis=0) if trips > 1 else column[0] for column in zip(*rows, strict=True)
    ]


@rule("Loop")
def unroll_small_loops(node: Node, build: Builder) -> list[Value] | None:
    """A Loop with a constant trip count = its body repeated, if that comes to fewer nodes"""
    if (trips := _trip_count(node, build)) is None:
        return None
    results = _unrolled(node, trips, build)
    inputs = set(node.inputs)
    made = order.dependencies_first(order.producers(value for value in results if value not in inputs), inputs)
    return results if _size(made) < _size([node]) else None


def _size(nodes: Iterable[Node]) -> int:
    return sum((node.op != "Constant") + sum(_size(body.nodes) for body in node.bodies) for node in nodes)


@rule("Loop", default=False)
def unroll_loops(node: Node, build: Builder) -> list[Value] | None:
    """A Loop of up to 64 constant trips = its body repeated, however many nodes that takes"""
    return None if (trips := _trip_count(node, build)) is None else _unrolled(node, trips, build)
