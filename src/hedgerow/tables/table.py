"""A file's cells, with what it takes to name the place of a bad one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from hedgerow.tables.cells import CellError


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """A file's cells, and where each row stood in it. Blank rows are kept, as nulls."""

    frame: pl.DataFrame
    name: str
    first: int = 1
    """The number that the file's own viewer gives to the first row of data."""
    unit: str = "row"
    other_sheets: tuple[str, ...] = ()
    """A workbook's other tables, when no sheet was asked for."""

    def numbers(self, rows: list[int]) -> list[int]:
        """The lines or rows of the file that hold these rows of the frame."""
        numbers = pl.Series(rows, dtype=pl.Int64) + self.first
        for column in self.frame.select(pl.col(pl.String)) if rows and self.unit == "line" else ():
            breaks = column.str.count_matches("\n", literal=True).fill_null(0)
            numbers += (breaks.cum_sum() - breaks).gather(rows)
        return numbers.to_list()

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers([row])[0]}"

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Make a `CellError` about the frame name the file and its own line."""
        try:
            yield
        except CellError as error:
            raise ValueError(error.at(self.name, *([] if error.row is None else [self.place(error.row)]))) from None
