"""Following a scale and a shift through the graph, to the weights that can take them."""

from collections.abc import Callable

import numpy as np

from graphlathe.analysis.sensitivity import forbids_rounding
from graphlathe.ir import Array, Node, Shape, Value, dtypes
from graphlathe.ir.dim import product
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.views import inverse
from graphlathe.matching.weights import (
    AFFINE_OPS,
    NO_PLAIN_BIAS,
    Affine,
    as_affine,
    is_modest,
    is_plain_bias,
    may_rewrite,
    narrowed,
    scaled,
    wide,
)
from graphlathe.ops.parameters import axis_of, perm_of
from graphlathe.ops.traits import NORMALIZATION, VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, require

REARRANGEMENTS = (*VIEW, "Transpose")
_FURTHEST = 12


def through_view(view: Node, affine: Affine, *, forward: bool) -> Affine | None:
    """The same scale and shift, as they apply on the other side of a Reshape or Transpose."""
    x = view.output if forward else view.inputs[0]
    arrays: list[Array] = []
    for array in (affine.scale, affine.shift):
        if array.size == 1:
            arrays.append(array.reshape(()))
        elif affine.x.shape is None or x.shape is None:
            return None
        else:
            array = array.reshape((1,) * (len(affine.x.shape) - array.ndim) + array.shape)
            if view.op == "Transpose" and (perm := perm_of(view)):
                arrays.append(array.transpose(perm if forward else inverse(perm)))
            elif (moved := _reshaped(array, affine.x.shape, x.shape)) is not None:
                arrays.append(moved)
            else:
                return None
    return Affine(x, *arrays)


def _reshaped(array: Array, before: Shape, after: Shape) -> Array | None:
    varying = [axis for axis, size in enumerate(array.shape) if size > 1]
    for start in range(varying[0], -1, -1):
        for end in range(varying[-1] + 1, len(before) + 1):
            starts = [axis for axis in range(len(after)) if product(after[:axis]) == product(before[:start])]
            ends = [axis for axis in range(len(after) + 1) if product(after[axis:]) == product(before[end:])]
            if starts and ends:
                old, new = before[start:end], after[starts[-1] : ends[0]]
                sizes = [[dim for dim in side if isinstance(dim, int)] for side in (old, new)]
                if sizes != [list(old), list(new)] or product(old) != product(new) or np.prod(sizes[0]) > 1 << 20:
                    return None
                block = np.broadcast_to(array.reshape(array.shape[start:end]), sizes[0]).reshape(sizes[1])
                return _squeezed(block).reshape(_squeezed(block).shape + (1,) * (len(after) - ends[0]))
    return None


def _squeezed(array: Array) -> Array:
    """The array with size 1 on each axis along which it does not vary."""
    for axis in range(array.ndim):
        if ((first := array.take([0], axis)) == array).all():
            array = first
    return array


def absorb(affine: Affine, build: Builder, steps: int = _FURTHEST) -> Value:
    """x·scale + shift without a new node, by changing weights upstream of x. Nothing is built on a `Mismatch`."""
    x, node = affine.x, affine.x.producer
    if not (affine.scales or affine.shifts):
        return x
    if node is None or steps == 0 or node.op not in _ABSORBERS:
        raise Mismatch("no weights come before it")
    require(sum(x.users.values()) == 1, "what it scales or shifts has other readers")
    require(not forbids_rounding(x), "what it scales or shifts also reaches a quantizer or a step")  # through a Split
    return require(_ABSORBERS[node.op](node, affine, build, steps - 1), "the op before it cannot take it")


def absorbed(affine: Affine, build: Builder, steps: int = _FURTHEST) -> Value | None:
    """Like `absorb`, for a caller that has another way."""
    try:
        return absorb(affine, build, steps)
    except Mismatch:
        return None


