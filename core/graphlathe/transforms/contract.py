"""How a result relates to its original. Each transform writes its part here, and validation judges by it."""

from dataclasses import dataclass, field

from graphlathe.report import Precision


@dataclass
class Contract:
    may_fix_dims: bool = False
    """Whether dims that were dynamic may now be sizes."""
    corrected: list[str] = field(default_factory=list)
    """The outputs whose declared shape was proven wrong."""
    computes_in_half: bool = False
    rounded: list[str] = field(default_factory=list)
    """The results of the nodes that changed their precision."""
    max_error: float | None = None
    """If set, outputs are judged by the norm of their error, and not element by element."""
    held_out: list[int] = field(default_factory=list)
    """The runs that calibration did not see, which must keep within that error by themselves too."""
    precision: Precision | None = None
