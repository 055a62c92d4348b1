"""The worklist driver: offers each node to the rules for its op, until nothing changes. It trusts no rule."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphlathe.analysis.sensitivity import forbids_rounding, mark_graph
from graphlathe.errors import GraphlatheError
from graphlathe.ir import Graph, Node, Value, order
from graphlathe.ir.verifier import misfit
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import dead_after
from graphlathe.rewrite.insertion import freed_bytes
from graphlathe.rewrite.rule import USER_FAMILY, Mismatch, Rule

Changes = dict[Value, Value]

_LONGEST_LINEAGE = 500
"""How often a node may be replaced by one that is replaced again. No terminating set of rules comes near."""
_MOST_DESCENDANTS = 3000
"""How many nodes a user's rules may make of one. A rule that doubles its matches never gets a long lineage."""
_SMALL_CHANGE_BYTES = 256
_MOST_GROWTH = 1.01


class FaultyRules(Exception):
    """Some rules have misbehaved. The graph may be half rewritten, so the attempt starts again without them."""

    def __init__(self, names: Collection[str], cause: str) -> None:
        super().__init__(cause)
        self.names = frozenset(names)


def endless(names: Collection[str]) -> FaultyRules:
    return FaultyRules(names, f"rewriting never ends, because of {' and '.join(sorted(names))}")


class _Lineage(NamedTuple):
    """The rules that led to a node, latest first."""

    length: int
    rule: str
    earlier: "_Lineage | None"
    origin: Node | None

    def recent_rules(self) -> set[str]:
        names, link = set(), self
        while link.earlier and link.length > self.length // 2:
            names.add(link.rule)
            link = link.earlier
        return names


_ORIGINAL = _Lineage(0, "", None, None)


@np.errstate(all="ignore")  # rules check the numbers that they compute
def rewrite_graph(graph: Graph, context: Context, rules: Mapping[str, Sequence[Rule]]) -> None:
    """With no rules, this replays the graph through the builder."""
    order.sort(graph)
    if rules:
        mark_graph(graph, context.model)
    build, lineages = Builder(graph, context), dict[Node, _Lineage]()
    has_user_rules = any(each[0].family == USER_FAMILY for each in rules.values())  # they run apart from ours
    descendants = Counter[Node]()
    build.sweep()
    build.queue(graph.nodes)
    while node := build.next_node():
        build.begin_rule()
        if simpler := build.canonicalize(node, knows_readers=True):
            changes: Changes | None = _changes(node, simpler)
        else:
            changes = _apply_first(rules[node.op], node, build) if node.op in rules else None
        if changes is not None:
            for name in build.steps:
                context.count(name, node)
            earlier = lineages.pop(node, _ORIGINAL)
            origin = earlier.origin or node
            lineage = _Lineage(earlier.length + 1, build.steps[-1], earlier, origin)
            if has_user_rules:
                descendants[origin] += len(build.new_nodes)
            if lineage.length > _LONGEST_LINEAGE or (has_user_rules and descendants[origin] > _MOST_DESCENDANTS):
                raise endless(lineage.recent_rules())
            lineages.update(dict.fromkeys([node, *build.new_nodes], lineage))
            for old, new in changes.items():
                build.replace(old, new)
            if not any(value.users for value in node.outputs):
                build.erase(node)
        build.sweep(requeue=changes is not None)
        if changes is not None and context.journal and graph is context.model.graph:
            context.journal.note(build.steps[-1], build.erased, [new for new in build.new_nodes if new in graph.nodes])


def _changes(node: Node, results: Sequence[Value]) -> Changes:
    return {old: new for old, new in zip(node.outputs, results, strict=False) if old and new}


def _apply_first(rules: Sequence[Rule], node: Node, build: Builder) -> Changes | None:
    """What the first rule that fires wants replaced, and by what."""
    may_round = _may_round(node.outputs, build)
    for rule in rules:
        if (may_round or rule.exact) and (rule.emits is None or build.may_fuse(rule.emits, node.output.dtype)):
            if (changes := _try(rule, node, build)) is not None:
                build.steps.append(rule.name)
                return changes
            if build.steps or build.also_replaced or build.new_constants or build.new_nodes:
                build.sweep()
                build.begin_rule()
    return None


def _may_round(values: Iterable[Value], build: Builder) -> bool:
    return not any(forbids_rounding(value, is_budgeted=build.context.is_budgeted) for value in values)


def _try(rule: Rule, node: Node, build: Builder) -> Changes | None:
    try:
        if not (result := rule.function(node, build)):
            return None
        results = [result] if isinstance(result, Value) else list(result)
        changes = build.also_replaced | _changes(node, results)
    except Mismatch:
        return None
    except (FaultyRules, GraphlatheError, MemoryError, OSError):
        raise
    except Exception as error:
        raise FaultyRules([rule.name], f"{rule.name} raised {type(error).__name__} on {node}: {error}") from error
    if results == node.outputs or not (rule.exact or _may_round(build.also_replaced, build)):
        return None
    if not node.bodies and ((rule.default and _grows_the_file(changes, build)) or _adds_illegal_op(node, build)):
        return None  # a body's constants and nodes only move
    for old, new in changes.items():
        maker = new.producer
        is_broken = maker is not None and maker.is_broken and maker in build.new_nodes and not node.bodies
        if cause := f"an ill-typed {maker}" if is_broken else misfit(old, new):
            raise FaultyRules([rule.name], f"{rule.name} gave {cause} for {node}")
    return changes


def _adds_illegal_op(node: Node, build: Builder) -> bool:
    """A node that is illegal already may be made again."""
    target = build.context.target
    if not target.is_restricted:
        return False
    return any(target.illegal(new) and not (new.op == node.op and target.illegal(node)) for new in build.new_nodes)


def _grows_the_file(changes: Changes, build: Builder) -> bool:
    """Whether a rule has made notably more constants than it frees, as by spreading a scalar or copying a weight."""
    results = set(changes.values())
    made = sum(value.const.nbytes for value in build.new_constants if value.const and (value.users or value in results))
    allowed = _SMALL_CHANGE_BYTES + 8 * build.fold_limit
    if made <= allowed:
        return False
    dead = dead_after(changes, results)
    freed = freed_bytes((value for node in dead for value in node.inputs), dead)
    return made > allowed + freed * _MOST_GROWTH
