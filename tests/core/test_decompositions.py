"""Ops in terms of plainer ones, against onnxruntime at several sizes, and what each decomposition refuses."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import graphlathe
from graphs import assert_equivalent, feed_for, model, ops, optimize, parse, runs, session
from loops import WEIGHTS, graph, loop, trips

SIZES = ((2, 3, 5, 4), (4, 1, 2, 3), (1, 1, 1, 1))


def check(proto, avoid, feeds=None, **options):
    """The op types of the result, which lacks the avoided ones and computes the same."""
    after, report = optimize(proto, avoid=avoid, **options)
    found = set(ops(after).replace("{", " ").replace("}", " ").split())
    assert (found & set(avoid.split(",")), report.validation.dropped_rules) == (set(), [])
    feeds = feeds or [feed_for(proto, sizes, seed) for seed, sizes in enumerate(SIZES)]
    assert len(list(runs(proto, feeds))) == len(feeds)
    assert_equivalent(proto, after, feeds)
    assert [entry.domain for entry in after.opset_import] == [""]
    return found


def refused(proto, avoid):
    with pytest.raises(graphlathe.CannotConvert, match="no way to avoid"):
        optimize(proto, avoid=avoid, level=0)


def unrun(code, opset=18, **inputs):
    """A model that is not run on made-up inputs to find its outputs. They are float tensors of any shape."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphs.declare_outputs", lambda proto: proto)
        proto = model(code, opset, **inputs)
    for info in proto.graph.output:
        info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return proto


def declared(proto, feed):
    for info in proto.graph.output:
        info.ClearField("type")
    for info, array in zip(proto.graph.output, session(proto).run(None, feed), strict=True):
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        info.CopyFrom(helper.make_tensor_value_info(info.name, dtype, [None] * array.ndim))
    return proto


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("b h i d, b h j d -> b h i j", "N,2,S,4 N,2,T,4"),
        ("...qhd,...khd->...hqk", "N,S,2,4 N,T,2,4"),
        ("...ij,...jk", "N,1,2,K 1,S,K,3"),
        ("abcd,cdef->feba", "N,2,K,3 K,3,S,2"),
        ("bij,bjkl,l,m->mkib", "N,2,K N,K,S,3 3 T"),
        ("iji->j", "N,S,N"),
        ("iii", "N,N,N"),
        ("ij,ij", "N,S N,S"),
        ("i,j,->ji", "N S "),
        ("ij,jk->ik", "N,1 K,3"),
        ("bi,bi->b", "1,K N,K"),
        ("kj,j", "N,K K"),
    ],
)
def test_einsum(equation, shapes):
    options = {"opset": 11} if "..." in equation or equation.startswith("abcd") else {"level": 0}
    inputs = {f"x{n}": f"float[{shape}]" if shape else "float" for n, shape in enumerate(shapes.split(" "))}
    check(model(f"Einsum({', '.join(inputs)}, equation={equation!r})", **inputs), "Einsum", **options)


def test_einsum_broadcasts_a_summed_axis_whose_size_turns_out_to_be_one():
    proto = unrun("Einsum(a, b, equation='ij,jk->ik')", a="float[2,J]", b="float[K,3]")
    feeds = [feed_for(proto, sizes * 2) for sizes in ((1, 4), (4, 1), (3, 3))]
    check(declared(proto, feeds[0]), "Einsum", feeds)


def test_an_ellipsis_needs_a_rank():
    refused(unrun("Einsum(Reshape(x, shape), equation='...i->...')", x="float[N]", shape="int64[R]"), "Einsum")


COUNTED = """Loop (most, go, x)
    <body = step (int64%s i, bool c, float[N,3] s) => (bool d, float[N,3] s2, float[N,3] o) {
    d = Less(i, %s)  p = MatMul(s, w)  f = Cast <to = 1> (i)  s2 = Add(p, f)  o = Tanh(s2) }>"""
STACKED = "float[N,3] y, float[?,N,3] z"


@pytest.mark.parametrize(("most", "counter", "level"), [(2**63 - 1, "", 2), (2, "", 0), (9, "[1]", 1)])
def test_a_loop_whose_condition_follows_its_counter(most, counter, level):
    proto = parse(graph("y, z = " + COUNTED % (counter, "three"), STACKED), most=most, three=3, **WEIGHTS)
    check(proto, "Loop", trips(0), level=level)


