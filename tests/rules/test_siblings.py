from rule_cases import checking, fires, idles, stays

TEXT = "float[B,S,4]"
HEADS = """
    head = lambda n, perm: Transpose(Reshape(x @ rand(4, 2 * n) + rand(2 * n), [0, 0, n, 2]), perm=perm)
    head(4, [0, 2, 1, 3]), head(2, [0, 2, 3, 1]), head(2, [0, 2, 1, 3])
"""
MERGED = "MatMul Add Reshape Transpose Split Transpose"
HALVES = "a, b = Split(x, [4, 4], axis=-1, n=2); "
IMAGE = "float[N,4,3,3]"
GATE = "gate = lambda v: Conv(Relu(Conv(GlobalAveragePool(v), rand(2, 4, 1, 1), rand(2))), rand(4, 2, 1, 1)); "
PAIR = "Sigmoid(x @ rand(4, 3)) * (x @ rand(4, 3))"

CASES = [
    fires("merge_projections", HEADS, MERGED, x=TEXT),
    stays("merge_projections", PAIR, "too few siblings can be merged to save a node", x=TEXT),
    stays(
        "merge_projections",
        "x @ rand(4, 2), x @ rand(4, 2), QuantizeLinear(x @ rand(4, 2), 0.1)",
        "too few siblings can be merged to save a node",
        x=TEXT,
    ),
    fires(
        "merge_projection_pairs",
        PAIR,
        "MatMul Split Sigmoid Mul",
        x=TEXT,
        options={"enable": ["merge_projection_pairs"]},
    ),
    stays("merge_projection_pairs", PAIR, "the rule is opt-in", x=TEXT),
    fires(
        "add_biases_before_split",
        "a, b, c = Split(x, [2, 1, 1], axis=2, n=3); a + rand(2), b, c + rand(1)",
        "Add Split",
        x=TEXT,
    ),
    stays(
        "add_biases_before_split",
        "a, b = Split(x, [2, 2], axis=0, n=2); a + rand(2), b + rand(2)",
        "it does not cut the last axis into floats of which two get a bias",
        x="float[4,2]",
    ),
    fires("reshape_before_split", HEADS, MERGED, x=TEXT),
    stays(
        "reshape_before_split",
        HALVES + "Reshape(a, [0, 2, 2]), Reshape(b, [0, 4, 1])",
        "the parts do not become heads of one size",
        x="float[N,8]",
    ),
    fires("transpose_before_split", HALVES + "Transpose(a), Transpose(b)", "Transpose Split", x="float[N,8]"),
    stays(
        "transpose_before_split",
        HALVES + "Transpose(a), Transpose(b, perm=[1, 0, 2])",
        "not all parts are transposed, or no two alike",
        x="float[N,M,8]",
    ),
    fires(
        "batch_pooled_branches",
        GATE + "gate(x), gate(Exp(x))",
        "GlobalAveragePool Exp GlobalAveragePool Concat Conv Relu Conv Split",
        x=IMAGE,
    ),
    idles("batch_pooled_branches", GATE + "gate(x * gate(x))", x=IMAGE),
    idles("batch_pooled_branches", GATE + "gate(x), gate(Exp(x))", x="float[N,4,H,W]"),
    stays(
        "add_biases_before_split",
        "a, b, c = Split(x, [1, 1, 9000], axis=1, n=3); a + rand(1), b + rand(1), c",
        "its result would grow the file",
        x="float[1,9002]",
    ),
]

test_siblings = checking(CASES)
