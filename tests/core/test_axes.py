"""What each op says of its axes, checked against onnxruntime."""

import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from graphlathe.analysis.axes import destination, sources, view_groups
from graphlathe.analysis.infer import Inference, assign
from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import scan
from graphlathe.ops.definition import _OPS
from graphs import feed_for, model, session

X, IMAGE, HEADS = "float[2,3,4]", "float[2,4,4,6]", "float[2,2,3,4]"
KEYS, TOKENS = "float[2,2,5,4]", "int64[2,3]"
BYTE = "f32(1), np.uint8(1)"
ONES = "np.arange(8, dtype='u1').reshape"


class Case(NamedTuple):
    code: str
    routes: str
    """For each of the model's inputs, where its axes end up in the first output. A dot stands for a mixed axis."""
    inputs: dict
    opset: int


def case(code, routes, opset=23, **inputs):
    return Case(code, routes, inputs or {"x": X}, opset)


def each(ops, arguments, routes, **keywords):
    return [case(f"{op}({arguments})", routes, **keywords) for op in ops.split()]


REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"
CASES = [
    *each("Tanh Identity Dropout MS_Gelu MS_QuickGelu", "x", "012"),
    *each("Add PRelu", "x, y", "012 12", x=X, y="float[3,1]"),
    case("CastLike(x, y)", "012 .", x=X, y="double[3]"),
    case("Expand(x, [5, 1, 1, 1])", "123"),
    case("Reshape(x, [0, 0, 2, 2])", "01."),
    case("Reshape(x, [-1, 4])", "..1"),
    case("Reshape(x, [3, 2, -1])", "..2"),
    case("Flatten(x)", "0.."),
    case("Squeeze(x, [0])", ".012", x="float[1,1,3,4]"),
    case("Squeeze(x)", "0.1", x="float[2,1,4]"),
    case("Unsqueeze(x, [0, -2])", "124"),
    case("Transpose(x, perm=[1, 2, 0])", "201"),
    case("Concat(x, y, axis=1)", "0.2 0.2", x=X, y="float[2,1,4]"),
    case("Split(x, [1, 3], axis=-1, n=2)", "01."),
    case("Slice(x, [0, 1], [END, 3], [0, 2])", "01."),
    case("Slice(x, [-1], [-END], [1], [-1])", "0.2"),
    case("Tile(x, [1, 2, 1])", "0.2"),
    case("Pad(x, [0, 1, 0, 0, -1, 0])", "0.2"),
    case("Trilu(x)", "0.."),
    case("Gather(x, i, axis=1)", "0.3 12", x=X, i="int64[3,2]"),
    case("GatherElements(x, i, axis=2)", "0.. 0..", x=X, i="int64[2,2,4]"),
    case("ScatterElements(x, i, y, axis=2)", "01. 01. 01.", x=X, i="int64[2,3,1]", y="float[2,3,1]"),
    case("Scatter(x, i, y, axis=2)", "01. 01. 01.", 10, x=X, i="int64[2,3,1]", y="float[2,3,1]"),
    case("GatherND(x, i, batch_dims=1)", "0.2 01.", x=X, i="int64[2,5,1]"),
    case("OneHot(i, 4, f32([0, 1]), axis=1)", "02", i=TOKENS),
    *each(f"{REDUCTIONS} ReduceSumSquare", "x, [1], keepdims=0", "0.1"),
    *each("ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization", "x, axis=1", "0.2"),
    case("Softmax(x, axis=1)", "0..", 11),
    case("TopK(x, [2], axis=1, n=2)", "0.2"),
    case("CumSum(x, 1)", "0.2"),
    case("CumProd(x, 1)", "0.2", 26),
    case("DFT(x, None, 1)", "0..", x="float[2,4,1]"),
    case("STFT(x, 2, None, 4)", "0..", x="float[2,8,1]"),
    case("LayerNormalization(x, g, n=3)", "01. 1.", x=X, g="float[3,4]"),
    case("RMSNormalization(x, rand(3, 4), axis=1)", "0.."),
    case("SimplifiedLayerNormalization(x, rand(4))", "01."),
    case("LayerNormalization(x, rand(4), rand(4))", "01.", 13),
    case("BatchNormalization(x, rand(3), rand(3), rand(3), [1.0, 2.0, 3.0])", "0.2"),
    case("InstanceNormalization(x, rand(3), rand(3))", "0.."),
    case("GroupNormalization(x, rand(4), rand(4), num_groups=2)", "0...", x=IMAGE),
    case("LRN(x, size=3)", "0...", x=IMAGE),
    *each("Conv ConvTranspose MS_FusedConv", "x, rand(4, 4, 3, 3)", "0...", x=IMAGE),
    case(f"ConvInteger(x, {ONES}(2, 4, 1, 1))", "0...", x="uint8[2,4,3,3]"),
    case(f"QLinearConv(x, {BYTE}, {ONES}(2, 4, 1, 1), {BYTE}, {BYTE})", "0...", x="uint8[2,4,3,3]"),
    *each("AveragePool LpPool", "x, kernel_shape=[2, 2]", "01..", x=IMAGE),
    case("MaxPool(x, kernel_shape=[2, 2], n=2)", "01..", x=IMAGE),
    *each("GlobalAveragePool GlobalLpPool GlobalMaxPool", "x", "01..", opset=18, x=IMAGE),
    *each("DepthToSpace SpaceToDepth", "x, blocksize=2", "0...", x=IMAGE),
    case("Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode='linear')", "01..", x=IMAGE),
    case("Upsample(x, [1.0, 1.0, 2.0, 2.0])", "01..", 9, x=IMAGE),
    case("GridSample(x, g)", "0... 0...", x=IMAGE, g="float[2,3,3,2]"),
    case("x @ w", "12. 01.3", x=X, w="float[5,1,4,2]"),
    case("x @ w", "01. .", x=X, w="float[4]"),
    case("w @ x", "0.1 .", x=X, w="float[3]"),
    case("Gemm(a, b, c, transA=1, transB=1)", ".0 1. 1", a="float[3,2]", b="float[4,3]", c="float[4]"),
    case("MS_FusedGemm(a, b, activation='Relu')", "0. .1", a="float[2,3]", b="float[3,4]"),
    *each("MS_FusedMatMul MS_TransposeMatMul", "x, y, transB=1", "01. 02.", x=X, y="float[2,5,4]"),
    case("Einsum(x, y, equation='...ij,jkk->k...i')", "12. ...", x=X, y="float[4,2,2]"),
    case("MatMulInteger(x, w, None, np.uint8([1, 2]))", "01. ..", x="uint8[2,3,4]", w="uint8[4,2]"),
    case("MS_MatMulInteger16(x, w)", "0. .1", x="int16[3,4]", w="int16[4,2]"),
    case(f"MS_MatMulIntegerToFloat(x, {ONES}(4, 2), f32(0.1), f32([1, 2]))", "01.", x="uint8[2,3,4]"),
    case(f"QLinearMatMul(x, {BYTE}, w, {BYTE}, {BYTE})", "01. .2", x="uint8[2,3,4]", w="uint8[4,2]"),
    case(f"MS_MatMulNBits(x, {ONES}(1, 1, 8), [0.5], K=16, N=1, bits=4, block_size=16)", "01.", x="float[2,3,16]"),
    case(f"MS_MatMulBnb4(x, {ONES}(8), [0.5], K=16, N=1, block_size=16, quant_type=1)", "01.", x="float[2,3,16]"),
    *each("QuantizeLinear MS_QuantizeLinear", "x, [0.1, 0.2, 0.3], np.uint8([9, 8, 7]), axis=1", "0.2"),
    case("DequantizeLinear(q, s, axis=2, block_size=2)", "01. 01.", q="int8[2,3,4]", s="float[2,3,2]"),
    *each("MS_DequantizeLinear", f"q, {BYTE}", "012", q="uint8[2,3,4]"),
    *each("MS_QLinearLeakyRelu MS_QLinearSigmoid", f"q, {BYTE}, {BYTE}", "012", q="uint8[2,3,4]"),
    case(f"MS_QLinearGlobalAveragePool(q, {BYTE}, {BYTE})", "0...", q="uint8[2,3,4,4]"),
    case(f"MS_QLinearAveragePool(q, {BYTE}, {BYTE}, kernel_shape=[2, 2])", "0...", q="uint8[2,3,4,4]"),
    case("RNN(x, rand(1, 2, 4), rand(1, 2, 2), hidden_size=2, n=2)", ".2."),
    case("GRU(x, rand(1, 6, 4), rand(1, 6, 2), hidden_size=2, n=2)", ".2."),
    case("LSTM(x, rand(1, 8, 4), rand(1, 8, 2), None, None, h, hidden_size=2, n=3)", ".2. .2.", x=X, h="float[1,3,2]"),
    case("Attention(q, k, v, m)", "0.2. 0... 0... 2.", q=HEADS, k=KEYS, v=KEYS, m="float[3,5]"),
    case("Attention(q, k, v, is_causal=1)", "0... 0... 0...", q=HEADS, k=HEADS, v=HEADS),
    case(
        "Attention(q, k, v, m, a, b, q_num_heads=2, kv_num_heads=2, n=3)",
        "01. 0.. 0.. 0.1. 0... 0...",
        **dict.fromkeys("qkv", X),
        m="float[2,1,3,8]",
        **dict.fromkeys("ab", "float[2,2,5,2]"),
    ),
    case("RotaryEmbedding(x, c, s)", "0.2. 02. 02.", x=HEADS, c="float[2,3,2]", s="float[2,3,2]"),
    case("RotaryEmbedding(x, rand(3, 1), rand(3, 1), p, num_heads=2)", "01. 01", x=X, p=TOKENS),
    case("MS_RotaryEmbedding(x, p, rand(3, 2), rand(3, 2))", "0.2. 02", x=HEADS, p=TOKENS),
    case("MS_RotaryEmbedding(x, [0], rand(3, 2), rand(3, 2))", "0...", x=HEADS),
    *each("MS_BiasGelu MS_FastGelu", "x, rand(4)", "01."),
    case("MS_SkipLayerNormalization(x, s, rand(4))", "01. 01.", x=X, s=X),
    case("MS_SkipSimplifiedLayerNormalization(x, s, rand(4))", "01. .1.", x=X, s="float[1,3,4]"),
    case(
        "MS_EmbedLayerNormalization(i, None, rand(3, 4), rand(3, 4), None, rand(4), rand(4), n=2)", "0.", i="int32[2,3]"
    ),
    case(
        "MS_EmbedLayerNormalization(i, None, rand(3, 4), rand(3, 4), None, rand(4), rand(4), None, p, n=3)",
        "01 01",
        **dict.fromkeys("ip", "int32[2,3]"),
    ),
    case(
        "MS_Attention(x, rand(4, 12), rand(12), None, p, num_heads=2, n=2)",
        "0.. .0...",
        x=X,
        p="float[2,2,2,5,2]",
    ),
    case(
        "MS_MultiHeadAttention(q, k, v, None, None, b, num_heads=2)",
        "01. 0.. 0.. ..1.",
        q=X,
        **dict.fromkeys("kv", "float[2,5,4]"),
        b="float[1,2,3,5]",
    ),
    case("MS_MultiHeadAttention(q, k, v, num_heads=2, unidirectional=1)", "0.. 0.. 0..", q=X, k=X, v=X),
    case(
        "MS_GroupQueryAttention(q, k, v, None, None, np.int32([2, 2]), np.int32(3), num_heads=2, kv_num_heads=1, n=3)",
        "0.. 0.. 0..",
        q="float[2,3,16]",
        **dict.fromkeys("kv", "float[2,3,8]"),
    ),
]