def test_nested_loops():
    inner = loop("t2 = MatMul(t, w)", "two, go, s", "float[N,3] t", "float[N,3] t2", level="1")
    check(parse(graph("y = " + loop(f"s2 = {inner}", "two, go, x")), two=2, **WEIGHTS), "Loop", trips(0), level=0)


@pytest.mark.parametrize(
    "text",
    [
        graph("y = " + loop("s2 = Tanh(s)")),
        graph("y, z = " + COUNTED % ("", "n"), STACKED),
        graph("y = " + loop("s2 = RandomNormalLike <seed = 1.0> (s)", "most, go, x")),
    ],
)
def test_a_loop_of_open_length_or_with_noise_stays(text):
    refused(parse(text, most=3, **WEIGHTS), "Loop")


def test_a_scan_needs_a_fixed_length(monkeypatch):
    text = """(float[N,2] h, float[N,%s,2] x) => (float[N,2] last, float[N,2,?] y) {
        last, y = Scan <num_scan_inputs = 2, scan_input_axes = [1, -2], scan_input_directions = [1, 0],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[N,2] s, float[N,2] a, float[N,2] b) => (float[N,2] t, float[N,2] o) {
                p = Mul(s, a)  t = Add(p, b)  o = Tanh(t) }> (h, x, x) }"""
    check(parse(text % 3), "Scan")
    refused(parse(text % "T"), "Scan")
    monkeypatch.setattr("graphlathe.legalize.decompositions.loops.MOST_UNROLLED_NODES", 8)
    refused(parse(text % 3), "Scan")


BYTES = "u8 = lambda *shape: np.uint8(np.abs(rand(*shape)) * 60); z = np.uint8(7); "
QUANTIZED = BYTES + "q = QuantizeLinear(x, 0.02, np.uint8(120)); "


@pytest.mark.parametrize(
    ("op", "code"),
    [
        ("ConvInteger", "ConvInteger(q, u8(4, 1, 3, 3), z, z, group=2, pads=[1, 1, 1, 1])"),
        ("MatMulInteger", "MatMulInteger(q, u8(4, 3), z, u8(3)), MatMulInteger(q, Transpose(q, perm=[0, 1, 3, 2]))"),
        ("DynamicQuantizeLinear", "*DynamicQuantizeLinear(x, n=3), *DynamicQuantizeLinear(Relu(-Abs(x)), n=3)"),
        ("QLinearConv", "QLinearConv(q, 0.02, z, u8(2, 2, 1, 3), [0.1, 0.03], z, 0.7, z, np.int32([900, -50]))"),
        ("QLinearMatMul", "QLinearMatMul(q, 0.02, z, u8(4, 3), [0.1, 0.03, 0.2], u8(3), 0.7, np.uint8(99))"),
        ("DynamicQuantizeMatMul", "MS_DynamicQuantizeMatMul(x, u8(4, 3), rand(3) / 9, u8(3), rand(3))"),
        ("MatMulIntegerToFloat,MatMulInteger", "MS_MatMulIntegerToFloat(q, u8(4, 3), 0.02, rand(3), z, z, rand(3))"),
    ],
)
def test_integer_ops(op, code):
    check(model(QUANTIZED + code, x="float[N,2,H,4]"), op)


def test_integer_sums_beyond_the_digits_of_float32_stay_exact():
    code = "w = np.full((1, 999, 1), 253, 'u1'); ConvInteger(x, w), MatMulInteger(Transpose(x, perm=[0, 2, 1]), w)"
    feed = {"x": np.random.default_rng(0).integers(200, 256, (2, 999, 5), np.uint8)}
    check(model(code, x="uint8[N,999,5]"), "ConvInteger,MatMulInteger", [feed])
    refused(model("ConvInteger(x, w)", x="uint8[1,C,3]", w="uint8[1,C,1]"), "ConvInteger")


