"""The ops that attention is made of, and where the fused ones have their keys and their masks."""

from typing import NamedTuple


class Slots(NamedTuple):
    keys: tuple[int, ...]
    """The inputs that give keys and values. The first input gives the queries."""
    bias: int
    """What is added to the scores, or says which of them count."""
    padding: int | None = None
    """A mask of the keys, or the number of real keys in each row."""
    causal: str = "unidirectional"
    """The attribute that hides later keys."""


PRODUCTS = ("MatMul", "com.microsoft::FusedMatMul")
ATTENTIONS = {
    "Attention": Slots((1, 2), bias=3, causal="is_causal"),
    "com.microsoft::Attention": Slots((0,), bias=5, padding=3),
    "com.microsoft::MultiHeadAttention": Slots((1, 2), bias=5, padding=4),
}
