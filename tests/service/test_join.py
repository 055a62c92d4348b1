"""`join`, and another image size, on the command line and over HTTP."""

import os
import subprocess

import onnx
import pytest

from graphs import assert_equivalent, model, session
from service.harness import GRAPHLATHE

FIRST, SECOND = model("Neg(x)"), model("Neg(x) @ np.ones((3, 400), 'f')")
WHOLE = model("x @ np.ones((3, 400), 'f')")


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_command(tmp_path, server, is_remote):
    onnx.save(FIRST, tmp_path / "a.onnx")
    second = onnx.load_from_string(SECOND.SerializeToString())
    onnx.save(second, tmp_path / "b.onnx", save_as_external_data=True, location="weights")

    def run(target):
        words = ["join", "a.onnx", "b.onnx", target, "--connect", "v0=x"]
        words += ["--server", str(server.http.base_url)] * is_remote
        env = os.environ | {"NO_PROXY": "*"}
        return subprocess.run([*GRAPHLATHE, *words], cwd=tmp_path, env=env, capture_output=True, text=True)

    done = run("out.onnx")
    assert (done.returncode, "3 -> 1 ops" in done.stdout, "passed" in done.stdout) == (0, True, True), done.stderr
    assert_equivalent(WHOLE, onnx.load(tmp_path / "out.onnx"))
    if not is_remote:
        done = run("weights")
        assert (done.returncode, "would overwrite an input of this job" in done.stderr) == (2, True)


def test_the_route(server):
    files = {"model": ("a.onnx", FIRST.SerializeToString()), "other": ("b.onnx", SECOND.SerializeToString())}
    assert_equivalent(
        WHOLE, onnx.load_from_string(server.http.post("/join?connect=v0=x&reply=model", files=files).content)
    )
    files["other"] = ("c.onnx", files["other"][1])
    report = server.http.post("/join?connect=v0=x&reply=report", files=files).json()
    assert (report["source"], report["other"], report["validation"]["status"]) == ("a.onnx", "c.onnx", "passed")
    refused = server.http.post("/join?connect=v0=x", content=FIRST.SerializeToString())
    assert (refused.status_code, "a join takes two models" in refused.json()["detail"]) == (422, True)


def test_another_image_size(server):
    proto = model("Reshape(Conv(x, rand(2, 2, 3, 3)), [1, 2, 9])", x="float[1,2,5,5]")
    reply = server.http.post("/optimize?input_shapes=x:2,2,6,7&reply=model", content=proto.SerializeToString())
    assert session(onnx.load_from_string(reply.content)).get_outputs()[0].shape == [2, 2, 20]
