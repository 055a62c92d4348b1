"""Getting a freshly read model ready for the passes, and refusing one that is ill-typed."""

from collections.abc import Callable
from dataclasses import dataclass

from graphlathe.analysis.infer import Inference
from graphlathe.effects.lifting import lift, lower
from graphlathe.effects.ops import StatefulInference, is_stateful
from graphlathe.effects.verify import Effects, check_assigned_types, verify
from graphlathe.errors import InvalidModel, InvalidOption
from graphlathe.ir import Model, dtypes
from graphlathe.ir.declarations import store_type
from graphlathe.ops.signature import Contradiction, check_signature
from graphlathe.options import Options
from graphlathe.transforms import interface
from graphlathe.transforms.contract import Batch
from graphlathe.transforms.cut import cut
from graphlathe.transforms.io_types import new_types
from graphlathe.transforms.renaming import check_new_names


@dataclass
class Prepared:
    model: Model
    inference: Inference
    input_mask: list[bool]
    output_mask: list[bool]
    lost_outputs: list[str]
    effects: Effects | None
    """For a model that is stateful at this point."""
    feedback: dict[str, str]
    """For one that was lowered: each state's input, and the output with its next value."""
    is_stateful_file: bool
    batch: Batch | None
    """The change of a fixed size that is still to be made."""


def prepare(model: Model, options: Options, runtime_accepts: Callable[[], bool], *, lowered: bool = False) -> Prepared:
    """`runtime_accepts` gives a second opinion before a model is refused for its shapes."""
    graph, is_stateful_file, feedback = model.graph, is_stateful(model), {}
    if model.source.training_info and (options.opset not in (None, graph.opset) or _changes_what_is_trained(options)):
        model.source.ClearField("training_info")
    if options.freeze_initializers:
        interface.freeze_initializers(model)
    if options.state:
        lift(model, options.state)
    if is_stateful_file or options.state:
        is_cut = bool(options.inputs or options.outputs)
        if is_cut and options.effects != "lower":
            raise InvalidOption("a stateful model can only be cut with effects=lower")
        feedback = lower(model) if lowered or is_cut else {}
    effects = verify(model) if is_stateful(model) else None
    old_outputs = [endpoint.name for endpoint in graph.outputs]
    late = {name: shape for name, shape in options.input_shapes.items() if name in options.inputs}
    late = {name: shape for name, shape in late.items() if all(value.name != name for value in graph.inputs)}
    early = {name: shape for name, shape in options.input_shapes.items() if name not in late}
    batch = interface.fix_input_shapes(model, early, options.dims, options.trust_dim_names)
    inference = _infer(model, options, runtime_accepts, effects)
    input_mask = [True] * len(graph.inputs)
    if options.inputs or options.outputs:
        input_mask = cut(graph, options.inputs, options.outputs)
        if interface.fix_input_shapes(model, late, {}, options.trust_dim_names) or batch:
            raise InvalidOption(
                "input_shapes: a fixed size cannot change while the model is cut; do one, then the other"
            )
        inference = _infer(model, options, runtime_accepts, effects)
    if batch and (effects or feedback):
        raise InvalidOption("input_shapes: a fixed size of a stateful model cannot change")
    check_new_names(graph, options.rename)
    new_types(graph, options.io_types)
    if interface.keep_names(model, options.keep):
        inference.graph(graph)
    lost = sorted(set(old_outputs) - {endpoint.name for endpoint in graph.outputs})
    output_mask = list(map(bool, options.outputs or old_outputs))
    return Prepared(model, inference, input_mask, output_mask, lost, effects, feedback, is_stateful_file, batch)


def _changes_what_is_trained(options: Options) -> bool:
    """The training graph reads the model's values by name, in their types and shapes, and shares its opset."""
    interface_changes = options.inputs, options.outputs, options.rename, options.io_types, options.input_shapes
    return bool(options.precision or options.state or options.target != "portable" or any(interface_changes))


def _infer(model: Model, options: Options, runtime_accepts: Callable[[], bool], effects: Effects | None) -> Inference:
    inference = (StatefulInference if effects else Inference)(model, options.trust_value_info)
    interface.bind_inputs(model, inference, options.trust_dim_names)
    if effects and isinstance(inference, StatefulInference):
        inference.hide_shapes(effects.written)
    _check_signatures(model)  # first without types: inference relies on arities and attributes
    inference.graph(model.graph)
    if inference.contradictions:
        _check_signatures(model)
    for node, cause in inference.contradictions.items():
        if node in model.graph.nodes and (options.input_shapes or options.dims or not runtime_accepts()):
            raise InvalidModel(f"{node} is ill-typed: {cause}")
    if effects:
        check_assigned_types(effects)
    for endpoint in model.graph.outputs:
        if not endpoint.info.type.WhichOneof("value") and (endpoint.value.dtype or endpoint.value.container):
            store_type(endpoint.info.type, endpoint.value)  # people who write a graph by hand leave these out
        declared, inferred = endpoint.info.type.tensor_type.elem_type, endpoint.value.dtype
        if declared and inferred and declared != inferred:
            raise InvalidModel(
                f"output {endpoint.name!r} is ill-typed: "
                f"it is declared {dtypes.NAMES.get(declared, declared)}, but is {dtypes.NAMES[inferred]}"
            )
    return inference


def _check_signatures(model: Model) -> None:
    for graph in model.graphs():
        for node in graph.nodes:
            try:
                if node.operator.schema:
                    check_signature(node)
            except Contradiction as cause:
                raise InvalidModel(f"{node} is ill-typed: {cause}") from None
