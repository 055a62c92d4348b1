import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import graphlathe
from graphlathe.options import Options
from graphlathe_service.problems import KINDS
from graphlathe_service.settings import Settings, variable
from service.harness import AS_MODEL, on_both_back_ends, problem, serve
from service.models import REDUCIBLE

ROOT = Path(__file__).parents[2]


@on_both_back_ends
def test_version_and_passes_come_from_the_library(server):
    versions = server.http.get("/version").json()
    assert (versions["graphlathe"], versions["onnx"]) == (graphlathe.__version__, onnx.__version__)
    assert "merge_transposes" in {entry["name"] for entry in server.http.get("/passes").json()}


def test_a_server_that_lost_its_folder_is_alive_but_not_ready(tmp_path):
    with serve(tmp_path) as server:
        assert server.http.get("/readyz").json() == {"status": "ok"}
        shutil.rmtree(server.data_dir)
        assert "GRAPHLATHE_DATA_DIR" in problem(server.http.get("/readyz"), 503, "unavailable")
        assert server.http.get("/healthz").json() == {"status": "ok"}


def test_wrong_paths_and_methods_are_problems_too(server):
    assert "/optimise" in problem(server.http.post("/optimise"), 404, "not-found")
    assert "GET" in problem(reply := server.http.get("/optimize"), 405, "method-not-allowed")
    assert reply.headers["allow"] == "POST"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory map")
def test_the_http_process_never_loads_the_heavy_libraries(server):
    def heavy(process):
        return {
            name for mapped in process.memory_maps() for name in re.findall(r"/(onnx|onnxruntime|numpy)/", mapped.path)
        }

    assert server.optimize(REDUCIBLE).status_code == server.http.get("/passes").status_code == 200
    assert heavy(server.process) == set()
    assert set().union(*map(heavy, server.process.children())) == {"onnx", "onnxruntime", "numpy"}


def test_the_embedded_service_needs_no_package_of_the_cluster():
    code = "import sys, graphlathe_service.cli, graphlathe_service.web.server; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "graphlathe_service.jobs.backends" in modules
    assert {"rq", "redis", "fsspec", "s3fs"}.isdisjoint(modules)


def test_the_stored_openapi_document_is_current(server):
    stored = json.loads((ROOT / "openapi/openapi.json").read_text())
    assert server.http.get("/openapi.json").json() == stored, "run `make openapi`"


def test_the_openapi_document_describes_every_option_and_refers_to_nothing_missing(server):
    reply = server.http.get("/openapi.json")
    parameters = reply.json()["paths"]["/optimize"]["post"]["parameters"]
    described = [each["name"] for each in parameters if each["description"]]
    assert sorted(described) == sorted([*Options.model_fields, "reply", "inline", "graphs", "Prefer"])
    schemas = {f"#/components/schemas/{name}" for name in reply.json()["components"]["schemas"]}
    assert set(re.findall(r'"\$ref":"([^"]+)"', reply.text)) == schemas


def test_the_docs_name_every_problem_and_setting():
    manual = (ROOT / "docs/http-api.md").read_text() + (ROOT / "docs/deployment.md").read_text()
    assert [name for name in (*KINDS, *map(variable, Settings.model_fields)) if f"`{name}`" not in manual] == []


@pytest.mark.download
def test_a_real_model_comes_back_verified_and_smaller(server, download):
    with download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx").open("rb") as model:
        reply = server.optimize(model, headers=AS_MODEL)
    assert reply.headers["x-validation"] == "passed"
    assert int(reply.headers["x-ops-after"]) < int(reply.headers["x-ops-before"])
    onnx.checker.check_model(reply.content)
