"""What a column's name and values say about it: a forecast, a quantile, a date, or something else."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from hedgerow.tables.cells import filled_text, is_text, name_key
from hedgerow.tables.times import parse_time

CALENDAR, LEVEL, INTERVAL_END = "part of the calendar or schedule", "a quantile level", "an end of an interval"

COUNTER, HORIZON, DATES, OUTCOME = "a row number or id", "a horizon", "dates", "named like an outcome"
CLOCK = r"(?i)^\s*(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?|\d\d? ?[ap]m)(?: ?- ?\d\d?:\d\d)?\s*$"
"""A clock reading, alone or at the start of a span."""

_UNITS = {
    "year": r"(iso_?)?(year|yr)|yyyy|jahr|année|año|ano|anno",
    "quarter": r"quarter|qtr|quartal|trimestre",
    "month": r"month(_?of_?year|_name)?|mon|mth|monat|mois|mes",
    "week": r"(iso_?)?(week|wk)(_?of_?year)?|woche|semaine|semana",
    "day": r"day(_?of_?month)?|tag|jour|día|dia",
    "hour": r"hour(_?of_?day|_ending)?|hr|he|stunde|heure|hora",
    "minute": r"minute",
}
_NOT_FORECASTS = {
    COUNTER: r"|#|\.*\d*\.\.\.\d+|_*index(_level)?_?\d*_*|level_0|unnamed:?_?[\d.]*|column_\d+_unnamed"
    r"|(.*[-_.])?(id|idx|uid|uuid|key|code)|id_\D.*|(.*_)?(no|nr|num|number)\.?|n°|obs|observation|serial|seq|sku|zip"
    r"|(row|line|record|rec)_?(s|n|no|nr|num|number|id|index|names?)?",
    HORIZON: r"(forecast_)?(horizon|lead)(_?(time|\(?(hours|days|weeks|months)\)?))?|(steps|hours|days|weeks)_ahead",
    CALENDAR: "|".join(_UNITS.values()) + r"|fiscal_(year|quarter|period)|year_?(month|week)|weekday|dow"
    r"|day_?of_?(week|year)|t|period|round|step|fold|window|date|datum|datetime|timestamp|time|ds|cutoff",
    "a label": r"series|store|item|station|location|region|site|product|notes?|comments?|remarks?|is_.+|(.*_)?version",
    OUTCOME: r"y|y_?true|actuals?|observed|outcomes?|truth|target",
    LEVEL: r"quantile(_level)?",
    "an earlier result": r"combined(-q[\d.e-]+)?",
}
_INTERVAL = re.compile(r"(.+)-(lo|hi)-(\d+(?:\.\d+)?)", re.IGNORECASE)
_FRACTION = re.compile(r"(.*?)(?:[-_ ][qQ]?)?(0[.,]\d+)")
_PERCENT = re.compile(r"(.+?)[-_ .](?:[qp](\d\d?(?:\.\d+)?)|(\d\d?(?:\.\d+)?)%|median)", re.IGNORECASE)
_DAY_AND_MONTH = r"(?i)^\d\d?[- ](jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)$"
# A number with a sign, a unit or a slip of the finger is still evidence of a column of numbers.
_NEARLY_A_NUMBER = r"^[^\p{L}\d]*\d[\d.,'\s]*([^\p{L}\d]*|\s\D{1,5})$|(^|\s)\D?\d+[.,]\d+\D{0,5}$"


def interval_of(name: str) -> tuple[str, float] | None:
    """The model and level of one end of an interval, such as `ETS-lo-80`."""
    if match := _INTERVAL.fullmatch(name.strip()):
        return match[1], round(0.5 + float(match[3]) / (200 if match[2].lower() == "hi" else -200), 10)
    return None


def quantile_of(name: str) -> tuple[str, float] | None:
    """The model and level that a name such as `ETS-lo-80`, `gam0.05`, `gam_q5` or `gam-median` spells."""
    name = name.strip()
    found = interval_of(name)
    if not found and (match := _FRACTION.fullmatch(name)):
        found = match[1] or name, float(match[2].replace(",", "."))
    elif not found and (match := _PERCENT.fullmatch(name)):
        found = match[1], round(float(match[2] or match[3] or 50) / 100, 10)
    return found if found and 0 < found[1] < 1 else None


def calendar_unit(name: str) -> str | None:
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, name_key(name))), None)


def _first_cells(column: pl.Series) -> pl.Series:
    return filled_text(column.drop_nulls().head(40)).drop_nulls()


def holds_clocks(column: pl.Series) -> bool:
    if is_text(column):
        cells = _first_cells(column)
        return 2 * cells.str.contains(CLOCK).sum() > len(cells)
    return column.dtype == pl.Time


def holds_dates(column: pl.Series) -> bool:
    """Dates in any spelling; or, under a name such as `month` or `week`, codes such as 202401."""
    if calendar_unit(column.name) or re.fullmatch(r"period|year_?(month|week)", name_key(column.name)):
        cells = _first_cells(column)
        if 2 * cells.str.contains(r"^(19|20)\d\d(\.?[0-5]\d|[01]\d[0-3]\d|[-/]\d\d)$").sum() > len(cells):
            return True
    if not is_text(column):
        return column.dtype in (pl.Date, pl.Datetime)
    cells = _first_cells(column)
    if 2 * cells.str.contains(_DAY_AND_MONTH).sum() > len(cells):  # better refused than taken in file order
        return True
    wordy = cells.filter(
        cells.cast(pl.Float64, strict=False).is_null() & ~cells.str.contains(f"{CLOCK}|^[-+]|^[\\d.]+,")
    )
    return 2 * sum(bool(parse_time(cell) or parse_time(cell, False)) for cell in wordy) > len(cells)


def why_no_expert(column: pl.Series) -> str | None:
    """Why a column is not a forecast, judged by its name and the kind of its cells. `None` if it may be one."""
    if holds_dates(column):
        return DATES
    words = name_key(re.sub(r"(?<=[a-z])(?=I[dD]$)", "_", column.name.strip()))
    for reason, pattern in _NOT_FORECASTS.items():
        if re.fullmatch(pattern, words):
            return reason
    if is_text(column):
        # Each distinct cell has one vote, so that a repeated "pending" cannot outvote the numbers.
        cells = filled_text(column.unique()).drop_nulls()
        cells = cells.filter(cells.str.contains(r"^[^#]*[\p{L}\d]"))
        numeric = cells.cast(pl.Float64, strict=False).is_not_null() | cells.str.contains(_NEARLY_A_NUMBER)
        return "text" if 2 * numeric.sum() < len(cells) else None
    return None if column.dtype.is_numeric() or column.dtype == pl.Null else "not numbers"


def counters(columns: Sequence[pl.Series], outcomes: pl.Series) -> list[str]:
    """The columns of whole numbers that count or label the rows and do not follow the other forecasts."""
    whole = {}
    for column in columns:
        if column.count() >= 5 and (column.head(20) % 1 == 0).all() and (column % 1 == 0).all():
            values = column.drop_nulls().to_numpy()
            steps = np.diff(values)
            distinct = len(np.unique(values)) == len(values)
            counts = max(np.mean(steps == 1), np.mean(steps == -1)) >= 0.75
            counts |= distinct and np.ptp(values) == len(values) - 1
            if counts or (distinct and len(values) >= 20):
                # How many times further from the others than a constant it must be. A shuffled id must be far.
                whole[column.name] = column, 1 if counts or (steps > 0).all() else 100
    if not whole:
        return []
    others = [column for column in columns if column.name not in whole] or [outcomes]
    reference = pl.DataFrame(others).mean_horizontal().to_numpy()
    found = []
    for name, (column, factor) in whole.items():
        distance = np.abs(column.to_numpy() - reference)
        if (both := ~np.isnan(distance)).sum() >= 3:
            spread = np.median(np.abs(reference[both] - np.median(reference[both])))
            if np.median(distance[both]) > factor * spread:
                found.append(name)
    return found if len(found) < len(columns) else []


def codes(columns: Sequence[pl.Series], outcomes: pl.Series) -> list[str]:
    """The columns of a few repeated whole numbers that never come near an outcome or a finer forecast."""
    whole = [column for column in columns if (column.head(20) % 1 == 0).all() and (column % 1 == 0).all()]
    whole = [column for column in whole if 1 < column.drop_nulls().n_unique() <= column.count() / 4]
    names = {column.name for column in whole}
    if not whole or len(whole) == len(columns) or outcomes.count() < 8:
        return []
    others = pl.DataFrame([column for column in columns if column.name not in names]).mean_horizontal()
    low, high = np.nanpercentile(pl.concat([outcomes, others]).to_numpy(), [1, 99])
    margin = (high - low) / 2
    return [column.name for column in whole if (column < low - margin).all() or (column > high + margin).all()]
