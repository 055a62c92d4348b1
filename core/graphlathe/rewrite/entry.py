"""What every rule and pass says about itself. `skip`, `enable`, the report and the docs go by this."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Entry:
    name: str
    family: str
    equation: str
    kind: Literal["pass", "rule"] = "pass"
    exact: bool = True
    default: bool = True
    assumes: str | None = None
    """What it takes for granted about the inputs. The report repeats that whenever it has fired."""
