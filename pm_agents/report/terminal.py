"""The pieces of every terminal summary. Text from logs and models is never read as markup or as control codes."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    """Results go to stdout and progress to stderr. Output to a pipe is not squeezed into 80 columns."""
    out = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not out.is_terminal:
        out.width = max(out.width, 160)
    return out


def text(value: object, style: str = "") -> Text:
    return Text(_CONTROL.sub("\ufffd", str(value)), style=style)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> Table:
    """A table whose first `left` columns hold text and whose others hold figures."""
    result = Table(title=text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for index, name in enumerate(header):
        result.add_column(text(name), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return result


def print_findings(out: Console, sentences: Iterable[str]) -> None:
    """A bulleted list with hanging indents."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for sentence in sentences:
        grid.add_row("-", text(sentence))
    out.print(grid)
