"""A differential fuzzer for the rules: `python tests/fuzzer.py FIRST_SEED COUNT`.

Each graph starts as one of the rules' own test cases, and is then chained to another, bent into a near miss, retyped or
put in a body. It is optimized with validation off and compared in onnxruntime at several sizes. Where only exact rules
fired, the bits must be equal. A failure is shrunk and printed as ONNX text.
"""

import functools
import random
import runpy
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from graphlathe.pipeline import catalogue
from graphs import SIZES, feed_for, fired, optimize, session
from rule_cases import EXACT

SWAPS = [
    "Add Sub Mul Div Min Max",
    "Relu Neg Abs Tanh Exp Sigmoid Erf Identity",
    "ReduceSum ReduceMean ReduceMax",
    "And Or",
]
SWAPS = {op: group.split() for group in SWAPS for op in group.split()}
NEEDS_ELEMENTS = {"Attention", "Einsum", "TopK", "RotaryEmbedding"}
"""onnxruntime refuses or crashes on an empty input to these."""


@functools.cache
def patterns():
    files = sorted(Path(__file__).parent.glob("rules/test_*.py"))
    cases = [case for file in files for case in runpy.run_path(str(file)).get("CASES", ())]
    models = [case.model() for case in cases]
    return [m for m in models if m.ByteSize() < 300_000 and all(i.type.tensor_type.elem_type for i in m.graph.input)]


def copied(proto):
    return onnx.load_from_string(proto.SerializeToString())


def names(graph):
    return [name for node in graph.node for name in node.output if name]


def chain(proto, rng):
    def kind(info):
        return info.type.tensor_type.elem_type, len(info.type.tensor_type.shape.dim)

    output = proto.graph.output[0]
    others = [
        m
        for m in patterns()
        if m.opset_import == proto.opset_import and m.graph.input and kind(m.graph.input[0]) == kind(output)
    ]
    other = onnx.compose.add_prefix_graph(rng.choice(others).graph, f"p{len(proto.graph.node)}_")
    proto.graph.node.extend([helper.make_node("Identity", [output.name], [other.input[0].name]), *other.node])
    proto.graph.initializer.extend(other.initializer)
    proto.graph.input.extend(other.input[1:])
    output.CopyFrom(other.output[0])


def change_constant(proto, rng):
    tensor = rng.choice(proto.graph.initializer)
    array = numpy_helper.to_array(tensor).copy()
    choices = [0, 1, -1, 2, 3, -2, 0.5, -0.0, 6] if array.dtype.kind == "f" else [0, 1, -1, 2, 3, -2]
    if rng.random() < 0.25:
        array = array[None] if rng.random() < 0.5 else array.reshape(-1)[:1].reshape(array.shape[:0])
    else:
        array.reshape(-1)[slice(None) if rng.random() < 0.3 else rng.randrange(array.size)] = rng.choice(choices)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_attribute(proto, rng):
    attribute = rng.choice([a for node in proto.graph.node for a in node.attribute if a.name != "seed"])
    if attribute.name == "perm":
        attribute.ints[:] = rng.sample(list(attribute.ints), len(attribute.ints))
    elif attribute.ints:
        attribute.ints[rng.randrange(len(attribute.ints))] = rng.randint(
            0 if attribute.name in ("pads", "axes") else 1, 2
        )
    elif attribute.type == onnx.AttributeProto.INT:
        attribute.i = rng.choice(
            [1, 6, 7, 9, 10, 11] if attribute.name == "to" else [-1, 0, 1, 2] if attribute.name == "axis" else [0, 1]
        )


def change_op(proto, rng):
    node = rng.choice([node for node in proto.graph.node if node.op_type in SWAPS])
    node.op_type = rng.choice(SWAPS[node.op_type])


def rewire(proto, rng):
    index = rng.randrange(len(proto.graph.node))
    node = proto.graph.node[index]
    earlier = [i.name for i in proto.graph.input] + [
        name for n in proto.graph.node[:index] for name in n.output if name
    ]
    if rng.random() < 0.5:
        node.input[:] = node.input[::-1]
    else:
        node.input[rng.randrange(len(node.input))] = rng.choice(earlier)


def share(proto, rng):
    proto.graph.output.add(name=rng.choice(sorted(set(names(proto.graph)) - {o.name for o in proto.graph.output})))


