"""Every way to lose a file, through the command and through the library."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import graphlathe
from service.harness import GRAPHLATHE, PATIENCE
from service.models import npz, with_weights

MODEL, WEIGHTS = with_weights(location="model.onnx.data")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("first.onnx").write_bytes(MODEL)
    Path("model.onnx.data").write_bytes(WEIGHTS)


def command(line):
    done = subprocess.run([*GRAPHLATHE, *line.split()], capture_output=True, text=True, timeout=PATIENCE)
    if done.returncode:
        raise graphlathe.InvalidOption(done.stderr)


def by_command(source, target, external_data="always"):
    command(f"optimize {source} {target} --external-data {external_data}")


def by_library(source, target, external_data="always"):
    with graphlathe.optimize(source, external_data=external_data) as result:
        result.save(target)


both_ways = pytest.mark.parametrize("save", [by_command, by_library])


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def weights_in(path):
    """As a run shows them."""
    return onnxruntime.InferenceSession(path).run(None, {"x": np.eye(64, dtype="f")})[0].tobytes()


@both_ways
@pytest.mark.parametrize(("target", "external_data"), [("model.onnx", "always"), ("model.onnx.data", "never")])
def test_the_sources_data_is_not_overwritten(save, target, external_data):
    before = files()
    with pytest.raises(graphlathe.InvalidOption, match="would overwrite the source's external data"):
        save("first.onnx", target, external_data)
    assert files() == before


@both_ways
def test_nor_is_a_file_that_its_data_links_to(save):
    Path("model.onnx.data").rename("other.onnx.data")
    Path("model.onnx.data").symlink_to("other.onnx.data")
    with pytest.raises(graphlathe.InvalidOption, match="would overwrite"):
        save("first.onnx", "other.onnx")
    assert Path("model.onnx.data").read_bytes() == WEIGHTS


@both_ways
@pytest.mark.parametrize("external_data", ["always", "never"])
def test_a_hugging_face_snapshot_is_optimized_in_place_and_its_blobs_stay(save, external_data):
    model, weights = with_weights(location="model.onnx_data")
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    for name, blob, content in (("model.onnx", "a", model), ("model.onnx_data", "b", weights)):
        Path("blobs", blob).write_bytes(content)
        Path("snapshot", name).symlink_to(f"../blobs/{blob}")
    save("snapshot/model.onnx", "snapshot/model.onnx", external_data)
    assert weights_in("snapshot/model.onnx") == weights
    assert [path.read_bytes() for path in sorted(Path("blobs").iterdir())] == [model, weights]


def test_neither_a_report_nor_a_result_overwrites_an_input():
    Path("data.json").write_bytes(WEIGHTS)
    Path("second.onnx").write_bytes(with_weights(location="data.json")[0])
    Path("s.npz").write_bytes(npz(x=np.ones((2, 64), "f")))
    before = files()
    for line in ("second.onnx out.onnx --report data.json", "first.onnx s.npz --samples s.npz"):
        with pytest.raises(graphlathe.InvalidOption, match="would overwrite"):
            command(f"optimize {line}")
    assert files() == before


def test_a_split_does_not_overwrite_its_source():
    Path("first.onnx").rename("part_0.onnx")
    before = files()
    with pytest.raises(graphlathe.InvalidOption, match="would overwrite the source model"):
        command("split part_0.onnx . --parts y")
    with (
        pytest.raises(graphlathe.InvalidOption, match="would overwrite"),
        graphlathe.split("part_0.onnx", [["y"]]) as parts,
    ):
        parts.save(".")
    assert files() == before


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()], ids=["error", "interrupt"])
def test_the_old_target_is_whole_after_a_failure_and_some_model_is_at_every_moment(monkeypatch, failure):
    by_library("first.onnx", "out.onnx")
    before, replace = files(), os.replace
    other = onnx.load("first.onnx")
    other.graph.initializer[0].raw_data = doubled = (2 * np.frombuffer(WEIGHTS, "f")).tobytes()
    with graphlathe.optimize(other, external_data="always") as result:
        for failing in range(1, 10):
            renames = []

            def fail_once(source, target, failing=failing, renames=renames):
                assert weights_in("out.onnx") in (WEIGHTS, doubled)  # so a kill here would do no harm
                renames.append(target)
                if len(renames) == failing:
                    raise failure
                replace(source, target)

            monkeypatch.setattr(os, "replace", fail_once)
            try:
                result.save("out.onnx")
                break
            except type(failure):
                assert files() == before
    assert failing > 2
    assert (weights_in("out.onnx"), files().keys()) == (doubled, before.keys())
