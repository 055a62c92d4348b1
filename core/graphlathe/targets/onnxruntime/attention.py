"""The standard Attention as whichever of onnxruntime's three attention ops can express it."""

from collections.abc import Sequence

from graphlathe.ir import Node, Value
from graphlathe.ir.graph import ABSENT
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.pattern import op, var, weight
from graphlathe.rewrite.rule import RuleSet, require
from graphlathe.targets.onnxruntime.heads import AttentionWriter, Heads, heads_of
from graphlathe.targets.onnxruntime.operands import KERNEL_TYPES, biased

rule = RuleSet()
_UNDERSTOOD = {"is_causal", "kv_num_heads", "q_num_heads", "scale"}
_GROUPED = "com.microsoft::GroupQueryAttention"
_OPERANDS = ("query", "key", "value")

_PROJECTION = biased(var("x") @ weight("weights"), var("bias"))
_FIRST, _SECOND, _THIRD = (op.Split(_PROJECTION, ..., axis=2, output=index) for index in range(3))
_PART = _FIRST | _SECOND | _THIRD


@rule("Attention", emits=_GROUPED, exact=False)
def decode_with_grouped_attention(node: Node, build: Builder) -> Sequence[Value]:
    """Attention with grouped heads and a cache = If(one new token, GroupQueryAttention, MultiHeadAttention)"""
    heads, target = _checked_heads(node), build.context.target
    require(node.input(4) and node.input(5) and not node.attr("is_causal"), "it has no cache, or is causal")
    require(_fits_grouped_op(node, heads, build), "its heads are not grouped, or have sizes that the op does not take")
    require(not isinstance(node.inputs[0].dims[-2], int), "its number of new tokens is fixed")
    require(target.uses_cpu_provider and "If" not in target.avoided, "an If is slow or forbidden here")
    return AttentionWriter(build, node, heads).grouped_while_decoding()


@rule(
    op.Attention(*map(_PART.named, _OPERANDS), ...) | op.Attention(*map(var, _OPERANDS), ...),
    emits="com.microsoft::MultiHeadAttention",
    exact=False,
)
def use_runtime_attention(
    build: Builder,
    node: Node,
    query: Value,
    key: Value,
    value: Value,
    x: Value = ABSENT,
    weights: Value = ABSENT,
    bias: Value = ABSENT,
) -> Sequence[Value]:
    """Attention = MultiHeadAttention; GroupQueryAttention for grouped heads; or its Attention, with the projection"""
    heads, has_past, is_causal = _checked_heads(node), any(node.inputs[4:6]), node.attr("is_causal")
    is_grouped, is_native = heads.number != heads.groups, _is_always_native(node, heads, build)
    require(is_native or not (is_grouped and is_causal and has_past), "its grouped heads are causal and have a cache")
    writer = AttentionWriter(build, node, heads)
    parts = query.maker.outputs if weights.rank == 2 and query.rank == 3 else []
    is_projected = len(parts) == 3 and set(parts) == {query, key, value}
    if not is_grouped:
        return writer.projecting(x, weights, bias) if is_projected and not has_past else writer.multi_head()
    return writer.grouped() if is_native else writer.with_repeated_heads()


def _checked_heads(node: Node) -> Heads:
    """With the conditions that all three ops share."""
    query, key, value = node.inputs[:3]
    mask, has_past, is_causal = node.input(3), any(node.inputs[4:6]), node.attr("is_causal")
    require(query.dtype in KERNEL_TYPES, "the op takes only float32 and float16")
    require(value.dtype == query.dtype, "its queries and values differ in type")
    defaults = node.operator.defaults
    is_plain = all(name in _UNDERSTOOD or given == defaults.get(name) for name, given in node.attrs.items())
    require(is_plain and len(node.inputs) < 7 and not any(node.outputs[3:]), "it uses more than those ops have")
    require(query.rank == key.rank == value.rank in (3, 4), "its operands' axes are unknown")
    require(not mask or mask.rank in (2, 3, 4), "its mask's axes are unknown")
    heads = require(heads_of(node), "its heads have no fixed number and size")
    is_self = query.dims[-2] == key.dims[-2]
    require(is_self or not is_causal, "it is causal, but its queries and keys may differ in length")
    require(not (is_causal and mask), "it is causal and masked, which may leave a row no key")
    require(has_past or not any(node.outputs[1:]), "it starts a cache")
    return heads


def _fits_grouped_op(node: Node, heads: Heads, build: Builder) -> bool:
    """Only recent versions take a mask on CUDA."""
    query, key = node.inputs[:2]
    has_sizes = heads.size == heads.value_size and heads.size % 8 == 0 and query.dims[-2] == key.dims[-2]
    has_kernel = build.can(_GROUPED, query.dtype) and (build.context.target.uses_cpu_provider or not node.input(3))
    return heads.number != heads.groups and has_sizes and has_kernel


def _is_always_native(node: Node, heads: Heads, build: Builder) -> bool:
    """GroupQueryAttention is causal, and with a cache it takes several tokens only in a batch of one.

    Recent versions can lift one of these limits, but not both at once.
    """
    query = node.inputs[0].dims
    takes_all = query[-2] == 1 or (node.attr("is_causal") and (query[0] == 1 or not any(node.inputs[4:6])))
    return bool(takes_all) and _fits_grouped_op(node, heads, build)
