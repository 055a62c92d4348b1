import codecs
import hashlib
import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphlathe
from graphlathe import Options, pipeline
from graphlathe.formats import wire
from graphlathe.task import Task
from graphs import assert_equivalent, model, ops, optimize, parse

TEXT = '<ir_version: 8, opset_import: ["": 18]>\ng (float[N] x) => (float[N] y) {\n t = Identity(x)\n y = Relu(t)\n}\n'


def weighty():
    return model("Tanh(x @ rand(3, 400)) @ rand(400, 2)")


def laden():
    """A model with something of everything."""
    proto = parse(
        """(float[N,"?"] x, bool c, seq(float[2]) s, optional(float[2]) o) => (float[N,?] y, seq(float[2]) s2)
        <string[2] words = {"a", ""}, float[2] unused = {1, 2}, float[N,?] t> {
            t = local.Twice <gain = 2.0> (x)
            u = vendor.Odd <names = ["a", "b"], ratios = [0.5], text = "ü"> (t, "", o, words)
            y = If (c) <then_branch = a () => (float[N,?] p) {p = Neg(u)},
                        else_branch = b () => (float[N,?] q) {q = Abs(t)}>
            s2 = Identity(s)
        }
        <domain: "local", opset_import: ["": 18]>
        Twice <gain> (v) => (w) { w = LeakyRelu <alpha: float = @gain> (v) }""",
        nibbles=np.array([1, -2, 3], ml_dtypes.int4),
        many_nibbles=np.ones(5001, ml_dtypes.uint4),
        eights=np.ones(2000, ml_dtypes.float8_e4m3fn),
    )
    graph = proto.graph
    values, indices = numpy_helper.from_array(np.float32([5]), "sparse"), numpy_helper.from_array(np.array([1]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    graph.initializer.append(helper.make_tensor("varints", TensorProto.INT64, [3000], [1] * 3000))
    graph.node[1].attribute.append(helper.make_attribute("none", [], attr_type=onnx.AttributeProto.FLOATS))
    graph.node[1].attribute.append(helper.make_attribute("table", numpy_helper.from_array(np.ones(999, "f"))))
    for part in (proto, graph, graph.node[0], graph.input[0], graph.initializer[3], proto.functions[0]):
        part.doc_string = "Über"
        part.metadata_props.add(key="k", value="v")
    graph.node[1].attribute[0].doc_string = "Names"
    for node in (*graph.node, *proto.functions[0].node, *(n for a in graph.node[2].attribute for n in a.g.node)):
        if not node.domain:
            node.ClearField("domain")
    return proto


def test_level_0_loses_nothing():
    assert optimize(laden(), level=0)[0] == laden()


def test_flat_json_loses_nothing():
    def normal(proto):
        for graph in (proto.graph, *proto.functions, *(a.g for a in proto.graph.node[2].attribute)):
            for node in graph.node:
                node.domain, node.overload = node.domain, ""
        tensors = {
            t.name: (t.data_type, numpy_helper.to_array(t).tolist(), t.doc_string, [*t.metadata_props])
            for t in proto.graph.initializer
        }
        proto.graph.ClearField("initializer")
        return proto, tensors

    assert normal(optimize(laden(), level=0, format="flat")[0]) == normal(laden())


def test_text_holds_weights_exactly_or_is_refused():
    proto = model("Cast(x @ rand(3, 400), to=FLOAT16) * f16(rand(400))")
    after, report = optimize(proto, format="text", validation="require")
    assert report.files[0].bytes > 8000
    assert_equivalent(proto, after, exact=True)
    with pytest.raises(graphlathe.InvalidOption, match="format=text cannot hold"):
        optimize(laden(), level=0, format="text")


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.INT64])
def test_weights_in_typed_fields_are_read(dtype):
    proto = parse(f"({TensorProto.DataType.Name(dtype).lower()}[30,40] x) => (y) {{t = Transpose(w) y = Add(x, t)}}")
    proto.graph.output[0].type.CopyFrom(proto.graph.input[0].type)
    proto.graph.initializer.append(
        helper.make_tensor("w", dtype, [40, 30], [2**40 if dtype == 7 else 0.5, *range(1199)])
    )
    with graphlathe.optimize(proto) as result:
        assert result.report.validation.status == "passed"
        assert_equivalent(proto, result.to_proto(), exact=True)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float", "double"])
