"""Finding out by inference whether a model works at some sizes."""

from collections.abc import Mapping, Sequence

from graphlathe.analysis.fallback import Typed, infer_with_onnx
from graphlathe.analysis.infer import Inference
from graphlathe.ir import Model, Node
from graphlathe.ir.clone import clone_model
from graphlathe.ops.traits import CONVOLUTION
from graphlathe.passes.interface import bind_inputs


class PoolingInference(Inference):
    """It takes onnx's word for pools that round up, on which runtimes disagree. What rests on that is validated."""

    def _types(self, node: Node) -> Sequence[Typed]:
        return infer_with_onnx(node) if node.attrs.get("ceil_mode") and node.operator.schema else super()._types(node)


def inferred_at(model: Model, sizes: Mapping[str, int]) -> Inference:
    """A copy of the model, in which these named dims have these sizes."""
    inference = Inference(copy := clone_model(model))
    inference.named_dims |= sizes
    bind_inputs(copy, inference, trust_dim_names=True)
    inference.graph(copy.graph)
    return inference


def first_failure(model: Model, sizes: Mapping[str, int]) -> tuple[Node, str] | None:
    """The first node that would fail, and why. One in a body does not count, since it may never run."""
    inference = inferred_at(model, sizes)
    for node in inference.model.graph.nodes:
        if node in inference.contradictions:
            return node, inference.contradictions[node]
        if node.op in CONVOLUTION and node.inferred:
            [(_, shape, _)] = node.inferred.types
            if any(isinstance(dim, int) and dim < 1 for dim in (shape or ())[2:]):
                return node, f"its input of shape {list(node.inputs[0].dims)} is smaller than its kernel"
    return None
