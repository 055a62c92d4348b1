"""Skipping the tokens that only pad a batch."""

from pydantic import Field

from graphlathe.option_types import SPEED, BaseOptions
from graphlathe.rewrite.entry import Entry

ROW_BY_ROW = Entry(
    "attend_row_by_row",
    "tuning",
    "With `unpad`, attention runs on each row of the batch at that row's own length",
    exact=False,
    assumes="the batch is never empty, which onnxruntime's Scan refuses",
)


class UnpadOptions(BaseOptions):
    group = SPEED

    unpad: str | None = Field(
        default=None,
        description="The input that is 0 for padding, as in attention_mask. Padded tokens are then skipped, and their "
        "rows of an output are zero.",
    )
