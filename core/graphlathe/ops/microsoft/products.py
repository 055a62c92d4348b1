"""Fused and quantized products."""

from graphlathe.ir import Node, Shape, dtypes
from graphlathe.ops.definition import Guess
from graphlathe.ops.microsoft.schemas import define_contrib
from graphlathe.ops.routes import keeps_the_batch, mixes_the_last_axis
from graphlathe.ops.shapes import broadcast_shapes
from graphlathe.ops.standard.products import gemm, matmul, product_routes, quantized_product_routes
from graphlathe.ops.standard.spatial import conv
from graphlathe.ops.traits import CONVOLUTION, QUANTIZER, TAKES_WEIGHTS

define_contrib("DynamicQuantizeMatMul", QUANTIZER, shape=matmul)
define_contrib("MatMulIntegerToFloat", shape=matmul, routes=quantized_product_routes(1, per_column=[3, 5, 6]))
define_contrib("MatMulInteger16", shape=matmul, routes=product_routes)
define_contrib("DynamicQuantizeLSTM", QUANTIZER)
define_contrib("FusedGemm", TAKES_WEIGHTS, shape=gemm, routes=product_routes)
define_contrib("FusedConv", TAKES_WEIGHTS, CONVOLUTION, shape=conv, routes=keeps_the_batch)


@define_contrib(
    "MatMulNBits MatMulBnb4",
    TAKES_WEIGHTS,
    routes=mixes_the_last_axis,
    equal_dims=lambda node, x, _: [(x[-1], node.attr("K"))],
)
def by_packed_weight(node: Node) -> Guess:
    x = node.inputs[0].shape
    return (*x[:-1], node.attr("N" if node.attr("transB") != 0 else "K")) if x else None


def _arranged(node: Node, side: str, shape: Shape) -> Shape:
    shape = (*shape[1:-1], shape[0], shape[-1]) if node.attr(f"transBatch{side}") else shape
    return (*shape[:-2], shape[-1], shape[-2]) if node.attr(f"trans{side}") else shape


@define_contrib("FusedMatMul TransposeMatMul", TAKES_WEIGHTS, routes=product_routes)
def fused_matmul(node: Node) -> Guess:
    if min(len(value.dims) for value in node.inputs) < 2:
        return None
    a, b = (_arranged(node, side, value.dims) for side, value in zip("AB", node.inputs, strict=True))
    return *(broadcast_shapes([a[:-2], b[:-2]]) or ()), a[-2], b[-1]


@define_contrib("QGemm", dtype=lambda node: node.input(8).dtype if node.input(8) else dtypes.FLOAT)
def quantized_gemm(node: Node) -> Guess:
    a, b = node.inputs[0].dims, node.inputs[3].dims
    return a[bool(node.attr("transA"))] if a else None, b[not node.attr("transB")] if b else None


@define_contrib("CDist")
def distances(node: Node) -> Guess:
    return tuple(value.dims[0] if value.dims else None for value in node.inputs)
