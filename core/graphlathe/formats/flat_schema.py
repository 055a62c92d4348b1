"""The flat JSON format. docs/flat.md explains it, and openapi/flat.schema.json is generated from here."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr

Id = Annotated[StrictInt, Field(ge=1)]
IdOrAbsent = Annotated[StrictInt, Field(ge=0, description="0 stands for an omitted optional input or output.")]
Int64 = Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)]
Size = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Float = StrictFloat | Literal["NaN", "Infinity", "-Infinity"]
Protobuf = Annotated[dict[str, Any], Field(description="Rare ONNX fields, in protobuf's JSON mapping.")]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Noted(Part):
    name: str = ""
    doc_string: str = ""
    metadata: dict[str, str] = {}
    extra: Protobuf = {}


class Bytes(Part):
    """A string that is not UTF-8."""

    base64: str


Text = StrictStr | Bytes


class FlatTensor(Noted):
    dtype: str = Field(description="ONNX's name in lower case, such as float, int64 or float8e4m3fn.")
    shape: list[Size] | None = Field(default=None, description="By default the shape of the nested lists in `data`.")
    data: StrictStr | StrictBool | StrictInt | StrictFloat | list[Any] = Field(
        description='Numbers, "NaN", "Infinity" and "-Infinity" in plain or nested lists, or base64 of the raw bytes.'
    )
    indices: FlatTensor | None = Field(default=None, description="Makes it sparse, with `data` as the values.")
    dense_shape: list[Size] = []


class Constant(FlatTensor):
    id: Id = Field(description="An input's id gives that input a default.")


class TensorType(Part):
    dtype: str
    shape: list[Int64 | StrictStr | None] | None = Field(default=None, description="Sizes, names, or null if unknown.")


class OtherType(Part):
    onnx: Protobuf


class Var(Noted):
    type: TensorType | OtherType | None = None


class Attribute(Part):
    type: Literal[
        "float", "int", "string", "tensor", "sparse_tensor", "graph", "type_proto",
        "floats", "ints", "strings", "tensors", "sparse_tensors", "graphs", "type_protos",
    ]  # fmt: skip
    value: Any = Field(default=None, description="As `type` says: a number, a Text, a FlatTensor, a Body, or a list.")
    ref: str = Field(default="", description="In a function: the caller's attribute, in place of a value.")
    doc_string: str = ""


class Expr(Noted):
    op: Annotated[str, Field(min_length=1)]
    domain: str = ""
    overload: str = ""
    attributes: dict[str, Attribute] = {}
    inputs: list[IdOrAbsent] = []
    outputs: list[IdOrAbsent]


class Body(Noted):
    inputs: list[Id] = []
    constants: list[Constant] = []
    exprs: list[Expr] = Field(default=[], description="In order of execution.")
    outputs: list[Id]


class Function(Body):
    """Its ids are its own."""

    domain: str
    overload: str = ""
    opsets: dict[str, Size]
    attributes: dict[str, Attribute | None] = Field(default={}, description="Each with its default, or null.")
    vars: dict[int, Var] = {}


class FlatGraph(Body):
    """A Graphlathe flat graph. `name` is the graph's; `doc_string`, `metadata` and `extra` are the model's."""

    version: Literal[1]
    ir_version: Size = 10
    opsets: dict[str, Size] = Field(description='By domain; "" is the standard one.')
    input_mask: list[StrictBool] | None = Field(default=None, description="Which requested inputs `inputs` holds.")
    output_mask: list[StrictBool] | None = None
    functions: list[Function] = []
    vars: dict[int, Var] = Field(default={}, description="Names and types by id. Each input needs a type.")


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **FlatGraph.model_json_schema()}


if __name__ == "__main__":
    import json

    print(json.dumps(json_schema(), indent=2))
