"""Numbering a table's rows by their labels, which mostly come in runs."""

from __future__ import annotations

import numpy as np
import polars as pl

from hedgerow.support.checks import Flags, Integers
from hedgerow.support.ordering import run_lengths

_PLACE = "\0place"


def starts_of_row_runs(rows: pl.DataFrame) -> Flags:
    """Which rows differ from the one above."""
    starts = np.zeros(rows.height, np.bool_)
    starts[:1] = True
    for column in rows if rows.height else ():
        starts[1:] |= column.slice(1).ne_missing(column.head(-1)).to_numpy()
    return starts


def numbered_rows(rows: pl.DataFrame, earlier: pl.DataFrame | None = None) -> tuple[pl.DataFrame, Integers]:
    """The distinct rows in order, after any `earlier` ones, and each row's place among them."""
    starts = starts_of_row_runs(rows)
    in_runs = 2 * np.count_nonzero(starts) < rows.height
    leading = rows.filter(starts) if in_runs else rows
    distinct = leading.unique().sort(rows.columns)
    if earlier is not None:
        distinct = pl.concat([earlier, distinct]).unique(maintain_order=True)
    found = leading.join(distinct.with_row_index(_PLACE), rows.columns, "left", nulls_equal=True, maintain_order="left")
    places = found[_PLACE].to_numpy().astype(np.int64)
    return distinct, places.repeat(run_lengths(starts)) if in_runs else places


def count_blocks(labels: pl.Series) -> int:
    """How many runs the labels come in, if those are all equally long; or else 1."""
    lengths = run_lengths(starts_of_row_runs(labels.to_frame()))
    return len(lengths) if len(lengths) and (lengths == lengths[0]).all() else 1
