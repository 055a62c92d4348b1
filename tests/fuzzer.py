"""A differential fuzzer for the rules: `python tests/fuzzer.py FIRST_SEED COUNT [PROCESSES]`.

Each graph is optimized with validation off and compared in onnxruntime at several sizes. Where only exact rules fired,
the bits must be equal. A failure is shrunk and printed as ONNX text.
"""

import signal
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

import onnx

from fuzzing.editing import copied, options_of
from fuzzing.judge import fault_in, reference_for
from fuzzing.mutations import random_model
from fuzzing.reference import results_of
from fuzzing.seeds import all_cases
from fuzzing.shrinking import shrunk
from graphlathe.pipeline import list_rules

_BATCH = 250
_SECONDS_TO_MAKE, _SECONDS_TO_JUDGE = 10, 300


def judge(seed, proto):
    """The fault, if any, and the rules that fired. A graph that was compared also counts as "graphs"."""
    if not fault_in(proto, counts := Counter()):
        return [], counts
    small = shrunk(proto)
    text = "\n".join(line[:400] for line in onnx.printer.to_text(small).splitlines()[2:])
    return [f"seed {seed}: {fault_in(small)} with {options_of(small)}\n{text}"], counts


def runnable_model(seed):
    """onnxruntime aborts on some originals, and that must happen here and not in the judge."""
    proto = random_model(seed)
    with suppress(Exception):
        results_of(copied(proto), with_extremes=True)
        if (reference := reference_for(proto)) is not proto:
            results_of(reference, with_extremes=True)
    return proto


def within(seconds, function, *arguments):
    signal.alarm(seconds)  # which ends the process
    return function(*arguments)


def fuzz(seeds):
    """In a process that may die. It is no fault of ours if onnxruntime crashes or hangs on the original."""
    faults, total, rest = [], Counter(), iter(seeds)
    with ProcessPoolExecutor(1) as pool:
        for seed in rest:
            proto = None
            try:
                proto = pool.submit(within, _SECONDS_TO_MAKE, runnable_model, seed).result()
                found, counts = pool.submit(within, _SECONDS_TO_JUDGE, judge, seed, proto).result()
            except BrokenProcessPool:
                found, counts = fuzz(rest)
                found += [f"seed {seed}: the process crashed or hung"] if proto else []
            faults += found
            total += counts
    return faults, total


def main(first, count, processes=1):
    all_cases()  # once, for all processes
    total, failures, seeds = Counter(), 0, range(first, first + count)
    with ProcessPoolExecutor(processes) as pool:
        for faults, counts in pool.map(fuzz, (seeds[k : k + _BATCH] for k in range(0, count, _BATCH))):
            total, failures = total + counts, failures + len(faults)
            print(*faults, sep="\n", end="\n" * bool(faults), flush=True)
    portable = [rule for rule in list_rules() if rule.kind == "rule" and rule.default and rule.family != "onnxruntime"]
    rules = sorted((total[rule.name], rule.name) for rule in portable)
    fired = sum(count > 0 for count, _ in rules)
    print(f"{total['graphs']} graphs compared, {failures} faults. {fired} of {len(rules)} default rules fired.")
    print("The rarest:", ", ".join(f"{name} in {count}" for count, name in rules[:5]))
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
