"""Keeping users' text from running as a spreadsheet formula."""

from __future__ import annotations

import polars as pl

FORMULA = r"(?:\s*[-=+@]|[\t\r])"


def inert(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    risky = text.str.contains(f"^{FORMULA}") & text.cast(pl.Float64, strict=False).is_null()
    return pl.when(risky).then("'" + text).otherwise(text)
