import random
from pathlib import Path

import numpy as np
import pytest

import graphlathe
from graphlathe.effects.ops import UPDATE_STATE
from graphs import assert_equivalent, fired, model, ops, optimize, parse, session
from stateful import interpret, stateful

FEED = {"x": np.float32([1, -2, 0.5]), "s": np.float32([0.1, 0.2, 0.3]), "r": np.float32([3, 2, 1]), "t": True}
SPREAD, SHRINK, PRUNE = "spread_update_state", "shrink_update_state", "prune_kernel_outputs"
EXTEND, MERGE = "extend_output_for_update_state", "merge_output_for_update_state"


def checked(proto, **options):
    """Optimize, and run both models in place in several orders."""
    after, report = optimize(proto, **{"validation": "require"} | options)
    assert (report.validation.dropped_rules, report.validation.reason) == ([], None)
    wanted = interpret(proto, FEED, random.Random(0))
    for seed in range(4):
        for graph in (proto, after):
            np.testing.assert_allclose(interpret(graph, FEED, random.Random(seed)), wanted, rtol=1e-5, atol=1e-6)
    return after, report


def maker(proto, name):
    return next(node for node in proto.graph.node if name in node.output)


def waits_for(proto):
    return list(maker(proto, "end").input[1:])


THREE = "a = Tanh(x) b = Neg(x) y = Add(x, x) "


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("i = MakeTuple(b, y) e = MakeTuple() o = MakeTuple(a, e, i) end = UpdateState(t, o)", ["a", "b", "y"]),
        ("e = MakeTuple() end = UpdateState(t, e)", []),
    ],
    ids=["nested", "empty"],
)
def test_spread(nodes, left):
    after, report = checked(stateful(THREE + nodes), skip=[SHRINK])
    assert (waits_for(after), "MakeTuple" in ops(after), SPREAD in fired(report)) == (left, False, True)
    assert waits_for(checked(stateful(THREE + nodes), skip=[SHRINK, SPREAD])[0]) != left


@pytest.mark.parametrize("dependencies", [[], ["a"], ["a", "b"]])
def test_shrink_wraps_two_or_more(dependencies):
    after, report = checked(stateful(THREE + f"end = UpdateState({', '.join(['t', *dependencies])})"))
    assert (SHRINK in fired(report)) == (len(dependencies) == 2)
    assert (maker(after, *waits_for(after)).input if len(dependencies) == 2 else waits_for(after)) == dependencies


def test_an_item_is_folded_against_its_tuple():
    after, _ = checked(
        stateful(
            "a = Tanh(x) i = MakeTuple(x, a) o = MakeTuple(i) "
            "j = TupleGetItem <index = 0> (o) g = TupleGetItem <index = 1> (j) y = Neg(g) end = UpdateState(t)"
        )
    )
    assert ops(after) == "Tanh Neg UpdateState"


def test_an_item_is_not_folded_past_a_depend():
    nodes = (
        "a = Tanh(x) i = MakeTuple(x) d = Depend(i, a) g = TupleGetItem <index = 0> (d) y = Neg(g) end = UpdateState(t)"
    )
    assert "fold_tuple_item" not in fired(checked(stateful(nodes))[1])


CHAIN = "K (p) => (c, a, d) { c = Tanh(p) a = Add(c, p) d = Sub(a, c) }"


def test_extend_lets_the_first_value_stay_inside_the_kernel():
    proto = stateful("c, a, d = K(x) y = Mul(a, d) end = UpdateState(t, c)", CHAIN)
    assert waits_for(checked(proto, skip=[MERGE, SHRINK])[0]) == ["a", "d"]
    after, report = checked(proto)
    assert (waits_for(after), len(after.functions[0].output)) == (["a"], 2)
    assert [(kernel.writes_before, kernel.writes_after) for kernel in report.kernels] == [(["c", "a", "d"], ["a", "d"])]


def test_an_output_with_an_ordinary_reader_stays_and_an_empty_group_keeps_its_dependency():
    after, _ = checked(stateful("c, a, d = K(x) y = Mul(c, a) end = UpdateState(t, c)", CHAIN), skip=[MERGE, SHRINK])
    assert (waits_for(after), list(maker(after, "y").input)) == (["c", "a"], ["c", "a"])
    after, report = checked(stateful("c, a, d = K(x) y = Neg(c) end = UpdateState(t, d)", CHAIN))
    assert (waits_for(after), EXTEND in fired(report)) == (["d"], False)


def test_merge_keeps_one_dependency_a_call():
    after, report = checked(
        stateful("c, a, d = K(x) y = Mul(a, d) end = UpdateState(t, y, a, y, d)", CHAIN), skip=[SHRINK, EXTEND]
    )
    assert (waits_for(after), MERGE in fired(report)) == (["y", "a"], True)


