"""Inlining model-local functions."""

from graphlathe.errors import InvalidModel
from graphlathe.ir import Graph, Model, Node, find_operator, order
from graphlathe.ir.census import count_ops
from graphlathe.ir.clone import instantiate
from graphlathe.ops.effects import KERNEL_DOMAIN, holds_effects
from graphlathe.ops.signature import Contradiction, check_signature
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.entry import Entry
from graphlathe.rewrite.splicing import inline

INLINE = Entry("inline_functions", "control flow", "A call of a model-local function = its body")
MOST_INLINED_NODES = 200_000
"""How many nodes inlining may add to a model."""


def is_too_large_to_inline(model: Model) -> bool:
    written = sum(len(graph.nodes) for graph in model.graphs())
    return bool(model.functions) and count_ops(model).total() > written + MOST_INLINED_NODES


def inline_functions(graph: Graph, context: Context) -> None:
    if not any(map(context.model.callee, graph.nodes)) or is_too_large_to_inline(context.model):
        return
    order.sort(graph)
    build = Builder(graph, context)
    while calls := [node for node in graph.nodes if _may_inline(node, graph, context)]:
        for call in calls:
            if call in graph.nodes:
                _inline(call, build)
                context.count(INLINE.name)
        order.sort(graph)


def _may_inline(call: Node, graph: Graph, context: Context) -> bool:
    function, operator = context.model.callee(call), call.operator
    if function is None or operator.op_type in context.keep or operator.domain == KERNEL_DOMAIN:
        return False
    if holds_effects(function, context.model):  # it must run as one unit
        return False
    if call.is_broken or any(isinstance(v, Graph | list) for v in (function.defaults | call.attrs).values()):
        return False
    inner = list(function.with_bodies())
    used = {(node.operator.domain, node.operator.op_type) for body in inner for node in body.nodes}
    return not any(body.kept for body in inner) and all(_means_the_same(*op, function, graph, context) for op in used)


def _means_the_same(domain: str, op_type: str, function: Graph, caller: Graph, context: Context) -> bool:
    """Whether an op is the same at the function's opset as at the caller's."""
    own, outer = function.opsets[domain], caller.opsets.get(domain, function.opsets[domain])
    if own == outer or any(key[:2] == (domain, op_type) for key in context.model.functions):
        return True
    return 0 < find_operator(domain, op_type, own).since == find_operator(domain, op_type, outer).since


def _inline(call: Node, build: Builder) -> None:
    function = build.context.model.callee(call)
    body = function and instantiate(function, call)
    assert body is not None
    for inner in body.with_bodies():
        for node in inner.nodes:
            operator = node.operator
            version = build.graph.opsets.setdefault(operator.domain, inner.opsets[operator.domain])
            if operator.schema:
                node.operator = find_operator(operator.domain, operator.op_type, version)
                try:
                    check_signature(node)
                except Contradiction as cause:
                    raise InvalidModel(f"{node}, as {call} calls it, is ill-typed: {cause}") from None
        inner.opsets = build.graph.opsets
    build.position = call.position
    label = call.name or next((value.name for value in call.outputs if value.name), call.operator.op_type)
    for old, new in zip(call.outputs, inline(body, call.inputs, (), build, f"{label}/"), strict=False):
        if old and new:
            build.replace(old, new)
    build.erase(call)
    build.sweep()
