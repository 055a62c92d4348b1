"""What a runtime does well in 8-bit integers."""

from dataclasses import dataclass
from typing import Literal

Activations = Literal["dynamic", "static", "float"]


@dataclass(frozen=True)
class Int8Support:
    """The defaults describe onnxruntime's CPU provider."""

    products: tuple[Activations, ...] = ("dynamic", "static")
    """The activations with which an integer product is faster than a float one, the best first."""
    has_fast_convs: bool = True
    """Whether a Conv between QuantizeLinear and DequantizeLinear is faster than a float one."""
    has_fast_transposed_convs: bool = False
    lacks: tuple[Activations, ...] = ()
    """The activations that it cannot have at all."""
    grid: Literal["asymmetric", "symmetric", "signed"] = "asymmetric"
    """Of static activations: uint8 with any zero point; uint8 or int8 with one of 0; or only int8 with one of 0."""
    needs_integer_results: bool = True
    """Whether a Conv only runs on integers if its bias and its result are quantized too."""
    needs_dequantizer: bool = False
    """Whether DequantizeLinear is the only op that may read an int8 weight."""
    gathers_integers: bool = True
    has_doubtful_products: bool = False
    """Whether integer products gain on some CPUs only, and a weight that is not stored in float slows a float one."""


WEIGHTS_ONLY = Int8Support(products=(), has_fast_convs=False, gathers_integers=False)
