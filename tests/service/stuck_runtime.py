"""A loader for the host process. Its runtime never answers, and never lets another thread run."""

from pathlib import Path


def version(target):
    return "1.0"


def load(path, inputs, outputs, threads):
    ballast = b"x" * (300 << 20) if "hungry" in inputs else b""
    Path("stuck").touch()
    return sum(range(10**18)), ballast
