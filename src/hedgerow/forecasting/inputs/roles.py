"""The role of each column: from the flags, then from a state's earlier runs, then from conventional names."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs import labels
from hedgerow.forecasting.inputs.columns import holds_clocks, holds_dates, holds_levels, holds_numbers, rough_numbers
from hedgerow.forecasting.inputs.names import called, interval_of, is_called
from hedgerow.support.text import counted, listed
from hedgerow.tables.cells import CellError, is_text, name_key

ROLES = ("target", "time", "cutoff", "horizon", "fold", "by", "model", "value")
"""Those that one column plays, and that a flag can name."""


@dataclass(frozen=True, kw_only=True)
class Asked:
    """What the caller said about a table. `combine` explains each."""

    target: str = "y"
    time: str | None = None
    cutoff: str | None = None
    horizon: str | None = None
    fold: str | None = None
    by: str | None = None
    model: str | None = None
    value: str | None = None
    series: Sequence[str] = ()
    experts: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    benchmark: Sequence[str] = ()
    quantiles: Sequence[float] | Literal["all"] | None = None
    day_first: bool | None = None
    delay: int | str | None = None
    na: Sequence[str] = ()
    any_loss: bool = True
    """Whether the loss was left to the table, so that rows of quantiles are combined as such."""
    output_type: str | None = None
    """Of a hub's table, the rows to take."""
    due: int | None = None
    """How many days before its date a hub's round closes."""


@dataclass(frozen=True, kw_only=True)
class Earlier:
    """What a state remembers of its earlier tables."""

    columns: Mapping[str, bool] = field(default_factory=dict)
    """Whether each held forecasts. A few rows cannot show that."""
    roles: Mapping[str, str] = field(default_factory=dict)
    series: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    time_parts: Mapping[str, str] | None = None
    schedule: Mapping[str, Any] | None = None
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Those that look like numbers, and so may come back in another spelling."""
    output_type: str | None = None
    numbers_are_moments: bool = False
    """Whether times such as 2024013114 were read as dates."""
    untested: Sequence[str] = ()
    """The experts that have not yet come with enough outcomes to show whether they leak them."""

    @classmethod
    def from_record(cls, record: Mapping[str, Any] | None) -> Earlier:
        return cls(**(record or {}))


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The role of each column, under the names that the table itself uses."""

    target: str
    time: str | None
    cutoff: str | None
    series: str | None
    """Several columns are named together, as "store | item"."""
    by: str | None
    level: str | None
    """The column that gives each row's quantile level."""
    experts: tuple[str, ...]
    """The point experts. With a `level` column they are the experts of every level."""
    quantile_experts: dict[float, dict[str, str]]
    """For each level, in rising order: each model's column. Empty when no quantiles are combined."""
    ignored: dict[str, str]
    """Why each other column is left alone."""
    day_first: bool | None = None
    """How dates such as 03/04/2024 were read, if the caller said."""
    time_parts: tuple[str, ...] = ()
    """The columns that complete the time, such as a date's clock or a year's month."""
    series_columns: tuple[str, ...] = ()
    horizon: str | None = None
    fold: str | None = None
    classes: str | None = None
    """The column of classes whose probabilities the rows give. It is then `by` as well."""
    model: str | None = None
    value: str | None = None
    """With `model`, the two columns of a long table."""
    benchmarks: tuple[str, ...] = ()
    schedule: str = ""
    """Which outcomes each forecast may use, in a sentence."""
    other_rows: int = 0
    """How many rows were taken for totals, notes or headers."""
    notes: tuple[str, ...] = ()
    """Rows that were left out or counted once, in sentences."""

    @property
    def forecast_columns(self) -> list[str]:
        """Every column that holds forecasts to combine."""
        by_level = (column for models in self.quantile_experts.values() for column in models.values())
        return list(dict.fromkeys([*self.experts, *by_level]))

    def series_labels(self, series: pl.Series) -> pl.DataFrame:
        """The entries' one label for a series, back in the table's own columns."""
        return labels.split(series, self.series_columns)

    def left_out(self) -> list[str]:
        """One line for each reason to leave columns or rows out, and then the notes."""
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.ignored.items():
            by_reason.setdefault(reason, []).append(name)
        if self.other_rows:
            by_reason["totals, notes or headers"] = [counted(self.other_rows, "row")]
        return [*(f"left out: {', '.join(names)} ({reason})" for reason, names in by_reason.items()), *self.notes]


