"""Pictures and text through the command line and over HTTP."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

from media import CONFIG, WORDS, classifier, encoder, write_json, write_pictures, write_tokenizer
from service.harness import problem
from service.in_process import run_here


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "*")
    Path("models").mkdir()
    onnx.save(classifier(), "models/sees.onnx")
    onnx.save(encoder(), "models/reads.onnx")
    write_json(Path("models/preprocessor_config.json"), CONFIG)
    write_tokenizer(Path("tokenizer.json"))
    (write_pictures(Path("photos")) / "labels.csv").write_text("cat")
    Path("lines.txt").write_text("a cat\ndog\n")


def validation_of(line):
    done = run_here(f"{line} --report report.json")
    assert done.exit_code == 0, done.output
    return json.loads(Path("report.json").read_text())["validation"]


@pytest.mark.parametrize(
    ("line", "first"),
    [
        (
            "optimize models/sees.onnx out.onnx --samples photos --io-layouts x:NHWC --postprocess *:softmax",
            "photos/0.JPG",
        ),
        ("optimize models/reads.onnx out.onnx --config options.toml", "lines.txt:1"),
        ("compare models/reads.onnx models/reads.onnx --samples lines.txt --tokenizer tokenizer.json", "lines.txt:1"),
    ],
)
def test_a_server_does_as_the_command_does(server, line, first):
    Path("options.toml").write_text(
        'samples = "lines.txt"\ntokenizer = "tokenizer.json"\npostprocess = "*:mean_pool,l2"'
    )
    here = validation_of(line)
    assert (here["status"], here["runs"][0]["origin"]) == ("passed", first)
    assert validation_of(f"{line} --server {server.http.base_url}") == here


def test_check_says_how_it_read_them():
    done = run_here("check models/reads.onnx --target onnxruntime --samples lines.txt --tokenizer tokenizer.json")
    assert (done.exit_code, "made the 2 lines of text" in done.output) == (0, True)


def test_each_model_of_a_folder_gets_its_own_kind():
    options = "--samples photos --samples lines.txt --tokenizer tokenizer.json --reverse-channels x --report r.json"
    done = run_here(f"optimize models out {options}")
    assert done.exit_code == 0, done.output
    reports = json.loads(Path("r.json").read_text())["models"]
    assert {name: len(each["report"]["validation"]["runs"]) for name, each in reports.items()} == {
        "reads.onnx": 2,
        "sees.onnx": 3,
    }


def test_the_tokenizer_is_not_overwritten():
    done = run_here(
        "optimize models/reads.onnx o --samples lines.txt --tokenizer tokenizer.json --report tokenizer.json"
    )
    assert "would overwrite an input of this job" in done.output


def post(server, route, **parts):
    return server.http.post(
        route, files={part: (Path(path).name, Path(path).read_bytes()) for part, path in parts.items()}
    )


def test_the_parts_of_an_upload(server):
    parts = {"model": "models/sees.onnx", "samples": shutil.make_archive("photos", "gztar", "photos")}
    assert "nothing says how pixels" in problem(
        post(server, "/check?target=onnxruntime", **parts), 422, "invalid-option"
    )
    for part in ("preprocessor_config", "data"):
        reply = post(server, "/check?target=onnxruntime", **parts, **{part: "models/preprocessor_config.json"})
        assert "got 3 pictures as RGB" in reply.json()["assumptions"][1], reply.text


def test_another_tokenizer_misses_the_cache(server):
    parts = {"model": "models/reads.onnx", "samples": "lines.txt", "tokenizer": "tokenizer.json"}
    replies = [post(server, "/optimize", **parts) for _ in range(2)]
    write_tokenizer(Path("tokenizer.json"), WORDS[::-1])
    replies.append(post(server, "/optimize", **parts))
    assert [(r.status_code, r.headers.get("x-cache") == "hit") for r in replies] == [
        (200, False),
        (200, True),
        (200, False),
    ]
