import json
import sys
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from service.harness import eventually, problem, serve

MODEL = (Path(__file__).parents[2] / "examples/classifier.onnx").read_bytes()
TOKEN = {"Authorization": "Bearer sesame"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    trusting = ["env", "FORWARDED_ALLOW_IPS=127.0.0.2/31"]
    with serve(folder, launcher=trusting, token="sesame", tract_python="no-such-python") as server:
        yield server, folder / "server.log"


def test_the_token_guards_all_but_probes_and_docs(guarded):
    server, _ = guarded
    for headers in (
        {},
        {"Authorization": "Bearer sesam"},
        {"Authorization": "Basic sesame"},
        {"Authorization": b"Bearer \xff"},
    ):
        refused = server.optimize(MODEL, headers=headers)
        assert "GRAPHLATHE_TOKEN" in problem(refused, 401, "unauthorized")
        error = ', error="invalid_token"' if "Bearer" in str(headers) else ""
        assert refused.headers["www-authenticate"] == f'Bearer realm="graphlathe"{error}'
    assert [server.http.get(path).status_code for path in ("/metrics", "/jobs/x", "/healthz", "/docs")] == [
        401,
        401,
        200,
        200,
    ]
    assert server.http.get("/openapi.json").json()["security"] == [{"token": []}]
    assert server.optimize(MODEL, headers=TOKEN).status_code == 200


def test_logs_are_json_with_the_request_id_and_no_secret(guarded):
    server, log = guarded
    reply = server.optimize(MODEL, headers=TOKEN | {"X-Request-Id": "build-17"})
    server.http.get(f"/jobs/{reply.json()['id']}", headers=TOKEN)
    assert reply.headers["x-request-id"] == "build-17"
    assert server.http.get("/healthz", headers={"X-Request-Id": 'a" b'}).headers["x-request-id"].isalnum()
    eventually(lambda: "/jobs/{id}" in log.read_text())
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [
        (line["route"], line["status"]) for line in lines if line.get("request_id") == "build-17" and "route" in line
    ] == [("/optimize", 200)]
    assert "sesame" not in log.read_text()
    assert reply.json()["id"] not in log.read_text()


def test_metrics_count_requests_and_jobs(guarded):
    server, _ = guarded

    def sample(name, **labels):
        families = text_string_to_metric_families(server.http.get("/metrics", headers=TOKEN).text)
        return sum(s.value for family in families for s in family.samples if (s.name, s.labels) == (name, labels))

    server.optimize(b"no model", headers=TOKEN)
    eventually(lambda: sample("graphlathe_jobs_total", command="optimize", outcome="invalid-model") == 1)
    assert sample("graphlathe_http_requests_total", method="POST", route="/optimize", status="422") == 1
    assert sample("graphlathe_process_resident_memory_bytes") > 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a second loopback address")
@pytest.mark.parametrize(("proxy", "is_trusted"), [("127.0.0.2", True), ("127.0.0.1", False)])
def test_only_a_trusted_proxy_says_that_the_client_has_tls(guarded, proxy, is_trusted):
    transport, headers = httpx.HTTPTransport(local_address=proxy), TOKEN | {"X-Forwarded-Proto": "https"}
    with httpx.Client(base_url=guarded[0].http.base_url, transport=transport, headers=headers, trust_env=False) as http:
        assert ("Secure" in http.post("/session").headers["set-cookie"]) == is_trusted
        assert http.get("/version/").headers["location"].startswith("https:") == is_trusted


def test_a_result_whose_runtime_was_missing_is_not_served_from_the_cache(guarded):
    replies = [guarded[0].optimize(MODEL, headers=TOKEN, target="tract") for _ in range(2)]
    assert [reply.headers["x-cache"] for reply in replies] == ["miss", "miss"]
    assert "[tract]" in replies[1].json()["runtime"]["note"]
