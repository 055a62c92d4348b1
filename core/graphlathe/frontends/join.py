"""Two models as one, which runs the first and then the second."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from onnx import ValueInfoProto

from graphlathe.errors import CannotConvert, InvalidModel, InvalidOption, unknown_name
from graphlathe.formats.naming import Namer, settle_names
from graphlathe.frontends.original import Original
from graphlathe.frontends.prepare import Prepared
from graphlathe.ir import Endpoint, Graph, Model, Scratch, Value, dtypes, find_operator
from graphlathe.ir.declarations import contradicts, declared_dim, declared_shape
from graphlathe.legalize.driver import legalize
from graphlathe.options import JoinOptions, Options
from graphlathe.passes.interface import declared_dims
from graphlathe.passes.manager import PassManager
from graphlathe.passes.optimizer import fold_shapes
from graphlathe.report import ModelSummary
from graphlathe.task import Task
from graphlathe.validation.chain import Chain, Link
from graphlathe.validation.runnable import Runnable
from graphlathe.wording import Plain, listing, once


class Joined(Original):
    """It is read as one model, but runs as the two that the user sent."""

    def __init__(self, task: Task, options: JoinOptions, scratch: Scratch) -> None:
        if task.other is None or not task.other.exists():
            raise InvalidModel("the part 'other' is missing or empty; a join takes two models")
        self._originals = [Original(replace(task, source=path), scratch) for path in (task.source, task.other)]
        prepared = [original.prepared(Options()) for original in self._originals]
        if any(each.is_stateful_file for each in prepared):
            raise CannotConvert("a stateful model cannot be joined; optimize it with effects=lower first")
        first, second = (each.model for each in prepared)
        named = [{value.name: value for value in model.graph.values()} for model in (first, second)]
        seam = _connections(first.graph, second.graph, options.connect)
        narrower = [value.name for value, end in seam.items() if _is_narrower(value, end.value)]
        _share_opsets(self._originals, prepared)
        ends = [[(end.name, end, end.value) for end in model.graph.outputs] for model in (first, second)]
        fed, hints = _append(first, second, seam)
        present = set(first.graph.values())
        own_inputs = {own: own for own, value in named[0].items() if value in first.graph.inputs}
        self._links = [
            (
                inputs,
                {value.name: own for own, value in values.items() if value.producer and value in present}
                | {end.name if end.inputs else value.name: own for own, end, value in outputs},
            )
            for inputs, values, outputs in zip((own_inputs, fed), named, ends, strict=True)
        ]
        """For each original, the names of its inputs and values in the joined model."""
        super().__init__(replace(task, source=self._originals[0].written(first)), scratch)
        self.task, self.hints, self.home = task, hints, self._originals[0].home
        self.hints += once(
            narrower, "the second model fixes dims of {} that the first leaves dynamic; keep to those sizes"
        )
        self.summary = _together([original.summary for original in self._originals])
        self.has_checksums = any(original.has_checksums for original in self._originals)
        self.has_training_info = any(original.has_training_info for original in self._originals)
        self.notes = ["the reference is the two originals, run one after the other"]

    def runnable(self) -> Runnable:
        links = [Link(each.runnable(), *names) for each, names in zip(self._originals, self._links, strict=True)]
        return Chain(self._scan(), links)


def _together(summaries: Sequence[ModelSummary]) -> ModelSummary:
    ops = sum((Counter(summary.op_types) for summary in summaries), Counter[str]())
    return ModelSummary(
        ops=ops.total(),
        bytes=sum(summary.bytes for summary in summaries),
        parameters=sum(summary.parameters for summary in summaries),
        op_types=dict(ops.most_common()),
    )


def _connections(first: Graph, second: Graph, connect: Mapping[str, Sequence[str]]) -> dict[Value, Endpoint]:
    """For each input of the second model that the first one feeds, the output that it gets."""
    outputs, inputs = {end.name: end for end in first.outputs}, {value.name: value for value in second.inputs}
    sources: dict[str, str] = {}
    for output, name in ((output, name) for output, names in connect.items() for name in names):
        if output not in outputs:
            raise unknown_name("output of the first model", output, outputs)
        if name not in inputs:
            raise unknown_name("input of the second model", name, inputs)
        if sources.setdefault(name, output) != output:
            raise InvalidOption(f"connect: the input {name!r} cannot take both {sources[name]!r} and {output!r}")
    sources = {name: name for name in inputs if name in outputs} | sources
    if not sources:
        needed = [name for name, value in inputs.items() if value.stored is None]
        raise InvalidOption(
            f"nothing connects: the first model puts out {listing(outputs)}, and the second takes "
            f"{listing(needed) or 'nothing'}; say which goes where with connect=OUTPUT=INPUT"
        )
    for name, output in sources.items():
        if misfit := _misfit(outputs[output].value, inputs[name], outputs[output].info):
            raise CannotConvert(f"the output {output!r} cannot feed the input {name!r}: {misfit}")
    return {inputs[name]: outputs[output] for name, output in sources.items()}


def _misfit(given: Value, taken: Value, info: ValueInfoProto | None = None) -> str | None:
    """`info` says what inference may not know of the given value."""
    assert taken.declared is not None
    dtype = given.dtype or (info.type.tensor_type.elem_type if info else 0)
    if (given.container is None) != (taken.container is None) and (dtype or given.container):
        return "only one of them is a tensor"
    if dtype and taken.dtype and dtype != taken.dtype:
        return f"it is {dtypes.NAMES[dtype]}, not {dtypes.NAMES[taken.dtype]}; change one model first, with io_types"
    wanted = declared_shape(taken.declared.type)
    if wanted is not None and given.shape is not None and contradicts(wanted, given.shape):
        return f"its shape is {list(given.shape)}, not {wanted}; change one model first, with input_shapes"
    return None


def _is_narrower(taken: Value, given: Value) -> bool:
    pairs = zip(taken.dims, given.dims, strict=False)
    return any(isinstance(size, int) and not isinstance(dim, int) for size, dim in pairs)


def _share_opsets(originals: Sequence[Original], prepared: Sequence[Prepared]) -> None:
    """Each domain goes to the newer of its two versions."""
    models = [each.model for each in prepared]
    newest = {
        domain: max(other.graph.opsets.get(domain, 0) for other in models)
        for model in models
        for domain in model.graph.opsets
    }
    for original, each in zip(originals, prepared, strict=True):
        graph = each.model.graph
        if 0 < graph.opset < newest[""]:
            context = original.context_for(each.inference)
            fold_shapes(PassManager(context, lambda name: None))
            try:
                legalize(graph, context, newest[""], must_run=False)
            except CannotConvert as refusal:
                raise CannotConvert(f"both models must have one opset, but {refusal}") from None
        for inner in each.model.graphs():
            for node in inner.nodes:
                domain, op_type, overload = node.operator.function_id
                old, new = inner.opsets.get(domain), newest.get(domain)
                if domain and new and old != new and not each.model.callee(node):
                    schema = find_operator(domain, op_type, new, overload).schema
                    if schema is None or schema.since_version != node.operator.since:
                        raise CannotConvert(f"{node} needs version {old} of {domain!r}, and the other model has {new}")
    for graph in (graph for model in models for graph in model.graphs()):
        graph.opsets |= newest


def _append(first: Model, second: Model, taps: Mapping[Value, Endpoint]) -> tuple[dict[str, str], list[str]]:
    """Moves the second model into the first. Returns the new names of what its inputs get, and hints."""
    graph, other = first.graph, second.graph
    seam, consumed = {value: end.value for value, end in taps.items()}, {end.name for end in taps.values()}
    own_inputs = {value.name: value for value in graph.inputs if value.stored is None}
    shared = {
        value: twin
        for value in other.inputs
        if value not in seam and value.stored is None and (twin := own_inputs.get(value.name))
        if not _misfit(twin, value)
    }
    _tell_dims_apart(graph, other, {**seam, **shared})
    _move_functions(first, second)
    for endpoint in graph.outputs:
        if endpoint.name in consumed:
            endpoint.set_inputs(())
    graph.outputs = [endpoint for endpoint in graph.outputs if endpoint.inputs]
    fed = {value.name: seam.get(value) or shared.get(value) or value for value in other.inputs}
    for value, source in (*seam.items(), *shared.items()):
        value.replace_with(source)
        other.initializers.pop(value, None)
    start = max((node.position for node in graph.nodes), default=0) + 1
    for position, node in enumerate(other.nodes, start):
        node.position = position
    inputs = [value for value in other.inputs if value not in seam and value not in shared]
    taken = {*(value.name for value in graph.inputs), *(endpoint.name for endpoint in graph.outputs)}
    graph.inputs += inputs
    graph.initializers |= other.initializers
    graph.nodes |= other.nodes
    graph.outputs += other.outputs
    namer, renamed = Namer(first), dict[str, str]()
    ends: list[Value | Endpoint] = [*inputs, *other.outputs]
    for end in ends:
        is_passed_through = isinstance(end, Endpoint) and end.value in graph.inputs and end.value.name == end.name
        if end.name in taken and not is_passed_through:
            end.name = renamed.setdefault(end.name, namer.claim(end.name, taken))
    for endpoint in other.outputs:
        endpoint.info.name = endpoint.name
    settle_names(first)
    first.ir_version = max(first.ir_version, second.ir_version)
    first.source.ClearField("training_info")
    keys = {entry.key for entry in first.source.metadata_props}
    first.source.metadata_props.extend(entry for entry in second.source.metadata_props if entry.key not in keys)
    hints = once((value.name for value in shared), "both models get the input {}", "both models get the inputs {}")
    news = (Plain(f"{old!r} is now {new!r}") for old, new in renamed.items())
    hints += once(news, "the first model has some names of the second, so the second's {}")
    return {own: value.name for own, value in fed.items()}, hints


def _tell_dims_apart(first: Graph, second: Graph, fed: Mapping[Value, Value]) -> None:
    """Dims of one name are taken to be equal, so the second model's names go only where that is true."""
    taken = {dim.dim_param for value in first.inputs for dim in declared_dims(value)}
    meant: dict[str, str] = {}
    for value, source in fed.items():
        for dim, size in zip(declared_dims(value), source.dims, strict=False):
            if isinstance(name := declared_dim(dim), str) and not isinstance(size, int) and str(size) in taken:
                meant.setdefault(name, str(size))
    infos = [
        *(value.declared for graph in second.with_bodies() for value in graph.values()),
        *(endpoint.info for graph in second.with_bodies() for endpoint in graph.outputs),
    ]
    dims = [
        dim for info in {id(info): info for info in infos if info}.values() for dim in info.type.tensor_type.shape.dim
    ]
    inner = (value.declared for value in first.values() if value.declared)
    taken |= {
        dim.dim_param
        for info in (*inner, *(end.info for end in first.outputs))
        for dim in info.type.tensor_type.shape.dim
    }
    used = taken | {dim.dim_param for dim in dims}
    for dim in dims:
        if isinstance(name := declared_dim(dim), str) and (name in meant or name in taken):
            dim.dim_param = meant.setdefault(name, _unused(name, used))


def _unused(name: str, used: Collection[str]) -> str:
    return next(new for number in itertools.count(1) if (new := f"{name}_{number}") not in used)


def _move_functions(first: Model, second: Model) -> None:
    used = {name for model in (first, second) for _, name, _ in model.functions}
    renamed = {}
    for key in (key for key in second.functions if key in first.functions):
        renamed[key] = _unused(key[1], used)
        used.add(renamed[key])
    for graph in second.graphs():
        for node in graph.nodes:
            if second.callee(node) and (name := renamed.get(node.operator.function_id)):
                domain, _, overload = node.operator.function_id
                node.operator = find_operator(domain, name, graph.opsets.get(domain), overload)
    for (domain, name, overload), function in second.functions.items():
        function.source.name = renamed.get((domain, name, overload), name)
        first.functions[domain, function.source.name, overload] = function
