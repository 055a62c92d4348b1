import numpy as np

from rule_cases import checking, fires, stays

ON = {"options": {"target": "onnxruntime"}}
TEXT = {"x": "float[B,S,16]"}
IDS = {"x": "int64[B,S]", "kinds": "int64[B,S]"}
EMBED = "Gather(rand(9, 8), x) + Gather(rand(3, 8), kinds) + Slice(rand(8, 8), [0], Shape(x, start=1))"
HEADS = """
    heads = lambda v, n: Transpose(Reshape(v, [0, 0, n, 8]), perm=[0, 2, 1, 3])
    project = lambda n: heads(x @ (rand(16, 8 * n) / 4) + rand(8 * n), n)
    join = lambda v: Reshape(Transpose(v, perm=[0, 2, 1, 3]), [0, 0, 16])
"""
SELF = HEADS + "join(Softmax(project(2) @ Transpose(project(2), perm=[0, 1, 3, 2]) * 0.3) @ project(2))"
PACKED = "Attention(x, Slice(x, [0], [8], [2]), Slice(x, [8], [16], [2]), q_num_heads=2, kv_num_heads=1, is_causal=1)"
APART = "float[B,2,S,8]"


def feeds(**shapes):
    random = np.random.default_rng(0)
    return [
        {
            name: random.standard_normal([size if dim < 0 else dim for dim in shape], "f")
            for name, shape in shapes.items()
        }
        for size in (1, 3)
    ]


WORDS, HEADED = feeds(x=(-1, -1, 16)), feeds(x=(-1, 2, -1, 8))
TOKENS = [{"x": np.array([[8, 0, 3], [1, 1, 2]]), "kinds": np.array([[0, 1, 2], [2, 2, 0]])}]
EMPTY_ROW = [{"x": HEADED[1]["x"], "mask": np.tri(3, k=-1, dtype=bool)}]
CACHED = """(float[{b},{s},16] x, float[{b},{s},8] k, float[{b},1,P,8] past, bool[{b},1,{s},T] mask)
    => (float[{b},{s},16] y, float[{b},1,T,8] keys, float[{b},1,T,8] values) {{
    v = Neg(k)
    y, keys, values = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = {causal}>(x, k, v, {mask}, past, past)
}}"""
STEPS = [(3, 1, 4), (1, 1, 0), (3, 4, 0), (1, 4, 2), (3, 4, 2)]
"""The batch, the new tokens and those in the cache."""


def decoding(rule, outcome, *, batch="B", new="S", causal=0, case=fires, **options):
    """A random mask has padding on every side, is not causal, and leaves some queries no key."""
    random = np.random.default_rng(0)
    steps = [
        {"x": (b, s, 16), "k": (b, s, 8), "past": (b, 1, p, 8), "mask": (b, 1, s, p + s)}
        for b, s, p in STEPS
        if batch in ("B", b) and new in ("S", s)
    ]
    arrays = [{name: random.standard_normal(shape, "f") for name, shape in step.items()} for step in steps]
    code = CACHED.format(b=batch, s=new, causal=causal, mask='""' if causal else "mask")
    given = [each | {"mask": each["mask"] > 0} for each in arrays]
    return case(rule, code, outcome, opset=23, feeds=given, options={"target": "onnxruntime", **options})


