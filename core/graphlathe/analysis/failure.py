"""Which nodes cannot fail, and so may run where they did not before."""

from graphlathe.analysis.op_kinds import BROADCASTING, REDUCTIONS, UNARY
from graphlathe.analysis.parameters import axis_of, reduced_axes, vector
from graphlathe.ir import Node, Shape, dtypes
from graphlathe.ir.dim import at_least, product

_ALWAYS_RUN = frozenset({"Flatten", "Slice", "Transpose", "Unsqueeze"})


def cannot_fail(node: Node) -> bool:
    """Whether the node runs at every size and on any data. Where that is not proven, the answer is no."""
    op, result = node.op, node.output.shape
    shapes = [value.shape for value in node.inputs if value and value.shape is not None]
    if op in ("Shape", "Size") or (op in UNARY and node.inputs[0].dtype in dtypes.NATIVE):
        return True
    if result is None or len(shapes) < sum(map(bool, node.inputs)) or node.inputs[0].dtype == dtypes.STRING:
        return False
    if op in ("Div", "Mod") and node.output.dtype not in dtypes.FLOATS:
        divisor = node.inputs[1].const
        return divisor is not None and bool((divisor.array() > 0).all()) and _broadcast_to(result, shapes)
    if op in BROADCASTING or op == "Clip":
        return _broadcast_to(result, shapes)
    if op == "MatMul":
        a, b = shapes
        return min(len(a), len(b)) >= 2 and a[-1] == b[-2] and _broadcast_to(result[:-2], [a[:-2], b[:-2]])
    if op == "Gemm":
        a, b = shapes[:2]
        return a[not node.attr("transA")] == b[bool(node.attr("transB"))] and _broadcast_to(result, shapes[2:])
    if op == "Concat":
        axis = axis_of(node) or 0
        return all(shape[:axis] + shape[axis + 1 :] == result[:axis] + result[axis + 1 :] for shape in shapes)
    if op == "Gather":
        indices, size = node.inputs[1].const, shapes[0][axis_of(node) or 0]
        return (
            indices is not None
            and indices.size > 0
            and at_least(size, int(max(indices.array().max() + 1, -indices.array().min())))
        )
    if op in REDUCTIONS or op in ("LayerNormalization", "LogSoftmax", "Softmax"):
        axes = reduced_axes(node) if op in REDUCTIONS else range(axis_of(node) or 0, len(result))
        fits = op != "LayerNormalization" or all(
            shape == result[len(result) - len(axes or ()) :] for shape in shapes[1:]
        )
        return axes is not None and fits and all(at_least(shapes[0][axis], 1) for axis in axes)
    if not all(value.const for value in node.inputs[1:] if value):
        return False
    if op == "Reshape":
        rest = [dim for dim, entry in zip(result, vector(node.inputs[1]) or (), strict=True) if entry != -1]
        return product(result) == product(shapes[0]) and (len(rest) == len(result) or at_least(product(rest), 1))
    if op in ("Split", "Squeeze"):
        return product(shapes[0]) == sum(product(value.shape or ()) for value in node.outputs) and _is_static(node)
    return op in _ALWAYS_RUN


def _is_static(node: Node) -> bool:
    axes = [axis_of(node) or 0] if node.op == "Split" else node.ints("axes") or ()
    return all(isinstance((node.inputs[0].shape or ())[axis], int) for axis in axes)


def _broadcast_to(result: Shape, shapes: list[Shape]) -> bool:
    return all(dim in (1, wanted) for shape in shapes for dim, wanted in zip(shape[::-1], result[::-1], strict=False))