@functools.cache
def built(code, opset=23, **inputs):
    """A model, and its one node with all shapes inferred."""
    proto = model(code, opset, **inputs)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(proto, path := Path(folder) / "model.onnx")
        loaded = read_model(scan(path))
        inference = Inference(loaded)
        for value in loaded.graph.inputs:
            assign(value, inference.declared(value))
        inference.graph(loaded.graph)
    [node] = loaded.graph.nodes
    return proto, node


def assert_same(got, wanted):
    np.testing.assert_allclose(got.astype("d"), wanted.astype("d"), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.code.partition("(")[0])
def test_kept_axes_hold_in_onnxruntime(case):
    proto, node = built(case.code, case.opset, **case.inputs)
    names, runner = [value.name for value in node.inputs], session(proto)
    feed, other = (feed_for(proto, (), seed) for seed in (1, 2))
    claimed = [
        [destination(node, names.index(name), axis) for axis in range(array.ndim)] for name, array in feed.items()
    ]
    assert " ".join("".join("." if to is None else str(to) for to in route) for route in claimed) == case.routes
    for output, result in enumerate(runner.run(None, feed)):
        for axis, size in enumerate(result.shape):
            cuts = {names[index]: source for index, source in sources(node, axis, output).items()}
            fed = {name: source for name, source in cuts.items() if name in feed}
            for name, source in fed.items():  # another first slice changes no other slice
                parts = other[name].take([0], source), np.delete(feed[name], 0, source)
                changed = runner.run(None, feed | {name: np.concatenate(parts, source)})[output]
                assert_same(np.delete(changed, 0, axis), np.delete(result, 0, axis))
            if fed:  # all slices are treated alike
                order = np.roll(np.arange(size), 1)
                rolled = {name: feed[name].take(order, source) for name, source in fed.items()}
                assert_same(runner.run(None, feed | rolled)[output], result.take(order, axis))


