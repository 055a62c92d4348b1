"""Writes language_model.onnx: one attention layer with a cache and random weights, and a head tied to its table."""

import numpy as np
import onnx

TEXT = """
<ir_version: 8, opset_import: ["": 17]>
language_model (int64[batch,length] input_ids, float[batch,past,64] past)
    => (float[batch,length,256] logits, float[batch,total,64] present)
<float low = {-1e9}, int64 one = {1}>
{
    tokens = Gather (table, input_ids)
    keys = MatMul (tokens, projection)
    present = Concat <axis = 1> (past, keys)
    columns = Transpose <perm = [0, 2, 1]> (present)
    scores = MatMul (tokens, columns)
    shape = Shape (scores)
    everywhere = Expand (low, shape)
    seen = Shape <start = 1, end = 2> (past)
    count = Squeeze (seen)
    first_hidden = Add (count, one)
    mask = Trilu (everywhere, first_hidden)
    masked = Add (scores, mask)
    shares = Softmax (masked)
    hidden = MatMul (shares, present)
    logits = MatMul (hidden, head)
}
"""

random, model = np.random.default_rng(0), onnx.parser.parse_model(TEXT)
table, projection = (random.standard_normal((rows, 64), np.float32) / 4 for rows in (256, 64))
for name, array in {"table": table, "head": table.T, "projection": projection}.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
onnx.save(model, "language_model.onnx")
