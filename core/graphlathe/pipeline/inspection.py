"""Describing a model without rewriting it."""

import fnmatch
from collections.abc import Iterator

from onnx import ValueInfoProto

from graphlathe.errors import nearest_names
from graphlathe.frontends.original import Original
from graphlathe.ir import Graph, Model, Value, dtypes
from graphlathe.ir.declarations import declared_shape, store_type
from graphlathe.options import InspectOptions, Options
from graphlathe.report import Inspection, ValueSummary


def describe(original: Original, options: InspectOptions) -> Inspection:
    model = original.prepared(Options()).model
    graph, source = model.graph, model.source
    values = dict(_all_values(model)) if options.search else {}
    pattern = options.search.lower()
    found = [value for value in values if any(_matches(label, pattern) for label in _labels(value))]
    return Inspection(
        **original.summary.model_dump(),
        ir_version=model.ir_version,
        opsets=graph.opsets,
        producer=f"{source.producer_name} {source.producer_version}".strip(),
        metadata={str(entry.key): str(entry.value) for entry in source.metadata_props},
        functions=[name for _, name, _ in model.functions],
        inputs=[_summary(value, value.declared) for value in graph.inputs],
        outputs=[_summary(endpoint.value, endpoint.info) for endpoint in graph.outputs],
        values=[_summary(value, place=values[value]) for value in found[: options.limit]],
        matches=len(found),
        nearest=[]
        if found
        else nearest_names(options.search, {label for value in values for label in _labels(value) if label}),
    )


def _all_values(model: Model) -> Iterator[tuple[Value, str | None]]:
    yield from _values_in(model.graph, None)
    for (_, name, _), function in model.functions.items():
        yield from _values_in(function, f"function {name!r}")


def _values_in(graph: Graph, place: str | None) -> Iterator[tuple[Value, str | None]]:
    """Each value with its place. A capture is the outer value once more."""
    yield from ((value, place) for value in (*graph.inputs, *graph.initializers))
    for node in graph.nodes:
        for name, attribute in node.attrs.items() if node.bodies else ():
            for body in attribute if isinstance(attribute, list) else [attribute]:
                if isinstance(body, Graph):
                    yield from _values_in(body, f"{name} of {node}" + (f" in {place}" if place else ""))
        yield from ((value, place) for value in node.outputs if value)


def _labels(value: Value) -> list[str]:
    return [value.name, *((value.producer.name, value.producer.operator.op_type) if value.producer else ())]


def _matches(label: str, pattern: str) -> bool:
    return pattern in label.lower() or ("*" in pattern and fnmatch.fnmatchcase(label.lower(), pattern))


def _summary(value: Value, declared: ValueInfoProto | None = None, place: str | None = None) -> ValueSummary:
    """As declared for inputs and outputs, and otherwise as inferred."""
    info = ValueInfoProto()
    if declared is None and (value.dtype or value.container):
        store_type(info.type, value)
    else:
        info = declared or value.declared or info
    kind = info.type.WhichOneof("value")
    return ValueSummary(
        name=value.name,
        dtype=dtypes.NAMES.get(info.type.tensor_type.elem_type)
        if kind == "tensor_type"
        else kind and kind.removesuffix("_type"),
        shape=declared_shape(info.type),
        op=value.producer.operator.op_type if value.producer else None,
        has_default=value.stored is not None and value.const is None,
        place=place,
    )
