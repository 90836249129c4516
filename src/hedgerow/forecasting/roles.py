"""Deciding which column of a table plays which role, and which rows are not data."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from hedgerow.forecasting.columns import INTERVAL_END, counters, holds_dates, interval_of, quantile_of, why_no_expert
from hedgerow.support.cells import CellError as CellError
from hedgerow.support.cells import (
    filled_text,
    is_text,
    name_key,
    refuse_first,
    refuse_pattern_names,
    to_numbers,
    to_times,
)
from hedgerow.support.checks import Flags, as_number

DEFAULT_NAMES = {"target": ("y",), "time": ("time", "ds"), "cutoff": ("cutoff",), "series": ("unique_id",)}
_TOTAL = r"(?i)^\s*((grand|sub)[- ]?)?(totals?|totale|totaal|sum|summe|somme|gesamt|合计|合計)(\W.*)?$"
_SUMMARY = r"(?i)^\s*(average|avg|mean|overall)\W*$|\stotal\s*$"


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
        raise CellError(f"both {found[0]!r} and {found[1]!r} could be the {role} column; choose with --{role}")
    return found[0] if found else None


def _require(frame: pl.DataFrame, name: str, role: str) -> str:
    if not isinstance(name, str):
        raise ValueError(f"{role} must be the name of a column, not {name!r}")
    if (column := _find(frame, [name], role)) is not None:
        return column
    close = difflib.get_close_matches(name, frame.columns, n=1)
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
    if "time" not in named:
        # Taking dated rows in file order could show a forecast its future.
        dated = [column.name for column in free if column.name not in named.values() and holds_dates(column)]
        if column := _find(free, dated, "time") or _find(free, ("date", "datetime", "timestamp"), "time"):
            named["time"] = column
    return named


def _labelled_totals(frame: pl.DataFrame, named: Mapping[str, str]) -> pl.Series:
    """Rows marked as totals. A series named Total, as in a hierarchy, is data."""
    totals = pl.repeat(False, frame.height, eager=True)
    time, undated = frame[named["time"]] if "time" in named else None, ~totals
    if time is not None:
        undated = time.is_null()
        if is_text(time) and not (dated := time.cast(pl.String).str.contains(r"^\d.*\d$").fill_null(False)).all():
            undated = ~dated & filled_text(time).str.contains(f"{_TOTAL}|{_SUMMARY}").fill_null(True)
    for column in filter(is_text, frame):
        text = column.cast(pl.String)
        if undated.any():
            marked = undated & text.str.contains(f"{_TOTAL}|{_SUMMARY}").fill_null(False)
            if time is None and (column.name == named.get("series") or not text.str.contains(_TOTAL).any()):
                marked &= text.is_unique()
            totals |= marked
        if time is not None and column.name not in named.values():
            # A day's total stands beside the rows that it sums.
            marked = text.str.contains(_TOTAL.replace(r"(\W.*)?", r"\W*")).fill_null(False)
            if marked.any():
                totals |= marked & time.is_in(time.filter(~marked).implode()).fill_null(False)
    return totals


def _ends_in_sums(values: pl.DataFrame, skip: Flags) -> int | None:
    """The position of the last row, if it holds nothing but the sums of the rows above."""
    kept = np.flatnonzero(~skip)
    if len(kept) < 5:
        return None
    row, sums = int(kept[-1]), 0
    for column in values:
        if last := column[row]:
            if abs(column.sum() - 2 * last) > 1e-4 * abs(last):
                return None
            sums += (column != 0).sum() > 3
    return row if sums >= 2 else None


def _without(column: pl.Series, rows: pl.Series) -> pl.Series:
    return pl.select(pl.when(~rows).then(column).alias(column.name)).to_series() if rows.any() else column


def _one_spelling(labels: pl.Series) -> pl.Series:
    """Labels without the spaces and Unicode forms that typing varies. Rows are many, but distinct labels are few."""
    typed = labels.unique()
    tidy = typed.str.strip_chars().str.normalize("NFC")
    changed = typed != tidy
    return labels.replace(typed.filter(changed), tidy.filter(changed)) if changed.any() else labels


def _times(frame: pl.DataFrame, named: Mapping[str, str], skip: pl.Series, day_first: bool | None) -> list[pl.Series]:
    """The time and the cutoff, of one type."""
    columns = [_without(frame[named[role]], skip) for role in ("time", "cutoff") if role in named]
    if "cutoff" in named and "time" not in named:
        raise CellError("cutoffs need a time column too; name it with --time", column=named["cutoff"])
    try:
        parsed = [to_times(column, day_first) for column in columns]
    except CellError as error:
        if len(columns) < 2 or "--day-first" not in error.problem or not all(map(is_text, columns)):
            raise
        try:  # one column may settle the order of day and month for the other
            both = to_times(pl.concat([column.cast(pl.String) for column in columns]))
        except CellError:
            raise error from None
        parsed = [both.slice(at * frame.height, frame.height).alias(column.name) for at, column in enumerate(columns)]
    for column in parsed:
        refuse_first(column.is_null() & ~skip, column, "this row has forecasts or an outcome, but this cell is empty")
    if len(parsed) == 2 and parsed[0].dtype != parsed[1].dtype:
        if not all(column.dtype.is_numeric() for column in parsed):
            problem = "times and cutoffs must be alike: both numbers, both with a time zone, or both without"
            raise CellError(problem, column=named["cutoff"])
        parsed = [column.cast(pl.Float64) for column in parsed]
    if len(parsed) == 2:
        refuse_first(parsed[0] <= parsed[1], columns[0], "the time {} is not after the row's cutoff")
    return parsed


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
    free = frame.drop(*{*named.values(), *unwanted})
    if quantiles is not None and (
        level := _find(free, ["quantile_level"], "quantiles") or _find(free, ["quantile"], "quantiles")
    ):
        named["level"] = level

    totals = _labelled_totals(frame, named)
    ignored = dict.fromkeys(unwanted, "as asked")
    candidates = list(chosen)
    for column in free.drop(*{*chosen, named.get("level")} - {None}):  # type: ignore[arg-type]
        reason = "not among the experts asked for" if experts is not None else why_no_expert(_without(column, totals))
        if experts is None and column.name in earlier:
            reason = None if earlier[column.name] else reason or "as in earlier runs"
        if not reason and interval_of(column.name) and (quantiles is None or "level" in named):
            reason = INTERVAL_END
        if reason:
            ignored[column.name] = reason
        else:
            candidates.append(column.name)

    outcomes = to_numbers(_without(frame[named["target"]], totals))
    advice = "; correct it, empty the cell, or leave the column out with --ignore"
    forecasts = {name: to_numbers(_without(frame[name], totals), advice) for name in candidates}
    if experts is None:
        for name in counters(list(forecasts.values()), outcomes):
            if name not in earlier:
                ignored[name] = "a row number or id"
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
            undated |= empty & ~times.cast(pl.String).str.contains(r"^\s*(\d|\w{1,9}[- ]\d)").fill_null(False)
    skip = totals | (empty & undated)
    if (row := _ends_in_sums(values, skip.to_numpy())) is not None and undated[row]:
        totals[row] = skip[row] = True
        values = pl.DataFrame([_without(column, totals) for column in values])

    typed = [*values, *_times(frame, named, skip, day_first)]
    for role in ("series", "by", "level"):
        if role in named and named[role] not in (named.get("time"), named.get("cutoff")):
            labels = frame[named[role]]
            if role == "level":
                labels = to_numbers(_without(labels, skip))
            elif is_text(labels):
                labels = _one_spelling(labels.cast(pl.String))
            blank = labels.is_null() | (labels == "" if is_text(labels) else False)
            refuse_first(blank & ~skip, labels, "this row has forecasts or an outcome, but this cell is empty")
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
        ignored={name: ignored[name] for name in frame.columns if name in ignored},
        day_first=day_first,
    )
    return Prepared(frame=frame, roles=roles, skip=skip.to_numpy(), totals=totals.to_numpy())
