"""Whether the model bears out a refusal. The message only says where to look."""

import functools
import json
import math
import re
from importlib import resources

import numpy as np
import onnx
from onnx import TensorProto, defs, helper, inliner, numpy_helper, version_converter
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from fuzzing.budgets import INTEGERS, as_deployed, errors_of, has_budgets
from fuzzing.editing import as_text, copied, graphs_in, names, nodes_in, with_outputs
from fuzzing.excuses import had_a_wrong_size
from fuzzing.reference import run, run_all
from graphlathe import GraphlatheError
from graphs import session

_CHECKS = {}
_FOR_VALIDATION = ("max_error", "metric", "rtol", "atol", "runs", "seed", "test_shapes")
_FOR_PRECISION = ("precision", "activations", "keep_precision", *_FOR_VALIDATION)
_SMALLEST_LAYER, _SMALLEST_BLOCK = 1024, 16
_NEW_MEANINGS = {
    "Dropout": [12],
    "GroupNormalization": [21],
    "If": [11],
    "Resize": [11, 13],
    "BatchNormalization": [14],
}
"""The opsets in which an op changed more than its schema shows."""
_SPELLED = """Clip Gelu Gemm GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish InstanceNormalization
    LayerNormalization LeakyRelu LogSoftmax LpNormalization Mean Mish Neg PRelu RMSNormalization Reciprocal ReduceL1
    ReduceL2 Relu Sigmoid Softmax Softplus Sum"""
"""The ops whose float form has a decomposition whatever its attributes and sizes."""
_HARMLESS_IN_HALF = "Abs Add Concat Conv Gather Gemm Identity MatMul Neg Relu Reshape Sigmoid Sub Tanh Transpose"


def is_explained(case, refusal, *, is_first=True):
    found = ((check, re.search(pattern, str(refusal))) for pattern, check in _CHECKS.items())
    try:
        return any(check(case, *match.groups()) for check, match in found if match)
    except GraphlatheError as other:  # the request has a second obstacle, which must be real then
        return is_first and is_explained(case, other, is_first=False)


def _explains(pattern):
    return lambda check: _CHECKS.setdefault(pattern, check)


def _unvalidated(case, *without):
    level = abs(case.options.get("level", 2))
    is_integer = case.options.get("precision") in INTEGERS
    without = (*without, "rename", "kernels", *(_FOR_PRECISION if is_integer else _FOR_VALIDATION))
    return case.optimized(without, validation="off", level=level)[0]


def _typed_nodes(proto, op):
    """Each node of the op with the types of its inputs, which are 0 where unknown, and whether all have ranks."""
    typed = onnx.shape_inference.infer_shapes(inliner.inline_local_functions(proto) if proto.functions else proto)
    graphs = list(graphs_in(typed.graph))
    kinds = {i.name: i.type.tensor_type for g in graphs for i in (*g.input, *g.value_info, *g.output)}
    types = {name: kind.elem_type for name, kind in kinds.items()}
    types |= {tensor.name: tensor.data_type for graph in graphs for tensor in graph.initializer}
    return [
        (node, [types.get(n, 0) for n in node.input], all(kinds[n].HasField("shape") for n in node.input if n in kinds))
        for node in nodes_in(typed)
        if node.op_type == op
    ]


def _named_ops(listed):
    return re.findall(r"(?:^|; )(\w+) nodes? '", listed)


@_explains(r"no way to avoid (.*)")
def _has_no_decomposition(case, listed):
    """With a second op to avoid, or at an old opset, a decomposition may lack the ops that it is made of."""
    plain, avoided = _unvalidated(case, "avoid"), case.options["avoid"]

    def is_stuck(op):
        # A rule may have taken the op's place before it was avoided, or another op's decomposition may make it.
        nodes = _typed_nodes(plain, op) or _typed_nodes(case.source, op)
        return op in avoided and bool(nodes) and not (len(avoided) == 1 and _is_easy(plain, nodes))

    return all(map(is_stuck, _named_ops(listed)))


def _is_easy(proto, nodes):
    return proto.opset_import[0].version >= 13 and all(
        node.op_type in _SPELLED.split() and types[0] == TensorProto.FLOAT and has_ranks
        for node, types, has_ranks in nodes
    )


@_explains(r"does not take it; (.*)")
def _is_not_for_the_target(case, causes):
    """The target must not have brought the op in by itself. Where it is said to lack the op, its list must."""
    plain, target = _unvalidated(case, "target", "avoid"), case.options["target"]
    listed = json.loads(resources.files(f"graphlathe.targets.{target}").joinpath("ops.json").read_bytes())["ops"]

    def is_stuck(op, reason):
        if "uint8" in reason:  # which a decomposition hands on to other ops
            return "uint8" in as_text(onnx.shape_inference.infer_shapes(plain))
        nodes = _typed_nodes(plain, op) or _typed_nodes(case.source, op)
        is_misjudged = "has no such op" in reason and op in listed
        return bool(nodes) and not is_misjudged and ("avoid" in case.options or not _is_easy(plain, nodes))

    named = re.findall(r"(\w+) node '(?=.*?': ([^;]*))", causes)
    return bool(named) and all(is_stuck(*pair) for pair in named)


