"""How a result relates to its original. Each transform writes its part here, and validation judges by it."""

from dataclasses import dataclass, field


@dataclass
class Contract:
    may_fix_dims: bool = False
    """Whether dims that were dynamic may now be sizes."""
    corrected: list[str] = field(default_factory=list)
    """The outputs whose declared shape was proven wrong."""
    computes_in_half: bool = False
