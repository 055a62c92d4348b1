"""Small models, each made to provoke one behaviour of the service."""

import io
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

STUCK_RUNTIME = Path(__file__).with_name("stuck_runtime.py")
HEADER = '<ir_version: 10, opset_import: ["" : 21, "custom" : 1]>\n'
REDUCIBLE_TEXT = HEADER + "g (float[N,3] x) => (float[N,3] y) { t = Transpose(x)  u = Transpose(t)  y = Relu(u) }"


def _binary(graph):
    return onnx.parser.parse_model(HEADER + graph).SerializeToString()


REDUCIBLE = onnx.parser.parse_model(REDUCIBLE_TEXT).SerializeToString()
UNRUNNABLE = _binary("g (float[2] x) => (float[2] y) { y = custom.Mystery(x) }")


def endless(megabytes=0):
    """Validating this model never ends, and holds that much memory meanwhile."""
    return _binary(f"""
        g (float[1] x) => (float[1] y)
        <int64 trips = {{{2**62}}}, bool go = {{1}}, int64[1] size = {{{1 + megabytes * 2**18}}}> {{
            wide = Expand(x, size)
            last = Loop(trips, go, wide) <body = step (int64 i, bool more, float[?] v) => (bool again, float[?] w) {{
                again = Identity(more)
                w = Sin(v)
            }}>
            y = ReduceMax(last)
        }}""")


def with_weights(rows=64, location=None):
    """A model and its weights' bytes, which lie in the model unless they have an external `location`."""
    model = onnx.parser.parse_model(HEADER + f"g (float[N,{rows}] x) => (float[N,256] y) {{ y = MatMul(x, w) }}")
    weights = np.random.default_rng(0).standard_normal((rows, 256), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    if location:
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString(), weights.tobytes()


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def op_types(model_bytes):
    return [node.op_type for node in onnx.load_from_string(model_bytes).graph.node]


def weights_of(model):
    return onnx.numpy_helper.to_array(model.graph.initializer[0]).tobytes()
