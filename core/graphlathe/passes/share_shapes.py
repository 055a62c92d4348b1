"""Computing each distinct dim or shape vector once, from the earliest value that has it."""

import itertools
from collections.abc import Hashable, Iterator, Sequence

from graphlathe.ir import Dim, Graph, Value, dtypes, order
from graphlathe.ir.dim import is_size_arithmetic
from graphlathe.ops.parameters import vector
from graphlathe.ops.traits import SHAPE_ARITHMETIC, SHAPE_ONLY
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.editor import dead_after
from graphlathe.rewrite.entry import Entry

SHARE_SHAPES = Entry(
    "share_shapes", "shapes", "Each distinct dim or shape vector is computed once, from the earliest value that has it"
)


def share_shapes(graph: Graph, context: Context) -> None:
    if any(node.op in SHAPE_ONLY for node in graph.nodes) or graph.captures:
        sharing = _Sharing(Builder(graph, context))
        for phase in (sharing.merge_equal_values, sharing.read_dims_from_earliest, sharing.assemble_vectors):
            order.sort(graph)
            sharing.build.remember(node for node in graph.nodes if node.op in SHAPE_ARITHMETIC)
            if count := phase():
                context.count(SHARE_SHAPES.name, times=count)


def _key(value: Value) -> Hashable:
    return value.dtype, value.shape, tuple(vector(value) or ())


def _is_symbolic(value: Value) -> bool:
    return value.items is not None and value.const is None and all(map(is_size_arithmetic, value.items.flat))


def _captures_in_order(graph: Graph) -> Iterator[Value]:
    """As the nodes read them, Shape nodes first. Their own order is lost in a file, so no choice may rest on it."""
    captures = set(graph.captures)
    readers = sorted([*graph.nodes, *graph.endpoints] if captures else (), key=lambda node: node.op != "Shape")
    return (value for node in readers for value in node.inputs if value in captures)


