"""The rule cases from which random graphs start, and a way to pick one that does not depend on the others.

Seeds below `FIRST_OPEN_SEED` draw only on the cases listed in `frozen_cases.txt`, so each keeps its graph when a case
is added. Higher seeds draw on all cases.
"""

import functools
import hashlib
import runpy
from pathlib import Path

FIRST_OPEN_SEED = 1_000_000
_LARGE_BYTES = 300_000


def fingerprint(case):
    inputs = [(name, kind if isinstance(kind, str) else None) for name, kind in case.inputs.items()]
    return hashlib.sha256(repr((case.code.split(), case.opset, inputs)).encode()).hexdigest()[:8]


@functools.cache
def all_cases():
    """Models by their fingerprints."""
    files = sorted(Path(__file__).parents[1].glob("rules/test_*.py"))
    models = {fingerprint(case): case.model() for f in files for case in runpy.run_path(str(f)).get("CASES", ())}
    return {key: m for key, m in models.items() if all(info.type.tensor_type.elem_type for info in m.graph.input)}


@functools.cache
def pool(*, is_frozen, is_large=False):
    frozen = set(Path(__file__).with_name("frozen_cases.txt").read_text().split())
    cases = {key: model for key, model in all_cases().items() if key in frozen or not is_frozen}
    return {key: model for key, model in cases.items() if (model.ByteSize() >= _LARGE_BYTES) == is_large}


def pick(models, rng):
    """By rendezvous hashing: a model that comes or goes changes only the draws that it wins."""
    ticket = rng.randbytes(8)
    return models[max(models, key=lambda key: hashlib.blake2s(ticket + key.encode()).digest())]
