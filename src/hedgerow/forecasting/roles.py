"""Deciding which column of a table plays which role, and which rows are not data."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from hedgerow.forecasting import chronology
from hedgerow.forecasting.columns import (
    CALENDAR,
    COUNTER,
    DATES,
    INTERVAL_END,
    OUTCOME,
    codes,
    counters,
    holds_clocks,
    holds_dates,
    interval_of,
    quantile_of,
    why_no_expert,
)
from hedgerow.support.cells import CellError as CellError
from hedgerow.support.cells import (
    filled_text,
    is_text,
    name_key,
    refuse_first,
    refuse_pattern_names,
    to_numbers,
)
from hedgerow.support.checks import Flags, as_number

DEFAULT_NAMES = {"target": ("y",), "time": ("time", "ds"), "cutoff": ("cutoff",), "series": ("unique_id",)}
_TOTAL = r"(?i)^\s*((grand|sub)[- ]?)?(totals?|totale|totaal|sum|summe|somme|gesamt|合计|合計)(\W.*)?$"
_SUMMARY = r"(?i)^\s*(average|avg|mean|overall)\W*$|\stotal\s*$"
_STATISTIC = r"(?i)^\s*(all|min|max|minimum|maximum|median|std|stdev|sd|count|r?mse|mae|s?mape|mase|bias)\W*$"
_ORIGIN = r"((forecast_)?origin|issued?|made|as_?of|init|cutoff)(_?(date|time|at|on))?"
_EMPTY = "this row has forecasts or an outcome, but this cell is empty"


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The role of each column, under the names that the table itself uses."""

    target: str
    time: str | None
    cutoff: str | None
    series: str | None
    by: str | None
    level: str | None
    """The column that gives each row's quantile level. It has this role only when quantiles are asked for."""
    experts: tuple[str, ...]
    """The point experts. With a `level` column they are the experts of every level."""
    quantile_experts: dict[float, dict[str, str]]
    """For each level asked for, in rising order: each model's column. Empty when no quantiles are asked for."""
    ignored: dict[str, str]
    """Why each other column is left alone."""
    day_first: bool | None = None
    """How dates such as 03/04/2024 were read, if the caller said."""
    time_parts: tuple[str, ...] = ()
    """The columns that complete the time, such as a date's clock or a year's month."""

    @property
    def forecast_columns(self) -> list[str]:
        """Every column that holds forecasts to combine."""
        by_level = (column for models in self.quantile_experts.values() for column in models.values())
        return list(dict.fromkeys([*self.experts, *by_level]))


@dataclass(frozen=True, kw_only=True, eq=False)
class Prepared:
    """A table ready to combine."""

    frame: pl.DataFrame
    """The input's rows and columns. Outcomes, forecasts and levels are finite Float64, with null for missing. Time and
    cutoff share one type: Datetime in microseconds (in UTC, if zoned), Int64 or Float64. All are null where skipped."""
    roles: Roles
    skip: Flags
    """Blank rows, notes and totals. They get no forecast and teach nothing."""
    totals: Flags
    """The skipped rows that are totals."""


def _find(frame: pl.DataFrame, names: Iterable[str], role: str) -> str | None:
    """The one column with any of these names, in any letter case."""
    names = list(names)
    found = [name for name in names if name in frame.columns]
    found = found or [column for column in frame.columns if name_key(column) in map(name_key, names)]
    if len(found) > 1:
        also = ", and name any that says when the forecasts were made with --cutoff" * (role == "time")
        raise CellError(f"both {found[0]!r} and {found[1]!r} could be the {role} column; choose with --{role}{also}")
    return found[0] if found else None


def _require(frame: pl.DataFrame, name: str, role: str) -> str:
    if not isinstance(name, str):
        raise ValueError(f"{role} must be the name of a column, not {name!r}")
    if (column := _find(frame, [name], role)) is not None:
        return column
    close = difflib.get_close_matches(name, frame.columns, n=1)
    if role == "target" and not close:
        close = [column.name for column in frame.head(0) if why_no_expert(column) == OUTCOME]
    listed = ", ".join(map(repr, frame.columns[:12])) + (", ..." if frame.width > 12 else "")
    hint = f"did you mean {close[0]!r}?" if close else f"the columns are {listed}"
    raise CellError(f"there is no column {name!r} for --{role}; {hint}")


