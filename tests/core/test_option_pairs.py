"""No option is silently ignored: each pair of options is honoured, refused, or listed as unrelated.

A new option takes one line in `SETTINGS`, and perhaps a node in `MODEL` to work on. To save time, one request tries
many pairs at once. A pair that fails there is tried alone.
"""

import itertools
import random
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper

import graphlathe
from graphlathe import Options
from graphs import fired, parse

REFUSED_BY_THE_JOB = {("exact", "target"), ("inputs", "state"), ("outputs", "state"), ("int4", "older opset")}
"""`Options.parse` lets these pairs through. Any other that the job refuses is a fault."""

MODEL = parse(
    """(float[N,32] x, float[M,2] a, float[D] b, float[D] c, float[K] d, float[W] w, float[2] e, float[2] past,
        float[2] given, float[2] spare, float16[2] half, float[2,4,2] words, int64[2,4] mask, float[1,3,2,2] image)
    => (float[N,32] y, float[M,2] of_a, bool[1] is_as_long, float[K] of_d, int64 rank, float[2] ratio,
        float[2] present, float[2] chain, int64[16] counted, float[2] looped, float[2] of_spare, float16[2] of_half,
        float[2,4,2] logits, float[2,4,2] encoded, int64[2,4] of_mask, float[2] lost, float[1,3,2,2] of_image)
    <float[W] squeezed, float slope = {1.702}, float one = {1}, float[2] given = {9, 9}, int64 zero = {0},
     int64 step = {1}, int64 trips = {6}, int64 end = {16}, bool yes = {1}> {
        of_a = Hardmax(a)
        hidden = MatMul(x, first)
        bent = Tanh(hidden)
        [spared] product = MatMul(bent, second)
        scaled = Mul(product, slope)
        gate = Sigmoid(scaled)
        gated = Mul(product, gate)
        y = Abs(gated)
        b_size = Shape(b)
        c_size = Shape(c)
        is_as_long = Equal(b_size, c_size)
        of_d = Neg(d)
        squeezed = Squeeze(w)
        sizes = Shape(squeezed)
        rank = Size(sizes)
        divisor = Add(e, given)
        inverse = Div(one, divisor)
        ratio = Mul(e, inverse)
        present = Tanh(past)
        inner = Identity(e)
        mixed = Add(inner, past)
        called = local.Twice(mixed)
        rectified = Relu(called)
        left = Atan(rectified)
        right = Atan(rectified)
        chain = Add(left, right)
        counted = Range(zero, end, step)
        looped = Loop(trips, yes, e) <body = trip (int64 i, bool go, float[2] old) => (bool go_on, float[2] new) {
            go_on = Identity(go)
            new = Cos(old)
        }>
        border = Abs(spare)
        of_spare = Neg(border)
        scaled_half = Mul(half, halves)
        [spared_half] of_half = Add(scaled_half, half)
        logits = Neg(words)
        of_mask = Neg(mask)
        encoded = MatMul(words, turn)
        lost = Neg(e)
        of_image = Sin(image)
    }
    <domain: "local", opset_import: ["": 18]> Twice (v) => (doubled) {doubled = Add(v, v)}""",
    first=np.random.default_rng(0).standard_normal((32, 32), np.float32) / 6,
    second=np.random.default_rng(1).standard_normal((32, 32), np.float32) / 6,
    turn=np.array([[1, 2], [-2, 1]], np.float32),
    halves=np.array([0.5, 3], np.float16),
)
MODEL.graph.node[0].doc_string = "a note"
CUT_INPUTS = [info.name for info in MODEL.graph.input if info.name not in ("spare", "given")] + ["border"]
CUT_OUTPUTS = [info.name for info in MODEL.graph.output if info.name != "lost"]