def test_every_op_that_states_routes_has_a_case():
    stated = {name for name, op in _OPS.items() if op.routes}
    assert stated - {built(case.code, case.opset, **case.inputs)[1].op for case in CASES} == set()


@pytest.mark.parametrize(
    ("before", "after", "groups"),
    [
        ((2, 3, 4), (6, 2, 2), [([0, 1], [0]), ([2], [1, 2])]),
        ((1, 3, 4), (3, 4, 1), [([0], []), ([1], [0]), ([2], [1]), ([], [2])]),
        ((2, 3), (3, 2), [([0, 1], [0, 1])]),
        ((0, 2, 3), (0, 3, 2), [([0, 1, 2], [0, 1, 2])]),
    ],
)
def test_a_view_is_cut_into_its_smallest_groups(before, after, groups):
    assert [(list(group.before), list(group.after)) for group in view_groups(before, after)] == groups


def test_a_view_keeps_dynamic_axes_and_an_unknown_rank_keeps_none():
    _, node = built("Reshape(x, [0, 0, 2, 2])", x="float[B,S,4]")
    assert [sources(node, axis) for axis in range(4)] == [{0: 0}, {0: 1}, {}, {}]
    assert destination(built("Squeeze(x)", x="float[B,3]")[1], 0, 1) is None
