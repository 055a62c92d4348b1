import numpy as np

import rule_cases
from loops import WEIGHTS, branch, graph, loop, trips


def on_nodes(make):
    """Lets a case give only the nodes of its graph."""

    def case(rule, nodes, *outcome, outputs="float[N,3] y", functions="", **keywords):
        return make(rule, graph(nodes, outputs) + functions, *outcome, **{"feeds": trips(0, 1, 4)} | WEIGHTS | keywords)

    return case


fires, stays, idles = map(on_nodes, (rule_cases.fires, rule_cases.stays, rule_cases.idles))

TWO = {"inputs": "n, go, x, x", "carried": "float[N,3] s, float[N,3] t", "results": "float[N,3] s2, float[N,3] t2"}
STACKED = {"results": "float[N,3] s2, float[N,3] row"}
SCAN = "Scan <num_scan_inputs = 1, {} "
SCAN += "body = step (float[3] s, float[3] row) => (float[3] s2, float[3] a, float[3] b) {{ {} }}> (v, x)"
SCAN_WEIGHTS = {"v": np.float32([1, 2, 3])}
KEPT = "k = Exp(x) r = Neg(k)"
SIGNED = "m = Mul(x, nil) p = Add(m, nil) r = Div(one, p)"
QUANTIZED = "m = MatMul(x, w) p = Add(m, x) q = QuantizeLinear(p, one) "
LOOKUP = "g = Gather(x, k) s2 = Add(s, g)"
PAIR = "p, q = If (flag) <then_branch = a () => (float[N,3] u, float[N,3] v) {{ u = Exp(x) v = {} }}, "
PAIR += "else_branch = b () => (float[N,3] u, float[N,3] v) {{ u = Tanh(x) v = Identity(x) }}> "
BIG = np.random.default_rng(2).standard_normal((3, 400)).astype("f")
HELD = f"k = Constant <value = float[3,400] {{ {', '.join(map(str, BIG.flat))} }}> ()"
FUNCTIONS = """
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Outer <slope, amount: float = 2.0> (v) => (out) {
        k = Constant <value_float: float = @amount> ()
        t = local.Inner <alpha: float = @slope> (v)
        out = Mul(t, k)
    }
    <domain: "local", opset_import: ["": 18]>
    Inner <alpha> (v) => (out) { t = Identity(v) out = LeakyRelu <alpha: float = @alpha> (t) }
    <domain: "local", opset_import: ["": 18], overload: "flipped">
    Inner (v) => (out) { out = Neg(v) }
"""
CALLS = "t = local.Outer <slope = 0.5> (x) e = Exp(t) u = local.Outer <amount = 3.0> (e) y = local.Inner:flipped (u)"

SQUEEZE_IF = """(float[N,3,L] x) => (float[{1}] y) {{ s = Shape(x)  d = Gather(s, two)  is_one = Equal(d, one)
    f = If (is_one) <then_branch = yes () => (float[N,3] a) {{ a = Squeeze(x, two) }},
        else_branch = no () => (float[N,3,L] b) {{ b = Identity(x) }}>  y = {0} }}"""
SQUEEZED = {"two": [2], "one": [1], "w": WEIGHTS["w"]}
INTERLEAVE = """(float[N,3] x) => (float[N,6] y) { columns = SplitToSequence <axis = 1> (x)  none = SequenceEmpty ()
    all = Loop (three, go, none) <body = step (int64 i, bool on, seq(float) so_far) => (bool again, seq(float) more) {
        again = Identity(on)  column = SequenceAt(columns, i)  twice = Expand(column, pair)
        more = SequenceInsert(so_far, twice) }>  y = ConcatFromSequence <axis = 1> (all) }"""

