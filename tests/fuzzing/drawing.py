"""Random options that fit a model. Every option is in `DRAWS`."""

import functools
import math
import random
from contextlib import suppress

from onnx import TensorProto

from fuzzing.editing import IN_BFLOAT16, copied, names, nodes_in
from fuzzing.processing import PROCESSING, processed
from fuzzing.reference import first_run
from graphlathe import InvalidOption, Options

_FAMILIES = ["affine", "cleanup", "composites", "elementwise", "movement", "no-ops", "shapes", "siblings"]
_OPT_IN = ["unroll_loops", "fuse_group_normalization", "merge_projection_pairs", "tuning"]
_FUSED = ["Gelu", "Gemm", "LayerNormalization", "Softmax", "Split", "Expand", "Cast", "Identity", "Reshape"]
_NEW_TYPES = {"f": ["float16", "float16", "bfloat16", "float", "double"], "i": ["int32", "int32", "int8", "uint8"]}


class _Draw:
    """A model, and the options that it has got so far."""

    def __init__(self, proto, seed):
        self.proto, self.graph, self.rng, self.options = proto, proto.graph, random.Random(f"options {seed}"), {}
        self.defaults = {tensor.name for tensor in self.graph.initializer} & {info.name for info in self.graph.input}
        self._arrays_with = functools.cache(self._run)
        self.has_layer = any(
            tensor.data_type == TensorProto.FLOAT and len(tensor.dims) > 1 and math.prod(tensor.dims) >= 1024
            for tensor in self.graph.initializer
        )

    @property
    def arrays(self):
        """The inputs and outputs of one run, as the result will have them."""
        return self._arrays_with(frozenset(self.options.keys() & PROCESSING))

    def _run(self, processing):
        try:
            feed, results = first_run(typed := copied(self.proto))
            if processing:
                feed, results = first_run(processed(typed, self.options))
        except Exception:
            return {}
        return feed | {info.name: array for info, array in zip(self.graph.output, results, strict=True)}

    @property
    def is_lossy(self):
        return self.options.get("precision") in ("fp16", "int8", "int4")

    @property
    def inputs(self):
        """Those that the result is sure to have."""
        return [] if "inputs" in self.options else [info for info in self.graph.input if info.name not in self.defaults]

    @property
    def outputs(self):
        handed_back = self.options.get("state", {}).values()
        return self.options.get("outputs") or [info.name for info in self.graph.output if info.name not in handed_back]

    def some(self, choices, most=2):
        return self.rng.sample(choices, min(len(choices), self.rng.randint(1, most)))


def _one_of(*values):
    return lambda draw: draw.rng.choice(values)


def _some_of(values):
    return lambda draw: draw.some(values)


def _unless_lossy(*values):
    """A lossy result is judged on its samples, and by the default tolerances."""
    return lambda draw: None if draw.is_lossy else draw.rng.choice(values)


def _state(draw):
    return {"past": "present"} if "present" in (info.name for info in draw.graph.output) else None


def _precision(draw):
    is_for_int8 = draw.has_layer and draw.graph.ByteSize() < 100_000  # larger ones are slow
    weights = [35, 20, 14, 1, 30] if is_for_int8 else [0.2, 0.1, 3.7, 2, 94]
    return draw.rng.choices(["int8", "int4", "fp16", "fp32", None], weights)[0]


def _target(draw):
    return draw.rng.choice([*["onnxruntime"] * 3 * ("exact" not in draw.options), "cuda", "tensorrt", "webgpu"])


def _effects(draw):
    return "lower" if draw.rng.random() < (0.75 if "state" in draw.options else 0.02) else None


def _is_text(draw):
    return any(info.name == "mask" for info in draw.graph.input) and draw.graph.output[0].name == "logits"


def _floats(draw, listed):
    """Those that can be processed. An input that is also an output cannot, nor one name that is listed twice."""
    ends = [info.name for info in (*draw.graph.input, *draw.graph.output)]
    found = (name for name in listed if ends.count(name) == 1 and name in draw.arrays and name != "past")
    return [name for name in found if draw.arrays[name].dtype == "float32" and draw.proto.doc_string != IN_BFLOAT16]


def _images(draw):
    """The inputs whose three channels only a Conv reads, so that their layout is beyond doubt."""
    inputs = (info for info in draw.inputs if [d.dim_value for d in info.type.tensor_type.shape.dim][1:2] == [3])
    readers = {name: [n for n in nodes_in(draw.proto) if name in n.input] for name in (info.name for info in inputs)}
    found = [name for name, nodes in readers.items() if [(n.op_type, n.input[0]) for n in nodes] == [("Conv", name)]]
    return [name for name in _floats(draw, found) if draw.arrays[name].ndim == 4]


