"""What a node does: an op type at one version, with its ONNX schema if it has one."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

from onnx import defs

from graphlathe.ir.attributes import attribute_value

OLDEST_OPSET = 7
"""Older ops broadcast and take their parameters in other ways. They pass through untouched."""
_OLDEST_KNOWN = {"": OLDEST_OPSET, "ai.onnx.ml": 1}
RUNTIME_SCHEMAS: dict[str, Callable[[str, str], defs.OpSchema | None]] = {}
"""How to get the schema of each op that is known though no standard has it. `ops` fills this."""


class Operator:
    __slots__ = (
        "attribute_types",
        "defaults",
        "domain",
        "input_index",
        "is_standard",
        "key",
        "op_type",
        "overload",
        "schema",
        "since",
    )

    def __init__(
        self, domain: str, op_type: str, overload: str, schema: defs.OpSchema | None, is_standard: bool
    ) -> None:
        self.is_standard = is_standard
        """False for a runtime's own op, even where that has a schema."""
        self.domain, self.op_type, self.overload, self.schema = domain, op_type, overload, schema
        self.key = op_type if is_standard and not domain else f"{domain}::{op_type}"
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
    if version and is_known and defs.has(op_type, version, domain):
        return Operator(domain, op_type, overload, defs.get_schema(op_type, version, domain), is_standard=True)
    load = RUNTIME_SCHEMAS.get(f"{domain}::{op_type}") if version and not overload else None
    return Operator(domain, op_type, overload, load(domain, op_type) if load else None, is_standard=False)
