"""Turning a column of cells into numbers or times, or into an error that names the cell."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime

import polars as pl

from hedgerow.support.checks import LARGEST

MISSING = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", "#nv", "n.a.")
"""The spellings of an empty cell, in lower case."""

# Formats for text in which every run of separators has become one space.
_YEAR_FIRST = ("%Y %m %d", "%Y%m%d", "%Y %b %d")
_NAMED_MONTH = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%d%b%Y", "%a %d %b %Y", "%A %B %d %Y")
_BY_ORDER = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_MONTHS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B", "%YM%m", "%b %y")
_ISO = {10: "%Y-%m-%d", 19: "%Y-%m-%d %H:%M:%S"}
_OFFSET = r"(?i)(:\d\d(?:\.\d+)?) ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)$"


class CellError(ValueError):
    """Bad input at one place in a table. `row` is a position in the frame, counted from 0."""

    def __init__(self, problem: str, row: int | None = None, column: str | None = None) -> None:
        super().__init__(problem, row, column)
        self.problem, self.row, self.column = problem, None if row is None else int(row), column

    def at(self, *place: str) -> str:
        """The message, with the row described by the caller."""
        parts = [*place, *([] if self.column is None else [f"column {self.column!r}"])]
        return f"{', '.join(parts)}: {self.problem}" if parts else self.problem

    def __str__(self) -> str:
        return self.at() if self.row is None else self.at(f"row {self.row} (counting from 0)")


def refuse_first(bad: pl.Series, column: pl.Series, problem: str) -> None:
    """Raise a `CellError` at the first bad cell, if there is one. `{}` in `problem` stands for its value."""
    if bad.any():
        row = bad.arg_true()[0]
        raise CellError(problem.replace("{}", repr(str(column[row])[:60])), row, column.name)


def name_key(name: str) -> str:
    """A column's name without what typing varies: letter case, spacing and Unicode form."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def refuse_pattern_names(names: Iterable[str]) -> None:
    """Polars takes such a name for a pattern, and would pick other columns or none."""
    for name in names:
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise CellError("a name cannot be * alone, or start with ^ and end with $; rename it", column=name)


def is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def filled_text(column: pl.Series) -> pl.Series:
    """Trimmed text, with null for every spelling of an empty cell."""
    text = column.cast(pl.String).str.strip_chars()
    missing = text.str.contains(f"(?i)^({'|'.join(map(pl.escape_regex, MISSING))})$")
    return text.set(missing.fill_null(False), None) if missing.any() else text


def to_numbers(column: pl.Series, advice: str = "") -> pl.Series:
    """Finite Float64 values, with null for what is missing. Anything else is refused."""
    if is_text(column):
        text = filled_text(column)
        numbers = text.str.to_lowercase().replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
        refuse_first(numbers.is_null() & text.is_not_null(), text, "{} is not a number" + advice)
    elif column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        numbers = column.cast(pl.Float64)
    else:
        raise CellError(f"it holds {column.dtype} values, not numbers", column=column.name)
    if not numbers.dot(numbers) <= LARGEST:  # type: ignore[operator]  # one pass clears nearly every column
        numbers = numbers.fill_nan(None)
        refuse_first(numbers.abs() > LARGEST, numbers, f"{{}} is not a finite number of size at most {LARGEST:g}")
    return numbers


def _formats_of(text: str, day_first: bool) -> list[str]:
    """The formats, as Polars spells them, that fit one tidied cell."""
    days = (*_YEAR_FIRST, *_NAMED_MONTH, *_BY_ORDER[day_first])
    fitting = []
    for form in (*map("".join, itertools.product(days, _CLOCKS)), *_MONTHS):
        try:
            datetime.strptime(re.sub(r"(\.\d{6})\d+", r"\1", text), form)
        except ValueError:
            continue
        fitting.append(form.replace(".%f", "%.f"))
    return fitting


def _parse_tidy(tidy: pl.Series, day_first: bool) -> pl.Series:
    """Apply the format of the first cell not yet read, until all are read or that cell fits none."""
    times = pl.Series(tidy.name, dtype=pl.Datetime("us")).extend_constant(None, len(tidy))
    while (unread := times.is_null() & tidy.is_not_null()).any():
        row = unread.arg_true()[0]
        for form in _formats_of(tidy[row], day_first)[:1]:
            text, form = (tidy, form) if "%d" in form else (tidy + " 1", form + " %d")
            parsed = text.str.to_datetime(form, time_unit="us", strict=False)
            times = times.fill_null(parsed.set((parsed.dt.year() < 1000).fill_null(False), None))
        if times[row] is None:
            break
    return times


