"""Small models written as expressions, and an independent way to run and compare them.

    model("t = Transpose(x); Relu(t) * 2.0, t", x="float[N,3]")

A capitalized name is an op, and keywords are its attributes (`n=2` asks for two outputs). The last expression gives the
outputs. Lists become int64 constants and numbers take the type of the first input; `rand(2, 3)` is a weight.
`MS_Gelu` is an op of the domain com.microsoft.
"""

import ast
import itertools
import math

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

import graphlathe

DOMAINS = ("local", "vendor", "ai.graphlathe", "ai.graphlathe.kernel")
SIZES = ((2, 3, 5, 4), (4, 6, 2, 3), (1, 1, 1, 1), (0, 2, 3, 1), (3, 0, 1, 2), (1, 4, 0, 0))
"""For each run, the sizes of the dynamic dims in the order of their appearance."""


class Symbol:
    def __init__(self, name, scope):
        self.name, self.scope = name, scope

    def __neg__(self):
        return self.scope["Neg"](self)

    __array_ufunc__ = None


for _method, _op in {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "truediv": "Div",
    "matmul": "MatMul",
    "pow": "Pow",
}.items():
    setattr(Symbol, f"__{_method}__", lambda a, b, op=_op: a.scope[op](a, b))
    setattr(Symbol, f"__r{_method}__", lambda a, b, op=_op: a.scope[op](b, a))


class Scope(dict):
    def __init__(self, graph):
        self.graph, self.ids, random = graph, itertools.count(), np.random.default_rng(0)
        self.dtype = helper.tensor_dtype_to_np_dtype(graph.input[0].type.tensor_type.elem_type if graph.input else 1)
        super().__init__(
            {info.name: Symbol(info.name, self) for info in graph.input},
            np=np,
            math=math,
            END=2**63 - 1,
            rand=lambda *shape: random.standard_normal(shape).astype(self.dtype if self.dtype.kind == "f" else "f"),
            fill=lambda number: numpy_helper.from_array(np.array([number])),
            f16=np.float16,
            f32=np.float32,
            **{name: getattr(onnx.TensorProto, name) for name in onnx.TensorProto.DataType.keys()},  # noqa: SIM118
        )

    def name_of(self, operand):
        if operand is None or isinstance(operand, Symbol):
            return operand.name if operand else ""
        array = np.asarray(operand, self.dtype if type(operand) is float else None)
        if isinstance(operand, list) and array.dtype == np.float64:
            array = array.astype(self.dtype if array.size else np.int64)
        self.graph.initializer.append(numpy_helper.from_array(array, f"c{next(self.ids)}"))
        return self.graph.initializer[-1].name

    def __missing__(self, op):
        if not op[0].isupper():
            raise KeyError(op)

        def call(*operands, n=1, **attributes):
            inputs, outputs = list(map(self.name_of, operands)), [f"v{next(self.ids)}" for _ in range(n)]
            domain = "com.microsoft" if op.startswith("MS_") else None
            self.graph.node.append(
                helper.make_node(op.removeprefix("MS_"), inputs, outputs, domain=domain, **attributes)
            )
            symbols = [Symbol(name, self) for name in outputs]
            return symbols[0] if n == 1 else symbols

        return call


def parse(text, opset=18, ir_version=10, **weights):
    """A model from the ONNX text of its graph, which may be followed by functions of the domain `local`."""
    domains = "".join(f', "{domain}": 1' for domain in DOMAINS if f"{domain}." in text)
    proto = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]> g {text}')
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return proto


def model(code, opset=18, **inputs):
    inputs = inputs or {"x": "float[N,3]"}
    proto = parse(f"({', '.join(f'{kind} {name}' for name, kind in inputs.items())}) => () {{}}", opset)
    if "MS_" in code:
        proto.opset_import.add(domain="com.microsoft", version=1)
    *statements, last = ast.parse("\n".join(line.strip() for line in code.splitlines())).body
    scope = Scope(proto.graph)
    exec(compile(ast.Module(statements, []), "<graph>", "exec"), scope)
    results = eval(compile(ast.Expression(last.value), "<graph>", "eval"), scope)
    for symbol in results if isinstance(results, tuple | list) else [results]:
        proto.graph.output.add(name=symbol.name)
    return declare_outputs(proto)


def declare_outputs(proto):
    """Give the outputs the type and rank that a run shows."""
    for info, array in zip(proto.graph.output, next(runs(proto))[1], strict=True):
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        info.CopyFrom(helper.make_tensor_value_info(info.name, dtype, [None] * array.ndim))
    return proto


def session(proto):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.disable_prepacking", "1")  # it changes the last bits of a MatMul
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def feed_for(proto, sizes, seed=0):
    random, named, feed = np.random.default_rng(seed), {}, {}
    defaults = {tensor.name for tensor in proto.graph.initializer}
    for info in proto.graph.input:
        tensor = info.type.tensor_type
        shape = [
            dim.dim_value
            if dim.HasField("dim_value")
            else named.setdefault(dim.dim_param or len(named), sizes[len(named) % 4])
            for dim in tensor.shape.dim
        ]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        data = (
            random.standard_normal(shape) * 2
            if dtype.kind == "f"
            else random.integers(0, 2 if dtype.kind == "b" else 3, shape)
        )
        if info.name not in defaults:
            feed[info.name] = np.asarray(data, dtype)
    return feed


def runs(proto, feeds=None):
    """Each set of inputs that the model accepts, with its results."""
    runner, errors = session(proto), []
    feeds = feeds or [feed_for(proto, sizes, seed) for seed, sizes in enumerate(SIZES)]
    for feed in feeds:
        try:
            yield feed, runner.run(None, feed)
        except (RuntimeError, ort_errors.Fail, ort_errors.InvalidArgument, ort_errors.RuntimeException) as error:
            errors.append(error)
    assert len(errors) < len(feeds), errors[0]


def assert_equivalent(before, after, feeds=None, exact=False):
    onnx.checker.check_model(after)
    runner = session(after)
    for feed, wanted in runs(before, feeds):
        for want, got in zip(wanted, runner.run(None, feed), strict=True):
            want, got = np.asarray(want), np.asarray(got)
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            if want.dtype.kind == "f" and not exact:
                tolerance = 1e-2 if want.dtype == np.float16 else 1e-4
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(got, want)
                if want.dtype.kind == "f":
                    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def optimize(proto, **options):
    """The optimized model and the report. Validation is off, since the tests judge for themselves."""
    with graphlathe.optimize(proto, **{"validation": "off"} | options) as result:
        return result.to_proto(), result.report


def fired(report):
    return {name for step in report.passes for name in step.rules}


def ops(proto):
    """The op types of a graph or model in order, with bodies in braces."""
    graph = getattr(proto, "graph", proto)
    return " ".join(
        node.op_type + "".join(f"{{{ops(a.g)}}}" for a in node.attribute if a.HasField("g")) for node in graph.node
    )