@pytest.mark.parametrize("options", [{}, {"external_data": "always"}, {"format": "flat"}, {"format": "text"}])
def test_a_large_transposed_weight_is_written_right_and_found_equal_to_its_twin(dtype, options):
    kind = helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(dtype.upper()))
    weight = np.random.default_rng(0).integers(-99, 99, (301, 233)).astype(kind)
    text = f"""(int64[N] i, int64[M] j) => ({dtype}[N,301] y, {dtype}[M,301] z) {{
        t = Transpose(w)  y = Gather(t, i)  z = Gather(twin, j)
    }}"""
    after, _ = optimize(parse(text, w=weight, twin=weight.T), **options)
    [stored] = after.graph.initializer
    np.testing.assert_array_equal(numpy_helper.to_array(stored), weight.T)


@pytest.mark.parametrize("has_sendfile", [True, False])
def test_a_file_is_the_same_with_and_without_its_digest(tmp_path, monkeypatch, has_sendfile):
    def refuse(*_):
        raise OSError("not a socket")  # as on macOS

    if not has_sendfile:
        monkeypatch.setattr("os.sendfile", refuse)
    monkeypatch.setattr("graphlathe.formats.copying._LARGEST_AHEAD", 100_000)
    products = [f"x @ Transpose(rand({rows}, 300))" for rows in (70, 200, 71, 72, 73)]
    proto = model(f"[{', '.join(products)}, x @ rand(300, 9)]", x="float[N,300]")
    onnx.save(proto, source := tmp_path / "in.onnx")
    contents = []
    for needs_digests in (False, True):
        [file] = pipeline.run(Task(source, tmp_path, Options(skip=["siblings"]), needs_digests=needs_digests)).files
        contents.append((tmp_path / file.name).read_bytes())
    assert contents[0] == contents[1]
    assert hashlib.sha256(contents[0]).hexdigest() == file.sha256
    assert_equivalent(proto, onnx.load_from_string(contents[0]))


@pytest.mark.parametrize("sizes", [(300, 300), (1, 599), (599, 1), (1,) * 600])
def test_a_weight_in_several_pieces_is_read_whole(sizes):
    """Protobuf joins the pieces of a repeated field."""
    proto, numbers = parse("(float[600] x) => (float[600] y) { y = Add(x, w) }"), np.arange(600, dtype="f")
    pieces = [TensorProto(float_data=piece) for piece in np.split(numbers, np.cumsum(sizes)[:-1])]
    data = b"".join(p.SerializeToString() for p in (TensorProto(name="w", data_type=1, dims=[600]), *pieces))
    for field in (5, 7):  # an initializer of the graph, which protobuf merges into the first
        data = wire.header(field, len(data)) + data
    after, _ = optimize(proto.SerializeToString() + data)
    np.testing.assert_array_equal(numpy_helper.to_array(after.graph.initializer[0]), numbers)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        b"# note\n" + TEXT.encode(),
    ],
)
def test_onnx_text_is_read_as_people_save_it(data):
    assert ops(optimize(data)[0]) == "Relu"


def test_unsorted_nodes_are_sorted():
    proto = parse("(float[3] x) => (float[3] y) {y = Add(a, b) b = Neg(a) a = Exp(x)}")
    assert ops(optimize(proto, level=0)[0]) == "Exp Neg Add"


def test_a_chain_deeper_than_the_recursion_limit():
    proto = parse("(float[3] v0) => (float[3] v3000) {}")
    proto.graph.node.extend(helper.make_node("Tanh", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(3000)))
    assert optimize(proto)[1].after.ops == 3000


@pytest.mark.parametrize("format", ["onnx", "flat", "text"])
def test_ir_version_3_lists_folded_weights_as_inputs(format):
    text = "(float[2,3] x, float[4,3] w) => (float[2,4] y) {t = Transpose(w) y = MatMul(x, t)}"
    proto = parse(text, opset=7, ir_version=3, w=np.ones((4, 3), "f"))
    after, _ = optimize(proto, format=format, validation="require")
    assert (after.ir_version, ops(after), [info.name for info in after.graph.input]) == (3, "MatMul", ["x", "t"])


