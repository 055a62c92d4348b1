"""How many CPUs this process may really use. In a container that is often far fewer than the machine has."""

import math
import os
from contextlib import suppress
from pathlib import Path

_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
"""Under cgroup version 2 and version 1. A quota of "max" or -1 is none."""


def usable_cpus(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (cgroups / name).read_text().split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count
