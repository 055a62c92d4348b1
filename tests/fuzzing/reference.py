"""What a model computes in onnxruntime, on those inputs for which the specification defines it."""

import threading

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from fuzzing.editing import out_of_bodies, with_outputs
from graphs import SIZES, feed_for, session

NEEDS_ELEMENTS = {"Attention", "Einsum", "TopK", "RotaryEmbedding"}
"""onnxruntime refuses or crashes on an empty input to these."""


def operands_of(proto, ops, feed):
    """Each node of these ops, with what it reads. None if one stands in a body, out of sight."""
    flat = out_of_bodies(proto)
    if any(op.encode() in a.g.SerializeToString() for node in flat.graph.node for a in node.attribute for op in ops):
        return None
    nodes = [node for node in flat.graph.node if node.op_type in ops]
    wanted = list({name: None for node in nodes for name in node.input if name})
    arrays = dict(zip(wanted, session(with_outputs(flat, wanted)).run(None, feed), strict=True)) if nodes else {}
    return [(node, [arrays.get(name) for name in node.input]) for node in nodes]


def is_specified(proto, feed):
    """onnxruntime accepts two things that the specification forbids: a Concat with an empty operand of any shape, and
    a Reshape with `allowzero` to both 0 and -1."""
    found = operands_of(proto, ("Concat", "Reshape"), feed)
    for node, arrays in found or ():
        parameter = node.attribute[0].i if node.attribute else 0
        if node.op_type == "Concat" and len({tuple(np.delete(array.shape, parameter)) for array in arrays}) > 1:
            return False
        if node.op_type == "Reshape" and parameter and {0, -1} <= set(arrays[1].flat):
            return False
    return found is not None or all(array.size for array in feed.values())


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


def results_of(proto, nudge=0.0):
    """The inputs that a model accepts, with its results. Its outputs get their types on the way."""
    for info in proto.graph.output:
        info.ClearField("type")
    runner, feeds, text = session(proto), [], proto.SerializeToString()
    for seed, sizes in enumerate(SIZES[:3] if any(op.encode() in text for op in NEEDS_ELEMENTS) else SIZES):
        feed = feed_for(proto, sizes, seed)
        try:
            results = run(runner, feed, 1 * (b"Loop" in text))
            if not (b"Concat" in text or b"allowzero" in text) or is_specified(proto, feed):
                feeds.append({name: nudged(array, nudge) for name, array in feed.items()})
        except Exception:
            continue
        for info, array in zip(proto.graph.output, results, strict=True) if len(feeds) == 1 else ():
            if not info.HasField("type"):
                dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
                info.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * array.ndim))
    onnx.checker.check_model(proto, full_check=True)
    # Anew, because a rejected run has drawn random numbers too, and the types may keep the model from loading.
    return list(zip(feeds, run_all(proto, feeds), strict=True))


def nudged(array, share):
    return np.asarray(array * array.dtype.type(1 + share)) if array.dtype.kind == "f" else array