def _tidy(text: pl.Series) -> pl.Series:
    """One spelling of the separators, with a quarter or an ISO week as its first day."""
    cell = pl.first().str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r"^(\d+)\.(\d+)\.", "$1 $2 ")
    cell = cell.str.replace(r"^(\d+)\.(\d+)$", "$1 $2").str.replace_all(r"[-/,\s]+", " ")
    if text.str.contains(r"(?i)[qw]\d").any():
        cell = cell.str.to_uppercase().str.replace(r"^(Q\d) ?(\d{4})$", "$2$1").str.replace(r" ?(Q\d)$", " $1")
        week = (cell.str.replace(" ", "") + "1").str.to_date("%GW%V%u", strict=False).dt.to_string("%Y %m %d")
        cell = pl.coalesce(week, cell.str.replace_many(["Q1", "Q2", "Q3", "Q4"], ["01", "04", "07", "10"]))
    return text.to_frame().select(cell.alias(text.name)).to_series()


def _dates(text: pl.Series, day_first: bool | None) -> pl.Series:
    offsets = text.str.extract(_OFFSET, 2)
    zoned = offsets.null_count() < len(text)
    tidy = _tidy(text.str.replace(_OFFSET, "$1") if zoned else text)
    orders = [day_first] if day_first is not None else [True]
    if day_first is None and text.str.contains(r"^\d\d?[-/ ]\d\d?[-/ ]").any():  # with points, the day is first
        orders = [True, False]
    readings = sorted((_parse_tidy(tidy, order) for order in orders), key=pl.Series.null_count)
    times = readings[0]
    refuse_first(times.is_null() & text.is_not_null(), text, "{} is not a date or time like those of the other rows")
    if readings[-1].null_count() == times.null_count():
        advice = "pass --day-first or --month-first (day_first= in Python)"
        refuse_first(times != readings[-1], text, "{} could have the day or the month first; " + advice)
    if not zoned:
        return times
    refuse_first(offsets.is_null() & text.is_not_null(), text, "{} has no offset from UTC, unlike other rows")
    clock = offsets.str.replace(r"^[A-Za-z]+$", "+00").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64)
    minutes = clock.sign() * (clock.abs() // 100 * 60 + clock.abs() % 100)
    return (times - (minutes * 60_000_000).cast(pl.Duration("us"))).dt.replace_time_zone("UTC")


def to_times(column: pl.Series, day_first: bool | None = None) -> pl.Series:
    """Datetimes in microseconds (in UTC if they have a zone), or numbers. An empty cell is null."""
    if is_text(column) or column.dtype == pl.Null:
        text = column.cast(pl.String)
        if text.null_count() < len(text) and (form := _ISO.get(len(first := text.drop_nulls()[0]))):
            form = form.replace(" ", "T") if "T" in first else form
            times = text.str.to_datetime(form, time_unit="us", strict=False, cache=False)
            if times.null_count() == text.null_count() and text.str.contains(r"^\d{4}").all():
                return times
        text = filled_text(text)
        column = text.cast(pl.Int64, strict=False)
        if column.null_count() > text.null_count():
            column = text.cast(pl.Float64, strict=False)
            if 2 * column.count() <= text.count() or text.str.contains(r"^\d\d\.(19|20)\d\d$").all():
                return _dates(text, day_first)
            refuse_first(column.is_null() & text.is_not_null(), text, "{} is not a number, unlike the other times")
    if column.dtype == pl.Date or isinstance(column.dtype, pl.Datetime):
        zoned = getattr(column.dtype, "time_zone", None)
        return (column.dt.convert_time_zone("UTC") if zoned else column).cast(pl.Datetime("us", zoned and "UTC"))
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds()
    if not column.dtype.is_numeric():
        raise CellError(f"it holds {column.dtype} values, not dates or numbers", column=column.name)
    if not column.dtype.is_integer():
        return to_numbers(column)
    if column.count() and column.cast(pl.Int64).is_between(19000101, 21991231).all():
        days = column.cast(pl.String).str.to_datetime("%Y%m%d", time_unit="us", strict=False)
        if days.count() == column.count():
            return days
    return column.cast(pl.Int64)
