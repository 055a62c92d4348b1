"""The kernels of onnxruntime's CPU provider.

Importing onnxruntime takes longer than optimizing a small model, so the registry of the pinned version is kept beside
this file. Any other version is asked. `make kernels` runs this module, which prints the file.
"""

import json
from collections import defaultdict
from functools import cache
from pathlib import Path

from graphlathe import runtime

Kernel = tuple[int, int, dict[str, str]]
"""The first and the last version of the op that it serves, and for each type variable the names of its types."""
Registry = dict[str, list[Kernel]]


@cache
def registry() -> Registry:
    """By `domain::op`."""
    kept = json.loads(Path(__file__).with_name("registry.json").read_bytes())
    return kept["kernels"] if kept["version"] == runtime.version() else installed_registry()


def installed_registry() -> Registry:
    from onnxruntime.capi import _pybind_state

    kernels = defaultdict(list)
    for kernel in _pybind_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            first, last = kernel.version_range
            types = {
                variable: " ".join(sorted(name[len("tensor(") : -1] for name in names if name.startswith("tensor(")))
                for variable, names in sorted(kernel.type_constraints.items())
            }
            # A range without an end covers only its first version.
            kernels[f"{kernel.domain}::{kernel.op_name}"].append((first, first if last == 2**31 - 1 else last, types))
    return {key: sorted(kernels[key], key=str) for key in sorted(kernels)}


if __name__ == "__main__":
    lines = (f'"{key}":{json.dumps(each, separators=(",", ":"))}' for key, each in installed_registry().items())
    print(f'{{"version":"{runtime.version()}","kernels":{{', ",\n".join(lines), "}}", sep="\n")
