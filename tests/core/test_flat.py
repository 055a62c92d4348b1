import codecs
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphlathe
from graphlathe.formats.flat_schema import json_schema
from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import scan
from graphlathe.ir.numbering import structure_of
from graphs import assert_equivalent, model, ops, optimize, parse, session

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples/scale.flat.json").read_text()
CHAIN = """(float[N,3] x, float[N,3] z, float unused) => (float[N,3] y) {
    a = Exp(x)  b = Mul(a, w)  c = Add(b, z)  p, q = Split <num_outputs = 2, axis = 1> (c)
    y = Concat <axis = 1> (q, p) }"""


def chain():
    return parse(CHAIN, w=np.float32([1, 2, 3]))


def flat(proto, tmp_path, **options):
    with graphlathe.optimize(proto, format="flat", validation="require", **options) as result:
        result.save(tmp_path / "flat.json")
    return json.loads((tmp_path / "flat.json").read_text()), result.report


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "openapi/flat.schema.json").read_text()) == json_schema(), "run `make openapi`"


@pytest.mark.parametrize(
    "data",
    [
        EXAMPLE.encode(),
        codecs.BOM_UTF8 + EXAMPLE.replace("\n", "\r\n").encode(),
        *map(EXAMPLE.encode, ("utf-16", "utf-16-le", "utf-16-be")),
    ],
    ids=range(5),
)
def test_a_hand_written_graph_is_read_as_people_save_it(data):
    after, _ = optimize(data, validation="require")
    np.testing.assert_allclose(session(after).run(["y"], {"x": np.float32([[2, -1, 1]])})[0], [[1, -0.2, 4]])


def test_ids_follow_a_walk_from_the_outputs(tmp_path):
    document, _ = flat(chain(), tmp_path, enable="name_inner_dims")
    assert (document["inputs"], document["input_mask"], document["outputs"]) == ([1, 2, 3], [True] * 3, [10])
    assert document["constants"] == [{"id": 5, "dtype": "float", "shape": [3], "data": [1, 2, 3]}]
    assert [(expr["op"], expr["inputs"], expr["outputs"]) for expr in document["exprs"][:2]] == [
        ("Exp", [1], [4]),
        ("Mul", [4, 5], [6]),
    ]
    assert document["vars"]["4"] == {"name": "a", "type": {"dtype": "float", "shape": ["N", 3]}}


def test_odd_attribute_values_survive():
    proto = parse("(float x) => (float y) {y = vendor.Odd(x)}")
    values = {"nan": float("nan"), "limits": [float("inf"), -0.0], "raw": b"\xff\0", "type": proto.graph.input[0].type}
    proto.graph.node[0].attribute.extend(onnx.helper.make_attribute(*pair) for pair in values.items())
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("none", [], attr_type=onnx.AttributeProto.STRINGS))
    assert str(optimize(proto, format="flat")[0].graph.node[0].attribute) == str(proto.graph.node[0].attribute)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"inputs": [1, 2]', '"inputs": [1, 9]', r"\$.exprs\[0\].inputs\[1\]: id 9 is not defined"),
        ('"inputs": [1, 2]', '"inputs": [1, 4]', r"\$.exprs\[0\].inputs\[1\]: id 4 is used before"),
        ('"outputs": [3]', '"outputs": [2]', r"\$.exprs\[0\].outputs\[0\]: id 2 is defined twice"),
        ('"op": "Mul"', '"op": 3', r"\$.exprs\[0\].op: "),
        ('"op": "Mul"', '"op": "Mul", "input": []', r"\$.exprs\[0\].input: "),
        ("0.1}", '"big"}', r"\$.exprs\[1\].attributes.alpha.value: "),
        ("[0.5, 2, 4]", "[0.5, null]", r"\$.constants\[0\].data: None is no float"),
        ('"float", "data"', '"int8", "data"', r"\$.constants\[0\].data: 0.5 is no int8"),
        ('"float", "data"', '"float", "shape": [2], "data"', r"\$.constants\[0\].data: "),
        ('"float", "shape"', '"real", "shape"', r"\$.vars.1.type.dtype: there is no dtype 'real'"),
        ('"name": "y"', '"name": "x"', r"\$.vars.4.name: id 1 has the name 'x' too"),
        ('"version": 1', '"version": 2', r"\$.version: "),
        ('"version": 1,', "", r"\$.version: Field required"),
        ('"outputs": [4],', '"outputs": [4],,', "not valid JSON: .* line 10"),
    ],
)
def test_an_error_gives_the_json_path(old, new, message):
    assert old in EXAMPLE
    with pytest.raises(graphlathe.InvalidModel, match=message):
        graphlathe.optimize(EXAMPLE.replace(old, new, 1).encode())


