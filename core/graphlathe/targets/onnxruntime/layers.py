"""Normalizations with the sum before them, activations with their bias, and rotary embeddings."""

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.dim import minimum
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.arithmetic import orders
from graphlathe.ops.parameters import axis_of, windows_of
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import number, op, var
from graphlathe.rewrite.rule import RuleSet, require

rule = RuleSet()
x = var("x")


def require_float(value: Value) -> None:
    require(value.dtype in (dtypes.FLOAT, dtypes.FLOAT16), "the op takes only float32 and float16")


def without_bias(value: Value) -> tuple[Value, Value]:
    """The value before a constant row was added to it, and that row."""
    add = value.made_for_one_by("Add")
    for source, bias in orders(add) if add else ():
        if bias.const and value.shape and bias.shape == value.dims[-1:] and source.shape == value.shape:
            return source, bias
    return value, ABSENT


def _normalized_sum(node: Node) -> Node:
    x, *parameters = node.inputs
    require_float(x)
    require(x.rank in (2, 3) and axis_of(node) == len(x.dims) - 1, "it is not over the last of two or three axes")
    is_plain = all(
        value.const and value.shape == x.dims[-1:] and value.dtype == x.dtype for value in parameters if value
    )
    require(
        is_plain and not any(node.outputs[1:]), "its scale and bias are no constant rows, or its statistics are read"
    )
    return require(x.made_by("Add"), "no Add precedes it")


def _lookup(term: Value) -> tuple[Value, Value] | None:
    """The table and the indices of which a value is made. The first rows of a table have no indices."""
    node = term.made_for_one_by("Gather", "Slice")
    if not (node and node.inputs[0].const):
        return None
    table = node.inputs[0]
    if node.op == "Gather":
        return (table, node.inputs[1]) if table.rank == 2 and axis_of(node) == 0 else None
    windows, axis = windows_of(node) or {}, len(table.dims) - 2
    is_prefix = windows.keys() == {axis} and (windows[axis].first, windows[axis].step) == (0, 1)
    return (table, ABSENT) if is_prefix and set(table.dims[:axis]) <= {1} else None


@rule(
    "LayerNormalization",
    exact=False,
    assumes="token, segment and position ids are not negative, which EmbedLayerNormalization refuses",
)
def fuse_embed_layer_normalization(node: Node, build: Builder) -> Value:
    """LayerNormalization(Gather(words) + Gather(positions) + Gather(segments)) = EmbedLayerNormalization"""
    total = _normalized_sum(node)
    terms = [
        part for value in total.inputs for part in (value.maker.inputs if value.made_for_one_by("Add") else [value])
    ]
    lookups = [
        found
        for term in terms
        if (found := _lookup(term)) and len(term.dims) > 1 and term.dims[-1] == node.output.dims[-1]
    ]
    require(len(lookups) == len(terms) < 4 and node.input(2), "it is not the sum of two or three tables' rows")
    tokens = node.output.dims[:-1]
    lookups.sort(key=lambda found: (found[1].shape != tokens, -found[0].tensor.size))
    (words, ids), *segment, (places, positions) = lookups
    fits = len(tokens) == 2 and all(indices.shape == tokens for _, indices in (lookups[0], *segment))
    lengths = (tokens[-1], minimum(tokens[-1], places.dims[-2]))  # a longer text fails in both forms
    fits = fits and all(term.dims[-2] in lengths and term.dims[:-2] in ((), (1,), tokens[:1]) for term in terms)
    require(fits, "the ids have other shapes than the op takes")

    def narrow(indices: Value) -> Value:
        rows = build.op("Unsqueeze", indices, [0]) if indices.rank == 1 else indices
        return rows and build.op("Cast", rows, to=dtypes.INT32)

    [(segments, kinds)] = segment or [(ABSENT, ABSENT)]
    table = places if places.rank == 2 else build.const(places.tensor.reshaped(places.tensor.shape[-2:]))
    operands = narrow(ids), narrow(kinds), words, table, segments, *node.inputs[1:], ABSENT, narrow(positions)
    is_read = len(total.output.users) > 1
    result, *rest = build.multi(
        "com.microsoft::EmbedLayerNormalization", 2 + is_read, *operands, epsilon=node.attr("epsilon")
    )
    build.also_replaced |= {total.output: rest[-1]} if is_read else {}
    return result