@pytest.mark.parametrize(
    ("bits", "rest", "opset", "avoid"),
    [
        (4, "", 17, ""),
        (4, "u8(3, 2), None, rand(3)", 21, ""),
        (4, "u8(3, 2)", 21, ",DequantizeLinear"),
        (4, "rand(3, 3)", 21, ""),
        (4, "u8(3, 2), np.int32(np.arange(48) % 3)", 21, ""),
        (8, "u8(3, 3)", 21, ""),
        (2, "", 17, ""),
    ],
)
def test_low_bit_weights(bits, rest, opset, avoid):
    width = 48 if "%" in rest else 40
    attributes = f"K={width}, N=3, bits={bits}, block_size=16"
    operands = ", ".join(filter(None, [f"x, u8(3, 3, {2 * bits}), rand(3, 3) / 50", rest, attributes]))
    found = check(
        model(f"{BYTES}MS_MatMulNBits({operands})", opset, x=f"float[N,S,{width}]"),
        "MatMulNBits" + avoid,
        validation="require",
    )
    assert ("DequantizeLinear" in found) == (opset == 21 and not avoid and rest[:4] != "rand" and "%" not in rest)


def test_a_four_bit_weight_goes_to_an_older_opset_only_if_it_is_constant():
    weight = "w = np.arange(-6, 6).reshape(3, 4).astype('int4'); "
    code = "x @ DequantizeLinear(w, rand(3, 2), axis=-1, block_size=3), x @ DequantizeLinear(w, rand(3), axis=0)"
    check(model(weight + code, 21), "DequantizeLinear", opset=13)
    refused(model(weight + "DequantizeLinear(w, x, axis=0)", 21, x="float[3]"), "DequantizeLinear")
    code = BYTES + "MS_MatMulNBits(x, u8(3, 1, 8), scales, K=16, N=3, block_size=16)"
    refused(model(code, x="float[N,16]", scales="float[3]"), "MatMulNBits")


def classical(call, x="float[N,3]", outputs="y"):
    proto = parse(
        f"({x} x) => (float {outputs.replace(',', ', float')}) {{ {outputs} = ai.onnx.ml.{call} }}", at=[[2], [0]]
    )
    proto.opset_import.add(domain="ai.onnx.ml", version=1)
    return declared(proto, feed_for(proto, SIZES[0]))


ONE_ROW, TWO_ROWS = "coefficients = [1.0, -2.0, 0.5]", "coefficients = [1.0, -2.0, 0.5, 0.3, 0.1, -1.0]"
BINARY = f"LinearClassifier <{ONE_ROW}, intercepts = [0.2], classlabels_ints = [4, 9], post_transform = "


@pytest.mark.parametrize(
    ("call", "x"),
    [
        ("Scaler <offset = [1.0, 2.0, 3.0], scale = [0.5, 2.0, 1.0]> (x)", "int64[N,3]"),
        ("Scaler <offset = [1.0], scale = [0.5]> (x)", "double[N,3]"),
        *((f'Normalizer <norm = "{norm}"> (x)', "float[N,3]") for norm in ("MAX", "L1", "L2")),
        ("Binarizer <threshold = 0.5> (x)", "float[N,3]"),
        ("Imputer <imputed_value_floats = [1.0, 2.0, 3.0], replaced_value_float = nan> (x)", "float[N,3]"),
        ("Imputer <imputed_value_int64s = [7], replaced_value_int64 = 1> (x)", "int64[N,3]"),
        ("ArrayFeatureExtractor (x, at)", "float[N,S,3]"),
        ("ArrayFeatureExtractor (x, at)", "float[3]"),
        (f"LinearRegressor <{ONE_ROW}> (x)", "float[N,3]"),
        (
            f'LinearRegressor <{TWO_ROWS}, targets = 2, intercepts = [1.0, 2.0], post_transform = "SOFTMAX"> (x)',
            "float[3]",
        ),
        (f'LinearClassifier <{TWO_ROWS}, intercepts = [0.1, 0.2], classlabels_strings = ["a", "b"]> (x)', "int64[N,3]"),
        (BINARY + '"NONE"> (x)', "float[N,3]"),
        (BINARY + '"LOGISTIC"> (x)', "float[N,3]"),
    ],
)
def test_classical_ops(call, x):
    proto = classical(call, x, "label, y" if "Classifier" in call else "y")
    feeds = [feed_for(proto, sizes, seed) for seed, sizes in enumerate(SIZES)]
    feeds[1]["x"][0] = np.nan if "nan" in call else 0
    check(proto, call.split()[0], feeds)


def test_classical_ops_that_runtimes_disagree_on_stay():
    refused(classical(BINARY + '"SOFTMAX"> (x)', outputs="label, y"), "LinearClassifier")
    refused(classical(f'LinearRegressor <{ONE_ROW}, post_transform = "LOGISTIC"> (x)'), "LinearRegressor")
    refused(classical("Scaler <offset = [1.0, 2.0], scale = [1.0, 2.0]> (x)", "float[N,2,3]"), "Scaler")


