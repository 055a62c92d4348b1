"""Legalizing the nodes of one graph. Each is refitted to its new schema if that makes it legal, and else decomposed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from graphlathe.ir import Array, Graph, Node, Operator, Tensor, Value, dtypes, find_operator, order
from graphlathe.ir.operators import OLDEST_OPSET
from graphlathe.legalize.decomposer import Decomposer, Decomposition
from graphlathe.legalize.decompositions import DECOMPOSITIONS
from graphlathe.legalize.decompositions.fallbacks import by_function_body, in_wider_type
from graphlathe.legalize.versions import downward, legacy, upward
from graphlathe.legalize.versions.refit import refit
from graphlathe.ops.parameters import constant_tensor
from graphlathe.rewrite.context import Context
from graphlathe.rewrite.insertion import fold
from graphlathe.rewrite.rule import Mismatch, Replacement, require
from graphlathe.targets import target_named


class Legalizer(Decomposer):
    def __init__(self, graph: Graph, context: Context, source: int, opset: int, *, must_run: bool) -> None:
        super().__init__(graph, context)
        self.source, self.must_run, self.changes = source, must_run, 0
        self.refused: dict[Node, str] = {}
        self._tried: list[tuple[str, Decomposition]] = []
        """The decompositions that are under way. One that needs itself leads nowhere."""
        self._ran_before = True
        """Whether the node at hand had a kernel. If not, no other form of it needs one."""
        graph.opsets[""] = opset

    def run(self) -> None:
        order.sort(self.graph)
        for node in list(self.graph.nodes):
            self.position = node.position
            if node in self.graph.nodes and node.operator.is_standard and not node.bodies:
                self.context.inference.node(node)
            self._ran_before = not self.context.target.lack_of(node.operator, node) or self._loses_its_body(node)
            try:
                results = self._best_effort(node) if node in self.graph.nodes else node.outputs
            except Mismatch as obstacle:
                self.refused[node] = str(obstacle)
                continue
            if list(results) != node.outputs:
                self._swap(node, results)
        self.sweep()
        order.sort(self.graph)

    def _loses_its_body(self, node: Node) -> bool:
        """A runtime without a kernel runs the function that defines the op, which an older opset may not have."""
        schema: Any = node.operator.schema
        return schema is not None and self.opset < min(schema.function_opset_versions, default=0) <= self.source

    def _best_effort(self, node: Node) -> Sequence[Value]:
        """A node that only the runtime objects to stays if it must. A run there, or the list of its ops, decides."""
        target = self.context.target
        try:
            return self._convert(node)
        except Mismatch:
            if node.operator.op_type in target.avoided or not target.illegal(node):
                raise
        self.context.target = target_named("portable").avoiding(target.avoided)
        try:
            return self._convert_alone(node)
        finally:
            self.context.target = target

    def _swap(self, node: Node, results: Sequence[Value]) -> None:
        self.changes += 1
        for old, new in zip(node.outputs, results, strict=False):
            if old and new:
                if new.producer and old.shape is not None:  # a decomposition may hide what was known
                    new.shape, new.items = old.shape, old.items
                self.replace(old, new)
        self.erase(node)

    def const(self, content: Tensor | Array | Sequence[int] | float, dtype: int = dtypes.INT64) -> Value:
        require(dtype or not isinstance(content, int | float), "its type is not known there; inline the function")
        return super().const(content, dtype)

    def insert(self, node: Node) -> Sequence[Value]:
        self.add(node)
        self.context.inference.node(node)
        require(not node.is_broken, f"its decomposition has an ill-typed {node}")
        results = self._constant_results(node) or self._convert(node)
        if list(results) != node.outputs:
            self.erase(node)
        return results

    def _constant_results(self, node: Node) -> Sequence[Value] | None:
        """An older opset may need as an attribute what a decomposition computes."""
        value = node.output
        if len(node.outputs) == 1 and value.const:
            return [self.const(value.const)]
        if len(node.outputs) == 1 and value.items is not None and all(isinstance(n, int) for n in value.items.flat):
            return [self.const(value.items.astype(dtypes.to_numpy(value.dtype)))]
        return fold(node, self, knows_readers=False)

    def _convert(self, node: Node) -> Sequence[Value]:
        if self.context.model.callee(node):
            return node.outputs
        may_be_old = not node.operator.domain and not node.operator.is_standard and self.source != self.opset
        if may_be_old and (upgraded := legacy.upgrade(node, self, self.source)):
            return _listed(upgraded)
        self.context.inference.node(node)
        for body in node.bodies:
            body.opsets = self.graph.opsets
            inner = Legalizer(body, self.context, self.source, self.opset, must_run=self.must_run)
            inner.run()
            self.refused |= inner.refused
            self.changes += inner.changes
        return self._convert_alone(node)

    def _convert_alone(self, node: Node) -> Sequence[Value]:
        """Its bodies are done."""
        try:
            return self._adapted(node)
        except Mismatch:
            if results := self._decomposed(node):
                return results
            if self.context.target.illegal(node) or not self._fits_but_for_a_kernel(node):
                raise
            return node.outputs

    def _adapted(self, node: Node, *, needs_kernel: bool = True) -> Sequence[Value]:
        old, op_type = node.operator, node.operator.op_type
        if reason := self.context.target.illegal(node):
            raise Mismatch(reason)
        if old.domain or (self.source == self.opset and _is_current(old, self.opset)):
            return node.outputs
        new = find_operator("", op_type, self.opset)
        if not old.is_standard:
            return self._passed_on(node, new)
        if op_type == "Constant" and (tensor := constant_tensor(node)):
            node.attrs = {"value": tensor}
        for _, change in () if node.is_broken else _changes(op_type, old.since, self.opset):
            if results := change(node, self):
                return _listed(results)
        require(new.is_standard and new.schema and not new.schema.deprecated, "that opset has no such op")
        if needs_kernel and self._ran_before and (lack := self.context.target.lack_of(new, node)):
            raise Mismatch(lack)
        refit(node, new, self)
        return node.outputs

    def _passed_on(self, node: Node, new: Operator) -> Sequence[Value]:
        """For a runtime's own op, and for a node whose attributes are those of its function's caller."""
        old = find_operator("", node.operator.op_type, max(self.source, OLDEST_OPSET))
        if old.is_standard:
            is_alike = all(getattr(old, n) == getattr(new, n) for n in ("attribute_types", "input_index", "defaults"))
            require(is_alike, "it takes attributes from its function's caller; inline the function")
        elif new.is_standard and node.operator.schema:  # the standard has adopted it
            refit(node, new, self)
        return node.outputs

    def _fits_but_for_a_kernel(self, node: Node) -> bool:
        """That is no obstacle if the result need not run here, or if the original could not either."""
        if self.must_run and not self.context.target.lack_of(node.operator, node):
            return False
        with suppress(Mismatch):
            return list(self._adapted(node, needs_kernel=False)) == node.outputs
        return False

    def _decomposed(self, node: Node) -> Sequence[Value] | None:
        key = node.operator.key
        own = [way for _, way in DECOMPOSITIONS.get(key, ())]
        for way in () if node.is_broken else (*own, in_wider_type, by_function_body):
            if (key, way) not in self._tried:
                self._tried.append((key, way))
                try:
                    with suppress(Mismatch):
                        if results := way(node, self):
                            return _listed(results)
                finally:
                    self._tried.pop()
        return None


def _is_current(operator: Operator, opset: int) -> bool:
    return not operator.is_standard or operator.since == find_operator("", operator.op_type, opset).since


def _changes(op_type: str, since: int, opset: int) -> list[tuple[int, Decomposition]]:
    """The changes of meaning on the way from one version to another, the nearest first."""
    up = [(version, way) for version, way in upward.change.get(op_type, ()) if since < version <= opset]
    down = [(version, way) for version, way in downward.change.get(op_type, ()) if opset < version <= since]
    return sorted(up, key=lambda change: change[0]) + sorted(down, key=lambda change: -change[0])


def _listed(results: Replacement) -> Sequence[Value]:
    return [results] if isinstance(results, Value) else results or []
