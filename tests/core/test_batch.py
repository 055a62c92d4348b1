"""A fixed batch made dynamic, or another size."""

from copy import deepcopy

import numpy as np
import pytest

import graphlathe
from graphs import feed_for, model, optimize, parse, session

TRANSFORMER = """
    h = Gather(rand(3, 8), ids) + rand(1, 4, 8)
    h = Concat(rand(1, 1, 8), h, axis=1)
    heads = lambda: Reshape(Transpose(Reshape(h @ rand(8, 8), [1, 5, 2, 4]), perm=[0, 2, 1, 3]), [2, 5, 4])
    padding = Reshape(Expand(Reshape(Pad(Cast(mask, to=FLOAT), [0, 1, 0, 0]), [1, 1, 1, 5]), [1, 2, 5, 5]), [2, 5, 5])
    mixed = Softmax(heads() @ Transpose(heads(), perm=[0, 2, 1]) + padding + rand(2, 5, 5)) @ heads()
    rows = Reshape(Transpose(Reshape(mixed, [1, 2, 5, 4]), perm=[0, 2, 1, 3]), [5, 8])
    y = LayerNormalization(Reshape(Gemm(rows, rand(8, 8), rand(8)), [1, 5, 8]) + h, rand(8))
    y, Gather(y, 0, axis=1)
"""
CNN = """
    h = Relu(Conv(x, rand(4, 2, 3, 3), pads=[1] * 4))
    h = Resize(MaxPool(h, kernel_shape=[2, 2], strides=[2, 2]), None, None, [1, 4, 4, 4]) + h
    h = Reshape(Transpose(Reshape(h, [1, 2, 2, 4, 4]), perm=[0, 2, 1, 3, 4]), [1, -1, 4, 4])
    Gemm(Reshape(h * Sigmoid(GlobalAveragePool(h)), [1, 64]), rand(3, 64), transB=1)
"""
SEQUENCE_FIRST = """
    t = Transpose(x, perm=[1, 0, 2])
    y, last = LSTM(t, rand(1, 8, 4), rand(1, 8, 2), None, None, rand(1, 1, 2), hidden_size=2, n=2)
    heads = Transpose(Reshape(Gemm(Reshape(y, [3, 2]), rand(2, 6)), [3, 2, 3]), perm=[1, 0, 2])
    Reshape(heads @ Transpose(heads, perm=[0, 2, 1]), [1, 18]), Squeeze(last, [0])
"""
LOOKUPS = """
    Gather(Flatten(x, axis=2), [[2, 0]]), GatherND(x, [[[0, 1], [0, 2]]]), Gather(Reshape(x, [3]), Reshape(i, [1, 2]))
"""
ANY_LENGTH = """
    length = Shape(x, start=1, end=2)
    heads = Transpose(Reshape(x, Concat([1], length, [2, 2], axis=0)), perm=[0, 2, 1, 3])
    rows = Reshape(heads, Concat([2], length, [2], axis=0))
    Reshape(Softmax(rows @ Transpose(rows, perm=[0, 2, 1])) @ rows, [1, -1, 4]) / Cast(Size(x), to=FLOAT)
"""


def assert_agrees_row_by_row(before, after, blocks):
    feeds = [feed_for(before, (5,) * 4, seed) for seed in range(blocks)]
    wanted = [session(before).run(None, feed) for feed in feeds]
    gotten = session(after).run(None, {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]})
    for got, *rows in zip(gotten, *wanted, strict=True):
        np.testing.assert_allclose(got, np.concatenate(rows), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("code", "inputs"),
    [
        (TRANSFORMER, {"ids": "int64[1,4]", "mask": "int64[1,4]"}),
        (CNN, {"x": "float[1,2,4,4]"}),
        (SEQUENCE_FIRST, {"x": "float[1,3,4]"}),
        (LOOKUPS, {"x": "float[1,3]", "i": "int64[1,2]"}),
        (ANY_LENGTH, {"x": "float[1,S,4]"}),
    ],
    ids=["transformer", "cnn", "sequence first", "lookups", "any length"],
)
@pytest.mark.parametrize(("size", "level"), [("batch", 2), ("batch", 0), (3, 2)])
def test_a_batch_of_one_runs_with_three_rows(code, inputs, size, level):
    proto = model(code, **inputs)
    shapes = [f"{name}:{size}{kind[kind.index(',') : -1]}" for name, kind in inputs.items()]
    after, report = optimize(proto, input_shapes=shapes, level=level, validation="require")
    assert report.validation.dropped_rules == []
    dims = [info.type.tensor_type.shape.dim[0] for info in (*after.graph.input, *after.graph.output)]
    assert {dim.dim_param or dim.dim_value for dim in dims} == {size}
    assert_agrees_row_by_row(proto, after, 3)


