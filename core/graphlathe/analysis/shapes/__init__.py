"""The shape of each op's result, as symbolic dims. Importing a module registers its rules."""

from graphlathe.analysis.shapes import arithmetic, movement, spatial
from graphlathe.analysis.shapes.table import SHAPE_RULES, Guess

__all__ = ["SHAPE_RULES", "Guess", "arithmetic", "movement", "spatial"]
