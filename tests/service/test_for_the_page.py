"""What the page needs of the service, without a browser."""

import io
import time
import zipfile
from datetime import datetime
from typing import get_args

import onnx
import pytest

from graphlathe.targets import TargetName
from graphlathe_service.jobs.job import OPTIONS
from graphlathe_service.web.page.choices import RUNTIMES, TASKS
from service.harness import on_both_back_ends, problem, serve
from service.models import REDUCIBLE, with_weights


def test_the_page_offers_every_runtime_and_task():
    assert (set(RUNTIMES), set(TASKS)) == (set(get_args(TargetName)), set(OPTIONS))


@pytest.mark.parametrize(
    ("source", "options", "name"),
    [
        ("net.v2.onnx", {}, "net.v2.optimized.onnx"),
        ("../models/net.onnx.gz", {"format": "text"}, "net.optimized.onnxtxt"),
        ("net.onnx", {"name": "mine.onnx"}, "mine.onnx"),
        (None, {}, "model.optimized.onnx"),
    ],
)
def test_the_download_is_named_after_the_source_and_the_file_keeps_its_name(server, source, options, name):
    upload = {"files": {"model": (source, REDUCIBLE)}} if source else {"model": REDUCIBLE}
    report = server.optimize(**upload, **options).json()
    job, [file] = server.job(report["id"]), report["files"]
    reply = server.http.get(job["download"]["url"])
    assert (job["download"]["name"], reply.headers["content-disposition"]) == (name, f'attachment; filename="{name}"')
    assert (file["name"], reply.content) == (options.get("name", "model.onnx"), server.http.get(file["url"]).content)
    assert datetime.fromisoformat(job["expires"]).timestamp() == pytest.approx(time.time() + 3600, abs=600)


@on_both_back_ends
def test_several_files_are_one_zip_and_graphs_have_no_weights_and_outlive_the_cache(server):
    content, _ = with_weights(rows=2000)
    for cache_use, stem in (("miss", "a"), ("hit", "b")):
        reply = server.optimize(files={"model": (f"{stem}.onnx", content)}, external_data="always")
        job = server.job(reply.json()["id"])
        assert (reply.headers["x-cache"], list(job["graphs"])) == (cache_use, ["before", "after"])
        for outline in (server.http.get(url).content for url in job["graphs"].values()):
            assert len(outline) < 1000
            assert onnx.load_from_string(outline).graph.initializer[0].dims == [2000, 256]
        whole = server.http.get(job["download"]["url"])
        assert f"{stem}.optimized.zip" in whole.headers["content-disposition"]
        assert zipfile.ZipFile(io.BytesIO(whole.content)).namelist() == ["model.onnx", "model.onnx.data", "report.json"]


def test_graphs_are_marked_unless_the_request_declines_them(server):
    report = server.optimize(REDUCIBLE).json()
    nodes = onnx.load_from_string(server.http.get(server.job(report["id"])["graphs"]["before"]).content).graph.node
    assert [[entry.value for entry in node.metadata_props] for node in nodes] == [
        *[["removed", "merge_transposes"]] * 2,
        [],
    ]
    assert report["changes"] is None
    assert server.job(server.optimize(REDUCIBLE, graphs=False).json()["id"])["graphs"] == {}


def test_a_comparison_has_no_download_and_names_its_own_models_when_cached(server):
    for other in ("b.onnx", "c.onnx"):
        report = server.http.post("/compare", files={"model": ("a", REDUCIBLE), "other": (other, REDUCIBLE)}).json()
        assert report["other"] == other
    assert report["cached"]
    problem(server.http.get(f"/jobs/{report['id']}/download"), 404, "not-found")


def test_the_cookie_alone_only_reads_and_signing_out_drops_it(tmp_path):
    with serve(tmp_path, token="open-sesame") as locked:
        cookie = locked.http.post("/session", headers={"Authorization": "Bearer open-sesame"}).headers["set-cookie"]
        assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, "open-sesame" in cookie) == (True, True, False)
        assert locked.http.get("/version").status_code == 200
        problem(locked.optimize(REDUCIBLE), 401, "unauthorized")
        problem(locked.http.delete("/session"), 401, "unauthorized")
        assert locked.http.delete("/session", headers={"X-Graphlathe-Page": "1"}).status_code == 204
        problem(locked.http.get("/version"), 401, "unauthorized")
        problem(locked.http.post("/session"), 401, "unauthorized")
