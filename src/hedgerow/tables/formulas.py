"""Keeping users' text from running as a spreadsheet formula."""

from __future__ import annotations

import polars as pl

FORMULA = r"(?:\s*[-=+@]|[\t\r])"


def inert(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    is_number = text.cast(pl.Float64, strict=False).is_finite().fill_null(False)  # Polars parses -inf and +nan too
    risky = text.str.contains(f"^{FORMULA}") & ~is_number
    return pl.when(risky).then("'" + text).otherwise(text)
