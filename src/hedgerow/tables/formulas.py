"""Keeping users' text from running as a spreadsheet formula."""

from __future__ import annotations

import polars as pl

_FORMULA = r"'*(?:\s*[-=+@]|[\t\r])"
"""With any apostrophes that the text has of its own, so that the guard can be told from them."""


def inert(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    is_number = text.cast(pl.Float64, strict=False).is_finite().fill_null(False)  # Polars parses -inf and +nan too
    risky = text.str.contains(f"^{_FORMULA}") & ~is_number
    return pl.when(risky).then("'" + text).otherwise(text)


def as_typed(text: pl.Series) -> pl.Series:
    """Undo `inert`."""
    return text.str.replace(f"^'({_FORMULA})", "$1") if text.str.starts_with("'").any() else text
