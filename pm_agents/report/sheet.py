"""A table of text, ready for the terminal, a page or LaTeX."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

_BLANK = ("", "-")


@dataclass(frozen=True)
class Sheet:
    title: str
    header: list[str]
    rows: list[list[str]]
    left: int = 1
    """How many columns hold text."""

    def without(self, *names: str) -> Self:
        """Without these columns of figures."""
        return self._keeping([index < self.left or name not in names for index, name in enumerate(self.header)])

    def without_blank_columns(self) -> Self:
        columns = range(len(self.header))
        return self._keeping([index == 0 or any(row[index] not in _BLANK for row in self.rows) for index in columns])

    def _keeping(self, columns: Sequence[bool]) -> Self:
        header, *rows = (
            [cell for cell, keep in zip(row, columns, strict=True) if keep] for row in (self.header, *self.rows)
        )
        return replace(self, header=header, rows=rows, left=sum(columns[: self.left]))
