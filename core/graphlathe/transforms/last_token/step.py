"""The logits are cut to their last position, and so is all that only they are computed from."""

from collections.abc import Collection
from copy import deepcopy

from onnx import ValueInfoProto

from graphlathe.contract import Adapter, Contract
from graphlathe.errors import CannotConvert
from graphlathe.ir import Endpoint, Graph, Model, dtypes, order
from graphlathe.ir.declarations import declared_shape
from graphlathe.matching.narrowing import Narrowing
from graphlathe.passes.manager import Pass, PassManager
from graphlathe.rewrite.builder import Builder
from graphlathe.rewrite.context import Context
from graphlathe.runtime import Feed
from graphlathe.transforms.last_token import LastTokenOptions
from graphlathe.transforms.transform import Transform

_PASS = "keep_last_token"


class Step(Transform[LastTokenOptions]):
    phase = "restructure"

    def check(self, model: Model) -> None:
        _logits_of(model.graph)

    def apply(self, manager: PassManager, contract: Contract) -> None:
        logits = _logits_of(manager.context.model.graph)
        contract.adapters.append(LastPosition({endpoint.name for endpoint in logits}))

        def cut_all(graph: Graph, context: Context) -> None:
            for endpoint in logits:
                _cut(endpoint, len(_shape(endpoint)) - 2, graph, context)
                context.count(_PASS)

        Pass(_PASS, cut_all)(manager)


class LastPosition(Adapter):
    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self.note = f"only the last position of {', '.join(map(repr, sorted(names)))} was compared"

    def expected(self, feed: Feed, values: Feed) -> Feed:
        return values | {name: values[name][..., -1:, :] for name in self.names if name in values}

    def declared(self, info: ValueInfoProto) -> None:
        if info.name in self.names:
            _declare_one_position(info)


def _shape(endpoint: Endpoint) -> tuple[object, ...]:
    return endpoint.value.dims or tuple(declared_shape(endpoint.info.type) or ())


def _logits_of(graph: Graph) -> list[Endpoint]:
    """The outputs that are called so, or else the widest that has a row of numbers for each token of an input."""
    rows = [end for end in graph.outputs if len(_shape(end)) in (2, 3) and end.value.dtype not in dtypes.INTEGERS]
    tokens = {value.dims[:2] for value in graph.inputs if value.rank == 3 or value.dtype in dtypes.INTEGERS}
    per_token = [end for end in rows if end.value.dims[:-1] in tokens]
    named = [end for end in rows if "logits" in end.name.lower() and (len(_shape(end)) == 3 or end in per_token)]
    widths = {end: width if isinstance(width := _shape(end)[-1], int) else 0 for end in per_token}
    logits = named or [end for end in per_token if widths[end] == max(widths.values())]
    if not logits:
        raise CannotConvert("last_token: no output has the shape of logits, which is [batch, tokens, vocabulary]")
    if len(logits) > 1 and not named:
        names = " or ".join(repr(end.name) for end in logits[:2])
        raise CannotConvert(f"last_token: the logits may be {names}, as no output has 'logits' in its name")
    if all(_shape(end)[-2] == 1 for end in logits):
        raise CannotConvert(f"last_token: the output {logits[0].name!r} has only one position already")
    return logits


def _cut(endpoint: Endpoint, axis: int, graph: Graph, context: Context) -> None:
    value, build = endpoint.value, Builder(graph, context)
    choice = value.made_for_one_by("If")
    if choice:  # a merged decoder has a branch with a cache and one without
        for body in choice.bodies:
            _cut(body.outputs[choice.outputs.index(value)], axis, body, context)
        value.shape = value.declared = None
        context.inference.anew(choice)
    else:
        build.position = len(graph.nodes)
        build.set_inputs(endpoint, [Narrowing(endpoint, axis, -1, context.model).write(build)])
        build.sweep()
        order.sort(graph)
    endpoint.info = deepcopy(endpoint.info)
    _declare_one_position(endpoint.info)


def _declare_one_position(info: ValueInfoProto) -> None:
    if len(dims := info.type.tensor_type.shape.dim) > 1:
        dims[-2].dim_value = 1