BYTES = "QuantizeLinear(x, 0.1, np.uint8(128)), 0.1, np.uint8(128)"


@pytest.mark.parametrize(
    "code",
    [
        "PRelu(x, rand(2, 1, 1))",
        "x @ rand(4), rand(3) @ x",
        "Slice(x, [0, 1], [1, 3], [0, 2])",
        "OneHot(ArgMax(x, axis=3), 4, [0.0, 1.0], axis=1)",
        "Einsum(x, rand(4, 5), equation='...i,ij'), Einsum(x, x, equation='b...i,b...i->b...')",
        f"QLinearConv({BYTES}, np.ones((2, 2, 1, 1), 'u1'), 0.1, np.uint8(0), 0.1, np.uint8(9))",
        f"QLinearMatMul({BYTES}, np.ones((4, 2), 'u1'), 0.1, np.uint8(0), 0.1, np.uint8(9))",
        "DFT(Reshape(x, [1, 24, 1])), STFT(Reshape(x, [1, 24, 1]), 4, None, 8)",
        "RotaryEmbedding(x, rand(1, 3, 2), rand(1, 3, 2)), RotaryEmbedding(x, rand(3, 2), rand(3, 2), [[0, 1, 2]])",
        "GridSample(x, rand(1, 2, 2, 2))",
        "Attention(x, rand(1, 2, 3, 4), rand(1, 2, 3, 4), rand(3, 3))",
    ],
)
def test_each_kind_of_op_follows_the_batch(code):
    proto = model(code, 23, x="float[1,2,3,4]")
    after, report = optimize(proto, input_shapes="x:batch,2,3,4", validation="require")
    assert report.validation.dropped_rules == []
    assert_agrees_row_by_row(proto, after, 3)


def test_what_stands_in_the_way_is_named():
    with pytest.raises(graphlathe.InvalidOption, match="opset 7 lacks; add opset=13"):
        optimize(model("Concat(x, rand(1, 2), axis=1)", 7, x="float[1,3]"), input_shapes="x:batch,3")
    proto = parse("(float[1,3] x) => (float[1,3] y) {y = Relu(x)}", x=np.ones((1, 3), "f"))
    with pytest.raises(graphlathe.InvalidOption, match="has a default"):
        optimize(proto, input_shapes="x:batch,3")


@pytest.mark.parametrize("size", ["batch", 1, 6])
def test_a_larger_batch_changes_too(size):
    code = "Reshape(Tanh(Reshape(Concat(Tile(rand(1, 1, 4), [2, 1, 1]), x, axis=1), [8, 4])), [2, 16])"
    proto = model(code, x="float[2,3,4]")
    after, _ = optimize(proto, input_shapes={"x": [size, 3, 4]}, validation="require")
    x = feed_for(proto, ())["x"]
    rows = np.arange(5 if size == "batch" else size) % 2
    np.testing.assert_allclose(
        session(after).run(None, {"x": x[rows]})[0], session(proto).run(None, {"x": x})[0][rows], 1e-6
    )


@pytest.mark.parametrize(
    ("code", "rows", "cause"),
    [
        ("x - ReduceMean(x, [0])", 1, "ReduceMean node 'v1': it mixes the rows"),
        ("Softmax(x, axis=0)", 2, "Softmax node"),
        ("x @ Transpose(x)", 1, "MatMul node"),
        ("Concat(x, x, axis=0)", 1, "Concat node"),
        ("x + rand(2, 3)", 2, "Add node 'v1': the batch size is part of its weights"),
        ("Reshape(x, [1, 6]) @ rand(6, 2)", 2, "MatMul node"),
        ("MaxPool(Unsqueeze(x, [1]), kernel_shape=[2], n=2)[1]", 1, "MaxPool node"),
        ("DynamicQuantizeLinear(x, n=3)[0]", 1, "DynamicQuantizeLinear node"),
    ],
)
def test_a_model_that_mixes_rows_is_refused(code, rows, cause):
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        optimize(model(code, x=f"float[{rows},3]"), input_shapes="x:batch,3")


def test_validation_sees_rows_that_leak_into_each_other(inject):
    @inject("Tanh")
    def forget_the_rows(node, build):
        """Tanh(x) = Tanh(the mean of all rows)"""
        x = node.inputs[0]
        return (
            None
            if x.producer
            else build.like(node, build.op("Expand", build.op("ReduceMean", x, [0]), build.op("Shape", x)))
        )

    _, report = optimize(model("Tanh(x)", x="float[1,3]"), input_shapes="x:batch,3", validation="auto")
    assert report.validation.dropped_rules == ["forget_the_rows"]


