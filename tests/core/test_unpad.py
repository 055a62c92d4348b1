"""`unpad` against the original, on masks with each kind of padding."""

import numpy as np
import pytest

import graphlathe
from graphs import fired, model, ops, optimize, session

MASK = np.array([list(map(int, row)) for row in ("111000", "001111", "110011", "000000", "111111", "010100")])
PARTS = """
    dense = lambda v, n=8: v @ (rand(8, n) / 3) + rand(n)
    heads = lambda v: Transpose(Reshape(v, [0, 0, 2, 4]), perm=[0, 2, 1, 3])
    join = lambda v: Reshape(Transpose(v, perm=[0, 2, 1, 3]), [0, 0, 8])
    scores = lambda v: heads(dense(v)) @ Transpose(heads(dense(v)), perm=[0, 1, 3, 2]) * 0.5
    layer = lambda v, hide: Tanh(dense(join(Softmax(hide(scores(v)), axis=3) @ heads(dense(v))))) + v
    real, keys = Cast(mask, to=FLOAT), Reshape(mask, [0, 1, 1, -1])
    added = lambda s: s + (1.0 - Cast(keys, to=FLOAT)) * -10000.0
    filled = lambda s, fill=-3e38: Where(Cast(keys, to=BOOL), s, fill)
    rows = Reshape(real, [0, 0, 1])
"""
ENCODER = "layer(layer(x, added), added)"
PLACES = "at = Cast(Range(0, Gather(Shape(x), 1), 1), to=FLOAT); distance = Unsqueeze(at, [1]) - at\n"
WIDE = "wide = Expand(Cast(keys, to=BOOL), Concat(Shape(x, start=1, end=2), [1], axis=0))\n"
FUSED = "dense(x), dense(x), dense(x)"


def encoder(code, opset=18, batch="B", length="S", mask="int64"):
    return model(PARTS + code, opset, x=f"float[{batch},{length},8]", mask=f"{mask}[{batch},{length}]")


def feed_with(mask):
    return {"x": np.random.default_rng(0).standard_normal((*mask.shape, 8), "f"), "mask": mask}


def assert_real_tokens_agree(before, after, masks=(MASK, MASK[3:4], MASK[4:5, :1])):
    runners = session(before), session(after)
    for mask in masks:
        for want, got in zip(*(runner.run(None, feed_with(mask)) for runner in runners), strict=True):
            has_tokens = want.ndim > 2 and want.shape[:2] == mask.shape
            wanted = np.where(mask[..., None] != 0, want, 0) if has_tokens else want
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("code", "opset", "options", "scans"),
    [
        *((ENCODER, opset, {}, 2) for opset in (9, 11, 23)),
        (ENCODER, 18, {"target": "onnxruntime"}, 2),
        (ENCODER, 18, {"skip": ["attend_row_by_row"]}, 0),
        (ENCODER, 18, {"avoid": ["Scan"]}, 0),
        (ENCODER, 18, {"level": 1}, 2),
        (ENCODER, 18, {"target": "tensorrt"}, 0),
        ("layer(x, filled)", 18, {}, 1),
        ("layer(x, lambda s: filled(s, -math.inf))", 18, {}, 1),
        (PLACES + "layer(x, lambda s: added(s - Abs(distance)))", 18, {}, 1),
        (PLACES + "layer(layer(x, added), lambda s: Where(Less(distance, 0.0), -1e9, added(s)))", 18, {}, 2),
        ("layer(x, lambda s: Where(Cast(keys * Transpose(keys, perm=[0, 1, 3, 2]), to=BOOL), s, -1e30))", 18, {}, 1),
        (
            "merged = lambda v: Reshape(v, Concat([-1], Shape(v, start=2), axis=0))\n"
            "y = Softmax(merged(added(scores(x)))) @ merged(heads(dense(x)))\n"
            "dense(join(Reshape(y, Concat(Shape(x, end=1), [2], Shape(y, start=1), axis=0))))",
            18,
            {},
            0,
        ),
        (WIDE + f"dense(Attention({FUSED}, wide, q_num_heads=2, kv_num_heads=2))", 23, {}, 1),
        (f"dense(Attention({FUSED}, q_num_heads=2, kv_num_heads=2, is_causal=1))", 23, {}, 1),
        (f"dense(MS_MultiHeadAttention({FUSED}, None, Cast(mask, to=INT32), num_heads=2))", 18, {}, 1),
        (
            "lengths = Cast(ReduceSum(mask, [1], keepdims=0), to=INT32)\n"
            "dense(MS_Attention(dense(x), rand(8, 24), rand(24), lengths, num_heads=2))",
            18,
            {},
            0,
        ),
        (f"dense(Gather({ENCODER}, 0, axis=1))", 18, {}, 1),
        ("y = layer(x, added); y, Gather(y, -1, axis=1), Squeeze(Slice(y, [0], [1], [1]), [1])", 18, {}, 1),
        ("ReduceSum(layer(x, added) * rows, [1], keepdims=0) / Max(ReduceSum(real, [1]), 1.0)", 18, {}, 1),
        ("ReduceMax(Where(Cast(rows, to=BOOL), dense(x), -9.0), [1], keepdims=0)", 18, {}, 0),
        ("Squeeze(Unsqueeze(real, [1]) @ dense(x), [1])", 18, {}, 0),
        (
            "y = Conv(Transpose(dense(x) * rows, perm=[0, 2, 1]), rand(8, 8, 3), pads=[1, 1])\n"
            "dense(Transpose(y, perm=[0, 2, 1]))",
            18,
            {},
            0,
        ),
        ("Transpose(dense(Tanh(dense(Transpose(x, perm=[1, 0, 2])))), perm=[1, 0, 2])", 18, {}, 0),
    ],
)
def test_real_tokens_keep_their_results(code, opset, options, scans):
    before = encoder(code, opset)
    after, _ = optimize(before, unpad="mask", **options)
    assert ops(after).count("Scan") == scans
    assert_real_tokens_agree(before, after)


