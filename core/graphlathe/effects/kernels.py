"""Gathering ops into kernels, and keeping a function from writing out or taking more than it must."""

import itertools
from collections import defaultdict
from collections.abc import Hashable

from onnx import FunctionProto, ValueInfoProto

from graphlathe.effects import ops
from graphlathe.ir import Endpoint, Graph, Model, Node, Value, find_operator, order
from graphlathe.ir.clone import clone_node
from graphlathe.ir.graph import ABSENT
from graphlathe.ir.numbering import structure_of
from graphlathe.ops.effects import KERNEL_DOMAIN, VERSION, holds_effects
from graphlathe.ops.traits import ELEMENTWISE, REDUCTION, VIEW
from graphlathe.report import KernelReport
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import Editor
from graphlathe.rewrite.entry import Entry

CLUSTER = Entry(
    "cluster_kernels",
    "effects",
    "With kernels=true, connected elementwise, Cast, view and Reduce nodes become one kernel",
)
PRUNE = Entry(
    "prune_kernel_outputs",
    "effects",
    "A function loses the outputs that no call reads, repeated outputs and unused inputs",
)
_FUSABLE = ELEMENTWISE | REDUCTION | VIEW | {"Expand", "Identity", "Transpose"}
_FUNCTIONS_IR_VERSION = 8


def cluster_kernels(graph: Graph, context: Context) -> None:
    model, shared = context.model, dict[Hashable, str]()
    for scope in list(graph.with_bodies()):
        for cluster in _clusters(scope):
            _wrap(cluster, scope, model, shared)
            context.count(CLUSTER.name)
            model.ir_version = max(model.ir_version, _FUNCTIONS_IR_VERSION)
        order.sort(scope)


def _clusters(graph: Graph) -> list[list[Node]]:
    """A node's stage is the most other nodes on any path to it. A path that leaves a cluster can only reach later
    stages, so connected nodes of one stage never close a cycle."""
    order.sort(graph)
    stages: dict[Node, int] = {}
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for node in graph.nodes:
        producers = order.producers(node.inputs)
        stages[node] = max((stages[producer] + (producer not in leaders) for producer in producers), default=0)
        if node.op in _FUSABLE and not node.inputs[0].container:
            leaders[node] = node
            for producer in producers:
                if producer in leaders and stages[producer] == stages[node]:
                    leaders[leader(producer)] = node
    clusters = defaultdict(list)
    for node in leaders:
        clusters[leader(node)].append(node)
    return [cluster for cluster in clusters.values() if len(cluster) > 1]


def _wrap(cluster: list[Node], graph: Graph, model: Model, shared: dict[Hashable, str]) -> None:
    members = set(cluster)
    inputs = list({value: None for node in cluster for value in node.inputs if value and value.producer not in members})
    outputs = [value for node in cluster for value in node.outputs if not members.issuperset(value.users)] or cluster[
        -1
    ].outputs
    values = {ABSENT: ABSENT} | {value: Value(f"input_{index}") for index, value in enumerate(inputs)}
    opsets = {domain: graph.opsets.get(domain, 0) for domain in sorted({"", *(n.operator.domain for n in cluster)})}
    kernel = Graph(opsets, FunctionProto(domain=KERNEL_DOMAIN), [values[value] for value in inputs])
    for node in cluster:
        kernel.nodes[copy := clone_node(node, values, graph.opsets)] = None
        copy.output.declared = None  # other calls may have other types
    kernel.outputs = [Endpoint(values[value], ValueInfoProto(name=f"output_{i}")) for i, value in enumerate(outputs)]
    if (key := structure_of(kernel)) not in shared:
        names = (f"Kernel{number}" for number in itertools.count(len(shared)))
        kernel.source.name = shared[key] = next(n for n in names if (KERNEL_DOMAIN, n, "") not in model.functions)
        model.functions[KERNEL_DOMAIN, shared[key], ""] = kernel
    graph.remove(cluster)
    call = Node(
        find_operator(KERNEL_DOMAIN, shared[key], graph.opsets.setdefault(KERNEL_DOMAIN, VERSION)),
        inputs,
        {},
    )
    call.outputs, call.position = outputs, cluster[-1].position
    for value in outputs:
        value.producer = call
    graph.nodes[call] = None