def _new_weights(
    build: Builder,
    node: Node,
    affine: Affine,
    scale: Array,
    shift: Array,
    spread: Callable[[Array], tuple[Array, Array]],
) -> tuple[Value, Value]:
    """The node's second and third input, its weight and bias, once they have taken a scale and a shift."""
    weight, bias = node.inputs[1], node.input(2)
    require(is_plain_bias(bias), NO_PLAIN_BIAS)
    carried = (wide(bias) if bias else np.zeros(())) * scale
    if not (is_modest(carried, affine.x.dtype) or is_modest(shift, affine.x.dtype)):
        raise Mismatch("the bias and the shift are large, and may be there to cancel")
    new_bias = narrowed(carried + shift, affine.x.dtype)
    if new_bias is None or (bias and bias.const and new_bias.size > max(bias.const.size, scale.size, shift.size)):
        raise Mismatch("the new bias would be larger, or not finite")
    if affine.scales:
        if not (weight.const and (weight.rank == 1 or may_rewrite(build, weight, [node]))):
            raise Mismatch("the weight is computed, or has other readers")
        new_weight = scaled(*spread(weight.const.array()), weight.dtype)
        if new_weight is None or new_weight.size != weight.const.size:
            raise Mismatch("the new weight would be larger, overflow or flush to zero")
        weight = build.const(new_weight.reshape(weight.const.shape))
    return weight, build.const(new_bias) if bias or affine.shifts else ABSENT


def _vectors(affine: Affine, axis: int) -> tuple[Array, Array] | None:
    """Scale and shift with one entry for each place along an axis, if they vary along no other."""
    vectors, shape = affine.along(axis), affine.x.shape
    if vectors is None or not shape or not isinstance(size := shape[axis], int):
        return None
    return np.broadcast_to(vectors[0], size), np.broadcast_to(vectors[1], size)


def _into_conv(node: Node, affine: Affine, build: Builder, _: int) -> Value | None:
    if (vectors := _vectors(affine, 1)) is None:
        raise Mismatch("it varies along another axis than the channels")

    def spread(weight: Array) -> tuple[Array, Array]:
        if node.op == "Conv":
            return weight.reshape(len(weight), -1), vectors[0].reshape(-1, 1)
        groups = node.attr("group")  # ConvTranspose keeps output channels on axis 1, group by group
        return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1), vectors[0].reshape(groups, 1, -1, 1)

    weights = _new_weights(build, node, affine, *vectors, spread)
    return build.like(node, node.inputs[0], *weights)


def _into_gemm(node: Node, affine: Affine, build: Builder, _: int) -> Value | None:
    bias = node.input(2)
    if not node.inputs[1].const and affine.scale.size == 1 and not affine.shifts:
        factors = narrowed(affine.scale.item() * np.array([node.attr("alpha"), node.attr("beta")]), dtypes.FLOAT)
        if factors is None or affine.x.dtype == dtypes.DOUBLE:  # these attributes are floats
            return None
        return build.like(node, alpha=factors.item(0), beta=factors.item(1) if bias else None)
    vectors = _vectors(affine, -1)
    if vectors is None or (bias and node.attr("beta") != 1):
        raise Mismatch("it varies from row to row, or the Gemm scales its bias")
    scale = vectors[0][:, None] if node.attr("transB") else vectors[0]
    weights = _new_weights(build, node, affine, *vectors, lambda weight: (weight, scale))
    return build.like(node, node.inputs[0], *weights, beta=None)


def _into_normalization(node: Node, affine: Affine, build: Builder, _: int) -> Value | None:
    is_by_layer = node.op in ("LayerNormalization", "RMSNormalization")
    vectors = _vectors(affine, -1 if is_by_layer else 1)
    if vectors is None or any(node.outputs[1:]) or node.attr("training_mode") or node.inputs[1].dtype != affine.x.dtype:
        return None
    if node.inputs[1].shape != vectors[0].shape or (node.op == "RMSNormalization" and affine.shifts):
        return None
    weights = _new_weights(build, node, affine, *vectors, lambda weight: (weight, vectors[0]))
    return build.like(node, node.inputs[0], *weights)