def test_renaming_keeps_the_structure_and_one_changed_weight_does_not(tmp_path):
    def structure(proto):
        onnx.save(proto, path := tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx")
        return structure_of(read_model(scan(path)).graph)

    weight = np.ones(3000, "f")
    assert structure(parse(CHAIN, w=weight)) == structure(
        parse(CHAIN.replace(" a ", " k ").replace("(a,", "(k,"), w=weight)
    )
    assert structure(parse(CHAIN, w=weight)) != structure(parse(CHAIN, w=np.append(np.float32(2), weight[1:])))


@pytest.mark.parametrize("format", ["onnx", "flat", "text"])
def test_a_cut_is_validated_against_the_original_at_the_cut(format):
    after, report = optimize(chain(), inputs=["z", "a"], outputs=["c", "b"], format=format, validation="require")
    assert ([i.name for i in after.graph.input], [o.name for o in after.graph.output], ops(after)) == (
        ["z", "a"],
        ["c", "b"],
        "Mul Add",
    )
    assert report.validation.assumptions == ["input dims named N are equal"]
    assert report.validation.runs[0].shapes == {"z": [2, 3], "a": [2, 3]}


def test_masks_mark_absent_and_unused_entries(tmp_path):
    document, report = flat(chain(), tmp_path, inputs=["unused", None, "x", "z"], outputs=[None, "b"])
    assert (document["input_mask"], document["output_mask"]) == ([False, False, True, False], [False, True])
    assert (report.input_mask, report.output_mask) == (document["input_mask"], document["output_mask"])
    assert (document["inputs"], document["vars"]["1"]["name"], len(document["outputs"])) == ([1], "x", 1)


def test_a_cut_at_one_of_two_outputs_of_a_node_and_at_a_weight():
    after, _ = optimize(chain(), inputs=["p", "x", "z", "w"], input_shapes={"p": [2, 2]}, validation="require")
    assert (ops(after), [i.name for i in after.graph.input]) == ("Exp Mul Add Split Concat", ["p", "x", "z", "w"])


def test_a_cut_can_leave_out_what_cannot_run():
    proto = parse("(float[3] x) => (float[3] y) <float[3] t> {t = vendor.Magic(x) u = Identity(t) y = Neg(u)}")
    after, report = optimize(proto, inputs=["t"], validation="require")
    assert_equivalent(model("-t", t="float[3]"), after)
    assert "the same cut without optimization" in report.validation.assumptions[0]


@pytest.mark.parametrize(
    ("proto", "options", "message"),
    [
        (chain(), {"inputs": ["a"]}, "also depend on the input 'z'"),
        (chain(), {"outputs": ["unusd"]}, "did you mean 'unused'"),
        (parse("(float x) => (float y) {t = vendor.Magic(x) y = Neg(t)}"), {"outputs": ["t"]}, "'t': its dtype"),
    ],
)
def test_a_cut_that_cannot_be_made(proto, options, message):
    with pytest.raises(graphlathe.InvalidOption, match=message):
        optimize(proto, **options)


def test_inspect_searches_names_and_ops():
    found = graphlathe.inspect(chain(), search="split", limit=1)
    assert (found.ops, found.opsets, found.matches, [value.name for value in found.inputs]) == (
        5,
        {"": 18},
        2,
        ["x", "z", "unused"],
    )
    assert [(value.name, value.dtype, value.shape, value.op) for value in found.values] == [
        ("p", "float", ["N", 2], "Split")
    ]
    assert graphlathe.inspect(chain(), search="unusual").nearest == ["unused"]
