import onnx

from graphs import assert_equivalent, optimize, parse
from rule_cases import checking, fires, idles, stays

TEXT = "float[B,S,8]"
DIM = "dim = lambda v, i: Unsqueeze(Gather(Shape(v), i), [0])\n"

DOUBLED = """big = Cast(Floor(Cast(Shape(x, start=2), to=FLOAT) * {}), to=INT64)
    Resize(x, None, None, Concat(Shape(x, end=2), big, axis=0), mode='linear')"""

CASES = [
    fires("fold_known_shapes", "x, Gather(Shape(x), 1)", ""),
    fires("fold_known_shapes", "Where(Equal(Shape(x), [-1, -1]), [1, 1], Shape(x))", "Shape"),
    fires("fold_known_shapes", "Size(x) - Gather(Shape(x), 0) * 3", ""),
    stays("fold_known_shapes", "Greater(Shape(x), [0, 0])", "inference does not decide it"),
    stays("fold_known_shapes", "Greater(n + 1, n)", "inference does not decide it", n="int64[1]"),
    stays("fold_known_shapes", "Equal(Shape(x), Shape(y))", "inference does not decide it", x="float[?]", y="float[?]"),
    stays(
        "fold_known_shapes",
        "Equal(Shape(x), Shape(y))",
        "inference does not decide it",
        x="float[N]",
        y="float[N]",
        options={"trust_dim_names": False},
    ),
    fires("read_shape_earlier", "Shape(Cast(Squeeze(x), to=INT32))", "Squeeze Shape"),
    stays(
        "read_shape_earlier",
        "y = Exp(Squeeze(x)); Shape(y), ReduceSum(y, keepdims=0)",
        "the op before it has other readers",
    ),
    fires("cast_like_as_cast", "CastLike(x, Shape(x))", "Cast"),
    stays("cast_like_as_cast", "CastLike(x, MS_Inverse(x))", "the type is unknown", x="float[3,3]"),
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
        "constant_reshape_target",
        DIM + "Reshape(x, Concat(dim(x, 1), dim(x, 0), [8], axis=0), allowzero=1)",
        "no constant target is right at every size",
        x=TEXT,
    ),
    stays(
        "constant_reshape_target",
        DIM + "Reshape(x, Concat(dim(x, 0), [2, 4], dim(x, 1), axis=0), allowzero=1)",
        "no constant target is right at every size",
        x=TEXT,
    ),
    fires("constant_expand_target", DIM + "Expand(x, Concat(dim(x, 0), [5], axis=0))", "Expand", x="float[N,1]"),
    stays(
        "constant_expand_target",
        "Expand(x, Shape(y))",
        "it may grow an axis to a dynamic size",
        x="float[N]",
        y="float[M]",
    ),
    fires("constant_slice_bounds", DIM + "Slice(x, [1], dim(x, 1), [1])", "Slice", x=TEXT),
    stays(
        "constant_slice_bounds",
        DIM + "Slice(x, dim(x, 1) - 3, [END], [1])",
        "the constant bounds would differ on a short axis",
        x=TEXT,
    ),
    stays(
        "constant_slice_bounds",
        DIM + "Slice(x, [0], dim(x, 0), [1])",
        "a bound has no fixed distance from either end, or it steps backwards",
        x=TEXT,
    ),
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
    idles("share_shapes", "Shape(x), Shape(y)", x="float[N]", y="float[M]"),
    idles("share_shapes", "Shape(NonZero(x)), Shape(NonZero(Relu(x)))"),
    fires("fold_constants", "x, Max(*(Shape(x) * 0 + i for i in range(70)))", ""),
    stays("fold_known_shapes", "x, Shape(PRelu(x, rand(2, 1, 3)))", "inference does not decide it", x="float[4,3]"),
    stays(
        "fold_known_shapes",
        "Less(Cast(Shape(x), to=INT32) * np.int32(2**24), np.int32(0))",
        "inference does not decide it",
        x="float[N]",
    ),
    idles("share_shapes", "Shape(Reshape(x, Concat([2], Shape(x, end=1), [1], axis=0)))", x="float[N,2]", opset=15),
    idles("share_shapes", "Shape(Exp(Cos(Sin(Cast(NonZero(x), to=FLOAT))) + 1.0) + 2.0)", opset=11),
    fires("constant_resize_scales", DOUBLED.format("2.0"), "Resize", x="float[N,2,H,W]"),
    stays(
        "constant_resize_scales",
        DOUBLED.format("1.5"),
        "its sizes are not made of dims and whole numbers",
        x="float[N,2,H,W]",
    ),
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
