"""Convs in forms that need fewer multiplications. Each wins on some layers only, so `tune` times them one by one.

`enable` takes a form for all layers, as in winograd_4x4, or for some by their numbers, as in winograd_4x4:2-5.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from graphlathe.errors import InvalidOption
from graphlathe.rewrite.entry import Entry

_RANGE = re.compile(r"([1-9][0-9]{0,5})(?:-([1-9][0-9]{0,5}))?")


@dataclass(frozen=True, kw_only=True)
class Form(Entry):
    tile: int = 0
    """The side of the outputs that Winograd's algorithm computes at once, or 0 for another algorithm."""
    weights_first: bool = False
    """A runtime repacks the right operand of a batched MatMul on each run, so that should be the smaller one."""


def _winograd(tile: int, *, weights_first: bool) -> Form:
    name = f"winograd_{tile}x{tile}"
    equation = f"A 3x3 Conv = MatMuls on tiles, with {(tile + 2) ** 2} products in place of {9 * tile**2}"
    if weights_first:
        name, equation = f"{name}_weights_first", f"As {name}, with the weights as the left operand, for small images"
    assumes = "images are finite: Winograd convolution spreads an infinity or a NaN over its whole tile"
    return Form(name, "convolution", equation, "pass", False, False, assumes, tile=tile, weights_first=weights_first)


FORMS = (
    *(_winograd(tile, weights_first=first) for tile in (4, 2) for first in (False, True)),
    Form(
        "conv_at_low_resolution",
        "convolution",
        "Conv(Concat(Resize(x), y)) = ConvTranspose(x) + Conv(y), for a nearest upsampling by 2",
        exact=False,
        default=False,
    ),
)


def numbered_forms(enable: Sequence[str]) -> dict[int, Form]:
    """The form of each layer that `enable` names by its number."""
    forms, chosen = {form.name: form for form in FORMS}, dict[int, Form]()
    for entry in (entry for entry in enable if ":" in entry):
        name, _, numbers = entry.partition(":")
        if name not in forms:
            raise InvalidOption(f"enable: {name} takes no layers; only {', '.join(forms)} do")
        found = _RANGE.fullmatch(numbers)
        if not (found and (layers := range(int(found[1]), int(found[2] or found[1]) + 1))):
            raise InvalidOption(f"enable: {entry} needs a layer's number from 1 on, or a range such as 2-5")
        for number in layers:
            if chosen.setdefault(number, forms[name]) is not forms[name]:
                raise InvalidOption(f"enable: layer {number} cannot be both {chosen[number].name} and {name}")
    return chosen


def spelled(chosen: Mapping[int, Form]) -> Iterator[str]:
    """The entries of `enable` that `numbered_forms` reads back as this choice."""
    for (_, form), run in itertools.groupby(enumerate(sorted(chosen)), lambda at: (at[1] - at[0], chosen[at[1]])):
        first, *rest = (number for _, number in run)
        yield f"{form.name}:{first}" + (f"-{rest[-1]}" if rest else "")