def _statistics(*numbers):
    def value_for(draw):
        chosen = draw.some(_floats(draw, [info.name for info in draw.inputs]), 1)
        is_wanted = draw.rng.random() < (0.5 if _images(draw) else 0.05)
        return {name: draw.rng.choices(numbers, k=3 if name in _images(draw) else 1) for name in chosen if is_wanted}

    return value_for


def _postprocess(draw):
    made = [name for name in _floats(draw, draw.outputs) if name in names(draw.graph)]
    for name in draw.some(made, 1):
        shape, steps = draw.arrays[name].shape, [["sigmoid"]]
        declared = next(info for info in draw.graph.output if info.name == name).type.tensor_type.shape.dim
        if 0 < len(shape) < 4 and shape[-1] > 1:
            steps += [["softmax"], ["l2"], ["argmax"], ["sigmoid", "l2"], ["softmax", "argmax"]]
            steps += [["first_token"], ["first_token", "l2"]] * (len(shape) == len(declared) == 3)
        return {name: draw.rng.choice(steps)}
    return None


def _outputs(draw):
    values = names(draw.graph)
    is_whole = draw.options.keys() & {"state", *PROCESSING}
    return [draw.rng.choice(values[1:])] if len(values) > 1 and not is_whole else None


def _inputs(draw):
    if "outputs" not in draw.options or draw.is_lossy:
        return None
    earlier = names(draw.graph)[: names(draw.graph).index(draw.options["outputs"][0])]
    return [*(info.name for info in draw.graph.input), draw.rng.choice(earlier)]


def _sizes(draw):
    """A state's size must stay free, since a cache grows."""
    inputs = [info for info in draw.inputs if info.name != "past" and info.name in draw.arrays]
    inputs = [info for info in inputs if info.name not in draw.options.get("io_layouts", ())]
    return {info.name: (info.type.tensor_type.shape.dim, draw.arrays[info.name].shape) for info in inputs}


def _input_shapes(draw):
    return {name: list(shape) for name, (_, shape) in draw.some(list(_sizes(draw).items()))}


def _dims(draw):
    sizes = {dim.dim_param: size for pair in _sizes(draw).values() for dim, size in zip(*pair, strict=True)}
    return dict(draw.some([pair for pair in sizes.items() if pair[0]]))


def _ends(draw):
    return [*(info.name for info in draw.inputs), *draw.outputs]


def _rename(draw):
    """Two names change places, or one takes the name of an inner value."""
    old = draw.some(_ends(draw))
    inner = [
        name for name in names(draw.graph) if name not in (*_ends(draw), "present", *draw.options.get("inputs", ()))
    ]
    return dict(zip(old, old[::-1] if len(old) > 1 else [draw.rng.choice([*inner, "new name"])], strict=False))


def _io_types(draw):
    kinds = {name: draw.arrays[name].dtype.kind for name in _ends(draw) if name in draw.arrays}
    chosen = draw.some([name for name, kind in kinds.items() if kind in _NEW_TYPES], 3)
    return {name: draw.rng.choice(_NEW_TYPES[kinds[name]]) for name in chosen}


def _keep(draw):
    taken = {*draw.options.get("rename", {}).values(), *draw.options.get("rename", {}), "present"}
    return None if "outputs" in draw.options else draw.some([name for name in names(draw.graph) if name not in taken])


def _ops(draw):
    return sorted({node.op_type for node in nodes_in(draw.proto) if node.domain != "local"})


def _avoid(draw):
    return draw.some(_ops(draw), 1) + draw.some(_FUSED, 1) * (draw.rng.random() < 0.3)


def _max_error(draw):
    return draw.rng.choice([0.003, 0.01, 0.02, 0.2]) if draw.is_lossy or draw.rng.random() < 0.02 else None


def _metric(draw):
    name, *others = draw.some(draw.outputs, 3)
    if not (draw.is_lossy or draw.rng.random() < 0.02) or name not in draw.arrays:
        return None
    array, measures = draw.arrays[name], ["relative", "absolute", *["ignore"] * bool(others)]
    if array.dtype.kind != "f":
        measures = ["mismatch"]
    elif array.ndim and array.shape[-1] > 1:
        measures += ["cosine", "top1", "kl"]
    measure = draw.rng.choice(measures)
    budget = None if measure == "ignore" else draw.rng.choice([None, 0.001, 0.02, 0.3])
    return [{"output": name, "measure": measure, "budget": budget}]


