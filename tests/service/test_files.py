"""Every way to lose a file, through the command and through the library."""

import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import graphlathe
from service.in_process import files, run_here
from service.models import REDUCIBLE, npz, with_weights

MODEL, WEIGHTS = with_weights(location="model.onnx.data")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("first.onnx").write_bytes(MODEL)
    Path("model.onnx.data").write_bytes(WEIGHTS)


def command(line):
    if (done := run_here(line)).exit_code:
        raise graphlathe.InvalidOption(done.stderr)


def by_command(source, target, external_data="always"):
    command(f"optimize {source} {target} --external-data {external_data} --validation off")


def by_library(source, target, external_data="always"):
    with graphlathe.optimize(source, external_data=external_data, validation="off") as result:
        result.save(target)


both_ways = pytest.mark.parametrize("save", [by_command, by_library])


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


def assert_refused(cause, action, *arguments):
    before = files()
    with pytest.raises(graphlathe.InvalidOption, match=cause):
        action(*arguments)
    assert files() == before


@both_ways
@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("target", ["second.onnx", "copy/first.onnx"])
def test_a_target_that_links_to_the_source_is_replaced_and_the_source_stays(save, link, target):
    Path("copy").mkdir()
    Path("plain.onnx").write_bytes(REDUCIBLE)
    link(Path("plain.onnx").absolute(), target)
    save("plain.onnx", target, "never")
    assert (Path("plain.onnx").read_bytes(), len(onnx.load(target).graph.node)) == (REDUCIBLE, 1)


@both_ways
def test_a_link_that_is_both_source_and_target_stands_for_its_file(save):
    Path("latest.onnx").symlink_to("first.onnx")
    for _ in range(2):
        save("latest.onnx", "latest.onnx")
    assert (Path("latest.onnx").is_symlink(), weights_in("first.onnx")) == (True, WEIGHTS)
    assert Path("first.onnx.data").read_bytes() == WEIGHTS


@both_ways
@pytest.mark.parametrize(
    ("keep", "name", "cause"),
    [
        (os.rename, "best.onnx", "external data of 'best.onnx'"),
        (shutil.copy, "best.onnx", "external data of 'best.onnx'"),
        (os.link, "best.onnx", "external data of 'best.onnx'"),
        (os.rename, "o.backup", "o.onnx.data', which is not the data of a model that the result replaces"),
    ],
)
def test_the_data_of_another_model_is_not_overwritten(save, keep, name, cause):
    save("first.onnx", "o.onnx")
    keep("o.onnx", name)
    assert_refused(cause, save, "first.onnx", "o.onnx")


def test_nor_is_it_under_a_name_that_was_asked_for():
    by_library("first.onnx", "o.onnx")
    line = "optimize first.onnx new.onnx --external-data always --validation off --name"
    assert_refused("external data of 'o.onnx'", command, f"{line} o.onnx")
    for _ in range(2):
        command(f"{line} shipped.onnx")
    assert Path("shipped.onnx.data").read_bytes() == weights_in("new.onnx") == WEIGHTS


@both_ways
def test_a_target_whose_data_is_damaged_is_replaced_with_it(save):
    save("first.onnx", "o.onnx")
    Path("o.onnx.data").write_bytes(b"cut off")
    save("first.onnx", "o.onnx")
    assert weights_in("o.onnx") == WEIGHTS


@both_ways
@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("m.onnx.gz", "m.onnx.gz", "replace the archive 'm.onnx.gz'"),
        ("link.onnx", "link.onnx", "replace the archive 'm.onnx.gz'"),
        ("first.onnx", "m.onnx.gz", "replace the archive 'm.onnx.gz'"),
        ("first.onnx", "cut.gz", "replace the archive 'cut.gz'"),
        ("first.onnx", "newdir/", "names a folder.*'newdir/model.onnx'"),
        ("first.onnx", "newdir/.", "names a folder"),
        ("first.onnx", "first.onnx/", "names a folder"),
        ("first.onnx", "folder", "names a folder"),
        ("first.onnx", "circle.onnx", "go in a circle"),
    ],
)
def test_a_target_that_cannot_be_a_plain_model_is_refused(save, source, target, cause):
    Path("m.onnx.gz").write_bytes(packed := gzip.compress(REDUCIBLE))
    Path("cut.gz").write_bytes(packed[:20])
    Path("link.onnx").symlink_to("m.onnx.gz")
    Path("circle.onnx").symlink_to("circle.onnx")
    Path("folder").mkdir()
    assert_refused(cause, save, source, target, "never")


