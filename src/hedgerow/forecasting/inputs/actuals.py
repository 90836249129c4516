"""Outcomes from a second table, which may hold each one's revisions."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from hedgerow.forecasting.inputs.columns import holds_numbers
from hedgerow.forecasting.inputs.labels import labels_as_text, may_label, spelt_as, tidy
from hedgerow.forecasting.inputs.names import called, is_called
from hedgerow.forecasting.inputs.non_data import data_rows
from hedgerow.forecasting.inputs.revisions import first_and_latest
from hedgerow.forecasting.inputs.roles import Asked, Named, find_column, found_columns, outcome_column
from hedgerow.forecasting.inputs.timing import row_times
from hedgerow.tables.cells import CellError, refuse_first, renumbered, to_numbers, without_words
from hedgerow.tables.table import Table
from hedgerow.tables.times import to_times


@dataclass(frozen=True, eq=False)
class Actuals:
    """One row for each series and time."""

    name: str
    times: pl.Series
    labels: pl.DataFrame
    """Under the names that the forecasts give these columns."""
    outcomes: pl.DataFrame
    """The latest as "outcome"; with revisions, also the "first" and when that "arrives"."""

    def matched(self, frame: pl.DataFrame, times: pl.Series) -> pl.Series:
        """For each row of forecasts, its row here."""
        if times.dtype.is_temporal() != self.times.dtype.is_temporal() or _is_zoned(times) != _is_zoned(self.times):
            raise CellError(
                f"its times and those of {self.name} must be alike: both numbers, or both with or without a time zone"
            )
        dtype = times.dtype if times.dtype.is_temporal() or times.dtype == self.times.dtype else pl.Float64
        theirs, ours = {"time": times.cast(dtype)}, {"time": self.times.cast(dtype)}
        for at, own in enumerate(self.labels):
            theirs[str(at)] = spelt_as(labels_as_text(tidy(frame[own.name])), set(own.drop_nulls().unique()), self.name)
            ours[str(at)] = own
        found = pl.DataFrame(theirs).join(
            pl.DataFrame(ours).with_row_index(), on=list(ours), how="left", maintain_order="left", nulls_equal=True
        )
        if not found["index"].count() and theirs["time"].is_in(ours["time"].implode()).any():
            raise CellError(
                f"no row has the same {' and '.join(map(repr, self.labels.columns))} as a row of {self.name}"
            )
        return found["index"]


def _is_zoned(times: pl.Series) -> bool:
    return bool(getattr(times.dtype, "time_zone", None))


def _of_output_type(frame: pl.DataFrame, output_type: str | None) -> pl.Series:
    """A hub's oracle repeats each outcome for every type of forecast, and has classes for two of them."""
    if "output_type" not in frame.columns:
        return pl.repeat(True, frame.height, eager=True)
    types = frame["output_type"].cast(pl.String)
    return (types == "pmf") if output_type == "pmf" else ~types.is_in(["pmf", "cdf"])


def _outcome_name(frame: pl.DataFrame, target: str, labels: list[str]) -> str:
    numbers = [c.name for c in frame.drop(labels) if holds_numbers(c) and not is_called(c.name, "counter", "calendar")]
    numbers = called(numbers, "value") or numbers
    if (
        name := outcome_column(frame, target)
        or outcome_column(frame, "y")
        or (numbers[0] if len(numbers) == 1 else None)
    ):
        return name
    raise CellError(f"there is no column {target!r} for --target; name the column of outcomes")


def _shared_labels(frame: pl.DataFrame, forecasts: pl.DataFrame, named: Named) -> dict[str, str]:
    """The forecasts' name for each column of labels that both tables have."""
    shared = {}
    for column in frame:
        name = find_column(forecasts.columns, column.name)
        if name is None and is_called(column.name, "series") and len(named.series) == 1:
            name = named.series[0]
        numbers_rows = (
            is_called(column.name, "counter")
            and not is_called(column.name, "place", "series")
            and column.is_unique().all()
        )
        is_label = name in named.series or (name not in named.reserved and may_label(column) and not numbers_rows)
        if (
            name
            and is_label
            and column.count()
            and name not in ("output_type", named.roles.get("level"), named.roles.get("output id"))
        ):
            shared[column.name] = name
    return shared


def read_actuals(table: Table, forecasts: pl.DataFrame, named: Named, asked: Asked) -> Actuals:
    """`named` has the roles of the columns of `forecasts`."""
    with table.naming_errors():
        frame = without_words(table.frame, asked.na)
        as_of = next(iter(called(frame.columns, "as of")), None)
        shared = found_columns(frame.columns, [name for name in forecasts.columns if name != named.roles.get("target")])
        target = _outcome_name(frame, asked.target, [*shared, *filter(None, [as_of])])
        own = Named(
            roles={"target": target},
            series=found_columns(frame.columns, named.series),
            reserved=[as_of] if as_of else [],
        )
        for name in found_columns(frame.columns, named.columns("time")) or called(frame.columns, "time"):
            own.roles["time"] = name
        rows = (data_rows(frame, own) & _of_output_type(frame, asked.output_type)).arg_true()
        with renumbered(rows):
            return _typed(frame[rows], table.name, own, as_of, forecasts, named, asked)


def _typed(
    frame: pl.DataFrame, name: str, own: Named, as_of: str | None, forecasts: pl.DataFrame, named: Named, asked: Asked
) -> Actuals:
    times, parts = row_times(frame, own, asked.day_first)
    if times is None:
        raise CellError("it has no column of times")
    shared = _shared_labels(frame.drop(*own.roles.values(), *own.reserved, *parts.values()), forecasts, named)
    outcomes = frame[own.roles["target"]]
    is_class = "classes" in named.roles and not holds_numbers(outcomes)
    columns = {"time": times} | {str(at): labels_as_text(tidy(frame[column])) for at, column in enumerate(shared)}
    keys = list(columns)
    if as_of:
        columns["as_of"] = to_times(frame[as_of], asked.day_first)
        refuse_first(
            columns["as_of"].is_null() & outcomes.is_not_null(),
            frame[as_of],
            "this row has an outcome, but this cell is empty",
        )
        if columns["as_of"].dtype.is_temporal() != times.dtype.is_temporal():
            raise CellError("it must hold dates if the times do, and numbers if they do not", column=as_of)
        columns["as_of"] = columns["as_of"].cast(times.dtype)
    rows = pl.DataFrame(columns | {"outcome": tidy(outcomes) if is_class else to_numbers(outcomes)})
    first = pl.col("outcome").drop_nulls().first().over(list(columns))
    problem = "an earlier row has another outcome than {} for the same time; remove one, or date them in 'as_of'"
    refuse_first(rows.select(pl.col("outcome") != first).to_series(), outcomes, problem)
    rows = rows.drop_nulls(["time", "outcome"])
    rows = first_and_latest(rows, keys[1:]) if as_of else rows.unique(keys, maintain_order=True)
    labels = pl.DataFrame({name: rows[key] for key, name in zip(keys[1:], shared.values(), strict=True)})
    return Actuals(name, rows["time"], labels, rows.drop(keys))
