"""Renaming inputs and outputs."""

from typing import Annotated

from pydantic import Field

from graphlathe.option_types import INTERFACE, BaseOptions, mapping


class RenameOptions(BaseOptions):
    group = INTERFACE

    rename: Annotated[dict[str, str], mapping("old=new", "=")] = Field(
        default={}, description="Rename an input or an output, as in old=new. All other options use the old names."
    )
