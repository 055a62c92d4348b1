"""Small random networks, whose weights are large enough for int8. The rule cases have few such weights."""

from fuzzing.editing import rename
from graphs import model

_STEMS = [
    ("float[N,32]", "h = x"),
    ("float[N,T,32]", "h = x"),
    ("int64[N,T]", "h = Gather(rand(256, 32), x)"),
    ("float[N,4,6,6]", "h = Flatten(GlobalAveragePool(Relu(Conv(x, rand(32, 4, 3, 3) / 6, rand(32)))))"),
    ("float[N,3,6,7]", "h = Flatten(GlobalAveragePool(Relu(Conv(x, rand(32, 3, 4, 4) / 6, pads=[1, 0, 1, 2]))))"),
]
_BLOCKS = [
    "h = Relu(h @ (rand(32, 32) / 6) + rand(32))",
    "h = h + Tanh(h @ (rand(32, 48) / 6)) @ (rand(48, 32) / 7)",
    "h = LayerNormalization(h @ rand(32, 32) + h, rand(32), rand(32))",
    "h = h @ (rand(32, 32) / 6) + rand(32); h = h * (Erf(h / f32(2**0.5)) + f32(1)) * f32(0.5)",
    "h = (h * np.exp(2 * rand(32))) @ (rand(32, 32) / 40)",
]
_HEADS = [
    "h @ rand(32, 40)",
    "Softmax(h @ (rand(32, 40) / 6))",
    "h @ rand(32, 32), Tanh(h) * f32(1e-3)",
    "Concat(Abs(h @ rand(32, 4)) * f32(100), Sigmoid(h @ (rand(32, 36) / 3) - f32(4)), axis=-1)",
    "Where(np.arange(40) % 5 == 0, f32(-1e4), h @ rand(32, 40))",
    "y = h @ rand(32, 40); y, ArgMax(y, axis=-1)",
]
_ROWS = "Reshape(h, [-1, 32])"
_STATES = [
    ("float[1,32]", f"present = Tanh(past @ (rand(32, 32) / 4) + ReduceMax({_ROWS}, [0])); h = h + past"),
    ("float[P,32]", f"present = Concat(past, {_ROWS}, axis=0); h = Softmax(Tanh(h) @ Transpose(present)) @ present"),
]
_HIDINGS = [
    "Where(Unsqueeze(mask, [1]), {}, f32(-1e9))",
    "{} + (f32(1) - Cast(Unsqueeze(mask, [1]), to=FLOAT)) * f32(-1e4)",
]
_SCORES = "Tanh(h @ (rand(32, 32) / 6)) @ Transpose(Tanh(h), perm=[0, 2, 1])"


def random_text_network(rng):
    """Its tokens attend to those where the input `mask` is true, and its first output is `logits`."""
    (kind, stem), head = rng.choice(_STEMS[1:3]), rng.choice(_HEADS)
    attention = f"h = h + Softmax({rng.choice(_HIDINGS).format(_SCORES)}) @ (h @ (rand(32, 32) / 6))"
    blocks = [*rng.choices(_BLOCKS, k=rng.randint(0, 2)), *[attention] * rng.randint(1, 2)]
    proto = model("\n".join([stem, *rng.sample(blocks, len(blocks)), head]), x=kind, mask="bool[N,T]")
    rename(proto.graph, proto.graph.output[0].name, "logits")
    proto.graph.output[0].name = "logits"
    return proto


def random_network(rng):
    """If it hands a state back, that goes from the output `present` to the input `past`."""
    (kind, stem), blocks, head = rng.choice(_STEMS), rng.choices(_BLOCKS, k=rng.randint(1, 2)), rng.choice(_HEADS)
    if rng.random() < 0.65:
        return model("\n".join([stem, *blocks, head]), x=kind)
    state, step = rng.choice(_STATES)
    proto = model("\n".join([stem, *blocks, step, f"{head}, Identity(present)"]), x=kind, past=state)
    proto.graph.node[-1].output[0] = proto.graph.output[-1].name = "present"
    return proto
