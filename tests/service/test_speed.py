"""Comparing, measuring and int8, over HTTP and the command line."""

import json
import subprocess

import numpy as np
import pytest

from graphs import model
from service.harness import ASYNC, GRAPHLATHE, on_both_back_ends, problem
from service.models import REDUCIBLE, npz

FIRST, SECOND = (model(code).SerializeToString() for code in ("Relu(Tanh(x))", "Abs(Tanh(x))"))


@on_both_back_ends
def test_models_that_disagree_are_an_answer(server):
    reply = server.http.post("/compare", files={"model": FIRST, "other": SECOND})
    assert (reply.status_code, reply.json()["validation"]["status"]) == (200, "failed")
    job = server.http.post("/compare", files={"model": FIRST, "other": FIRST}, headers=ASYNC).json()
    assert server.ended(job["id"])["report"]["validation"]["status"] == "passed"


def test_a_comparison_needs_two_models(server):
    assert "other" in problem(server.http.post("/compare", files={"model": FIRST}), 422, "invalid-model")


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_exit_code_says_whether_models_agree(server, tmp_path, is_remote):
    for name, content in (("a.onnx", FIRST), ("b.onnx", SECOND)):
        (tmp_path / name).write_bytes(content)
    command = [*GRAPHLATHE, "compare", *["--server", str(server.http.base_url)] * is_remote, "a.onnx"]
    same, other = (
        subprocess.run([*command, name], cwd=tmp_path, capture_output=True, text=True) for name in ("a.onnx", "b.onnx")
    )
    assert (same.returncode, other.returncode) == (0, 1), same.stderr
    assert "first difference: 'v1'" in other.stderr


def test_int8_is_timed_as_a_job(server):
    proto = model("Tanh(Sin(x @ rand(64, 64) * 3.0) @ (rand(64, 64) / 8))", x="float[N,64]")
    random = np.random.default_rng(0)
    files = [("samples", (f"day {n}.npz", npz(x=random.standard_normal((8, 64), "f")))) for n in range(3)]
    files += [("model", ("net.onnx", proto.SerializeToString()))]
    job = server.ended(server.submit(None, files=files, precision="int8", tune=True))
    report = job["report"]
    assert (report["source"], report["options"]) == ("net.onnx", {"precision": "int8", "tune": True})
    assert [run["origin"] for run in report["validation"]["runs"]] == ["day 0.npz", "day 1.npz", "day 2.npz"]
    assert (report["precision"]["converted"], report["speed"]["variants"][0]["chosen"]) == (1, True)


def test_the_command_measures(tmp_path):
    (tmp_path / "a.onnx").write_bytes(REDUCIBLE)
    command = [*GRAPHLATHE, "optimize", "a.onnx", "b.onnx", "--measure", "--report", "r.json"]
    assert "speed: " in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert json.loads((tmp_path / "r.json").read_text())["speed"]["after_ms"] > 0
