"""Whether optimized models are right, how large and how fast. It shares no code with any optimizer."""

import json
import statistics
import sys
import time
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort

TOLERANCE = 1e-3
FEWEST_ROUNDS, FEWEST_SECONDS = 5, 4


def count_ops(model):
    """Leaves out Constant nodes, includes bodies, and counts a function call as the nodes inside it."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def count(nodes):
        total = Counter()
        for node in nodes:
            if function := functions.get((node.domain, node.op_type, node.overload)):
                total += count(function.node)
            elif node.op_type != "Constant":
                total[node.op_type] += 1
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    total += count(attribute.g.node)
        return total

    return count(model.graph.node)


def interface(model):
    defaults = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else set()
    values = [value for value in model.graph.input if value.name not in defaults], model.graph.output
    return [[(value.name, value.type.tensor_type.elem_type) for value in side] for side in values]


def notes(model):
    graph = model.graph
    props = {(prop.key, prop.value) for prop in model.metadata_props}
    docs = {(value.name, value.doc_string) for value in (*graph.input, *graph.output)}
    fields = {(name, getattr(model, name)) for name in ("domain", "model_version", "doc_string")}
    return {note for note in props | docs | fields | {("graph", graph.doc_string)} if note[1]}


def session(path, level="ORT_DISABLE_ALL"):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run(path, feeds):
    runner = session(path)
    return [runner.run(None, feed) for feed in feeds]


def run_in_openvino(path, feeds):
    sys.modules["openvino_telemetry"] = None  # or importing it reports to Intel
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    names = [output.name for output in onnx.load(path, load_external_data=False).graph.output]
    return [[results[name].copy() for name in names] for results in map(model, feeds)]


def speedups(source, targets, feed, level):
    """How many times faster than the source each target runs on one thread: the median over alternating runs."""
    runners, rounds = [session(path, level) for path in (source, *targets)], []
    deadline = time.monotonic() + FEWEST_SECONDS
    while len(rounds) <= FEWEST_ROUNDS or time.monotonic() < deadline:
        rounds.append([])
        for runner in runners:
            start = time.perf_counter()
            runner.run(None, feed)
            rounds[-1].append(time.perf_counter() - start)
    return [statistics.median(seconds[0] / seconds[k] for seconds in rounds[1:]) for k in range(1, len(runners))]


def differs(want, got, tolerance):
    """Floats may differ by `tolerance` times (the element's size + the tensor's typical size)."""
    if isinstance(want, dict):
        return want.keys() != got.keys() or differs(list(want.values()), [got[k] for k in want], tolerance)
    if isinstance(want, list):
        return len(want) != len(got) or any(differs(a, b, tolerance) for a, b in zip(want, got, strict=True))
    want, got = np.asarray(want), np.asarray(got)
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        return True
    if want.dtype.kind != "f":
        return not np.array_equal(want, got)
    tolerance = max(tolerance, 4 * float(np.finfo(want.dtype).eps))
    sizes = np.abs(want[np.isfinite(want) & (want != 0)].astype(np.float64))
    typical = np.median(sizes) if sizes.size else 1.0
    return not np.allclose(got, want, rtol=tolerance, atol=tolerance * typical, equal_nan=True)


def in_short(error):
    return " ".join(str(error).split())[-240:]


class Original:
    def __init__(self, case):
        self.path, expect_file = case / "model.onnx", case / "expect.json"
        expect = json.loads(expect_file.read_text()) if expect_file.exists() else {}
        self.min_ops = Counter(expect.get("min_ops", {}))
        self.tolerance = expect.get("tolerance", TOLERANCE)
        model = onnx.load(self.path)
        try:
            onnx.checker.check_model(self.path)
            self.passes_checker = True
        except onnx.checker.ValidationError:  # onnxruntime's own tools put its ops into the standard domain
            self.passes_checker = False
        self.ops, self.interface, self.notes = count_ops(model).total(), interface(model), notes(model)
        self.feeds = [dict(np.load(file)) for file in sorted(case.glob("inputs_*.npz"))]
        self.wanted = run(self.path, self.feeds)

    def verdict(self, target):
        model = onnx.load(target)
        facts = {"ops_before": self.ops, "ops": count_ops(model).total(), "bytes": target.stat().st_size}
        try:
            if self.passes_checker:
                onnx.checker.check_model(target)
            gotten = run(target, self.feeds)
        except Exception as error:
            return facts | {"verdict": "invalid", "why": in_short(error)}
        faults = {
            "inputs or outputs changed": self.interface != interface(model),
            "ops lost that must stay": not self.min_ops <= count_ops(model),
            "metadata lost": not self.notes <= notes(model),
            "results differ": differs(self.wanted, gotten, self.tolerance),
        }
        why = ", ".join(fault for fault, is_there in faults.items() if is_there)
        return facts | {"verdict": "wrong" if why else "ok", "why": why}

    def second_opinion(self, target):
        try:
            wanted = run_in_openvino(self.path, self.feeds)
        except Exception as error:
            return {"openvino": "cannot run the original", "openvino_why": in_short(error)}
        try:
            gotten = run_in_openvino(target, self.feeds)
        except Exception as error:
            return {"openvino": "differs", "openvino_why": in_short(error)}
        return {"openvino": "differs" if differs(wanted, gotten, self.tolerance) else "agrees"}


def verdicts(case, targets, timed):
    """For each tool's file. Those in `timed` are also run against the clock, if they are right."""
    original = Original(case)
    rows = {tool: original.verdict(target) for tool, target in targets.items()}
    if "graphlathe" in rows:
        rows["graphlathe"] |= original.second_opinion(targets["graphlathe"])
    timed = [tool for tool in timed if rows[tool]["verdict"] == "ok"]
    for key, level in {"speedup_plain": "ORT_DISABLE_ALL", "speedup_tuned": "ORT_ENABLE_ALL"}.items() if timed else ():
        found = speedups(original.path, [targets[tool] for tool in timed], original.feeds[0], level)
        for tool, speedup in zip(timed, found, strict=True):
            rows[tool][key] = speedup
    return rows
