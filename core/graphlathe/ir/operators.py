"""What a node does: an op type at one version, with its ONNX schema if it has one."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, cast

from onnx import defs

from graphlathe.ir.attributes import attribute_value

OLDEST_OPSET = 7
"""Older ops broadcast and take their parameters in other ways. They pass through untouched."""
_OLDEST_KNOWN = {"": OLDEST_OPSET, "ai.onnx.ml": 1}


class Operator:
    __slots__ = (
        "attribute_types",
        "defaults",
        "domain",
        "input_index",
        "key",
        "op_type",
        "overload",
        "schema",
        "since",
    )

    def __init__(self, domain: str, op_type: str, overload: str, schema: defs.OpSchema | None) -> None:
        self.domain, self.op_type, self.overload, self.schema = domain, op_type, overload, schema
        self.key = op_type if schema and not domain else f"{domain}::{op_type}"
        """What rules match on. Only standard ops go by their bare name, so `vendor.Identity` matches nothing."""
        self.since: int = schema.since_version if schema else 0
        attributes = schema.attributes if schema else {}
        self.attribute_types = {name: cast("Any", spec.type).value for name, spec in attributes.items()}
        self.defaults: dict[str, Any] = {
            name: attribute_value(spec.default_value) for name, spec in attributes.items() if spec.default_value.type
        }
        self.input_index = {formal.name: index for index, formal in enumerate(schema.inputs if schema else ())}

    @property
    def function_id(self) -> tuple[str, str, str]:
        return self.domain, self.op_type, self.overload


def standard_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def find_operator(domain: str, op_type: str, version: int | None, overload: str = "") -> Operator:
    """The operator at an opset version, always as the same object. Without a version nothing is known about it."""
    return _operator(standard_domain(domain), op_type, version, overload)


@lru_cache(maxsize=1 << 16)
def _operator(domain: str, op_type: str, version: int | None, overload: str) -> Operator:
    is_known = version and version >= _OLDEST_KNOWN.get(domain, version + 1) and not overload
    schema = (
        defs.get_schema(op_type, version, domain)
        if version and is_known and defs.has(op_type, version, domain)
        else None
    )
    return Operator(domain, op_type, overload, schema)