def _require_all(frame: pl.DataFrame, names: str | Iterable[str] | None, role: str) -> list[str]:
    names = [] if names is None else [names] if isinstance(names, str) else names
    return list(dict.fromkeys(_require(frame, name, role) for name in names))


def _named_roles(frame: pl.DataFrame, asked: Mapping[str, str | None], reserved: Sequence[str]) -> dict[str, str]:
    """The columns that the caller named, then those whose own names give them a role."""
    named = {role: _require(frame, name, role) for role, name in asked.items() if name is not None}
    claimed = [column for role, column in named.items() if role != "by"] + list(reserved)
    if len(set(claimed)) < len(claimed) or named.get("by") in (named["target"], *reserved):
        twice = max([*claimed, named.get("by")], key=[*claimed, named.get("by")].count)
        raise ValueError(f"column {twice!r} was given two roles")
    free = frame.drop(claimed)
    for role, names in DEFAULT_NAMES.items():
        if role not in named and (column := _find(free, names, role)) is not None:
            named[role] = column
    dated = [column.name for column in free if column.name not in named.values() and holds_dates(column)]
    origins = [name for name in dated if re.fullmatch(_ORIGIN, name_key(name))]
    if "cutoff" not in named and origins and ("time" in named or len(dated) > len(origins)):
        named["cutoff"] = _find(free, origins, "cutoff") or origins[0]
        dated.remove(named["cutoff"])
    if "time" in named and dated and asked["time"] is None and holds_clocks(frame[named["time"]]):
        del named["time"]  # it is the clock of the dates beside it
    if "time" not in named:
        # Taking dated rows in file order could show a forecast its future.
        column = _find(free, dated, "time") or _find(free, ("date", "datum", "datetime", "timestamp"), "time")
        unclaimed = free.drop(*named.values(), strict=False)
        if column := column or chronology.implied_time(unclaimed, _column(frame, named, "series")):
            named["time"] = column
    return named


def _column(frame: pl.DataFrame, named: Mapping[str, str], role: str) -> pl.Series | None:
    return frame[named[role]] if role in named else None


def _time_parts(frame: pl.DataFrame, named: Mapping[str, str], reserved: Sequence[str]) -> dict[str, str]:
    """An hour that has its own weights stays apart, so that a delay counts days; but a cutoff needs the whole time."""
    if "time" not in named:
        return {}
    shared = ("by", "series") if "cutoff" in named else ()
    taken = {*reserved, *(column for role, column in named.items() if role not in shared)}
    return chronology.finer_parts(frame[named["time"]], frame.drop(*taken))


def _labelled_totals(frame: pl.DataFrame, named: Mapping[str, str]) -> pl.Series:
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


def _header_rows(frame: pl.DataFrame, named: Mapping[str, str]) -> pl.Series:
    """Copies of the header, as in files put end to end, and a row of units under it."""
    outcomes, time = frame[named["target"]], _column(frame, named, "time")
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


def _unlabelled_totals(values: pl.DataFrame, skip: pl.Series, undated: pl.Series) -> list[int]:
    """The last row, the last two or the first, if they have no time and sum up the others."""
    kept = (~skip).arg_true()
    for rows in (kept.tail(1), kept.tail(2), kept.head(1)):
        if len(kept) >= 5 and undated.gather(rows).all():
            rest = (~skip).scatter(rows, False)
            if all(_summarises(values, row, rest) for row in rows):
                return rows.to_list()
    return []


def _without(column: pl.Series, rows: pl.Series) -> pl.Series:
    return pl.select(pl.when(~rows).then(column).alias(column.name)).to_series() if rows.any() else column


def _one_spelling(labels: pl.Series) -> pl.Series:
    """Labels without the spaces and Unicode forms that typing varies. Rows are many, but distinct labels are few."""
    typed = labels.unique()
    tidy = typed.str.strip_chars().str.normalize("NFC")
    changed = typed != tidy
    return labels.replace(typed.filter(changed), tidy.filter(changed)) if changed.any() else labels


