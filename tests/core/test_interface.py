"""rename, io_types and strip, and the ways in which people spell shapes and samples."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import graphlathe
from graphs import model, ops, optimize, parse, session
from loops import branch, graph

DECODER = """(int64[B,S] ids, int64[B,S] mask, float[B,P,4] "past.0") => (float[B,S,4] y, float[B,T,4] "present.0") {
    rows = Gather(table, ids)
    wide = Unsqueeze(mask, last)
    is_set = Greater(wide, zero)
    y = Where(is_set, rows, half)
    "present.0" = Concat <axis = 1> ("past.0", y)
}"""
WEIGHTS = {"table": np.eye(4, dtype="f"), "last": [2], "zero": 0, "half": np.float32(0.5)}


def interface(proto):
    return {info.name: info.type.tensor_type.elem_type for info in (*proto.graph.input, *proto.graph.output)}


def test_int32_inputs_need_no_cast():
    after, report = optimize(parse(DECODER, **WEIGHTS), io_types="*:int32", validation="require")
    assert ops(after) == "Gather Unsqueeze Greater Where Concat"
    assert list(interface(after).values()) == [TensorProto.INT32] * 2 + [TensorProto.FLOAT] * 3
    assert "the values of 'ids' and 'mask' fit int32" in report.validation.assumptions


def test_a_float16_cache_in_a_float16_model_needs_no_cast():
    options = {"io_types": ["p*.0:FP16"], "precision": "fp16", "validation": "require"}
    after, _ = optimize(parse(DECODER, **WEIGHTS), **options)
    assert (ops(after).count("Cast"), interface(after)["past.0"], interface(after)["present.0"]) == (1, 10, 10)


def test_an_image_can_come_in_as_bytes():
    after, _ = optimize(model("x * 0.1"), io_types={"x": "uint8"}, validation="require")
    np.testing.assert_allclose(session(after).run(None, {"x": np.uint8([[0, 10, 250]])})[0], [[0, 1, 25]], 1e-6)


def test_an_output_that_does_not_fit_its_type_is_refused():
    with pytest.raises(graphlathe.ValidationFailed):
        optimize(model("Tanh(x)"), io_types={"v0": "int32"}, validation="auto")


def test_names_can_be_swapped_or_taken_from_inner_values():
    names = {"ids": "mask", "mask": "ids", "y": "rows"}
    after, _ = optimize(parse(DECODER, **WEIGHTS), rename=names, io_types="ids:int32", validation="require")
    assert interface(after) == {"mask": 6, "ids": 7, "past.0": 1, "rows": 1, "present.0": 1}


def test_the_parts_of_a_split_get_the_new_names():
    with graphlathe.split(model("Tanh(Exp(x))"), [["v0"], ["v1"]], rename=["x=input", "v1=output"]) as result:
        assert (result.report.validation.status, len(result.report.parts)) == ("passed", 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rename": "id=tokens"}, "did you mean 'ids'"),
        ({"rename": "ids=mask"}, "2 inputs and outputs would be named 'mask'"),
        ({"io_types": "ids:int33"}, "did you mean 'int32'"),
        ({"io_types": "future.*:float16"}, "unknown input or output in io_types"),
        ({"input_shapes": "ids:-1,3"}, "for a dynamic dim, give a name"),
    ],
)
def test_a_wrong_name_is_refused(options, cause):
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        optimize(parse(DECODER, **WEIGHTS), **options)


def test_strip_drops_the_notes_on_nodes_and_inner_values_alone():
    proto = parse(DECODER, **WEIGHTS)
    inner = proto.graph.value_info.add(name="rows")
    for message in (*proto.graph.node, inner, *proto.graph.initializer):
        message.doc_string = "export.py"
        message.metadata_props.add(key="stack_trace", value='File "/home/someone/model.py"' * 9)
    for message in (proto, proto.graph, proto.graph.input[0], proto.graph.output[0]):
        message.doc_string = "kept"
        message.metadata_props.add(key="license", value="kept")
    assert any("strip=true would drop" in hint for hint in optimize(proto)[1].hints)
    after, report = optimize(proto, strip=True)
    content = after.SerializeToString()
    assert (b".py" in content, content.count(b"kept"), report.hints) == (False, 8, [])


@pytest.mark.parametrize(
    "spelling",
    [["x:2x3", "y:1x3"], "x:2x3,y:1x3", "'x':2x3,'y':1x3", ["x:[2,3]", "y:(1, 3)"], ["x:2X3", "y:1 x 3"]],
)
def test_shapes_as_other_tools_spell_them(spelling):
    assert graphlathe.Options.parse({"input_shapes": spelling}).input_shapes == {"x": [2, 3], "y": [1, 3]}


def test_a_name_may_have_an_x():
    shapes = graphlathe.Options.parse({"input_shapes": ["a:max_len", "b:batchx3x8", "c:0:box2,4"]}).input_shapes
    assert shapes == {"a": ["max_len"], "b": ["batch", 3, 8], "c:0": ["box2", 4]}


def test_samples_without_names_go_by_the_order_of_the_inputs(tmp_path):
    proto = model("a @ b", a="float[N,K]", b="float[K,M]")
    np.savez(tmp_path / "both.npz", np.ones((2, 3)), np.ones((3, 4)))
    np.save(tmp_path / "one.npy", np.ones((2, 3)))
    [run] = optimize(proto, samples=tmp_path / "both.npz", validation="require")[1].validation.runs
    assert run.shapes == {"a": [2, 3], "b": [3, 4]}
    with pytest.raises(graphlathe.InvalidOption, match=r"'one\.npy' has 1 arrays without names, but the inputs are"):
        graphlathe.optimize(proto, samples=tmp_path / "one.npy")


@pytest.mark.parametrize(
    ("samples", "rows"), [(None, None), (np.ones((7, 3)), [7]), ([np.ones((7, 3)), np.ones((8, 3))], [7, 8])]
)
def test_python_takes_no_samples_or_bare_arrays(samples, rows):
    runs = optimize(model("-x"), samples=samples, validation="require")[1].validation.runs
    assert [run.shapes["x"][0] for run in runs] == (rows or [2, 3, 4])


def test_a_result_saved_as_onnxtxt_is_text(tmp_path):
    graphlathe.optimize(model("x @ rand(3, 400)")).save(tmp_path / "a.onnxtxt")
    assert (tmp_path / "a.onnxtxt").read_text().startswith("<")
    assert ops(onnx.parser.parse_model((tmp_path / "a.onnxtxt").read_text())) == "MatMul"


def test_a_cut_inside_a_branch_says_so():
    proto = parse(graph("y = " + branch("flag", "m = Abs(x) r = Tanh(m)", "r = Neg(x)")))
    with pytest.raises(graphlathe.InvalidOption, match="'m': it is inside a branch of If node"):
        optimize(proto, outputs="m")


@pytest.mark.parametrize(
    ("options", "cause"), [({"io_types": "x:bf16"}, "add opset=13"), ({"rename": {"x": "\udce9"}}, "not UTF-8")]
)
def test_an_interface_that_the_file_cannot_hold_is_refused(options, cause):
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        optimize(model("-x", 12), **options)


def test_a_checked_level_knows_the_old_names_until_they_change():
    _, report = optimize(model("Relu(Relu(x))"), rename="x=image", level=-2, validation="require")
    assert (report.after.ops, report.validation.dropped_rules) == (1, [])


def test_a_sample_from_an_unknown_archiver_is_refused(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.ones((1, 3)))
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\1\2") + 6] = 255
    path.write_bytes(content)
    with pytest.raises(graphlathe.InvalidOption, match=r"not an \.npz file"):
        graphlathe.optimize(model("-x"), samples=path)


@pytest.mark.parametrize(("to", "left"), [("FLOAT", "Transpose Relu"), ("INT8", "Cast Transpose Cast Relu")])
def test_integers_in_a_wider_input_are_cast_back_only_to_wrap_around(to, left):
    proto = model(f"Relu(Cast(Transpose(x), to={to}))", x="uint8[N,3]")
    after, report = optimize(proto, io_types={"x": "float32"}, level=0, validation="require")
    assert (ops(after), "the values of 'x' fit uint8" in report.validation.assumptions) == (left, True)
