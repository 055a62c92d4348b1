import numpy as np
import pytest

from graphs import SIZES, feed_for, model, optimize, session
from rule_cases import checking, fires, idles, stays

LEVEL_1 = {"level": 1}
TWINS, FOLD = "merge_common_subexpressions", "fold_constants"

CASES = [
    fires("remove_dead_code", "Exp(x * rand(3)); Relu(x)", "Relu"),
    idles("remove_dead_code", "a, b = Split(x, [1, 2], axis=1, n=2); Relu(a)", options=LEVEL_1),
    fires(TWINS, "Exp(x) - Exp(x)", "Exp Sub"),
    fires(TWINS, "y = Exp(x); Concat(x + y, y + x, axis=0)", "Exp Add Concat"),
    fires(TWINS, "LeakyRelu(x) - LeakyRelu(x, alpha=0.01)", "LeakyRelu Sub"),
    fires(TWINS, "TopK(x, [2], n=2)[0], TopK(x, [2], n=2)[1]", "TopK"),
    idles(TWINS, "y = Exp(x); x - y, y - x"),
    idles(TWINS, "LeakyRelu(x, alpha=0.0), LeakyRelu(x, alpha=-0.0)"),
    idles(TWINS, "Split(x, n=2)[0], Split(x, n=3)[0]", x="float[6]", opset=13),
    idles(TWINS, "RandomUniformLike(x, seed=1.0) - RandomUniformLike(x, seed=1.0)"),
    idles(TWINS, "q = QuantizeLinear(x, 0.1); DequantizeLinear(q, 0.1) + DequantizeLinear(q, 0.1)"),
    fires("merge_equal_constants", "w = rand(3, 9000); x @ w + Relu(x) @ w", "MatMul Relu MatMul Add", options=LEVEL_1),
    idles("merge_equal_constants", "x / 0.0, x / -0.0"),
    idles("merge_equal_constants", "w = rand(3, 9000); v = w.copy(); v[0, 0] += 1; x @ w, x @ v", options=LEVEL_1),
    idles("merge_equal_constants", "x * [[1.0, 2.0]] - x * [[1.0], [2.0]]", x="float[2,2]", options=LEVEL_1),
    fires("lift_constants", "x + Constant(value_floats=[1.0, 2.0, 3.0])", "Add"),
    idles("lift_constants", "x + Constant(value_float=2.0)", options={"level": 0}),
    fires("merge_broadcasts", "Expand(Expand(x, [3, 1]), [1, 4])", "Expand", x="float[1]"),
    fires("merge_broadcasts", "Expand(Expand(x, [3, 1, 1]), [2, 1, 1, 3])", "Expand"),
    fires(
        "merge_broadcasts",
        "x + Expand(ConstantOfShape([2000, 1], value=fill(f32(2))), [1, 3])",
        "ConstantOfShape Add",
        x="float[1,1]",
    ),
    idles("merge_broadcasts", "y = Expand(x, [3, 1, 1]); y, Expand(y, [2, 1, 1, 1])"),
    idles("merge_broadcasts", "Expand(Expand(Squeeze(x), [[1, 3]]), [2, 1, 1])", x="float[1,N]"),
    fires("swap_cast_and_broadcast", "Cast(Expand(x, [5, 1, 1]), to=INT32)", "Cast Expand"),
    fires("swap_cast_and_broadcast", "Cast(ConstantOfShape(Shape(x)), to=INT32)", "Shape ConstantOfShape"),
    idles("swap_cast_and_broadcast", "y = Expand(x, [5, 1, 1]); y, Cast(y, to=INT32)"),
    fires(FOLD, "x + Exp(Transpose(rand(3, 1)))", "Add"),
    fires(
        FOLD,
        "x + Div([-7, 7, 2**60 + 7], [2, -2, 2]) + Mod([-7, 7, 9], [2, -2, 2])",
        "Add Add",
        x="int64[3]",
        options=LEVEL_1,
    ),
    fires(FOLD, "x + Softmax(rand(2, 1, 3), axis=1)", "Add", opset=11, x="float[3]"),
    fires(FOLD, "x @ Transpose(rand(2000, 3))", "MatMul"),
    fires(
        FOLD,
        "(float[N,3] x) => (float[N,?] y) "
        "{a, b = Split<num_outputs=2>(w) c = Neg(a) d = Abs(b) e = Add(c, d) y = MatMul(x, e)}",
        "MatMul",
        w=np.arange(6000, dtype="f").reshape(6, 1000),
    ),
    fires(FOLD, "x @ Tile(rand(3, 2), [1, 500])", "MatMul", options={"fold_limit": 4000}),
    idles(FOLD, "x @ Tile(rand(3, 2), [1, 500])"),
    idles(FOLD, "Mul(f16([300, 1, 2]), f16([300, 1, 2])) * (x / 1000.0)", x="float16[N,3]"),
    idles(FOLD, "x @ Cast(f16(rand(3, 1000)), to=FLOAT)"),
    idles(FOLD, "w = rand(2000, 3); x @ Transpose(w), x + w", x="float[1,3]", options=LEVEL_1),
    idles(FOLD, "x + DequantizeLinear(np.int8([1, 2, 3]), 0.5)"),
    idles(FOLD, "x + RandomNormalLike(rand(3), seed=1.0)"),
    idles(FOLD, "x + Cast(f32([np.nan, 1e30, 1]), to=INT32)", x="int32[3]"),
    fires("remove_unused_outputs", "LayerNormalization(x, rand(3), n=3)[0]", "LayerNormalization"),
    stays("remove_unused_outputs", "LayerNormalization(x, rand(3), n=3)[2]", "its last output is read"),
    fires(
        "fold_constants",
        "w = rand(64, 64); x @ w, MatMul(rand(32, 64), w) + x",
        "MatMul Add",
        x="float[32,64]",
    ),
]

test_cleanup = checking(CASES)


@pytest.mark.parametrize("statistic", ["[1.0, 2.0, 3.0]", "Abs(s)"])
def test_nothing_comes_to_share_what_a_training_batch_normalization_overwrites(statistic):
    trained = f"BatchNormalization(x, rand(3), rand(3), {statistic}, [4.0, 5.0, 6.0], training_mode=1, n=3)[0]"
    before = model(f"{trained} + {statistic}", x="float[2,3]", s="float[3]")
    feed = feed_for(before, SIZES[0])
    np.testing.assert_array_equal(session(optimize(before)[0]).run(None, feed), session(before).run(None, feed))