def _times(
    frame: pl.DataFrame,
    named: Mapping[str, str],
    parts: Mapping[str, str],
    ignored: Mapping[str, str],
    skip: pl.Series,
    day_first: bool | None,
) -> tuple[list[pl.Series], bool]:
    """The time and the cutoff, and whether the time took its parts. Rows whose order is in doubt are refused."""

    def columns(*reasons: str) -> list[pl.Series]:
        return [_without(frame[name], skip) for name, reason in ignored.items() if reason in reasons]

    series = _column(frame, named, "series")
    if "time" not in named:
        if "cutoff" in named:
            raise CellError("cutoffs need a time column too; name it with --time", column=named["cutoff"])
        chronology.refuse_newest_first(columns(CALENDAR), series, odds=2)
        chronology.refuse_newest_first((ids for ids in columns(COUNTER) if not is_text(ids)), series, odds=20)
        return [], False
    given = [_without(frame[named[role]], skip) for role in ("time", "cutoff") if role in named]
    times, joined = chronology.times_of(given, {unit: frame[name] for unit, name in parts.items()}, series, day_first)
    for column in times:
        refuse_first(column.is_null() & ~skip, column, _EMPTY)
    if times[0].dtype.is_numeric() and len(times) == 1:
        chronology.refuse_rival_dates(times[0], columns(DATES), series, day_first)
    return times, joined


def _by_level(
    columns: Sequence[str], asked: Sequence[float] | Literal["all"], levels: pl.Series | None
) -> dict[float, dict[str, str]]:
    """Each level's models and their columns."""
    found: dict[float, dict[str, str]] = {}
    plain = {column: column for column in columns}
    if levels is not None:
        refuse_first(~levels.is_between(0, 1, closed="none"), levels, "the level {} is not between 0 and 1")
        found = dict.fromkeys(levels.drop_nulls().unique().round(10), plain)
    else:
        for column in columns:
            spelt = quantile_of(column)
            if spelt and (twin := found.setdefault(spelt[1], {}).setdefault(spelt[0], column)) != column:
                raise CellError(f"{twin!r} and {column!r} are the same quantile; leave one out with --ignore")
        # Beside its intervals, a model's point forecast stands for its median.
        for model in dict.fromkeys(model for models in list(found.values()) for model in models):
            if model in plain and not quantile_of(model):
                found.setdefault(0.5, {}).setdefault(model, model)
    if isinstance(asked, str):
        if asked != "all" or not found:
            raise CellError("no column names a quantile level, so list the levels, such as 0.1,0.5,0.9")
        asked = list(found)
    wanted = sorted({as_number(level, "a quantile level", above=0, below=1) for level in asked})
    if not wanted:
        raise ValueError("quantiles must list at least one level")
    if absent := [level for level in wanted if found and round(level, 10) not in found]:
        present = ", ".join(f"{level:g}" for level in sorted(found))
        raise CellError(f"the table has no forecasts of the {absent[0]:g} quantile; its levels are {present}")
    return {level: found.get(round(level, 10), plain) for level in wanted}


def _as_in_earlier_runs(frame: pl.DataFrame, earlier: Mapping[str, bool]) -> tuple[pl.DataFrame, dict[str, bool]]:
    """Give known experts their first spelling, so that retyping a header does not start a new expert."""
    gone = {name_key(name): name for name in earlier if name not in frame.columns}
    retyped = {
        name: gone.pop(name_key(name)) for name in frame.columns if name not in earlier and name_key(name) in gone
    }
    known = {**earlier, **{name: False for name, first in retyped.items() if not earlier[first]}}
    return frame.rename({name: first for name, first in retyped.items() if earlier[first]}), known


