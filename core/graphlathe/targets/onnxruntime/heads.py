"""Writing a standard Attention node with onnxruntime's ops, which want their heads packed and their mask as numbers."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from graphlathe.ir import Node, Value, dtypes
from graphlathe.ir.graph import ABSENT
from graphlathe.matching.masks import Masking, may_empty_a_row
from graphlathe.rewrite.bodies import Body, with_bodies
from graphlathe.rewrite.builder import Builder

_HEADS_FIRST = [0, 2, 1, 3]
_SHARE_OF_LOWEST = 0.625
"""What stands for -∞ in float32 lies below a finite fill, and survives CUDA's multiplying it by log₂e."""


class Heads(NamedTuple):
    number: int
    groups: int
    size: int
    value_size: int


def heads_of(node: Node) -> Heads | None:
    """None unless their numbers and sizes are fixed."""
    query, key, value = (operand.dims for operand in node.inputs[:3])
    is_packed = len(query) == 3
    counts = (node.attr("q_num_heads"), node.attr("kv_num_heads")) if is_packed else (query[1], key[1])
    fixed = [dim for dim in (*counts, query[-1], value[-1]) if isinstance(dim, int)]
    if len(fixed) < 4:
        return None
    number, groups, size, value_size = fixed
    return Heads(number, groups, size // number, value_size // groups) if is_packed else Heads(*fixed)


class AttentionWriter:
    """Each public method is one way to write the node, and returns what stands for its outputs."""

    def __init__(self, build: Builder, node: Node, heads: Heads) -> None:
        self._build, self._node, self._heads = build, node, heads
        self._query, self._key, self._value = node.inputs[:3]
        self._pasts, self._is_causal = [node.input(4), node.input(5)], node.attr("is_causal")
        self._bias, self._live_rows = self._additive_mask()

    def projecting(self, x: Value, weights: Value, bias: Value) -> Sequence[Value]:
        """Together with the one product of which the queries, the keys and the values are split off."""
        build, heads, parts = self._build, self._heads, self._query.maker.outputs
        spans = np.split(np.arange(bias.tensor.size), np.cumsum([part.dims[2] for part in parts])[:2])
        columns = np.concatenate([spans[parts.index(operand)] for operand in self._node.inputs[:3]])
        constants = [build.const(value.tensor.array()[..., columns]) for value in (weights, bias)]
        sizes = [heads.number * size for size in (heads.size, heads.size, heads.value_size)]
        parameters = {"qkv_hidden_sizes": sizes, "unidirectional": self._is_causal, **self._shared}
        return self._results(build.op("com.microsoft::Attention", x, *constants, **parameters))

    def multi_head(self) -> Sequence[Value]:
        return self._results(*self._multi_head([self._key, self._value], self._pasts))

    def grouped(self) -> Sequence[Value]:
        """For a causal node, or one with a single query."""
        return self._results(*self._grouped(*self._lengths()))

    def with_repeated_heads(self) -> Sequence[Value]:
        return self._results(*self._with_repeated_heads())

    def grouped_while_decoding(self) -> Sequence[Value]:
        """Several tokens take the other branch, since their mask need not be causal and their batch need not be 1."""
        build, lengths = self._build, self._lengths()
        is_step = build.op("Equal", build.op("Shape", self._query, start=-2, end=-1), 1)
        outer = [self._query, self._key, self._value, *self._pasts, self._bias, *lengths]
        step, prompt = Body(build, "one token", outer), Body(build, "several tokens", outer)
        branches = {
            "then_branch": step.closed(self._within(step)._grouped(*map(step.capture, lengths))),
            "else_branch": prompt.closed(self._within(prompt)._with_repeated_heads()),
        }
        return self._results(*with_bodies(build, "If", [is_step, *step.captured], 3, **branches))

    def _within(self, body: Body) -> Self:
        inner = copy.copy(self)
        operands = (self._query, self._key, self._value, self._bias, *self._pasts)
        inner._query, inner._key, inner._value, inner._bias, *inner._pasts = map(body.capture, operands)
        inner._build = body.build
        return inner

    @property
    def _shared(self) -> dict[str, Any]:
        scale = self._node.attr("scale") or 1 / math.sqrt(self._heads.size)
        return {"num_heads": self._heads.number, "scale": scale, "attention_bias": self._bias}

    def _lengths(self) -> tuple[Value, Value]:
        """The place of each row's last key, and the number of keys. All rows count as full: a mask hides padding."""
        build, past = self._build, self._pasts[0]
        total = build.op("Shape", self._query, start=-2, end=-1)
        total = build.op("Add", total, build.op("Shape", past, start=2, end=3)) if past else total
        total = build.op("Cast", total, to=dtypes.INT32)
        return build.op("Expand", build.op("Sub", total, 1), build.op("Shape", self._query, end=1)), total

    def _grouped(self, lasts: Value, total: Value) -> Sequence[Value]:
        operands = *map(self._packed, (self._query, self._key, self._value)), *self._pasts, lasts, total
        parameters = {"kv_num_heads": self._heads.groups, **self._shared}
        return self._build.multi("com.microsoft::GroupQueryAttention", 3, *operands, **parameters)

    def _with_repeated_heads(self) -> Sequence[Value]:
        build, (number, groups, size, value_size) = self._build, self._heads
        whole = [self._apart(self._key, groups, size), self._apart(self._value, groups, value_size)]
        presents = [
            build.op("Concat", past, x, axis=2) if past else x for past, x in zip(self._pasts, whole, strict=True)
        ]
        owners = np.arange(groups).repeat(number // groups)
        [result] = self._multi_head([build.op("Gather", x, owners, axis=1) for x in presents], [])
        return [result, *presents]

    def _multi_head(self, keys_and_values: list[Value], pasts: list[Value]) -> Sequence[Value]:
        """Keys and values may keep their heads apart, unless they go into a cache."""
        rest = list(map(self._packed, keys_and_values)) if any(pasts) else keys_and_values
        return self._build.multi(
            "com.microsoft::MultiHeadAttention",
            3 if any(pasts) else 1,
            self._packed(self._query),
            *rest,
            **dict(zip(("past_key", "past_value"), pasts, strict=False)),
            unidirectional=self._is_causal,
            **self._shared,
        )

    def _results(self, result: Value, *presents: Value) -> Sequence[Value]:
        """A packed result in the layout of the node's own, with zeros for the rows that are wholly masked."""
        build, live_rows, is_apart = self._build, self._live_rows, self._query.rank == 4
        if live_rows and live_rows.dims[1] == 1:
            result, live_rows = build.op("Mul", result, build.op("Squeeze", live_rows, [1])), ABSENT
        if live_rows or is_apart:
            result = self._apart(result, self._heads.number, self._heads.value_size)
            result = build.op("Mul", result, live_rows) if live_rows else result
        return [result if is_apart else self._packed(result), *presents][: len(self._node.outputs)]

    def _additive_mask(self) -> tuple[Value, Value]:
        """The mask as numbers to add, with four axes. If a row may be wholly masked, also which rows are not.

        The standard op gives zeros for such a row, and these give NaN.
        """
        build, mask, kind = self._build, self._node.input(3), dtypes.to_numpy(self._node.output.dtype)
        if not mask:
            return ABSENT, ABSENT
        lowest = np.asarray(np.finfo(kind).min * (1 if kind == np.float16 else _SHARE_OF_LOWEST), kind)
        may_be_empty = may_empty_a_row([Masking(self._node, mask)])
        if mask.dtype == dtypes.BOOL:
            mask, may_be_empty = build.op("Where", mask, np.zeros((), kind), lowest), True
        elif may_be_empty:
            mask = build.op("Max", mask, lowest)
        mask = build.op("Unsqueeze", mask, list(range(4 - len(mask.dims)))) if mask.rank != 4 else mask
        if not may_be_empty:
            return mask, ABSENT
        return mask, build.op("Cast", build.op("Greater", build.op("ReduceMax", mask, [-1]), lowest), to=mask.dtype)

    def _packed(self, x: Value) -> Value:
        if x.rank == 3:
            return x
        target = [0, 0, x.dims[1] * x.dims[3]]
        return self._build.op("Reshape", self._build.op("Transpose", x, perm=_HEADS_FIRST), target)  # type: ignore[arg-type]

    def _apart(self, x: Value, count: int, size: int) -> Value:
        if x.rank == 4:
            return x
        return self._build.op("Transpose", self._build.op("Reshape", x, [0, 0, count, size]), perm=_HEADS_FIRST)