def test_a_pipe_is_no_model():
    os.mkfifo("pipe.onnx")
    for line in ("inspect pipe.onnx", "compare first.onnx pipe.onnx", "split pipe.onnx parts --parts y"):
        assert_refused("not a regular file", command, line)
    with pytest.raises(graphlathe.InvalidModel, match="not a regular file"):
        graphlathe.optimize("pipe.onnx")


EVERY_RUN = [
    "optimize in/m.onnx o.onnx",
    "optimize in out",
    "split in/m.onnx out --parts y",
    "compare in/m.onnx b.onnx",
]


@pytest.fixture
def inputs():
    """The flags that name the inputs of `EVERY_RUN`."""
    Path("in").mkdir()
    for name in ("in/m.onnx", "b.onnx", "unrelated.onnx"):
        Path(name).write_bytes(REDUCIBLE)
    Path("config.json").write_text("runs = 1")
    Path("sample.json").write_bytes(npz(x=np.ones((2, 3), "f")))
    return "--config config.json --samples sample.json"


@pytest.mark.parametrize("line", EVERY_RUN)
def test_a_report_overwrites_no_input_and_no_model(inputs, line):
    os.mkfifo("pipe.json")
    for name in ("config.json", "sample.json"):
        assert_refused("would overwrite an input", command, f"{line} {inputs} --report {name}")
    causes = dict.fromkeys(["in/m.onnx", "b.onnx", "unrelated.onnx", "config.json", "sample.json"], "would overwrite")
    causes |= {"r.json": "go in a circle", "pipe.json": "not a regular file", "no/r.json": "folder is missing"}
    for behind, cause in causes.items():
        Path("r.json").symlink_to(behind)
        assert_refused(cause, command, f"{line} {inputs} --report r.json")
        Path("r.json").unlink()


@pytest.mark.parametrize("line", EVERY_RUN)
def test_a_report_follows_a_link_to_a_report_and_leaves_a_hard_link_whole(inputs, line):
    os.link("in/m.onnx", "today.json")
    Path("r.json").symlink_to("today.json")
    command(f"{line} {inputs} --report r.json")
    assert Path("in/m.onnx").read_bytes() == REDUCIBLE
    assert json.loads(Path("today.json").read_text()).keys() & {"models", "validation"}


@pytest.mark.parametrize(
    "line", ["optimize first.onnx out/manifest.json --format flat", "split first.onnx out --parts y"]
)
def test_a_report_is_not_written_where_the_result_goes(line):
    Path("out").mkdir()
    Path("same").symlink_to("out")
    assert_refused("would overwrite the model", command, f"{line} --report same/manifest.json")


def split_by_command(parts):
    command(f"split two.onnx out --external-data always --validation off --parts {' --parts '.join(parts)}")


def split_by_library(parts):
    with graphlathe.split("two.onnx", list(parts), external_data="always", validation="off") as result:
        result.save("out")


@pytest.fixture(params=[split_by_command, split_by_library])
def split(request):
    two = onnx.load("first.onnx")
    two.graph.node[0].output[0] = "t"
    two.graph.node.append(onnx.helper.make_node("Relu", ["t"], ["y"]))
    onnx.save(two, "two.onnx")
    Path("out").mkdir()
    return request.param


@pytest.mark.parametrize("name", ["manifest.json", "part_0.onnx", "part_1.onnx", "model.onnx.data"])
def test_a_split_overwrites_nothing_but_a_split(split, name):
    Path("out", name).write_text('{"name": "my app"}')
    assert_refused(name, split, "ty")


def test_a_split_replaces_an_earlier_one_and_leaves_no_part_without_its_weights(split):
    split("xy")
    split("y")
    assert (sorted(files("out")), weights_in("out/part_0.onnx")) == (
        ["manifest.json", "model.onnx.data", "part_0.onnx"],
        np.maximum(np.frombuffer(WEIGHTS, "f"), 0).tobytes(),
    )
    shutil.copy("out/part_0.onnx", "out/encoder.onnx")
    assert_refused("external data of 'encoder.onnx'", split, "ty")


def test_a_split_is_not_written_through_links_to_an_earlier_one(split):
    split("ty")
    before = files(Path("out").rename("old"))
    shutil.copytree(Path("old").absolute(), "out", copy_function=os.symlink)
    split("xy")
    assert files("old") == before != files("out")
