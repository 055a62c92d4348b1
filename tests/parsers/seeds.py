"""Small valid inputs that between them use most of each format."""

import io
import json
import tarfile
import zipfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper, numpy_helper

import graphlathe
from graphs import parse

EXAMPLES = Path(__file__).parents[2] / "examples"


def rule(name, pattern, replacement, signature="(x) => (y)", opset=18):
    header = f'<domain: "{{}}", opset_import: ["" : {opset}]>\n{name} {signature} {{{{ {{}} }}}}\n'
    return header.format("pattern", pattern) + header.format("replacement", replacement)


_AXES = "a = Constant <value_ints = [-1]> () "
_THREE = "k = Constant <value = float[3] {1, 2, 3}> () "
_ANY = "k = Constant <value_float: float = @k> () "
RULES = (
    (EXAMPLES / "quick_gelu.rules").read_text(),
    rule(
        "least",
        "n = Neg(x) y = ArgMax <axis: int = @axis> (n)",
        "y = ArgMin <axis: int = @axis> (x)",
        "<axis> (x) => (y)",
    ),
    rule("l1", _AXES + "m = Abs(x) y = ReduceSum <keepdims = 1> (m, a)", _AXES + "y = ReduceL1(x, a)"),
    rule("casts", "y = Abs(x)", "d = Cast <to = 11> (x) n = Neg(d) m = Max(d, n) y = Cast <to = 1> (m)"),
    rule("shift", _THREE + "y = Add(x, k)", _THREE + "n = Neg(k) y = Sub(x, n)"),
    rule("clip", _ANY + "y = Mul(x, k)", _ANY + 'c = Clip(x, "", k) y = Elu <alpha = 1.5> (c)', "<k> (x) => (y)"),
    rule(
        "top",
        "y, i = TopK <axis = -1> (x, k)",
        "n = Neg(x) m, i = TopK <largest = 0> (n, k) y = Neg(m)",
        "(x, k) => (y, i)",
    ),
)
RULED_MODEL = parse(
    """(float[N,3] x) => (float[N,3] y, int64[N,1] z, float[N,1] l, float[N,1] t, int64[N,1] i)
    <float k = {1.702}, float[3] w = {1, 2, 3}, int64[1] last = {-1}, int64[1] one = {1}> {
        s = Mul(x, k)  g = Sigmoid(s)  q = Mul(x, g)  y = Add(q, w)  n = Neg(x)  z = ArgMax <axis = 1> (n)
        m = Abs(x)  l = ReduceSum(m, last)  t, i = TopK(x, one)
    }"""
)

SPELLINGS = {
    "input_shapes": ["x:batch,3", "x:1x3,y:1x5", "'a:0':[1,3]"],
    "test_shapes": ["x:2,3", "x:(4,3)"],
    "dims": ["N:1"],
    "metric": ["y:top1", "y:kl:0.02"],
    "io_types": ["x:float16"],
    "rename": ["x=input"],
    "state": ["x=y"],
    "skip": ["fuse_gelu,cleanup"],
    "avoid": ["Gelu,Sigmoid"],
    "outputs": ["y"],
    "parts": ["s,g", "y"],
    "level": ["-1"],
    "opset": ["17"],
    "max_error": ["0.05", "5%"],
    "precision": ["fp16"],
    "exact": ["true"],
    "name": ["a.onnxtxt"],
}
STRUCTURES = (
    '{"input_shapes": {"x": ["batch", 3], "y": "1x3"}, "test_shapes": [{"x": [2, 3]}], "dims": {"N": 1}, "level": 1}',
    '{"metric": [{"output": "y", "measure": "kl", "budget": 0.1}], "io_types": {"x": "float16"}, "skip": ["cleanup"]}',
    '{"metric": {"y": {"measure": "top1"}, "z": "kl:0.1"}, "rename": {"x": "a"}, "parts": [["s"], "y"], "name": "a"}',
)
CONFIGS = (
    'level = 1\nskip = ["cleanup"]\ninput-shapes = {x = "1x3"}\n[metric.y]\nmeasure = "kl"\nbudget = 0.1\n',
    '[project]\nname = "a"\n[tool.graphlathe]\ndims.N = 1\ntest_shapes = [{x = [2, 3]}]\nexact = true\n',
)


def _protos():
    branch = "{} = b () => (float[N,3] r) {{ r = {} }}"
    bodies = f"{branch.format('then_branch', 'Neg(x)')}, {branch.format('else_branch', 'Relu(x)')}"
    yield parse(f"(float[N,3] x, bool c) => (float[N,3] y) {{ y = If <{bodies}> (c) }}")
    yield parse(
        """(float[N,3] x) => (float[N,3] y) { y = local.f <a = 0.5> (x) }
        <domain: "local", opset_import: ["" : 18]> f <a> (x) => (y) { y = Elu <alpha: float = @a> (x) }"""
    )
    mixed = parse(
        """(float[2,3] x, seq(float[3]) s) => (float[3,2] y, string[1] t) <string[1] t = {"a"}, int64[2] to = {3, 2}> {
            k = Constant <value = float16[1] {1}> ()  c = Cast <to = 1> (k)  p = Transpose <perm = [1, 0]> (x)
            r = Reshape(p, to)  y = Add(r, c)
        }"""
    )
    values, indices = numpy_helper.from_array(np.float32([1]), "sparse"), numpy_helper.from_array(np.int64([2]))
    mixed.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    helper.set_model_props(mixed, {"key": "value"})
    yield mixed


@cache
def flat_graphs():
    texts = [(EXAMPLES / "scale.flat.json").read_text()]
    settings = {"level": 0, "validation": "off", "format": "flat", "functions": "keep"}
    for proto in _protos():
        with graphlathe.optimize(proto, **settings) as result, TemporaryDirectory() as folder:
            result.save(path := Path(folder, "flat.json"))
            texts.append(path.read_text())
    return tuple(json.dumps(json.loads(text)) for text in texts)


@cache
def binaries():
    """The scanner lifts out only large tensors, and each way of storing one takes another path."""
    weights, protos = np.zeros(300, np.float32), list(_protos())
    for tensor in (
        numpy_helper.from_array(weights, "w"),
        helper.make_tensor("w", onnx.TensorProto.FLOAT, [300], weights),
        helper.make_tensor("w", onnx.TensorProto.INT32, [1100], [0] * 1100),
    ):
        protos.append(proto := parse("(float[1] x) => (float[M] y) { c = Cast <to = 1> (w)  y = Add(x, c) }"))
        proto.graph.initializer.append(tensor)
    body = protos[0].graph.node[0].attribute[0].g
    body.node.insert(0, helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(weights)))
    return [proto.SerializeToString() for proto in protos]


def zipped(files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA


@cache
def samples():
    np.save(buffer := io.BytesIO(), np.zeros((2, 3), np.float32))
    return [buffer.getvalue()] * 4 + [zipped({"x.npy": buffer.getvalue()}, method) for method in _METHODS]


@cache
def archives():
    name, content = f"{'é' * 60}/m.onnx", binaries()[1]
    packed = [zipped({name: content}, method) for method in _METHODS]
    for mode, form in (("w", tarfile.PAX_FORMAT), ("w", tarfile.GNU_FORMAT), ("w:xz", tarfile.PAX_FORMAT)):
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode, format=form) as archive:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
        packed.append(buffer.getvalue()[:3584])  # the rest is padding
    return packed
