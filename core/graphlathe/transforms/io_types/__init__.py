"""Giving inputs and outputs other types."""

from typing import Annotated

from pydantic import Field

from graphlathe.option_types import INTERFACE, BaseOptions, mapping


class IoTypeOptions(BaseOptions):
    group = INTERFACE

    io_types: Annotated[dict[str, str], mapping("input_ids:int32", ":")] = Field(
        default={}, description="Set the type of inputs and outputs, as in input_ids:int32 or past.*:float16."
    )