def prepare(
    frame: pl.DataFrame,
    *,
    target: str = "y",
    time: str | None = None,
    cutoff: str | None = None,
    series: str | None = None,
    experts: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
    by: str | None = None,
    quantiles: Sequence[float] | Literal["all"] | None = None,
    day_first: bool | None = None,
    earlier: Mapping[str, bool] | None = None,
) -> Prepared:
    """Give each column its role and its type. Bad input raises a `CellError` or a `ValueError`.

    A few rows cannot show whether an oddly named column counts rows or holds forecasts. So a caller that keeps state
    passes `earlier`: for each column of past tables, whether it held forecasts.
    """
    refuse_pattern_names(frame.columns)
    frame, earlier = _as_in_earlier_runs(frame, earlier or {})
    chosen, unwanted = _require_all(frame, experts, "experts"), _require_all(frame, ignore, "ignore")
    asked = {"target": target, "time": time, "cutoff": cutoff, "series": series, "by": by}
    named = _named_roles(frame, asked, chosen + unwanted)
    parts = _time_parts(frame, named, chosen + unwanted)
    free = frame.drop(*{*named.values(), *unwanted})
    if quantiles is not None and (
        level := _find(free, ["quantile_level"], "quantiles") or _find(free, ["quantile"], "quantiles")
    ):
        named["level"] = level

    totals = _labelled_totals(frame, named) | _header_rows(frame, named)
    ignored = dict.fromkeys(unwanted, "as asked")
    candidates = list(chosen)
    for column in free.drop(*{*chosen, named.get("level")} - {None}):  # type: ignore[arg-type]
        reason = why_no_expert(_without(column, totals)) or (experts is not None and "not among the experts asked for")
        if experts is None and column.name in earlier:
            reason = False if earlier[column.name] else reason or "as in earlier runs"
        if not reason and interval_of(column.name) and (quantiles is None or "level" in named):
            reason = INTERVAL_END
        if reason or column.name in parts.values():
            ignored[column.name] = reason or CALENDAR
        else:
            candidates.append(column.name)

    outcomes = to_numbers(_without(frame[named["target"]], totals))
    advice = "; correct it, empty the cell, or leave the column out with --ignore"
    forecasts = {name: to_numbers(_without(frame[name], totals), advice) for name in candidates}
    if experts is None:
        for find in (counters, codes):
            for name in find(list(forecasts.values()), outcomes):
                if name not in earlier:
                    ignored[name] = COUNTER
                    del forecasts[name]
    if not forecasts:  # a day may bring nothing but outcomes
        absent = [name for name, was_expert in earlier.items() if was_expert and name not in frame.columns]
        forecasts = {name: outcomes.clear(frame.height).alias(name) for name in absent}
    if not forecasts:
        reasons = "".join(f"; {name!r} is {reason}" for name, reason in list(ignored.items())[:4])
        raise CellError(f"no column holds forecasts{reasons}; name the experts with --experts")

    values = pl.DataFrame([outcomes, *forecasts.values()])
    empty = values.select(pl.all_horizontal(pl.all().is_null())).to_series()
    undated = pl.repeat(True, frame.height, eager=True)
    if "time" in named:
        times = frame[named["time"]]
        undated = times.is_null() | (times.is_nan() if times.dtype.is_float() else False)
        if is_text(times) and empty.any():  # such as a note under the table
            notes = times.cast(pl.String).str.contains(r"^\D*$|:\s|\pL{2}\s+\pL{2}").fill_null(False)
            undated |= empty & (
                notes | ~times.cast(pl.String).str.contains(r"^\s*(\d|\w{1,9}[- ]?\d)").fill_null(False)
            )
    skip = totals | (empty & undated)
    if rows := _unlabelled_totals(values, skip, undated):
        totals[rows] = skip[rows] = True
        values = pl.DataFrame([_without(column, totals) for column in values])

    timing, joined = _times(frame, named, parts, ignored, skip, day_first)
    time_parts = tuple(parts.values()) if joined else ()
    typed = [*values, *timing]
    for role in ("series", "by", "level"):
        if role in named and named[role] not in (named.get("time"), named.get("cutoff")):
            labels = frame[named[role]]
            if role == "level":
                labels = to_numbers(_without(labels, skip))
            elif is_text(labels):
                labels = _one_spelling(labels.cast(pl.String))
            blank = labels.is_null() | (labels == "" if is_text(labels) else False)
            refuse_first(blank & ~skip, labels, _EMPTY)
            typed.append(labels)
    frame = frame.with_columns(*{column.name: column for column in typed}.values())

    points, by_level = list(forecasts), {}
    if quantiles is not None:
        by_level = _by_level(points, quantiles, frame[named["level"]] if "level" in named else None)
        used = {column for models in by_level.values() for column in models.values()}
        ignored |= {name: "not one of the quantiles asked for" for name in points if name not in used}
        points = [name for name in points if name in used and ("level" in named or not quantile_of(name))]
    roles = Roles(
        target=named["target"],
        time=named.get("time"),
        cutoff=named.get("cutoff"),
        series=named.get("series"),
        by=named.get("by"),
        level=named.get("level"),
        experts=tuple(points),
        quantile_experts=by_level,
        ignored={name: ignored[name] for name in frame.columns if name in ignored and name not in time_parts},
        day_first=day_first,
        time_parts=time_parts,
    )
    return Prepared(frame=frame, roles=roles, skip=skip.to_numpy(), totals=totals.to_numpy())
