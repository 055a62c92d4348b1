"""Dropping the notes on nodes and inner values."""

from pydantic import Field

from graphlathe.option_types import FILE, BaseOptions


class StripOptions(BaseOptions):
    group = FILE

    strip: bool = Field(default=False, description="Drop the doc strings and metadata of nodes and inner values.")
