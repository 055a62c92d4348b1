"""The standard Attention as whichever of onnxruntime's three attention ops can express it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.masks import Masking, may_empty_a_row
from graphlathe.ops.parameters import axis_of
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.rule import Mismatch, RuleSet, require
from graphlathe.targets.onnxruntime.layers import require_float, without_bias

rule = RuleSet()
_HEADS_FIRST = [0, 2, 1, 3]
_UNDERSTOOD = {"is_causal", "kv_num_heads", "q_num_heads", "scale"}


class _Heads(NamedTuple):
    number: int
    groups: int
    size: int
    value_size: int


def _heads_of(node: Node) -> _Heads:
    query, key, value = (operand.dims for operand in node.inputs[:3])
    require(len(query) == len(key) == len(value) in (3, 4), "its operands' axes are unknown")
    count, groups = (node.attr("q_num_heads"), node.attr("kv_num_heads")) if len(query) == 3 else (query[1], key[1])
    if not (
        isinstance(count, int) and isinstance(groups, int) and isinstance(query[-1], int) and isinstance(value[-1], int)
    ):
        raise Mismatch("its heads have no fixed number and size")
    is_packed = len(query) == 3
    return _Heads(
        count, groups, query[-1] // count if is_packed else query[-1], value[-1] // groups if is_packed else value[-1]
    )


def _packed(x: Value, build: Builder) -> Value:
    if x.rank == 3:
        return x
    return build.op("Reshape", build.op("Transpose", x, perm=_HEADS_FIRST), [0, 0, x.dims[1] * x.dims[3]])  # type: ignore[list-item]


def _apart(x: Value, count: int, size: int, build: Builder) -> Value:
    return x if x.rank == 4 else build.op("Transpose", build.op("Reshape", x, [0, 0, count, size]), perm=_HEADS_FIRST)


def _bias_of(node: Node, build: Builder) -> tuple[Value, Value]:
    """The mask as numbers to add, with four axes. If a row may be wholly masked, also which rows are not.

    The standard op gives zeros for such a row, and these give NaN.
    """
    mask, kind = node.input(3), dtypes.to_numpy(node.output.dtype)
    if not mask:
        return ABSENT, ABSENT
    require(mask.rank in (2, 3, 4), "its mask's axes are unknown")
    lowest, may_be_empty = np.asarray(np.finfo(kind).min), may_empty_a_row([Masking(node, mask)])
    if mask.dtype == dtypes.BOOL:
        mask, may_be_empty = build.op("Where", mask, np.zeros((), kind), lowest), True
    elif may_be_empty:
        mask = build.op("Max", mask, lowest)
    mask = build.op("Unsqueeze", mask, list(range(4 - len(mask.dims)))) if mask.rank != 4 else mask
    if not may_be_empty:
        return mask, ABSENT
    return mask, build.op("Cast", build.op("Greater", build.op("ReduceMax", mask, [-1]), lowest), to=mask.dtype)


def _projection(node: Node, build: Builder) -> list[Value] | None:
    """The input, the weight and the bias, if one product makes the queries, the keys and the values."""
    operands, split = node.inputs[:3], node.inputs[0].made_by("Split")
    if not (split and len(split.outputs) == 3 and set(split.outputs) == set(operands) and operands[0].rank == 3):
        return None
    source, bias = without_bias(split.inputs[0])
    product = source.made_for_one_by("MatMul")
    is_private = all(len(value.users) == 1 for value in (*operands, split.inputs[0])) and axis_of(split) == 2
    if not (product and bias and is_private and product.inputs[1].const and product.inputs[1].rank == 2):
        return None
    parts = np.split(np.arange(bias.tensor.size), np.cumsum([value.dims[2] for value in split.outputs])[:2])
    columns = np.concatenate([parts[split.outputs.index(value)] for value in operands])
    return [
        product.inputs[0],
        *(build.const(value.tensor.array()[..., columns]) for value in (product.inputs[1], bias)),
    ]


@rule("Attention", emits="com.microsoft::MultiHeadAttention", exact=False)
def use_runtime_attention(node: Node, build: Builder) -> Sequence[Value]:
    """Attention = MultiHeadAttention; GroupQueryAttention for grouped heads; or its Attention, with the projection"""
    require_float(node.output)
    is_plain = all(
        name in _UNDERSTOOD or value == node.operator.defaults.get(name) for name, value in node.attrs.items()
    )
    require(is_plain and len(node.inputs) < 7 and not any(node.outputs[3:]), "it uses more than those ops have")
    heads, (query, key, value, _, *pasts) = _heads_of(node), map(node.input, range(6))
    is_self = query.dims[-2] == key.dims[-2]
    require(is_self or not node.attr("is_causal"), "it is causal, but its queries and keys may differ in length")
    require(not (node.attr("is_causal") and node.input(3)), "it is causal and masked, which may leave a row no key")
    require(value.dtype == query.dtype, "its queries and values differ in type")
    require(any(pasts) or not any(node.outputs[1:]), "it starts a cache")
    bias, live_rows = _bias_of(node, build)
    scale, causal = node.attr("scale") or 1 / math.sqrt(heads.size), node.attr("is_causal")
    shared = {"num_heads": heads.number, "scale": scale, "attention_bias": bias}
    presents: Sequence[Value] = ()
    if not any(pasts) and heads.number == heads.groups and (projection := _projection(node, build)):
        sizes = [heads.number * size for size in (heads.size, heads.size, heads.value_size)]
        result = build.op(
            "com.microsoft::Attention", *projection, qkv_hidden_sizes=sizes, unidirectional=causal, **shared
        )
    elif heads.number == heads.groups:
        result, *presents = _multi_head([query, key, value], pasts, build, unidirectional=causal, **shared)
    elif is_self and not any(pasts) and heads.size == heads.value_size and heads.size % 8 == 0:
        result = _grouped([query, key, value], heads, build, causal=None if causal else 0, **shared)
    else:
        # With a cache, GroupQueryAttention takes several tokens only in a batch of one. So the heads are repeated.
        require(not (causal and any(pasts)), "its grouped heads are causal and have a cache")
        whole = [_apart(x, heads.groups, size, build) for x, size in ((key, heads.size), (value, heads.value_size))]
        presents = [build.op("Concat", past, x, axis=2) if past else x for past, x in zip(pasts, whole, strict=True)]
        owners = np.arange(heads.groups).repeat(heads.number // heads.groups)
        repeated = [build.op("Gather", x, owners, axis=1) for x in presents]
        [result] = _multi_head([query, *repeated], [], build, unidirectional=causal, **shared)
    if live_rows and live_rows.dims[1] == 1:
        result, live_rows = build.op("Mul", result, build.op("Squeeze", live_rows, [1])), ABSENT
    if live_rows or query.rank == 4:
        result = _apart(result, heads.number, heads.value_size, build)
        result = build.op("Mul", result, live_rows) if live_rows else result
    return [result if query.rank == 4 else _packed(result, build), *presents][: len(node.outputs)]


def _multi_head(operands: list[Value], pasts: list[Value], build: Builder, **parameters: object) -> Sequence[Value]:
    """Keys and values may keep their heads apart, unless they go into a cache."""
    query, *rest = operands
    rest = [_packed(x, build) for x in rest] if any(pasts) else rest
    return build.multi(
        "com.microsoft::MultiHeadAttention",
        3 if any(pasts) else 1,
        _packed(query, build),
        *rest,
        **dict(zip(("past_key", "past_value"), pasts, strict=False)),
        **parameters,
    )


def _grouped(operands: list[Value], heads: _Heads, build: Builder, **parameters: object) -> Value:
    query, key, value = (_packed(x, build) for x in operands)
    total = build.op("Cast", build.op("Shape", query, start=1, end=2), to=dtypes.INT32)
    lasts = build.op("Expand", build.op("Sub", total, 1), build.op("Shape", query, end=1))
    lengths = {"seqlens_k": lasts, "total_sequence_length": total, "kv_num_heads": heads.groups}
    return build.multi("com.microsoft::GroupQueryAttention", 3, query, key, value, **lengths, **parameters)[0]
