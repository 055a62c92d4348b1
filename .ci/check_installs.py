"""Install Graphlathe outside the checkout in each documented way, and send each the README's curl command.

The Dockerfile needs no Docker engine here: its build stage is replayed in a temporary folder, and its start command
and health check run on the result.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from huggingface_hub import hf_hub_download

CHECKOUT = Path(__file__).resolve().parents[1]
DOCKERFILE = (CHECKOUT / "Dockerfile").read_text()
UV = Path(sys.executable).with_name("uv")
CURL = (
    "curl -X POST -T in.onnx -H 'Accept: application/octet-stream' --fail-with-body -o out.onnx localhost:8000/optimize"
)


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def exec_form(instruction: str) -> list[str]:
    [arguments] = re.findall(rf"^{instruction} .*?(\[.*\])$", DOCKERFILE, re.MULTILINE)
    return list(json.loads(arguments))


def install_as_dockerfile(venv: Path) -> list[str]:
    workdir = venv.with_name("src")
    workdir.mkdir()
    build_stage = DOCKERFILE.split("\nFROM ")[0]
    for instruction, arguments in re.findall(r"^(COPY|RUN) (.*)$", build_stage, re.MULTILINE):
        if instruction == "RUN":
            subprocess.run(arguments.replace("/opt/graphlathe", str(venv)), shell=True, check=True, cwd=workdir)
            continue
        *sources, target = arguments.split()
        for source in sources:
            if (CHECKOUT / source).is_dir():
                shutil.copytree(CHECKOUT / source, workdir / target, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(CHECKOUT / source, workdir / target)
    shutil.rmtree(workdir)  # the image keeps the environment alone
    return [*exec_form("ENTRYPOINT"), *exec_form("CMD"), "--host", "127.0.0.1"]


def install_from_wheel(venv: Path) -> list[str]:
    run(sys.executable, "-m", "build", "--quiet", "--installer", "uv", "--outdir", venv.parent, CHECKOUT)
    [wheel] = venv.parent.glob("*.whl")
    return uv_install(venv, str(wheel))


def install_from_git(venv: Path) -> list[str]:
    return uv_install(venv, f"git+{CHECKOUT.as_uri()}")


def uv_install(venv: Path, requirement: str) -> list[str]:
    """The Dockerfile has already tried pip, which is much slower."""
    run(UV, "venv", "--quiet", "--python", sys.executable, venv)
    run(UV, "pip", "install", "--quiet", "--python", venv, "-c", CHECKOUT / "requirements.txt", requirement)
    return ["graphlathe", "serve"]


@contextmanager
def serving(command: list[str], venv: Path) -> Iterator[None]:
    socket.create_server(("127.0.0.1", 8000)).close()  # raises if somebody else would get our requests
    environment = os.environ | {"PATH": str(venv / "bin"), "GRAPHLATHE_DATA_DIR": str(venv.with_name("data"))}
    with subprocess.Popen(command, cwd=venv.parent, env=environment) as server:
        try:
            deadline = time.monotonic() + 120
            while subprocess.run(exec_form("HEALTHCHECK"), env=environment, capture_output=True).returncode:
                assert server.poll() is None and time.monotonic() < deadline, "the server did not become healthy"
                time.sleep(0.3)
            yield
        finally:
            server.terminate()
    assert server.returncode == 0, f"the server exited with {server.returncode}"


def check_reply(folder: Path) -> str:
    subprocess.run(f"{CURL} -sS --dump-header headers", shell=True, check=True, cwd=folder)
    headers = dict(re.findall(r"^x-([\w-]+): (\S+)", (folder / "headers").read_text().lower(), re.MULTILINE))
    before, after = ((folder / name).stat().st_size for name in ("in.onnx", "out.onnx"))
    summary = f"{headers}, {before:,} -> {after:,} bytes"
    assert headers["validation"] == "passed", summary
    assert int(headers["ops-after"]) < int(headers["ops-before"]) and after < before, summary
    onnx.checker.check_model(folder / "out.onnx")
    return summary


def main() -> None:
    assert CURL in (CHECKOUT / "README.md").read_text(), "the README's curl command has changed"
    # Python then compiles the modules that the server imports, once, and pip does not compile all the others.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PIP_COMPILE"] = "false"
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    for install in (install_as_dockerfile, install_from_wheel, install_from_git):
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / "in.onnx").symlink_to(model)
            with serving(install(folder / "venv"), folder / "venv"):
                print(f"{install.__name__}: {check_reply(folder)}", flush=True)


if __name__ == "__main__":
    main()