def change_dim(proto, rng):
    dim = rng.choice(rng.choice(proto.graph.input).type.tensor_type.shape.dim)
    setattr(
        dim,
        *rng.choice([("dim_param", "N"), ("dim_param", "M"), ("dim_param", "Z"), ("dim_value", 1), ("dim_value", 3)]),
    )


def change_dtype(proto, rng):
    dtype = rng.choice([TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.INT32, TensorProto.INT64])
    for info in proto.graph.input:
        if info.type.tensor_type.elem_type == TensorProto.FLOAT:
            info.type.tensor_type.elem_type = dtype
    for tensor in proto.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(dtype))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_opset(proto, rng):
    proto.opset_import[0].version = rng.choice([8, 9, 11, 12, 13, 14, 17, 19, 21, 23])


def put_in_body(proto, rng):
    graph, tag = proto.graph, f"b{len(names(proto.graph))}_{rng.randrange(99)}"
    results = [onnx.ValueInfoProto(name=f"{tag}_in{k}") for k in range(len(graph.output))]
    nodes = [
        *graph.node,
        *(helper.make_node("Identity", [o.name], [r.name]) for o, r in zip(graph.output, results, strict=True)),
    ]
    body, outputs = helper.make_graph(nodes, tag, [], results), [f"{tag}_out{k}" for k in range(len(results))]
    graph.input.append(helper.make_tensor_value_info(tag, TensorProto.BOOL, []))
    del graph.node[:], graph.output[:]
    graph.node.append(helper.make_node("If", [tag], outputs, then_branch=body, else_branch=body))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)


MUTATIONS = [*[chain, change_constant] * 3, *[change_attribute, change_op, rewire] * 2]
MUTATIONS += [share, change_dim, change_dim, change_dtype, change_opset, change_opset, put_in_body]


def has_valid_concats(proto, feed):
    """onnxruntime lets an empty operand have any shape, unlike the specification. In a body, assume the worst."""
    concats, probe = [node for node in proto.graph.node if node.op_type == "Concat"], copied(proto)
    if not concats:
        return all(array.size for array in feed.values())
    operands = list({name: None for node in concats for name in node.input})
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in operands)
    arrays = dict(zip(operands, session(probe).run(None, feed), strict=True))
    outlines = [{tuple(np.delete(arrays[name].shape, n.attribute[0].i)) for name in n.input} for n in concats]
    return all(len(outline) == 1 for outline in outlines)


def results_of(proto, nudge=0.0):
    """The inputs that a model accepts, with its results. Its outputs get their types on the way."""
    for info in proto.graph.output:
        info.ClearField("type")
    runner, runs, text = session(proto), [], proto.SerializeToString()
    for seed, sizes in enumerate(SIZES[:3] if any(op.encode() in text for op in NEEDS_ELEMENTS) else SIZES):
        feed = feed_for(proto, sizes, seed)
        feed = {name: np.asarray(a * a.dtype.type(1 + nudge)) if a.dtype.kind == "f" else a for name, a in feed.items()}
        try:
            if b"Concat" not in text or has_valid_concats(proto, feed):
                runs.append((feed, runner.run(None, feed)))
        except Exception:
            continue
    if b"seed" in text:  # a rejected run has drawn numbers too
        runner = session(proto)
        runs = [(feed, runner.run(None, feed)) for feed, _ in runs]
    for info, array in zip(proto.graph.output, runs[0][1], strict=True):
        info.type.CopyFrom(
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
        )
    onnx.checker.check_model(proto, full_check=True)
    return runs


def random_model(seed):
    rng = random.Random(seed)
    proto = copied(rng.choice(patterns()))
    for _ in range(rng.randint(1, 6)):
        mutant = copied(proto)
        try:
            with np.errstate(all="ignore"):
                rng.choice(MUTATIONS)(mutant, rng)
            results_of(mutant)
        except Exception:  # the mutation does not fit this model
            continue
        proto = mutant
    return proto


def is_close(want, got, tolerance):
    if want.shape != got.shape or want.dtype != got.dtype or want.dtype.kind != "f":
        return want.dtype == got.dtype and np.array_equal(want, got)
    sizes = np.abs(want[np.isfinite(want)].astype(np.float64))
    return np.allclose(got, want, rtol=tolerance, atol=tolerance * max(1, sizes.max(initial=0)), equal_nan=True)


