"""onnxruntime's own ops: what we infer of each is what a run gives."""

import numpy as np
import pytest

import graphlathe
from graphs import model, ops, optimize, parse, session

Q = "0.1, np.uint8(3)"
PACKED = "np.ones((5, 1, 8), np.uint8), np.ones(5, 'f')"
GROUPED = "None, None, np.int32([2, 2]), np.int32(3), num_heads=2, kv_num_heads=1, n=3)[0]"
CALLS = {
    "float[2,3,16]": [
        "Gelu(x)",
        "QuickGelu(x)",
        "FastGelu(x, rand(16))",
        "BiasGelu(x, rand(16))",
        "RotaryEmbedding(x, [0], rand(9, 4), rand(9, 4), num_heads=2)",
        "SkipLayerNormalization(x, x, rand(16), rand(16))",
        "SkipSimplifiedLayerNormalization(x, x, rand(16))",
        "Attention(x, rand(16, 24), rand(24), num_heads=2)",
        "Attention(x, rand(16, 20), rand(20), num_heads=2, qkv_hidden_sizes=[4, 4, 12])",
        "MultiHeadAttention(x, rand(2, 5, 16), rand(2, 5, 6), num_heads=2)",
        "MultiHeadAttention(x, rand(2, 2, 5, 8), rand(2, 2, 5, 8), num_heads=2)",
        f"GroupQueryAttention(x, rand(2, 3, 8), rand(2, 3, 8), {GROUPED}",
        f"GroupQueryAttention(Concat(x, x, axis=2), None, None, {GROUPED}",
        f"MatMulNBits(x, {PACKED}, K=16, N=5, bits=4, block_size=16)",
        "DynamicQuantizeMatMul(x, np.ones((16, 5), np.int8), 0.1)",
        "FusedMatMul(x, rand(2, 5, 16), transB=1)",
        "FusedMatMul(x, rand(3, 2, 5), transA=1, transBatchA=1)",
        "FusedConv(x, rand(4, 3, 3), activation='Relu')",
        f"QuantizeLinear(x, {Q})",
    ],
    "float[2,3]": ["FusedGemm(x, rand(5, 3), rand(5), transB=1, activation='Relu')", "CDist(x, rand(4, 3))"],
    "uint8[1,2,4,4]": [
        f"DequantizeLinear(x, {Q})",
        f"QLinearAdd(x, {Q}, np.ones((3, 1, 1, 4), np.uint8), {Q}, {Q})",
        f"QLinearMul(x, {Q}, x, {Q}, {Q})",
        f"QLinearSigmoid(x, {Q}, {Q})",
        f"QLinearLeakyRelu(x, {Q}, {Q})",
        f"QLinearSoftmax(x, {Q}, {Q}, opset=13)",
        f"QLinearWhere(np.array([True]), x, {Q}, x, {Q}, {Q})",
        f"QLinearConcat({Q}, x, {Q}, x, {Q}, axis=1)",
        f"QLinearGlobalAveragePool(x, {Q}, {Q}, channels_last=1)",
        f"QLinearAveragePool(x, {Q}, {Q}, kernel_shape=[2, 2])",
        "MatMulIntegerToFloat(x, np.ones((4, 5), np.int8), f32(0.1), f32(0.1))",
    ],
    "uint8[2,3]": [f"QGemm(x, {Q}, np.ones((5, 3), np.uint8), {Q}{rest}, transB=1)" for rest in ("", f", None, {Q}")],
    "int32[2,3]": [
        "EmbedLayerNormalization(x, None, rand(9, 4), rand(9, 4), None, rand(4), rand(4), n=2)[0]",
        "GatherBlockQuantized(np.ones((9, 8), np.uint8), x, np.ones((9, 1), 'f'), block_size=16)",
    ],
}


@pytest.mark.parametrize(("kind", "call"), [(kind, call) for kind, calls in CALLS.items() for call in calls])
def test_the_inferred_type_and_shape_are_those_of_a_run(kind, call):
    proto = model("MS_" + call.replace("0.1,", "f32(0.1),").replace(", 0.1)", ", f32(0.1))"), x=kind)
    dtype = {"float": "f"}.get(kind.partition("[")[0], kind.partition("[")[0])
    [result] = session(proto).run(None, {"x": np.ones(eval(kind[kind.index("[") :]), dtype)})
    [found] = [v for v in graphlathe.inspect(proto, search="*").values if v.name == proto.graph.output[0].name]
    assert (found.shape, found.dtype) == (list(result.shape), result.dtype.name.replace("float32", "float"))


def test_shape_arithmetic_after_a_quantized_op_is_constant():
    total = "DequantizeLinear(MS_QLinearAdd(x, S, Z, x, S, Z, S, Z), S, Z)"
    code = f"S, Z = f32(0.1), np.uint8(3); d = {total}; Reshape(d, Concat(Shape(d, end=1), [-1], axis=0))"
    assert (
        ops(optimize(model(code, x="uint8[1,4,2,2]"), validation="require")[0]) == "QLinearAdd DequantizeLinear Reshape"
    )


def test_a_value_after_such_an_op_can_be_cut_at():
    after, report = optimize(model("Softmax(MS_Gelu(x) @ rand(3, 3))"), outputs=["v2"], validation="require")
    assert (ops(after), report.validation.status) == ("Gelu MatMul", "passed")


def test_the_domain_need_not_be_imported():
    proto = parse("(float[2] x) => (float[2] y) { same = Identity(x)  y = com.microsoft.Gelu(same) }")
    after, _ = optimize(proto, validation="require")
    assert (ops(after), [entry.domain for entry in after.opset_import]) == ("Gelu", ["", "com.microsoft"])


def test_what_one_branch_learns_about_a_size_stays_inside():
    """The first branch fails on an empty batch, and the second does not."""
    proto = parse(
        """(float[N,M] x, bool c) => (float[?,?,?] y) { y = If (c) <
        then_branch = a () => (float[?,?,?] p) { p = Reshape(x, rest) },
        else_branch = b () => (float[?,?,?] q) { s = Shape(x)  t = Concat <axis = 0> (one, s)
            n = Neg(x)  q = Reshape <allowzero = 1> (n, t)  }> }""",
        rest=[0, 1, -1],
        one=[1],
    )
    [y] = session(optimize(proto)[0]).run(None, {"x": np.ones((0, 3), "f"), "c": np.array(False)})
    assert y.shape == (1, 0, 3)


def test_a_branch_remembers_a_size_after_the_node_that_proved_it_is_rewritten():
    """Only the -1 shows that the batch is not empty, and converting the opset first folds it away."""
    proto = parse(
        """(float[N,S,4] x, float[N,S,3,2] other, bool c) => (float[?,?,3,2] y) { y = If (c) <
        then_branch = a () => (float[?,?,3,2] p) { flat = Reshape(x, rows)  product = Gemm(flat, w)
            s = Shape <end = 2> (x)  t = Concat <axis = 0> (s, six)  wide = Reshape(product, t)  r = Relu(wide)
            u = Shape <end = 2> (r)  v = Concat <axis = 0> (u, heads)  p = Reshape(r, v) },
        else_branch = b () => (float[?,?,3,2] q) { q = Neg(other) }> }""",
        rows=[-1, 4],
        w=np.ones((4, 6), "f"),
        six=[6],
        heads=[-1, 2],
    )
    _, report = optimize(proto, opset=23, validation="require")
    assert report.after.op_types == {"If": 1, "MatMul": 1, "Relu": 1, "Reshape": 1, "Neg": 1}
