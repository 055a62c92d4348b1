"""Computing the answer from an output: probabilities, a class or a sentence's embedding."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from graphlathe.errors import unknown_name
from graphlathe.option_types import INTERFACE, BaseOptions, comma_items, mapping

STEPS = ("argmax", "first_token", "l2", "mean_pool", "sigmoid", "softmax")


def _in_a_possible_order(steps: list[str]) -> list[str]:
    for step in (step for step in steps if step not in STEPS and not step.startswith("mean_pool=")):
        raise ValueError(f"{unknown_name('step', step, STEPS)} (the steps are {', '.join(STEPS)})")
    if "argmax" in steps[:-1]:
        raise ValueError("argmax gives a class, so it must be the last step")
    return steps


_Steps = Annotated[list[str], Field(min_length=1), BeforeValidator(comma_items), AfterValidator(_in_a_possible_order)]


class PostprocessOptions(BaseOptions):
    group = INTERFACE

    postprocess: Annotated[dict[str, _Steps], mapping("logits:softmax", ":", joins=True)] = Field(
        default={},
        description="Steps after an output, as in logits:softmax or last_hidden_state:mean_pool,l2. Also sigmoid, "
        "argmax and first_token. mean_pool heeds the padding mask.",
    )
