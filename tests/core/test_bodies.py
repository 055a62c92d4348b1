import numpy as np
import onnx
import pytest

import graphlathe
from graphs import assert_equivalent, ops, optimize, parse
from loops import WEIGHTS, branch, graph, loop, trips


def checked(nodes, outputs="float[N,3] y", opset=18, **weights):
    """Optimize with validation after every pass, and compare at 0, 1 and many trips."""
    proto = parse(graph(nodes, outputs), opset, **WEIGHTS | weights)
    after, report = optimize(proto, level=-2, validation="require")
    assert (report.validation.dropped_rules, report.validation.reason) == ([], None)
    assert_equivalent(proto, after, trips(0, 1, 2, 5))
    assert optimize(after)[0] == after
    return after


def test_three_levels_of_nesting_see_outer_constants_and_shapes():
    innermost = "e = Shape(x) f = Reshape(u, e) g = Mul(f, one) m = MatMul(x, w) u2 = Add(g, m)"
    inner = "r = " + loop(innermost, "n, go, s", "float[N,3] u", "float[N,3] u2", level="2")
    after = checked("y = " + loop("s2 = " + branch("flag", inner, "r = Tanh(s)")))
    assert ops(after) == "Loop{If{MatMul Loop{Add}}{Tanh}}"


def test_an_omitted_condition_still_stops_the_loop():
    body = (
        "(int64 i, bool c, float[N,3] s) => (bool d, float[N,3] s2) { d = Less(i, two) t = Identity(s) s2 = Tanh(t) }"
    )
    assert ops(checked(f'y = Loop (n, "", x) <body = b {body}>', two=2)) == "Loop{Less Tanh}"


def test_a_carried_value_may_change_its_shape():
    body = (
        "dims = Shape(s) count = Cast <to = 1> (dims) m = ReduceSum(count) t = Add(x, m) s2 = Concat <axis = 0> (s, t)"
    )
    after = checked(
        "t0 = " + loop(body, carried="float[?,3] s", results="float[?,3] s2") + " y = Shape(t0)", "int64[2] y"
    )
    assert ops(after).count("Shape") == 2


def test_a_body_input_shadows_an_outer_constant():
    after = checked("t = " + loop("s2 = Add(w, w)", carried="float[N,3] w") + " y = MatMul(t, w)")
    assert ops(after) == "Loop{Add} MatMul"


def test_a_random_op_stays_in_its_body_and_is_validated():
    proto = parse(
        graph(
            "y = "
            + loop("a = RandomNormalLike(x) b = RandomNormalLike(x) e = Sub(a, b) f = Mul(e, one) s2 = Add(s, f)")
        ),
        **WEIGHTS,
    )
    after, report = optimize(proto, validation="require")
    assert (ops(after), report.validation.dropped_rules) == ("Loop{RandomNormalLike RandomNormalLike Sub Add}", [])


def test_a_backward_loop_keeps_its_accumulator():
    forward = "h, states = " + loop(
        "m = MatMul(s, w) s2 = Tanh(m) row = Identity(s)", results="float[N,3] s2, float[N,3] row"
    )
    step = """last = Sub(n, step) k = Sub(last, i2) state = Gather(states, k)
        z = MatMul(state, w) a = Tanh(z) aa = Mul(a, a) slope = Sub(one, aa) dz = Mul(g, slope)
        st = Transpose(state) dw = MatMul(st, dz) sum2 = Add(sum, dw) wt = Transpose(w) g2 = MatMul(dz, wt)"""
    ends = "float[N,3] g, float[3,3] sum", "float[N,3] g2, float[3,3] sum2"
    after = checked(
        f"{forward} dx, y = " + loop(step, "n, go, h, nothing", *ends, level="2"),
        "float[3,3] y",
        step=1,
        nothing=np.zeros((3, 3), "f"),
    )
    assert len(after.graph.node[-1].output) == 2
    assert "Transpose" not in ops(after)


@pytest.mark.parametrize("opset", [9, 11, 16, 21])
def test_scan(opset):
    body = "(float[3] s, float[3] row) => (float[3] s2, float[3] out) "
    body += "{ e = Exp(v) t = Mul(row, e) s2 = Add(s, t) u = Neg(s2) out = Neg(u) }"
    after = checked(
        f"last, y = Scan <num_scan_inputs = 1, scan_input_directions = [1], body = b {body}> (v, x)",
        opset=opset,
        v=np.float32([1, 2, 3]),
    )
    assert ops(after) == "Scan{Mul Add Identity}"


def many_loops(count, odd_one=None):
    nodes = ["v0 = Identity(x)"]
    for k in range(count):
        weight = "other" if k == odd_one else "w"
        body = f"[copy{k}] t{k} = Identity(s{k}) [product{k}] m{k} = MatMul(t{k}, {weight}) r{k} = Tanh(m{k})"
        nodes.append(f"v{k + 1} = " + loop(body, f"n, go, v{k}", f"float[N,3] s{k}", f"float[N,3] r{k}", level=k))
    proto = parse(graph(" ".join(nodes), f"float[N,3] v{count}"), other=np.ones((3, 3), "f"), **WEIGHTS)
    for k, node in enumerate(proto.graph.node[1:]):
        node.attribute[0].g.output[1].doc_string = f"State {k}"
        node.attribute[0].g.node[2].metadata_props.add(key="layer", value=str(k))
    return proto


