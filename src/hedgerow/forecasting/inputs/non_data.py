"""Finding the rows of a table that are not data: totals, notes and copies of the header."""

from __future__ import annotations

import re

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.columns import holds_dates, holds_numbers, holds_whole_numbers, rough_numbers
from hedgerow.forecasting.inputs.names import is_called
from hedgerow.forecasting.inputs.roles import Named
from hedgerow.tables.cells import distinct, filled_text, is_text

_TOTAL = r"(?i)^\s*((grand|sub)[- ]?)?(totals?|totale|totaal|sum|summe|somme|gesamt|合计|合計)(\W.*)?$"
_SUMMARY = r"(?i)^\s*(average|avg|mean|overall)\W*$|\stotal\s*$"
_STATISTIC = r"(?i)^\s*(all|min|max|minimum|maximum|median|std|stdev|sd|count|r?mse|mae|s?mape|mase|bias)\W*$"


def _matches(column: pl.Series, pattern: str) -> pl.Series:
    """Rows are many, but distinct cells are few."""
    cells = distinct(column).cast(pl.String)
    found = cells.filter(cells.str.contains(pattern))
    if found.is_empty():
        return pl.repeat(False, len(column), eager=True)
    return column.cast(pl.String).is_in(found.implode()).fill_null(False)


def _labelled_totals(frame: pl.DataFrame, named: Named, time: pl.Series | None) -> pl.Series:
    """Rows marked as totals. A series named Total, as in a hierarchy, is data."""
    totals = pl.repeat(False, frame.height, eager=True)
    undated, labels = ~totals, f"{_TOTAL}|{_SUMMARY}"
    if time is not None:
        undated, labels = time.is_null(), f"{labels}|{_STATISTIC}"
        if is_text(time) and not (dated := time.cast(pl.String).str.contains(r"^\d.*\d$").fill_null(False)).all():
            undated = ~dated & filled_text(time).str.contains(labels).fill_null(True)
    unplaced = named.free(frame).columns + named.reserved
    for column in filter(is_text, frame.drop(named.columns("output type"), strict=False)):
        if undated.any():
            marked = undated & _matches(column, labels)
            if time is None and (
                column.name in named.series or is_called(column.name, "model") or not _matches(column, _TOTAL).any()
            ):
                marked &= column.is_unique()
            totals |= marked
        if time is not None and column.name in unplaced and column.name not in (time.name, named.roles.get("by")):
            # A day's total stands beside the rows that it sums.
            marked = _matches(column, _TOTAL.replace(r"(\W.*)?", r"\W*"))
            if marked.any():
                totals |= marked & time.is_in(time.filter(~marked).implode()).fill_null(False)
    return totals


def _header_rows(frame: pl.DataFrame, target: str | None, has_time: bool) -> pl.Series:
    """Copies of the header, as in files put end to end, and a row of units under it."""
    if target is None or frame[target].dtype != pl.String or not frame.height:
        return pl.repeat(False, frame.height, eager=True)
    rows = (frame[target] == target).fill_null(False)
    if has_time and not any(re.search(r"(?<![a-zA-Z])\d", str(cell)) for cell in frame.row(0)):
        rows[0] = True
    return rows


@np.errstate(all="ignore")  # numbers too large to square are refused later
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


def _unlabelled_totals(values: pl.DataFrame, skip: pl.Series, undated: pl.Series) -> list[int]:
    """The last row, the last two or the first, if they have no time and sum up the others."""
    kept = (~skip).arg_true()
    for rows in (kept.tail(1), kept.tail(2), kept.head(1)):
        if len(kept) >= 5 and undated.gather(rows).all():
            rest = (~skip).scatter(rows, False)
            if all(_summarises(values, row, rest) for row in rows):
                return rows.to_list()
    return []


def _undated_rows(times: pl.Series | None, empty: pl.Series) -> pl.Series:
    """The rows with no time. Words in the time column of an otherwise `empty` row are a note, and no time."""
    if times is None:
        return pl.repeat(True, len(empty), eager=True)
    undated = times.is_null() | (times.is_nan() if times.dtype.is_float() else False)
    if is_text(times) and empty.any():
        text = times.cast(pl.String)
        notes = text.str.contains(r"^\D*$|:\s|\pL{2}\s+\pL{2}").fill_null(False)
        undated |= empty & (notes | ~text.str.contains(r"^\s*(\d|\w{1,9}[- ]?\d)").fill_null(False))
    return undated


def data_rows(frame: pl.DataFrame, named: Named, wanted: pl.Series | None = None) -> pl.Series:
    """Marks the rows, of those `wanted`, that are not blank and are no total, note or header."""
    dated = (column for column in named.free(frame) if holds_dates(column) and not is_called(column.name, "origin"))
    time = frame[named.roles["time"]] if "time" in named.roles else next(dated, None)
    skip = _labelled_totals(frame, named, time) | _header_rows(frame, named.roles.get("target"), time is not None)
    skip = skip if wanted is None else skip | ~wanted
    if time is not None and not is_text(time) and not time.has_nulls() and not time.dtype.is_float():
        return ~skip
    labels = {*named.series, *(name for role, name in named.roles.items() if role not in ("target", "value"))}
    values = [
        column
        for column in frame
        if column.name not in labels
        and holds_numbers(column)
        and not (is_called(column.name, "counter", "calendar", "place") and holds_whole_numbers(column))
    ]
    if not values:
        return ~skip
    filled = pl.select(
        pl.any_horizontal((filled_text(c) if is_text(c) else c).is_not_null() for c in values)
    ).to_series()
    undated = _undated_rows(time, ~filled)
    skip |= ~filled & undated
    if undated.any():
        skip[_unlabelled_totals(pl.DataFrame(list(map(rough_numbers, values))), skip, undated)] = True
    return ~skip