@_explains(r"Identity cannot be avoided: an output repeats")
def _repeats_a_value(case):
    plain = _unvalidated(case, "avoid")
    outputs = {info.name for graph in graphs_in(plain.graph) for info in graph.output}
    outputs.update(case.options.get("keep", ()), *(function.output for function in plain.functions))
    return any(node.op_type == "Identity" and node.output[0] in outputs for node in nodes_in(plain))


@functools.cache
def _kernels():
    return [kernel for kernel in get_all_opkernel_def() if kernel.provider == "CPUExecutionProvider"]


def _does_not_fit(node, types, own, opset, must_run):
    op = node.op_type
    if not defs.has(op, opset) or (new := defs.get_schema(op, opset)).deprecated:
        return True
    if any(min(own, opset) < version <= max(own, opset) for version in _NEW_MEANINGS.get(op, ())):
        return True
    if len(node.input) > new.max_input or any(attribute.name not in new.attributes for attribute in node.attribute):
        return True
    kernels = [k for k in _kernels() if k.op_name == op and k.version_range[0] == new.since_version]
    for index, dtype in enumerate(types):
        formal, name = (
            new.inputs[min(index, len(new.inputs) - 1)],
            f"tensor({TensorProto.DataType.Name(dtype).lower()})",
        )
        has_kernel = any(name in kernel.type_constraints.get(formal.type_str, [name]) for kernel in kernels)
        if dtype and (name not in formal.types or (must_run and not has_kernel)):
            return True
    return must_run and not kernels


@_explains(r"opset (\d+) is out of reach for (.*)")
def _is_missing_at_opset(case, opset, listed):
    if case.is_bfloat16 and not any("bfloat16" in name for name in defs.get_schema("Cast", int(opset)).inputs[0].types):
        return True
    models = [case.source, _unvalidated(case, "opset", "avoid")]
    own, must_run = case.source.opset_import[0].version, case.options["validation"] != "off"

    def is_stuck(op):
        nodes = (entry for proto in models for entry in _typed_nodes(proto, op))
        is_avoided = op in case.options.get("avoid", ())
        return any(is_avoided or _does_not_fit(node, types, own, int(opset), must_run) for node, types, _ in nodes)

    return all(map(is_stuck, _named_ops(listed)))


def _opset(case):
    return case.options.get("opset", case.source.opset_import[0].version)


@_explains(r"opset \d+ has no bfloat16")
def _lacks_bfloat16(case):
    return (case.is_bfloat16 or "bfloat16" in case.options.get("io_types", {}).values()) and _opset(case) < 13


@_explains(r"io_types: '(.*)' is a state or a token")
def _is_a_state_that_stays(case, name):
    return name in case.options.get("state", ()) and case.options.get("effects") != "lower"


@_explains(r"its shape is \[0, [\d, ]+\] instead of \[0, ")
def _declares_a_wrong_size_in_a_body(case):
    return had_a_wrong_size(case.source, _unvalidated(case))


@_explains(r"int8 needs opset 11")
def _lacks_dynamic_quantization(case):
    return not defs.has("DynamicQuantizeLinear", _opset(case))


@_explains(r"int4 needs the DequantizeLinear of opset 21")
def _lacks_blocks(case):
    return _opset(case) < 21 and case.options.get("target") not in ("cuda", "onnxruntime", "webgpu")


@_explains(r"option opset: .* takes opsets (\d+) to (\d+)")
def _is_beyond_the_target(case, first, last):
    return "target" in case.options and not int(first) <= case.options["opset"] <= int(last)


@_explains(r"unpad: no layer is known to work on one row for each token")
def _distrusts_the_names_of_dims(case):
    return case.options.get("trust_dim_names") is False


def _loads(proto, load=session):
    try:
        load(proto)
    except Exception:
        return False
    return True


@_explains(r"the result does not (?:run|load): .*ShapeInferenceError")
def _has_a_branch_for_other_sizes(case):
    """With the sizes that the options fix, onnxruntime refuses the original too."""
    fixed, sizes = copied(case.source), case.options.get("dims", {})
    for info in fixed.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if shape := case.options.get("input_shapes", {}).get(info.name):
                dim.dim_value = shape[axis]
            elif dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
    return not _loads(fixed)


