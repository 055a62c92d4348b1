"""Each step as nodes of any opset."""

from dataclasses import dataclass

from graphlathe.ir import Value, dtypes
from graphlathe.rewrite.builder import Builder

TOKEN_AXIS = 1
POOLING = ("first_token", "mean_pool")


@dataclass(frozen=True)
class Stage:
    """One step, fitted to its output."""

    kind: str
    axis: int
    rank: int
    """Of the value that it reads."""
    mask: str | None = None

    @property
    def drops_its_axis(self) -> bool:
        return self.kind in (*POOLING, "argmax")


def emit(stage: Stage, x: Value, build: Builder) -> Value:
    match stage.kind:
        case "softmax":
            return _softmax(x, stage, build)
        case "sigmoid":
            return build.op("Sigmoid", x)
        case "argmax":
            return build.op("ArgMax", x, axis=stage.axis, keepdims=0)
        case "l2":
            return build.op("LpNormalization", x, axis=stage.axis, p=2)
        case "first_token":
            return build.op("Gather", x, build.const(0), axis=stage.axis)
    if stage.mask is None:
        return build.op("ReduceMean", x, axes=[stage.axis], keepdims=0)
    return _masked_mean(x, next(value for value in build.graph.inputs if value.name == stage.mask), build)


def _softmax(x: Value, stage: Stage, build: Builder) -> Value:
    """Before opset 13, Softmax works on all axes from its own on, so that has to be the last."""
    last = stage.rank - 1
    if build.opset >= 13 or stage.axis == last:
        return build.op("Softmax", x, axis=stage.axis)
    swap = [{stage.axis: last, last: stage.axis}.get(axis, axis) for axis in range(stage.rank)]
    return build.op("Transpose", build.op("Softmax", build.op("Transpose", x, perm=swap), axis=last), perm=swap)


def _masked_mean(x: Value, mask: Value, build: Builder) -> Value:
    """One product with the tokens' shares. No sum can then overflow, and a row of nothing but padding gives zeros."""

    def cast(value: Value, dtype: int) -> Value:
        return value if value.dtype == dtype else build.op("Cast", value, to=dtype)

    weights = cast(mask, dtypes.FLOAT)
    count = build.op("Clip", build.op("ReduceSum", weights, axes=[1], keepdims=1), min=1.0)
    shares = build.op("Div", cast(weights, x.dtype), cast(count, x.dtype))
    return build.op("Squeeze", build.op("MatMul", build.op("Unsqueeze", shares, axes=[1]), x), axes=[1])
