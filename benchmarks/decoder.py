"""Score `--precision int4` beside onnxruntime's quantizer, on a decoder from make_decoder.py.

    python benchmarks/decoder.py FOLDER [--budget 0.05 ...] [--no-samples] [--model FILE ...] [--no-peer] [--rounds 7]

KL       mean KL(original || candidate) of the next token, in nats, +- its standard error over runs of 32 tokens
top-1    how often both find the same token the likeliest
prefill  CPU time for 128 tokens on an empty cache
decode   CPU time for one token with 128 in the cache

Each row of held-out ids is fed in two halves, so the second reads the model's own cache. Times are on one thread,
and medians over rounds in which the models take turns. The peer has blocks of 32, zero points and int8 activations:
on the MatMuls, which is its default, and on the embedding table too. --model scores a file that is already made.
"""

import argparse
import logging
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

PROMPT, STEPS = 128, 8
Feed = dict[str, np.ndarray]


class Decoder:
    """A model with the inputs input_ids, past_key_values.* and perhaps attention_mask and position_ids."""

    def __init__(self, path: Path) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = {value.name: value for value in self.session.get_inputs()}
        self.empty = {
            name: np.zeros((1, value.shape[1], 0, value.shape[3]), np.float16 if "16" in value.type else np.float32)
            for name, value in self.inputs.items()
            if name.startswith("past_key_values")
        }
        self.outputs = ["logits", *(name.replace("past_key_values", "present") for name in self.empty)]

    def run(self, ids: np.ndarray, cache: Feed) -> tuple[np.ndarray, Feed]:
        total = next(iter(cache.values())).shape[2] + len(ids)
        text = {"input_ids": ids, "attention_mask": np.ones(total), "position_ids": np.arange(total - len(ids), total)}
        feed = {name: value[None].astype(np.int64) for name, value in text.items() if name in self.inputs}
        logits, *present = self.session.run(self.outputs, feed | cache)
        return logits[0], dict(zip(cache, present, strict=True))

    def log_probabilities(self, ids: np.ndarray) -> np.ndarray:
        last_only = len(self.run(ids[:2], self.empty)[0]) == 1
        parts, cache = [], self.empty
        for part in np.array_split(ids, len(ids) if last_only else 2):
            logits, cache = self.run(part, cache)
            parts.append(logits)
        shifted = np.concatenate(parts, dtype=np.float32)
        shifted -= shifted.max(-1, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))

    def milliseconds(self, ids: np.ndarray) -> tuple[float, float]:
        """One prefill, and the median of some decoding steps after it."""

        def timed(ids: np.ndarray, cache: Feed) -> tuple[float, Feed]:
            start = time.process_time()
            cache = self.run(ids, cache)[1]
            return 1000 * (time.process_time() - start), cache

        prefill, cache = timed(ids[:PROMPT], self.empty)
        return prefill, float(np.median([timed(ids[PROMPT : PROMPT + 1], cache)[0] for _ in range(STEPS)]))


def agreement(expected: list[np.ndarray], found: list[np.ndarray]) -> dict[str, float]:
    pairs = list(zip(expected, found, strict=True))
    kl = np.concatenate([(np.exp(p) * (p - q)).sum(-1) for p, q in pairs])
    same = np.concatenate([p.argmax(-1) == q.argmax(-1) for p, q in pairs])
    runs = [run.mean() for run in np.array_split(kl, len(kl) // 32)]
    return {
        "kl": float(kl.mean()),
        "kl_error": float(np.std(runs, ddof=1) / len(runs) ** 0.5),
        "top1": float(same.mean()),
    }


def peer(source: Path, target: Path, op_types: tuple[str, ...]) -> Path:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.WARNING)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(target), 4
    ort.InferenceSession(source, options)  # folds the Transpose of a tied table, which the quantizer would skip
    model = onnx.version_converter.convert_version(onnx.load(target), 21)  # the quantizer would only change the number
    quantizer = MatMulNBitsQuantizer(model, block_size=32, accuracy_level=4, op_types_to_quantize=op_types)
    quantizer.process()
    onnx.save(quantizer.model.model, target)
    return target


def megabytes(path: Path) -> float:
    """With the weights in NAME.onnx.data or NAME.onnx_data, if there are any."""
    files = (path.with_name(path.name + ending) for ending in ("", ".data", "_data"))
    return sum(file.stat().st_size for file in files if file.exists()) / 1e6


def ours(case: Path, target: Path, budget: str, samples: list[Path]) -> Path:
    command = ["graphlathe", "optimize", case / "model.onnx", target, "--precision", "int4", "--target", "onnxruntime"]
    before = os.times()
    subprocess.run(
        [*command, "--metric", f"logits:kl:{budget}", *(f"--samples={file}" for file in samples)], check=True
    )
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{target.stem} took {after.elapsed - before.elapsed:.0f} s, and {used:.0f} s of CPU time")
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("--budget", action="append")
    parser.add_argument("--model", type=Path, action="append", default=[])
    parser.add_argument("--no-samples", action="store_true")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    rows, original = np.load(args.case / "held_out.npy"), args.case / "model.onnx"
    samples = [] if args.no_samples else sorted(args.case.glob("samples/*.npz"))
    budgets = args.budget or ([] if args.model else ["0.05"])
    kinds = {} if args.no_peer else {"peer": ("MatMul",), "peer_with_table": ("MatMul", "Gather")}
    with tempfile.TemporaryDirectory() as folder:
        paths = [original, *args.model]
        paths += [ours(args.case, Path(folder, f"int4_{budget}.onnx"), budget, samples) for budget in budgets]
        paths += [peer(original, Path(folder, f"{name}.onnx"), ops) for name, ops in kinds.items()]
        decoders = [Decoder(path) for path in paths]
        times = np.median([[each.milliseconds(rows[0]) for each in decoders] for _ in range(args.rounds)], axis=0)
        expected = [decoders[0].log_probabilities(row) for row in rows]
        print("| model | MB | KL | top-1 | prefill ms | decode ms |\n|---|---|---|---|---|---|")
        for path, decoder, (prefill, decode) in zip(paths, decoders, times, strict=True):
            found = expected if decoder is decoders[0] else [decoder.log_probabilities(row) for row in rows]
            line = "| {} | {:.1f} | {kl:.4f} +- {kl_error:.4f} | {top1:.1%} | {:.0f} | {:.1f} |"
            print(line.format(path.stem, megabytes(path), prefill, decode, **agreement(expected, found)), flush=True)


if __name__ == "__main__":
    main()
