"""Changing a batch size that the exporter fixed.

The batch is followed from the inputs through every node, and each node is made again for the new size. That mends the
targets and constants into which the old size was baked, and finds the nodes that mix rows.
"""

import numpy as np
from onnx import ValueInfoProto

from graphlathe.analysis.axes import in_output, routes_of
from graphlathe.analysis.infer import assign
from graphlathe.errors import CannotConvert
from graphlathe.ir import Endpoint, Graph, Node, Shape, Value, dtypes, order
from graphlathe.ir.declarations import set_dim
from graphlathe.ir.dim import product, unknown
from graphlathe.matching.indices import reads_in_order
from graphlathe.ops.parameters import axis_of, cuts_of, shape_window, static_shape
from graphlathe.ops.routes import Route, Routes
from graphlathe.ops.traits import RANDOM, SHAPE_ONLY, VIEW
from graphlathe.passes.manager import PassManager
from graphlathe.passes.optimizer import fold_shapes, inline_everywhere
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.rule import Mismatch, require
from graphlathe.transforms.shapes.adapters import Batch
from graphlathe.transforms.shapes.declaring import Change
from graphlathe.transforms.shapes.rows import Mover, Place, Rows

CHANGE_BATCH = "change_batch_size"
"""Asked for by an option, so it is not in the catalogue."""
_WHOLE_AXIS = (0, 2**63 - 1, 1)
_MIXES = "it mixes the rows, or their number is part of its weights"


def obstacle_to(context: Context, change: Change) -> Node | None:
    """The first node that keeps a size from changing as a batch does. The model is spoilt afterwards."""
    manager, graph = PassManager(context, lambda name: None), context.model.graph
    inline_everywhere(manager)
    fold_shapes(manager)
    order.sort(graph)
    found = _Change(graph, context, Batch(change.old, change.new, dict(change.axes))).run()
    return found[0] if found else None


def change_batch(graph: Graph, context: Context, batch: Batch) -> None:
    """Also notes in `batch` the outputs that have it."""
    order.sort(graph)
    nodes, change = list(graph.nodes), _Change(graph, context, batch)
    if obstacle := change.run():
        node, cause = obstacle
        what = f"the output {node.name!r}" if isinstance(node, Endpoint) else node
        raise CannotConvert(
            f"input_shapes: the size cannot change from {batch.old} to {batch.new} because of {what}: {cause}"
        )
    graph.remove([node for node in nodes if node in change.remade])
    change.build.sweep()
    for node in set(graph.nodes).difference(nodes):
        if not node.operator.schema:
            raise CannotConvert(f"input_shapes: the new size needs ops that opset {graph.opset} lacks; add opset=13")
    context.inference.graph(graph)
    context.count(CHANGE_BATCH)


