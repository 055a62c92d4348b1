"""The command that adds an extra to this very installation. Graphlathe is not on PyPI, so it names the source."""

import json
import os
import shlex
import sys
import tomllib
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname


def how_to_install(extra: str) -> str:
    if (in_image := os.environ.get("GRAPHLATHE_IMAGE_EXTRAS")) is not None:
        extras = _joined(in_image.split(","), extra)
        return f"build the image with the extra {extra}: `docker build --build-arg EXTRAS={extras} -t graphlathe .`"
    installer, extras, (source, is_editable) = _installer(), _joined(_tool_extras(), extra), _source()
    is_url = source and "://" in source
    requirement = f"graphlathe[{extras}] @ {source}" if is_url else f"{source or '.'}[{extras}]"
    command = shlex.join([*installer, *["--editable"] * is_editable, requirement])
    return f"install the extra {extra}{'' if source else ' from a clone of Graphlathe'}: `{command}`"


def _joined(present: list[str], extra: str) -> str:
    """OpenCV 4 and 5 are one package, so either replaces the other."""
    rivals = {"opencv", "opencv4"} if extra.startswith("opencv") else set()
    return ",".join(sorted({*present} - rivals - {""} | {extra}))


def _receipt() -> Path:
    return Path(sys.prefix, "uv-receipt.toml")


def _installer() -> list[str]:
    if _receipt().exists():
        return ["uv", "tool", "install"]
    if _record("INSTALLER").strip() == "uv":  # its environments have no pip
        return ["uv", "pip", "install", "--python", sys.executable]
    return [sys.executable, "-m", "pip", "install"]


def _tool_extras() -> list[str]:
    """`uv tool install` removes the extras that it is not given again."""
    with suppress(OSError, ValueError, LookupError):
        return list(tomllib.loads(_receipt().read_text("utf-8"))["tool"]["requirements"][0]["extras"])
    return []


def _source() -> tuple[str | None, bool]:
    """The folder, wheel or URL that the installer has noted (PEP 610), if it is still there, and if it is editable."""
    origin = json.loads(_record("direct_url.json") or "{}")
    url, vcs = origin.get("url"), origin.get("vcs_info")
    if vcs:
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}", False
    if not (url and url.startswith("file:")):
        return url, False
    path = url2pathname(urlsplit(url).path)
    return (path, bool(origin.get("dir_info", {}).get("editable"))) if Path(path).exists() else (None, False)


def _record(name: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.distribution("graphlathe").read_text(name) or ""
    return ""