@rule("LayerNormalization", "RMSNormalization", emits="com.microsoft::SkipLayerNormalization", exact=False)
def fuse_skip_normalization(node: Node, build: Builder) -> Value:
    """LayerNormalization(x + bias + skip) = SkipLayerNormalization, and likewise for RMSNormalization"""
    total = _normalized_sum(node)
    shape = total.output.dims
    skips = (shape, shape[-2:], (1, *shape[1:])) if len(shape) == 3 else (shape,)
    ways = [(a, b) for a, b in orders(total) if a.shape == shape and b.shape in skips]
    require(ways and not any(value.const for value in total.inputs), "its operands have other shapes than the op takes")
    first, skip = max(ways, key=lambda way: bool(without_bias(way[0])[1]))
    source, bias = without_bias(first)
    is_rms, is_read = node.op == "RMSNormalization", len(total.output.users) > 1
    parameters = [node.inputs[1]] if is_rms else [node.inputs[1], node.input(2)]
    result, *rest = build.multi(
        f"com.microsoft::Skip{'Simplified' * is_rms}LayerNormalization",
        [True, False, False, True] if is_read else 1,
        source,
        skip,
        *parameters,
        bias,
        epsilon=node.attr("epsilon"),
    )
    build.also_replaced |= {total.output: rest[-1]} if is_read else {}
    return result


@rule("Gelu", exact=False)
def fuse_bias_gelu(node: Node, build: Builder) -> Value:
    """Gelu(x + bias) = BiasGelu(x, bias), or FastGelu for the approximation with Tanh"""
    require_float(node.output)
    source, bias = without_bias(node.inputs[0])
    require(source.rank, "its input has no known axes")
    name = "FastGelu" if node.attr("approximate") == "tanh" else "BiasGelu" if bias else "Gelu"
    return build.op(f"com.microsoft::{name}", source, bias)


@rule(x * (op.Sigmoid(x * number("alpha")) | op.Sigmoid(x)), emits="com.microsoft::QuickGelu", exact=False)
def fuse_quick_gelu(build: Builder, x: Value, alpha: float = 1) -> Value:
    """x · Sigmoid(x · k) = QuickGelu(x, k)"""
    require_float(x)
    require(not x.made_by("Conv"), "it would keep a Conv out of onnxruntime's blocked layout")
    return build.op("com.microsoft::QuickGelu", x, alpha=float(alpha))


@rule("RotaryEmbedding", emits="com.microsoft::RotaryEmbedding", exact=False)
def use_runtime_rotary_embedding(node: Node, build: Builder) -> Value:
    """RotaryEmbedding with tables for each token = onnxruntime's, which looks positions up in its tables"""
    x, *tables, positions = map(node.input, range(4))
    require_float(x)
    half = tables[0].dims[-1:]
    require(x.rank in (3, 4) and half and isinstance(half[0], int), "its tables have no fixed width")
    unexpanded = [grown.inputs[0] if (grown := table.made_by("Expand")) else table for table in tables]
    if not positions and all(a.shape == (1, *b.dims[1:]) for a, b in zip(unexpanded, tables, strict=True)):
        positions, tables = build.const([0]), [build.op("Squeeze", table, [0]) for table in unexpanded]
    elif not positions:
        tokens = build.op("Shape", tables[0], end=2)
        count = build.op("Range", 0, build.op("ReduceProd", tokens, keepdims=0), 1)
        positions, tables = build.op("Reshape", count, tokens), [build.op("Flatten", table, axis=2) for table in tables]
    heads = node.attr("num_heads") if x.rank == 3 else x.dims[1]
    require(isinstance(heads, int), "its heads have no fixed number")
    return build.op("com.microsoft::RotaryEmbedding", x, positions, *tables, **node.attrs | {"num_heads": heads})
