"""What the service assumes of HTTP, S3 and its host processes, and the files in deploy/ that no test can start."""

import json
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
import yaml

from graphlathe.targets import target_named
from graphlathe.targets.backend import python_host
from graphlathe_service.settings import Settings
from service.cluster import s3_environment
from service.harness import ASYNC, eventually, has_ended, problem
from service.models import REDUCIBLE, STUCK_RUNTIME, endless

ROOT = Path(__file__).parents[2]


def test_head_ignores_range(server):
    for url in (server.optimize(REDUCIBLE).json()["files"][0]["url"], "/assets/theme.css"):
        head = server.http.head(url, headers={"Range": "bytes=0-4"})
        assert (head.status_code, int(head.headers["content-length"])) == (200, len(server.http.get(url).content))


def test_if_match(server):
    report = server.optimize(REDUCIBLE).json()
    url, etag, job = report["files"][0]["url"], f'"{report["files"][0]["sha256"]}"', f"/jobs/{report['id']}"
    for tags, status in ((etag, 200), (f'"other", {etag}', 200), ("*", 200), ('"other"', 412), (f"W/{etag}", 412)):
        assert server.http.get(url, headers={"If-Match": tags}).status_code == status
    stale = {"If-Match": '"other"'}
    assert etag in problem(server.http.get(url, headers=stale | {"If-None-Match": etag}), 412, "precondition-failed")
    assert [server.http.request(verb, job, headers=stale).status_code for verb in ("GET", "DELETE")] == [412, 412]
    assert [server.http.delete(job, headers=each).status_code for each in ({"If-Match": "*"}, stale)] == [204, 404]


def test_each_reply_says_what_a_cache_may_do(server):
    done, accepted = server.optimize(REDUCIBLE), server.optimize(REDUCIBLE, headers=ASYNC)
    problems = [server.http.get("/nothing", headers={"Accept": form}) for form in ("*/*", "text/html")]
    negotiated = [done, server.http.get(accepted.headers["location"]), *problems]
    assert {reply.headers["vary"] for reply in negotiated} == {"Accept"}
    assert {reply.headers["cache-control"] for reply in (accepted, *negotiated)} == {"no-store"}
    for url in (done.json()["files"][0]["url"], "/assets/swagger.css", "/docs/assets/swagger-ui.css"):
        whole = server.http.get(url)
        again = server.http.get(url, headers={"If-None-Match": whole.headers["etag"]})
        assert (again.status_code, {r.headers["cache-control"] for r in (whole, again)}) == (304, {"private, no-cache"})


def test_mistakes_in_rules_and_samples_are_the_clients(server):
    rules = (ROOT / "examples/quick_gelu.rules").read_text().replace(": 18]", f": {10**12}]")
    for part, content in (("rules", rules), ("samples", b"\x93NUMPY\1\0\1\0{")):
        assert part in problem(server.optimize(files={"model": REDUCIBLE, part: content}), 422, "invalid-option")


class SlowToJoin(BaseHTTPRequestHandler):
    """S3's multipart upload, which ends as soon as it is asked to, but answers later."""

    protocol_version = "HTTP/1.1"  # for Expect: 100-continue

    def answer(self, status, body=""):
        self.send_response(status)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answer(200)

    do_DELETE = do_PUT

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "uploadId" not in self.path:
            return self.answer(200, "<Result><UploadId>1</UploadId></Result>")
        self.server.joins += 1
        if self.server.joins > 1:
            return self.answer(404, "<Error><Code>NoSuchUpload</Code></Error>")
        time.sleep(0.5)
        return self.answer(200, "<Result></Result>")


def test_s3_may_take_longer_to_join_an_upload_than_s3fs_would_wait(tmp_path, monkeypatch):
    from graphlathe_service.jobs.cluster.storage import Storage

    monkeypatch.setattr("s3fs.S3FileSystem.read_timeout", 0.25)
    monkeypatch.setattr("graphlathe_service.jobs.cluster.storage._SECONDS_TO_JOIN_PARTS", 20)
    (tmp_path / "large").write_bytes(bytes(17 << 20))
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowToJoin) as s3:
        s3.joins = 0
        for name, value in s3_environment(s3.server_port).items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=s3.serve_forever, args=(0.05,), daemon=True).start()
        try:
            Storage(Settings(storage_url="s3://models/prefix")).upload(tmp_path / "large", "key")
        finally:
            s3.shutdown()
    assert s3.joins == 1


@pytest.mark.skipif(not psutil.LINUX, reason="elsewhere a Python host needs the interpreter's lock to end")
@pytest.mark.parametrize("target", ["stuck", pytest.param("web", marks=pytest.mark.runtime)])
def test_a_busy_host_ends_when_its_parent_is_killed(target, tmp_path):
    command = target_named("web").host() if target == "web" else python_host("stuck", STUCK_RUNTIME)
    (tmp_path / "model").write_bytes(endless())
    (tmp_path / "x").write_bytes(bytes(4))
    pipe = subprocess.PIPE
    with psutil.Popen(["sh", "-c", '"$@"; :', "sh", *command], stdin=pipe, stdout=pipe, bufsize=0) as parent:

        def ask(verb, **arguments):
            request = {"verb": verb, "closed": [], "folder": str(tmp_path), **arguments}
            parent.stdin.write(json.dumps(request).encode() + b"\n")

        ask("version")
        if b"result" not in parent.stdout.readline():
            pytest.skip(f"{target} is not installed")
        [host] = parent.children()
        try:
            ask("load", key=0, path=str(tmp_path / "model"), inputs=["x"], outputs=["y"], threads=1)
            ask("run", key=0, feed={"x": {"file": str(tmp_path / "x"), "type": "float32", "dims": [1]}})
            assert parent.stdout.readline() if target == "web" else eventually((tmp_path / "stuck").exists)
            parent.kill()
            assert eventually(lambda: has_ended(host))
        finally:
            if not has_ended(host):
                host.kill()


def gibibytes(quantity):
    return int(quantity.removesuffix("Gi")) << 30


def test_the_pods_volumes_hold_what_the_limits_let_in():
    [config] = yaml.safe_load((ROOT / "deploy/kubernetes/kustomization.yaml").read_text())["configMapGenerator"]
    variables = dict(literal.split("=", 1) for literal in config["literals"])
    assert "FORWARDED_ALLOW_IPS" in variables
    own = {name.removeprefix("GRAPHLATHE_").lower(): value for name, value in variables.items() if "GRAPHLATHE" in name}
    upload, unpacked = (settings := Settings(**own)).max_upload_size, settings.max_unpacked_size
    for name, needed in (("api", 4 * upload), ("worker", upload + 5 * unpacked)):
        pod = next(yaml.safe_load_all((ROOT / f"deploy/kubernetes/{name}.yaml").read_text()))["spec"]["template"][
            "spec"
        ]
        volumes = {volume["name"]: gibibytes(volume["emptyDir"]["sizeLimit"]) for volume in pod["volumes"]}
        assert volumes["data"] >= needed
        assert gibibytes(pod["containers"][0]["resources"]["limits"]["ephemeral-storage"]) > sum(volumes.values())


def test_the_image_has_an_init_process_and_the_arguments_that_compose_gives():
    dockerfile, compose = (ROOT / "Dockerfile").read_text(), yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())
    assert re.search(r'apt-get install .* tini .*ENTRYPOINT \["tini"', dockerfile, re.DOTALL)
    assert set(re.findall(r"^ARG (\w+)", dockerfile, re.M)) == set(compose["services"]["worker"]["build"]["args"])
