"""Freeing a size that is no batch, such as the height of an image.

The graph is inferred again with a name for each such size. Where the exporter has baked the old number into a node,
the node is made to read the size instead. Where a weight has that number, nothing can be done.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from graphlathe.analysis.infer import forget
from graphlathe.errors import CannotConvert
from graphlathe.ir import Dim, Node, Operator, Shape, Value, dtypes
from graphlathe.ir.dim import Atom, Poly, as_dim, divide_exactly, floordiv, product, substitute, unknowns_in
from graphlathe.ops import facts
from graphlathe.ops.parameters import axis_of, cuts_of, vector
from graphlathe.ops.traits import BROADCAST, BROADCASTING, VIEW
from graphlathe.passes.interface import bind_inputs
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.rule import Mismatch, require

_END, _FAR = 2**63 - 1, 10**9
_SCALED_BY_WEIGHTS = ("LayerNormalization", "RMSNormalization")


class _Extent(NamedTuple):
    """An axis whose size changes."""

    value: Value
    axis: int

    @property
    def dim(self) -> Dim:
        return self.value.dims[self.axis]


class _Part(NamedTuple):
    extent: _Extent
    start: Dim
    """How many blocks lie in front of it, at the old size."""


class Resizer:
    def __init__(
        self, context: Context, old: Mapping[str, int], new: Mapping[str, int], *, keeps_resizes: bool
    ) -> None:
        """The model is inferred at the `old` sizes, and its inputs now declare their names. Some have a `new` size."""
        self.context, self.graph = context, context.model.graph
        self.old_sizes, self.new_sizes, self.keeps_resizes = old, new, keeps_resizes
        self.old = {value: value.shape for value in self.graph.values() if value.shape is not None}
        self.build = Builder(self.graph, context)
        self.mended: list[Node] = []
        self.literal: list[Node] = []
        """The nodes that name places on a changed axis, and go on naming the same."""
        self._merged: dict[Dim, dict[Hashable, list[_Part]]] = {}
        """For a product of sizes, each order in which a view has merged them."""
        self._images: list[Value] = []
        self._menders = {
            "AveragePool": self._mend_pool,
            "Expand": self._mend_expand,
            "Flatten": self._note_flatten,
            "Gather": self._note_gather,
            "Reshape": self._mend_reshape,
            "Resize": self._mend_resize,
            "Slice": self._mend_slice,
        }
        """Each returns whether it has changed the node."""

    def run(self) -> None:
        """Raises `CannotConvert` with the node that stands in the way, and why."""
        graph, inference = self.graph, self.context.inference
        for value in graph.inputs:
            forget(value)
        bind_inputs(self.context.model, inference, trust_dim_names=True)
        self._note_images(graph.inputs)
        for node in list(graph.nodes):
            self.build.position = node.position
            try:
                self._visit(node)
            except Mismatch as cause:
                raise CannotConvert(f"{node}: {cause}") from None
        self.build.sweep()

    def _visit(self, node: Node) -> None:
        operator = node.operator
        if any(self._changed_axes(value) for value in node.inputs) or node.op == "Resize":
            mend = self._mend_broadcast if node.op in BROADCASTING else self._menders.get(node.op)
            if mend and all(value in self.old for value in (node.inputs[0], node.output)) and mend(node):
                self.mended.append(node if node.operator is operator else _as_it_was(node, operator))
        for value in node.outputs:
            forget(value)
        node.inferred = None
        self.context.inference.node(node, surely_runs=True)
        self._check_weights(node)
        self._note_images(node.outputs)

    def _note_images(self, values: Sequence[Value]) -> None:
        self._images += [value for value in values if value in self.old and self._changed_axes(value)]

    def _changed_axes(self, value: Value) -> list[int]:
        old = self.old.get(value, ())
        return [
            axis
            for axis, dim in enumerate(value.dims)
            if isinstance(dim, Poly)
            and (
                any(isinstance(size, int) for size in old[axis : axis + 1])
                or any(atom.name in self.old_sizes for atom in unknowns_in(dim))
            )
        ]

    def _old_size(self, extent: _Extent) -> Dim:
        return self.old[extent.value][extent.axis]

    def _size(self, extents: Sequence[_Extent], factor: int) -> Value:
        """Their product with the factor, as a list of one number."""
        build = self.build
        size, *others = (build.op("Gather", build.op("Shape", value), [axis]) for value, axis in extents)
        for other in (*others, *([build.const([factor])] if factor != 1 else [])):
            size = build.op("Mul", size, other)
        return size

    def _set_entries(self, node: Node, index: int, entries: Mapping[int, Value]) -> bool:
        """Replaces some entries of a parameter that is a list of known length."""
        build, old = self.build, node.inputs[index]
        if entries:
            listed = (
                entries.get(n) or (build.const([item]) if isinstance(item, int) else build.op("Gather", old, [n]))
                for n, item in enumerate(vector(old) or ())
            )
            new = build.op("Concat", *listed, axis=0)
            build.set_inputs(node, [new if n == index else value for n, value in enumerate(node.inputs)])
        return bool(entries)

    def _note_flatten(self, node: Node) -> bool:
        self._follow_view(node, [-1, -1])
        return False

    def _mend_reshape(self, node: Node) -> bool:
        target, entries = vector(node.input(1)) or [], {}
        for axis, (extents, factor) in self._follow_view(node, target).items() if target else ():
            if isinstance(size := target[axis], int) and size > 0:
                require(isinstance(factor, int), "its target holds a dynamic dim as a number")
                entries[axis] = self._size(extents, factor)  # type: ignore[arg-type]
        return self._set_entries(node, 1, entries)

    def _follow_view(self, node: Node, target: Sequence[Dim]) -> dict[int, tuple[list[_Extent], Dim | None]]:
        """Each size that changes goes to the axis of the result in which its elements lay at the old size.

        Returns for each such axis the sizes that it holds, and what else it is a multiple of.
        """
        x, result = node.inputs[0], self.old[node.output]
        held: dict[int, list[_Part]] = {}
        for axis in self._changed_axes(x) if len(x.dims) == len(self.old[x]) else ():
            after = max((n for n, parts in held.items() if self._old_size(parts[-1].extent) == 1), default=-1)
            whole = _Part(_Extent(x, axis), product(self.old[x][:axis]))
            for (extent, start), place in self._places(whole, result, target, after):
                held.setdefault(place, []).append(_Part(extent, floordiv(start, product(result[:place]))))
        found = {}
        for axis, parts in held.items():
            extents = [part.extent for part in parts]
            factor = divide_exactly(result[axis], product(map(self._old_size, extents)))
            found[axis] = extents, factor
            if len(parts) > 1 and factor is not None:
                layouts = self._merged.setdefault(factor * product(extent.dim for extent in extents), {})
                layouts.setdefault(tuple((part.extent.dim, part.start) for part in parts), parts)
        return found

    def _places(self, whole: _Part, result: Shape, target: Sequence[Dim], after: int) -> list[tuple[_Part, int]]:
        """Where an axis goes, as the sizes that an earlier view has merged into it, or else as a whole."""
        layouts = self._merged.get(whole.extent.dim, {}).values()
        merged = [[_Part(extent, whole.start * start) for extent, start in parts] for parts in layouts]
        for choices in (merged, [[whole]]):
            fitting = []
            for parts in choices:
                places = [_holder(result, start, self._old_size(extent), after) for extent, start in parts]
                if None not in places:
                    fitting.append([(part, place or 0) for part, place in zip(parts, places, strict=True)])
            if len(fitting) == 1:
                return fitting[0]
        size = self._old_size(whole.extent)
        covered = (n for n in range(len(result)) if not _lies_apart(result, n, whole.start, whole.start * size))
        is_told = any(not isinstance(target[n], int) or target[n] == -1 for n in covered)
        require(is_told, f"it splits the size {size}, and does not say which part is to change")
        return []

    def _mend_expand(self, node: Node) -> bool:
        x, target = node.inputs[0], vector(node.inputs[1]) or []
        axes = (axis + len(target) - len(x.dims) for axis in self._changed_axes(x))
        baked = [n for n in axes if n >= 0 and isinstance(size := target[n], int) and size > 1]
        return self._set_entries(node, 1, {n: self.build.const([1]) for n in baked})

    def _mend_broadcast(self, node: Node) -> bool:
        """An operand that was only stretched to the old size need not be stretched at all."""
        changed = {axis - len(value.dims) for value in node.inputs for axis in self._changed_axes(value)}
        operands = list(node.inputs)
        for index, value in enumerate(node.inputs):
            maker = value.made_by(*BROADCAST)
            source = (1,) * len(value.dims) + (maker.inputs[0].dims if maker and maker.op == "Expand" else ())
            is_known = maker and (maker.op != "Expand" or maker.inputs[0].shape is not None)
            for axis in sorted(axis for axis in changed if is_known and -axis <= len(value.dims)):
                if isinstance(value.dims[axis], int) and value.dims[axis] != 1 and source[axis] == 1:
                    operands[index] = self.build.op("Gather", operands[index], [0], axis=axis + len(value.dims))
        if is_mended := operands != node.inputs:
            self.build.set_inputs(node, operands)
        return is_mended

    def _mend_resize(self, node: Node) -> bool:
        """Sizes that an earlier value had follow that value, as in a U-Net. Whole multiples stay multiples."""
        x, sizes = node.inputs[0], vector(node.input(3)) if node.input(3) else None
        if not sizes or len(x.dims) != len(self.old[x]):
            return False
        axes = [axis % len(x.dims) for axis in node.ints("axes") or range(len(sizes))]
        before, changed = self.old[x], self._changed_axes(x)
        baked = {axis: size for axis, size in zip(axes, sizes, strict=True) if isinstance(size, int)}
        resized = {axis: size for axis, size in baked.items() if size != before[axis]}
        entries = {axis: self._size([_Extent(x, axis)], 1) for axis in changed if axis in baked.keys() - resized.keys()}
        alike = (
            value
            for value in reversed(self._images)
            if value.rank == x.rank and all(self.old[value][axis] == size for axis, size in resized.items())
        )
        model = next((value for value in alike if resized.keys() & self._changed_axes(value)), None)
        for axis, size in () if self.keeps_resizes else resized.items():
            if model and axis in self._changed_axes(model):
                entries[axis] = self._size([_Extent(model, axis)], 1)
            elif x.producer and axis in changed and isinstance(factor := divide_exactly(size, before[axis]), int):
                entries[axis] = self._size([_Extent(x, axis)], factor)
        if any(axis in changed and axis not in entries for axis in resized):
            self.literal.append(node)
        return self._set_entries(node, 3, {axes.index(axis): size for axis, size in entries.items()})

    def _mend_slice(self, node: Node) -> bool:
        """An exporter writes "to the end" as the size. A slice of only the last few may have meant their place."""
        x, ends = node.inputs[0], {}
        for index, (axis, (start, end, step)) in enumerate((cuts_of(node) or {}).items()):
            size = self.old[x][axis]
            if axis in self._changed_axes(x) and isinstance(end, int) and 1 < end < _FAR:
                is_most = isinstance(start, int) and isinstance(size, int) and 0 <= 2 * start < size <= end
                if is_most and step > 0 and node.input(2).dtype == dtypes.INT64:
                    ends[index] = self.build.const([_END])
                else:
                    self.literal.append(node)
        return self._set_entries(node, 2, ends)

    def _note_gather(self, node: Node) -> bool:
        x, indices = node.inputs
        if axis_of(node) in self._changed_axes(x) and indices.const and indices.const.array().max(initial=0) > 0:
            self.literal.append(node)
        return False

    def _mend_pool(self, node: Node) -> bool:
        """A window that covered the whole image is how a static export spells a global pool."""
        is_plain = not any(node.attr("pads") or ()) and node.attr("auto_pad") in ("NOTSET", "VALID")
        is_global = is_plain and tuple(node.attr("kernel_shape")) == self.old[node.inputs[0]][2:]
        if is_global := is_global and math.prod(node.attr("kernel_shape")) > 1:
            node.operator, node.attrs = self.build.operator("GlobalAveragePool"), {}
        return is_global

    def _check_weights(self, node: Node) -> None:
        """Refuses a node that needs a changed size to equal a number."""
        values = [value for value in node.inputs if value]
        pairs: list[tuple[Value, Dim, Value, Dim]] = []
        if node.op in BROADCASTING or node.op in _SCALED_BY_WEIGHTS:
            for value, other in ((value, other) for value in values for other in values):
                axes = [axis - len(value.dims) for axis in self._changed_axes(value)]
                sizes = [(value.dims[n], other.dims[n]) for n in axes if -n <= len(other.dims)]
                pairs += [(value, dim, other, size) for dim, size in sizes if size != 1]
        elif (equal_dims := facts(node).equal_dims) and len(values) > 1 and values[0].shape and values[1].shape:
            for a, b in equal_dims(node, values[0].dims, values[1].dims):
                for dim, size in ((a, b), (b, a)):
                    for value, other in (values[:2], values[1::-1]):
                        if dim in (value.dims[axis] for axis in self._changed_axes(value)):
                            pairs.append((value, dim, other, size))
        for value, dim, other, size in pairs:
            if isinstance(size, int) and not self._stays(dim):
                view = value.made_by(*VIEW)
                role = "a table with an entry for each position" if node.op == "Add" else "made for the old size"
                raise Mismatch(
                    f"it needs a size of {size}{f' from {view}' if view else ''}, "
                    f"since {_origin(other).name!r} of shape {list(other.dims)} is {role}"
                )

    def _stays(self, dim: Dim) -> bool:
        """Whether strides swallow the change. Each factor must stay, or else a table's entries would change places."""

        def at(sizes: Mapping[str, int], atom: Atom) -> Dim:
            return substitute(as_dim(atom), lambda unknown: sizes.get(unknown.name, as_dim(unknown)))

        atoms = [atom for atoms in dim.terms for atom in atoms] if isinstance(dim, Poly) else []
        is_ours = all(unknown.name for unknown in unknowns_in(dim))
        return is_ours and all(at(self.old_sizes, atom) == at(self.new_sizes, atom) for atom in atoms)


