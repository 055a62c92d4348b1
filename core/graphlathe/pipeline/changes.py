"""The map of what became of the main graph's nodes, from a draft's journal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from graphlathe.formats.naming import Namer
from graphlathe.ir import Model
from graphlathe.ir.census import is_cheap_to_repeat
from graphlathe.report import Change, ChangeKind, Changes
from graphlathe.rewrite.journal import Journal, Origin, Step

_CUT = "cut"
_BY_NO_RULE = Step((), (), is_fusion=False)


def map_changes(original: Mapping[str, str], model: Model, journal: Journal, *, is_cut: bool) -> Changes:
    """`original` has the op of each of the original's nodes, by its first output."""
    journal.catch_up("", model.graph)
    nodes = list(_written_nodes(original, model, journal))
    steps = [(name, op, origin) for name, op, origin in nodes if isinstance(origin, Step) and op != "Constant"]
    kept = {origin for _, _, origin in nodes if isinstance(origin, str)}
    fused = _fused_originals(step for _, _, step in steps if step.is_fusion)
    changed = {
        name: step.rules
        for name, op, step in steps
        if original.get(name) == op and not (step.is_fusion or name in fused or name in kept)
    }

    def before(name: str, op: str) -> Change:
        if name in fused:
            return Change(value=name, op=op, kind="fused", rules=list(fused[name]))
        if name in changed:
            return Change(value=name, op=op, kind="changed", rules=list(changed[name]))
        rule = journal.ended_by.get(name, _CUT if is_cut else "")
        return Change(value=name, op=op, kind="removed", rules=[rule] if rule else [])

    def after(name: str, op: str, step: Step) -> Change:
        kind: ChangeKind = "fused" if step.is_fusion else "changed" if name in changed else "new"
        return Change(value=name, op=op, kind=kind, rules=list(step.rules))

    return Changes(
        before=[before(name, op) for name, op in original.items() if name not in kept and op != "Constant"],
        after=[after(*node) for node in steps],
    )


def _written_nodes(original: Mapping[str, str], model: Model, journal: Journal) -> Iterator[tuple[str, str, Origin]]:
    """Each node's first output as the file names it, its op and its origin."""
    scope = Namer(model).scope(model.graph, {}, set())
    for node, origin in journal.origins.items():
        name, op = next((scope.names[value] for value in node.outputs if value), ""), node.operator.op_type
        is_from_a_front_end = isinstance(origin, str) and original.get(origin) != op
        yield name, op, _BY_NO_RULE if is_from_a_front_end else origin
    for endpoint in scope.copies:  # the writer makes an Identity for each
        if not is_cheap_to_repeat(endpoint.value):
            name = endpoint.name
            yield name, "Identity", name if original.get(name) == "Identity" else _BY_NO_RULE


def _fused_originals(steps: Iterable[Step]) -> dict[str, Sequence[str]]:
    """The original's nodes that went into these fusions, each with the rule that first fused it."""
    found: dict[Origin, Sequence[str]] = dict.fromkeys(steps, ())
    for origin in (waiting := list(found)):
        if isinstance(origin, Step):
            fresh = [earlier for earlier in origin.replaced if earlier not in found]
            found |= dict.fromkeys(fresh, origin.rules[-1:] if origin.is_fusion else found[origin])
            waiting += fresh
    return {origin: rules for origin, rules in found.items() if isinstance(origin, str)}
