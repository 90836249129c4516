"""Turning a column of cells into numbers, or into an error that names the cell."""

from __future__ import annotations

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator

import polars as pl

from hedgerow.support.checks import LARGEST

MISSING = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", "#nv", "n.a.", "-", "–", "—")
"""The spellings of an empty cell, in lower case."""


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


@contextlib.contextmanager
def renumbered(rows: pl.Series) -> Iterator[None]:
    """Make a `CellError` about some of a table's rows name the row of the whole."""
    try:
        yield
    except CellError as error:
        if error.row is not None:
            error.row = rows[error.row]
            error.args = (error.problem, error.row, error.column)
        raise


@functools.lru_cache(2**16)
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


def comes_in_runs(column: pl.Series) -> bool:
    """Whether it is long, and most of its text repeats the cell above."""
    return column.dtype == pl.String and len(column) > 1000 and len(column.head(400).rle()) <= 100


def distinct(column: pl.Series) -> pl.Series:
    """The distinct cells, in any order."""
    return (column.rle().struct.field("value") if comes_in_runs(column) else column).unique().alias(column.name)


def filled_text(column: pl.Series) -> pl.Series:
    """Trimmed text, with null for every spelling of an empty cell."""
    text = column.cast(pl.String).str.strip_chars()
    missing = text.str.contains(f"(?i)^({'|'.join(map(pl.escape_regex, MISSING))})$")
    return text.set(missing.fill_null(False), None) if missing.any() else text


def without_words(frame: pl.DataFrame, words: Iterable[str]) -> pl.DataFrame:
    """Empty the cells that hold any of these words. A word such as -999 also stands for that number."""
    spelt = pl.Series([word.strip().lower() for word in words], dtype=pl.String)
    if spelt.is_empty():
        return frame
    numbers, texts = pl.selectors.numeric(), pl.selectors.string(include_categorical=True)
    return frame.with_columns(
        pl.when(~numbers.cast(pl.Float64).is_in(spelt.cast(pl.Float64, strict=False).implode())).then(numbers),
        pl.when(~texts.cast(pl.String).str.strip_chars().str.to_lowercase().is_in(spelt.implode())).then(texts),
    )


def to_numbers(column: pl.Series, advice: str = "") -> pl.Series:
    """Finite Float64 values, with null for what is missing. Anything else is refused."""
    if column.dtype == pl.String and (plain := column.cast(pl.Float64, strict=False)).count() == column.count():
        numbers = plain
    elif is_text(column):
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
