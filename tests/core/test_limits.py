import gzip
import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphlathe
from graphlathe import pipeline
from graphlathe.errors import TooLarge
from graphlathe.limits import Limits
from graphlathe.task import Task
from graphs import assert_equivalent, model, optimize, parse

WEIGHTY = "Tanh(x @ rand(3, 400))"
FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]> F{} (v) => (out) {{ {} }}'


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def doubling(levels):
    """Each function calls the next twice."""
    functions = [FUNCTION.format(k, f"t = local.F{k + 1}(v) out = local.F{k + 1}(t)") for k in range(levels)]
    return parse(
        "(float x) => (float y) {y = local.F0(x)}" + "".join(functions) + FUNCTION.format(levels, "out = Neg(v)")
    )


def test_gzip_and_zip(tmp_path):
    assert_equivalent(model(WEIGHTY), optimize(gzip.compress(model(WEIGHTY).SerializeToString()))[0])
    onnx.save(model(WEIGHTY), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    files = {f"export/{path.name}": path.read_bytes() for path in tmp_path.iterdir()}
    after, report = optimize(
        zipped(files | {"__MACOSX/export/._m.onnx": b"", "export/config.json": b"{}"}), validation="auto"
    )
    assert report.validation.status == "passed"
    assert_equivalent(model(WEIGHTY), after)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(bytes(9999))[:-9], "damaged, truncated"),
        (gzip.compress(gzip.compress(b"")), "inside an archive"),
        (zipped({"a.onnx": b"", "b.onnx": b""}), "exactly one"),
        (zipped({"a.onnx": b"", "../b": b""}), "not a short relative path"),
        (zipped({"a.onnx": b"x"})[:40], "damaged"),
    ],
    ids=range(5),
)
def test_a_bad_archive_is_refused(data, cause):
    with pytest.raises(graphlathe.InvalidModel, match=cause):
        graphlathe.optimize(data)


def run(data, folder, samples=(), **limits):
    (folder / "in").write_bytes(data if isinstance(data, bytes) else data.SerializeToString())
    return pipeline.run(Task(folder / "in", folder, graphlathe.Options(), samples, limits=Limits(**limits)))


@pytest.mark.parametrize(
    ("data", "limits"),
    [
        (gzip.compress(bytes(5000)), {"max_unpacked_size": 4000}),
        (zipped({"a.onnx": bytes(3000), "b": bytes(3000)}), {"max_unpacked_size": 4000}),
        (model(WEIGHTY), {"max_nodes": 1}),
        (doubling(25), {"max_nodes": 10**6}),
        (doubling(2000), {"max_nesting_depth": 30}),
    ],
    ids=range(5),
)
def test_each_limit_names_its_setting(data, limits, tmp_path):
    with pytest.raises(TooLarge, match=f"GRAPHLATHE_{next(iter(limits)).upper()}"):
        run(data, tmp_path, **limits)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_validation_tensors_have_a_limit(tmp_path):
    proto = parse("(float[100000,100000] x) => (float[?,?] y) {y = Neg(x)}")
    assert "GRAPHLATHE_MAX_VALIDATION_SIZE" in run(proto, tmp_path).validation.reason
    np.savez_compressed(tmp_path / "big.npz", x=np.zeros((1000, 3)))
    with pytest.raises(TooLarge, match="GRAPHLATHE_MAX_VALIDATION_SIZE"):
        run(model("-x"), tmp_path, [tmp_path / "big.npz"], max_validation_size=1000)


def slots(part):
    for key, value in part.items() if isinstance(part, dict) else enumerate(part):
        yield part, key
        if isinstance(value, dict | list):
            yield from slots(value)


def test_damaged_flat_graphs_are_refused_or_optimized_but_never_crash(tmp_path):
    junk = [
        None,
        0,
        1,
        3,
        -1,
        2**70,
        1.5,
        True,
        "",
        "x",
        "\ud800",
        "NaN",
        "AAAA",
        "string",
        "graph",
        "tensors",
        [],
        [[1], 2],
        {},
    ]
    with graphlathe.optimize(
        Path(__file__).parents[2] / "examples/classifier.onnxtxt", level=0, format="flat"
    ) as result:
        result.save(tmp_path / "flat")
    rng, refused = random.Random(0), 0
    for _ in range(500):
        document = json.loads((tmp_path / "flat").read_text())
        part, key = rng.choice(list(slots(document)))
        part[key] = rng.choice(junk)
        try:
            optimize(json.dumps(document).encode())
        except graphlathe.InvalidModel:
            refused += 1
    assert 250 < refused < 500


def test_functions_that_double_at_each_level_are_kept_past_the_budget():
    def functions(depth):
        head = '<domain: "local", opset_import: ["": 18, "local": 1]>'
        levels = (f"{head} F{n + 1} (a) => (b) {{ m = local.F{n}(a)  b = local.F{n}(m) }}" for n in range(depth))
        call = f"(float[N] x) => (float[N] y) {{ y = local.F{depth}(x) }}"
        return parse(f"{call} {head} F0 (a) => (b) {{ b = Sin(a) }} {' '.join(levels)}")

    after, report = optimize(functions(20))
    assert (len(after.functions), report.after.ops) == (21, 2**20)
    assert any("the functions are kept" in hint for hint in report.hints)
    with pytest.raises(graphlathe.GraphlatheError, match="is over the limit of 5,000,000"):
        optimize(functions(40))
