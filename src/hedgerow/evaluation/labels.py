"""Labels stay as typed: 1.1 and 1.10 are two versions, and 02134 keeps its zero."""

from __future__ import annotations

import numbers
import re
from typing import Any

import polars as pl

from hedgerow.tables.cells import CellError, is_text

_WHOLE = re.compile(r"(-?)(0*)(\d+)(?:\.0+)?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


def as_text(name: Any) -> str:
    """How an arm's name is compared, since a file cannot tell 3 from "3"."""
    return str(name).strip()


def listing(arms: list[str]) -> str:
    shown = ", ".join(map(repr, arms[:10]))
    return f"{shown} and {len(arms) - 10:,} more" if len(arms) > 10 else shown


def names_of(column: pl.Series) -> pl.Series:
    """A column of labels as text, with null for an empty cell."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = column.cast(pl.String)
    return text.str.strip_chars().replace("", None) if is_text(column) else text


def without_point(label: str) -> str:
    """1 and 1.0 are one label, since pandas writes whole numbers so once one is missing."""
    whole = _WHOLE.fullmatch(label)
    return "".join(whole.groups()) if whole else label


def unpadded(label: str) -> str:
    """01 and 1 may be one label that a spreadsheet has respelt, or two."""
    whole = _WHOLE.fullmatch(label)
    return whole[1] + whole[3] if whole else label


class Condition:
    """One entry of `where`. Text picks the cells typed so, and a number picks the cells of that value.

    In a column of quantities, such as the probabilities, only the value counts. Reading may have respelt some cells.
    """

    def __init__(self, value: Any, *, is_quantity: bool) -> None:
        self._text = without_point(as_text(value))
        self._number = value if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) else None
        self._quantity = _as_number(self._text.replace(",", ".")) if is_quantity else None
        self._spelling: str | None = None

    def matches(self, column: pl.Series) -> pl.Series:
        """Which cells are wanted."""
        cells = names_of(column)
        wanted = [label for label in cells.drop_nulls().unique(maintain_order=True) if self._wants(label, column.name)]
        return cells.is_in(wanted).fill_null(False)

    def _wants(self, label: str, column: str) -> bool:
        if self._text.lower() in ("true", "false"):
            return label.lower() == self._text.lower()
        pointed = label.replace(",", ".") if _DECIMAL_COMMA.fullmatch(label) else label
        if self._quantity is not None:
            return _as_number(pointed) == self._quantity
        if self._number is None and unpadded(self._text) not in (unpadded(label), pointed):
            return False
        if self._number is not None and label != self._text and _as_number(pointed) != self._number:
            return False
        self._spelling = self._spelling or without_point(label)
        if without_point(label) != self._spelling:
            raise CellError(
                f"it has both {self._spelling!r} and {label!r}, so it is unclear which {self._text} means; give a "
                "fraction as text, and write each whole number in one way",
                column=column,
            )
        return True


def _as_number(label: str) -> float | None:
    try:
        return float(label)
    except ValueError:
        return None
