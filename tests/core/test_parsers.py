"""Damaged and outsized input to each parser gets an error that names the cause."""

import gzip
import json
import pickle
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import click
import numpy as np
import pytest

import graphlathe
from graphlathe.formats.archives import is_bundle
from graphlathe.options import Options
from graphlathe_service.cli.config import read_config
from graphs import fired, model, ops, optimize, parse
from parsers.seeds import rule, samples, zipped

ABS = "y = Abs(x)"


def test_a_share_of_the_mutated_inputs():
    command = [sys.executable, Path(__file__).parents[1] / "parser_fuzzer.py", "--count", "250"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all("'accepted'" in line and "'refused'" in line for line in done.stdout.splitlines()), done.stdout


@pytest.mark.parametrize(
    ("replacement", "cause"),
    [
        ("s = Sigmoid(x) y = Relu(s)", "the replacement of r holds its own pattern"),
        ("s = Sigmoid(x) n = Neg(s) y = Neg(n)", "the replacement of r holds its own pattern"),
        ("a = Neg(x) b = Abs(x) s = Sigmoid(a) t = Sigmoid(b) y = Add(s, t)", "never ends, because of r"),
    ],
)
def test_a_rule_whose_replacement_holds_its_pattern_is_blamed(replacement, cause):
    after, report = optimize(model("Relu(Sigmoid(Exp(x)))"), rules=rule("r", "y = Sigmoid(x)", replacement))
    assert (ops(after).split()[:2], report.validation.dropped_rules) == (["Exp", "Sigmoid"], ["r"])
    assert cause in report.validation.reason


@pytest.mark.parametrize(("start", "fires"), [("Abs", True), ("Neg", False)])
def test_a_pattern_that_uses_each_value_twice_takes_no_exponential_time(start, fires):
    doubling = " ".join(f"v{n + 1} = Add(v{n}, v{n})" for n in range(39)) + " y = Add(v39, v39)"
    rules = rule("r", f"v0 = Abs(x) {doubling}", f"k = Constant <value_float = {2.0**40}> () a = Abs(x) y = Mul(a, k)")
    proto = parse(f"(float[2] x) => (float[2] y) {{ v0 = {start}(x) {doubling} }}")
    assert ("r" in fired(optimize(proto, rules=rules, level=1)[1])) == fires


def test_a_pattern_with_too_many_orders_is_dropped():
    inputs = [f"v{n}" for n in range(32, 64)]
    tree = " ".join(f"v{n} = Add(v{2 * n}, v{2 * n + 1})" for n in range(31, 0, -1))
    rules = rule("r", tree + " a = Abs(v32) y = Sub(v1, a)", "y = Abs(v32)", f"({', '.join(inputs)}) => (y)")
    declared = ", ".join(f"float[2] {name}" for name in inputs)
    proto = parse(f"({declared}) => (float[2] y) {{ {tree} a = Neg(v32) y = Sub(v1, a) }}")
    validation = optimize(proto, rules=rules, level=1)[1].validation
    assert (validation.dropped_rules, "too many ways" in validation.reason) == (["r"], True)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (rule("r", ABS, "y = Cast <to = 999> (x)"), "line 4: to of Cast is 999, which is no element type"),
        (rule("r", ABS, "y = EyeLike <dtype = -1> (x)"), "-1, which is no element type"),
        (rule("r", ABS, 'y = Cast <to = "float"> (x)'), "must be of the type int, not string"),
        (rule("r", ABS, "k = Constant <value = float[3] {1}> () y = Add(x, k)"), "does not fit its type and shape"),
        (rule("r", "k = Constant <value = int8[1] {1, 2}> () y = Add(x, k)", ABS), "line 2: the data in value"),
        (rule("r", ABS, "k = Constant () y = Add(x, k)"), "must hold numbers"),
        (rule("r", ABS, 'k = Constant <value = float[1] t = ["location": "w"]> () y = Add(x, k)'), "external data"),
        (rule("r", ABS, ABS, opset=10**12), "the opset 1000000000000, which does not exist"),
        (rule("r", ABS, ABS, opset=-1), "the opset -1"),
        (rule("r", ABS, "y, z = Abs(x)"), "cannot have 2 outputs"),
        (rule("r", ABS, "y = Neg(x) y = Abs(y)"), "defines 'y' twice"),
        (rule("r", "y = If <a = g () => () { " * 60 + "}> (x)" * 60, ABS), "Depth"),
    ],
    ids=lambda given: given[-25:],
)
def test_a_mistake_in_a_rule(rules, cause):
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        optimize(model("Abs(x)"), rules=rules)


