"""Writing inferred shapes into the model, where viewers and runtimes look for them."""

from collections.abc import Callable

from onnx import ValueInfoProto

from graphlathe.ir import Graph, Model, Value
from graphlathe.ir.declarations import contradicts, declared_shape, dim_name, store_type
from graphlathe.ir.dim import Poly
from graphlathe.ops.parameters import splits_unlike_the_specification
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.entry import Entry

DECLARE_SHAPES = Entry("declare_shapes", "shapes", "Inferred types and shapes replace the declared ones")


SPELL_APART = Entry(
    "spell_residual_dims_apart",
    "shapes",
    "One operand of a residual Add before a LayerNormalization gets its dim names in parentheses, unless the original "
    "declared them: onnxruntime would fuse the two into an op that is slower on CPUs",
    default=False,
)
NAME_DIMS = Entry(
    "name_inner_dims",
    "shapes",
    "The declared shapes of inner values name their dynamic dims. tract cannot match those names with sizes",
    default=False,
)


def declare_shapes(context: Context) -> None:
    model = context.model
    if any(splits_unlike_the_specification(node) for graph in model.graphs() for node in graph.nodes):
        return  # given shapes to go by, onnx would infer a wrong rank after that node
    name_of = dim_name if context.allows(NAME_DIMS) else _nameless
    for graph in model.graphs():
        apart = context.target.to_declare_apart(graph) if context.allows(SPELL_APART) else set()
        if graph is not model.graph:
            _correct_stale_ends(graph, name_of)
        for value in graph.values():
            if _is_inferred(value) and (value.producer or (value.declared and value.const)):
                info = ValueInfoProto()
                if value.declared:
                    info.CopyFrom(value.declared)
                store_type(info.type, value, _in_parentheses if value in apart else name_of)
                value.declared = info


def _correct_stale_ends(body: Graph, name_of: Callable[[Poly], str]) -> None:
    """A wrong size that a body declares does no harm until the runtime knows better. A branch keeps only what is
    proven. A loop keeps all that may be true, since it shapes the results after zero trips."""
    ends = [(value.declared, value) for value in body.inputs] + [(end.info, end.value) for end in body.outputs]
    for info, value in ends:
        declared = declared_shape(info.type) if info else None
        is_wrong = declared is not None and value.shape is not None and contradicts(declared, value.shape)
        if info and _is_inferred(value) and (is_wrong or not body.inputs):
            store_type(info.type, value, name_of)


def undeclare_shapes(model: Model) -> None:
    """For a file that they would make too large. Runtimes can infer them again."""
    for value in (value for graph in model.graphs() for value in graph.values()):
        if value.producer and _is_inferred(value) and value.declared:
            has_notes = value.declared.doc_string or value.declared.metadata_props
            value.declared = value.declared if has_notes else None


def _is_inferred(value: Value) -> bool:
    return bool(value.dtype) and value.shape is not None


def _nameless(_: Poly) -> str:
    return ""


def _in_parentheses(dim: Poly) -> str:
    return f"({name})" if (name := dim_name(dim)) else ""
