"""Independent branches that do the same to pooled features, such as the gates of a feature pyramid, as one."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from graphlathe.analysis.sensitivity import forbids_rounding, mark_graph
from graphlathe.ir import Graph, Node, order
from graphlathe.ir.attributes import attribute_key
from graphlathe.matching.weights import may_rewrite
from graphlathe.ops.traits import GLOBAL_POOL, UNARY
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.entry import Entry

BATCH_BRANCHES = Entry(
    "batch_pooled_branches",
    "siblings",
    "Independent, equal chains of pointwise Convs and activations on pooled features = Split(grouped Convs(Concat))",
    exact=False,
)

Chain = list[Node]


def batch_pooled_branches(graph: Graph, context: Context) -> None:
    heads = [node for node in graph.nodes if _is_dense(node) and node.inputs[0].made_by(*GLOBAL_POOL, "ReduceMean")]
    if context.target.suits_plain_runtimes:  # OpenCV 4 gives the pools of images of free sizes unequal shapes
        heads = [node for node in heads if all(isinstance(dim, int) for dim in node.inputs[0].maker.inputs[0].dims[2:])]
    if len(heads) < 2:
        return
    order.sort(graph)
    mark_graph(graph, context.model)
    build, alike = Builder(graph, context), defaultdict[Hashable, list[Chain]](list)
    for head in sorted(heads, key=lambda node: node.position):
        if chain := _chain(head, build):
            alike[head.inputs[0].shape, head.output.dtype, *map(_signature, chain)].append(chain)
    for chains in alike.values():
        while len(chains) > 1:
            group = _independent(chains)
            chains = [chain for chain in chains if chain not in group]
            if (len(group) - 1) * len(group[0]) > 2:  # more than the Concat and the Split cost
                _batch(group, build)
                context.count(BATCH_BRANCHES.name)


def _is_dense(node: Node) -> bool:
    shapes = (node.inputs[0].shape, node.inputs[1].shape, node.output.shape) if node.op == "Conv" else (None,)
    return all(shape and set(shape[2:]) == {1} for shape in shapes) and node.attr("group") == 1


def _chain(node: Node | None, build: Builder) -> Chain:
    chain: Chain = []
    while node and not forbids_rounding(node.output):
        if node.op == "Conv" and not (_is_dense(node) and all(may_rewrite(build, w, [node]) for w in node.inputs[1:])):
            break
        chain.append(node)
        node = node.output.only_user("Conv", *UNARY)
    return chain


def _signature(node: Node) -> Hashable:
    attrs = frozenset((name, attribute_key(value)) for name, value in node.attrs.items())
    return node.op, attrs, *(value.shape for value in node.inputs[1:])


def _independent(chains: list[Chain]) -> list[Chain]:
    group: list[Chain] = []
    upstream: set[Node] = set()
    for chain in chains:
        own = order.dependencies_first(order.producers(chain[0].inputs))
        if chain[0] not in upstream and not any(other[0] in own for other in group):
            group.append(chain)
            upstream.update(own)
    return group


def _batch(group: list[Chain], build: Builder) -> None:
    build.position = max(chain[0].position for chain in group)
    x = build.op("Concat", *(chain[0].inputs[0] for chain in group), axis=1)
    for step in zip(*group, strict=True):
        columns = zip(*(node.inputs[1:] for node in step), strict=True)
        weights = [np.concatenate([value.const.array() for value in column if value.const]) for column in columns]
        x = build.like(step[0], x, *weights, **({"group": len(group)} if weights else {}))
    channels = (group[0][-1].output.shape or ())[1]
    for chain, part in zip(
        group, build.multi("Split", len(group), x, axis=1, split=[channels] * len(group)), strict=True
    ):
        build.replace(chain[-1].output, part)
    build.sweep()
