"""Drawing with rich, which is imported only when somebody is watching. `Text` keeps names from being read as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


@contextmanager
def spinner() -> Iterator[Callable[[str], None]]:
    with Console(stderr=True).status("start") as status:
        yield lambda stage: status.update(Text(stage))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int | None = None) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        is_number = numbers_from is not None and index >= numbers_from
        table.add_column(heading, justify="right" if is_number else "left", overflow="fold", no_wrap=index == 0)
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)
