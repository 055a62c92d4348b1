"""Small models and measurements for the tests of int8."""

import numpy as np
import onnx
import onnxruntime

from graphs import ops, optimize, session

MLP = "Tanh(Tanh(x @ (rand(64, 64) / 8) + rand(64)) @ (rand(64, 64) / 8)) @ (rand(64, 64) / 8)"
CNN = """
    conv = lambda v: Conv(v, rand(16, 16, 3, 3) / 12, rand(16) / 4, pads=[1] * 4)
    h = Relu(conv(x))
    GlobalAveragePool(Relu(conv(MaxPool(h + conv(h), kernel_shape=[2, 2]))))
"""
ROWS, IMAGE = "float[N,64]", "float[N,16,8,8]"


def samples(*shape, count=6, seed=0):
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal(shape, np.float32)} for _ in range(count)]


def to_int8(proto, **options):
    return optimize(proto, precision="int8", validation="auto", **options)


def error(before, after, feeds):
    runner = onnxruntime.InferenceSession(after.SerializeToString())
    want, got = (np.concatenate([each.run(None, f)[0] for f in feeds]) for each in (session(before), runner))
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def kernels(proto, folder):
    """The ops that onnxruntime makes of a model."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "kernels.onnx")
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return ops(onnx.load(folder / "kernels.onnx")).split()
