"""The libraries that only some samples need."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphlathe.errors import InvalidOption
from graphlathe.extras import how_to_install


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Stands around the imports."""
    try:
        yield
    except ImportError as error:
        raise InvalidOption(f"samples: reading {extra} needs a library ({error}); {how_to_install(extra)}") from None
