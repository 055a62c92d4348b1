"""Removing what no output depends on."""

from collections.abc import Collection

from graphlathe.ir import Graph, Model
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import Editor
from graphlathe.rewrite.entry import Entry

DEAD_CODE = Entry(
    "remove_dead_code", "cleanup", "Nodes, weights, functions and opset imports that no output needs are dropped"
)


def remove_dead_code(graph: Graph, context: Context) -> None:
    editor = Editor(graph, context)
    editor.release(value for value in graph.values() if not value.users)
    removed = editor.sweep()
    if graph is context.model.graph:
        removed += remove_unused_functions(context.model, context.keep) + _remove_unused_imports(context.model)
    if removed:
        context.count(DEAD_CODE.name, times=removed)


def needed_graphs(model: Model, keep: Collection[str]) -> set[Graph]:
    """The main graph, the functions to keep, and the functions that those call, however indirectly."""
    needed = [model.graph, *(function for (_, name, _), function in model.functions.items() if name in keep)]
    seen = set(needed)
    for caller in needed:
        for callee in (model.callee(node) for graph in caller.with_bodies() for node in graph.nodes):
            if callee and callee not in seen:
                seen.add(callee)
                needed.append(callee)
    return seen


def remove_unused_functions(model: Model, keep: Collection[str]) -> int:
    if not model.functions or model.source.training_info:
        return 0
    needed = needed_graphs(model, keep)
    unused = [key for key, function in model.functions.items() if function not in needed]
    for key in unused:
        del model.functions[key]
    return len(unused)


def _remove_unused_imports(model: Model) -> int:
    opsets = model.graph.opsets
    if opsets.keys() == {""} or model.source.training_info:
        return 0
    used = {"", *(domain for domain, _, _ in model.functions)}
    used.update(node.operator.domain for graph in model.graphs() for node in graph.nodes)
    unused = opsets.keys() - used if used & opsets.keys() else set()
    for domain in unused:
        del opsets[domain]
    return len(unused)
