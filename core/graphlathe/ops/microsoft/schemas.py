"""The signatures of onnxruntime's own ops, as the installed onnxruntime states them."""

from collections.abc import Callable
from functools import cache
from typing import Any

from onnx import AttributeProto
from onnx.defs import OpSchema

from graphlathe import runtime
from graphlathe.ir.operators import RUNTIME_SCHEMAS
from graphlathe.ops.definition import Function, define
from graphlathe.ops.traits import Trait

MICROSOFT = "com.microsoft"


def define_contrib(names: str, *traits: Trait, domain: str = MICROSOFT, **facts: Any) -> Callable[[Function], Function]:
    keys = [f"{domain}::{name}" for name in names.split()]
    RUNTIME_SCHEMAS.update(dict.fromkeys(keys, _schema))
    return define(" ".join(keys), *traits, **facts)


@cache
def _registry() -> dict[tuple[str, str], Any]:
    return {(s.domain, s.name): s for s in runtime.operator_schemas() if s.since_version == 1}


def _formal(given: Any) -> OpSchema.FormalParameter:
    option = getattr(OpSchema.FormalParameterOption, given.option.name)
    return OpSchema.FormalParameter(given.name, given.typeStr, param_option=option, is_homogeneous=given.isHomogeneous)


def _attribute(given: Any) -> OpSchema.Attribute:
    if (default := AttributeProto.FromString(given._default_value)).type:
        return OpSchema.Attribute(given.name, default)
    return OpSchema.Attribute(given.name, getattr(OpSchema.AttrType, given.type.name), required=given.required)


@cache
def _schema(domain: str, op_type: str) -> OpSchema | None:
    if (given := _registry().get((domain, op_type))) is None:
        return None
    return OpSchema(
        op_type,
        domain,
        1,
        inputs=list(map(_formal, given.inputs)),
        outputs=list(map(_formal, given.outputs)),
        type_constraints=[(each.type_param_str, each.allowed_type_strs, "") for each in given.type_constraints],
        attributes=list(map(_attribute, given.attributes.values())),
    )
