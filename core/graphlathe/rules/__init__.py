"""Local rewrites, one file a family. Importing a module registers its rules, and they are tried in that order."""

from importlib import import_module

for _family in ("no_ops", "reshapes", "transposes", "affine"):
    import_module(f"{__name__}.{_family}")
