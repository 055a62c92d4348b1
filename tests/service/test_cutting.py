import io
import json
import zipfile
from pathlib import Path

import pytest

from service.harness import AS_MODEL, on_both_back_ends, problem

pytestmark = on_both_back_ends

MODEL = (Path(__file__).parents[2] / "examples/classifier.onnxtxt").read_bytes()


def test_split_as_a_zip(server):
    reply = server.http.post(
        "/split?parts=active,features&parts=scores", content=MODEL, headers={"Accept": "application/zip"}
    )
    with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
        assert sorted(archive.namelist()) == ["manifest.json", "part_0.onnx", "part_1.onnx", "report.json"]
        assert [entry["name"] for entry in json.loads(archive.read("manifest.json"))["parts"][0]["outputs"]] == [
            "active",
            "features",
        ]
    assert reply.headers["x-validation"] == "passed"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_options_part_is_read_as_people_save_it(server, encoding):
    options = '{"parts":\r\n [["active"], ["scores"]]}\r\n'.encode(encoding)
    assert len(server.http.post("/split?level=1", files={"model": MODEL, "options": options}).json()["parts"]) == 2


def test_split_needs_parts_and_suggests_names(server):
    assert "at least one group" in problem(server.http.post("/split", content=MODEL), 422, "invalid-option")
    assert "did you mean 'active'" in problem(
        server.http.post("/split?parts=activ", content=MODEL), 422, "invalid-option"
    )


def test_a_flat_cut_goes_out_and_comes_back_in(server):
    flat = server.optimize(MODEL, headers=AS_MODEL, format="flat", inputs=["", "active"], outputs="scores")
    assert flat.json()["input_mask"] == [False, True]
    assert server.optimize(flat.content).json()["validation"]["status"] == "passed"


def test_inspect(server):
    found = server.http.post("/inspect?search=channels", content=MODEL).json()
    assert (found["ops"], [value["name"] for value in found["values"]]) == (14, ["channels_last", "channels_first"])
    problem(server.http.post("/inspect", content=b""), 422, "invalid-model")
