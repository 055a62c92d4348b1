"""Finding the node that a runtime refuses or computes wrongly, by bisection over the model's beginnings.

A beginning is the model up to some node, with the floats that later nodes read as its outputs. It keeps each node's
surroundings, which a test of single nodes would lose: runtimes fold constants and fuse neighbours.
"""

import bisect
import math
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from onnx import helper

from graphlathe.formats.reader import read_model
from graphlathe.formats.skeleton import scan
from graphlathe.formats.writer import lay_out
from graphlathe.frontends.prepare import prepare
from graphlathe.ir import Endpoint, Node, Scratch, Value, dtypes, find_operator, order
from graphlathe.ir.clone import clone_model
from graphlathe.ops.traits import SHAPE_ONLY
from graphlathe.options import Options
from graphlathe.runtime import RunFailed
from graphlathe.targets.backend import Backend
from graphlathe.targets.portable import kind_of
from graphlathe.validation import measures
from graphlathe.validation.elsewhere import Verdict, rounding_limit
from graphlathe.validation.parts import fill_threshold
from graphlathe.validation.runnable import Runnable
from graphlathe.validation.runner import Runner, Values

_FINEST_LIMIT = 1e-3
_MOST_GUESSES = 2


class Locator:
    def __init__(self, file: Runnable, verdict: Verdict, backend: Backend, scratch: Scratch) -> None:
        self.file, self.verdict, self.backend, self.scratch = file, verdict, backend, scratch
        self.model = prepare(read_model(scan(file.path, scratch=scratch)), Options(), lambda: True).model
        self.nodes = [node for node in self.model.graph.nodes if node.op != "Constant"]
        self._varying = set(self.model.graph.inputs)
        """A runtime may have folded any other value, and be unable to put it out."""
        for node in self.nodes:
            if node.op not in SHAPE_ONLY and not self._varying.isdisjoint(node.inputs):
                self._varying.update(node.outputs)
        self.limit = limit = rounding_limit(self.model)
        if limit <= _FINEST_LIMIT:  # a small error may have grown through many layers, so its start is looked for
            worst = max((math.inf if e.error is None else e.error for e in verdict.errors if e.is_over), default=0)
            self.limit = min(limit, max(limit / 20, worst / 30))
        self._complaints: dict[frozenset[str], str | None] = {}

    def suspects(self) -> list[tuple[Node, str]]:
        """Nodes with what the runtime says of each, the likeliest first. None if no beginning shows the fault."""
        try:
            count = len(self.nodes)
            hinted = next((n for n in self._named_by_the_runtime() if self._fails(n) and not self._fails(n - 1)), None)
            index = bisect.bisect_left(range(count), True, key=self._fails) if hinted is None else hinted
        except RunFailed:  # onnxruntime cannot show the inner values
            return []
        if index == count:
            return []
        found = [(self.nodes[index], self._complaint(self._frontier(index)) or "")]
        return [*self._in_its_bodies(*found[0]), *self._among_its_integers(self.nodes[index]), *found]

    @staticmethod
    def _in_its_bodies(node: Node, complaint: str) -> list[tuple[Node, str]]:
        """A body has no beginnings that could be run, so only the runtime's message leads into it."""
        words = set(re.findall(r"\w+", complaint))
        inner = [each for body in node.bodies for graph in body.with_bodies() for each in graph.nodes]
        named = {kind_of(each): each for each in reversed(inner) if each.operator.op_type in words}
        last_named_first = sorted(named.values(), key=lambda each: -complaint.rfind(each.operator.op_type))
        return [(each, complaint) for each in last_named_first[:_MOST_GUESSES]]

    def _named_by_the_runtime(self) -> list[int]:
        """A message often names the node or its op, which saves most of the loads."""
        words = set(re.findall(r"[\w/.]+", self.verdict.complaint or "")) if not self.verdict.has_run else set()
        by_name = (n for n, node in enumerate(self.nodes) if words & {node.name, node.output.name})
        by_op = (n for n, node in enumerate(self.nodes) if node.operator.op_type in words)
        return [found for found in (next(by_name, None), next(by_op, None)) if found is not None]

    def _fails(self, index: int) -> bool:
        return index >= 0 and self._complaint(self._frontier(index)) is not None

    def _frontier(self, index: int) -> list[Value]:
        """Integers and booleans are left out, since several runtimes have them only inside."""
        done = set(self.nodes[: index + 1])
        made = (value for node in self.nodes[: index + 1] for value in node.outputs if value.name in self._wanted[0])
        return [
            value
            for value in made
            if any(isinstance(user, Endpoint) or (user not in done and self._is_float(value)) for user in value.users)
        ]

    def _is_float(self, value: Value) -> bool:
        return (
            value.name in self._wanted[0] and self._wanted[0][value.name].dtype.kind == "f" and value in self._varying
        )

    def _among_its_integers(self, node: Node) -> list[tuple[Node, str]]:
        """The fault may lie in a node that only this one makes a beginning need."""
        floats = {value for value in self.model.graph.values() if self._is_float(value)}
        reached = order.dependencies_first(order.producers(v for v in node.inputs if v not in floats), floats)
        hidden = [
            each
            for each in self.nodes
            if each in reached and each.output.name in self._wanted[0] and each.output in self._varying
        ]

        def complaint(count: int) -> str | None:
            return self._complaint([each.output for each in hidden[: count + 1]])

        if not hidden or not complaint(len(hidden) - 1):
            return []
        index = bisect.bisect_left(range(len(hidden)), True, key=lambda count: complaint(count) is not None)
        return [(hidden[index], complaint(index) or "")]

    @cached_property
    def _wanted(self) -> list[Values]:
        """For each feed, every tensor of plain numbers as onnxruntime computes it."""
        values = (value for node in self.nodes for value in node.outputs if value and not value.container)
        names = [value.name for value in values if not value.dtype or value.dtype in dtypes.NATIVE]
        runs: list[Values] = [{} for _ in self.verdict.feeds]
        for index, some in enumerate(Runner([self.file]).observe(names, self.verdict.feeds)):
            arrays = {name: a for name, a in some.items() if isinstance(a, np.ndarray) and a.dtype.kind in "biuf"}
            runs[index % len(runs)] |= arrays
        return runs

    def _complaint(self, values: Sequence[Value]) -> str | None:
        names = frozenset(value.name for value in values)
        if names and names not in self._complaints:
            self._complaints[names] = self._tried(sorted(names))
        return self._complaints.get(names)

    def _tried(self, names: list[str]) -> str | None:
        """Only a fault of the kind that the whole model shows counts."""
        beginning, outputs = self._beginning(names)
        try:
            session = self.backend.open(beginning.path, beginning.proto.graph)
            gotten = [session.run(feed) for feed in self.verdict.feeds]
        except RunFailed as error:
            return None if self.verdict.has_run else str(error)
        for want, got in zip(self._wanted, gotten, strict=True) if self.verdict.has_run else ():
            for name, output in zip(names, outputs, strict=True):
                if complaint := self._difference(want[name], got[output]):
                    return complaint
        return None

    def _difference(self, want: np.ndarray, got: np.ndarray) -> str | None:
        """A runtime may fill a mask with another number, or spare a NaN that the model would replace."""
        if want.size != got.size:
            return f"it gives the shape {list(got.shape)} instead of {list(want.shape)}"
        want, got = want.reshape(-1).astype(np.float64), got.reshape(-1)
        counts = np.abs(want) < fill_threshold([want])
        error = measures.relative([(want[counts], np.nan_to_num(got[counts], nan=1e30))])
        return f"its result is off by {min(error, 999):.2g} there" if error > self.limit else None

    def _beginning(self, names: list[str]) -> tuple[Runnable, list[str]]:
        """Its file, and the outputs that stand for the named values."""
        graph = (model := clone_model(self.model)).graph
        named, own = {v.name: v for v in graph.values()}, {endpoint.name: endpoint.info for endpoint in graph.outputs}
        for endpoint in graph.endpoints:
            endpoint.set_inputs(())
        graph.outputs, graph.kept = [], []
        for name in names:
            value, array = named[name], self._wanted[0][name]
            if array.dtype.kind != "f" and name not in own:
                cast = Node(find_operator("", "Cast", graph.opset), [value], {"to": dtypes.FLOAT})
                cast.outputs, graph.nodes[cast] = [value := Value(f"{name} as float", cast)], None
            dtype = dtypes.from_numpy(array.dtype) if value.name == name else dtypes.FLOAT
            shape = array.shape if all(run[name].shape == array.shape for run in self._wanted) else None
            is_static = all(isinstance(dim, int) for each in self.model.graph.inputs for dim in each.dims)
            info = helper.make_tensor_value_info(value.name, dtype, shape if is_static else [None] * array.ndim)
            graph.outputs.append(Endpoint(value, own.get(name, info)))
        needed = order.dependencies_first(order.producers(endpoint.value for endpoint in graph.outputs))
        graph.remove([node for node in graph.nodes if node not in needed])
        graph.inputs = [value for value in graph.inputs if value.users]
        graph.initializers = {value: None for value in graph.initializers if value.users}
        lay_out(model, "beginning.onnx").write(self.scratch.folder)
        return Runnable(scan(self.scratch.folder / "beginning.onnx")), [endpoint.name for endpoint in graph.outputs]