def _into_matmul(node: Node, affine: Affine, build: Builder, steps: int) -> Value | None:
    a, b = node.inputs
    if affine.shifts:
        return None
    if b.const and len(b.const.shape) >= 2 and (a.rank or 0) >= 1 and (vectors := _vectors(affine, -1)):
        weight = scaled(b.const.array(), vectors[0], b.dtype) if may_rewrite(build, b, [node]) else None
        return None if weight is None else build.like(node, a, weight)
    # A larger factor could overflow on the way, and a tiny one underflow.
    if affine.scale.size == 1 and 2**-10 <= abs(affine.scale.item()) <= 1:
        for index, operand in enumerate(node.inputs):
            if new := absorbed(Affine(operand, affine.scale.reshape(()), np.zeros(())), build, steps):
                return build.like(node, *((new, b), (a, new))[index])
    return None


def _across_view(node: Node, affine: Affine, build: Builder, steps: int) -> Value | None:
    earlier = through_view(node, affine, forward=False)
    new = earlier and absorb(earlier, build, steps)
    return new and build.like(node, new)


def _across_rectifier(node: Node, affine: Affine, build: Builder, steps: int) -> Value | None:
    if affine.shifts or not (affine.scale > 0).all() or affine.x.dtype == dtypes.FLOAT16:
        raise Mismatch("only a positive scale passes a rectifier, and not in float16")
    return build.like(node, absorb(affine._replace(x=node.inputs[0]), build, steps))


def _across_split(node: Node, affine: Affine, build: Builder, steps: int) -> Value | None:
    axis, rank = axis_of(node), affine.x.rank
    sizes = [value.shape[axis] if value.shape and axis is not None else None for value in node.outputs]
    if affine.shifts or axis is None or rank is None or not (vectors := _vectors(affine, axis)):
        return None
    parts = [
        vectors[0] if v is affine.x else np.ones(n)
        for v, n in zip(node.outputs, sizes, strict=True)
        if isinstance(n, int)
    ]
    if len(parts) != len(sizes):
        return None
    scale = np.concatenate(parts).reshape(-1, *[1] * (rank - axis - 1))
    new = absorb(Affine(node.inputs[0], scale, np.zeros(())), build, steps)
    results = dict(zip(node.outputs, build.remake(node, new), strict=True))
    own = results.pop(affine.x)
    build.also_replaced |= results
    return own


def _across_affine(node: Node, affine: Affine, build: Builder, steps: int) -> Value | None:
    if node.op == "BatchNormalization":
        return _into_normalization(node, affine, build, steps)
    inner = as_affine(node)
    both = inner and inner.then(affine)
    if inner is None or both is None:
        raise Mismatch("it cannot join the step before it without larger constants or lost digits")
    if whole := absorbed(both, build, steps):
        return whole
    scale, shift = narrowed(both.scale, affine.x.dtype), narrowed(both.shift, affine.x.dtype)
    if scale is None or shift is None:
        raise Mismatch("the joined constants would overflow or flush to zero")
    if not both.shifts:
        return build.op("Mul", inner.x, scale)
    return build.op("Add", absorb(both._replace(shift=np.zeros(())), build, steps), shift)


_ABSORBERS: dict[str, Callable[[Node, Affine, Builder, int], Value | None]] = {
    "Conv": _into_conv,
    "ConvTranspose": _into_conv,
    "Gemm": _into_gemm,
    "MatMul": _into_matmul,
    "Split": _across_split,
    **dict.fromkeys(NORMALIZATION, _into_normalization),
    **dict.fromkeys(("LeakyRelu", "Relu"), _across_rectifier),
    **dict.fromkeys(REARRANGEMENTS, _across_view),
    **dict.fromkeys(AFFINE_OPS, _across_affine),
}
