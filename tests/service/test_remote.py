"""The command line with --server."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import numpy as np
import onnx
import pytest

from graphs import assert_equivalent, model
from service.harness import GRAPHLATHE

CODE = "Tanh(Identity(x) @ rand(3, 400))"


@pytest.fixture
def run(tmp_path):
    onnx.save(model(CODE), tmp_path / "in.onnx", save_as_external_data=True, location="weights")

    def run(arguments, url):
        command = [*GRAPHLATHE, *arguments.split(), "--server", str(url)]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"NO_PROXY": "*"}, capture_output=True, text=True, check=False
        )

    return run


def test_external_data_and_samples_go_up_and_the_result_comes_down(run, server, tmp_path):
    np.savez(tmp_path / "s.npz", x=np.ones((7, 3)))
    done = run("optimize in.onnx out.onnx --samples s.npz --external-data always --report r.html", server.http.base_url)
    assert (done.returncode, "3 -> 2 ops" in done.stdout) == (0, True), done.stderr
    assert_equivalent(model(CODE), onnx.load(tmp_path / "out.onnx"))
    assert "x [7, 3]" in (tmp_path / "r.html").read_text()
    assert run("split in.onnx parts --parts v2 --parts v3", server.http.base_url).returncode == 0
    assert len(json.loads((tmp_path / "parts/manifest.json").read_text())["parts"]) == 2


def test_refusals_keep_their_exit_codes(run, server, tmp_path):
    done = run("optimize in.onnx out.onnx --skip nothing", server.http.base_url)
    assert (done.returncode, "'nothing'" in done.stderr) == (2, True)
    (tmp_path / "weights").unlink()
    done = run("optimize in.onnx out.onnx", server.http.base_url)
    assert (done.returncode, "which is missing" in done.stderr, (tmp_path / "out.onnx").exists()) == (1, True, False)


def test_a_busy_server_is_asked_again_when_it_says(run, server):
    class BusyOnce(BaseHTTPRequestHandler):
        is_busy = True

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            if BusyOnce.is_busy:
                BusyOnce.is_busy, reply = False, httpx.Response(429, json={"detail": "full"})
            else:
                reply = server.http.request(self.command, self.path, content=body, headers=self.headers.items())
            self.send_response(reply.status_code)
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), BusyOnce) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        done = run("optimize in.onnx out.onnx", f"127.0.0.1:{proxy.server_port}")
        proxy.shutdown()
    assert (done.returncode, "full; trying again in 1 s" in done.stderr) == (0, True), done.stderr
