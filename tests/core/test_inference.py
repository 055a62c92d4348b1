"""Inferred shapes and shape values against real runs, on random graphs."""

import contextlib
import random

import numpy as np
import onnx
import pytest

from graphlathe import InvalidOption, Options
from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import scan
from graphlathe.frontends.prepare import prepare
from graphlathe.ir import dim
from graphs import SIZES, feed_for, model, ops, optimize, parse, session

# Each step makes a tensor of rank 4 from the tensors a and b, the axis k, the small numbers i and j, and the dim d.
# onnxruntime crashes on an empty TopK or Einsum, hence their Pads.
STEPS = """
    a + b
    a @ Transpose(b, perm=[0, 1, 3, 2])
    Concat(a, b, axis=k)
    Transpose(a, perm=[k, (k + 2) % 4, (k + 1) % 4, (k + 3) % 4])
    Slice(a, [i], [j], [k], [s])
    Slice(a, [i], d + j, [k])
    Slice(a, d - 1, [-END], [k], [-1])
    Slice(a, [i], [END], [k], [2])
    Pad(a, [0, i, 0, 1, 0, 0, abs(j), 0])
    Pad(a, Concat([0, 0, 0], d, [0, 0, 0, 1], axis=0))
    Reshape(a, [0, -1, 1, 1])
    Reshape(a, [-1, 1, 0, 1])
    Reshape(a, Concat(d, [1, -1, 1], axis=0))
    Reshape(a, Gather(Shape(a), [1, 0, 3, 2]))
    Reshape(a, Gather(Shape(a), [2, 1, 0, 3]), allowzero=1)
    Unsqueeze(Flatten(a, axis=k), [0, -1])
    Unsqueeze(Squeeze(a, [k]), [0])
    Unsqueeze(Gather(a, 0, axis=k), [i])
    Expand(a, Shape(b))
    Tile(a, Concat([1, 2, 1], d, axis=0))
    ReduceSum(a, [k])
    Split(a, axis=k, num_outputs=2, n=2)[j % 2]
    TopK(Pad(a, [0, 0, 0, 0, 1, 1, 1, 1]), Min(d, [2]), axis=k, n=2)[0]
    ConstantOfShape(Shape(a) / [1, 2, 1, 3] + [0, 1, 0, 0])
    ConstantOfShape(Where(Equal(Shape(a), Shape(b)), Max(Shape(a), [2]), Mod(Shape(b), [3])))
    ConstantOfShape(Abs(Cast(Cast(Shape(a), to=INT32) - np.int32(2), to=INT64)))
    Unsqueeze(Cast(Range(i, Squeeze(d * 2), s), to=FLOAT), [0, 1, 2])
    Conv(ReduceSum(a, [1]), rand(2, 1, 2, 3), strides=[abs(s), 2], pads=[abs(i), 0, 0, 1], dilations=[1, abs(s)])
    Conv(ReduceSum(a, [1]), rand(2, 1, 2, 3), strides=[abs(s), 2], auto_pad="SAME_LOWER")
    ConvTranspose(ReduceSum(a, [1]), rand(1, 2, 3, 2), strides=[2, abs(s)], pads=[1, 0, 0, 0], output_padding=[1, 0])
    MaxPool(a, kernel_shape=[2, 3], strides=[abs(s), 2], pads=[1, 0, 1, 1], ceil_mode=j % 2)
    AveragePool(a, kernel_shape=[2, 2], strides=[abs(s), 2], auto_pad="SAME_UPPER")
    GlobalMaxPool(a)
    Resize(a, None, [1.0, 1.0, 0.5, 1.5])
    Resize(a, None, None, Shape(b))
    SpaceToDepth(a, blocksize=2)
    Einsum(Pad(a, [0, 0, 0, 0, 1, 1, 1, 1]), Pad(b, [0, 0, 0, 0, 1, 1, 1, 1]), equation="abcd,abed->abce")
    Unsqueeze(Cast(NonZero(a), to=FLOAT), [0, 1])
"""


def random_model(rng):
    lines = ["t0 = x", "t1 = y"]
    proto = None
    while len(lines) < 8:
        a, b = (f"t{rng.randrange(max(0, len(lines) - 3), len(lines))}" for _ in range(2))
        numbers = rng.randrange(4), rng.randint(-2, 2), rng.randint(-3, 3), rng.choice([1, 2, -1, -2])
        step = rng.choice(STEPS.strip().splitlines()).strip()
        line = f"a, b, k, i, j, s = {a}, {b}, *{numbers}"
        line += f"; d = Gather(Shape(b), [{rng.randrange(4)}]); t{len(lines)} = {step}"
        with contextlib.suppress(Exception):  # the step does not fit these shapes
            proto = model("\n".join([*lines, line, f"t{len(lines)}"]), x="float[A,B,C,4]", y="float[A,1,D,4]")
            lines.append(line)
    return proto


