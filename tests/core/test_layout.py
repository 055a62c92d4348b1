"""Every op with an axis, or with a value for each axis, between a pair of Transposes. onnxruntime is the judge."""

import itertools

import numpy as np
import onnx
import pytest

from graphlathe.ops.traits import ANY_LAYOUT
from graphs import assert_equivalent, model, ops, optimize

SHAPE = (2, 3, 4, 5)
PERMS = list(itertools.permutations(range(4)))[1:]
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
LAST_STAYS = [perm for perm in PERMS if perm[-1] == 3]
TO_NHWC = [(0, 2, 3, 1)]
CASES = [
    # The op on x, whose axis `a` is drawn and has that `size`, and on i, which holds indices. Then the opset, and the
    # Transposes that it can take if not all.
    *((f"Reduce{name}(x, [a], keepdims=keep)", 18) for name in REDUCTIONS),
    ("ReduceMax(x, axes=[a, (a + 1) % 4], keepdims=keep)", 11),
    *((f"{op}(x, axis=a, keepdims=keep)", 18) for op in ("ArgMax", "ArgMin")),
    *((f"{op}(x, axis=a)", 18) for op in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")),
    ("Softmax(x, axis=3)", 11, LAST_STAYS),
    ("TopK(x, [2], axis=a, n=2)", 18),
    ("CumSum(x, np.int32(a), reverse=1)", 18),
    ("CumProd(x, a)", 26),
    ("Concat(x, Sin(x), axis=a)", 18),
    ("Split(x, [1, size - 1], axis=a, n=2)", 18),
    ("Slice(x, np.int32([1, 0]), np.int32([9, 2]))", 18),
    ("Slice(x, starts=[1], ends=[9], axes=[a % 4])", 9),
    ("Tile(x, [1, 2, 3, 1])", 18),
    ("Expand(Slice(x, [0], [1], [1]), [1, 7, 1, 1])", 18),
    ("Pad(x, [0, 1, 1, 0, 1, 0, 1, 0], mode='edge')", 18),
    ("Pad(x, [1, 2], None, [a])", 18),
    ("Pad(x, pads=[0, 1, 2, 0, 1, 0, 1, 0])", 9),
    ("CenterCropPad(x, [2, 6], axes=[1, 3])", 18),
    ("Gather(x, [1, 0, 1], axis=a)", 18),
    ("Gather(x, 1, axis=a)", 18),
    ("Gather(x, [[1, 0, 1], [0, 0, 1]], axis=a)", 18),
    ("GatherElements(x, i, axis=a)", 18),
    ("ScatterElements(x, i, Sin(x), axis=a, reduction='add')", 18),
    ("Scatter(x, i, Sin(x), axis=a)", 10),
    ("Compress(x, [False, True], axis=a)", 18),
    ("OneHot(i, 3, f32([0, 1]), axis=a)", 18),
    ("Squeeze(Hardmax(Slice(x, [1], [2], [a])), [a])", 18),
    ("Unsqueeze(x, [a])", 18),
    ("QuantizeLinear(x, rand(size) ** 2, np.zeros(size, 'i1'), axis=a)", 18),
    ("DequantizeLinear(Cast(i, to=INT8), rand(size), axis=a)", 18),
    ("DequantizeLinear(Cast(i, to=INT8), Slice(x, [0], [-(-size // 2)], [a]), axis=a, block_size=2)", 21),
    ("MeanVarianceNormalization(x, axes=[0, 2])", 18),
    *((f"{op}(x, rand(5))", 23, LAST_STAYS) for op in ("LayerNormalization", "RMSNormalization")),
    ("DFT(Slice(x, [0], [2], [3]), None, 1)", 20, LAST_STAYS),
    ("ReverseSequence(x, [1, 2, 2])", 18, [(1, 0, 2, 3), (1, 0, 3, 2)]),
    ("Resize(x, None, [1.0, 2.0, 1.5, 1.0], mode='linear')", 18, TO_NHWC),
    ("Resize(x, None, None, [2, 7, 9, 5])", 18, TO_NHWC),
    ("Resize(x, None, None, [7, 9], axes=[1, 2])", 18, TO_NHWC),
    ("Upsample(x, [1.0, 2.0, 2.0, 1.0])", 9, TO_NHWC),
]
CANNOT = {
    "ConcatFromSequence": "its data is a sequence",
    "SplitToSequence": "its result is a sequence",
    "Flatten": "the order of the axes is the order of its result",
    "Unique": "the order of the axes decides how slices sort",
    "TensorScatter": "its batch must come first",
    **dict.fromkeys(["LogCumSumExp", "Pack", "Unpack"], "onnxruntime has no kernel to check it against"),
}


def sandwich(code, opset, perms, random):
    """Several draws side by side. Each has its own inputs, and its results get the layout that those have."""
    lines, results, inputs = [], [], {}
    for draw in range(3):
        perm, a = list(perms[random.integers(len(perms))]), int(random.integers(-4, 4))
        stored = [SHAPE[perm.index(axis)] for axis in range(4)]
        inputs |= {f"x{draw}": f"float{stored}", f"i{draw}": f"bool{stored}"}
        lines += [
            f"a, size, keep = {a}, {SHAPE[a]}, {draw % 2}",
            f"x = Transpose(x{draw}, perm={perm})",
            f"i = Transpose(Cast(i{draw}, to=INT64), perm={perm})",
            f"y = {code}",
        ]
        back = undone(code, perm, a, keeps=draw % 2)
        lines.append(f"r{draw} = [Transpose(each, perm={back}) for each in (y if isinstance(y, list) else [y])]")
        results.append(f"r{draw}")
    return model("\n".join([*lines, " + ".join(results)]), opset, **inputs)


def undone(code, perm, a, keeps):
    """The Transpose that sorts a result's axes by where they were stored."""
    places = list(perm)
    if code.startswith(("Unsqueeze", "OneHot")):
        places.insert(a % 5, 1.5)
    elif "[[" in code:
        places.insert(a % 4 + 1, places[a] + 0.5)
    elif code.startswith(("Squeeze", "Gather(x, 1")) or ("keepdims" in code and not keeps):
        gone = {a % 4, (a + 1) % 4} if "(a + 1)" in code else {a % 4}
        places = [place for axis, place in enumerate(places) if axis not in gone]
    return np.argsort(places).tolist()


@pytest.mark.parametrize("index", range(len(CASES)), ids=[code.partition("(")[0] for code, *_ in CASES])
def test_the_transposes_around_an_op_cancel(index):
    code, opset, perms = (*CASES[index], PERMS)[:3]
    before = sandwich(code, opset, perms, np.random.default_rng(index))
    after, report = optimize(before)
    assert not report.validation.dropped_rules
    assert "Transpose" not in ops(after)
    assert_equivalent(before, after)


def test_every_standard_op_with_an_axis_has_a_case():
    schemas = (schema for schema in onnx.defs.get_all_schemas() if not schema.domain)
    words = {"axis", "axes", "batch_axis", "repeats"}
    found = {s.name for s in schemas if words & {*s.attributes, *(each.name for each in s.inputs)}} - CANNOT.keys()
    assert found - ANY_LAYOUT == set()
    assert found - {code.partition("(")[0] for code, *_ in CASES} == set()