class Result:
    """What a witness may look at."""

    def __init__(self, options):
        with graphlathe.optimize(MODEL, **options) as result, tempfile.TemporaryDirectory() as folder:
            self.options, self.report, self.proto = options, result.report, result.to_proto()
            result.save(path := Path(folder, self.report.files[0].name))
            self.file, graph = path.read_bytes(), self.proto.graph
        self.ops, self.fired, self.passes = self.report.after.op_types, fired(self.report), self.report.passes
        self.inputs, self.outputs = ({i.name: i.type.tensor_type for i in side} for side in (graph.input, graph.output))
        self.shapes = {i.name: [dim.dim_value for dim in i.type.tensor_type.shape.dim] for i in graph.value_info}
        self.weight_types = {(tensor.data_type, len(tensor.dims)) for tensor in graph.initializer}
        self.runs, self.errors = self.report.validation.runs, self.report.validation.errors
        self.comparisons = [comparison for run in self.runs for comparison in run.outputs]
        self.speed, self.precision = self.report.speed, self.report.precision

    def has_constant(self, numbers):
        nodes = [*self.proto.graph.node, *(node for function in self.proto.functions for node in function.node)]
        tensors = [*self.proto.graph.initializer, *(a.t for node in nodes for a in node.attribute if a.HasField("t"))]
        return any(np.array_equal(numpy_helper.to_array(tensor), numbers) for tensor in tensors)

    def is_computed(self, name):
        return any(
            name in node.output for node in self.proto.graph.node if node.op_type not in ("Constant", "Identity")
        )

    def changes_with(self, name, view):
        rest = {key: value for key, value in self.options.items() if key != name}
        return name in self.options and view(self) != view(Result(rest))


@dataclass(frozen=True)
class Setting:
    """A value that is not the default, and a witness that holds only if it took effect."""

    option: str
    value: object
    witness: Callable[[Result], object]
    needs: dict = field(default_factory=dict)
    also_by: tuple = ()
    """Other options that make the witness hold too, and so must not vouch for this one."""
    label: str = ""
    """For an option with several settings."""

    @property
    def name(self):
        return self.label or self.option