class _Change:
    def __init__(self, graph: Graph, context: Context, batch: Batch) -> None:
        self.graph, self.batch, self.build = graph, batch, Builder(graph, context)
        self.rows: dict[Value, Rows] = {}
        self.remade: set[Node] = set()
        self.nodes = [*graph.nodes, *graph.endpoints]
        inference, old_inputs = context.inference, list(graph.inputs)
        if isinstance(batch.new, str):
            inference.named_dims.setdefault(batch.new, unknown(batch.new))
        for index, old in enumerate(old_inputs):
            if old.name in batch.inputs:
                graph.inputs[index] = new = Value(old.name)
                new.declared = self._redeclared(old.declared, batch.inputs[old.name])
                assign(new, inference.declared(new))
                self.rows[old] = Rows(new, old.dims, Place(batch.inputs[old.name]))
        first = next(iter(self.rows.values()))
        size = self.build.op("Gather", self.build.op("Shape", first.value), [first.place.axis])
        self.mover = Mover(self.build, batch.old, size)
        self._note_dims(old_inputs)

    def _redeclared(self, declared: ValueInfoProto | None, axis: int) -> ValueInfoProto:
        info = ValueInfoProto()
        info.CopyFrom(require(declared, "it is not declared"))
        for dim in info.type.tensor_type.shape.dim[axis : axis + 1]:
            set_dim(dim, self.batch.new)
        return info

    def _note_dims(self, values: list[Value]) -> None:
        for value in values:
            rows = self.rows.get(value)
            for axis, dim in enumerate(value.dims):
                if not isinstance(dim, int) and not (rows and rows.place.axis == axis):
                    self.mover.holders.setdefault(dim, (rows.value if rows else value, axis))

    def run(self) -> tuple[Node, str] | None:
        """Returns the node at which it had to stop, and why."""
        for node in self.nodes:
            try:
                self._visit(node)
            except Mismatch as cause:
                return node, str(cause)
        return None

    def _visit(self, node: Node) -> None:
        self.build.position = len(self.graph.nodes) if isinstance(node, Endpoint) else node.position
        if any(value in self.rows for value in node.inputs):
            if isinstance(node, Endpoint):
                self._put_out(node)
            elif node.op in SHAPE_ONLY:
                self._keep_old_shape(node)
            else:
                self._remake(node)
        self._note_dims(node.outputs)

    def _put_out(self, endpoint: Endpoint) -> None:
        rows = self.rows[endpoint.value]
        own = [place for place in self.mover.alternatives(rows) if rows.shape[place.axis] == self.batch.old]
        place = min(own, key=lambda place: place.axis, default=rows.place)
        if endpoint in self.graph.outputs:
            require(own or place == (0, 1), "its rows have no axis of their own, and do not follow each other either")
            self.batch.outputs[endpoint.name] = place.axis
            endpoint.info = self._redeclared(endpoint.info, place.axis)
            for dim in () if own else endpoint.info.type.tensor_type.shape.dim[:1]:
                dim.ClearField("value")
        endpoint.set_inputs([self.mover.moved(rows, rows.shape, place)])

    def _keep_old_shape(self, node: Node) -> None:
        rows = self.rows[node.inputs[0]]
        shape = self.mover.old_shape(rows)
        if node.op == "Size":
            result = self.build.op("ReduceProd", shape, keepdims=0)
        else:
            result = self.build.op("Gather", shape, list(shape_window(node, tuple(range(len(rows.shape))))))  # type: ignore[arg-type]
        result.items = node.output.items if result.items is None else result.items
        node.output.replace_with(result)
        self.remade.add(node)

    def _remake(self, node: Node) -> None:
        require(not node.bodies and node.operator.schema, "what it does to each row is unknown")
        values = [value for value in (*node.inputs, *node.outputs) if value and (value.users or value is node.output)]
        require(all(value.shape is not None for value in values), "the ranks of its values are unknown")
        require(node.op not in RANDOM, "it draws other noise for each row")
        if node.op in VIEW or self._looks_up_all_rows(node):
            results = [self._view(node)]
        else:
            routes = require(routes_of(node), "it may mix the rows")
            results = self._routed(node, routes) or [self._gathered_by_row(node)]
        for old, rows in zip(node.outputs, results, strict=True):
            if old:
                rows.value.name = rows.value.name or old.name
                self.rows[old] = rows
        self.remade.add(node)

    def _looks_up_all_rows(self, node: Node) -> bool:
        """Exporters spell mask[rows, columns] as a lookup of every element in turn, which is only a view."""
        if node.op not in ("Gather", "GatherND") or node.inputs[1] in self.rows:
            return False
        return product(node.inputs[1].dims) != 1 and reads_in_order(node)

    def _view(self, node: Node) -> Rows:
        require(node.inputs[0] in self.rows and not any(v in self.rows for v in node.inputs[1:]), "data sets its shape")
        rows, shape, axes = self.rows[node.inputs[0]], node.output.dims, node.ints("axes")
        if axes and node.op == "Unsqueeze":
            kept = [axis for axis in range(len(shape)) if axis not in axes and axis - len(shape) not in axes]
            place = Place(kept[rows.place.axis], rows.place.outer)
            return Rows(self.build.like(node, rows.value), shape, place, rows.is_sure)
        if axes and rows.place.axis not in (gone := [axis % len(rows.shape) for axis in axes]):
            place = Place(rows.place.axis - sum(axis < rows.place.axis for axis in gone), rows.place.outer)
            return Rows(self.build.like(node, rows.value), shape, place, rows.is_sure)
        places = require(self.mover.places(shape, rows.stride), "it leaves no axis for the rows")
        is_sure = rows.is_sure and sum(shape[place.axis] == self.batch.old for place in places) == 1
        target = node.inputs[1] if node.op == "Reshape" else None
        return Rows(self.mover.view(rows.value, shape, places[0].axis, target), shape, places[0], is_sure)

    def _routed(self, node: Node, routes: Routes) -> list[Rows] | None:
        """The node again, with the batch of each operand on the axis that leads to one axis of the result."""
        pairs = list(zip(node.inputs, [*routes.operands, *[[]] * len(node.inputs)], strict=False))
        batched = [(self.rows[value], route) for value, route in pairs if value in self.rows]
        shape = node.output.dims if node.output else (*node.outputs[1].dims[:1], *node.outputs[1].dims)
        for rows, route in batched:
            for axis, outer in self.mover.alternatives(rows):
                to = route[axis] if axis < len(route) else None
                if to is None or shape[to] != rows.shape[axis]:
                    continue
                axes = [in_output(routes, index, to) for index in range(len(node.outputs))]
                if any(value.users and found is None for value, found in zip(node.outputs, axes, strict=True)):
                    continue
                if all(self._can_go(other, way, to) for other, way in batched):
                    place, is_sure = Place(to, outer), all(other.is_sure for other, _ in batched)
                    operands = [self._operand(value, way, shape, place, routes.broadcasts) for value, way in pairs]
                    results = self.build.remake(node, *self._mended(node, operands, to))
                    return [
                        Rows(new, old.dims, Place(found or 0, outer), is_sure)
                        for old, new, found in zip(node.outputs, results, axes, strict=True)
                    ]
        return None

    @staticmethod
    def _can_go(rows: Rows, route: Route, to: int) -> bool:
        if rows.is_sure:
            return to in route[rows.place.axis : rows.place.axis + 1]
        return to in route or (bool(route) and route[0] is not None and to < route[0])

    def _operand(self, value: Value, route: Route, result: Shape, place: Place, broadcasts: bool) -> Value:
        to = place.axis
        if value not in self.rows:
            is_shared = not value or to not in route or (broadcasts and value.dims[route.index(to)] == 1)
            if is_shared:
                return value
            return self.mover.repeated(value, Place(route.index(to), place.outer))
        missing = 0 if to in route else (route[0] or 0) - to
        shape, axis = [*[1] * missing, *value.dims], 0 if missing else route.index(to)
        shape[axis] = result[to]
        return self.mover.moved(self.rows[value], tuple(shape), Place(axis, place.outer))

    def _mended(self, node: Node, operands: list[Value], axis: int) -> list[Value]:
        """Expand, Resize and Slice may name the size of the batch's axis."""
        build, rank = self.build, len(node.output.dims)
        if node.op == "Expand":
            [count] = require(static_shape(operands[1]), "the length of its target is unknown")
            is_batch = np.arange(rank - count, rank) == axis
            return [operands[0], build.op("Where", is_batch, 1, operands[1])]
        if node.op == "Slice" and axis in (cuts := cuts_of(node) or {}):
            require(len(operands) > 1, "it names the old size in an attribute; add opset=13")
            starts, ends, steps = zip(*(_WHOLE_AXIS if n == axis else cut for n, cut in cuts.items()), strict=True)
            require(all(isinstance(n, int) for n in (*starts, *ends)), "it cuts the rows at computed places")
            return [operands[0], *(build.const(list(each)) for each in (starts, ends, cuts, steps))]
        if (
            node.op == "Resize"
            and node.input(3)
            and axis in (axes := [n % rank for n in node.ints("axes") or range(rank)])
        ):
            size = build.op("Gather", build.op("Shape", operands[0]), [axis])
            return [*operands[:3], build.op("Where", np.array(axes) == axis, size, operands[3])]
        return operands

    def _gathered_by_row(self, node: Node) -> Rows:
        """An exporter spells a lookup within each row with indices into the whole batch, of which it had one row."""
        require(node.op in ("Gather", "GatherND") and self.batch.old == 1 and node.inputs[0] in self.rows, _MIXES)
        (data, indices), shape, build = node.inputs, node.output.dims, self.build
        rows, axis = self.rows[data], axis_of(node) if node.op == "Gather" else 0
        require(not (node.op == "Gather" and rows.is_sure and data.dims[axis or 0] == 1), _MIXES)
        place = require(self.mover.places(shape, 1), "it leaves no axis for the rows")[0]
        if node.op == "Gather" and indices not in self.rows:
            picked = build.op("Gather", self.mover.lifted(rows), indices, axis=(axis or 0) + 1)
            return self.mover.lowered(picked, shape, place)
        require(build.opset >= 12 and axis == 0 and not node.attr("batch_dims"), _MIXES)
        if indices in self.rows:
            lookups = self.mover.lifted(self.rows[indices])
        else:
            lookups = build.op("Expand", indices, build.op("Concat", self.mover.size, [1] * len(indices.dims), axis=0))
        if node.op == "Gather":
            lookups = build.op("Unsqueeze", build.op("Cast", lookups, to=dtypes.INT64), axes=[-1])
        return self.mover.lowered(build.op("GatherND", self.mover.lifted(rows), lookups, batch_dims=1), shape, place)
