"""What a model computes in onnxruntime, on those inputs for which the specification defines it."""

import functools
import threading

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from fuzzing.editing import nodes_in, out_of_bodies, with_outputs
from graphs import SIZES, feed_for, session

NEEDS_ELEMENTS = {"Attention", "ConvInteger", "Einsum", "InstanceNormalization", "TopK", "RotaryEmbedding"}
"""onnxruntime refuses or crashes on an empty input to these."""
EXTREMES = (np.nan, np.inf, -np.inf, 0.0, -0.0)


def observer(proto, ops):
    """A function from a feed to each node of these ops with what it reads, or to None if one stands in a body."""
    if not any(node.op_type in ops for node in nodes_in(proto)):
        return lambda feed: []
    flat = out_of_bodies(proto)
    nodes = [node for node in flat.graph.node if node.op_type in ops]
    if len(nodes) < sum(node.op_type in ops for node in nodes_in(flat)):
        return lambda feed: None
    wanted = list({name: None for node in nodes for name in node.input if name})
    runner = functools.cache(lambda: session(with_outputs(flat, wanted)))

    def operands(feed):
        arrays = dict(zip(wanted, runner().run(None, feed), strict=True))
        return [(node, [arrays.get(name) for name in node.input]) for node in nodes]

    return operands


def operands_of(proto, ops, feed):
    return observer(proto, ops)(feed)


def _is_specified(text, broadcasts, joins, feed):
    """onnxruntime accepts some things that the specification forbids: an Expand to a shape that is no vector, a slope
    that grows a PRelu, a Concat with an empty operand of any shape, and a Reshape with `allowzero` to both 0 and -1."""
    for node, (x, other) in broadcasts(feed) or ():
        if other.ndim != 1 if node.op_type == "Expand" else np.broadcast(x, other).shape != x.shape:
            return False
    found = joins(feed)
    for node, arrays in found or ():
        parameter = node.attribute[0].i if node.attribute else 0
        if node.op_type == "Concat" and len({tuple(np.delete(array.shape, parameter)) for array in arrays}) > 1:
            return False
        if node.op_type == "Reshape" and parameter and {0, -1} <= set(arrays[1].flat):
            return False
    may_be_hidden = found is None and (b"Concat" in text or b"allowzero" in text)
    return not may_be_hidden or all(array.size for array in feed.values())


def run(runner, feed, seconds):
    """A mutation may have made a Loop endless."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    if not seconds:
        return runner.run(None, feed, options)
    alarm = threading.Timer(seconds, setattr, (options, "terminate", True))
    alarm.start()
    try:
        return runner.run(None, feed, options)
    finally:
        alarm.cancel()


def run_all(proto, feeds):
    """onnxruntime's BatchNormalization in training mode may write into its weights, so each run gets new ones."""
    text = proto.SerializeToString()
    runner = None if b"training_mode" in text else session(proto)
    return [run(runner or session(proto), feed, 60 * (b"Loop" in text)) for feed in feeds]


def varied(feed, seed, *, with_extremes=False):
    """Other values in the same shapes: integers of both signs, and floats that often tie or land on a step."""
    random, result = np.random.default_rng(seed), {}
    for name, array in feed.items():
        data = array
        if array.dtype.kind in "iu" and array.size > 1:
            data = random.integers(-100, 256, array.shape)
        elif array.dtype.kind == "f":
            data = np.round(array * 4) / 4
            if with_extremes:
                data = np.where(random.random(array.shape) < 0.3, random.choice(EXTREMES, array.shape), array)
        result[name] = np.asarray(data).astype(array.dtype)
    return result


def feeds_for(proto):
    """Each is made when it is needed. The last one has NaN and infinities."""
    needs_elements, feeds = any(node.op_type in NEEDS_ELEMENTS for node in nodes_in(proto)), []
    for seed, sizes in enumerate(SIZES[:3] if needs_elements else SIZES):
        feeds.append(feed_for(proto, sizes, seed))
        yield feeds[-1]
    yield varied(feeds[1], 0)
    yield varied(feeds[0], 1, with_extremes=True)


def accepted_runs(proto, feeds):
    """The feeds that a model accepts, with its results. Its outputs get their types from the first."""
    for info in proto.graph.output:
        info.ClearField("type")
    runner, text = session(proto), proto.SerializeToString()
    joining = ("Concat", "Reshape") if b"Concat" in text or b"allowzero" in text else ()
    observers = observer(proto, ("Expand", "PRelu")), observer(proto, joining)
    for feed in feeds:
        try:
            results = run(runner, feed, 1 * (b"Loop" in text))
            if not _is_specified(text, *observers, feed):
                continue
        except Exception:
            continue
        for info, array in zip(proto.graph.output, results, strict=True):
            if not info.HasField("type"):
                dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
                info.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * array.ndim))
        yield feed, results


def first_run(proto):
    """Raises unless the model is valid and accepts some inputs."""
    found = next(accepted_runs(proto, feeds_for(proto)))
    onnx.checker.check_model(proto, full_check=True)
    return found


def results_of(proto, feeds):
    """Raises unless the model is valid and accepts some of these inputs."""
    feeds = [feed for feed, _ in accepted_runs(proto, feeds)]
    onnx.checker.check_model(proto, full_check=True)
    # Anew, because a rejected run has drawn random numbers too, and the types may keep the model from loading.
    return list(zip(feeds, run_all(proto, feeds), strict=True))
