import numpy as np

from rule_cases import checking, fires, stays

SOFTMAX = "e = Exp(x - ReduceMax(x, axes=[{}])); e / ReduceSum(e, axes=[{}])"
CUBE = "float[N,3,3]"
LAYER, RMS, ROTARY = "fuse_layer_normalization", "fuse_rms_normalization", "fuse_rotary_embedding"
TANH_GELU = "0.5 * x * (1.0 + Tanh(math.sqrt(2 / math.pi) * ({})))"
CENTRED = "d = x - ReduceMean(x, [{}]); "
KERAS = "m = ReduceMean(x, [1]); d = x - m; k = Reciprocal(Sqrt(ReduceMean(d * d, [1]) + 1e-3)) * rand(3); "
GROUPS = "n = InstanceNormalization(Reshape(x, [0, 2, -1]), rand(2), rand(2)); "
ROPE = "t = Concat({}, axis=-1); a, b = Slice(x, [0], [2], [3]), Slice(x, [2], [END], [3])\n"
ROPE += "x * Cos(t) + Concat({}, axis=-1) * Sin(t)"
HEADS = {"opset": 23, "x": "float[2,3,5,4]", "p": "float[5,2]"}
GROUPED = {"opset": 21, "x": "float[2,4,3]", "options": {"enable": ["fuse_group_normalization"]}}
SCORES = "q @ Transpose(k, perm=[0, 1, 3, 2])"
CACHE = "K, V = Concat({}, axis=2), Concat({}, axis=2); Attention(q, K, V), K, V"
PACKED = """heads = lambda t: Transpose(Reshape(t, [0, 0, 3, 2]), perm=[0, 2, 1, 3])
    Reshape(Transpose(Attention(heads(x), heads(-x), heads(Exp(x))), perm=[{}]), [0, 0, 6])"""


def attention(rule, code, outcome, make=fires):
    """Cross-attention of 3 queries to 5 keys, with one row of the batch wholly masked."""
    random = np.random.default_rng(0)
    feed = {name: random.standard_normal((2, 2, length, 4), "f") for name, length in zip("qkv", (3, 5, 5), strict=True)}
    feed["m"] = np.array([1, 1, 0, 1, 0, 0, 0, 0, 0, 0], bool).reshape(2, 1, 1, 5)
    kinds = {"q": "float[B,2,3,4]", "k": "float[B,2,5,4]", "v": "float[B,2,5,4]", "m": "bool[B,1,1,5]"}
    return make(rule, code.replace("LOWEST", "float(np.finfo('f').min)"), outcome, opset=23, feeds=[feed], **kinds)


def attention_stays(rule, code, reason):
    return attention(rule, code, reason, stays)


HALVES = dict.fromkeys("qk", "float16[2,2,3,4]")
MATRICES = {"opset": 23, **dict.fromkeys("qk", "float[6,3,4]")}
BMM = "Softmax(Reshape(Reshape(q @ Transpose(k, perm=[0, 2, 1]), [2, 3, 3, 3]) + rand(2, 1, 3, 3), [6, 3, 3])) @ k"
DYNAMO = """n = Shape(k, start=2, end=3); flat = Transpose(Reshape(k, Concat([-1], n, [4], axis=0)), perm=[0, 2, 1])
    Softmax(q @ Reshape(flat, Concat(Shape(k, end=1), [2, 4], n, axis=0))) @ k"""
STEP = {"q": np.ones((2, 2, 3, 4), "f"), "k": np.linspace(-1, 1, 80, dtype="f").reshape(2, 2, 5, 4)}
PAIRS = """even, odd = (Unsqueeze(Slice(x, [k], [END], [3], [2]), [4]) for k in ({}, {}))
    t = Gather(p, [0, 0, 1, 1], axis=1); x * Cos(t) + Reshape(Concat(-odd, even, axis=4), [2, 3, 5, 4]) * Sin(t)"""
PARTIAL = (
    "a, b = Split(x, [4, 2], axis=3, n=2); r = RotaryEmbedding(a, rand(1, 3, 2), rand(1, 3, 2)); Concat({}, axis=3)"
)
THIRDS = """a, b, _ = Split(x, [4, 2, 2], axis=3, n=3)
    Concat(RotaryEmbedding(a, rand(1, 3, 2), rand(1, 3, 2)), b, axis=3)"""
HALF_RMS = "w = Cast(x, to=FLOAT); Cast(w / Sqrt(ReduceMean(w * w, [1]) + f32(1e-5)), to=FLOAT16) * "

