"""The command line on a folder, with a config file."""

import json
import os
import signal
import subprocess

import numpy as np
import onnx
import pytest

from graphs import model
from service.harness import GRAPHLATHE, eventually
from service.in_process import run_here
from service.models import REDUCIBLE, endless

CONFIG = """
strip = true
level = 1
io-types = { ids = "int32", "decoder_*" = "int32" }
samples = ["inputs/encoder.npz"]

[rename]
ids = "input_ids"
memory = "encoder_hidden_states"
"""


def run(folder, *arguments):
    return subprocess.run([*GRAPHLATHE, "optimize", *arguments], cwd=folder, capture_output=True, text=True)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encoder = model("Gather(rand(3, 4), ids)", ids="int64[B,S]")
    decoder = model("Gather(rand(3, 4), decoder_ids) + memory", decoder_ids="int64[B,1]", memory="float[B,S,4]")
    decoder.graph.node[0].doc_string = "export.py"
    for name in ("models/onnx", "models/.cache", "inputs"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "blob").write_bytes(encoder.SerializeToString())
    (tmp_path / "models/encoder.onnx").symlink_to("../blob")
    (tmp_path / "models/onnx/Decoder.ONNX").write_bytes(decoder.SerializeToString())
    for name in ("._encoder.onnx", ".cache/old.onnx", "config.json"):
        (tmp_path / "models" / name).write_text("{}")
    np.savez(tmp_path / "inputs/encoder.npz", ids=[[0, 1, 2]])
    (tmp_path / "deploy.toml").write_text(CONFIG.replace("\n", "\r\n"), "utf-8-sig")
    return tmp_path


def test_one_command_takes_a_folder_and_one_bad_model_stops_no_other(repository):
    (repository / "models/broken.onnx").write_bytes(b"<html>Not found</html>")
    done = run(repository, "models", "out", "--config", "deploy.toml", "--level", "2", "--report", "all.JSON")
    assert done.returncode == 1
    assert done.stdout.splitlines()[-1].startswith("2 of 3 models optimized: 3 -> 3 ops")
    assert "broken.onnx: refused: the file is not an ONNX model: it is a web page" in done.stderr
    results = [onnx.load(repository / "out" / name, "protobuf") for name in ("encoder.onnx", "onnx/Decoder.ONNX")]
    inputs = [(info.name, info.type.tensor_type.elem_type) for result in results for info in result.graph.input]
    assert inputs == [("input_ids", 6), ("decoder_ids", 6), ("encoder_hidden_states", 1)]
    assert b".py" not in results[1].SerializeToString()
    models = json.loads((repository / "all.JSON").read_text())["models"]
    assert (list(models), models["broken.onnx"]["report"]) == (
        ["broken.onnx", "encoder.onnx", "onnx/Decoder.ONNX"],
        None,
    )
    encoder = models["encoder.onnx"]["report"]
    assert ("level" in encoder["options"], encoder["validation"]["runs"][0]["origin"]) == (False, "encoder.npz")


def test_results_inside_the_source_are_not_taken_up_again(repository):
    for _ in range(2):
        assert "2 of 2 models" in run_here("optimize models models/small").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["models", "out", "--rename", "idz=x"], "rename: 'idz' fits no model in the folder"),
        (["models", "out", "--test-shapes", "idz:1,2"], "test_shapes: ['idz'] fits no model"),
        (
            ["blob", "deploy.toml", "--config", "deploy.toml", "--rename", "ids=x", "--io-types", "ids:int32"],
            "overwrite",
        ),
        (["inputs", "out"], "there is no .onnx file"),
        (["models", "blob"], "TARGET must be a folder"),
        (["blob", "out.onnx", "--config", "models/config.json"], "is not a TOML file"),
    ],
)
def test_a_mistake_is_a_usage_error(repository, arguments, cause):
    done = run_here(" ".join(["optimize", *arguments]))
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr


def test_options_can_live_in_pyproject_toml(repository):
    (repository / "pyproject.toml").write_text('[project]\nname = "x"\n[tool.graphlathe]\nopset = 13\nopsett = 1')
    assert "did you mean 'opset'" in run_here("optimize blob out.onnx --config pyproject.toml").stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((f'{name} = "x"', f"option '{name}'") for name in ("server", "custom_op_library", "report_path", "source")),
        ("[[tool.graphlathe]]", "must be one table"),
        (f'samples = "{"x" * 5000}"', "which is no file"),
    ],
    ids=range(6),
)
def test_a_config_file_holds_only_options_samples_and_rules(repository, text, cause):
    (repository / "deploy.toml").write_text(text)
    done = run_here("optimize blob out.onnx --config deploy.toml")
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr


def test_linked_folders_and_text_models_count_and_a_sample_goes_where_it_is_whole(repository):
    (repository / "inputs/more.onnxtxt").write_text(
        onnx.printer.to_text(model("ids + b", ids="int64[B,S]", b="int64[1]"))
    )
    (repository / "models/linked").symlink_to("../inputs")
    (repository / "models/onnx/loop").symlink_to("..")
    done = run_here("optimize models out --samples inputs/encoder.npz")
    assert "3 of 3 models" in done.stdout, done.stderr
    assert (repository / "out/linked/more.onnxtxt").is_file()


def test_suffixes_in_any_case_and_a_folder_that_is_not_utf8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    (folder / "a.onnx").write_bytes(REDUCIBLE)
    done = run(tmp_path, folder / "a.onnx", folder / "b.onnxtxt", "--report", folder / "R.HTML")
    assert done.returncode == 0, done.stderr
    assert onnx.parser.parse_model((folder / "b.onnxtxt").read_text()).graph.node[0].op_type == "Relu"
    assert (folder / "R.HTML").read_text().startswith("<!doctype html>")


def test_a_closed_terminal_leaves_no_file(tmp_path):
    (tmp_path / "a.onnx").write_bytes(endless())
    with subprocess.Popen(
        [*GRAPHLATHE, "optimize", "a.onnx", "b.onnx"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        eventually(lambda: list(tmp_path.glob(".graphlathe-*/.scratch-*")))
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, [path.name for path in tmp_path.iterdir()]) == (129, ["a.onnx"])
