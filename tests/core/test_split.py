import json
import random

import numpy as np
import onnx
import onnxruntime
import pytest

import graphlathe
from graphs import SIZES, feed_for, ops, parse, session

W = np.random.default_rng(0).standard_normal((3, 400)).astype("f")


def split(proto, groups, folder, **options):
    with graphlathe.split(proto, groups, **{"validation": "require"} | options) as result:
        result.save(folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    assert result.report.validation.dropped_rules == []
    for sizes in SIZES[:2]:
        assert_chain_equals_whole(proto, groups, folder, feed_for(proto, sizes))
    return manifest["parts"], [onnx.load(folder / part["file"]) for part in manifest["parts"]], result.report


def chained(folder, feed):
    """Plain onnxruntime, from the manifest alone."""
    values, results = dict(feed), []
    for part in json.loads((folder / "manifest.json").read_text())["parts"]:
        runner = onnxruntime.InferenceSession(folder / part["file"])
        inputs = {entry["name"]: values[entry["name"]] for entry in part["inputs"] if not entry["optional"]}
        values |= zip((entry["name"] for entry in part["outputs"]), runner.run(None, inputs), strict=True)
        results += [values[entry["name"]] for entry in part["outputs"] if entry["requested"]]
        for name in part["release"]:
            values.pop(name, None)
    return results


def assert_chain_equals_whole(proto, groups, folder, feed, tolerance=1e-4):
    whole, names = onnx.ModelProto(), [name for group in groups for name in group]
    whole.CopyFrom(proto)
    del whole.graph.output[:]
    whole.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    for got, want in zip(chained(folder, feed), session(whole).run(names, feed), strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def wiring(part):
    return [(entry["name"], entry["source"], entry["kind"]) for entry in part["inputs"]]


def three_stages():
    return parse("(float[N,3] x) => (float[N,3] y) {a = Exp(x) b = Tanh(a) c = Cos(b) y = Add(c, a)}")


def test_a_value_skips_a_part(tmp_path):
    parts, models, report = split(three_stages(), [["b"], ["c"], ["y"]], tmp_path)
    assert [ops(model) for model in models] == ["Exp Tanh", "Cos", "Add"]
    assert [wiring(part) for part in parts[1:]] == [[("b", 0, "value")], [("c", 1, "value"), ("a", 0, "value")]]
    assert [(entry["name"], entry["requested"], entry["forwarded"]) for entry in parts[0]["outputs"]] == [
        ("b", True, True),
        ("a", False, True),
    ]
    assert [part["release"] for part in parts] == [["x"], ["b"], ["c", "a", "y"]]
    assert ([part.ops for part in report.parts], report.after.ops) == ([2, 1, 1], 4)
    assert models[2].graph.input[1].type.tensor_type.shape.dim[0].dim_param == "N"


@pytest.mark.parametrize(("level", "name"), [(0, "big.shape"), (2, "x.shape")])
def test_a_value_read_only_for_its_shape_does_not_cross(tmp_path, level, name):
    text = """(float[N,3] x) => (float[N] y) { big = MatMul(x, w)  s = ReduceSum(big)
        n = Shape <end = 1> (big)  y0 = Expand(s, n)  y = Squeeze(y0, zero) }"""
    parts, _, _ = split(parse(text, w=W, zero=[0]), [["s"], ["y"]], tmp_path, level=level)
    assert sorted(wiring(parts[1])) == sorted([("s", 0, "value"), (name, 0, "shape")])


def test_a_static_shape_does_not_cross_at_all(tmp_path):
    proto = parse("(float[2,3] x) => (int64 n) {a = Exp(x) n = Size(a)}")
    assert split(proto, [["a"], ["n"]], tmp_path, level=0)[0][1]["inputs"] == []


def test_a_captured_value_and_a_node_with_two_outputs(tmp_path):
    text = """(float[N,4] x, bool c) => (float[N,2] y) { p, q = Split <num_outputs = 2, axis = 1> (x)  a = Exp(p)
        y = If (c) <then_branch = t () => (float[N,2] r) {r = Add(q, a)},
                    else_branch = e () => (float[N,2] r) {r = Neg(q)}> }"""
    parts, models, _ = split(parse(text), [["a"], ["y"]], tmp_path)
    assert [ops(model) for model in models] == ["Split Exp", "If{Add}{Neg}"]
    assert wiring(parts[1]) == [("c", None, "value"), ("q", 0, "value"), ("a", 0, "value")]


def test_inputs_weights_and_earlier_values_can_be_requested(tmp_path):
    proto = parse("(float[N,3] x) => (float[N,3] y) {a = Exp(x) y = Add(a, w)}", w=W[:, 0])
    assert [ops(model) for model in split(proto, [["x", "a"], ["a", "w"], ["y", "x"]], tmp_path)[1]] == [
        "Exp",
        "",
        "Add",
    ]


def test_a_shared_weight_is_in_each_part_or_once_in_external_data(tmp_path):
    proto = parse(
        "(float[N,3] x) => (float[N,400] y) {a = MatMul(x, w) e = Exp(x) b = MatMul(e, w) y = Add(a, b)}", w=W
    )
    assert split(proto, [["a"], ["y"]], tmp_path / "one")[2].duplicated_bytes == W.nbytes
    report = split(proto, [["a"], ["y"]], tmp_path / "two", external_data="always")[2]
    assert [(file.name, file.bytes == W.nbytes) for file in report.files][2:] == [
        ("model.onnx.data", True),
        ("manifest.json", False),
    ]


def test_priority_orders_nodes_within_a_part(tmp_path):
    proto = parse("(float[N] x) => (float[N] y) {a = Exp(x) b = Cos(x) c = Sin(x) d = Tanh(a) y = Sum(b, c, d)}")
    for index, priority in ((2, "-1"), (1, "5"), (3, "-9")):
        proto.graph.node[index].metadata_props.add(key="priority", value=priority)
    assert ops(split(proto, [["y"]], tmp_path / "one")[1][0]) == "Sin Exp Tanh Cos Sum"
    assert [ops(model) for model in split(proto, [["b"], ["y"]], tmp_path / "two")[1]] == ["Cos", "Sin Exp Tanh Sum"]


def test_a_boundary_value_needs_a_rank():
    proto = parse("(float[N,3] x) => (float[?] y) {s = Squeeze(x) n = Size(s) y = Reshape(s, flat)}", flat=[-1])
    with pytest.raises(graphlathe.InvalidOption, match="'s': its rank"):
        graphlathe.split(proto, [["n"], ["y"]], level=0)


def test_the_runner_keeps_the_order_and_can_restart(tmp_path):
    split(three_stages(), [["b"], ["c"], ["y"]], tmp_path)
    runner, x = graphlathe.PartRunner(tmp_path), np.float32([[0, 1, 2]])
    with pytest.raises(graphlathe.OutOfOrder, match="part 0 is next"):
        runner.run(1)
    runner.run(0, {"x": -x})
    with pytest.raises(graphlathe.OutOfOrder, match="part 1 is next"):
        runner.run(2)
    runner.run(1)
    results = [runner.run(0, {"x": x}), runner.run(1), runner.run(2)]
    assert [list(result) for result in results] == [["b"], ["c"], ["y"]]
    np.testing.assert_allclose(results[2]["y"], np.cos(np.tanh(np.exp(x))) + np.exp(x), rtol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_each_node_is_in_exactly_one_part(seed, tmp_path):
    rng, names, lines = random.Random(seed), ["x", "z"], []
    for k in range(14):
        a, b = rng.choice(names[-4:]), rng.choice(names)
        steps = [f"v{k} = Tanh({a})", f"v{k} = Sub({a}, {b})", f"v{k} = Mul({a}, w)", f"v{k}, i{k} = TopK({a}, three)"]
        steps.append(f"v{k} = Expand({a}, s{k}) s{k} = Shape({b})")
        lines.append(f"[n{k}] {rng.choice(steps)}")
        names.append(f"v{k}")
    proto = parse(f"(float[N,3] x, float[N,3] z) => (float[N,3] v13) {{ {' '.join(lines)} }}", w=W[:, 0], three=[3])
    groups = [rng.sample(names, rng.randint(1, 2)) for _ in range(rng.randint(2, 4))]
    with graphlathe.optimize(
        proto, outputs=list({name: 0 for group in groups for name in group}), level=seed % 2 * 2
    ) as whole:
        expected = sorted(node.name for node in whole.to_proto().graph.node if node.name)
    models = split(proto, groups, tmp_path, level=seed % 2 * 2)[1]
    assert sorted(node.name for model in models for node in model.graph.node if node.name) == expected


@pytest.mark.download
def test_minilm_in_three_stages(download, tmp_path):
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    layers = [
        value.name for value in graphlathe.inspect(path, search="/encoder/layer.?/output/LayerNorm/Add_1*").values
    ]
    groups = [[layers[1]], [layers[3]], ["last_hidden_state"]]
    with graphlathe.split(path, groups, validation="require") as result:
        result.save(tmp_path)
    assert min(part.ops for part in result.report.parts) > 80
    for shape in ((2, 16), (3, 37)):
        feed = dict.fromkeys(("attention_mask", "token_type_ids"), np.ones(shape, np.int64))
        assert_chain_equals_whole(
            onnx.load(path), groups, tmp_path, feed | {"input_ids": np.arange(np.prod(shape)).reshape(shape)}
        )
