"""What kind of cells a column holds: dates, clocks, numbers or labels."""

from __future__ import annotations

import math

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.names import is_called
from hedgerow.support.checks import Floats
from hedgerow.tables.cells import distinct, filled_text, is_text, name_key, to_numbers
from hedgerow.tables.times import SPAN, parse_time

CLOCK = r"(?i)^\s*(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?|\d\d? ?[ap]m)(?: ?- ?\d\d?:\d\d)?\s*$"
"""A clock reading, alone or at the start of a span."""
_LEVEL = r"(?i)^(?:[pq][-_ ]?(\d?\d(?:\.\d+)?)|(\d?\d(?:\.\d+)?) ?%)$"
_DAY_AND_MONTH = r"(?i)^\d\d?[- ](jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)$"
_ISO_DATE = r"^(19|20)\d\d-[01]\d-[0-3]\d($|[ T]\d\d:)"
_DAY_CODE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$"
_PERIOD_CODE = r"^(19|20)\d\d(\.?[0-5]\d|[01]\d[0-3]\d|[-/]\d\d)$"
# A number with a sign, a unit or a slip of the finger is still evidence of a column of numbers.
_NEARLY_A_NUMBER = r"^[^\p{L}\d]*\d[\d.,'\s]*([^\p{L}\d]*|\s\D{1,5})$|(^|\s)\D?\d+[.,]\d+\D{0,5}$"


def _first_cells(column: pl.Series) -> pl.Series:
    return filled_text(column.drop_nulls().head(40)).drop_nulls()


def _starts(numbers: pl.Series) -> Floats:
    """The first few, which settle most questions quickly."""
    values = numbers.head(40).to_numpy().astype(np.float64)
    finite: Floats = values[np.isfinite(values)]
    return finite


def _mostly(cells: pl.Series, pattern: str) -> bool:
    return 2 * cells.str.contains(pattern).sum() > len(cells)


def holds_clocks(column: pl.Series) -> bool:
    return _mostly(_first_cells(column), CLOCK) if is_text(column) else column.dtype == pl.Time


def holds_dates(column: pl.Series) -> bool:
    """Dates in any spelling; or, under a name such as `month` or `week`, codes such as 202401."""
    dtype = column.dtype
    if dtype.is_numeric():
        may_be_coded = is_called(column.name, "calendar") or (
            dtype.is_integer() and _starts(column).max(initial=0) > 19e6
        )
        if not may_be_coded:
            return False
    elif not is_text(column):
        return dtype in (pl.Date, pl.Datetime)
    cells = _first_cells(column)
    if _mostly(cells, _ISO_DATE):
        return True
    if is_called(column.name, "calendar") and _mostly(cells, _PERIOD_CODE):
        return True
    if len(cells) and cells.str.contains(_DAY_CODE).all():
        others = distinct(column.head(10_000)).drop_nulls().cast(pl.String)
        return (len(others) > 1 and _mostly(others, _DAY_CODE)) or is_called(column.name, "origin", "run")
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
    cells = filled_text(distinct(column)).drop_nulls()
    if _mostly(cells, r"^0\d+$"):
        return False
    cells = cells.filter(cells.str.contains(r"^[^#]*[\p{L}\d]"))
    numeric = cells.cast(pl.Float64, strict=False).is_not_null() | cells.str.contains(_NEARLY_A_NUMBER)
    return 2 * numeric.sum() >= len(cells)


def rough_numbers(column: pl.Series) -> pl.Series:
    """For judging a column: null for whatever is no finite number."""
    if column.dtype.is_integer():
        return column.cast(pl.Float64)
    numbers = (filled_text(column) if is_text(column) else column).cast(pl.Float64, strict=False)
    if math.isfinite(numbers.sum()):
        return numbers
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def holds_whole_numbers(column: pl.Series) -> bool:
    if column.dtype.is_float():
        return not (_starts(column) % 1).any() and (rough_numbers(column) % 1 == 0).all()
    if is_text(column):
        return holds_numbers(column) and (rough_numbers(distinct(column)) % 1 == 0).all()
    return column.dtype.is_integer()


def holds_levels(column: pl.Series) -> bool:
    """Under a plain name, any numbers or labels such as P10. Under a short one, fractions that come equally often."""
    if _are_marked_levels(column):
        return True
    if is_called(column.name, "level") or not holds_numbers(column):
        return holds_numbers(column)
    counts, numbers = column.unique_counts().to_numpy(), rough_numbers(distinct(column))
    is_even = 1 < len(counts) < 200 and max(3, counts.max() / 2) <= counts.min()
    return is_even and numbers.is_between(0, 1, closed="none").fill_null(False).all()


def _are_marked_levels(column: pl.Series) -> bool:
    return is_text(column) and column.count() > 0 and filled_text(distinct(column)).str.contains(_LEVEL).all()


def to_levels(column: pl.Series) -> pl.Series:
    """As fractions, also from P10, q0.1, 10% or a `percentile` of 10."""
    if _are_marked_levels(column):
        numbers = filled_text(column).str.replace(_LEVEL, "${1}${2}").cast(pl.Float64)
    else:
        numbers = to_numbers(column)
        if name_key(column.name) != "percentile":
            return numbers
    return numbers / 100 if (numbers >= 1).any() else numbers
