"""The map of what became of the main graph's nodes, from a draft's journal."""

from collections.abc import Iterable, Iterator, Mapping

from graphlathe.formats.naming import Namer
from graphlathe.ir import Model
from graphlathe.ir.census import is_cheap_to_repeat
from graphlathe.report import Change, Changes
from graphlathe.rewrite.journal import Journal, Origin, Step

_CUT = "cut"


def map_changes(original: Mapping[str, str], model: Model, journal: Journal, *, is_cut: bool) -> Changes:
    """`original` has the op of each of the original's nodes, by its first output."""
    journal.catch_up("", model.graph)
    nodes = list(_written_nodes(original, model, journal))
    steps = [(name, op, origin) for name, op, origin in nodes if isinstance(origin, Step) and op != "Constant"]
    kept = {origin for _, _, origin in nodes if isinstance(origin, str)}
    fused = _originals_in(step for _, _, step in steps if step.is_fusion)
    changed = {name for name, op, step in steps if original.get(name) == op and not step.is_fusion} - fused - kept

    def ending(name: str) -> list[str]:
        rule = journal.ended_by.get(name, _CUT if is_cut else "")
        return [rule] if rule else []

    return Changes(
        before=[
            Change(
                value=name,
                op=op,
                kind="fused" if name in fused else "changed" if name in changed else "removed",
                rules=ending(name),
            )
            for name, op in original.items()
            if name not in kept and op != "Constant"
        ],
        after=[
            Change(
                value=name,
                op=op,
                kind="fused" if step.is_fusion else "changed" if name in changed else "new",
                rules=list(step.rules),
            )
            for name, op, step in steps
        ],
    )


def _written_nodes(original: Mapping[str, str], model: Model, journal: Journal) -> Iterator[tuple[str, str, Origin]]:
    """Each node's first output as the file names it, its op and its origin."""
    scope = Namer(model).scope(model.graph, {}, set())
    for node, origin in journal.origins.items():
        yield next((scope.names[value] for value in node.outputs if value), ""), node.operator.op_type, origin
    for endpoint in scope.copies:  # the writer makes an Identity for each
        if not is_cheap_to_repeat(endpoint.value):
            name = endpoint.name
            yield name, "Identity", name if original.get(name) == "Identity" else Step((), (), is_fusion=False)


def _originals_in(steps: Iterable[Origin]) -> set[str]:
    waiting = list(steps)
    seen = set(waiting)
    while waiting:
        if isinstance(origin := waiting.pop(), Step):
            waiting += [earlier for earlier in origin.replaced if earlier not in seen]
            seen.update(origin.replaced)
    return {origin for origin in seen if isinstance(origin, str)}
