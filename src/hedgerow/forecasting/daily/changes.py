"""What today's table changes: the rows that it adds, forecasts again, settles or revises."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.memory import Head
from hedgerow.forecasting.daily.rows import BENCHMARK, FORECAST, columns_of, matrix_of, names_in, over_series, stacked
from hedgerow.forecasting.inputs.entries import Entries
from hedgerow.forecasting.scoring.record import horizons_of
from hedgerow.support.checks import Flags, Floats, Integers

SAME_VALUE = 1e-12
"""A relative change this small comes from writing a number out, and is no change."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Changes:
    rows: pl.DataFrame
    """The next version of each entry that changes, in order of number.

    Beside the journal's columns they have "was", the outcome before a revision, and "row", their place in the table.
    """
    entries: Integers
    """For each of the table's entries, its number in the journal, or −1."""
    issued: Floats
    """For each of the table's entries, what was issued before."""
    settled: Flags
    """For each of the table's entries, whether it had its outcome before, and keeps it."""


def _differ(before: Floats, now: Floats) -> Flags:
    return np.asarray((np.abs(now - before) > SAME_VALUE * np.abs(before)) | (np.isnan(before) != np.isnan(now)))


def _looked_up(keys: pl.DataFrame, table: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    return keys.select(on).join(table if keys.height else table.clear(), on=on, how="left", maintain_order="left")


def _news(before: pl.DataFrame, keys: pl.DataFrame, identity: list[str]) -> pl.DataFrame:
    """Each old entry's "place" in the table, and its outcome: from its own row, or else from any of the same time."""
    news = ["arrives", "learnt", "outcome", "row"]
    own = _looked_up(before, keys.select(*identity, *news).with_row_index("place"), identity)
    if not own["place"].has_nulls():
        return own
    moment = [name for name in identity if name not in ("cutoff", "level")]
    by_moment = keys.drop_nulls("outcome").group_by(moment).agg(pl.max(*news), least=pl.min("outcome"))
    shared = _looked_up(before, by_moment.filter(pl.col("least") == pl.col("outcome")), moment)
    return own.with_columns(own[name].zip_with(own["place"].is_not_null(), shared[name]) for name in news)


def _next_forecasts(before: Floats, given: Floats) -> Floats:
    """A row replaces the earlier one, unless it has only models which that one lacked, or none: then it adds to it."""
    adds = (np.isnan(before) | np.isnan(given)).all(axis=1, keepdims=True)
    return np.where(adds & np.isnan(given), before, given)


def _out_of_date(before: pl.DataFrame, keys: pl.DataFrame, revised: Flags, head: Head) -> Flags:
    """The old entries of each series' current forecast, if what it was learnt from has now been corrected."""
    if not (revised.any() or head.is_mended):
        return np.zeros(before.height, np.bool_)
    columns = [name for name in ("series", "cutoff", "known", "arrives") if name in before.columns]
    both = stacked([before.select(columns).with_columns(revised=revised), keys.select(columns)])
    first_revised = over_series(pl.col("arrives").filter("revised").min(), both)
    stale = pl.repeat(True, pl.len()) if head.is_mended else pl.col("known") >= first_revised
    if "cutoff" in columns:
        stale &= pl.col("cutoff") == over_series(pl.max("cutoff"), both)
    return both.select(stale.fill_null(False)).to_series().to_numpy()[: before.height]


def _with_siblings(before: pl.DataFrame, chosen: Flags, new: pl.DataFrame, head: Head) -> Flags:
    """The levels or classes of a forecast are fitted to each other, and so are issued together."""
    if head.setup["shape"] == "points" or not before.height:
        return chosen
    part = "by" if head.setup["shape"] == "classes" else "level"
    forecast = [name for name in head.setup["keys"] if name != part]
    touched = pl.concat([before.select(forecast).filter(chosen), new.select(forecast)]).unique()
    found = _looked_up(before, touched.with_columns(touched=True), forecast)
    return found["touched"].is_not_null().to_numpy()


def _new_rows(keys: pl.DataFrame, entries: Entries, new: Flags, head: Head) -> pl.DataFrame:
    rows = keys.select(*head.setup["keys"], "known", "arrives", "outcome", "learnt", "row").filter(new)
    run = pl.lit(head.run, pl.Int64)
    return rows.with_columns(
        *columns_of(entries.forecasts if new.all() else entries.forecasts[new], FORECAST, entries.experts),
        *(pl.Series(BENCHMARK + name, values[new], nan_to_null=True) for name, values in entries.benchmarks.items()),
        entry=np.arange(rows.height) + head.entries,
        horizon=horizons_of(entries.keys)[new],
        issued_in=run,
        settled_in=pl.when(pl.col("outcome").is_not_null()).then(run),
    )


def _from_table(values: Floats, places: Integers) -> Floats:
    found = np.full((len(places), values.shape[1]), np.nan)
    found[places >= 0] = values[places[places >= 0]]
    return found


def changes_in(keys: pl.DataFrame, entries: Entries, before: pl.DataFrame, head: Head) -> Changes:
    """`keys` are the entries' on the clock, and `before` has the journal's entries of the same times."""
    news = _news(before, keys, head.setup["keys"])
    places = news["place"].cast(pl.Int64).fill_null(-1).to_numpy()
    in_table, was, now = places >= 0, before["outcome"].to_numpy(), news["outcome"].to_numpy()
    arrived, pending = np.isnan(was) & ~np.isnan(now), np.isnan(was) & np.isnan(now)
    revised = ~np.isnan(was) & ~np.isnan(now) & _differ(was, now)

    numbers, issued, settled = np.full(keys.height, -1), np.full(keys.height, np.nan), np.zeros(keys.height, np.bool_)
    numbers[places[in_table]] = before["entry"].to_numpy()[in_table]
    issued[places[in_table]] = before["issued"].to_numpy()[in_table]
    settled[places[in_table]] = (~np.isnan(was) & ~revised)[in_table]
    is_new = (numbers < 0) & entries.has_forecast
    new = _new_rows(keys, entries, is_new, head)
    numbers[is_new] = new["entry"].to_numpy()

    # Only a row that still has no outcome may change its forecasts.
    open_to_change = pending | arrived | revised
    stale = _out_of_date(before, keys, revised, head)[open_to_change] & in_table[open_to_change]
    old, news = before.filter(open_to_change), news.filter(open_to_change)
    arrived, pending, revised = arrived[open_to_change], pending[open_to_change], revised[open_to_change]
    places = np.where(pending, places[open_to_change], -1)
    experts = sorted({*entries.experts, *names_in(old, FORECAST)})
    given = np.full((old.height, len(experts)), np.nan)
    given[:, [experts.index(name) for name in entries.experts]] = _from_table(entries.forecasts, places)
    earlier = matrix_of(old, FORECAST, experts)
    forecasts = _next_forecasts(earlier, given)
    again = pending & (stale | _differ(earlier, forecasts).any(axis=1))
    again = pending & _with_siblings(old, again, new, head)

    changed, run = again | arrived | revised, pl.lit(head.run, pl.Int64)
    if entries.benchmarks:
        names = list(entries.benchmarks)
        kept = matrix_of(old, BENCHMARK, names)
        given = _from_table(np.column_stack(list(entries.benchmarks.values())), places)
        benchmarks = np.where(np.isnan(given), kept, given)
        changed |= _differ(kept, benchmarks).any(axis=1)
        old = old.with_columns(columns_of(benchmarks, BENCHMARK, names))
    old = old.with_columns(
        *columns_of(forecasts, FORECAST, experts),
        outcome=news["outcome"].zip_with(pl.Series(~pending), old["outcome"]),
        learnt=news["outcome"].zip_with(pl.Series(revised), news["learnt"]),
        arrives=news["arrives"].zip_with(pl.Series(arrived), old["arrives"]),
        settled_in=pl.when(pl.Series(arrived)).then(run).otherwise("settled_in"),
        issued_in=pl.when(pl.Series(again)).then(run).otherwise("issued_in"),
        was=pl.when(pl.Series(revised)).then("outcome"),
        row=news["row"],
    )
    rows = stacked([old.filter(changed), new]).with_columns(run=run)
    return Changes(rows=rows, entries=numbers, issued=issued, settled=settled)