SETTINGS = [
    Setting("level", 1, lambda r: all(step.name != "simplify" for step in r.passes)),
    Setting("exact", True, lambda r: "divide_instead_of_reciprocal" not in r.fired, also_by=("level",)),
    Setting("skip", ["merge_common_subexpressions"], lambda r: r.ops["Atan"] == 2),
    Setting("enable", ["unroll_loops"], lambda r: "Loop" not in r.ops),
    Setting("explain", ["fuse_gelu"], lambda r: r.report.explanations),
    Setting("trace", True, lambda r: r.report.trace),
    Setting("input_shapes", {"a": [5, 2]}, lambda r: r.inputs["a"].shape.dim[0].dim_value == 5),
    Setting("dims", {"K": 4}, lambda r: r.inputs["d"].shape.dim[0].dim_value == 4),
    Setting("last_token", True, lambda r: r.outputs["logits"].shape.dim[1].dim_value == 1),
    Setting("unpad", "mask", lambda r: "skip_padding" in r.fired),
    Setting("trust_dim_names", False, lambda r: r.is_computed("is_as_long"), also_by=("level",)),
    Setting("trust_value_info", True, lambda r: "Size" not in r.ops or r.shapes.get("sizes") == [1]),
    Setting("inputs", CUT_INPUTS, lambda r: "border" in r.inputs),
    Setting("outputs", CUT_OUTPUTS, lambda r: "lost" not in r.outputs),
    Setting("rename", {"of_a": "renamed"}, lambda r: "renamed" in r.outputs),
    Setting("io_types", {"of_d": "double"}, lambda r: r.outputs["of_d"].elem_type == TensorProto.DOUBLE),
    Setting("io_layouts", {"image": "NHWC"}, lambda r: r.inputs["image"].shape.dim[3].dim_value == 3),
    Setting("input_mean", {"image": [0.25]}, lambda r: r.has_constant(0.25)),
    Setting("input_std", {"image": [0.75]}, lambda r: r.has_constant(0.75)),
    Setting("reverse_channels", ["image"], lambda r: r.has_constant([2, 1, 0])),
    Setting("postprocess", {"of_image": ["argmax"]}, lambda r: r.outputs["of_image"].elem_type == TensorProto.INT64),
    Setting("strip", True, lambda r: b"a note" not in r.file, also_by=("format",)),
    Setting(
        "keep", ["inner"], lambda r: any("inner" in node.output for node in r.proto.graph.node), also_by=("level",)
    ),
    Setting("freeze_initializers", True, lambda r: "given" not in r.inputs),
    Setting("fold_limit", 8, lambda r: "Range" in r.ops),
    Setting("functions", "keep", lambda r: any(f.name == "Twice" for f in r.proto.functions), also_by=("level",)),
    Setting("opset", 17, lambda r: r.proto.opset_import[0].version == 17, label="older opset"),
    Setting("opset", 22, lambda r: r.proto.opset_import[0].version == 22, label="newer opset"),
    Setting("target", "onnxruntime", lambda r: any("QuickGelu" in op for op in r.ops)),
    Setting("avoid", ["Relu"], lambda r: "Relu" not in r.ops),
    Setting("precision", "fp16", lambda r: (TensorProto.FLOAT16, 2) in r.weight_types, label="fp16"),
    Setting("precision", "fp32", lambda r: (TensorProto.FLOAT16, 1) not in r.weight_types, label="fp32"),
    Setting("precision", "int8", lambda r: (TensorProto.INT8, 2) in r.weight_types, label="int8"),
    Setting("precision", "int4", lambda r: "quantize_in_blocks" in fired(r.report), label="int4"),
    Setting(
        "activations",
        "float",
        lambda r: r.precision and r.precision.activations.keys() == {"float"},
        {"precision": "int8"},
    ),
    Setting("max_error", 0.3, lambda r: any(error.budget == 0.3 for error in r.errors)),
    Setting("metric", ["y:cosine:0.1"], lambda r: any(error.metric == "cosine" for error in r.errors)),
    Setting("keep_precision", ["spared*"], lambda r: "keep_precision" in str(r.precision), {"precision": "fp16"}),
    Setting("measure", True, lambda r: r.speed, also_by=("tune",)),
    Setting("tune", True, lambda r: r.speed and r.speed.variants),
    Setting("threads", 2, lambda r: r.speed and r.speed.threads == 2, {"measure": True}),
    Setting("state", {"past": "present"}, lambda r: "token" in r.inputs or "lower_effects" in str(r.passes)),
    Setting(
        "effects", "lower", lambda r: "state" in r.options and "token" not in r.inputs, {"state": {"past": "present"}}
    ),
    Setting("kernels", True, lambda r: any(node.domain == "ai.graphlathe.kernel" for node in r.proto.graph.node)),
    Setting("validation", "off", lambda r: r.report.validation.status == "off"),
    Setting("rtol", 0.0123, lambda r: any(each.rtol == 0.0123 for each in r.comparisons)),
    Setting("atol", 0.0321, lambda r: any(each.atol == 0.0321 for each in r.comparisons)),
    Setting("runs", 2, lambda r: len(r.runs) == 2),
    Setting("seed", 5, lambda r: r.changes_with("seed", lambda each: (each.comparisons, each.errors))),
    Setting("test_shapes", [{"x": [17, 32]}], lambda r: any(run.shapes["x"] == [17, 32] for run in r.runs)),
    Setting("format", "flat", lambda r: r.file.startswith(b"{"), label="flat"),
    Setting("format", "text", lambda r: r.file.startswith(b"<"), label="text"),
    Setting("external_data", "always", lambda r: any(file.name.endswith(".data") for file in r.report.files)),
    Setting("name", "other.onnx", lambda r: r.report.files[0].name == "other.onnx"),
]

GROUPS = {
    "the account of the rules": {"explain", "trace"},
    "the file": {"format", "external_data", "name", "strip"},
    "the made-up inputs": {"runs", "seed", "test_shapes"},
}
UNRELATED = {
    ("the account of the rules", "the file"): "The account is in the report, and is complete before a file is written.",
    ("the account of the rules", "the made-up inputs"): "The rules see no inputs.",
    ("the file", "the made-up inputs"): "The inputs are made up from the original, before there is a result.",
}
_MOST_AT_ONCE = 24


def request_for(settings):
    needs = {option: value for setting in settings for option, value in setting.needs.items()}
    return needs | {setting.option: setting.value for setting in settings}


def is_unrelated(a, b):
    return any(
        x.option in GROUPS[one] and y.option in GROUPS[two] for one, two in UNRELATED for x, y in ((a, b), (b, a))
    )


