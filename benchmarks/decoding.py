"""Time a prompt, and one token on a short and on a long cache, for versions of one decoder.

    python benchmarks/decoding.py A.onnx B.onnx ...

Times are milliseconds of CPU time on one thread: the median over rounds in which the models take turns.
"""

import sys
import time

import numpy as np
from judge import session

ROUNDS = 7
STEPS = {"prompt of 128": (128, 0), "token after 128": (1, 128), "token after 2,048": (1, 2048)}


def milliseconds(runner, new, past):
    places = np.arange(past, past + new)[None]
    text = {"input_ids": places, "position_ids": places, "attention_mask": np.ones((1, past + new), np.int64)}
    feed = {
        each.name: text[each.name] if each.name in text else np.ones((1, each.shape[1], past, each.shape[3]), "f")
        for each in runner.get_inputs()
    }
    start = time.process_time()
    runner.run(None, feed)
    return 1000 * (time.process_time() - start)


def main(*paths):
    runners = [session(path, "ORT_ENABLE_ALL") for path in paths]
    for name, step in STEPS.items():
        rounds = [[milliseconds(runner, *step) for runner in runners] for _ in range(1 + ROUNDS)]
        print(name, dict(zip(paths, np.median(rounds[1:], axis=0).round(1).tolist(), strict=True)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
