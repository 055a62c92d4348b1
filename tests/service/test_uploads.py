import json
import socket
from pathlib import Path

import numpy as np
import onnx
import pytest

from service.harness import AS_MODEL, eventually, on_both_back_ends, problem
from service.models import REDUCIBLE, REDUCIBLE_TEXT, npz, op_types, weights_of, with_weights

pytestmark = on_both_back_ends

MODEL = ("model", ("in.onnx", REDUCIBLE))


def options(text):
    return ("options", (None, text))


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "application/json", "text/plain"])
def test_a_raw_body_is_the_model_whatever_its_label(server, content_type):
    assert op_types(server.optimize(REDUCIBLE, headers=AS_MODEL | {"Content-Type": content_type}).content) == ["Relu"]


def test_text_sent_in_chunks(server):
    chunks = (line.encode() for line in REDUCIBLE_TEXT.splitlines(keepends=True))
    assert op_types(server.optimize(chunks, headers=AS_MODEL).content) == ["Relu"]


def test_the_options_part_wins_over_the_query(server):
    report = server.optimize(files=[options('{"level": 0}'), MODEL], level=2, name="q.onnx").json()
    assert (report["after"]["ops"], report["files"][0]["name"]) == (3, "q.onnx")


def test_lists_repeat_their_parameter(server):
    runs = server.optimize(REDUCIBLE, test_shapes=["x:7,3", "x:9,3"], level=-2).json()["validation"]["runs"]
    assert [run["shapes"]["x"] for run in runs][:2] == [[7, 3], [9, 3]]


def test_empty_parts_and_parameters_count_as_absent(server):
    blanks = [("data", (None, "")), ("samples", ("", b"")), options(""), ("model", (None, ""))]
    assert server.optimize(files=[*blanks, MODEL], rtol="", skip="").json()["after"]["ops"] == 1


def test_samples_are_used_in_order(server):
    samples = [("samples", ("same.npz", npz(x=np.ones((rows, 3), np.float32)))) for rows in range(1, 13)]
    runs = server.optimize(files=[MODEL, *samples]).json()["validation"]["runs"]
    assert [run["shapes"]["x"][0] for run in runs][:12] == list(range(1, 13))


@pytest.mark.parametrize("location", ["in.onnx", "model", "sub/wé ights.bin", "./w.bin"])
def test_external_data_is_found_under_its_name(server, location):
    model, weights = with_weights(rows=2000, location=location)
    reply = server.optimize(files=[("data", (location, weights)), ("model", ("in.onnx", model))], headers=AS_MODEL)
    assert reply.headers["x-validation"] == "passed"
    assert weights_of(onnx.load_from_string(reply.content)) == weights


def test_missing_external_data_is_named_without_the_servers_paths(server):
    detail = problem(server.optimize(with_weights(location="w.bin")[0]), 422, "invalid-model")
    assert "w.bin" in detail
    assert str(server.data_dir) not in detail


def test_a_model_cannot_read_outside_its_folder(server):
    outside = server.data_dir / "outside.bin"
    outside.write_bytes(with_weights()[1])
    for location in (str(outside), "../../../../outside.bin"):
        assert "outside.bin" in problem(server.optimize(with_weights(location=location)[0]), 422, "invalid-model")


def test_a_data_part_cannot_be_written_outside_its_folder(server):
    outside = server.data_dir / "escaped.bin"
    for name in (str(outside), "../../../../escaped.bin", "a/../../../../../escaped.bin", "..\\escaped.bin"):
        assert "escaped.bin" in problem(server.optimize(files=[MODEL, ("data", (name, b"1"))]), 422, "invalid-model")
    assert not outside.exists()


@pytest.mark.parametrize(
    ("parts", "status", "kind", "cause"),
    [
        ([options("{}")], 422, "invalid-model", "'model' is missing"),
        ([MODEL, MODEL], 400, "bad-request", "twice"),
        ([("file", ("in.onnx", REDUCIBLE))], 422, "invalid-option", "unknown part 'file'"),
        ([MODEL, options("{level")], 422, "invalid-option", "not JSON"),
        ([MODEL, options("[" * 5000)], 422, "invalid-option", "not JSON"),
        ([MODEL, options("[]")], 422, "invalid-option", "JSON object"),
        ([MODEL, options(json.dumps({"levle": 1}))], 422, "invalid-option", "did you mean 'level'"),
        ([MODEL, options(" " * 2**21)], 413, "too-large", "'options'"),
        ([MODEL, ("data", (None, b"1"))], 422, "invalid-model", "needs a file name"),
        ([MODEL, ("data", ("a" * 300, b"1"))], 422, "invalid-model", "longer than"),
        ([MODEL, ("data", ("a", b"1")), ("data", ("a", b"2"))], 422, "invalid-model", "collides"),
        ([MODEL, ("data", ("a", b"1")), ("data", ("a/b/c", b"2"))], 422, "invalid-model", "collides"),
    ],
)
def test_a_bad_form_is_refused_and_leaves_nothing(server, parts, status, kind, cause):
    before = server.job_folders()
    assert cause in problem(server.optimize(files=parts), status, kind)
    assert server.job_folders() == before


@pytest.mark.parametrize(
    ("parameters", "body", "cause"),
    [
        ("", b"anything", "lacks its boundary"),
        ("; boundary=b", b"--b\r\nno header\r\n\r\n", "malformed"),
        ("; boundary=b", b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\n' + REDUCIBLE, "ends before"),
    ],
)
def test_broken_multipart(server, parameters, body, cause):
    reply = server.optimize(body, headers={"Content-Type": "multipart/form-data" + parameters})
    assert cause in problem(reply, 400, "bad-request")


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"levle": 1}, "did you mean 'level'"),
        ({"inlin": 1}, "did you mean 'inline'"),
        ({"level": 7}, "option level"),
        ({"level": [1, 2]}, "one value"),
        ({"inline": "maybe"}, "option inline"),
        ({"name": "../x"}, "option name"),
        ({"skip": "merge_transpose"}, "merge_transposes"),
    ],
)
def test_a_bad_option_is_named(server, query, cause):
    assert cause in problem(server.optimize(REDUCIBLE, **query), 422, "invalid-option")


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"", "empty"), (b"version https://git-lfs.github.com/spec/v1\n", "LFS"), (REDUCIBLE[:40], "truncated")],
)
def test_a_bad_model_is_422(server, body, cause):
    assert cause in problem(server.optimize(body), 422, "invalid-model")


def test_a_client_that_leaves_in_mid_upload_leaves_nothing(server):
    before = server.job_folders()
    with socket.create_connection((server.http.base_url.host, server.http.base_url.port)) as client:
        client.sendall(b"POST /optimize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\nsome")
        [folder] = eventually(lambda: server.job_folders() - before)
    assert eventually(lambda: not folder.exists())


def test_a_users_rules_and_explain_work_over_http(server):
    examples = Path(__file__).parents[2] / "examples"
    files = {"model": (examples / "gate.onnxtxt").read_bytes(), "rules": (examples / "quick_gelu.rules").read_bytes()}
    report = server.optimize(files=files, explain="quick_gelu").json()
    assert report["after"]["op_types"] == {"QuickGelu": 1}
    assert report["explanations"][0]["rule"] == "quick_gelu"
    reply = server.optimize(files=files | {"rules": ("mine.txt", b"\n\nnonsense(")})
    assert "mine.txt, line 3" in problem(reply, 422, "invalid-option")
