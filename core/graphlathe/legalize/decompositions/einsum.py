"""Einsum as products of two operands at a time, from left to right."""

from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

from graphlathe.ir import Dim, Node, Value
from graphlathe.legalize.decomposer import Decomposer, Decompositions, size_of
from graphlathe.legalize.decompositions.indexing import count_to
from graphlathe.ops.parameters import Labels, einsum_labels
from graphlathe.rewrite.rule import Replacement, require

decomposition = Decompositions()
Label = str | int


class Term(NamedTuple):
    value: Value
    labels: Labels

    def dim(self, label: Label) -> Dim | None:
        return self.value.shape[self.labels.index(label)] if self.value.shape else None

    def size(self, label: Label, build: Decomposer) -> Value:
        return size_of(self.value, self.labels.index(label), build)


@decomposition("Einsum")
def einsum(node: Node, build: Decomposer) -> Replacement:
    operands, wanted = require(einsum_labels(node), "the rank of an operand with an ellipsis is unknown")
    terms = [_diagonal(Term(*pair), build) for pair in zip(node.inputs, operands, strict=True)]
    result, *rest = terms
    while rest:
        other, *rest = rest
        result = _product(result, other, {*wanted, *(label for term in rest for label in term.labels)}, build)
    return _arranged(_summed(result, wanted, build), wanted, build)


def _arranged(term: Term, labels: Labels, build: Decomposer) -> Value:
    """With its axes in this order, and one of size 1 for each label that it lacks."""
    perm = [term.labels.index(label) for label in labels if label in term.labels]
    x = term.value if perm == sorted(perm) else build.op("Transpose", term.value, perm=perm)
    missing = [axis for axis, label in enumerate(labels) if label not in term.labels]
    return build.op("Unsqueeze", x, missing) if missing else x


def _reshaped(x: Value, sizes: Sequence[Value], build: Decomposer) -> Value:
    return build.op("Reshape", x, build.op("Concat", *sizes, axis=0) if sizes else [], allowzero=1)


def _diagonal(term: Term, build: Decomposer) -> Term:
    """With each label once. In a flattened square of side n, the diagonal is every (n + 1)th element."""
    x, labels = term
    for label in labels:
        if len(pair := [axis for axis, other in enumerate(labels) if other == label][:2]) == 2:
            others, side = [axis for axis in range(len(labels)) if axis not in pair], term.size(label, build)
            sizes = [*(size_of(x, axis, build) for axis in others), build.op("Mul", side, side)]
            flat = _reshaped(build.op("Transpose", x, perm=others + pair), sizes, build)
            places = build.op("Mul", count_to(side, build), build.op("Add", side, 1))
            picked = build.op("Gather", flat, places, axis=len(others))
            return _diagonal(Term(picked, [*(labels[axis] for axis in others), label]), build)
    return term


def _summed(term: Term, kept: Collection[Label], build: Decomposer) -> Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    total = build.op("ReduceSum", term.value, axes, keepdims=0) if axes else term.value
    return Term(total, [label for label in term.labels if label in kept])


def _product(a: Term, b: Term, kept: set[Label], build: Decomposer) -> Term:
    # Along an axis of size 1 an operand is a common factor, so the other can be summed by itself.
    shared = {label for label in a.labels if label in b.labels and (a.dim(label) == 1) == (b.dim(label) == 1)}
    a, b = (_summed(term, kept | shared, build) for term in (a, b))
    inner = [label for label in a.labels if label not in kept]
    if not inner:
        labels = list(dict.fromkeys(a.labels + b.labels))
        return Term(build.op("Mul", _arranged(a, labels, build), _arranged(b, labels, build)), labels)
    a, b = _stretched(a, b, inner, build), _stretched(b, a, inner, build)
    batch = [label for label in a.labels if label in b.labels and label in kept]
    rows, columns = ([label for label in one.labels if label not in two.labels] for one, two in ((a, b), (b, a)))
    if not batch and rows:  # MatMul takes any number of axes before a plain matrix
        leading, rows = rows[:-1], rows[-1:]
    else:
        leading = batch
    result = build.op("MatMul", _matrices(a, leading, rows, inner, build), _matrices(b, batch, inner, columns, build))
    if max(len(rows), len(columns)) > 1:
        sizes = [size_of(result, axis, build) for axis in range(len(leading))]
        sizes += [a.size(label, build) for label in rows] + [b.size(label, build) for label in columns]
        result = _reshaped(result, sizes, build)
    elif spare := [axis for axis, group in enumerate((rows, columns), len(leading)) if not group]:
        result = build.op("Squeeze", result, spare)
    return Term(result, leading + rows + columns)


def _stretched(term: Term, other: Term, inner: Labels, build: Decomposer) -> Term:
    """Einsum broadcasts the axes that it sums, and MatMul does not. A dynamic size may turn out to be 1."""
    dims = {label: term.dim(label) for label in inner}
    unsure = [
        label for label, dim in dims.items() if dim is None or not (isinstance(dim, int) or dim == other.dim(label))
    ]
    if not unsure:
        return term
    sizes = (other.size(label, build) if label in unsure else [1] for label in term.labels)
    return Term(build.op("Expand", term.value, build.op("Concat", *sizes, axis=0)), term.labels)


def _matrices(term: Term, batch: Labels, rows: Labels, columns: Labels, build: Decomposer) -> Value:
    """With the axes of the batch, then one for all rows and one for all columns."""
    if max(len(rows), len(columns)) <= 1:
        return _arranged(term, batch + (rows or ["rows"]) + (columns or ["columns"]), build)

    def merged(group: Labels) -> Value:
        sizes = [term.size(label, build) for label in group] or [build.const([1])]
        return reduce(lambda a, b: build.op("Mul", a, b), sizes)

    sizes = [*(term.size(label, build) for label in batch), merged(rows), merged(columns)]
    return _reshaped(_arranged(term, batch + rows + columns, build), sizes, build)
