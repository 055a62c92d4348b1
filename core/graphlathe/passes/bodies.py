"""Running the whole pipeline on the bodies of If, Loop and Scan, and on the functions that stay."""

from collections.abc import Callable, Hashable

from graphlathe.analysis.sensitivity import mark_graph
from graphlathe.ir import Graph, Node, order
from graphlathe.ops.effects import holds_effects
from graphlathe.passes.captures import (
    PRUNE_CAPTURES,
    SHARE_WEIGHTS,
    copy_results,
    note_sharing,
    prune_captures,
    share_weights,
)
from graphlathe.passes.dead_code import needed_graphs
from graphlathe.passes.memo import Memo
from graphlathe.report import MemoUse
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import Editor
from graphlathe.rewrite.entry import Entry

BODIES = Entry(
    "optimize_bodies", "control flow", "The whole pipeline runs on each body and kept function, to any depth"
)


def _refresh(node: Node, editor: Editor) -> None:
    """Bring up to date what the node's bodies know of the outside."""
    if editor.context.allows(PRUNE_CAPTURES):
        prune_captures(node, editor)
    editor.context.inference.anew(node)
    note_sharing(node)


class Bodies:
    def __init__(self, pipeline: Callable[[Graph, str], None]) -> None:
        self.pipeline, self.memo = pipeline, Memo()
        self.use = MemoUse()
        """Counts each body once, though changes around it may bring it back."""
        self._optimized: dict[Graph, Hashable] = {}
        self._is_revisiting = False

    def forget(self) -> None:
        """Between two runs of the optimizer, the opset or the ops to avoid may have changed."""
        self.memo, self._optimized = Memo(), {}

    def optimize(self, graph: Graph, context: Context) -> None:
        if context.allows(SHARE_WEIGHTS):
            share_weights(graph, context)
        order.sort(graph)
        mark_graph(graph, context.model)
        editor = Editor(graph, context)
        for node in [node for node in graph.nodes if node.bodies and not node.is_broken and node.operator.schema]:
            _refresh(node, editor)
            names = [name for name, value in node.attrs.items() if isinstance(value, Graph)]
            fired = context.fired.copy()
            changed = [
                body for name in names if self._visit(body := node.attrs[name], f" in {name} of {node}", context)
            ]
            if changed:
                context.inference.anew(node)
                for body in changed:
                    copy_results(body)
                _refresh(node, editor)
                self._optimized |= {body: self.memo.key(body, context) for body in changed}
            if context.journal and graph is context.model.graph:
                context.journal.note_inside(node, context.fired - fired)
        editor.sweep()
        if graph is context.model.graph:
            needed = needed_graphs(context.model, context.keep)
            for (_, name, _), function in context.model.functions.items():
                # Rules could cut a path of ordinary ops that orders the effects in a function.
                if function in needed and not holds_effects(function, context.model):
                    context.inference.graph(function)
                    if self._visit(function, f" in function {name!r}", context):
                        context.inference.graph(function)
                        self._optimized[function] = self.memo.key(function, context)

    def _visit(self, body: Graph, place: str, context: Context) -> bool:
        key = self.memo.key(body, context)
        if self._optimized.get(body) == key:
            return False
        was_revisiting = self._is_revisiting
        self._is_revisiting = is_revisiting = was_revisiting or body in self._optimized
        is_hit = self.memo.optimize(body, key, context, lambda graph: self.pipeline(graph, place))
        self._is_revisiting = was_revisiting
        if not is_revisiting:
            self.use.hits += is_hit
            self.use.misses += not is_hit
        return True
