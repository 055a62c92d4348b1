"""Writes a target's `ops.json` from the list that its makers publish.

    python benchmarks/refresh_op_lists.py tensorrt 10.15
    python benchmarks/refresh_op_lists.py opencv 5.1.0 --copy onnx_importer2.cpp
    python benchmarks/refresh_op_lists.py cuda 1.32.0 --registry

MNN publishes its list through its converter, so that needs `mnnconvert` on the PATH, or a copy of what it prints.
"""

import argparse
import io
import json
import re
import subprocess
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import urlopen

from onnx import defs
from onnxruntime.capi import _pybind_state

TARGETS = Path(__file__).parents[1] / "core/graphlathe/targets"
Kernel = dict[str, Any]
Found = Iterator[tuple[str, Kernel]]
"""Ops, each with one of its kernels. An op may come several times."""

_DATA_INPUTS = {"Where": 1, "com.microsoft::EmbedLayerNormalization": 2}
"""The input whose type a list gives, where that is not the first. The targets look at the same one."""
_INTERNAL_DOMAINS = ("com.ms.internal", "com.microsoft.nchwc")
_TENSORRT_TYPES = {"FP32": "float", "FP16": "float16", "BF16": "bfloat16", "FP8": "float8e4m3fn", "FP4": "float4e2m1"}


def _key(domain: str, op: str) -> str:
    return op if domain in ("", "ai.onnx") else f"{domain}::{op}"


def _key_by_name(op: str) -> str:
    """For a runtime that ignores domains."""
    if defs.has(op) or not (domains := {s.domain for s in _pybind_state.get_all_operator_schema() if s.name == op}):
        return op
    return _key(next((domain for domain in ("", "ai.onnx.ml", "com.microsoft") if domain in domains), ""), op)


def _cells(line: str) -> list[str]:
    """Those of a row of a Markdown table, and empty ones for the columns that it leaves out."""
    return [*(cell.strip() for cell in line.split("|")[1:] if line.startswith("|")), *[""] * 4]


def _span(text: str) -> Kernel:
    """In onnxruntime, a kernel for "13+" serves only the op's version 13, and none that ONNX has added since."""
    numbers = re.findall(r"\d+", text)
    return {"first": int(numbers[0]), "last": int(numbers[-1])}


def _typed(span: Kernel, constraints: Mapping[str, Iterable[str]], names: Iterable[str]) -> Kernel:
    """`names` are what the op's versions call the type of its data."""
    given = next((constraints[name] for name in names if name in constraints), ())
    types = sorted(found[1] for text in given if (found := re.fullmatch(r"tensor\((\w+)\)", text.strip())))
    return span | {"types": types} if types else span


def tensorrt_table(text: str) -> Found:
    for op, is_supported, types, *_ in map(_cells, text.splitlines()):
        if is_supported.startswith("Y"):
            yield op, {"types": sorted(_TENSORRT_TYPES.get(name, name.lower()) for name in re.findall(r"\w+", types))}


def openvino_table(text: str) -> Found:
    """Each version in the table serves the later ones too."""
    for domain, op, versions, *_ in map(_cells, text.splitlines()):
        if re.fullmatch(r"\d[\d, ]*", versions):
            first = min(map(int, re.findall(r"\d+", versions)))
            yield _key(domain, op), {"first": first} if first > 1 else {}


def webgpu_table(text: str) -> Found:
    for op, opsets, *_ in map(_cells, text.splitlines()):
        for domain, spans in re.findall(r"([\w.]+)\(([\d,+-]+)\)", opsets):
            yield from ((_key(domain, op), _span(span)) for span in spans.split(","))


def kernel_table(provider: str, text: str) -> Found:
    """A row without a name is another kernel of the op above it."""
    section = text.partition(f"## Operators implemented by {provider}\n")[2].partition("\n## ")[0]
    domain, key, names = "", "", list[str]()
    for op, parameters, versions, types, *_ in map(_cells, section.splitlines()):
        if heading := re.search(r"Operator Domain:\*\* \*(.+)\*", op):
            domain = heading[1]
        elif re.search(r"\d", versions):
            if op:
                key = _key(domain, op)
                signatures = [re.findall(r"\*in\* [^:]+:\*\*(.+?)\*\*", each) for each in parameters.split(">or<")]
                names = [inputs[_DATA_INPUTS.get(key, 0)] for inputs in signatures if inputs]
            constraints = {name: given.split(",") for name, given in re.findall(r"\*\*(\w+)\*\* = ([^<]+)", types)}
            yield key, _typed(_span(versions), constraints, names)


def kernel_registry(provider: str) -> Found:
    """The installed onnxruntime's, from which its makers generate the table of kernels."""
    names = defaultdict(list)
    for schema in sorted(_pybind_state.get_all_operator_schema(), key=lambda schema: -schema.since_version):
        if schema.inputs:
            key = _key(schema.domain, schema.name)
            names[key].append(schema.inputs[_DATA_INPUTS.get(key, 0)].typeStr)
    for kernel in _pybind_state.get_all_opkernel_def():
        if kernel.provider == provider:
            key, (first, last) = _key(kernel.domain, kernel.op_name), kernel.version_range
            span = {"first": first, "last": first if last == 2**31 - 1 else last}
            yield key, _typed(span, kernel.type_constraints, names[key])


def _without_comments(code: str) -> str:
    return re.sub(r"//.*|/\*[\s\S]*?\*/", "", code)


