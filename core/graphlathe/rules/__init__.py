"""Local rewrites, one file a topic. Importing a module registers its rules, and they are tried in that order."""

from importlib import import_module

_MODULES = (
    "no_ops",
    "cleanup",
    "branches",
    "loops",
    "unrolling",
    "shapes",
    "reshapes",
    "transposes",
    "slices",
    "indexing",
    "sequences",
    "activations",
    "normalizations",
    "rotary",
    "attention",
    "elementwise",
    "lookups",
    "affine",
    "products",
    "siblings",
)
for _module in _MODULES:
    import_module(f"{__name__}.{_module}")
