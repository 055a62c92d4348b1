"""Getting a freshly read model ready for the passes, and refusing one that is ill-typed."""

from collections.abc import Callable

from graphlathe.analysis.infer import Inference
from graphlathe.analysis.signature import Contradiction, check_signature
from graphlathe.errors import InvalidModel
from graphlathe.ir import Model, dtypes
from graphlathe.options import Options
from graphlathe.passes import interface


def prepare(model: Model, options: Options, runtime_accepts: Callable[[], bool]) -> Inference:
    """`runtime_accepts` gives a second opinion before a model is refused for its shapes."""
    if options.freeze_initializers:
        interface.freeze_initializers(model)
    interface.keep_names(model, options.keep)
    interface.fix_input_shapes(model, options)
    inference = Inference(model, options.trust_value_info)
    interface.bind_inputs(model, inference, options.trust_dim_names)
    _check_signatures(model)  # first without types: inference relies on arities and attributes
    inference.graph(model.graph)
    if inference.contradictions:
        _check_signatures(model)
    for node, cause in inference.contradictions.items():
        if node in model.graph.nodes and (options.input_shapes or options.dims or not runtime_accepts()):
            raise InvalidModel(f"{node} is ill-typed: {cause}")
    for endpoint in model.graph.outputs:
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