def test_equal_bodies_are_optimized_once_and_keep_their_own_marks():
    proto = many_loops(50)
    after, report = optimize(proto)
    assert (report.memo.hits, report.memo.misses) == (49, 1)
    body = after.graph.node[7].attribute[0].g
    product = body.node[0]
    assert (product.name, *product.input, *product.output, product.metadata_props[0].value) == (
        "product7",
        "s7",
        "w",
        "m7",
        "7",
    )
    assert (body.output[1].name, body.output[1].doc_string) == ("r7", "State 7")
    assert_equivalent(proto, after, trips(0, 1, 2))
    _, without = optimize(proto, skip=["memoize_bodies"])
    assert (without.memo.hits, without.files) == (0, report.files)


def test_another_captured_constant_misses():
    memo = optimize(many_loops(5, odd_one=2))[1].memo
    assert (memo.hits, memo.misses) == (3, 2)


def test_a_value_in_a_body_can_be_kept():
    after, _ = optimize(many_loops(3), keep=["t1"])
    assert "t1" in [name for node in after.graph.node[1].attribute[0].g.node for name in node.output]


def test_a_checked_level_names_the_pass_in_a_body(inject):
    @inject("Tanh")
    def drop_tanh(node, build):
        return node.inputs[0]

    validation = optimize(many_loops(2), level=-2, validation="auto")[1].validation
    assert validation.dropped_rules == ["drop_tanh"]
    assert "after the pass simplify in body of Loop node 'v1'" in validation.reason


FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]> {} (v) => (out) {{ {} }}'


def test_kept_functions_are_optimized_in_place_through_the_memo():
    twins = "".join(FUNCTION.format(name, "t = Neg(v) u = Neg(t) out = Tanh(u)") for name in ("F", "G", "Unused"))
    proto = parse(
        "(float[N,3] x) => (float[N,3] y) { t = local.F(x) s = Shape(x) u = Reshape(t, s) y = local.G(u) }" + twins
    )
    after, report = optimize(proto, functions="keep", validation="require")
    assert (ops(after), [(function.name, ops(function)) for function in after.functions]) == (
        "F G",
        [("F", "Tanh"), ("G", "Tanh")],
    )
    assert (report.memo.hits, report.memo.misses, report.before.ops, report.after.ops) == (1, 1, 8, 2)
    onnx.checker.check_model(after, full_check=True)


def test_recursion_is_refused():
    functions = FUNCTION.format("F", "out = local.G(v)") + FUNCTION.format("G", "out = local.F(v)")
    with pytest.raises(graphlathe.InvalidModel, match=r"may not be recursive, but '.' calls '.' calls"):
        graphlathe.optimize(parse("(float x) => (float y) { y = local.F(x) }" + functions))


def test_a_stale_size_in_a_body_does_not_keep_the_result_from_loading():
    nodes = "both = Abs(sizes) a, b = Split <axis = 1> (x, both) y = " + loop("s2 = Add(s, a)", "n, go, a")
    proto = parse(graph(nodes, "float[?,?] y"), sizes=[2, 1], **WEIGHTS)
    assert_equivalent(proto, optimize(proto)[0], trips(0, 2))


@pytest.mark.parametrize(
    "hiding",
    [
        "parts = SplitToSequence <axis = 1> (x, two) part = SequenceAt(parts, zero)",
        "s = Shape(x) t = Add(s, widths) u = Sub(t, s) part = Slice(x, zeros, u)",
    ],
)
@pytest.mark.parametrize("status", ["off", "unverified"])
def test_a_branch_that_can_only_fail_does_not_keep_the_result_from_loading(hiding, status):
    proto = parse(
        f"""(float[2,3] x, bool flag) => (float[?,?] y) {{ {hiding}
        y = If(flag) <then_branch = a () => (float[?,?] r) {{ r = MatMul(part, w) }},
                      else_branch = b () => (float[?,?] r) {{ r = Exp(part) }}> }}""",
        two=2,
        zero=0,
        zeros=[0, 0],
        widths=[2, 2],
        w=np.ones((3, 4), "f"),
    )
    rejected = {"x": np.ones((2, 3), "f"), "flag": np.array(True)}
    after, report = optimize(proto, **({} if status == "off" else {"validation": "auto", "samples": rejected}))
    assert_equivalent(proto, after, [rejected | {"flag": np.array(False)}])
    assert report.validation.status == status
    assert report.validation.dropped_rules


def test_a_size_that_a_branch_wrongly_declares_does_not_make_the_runtime_share_a_buffer():
    proto = parse(
        """(float[N,3] x, bool flag) => (float[?,?] y) { rest = Slice(x, one, nine)
        wide = If(flag) <then_branch = a () => (float[?,?] r) { r = MatMul(rest, w) },
                         else_branch = b () => (float[?,?] r) { r = Exp(rest) }>
        p = If(flag) <then_branch = c () => (float[?,3] u) { u = Exp(wide) },
                      else_branch = d () => (float[?,3] u) { u = Tanh(wide) }>
        y = Abs(p) }""",
        one=[1],
        nine=[9],
        w=np.ones((3, 4), "f"),
    )
    assert_equivalent(proto, optimize(proto)[0], [{"x": np.ones((2, 3), "f"), "flag": np.array(True)}])
