"""Writing inferred shapes into the model, where viewers and runtimes look for them."""

from onnx import ValueInfoProto

from graphlathe.ir import Graph, Model, Value
from graphlathe.ir.declarations import contradicts, declared_shape, dim_name, store_type
from graphlathe.ir.dim import Poly
from graphlathe.rules.shapes import rule

DECLARE_SHAPES = rule.step("declare_shapes", "Inferred types and shapes replace the declared ones", "pass")
SPELL_APART = rule.step(
    "spell_residual_dims_apart",
    "One operand of a residual Add before a LayerNormalization gets its dim names in parentheses, unless the original "
    "declared them: onnxruntime would fuse the two into an op that is slower on CPUs",
    "pass",
)


def declare_shapes(model: Model, enabled: frozenset[str]) -> None:
    for graph in model.graphs():
        apart = _residual_operands(graph) if SPELL_APART in enabled else set()
        if graph is not model.graph:
            _correct_stale_ends(graph)
        for value in graph.values():
            if _is_inferred(value) and (value.producer or (value.declared and value.const)):
                info = ValueInfoProto()
                if value.declared:
                    info.CopyFrom(value.declared)
                store_type(info.type, value, _in_parentheses if value in apart else dim_name)
                value.declared = info


def _correct_stale_ends(body: Graph) -> None:
    """A wrong size that a body declares does no harm until the runtime knows better. A branch keeps only what is
    proven. A loop keeps all that may be true, since it shapes the results after zero trips."""
    ends = [(value.declared, value) for value in body.inputs] + [(end.info, end.value) for end in body.outputs]
    for info, value in ends:
        declared = declared_shape(info.type) if info else None
        is_wrong = declared is not None and value.shape is not None and contradicts(declared, value.shape)
        if info and _is_inferred(value) and (is_wrong or not body.inputs):
            store_type(info.type, value)


def undeclare_shapes(model: Model) -> None:
    """For a file that they would make too large. Runtimes can infer them again."""
    for value in (value for graph in model.graphs() for value in graph.values()):
        if value.producer and _is_inferred(value) and value.declared:
            has_notes = value.declared.doc_string or value.declared.metadata_props
            value.declared = value.declared if has_notes else None


def _is_inferred(value: Value) -> bool:
    return bool(value.dtype) and value.shape is not None


def _in_parentheses(dim: Poly) -> str:
    return f"({name})" if (name := dim_name(dim)) else ""


def _residual_operands(graph: Graph) -> set[Value]:
    operands = set()
    for node in graph.nodes:
        if node.op in ("LayerNormalization", "ReduceMean") and (add := node.inputs[0].made_by("Add")):
            branch = max(add.inputs, key=lambda value: value.producer.position if value.producer else -1)
            names = (
                [dim for dim in declared_shape(branch.declared.type) or () if isinstance(dim, str)]
                if branch.declared
                else []
            )
            is_residual = branch.rank == 3 and add.inputs[0].shape == add.inputs[1].shape
            if is_residual and all(name.startswith("(") for name in names):
                operands.add(branch)
    return operands