def _test_shapes(draw):
    return None if draw.is_lossy or not (sizes := _sizes(draw)) else [{n: list(s) for n, (_, s) in sizes.items()}]


DRAWS = {
    "state": (None, _state),
    "effects": (None, _effects),
    "precision": (None, _precision),
    "activations": (0.3, _one_of("float")),
    "keep_precision": (0.15, lambda draw: draw.some(_ops(draw), 1)),
    "exact": (0.15, _one_of(True)),
    "target": (0.15, _target),
    "level": (0.04, _one_of(0, 0, 1, 1, 1, 1, -1, -2)),
    "skip": (0.04, _some_of(_FAMILIES)),
    "enable": (0.08, lambda draw: ["unroll_loops"] if "exact" in draw.options else draw.some(_OPT_IN, 4)),
    "explain": (0.02, _some_of(["merge_transposes", "fuse_gelu", "fold_pad", "merge_reshapes"])),
    "trace": (0.04, _one_of(True)),
    "opset": (0.14, _one_of(9, 11, 12, 13, 14, 17, 18, 20, 21, 23)),
    "avoid": (0.08, _avoid),
    "io_layouts": (0.3, lambda draw: dict.fromkeys(_images(draw), "NHWC")),
    "reverse_channels": (0.3, _images),
    "input_mean": (0.5, _statistics(0.5, -1.25, 3.0)),
    "input_std": (0.5, _statistics(0.5, 0.3, 1.0)),  # a larger one could make a sample look normalized already
    "unpad": (0.45, lambda draw: "mask" if _is_text(draw) else None),
    "last_token": (0.3, _is_text),
    "postprocess": (0.04, _postprocess),
    "outputs": (0.08, _outputs),
    "inputs": (0.4, _inputs),
    "max_error": (0.3, _max_error),
    "metric": (0.3, _metric),
    "input_shapes": (0.04, _input_shapes),
    "dims": (0.05, _dims),
    "trust_dim_names": (0.04, _one_of(False)),
    "trust_value_info": (0.04, _one_of(True)),
    "rename": (0.05, _rename),
    "io_types": (0.08, _io_types),
    "keep": (0.05, _keep),
    "freeze_initializers": (0.4, lambda draw: bool(draw.defaults) and "inputs" not in draw.options),
    "fold_limit": (0.04, _one_of(0, 4, 1 << 20)),
    "functions": (0.4, lambda draw: "keep" if draw.proto.functions else None),
    "kernels": (0.05, _one_of(True)),
    "strip": (0.04, _one_of(True)),
    "format": (0.05, _one_of("flat", "text")),
    "external_data": (0.04, _one_of("always", "always", "never")),
    "name": (0.02, _one_of("other name.onnx", "model.onnxtxt")),
    "validation": (0.01, _one_of("require")),
    "rtol": (0.004, _unless_lossy(0.01)),
    "atol": (0.004, _unless_lossy(0.01)),
    "runs": (0.004, _unless_lossy(1, 2)),
    "seed": (0.004, _unless_lossy(1, 7)),
    "test_shapes": (0.004, _test_shapes),
    "measure": (0.002, _one_of(True)),
    "tune": (0.002, _one_of(True)),
    "threads": (0.3, _one_of(2)),
}
"""For each option its chance, or None if its function decides, and a function that gives a value if one fits.

Later ones may look at earlier ones. Those that need validation are rare, since it doubles the time of a graph.
Timing takes seconds.
"""


def _go_together(options):
    with suppress(InvalidOption):
        return Options.parse(options)
    return None


def random_options(proto, seed):
    """A third of the graphs get many options at once. Validation is off unless an option needs it."""
    draw = _Draw(proto, seed)
    eagerness = draw.rng.choice([0, 1, 2])
    for name, (chance, value_for) in DRAWS.items():
        if chance is None or draw.rng.random() < chance * eagerness:
            value = value_for(draw)
            is_default = value in (None, {}, [], Options.model_fields[name].default)
            if not is_default and _go_together(draw.options | {name: value}):
                draw.options[name] = value
    # float16 promises only the ranges that validation has seen.
    is_validated = draw.is_lossy or draw.rng.random() < (0.2 if proto.doc_string == IN_BFLOAT16 else 0.02)
    is_off = not is_validated and _go_together({"validation": "off"} | draw.options)
    return {"validation": "off" if is_off else "auto"} | draw.options
