"""ONNX's own node tests, about 2,200 models, through the optimizer: as they are, and with constant inputs."""

import functools
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from graphs import optimize, session

SHARDS = 8


@functools.cache
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def plain(data):
    return (
        numpy_helper.to_array(data)
        if isinstance(data, onnx.TensorProto)
        else np.asarray(data)
        if np.isscalar(data)
        else data
    )


def agrees(want, got, case):
    if isinstance(want, list):
        return isinstance(got, list) and len(want) == len(got) and all(map(agrees, want, got, [case] * len(want)))
    if want is None or got is None:
        return want is got
    want = plain(want)
    if want.shape != got.shape:
        return False
    if want.dtype == got.dtype == np.float16:  # the cases' own tolerance is one step of float16
        return np.allclose(got, want, rtol=max(case.rtol, 4e-3), atol=case.atol, equal_nan=True)
    if want.dtype.kind == "f" and got.dtype.kind == "f":
        return np.allclose(got, want, rtol=case.rtol, atol=case.atol, equal_nan=True)
    return np.array_equal(got, want)


def runs_correctly(model, feed, expected, case):
    try:
        return agrees(list(expected), session(model).run(None, feed), case)
    except Exception:
        return False


def with_constant_inputs(model, feed):
    frozen = onnx.ModelProto()
    frozen.CopyFrom(model)
    frozen.ir_version = max(frozen.ir_version, 4)
    tensors = {info.name for info in model.graph.input if info.type.HasField("tensor_type")}
    frozen.graph.initializer.extend(numpy_helper.from_array(feed[name], name) for name in feed if name in tensors)
    del frozen.graph.input[:]
    frozen.graph.input.extend(info for info in model.graph.input if info.name not in tensors)
    return frozen, {name: data for name, data in feed.items() if name not in tensors}


@pytest.mark.xdist_group("node_models")  # onnx takes long to generate them, so one process does
@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_models_stay_valid_and_right(shard):
    faults, compared = [], 0
    for case in node_tests()[shard::SHARDS]:
        inputs, expected = case.data_sets[0]
        feed = {info.name: plain(data) for info, data in zip(case.model.graph.input, inputs, strict=False)}
        for model, fed in ((case.model, feed), with_constant_inputs(case.model, feed)):
            was_right = runs_correctly(model, fed, expected, case)
            for options in ({"level": 2}, {"level": 0, "format": "flat"})[: 2 if fed is feed else 1]:
                try:
                    result, _ = optimize(model, **options)
                    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
                    onnx.checker.check_model(result)
                except Exception as error:
                    faults.append(f"{case.name}, {options}: {error!r}")
                    continue
                compared += was_right
                if was_right and not runs_correctly(result, fed, expected, case):
                    faults.append(f"{case.name}, {options}, {len(fed)} inputs: wrong")
    assert not faults, "\n".join(faults)
    assert compared > 300
