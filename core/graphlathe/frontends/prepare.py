"""Getting a freshly read model ready for the phases, and refusing one that is ill-typed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from graphlathe.analysis.infer import Inference
from graphlathe.effects.lifting import lift, lower
from graphlathe.effects.ops import StatefulInference, is_stateful
from graphlathe.effects.verify import Effects, check_assigned_types, verify
from graphlathe.errors import InvalidModel, InvalidOption
from graphlathe.frontends.cut import cut
from graphlathe.ir import Model, dtypes
from graphlathe.ir.clone import clone_model
from graphlathe.ir.declarations import store_type
from graphlathe.ops.signature import Contradiction, check_signature
from graphlathe.options import Options
from graphlathe.passes import interface
from graphlathe.transforms.transform import AnyTransform, Source, transforms_for


@dataclass(frozen=True)
class Prepared:
    model: Model
    inference: Inference
    transforms: list[AnyTransform]
    """Those that the options ask for, each of which has seen the model."""
    source: Source
    input_mask: list[bool] | None
    """For a cut: which of the requested inputs it has."""
    lost_outputs: list[str]
    effects: Effects | None
    """For a model that is stateful at this point."""
    feedback: dict[str, str]
    """For one that was lowered: each state's input, and the output with its next value."""
    is_stateful_file: bool

    def copy(self) -> "Prepared":
        model = clone_model(self.model)
        effects = verify(model) if is_stateful(model) else None
        inference = _inference(model, effects, self.inference.trust_value_info, self.source.trusts_dim_names)
        inference.graph(model.graph)
        return replace(self, model=model, inference=inference, effects=effects)


def prepare(model: Model, options: Options, runtime_accepts: Callable[[], bool], *, lowered: bool = False) -> Prepared:
    """`runtime_accepts` gives a second opinion before a model is refused for its shapes."""
    graph, is_stateful_file = model.graph, is_stateful(model)
    is_cut = bool(options.inputs or options.outputs)
    source = Source(options.trust_dim_names, is_cut, is_stateful_file or bool(options.state))
    transforms = transforms_for(options, source)
    if model.source.training_info and not _keeps_what_is_trained(options, transforms, graph.opset):
        model.source.ClearField("training_info")
    if options.freeze_initializers:
        interface.freeze_initializers(model)
    if options.state:
        lift(model, options.state)
    if source.is_stateful and is_cut and options.effects != "lower":
        raise InvalidOption("a stateful model can only be cut with effects=lower")
    feedback = lower(model) if source.is_stateful and (lowered or is_cut) else {}
    effects = verify(model) if is_stateful(model) else None
    old_outputs, input_mask = {endpoint.name for endpoint in graph.outputs}, None

    def infer(*, is_final: bool) -> Inference:
        for transform in transforms:
            transform.declare(model, is_final=is_final)
        return _infer(model, options, runtime_accepts, effects)

    if is_cut:
        infer(is_final=False)
        input_mask = cut(graph, options.inputs, options.outputs)
    inference = infer(is_final=True)
    states = {*feedback, *feedback.values(), *(value.name for value in (effects.written if effects else ()))}
    for transform in transforms:
        transform.study(model, states)
    # Lowering changes the interface, and the options name the one that the result will have.
    for transform in transforms if not source.is_stateful or (effects is None) == (options.effects == "lower") else ():
        transform.check(model)
    if interface.keep_names(model, options.keep):
        inference.graph(graph)
    lost = sorted(old_outputs - {endpoint.name for endpoint in graph.outputs})
    return Prepared(model, inference, transforms, source, input_mask, lost, effects, feedback, is_stateful_file)


def _keeps_what_is_trained(options: Options, transforms: list[AnyTransform], opset: int) -> bool:
    """The training graph reads the model's values by name, in their types and shapes, and shares its opset."""
    changes = options.inputs or options.outputs or options.precision or options.state or options.target != "portable"
    return not changes and options.opset in (None, opset) and all(each.keeps_training_info for each in transforms)


def _inference(model: Model, effects: Effects | None, trusts_value_info: bool, trusts_dim_names: bool) -> Inference:
    inference = (StatefulInference if effects else Inference)(model, trusts_value_info)
    interface.bind_inputs(model, inference, trusts_dim_names)
    if effects and isinstance(inference, StatefulInference):
        inference.hide_shapes(effects.written)
    return inference


def _infer(model: Model, options: Options, runtime_accepts: Callable[[], bool], effects: Effects | None) -> Inference:
    inference = _inference(model, effects, options.trust_value_info, options.trust_dim_names)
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