class _Sharing:
    def __init__(self, build: Builder) -> None:
        self.build, self.graph = build, build.graph
        self.known: dict[Hashable, Value] = {}
        self.dim_sources: dict[Dim, Value] = {}
        """For each dim, the first tensor that has it, among the inputs and those whose shape is read anyway."""
        self.passed: set[Value] = set()
        """What precedes the walk's place, and so may not be replaced by anything that follows."""

    def walk(self) -> Iterator[Value]:
        """The shape values in order of execution. The tables hold only what precedes each, so no cycle can form."""
        captures = list(_captures_in_order(self.graph))
        self.known = {_key(value): value for value in reversed(captures) if _is_symbolic(value)}
        self.dim_sources, self.passed = {}, set()
        for value in (*self.graph.inputs, *captures):
            self.record_dims(value)
        for node in list(self.graph.nodes):
            if node.op in SHAPE_ARITHMETIC and node in self.graph.nodes:
                if node.op == "Shape":
                    self.record_dims(node.inputs[0])
                self.build.position = node.position
                for value in filter(_is_symbolic, node.outputs):
                    if value.users and value not in self.passed:
                        yield value
                    if value.users:
                        self.known[_key(value)] = self.lookup(_key(value)) or value
            self.passed.update(node.outputs)

    def record_dims(self, tensor: Value) -> None:
        for dim in tensor.shape or ():
            if not isinstance(dim, int) and not self.is_alive(self.dim_sources.get(dim)):
                self.dim_sources[dim] = tensor

    def is_alive(self, value: Value | None) -> bool:
        return value is not None and (value.producer is None or value.producer in self.graph.nodes)

    def lookup(self, key: Hashable) -> Value | None:
        return value if self.is_alive(value := self.known.get(key)) else None

    def merge_equal_values(self) -> int:
        count = 0
        for value in self.walk():
            if (first := self.lookup(_key(value))) and not value.made_by("Identity"):
                self.build.replace(value, first)
                count += 1
        self.build.sweep()
        return count

    def read_dims_from_earliest(self) -> int:
        """All together, since they share their Shape nodes, and only if that takes no more nodes than it frees."""
        sources = {value: source for value in self.walk() if (source := self.source_of(value))}
        before, pairs = len(self.graph.nodes), []
        for value, source in sources.items():
            if not all(user.op in SHAPE_ARITHMETIC and user.output in sources for user in value.users):
                self.build.position = value.producer.position if value.producer else 0
                if (new := self.read(*source, is_scalar=value.shape == ())) is not value:
                    pairs.append((value, new))
        return self.commit(pairs, len(self.graph.nodes) - before)

    def assemble_vectors(self) -> int:
        return sum(
            self.reassemble(value)
            for value in self.walk()
            if value.dtype == dtypes.INT64 and value.rank == 1 and len(dead_after([value], enough=2)) > 1
        )

    def reassemble(self, value: Value) -> bool:
        """Replace a vector by one made from what is known already, if that takes fewer nodes."""
        before = len(self.graph.nodes)
        new = self.assemble(vector(value) or []) or value
        # Its nodes may have merged with the vector's own, or with later ones, which then precede the walk's place.
        needed = {v for node in order.dependencies_first(order.producers([new]), self.passed) for v in node.outputs}
        if not self.commit([] if value in needed else [(value, new)], len(self.graph.nodes) - before + 1):
            return False
        self.known[_key(new)] = new
        self.passed |= needed
        return True

    def commit(self, pairs: list[tuple[Value, Value]], cost: int) -> int:
        if cost > len(dead_after((old for old, _ in pairs), {new for _, new in pairs}, cost)):
            pairs = []
        for old, new in pairs:
            self.build.replace(old, new)
        self.build.sweep()
        return len(pairs)

    def source_of(self, value: Value) -> tuple[Value, list[int]] | None:
        is_plain = value.dtype == dtypes.INT64 and value.rank in (0, 1) and not value.made_by("Identity")
        return self.locate(vector(value) or []) if is_plain else None

    def locate(self, dims: Sequence[Dim]) -> tuple[Value, list[int]] | None:
        """A source that has all these dims, and the axes where it does."""
        for source in dict.fromkeys(self.dim_sources[dim] for dim in dims if self.is_alive(self.dim_sources.get(dim))):
            shape = source.shape or ()
            for start in range(len(shape)):
                if shape[start : start + len(dims)] == tuple(dims):
                    return source, list(range(start, start + len(dims)))
            if all(dim in shape and not isinstance(dim, int) for dim in dims):
                return source, [shape.index(dim) for dim in dims]
        return None

    def read(self, tensor: Value, axes: list[int], *, is_scalar: bool = False) -> Value:
        build, rank = self.build, tensor.rank
        if is_scalar:
            return build.op("Gather", build.op("Shape", tensor), build.const(axes[0]))
        if axes == list(range(axes[0], axes[-1] + 1)) and (len(axes) == rank or build.opset >= 15):
            return build.op("Shape", tensor, start=axes[0] or None, end=None if axes[-1] + 1 == rank else axes[-1] + 1)
        return build.op("Gather", build.op("Shape", tensor), axes)

    def assemble(self, dims: list[Dim]) -> Value | None:
        pieces: list[Value] = []
        for is_constant, group in itertools.groupby(dims, lambda dim: isinstance(dim, int)):
            run = list(group)
            if is_constant:
                pieces.append(self.build.const([dim for dim in run if isinstance(dim, int)]))
            elif whole := self.piece(run):
                pieces.append(whole)
            elif len(singles := list(filter(None, (self.piece([dim]) for dim in run)))) == len(run):
                pieces += singles
            else:
                return None
        return pieces[0] if len(pieces) == 1 else self.build.op("Concat", *pieces, axis=0)

    def piece(self, dims: list[Dim]) -> Value | None:
        if found := self.lookup((dtypes.INT64, (len(dims),), tuple(dims))):
            return found
        if source := self.locate(dims):
            return self.read(*source)
        single = self.lookup((dtypes.INT64, (), tuple(dims)))
        return single and self.build.op("Unsqueeze", single, axes=[0])