@pytest.mark.parametrize("avoid", ["IsNaN", "IsNaN,Greater"])
def test_is_nan(avoid):
    found = check(model("IsNaN(x)"), avoid, [{"x": np.float32([[np.nan, np.inf, -np.inf], [0, 1, -0.0]])}])
    assert ("Equal" in found) == ("Greater" in avoid)


def recurrent(op, direction, steps="T", *, lengths=True, state=True, extra="", opset=18):
    count, gates = 1 + (direction == "bidirectional"), {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    operands = f"x, rand({count}, {2 * gates}, 3), rand({count}, {2 * gates}, 2), rand({count}, {4 * gates})"
    operands += (", n" if lengths else ", None") + state * (", h" + (op == "LSTM") * f", -h, rand({count}, 6)")
    code = f"{op}({operands}, hidden_size=2, direction={direction!r}, n={2 + (op == 'LSTM')}, {extra})"
    proto = unrun(code, opset, x=f"float[{steps},N,3]", n="int32[N]", h=f"float[{count},N,2]")
    feeds = []
    for longest, ends in ((3, [3, 0, 1, 2]), (5, [2]), (1, [1, 1])):
        feeds.append(feed := feed_for(proto, (longest, len(ends), 1, 1) if steps == "T" else (len(ends),) * 4))
        feed["n"] = np.int32(ends)
    return declared(proto, feeds[0]), feeds


@pytest.fixture
def forbid(monkeypatch):
    """Makes nodes illegal by a test of the caller's, as a runtime's quirk does."""
    from graphlathe.targets.portable import Portable

    def forbid(test):
        monkeypatch.setattr(Portable, "is_restricted", True)
        monkeypatch.setattr(Portable, "illegal", lambda _, node: "it is forbidden" if test(node) else None)

    return forbid


HARD = "activations=['HardSigmoid', 'Tanh', 'Tanh', 'HardSigmoid', 'Elu', 'Softsign'], activation_alpha=[0.3, 0.1, 0.7]"


@pytest.mark.parametrize(
    ("op", "direction", "extra", "opset", "made"),
    [
        ("LSTM", "bidirectional", "", 18, "LSTM"),
        ("LSTM", "bidirectional", HARD + ", activation_beta=[0.4, 0.6]", 18, "LSTM"),
        ("LSTM", "forward", "clip=0.8", 18, "Scan"),
        ("GRU", "reverse", "", 9, "GRU"),
        ("RNN", "bidirectional", "", 18, "RNN"),
    ],
)
def test_a_recurrent_layer_does_without_sequence_lens(forbid, op, direction, extra, opset, made):
    forbid(lambda node: node.operand("sequence_lens"))
    proto, feeds = recurrent(op, direction, extra=extra, opset=opset)
    after, _ = optimize(proto)
    layers = [node for node in after.graph.node if node.op_type in (op, "Scan")]
    assert {node.op_type for node in layers} == {made}
    assert not any("n" in node.input for node in layers)
    assert_equivalent(proto, after, feeds)


@pytest.mark.parametrize(("op", "steps"), [("LSTM", "T"), ("GRU", 3)])
def test_a_recurrent_layer_gets_an_explicit_state(forbid, op, steps):
    forbid(lambda node: node.op == op and not node.operand("initial_h"))
    proto, feeds = recurrent(op, "bidirectional", steps, lengths=False, state=False)
    after, _ = optimize(proto)
    [layer] = [node for node in after.graph.node if node.op_type == op]
    assert list(map(bool, layer.input[5:])) == [True] * (1 + (op == "LSTM"))
    assert_equivalent(proto, after, feeds)


@pytest.mark.parametrize(
    ("op", "direction", "steps", "options"),
    [
        ("LSTM", "bidirectional", 3, {"lengths": False}),
        ("LSTM", "reverse", 3, {"extra": "clip=0.8, input_forget=1"}),
        ("LSTM", "forward", "T", {"lengths": False, "state": False, "opset": 11}),
        ("GRU", "forward", 3, {"extra": "linear_before_reset=1"}),
        ("GRU", "bidirectional", "T", {"lengths": False, "extra": "clip=0.9"}),
        ("RNN", "reverse", 3, {"state": False, "extra": "activations=['Relu']"}),
    ],
)
def test_an_avoided_recurrent_layer_goes_step_by_step(op, direction, steps, options):
    proto, feeds = recurrent(op, direction, steps, **options)
    assert ("Scan" in check(proto, op, feeds)) == (steps == "T")


def test_a_recurrent_layer_with_its_batch_first():
    code = "GRU(x, rand(1, 6, 3), rand(1, 6, 2), hidden_size=2, layout=1, n=2)"
    proto = unrun(code, x="float[N,3,3]")
    feed = feed_for(proto, SIZES[0])
    after, _ = optimize(proto, avoid="GRU")
    for want, got in zip(ReferenceEvaluator(proto).run(None, feed), session(after).run(None, feed), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_recurrent_layer_that_has_no_other_form_stays():
    refused(recurrent("GRU", "forward")[0], "GRU,Scan")
    refused(recurrent("RNN", "forward", 3, extra="activations=['Affine']")[0], "RNN")


TOKENS, MASK = "float[N,S,16]", "Cast(Greater(ReduceMax(x, [2], keepdims=0), 3.0), to=INT32)"
LENGTHS = f"ReduceSum({MASK}, [1], keepdims=0) + np.int32(1)"
PROJECTED = "MS_Attention(x, rand(16, 48) / 4, rand(48)"
HEADS = "Transpose(Reshape(x, [0, 0, 2, 8]), perm=[0, 2, 1, 3])"
IDS = "ids = Cast(Greater(ReduceMax(x, [2], keepdims=0), 4.0), to=INT32); "


@pytest.mark.parametrize(
    "code",
    [
        f"{PROJECTED}, {LENGTHS}, num_heads=2)",
        f"n = {LENGTHS}; {PROJECTED}, Concat(n, n / np.int32(3), axis=0), num_heads=4, scale=0.1)",
        f"{PROJECTED}, {MASK}, num_heads=2, unidirectional=1, mask_filter_value=-50.0)",
        f"h = Unsqueeze({HEADS}, [0]); {PROJECTED}, None, Concat(h, -h, axis=0), num_heads=2, unidirectional=1, n=2)",
        "MS_Attention(x, rand(16, 20) / 4, rand(20), num_heads=2, qkv_hidden_sizes=[4, 4, 12])",
        f"MS_MultiHeadAttention(x, -x, x @ rand(16, 6), rand(38), {MASK}, num_heads=2, mask_filter_value=-50.0)",
        f"h = {HEADS}; MS_MultiHeadAttention(x, x, -x, None, None, None, h, -h, num_heads=2, unidirectional=1, n=3)",
        f"h = {HEADS}; b = h @ Transpose(h, perm=[0, 1, 3, 2]); "
        "MS_MultiHeadAttention(x, h, -h, rand(48), None, b * -0.3, num_heads=2)",
        "MS_RotaryEmbedding(x, [2], rand(9, 4), rand(9, 4))",
        f"{IDS}MS_RotaryEmbedding({HEADS}, Cast(ids, to=INT64), rand(9, 2), rand(9, 2), interleaved=1, "
        "rotary_embedding_dim=4, num_heads=2)",
        f"{IDS}MS_EmbedLayerNormalization(ids, ids, rand(2, 4), rand(9, 4), rand(2, 4), rand(4), rand(4), "
        f"ids + {MASK}, n=3)",
        f"{IDS}MS_EmbedLayerNormalization(ids, None, rand(2, 4), rand(9, 4), None, rand(4), rand(4), None, ids, n=2)",
        "t = Transpose(x, perm=[0, 2, 1]); "
        "MS_FusedConv(t, rand(16, 16, 3), rand(16), t, pads=[1, 1], activation='Clip', activation_params=[-1.0, 6.0])",
        "MS_FusedGemm(Flatten(x, axis=2), rand(3, 16), rand(3), transB=1, activation='Elu', activation_alpha=0.3)",
    ],
)
def test_the_fused_ops_of_onnxruntime(code):
    check(model(code, x=TOKENS), code.partition("MS_")[2].partition("(")[0])


def test_a_domain_without_nodes_leaves_the_imports_at_level_0():
    check(model("MS_Gelu(x)"), "Gelu", level=0)


def grouped(call):
    inputs = {"q": "float[B,S,64]", "k": "float[B,S,32]", "past": "float[B,2,P,16]", "ends": "int32[B]"}
    return unrun(f"MS_GroupQueryAttention({call}, num_heads=4, kv_num_heads=2, n=3)", **inputs, total="int32")


CACHED = "past, -past, ends, total"


@pytest.mark.parametrize(
    "call",
    [
        f"q, k, -k, {CACHED}, rand(9, 8), rand(9, 8), do_rotary=1",
        f"Concat(q, k, -k, axis=2), None, None, {CACHED}, rand(9, 8), rand(9, 8), do_rotary=1, rotary_interleaved=1",
        f"q, k, -k, {CACHED}, local_window_size=2, softcap=3.0, scale=0.2",
        f"q, k, -k, {CACHED}, local_window_size=2",
        f"q, k, -k, {CACHED}, None, None, None, Slice(rand(1, 4, 9, 9), [0, 0], "
        "Concat(Shape(q, start=1, end=2), Reshape(Cast(total, to=INT64), [1]), axis=0), [2, 3]), softcap=3.0",
    ],
)
def test_grouped_attention(call):
    proto, feeds = grouped(call), []
    # A padded prompt, a step of samples that differ in length, a second prompt, and a cache with room to spare.
    for length, past, ends in ((4, 0, [3, 0, 2]), (1, 3, [3, 1]), (2, 3, [4]), (1, 6, [2, 3]), (2, 5, [1])):
        feed = feed_for(proto, (len(ends), length, past, 1))
        feeds.append(feed | {"ends": np.int32(ends), "total": np.array(max(ends) + 1, np.int32)})
    check(declared(proto, feeds[0]), "GroupQueryAttention", feeds)


@pytest.mark.parametrize(
    "code",
    [
        f"{PROJECTED}, num_heads=2, do_rotary=1)",
        "MS_MultiHeadAttention(x, rand(2, 5, 16), rand(2, 5, 16), num_heads=2, unidirectional=1)",
        "MS_GroupQueryAttention(x, x, x, None, None, np.int32([1]), np.int32(2), num_heads=2, kv_num_heads=2, "
        "smooth_softmax=1, n=3)",
        "MS_RotaryEmbedding(x, [0], rand(9, 4), rand(9, 4), scale=2.0)",
        "MS_FusedConv(x, rand(2, 3, 1), activation='Unheard')",
        "MS_FusedGemm(Flatten(x, axis=2), rand(16, 2), activation='ScaledTanh')",
    ],
)
def test_a_fused_op_with_a_feature_that_has_no_decomposition_stays(code):
    refused(unrun(code, x=TOKENS), code.partition("MS_")[2].partition("(")[0])


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        ("HammingWindow(size)", 17, 29),
        ("HammingWindow(size)", 29, 17),
        ("HammingWindow(size, alpha=25 / 46, beta=21 / 46, periodic=0)", 29, 17),
        ("Mod(x, f32([2, -2, np.inf])), Mod(x, -1.5, fmod=1)", 28, 18),
        ("Gemm(x, rand(2, 3), rand(3), transA=1, alpha=2.0)", 29, 18),
    ],
)
def test_ops_that_changed_in_the_newest_opsets(code, old, new):
    """onnxruntime cannot load these opsets, so onnx's own evaluator judges."""
    proto = unrun(code, old, x="float[2,2,3]", size="int64")
    feed = {"x": np.float32([[[3, 3, 3], [-3, -3, -3]], [[4, 4, 0], [-4, -0.5, 1]]]), "size": np.array(7)}
    after, _ = optimize(proto, opset=new)
    runner = session(after) if new < old else ReferenceEvaluator(after)
    for want, got in zip(ReferenceEvaluator(proto).run(None, feed), runner.run(None, feed), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
        assert np.array_equal(np.signbit(got), np.signbit(want))


def test_negative_indices_and_axes_do_not_reach_opset_10():
    proto = model("OneHot(i, 3, [0.0, 1.0]), Slice(x, [1], [3], [-1])", 13, x="float[N,3]", i="int64[M]")
    after, _ = optimize(proto, opset=10, level=0)
    feed = {"x": np.eye(3, dtype="f"), "i": np.arange(-7, 5)}
    assert_equivalent(proto, after, [feed])
    nodes = {node.op_type: node for node in after.graph.node}
    indices, axes = ReferenceEvaluator(after).run([nodes["OneHot"].input[0], nodes["Slice"].input[3]], feed)
    assert (indices.min(), axes.tolist()) == (0, [1])