LP = {"enable": "fuse_lp_normalization"}
CASES = [
    fires("fuse_hard_sigmoid", "Clip(x + 3.0, 0.0, 6.0) / 6.0", "HardSigmoid"),
    fires("fuse_hard_sigmoid", "Clip(x * 0.2 + 0.5, 0.0, 1.0)", "HardSigmoid"),
    fires("fuse_hard_sigmoid", "x * Clip(x + 3.0, 0.0, 6.0) / 6.0", "HardSigmoid Mul", opset=11),
    stays(
        "fuse_hard_sigmoid",
        "Clip(x + 3.0, 0.0, 6.0) / 5.0, Clip(x + 2.0, 1.0, 6.0) / 6.0",
        "its values do not end at 1",
    ),
    stays("fuse_hard_sigmoid", "c = Clip(x + 3.0, 0.0, 6.0); c, c / 6.0", "is also read by"),
    fires("fuse_hard_swish", "x * Clip(x + 3.0, 0.0, 6.0) / 6.0", "HardSwish"),
    stays(
        "fuse_hard_swish",
        "x * HardSigmoid(x), Exp(x) * HardSigmoid(x, alpha=1 / 6)",
        "its slope is not 1/6",
        "the pattern has the same x as elsewhere",
    ),
    fires("fuse_gelu", "x * (Erf(x / math.sqrt(2)) + 1.0) * 0.5", "Gelu", opset=20),
    fires("fuse_gelu", "(0.5 * x) * (1.0 + Erf(x * math.sqrt(0.5)))", "Gelu", opset=20),
    stays(
        "fuse_gelu",
        "x * (Erf(x / 1.5) + 1.0) * 0.5, x * (Erf(x / math.sqrt(2)) + 2.0) * 0.5",
        "its constants are not those of Gelu",
        "the pattern has 1",
        opset=20,
    ),
    stays("fuse_gelu", "x * (Erf(Relu(x) / math.sqrt(2)) + 1.0) * 0.5", "the pattern has a polynomial in x", opset=20),
    fires("fuse_gelu", TANH_GELU.format("x + 0.044715 * x ** 3.0"), "Gelu", opset=20),
    fires("fuse_gelu", TANH_GELU.format("x * (1.0 + 0.044715 * x * x)"), "Gelu", opset=20),
    stays("fuse_gelu", TANH_GELU.format("x + 0.05 * x ** 3.0"), "its constants are not those of Gelu", opset=20),
    stays("fuse_gelu", "c = x ** 3.0; c, " + TANH_GELU.format("x + 0.044715 * c"), "is also read by", opset=20),
    fires("fuse_mish", "x * Tanh(Softplus(x))", "Mish"),
    stays(
        "fuse_mish",
        "s = Softplus(x); s, x * Tanh(s), -x * Tanh(Softplus(Exp(x)))",
        "is also read by",
        "the pattern has the same x as elsewhere",
    ),
    fires(
        LAYER,
        CENTRED.format(-1) + "d / Sqrt(ReduceMean(d ** 2.0, [-1]) + 1e-5) * rand(3) + rand(3)",
        "LayerNormalization",
        x=CUBE,
    ),
    fires(
        LAYER,
        CENTRED.format("1, 2") + "d * Reciprocal(Sqrt(1e-3 + ReduceMean(d * d, [1, 2])))",
        "LayerNormalization",
        x=CUBE,
    ),
    stays(
        LAYER,
        CENTRED.format(1) + "d / Sqrt(ReduceMean(d * d, [1]) + 1e-5)",
        "it normalizes over other axes than the last",
        x=CUBE,
    ),
    stays(
        LAYER,
        CENTRED.format(1) + "d / Sqrt(ReduceMean(d * d, [2]) + 1e-5)",
        "the pattern has the same axes as elsewhere",
        x=CUBE,
    ),
    stays(
        LAYER,
        CENTRED.format(-1) + "d / Sqrt(ReduceMean(d ** 4.0, [-1]) + 1e-5), d / (Sqrt(ReduceMean(d * d, [-1])) + 0.1)",
        "the pattern has 2",
    ),
    stays(LAYER, CENTRED.format(-1) + "s = Sqrt(ReduceMean(d * d, [-1]) + 1e-5); s, d / s", "is also read by"),
    fires("fuse_keras_layer_normalization", KERAS + "x * k + (rand(3) - m * k)", "LayerNormalization"),
    stays(
        "fuse_keras_layer_normalization",
        KERAS + "Relu(x) * k + (rand(3) - m * k)",
        "the pattern has the same x as elsewhere",
    ),
    stays("fuse_keras_layer_normalization", KERAS + "m, x * k + (rand(3) - m * k)", "is also read by"),
    fires(RMS, "rand(3) * (x * (1.0 / Sqrt(ReduceMean(x ** 2.0, [-1]) + 1e-5)))", "RMSNormalization", opset=23),
    stays(
        RMS,
        "Exp(x) / Sqrt(ReduceMean(x * x, [-1]) + 1e-5), x / Sqrt(ReduceMean(x ** 2.0, [0]) + 1e-5)",
        "the pattern has the same x as elsewhere",
        "it normalizes over other axes than the last",
        opset=23,
    ),
    stays(RMS, "m = ReduceMean(x * x, [-1]); m, x / Sqrt(m + 1e-5)", "is also read by", opset=23),
    fires(
        "fuse_lp_normalization", "x / Expand(Clip(ReduceL2(x, [1]), 1e-12), Shape(x))", "LpNormalization", options=LP
    ),
    stays(
        "fuse_lp_normalization",
        "x / Clip(ReduceL2(x, [1]), 2.0), Exp(x) / ReduceL1(x, [1]), x / ReduceL2(x, [1, 2])",
        "the norm is clipped",
        "the pattern has the same x as elsewhere",
        "it is not over one axis of floats",
        options=LP,
        x=CUBE,
    ),
    stays("fuse_lp_normalization", "n = ReduceL2(x, [1]); n, x / n", "is also read by", options=LP),
    fires(
        "fuse_group_normalization",
        GROUPS + "Reshape(n, Shape(x)) * rand(4, 1) + rand(4, 1)",
        "GroupNormalization",
        **GROUPED,
    ),
    stays(
        "fuse_group_normalization",
        GROUPS + "Reshape(n, [0, 3, 4])",
        "it does not group the channels of each sample",
        **GROUPED,
    ),
    stays("fuse_group_normalization", GROUPS + "n, Reshape(n, Shape(x))", "is also read by", **GROUPED),
    fires(ROTARY, ROPE.format("p, p", "-b, a"), "Cos Sin Unsqueeze Unsqueeze Expand Expand RotaryEmbedding", **HEADS),
    stays(ROTARY, ROPE.format("p, Exp(p)", "-b, a"), "a table may not hold each angle twice", **HEADS),
    stays(ROTARY, ROPE.format("p, p", "b, -a"), "the pattern has Neg", **HEADS),
    stays(ROTARY, ROPE.format("p, p", "-b, a") + ", a", "is also read by", **HEADS),
    attention("fuse_attention", f"Softmax({SCORES} / 2.0) @ v", "Attention"),
    attention("fuse_attention", f"Softmax({SCORES} * 0.3 + Where(m, 0.0, LOWEST)) @ v", "Where Expand Attention"),
    attention("fuse_attention", f"Softmax(Where(m, {SCORES}, LOWEST)) @ v", "Where Expand Attention"),
    attention(
        "fuse_attention", f"Softmax({SCORES} + Cast(m, to=FLOAT) * LOWEST) @ v", "Cast Mul Equal Where Expand Attention"
    ),
    attention(
        "fuse_attention",
        f"p = Softmax(Where(m, {SCORES}, -math.inf)); Where(IsNaN(p), 0.0, p) @ v",
        "Where Expand Attention",
    ),
    attention_stays(
        "fuse_attention",
        f"Softmax(Where(m, {SCORES}, -math.inf)) @ v",
        "a row may be wholly -∞, which gives NaN here and zeros in the op",
    ),
    attention_stays("fuse_attention", f"Softmax(Where(m, {SCORES}, -1.0)) @ v", "has Where node"),
    attention_stays("fuse_attention", f"Softmax({SCORES}, axis=2) @ v", "its Softmax is not over the keys"),
    attention_stays("fuse_attention", f"p = Softmax({SCORES}); p, p @ v", "is also read by"),
    attention(
        "group_attention_heads",
        "Attention(Concat(q, -q, axis=1), *map(lambda t: Gather(t, [0, 0, 1, 1], axis=1), (k, v)))",
        "Neg Concat Attention",
    ),
    attention_stays(
        "group_attention_heads",
        "Attention(Concat(q, -q, axis=1), *map(lambda t: Gather(t, [0, 1, 0, 1], axis=1), (k, v)))",
        "its keys and values do not repeat each head in its place",
    ),
    attention("move_cache_into_attention", CACHE.format("k, q", "v, q"), "Attention"),
    attention_stays(
        "move_cache_into_attention", CACHE.format("k, q", "q, v"), "its new keys and values may differ in length"
    ),
    attention_stays(
        "move_cache_into_attention",
        "K = Concat(k, q, axis=2); Attention(K, K, Concat(v, q, axis=2))",
        "a Concat has other readers",
    ),
    stays(
        "move_cache_into_attention",
        CACHE.format("q, n", "q, n"),
        "there may be no new keys, which onnxruntime's Attention refuses",
        opset=23,
        q="float[2,2,3,4]",
        n="float[2,2,S,4]",
    ),
    attention_stays(
        "fuse_attention",
        f"Softmax({SCORES} + Log(Cast(m, to=FLOAT))) @ v",
        "a row may be wholly -∞, which gives NaN here and zeros in the op",
    ),
    stays(
        "fuse_attention",
        f"Softmax(Where(np.eye(3, k=1, dtype=bool), {SCORES}, -65504.0)) @ k",
        "has Where node",
        opset=23,
        **dict.fromkeys("qk", "float16[2,2,3,4]"),
    ),
    fires("pack_attention_heads", PACKED.format("0, 2, 1, 3"), "Neg Exp Attention", opset=23, x="float[2,3,6]"),
    stays(
        "pack_attention_heads",
        PACKED.format("0, 1, 3, 2"),
        "its result is transposed in another way",
        opset=23,
        x="float[2,3,6]",
    ),
    fires("fuse_softmax", SOFTMAX.format(2, -1), "Softmax", x=CUBE, opset=11),
    stays(
        "fuse_softmax",
        SOFTMAX.format(1, 1),
        "before opset 13, Softmax also takes in the axes that follow",
        x=CUBE,
        opset=11,
    ),
    stays("fuse_softmax", SOFTMAX.format(1, 2), "the pattern has the same axes as elsewhere", x=CUBE, opset=11),
    stays("fuse_hard_sigmoid", "Clip(x + 1e7 - 1e7, 0.0, 1.0)", "no modest scale or shift precedes it"),
    fires("fuse_attention", f"Softmax({SCORES}) @ k", "Attention", opset=23, **HALVES),
    fires(
        "fuse_attention", f"Cast(Softmax(Cast({SCORES}, to=FLOAT)), to=FLOAT16) @ k", "Attention", opset=23, **HALVES
    ),
    fires("fuse_attention", "Softmax(q @ Transpose(k, perm=[0, 2, 1]) + rand(6, 3, 3)) @ k", "Attention", **MATRICES),
    fires("fuse_attention", BMM, "Reshape Reshape Attention Reshape", **MATRICES),
    attention("fuse_attention", f"Softmax(Where(m, {SCORES} + rand(3, 5), LOWEST)) @ v", "Where Equal Where Attention"),
    fires("fuse_attention", DYNAMO, "Attention", opset=23, feeds=[STEP], q="float[B,2,S,4]", k="float[B,2,T,4]"),
    stays(
        "fuse_attention",
        "Softmax(q @ Transpose(k, perm=[0, 2, 1]) + rand(2, 6, 3, 3)) @ k",
        "a mask may be larger than the scores",
        **MATRICES,
    ),
    fires(ROTARY, PAIRS.format(0, 1), "Cos Sin Unsqueeze Unsqueeze Expand Expand RotaryEmbedding", **HEADS),
    stays(ROTARY, PAIRS.format(1, 0), "the parts are neither halves nor pairs", **HEADS),
    fires("fuse_partial_rotary_embedding", PARTIAL.format("r, b"), "RotaryEmbedding", opset=23, x="float[1,2,3,6]"),
    stays(
        "fuse_partial_rotary_embedding",
        THIRDS,
        "x is not cut in two along the size of its heads",
        opset=23,
        x="float[1,2,3,8]",
    ),
    fires("normalize_without_casts", HALF_RMS + "rand(3)", "RMSNormalization", opset=23, x="float16[N,3]"),
    stays("normalize_without_casts", HALF_RMS + "x", "the scale has another shape", opset=23, x="float16[N,3]"),
    fires(
        RMS,
        "x / Sqrt(ReduceMean(x * x, [1]) + 1e-5) * (g + 1.0)",
        "Add RMSNormalization",
        opset=23,
        x="float[N,3]",
        g="float[3]",
    ),
]

test_composites = checking(CASES)