@_explains(r"fails in onnxruntime at its default settings")
def _breaks_the_runtime_at_that_opset(case):
    """onnx's own converter gives a model on which onnxruntime's optimizer fails too."""
    opset = max(_opset(case), 21 if case.options.get("precision") == "int4" else 0)
    return not _loads(
        version_converter.convert_version(inliner.inline_local_functions(case.source), opset), as_deployed
    )


@_explains(r"cannot cut at '(.*)': its (?:rank|dtype) is neither")
def _has_no_known_rank(case, name):
    """The items of a sequence and the branches of an If may have other ranks than onnx's inference gives them."""
    if any(node.op_type == "If" or "Sequence" in node.op_type for node in nodes_in(case.source)):
        return True
    graph = onnx.shape_inference.infer_shapes(case.source).graph
    return not any(info.name == name and info.type.tensor_type.HasField("shape") for info in graph.value_info)


@_explains(r"in the sample '.*', the input '(.*)' has the value (\S+), which")
def _sample_does_not_fit(case, name, value):
    return any(name in case.misfits({name: s[name][s[name] == float(value)]}) for s in case.samples)


@_explains(r"the output '(.*)' can reach (-?\d+), which")
def _bound_does_not_fit(case, name, bound):
    return bool(case.misfits({name: np.array(int(bound))}))


@_explains(r"metric: \w+ needs several numbers on the last axis of '(.*)'")
def _has_no_rows(case, name):
    return all(case.named(results)[name].shape[-1:] in ((), (1,)) for _, results in case.runs)


def _may_change(case, node):
    return node.op_type not in case.options.get("keep_precision", ())


@_explains(r"int[48] would convert nothing")
def _has_no_layer(case):
    graph = _unvalidated(case, "avoid").graph
    tensors = (tensor for tensor in graph.initializer if all(tensor.name != info.name for info in graph.input))
    weights = {
        t.name: t.dims
        for t in tensors
        if t.data_type == TensorProto.FLOAT and math.prod(t.dims) >= _SMALLEST_LAYER
        if math.prod(t.dims) >= 2 * max(t.dims)  # or else each element may need a scale of its own
    }
    others = (
        n for n in graph.node if not _may_change(case, n) or n.op_type not in ("Conv", "Gather", "Gemm", "MatMul")
    )
    for name in {name for node in others for name in node.input} | {info.name for info in graph.output}:
        weights.pop(name, None)  # it would be stored twice

    def is_matrix(name, summed_axis):
        dims = weights.get(name, ())
        return len(dims) == 2 and (case.options["precision"] == "int8" or dims[summed_axis] >= _SMALLEST_BLOCK)

    def is_layer(node):
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "Gather":
            return is_matrix(node.input[0], 1) and not attributes.get("axis")
        is_product = node.op_type in ("MatMul", "Gemm") and is_matrix(node.input[1], attributes.get("transB", 0))
        is_conv = node.op_type == "Conv" and node.input[1] in weights and len(node.input) == 2 and len(case.samples) > 1
        return (is_product and not attributes.get("transA")) or (is_conv and case.options["precision"] == "int8")

    return not any(is_layer(node) and _may_change(case, node) for node in graph.node) or _leaves_range(case, 0, np.inf)


def _leaves_range(case, least, most):
    """Whether a constant or an inner value is not finite, or too large or as a whole too small."""
    arrays = [numpy_helper.to_array(tensor) for tensor in case.plain.graph.initializer]
    probe = with_outputs(case.plain, names(case.reference.graph))
    runs = run_all(probe, [feed for feed, _ in case.runs if any(feed is sample for sample in case.samples)])
    arrays += [array for results in (*runs, *map(dict.values, case.samples)) for array in results]
    peaks = [float(np.abs(a).max(initial=0)) for a in arrays if isinstance(a, np.ndarray) and a.dtype.kind == "f"]
    return any(peak and not least <= peak < most for peak in peaks)


@_explains(r"fp16 would convert nothing")
def _has_nothing_for_half(case):
    """Any op that may be a hazard can keep its neighbours in float32 too, so only a harmless model must convert."""
    plain = _unvalidated(case, *_FOR_PRECISION, "io_types", "avoid")
    nodes = nodes_in(plain)
    if plain.functions or not all(
        node.op_type in _HARMLESS_IN_HALF.split() and _may_change(case, node) for node in nodes
    ):
        return True
    types = [types for op in {node.op_type for node in nodes} - {"Identity"} for _, types, _ in _typed_nodes(plain, op)]
    return not any(TensorProto.FLOAT in each for each in types) or _leaves_range(case, 6.2e-5, 32752)


def _is_near_a_budget(case, after):
    """The validator also judges the samples that it held out, and finer parts, which may be a few times as far off."""
    after = case.runnable(after)
    errors = (entry for sample in case.samples for entry in errors_of(case, after, [sample]))
    return any(error > budget / 4 for *_, error, budget in errors)


