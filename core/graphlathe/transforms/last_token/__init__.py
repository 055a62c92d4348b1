"""Computing a decoder's logits for the last position only."""

from pydantic import Field

from graphlathe.option_types import SPEED, BaseOptions


class LastTokenOptions(BaseOptions):
    group = SPEED

    last_token: bool = Field(
        default=False,
        description="Make a decoder return logits for the last position only, with a length of 1 on that axis.",
    )
