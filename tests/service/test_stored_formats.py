"""What users stored with a release opens whole. The files in `tests/stored` were written by commit e2d44b1."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime

import graphlathe
from service.harness import serve

STORED = Path(__file__).parents[1] / "stored"
FEED, WANTED = {"x": np.float32([[1, -1, 2]])}, [[1, 0, 6]]


def run(model):
    return onnxruntime.InferenceSession(model).run(None, FEED)[0].tolist()


def test_flat_graph_1():
    assert run(graphlathe.optimize(STORED / "flat_v1.json", level=0).to_proto().SerializeToString()) == WANTED


def test_split_manifest_1():
    runner = graphlathe.PartRunner(STORED / "split_v1")
    assert runner.run(0, FEED)["m"].tolist() == [[1, -2, 6]]
    assert runner.run(1)["y"].tolist() == WANTED


def test_job_folder_1(tmp_path):
    shutil.copytree(STORED / "job_v1", tmp_path / "data")
    [folder] = (tmp_path / "data/jobs").iterdir()
    with serve(tmp_path, result_ttl=10**10) as server:
        job = server.job(folder.name)
        assert (job["state"], job["report"]["after"]["ops"]) == ("succeeded", 2)
        assert run(server.http.get(job["report"]["files"][0]["url"]).content) == WANTED