@_explains(r"output '(.*)' differs: it should be all zeros")
def _has_no_scale(case, name):
    """A relative budget allows no error there."""
    runs = [results for feed, results in case.runs if any(feed is sample for sample in case.samples)]
    return has_budgets(case.options) and not all(case.named(results)[name].any() for results in runs)


@_explains(r"in fp16: output '(.*)' is off by \S+ \(absolute\), which is over its budget of (\S+)")
def _is_too_large_for_half(case, name, budget):
    """onnxruntime may skip a rounding that other runtimes make."""
    peaks = (np.abs(case.named(results)[name]).max(initial=0) for _, results in case.runs)
    return any(peak * np.finfo(np.float16).eps > float(budget) / 4 for peak in peaks)


@_explains(r"TransposeDQWeightsForMatMulNBits Missing required weight")
def _dequantizes_in_a_body(case):
    """Below `fold_limit` a weight is read by DequantizeLinear, on which onnxruntime's optimizer fails in a body."""
    return "fold_limit" in case.options and len(list(graphs_in(case.source.graph))) > 1


@_explains(r"no layer can be in (?:int8|4 or 8 bits) within")
def _is_too_coarse_in_integers(case):
    """Rounding moves the places of NaN and infinity, which is within no budget."""
    if _leaves_range(case, 0, np.inf) or _overflows_an_output(case):
        return True
    return _is_near_a_budget(case, case.optimized(["metric"], max_error=1e9)[0])


@_explains(r"NaN or infinity is in other places")
def _depends_on_the_runtimes_optimizer(case):
    """Budgets hold with it on, and there the original has them in other places too."""
    deployed = as_deployed(case.reference)
    pairs = (pair for feed, wanted in case.runs for pair in zip(wanted, run(deployed, feed, 0), strict=True))
    return any((np.isinf(want) & (want != got)).any() for want, got in pairs if want.dtype.kind == "f")


@_explains(r"verified: output '[^']*' differs: \d+ of \d+ elements differ")
def _magnifies_the_rounding_of_other_ops(case):
    """The request needs other ops, and they do give other numbers. The graphs without validation tell if too far."""
    if not case.options.keys() & {"avoid", "opset", "target"}:
        return False
    return _is_beyond(case, _unvalidated(case), 1e-4)


@_explains(r"is out of reach for (\w+) node '[^']*': the rank of its input is unknown")
def _is_in_a_kept_function(case, op):
    nodes = (node for function in case.source.functions for node in function.node)
    return case.options.get("functions") == "keep" and any(node.op_type == op for node in nodes)


@_explains(r"it shares its weight with .*is also an input")
def _has_a_copy_of_a_default(case):
    contents = [numpy_helper.to_array(tensor).tobytes() for tensor in case.source.graph.initializer]
    return len(set(contents)) < len(contents)


@_explains(r"verified: output '(.*)' differs: \d+ of \d+ elements differ")
def _underflows_its_new_type(case, name):
    peaks = (np.abs(case.named(results)[name]).max(initial=0) for _, results in case.runs)
    return case.new_types.get(name) == np.float16 and any(0 < peak < np.finfo(np.float16).tiny for peak in peaks)


def _overflows_an_output(case):
    return any(case.misfits(case.named(results)) for _, results in case.runs)


@_explains(r"no part of this model works in fp16")
def _is_too_coarse_in_half(case):
    after = case.optimized(_FOR_VALIDATION, validation="off", level=abs(case.options.get("level", 2)))[0]
    if has_budgets(case.options):
        return _is_near_a_budget(case, after)
    return _is_beyond(case, after, 5e-3) or _is_beyond(case, after, 5e-3, _with_every_rounding)


def _with_every_rounding(proto, feeds):
    """onnxruntime skips those between two float16 ops."""
    with np.errstate(all="ignore"):
        return [ReferenceEvaluator(proto).run(None, feed) for feed in feeds]


def _is_beyond(case, after, tolerance, compute=run_all):
    after = case.runnable(after)
    gotten = compute(after, [case.feed_of(after, feed) for feed, _ in case.runs])
    pairs = (
        pair for (_, wanted), got in zip(case.runs, gotten, strict=True) for pair in zip(wanted, got, strict=False)
    )
    return any(a.shape != b.shape or not np.allclose(b, a, rtol=tolerance, atol=0, equal_nan=True) for a, b in pairs)


@_explains(r"the result is not verified")
def _cannot_be_verified(case):
    """An output overflows its new type, or the request needs a verdict and no run can give one."""
    if _overflows_an_output(case):
        return True
    if case.options["validation"] != "require" and case.options.get("precision") not in INTEGERS:
        return False
    if not _loads(case.source):
        return True
    results = [array for feed, results in case.runs if any(feed is s for s in case.samples) for array in results]
    return not any((array == array).any() for array in results)