MASKING = "Neg Where ReduceMax Greater Cast Squeeze Mul "
CASES = [
    decoding(
        "decode_with_grouped_attention",
        MASKING + "Shape Shape Add Cast Sub Shape Expand Equal If{GroupQueryAttention}"
        "{Reshape Transpose Concat Gather Reshape Transpose Concat Gather MultiHeadAttention}",
    ),
    decoding("decode_with_grouped_attention", "it has no cache, or is causal", causal=1, case=stays),
    decoding("use_runtime_attention", MASKING + "Shape Add Cast Sub Shape Expand GroupQueryAttention", new=1),
    decoding("use_runtime_attention", "Neg Shape Shape Add Cast Sub GroupQueryAttention", batch=1, causal=1),
    decoding("use_runtime_attention", "its grouped heads are causal and have a cache", causal=1, case=stays),
    fires("use_runtime_attention", SELF, "Attention", opset=14, feeds=WORDS, **ON, **TEXT),
    stays("use_runtime_attention", SELF, "it needs target=onnxruntime", opset=23, feeds=WORDS, **TEXT),
    fires(
        "use_runtime_attention",
        "Attention(x, -x, Tanh(x), q_num_heads=2, kv_num_heads=2, is_causal=1)",
        "Neg Tanh MultiHeadAttention",
        opset=23,
        feeds=WORDS,
        **ON,
        **TEXT,
    ),
    fires(
        "use_runtime_attention",
        PACKED,
        "Split Shape Cast Sub Shape Expand GroupQueryAttention",
        opset=23,
        feeds=WORDS,
        **ON,
        **TEXT,
    ),
    fires(
        "use_runtime_attention",
        "Attention(x, x, x, mask)",
        "Where Unsqueeze ReduceMax Greater Cast Squeeze Transpose Reshape MultiHeadAttention Mul Reshape Transpose",
        opset=23,
        feeds=EMPTY_ROW,
        x=APART,
        mask="bool[S,S]",
        **ON,
    ),
    stays(
        "use_runtime_attention",
        "Attention(x, x, x, mask, is_causal=1)",
        "it is causal and masked, which may leave a row no key",
        opset=23,
        feeds=[{"x": HEADED[1]["x"], "mask": np.array([[False, True, True]] * 3)}],
        x=APART,
        mask="bool[S,S]",
        **ON,
    ),
    stays(
        "fuse_skip_normalization",
        "LayerNormalization(x + row, rand(3))",
        "its operands have other shapes than the op takes",
        x="float[N,3]",
        row="float[1,3]",
        **ON,
    ),
    stays(
        "use_runtime_attention",
        "Attention(x, x, x, softcap=2.0)",
        "it uses more than those ops have",
        opset=23,
        feeds=HEADED,
        x=APART,
        **ON,
    ),
    fires(
        "fuse_embed_layer_normalization",
        f"LayerNormalization({EMBED}, rand(8), rand(8))",
        "Cast Cast EmbedLayerNormalization",
        feeds=TOKENS,
        **ON,
        **IDS,
    ),
    stays(
        "fuse_embed_layer_normalization",
        f"LayerNormalization({EMBED}, rand(8), rand(8))",
        "the ids have other shapes than the op takes",
        feeds=[{"x": TOKENS[0]["x"], "kinds": np.array([0, 1, 2])}],
        x="int64[B,S]",
        kinds="int64[S]",
        **ON,
    ),
    fires(
        "fuse_skip_normalization",
        "h = x + (Tanh(x) + rand(16)); LayerNormalization(h, rand(16), rand(16)) * h",
        "Tanh SkipLayerNormalization Mul",
        **ON,
        **TEXT,
    ),
    fires(
        "fuse_skip_normalization",
        "RMSNormalization(x + Tanh(x), rand(16))",
        "Tanh SkipSimplifiedLayerNormalization",
        opset=23,
        **ON,
        **TEXT,
    ),
    stays(
        "fuse_skip_normalization",
        "LayerNormalization(x + Tanh(x), rand(8))",
        "it is not over the last of two or three axes",
        x=APART,
        **ON,
    ),
    fires(
        "fuse_bias_gelu", "Gelu(x + rand(16)), Gelu(x, approximate='tanh')", "BiasGelu FastGelu", opset=20, **ON, **TEXT
    ),
    stays("fuse_bias_gelu", "Gelu(x)", "its input has no known axes", opset=20, x="float", **ON),
    fires("fuse_quick_gelu", "x * Sigmoid(x * 1.702)", "QuickGelu", **ON),
    stays("fuse_quick_gelu", "x * Sigmoid(x)", "the op takes only float32 and float16", x="double[N,3]", **ON),
    fires(
        "use_runtime_rotary_embedding",
        "t = ReduceMean(Slice(x, [0], [4], [3]), [1], keepdims=0); RotaryEmbedding(x, Cos(t), Sin(t))",
        "Slice ReduceMean Cos Sin Shape ReduceProd Range Reshape Flatten Flatten RotaryEmbedding",
        opset=23,
        feeds=HEADED,
        x=APART,
        **ON,
    ),
    stays(
        "use_runtime_rotary_embedding",
        "t = ReduceMean(Slice(x, [0], [4], [3]), [1], keepdims=0); RotaryEmbedding(x, Cos(t), Sin(t))",
        "it needs target=onnxruntime",
        opset=23,
        feeds=HEADED,
        x=APART,
    ),
]

test_onnxruntime = checking(CASES)
