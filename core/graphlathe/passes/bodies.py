"""Running the whole pipeline on the bodies of If, Loop and Scan, and on the functions that stay."""

from collections.abc import Callable, Hashable

from graphlathe.analysis.sensitivity import mark_graph
from graphlathe.ir import Graph, Node, order
from graphlathe.passes.captures import (
    PRUNE_CAPTURES,
    SHARE_WEIGHTS,
    copy_results,
    note_sharing,
    prune_captures,
    share_weights,
)
from graphlathe.passes.effects.ops import holds_effects
from graphlathe.passes.memo import Memo
from graphlathe.report import MemoUse
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import Editor
from graphlathe.rules.control_flow import rule

BODIES = rule.step("optimize_bodies", "The whole pipeline runs on each body and kept function, to any depth", "pass")


def _refresh(node: Node, editor: Editor) -> None:
    """Bring up to date what the node's bodies know of the outside."""
    if PRUNE_CAPTURES in editor.context.enabled:
        prune_captures(node, editor)
    editor.context.inference.anew(node)
    note_sharing(node)


class Bodies:
    def __init__(self, pipeline: Callable[[Graph, str], None]) -> None:
        self.pipeline, self.memo = pipeline, Memo()
        self.use = MemoUse()
        """Counts each body once, though changes around it may bring it back."""
        self._settled: dict[Graph, Hashable] = {}
        self._is_revisiting = False

    def optimize(self, graph: Graph, context: Context, place: str) -> None:
        if SHARE_WEIGHTS in context.enabled:
            share_weights(graph, context)
        order.sort(graph)
        mark_graph(graph, context.model)
        editor = Editor(graph, context)
        for node in [node for node in graph.nodes if node.bodies and not node.is_broken and node.operator.schema]:
            _refresh(node, editor)
            names = [name for name, value in node.attrs.items() if isinstance(value, Graph)]
            changed = [
                body for name in names if self._visit(body := node.attrs[name], f" in {name} of {node}{place}", context)
            ]
            if changed:
                context.inference.anew(node)
                for body in changed:
                    copy_results(body)
                _refresh(node, editor)
                self._settled |= {body: self.memo.key(body, context) for body in changed}
        editor.sweep()
        if graph is context.model.graph:
            called = {context.model.callee(node) for inner in context.model.graphs() for node in inner.nodes}
            for (_, name, _), function in context.model.functions.items():
                # Rules could cut a path of ordinary ops that orders the effects in a function.
                if (function in called or name in context.options.keep) and not holds_effects(function, context.model):
                    context.inference.graph(function)
                    if self._visit(function, f" in function {name!r}", context):
                        context.inference.graph(function)
                        self._settled[function] = self.memo.key(function, context)

    def _visit(self, body: Graph, place: str, context: Context) -> bool:
        key = self.memo.key(body, context)
        if self._settled.get(body) == key:
            return False
        was_revisiting = self._is_revisiting
        self._is_revisiting = is_revisiting = was_revisiting or body in self._settled
        is_hit = self.memo.optimize(body, key, context, lambda graph: self.pipeline(graph, place))
        self._is_revisiting = was_revisiting
        if not is_revisiting:
            self.use.hits += is_hit
            self.use.misses += not is_hit
        return True
