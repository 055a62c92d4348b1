"""Counting along axes and picking rows, in ops that nearly every runtime has."""

import numpy as np

from graphlathe.ir import Value, dtypes
from graphlathe.legalize.decomposer import Decomposer, type_of

_RANGE_OPSET = 11


def count_to(size: Value, build: Decomposer) -> Value:
    """The numbers from 0 up to a size, which is a list of one number."""
    if size.const:
        return build.const(np.arange(size.const.array().item(), dtype=np.int64))
    if build.opset >= _RANGE_OPSET:
        return build.op("Range", 0, build.op("Squeeze", size, [0]), 1)
    ones = build.op("ConstantOfShape", size, value=build.const([1], dtypes.FLOAT).tensor)
    return build.op("Squeeze", build.op("NonZero", ones), [0])


def is_below(a: Value, b: Value, build: Decomposer, dtype: int = dtypes.INT64) -> Value:
    """1 where a < b, and else 0."""
    return build.op("Cast", build.op("Less", a, b), to=dtype)


def rows_or_zeros(x: Value, width: int, indices: Value, is_wanted: Value, build: Decomposer) -> Value:
    """Rows of x, seen as a matrix of that width. Where `is_wanted` is 0, the index does not count and the row is 0.

    Unlike a product with a mask, this lets no NaN through from a row that is not wanted.
    """
    zeros = np.zeros((1, width), dtypes.to_numpy(type_of(x)))
    table = build.op("Concat", zeros, build.op("Reshape", x, [-1, width]), axis=0)
    return build.op("Gather", table, build.op("Mul", build.op("Add", indices, 1), is_wanted))