def is_invalid(node, arrays):
    """onnxruntime lets an empty operand of a Concat have any shape, which the specification does not."""
    if node.op != "Concat":
        return False
    return len({tuple(np.delete(arrays[v].shape, node.attr("axis"))) for v in node.inputs if v in arrays}) > 1


@pytest.mark.parametrize("seed", range(4))
def test_inferred_facts_hold_in_real_runs(seed, tmp_path):
    rng, checked = random.Random(seed), 0
    for _ in range(25):
        proto = random_model(rng)
        onnx.save(proto, tmp_path / "model.onnx")
        read = read_model(scan(tmp_path / "model.onnx"))
        inference = prepare(read, Options(), lambda: True).inference
        for node in [*read.graph.nodes] * 2:
            inference.node(node, surely_runs=True)
        values = [value for value in read.graph.values() if value.stored is None]
        del proto.graph.output[:]
        proto.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values)
        runner = session(proto)
        for sizes in (*SIZES, (1, 1, 5, 5), (2, 1, 0, 0), (3, 2, 1, 1)):
            try:
                results = runner.run(None, feed_for(proto, sizes))
            except Exception:
                continue
            if any(is_invalid(node, dict(zip(values, results, strict=True))) for node in read.graph.nodes):
                continue
            known = dict(zip("ABCD", sizes, strict=True))
            for value, array in zip(values, results, strict=True):
                claims = [*zip(value.shape or array.shape, array.shape, strict=True)]
                claims += zip(value.items.flat, array.flat, strict=True) if value.items is not None else []
                for claim, real in claims:
                    if all(atom.name for atom in dim.unknowns_in(claim)):
                        evaluated = dim.substitute(claim, lambda atom, known=known: known[atom.name])
                        assert evaluated == real, (value.producer, claim, sizes, onnx.printer.to_text(proto))
                        assert dim.bounds(claim)[0] <= real
                        checked += isinstance(claim, dim.Poly)
    assert checked > 500


def shapes(infos):
    return {
        i.name: [
            d.dim_param or (d.dim_value if d.HasField("dim_value") else None) for d in i.type.tensor_type.shape.dim
        ]
        for i in infos
    }


def test_inferred_shapes_replace_stale_ones_in_the_file():
    text = "(float[N,3] x) => (float[?,?] y) <float[1,3] c> {c = Concat <axis = 0> (x, x) "
    text += "z = NonZero(c) y = Cast <to = 1> (z)}"
    for options, first in (({}, None), ({"enable": "name_inner_dims"}, "2*N")):
        assert shapes(optimize(parse(text), **options)[0].graph.value_info) == {"c": [first, 3], "z": [2, None]}


@pytest.mark.parametrize("options", [{"dims": {"N": 2}}, {"input_shapes": {"x": [2, 3]}}])
def test_fixed_dims_reach_other_inputs_and_the_outputs(options):
    proto = parse("(float[N,3] x, float[N] z) => (float[K] y, int64[1] n) {y = Concat <axis = 0> (z, z) n = Shape(z)}")
    after, report = optimize(proto, validation="require", **options)
    assert shapes([*after.graph.input, *after.graph.output]) == {"x": [2, 3], "z": [2], "y": [4], "n": [1]}
    assert (ops(after), report.validation.runs[0].shapes["z"]) == ("Concat", [2])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"dims": {"n": 2}}, "unknown input dim 'n'"), ({"input_shapes": {"x": [2, 3, 4]}}, "does not fit input 'x'")],
)
def test_shapes_that_do_not_fit_are_refused(options, message):
    with pytest.raises(InvalidOption, match=message):
        optimize(model("Relu(x)"), **options)


def test_samples_can_contradict_dim_names():
    proto = model("Shape(x) - Shape(y)", x="float[N]", y="float[N]")
    after, report = optimize(proto, validation="auto")
    assert (ops(after), report.validation.assumptions) == ("", ["input dims named N are equal"])
    after, report = optimize(proto, validation="auto", samples={"x": np.ones(2), "y": np.ones(3)})
    assert (ops(after), report.validation.status, report.validation.dropped_rules) == ("Shape Shape Sub", "passed", [])


def test_declared_shapes_after_an_unknown_op_are_kept_but_believed_only_on_request():
    proto = parse("(float[N,3] x) => (int64[1] y) <float[N,5] t> {t = vendor.Magic(x) y = Shape <start = 1> (t)}")
    after, _ = optimize(proto)
    assert (ops(after), shapes(after.graph.value_info)) == ("Magic Shape", {"t": ["N", 5]})
    assert ops(optimize(proto, trust_value_info=True)[0]) == "Magic"


def test_a_residual_before_a_normalization_is_spelled_apart_for_onnxruntime():
    proto = model("LayerNormalization(x + Relu(x), rand(3))", x="float[B,S,3]")
    assert shapes(optimize(proto, target="onnxruntime", skip="onnxruntime")[0].graph.value_info)["v0"] == [
        "(B)",
        "(S)",
        3,
    ]
    assert shapes(optimize(proto, enable="name_inner_dims")[0].graph.value_info)["v0"] == ["B", "S", 3]
