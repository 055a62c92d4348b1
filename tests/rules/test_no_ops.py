import numpy as np

from rule_cases import checking, fires, stays

IMAGE = "float[N,2,4,4]"
LSTM = "LSTM(x, rand(1, 8, 3), rand(1, 8, 2), None, None, {}, hidden_size=2)"

SLICED_STATE = """h = Slice(ConstantOfShape(Concat([2], Shape(x, start=1, end=2), [3], axis=0)), [1], [2], [0])
    LSTM(x, rand(1, 12, 3), rand(1, 12, 3), None, None, h, h, hidden_size=3)"""

ZERO_STATE = {"enable": "remove_zero_state"}
CASES = [
    fires("remove_identity", "Relu(Identity(x))", "Relu"),
    fires("remove_identity", "Identity(Relu(x))", "Relu"),
    stays("remove_identity", "Identity(x)", "both names must stay"),
    stays("remove_identity", "y = Relu(x); y, Identity(y)", "both names must stay"),
    fires("remove_dropout", "Relu(Dropout(x, 0.5, False))", "Relu"),
    fires("remove_dropout", "Relu(Dropout(x, ratio=0.5))", "Relu", opset=10),
    stays("remove_dropout", "Relu(Dropout(x, 0.0, True))", "it may be training"),
    stays("remove_dropout", "Dropout(x, n=2)", "its mask is read"),
    fires("remove_cast", "Relu(Cast(x, to=FLOAT))", "Relu"),
    stays("remove_cast", "Neg(Cast(x, to=INT32))", "it changes the type, or saturates"),
    fires("remove_reshape", "Relu(Tile(Expand(Flatten(Reshape(x, [-1, 3])), [1, 3]), [1, 1]))", "Relu"),
    stays("remove_reshape", "Relu(Expand(x, [4, 1]))", "the shape may change"),
    stays("remove_reshape", "Relu(Expand(x, [1, 1, 1]))", "the shape may change"),
    fires("remove_transpose", "Relu(Transpose(x, perm=[0, 1]))", "Relu"),
    stays("remove_transpose", "Relu(Transpose(x))", "it moves axes", x="float[3,3]"),
    fires("remove_pad", "Relu(Pad(x, [0, 0, 0, 0]))", "Relu"),
    fires("remove_pad", "Relu(Pad(x, pads=[0, 0, 0, 0]))", "Relu", opset=10),
    stays("remove_pad", "Relu(Pad(x, [0, 1, 0, -1]))", "it may pad or crop"),
    fires("remove_slice", "Relu(Slice(x, [0, -3], [END, 3]))", "Relu"),
    fires("remove_slice", "Relu(Slice(x, [0], Shape(x, end=1)))", "Relu"),
    stays("remove_slice", "Relu(Slice(x, [END], [-END], [1], [-1]))", "it may not take everything in order"),
    stays("remove_slice", "Relu(Slice(x, [0], [3]))", "it may not take everything in order"),
    fires("remove_gather", "Relu(Gather(x, [0, 1, 2], axis=1))", "Relu"),
    stays("remove_gather", "Relu(Gather(x, [0, 2, 1], axis=1))", "its indices are not 0, 1, …"),
    fires("remove_single", "Relu(Sum(Split(Concat(x, axis=0), [3], axis=1)))", "Relu"),
    stays("remove_single", "Concat(x, x, axis=0)", "it has several parts"),
    fires("remove_empty_operands", "Relu(Concat(x, rand(0, 3), axis=0))", "Relu"),
    stays(
        "remove_empty_operands",
        "Concat(x, y, axis=0)",
        "no operand is surely empty along its axis, or all are",
        x="float[N,3]",
        y="float[M,3]",
    ),
    stays(
        "remove_empty_operands",
        "Shape(Concat(x, rand(0, 3), axis=1))",
        "no operand is surely empty along its axis, or all are",
    ),
    fires("remove_reduce", "Relu(ReduceSum(x, [1]))", "Relu", x="float[N,1]"),
    fires("remove_reduce", "Relu(ReduceMax(x, [1], keepdims=0))", "Squeeze Relu", x="float[N,1]"),
    fires("remove_reduce", "Relu(ReduceSum(x, noop_with_empty_axes=1))", "Relu"),
    stays("remove_reduce", "Relu(ReduceSum(x, [0]))", "an axis may be longer than 1"),
    stays(
        "remove_reduce",
        "1.0 / ReduceSum(x, [1])",
        "the sign of a zero may change, and reaches a divisor",
        x="float[N,1]",
    ),
    fires("remove_resize", "Relu(Resize(x, None, [1.0, 1.0, 1.0, 1.0], mode='linear'))", "Relu", x=IMAGE),
    stays(
        "remove_resize", "Relu(Resize(x, None, [1.0, 1.0, 1.1, 1.1], mode='linear'))", "it may scale or shift", x=IMAGE
    ),
    fires("remove_neutral_operand", "Relu(((1.0 * x / 1.0 - 0.0) + -0.0) ** 1.0)", "Relu"),
    fires("remove_neutral_operand", "Neg(x + 0)", "Neg", x="int64[N]"),
    fires("remove_neutral_operand", "Not(Or(And(x, True), False))", "Not", x="bool[N]"),
    stays(
        "remove_neutral_operand",
        "0.0 - x, 1.0 / x, 1.0 ** x, 1.0 / (x + 0.0)",
        "no operand is neutral and leaves the shape as it is",
    ),
    stays(
        "remove_neutral_operand",
        "Relu(x * [1.0, 1.0, 1.0])",
        "no operand is neutral and leaves the shape as it is",
        x="float[N]",
    ),
    fires("remove_added_zero", "Relu(x + 0.0)", "Relu"),
    fires("remove_added_zero", "1.0 / Exp(x + 0.0)", "Exp Div"),
    stays("remove_added_zero", "1.0 / Tanh(x * -0.0 + 0.0)", "the sign of a zero may change, and reaches a divisor"),
    stays("remove_added_zero", "Relu(x + 0.0)", "the rule is switched off, or was dropped", options={"exact": True}),
    stays("remove_added_zero", "Relu(x + [[[0.0]]])", "no operand is zero and leaves the shape as it is"),
    fires("remove_zero_bias", "Conv(x, rand(2, 2, 1, 1), [0.0, 0.0])", "Conv", x=IMAGE),
    stays("remove_zero_bias", "Conv(x, rand(2, 2, 1, 1), [0.0, 1.0])", "its bias is not zero", x=IMAGE),
    stays("remove_zero_bias", "Gemm(x, rand(3, 2), [0.0, 0.0])", "a Gemm without a bias needs opset 11", opset=9),
    fires("remove_zero_state", LSTM.format("np.zeros((1, 2, 2), 'f')"), "LSTM", options=ZERO_STATE, x="float[4,2,3]"),
    stays(
        "remove_zero_state",
        LSTM.format("np.ones((1, 2, 2), 'f')"),
        "it has no initial state of zeros",
        options=ZERO_STATE,
        x="float[4,2,3]",
    ),
    fires("remove_repeated_op", "Relu(Relu(x))", "Relu"),
    stays("remove_repeated_op", "Floor(Abs(x))", "the two ops differ"),
    fires("remove_double_negation", "Relu(-(-x))", "Relu"),
    stays("remove_double_negation", "Neg(BitwiseNot(x))", "the two ops differ", x="int32[N]"),
    fires("remove_decided_logic", "Not(And(x, x))", "Not", x="bool[N]"),
    fires("remove_decided_logic", "Not(Or(x, [True, True]))", "", x="bool[2]"),
    stays(
        "remove_decided_logic", "Not(Or(x, True))", "no operand decides it and has the shape of its result", x="bool[N]"
    ),
    fires("remove_decided_where", "Relu(Where([False, False, False], 1.0, x))", "Relu"),
    stays("remove_decided_where", "Relu(Where(True, 1.0, x))", "it may broadcast what it chooses"),
    stays("remove_decided_where", "Relu(Where([True, False, True], x, -x))", "its condition may vary"),
    fires("remove_overwritten_data", "Relu(ScatterND(x, [[0], [1]], -x))", "Neg Relu", x="float[2,3]"),
    stays(
        "remove_overwritten_data", "Relu(ScatterND(x, [[1], [0]], -x))", "its indices are not in order", x="float[2,3]"
    ),
    stays(
        "remove_overwritten_data",
        "Relu(ScatterND(x, [[0], [1]], Exp(x), reduction='add'))",
        "it combines the old elements with the new",
        x="float[2,3]",
    ),
    stays(
        "remove_decided_where", "1.0 / Where(True, x * 0.0, x)", "the sign of a zero may change, and reaches a divisor"
    ),
    fires(
        "remove_overwritten_data",
        "-ScatterND(x, Unsqueeze(Range(0, Gather(Shape(x), 0), 1), [-1]), Relu(x))",
        "Relu Neg",
    ),
    fires(
        "remove_zero_state",
        SLICED_STATE,
        "LSTM",
        options=ZERO_STATE,
        x="float[5,N,3]",
        feeds=[{"x": np.ones((5, 2, 3), "f")}],
    ),
]

test_no_ops = checking(CASES)