def opencv_importer(text: str) -> Found:
    """A function for each domain fills a table of parsers, name by name or from a list."""
    for name, body in re.findall(r"::buildDispatchMap_(\w+)\(.*\)\s*\{([\s\S]*?)\n\}", _without_comments(text)):
        domain = name.lower().replace("onnx_ai", "ai_onnx").replace("_", ".")
        listed = "".join(re.findall(r"simpleLayers\s*\{([^}]*)\}", body))
        for op in (*re.findall(r'dispatch\["(\w+)"\]', body), *re.findall(r'"(\w+)"', listed)):
            yield _key(domain, op), {}


def tract_sources(text: str) -> Found:
    return ((_key_by_name(op), {}) for op in re.findall(r'reg\s*\.insert\(\s*"(\w+)"', _without_comments(text)))


def mnn_listing(text: str) -> Found:
    names = text.partition("support Ops\n")[2].partition("Total:")[0]
    return ((_key_by_name(op), {}) for op in names.split())


class Source(NamedTuple):
    repository: str
    path: str
    """A file, a folder of Rust files if it ends in a slash, or a command if it has spaces."""
    parse: Callable[[str], Found]
    tag: str = "{}"
    """How the repository names a version."""


_PROVIDERS = {"cuda": "CUDAExecutionProvider", "web": "CPUExecutionProvider"}
SOURCES = {
    "tensorrt": Source("onnx/onnx-tensorrt", "docs/operators.md", tensorrt_table, "release/{}-GA"),
    "webgpu": Source("microsoft/onnxruntime", "js/web/docs/webgpu-operators.md", webgpu_table, "v{}"),
    "openvino": Source("openvinotoolkit/openvino", "src/frontends/onnx/docs/supported_ops.md", openvino_table),
    "opencv": Source("opencv/opencv", "modules/dnn/src/onnx/onnx_importer2.cpp", opencv_importer),
    "opencv4": Source("opencv/opencv", "modules/dnn/src/onnx/onnx_importer.cpp", opencv_importer),
    "tract": Source("sonos/tract", "onnx/src/ops/", tract_sources, "v{}"),
    "mnn": Source("alibaba/MNN", "mnnconvert -f ONNX --OP", mnn_listing),
} | {
    name: Source("microsoft/onnxruntime", "docs/OperatorKernels.md", partial(kernel_table, provider), "v{}")
    for name, provider in _PROVIDERS.items()
}


def fetched(source: Source, ref: str) -> str:
    if " " in source.path:
        return subprocess.run(source.path.split(), capture_output=True, text=True, check=False).stdout
    if not source.path.endswith("/"):
        with urlopen(f"https://raw.githubusercontent.com/{source.repository}/{ref}/{source.path}") as reply:
            return str(reply.read().decode())
    with (
        urlopen(f"https://github.com/{source.repository}/archive/{ref}.tar.gz") as reply,
        tarfile.open(fileobj=io.BytesIO(reply.read())) as archive,
    ):
        wanted = (member for member in archive if re.fullmatch(rf"[^/]+/{source.path}.*\.rs", member.name))
        return "\n".join(file.read().decode() for file in map(archive.extractfile, wanted) if file)


def copied(path: Path) -> str:
    return "\n".join(file.read_text("utf-8") for file in (sorted(path.rglob("*.rs")) if path.is_dir() else [path]))


def gathered(found: Found) -> dict[str, list[Kernel]]:
    kernels = defaultdict(list)
    for key, kernel in found:
        if not key.startswith(_INTERNAL_DOMAINS):
            kernels[key].append(kernel)
    return {key: _joined(kernels[key]) for key in sorted(kernels)}


def _joined(kernels: Sequence[Kernel]) -> list[Kernel]:
    """One kernel for each run of versions that take the same types."""
    if "last" not in kernels[0]:
        return [kernels[0]]
    joined: list[Kernel] = []
    for version in sorted({n for kernel in kernels for n in range(kernel["first"], kernel["last"] + 1)}):
        serving = [kernel for kernel in kernels if kernel["first"] <= version <= kernel["last"]]
        types = sorted({name for kernel in serving for name in kernel.get("types", ())})
        if joined and (joined[-1]["last"], joined[-1].get("types", [])) == (version - 1, types):
            joined[-1]["last"] = version
        else:
            joined.append({"first": version, "last": version} | ({"types": types} if types else {}))
    return joined


def formatted(source: str, version: str, ops: Mapping[str, Sequence[Kernel]]) -> str:
    """With one op a line, so that a refresh shows what has changed."""
    lines = ",\n".join(f'"{key}":{json.dumps(kernels, separators=(",", ":"))}' for key, kernels in ops.items())
    return f'{{"source":{json.dumps(source)},\n"version":{json.dumps(version)},\n"ops":{{\n{lines}\n}}}}\n'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=SOURCES)
    parser.add_argument("version", help="the runtime's, as messages should name it")
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument("--ref", help="the tag or commit to fetch, if it is not named after the version")
    origin.add_argument("--copy", type=Path, help="a local copy of the file or folder")
    origin.add_argument("--registry", action="store_true", help="for cuda and web: ask the installed onnxruntime")
    given = parser.parse_args()
    source = SOURCES[given.target]
    if given.registry and given.target not in _PROVIDERS:
        parser.error("only cuda and web have a registry")
    if given.registry:
        place, found = f"the kernel registry of {_PROVIDERS[given.target]}", kernel_registry(_PROVIDERS[given.target])
    else:
        text = copied(given.copy) if given.copy else fetched(source, given.ref or source.tag.format(given.version))
        place, found = source.path, source.parse(text)
    if not (ops := gathered(found)):
        parser.exit(1, f"found no op in {place}\n")
    content = formatted(f"{source.repository}: {place}", given.version, ops)
    (TARGETS / given.target / "ops.json").write_text(content, "utf-8")
    print(f"{given.target} {given.version}: {len(ops)} ops")


if __name__ == "__main__":
    main()
