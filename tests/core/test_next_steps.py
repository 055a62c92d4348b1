"""Spellings that people use, and refusals that say what to do next."""

import pytest

import graphlathe
from graphlathe.options import CompareOptions, Options, SplitOptions
from graphs import model, optimize


def test_percentages_and_spaces():
    options = Options.parse({"max_error": "5%", "metric": "y : top1 : 0.7 %", "rtol": "1%", "dims": "batch : 1"})
    assert (options.max_error, options.metric[0].budget, options.rtol) == (0.05, 0.007, 0.01)
    assert (options.metric[0].output, options.dims) == ("y", {"batch": 1})
    assert CompareOptions.parse({"max_error": "250%"}).max_error == 2.5
    assert SplitOptions.parse({"parts": ["a, b", " c"]}).parts == [["a", "b"], ["c"]]
    for spelled in ("%", "five%", "-5%", "nan%"):
        with pytest.raises(graphlathe.InvalidOption, match="option max_error"):
            Options.parse({"max_error": spelled})


def test_a_budget_that_looks_like_a_percentage_is_questioned():
    for metric, is_questioned in (([], True), (["*:absolute"], False)):
        hints = optimize(model("Relu(x)"), max_error=5, metric=metric, validation="auto")[1].hints
        assert ("max_error=5 allows 500%; did you mean 5%?" in hints) is is_questioned


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"input_shapes": "picture:1"}, "choose from 'ids', 'mask'"),
        ({"test_shapes": "picture:1", "validation": "auto"}, "choose from 'ids', 'mask'"),
        ({"input_shapes": "idz:1"}, "did you mean 'ids'? Choose from 'ids', 'mask'"),
        ({"dims": "batch:1"}, "choose from 'N'"),
        ({"inputs": "ids, mask"}, "give each name as an entry of its own"),
        ({"skip": "zzzzzz"}, " more"),
    ],
)
def test_an_unknown_name_lists_the_real_ones(options, ending):
    with pytest.raises(graphlathe.InvalidOption) as refusal:
        optimize(model("ids + mask", ids="float[N]", mask="float[N]"), **options)
    assert str(refusal.value).endswith(ending)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Remember the milk\n", "not an ONNX model: it is plain text"),
        ("a,b\n1,2\n", "not an ONNX model: it is plain text"),
        ('{"hidden_size": 768}', "not an ONNX model: it is JSON"),
        ("g (float[2] x) => (float[2] y) {\n y = Relu(x }", "not a model in ONNX text: at line 2"),
    ],
)
def test_text_that_is_no_model(tmp_path, content, words):
    (tmp_path / "file.txt").write_text(content)
    with pytest.raises(graphlathe.InvalidModel, match=words) as refusal:
        graphlathe.inspect(tmp_path / "file.txt")
    assert "ParseError" not in str(refusal.value)