def npy(header):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + bytes(24)


def with_header(descr="'<f4'", shape="(2, 3)"):
    return npy(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}")


def damaged_lzma():
    content = zipped({"x.npy": samples()[0]}, zipfile.ZIP_LZMA)
    return content[:44] + b"\xff" * 8 + content[52:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy("{'descr': '<f4', 'shape': (2,"), "header is cut off"),
        (zipped({"x.npy": npy("{'descr': '<f4', 'shape': (2,")}), "header is cut off"),
        (with_header(shape=f"({10**30},)"), "shape is too large"),
        (zipped({"x.npy": with_header(shape=f"({10**30},)")}), "shape is too large"),
        (with_header("'|V0'", f"({10**15}, 3)"), "is no such array"),
        (damaged_lzma(), "Corrupt input data"),
        (zipped({"a/data.pkl": pickle.dumps(1), "a/version": b"3"}), "a PyTorch file.*numpy.savez"),
        (pickle.dumps(1, 2), "a PyTorch file"),
        (zipped({"notes.md": b"a"}), "'notes.md' is no such array"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_damaged_sample(tmp_path, content, cause):
    (path := tmp_path / ("sample.pt" if "PyTorch" in cause else "sample.npz")).write_bytes(content)
    with pytest.raises(graphlathe.InvalidOption, match=f"samples: .*{cause}"):
        graphlathe.optimize(model("Abs(x)"), samples=path)


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE])
@pytest.mark.parametrize("before", [b"", tarfile.TarInfo("first").tobuf()], ids=["first", "second"])
def test_a_tars_header_is_not_read_if_it_declares_too_much(tmp_path, kind, before):
    header = tarfile.TarInfo("name")
    header.type, header.size = kind, 600 << 20
    (path := tmp_path / "m.tar.gz").write_bytes(gzip.compress(before + header.tobuf() + bytes(2048)))
    assert is_bundle(path) == bool(before)
    with pytest.raises(graphlathe.InvalidModel, match="headers are too long: one declares 629,145,600 bytes"):
        graphlathe.optimize(path)


def flat_constant(**fields):
    constant = {"id": 1, "dtype": "float"} | fields
    return json.dumps({"version": 1, "opsets": {"": 18}, "outputs": [1], "constants": [constant]}).encode()


def test_a_flat_tensor_has_at_most_64_axes():
    assert optimize(flat_constant(data=np.ones([1] * 40).tolist()))[0].graph.initializer[0].dims == [1] * 40
    with pytest.raises(graphlathe.InvalidModel, match="at most 64 axes"):
        optimize(flat_constant(data="", shape=[2**62] * 65))


def test_a_part_with_an_empty_name():
    with pytest.raises(graphlathe.InvalidOption, match="parts: a value's name is empty"):
        graphlathe.split(model("Abs(x)"), [["v0", ""]])


def config(folder, text):
    (folder / "pyproject.toml").write_text(text)
    return Options.parse(read_config(folder / "pyproject.toml", Options.model_fields))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n" + "a." * 15_000 + "a = 1", "line 2: a key has over 32 parts"),
        ("[" + '"a.\\"" . ' * 15_000 + "a]", "over 32 parts"),
        ("dims = {" + "'a'." * 15_000 + "a = 1}", "over 32 parts"),
        ("#" * (2 << 20), "longer than 1,048,576 characters"),
        ('[project]\nname = "a"', r"no table \[tool.graphlathe\]"),
        ("[tool.ruff]", r"no table \[tool.graphlathe\]"),
    ],
    ids=lambda given: given[:12],
)
def test_a_config_file_that_cannot_be_used(tmp_path, text, cause):
    with pytest.raises(click.UsageError, match=cause):
        config(tmp_path, text)


@pytest.mark.parametrize("shape", ['"1x2x8x8"', '"1,2,8,8"', '"[1, 2, 8, 8]"', "[1, 2, 8, 8]"])
def test_a_table_spells_a_shape_as_a_flag_does(tmp_path, shape):
    table, expected = f"{{image = {shape}}}", {"image": [1, 2, 8, 8]}
    for runs in (table, f"[{table}]"):
        options = config(tmp_path, f"input_shapes = {table}\ntest_shapes = {runs}")
        assert (options.input_shapes, options.test_shapes) == (expected, [expected])