def prune_kernel_outputs(graph: Graph, context: Context) -> None:
    model = context.model
    while True:  # what one function stops reading, another need not write
        sites: dict[Graph, list[Node]] = defaultdict(list)
        for node in (node for scope in model.graphs() for node in scope.nodes):
            if (callee := model.callee(node)) and node.operator.op_type not in context.keep:
                sites[callee].append(node)
        dropped = sum(_prune(function, calls, context) for function, calls in sites.items())
        if not dropped:
            return
        context.count(PRUNE.name, times=dropped)


def _prune(function: Graph, calls: list[Node], context: Context) -> int:
    results = [endpoint.value for endpoint in function.outputs]
    for call in calls:
        call.outputs += [ABSENT] * (len(results) - len(call.outputs))
        for index, value in enumerate(call.outputs):
            if (first := results.index(results[index])) != index and value.users:
                call.outputs[first] = call.outputs[first] or Value("", call)
                value.replace_with(call.outputs[first])
    live = _with_side_effects(
        function, {i for call in calls for i, v in enumerate(call.outputs) if v.users}, context.model
    )
    editor = Editor(function, context)
    for index, endpoint in enumerate(function.outputs):
        if index not in live:
            editor.release(endpoint.inputs)
            endpoint.set_inputs(())
    editor.sweep()
    used = [index for index, value in enumerate(function.inputs) if value.users]
    dropped = len(results) - len(live) + len(function.inputs) - len(used)
    function.outputs, function.inputs = [function.outputs[i] for i in live], [function.inputs[i] for i in used]
    for call in calls:
        call.outputs = [call.outputs[index] or Value("", call) for index in live]
        call.set_inputs([*(call.operands[i] for i in used if i < len(call.operands)), *call.captured])
    return dropped


def _with_side_effects(function: Graph, read: set[int], model: Model) -> list[int]:
    """The outputs that are read, those that are an Assign, and enough others for every Assign to reach one."""
    results = [endpoint.value for endpoint in function.outputs]
    live = read | {results.index(value) for value in results if value.made_by(ops.ASSIGN)}

    def writes_behind(indices: set[int]) -> set[Node]:
        nodes = order.dependencies_first(order.producers(results[index] for index in indices))
        return {
            n for n in nodes if n.op == ops.ASSIGN or ((callee := model.callee(n)) and holds_effects(callee, model))
        }

    for index in range(len(results)):
        if index not in live and not writes_behind({index}) <= writes_behind(live):
            live.add(index)
    return sorted(live or {0})


def written_values(model: Model) -> dict[Node, list[str]]:
    """For each kernel call, the names of the values that it writes out."""
    written: dict[Node, list[str]] = {}
    for node in (node for graph in model.graph.with_bodies() for node in graph.nodes) if model.functions else ():
        if node.operator.domain == KERNEL_DOMAIN and model.callee(node):
            for index, value in enumerate(filter(None, node.outputs)):
                own_name = next((user.name for user in value.users if isinstance(user, Endpoint)), "")
                value.name = own_name or value.name or f"{node.operator.op_type}/{len(written)}/{index}"
            written[node] = [value.name for value in node.outputs if value]
    return written


def kernel_reports(before: dict[Node, list[str]], model: Model) -> list[KernelReport]:
    # Lowering copies the calls, so they are told apart by what they still write.
    by_value = {name: names for names in before.values() for name in names}
    return [
        KernelReport(
            function=call.operator.op_type,
            ops=len(kernel.nodes),
            writes_before=next((by_value[name] for name in names if name in by_value), names),
            writes_after=names,
        )
        for call, names in written_values(model).items()
        if (kernel := model.callee(call))
    ]