def is_refused_at_once(settings):
    try:
        Options.parse(request_for(settings))
    except graphlathe.InvalidOption:
        return True
    return False


def key_of(*settings):
    return tuple(sorted(setting.name for setting in settings))


def is_tried_alone(a, b):
    return key_of(a, b) in REFUSED_BY_THE_JOB or a.option in b.also_by or b.option in a.also_by


class Walk:
    """Tries every pair that is neither refused at once nor unrelated."""

    def __init__(self, settings):
        self.settings, self.rng = settings, random.Random(0)
        self.faults, self.refused, self.false_witnesses = {}, set(), {}
        pairs = [(a, b) for a, b in itertools.combinations(settings, 2) if a.option != b.option]
        self.apart = {key_of(*pair) for pair in pairs if is_refused_at_once(pair) or is_tried_alone(*pair)}
        self.open = {key_of(*pair) for pair in pairs if not (is_refused_at_once(pair) or is_unrelated(*pair))}
        for pair in self.rng.sample(pairs, len(pairs)):
            if key_of(*pair) in self.open - self.apart:
                self._try_in_company(pair)
            if key_of(*pair) in self.open:
                self._try_alone(pair)

    def _try_alone(self, settings):
        try:
            if ignored := self._ignored_among(settings):
                self.faults[key_of(*settings)] = f"{ignored} had no effect"
        except graphlathe.InvalidOption:
            self.refused.add(key_of(*settings))
        except graphlathe.GraphlatheError as error:
            self.faults[key_of(*settings)] = str(error)

    def _try_in_company(self, pair):
        """A broken result is a fault however many settings it takes, so it is cut down to those."""
        if error := self._breakage(settings := self._company_for(pair)):
            for setting in list(settings):
                if self._breakage(rest := [other for other in settings if other is not setting]):
                    settings = rest
            self.faults[key_of(*settings)] = error

    def _breakage(self, settings):
        try:
            self._ignored_among(settings)
        except graphlathe.GraphlatheError as error:
            return None if isinstance(error, graphlathe.InvalidOption) else str(error)
        return None

    def _company_for(self, pair):
        """Adds the settings that bring the most open pairs."""
        chosen, rest = list(pair), self.rng.sample(self.settings, len(self.settings))

        def gain(new):
            return sum(key_of(new, old) in self.open for old in chosen)

        def fits(new):
            names = set(key_of(new, *chosen))
            is_spoilt = any(map(names.issuperset, (*self.faults, *self.refused)))
            return not is_spoilt and all(new.option != o.option and key_of(new, o) not in self.apart for o in chosen)

        while len(chosen) < _MOST_AT_ONCE and (rest := list(filter(fits, rest))) and gain(best := max(rest, key=gain)):
            rest.remove(best)
            if not is_refused_at_once([*chosen, best]):
                chosen.append(best)
        return chosen

    def _ignored_among(self, settings):
        """Also closes the pairs that took effect, and sees that no witness holds without its option."""
        result = Result(request := request_for(settings))
        absent = (each for each in self.settings if request.keys().isdisjoint([each.option, *each.also_by]))
        self.false_witnesses |= {each.name: key_of(*settings) for each in absent if each.witness(result)}
        shown = [setting for setting in settings if setting.witness(result)]
        self.open -= {key_of(*pair) for pair in itertools.combinations(shown, 2)}
        return [setting.name for setting in settings if setting not in shown]


def test_each_option_has_a_setting():
    assert {setting.option for setting in SETTINGS} == Options.model_fields.keys()
    assert [each.name for each in SETTINGS if each.value == Options.model_fields[each.option].default] == []
    assert set().union(*GROUPS.values()) <= Options.model_fields.keys()


def test_each_pair_is_honoured_or_refused_or_unrelated(monkeypatch):
    monkeypatch.setattr("graphlathe.validation.timing._SECONDS", 0)  # or else each timing takes two seconds
    walk = Walk(SETTINGS)
    assert walk.faults == {}
    assert walk.refused - REFUSED_BY_THE_JOB == set()
    assert walk.false_witnesses == {}
