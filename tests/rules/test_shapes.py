import onnx

from graphs import assert_equivalent, optimize, parse
from rule_cases import checking, fires, stays

TEXT = "float[B,S,8]"
DIM = "dim = lambda v, i: Unsqueeze(Gather(Shape(v), i), [0])\n"

DOUBLED = """big = Cast(Floor(Cast(Shape(x, start=2), to=FLOAT) * {}), to=INT64)
    Resize(x, None, None, Concat(Shape(x, end=2), big, axis=0), mode='linear')"""

CASES = [
    fires("fold_known_shapes", "x, Gather(Shape(x), 1)", ""),
    fires("fold_known_shapes", "Where(Equal(Shape(x), [-1, -1]), [1, 1], Shape(x))", "Shape"),
    fires("fold_known_shapes", "Size(x) - Gather(Shape(x), 0) * 3", ""),
    stays("fold_known_shapes", "Greater(Shape(x), [0, 0])"),
    stays("fold_known_shapes", "Greater(n + 1, n)", n="int64[1]"),
    stays("fold_known_shapes", "Equal(Shape(x), Shape(y))", x="float[?]", y="float[?]"),
    stays(
        "fold_known_shapes", "Equal(Shape(x), Shape(y))", x="float[N]", y="float[N]", options={"trust_dim_names": False}
    ),
    fires("read_shape_earlier", "Shape(Cast(Squeeze(x), to=INT32))", "Squeeze Shape"),
    stays("read_shape_earlier", "Shape(Transpose(Squeeze(x)))"),
    fires("cast_like_as_cast", "CastLike(x, Shape(x))", "Cast"),
    stays("cast_like_as_cast", "(float x, bool c) => (float y) {y = CastLike(c, x)}", options={"level": 1}),
    fires(
        "constant_reshape_target", DIM + "Reshape(x, Concat(dim(x, 0), dim(x, 1), [2, 4], axis=0))", "Reshape", x=TEXT
    ),
    fires("constant_reshape_target", DIM + "Reshape(x, Concat(dim(x, 0), [-1], axis=0))", "Reshape", x=TEXT),
    fires(
        "constant_reshape_target",
        DIM + "Reshape(x, Concat(dim(x, 0) * dim(x, 1), [8], axis=0), allowzero=1)",
        "Reshape",
        x=TEXT,
    ),
    stays(
        "constant_reshape_target", DIM + "Reshape(x, Concat(dim(x, 1), dim(x, 0), [8], axis=0), allowzero=1)", x=TEXT
    ),
    stays(
        "constant_reshape_target", DIM + "Reshape(x, Concat(dim(x, 0), [2, 4], dim(x, 1), axis=0), allowzero=1)", x=TEXT
    ),
    fires("constant_expand_target", DIM + "Expand(x, Concat(dim(x, 0), [5], axis=0))", "Expand", x="float[N,1]"),
    stays("constant_expand_target", "Expand(x, Shape(y))", x="float[N]", y="float[M]"),
    fires("constant_slice_bounds", DIM + "Slice(x, [1], dim(x, 1), [1])", "Slice", x=TEXT),
    stays("constant_slice_bounds", DIM + "Slice(x, dim(x, 1) - 3, [END], [1])", x=TEXT),
    stays("constant_slice_bounds", DIM + "Slice(x, [0], dim(x, 0), [1])", x=TEXT),
    fires(
        "share_shapes",
        "y = Tanh(x); y, ConstantOfShape(Shape(y)), ConstantOfShape(Shape(y + x))",
        "Tanh Shape ConstantOfShape Identity",
    ),
    fires("share_shapes", DIM + "Concat(dim(Exp(x), 0), dim(Tanh(x), 1), [7], axis=0)", "Shape Concat", x=TEXT),
    fires(
        "share_shapes",
        "Cast(Slice(Cast(Shape(x @ rand(8, 2)), to=INT32), [1], [2]), to=INT64)",
        "Shape Gather",
        x=TEXT,
        opset=13,
    ),
    stays("share_shapes", "Shape(x), Shape(y)", x="float[N]", y="float[M]"),
    stays("share_shapes", "Shape(NonZero(x)), Shape(NonZero(Relu(x)))"),
    fires("fold_constants", "x, Max(*(Shape(x) * 0 + i for i in range(70)))", ""),
    stays("fold_known_shapes", "x, Shape(PRelu(x, rand(2, 1, 3)))", x="float[4,3]"),
    stays("fold_known_shapes", "Less(Cast(Shape(x), to=INT32) * np.int32(2**24), np.int32(0))", x="float[N]"),
    stays("share_shapes", "Shape(Reshape(x, Concat([2], Shape(x, end=1), [1], axis=0)))", x="float[N,2]", opset=15),
    stays("share_shapes", "Shape(Exp(Cos(Sin(Cast(NonZero(x), to=FLOAT))) + 1.0) + 2.0)", opset=11),
    fires("constant_resize_scales", DOUBLED.format("2.0"), "Resize", x="float[N,2,H,W]"),
    stays("constant_resize_scales", DOUBLED.format("1.5"), x="float[N,2,H,W]"),
]

test_shapes = checking(CASES)


def test_no_declared_shape_lets_onnx_infer_a_wrong_rank_after_an_unbind():
    before = parse("""(float[N,3] x, int64 trips) => (float[N] column) <int64 one = {1}> {
        y = Loop(trips, , x) <body = step (int64 i, bool go, float[N,3] s) => (bool goes_on, float[N,3] t) {
            goes_on = Identity(go)  t = Sin(s) }>
        columns = SplitToSequence <axis = 1, keepdims = 0> (y, one)
        column = SequenceAt(columns, one) }""")
    onnx.checker.check_model(before, full_check=True)
    after, _ = optimize(before)
    onnx.checker.check_model(after, full_check=True)
    assert_equivalent(before, after)