CASES = [
    fires("inline_decided_if", "r0 = Relu(x) y = " + branch("go", "r = Exp(r0)", "r = Neg(x)"), "Relu Exp"),
    fires(
        "inline_decided_if",
        "size = Size(x) c = Less(size, zero) t = "
        + branch("c", "r = Exp(x)", "e = Cos(x) r = Neg(e)")
        + " y = "
        + branch("go", "e = Sin(t) r = Abs(e)", "r = Neg(t)"),
        "Cos Neg Sin Abs",
    ),
    stays(
        "inline_decided_if",
        "size = Size(x) c = Greater(size, zero) y = " + branch("c", "r = Exp(x)", "r = Neg(x)"),
        "its condition is not known ahead",
    ),
    fires("remove_if_outputs", PAIR.format("Cos(x)") + "y = Neg(p)", "If{Exp}{Tanh} Neg"),
    fires("remove_if_outputs", PAIR.format("Identity(x)") + "y = Add(p, q)", "If{Exp}{Tanh} Add"),
    stays(
        "remove_if_outputs", PAIR.format("Cos(x)") + "y = Add(p, q)", "each output is read, and depends on the branch"
    ),
    fires("remove_dead_loop_values", "y, z = " + loop("s2 = Tanh(s) t2 = Add(t, s)", **TWO), "Loop{Tanh}"),
    fires("remove_dead_loop_values", "y, z = " + loop("s2 = Tanh(s) row = Exp(s)", **STACKED), "Loop{Tanh}"),
    fires(
        "remove_dead_loop_values",
        "y, p, q = " + SCAN.format("scan_output_axes = [0, 1],", "s2 = Add(s, row) a = Exp(s) b = Cos(s)"),
        "Scan{Add Cos}",
        outputs="float[3,N] q",
        **SCAN_WEIGHTS,
    ),
    stays(
        "remove_dead_loop_values",
        "y, z = " + loop("s2 = Add(s, t) t2 = Tanh(t)", **TWO),
        "each unread value feeds one that is read",
    ),
    fires(
        "remove_unchanging_loop_values",
        "y, z = " + loop("s2 = Add(s, t) t2 = Identity(t)", **TWO),
        "Loop{Add} Identity",
        outputs="float[N,3] y, float[N,3] z",
    ),
    stays(
        "remove_unchanging_loop_values",
        "y, z = " + loop("s2 = Add(s, t) t2 = Identity(s)", **TWO),
        "each carried value may change",
        outputs="float[N,3] y, float[N,3] z",
    ),
    stays(
        "remove_unchanging_loop_values", "e = Exp(x) y = " + loop("s2 = Identity(e)"), "each carried value may change"
    ),
    fires("hoist_invariants", "y = " + loop("m = MatMul(x, w) e = Tanh(m) s2 = Mul(s, e)"), "MatMul Tanh Loop{Mul}"),
    fires("hoist_invariants", "k = Sub(n, n) y = " + loop(LOOKUP, "many, go, x"), "Sub Gather Loop{Add}", many=100),
    fires(
        "hoist_invariants",
        "y, p, q = "
        + SCAN.format(
            "",
            "m = ReduceSum <keepdims = 0> (w, axes) e = Size(x) "
            "f = Cast <to = 1> (e) s2 = Add(s, f) a = Mul(s, m) b = Cos(row)",
        ),
        "Size Cast Scan{Add Mul Cos}",
        outputs="float[3] y, float[N,3] p, float[N,3] q",
        axes=[0],
        **SCAN_WEIGHTS,
    ),
    stays(
        "hoist_invariants",
        "k = Sub(far, n) y = " + loop(LOOKUP),
        "each node depends on the trip, is not pure, or may fail where the loop would not run",
        far=2,
        feeds=trips(0, 1, 2),
    ),
    stays(
        "hoist_invariants",
        "y = " + loop("e = RandomNormalLike <seed = 1.0> (x) s2 = Add(s, e)"),
        "each node depends on the trip, is not pure, or may fail where the loop would not run",
    ),
    fires("unroll_small_loops", "y = " + loop("s2 = Tanh(s)", "once, go, x"), "Tanh", once=1),
    fires("unroll_small_loops", "y = " + loop("s2 = Tanh(s)", "zero, go, x"), "Identity"),
    fires(
        "unroll_small_loops",
        "t = "
        + loop("f = Cast <to = 1> (i) s2 = Add(s, f)", "five, go, one", "float s", "float s2")
        + " y = Mul(x, t)",
        "Mul",
        five=5,
    ),
    stays(
        "unroll_small_loops",
        "y = " + loop("e = Tanh(s) s2 = Mul(e, s)", "five, go, x"),
        "its result would grow the file",
        five=5,
    ),
    stays(
        "unroll_small_loops",
        "y = " + loop("s2 = Tanh(s)", "once, flag, x"),
        "its number of trips is not constant",
        once=1,
    ),
    fires(
        "unroll_loops",
        "y, z = " + loop("s2 = Tanh(s) row = Exp(s2)", 'two, "", x', **STACKED),
        "Tanh Exp Unsqueeze Tanh Exp Unsqueeze Concat",
        outputs="float[N,3] y, float[2,N,3] z",
        two=2,
        options={"enable": ["unroll_loops"]},
    ),
    stays(
        "unroll_loops",
        'y = Loop (five, "", x) <body = b (int64 i, bool c, float[N,3] s) => (bool d, float[N,3] s2) '
        "{ d = Less(i, n) s2 = Tanh(s) }>",
        "its number of trips is not constant",
        five=5,
        options={"enable": ["unroll_loops"]},
    ),
    fires(
        "share_body_weights",
        "y = " + branch("flag", HELD + " r = MatMul(x, k)", HELD + " e = Exp(x) r = MatMul(e, k)", "float[N,400]"),
        "If{MatMul}{Exp MatMul}",
        outputs="float[N,400] y",
    ),
    idles(
        "share_body_weights",
        "y = " + branch("flag", HELD + " r = MatMul(x, k)", "r = Exp(x)", "float[N,?]"),
        outputs="float[N,?] y",
    ),
    fires("inline_functions", CALLS, "LeakyRelu Mul Exp LeakyRelu Mul Neg", functions=FUNCTIONS),
    fires("inline_functions", "y = " + loop("s2 = local.Inner (s)"), "Loop{LeakyRelu}", functions=FUNCTIONS),
    fires("inline_functions", CALLS, "Inner Mul Exp Inner Mul Inner", functions=FUNCTIONS, options={"keep": ["Inner"]}),
    idles("inline_functions", CALLS, functions=FUNCTIONS, options={"functions": "keep"}),
    stays(
        "remove_if_outputs",
        "y = Neg(x) u = " + branch("flag", KEPT, "r = Neg(x)"),
        "it holds a kept value, or an unknown op",
        options={"keep": ["k"]},
    ),
    stays(
        "remove_unchanging_loop_values",
        "y = " + loop("u = " + branch("flag", KEPT, "r = Neg(x)") + " s2 = Identity(s)"),
        "the loop must stay, and cannot do without those values",
        options={"keep": ["k"]},
    ),
    fires(
        "hoist_invariants",
        "y, z, dims = "
        + loop(
            "s2 = Neg(s) row = Exp(x) h = Shape(s)",
            results="float[N,3] s2, float[N,3] row, int64[2] h",
        ),
        "Exp Loop{Neg Identity Shape}",
        outputs="float[N,3] y, float[?,N,3] z, int64[?,2] dims",
    ),
    fires(
        "hoist_invariants",
        "y, z = " + loop("s2 = Neg(s) h = Shape(x) row = Gather(h, k)", results="float[N,3] s2, int64 row"),
        "Loop{Neg}",
        outputs="float[N,3] y, int64[?] z",
        k=1,
    ),
    idles(
        "share_shapes",
        "e = Exp(x) y, z = If (flag) <then_branch = a () => (float[N,3] u, int64[2] v) { u = Cos(e) v = Shape(x) }, "
        "else_branch = b () => (float[N,3] u, int64[2] v) { u = Sin(e) v = Shape(x) }>",
        outputs="float[N,3] y, int64[2] z",
    ),
    idles(
        "merge_broadcasts",
        "c = Less(n, zero) u = Squeeze(x) y = " + branch("c", "q = Expand(u, a) r = Expand(q, b)", "r = Neg(x)"),
        a=[2, 3],
        b=[4, 3],
    ),
    stays(
        "remove_added_zero",
        "y = " + branch("go", SIGNED, "r = Neg(x)"),
        "the sign of a zero may change, and reaches a divisor",
        nil=np.float32(0),
    ),
    stays(
        "remove_added_zero",
        "y = " + branch("go", "r = " + branch("go", SIGNED, "r = Neg(x)").replace(" r", " q"), "r = Neg(x)"),
        "the sign of a zero may change, and reaches a divisor",
        nil=np.float32(0),
    ),
    stays(
        "fuse_gemm",
        "y = " + branch("go", QUANTIZED + "r = DequantizeLinear(q, one)", "r = Neg(x)"),
        "the rule rounds, and the result reaches a quantizer or a step",
    ),
    stays(
        "fuse_gemm",
        "y = " + loop(QUANTIZED + "e = DequantizeLinear(q, one) s2 = Add(s, e)"),
        "the rule rounds, and the result reaches a quantizer or a step",
    ),
    rule_cases.fires("inline_only_viable_branch", SQUEEZE_IF.format("Gemm(f, w)", "N,3"), "Squeeze Gemm", **SQUEEZED),
    rule_cases.stays(
        "inline_only_viable_branch",
        SQUEEZE_IF.format("Flatten(f)", "N,?"),
        "what follows takes the ranks of both branches, or of neither",
        **SQUEEZED,
    ),
    rule_cases.fires(
        "unroll_small_loops", INTERLEAVE, "Split Expand Expand Expand Concat", three=3, go=True, pair=[1, 2]
    ),
]

test_control_flow = rule_cases.checking(CASES)
