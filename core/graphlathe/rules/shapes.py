"""Shape arithmetic that symbolic inference makes needless."""

from graphlathe.ir import Dim, Node, Value, dtypes
from graphlathe.ir.dim import at_least
from graphlathe.matching.views import constant_target, reshaped
from graphlathe.ops.parameters import Cut, cuts_of, vector, window
from graphlathe.ops.traits import SHAPE_ARITHMETIC, UNARY
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import RuleSet

rule = RuleSet()
_END = 2**63 - 1


@rule(*SHAPE_ARITHMETIC)
def fold_known_shapes(node: Node, build: Builder) -> list[Value] | None:
    """Shape, Size and arithmetic or comparisons on them are constants, where inference decides them"""
    if node.output.const is None or all(value.const for value in node.inputs if value):
        return None
    return [build.const(value.const) if value.const else value for value in node.outputs]


@rule("Shape", "Size")
def read_shape_earlier(node: Node, build: Builder) -> Value | None:
    """Shape(f(x)) = Shape(x), for Cast and other elementwise f"""
    inner = node.inputs[0].made_by(*UNARY)
    is_alone = len(node.inputs[0].users) == 1
    return build.like(node, inner.inputs[0]) if inner and is_alone and inner.inputs[0].dtype in dtypes.NATIVE else None


@rule("CastLike")
def cast_like_as_cast(node: Node, build: Builder) -> Value | None:
    """CastLike(x, y) = Cast(x, to=the type of y)"""
    dtype = node.inputs[1].dtype
    return build.op("Cast", node.inputs[0], to=dtype, **node.attrs) if dtype else None


@rule("Reshape")
def constant_reshape_target(node: Node, build: Builder) -> Value | None:
    """Reshape(x, computed) = Reshape(x, constant with 0 and -1), if that is right at every size"""
    x, computed, shape = *node.inputs, node.output.shape
    if computed.const or shape is None:
        return None
    target = constant_target(x.shape, shape)
    if target is None and not node.attr("allowzero"):
        target = _with_copied_dims(x, computed)
    return build.like(node, x, target, allowzero=None) if target is not None else reshaped(build, x, shape)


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
    return build.like(node, x, numbers) if len(numbers) == len(target) else None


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
            return None
        if (taken := window(size, cut)) is None or taken != window(size, Cut(start, end, cut.step)):
            return None
        starts.append(start)
        ends.append(end)
    dtype = node.inputs[1].dtype
    limit = _END if dtype == dtypes.INT64 else 2**31 - 1
    return build.like(node, x, *(build.const([min(n, limit) for n in side], dtype) for side in (starts, ends)))


def _from_the_end(index: Dim, size: Dim) -> int | None:
    if isinstance(index, int):
        return index
    return _END if at_least(index, size) else gap if isinstance(gap := index - size, int) else None
