"""How large a job may be."""

import math
import sys
from dataclasses import dataclass

from graphlathe.errors import TooLarge


@dataclass(frozen=True)
class Limits:
    """The service's. Each is named after its setting, `GRAPHLATHE_<NAME>`."""

    max_unpacked_size: int = 64 << 30
    max_nodes: int = 5_000_000
    max_nesting_depth: int = 30
    max_validation_size: int = 2 << 30
    job_time_limit: float = math.inf
    """Whoever runs the job enforces this. A search only sees that it ends in time."""

    def check(self, name: str, amount: int, what: str) -> None:
        if amount > (limit := getattr(self, name)):
            setting = "" if self is LOCAL_LIMITS else f" (GRAPHLATHE_{name.upper()})"
            raise TooLarge(f"{what}: {amount:,} is over the limit of {limit:,}{setting}")


LOCAL_LIMITS = Limits(sys.maxsize, max_nesting_depth=100, max_validation_size=1 << 36)
"""For the command line and Python, whose user owns the machine. They only stop what would exhaust it."""