def find_column(columns: Sequence[str], name: str) -> str | None:
    """In any letter case, with spaces or underscores."""
    return name if name in columns else _only([c for c in columns if name_key(c) == name_key(name)], "")


def _only(found: Sequence[str], role: str) -> str | None:
    if len(found) > 1:
        advice = f"could be the {role} column; choose with --{role}" if role else "match; spell the name exactly"
        raise CellError(f"both {found[0]!r} and {found[1]!r} {advice}")
    return found[0] if found else None


def require_column(columns: Sequence[str], name: str, role: str) -> str:
    if not isinstance(name, str):
        raise ValueError(f"{role} must be the name of a column, not {name!r}")
    if (column := find_column(columns, name)) is not None:
        return column
    close = difflib.get_close_matches(name, columns, n=1) or (called(columns, "outcome") if role == "target" else [])
    hint = f"did you mean {close[0]!r}?" if close else f"the columns are {listed(list(map(repr, columns)), 12)}"
    raise CellError(f"there is no column {name!r} for --{role}; {hint}")


def require_columns(columns: Sequence[str], names: Iterable[str], role: str) -> list[str]:
    return list(dict.fromkeys(require_column(columns, name, role) for name in names))


def found_columns(columns: Sequence[str], names: Iterable[str]) -> list[str]:
    return [column for name in names if isinstance(name, str) and (column := find_column(columns, name)) is not None]


def outcome_column(frame: pl.DataFrame, target: str) -> str | None:
    """The column asked for; or, if that is the default, the one that has another usual name."""
    if (column := find_column(frame.columns, target)) or target != "y":
        return column
    usual = called(frame.columns, "outcome")
    return _only([name for name in usual if name_key(name) != "target" or holds_numbers(frame[name])], "target")


