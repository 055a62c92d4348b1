"""Refusing a model that is too large to work on, before the work starts."""

import graphlib

from graphlathe.formats.skeleton import Skeleton, graphs_in
from graphlathe.ir import Graph, Model
from graphlathe.limits import Limits


def check_node_count(skeleton: Skeleton, limits: Limits) -> None:
    if skeleton.path.stat().st_size > limits.max_nodes:  # no node takes less than a byte
        count = sum(len(graph.node) for graph in graphs_in(skeleton.proto))
        count += sum(len(function.node) for function in skeleton.proto.functions)
        limits.check("max_nodes", count, "the model's nodes")


def check_nesting(model: Model, limits: Limits) -> None:
    """A body and a function call each count as one level."""
    inside = {
        graph: [inner for node in graph.nodes for inner in (*node.bodies, model.callee(node)) if inner]
        for graph in model.graphs()
    }
    depths: dict[Graph, int] = {}
    for graph in graphlib.TopologicalSorter(inside).static_order():
        depths[graph] = max((depths[inner] + 1 for inner in inside[graph]), default=0)
    limits.check("max_nesting_depth", max(depths.values()), "the depth of the model's bodies and calls")
