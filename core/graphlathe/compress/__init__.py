"""Storing and computing a model in fewer bits.

A scheme says what the numbers look like, and has a folder. `calibration` collects what a scheme needs to know of the
values, `rounding` chooses integers, and `search` finds how much must stay precise to keep within the budgets.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphlathe.compress.scheme import Scheme

_FOLDERS = {"fp16": "float16", "fp32": "float16", "int8": "int8", "int4": "int4"}
"""The list of all schemes, by the value of `precision`."""


def scheme_for(precision: str) -> "type[Scheme]":
    scheme: type[Scheme] = import_module(f"{__name__}.{_FOLDERS[precision]}.scheme").SCHEME
    return scheme
