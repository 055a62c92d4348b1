"""Each op in terms of others. The legalizer tries an op's decompositions in order, and then the two fallbacks."""

from graphlathe.legalize.decomposer import Decompositions
from graphlathe.legalize.decompositions import arithmetic, images, layers

DECOMPOSITIONS = Decompositions.joined(arithmetic.decomposition, layers.decomposition, images.decomposition)