def test_samples_may_have_the_new_size_and_other_inputs_are_shared():
    proto = model("x * gain", x="float[1,3]", gain="float[1]")
    sample = {"x": np.ones((4, 3)), "gain": [2]}
    _, report = optimize(proto, input_shapes="x:batch,3", samples=sample, validation="require", precision="fp16")
    assert (len(report.validation.runs), report.hints) == (4, ["'gain' keeps its shape, and is shared by all rows"])


GRID = np.stack(np.indices((2, 1, 1, 4))[::3], -1).tolist()


@pytest.mark.parametrize(
    "lookup",
    [f"GatherND(x, {GRID})", "Reshape(Gather(Flatten(x, axis=2), np.arange(8).reshape(2, 1, 1, 4)), [2, 1, 1, 4])"],
    ids=["dynamo", "torchscript"],
)
def test_a_mask_that_is_looked_up_in_order_is_a_view(lookup):
    proto = model(f"{lookup} + rand(1, 1, 4, 1)", x="float[2,4]")
    after, _ = optimize(proto, input_shapes="x:batch,4", level=0, validation="require")
    assert_agrees_row_by_row(proto, after, 3)


def test_a_lookup_that_swaps_the_rows_is_refused():
    with pytest.raises(graphlathe.CannotConvert, match="GatherND node 'v1': it mixes the rows"):
        optimize(model(f"GatherND(x, {GRID[::-1]})", x="float[2,4]"), input_shapes="x:batch,4")


BAKED = {
    "target": "Reshape(Transpose(Reshape(x + z, [1, 2, 2, 4]), perm=[0, 2, 1, 3]), [1, -1, 4])",
    "dense": "Reshape(x + z, [1, -1]) @ rand(16, 2)",
    "heads": "Reshape(Softmax(Reshape(x, [1, -1, 2, 2]), axis=1), [1, -1, 4]) + z",
}


@pytest.mark.parametrize(
    ("code", "wish"),
    [
        (BAKED["target"], {"input_shapes": "x:rows,4,4"}),
        (BAKED["dense"], {"dims": "N:3"}),
        (BAKED["heads"], {"input_shapes": "x:N,4,4"}),
    ],
    ids=BAKED.keys(),
)
def test_a_batch_that_is_only_declared_as_dynamic_is_mended(code, wish):
    proto = model(code, x="float[1,4,4]", z="float[1,4,4]")
    declared = deepcopy(proto)
    for info in declared.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = "N"
    after, report = optimize(declared, validation="require", **wish)
    assert report.hints == []
    assert_agrees_row_by_row(proto, after, 3)


def test_a_baked_batch_gets_one_hint_and_a_flattened_one_none():
    [hint] = optimize(model(BAKED["target"].replace(" + z", ""), x="float[N,4,4]"))[1].hints
    assert ("only 1 works, because of Reshape node" in hint, "input_shapes=x:N,4,4" in hint) == (True, True)
    after, report = optimize(model("Reshape(x, [1, -1])", x="float[N,4]"), dims="N:3", validation="require")
    assert (report.hints, session(after).get_outputs()[0].shape) == ([], [1, 12])
    assert optimize(model("Reshape(x, [1, -1])", x="float[N,4]"))[1].hints == []


def test_one_cause_gives_one_hint():
    inputs = {f"w{n}": f"int64[K{n // 2}]" for n in range(10)}
    proto = model(f"Relu(x), {', '.join(f'Neg({name})' for name in inputs)}", x="float[1,3]", **inputs)
    _, report = optimize(proto, input_shapes="x:batch,3", io_types="w*:int32", validation="require")
    assert report.hints == ["'w0', 'w1', 'w2' and 17 more keep their shapes, and are shared by all rows"]
    assumed = report.validation.assumptions
    assert (assumed[0], assumed[-1], len(assumed)) == (
        "input dims of one name are equal, for K0, K1, K2 and 2 more",
        "the values of 'w0', 'w1', 'w2' and 7 more fit int32",
        3,
    )


def test_a_dynamic_dim_gets_a_name():
    after, _ = optimize(model("x + y", x="float[N,3]", y="float[N,3]"), input_shapes="x:rows,3", validation="require")
    assert [info.type.tensor_type.shape.dim[0].dim_param for info in after.graph.input] == ["rows", "rows"]
