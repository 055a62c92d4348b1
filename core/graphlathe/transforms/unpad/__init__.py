"""Skipping the tokens that only pad a batch."""

from pydantic import Field

from graphlathe.option_types import SPEED, BaseOptions


class UnpadOptions(BaseOptions):
    group = SPEED

    unpad: str | None = Field(
        default=None,
        description="The input that is 0 for padding, as in attention_mask. Padded tokens are then skipped, and their "
        "rows of an output are zero.",
    )
