"""Taking images as callers have them: in another layout or channel order, and not yet normalized."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from graphlathe.option_types import INTERFACE, BaseOptions, Names, comma_items, mapping


def _in_upper_case(given: Any) -> Any:
    return given.strip().upper() if isinstance(given, str) else given


Layout = Annotated[Literal["NCHW", "NHWC"], BeforeValidator(_in_upper_case)]
_Means = Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(min_length=1)]
_Spreads = Annotated[list[Annotated[float, Field(gt=0, allow_inf_nan=False)]], Field(min_length=1)]


class PreprocessOptions(BaseOptions):
    group = INTERFACE

    io_layouts: Annotated[dict[str, Layout], mapping("image:NHWC", ":")] = Field(
        default={}, description="Set the layout of an image input or output, as in image:NHWC or image:NCHW."
    )
    input_mean: Annotated[
        dict[str, Annotated[_Means, BeforeValidator(comma_items)]], mapping("image:123.675,116.28,103.53", ":")
    ] = Field(
        default={},
        description="The model subtracts this from an input itself, as in image:123.675,116.28,103.53. One number, or "
        "one for each channel in the original's order.",
    )
    input_std: Annotated[
        dict[str, Annotated[_Spreads, BeforeValidator(comma_items)]], mapping("image:58.395,57.12,57.375", ":")
    ] = Field(default={}, description="The model then divides the input by this, as in image:58.395,57.12,57.375.")
    reverse_channels: Names = Field(
        default=[], description="Inputs that arrive as BGR where the original wants RGB, or the other way round."
    )
