import json
import os
import pty
import re
import stat
import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest

from graphlathe.options import Options
from graphs import model
from service.harness import GRAPHLATHE, PATIENCE
from service.in_process import run_here
from service.models import REDUCIBLE, UNRUNNABLE, npz, op_types, weights_of, with_weights


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.onnx").write_bytes(REDUCIBLE)
    return tmp_path


def run(line, command=GRAPHLATHE, **environment):
    arguments = [*command, *line.split(" ")]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=PATIENCE, env=os.environ | environment)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_optimize_writes_the_model_and_the_report_and_nothing_else(here):
    done = run("optimize in.onnx out.onnx --report r.json")
    assert re.fullmatch(r"out.onnx: 3 -> 1 ops, \d+ -> \d+ bytes, validation passed\n", done.stdout), done.stderr
    assert op_types((here / "out.onnx").read_bytes()) == ["Relu"]
    assert json.loads((here / "r.json").read_text())["files"][0]["name"] == "out.onnx"
    assert names(here) == ["in.onnx", "out.onnx", "r.json"]


def test_flags_of_every_kind_arrive(here):
    (here / "s.npz").write_bytes(npz(x=np.ones((11, 3), np.float32)))
    done = run_here("optimize in.onnx out.onnx --level -2 --no-exact --keep t --keep u --samples s.npz --report r.json")
    assert done.exit_code == 0, done.stderr
    assert {"t", "u"} <= {name for node in onnx.load("out.onnx").graph.node for name in node.output}
    assert json.loads((here / "r.json").read_text())["validation"]["runs"][0]["shapes"] == {"x": [11, 3]}


def test_every_option_is_a_flag():
    flags = set(re.findall(r"--([\w-]+)", run_here("optimize --help").stdout))
    assert {name.replace("_", "-") for name in Options.model_fields} | {"no-trust-dim-names"} <= flags


def test_a_model_and_its_data_are_replaced_in_place(here):
    model, weights = with_weights(location="in.onnx.data")
    (here / "in.onnx").write_bytes(model)
    (here / "in.onnx").chmod(0o640)
    (here / "in.onnx.data").write_bytes(weights)
    assert run_here("optimize in.onnx in.onnx --external-data always").exit_code == 0
    assert weights_of(onnx.load("in.onnx")) == weights
    assert stat.S_IMODE((here / "in.onnx").stat().st_mode) == 0o640
    assert names(here) == ["in.onnx", "in.onnx.data"]


def test_the_users_symlinks_are_followed(here):
    model, weights = with_weights(location="w.bin")
    (here / "blob").write_bytes(weights)
    (here / "snapshot").mkdir()
    (here / "snapshot/model.onnx").write_bytes(model)
    (here / "snapshot/w.bin").symlink_to("../blob")
    (here / "link.onnx").symlink_to("out.onnx")
    assert "validation passed" in run_here("optimize snapshot/model.onnx link.onnx").stdout
    assert weights_of(onnx.load("out.onnx")) == weights


@pytest.mark.parametrize(
    ("model", "cause", "reports"), [(b"", "empty", []), (UNRUNNABLE, "Mystery", ["r.json"])], ids=["empty", "custom"]
)
def test_a_refused_model_exits_1_and_leaves_the_target_alone(here, model, cause, reports):
    (here / "in.onnx").write_bytes(model)
    (here / "out.onnx").write_text("precious")
    done = run("optimize in.onnx out.onnx --validation require --report r.json")
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert (here / "out.onnx").read_text() == "precious"
    assert names(here) == ["in.onnx", "out.onnx", *reports]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.onnx out.onnx", "missing.onnx"),
        ("in.onnx nowhere/out.onnx", "folder is missing"),
        ("in.onnx pipe", "not a regular file"),
        ("in.onnx out.onnx --levle 1", "--level"),
        ("in.onnx out.onnx --level 5", "option level"),
        ("in.onnx out.onnx --skip merge_transpose", "merge_transposes"),
        ("in.onnx out.onnx --report in.onnx", ".json"),
    ],
)
def test_wrong_usage_exits_2(here, arguments, cause):
    os.mkfifo("pipe")
    done = run_here(f"optimize {arguments}")
    assert done.exit_code == 2
    assert cause in done.stderr
    assert names(here) == ["in.onnx", "pipe"]