@pytest.mark.parametrize(("batch", "length", "mask"), [(1, 6, "int64"), (1, "S", "bool"), (6, 6, "float")])
def test_fixed_shapes_and_other_types_of_mask(batch, length, mask):
    before = encoder(ENCODER, 18, batch, length, mask)
    after, report = optimize(before, unpad="mask")
    assert "attend_row_by_row" in fired(report)
    assert ("Scan" in ops(after)) == (batch > 1)
    assert_real_tokens_agree(before, after, np.split(MASK.astype(mask.replace("float", "f")), 6 // batch))


def test_padded_tokens_reach_no_layer():
    """Their NaN would spread to the whole row in the original."""
    after, _ = optimize(encoder(ENCODER), unpad="mask")
    feed = feed_with(MASK[:3])
    [want] = session(after).run(None, feed)
    feed["x"][MASK[:3] == 0] = np.nan
    np.testing.assert_array_equal(session(after).run(None, feed)[0], want)
    assert np.isfinite(want).all()


@pytest.mark.parametrize(
    ("code", "culprit"),
    [
        ("ReduceMean(layer(x, added), [1])", "ReduceMean"),
        ("layer(layer(x, added), lambda s: s)", "Softmax"),
        ("layer(x, lambda s: s + (1.0 - Cast(keys, to=FLOAT)) * -5.0)", "Softmax"),
        ("layer(x, lambda s: s + Cast(keys, to=FLOAT) * -10000.0)", "Softmax"),
        ("layer(x, lambda s: s + (1.0 - Reshape(real, [0, 1, -1, 1])) * -10000.0)", "Softmax"),
        ("layer(x, lambda s: s + ReduceMax(Cast(keys, to=FLOAT), [0]) * 10000.0)", "Softmax"),
        ("Conv(Transpose(dense(x), perm=[0, 2, 1]), rand(8, 8, 3), pads=[1, 1])", "Conv"),
        ("y = dense(x); y - ReduceMean(y, [0])", "ReduceMean"),
        ("y = dense(x); ReduceSum(Tanh(y) * (y * rows + 1.0), [1])", "ReduceSum"),
        ("DynamicQuantizeLinear(dense(x), n=3)", "DynamicQuantizeLinear.*precision=int8"),
        (f"Attention({FUSED}, q_num_heads=2, kv_num_heads=2)", "Attention"),
    ],
)
def test_padding_that_reaches_an_output_is_refused(code, culprit):
    with pytest.raises(graphlathe.CannotConvert, match=f"may reach an output through {culprit}"):
        optimize(encoder(code, 23 if "Attention" in code else 18), unpad="mask")


@pytest.mark.parametrize(
    ("before", "name", "message"),
    [
        (lambda: encoder(ENCODER), "masks", "mask"),
        (lambda: encoder(ENCODER), "x", "is no mask"),
        (lambda: encoder(ENCODER, length=1), "mask", "no room for padding"),
        (lambda: encoder("Tanh(x)"), "mask", "no layer"),
        (lambda: encoder("Flatten(dense(x), axis=2)"), "mask", "no axis of their own"),
        (lambda: model("x @ rand(8, 8)", 8, x="float[B,S,8]", mask="int64[B,S]"), "mask", "needs opset 9"),
    ],
)
def test_a_request_that_cannot_take_effect_is_refused(before, name, message):
    with pytest.raises(graphlathe.InvalidOption, match=message):
        optimize(before(), unpad=name)


@pytest.mark.parametrize("samples", [(), [feed_with(np.ones((2, 6), np.int64))]])
def test_validation_sees_padding(samples, monkeypatch):
    before = encoder("dense(x), dense(Transpose(x, perm=[1, 0, 2]))")
    assert optimize(before, unpad="mask", samples=samples, validation="require")[1].validation.status == "passed"
    monkeypatch.setattr("graphlathe.transforms.unpad.packing.Packer.cleared", lambda self, x, *axes: x)
    with pytest.raises(graphlathe.ValidationFailed):
        optimize(before, unpad="mask", samples=samples, validation="require")


def test_int8_works_on_the_packed_tokens():
    wide = model("Tanh(x @ rand(64, 64) / 9.0) @ rand(64, 64)", x="float[B,S,64]", mask="int64[B,S]")
    after, report = optimize(wide, unpad="mask", precision="int8", validation="require")
    assert ops(after).count("MatMulInteger") == 2
    assert 0 < report.precision.errors[0].error < 0.05


def test_a_model_with_a_mask_gets_a_hint():
    def hints(before, **options):
        return [hint for hint in optimize(before, **options)[1].hints if "unpad=mask" in hint]

    assert hints(encoder(ENCODER))
    assert not hints(encoder(ENCODER), unpad="mask")
    assert not hints(model("x @ rand(8, 8)", x="float[B,S,8]", mask="int64[B,T]"))
