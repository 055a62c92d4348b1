"""Telling a user why a rule did not fire, and what an option would gain on their model."""

import itertools
from collections import Counter
from collections.abc import Iterator

from onnx import defs

from graphlathe.ir import Graph, Model, Node
from graphlathe.ir.declarations import dim_name
from graphlathe.ir.dim import is_size_arithmetic
from graphlathe.ops.traits import MOVEMENT, SHAPE_ARITHMETIC, TAKES_WEIGHTS
from graphlathe.passes.functions import MOST_INLINED_NODES, is_too_large_to_inline
from graphlathe.pipeline.plan import Plan
from graphlathe.report import Explanation
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.explain import verdicts
from graphlathe.rewrite.rule import Rule, RuleSet
from graphlathe.transforms.shapes.baked import baked_batches
from graphlathe.transforms.strip.step import notes_size
from graphlathe.wording import listing

_NOTABLE_SHAPE_OPS = 3
_NOTABLE_NOTES, _NOTABLE_SHARE = 1024, 0.05
_MOST_PLACES = 100


def explanations(context: Context, plan: Plan) -> list[Explanation]:
    """For each rule that `explain` names: where it nearly matched in the optimized model, and what stopped it."""
    found = []
    for name in sorted(plan.named(plan.options.explain)):
        entry = plan.entries[name]
        places = verdicts(RuleSet([entry]), context) if isinstance(entry, Rule) else iter(())
        near = [
            Explanation(rule=name, node=v.node.label, reason=v.reason)
            for _, v in itertools.islice(places, _MOST_PLACES)
        ]
        state = f"it fired {context.fired[name]} times" if context.allows(entry) else "it is switched off"
        found += near or [Explanation(rule=name, node=None, reason=f"{state}, and nothing else comes near it")]
    return found


def _fusions_of_newer_opsets(context: Context, plan: Plan) -> Iterator[str]:
    def is_too_new(rule: Rule) -> bool:
        is_missing = bool(rule.emits) and not defs.has(rule.emits or "", context.model.graph.opset)
        return rule.family == "composites" and is_missing and context.allows(rule)

    rules = RuleSet(entry for entry in plan.entries.values() if isinstance(entry, Rule)).where(is_too_new)
    blocks: dict[Node, tuple[int, str]] = {}
    for rule, verdict in verdicts(rules, context, with_near_misses=False):
        if verdict.needs_opset and rule.emits:
            blocks.setdefault(verdict.node, (verdict.needs_opset, rule.emits))
    if counts := sorted(Counter(blocks.values()).items()):
        *others, last = (f"{count} {op}" for (_, op), count in counts)
        yield f"opset={counts[-1][0][0]} would fuse {', '.join(others) + ' and ' if others else ''}{last} blocks"


def _baked_batches(model: Model, plan: Plan) -> Iterator[str]:
    for size, axes, nodes in baked_batches(model):
        value = next(value for value in model.graph.inputs if value.name in axes)
        name = next((old for old, new in plan.options.rename.items() if new == value.name), value.name)
        dims = (dim if isinstance(dim, int) else dim_name(dim) or f"d{axis}" for axis, dim in enumerate(value.dims))
        hint = f"the batch is declared as dynamic, but only {size} works, because of {listing(nodes)}"
        is_tried = name in plan.options.input_shapes
        yield hint if is_tried else f"{hint}; input_shapes={name}:{','.join(map(str, dims))} asks to mend that"


def suggest_options(context: Context, plan: Plan, size: int) -> Iterator[str]:
    """For an optimized model of that size."""
    if not plan.options.strip and (notes := notes_size(context.model)) > max(_NOTABLE_NOTES, size * _NOTABLE_SHARE):
        yield f"strip=true would drop {notes:,} bytes of notes on nodes, which may hold paths of the exporting machine"
    if not plan.options.unpad and (mask := _padding_mask(context.model.graph)):
        yield f"unpad={mask} would skip the padded tokens of a batch"
    yield from _baked_batches(context.model, plan)
    if abs(plan.options.level) < 2:
        return
    graph = context.model.graph
    nodes = [node for inner in graph.with_bodies() for node in inner.nodes]
    if context.model.functions and is_too_large_to_inline(context.model):
        yield f"the functions are kept, since inlining them would add more than {MOST_INLINED_NODES:,} nodes"
    yield from _fusions_of_newer_opsets(context, plan)
    if defaults := sum(value.stored is not None for value in graph.inputs):
        yield f"freeze_initializers=true would let rules use {defaults} initializers that callers may now override"
    if (count := sum(map(_computes_sizes, nodes))) >= _NOTABLE_SHAPE_OPS:
        yield f"fixing the input shapes with input_shapes or dims would remove at least {count} ops of shape arithmetic"


def _padding_mask(graph: Graph) -> str | None:
    """An input that is called a mask, and has an entry for each token that some layer works on."""
    products = TAKES_WEIGHTS - MOVEMENT
    layers = {node.output.dims[:2] for node in graph.nodes if node.op in products and node.output.rank == 3}
    masks = (value for value in graph.inputs if "mask" in value.name.lower() and value.rank == 2)
    return next((mask.name for mask in masks if mask.dims in layers and mask.dims[1] != 1), None)


def _computes_sizes(node: Node) -> bool:
    items = node.output.items if node.op in SHAPE_ARITHMETIC else None
    return items is not None and all(
        is_size_arithmetic(dim) and (isinstance(dim, int) or dim_name(dim)) for dim in items.flat
    )
