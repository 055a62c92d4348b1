import numpy as np
import pytest
from onnx import numpy_helper

from graphs import fired, model, optimize
from rule_cases import checking, fires, stays

IMAGE = "float[N,4,5,5]"
CONV = "Conv(x, rand(4, 4, 3, 3), rand(4))"
TEXT = "float[B,S,3]"
EARLIER = "fold_into_earlier_weights"
GELU = "{0} * (Erf({0} / math.sqrt(2)) + 1.0) * 0.5"
PADS = [0, 0, 1, 2, 0, 0, 1, 0]
TIED = "w = rand(4096, 16); Gather(w, i) @ Transpose(w)"


def batch_norm(x, extra=""):
    return f"BatchNormalization({x}, rand(4), rand(4), rand(4), abs(rand(4)) + f32(0.5){extra})"


UNSHUFFLE = "Conv(Reshape(Transpose(Reshape(x, [-1, 2, 2, 2, 2, 2]), perm={}), [-1, 8, 2, 2]), rand(3, 8, 1, 1))"
FOCUS = """parts = (Slice(x, [*corner], [END, END], [2, 3], [2, 2]) for corner in [{}])
    Conv(Concat(*parts, axis=1), rand(4, 12, 3, 3), pads=[1, 0, 1, 1])"""
IN_BATCH = """swap = lambda t: Transpose(t, perm=[1, 0, 2, 3])
    c = Conv(swap(SpaceToDepth(swap(x), blocksize=2)), rand(3, 2, 3, 3))
    swap(DepthToSpace(swap(c), blocksize=2, mode='{}'))"""
INTEGER_CONV = "ConvInteger(Pad(x, [0, 0, 1, 1] * 2), np.arange(18, dtype=np.uint8).reshape(2, 1, 3, 3){})"
SIAMESE = """w, p = rand(32, 32, 1, 1), [abs(rand(32)) + 1 for _ in range(4)]
    BatchNormalization(Conv(x, w), *p), BatchNormalization(Conv(-x, w), *{})"""
FLAT = "Reshape(Reshape(x, [6, 4, 5]) @ Reshape(y, [6, 5, 6]), {})"
ORDER = "fold_channel_order_into_conv"
SHUFFLED = "Conv(Gather(x, {}, axis=1), rand(4, {}, 3, 3), pads=[1, 1, 1, 1]{})"

