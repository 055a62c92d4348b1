from rule_cases import checking, fires, stays

CUBE = "float[N,M,3]"
MATRIX = "float[N,M]"
SHUFFLE = "Reshape(Transpose(Reshape(x, [-1, {}, 3, 5]), perm=[{}]), [-1, 2, 6, 10])"
GRID = """
    count = lambda axis, ones: Unsqueeze(Range(0, Gather(Shape(x), axis), 1), ones)
    rows, columns = count(0, [1, 2]), count(1, [0, 1])
    stack = lambda a, b: Concat(*map(lambda v: Unsqueeze(Expand(v, Shape(Max(a, b))), [-1]), (a, b)), axis=-1)
"""

MERGED = "Reshape(Transpose(Reshape(x, [6, 4, 5]), perm=[0, 2, 1]), {})"
COLUMNS = "rows, columns = Unsqueeze(Range(0, 2, 1), [1]), Unsqueeze(Range(0, Squeeze(Shape(y)), 1), [0]); "
PAIRED = "GatherND(x, Concat(Unsqueeze({}, [2]), Unsqueeze({}, [2]), axis=2))"
PREFIX = {"x": "float[2,7]", "y": "float[T]"}
PLACES = "np.moveaxis(np.indices((5, 4)), 0, -1)"
FILLED = f"ScatterND(ScatterND(ConstantOfShape([5, 4]), {PLACES}[:, ::2], x), {PLACES}[:, {{}}], -x)"
NHWC = "t = Transpose(x, perm=[0, 2, 3, 1]); Transpose({}, perm=[0, 3, 1, 2])"
QDQ = "DequantizeLinear(QuantizeLinear(t, 0.1, np.int8(0)), 0.1, np.int8(0))"
GATE = "t * Reshape(Sigmoid(ReduceMean(t, [1, 2], keepdims=0) @ rand(2, 2)), [-1, 1, 1, 2])"

LAST = "t = Transpose(x, perm=[0, 2, 3, 1]); "

