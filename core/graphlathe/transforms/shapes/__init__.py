"""Fixing, naming and freeing the dims of inputs."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from graphlathe.option_types import INTERFACE, BaseOptions, Size, mapping, named_shapes, size_or_name


class ShapeOptions(BaseOptions):
    group = INTERFACE

    input_shapes: Annotated[
        dict[str, list[Annotated[Size | str, BeforeValidator(size_or_name)]]], BeforeValidator(named_shapes)
    ] = Field(
        default={},
        description="Set an input's shape, as in x:1,3,224,224. Any dim may get another size or a name where the "
        "weights allow it, as in x:batch,3,height,width.",
    )
    dims: Annotated[dict[str, Size], mapping("batch:1", ":")] = Field(
        default={}, description="Fix a named dim, as in batch:1."
    )
