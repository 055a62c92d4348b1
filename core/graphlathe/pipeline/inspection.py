"""Describing a model without rewriting it."""

import fnmatch

from onnx import ValueInfoProto

from graphlathe.errors import nearest_names
from graphlathe.frontends.original import Original
from graphlathe.ir import Value, dtypes
from graphlathe.ir.declarations import declared_shape, store_type
from graphlathe.options import InspectOptions, Options
from graphlathe.report import Inspection, ValueSummary


def describe(original: Original, options: InspectOptions) -> Inspection:
    model = original.prepared(Options()).model
    graph, source = model.graph, model.source
    values = list(graph.values()) if options.search else []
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
        values=[_summary(value) for value in found[: options.limit]],
        matches=len(found),
        nearest=[] if found else nearest_names(options.search, (value.name for value in values)),
    )


def _labels(value: Value) -> list[str]:
    return [value.name, *((value.producer.name, value.producer.operator.op_type) if value.producer else ())]


def _matches(label: str, pattern: str) -> bool:
    return pattern in label.lower() or ("*" in pattern and fnmatch.fnmatchcase(label.lower(), pattern))


def _summary(value: Value, declared: ValueInfoProto | None = None) -> ValueSummary:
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
    )