def test_external_data_in_and_out(tmp_path):
    onnx.save(weighty(), tmp_path / "in.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    with graphlathe.optimize(tmp_path / "in.onnx", external_data="always", validation="require") as result:
        assert [file.name for file in result.report.files] == ["model.onnx", "model.onnx.data"]
        result.save(tmp_path / "out.onnx")
    assert {path.name for path in tmp_path.iterdir()} == {"in.onnx", "weights", "out.onnx", "out.onnx.data"}
    assert_equivalent(weighty(), onnx.load(tmp_path / "out.onnx"))


def test_symlinked_files_as_in_a_hub_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    onnx.save(weighty(), blobs / "a", save_as_external_data=True, location="weights")
    (blobs / "weights").rename(blobs / "b")
    (snapshot / "model.onnx").symlink_to(blobs / "a"), (snapshot / "weights").symlink_to(blobs / "b")
    assert optimize(snapshot / "model.onnx", validation="auto")[1].validation.status == "passed"


def with_location(location):
    proto = weighty()
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location)
    proto.graph.initializer[0].ClearField("raw_data")
    return proto


def checkpoint():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return buffer.getvalue()


def short_weight():
    proto = weighty()
    proto.graph.initializer[0].raw_data = bytes(2000)
    return proto


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (weighty().SerializeToString()[:3000], "truncated"),
        (bytes(range(256)), "not an ONNX model"),
        (b"hello", "not a model in ONNX text"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (checkpoint(), "PyTorch checkpoint"),
        (pickle.dumps({}), "PyTorch checkpoint"),
        (with_location("weights.bin"), "'weights.bin', which is missing"),
        (with_location("../weights.bin"), "outside the model's folder"),
        (with_location("/weights.bin"), "outside the model's folder"),
        (short_weight(), "length 2000"),
        (parse("(float x) => (float y) {a = Add(x, y) y = Neg(a)}"), "cycle through"),
        (parse("(float x) => (float y) {y = Neg(z)}"), "'z', which nothing defines"),
        (parse("(float x) => (float y) {y = Neg(x) y = Abs(x)}"), "'y' is defined twice"),
        (
            parse("(float x, int64 n) => (float y) {y = Add(x, n)}"),
            "Add node 'y' is ill-typed: it mixes float and int64",
        ),
        (parse("(float[2] x, float[3] z) => (float[3] y) {y = Add(x, z)}"), "do not broadcast"),
        (parse("(float[2] x) => (float[2] y) {y = Transpose <perm = [1]> (x)}"), "no permutation"),
        (parse("(float[2] x) => (float[2] y) {y = Concat(x, x)}"), "axis is missing"),
        (parse("(float x) => (float y) {y = Add(x)}"), "cannot have 1 inputs"),
        (parse("(float x) => (int64 y) {y = Neg(x)}"), "declared int64, but is float"),
        (parse("(float x) => (float y) {y = Neg(x)}", opset=99), "opset 99"),
    ],
    ids=lambda parameter: parameter if isinstance(parameter, str) else "",
)
def test_a_bad_model_is_refused_with_its_cause(source, cause):
    with pytest.raises(graphlathe.InvalidModel, match=cause):
        graphlathe.optimize(source)


def test_damaged_files_are_refused_or_optimized_but_never_crash():
    data = model(
        "Conv(Transpose(Reshape(x, [-1, 1, 3, 1]), perm=[0, 1, 3, 2]), rand(300, 1, 1, 1), strides=[1, 1]) * 2.0"
    )
    data, random, refused = data.SerializeToString(), np.random.default_rng(0), 0
    structure = [*range(220), *range(len(data) - 120, len(data))]
    for _ in range(400):
        damaged = bytearray(data)
        damaged[random.choice(structure)] = random.integers(256)
        try:
            optimize(bytes(damaged))
        except graphlathe.InvalidModel:
            refused += 1
    assert 100 < refused < 400


@pytest.mark.parametrize("shape", [(2200, 2000), (3, 5_000_000), (5_000_000, 2)])
def test_a_weight_that_is_read_in_several_slabs_is_transposed_right(shape):
    weight = np.random.default_rng(0).random(shape, np.float32)
    proto = parse(f"(float[1] x) => (float[{shape[1]},{shape[0]}] y) {{ t = Transpose(w) y = Add(x, t) }}", w=weight)
    [transposed] = optimize(proto)[0].graph.initializer
    np.testing.assert_array_equal(numpy_helper.to_array(transposed), weight.T)
