"""Finding the rows of a table that are not data: totals, notes and copies of the header."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.roles import column_in_role
from hedgerow.tables.cells import (
    filled_text,
    is_text,
)

_TOTAL = r"(?i)^\s*((grand|sub)[- ]?)?(totals?|totale|totaal|sum|summe|somme|gesamt|合计|合計)(\W.*)?$"
_SUMMARY = r"(?i)^\s*(average|avg|mean|overall)\W*$|\stotal\s*$"
_STATISTIC = r"(?i)^\s*(all|min|max|minimum|maximum|median|std|stdev|sd|count|r?mse|mae|s?mape|mase|bias)\W*$"


def labelled_totals(frame: pl.DataFrame, named: Mapping[str, str]) -> pl.Series:
    """Rows marked as totals. A series named Total, as in a hierarchy, is data."""
    totals = pl.repeat(False, frame.height, eager=True)
    time, undated = frame[named["time"]] if "time" in named else None, ~totals
    labels = f"{_TOTAL}|{_SUMMARY}" + f"|{_STATISTIC}" * (time is not None)
    if time is not None:
        undated = time.is_null()
        if is_text(time) and not (dated := time.cast(pl.String).str.contains(r"^\d.*\d$").fill_null(False)).all():
            undated = ~dated & filled_text(time).str.contains(labels).fill_null(True)
    for column in filter(is_text, frame):
        text = column.cast(pl.String)
        if undated.any():
            marked = undated & text.str.contains(labels).fill_null(False)
            if time is None and (column.name == named.get("series") or not text.str.contains(_TOTAL).any()):
                marked &= text.is_unique()
            totals |= marked
        if time is not None and column.name not in named.values():
            # A day's total stands beside the rows that it sums.
            marked = text.str.contains(_TOTAL.replace(r"(\W.*)?", r"\W*")).fill_null(False)
            if marked.any():
                totals |= marked & time.is_in(time.filter(~marked).implode()).fill_null(False)
    return totals


def header_rows(frame: pl.DataFrame, named: Mapping[str, str]) -> pl.Series:
    """Copies of the header, as in files put end to end, and a row of units under it."""
    outcomes, time = frame[named["target"]], column_in_role(frame, named, "time")
    if outcomes.dtype != pl.String or not frame.height:
        return pl.repeat(False, frame.height, eager=True)
    rows = (outcomes == outcomes.name).fill_null(False)
    if time is not None and not any(re.search(r"(?<![a-zA-Z])\d", str(cell)) for cell in frame.row(0)):
        rows[0] = True
    return rows


def _summarises(values: pl.DataFrame, row: int, rest: pl.Series) -> bool:
    """Whether a row holds nothing but the sums, or nothing but the means, of the rest."""
    fits = {"sum": 0, "mean": 0}
    for column in values:
        if cell := column[row]:
            others = column.filter(rest).drop_nulls().to_numpy()
            if len(others) < 4:
                return False
            if "sum" in fits and abs(others.sum() - cell) <= 1e-4 * abs(cell):
                fits["sum"] += int(np.count_nonzero(others) > 2)
            else:
                fits.pop("sum", None)
            if "mean" in fits and abs(others.mean() - cell) <= 2e-3 * others.std() and len(others) >= 10:
                fits["mean"] += bool(cell % 1 and others.std() and cell not in others)
            else:
                fits.pop("mean", None)
            if not fits:
                return False
    return max(fits.values()) >= 2


def unlabelled_totals(values: pl.DataFrame, skip: pl.Series, undated: pl.Series) -> list[int]:
    """The last row, the last two or the first, if they have no time and sum up the others."""
    kept = (~skip).arg_true()
    for rows in (kept.tail(1), kept.tail(2), kept.head(1)):
        if len(kept) >= 5 and undated.gather(rows).all():
            rest = (~skip).scatter(rows, False)
            if all(_summarises(values, row, rest) for row in rows):
                return rows.to_list()
    return []


def without(column: pl.Series, rows: pl.Series) -> pl.Series:
    return pl.select(pl.when(~rows).then(column).alias(column.name)).to_series() if rows.any() else column


def undated_rows(times: pl.Series | None, empty: pl.Series) -> pl.Series:
    """The rows with no time. Words in the time column of an otherwise `empty` row are a note, and no time."""
    if times is None:
        return pl.repeat(True, len(empty), eager=True)
    undated = times.is_null() | (times.is_nan() if times.dtype.is_float() else False)
    if is_text(times) and empty.any():
        text = times.cast(pl.String)
        notes = text.str.contains(r"^\D*$|:\s|\pL{2}\s+\pL{2}").fill_null(False)
        undated |= empty & (notes | ~text.str.contains(r"^\s*(\d|\w{1,9}[- ]?\d)").fill_null(False))
    return undated