@pytest.mark.parametrize(("variable", "value"), [("GRAPHLATHE_WORKERS", "0"), ("GRAPHLATHE_DATA_DIR", "in.onnx")])
def test_a_bad_setting_is_named(variable, value):
    done = run("serve --port 0", **{variable: value})
    assert done.returncode == 2
    assert variable in done.stderr


def test_passes_are_one_a_line():
    rows = {line.split("\t")[0]: line.split("\t") for line in run("passes").stdout.splitlines()}
    assert rows["merge_transposes"][1] == "rule"
    assert {len(row) for row in rows.values()} == {6}


def test_optimize_starts_without_what_it_does_not_need():
    done = run("-X importtime -m graphlathe_service optimize in.onnx out.onnx --validation off", [sys.executable])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnx" in imported
    assert not imported & {"fastapi", "starlette", "uvicorn", "rich", "psutil", "pydantic_settings", "numpy.random"}


def test_a_terminal_gets_a_table_and_names_cannot_steer_it():
    screen, terminal = pty.openpty()
    command = [*GRAPHLATHE, "optimize", "in.onnx", "[red]\x1b]0;title\x07.onnx", "--name", "out.onnx"]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux's way of saying that the other side has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert re.search(rb"Transpose +2 +0", shown)
    assert rb"[red]\x1b]0;title\x07.onnx" in shown
    assert b"\x07" not in shown


def test_compare_names_both_files_and_fails_when_it_cannot_check(here):
    (here / "odd.onnx").write_bytes(UNRUNNABLE)
    done = run("compare odd.onnx odd.onnx --report r.json")
    assert (done.returncode, done.stdout.startswith("odd.onnx against odd.onnx: ")) == (1, True)
    assert json.loads((here / "r.json").read_text())["other"] == "odd.onnx"
    assert "takes no rules" in run_here("compare in.onnx in.onnx --rules odd.onnx").stderr


def test_a_model_that_cannot_be_converted_is_no_usage_error(server):
    for where in ("", f" --server {server.http.base_url}"):
        done = run(f"optimize in.onnx out.onnx --precision int8{where}", NO_PROXY="*")
        assert (done.returncode, "Usage" in done.stderr, "would convert nothing" in done.stderr) == (1, False, True)


def test_the_help_lists_the_options_in_groups():
    text = run_here("optimize --help").stdout
    assert text.index("Runtime:") < text.index("--opset") < text.index("Precision:") < text.index("--max-error")


def test_onnxruntime_is_not_imported_where_nothing_is_run():
    done = run("optimize in.onnx out.onnx --validation off", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "onnx" in imported, "onnxruntime" in imported) == (0, True, False)


@pytest.mark.parametrize("opset", [11, 13, 16, 18])
def test_without_validation_an_older_opset_does_not_import_onnxruntime(opset):
    """It has versions of its own of some newer ops, which a fusion or a hint might look up."""
    mean = "ReduceMean({}, axes=[-1])" if opset < 18 else "ReduceMean({}, [-1])"
    code = f"c = x - {mean.format('x')}; c / Sqrt({mean.format('Pow(c, 2.0)')} + 1e-5) * rand(3) + rand(3)"
    onnx.save(model(code, opset), "norm.onnx")
    done = run("-X importtime -m graphlathe_service optimize norm.onnx out.onnx --validation off", [sys.executable])
    assert ("would fuse 1 LayerNormalization" in done.stderr) == (opset < 18)
    assert not re.search(r"\| +onnxruntime$", done.stderr, re.MULTILINE)