def test_an_assign_inside_a_kernel_is_never_dropped():
    kernel = "K (p, state, token) => (c, w, n) { c = Tanh(p) w = Assign(state, c, token) n = Neg(p) }"
    after, _ = checked(stateful("c, w, y = K(x, s, t) end = UpdateState(t, c)", kernel))
    assert (waits_for(after), list(maker(after, "y").output)) == (["w"], ["w", "y"])
    after, _ = checked(stateful("c, w, y = K(x, s, t) end = UpdateState(t, y)", kernel))
    assert "Assign" in ops(after.functions[0])


def test_prune_drops_only_what_is_dead_at_every_call_site():
    kernel = "K (p, unused) => (c, a, d, again) { c = Tanh(p) a = Add(c, p) d = Sub(a, c) again = Identity(c) }"
    nodes = "c1, a1, d1, e1 = K(x, x) c2, a2, d2, e2 = K(c1, x) y = Mul(a2, c1) end = UpdateState(t)"
    after, report = checked(stateful(nodes, kernel))
    [function] = after.functions
    assert (list(function.input), list(function.output), ops(function), PRUNE in fired(report)) == (
        ["p"],
        ["c", "a"],
        "Tanh Add",
        True,
    )


def test_prune_drops_a_repeated_output():
    after, _ = checked(
        stateful("a, b = K(x) y = Add(a, b) end = UpdateState(t)", "K (p) => (c, d) { c = Tanh(p) d = Tanh(p) }")
    )
    assert (ops(after.functions[0]), list(maker(after, "y").input)) == ("Tanh", ["a", "a"])


def test_a_cluster_never_closes_a_cycle_and_equal_kernels_share_a_function():
    proto = model("a = Tanh(-x); b = Softmax(a); c = Softmax(Exp(a + b)); Tanh(-c), Sin(Softmax(x))")
    after, report = optimize(proto, kernels=True, validation="require")
    assert ops(after) == "Kernel0 Softmax Kernel1 Softmax Kernel0 Softmax Sin"
    assert ([ops(function) for function in after.functions], report.after.ops) == (["Neg Tanh", "Add Exp"], 10)
    assert_equivalent(proto, after)


def test_loads_on_either_side_of_an_assign_never_merge():
    nodes = "a = Load(s, t) u = UpdateState(t, a) w = Assign(s, x, u) end = UpdateState(u, w) "
    nodes += "b = Load(s, end) y = Sub(b, a)"
    after, _ = checked(stateful(nodes))
    assert ops(after).count("Load") == 2


def test_an_order_that_rests_on_data_alone_outlives_the_rules():
    after, _ = checked(
        stateful("y = Load(s, t) n = Shape(y) v = Expand(x, n) w = Assign(s, v, t) end = UpdateState(t, w)")
    )
    assert ops(after) == "Load UpdateState Assign UpdateState"