CASES = [
    stays(
        "expand_later",
        "1.0 / Where(np.array(True), Expand(x * 0.0, [2, 4]), 1.0)",
        "the sign of a zero may change, and reaches a divisor",
        x="float[1]",
    ),
    fires("merge_concats", "v = x\nfor _ in range(200): v = Concat(v, -x, axis=0)\nv", "Neg Concat"),
    fires("merge_reshapes", "Reshape(Flatten(x, axis=0), [-1, 3, 1])", "Unsqueeze"),
    fires("merge_reshapes", "Relu(Squeeze(Unsqueeze(x, [0]), [0]))", "Relu"),
    fires("merge_reshapes", "Unsqueeze(Unsqueeze(x, axes=[0]), axes=[2])", "Unsqueeze", opset=11, x=CUBE),
    fires("merge_reshapes", "Reshape(Reshape(x, [3, -1]), [0, 2, -1])", "Reshape", x="float[N,6]"),
    stays("merge_reshapes", "Shape(Squeeze(Unsqueeze(x, [0])))", "no one view gives its shape at every size"),
    fires("merge_transposes", "Relu(Transpose(Transpose(x)))", "Relu"),
    fires("merge_transposes", "Transpose(Transpose(x, perm=[1, 2, 0]), perm=[0, 2, 1])", "Transpose", x=CUBE),
    stays("merge_transposes", "Shape(Transpose(Transpose(Squeeze(x))))", "the pattern has a known p"),
    fires("transpose_as_reshape", "Transpose(x, perm=[0, 2, 1])", "Reshape", x="float[N,1,3]"),
    stays(
        "transpose_as_reshape",
        "Transpose(x, perm=[2, 1, 0])",
        "it swaps axes that may be longer than 1",
        x="float[N,1,3]",
    ),
    fires("keep_reduced_dims", "Unsqueeze(ReduceSum(x, [1], keepdims=0), [1])", "ReduceSum", x=CUBE),
    fires("keep_reduced_dims", "Squeeze(ArgMax(x, axis=1), [1])", "ArgMax"),
    stays(
        "keep_reduced_dims",
        "Unsqueeze(ReduceSum(x, [1], keepdims=0), [0])",
        "the view does more than add or drop the reduced axes",
        x=CUBE,
    ),
    fires("merge_reduces", "ReduceSum(ReduceSum(x, [0], keepdims=0), [1], keepdims=0)", "ReduceSum", x=CUBE),
    stays("merge_reduces", "ReduceSum(ReduceMax(x, [2]), [1])", "the two ops or their keepdims differ", x=CUBE),
    stays(
        "merge_reduces",
        "ReduceMean(ReduceMean(x, [1]), [0])",
        "its axes are unknown, or it is a mean of integers",
        x="int32[4,3]",
    ),
    fires("merge_casts", "Relu(Cast(Cast(x, to=DOUBLE), to=FLOAT))", "Relu"),
    fires("merge_casts", "Cast(Cast(x, to=INT64), to=FLOAT)", "Cast", x="int32[N]"),
    stays(
        "merge_casts",
        "Cast(Cast(x, to=FLOAT16), to=FLOAT), Cast(Cast(x, to=INT64), to=BOOL)",
        "the first Cast may change a value",
    ),
    stays("merge_casts", "Cast(Cast(x, to=DOUBLE), to=INT64)", "the first Cast may change a value", x="int64[N]"),
    fires("merge_reshapes_across", "Reshape(Relu(Reshape(x, [-1]) * 2.0), [-1, 3])", "Mul Relu"),
    stays(
        "merge_reshapes_across",
        "Reshape(Reshape(x, [-1, 2]) ** [1.0, 2.0], [-1, 4])",
        "an op before it has another operand that is no single number",
        x="float[N,4]",
    ),
    fires(
        "shuffle_as_depth_to_space", SHUFFLE.format("2, 2, 2", "0, 1, 4, 2, 5, 3"), "DepthToSpace", x="float[N,8,3,5]"
    ),
    fires(
        "shuffle_as_depth_to_space", SHUFFLE.format("2, 2, 2", "0, 3, 4, 1, 5, 2"), "DepthToSpace", x="float[N,8,3,5]"
    ),
    stays(
        "shuffle_as_depth_to_space",
        SHUFFLE.format("2, 2, 2", "0, 1, 4, 3, 5, 2"),
        "it is no pixel shuffle",
        x="float[N,8,3,5]",
    ),
    fires("cancel_transposes", "t = Transpose(x); Transpose(Relu(t) * rand(3, 1) + t)", "Relu Mul Add"),
    stays(
        "cancel_transposes",
        "Transpose(Transpose(x) ** [[2.0], [3.0], [1.0]])",
        "no small region of ops that work in any layout precedes it",
        options={"exact": True},
    ),
    fires("cancel_transposes_across_reductions", "Transpose(Transpose(x) ** [[2.0], [3.0], [1.0]])", "Pow"),
    fires(
        "cancel_transposes",
        "Transpose(Concat(Transpose(x), Pad(Transpose(Exp(x)), [1, 0, 0, 0]), axis=0))",
        "Exp Pad Concat",
    ),
    fires(
        "cancel_transposes",
        "a, b = Split(Transpose(Tile(x, [1, 2])), [2, 4], n=2); Transpose(a), Transpose(Slice(b, [1], [3], [0]))",
        "Tile Split Slice",
    ),
    fires("cancel_transposes", "Transpose(Transpose(x) + y)", "Transpose Add", x="float[N,3]", y="float[3,N]"),
    fires(
        "cancel_transposes",
        "a, b = Split(Transpose(x, perm=[1, 0, 2]), [2, 2], n=2); c = Concat(a, Exp(a), axis=0)\n"
        "Transpose(c, perm=[1, 0, 2]), Transpose(c, perm=[2, 1, 0]), Transpose(b, perm=[1, 0, 2])",
        "Split Exp Concat Transpose",
        x="float[N,4,3]",
    ),
    stays(
        "cancel_transposes",
        "Transpose(Transpose(x) + y + z)",
        "it would take as many Transposes as it saves",
        x="float[N,3]",
        y="float[3,N]",
        z="float[3,N]",
    ),
    stays(
        "cancel_transposes",
        "Transpose(Transpose(x) + y)",
        "an operand has fewer axes, or is a weight with other readers",
        x="float[3,3]",
        y="float[3]",
    ),
    fires("cancel_transposes_across_reductions", "Transpose(Softmax(Transpose(x), axis=0))", "Softmax"),
    fires("cancel_transposes_across_reductions", "t = Transpose(x); Transpose(t - ReduceMax(t, [0]))", "ReduceMax Sub"),
    stays(
        "cancel_transposes_across_reductions",
        "t = Transpose(x); Transpose(t - ReduceMean(t, [1]))",
        "it would take as many Transposes as it saves",
        x="float[3,N]",
    ),
    fires("merge_slices", "Slice(Slice(x, [1], [END], [0]), [0], [-1], [1])", "Slice", x=CUBE),
    fires("merge_slices", "Slice(Slice(x, [1], [4], [0]), [1], [9], [0])", "Slice"),
    fires("merge_slices", "Slice(Slice(x, [-2], [END], [1]), [0], [-1], [1])", "Slice"),
    stays(
        "merge_slices",
        "Slice(Slice(x, [-3], [END], [0]), [1], [9], [0])",
        "two cuts of one axis are strided, or count from an end that is unknown",
    ),
    fires("slices_as_split", "Slice(x, [1], [END], [1]), Slice(x, [0], [1], [-1])", "Split"),
    stays(
        "slices_as_split",
        "Slice(x, [1], [END], [1]), Slice(x, [0], [2], [1])",
        "the Slices do not share out the axis in parts of fixed lengths",
    ),
    stays(
        "slices_as_split",
        "Slice(x, [1], [END], [0]), Slice(x, [0], [1], [0])",
        "the Slices do not share out the axis in parts of fixed lengths",
    ),
    fires("merge_concats", "Concat(Concat(x, -x, axis=-1), x, axis=1)", "Neg Concat"),
    stays(
        "merge_concats",
        "Concat(Concat(x, -x, axis=0), Concat(-x, x, axis=0), axis=1)",
        "no operand is a Concat on the same axis that only it reads",
    ),
    fires("rejoin_split", "Relu(Concat(*Split(x, [1, 2], axis=1, n=2), axis=1))", "Relu"),
    stays(
        "rejoin_split",
        "Concat(*Split(x, [1, 2], axis=1, n=2)[::-1], axis=1)",
        "it does not join all parts of a Split in order",
    ),
    fires("slice_of_concat", "Slice(Concat(x, Exp(x), axis=1), [4], [6], [1])", "Exp Slice"),
    fires("slice_of_concat", "Slice(Concat(x, Exp(x), axis=0), Shape(x, end=1), [END], [0])", "Exp"),
    stays(
        "slice_of_concat",
        "Slice(Concat(x, Exp(x), axis=1), [2], [4], [1])",
        "it may not lie within one operand of the Concat",
    ),
    fires("split_of_concat", "Sub(*Split(Concat(x, Exp(x), axis=1), [3, 3], axis=1, n=2))", "Exp Sub"),
    stays("split_of_concat", "Split(Concat(x, Exp(x), axis=1), [2, 4], axis=1, n=2)", "it does not cut at the seams"),
    fires("gather_of_concat", "Gather(Concat(x, Exp(x), axis=1), [5, 3], axis=1)", "Exp Gather"),
    stays(
        "gather_of_concat",
        "Gather(Concat(x, Exp(x), axis=1), [5, 2], axis=1)",
        "its indices may not lie within one operand of the Concat",
    ),
    fires("gather_of_single", "Relu(Gather(Unsqueeze(x, [0]), 0))", "Relu"),
    stays("gather_of_single", "Gather(x, 0)", "it does not take the only slice of its axis"),
    fires(
        "gather_in_order_as_reshape",
        GRID + "Gather(Flatten(x, axis=2), rows * Shape(x, start=1) + columns)",
        "Unsqueeze",
        x=MATRIX,
    ),
    stays(
        "gather_in_order_as_reshape",
        GRID + "Gather(Flatten(x, axis=2), rows + columns * Shape(x, end=1))",
        "the indices do not count up in order, or it reads a shape",
        x=MATRIX,
    ),
    fires("gather_grid_as_reshape", GRID + "GatherND(x, stack(rows, columns))", "Unsqueeze", x=MATRIX),
    stays(
        "gather_grid_as_reshape",
        GRID + "GatherND(x, stack(columns, rows))",
        "a grid is no Range over its own axis",
        x="float[N,N]",
    ),
    fires(
        "repeat_as_gather", "Reshape(Expand(Unsqueeze(x, [2]), [1, 1, 3, 1]), [-1, 6, 16])", "Gather", x="float[N,2,16]"
    ),
    stays(
        "repeat_as_gather",
        "Reshape(Expand(Unsqueeze(x, [1]), [1, 3, 1, 1]), [-1, 6, 16])",
        "it does not repeat long rows, each in its place",
        x="float[N,2,16]",
    ),
    fires("remove_expand_before_broadcast", "x + Expand(ReduceMax(x, [1]), Shape(x))", "ReduceMax Add"),
    stays(
        "remove_expand_before_broadcast",
        "x + Expand(Exp(x), [2, 1, 1])",
        "the broadcast decides the shape, or is that of an exponent or an integer divisor",
    ),
    fires(
        "remove_test_of_positions",
        "i = Unsqueeze(Range(0, Gather(Shape(x), 0), 1), [1]); x + Where(And(GreaterOrEqual(i, 0), m), 0.0, -9.0)",
        "Where Add",
        x="float[N,M]",
        m="bool[1,M]",
    ),
    *(
        stays(
            "remove_test_of_positions",
            f"And(GreaterOrEqual(Range({bounds}), {least}), m)",
            "no operand tests positions that count up from 0 against 0",
            x="float[N]",
            m="bool[1]",
        )
        for bounds, least in (
            ("0, Gather(Shape(x), 0), 1", 1),
            ("-1, Gather(Shape(x), 0), 1", 0),
            ("0, -Gather(Shape(x), 0), -1", 0),
        )
    ),
    fires("expand_later", "Exp(Expand(x, [2, 1, 1]))", "Exp Expand"),
    stays(
        "expand_later",
        "Expand(x, [1, 3]) ** [1.0, 2.0, 3.0]",
        "a constant has several numbers",
        x="float[N,1]",
        options={"skip": ["remove_expand_before_broadcast"]},
    ),
    fires(
        "resolve_sequence_op",
        "SequenceAt(SequenceErase(SequenceInsert(SequenceConstruct(x, -x), Exp(x), 0), -1), -2)",
        "Exp",
    ),
    fires("resolve_sequence_op", "SequenceLength(SequenceInsert(SequenceEmpty(), x))", ""),
    stays(
        "resolve_sequence_op",
        "SequenceAt(SequenceConstruct(x, -x, x), i)",
        "the position is computed, or out of range",
        x="float[N]",
        i="int64",
    ),
    fires("concat_constructed_sequence", "ConcatFromSequence(SequenceConstruct(x, -x), axis=1)", "Neg Concat"),
    stays(
        "concat_constructed_sequence",
        "ConcatFromSequence(SequenceConstruct(x, -x), axis=1, new_axis=1)",
        "stacking would take an Unsqueeze for each element",
    ),
    fires(
        "split_to_constructed_sequence",
        "s = SplitToSequence(x, 2, axis=1); SequenceAt(s, 0), SequenceAt(s, 1)",
        "Split",
    ),
    fires("split_to_constructed_sequence", "SequenceAt(SplitToSequence(x, axis=1, keepdims=0), 1)", "Split Squeeze"),
    stays(
        "split_to_constructed_sequence",
        "SequenceAt(SplitToSequence(x, 2), 0)",
        "the number of its parts is unknown, or large",
    ),
    stays(
        "split_to_constructed_sequence",
        "SequenceAt(SplitToSequence(Squeeze(x), [[1, 2]], axis=-1), 1)",
        "its sizes are no constant number or list, or there is no Split for its type",
    ),
    fires("resolve_optional", "o = Optional(x); Relu(OptionalGetElement(o)), OptionalHasElement(o)", "Relu"),
    stays(
        "resolve_optional",
        "(optional(float[3]) o) => (bool y) {y = OptionalHasElement(o)}",
        "the optional comes from elsewhere",
        feeds=[{"o": None}],
    ),
    fires(
        "split_to_constructed_sequence",
        "SequenceAt(SplitToSequence(Squeeze(x), [1, 2], axis=-1), 1)",
        "Squeeze Split",
    ),
    stays(
        "split_to_constructed_sequence",
        "SequenceAt(SplitToSequence(x, 1, axis=1, keepdims=0), 1)",
        "runtimes disagree about whether its axis stays",
    ),
    stays(
        "expand_later",
        "Div(6, Expand(i * 0, Shape(x)))",
        "the broadcast is an exponent or an integer divisor",
        i="int64[1]",
        x="float[N]",
    ),
    stays(
        "remove_expand_before_broadcast",
        "x ** Expand(3.0, Shape(x))",
        "the broadcast decides the shape, or is that of an exponent or an integer divisor",
    ),
    stays(
        "cancel_transposes",
        "e = Exp(x); Transpose(e + Transpose(e))",
        "the region meets itself in another layout, so a Transpose stays",
        x="float[N,N]",
    ),
    stays(
        "cancel_transposes",
        "e = Exp(x); t = Transpose(e); Where(Less(t, e), t, 0.5)",
        "the region meets itself in another layout, so a Transpose stays",
        x="float[N,N]",
    ),
    fires("transpose_without_merging", MERGED.format([2, 3, 5, 4]), "Transpose", x="float[2,3,4,5]"),
    stays(
        "transpose_without_merging",
        MERGED.format([3, 2, 5, 4]),
        "the second view does not undo the first",
        x="float[2,3,4,5]",
    ),
    fires(
        "reduce_without_transpose",
        "ReduceSum(Transpose(x, perm=[0, 2, 1]), [1], keepdims=0)",
        "ReduceSum",
        x="float[N,2,3]",
    ),
    stays(
        "reduce_without_transpose",
        "ReduceSum(Transpose(x, perm=[0, 2, 1]), [0], keepdims=0)",
        "the axes that are left change their order",
        x="float[N,2,3]",
    ),
    fires(
        "gather_columns",
        COLUMNS + "Gather(Reshape(x, [-1]), rows * Shape(x, start=1) + columns)",
        "Shape Gather Range Gather",
        **PREFIX,
    ),
    fires(
        "gather_columns",
        COLUMNS + PAIRED.format("rows + 0 * columns", "columns + 0 * rows"),
        "Shape Gather Range Gather",
        **PREFIX,
    ),
    stays(
        "gather_columns",
        COLUMNS + "Gather(Reshape(x, [-1]), rows + columns)",
        "the indices are no grid of all rows and the first columns",
        **PREFIX,
    ),
    fires("gather_with_its_axis", "Unsqueeze(Gather(x, 1, axis=1), [1])", "Gather"),
    stays("gather_with_its_axis", "Unsqueeze(Gather(x, 1, axis=1), [0])", "the new axis is another"),
    fires("merge_gathers", "-Concat(*(Unsqueeze(Gather(x, i), [0]) for i in range(3)), axis=0)", "Neg", x="float[3,4]"),
    fires("merge_gathers", "Concat(Gather(x, [2], axis=1), Gather(x, [-3, 1], axis=1), axis=1)", "Gather"),
    stays(
        "merge_gathers",
        "Concat(Gather(x, [2], axis=1), Gather(x, [0], axis=1), axis=0)",
        "they are not constant Gathers of one value on the joined axis",
    ),
    fires(
        "scatter_as_concat",
        f"ScatterND(x, {PLACES}[:, :2], Sigmoid(Slice(x, [0], [2], [1])))",
        "Split Sigmoid Concat",
        x="float[5,4]",
    ),
    fires("scatter_as_concat", f"ScatterND(x, {PLACES}[1:3], rand(2, 4))", "Split Concat", x="float[5,4]"),
    stays(
        "scatter_as_concat",
        f"ScatterND(x, {PLACES}[:, ::2], rand(5, 2))",
        "the places are no unbroken stretch",
        x="float[5,4]",
    ),
    stays(
        "scatter_as_concat",
        f"ScatterND(x, {PLACES}[:, :2], rand(5, 2), reduction='add')",
        "it does not plainly assign some places on one axis",
        x="float[5,4]",
    ),
    fires("scatters_as_gather", FILLED.format("1::2"), "Neg Concat Gather", x="float[5,2]"),
    stays("scatters_as_gather", FILLED.format("::3"), "the two do not share out the axis", x="float[5,2]"),
    fires(
        "cancel_transposes",
        NHWC.format("Pad(PRelu(Elu(t), rand(2)), [0, 1, 1, 0] * 2, mode='reflect')"),
        "Elu PRelu Pad",
        x="float[N,2,3,3]",
    ),
    fires("cancel_transposes", NHWC.format(QDQ), "QuantizeLinear DequantizeLinear", x="float[N,2,3,3]"),
    stays(
        "cancel_transposes",
        NHWC.format(QDQ.replace("(t,", "(t + y,")),
        "a new Transpose could come between a quantizer and its op",
        x="float[N,2,3,3]",
        y="float[N,3,3,2]",
    ),
    fires("cancel_transposes", NHWC.format(GATE), "ReduceMean MatMul Sigmoid Unsqueeze Mul", x="float[N,2,3,3]"),
    fires("cancel_transposes", LAST + "ArgMax(Relu(t), axis=-1, keepdims=0)", "Relu ArgMax", x="float[N,2,3,3]"),
    stays("cancel_transposes", LAST + "ArgMax(t, axis=1, keepdims=0)", "as many Transposes", x="float[N,2,3,3]"),
    fires(
        "cancel_transposes_across_reductions",
        LAST + "Flatten(ReduceMax(Tanh(t), [1, 2]))",
        "Tanh ReduceMax",
        x="float[N,2,3,3]",
    ),
    stays(
        "cancel_transposes_across_reductions", LAST + "ReduceMax(t, [1]), t", "as many Transposes", x="float[N,2,3,3]"
    ),
    fires(
        "cancel_transposes",
        NHWC.format("Tile(t, Cast(Cast(r, to=BOOL), to=INT64) + 1)"),
        "Cast Cast Add Gather Tile",
        x="float[N,2,3,3]",
        r="int64[4]",
    ),
    stays(
        "cancel_transposes",
        "Transpose(Resize(Transpose(x, perm=[0, 3, 1, 2]), None, [1.0, 1.0, 2.0, 2.0]), perm=[0, 2, 3, 1])",
        "no small region",
        x="float[N,2,3,3]",
    ),
]

test_movement = checking(CASES)
