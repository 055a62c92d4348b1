"""The libraries that only some samples need."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphlathe.errors import InvalidOption


@contextmanager
def needing(requirement: str, extra: str) -> Iterator[None]:
    """Stands around the imports."""
    try:
        yield
    except ImportError as error:
        raise InvalidOption(
            f"samples: reading {extra} needs Graphlathe's extra `{extra}` ({error}); "
            f"where Graphlathe runs, install it with: pip install '{requirement}'"
        ) from None
