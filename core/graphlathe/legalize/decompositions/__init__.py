"""Each op in terms of others. The legalizer tries an op's decompositions in order, and then the two fallbacks."""

from graphlathe.legalize.decomposer import Decompositions
from graphlathe.legalize.decompositions import (
    arithmetic,
    attention,
    classical,
    einsum,
    fused,
    images,
    layers,
    loops,
    low_bit,
    quantized,
    recurrent,
    variants,
)

_MODULES = (arithmetic, layers, images, attention, classical, einsum, fused, loops, low_bit, quantized, recurrent)
DECOMPOSITIONS = Decompositions.joined(*(module.decomposition for module in (*_MODULES, variants)))
