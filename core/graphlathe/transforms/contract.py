"""How a result relates to its original. Each transform writes its part here, and validation judges by it."""

from dataclasses import dataclass, field

from graphlathe.report import Precision


@dataclass(frozen=True)
class Batch:
    """A size that the model has fixed, and that becomes a name or another size."""

    old: int
    new: int | str
    inputs: dict[str, int]
    """The axis that has it, for each input that does."""
    outputs: dict[str, int] = field(default_factory=dict)


@dataclass
class Contract:
    batch: Batch | None = None
    types: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The old and the new type of each input and output that has changed its type."""
    names: dict[str, str] = field(default_factory=dict)
    """The new names of inputs and outputs. All else here goes by the old ones."""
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