@dataclass(kw_only=True)
class Named:
    """The roles given so far."""

    roles: dict[str, str]
    series: list[str]
    reserved: list[str]
    """The experts, benchmarks and columns to ignore that the caller named."""

    def columns(self, *roles: str) -> list[str]:
        return [self.roles[role] for role in roles if role in self.roles]

    def give(self, role: str, column: str) -> None:
        if other := self.roles.get(role):
            raise CellError(f"both {other!r} and {column!r} could be the {role} column; choose with --{role}")
        self.roles[role] = column

    def free(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The columns with no role yet. One that has separate weights may still have another."""
        taken = (column for role, column in self.roles.items() if role != "by")
        return frame.drop(*{*taken, *self.series, *self.reserved}, strict=False)


def _flagged(columns: Sequence[str], asked: Asked) -> Named:
    flags = {role: getattr(asked, role) for role in ROLES[1:]}
    roles = {role: require_column(columns, name, role) for role, name in flags.items() if name is not None}
    if not isinstance(asked.target, str) or find_column(columns, asked.target):
        roles["target"] = require_column(columns, asked.target, "target")
    series = require_columns(columns, asked.series, "series")
    reserved = list(dict.fromkeys(found_columns(columns, [*(asked.experts or ()), *asked.ignore, *asked.benchmark])))
    claimed = [column for role, column in roles.items() if role != "by"] + series + reserved
    claimed += [roles["by"]] if roles.get("by") in (roles.get("target", ""), *reserved) else []
    if len(set(claimed)) < len(claimed):
        raise ValueError(f"column {max(claimed, key=claimed.count)!r} was given two roles")
    if {"cutoff", "horizon"} & roles.keys() and "fold" in roles:
        raise ValueError("a fold and a cutoff or horizon both say when the forecasts were made; name only one")
    return Named(roles=roles, series=series, reserved=reserved)


def _as_before(frame: pl.DataFrame, named: Named, earlier: Earlier) -> None:
    for role, name in earlier.roles.items():
        if role not in named.roles and (
            column := find_column(frame.columns if role == "by" else named.free(frame).columns, name)
        ):
            named.roles[role] = column
    if not named.series and found_columns(named.free(frame).columns, earlier.series):
        named.series = require_columns(frame.columns, earlier.series, "series")
    named.reserved += found_columns(frame.columns, earlier.benchmarks)


def named_roles(frame: pl.DataFrame, asked: Asked, earlier: Earlier) -> Named:
    """The roles that take no more than a look at each column."""
    named = _flagged(frame.columns, asked)
    _as_before(frame, named, earlier)
    roles = named.roles
    if asked.output_type:
        role = {"quantile": "level", "pmf": "classes"}.get(asked.output_type, "output id")
        roles |= {"output type": "output_type", role: "output_type_id"}
    if "target" not in roles and (column := outcome_column(named.free(frame), asked.target)):
        roles["target"] = column
    free = named.free(frame)
    if not named.series:
        usual = sorted(called(free.columns, "series"), key=lambda name: name_key(name) != "unique_id")
        named.series = [name for name in usual[:1] if not earlier.columns or name_key(name) == "unique_id"]
    if "cutoff" not in roles and not {"horizon", "fold"} & roles.keys():
        roles.update(("cutoff", name) for name in called(free.columns, "cutoff"))
    if "time" not in roles:
        usual = called(free.columns, "time")
        clocks = [name for name in usual if holds_clocks(free[name]) and any(map(holds_dates, free.drop(name)))]
        if column := _only([name for name in usual if name not in clocks], "time"):
            roles["time"] = column
    if "level" not in roles and (asked.quantiles is not None or asked.any_loss):
        usual = sorted(
            called(free.columns, "level", "short level"), key=lambda name: (not is_called(name, "level"), -len(name))
        )
        usual = [name for name in usual if name != roles.get("by") and holds_levels(free[name])]
        if usual and (asked.quantiles is not None or (free[usual[0]].n_unique() > 1 and not earlier.columns)):
            roles["level"] = usual[0]
    return named


def class_column(frame: pl.DataFrame, named: Named) -> str | None:
    """Labels of which the outcome is one; or, under a usual name, labels over which the forecasts sum to 1."""
    if "classes" in named.roles:
        return named.roles["classes"]
    free, target = named.free(frame), named.roles.get("target")
    if target and not holds_numbers(frame[target]):
        outcomes = labels.labels_as_text(labels.tidy(frame[target])).drop_nulls().unique()
        for column in filter(is_text, free):
            if outcomes.is_in(labels.tidy(column).unique().implode()).all():
                return column.name
    for name in called(free.columns, "class"):
        values = [
            rough_numbers(c) for c in frame.drop(name, *named.columns("target")) if c.dtype.is_float() and c.count()
        ]
        sums = [
            float(np.nanmean(column.to_numpy())) * frame[name].n_unique()
            for column in values
            if column.is_between(0, 1).all()
        ]
        if sums and frame[name].n_unique() > 1 and abs(np.median(sums) - 1) < 0.02:
            return name
    return None


def as_in_earlier_runs(frame: pl.DataFrame, earlier: Mapping[str, bool]) -> tuple[pl.DataFrame, dict[str, bool]]:
    """Give known experts their first spelling, so that retyping a header does not start a new expert."""
    gone = {name_key(name): name for name in earlier if name not in frame.columns}
    retyped = {
        name: gone.pop(name_key(name)) for name in frame.columns if name not in earlier and name_key(name) in gone
    }
    known = {**earlier, **{name: False for name, first in retyped.items() if not earlier[first]}}
    return frame.rename({name: first for name, first in retyped.items() if earlier[first]}), known


def refuse_misnamed_outcomes(free: pl.DataFrame, target: str, earlier: Mapping[str, bool]) -> None:
    """Earlier runs' experts may come with no outcomes, unless another column could be the outcomes misnamed."""
    for column in free:
        placed = column.name in earlier or interval_of(column.name) or holds_dates(column)
        if (
            not placed
            and holds_numbers(column)
            and not is_called(column.name, "counter", "calendar", "horizon", "label", "level", "note", "result")
        ):
            raise CellError(
                f"there is no column {target!r} for --target, and {column.name!r} is no expert of earlier runs; if it "
                f"holds the outcomes, pass --target {column.name!r}, and otherwise add an empty column {target!r}"
            )
