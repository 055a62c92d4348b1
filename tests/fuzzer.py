"""A differential fuzzer for the rules: `python tests/fuzzer.py FIRST_SEED COUNT [PROCESSES]`.

Each graph is optimized with random options and compared in onnxruntime at several sizes. Where only exact rules fired,
the bits must be equal. A refusal is a fault unless the model bears out its reason. A failure is shrunk and printed as
ONNX text.
"""

import ctypes
import gc
import multiprocessing
import signal
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import onnx

from fuzzing.case import case_of
from fuzzing.drawing import DRAWS
from fuzzing.editing import options_of
from fuzzing.judge import fault_in, fault_of
from fuzzing.mutations import random_model
from fuzzing.seeds import all_cases
from fuzzing.shrinking import shrunk
from graphlathe.pipeline import list_rules

_BATCH = 1000
"""Each batch pays for a new process, which imports the optimizer's late modules and starts onnxruntime's child."""
_SECONDS_TO_MAKE, _SECONDS_TO_JUDGE = 10, 300
_FORK = multiprocessing.get_context("fork")
_is_judging = None
"""Shared with the process that may die, to tell what it died of."""


def judge(seed):
    """The fault, if any, and counts of the rules that fired, the options that were drawn and the verdicts."""
    _is_judging.value, counts = False, Counter()
    signal.alarm(_SECONDS_TO_MAKE)  # which ends the process
    case = case_of(proto := random_model(seed))
    _is_judging.value = True
    signal.alarm(_SECONDS_TO_JUDGE)
    if not (case and (fault := fault_of(case, counts))):
        return [], counts
    small = shrunk(proto, fault)
    text = "\n".join(line[:400] for line in onnx.printer.to_text(small).splitlines()[2:])
    return [f"seed {seed}: {fault_in(small)} with {options_of(small)}\n{text}"], counts


def fuzz(seeds):
    """In a process that may die. It is no fault of ours if onnxruntime crashes or hangs on the original."""
    global _is_judging
    _is_judging = _FORK.RawValue(ctypes.c_bool)
    faults, total, rest = [], Counter(), list(seeds)[::-1]
    while rest:
        with ProcessPoolExecutor(1, _FORK, initializer=gc.freeze) as pool:
            try:
                while rest:
                    found, counts = pool.submit(judge, seed := rest.pop()).result()
                    faults += found
                    total.update(counts)
            except BrokenProcessPool:
                faults += [f"seed {seed}: the process crashed or hung"] * _is_judging.value
    return faults, total


def main(first, count, processes=1):
    all_cases()  # once, for all processes
    total, failures, seeds = Counter(), 0, range(first, first + count)
    with ProcessPoolExecutor(processes, _FORK) as pool:
        for faults, counts in pool.map(fuzz, (seeds[k : k + _BATCH] for k in range(0, count, _BATCH))):
            total, failures = total + counts, failures + len(faults)
            print(*faults, sep="\n", end="\n" * bool(faults), flush=True)
    portable = [rule for rule in list_rules() if rule.kind == "rule" and rule.default and rule.family != "onnxruntime"]
    rules = sorted((total[rule.name], rule.name) for rule in portable)
    fired = sum(count > 0 for count, _ in rules)
    print(f"{total['graphs']} graphs compared, {failures} faults. {fired} of {len(rules)} default rules fired.")
    print("The rarest:", ", ".join(f"{name} in {count}" for count, name in rules[:5]))
    options = sorted((total[f"option {name}"], name) for name in DRAWS)
    print(f"{total['refusals']} refusals were explained, and {total['budgets']} results were held to budgets.")
    print("The rarest options:", ", ".join(f"{name} in {count}" for count, name in options[:5]))
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
