"""Deciding which column of a table plays which role."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from hedgerow.forecasting.inputs import chronology
from hedgerow.forecasting.inputs.columns import (
    OUTCOME,
    holds_clocks,
    holds_dates,
    interval_of,
    quantile_of,
    why_no_expert,
)
from hedgerow.support.checks import as_number
from hedgerow.tables.cells import (
    CellError,
    name_key,
    refuse_first,
)

DEFAULT_NAMES = {"target": ("y",), "time": ("time", "ds"), "cutoff": ("cutoff",), "series": ("unique_id",)}
_ORIGIN = r"((forecast_)?origin|issued?|made|as_?of|init|cutoff)(_?(date|time|at|on))?"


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


def find_column(frame: pl.DataFrame, names: Iterable[str], role: str) -> str | None:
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
    if (column := find_column(frame, [name], role)) is not None:
        return column
    close = difflib.get_close_matches(name, frame.columns, n=1)
    if role == "target" and not close:
        close = [column.name for column in frame.head(0) if why_no_expert(column) == OUTCOME]
    listed = ", ".join(map(repr, frame.columns[:12])) + (", ..." if frame.width > 12 else "")
    hint = f"did you mean {close[0]!r}?" if close else f"the columns are {listed}"
    raise CellError(f"there is no column {name!r} for --{role}; {hint}")


def require_columns(frame: pl.DataFrame, names: str | Iterable[str] | None, role: str) -> list[str]:
    names = [] if names is None else [names] if isinstance(names, str) else names
    return list(dict.fromkeys(_require(frame, name, role) for name in names))


def named_roles(frame: pl.DataFrame, asked: Mapping[str, str | None], reserved: Sequence[str]) -> dict[str, str]:
    """The columns that the caller named, then those whose own names give them a role."""
    named = {role: _require(frame, name, role) for role, name in asked.items() if name is not None}
    claimed = [column for role, column in named.items() if role != "by"] + list(reserved)
    if len(set(claimed)) < len(claimed) or named.get("by") in (named["target"], *reserved):
        twice = max([*claimed, named.get("by")], key=[*claimed, named.get("by")].count)
        raise ValueError(f"column {twice!r} was given two roles")
    free = frame.drop(claimed)
    for role, names in DEFAULT_NAMES.items():
        if role not in named and (column := find_column(free, names, role)) is not None:
            named[role] = column
    dated = [column.name for column in free if column.name not in named.values() and holds_dates(column)]
    origins = [name for name in dated if re.fullmatch(_ORIGIN, name_key(name))]
    if "cutoff" not in named and origins and ("time" in named or len(dated) > len(origins)):
        named["cutoff"] = find_column(free, origins, "cutoff") or origins[0]
        dated.remove(named["cutoff"])
    if "time" in named and dated and asked["time"] is None and holds_clocks(frame[named["time"]]):
        del named["time"]  # it is the clock of the dates beside it
    if "time" not in named:
        # Taking dated rows in file order could show a forecast its future.
        column = find_column(free, dated, "time") or find_column(
            free, ("date", "datum", "datetime", "timestamp"), "time"
        )
        unclaimed = free.drop(*named.values(), strict=False)
        if column := column or chronology.implied_time(unclaimed, column_in_role(frame, named, "series")):
            named["time"] = column
    return named


def column_in_role(frame: pl.DataFrame, named: Mapping[str, str], role: str) -> pl.Series | None:
    return frame[named[role]] if role in named else None


def time_parts_of(frame: pl.DataFrame, named: Mapping[str, str], reserved: Sequence[str]) -> dict[str, str]:
    """An hour that has its own weights stays apart, so that a delay counts days; but a cutoff needs the whole time."""
    if "time" not in named:
        return {}
    shared = ("by", "series") if "cutoff" in named else ()
    taken = {*reserved, *(column for role, column in named.items() if role not in shared)}
    return chronology.finer_parts(frame[named["time"]], frame.drop(*taken))


def experts_by_level(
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


def as_in_earlier_runs(frame: pl.DataFrame, earlier: Mapping[str, bool]) -> tuple[pl.DataFrame, dict[str, bool]]:
    """Give known experts their first spelling, so that retyping a header does not start a new expert."""
    gone = {name_key(name): name for name in earlier if name not in frame.columns}
    retyped = {
        name: gone.pop(name_key(name)) for name in frame.columns if name not in earlier and name_key(name) in gone
    }
    known = {**earlier, **{name: False for name, first in retyped.items() if not earlier[first]}}
    return frame.rename({name: first for name, first in retyped.items() if earlier[first]}), known


def with_outcome_column(
    frame: pl.DataFrame, target: str, earlier: Mapping[str, bool], named: Iterable[str | None], ignore: Iterable[str]
) -> pl.DataFrame:
    """Earlier runs' experts may come with no outcomes, unless another column could be the outcomes misnamed."""
    if not (earlier and isinstance(target, str)) or find_column(frame, [target], "target"):
        return frame
    placed = {name_key(name) for name in (*named, *ignore, *DEFAULT_NAMES["series"]) if isinstance(name, str)}
    for column in frame:
        unknown = not (column.name in earlier or name_key(column.name) in placed or interval_of(column.name))
        if unknown and why_no_expert(column) in (None, OUTCOME):
            raise CellError(
                f"there is no column {target!r} for --target, and {column.name!r} is no expert of earlier runs; if it "
                f"holds the outcomes, pass --target {column.name!r}, and otherwise add an empty column {target!r}"
            )
    return frame.with_columns(pl.lit(None, pl.Float64).alias(target))
