"""`check` and `target` on the command line and over HTTP."""

import json
import subprocess

from graphs import model
from service.harness import GRAPHLATHE

UNIQUE = model("Unique(x)").SerializeToString()


def test_the_command_fails_only_for_a_target_that_was_named(tmp_path):
    (tmp_path / "m.onnx").write_bytes(UNIQUE)

    def run(*words):
        return subprocess.run([*GRAPHLATHE, "check", "m.onnx", *words], cwd=tmp_path, capture_output=True, text=True)

    done = run("--target", "tensorrt", "--report", "r.json")
    assert (done.returncode, "Unique 'v0': TensorRT" in done.stdout, "--target tensorrt" in done.stdout) == (
        1,
        True,
        True,
    )
    assert json.loads((tmp_path / "r.json").read_text())["targets"][0]["obstacles"][0]["op"] == "Unique"
    done = run()
    assert (done.returncode, "onnxruntime" in done.stdout, "webgpu" in done.stdout) == (0, True, True)


def test_the_routes(server):
    answer = server.http.post("/check?target=onnxruntime&target=tensorrt", content=UNIQUE).json()
    assert [(each["target"], each["status"]) for each in answer["targets"]] == [
        ("onnxruntime", "passed"),
        ("tensorrt", "failed"),
    ]
    refused = server.http.post("/optimize?target=tensorrt", content=UNIQUE)
    assert (refused.status_code, refused.json()["report"]["runtime"]["obstacles"][0]["node"]) == (422, "v0")
    fitted = server.http.post("/optimize?target=cuda&reply=report", content=model("Relu(x)").SerializeToString())
    assert fitted.json()["runtime"]["status"] == "listed"
