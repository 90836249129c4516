"""What kind of cells a column holds: dates, clocks, numbers or labels."""

from __future__ import annotations

import polars as pl

from hedgerow.forecasting.inputs.names import calendar_unit, is_called
from hedgerow.tables.cells import filled_text, is_text
from hedgerow.tables.times import SPAN, parse_time

CLOCK = r"(?i)^\s*(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?|\d\d? ?[ap]m)(?: ?- ?\d\d?:\d\d)?\s*$"
"""A clock reading, alone or at the start of a span."""
_DAY_AND_MONTH = r"(?i)^\d\d?[- ](jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)$"
_DAY_CODE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$"
_PERIOD_CODE = r"^(19|20)\d\d(\.?[0-5]\d|[01]\d[0-3]\d|[-/]\d\d)$"
# A number with a sign, a unit or a slip of the finger is still evidence of a column of numbers.
_NEARLY_A_NUMBER = r"^[^\p{L}\d]*\d[\d.,'\s]*([^\p{L}\d]*|\s\D{1,5})$|(^|\s)\D?\d+[.,]\d+\D{0,5}$"


def _first_cells(column: pl.Series) -> pl.Series:
    return filled_text(column.drop_nulls().head(40)).drop_nulls()


def _mostly(cells: pl.Series, pattern: str) -> bool:
    return 2 * cells.str.contains(pattern).sum() > len(cells)


def holds_clocks(column: pl.Series) -> bool:
    return _mostly(_first_cells(column), CLOCK) if is_text(column) else column.dtype == pl.Time


def holds_dates(column: pl.Series) -> bool:
    """Dates in any spelling; or, under a name such as `month` or `week`, codes such as 202401."""
    if not (is_text(column) or column.dtype.is_integer() or calendar_unit(column.name)):
        return column.dtype in (pl.Date, pl.Datetime)
    if column.dtype in (pl.Date, pl.Datetime):
        return True
    cells = _first_cells(column)
    if is_called(column.name, "calendar") and _mostly(cells, _PERIOD_CODE):
        return True
    if len(cells) and cells.str.contains(_DAY_CODE).all():
        return column.head(10_000).n_unique() >= 5 or is_called(column.name, "origin", "run")
    if _mostly(cells, _DAY_AND_MONTH):  # better refused than taken in file order
        return True
    wordy = cells.cast(pl.Float64, strict=False).is_null() & ~cells.str.contains(f"{CLOCK}|^[-+]|^[\\d.]+,")
    starts = cells.filter(wordy).str.replace(SPAN, "$1").str.replace(r"^(\d{4})-([1-5]\d)$", "$1-W$2")
    dates = [cell for cell in starts.unique() if parse_time(cell) or parse_time(cell, False)]
    return 2 * starts.is_in(dates).sum() > len(cells)


def holds_numbers(column: pl.Series) -> bool:
    """Each distinct cell has one vote, so that a repeated "pending" cannot outvote the numbers."""
    if not is_text(column):
        return column.dtype.is_numeric() or column.dtype == pl.Null
    cells = filled_text(column.unique()).drop_nulls()
    if _mostly(cells, r"^0\d+$"):
        return False
    cells = cells.filter(cells.str.contains(r"^[^#]*[\p{L}\d]"))
    numeric = cells.cast(pl.Float64, strict=False).is_not_null() | cells.str.contains(_NEARLY_A_NUMBER)
    return 2 * numeric.sum() >= len(cells)


def rough_numbers(column: pl.Series) -> pl.Series:
    """For judging a column: null for whatever is no finite number."""
    numbers = (filled_text(column) if is_text(column) else column).cast(pl.Float64, strict=False)
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def holds_whole_numbers(column: pl.Series) -> bool:
    if not column.dtype.is_float() and not is_text(column):
        return column.dtype.is_integer()
    return all((rough_numbers(cells) % 1 == 0).all() for cells in (column.head(50), column)) and holds_numbers(column)
