"""Shape arithmetic that symbolic inference makes needless."""

import numpy as np

from graphlathe.ir import Dim, Node, Value, dtypes
from graphlathe.ir.dim import at_least, divide_exactly, is_size_arithmetic
from graphlathe.matching.views import constant_target, reshaped
from graphlathe.ops.parameters import Cut, cuts_of, vector, window
from graphlathe.ops.traits import SHAPE_ARITHMETIC, UNARY, VIEW
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require

rule = RuleSet()
_END = 2**63 - 1
_MOST_SIZES = _DEEPEST_SIZES = 8


@rule(*SHAPE_ARITHMETIC)
def fold_known_shapes(node: Node, build: Builder) -> list[Value] | None:
    """Shape, Size and arithmetic or comparisons on them are constants, where inference decides them"""
    require(node.output.const is not None, "inference does not decide it")
    if all(value.const for value in node.inputs if value):
        return None
    return [build.const(value.const) if value.const else value for value in node.outputs]


@rule("Shape", "Size")
def read_shape_earlier(node: Node, build: Builder) -> Value | None:
    """Shape(f(x)) = Shape(x), for Cast and other elementwise f"""
    inner = node.inputs[0].made_by(*UNARY)
    if inner is None or inner.inputs[0].dtype not in dtypes.NATIVE:
        return None
    require(len(inner.output.users) == 1, "the op before it has other readers")
    return build.like(node, inner.inputs[0])


@rule("CastLike")
def cast_like_as_cast(node: Node, build: Builder) -> Value | None:
    """CastLike(x, y) = Cast(x, to=the type of y)"""
    dtype = node.inputs[1].dtype
    require(dtype, "the type is unknown")
    return build.op("Cast", node.inputs[0], to=dtype, **node.attrs)


@rule("Reshape")
def constant_reshape_target(node: Node, build: Builder) -> Value | None:
    """Reshape(x, computed) = Reshape(x, constant with 0 and -1), if that is right at every size"""
    x, computed, shape = *node.inputs, node.output.shape
    if computed.const or shape is None:
        return None
    target = constant_target(x.shape, shape)
    if target is None and not node.attr("allowzero"):
        target = _with_copied_dims(x, computed)
    if target is None:
        return require(reshaped(build, x, shape), "no constant target is right at every size")
    return build.like(node, x, target, allowzero=None)


def _with_copied_dims(x: Value, computed: Value) -> list[int] | None:
    """The target with 0 for each dim that x has in that place. A -1 in it fails or works as it did."""
    dims, shape = vector(computed), x.shape or ()
    if dims is None:
        return None
    target = [
        0 if shape[axis : axis + 1] == (dim,) and not isinstance(dim, int) else dim for axis, dim in enumerate(dims)
    ]
    numbers = [dim for dim in target if isinstance(dim, int)]
    return numbers if len(numbers) == len(target) else None


@rule("Expand")
def constant_expand_target(node: Node, build: Builder) -> Value | None:
    """Expand(x, computed) = Expand(x, constant), with 1 for each dim that x has already"""
    x, computed, shape = *node.inputs, node.output.shape
    if computed.const or x.shape is None or shape is None:
        return None
    before = (1,) * (len(shape) - len(x.shape)) + x.shape
    target = [1 if old == new else new for old, new in zip(before, shape, strict=True)]
    numbers = [dim for dim in target if isinstance(dim, int)]
    require(len(numbers) == len(target), "it may grow an axis to a dynamic size")
    return build.like(node, x, numbers)


@rule("Slice")
def constant_slice_bounds(node: Node, build: Builder) -> Value | None:
    """Slice(x, computed) = Slice(x, constant), with bounds counted from the end of the axis"""
    x, cuts = node.inputs[0], cuts_of(node)
    if cuts is None or x.shape is None or all(value.const for value in node.inputs[1:3]):
        return None
    starts, ends = [], []
    for axis, cut in cuts.items():
        size = x.shape[axis]
        start, end = _from_the_end(cut.start, size), _from_the_end(cut.end, size)
        if start is None or end is None or cut.step < 0:
            raise Mismatch("a bound has no fixed distance from either end, or it steps backwards")
        if (taken := window(size, cut)) is None or taken != window(size, Cut(start, end, cut.step)):
            raise Mismatch("the constant bounds would differ on a short axis")
        starts.append(start)
        ends.append(end)
    dtype = node.inputs[1].dtype
    limit = _END if dtype == dtypes.INT64 else 2**31 - 1
    return build.like(node, x, *(build.const([min(n, limit) for n in side], dtype) for side in (starts, ends)))


def _from_the_end(index: Dim, size: Dim) -> int | None:
    if isinstance(index, int):
        return index
    return _END if at_least(index, size) else gap if isinstance(gap := index - size, int) else None


def _multiples(value: Value, depth: int = 0) -> list[Dim] | None:
    """The elements of a vector of sizes, also where they went through floats and were multiplied by whole numbers."""
    if (known := vector(value)) is not None and all(map(is_size_arithmetic, known)):
        return known
    node = value.made_by("Cast", "Concat", "Floor", "Mul", *VIEW)
    if value.const and value.const.size <= _MOST_SIZES and value.dtype in dtypes.FLOATS:
        numbers = value.const.array().ravel().tolist()
        return [int(number) for number in numbers] if all(number.is_integer() for number in numbers) else None
    if node is None or depth > _DEEPEST_SIZES or value.dtype not in (dtypes.INT64, dtypes.FLOAT, dtypes.DOUBLE):
        return None
    parts = [_multiples(part, depth + 1) for part in (node.inputs if node.op in ("Concat", "Mul") else node.inputs[:1])]
    if not all(parts) or value.rank not in (0, 1):
        return None
    arrays = [np.array(part, object) for part in parts]
    return list(arrays[0] * arrays[1] if node.op == "Mul" else np.concatenate(arrays))


@rule("Resize")
def constant_resize_scales(node: Node, build: Builder) -> Value | None:
    """Resize(x, computed sizes) = Resize(x, constant scales), if each size is a whole multiple of x's"""
    x, sizes = node.inputs[0], node.operand("sizes")
    is_plain = node.attr("keep_aspect_ratio_policy") in (None, "stretch") and not node.has("axes")
    # Only a lone long axis outgrows the 24 bits in which a runtime multiplies by a scale.
    if not sizes or sizes.const or not is_plain or len(x.dims) < 4:
        return None
    wanted = _multiples(sizes) or []
    require(len(wanted) == x.rank, "its sizes are not made of dims and whole numbers")
    scales = [divide_exactly(new, old) for new, old in zip(wanted, x.dims, strict=True)]
    if not all(isinstance(scale, int) and 0 < scale < 1024 for scale in scales):
        raise Mismatch("a size is no whole multiple of the old one")
    return build.like(node, scales=np.array(scales, np.float32), sizes=None)
