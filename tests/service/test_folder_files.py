"""What a folder run does to the files of both folders."""

import json
import os
import shutil
from pathlib import Path

import onnx
import pytest

import graphlathe
from service.in_process import files, run_here
from service.models import HEADER, REDUCIBLE, REDUCIBLE_TEXT, op_types, weights_of, with_weights

MODEL, WEIGHTS = with_weights(location="m.onnx.data")
DECODER = (
    HEADER + "g (float[2] z, float[2] past) => (float[2] out, float[2] now) { now = Add(z, past)  out = Neg(now) }"
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lay_out({"s/v2.onnx": REDUCIBLE})


def lay_out(contents):
    """Bytes make a file, and a string makes a link."""
    for name, content in contents.items():
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        (path.write_bytes if isinstance(content, bytes) else path.symlink_to)(content)


def optimize(line, exit_code=0):
    done = run_here(f"optimize {line} --validation off")
    assert done.exit_code == exit_code, done.output
    return done


def is_optimized(path):
    return op_types(Path(path).read_bytes()) == ["Relu"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("source", ["s", "d"])
def test_a_folder_of_links_gets_results_and_the_files_behind_them_stay(link, source):
    lay_out({"s/in/m.onnx": MODEL, "s/in/m.onnx.data": WEIGHTS, "s/config.json": b"{}", "s/latest.onnx": "v2.onnx"})
    before = files("s")
    shutil.copytree(Path("s").absolute(), "d", copy_function=lambda old, new: link(os.path.realpath(old), new))
    optimize(f"{source} d --precision fp16 --external-data always")
    assert files("s") == before
    assert [name for name, content in files("d").items() if content == before[name]] == ["config.json"]


def test_a_link_to_a_strangers_file_is_not_written_through():
    lay_out({"precious.onnx": b"precious", "d/v2.onnx": "../precious.onnx"})
    optimize("s d")
    assert (Path("precious.onnx").read_bytes(), is_optimized("d/v2.onnx")) == (b"precious", True)


@pytest.mark.parametrize(
    ("contents", "line", "cause"),
    [
        ({"s/in/a.onnx": REDUCIBLE, "d/in": "../s/in"}, "s d", "leads into SOURCE"),
        ({"shared/a.onnx": REDUCIBLE, "s/in": "../shared", "d/in": "../shared"}, "s d", "leads into SOURCE"),
        ({"s/s/v2.onnx": REDUCIBLE}, "s .", "leads into SOURCE"),
        ({"d": "d"}, "s d", "TARGET must be a folder"),
        ({"s/v2.onnxtxt": REDUCIBLE_TEXT.encode()}, "s d --format flat", "would both be written"),
        ({"s/v2.flat.json": b"mine"}, "s s --format flat", "would overwrite 's/v2.flat.json'"),
        ({"s/config.json": b"{}"}, "s d --report s/config.json", "would overwrite an input"),
        ({"s/config.json": b"{}", "d/x": b""}, "s d --report d/config.json", "another file of the result"),
        ({"d/x": b""}, "s d --format flat --report d/v2.flat.json", "would overwrite the model"),
        ({}, "s d --state x=now", "state: 'x=now' fits no model"),
        ({}, "s d --keep now", "keep: 'now' fits no model"),
        ({}, "s d --outputs now", "outputs: 'now' fits no model"),
    ],
)
def test_a_harmful_or_mistaken_run_is_refused_before_it_writes(contents, line, cause):
    lay_out(contents)
    before = files()
    assert cause in optimize(line, 2).stderr
    assert files() == before


def test_a_model_that_the_source_links_to_in_the_target_stays():
    lay_out({"d/a.onnx": REDUCIBLE, "s/a.onnx": "../d/a.onnx"})
    assert "would overwrite the source model" in optimize("s d", 1).stderr
    assert (Path("d/a.onnx").read_bytes(), is_optimized("d/v2.onnx")) == (REDUCIBLE, True)


@pytest.mark.parametrize("target", ["s", "d"])
def test_second_names_stay_links_and_their_model_is_optimized_once(target):
    lay_out({"s/latest.onnx": "v2.onnx", "s/a/best.onnx": "../latest.onnx", "s/current": "z/3", "s/z/3/m": b"3"})
    os.link("s/v2.onnx", "s/twin.onnx")
    assert "4 of 4 models" in optimize(f"s {target} --rename x=image").stdout
    Path(target).rename("moved")
    for name in ("latest.onnx", "a/best.onnx", "twin.onnx"):
        assert (is_optimized(f"moved/{name}"), Path("moved", name).is_symlink()) == (True, name != "twin.onnx")
    assert (Path("moved/current").readlink(), Path("moved/current/m").read_bytes()) == (Path("z/3"), b"3")


@pytest.mark.parametrize("target", ["s", "d"])
def test_a_link_from_another_folder_finds_its_own_weights_afterwards(target):
    tuned = bytes(len(WEIGHTS))
    lay_out({"s/m.onnx": MODEL, "s/m.onnx.data": WEIGHTS, "s/tuned/m.onnx": "../m.onnx", "s/tuned/m.onnx.data": tuned})
    lay_out({"s/whole.onnx": with_weights()[0], "s/in/link.onnx": "../whole.onnx", "s/latest.onnx": "m.onnx"})
    optimize(f"s {target} --external-data always --level 0")
    found = [weights_of(onnx.load(f"{target}/{name}.onnx")) for name in ("m", "latest", "in/link", "tuned/m")]
    assert found == [WEIGHTS, WEIGHTS, WEIGHTS, tuned]


def test_what_is_no_file_stops_nothing():
    lay_out({"s/gone.onnx": "nowhere", "s/circle.onnx": "circle.onnx", "s/gone.txt": "nowhere"})
    for name in ("s/f.onnx", "s/log"):
        os.mkfifo(name)
    done = optimize("s d --keep t", 1)
    assert done.stdout.endswith("refused: circle.onnx, f.onnx, gone.onnx\n")
    assert done.stderr.count("not a regular file") == 5
    assert [path.name for path in Path("d").iterdir()] == ["v2.onnx"]


@pytest.mark.parametrize(
    ("form", "names", "start"),
    [
        ("flat", ["config.flat.json", "v2.flat.json"], b"{"),
        ("text", ["config.onnxtxt", "v2.onnxtxt"], b"<"),
        ("onnx", ["config.onnx", "v2.onnx"], b"\x08"),
    ],
)
def test_a_result_gets_the_suffix_of_its_format(form, names, start):
    lay_out({"s/config.onnxtxt": REDUCIBLE_TEXT.encode(), "s/config.json": b"mine"})
    optimize(f"s d --format {form}")
    assert {name: content[:1] for name, content in files("d").items()} == {"config.json": b"m"} | dict.fromkeys(
        names, start
    )


@pytest.mark.parametrize(
    ("flags", "encoder", "decoder"),
    [
        ("--state past=now", ["y"], ["out", "token_next"]),
        ("--outputs now", ["y"], ["now"]),
        ("--outputs t --outputs now --rename t=turned", ["turned"], ["now"]),
        ("--inputs u --keep now", ["y"], ["out", "now"]),
    ],
)
def test_an_option_goes_to_the_models_that_have_its_names(flags, encoder, decoder):
    lay_out({"s/decoder.onnx": onnx.parser.parse_model(DECODER).SerializeToString()})
    optimize(f"s d {flags}")
    outputs = [[value.name for value in graphlathe.inspect(f"d/{n}").outputs] for n in ("v2.onnx", "decoder.onnx")]
    assert outputs == [encoder, decoder]


def test_a_hugging_face_snapshot_gives_a_folder_that_stands_alone():
    model, weights = with_weights(location="model.onnx_data")
    others = {"config.json": b"{}", "tokenizer.json": b"[]", "1_Pooling/config.json": b"1"}
    contents = others | {"onnx/model.onnx": model, "onnx/model.onnx_data": weights, ".gitattributes": b"*"}
    for number, (name, content) in enumerate(contents.items()):
        lay_out({f"blobs/{number}": content, f"snapshot/{name}": str(Path(f"blobs/{number}").absolute())})
    Path("snapshot/2_Normalize").mkdir()
    optimize("snapshot d")
    shutil.rmtree("blobs")
    assert weights_of(onnx.load("d/onnx/model.onnx")) == weights
    Path("d/onnx/model.onnx").unlink()
    assert (files("d"), Path("d/2_Normalize").is_dir()) == (others, True)


def test_a_second_run_keeps_what_was_edited_and_says_so():
    lay_out({"s/config.json": b"{}", "s/vocab.txt": b"a"})
    assert optimize("s d --report s/report.json").stderr == ""
    Path("d/config.json").write_text("edited")
    for report in ("s/report.json", "d/report.json"):
        warning = "warning: s/config.json is not copied: d/config.json exists and differs"
        assert [line.partition(";")[0] for line in optimize(f"s d --report {report}").stderr.splitlines()] == [warning]
        assert list(json.loads(Path(report).read_text())["models"]) == ["v2.onnx"]
    assert Path("d/config.json").read_text() == "edited"


def test_a_file_that_cannot_be_copied_makes_the_exit_code_1():
    lay_out({"s/assets/vocab.txt": b"a", "d/assets": b"a file"})
    assert "s/assets/vocab.txt: cannot be copied" in optimize("s d", 1).stderr
    assert (is_optimized("d/v2.onnx"), Path("d/assets").read_bytes()) == (True, b"a file")
