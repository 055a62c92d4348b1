"""Asking why a rule does not fire, by running its own matcher without building anything."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import defs

from graphlathe.analysis.sensitivity import forbids_rounding, mark_graph
from graphlathe.ir import Graph, Node, Value, dtypes, find_operator, order
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.emitter import Emitter
from graphlathe.rewrite.pattern import Match
from graphlathe.rewrite.rule import Matcher, Mismatch, Rule, RuleSet


class Verdict(NamedTuple):
    node: Node
    reason: str
    needs_opset: int | None = None
    """Set if nothing but the opset is in the way."""


class _WouldFire(Exception):
    pass


class _DryRun(Builder):
    """A rule states its conditions before it builds, so the first thing that it builds shows that they hold."""

    def __init__(self, graph: Graph, context: Context) -> None:
        Emitter.__init__(self, graph, context)
        self.begin_rule()

    def const(self, content: Any, dtype: int = 0) -> Value:
        raise _WouldFire

    def commit(self) -> None:
        raise _WouldFire

    def insert(self, node: Node) -> Sequence[Value]:
        node.set_inputs(())  # or it would stay among their readers
        raise _WouldFire

    def multi(self, op: str, outputs: int | list[bool], *operands: Any, **parameters: Any) -> Sequence[Value]:
        raise _WouldFire

    def remake(self, node: Node, *operands: Any, **parameters: Any) -> Sequence[Value]:
        raise _WouldFire


def verdicts(rules: RuleSet, context: Context, *, with_near_misses: bool = True) -> Iterator[tuple[Rule, Verdict]]:
    """Each place in the model where a rule nearly matches."""
    index = rules.by_op()
    for graph in context.model.graph.with_bodies() if index else ():
        order.sort(graph)
        if graph is context.model.graph:
            mark_graph(graph, context.model)
        build = _DryRun(graph, context)
        for node in graph.nodes:
            for rule in index.get(node.op, ()):
                if not _is_tail_of_a_match(rule, node, build) and (
                    verdict := _verdict(rule, node, build, with_near_misses)
                ):
                    yield rule, verdict


def _is_tail_of_a_match(rule: Rule, node: Node, build: Builder) -> bool:
    """Where a pattern has a shorter way, only the node at which that ends is asked.

    That node looks on only to a sole reader, so one that shares its operands is asked by itself.
    """
    matcher = rule.function
    if not (isinstance(matcher, Matcher) and matcher.reach):
        return False
    is_sole_reader = any(value.producer and len(value.users) == 1 for value in node.inputs)
    return is_sole_reader and node.op not in (matcher.pattern.parts[-1].roots or ())


@np.errstate(all="ignore")
def _verdict(rule: Rule, node: Node, build: Builder, with_near_misses: bool) -> Verdict | None:
    try:
        if not rule.function(node, build):
            return _near_miss(rule, node) if with_near_misses else None
    except Mismatch as mismatch:
        return Verdict(node, f"the pattern matched, but {mismatch}")
    except _WouldFire:
        pass
    except Exception:  # the driver has named it already
        return None
    obstacle, opset = _obstacle(rule, node, build)
    return Verdict(node, f"the pattern matched, but {obstacle}", opset)


def _obstacle(rule: Rule, node: Node, build: Builder) -> tuple[str, int | None]:
    context, dtype = build.context, node.output.dtype
    if not rule.exact and any(map(forbids_rounding, node.outputs)):
        return "the rule rounds, and the result reaches a quantizer or a step", None
    if rule.emits:
        domain, _, op_type = rule.emits.rpartition("::")
        opsets = [n for n in range(build.opset, defs.onnx_opset_version() + 1) if not domain and defs.has(op_type, n)]
        later = (n for n in opsets if context.target.may_fuse(find_operator("", rule.emits, n), dtype))
        if domain not in context.target.domains:
            return "it needs target=onnxruntime", None
        if op_type in context.target.avoided:
            return f"the result must not contain {op_type}", None
        if not build.may_fuse(rule.emits, dtype):
            if (opset := next(later, None)) is None:
                return f"the runtime has no good {op_type} for {dtypes.NAMES[dtype]}", None
            return f"it needs opset {opset}", opset if context.allows(rule) else None
    if not context.allows(rule):
        return "the rule is opt-in" if not rule.default else "the rule is switched off, or was dropped", None
    return "its result would grow the file or hold an avoided op, or its pass did not run", None


def _near_miss(rule: Rule, node: Node) -> Verdict | None:
    """Half of the pattern counts as near."""
    if not isinstance(matcher := rule.function, Matcher):
        return None
    match = Match(notes_misses=True)
    if any(True for _ in matcher.pattern.match(node.output, None, match)):
        return None
    is_near = match.furthest and match.furthest.nodes >= max(2, len(matcher.pattern.needed_nodes) / 2)
    return Verdict(node, str(match.furthest)) if is_near else None