def _as_it_was(node: Node, operator: Operator) -> Node:
    """For the report, which names nodes as the user's file does."""
    twin = Node(operator, (), {})
    twin.name = node.label
    return twin


def _holder(shape: Shape, start: Dim, size: Dim, after: int) -> int | None:
    """The axis that holds all of a size which `start` blocks lie in front of.

    A size of 1 fits several, and takes the next axis of size 1 behind the axis `after` if there is one.
    """
    fitting = [
        axis
        for axis in range(len(shape))
        if divide_exactly(start, product(shape[:axis])) is not None
        and divide_exactly(product(shape[: axis + 1]), start * size) is not None
    ]
    own = [axis for axis in fitting if shape[axis] == size and axis > max(after, 0)]
    return next(iter(own or [axis for axis in fitting if axis] or fitting), None)


def _lies_apart(shape: Shape, axis: int, start: Dim, end: Dim) -> bool:
    is_before = divide_exactly(start, product(shape[: axis + 1])) is not None
    return is_before or divide_exactly(product(shape[:axis]), end) is not None


def _origin(value: Value) -> Value:
    """The weight that a value is cut or copied from, if it is."""
    while maker := value.made_by("Cast", "Expand", "Gather", "Identity", "Slice", "Transpose", *VIEW):
        value = maker.inputs[0]
    return value
