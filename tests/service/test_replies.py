import base64
import hashlib
import io
import json
import zipfile

import onnx
import pytest

from service.harness import AS_MODEL, on_both_back_ends, problem
from service.models import REDUCIBLE, UNRUNNABLE, op_types, weights_of, with_weights

pytestmark = on_both_back_ends

AS_ZIP = {"Accept": "application/zip"}


def test_the_report_leads_to_the_file_and_the_job(server):
    report = server.optimize(REDUCIBLE).json()
    assert (report["before"]["ops"], report["after"]["ops"], report["validation"]["status"]) == (3, 1, "passed")
    assert set(report["seconds"]) == {"read", "optimize", "validate", "write"}
    [file] = report["files"]
    model = server.http.get(file["url"]).content
    assert op_types(model) == ["Relu"]
    assert (len(model), hashlib.sha256(model).hexdigest()) == (file["bytes"], file["sha256"])
    job = server.http.get(f"/jobs/{report['id']}").json()
    released = {"id": report["id"], "state": "succeeded", "progress": None, "report": report, "error": None}
    assert job.items() >= (released | {"inspection": None}).items()


def test_the_bare_model_comes_with_its_summary(server):
    reply = server.optimize(REDUCIBLE, headers=AS_MODEL)
    assert op_types(reply.content) == ["Relu"]
    assert [reply.headers[name] for name in ("x-validation", "x-ops-before", "x-ops-after")] == ["passed", "3", "1"]
    assert reply.headers["content-disposition"] == 'attachment; filename="model.onnx"'
    assert server.http.get(reply.links["describedby"]["url"]).json()["state"] == "succeeded"


def test_a_model_that_cannot_run_is_marked_unverified_or_refused(server):
    assert server.optimize(UNRUNNABLE, headers=AS_MODEL).headers["x-validation"] == "unverified"
    refused = server.optimize(UNRUNNABLE, validation="require")
    assert "Mystery" in problem(refused, 422, "validation-failed")
    assert refused.json()["report"]["before"]["ops"] == 1
    assert server.http.get(refused.json()["instance"]).json()["state"] == "failed"


def test_a_zip_holds_every_file_and_the_report(server, tmp_path):
    model, weights = with_weights(rows=2000)
    reply = server.optimize(model, headers=AS_ZIP, external_data="always")
    with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
        assert sorted(archive.namelist()) == ["model.onnx", "model.onnx.data", "report.json"]
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
        archive.extractall(tmp_path)
    assert weights_of(onnx.load(tmp_path / "model.onnx")) == weights
    assert json.loads((tmp_path / "report.json").read_text())["validation"]["status"] == "passed"


def test_a_zip_never_holds_two_files_of_one_name(server):
    assert "report.json" in problem(
        server.optimize(REDUCIBLE, headers=AS_ZIP, name="report.json"), 406, "not-acceptable"
    )


def test_inline_adds_the_contents_to_the_same_report(server):
    report = server.optimize(with_weights(rows=2000)[0], inline=True, external_data="always").json()
    assert len(report["files"]) == 2
    for file in report["files"]:
        assert base64.b64decode(file.pop("content"), validate=True) == server.http.get(file["url"]).content
    assert report == server.http.get(f"/jobs/{report['id']}").json()["report"]


def test_several_files_are_no_bare_model_but_can_be_fetched(server):
    reply = server.optimize(with_weights()[0], headers=AS_MODEL, external_data="always")
    assert "application/zip" in problem(reply, 406, "not-acceptable")
    assert len(server.http.get(reply.json()["instance"]).json()["report"]["files"]) == 2


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("", "application/json"),
        ("text/html, */*;q=0.8", "application/json"),
        ("*/*, Application/Zip", "application/zip"),
        ("application/json;q=0.2, application/zip; q=0.9", "application/zip"),
        ("application/json;q=0, application/*", "application/octet-stream"),
    ],
)
def test_accept_chooses_the_form(server, accept, chosen):
    assert server.optimize(REDUCIBLE, headers={"Accept": accept}, validation="off").headers["content-type"] == chosen


def test_an_impossible_accept_is_refused_before_a_job_starts(server):
    before = server.job_folders()
    assert "text/csv" in problem(server.optimize(REDUCIBLE, headers={"Accept": "text/csv"}), 406, "not-acceptable")
    assert server.job_folders() == before


def test_an_odd_name_stays_text_in_headers_and_urls(server):
    reply = server.optimize(REDUCIBLE, headers=AS_MODEL, name='模 "a";?#%.html')
    assert reply.headers["content-disposition"] == "attachment; filename*=utf-8''%E6%A8%A1%20%22a%22%3B%3F%23%25.html"
    [file] = server.http.get(reply.links["describedby"]["url"]).json()["report"]["files"]
    fetched = server.http.get(file["url"])
    assert (fetched.content, fetched.headers["content-type"]) == (reply.content, "application/octet-stream")


def test_ranges(server):
    url = server.optimize(REDUCIBLE).json()["files"][0]["url"]
    whole = server.http.get(url).content
    part = server.http.get(url, headers={"Range": "bytes=5-14"})
    assert (part.status_code, part.content) == (206, whole[5:15])
    assert server.http.get(url, headers={"Range": "bytes=-4"}).content == whole[-4:]
    for etag, expected in ((part.headers["etag"], whole[5:]), ('"another"', whole)):
        assert server.http.get(url, headers={"Range": "bytes=5-", "If-Range": etag}).content == expected
    beyond = server.http.get(url, headers={"Range": "bytes=99999-"})
    assert "99999" in problem(beyond, 416, "range-not-satisfiable")
    assert beyond.headers["content-range"] == f"bytes */{len(whole)}"
    assert "nonsense" in problem(server.http.get(url, headers={"Range": "bytes=nonsense"}), 400, "bad-request")


@pytest.mark.parametrize("name", ["other.onnx", "job.json", "%2E%2E", "..%2Fjob.json", "%00"])
def test_only_the_reported_files_are_served(server, name):
    job_id = server.optimize(REDUCIBLE, validation="off").json()["id"]
    assert problem(server.http.get(f"/jobs/{job_id}/files/{name}"), 404, "not-found")
