"""The one driver for `opset`, `avoid` and `target`. It makes every node legal, or names those that are left."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter

from onnx import GraphProto, defs, helper

from graphlathe.errors import CannotConvert, InvalidOption, unknown_name
from graphlathe.ir import Graph, Model, Node, Value, dtypes, find_operator
from graphlathe.ir.census import copied_endpoints, count_ops, is_cheap_to_repeat
from graphlathe.ir.graph import ABSENT
from graphlathe.ir.operators import RUNTIME_SCHEMAS
from graphlathe.passes.dead_code import remove_unused_functions
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.driver import FaultyRules
from graphlathe.rewrite.entry import Entry
from graphlathe.targets.portable import Portable

CONVERT_OPSET, AVOID_OPS = "convert_opset", "avoid_ops"
"""Asked for by options, so they are not in the catalogue."""
FUSION_OPSET = 23
DETOUR = Entry(
    "fuse_in_opset_23",
    "onnxruntime",
    "With target=onnxruntime, an older model goes to opset 23 and back, since fusions start from that opset's ops",
    exact=False,
)
_MOST_LISTED = 20
_IR_OF_FUNCTIONS, _IR_OF_SPARSE_WEIGHTS = 10, 6


def _ir_version_for(opsets: dict[str, int]) -> int:
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))


def check_opset(opset: int, target: Portable, *, must_run: bool) -> None:
    if opset > defs.onnx_opset_version():
        raise InvalidOption(f"option opset: the newest is {defs.onnx_opset_version()}")
    if must_run and not target.loads_opset(opset, _ir_version_for({"": opset})):
        raise InvalidOption(f"option opset: onnxruntime cannot load opset {opset}, so it needs validation=off")


def op_types_named(names: Collection[str], own: Collection[str]) -> frozenset[str]:
    """The op types that the user means, in any letter case. `own` are those of the model."""
    if not names:
        return frozenset()
    known = {*own, *(s.name for s in defs.get_all_schemas()), *(key.rpartition("::")[2] for key in RUNTIME_SCHEMAS)}
    for name in names:
        if not any(name.lower() == op.lower() for op in known):
            raise unknown_name("op type to avoid", name, known)
    wanted = {name.lower() for name in names}
    return frozenset(op for op in known if op.lower() in wanted)


def ops_missing_from(opset: int) -> frozenset[str]:
    return frozenset(s.name for s in defs.get_all_schemas() if not s.domain and not defs.has(s.name, opset))


def legalize(graph: Graph, context: Context, opset: int, *, must_run: bool) -> None:
    """With the model's own opset, this only decomposes what the target finds illegal."""
    from graphlathe.legalize.legalizer import Legalizer  # a command that converts nothing starts faster

    model, source = context.model, graph.opset
    remove_unused_functions(model, context.keep)
    _infer_functions(context)
    refused: dict[Node, str] = {}
    changes, domains = 0, _domains_in(model)
    for outer in (graph, *model.functions.values()):
        legalizer = Legalizer(outer, context, outer.opset, opset, must_run=must_run)
        legalizer.run()
        refused |= legalizer.refused
        changes += legalizer.changes
    if refused:
        raise _refusal(refused, context, source, opset, must_run)
    for domain in domains - _domains_in(model) - {""}:
        for outer in (graph, *model.functions.values()):
            outer.opsets.pop(domain, None)
    if changes or source != opset:
        context.inference.graph(graph)
        context.count(AVOID_OPS if source == opset else CONVERT_OPSET, times=changes if source == opset else 1)
    model.ir_version = max(model.ir_version, _ir_version_for({"": opset}))


def _infer_functions(context: Context) -> None:
    """Another opset may lack a type, so an input of a function gets the one on which all its calls agree."""
    model, calls = context.model, defaultdict(list)
    callers = {function: set[Graph]() for function in model.functions.values()}
    for outer in (model.graph, *callers):
        for node in (node for graph in outer.with_bodies() for node in graph.nodes):
            if callee := model.callee(node):
                calls[callee].append(node)
                callers[callee].add(outer)
    for function in (each for each in TopologicalSorter(callers).static_order() if each in callers):
        for index, value in enumerate(function.inputs):
            if len(given := {call.input(index).dtype for call in calls[function]}) == 1:
                value.dtype = given.pop()
        context.inference.graph(function)