CASES = [
    fires(ORDER, SHUFFLED.format([1, -2, 3, 0], 4, ""), "Conv", x=IMAGE),
    fires(
        ORDER,
        """t = Transpose(Gather(x, [1, 2, 0], axis=3), perm=[0, 3, 1, 2])
        Conv(t - rand(3, 1, 1), rand(4, 3, 3, 3), pads=[1, 1, 1, 1])""",
        "Transpose Sub Conv",
        x="float[N,5,6,3]",
    ),
    stays(ORDER, SHUFFLED.format([2, 1, 0], 3, ""), "the Gather drops or repeats channels", x=IMAGE),
    stays(ORDER, SHUFFLED.format([2, 1, 1, 0], 4, ""), "the Gather drops or repeats channels", x=IMAGE),
    stays(ORDER, SHUFFLED.format([3, 2, 1, 0], 2, ", group=2"), "the Conv has groups", x=IMAGE),
    fires(EARLIER, batch_norm(CONV), "Conv", x=IMAGE),
    fires(EARLIER, batch_norm("Conv(x, rand(4, 2, 3, 3), group=2)"), "Conv", x=IMAGE),
    fires(EARLIER, batch_norm("ConvTranspose(x, rand(4, 2, 2, 2), group=2)"), "ConvTranspose", x=IMAGE),
    fires(EARLIER, f"(1.0 - {CONV} * rand(4, 1, 1)) / 3.0 + rand(1, 4, 1, 1)", "Conv", x=IMAGE),
    stays(EARLIER, f"{CONV} + rand(3)", "it varies along another axis than the channels", x=IMAGE),
    stays(EARLIER, f"2.0 / {CONV}", "it is no fixed scale or shift, or so large a shift that it rounds", x=IMAGE),
    stays(EARLIER, f"c = {CONV}; c, {batch_norm('c')}", "what it scales or shifts has other readers", x=IMAGE),
    stays(
        EARLIER,
        batch_norm(CONV, ", training_mode=1, n=3") + "[0]",
        "it is no fixed scale or shift, or so large a shift that it rounds",
        x="float[2,4,5,5]",
    ),
    stays(
        EARLIER,
        f"QuantizeLinear({batch_norm(CONV)}, 0.1)",
        "what it scales or shifts also reaches a quantizer or a step",
        x=IMAGE,
    ),
    stays(
        EARLIER,
        "w = rand(64, 4, 3, 3); Conv(x, w) * 2.0, Conv(Relu(x), w) * 3.0",
        "the weight is computed, or has other readers",
        x=IMAGE,
    ),
    stays(
        EARLIER,
        "Conv(Tanh(x), f16([[[[400]]]])) * 400.0",
        "the new weight would be larger, overflow or flush to zero",
        x="float16[1,1,2,2]",
    ),
    stays(
        EARLIER,
        "Conv(x, f16([[[[1e-4]]]])) * 1e-4",
        "the new weight would be larger, overflow or flush to zero",
        x="float16[1,1,2,2]",
    ),
    fires(EARLIER, "(x @ rand(3, 4) + rand(4)) * rand(4) - 1.0", "MatMul Add", x=TEXT),
    fires(EARLIER, "Gemm(x, rand(4, 3), rand(4), transB=1, alpha=2.0) * rand(4) + rand(4)", "Gemm"),
    fires(EARLIER, batch_norm("Gemm(x, rand(3, 4))"), "Gemm"),
    fires(EARLIER, "LayerNormalization(x, rand(3), rand(3)) * rand(3) + 1.0", "LayerNormalization"),
    fires(
        EARLIER,
        "Transpose(Reshape(x @ rand(3, 4), [0, 0, 2, 2]), perm=[0, 2, 1, 3]) * rand(2, 1, 1)",
        "MatMul Reshape Transpose",
        x=TEXT,
    ),
    fires(EARLIER, "(x @ rand(3, 4)) @ Transpose(Tanh(x @ rand(3, 4))) / 8.0", "MatMul MatMul Tanh Gemm"),
    fires(EARLIER, "(x @ rand(3, 2)) @ Tanh(x) / 8.0", "MatMul Tanh MatMul", x="float[N,2,3]"),
    fires(EARLIER, "a, b = Split(x @ rand(3, 4), [1, 3], axis=1, n=2); a * 3.0, b", "MatMul Split"),
    fires(EARLIER, f"Relu({CONV}) * 3.0", "Conv Relu", x=IMAGE),
    fires(EARLIER, "x * 2.0 * rand(3) / 5.0", "Mul"),
    stays(
        EARLIER,
        f"Relu({CONV}) * -3.0, Relu({CONV}) + 1.0",
        "only a positive scale passes a rectifier, and not in float16",
        x=IMAGE,
    ),
    stays(EARLIER, "x + 12582912.0 - 12582912.0", "it is no fixed scale or shift, or so large a shift that it rounds"),
    stays(
        EARLIER,
        "Gemm(x, rand(3, 2), [1e7, 1e7]) - 1e7",
        "it is no fixed scale or shift, or so large a shift that it rounds",
    ),
    stays(
        EARLIER,
        "Tanh(x) * 2.0 + 0.4 + 12582912.0 - 12582912.0",
        "it is no fixed scale or shift, or so large a shift that it rounds",
    ),
    stays(EARLIER, "Gemm(x, rand(3, 2), [1e7, 1e7]) * 3.0 - 3e7", "the bias is computed, or so large that it rounds"),
    stays(
        "fold_into_later_matmul",
        "Gemm(x - 6.0, rand(3, 2), [1e7, 1e7]) - 1e7",
        "the bias is computed, or so large that it rounds",
    ),
    stays(
        "fold_into_later_matmul",
        "(x - 6.0) @ rand(3, 2) + 1e7 - 1e7",
        "the bias is computed, or so large that it rounds",
        x=TEXT,
    ),
    stays(
        "fold_into_later_conv",
        "Conv(x - 6.0, rand(1, 4, 1, 1), [1e7]) - 1e7",
        "the bias is computed, or so large that it rounds",
        x=IMAGE,
    ),
    stays(EARLIER, "Tanh(x) * 512.0 * 512.0", "the joined constants would overflow or flush to zero", x="float16[3]"),
    stays(
        EARLIER,
        "Gemm(x, rand(3, 4), rand(4), beta=0.25) + rand(4)",
        "it varies from row to row, or the Gemm scales its bias",
    ),
    stays(EARLIER, "(x @ rand(3, 4)) * rand(2, 1)", "the op before it cannot take it", x="float[N,2,3]"),
    fires("merge_affine_chain", "((x + 1.0) * 2.0 - rand(3)) / 3.0", "Mul Add"),
    stays(
        "merge_affine_chain",
        "(x - 1e6) * 2.0 + 1.0",
        "fewer than three steps can be joined without lost digits or larger constants",
    ),
    fires("fold_into_later_conv", "Conv((x - rand(4, 1, 1)) / 3.0, rand(6, 2, 3, 3), group=2)", "Conv", x=IMAGE),
    fires(
        "fold_into_later_conv",
        "Conv(Transpose(x * rand(5), perm=[0, 3, 1, 2]), rand(2, 5, 3, 3), pads=[1] * 4)",
        "Transpose Conv",
        x=IMAGE,
    ),
    stays(
        "fold_into_later_conv",
        "Conv(x + 3.0, rand(2, 4, 3, 3), auto_pad='SAME_UPPER')",
        "the shift would also apply to the padding",
        x=IMAGE,
    ),
    stays(
        "fold_into_later_conv",
        f"Conv({GELU.format('x')}, rand(2, 4, 1, 1))",
        "it ends a Gelu or a normalization, which runtimes fuse",
        x=IMAGE,
    ),
    fires("fold_into_later_matmul", "(x * rand(3) + 1.0) @ rand(3, 4) + rand(4)", "MatMul Add", x=TEXT),
    fires("fold_into_later_matmul", "Gemm(x + rand(3), rand(4, 3), rand(4), transB=1, alpha=0.5)", "Gemm"),
    stays(
        "fold_into_later_matmul",
        "(x * rand(2, 1)) @ rand(3, 4)",
        "it varies along another axis than the one that is summed",
        x="float[N,2,3]",
    ),
    stays(
        "fold_into_later_matmul",
        "(x / Sqrt(ReduceMean(x * x, [-1]) + 1e-5) * rand(3)) @ rand(3, 4)",
        "it ends a Gelu or a normalization, which runtimes fuse",
        x=TEXT,
    ),
    fires("fold_pad", f"Conv(Pad(x, {PADS}), rand(2, 4, 3, 3), pads=[1, 0, 0, 1])", "Conv", x=IMAGE),
    fires("fold_pad", f"AveragePool(Pad(x, {PADS}), kernel_shape=[3, 3])", "AveragePool", x=IMAGE),
    fires("fold_pad_into_max_pool", f"MaxPool(Pad(x, {PADS}, -math.inf), kernel_shape=[3, 3])", "MaxPool", x=IMAGE),
    stays(
        "fold_pad_into_max_pool",
        f"MaxPool(Pad(x, {PADS}), kernel_shape=[3, 3])",
        "the Pad fills with something else than the op does",
        x=IMAGE,
    ),
    stays(
        "fold_pad",
        f"AveragePool(Pad(x, {PADS}), kernel_shape=[4, 4], pads=[1] * 4)",
        "its own padding does not count, and that of the Pad does",
        x=IMAGE,
    ),
    stays(
        "fold_pad",
        f"Conv(Pad(x, {PADS}, mode='reflect'), rand(2, 4, 3, 3))",
        "the Pad fills with something else than the op does",
        x=IMAGE,
    ),
    stays(
        "fold_pad",
        "Conv(Pad(x, [0, 0, -1, 0, 0, 0, 0, 0]), rand(2, 4, 3, 3))",
        "the Pad crops, or its widths are computed",
        x=IMAGE,
    ),
    fires("fuse_gemm", "rand(4) + x @ rand(3, 4)", "Gemm"),
    stays("fuse_gemm", "x @ rand(3, 4) + rand(4)", "its operands are not two matrices of floats", x=TEXT),
    stays("fuse_gemm", "x @ rand(3, 1) + rand(4)", "c may grow the result"),
    stays("fuse_gemm", "x @ [[1], [2]] + [3]", "its operands are not two matrices of floats", x="int64[N,2]"),
    fires("fold_transpose_into_gemm", "Gemm(Transpose(x), Transpose(x), transB=1)", "Gemm"),
    stays(
        "fold_transpose_into_gemm",
        "x @ Transpose(w)",
        "its operands are not two matrices of floats",
        x=TEXT,
        w="float[4,3]",
    ),
    fires("read_tied_weight_transposed", TIED, "Gather Flatten Gemm Shape Concat Reshape", i="int64[B,S]"),
    stays("read_tied_weight_transposed", TIED, "an axis may be empty, which needs opset 14", i="int64[B,S]", opset=13),
    fires(
        "gemm_without_reshapes",
        "Reshape(Gemm(Reshape(x, [-1, 3]), rand(3, 4), rand(4)), [-1, 2, 4])",
        "MatMul Add",
        x="float[N,2,3]",
    ),
    stays(
        "gemm_without_reshapes",
        "Reshape(Gemm(Reshape(x, [-1, 3]), rand(3, 4), rand(4)), [-1, 8])",
        "a Reshape changes the last axis, or the first has other readers",
        x="float[N,2,3]",
    ),
    fires("merge_matmuls", "x @ rand(3, 8) @ rand(8, 2)", "MatMul"),
    stays("merge_matmuls", "x @ rand(3, 1) @ rand(1, 8)", "one matrix would be larger than the two"),
    fires("merge_pointwise_conv", f"Conv({CONV}, rand(2, 4, 1, 1), rand(2))", "Conv", x=IMAGE),
    stays(
        "merge_pointwise_conv",
        f"Conv({CONV}, rand(2, 4, 1, 1), pads=[1] * 4), Conv({CONV}, rand(40, 4, 1, 1))",
        "the second is not pointwise, or one has groups",
        "one weight would be larger than the two",
        x=IMAGE,
    ),
    fires(
        "merge_parallel_convs",
        "Conv(x, rand(2, 4, 1, 1), rand(2)) + Conv(x, rand(2, 4, 3, 3), pads=[1] * 4)",
        "Conv",
        x=IMAGE,
    ),
    stays(
        "merge_parallel_convs",
        "Conv(x, rand(2, 4, 3, 1), pads=[1, 0] * 2) + Conv(x, rand(2, 4, 1, 3), pads=[0, 1] * 2)",
        "neither kernel fits inside the other, or a weight has other readers",
        x=IMAGE,
    ),
    stays(
        "fold_pad",
        f"AveragePool(Pad(x, {PADS}), kernel_shape=[2, 3])",
        "a window may hold only padding, or the input may be empty",
        x="float[N,1,H,4]",
    ),
    stays(
        EARLIER,
        "BatchNormalization(x, rand(1), rand(1), rand(1), [1.0]) * 2.0",
        "the op before it cannot take it",
        x="float[N]",
    ),
    stays(
        EARLIER,
        "Reshape(x * 2.0, [0, 4, 50, 50]) * rand(4, 1, 1)",
        "its result would grow the file",
        x="float[1,10000]",
    ),
    stays(
        EARLIER,
        "w = Identity(rand(9000)); x * 2.0 * w, x * 3.0 * w",
        "its result would grow the file",
        x="float[1,9000]",
    ),
    stays(EARLIER, "Gemm(x, rand(3, 9000)) + 2.0", "its result would grow the file", options={"skip": ["fuse_gemm"]}),
    stays(
        EARLIER,
        "a, b = Split(x @ rand(3, 4) / 3.0, [2, 2], axis=1, n=2); a * 3.0, QuantizeLinear(b, 0.1)",
        "what it scales or shifts also reaches a quantizer or a step",
    ),
    fires(
        EARLIER,
        "a, b = Split(x @ rand(4, 8), [4, 4], axis=1, n=2); (a @ b) * 0.5",
        "MatMul Split MatMul",
        x="float[4,4]",
    ),
    stays("merge_affine_chain", "(x + 2.0) * rand(9000) + 3.0", "its result would grow the file", x="float[1,9000]"),
    stays(
        "fold_into_later_conv", "Conv(x + 2.0, rand(9000, 2, 1))", "its result would grow the file", x="float[1,2,1]"
    ),
    stays(
        "fold_into_later_conv",
        "Conv(x * 2.0, [[[math.inf]]], rand(1))",
        "the new weights would not be finite, or would flush to zero",
        x="float[1,1,4]",
    ),
    stays(
        "fold_into_later_conv",
        "Conv(x - 2.0, [[[math.inf]]], rand(1))",
        "the new weights would not be finite, or would flush to zero",
        x="float[1,1,4]",
    ),
    stays(
        "merge_pointwise_conv",
        "Conv(Conv(x, [[[math.inf]]], rand(1)), [[[math.inf]]], rand(1))",
        "the new weights would not be finite",
        x="float[1,1,4]",
    ),
    stays(
        "fold_into_later_matmul",
        "Gemm(x - 2.0, [[math.inf]], rand(1))",
        "the new weights would not be finite, or would flush to zero",
        x="float[4,1]",
    ),
    stays("fold_into_later_matmul", "Gemm(x + 2.0, rand(3, 9000))", "its result would grow the file"),
    stays(
        EARLIER, "x * 1e30 * 1e30 * 1e-30", "it cannot join the step before it without larger constants or lost digits"
    ),
    stays(
        EARLIER, "x * 1e-30 * 1e-30 * 1e30", "it cannot join the step before it without larger constants or lost digits"
    ),
    fires("fold_blocks_into_conv", UNSHUFFLE.format([0, 1, 3, 5, 2, 4]), "Conv", x="float[1,2,4,4]"),
    fires("fold_blocks_into_conv", UNSHUFFLE.format([0, 3, 5, 1, 2, 4]), "Conv", x="float[1,2,4,4]"),
    stays(
        "fold_blocks_into_conv", UNSHUFFLE.format([0, 1, 2, 4, 3, 5]), "it is no pixel unshuffle", x="float[1,2,4,4]"
    ),
    fires("fold_blocks_into_conv", FOCUS.format("(0, 0), (1, 0), (0, 1), (1, 1)"), "Conv", x="float[N,3,8,8]"),
    stays(
        "fold_blocks_into_conv",
        FOCUS.format("(0, 0), (1, 0), (0, 1), (0, 1)"),
        "it does not join a block's pixels once each",
        x="float[N,3,8,8]",
    ),
    fires("space_to_batch_as_dilation", IN_BATCH.format("DCR"), "Conv", x="float[1,2,8,8]"),
    fires("space_to_batch_as_dilation", IN_BATCH.format("DCR"), "Conv", x="float[2,2,8,8]"),
    stays(
        "space_to_batch_as_dilation",
        IN_BATCH.format("CRD"),
        "the pixels come back in another order",
        x="float[2,2,8,8]",
    ),
    fires("fold_pad_into_integer_conv", INTEGER_CONV.format(""), "ConvInteger", x="uint8[1,1,4,4]"),
    stays(
        "fold_pad_into_integer_conv",
        INTEGER_CONV.format(", np.uint8(3)"),
        "the Pad fills with something else than the op does",
        x="uint8[1,1,4,4]",
    ),
    fires("fold_into_shared_weight", SIAMESE.format("p"), "Neg Conv Conv", x="float[N,32,3,3]"),
    stays(
        "fold_into_shared_weight",
        SIAMESE.format("p[::-1]"),
        "another reader of the weight is not normalized alike",
        x="float[N,32,3,3]",
    ),
    fires("multiply_without_flattening", FLAT.format([2, 3, 4, 6]), "MatMul", x="float[2,3,4,5]", y="float[2,3,5,6]"),
    stays(
        "multiply_without_flattening",
        FLAT.format([2, 3, 4, 6]),
        "their batches differ",
        x="float[2,3,4,5]",
        y="float[3,2,5,6]",
    ),
]

test_affine = checking(CASES)


@pytest.mark.parametrize("divisor", [8.0, 3.0])
def test_a_large_weight_is_scaled_with_one_rounding(divisor):
    before = model(f"x @ rand(3, 9000) / {divisor}")
    [weight] = optimize(before)[0].graph.initializer
    wanted = numpy_helper.to_array(before.graph.initializer[0]).astype("d") * (1 / divisor)
    np.testing.assert_array_equal(numpy_helper.to_array(weight), wanted.astype("f"))


@pytest.mark.parametrize("reader", ["{} @ rand(3, 8)", "Conv(Unsqueeze({}, [2]), rand(2, 3, 1))"])
@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_an_extreme_scale_stays_out_of_later_weights(reader, scale):
    _, report = optimize(model(reader.format(f"(Exp(x) * {scale})")))
    assert not fired(report) & {"fold_into_later_conv", "fold_into_later_matmul"}


def test_what_a_padded_max_pool_assumes_is_reported():
    _, report = optimize(model(f"MaxPool(Pad(x, {PADS}, -math.inf), kernel_shape=[3, 3])", x=IMAGE))
    assert any("holds only -∞" in assumption for assumption in report.validation.assumptions)
