"""A differential fuzzer for the rules: `python tests/fuzzer.py FIRST_SEED COUNT [PROCESSES]`.

Each graph is optimized with validation off and compared in onnxruntime at several sizes. Where only exact rules fired,
the bits must be equal. A failure is shrunk and printed as ONNX text.
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import onnx

from fuzzing.judge import fault_in
from fuzzing.mutations import patterns, random_model
from fuzzing.shrinking import shrunk
from graphlathe.pipeline import catalogue

_BATCH = 50


def fuzz(seeds):
    """The faults, and in how many graphs each rule fired. The graphs that were compared count as "graphs"."""
    faults, counts = [], Counter()
    for seed in seeds:
        if fault_in(proto := random_model(seed), counts):
            small = shrunk(proto)
            text = "\n".join(line[:400] for line in onnx.printer.to_text(small).splitlines()[2:])
            faults.append(f"seed {seed}: {fault_in(small)}\n{text}")
    return faults, counts


def in_own_process(function, argument):
    try:
        with ProcessPoolExecutor(1) as pool:
            return pool.submit(function, argument).result()
    except BrokenProcessPool:
        return None


def fuzz_past_crashes(seeds):
    """A seed that crashes is found by halving. It is no fault of ours if onnxruntime crashes on the original."""
    if result := in_own_process(fuzz, seeds):
        return result
    if len(seeds) == 1:
        return [f"seed {seeds[0]}: the process crashed"] * bool(in_own_process(random_model, seeds[0])), Counter()
    first, second = fuzz_past_crashes(seeds[: len(seeds) // 2]), fuzz_past_crashes(seeds[len(seeds) // 2 :])
    return first[0] + second[0], first[1] + second[1]


def main(first, count, processes=1):
    patterns()
    total, failures, seeds = Counter(), 0, range(first, first + count)
    with ProcessPoolExecutor(processes) as pool:
        for faults, counts in pool.map(fuzz_past_crashes, (seeds[k : k + _BATCH] for k in range(0, count, _BATCH))):
            total, failures = total + counts, failures + len(faults)
            print(*faults, sep="\n", end="\n" * bool(faults), flush=True)
    rules = sorted((total[rule.name], rule.name) for rule in catalogue() if rule.kind == "rule" and rule.default)
    print(
        f"{total['graphs']} graphs compared, {failures} faults. Of {len(rules)} default rules, the rarest: {rules[:5]}"
    )
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