def _domains_in(model: Model) -> set[str]:
    return {node.operator.domain for graph in model.graphs() for node in graph.nodes}


def take_detour(graph: Graph, context: Context) -> None:
    """The way there. The IR version stays, since the model comes back."""
    version = context.model.ir_version
    with blaming_the_detour():
        legalize(graph, context, max(graph.opset, FUSION_OPSET), must_run=False)
    context.model.ir_version = version
    context.count(DETOUR.name)


@contextmanager
def blaming_the_detour() -> Iterator[None]:
    """The job then starts again without it. If that is refused too, the error names the user's own nodes."""
    try:
        yield
    except CannotConvert as refusal:
        raise FaultyRules([DETOUR.name], str(refusal)) from None


def lower_ir_version(model: Model) -> None:
    """A runtime that needs an old opset refuses a new IR version too."""
    values = [value for graph in model.graphs() for value in graph.values()]
    is_sparse = any(value.stored is not None and value.stored is not value.const for value in values)
    has_new_parts = model.source.configuration or model.source.training_info
    if not has_new_parts and all(value.dtype <= dtypes.BFLOAT16 for value in values):
        needs = _IR_OF_FUNCTIONS if model.functions else _IR_OF_SPARSE_WEIGHTS if is_sparse else 0
        model.ir_version = min(model.ir_version, max(needs, _ir_version_for(model.graph.opsets)))


def check_copies(context: Context) -> None:
    """The writer adds an Identity where an output repeats another value."""
    graph = context.model.graph
    for value in (endpoint.value for endpoint in copied_endpoints(graph) if not is_cheap_to_repeat(endpoint.value)):
        schema, name = find_operator("", "Identity", graph.opset).schema, dtypes.NAMES[value.dtype]
        if value.dtype and schema and f"tensor({name})" not in schema.inputs[0].types:
            raise CannotConvert(f"opset {graph.opset} has no {name}, which the copy of {value.name!r} needs")
    if left := sorted(context.target.avoided & count_ops(context.model).keys()):
        raise CannotConvert(f"{' and '.join(left)} cannot be avoided: an output repeats an input or another output")


def _refusal(refused: dict[Node, str], context: Context, source: int, opset: int, must_run: bool) -> CannotConvert:
    groups = defaultdict(list)
    for node, cause in refused.items():
        groups[node.operator.op_type, cause].append(repr(node.label))
    lines = []
    for (op_type, cause), labels in groups.items():
        more = f" and {len(labels) - _MOST_LISTED} more" if len(labels) > _MOST_LISTED else ""
        lines.append(f"{op_type} node{'s' * (len(labels) > 1)} {', '.join(labels[:_MOST_LISTED])}{more}: {cause}")
    if all(node.operator.op_type in context.target.avoided for node in refused):
        return CannotConvert(f"at opset {opset} there is no way to avoid {'; '.join(lines)}")
    nearer = range(opset, source, 1 if source > opset else -1)[1:]
    works = (n for n in nearer if all(_converts(node, context, source, n, must_run) for node in refused))
    nearest = next(works, source)
    return CannotConvert(
        f"opset {opset} is out of reach for {'; '.join(lines)}. The nearest that works is opset={nearest}"
    )


def _converts(node: Node, context: Context, source: int, opset: int, must_run: bool) -> bool:
    """Tries a copy of the node in a graph of its own."""
    from graphlathe.legalize.legalizer import Legalizer

    if node.bodies:
        return find_operator("", node.operator.op_type, opset).since == node.operator.since
    stand_ins = [Value(value.name) if value else ABSENT for value in node.inputs]
    for new, old in zip(stand_ins, node.inputs, strict=True):
        if old:
            new.dtype, new.shape, new.const, new.container = old.dtype, old.shape, old.const, old.container
    copy = Node(node.operator, stand_ins, dict(node.attrs))
    copy.outputs = [Value("", copy) if value else ABSENT for value in node.outputs]
    legalizer = Legalizer(Graph({}, GraphProto(), nodes={copy: None}), context, source, opset, must_run=must_run)
    legalizer.run()
    return not legalizer.refused
