"""All that is known of each op, in one place: its traits, its shape rule, its axes, and numpy kernels to fold it with.

Other code asks for a trait or a fact, and keeps no list of ops. To add an op, `define` it in the file for its kind.
"""

from graphlathe.ops import traits
from graphlathe.ops.definition import Guess, facts
from graphlathe.ops.microsoft import products as contrib_products
from graphlathe.ops.microsoft import quantized, transformers
from graphlathe.ops.standard import classical, elementwise, indexing, movement, others, products, reductions, spatial

__all__ = ["Guess", "facts", "traits"]
_STANDARD = (classical, elementwise, indexing, movement, others, products, reductions, spatial)
_DEFINITIONS = (*_STANDARD, contrib_products, quantized, transformers)