def test_a_dropped_ordering_edge_is_caught(inject):
    @inject(UPDATE_STATE)
    def skip_the_wait(node, build):
        return node.inputs[0] if node.inputs[1].name == "y" else None

    proto = stateful("y = Load(s, t) u = UpdateState(t, y) w = Assign(s, x, u) end = UpdateState(u, w)")
    validation = optimize(proto, validation="auto")[1].validation
    assert validation.dropped_rules == ["skip_the_wait"]
    assert "race on the state 's'" in validation.reason


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (
            "[read] y = Load(s, t) [write] w = Assign(s, x, t) end = UpdateState(t, w)",
            "race .* Load node 'read' and Assign node 'write'",
        ),
        ("y = Neg(x) w = Assign(s, x, t) end = UpdateState(t)", "reaches no output"),
        ("y = Neg(s) w = Assign(s, y, t) end = UpdateState(t, w)", "read it with a Load"),
        ("y = Load(s) end = UpdateState(t)", "needs 2 inputs"),
        ("y = Load(s, x) end = UpdateState(t)", "must be a token"),
        ("n = Neg(x) y = Load(n, t) end = UpdateState(t)", "must be a state"),
        ("p = MakeTuple(x) y = TupleGetItem <index = 1> (p) end = UpdateState(t)", "`index` within it"),
        ("y = MakeTuple(x) end = UpdateState(t)", "is a tuple"),
        ("y = ai.graphlathe.Store(x) end = UpdateState(t)", "no op of the domain"),
        ("y = Neg(x) n = Shape(x) w = Assign(s, n, t) end = UpdateState(t, w)", "does not fit the state"),
        (
            "y = If(t) <then_branch = a () => (p) {p = Load(s, t)}, "
            "else_branch = b () => (q) {q = Neg(x)}> end = UpdateState(t)",
            "in its body",
        ),
    ],
)
def test_a_malformed_stateful_graph_is_refused(nodes, cause):
    with pytest.raises(graphlathe.InvalidModel, match=cause):
        graphlathe.optimize(stateful(nodes))


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_agree_with_an_in_place_interpreter(seed):
    rng, values, token, nodes = random.Random(seed), ["x"], "t", []
    pending = {"s": [], "r": []}
    kernel = "K (p, state, token) => (c, w, n) { l = Load(state, token) c = Add(p, l) "
    kernel += "w = Assign(state, c, token) n = Tanh(c) }"
    for k in range(16):
        a, b, state = rng.choice(values[-3:]), rng.choice(values), rng.choice("sr")
        step = rng.choice(["plain"] * 4 + ["Load", "Load", "Assign", "K"])
        if step != "plain" and any(writes or step != "Load" for _, writes in pending[state]):
            waited = ", ".join([name for name, _ in pending[state]] + rng.sample(values, 1))
            nodes.append(f"m{k} = MakeTuple({waited}) t{k} = UpdateState({token}, {rng.choice([waited, f'm{k}'])})")
            token, pending[state] = f"t{k}", []
        plain = rng.choice(
            [f"Tanh({a})", f"Sub({a}, {b})", f"Mul({a}, {b})", f"Softmax({a})", f"Neg({a})", f"Depend({a}, {b})"]
        )
        calls = {"Load": f"Load({state}, {token})", "Assign": f"Assign({state}, {a}, {token})", "plain": plain}
        nodes.append(f"v{k} = {calls[step]}" if step != "K" else f"v{k}, w{k}, n{k} = K({a}, {state}, {token})")
        values.append(f"v{k}")
        pending[state] += [(f"v{k}", step != "Load")] * (step != "plain")
    last = ", ".join([token, *(name for accesses in pending.values() for name, _ in accesses)])
    proto = stateful(" ".join(nodes) + f" y = Add(v15, v9) end = UpdateState({last})", kernel)
    checked(proto, kernels=True)
    lowered, _ = optimize(proto, kernels=True, effects="lower", validation="require")
    results = dict(
        zip(
            (o.name for o in lowered.graph.output), session(lowered).run(None, {k: FEED[k] for k in "xsr"}), strict=True
        )
    )
    got = [results["y"], results.get("s_next", FEED["s"]), results.get("r_next", FEED["r"])]
    np.testing.assert_allclose(got, interpret(proto, FEED, rng), rtol=1e-4, atol=1e-5)


def test_the_sgd_example_learns_once_lowered():
    lowered, report = optimize(
        Path(__file__).parents[2] / "examples/sgd_step.onnxtxt", effects="lower", validation="require"
    )
    assert "over 3 steps" in report.validation.assumptions[-1]
    runner, feed = session(lowered), {"x": np.eye(2, dtype="f"), "y": np.float32([[2], [-3]])}
    for _ in range(150):
        feed["weight"], feed["velocity"] = runner.run(["weight_next", "velocity_next"], feed)
    np.testing.assert_allclose(feed["weight"], feed["y"], atol=0.01)


def test_lowering_restores_a_lifted_pair_even_from_a_file():
    proto = parse(
        """(float[B,P] past, float[B,1] x) => (float[B,T] present, float[B,1] y) {
        present = Concat <axis = 1> (past, x)  m = ReduceMean(present, one)  y = Tanh(m) }""",
        one=[1],
    )
    lifted, _ = optimize(proto, state=["past=present"], kernels=True, validation="require")
    assert ([i.name for i in lifted.graph.input], [o.name for o in lifted.graph.output]) == (
        ["past", "x", "token"],
        ["y", "token_next"],
    )
    lowered, _ = optimize(lifted, effects="lower", validation="require")
    assert (lowered.graph.input, lowered.graph.output) == (proto.graph.input, proto.graph.output)
    assert_equivalent(proto, lowered)


def test_a_split_lowers_first():
    proto = stateful(
        "a = Load(s, t) y = Add(a, x) w = Assign(s, y, t) n = Tanh(w) end = UpdateState(t, w)", outputs="float[3] n"
    )
    with graphlathe.split(proto, [["s_next"], ["n"]], validation="require") as result:
        assert [part.op_types for part in result.report.parts] == [{"Add": 1}, {"Tanh": 1}]


@pytest.mark.download
def test_kernels_cut_minilm_by_a_third(download):
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    after, report = optimize(path, kernels=True, validation="require")
    assert report.validation.dropped_rules == []
    assert len(after.graph.node) <= report.after.ops * 2 / 3
