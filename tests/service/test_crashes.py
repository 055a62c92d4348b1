"""A crash of onnxruntime takes neither the command, nor the library's caller, nor the server with it."""

import subprocess

import onnx

import graphlathe
from graphs import model, optimize, parse
from service.harness import GRAPHLATHE, PATIENCE

# onnxruntime 1.32 dies of a segmentation fault when its optimizer meets this.
FATAL = "Transpose(x, perm=[1, 0, 2]) @ rand(4, 5)"
CRASHES_WHEN_OPTIMIZED = model(FATAL, x="float16[4,4,4]")
CRASHES_WHEN_RUN = parse('(float[3,0] x) => (float[3,3] y) {y = Einsum <equation = "ij,kj->ik"> (x, x)}')  # SIGFPE


def test_the_library_survives_a_crash_of_the_original():
    validation = graphlathe.optimize(CRASHES_WHEN_RUN).report.validation
    assert validation.status == "unverified"
    assert "onnxruntime crashed with SIG" in validation.reason
    assert graphlathe.optimize(CRASHES_WHEN_OPTIMIZED).report.validation.status == "passed"


def test_a_rule_that_makes_the_runtime_crash_is_dropped(inject):
    @inject("MatMul")
    def transpose_twice(node, build):
        x, weight = node.inputs
        swap = {"perm": [1, 0, 2]}
        return (
            None
            if x.producer
            else build.op("Transpose", build.op("MatMul", build.op("Transpose", x, **swap), weight), **swap)
        )

    validation = optimize(model("x @ rand(4, 5)", x="float16[4,4,4]"), validation="auto")[1].validation
    assert validation.dropped_rules == ["transpose_twice"]
    assert "crashed" in validation.reason


def test_the_command_survives(tmp_path):
    onnx.save(CRASHES_WHEN_RUN, tmp_path / "in.onnx")
    line = [*GRAPHLATHE, "optimize", "in.onnx", "out.onnx"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0
    assert "onnxruntime crashed" in done.stderr


def test_the_server_survives(server):
    reply = server.optimize(CRASHES_WHEN_RUN.SerializeToString())
    assert reply.status_code == 200
    assert "onnxruntime crashed" in reply.json()["validation"]["reason"]