def fault_in(proto, counts=None):
    """What is wrong with the optimized model, or None."""
    try:
        runs = results_of(proto)
        if b"Dropout" in proto.SerializeToString():  # it may have become random
            np.testing.assert_equal(runs, results_of(proto))
    except Exception:
        return None
    try:
        after, report = optimize(proto)
        onnx.checker.check_model(after)
        runner, rules = session(after), fired(report)
        if "fuse_attention" in rules:  # the one exception to law 7
            runs = [run for run in runs if all(array.size for array in run[0].values())]
        gotten = [runner.run(None, feed) for feed, _ in runs]
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:200]}"
    (Counter() if counts is None else counts).update(rules)
    text = onnx.printer.to_text(proto)
    is_half = "float16" in text or b"to\x18\n" in proto.SerializeToString()
    # onnxruntime skips some float16 roundings, depending on what stands between two ops.
    tolerance = 2e-2 if is_half else 0 if rules <= EXACT else 1e-4
    # Its vector and scalar code for Exp of doubles differ in the last bit, so an element's position matters.
    if "Exp (" in text and "double" in text:
        tolerance = max(tolerance, 1e-14)
    for index, ((_, wanted), got) in enumerate(zip(runs, gotten, strict=True)):
        for position, (a, b) in enumerate(zip(wanted, got, strict=True)):
            if not is_close(a, b, tolerance) and not (
                tolerance and a.shape == b.shape and is_chaotic(proto, index, position, a, is_half)
            ):
                return f"output {position} differs in run {index}"
    return None


def is_chaotic(proto, run, position, wanted, is_half):
    """Whether the original itself gives another result when its inputs move by a few units in the last place."""
    nudges = (2e-3, -2e-3) if is_half else (1e-6, -1e-6, 3e-7)
    return not all(
        is_close(wanted, results_of(proto, nudge)[run][1][position], 1e-2 if is_half else 5e-5) for nudge in nudges
    )


def shrunk(proto):
    """A smaller model that still fails: fewer outputs, an earlier output, or a node passed by."""

    def smaller():
        for name in names(proto.graph):
            candidate = copied(proto)
            del candidate.graph.output[:]
            candidate.graph.output.add(name=name)
            yield candidate
        for index, node in enumerate(proto.graph.node):
            if node.input and len(node.output) == 1:
                candidate = copied(proto)
                for reader in candidate.graph.node[index + 1 :]:
                    reader.input[:] = [node.input[0] if name == node.output[0] else name for name in reader.input]
                yield candidate

    for candidate in map(without_dead_code, smaller()):
        if len(candidate.graph.node) < len(proto.graph.node) and fault_in(candidate):
            return shrunk(candidate)
    return proto


def without_dead_code(proto):
    graph, needed = proto.graph, {info.name for info in proto.graph.output}
    if not any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        for node in reversed(list(graph.node)):
            needed.update(node.input) if needed.intersection(node.output) else graph.node.remove(node)
        for tensor in [tensor for tensor in graph.initializer if tensor.name not in needed]:
            graph.initializer.remove(tensor)
    return proto


def fuzz(seeds):
    """The faults, and in how many graphs each rule fired."""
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
    """A seed that crashes is found by halving. It is no fault of ours if making the graph crashes."""
    if result := in_own_process(fuzz, seeds):
        return result
    if len(seeds) == 1:
        return [f"seed {seeds[0]}: the process crashed"] * bool(in_own_process(random_model, seeds[0])), Counter()
    first, second = fuzz_past_crashes(seeds[: len(seeds) // 2]), fuzz_past_crashes(seeds[len(seeds) // 2 :])
    return first[0] + second[0], first[1] + second[1]


def main(first, count):
    patterns()
    total, failures = Counter(), 0
    for start in range(first, first + count, 50):
        faults, counts = fuzz_past_crashes(range(start, min(start + 50, first + count)))
        total, failures = total + counts, failures + len(faults)
        print(*faults, sep="\n", end="\n" * bool(faults), flush=True)
    silent = [rule.name for rule in catalogue() if rule.kind == "rule" and rule.default and not total[rule.name]]
    print(f"{count} graphs, {failures} faults; default rules that never fired: {silent}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
