"""The forecasts and the series that a reader should see, taken from the record of what was issued."""

from __future__ import annotations

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.scoring.record import Record
from hedgerow.forecasting.scoring.result import Combination
from hedgerow.report.findings import Rows
from hedgerow.support.text import number

MOST_SERIES = 4


def issued_rows(record: Record) -> pl.LazyFrame:
    """The entries that have a forecast: their keys, their place as "entry", "outcome" and "issued"."""
    keys = record.entries.keys
    values = pl.DataFrame({"outcome": record.entries.outcomes, "issued": record.issued}, nan_to_null=True)
    rows = keys.select(name for name in ("series", "by", "time", "cutoff", "level") if name in keys.columns)
    rows = rows if "series" in rows.columns else rows.with_columns(series=pl.lit(""))
    return rows.hstack(values).lazy().with_row_index("entry").drop_nulls("issued")


def latest_of_each(rows: pl.DataFrame) -> pl.DataFrame:
    """Where windows overlap, each time's last forecast. In order of time."""
    if "cutoff" in rows.columns:
        moment = [name for name in ("series", "by", "time") if name in rows.columns]
        rows = rows.filter(pl.col("cutoff").eq_missing(pl.col("cutoff").max().over(moment)))
    return rows.sort("time", maintain_order=True)


def levels_in_columns(rows: pl.DataFrame, levels: list[float]) -> pl.DataFrame:
    """One row a forecast, with a column for each of these levels, named by its number."""
    moment = [name for name in ("series", "by", "time") if name in rows.columns]
    forecasts = (pl.col("issued").filter(pl.col("level") == level).last().alias(f"{level:g}") for level in levels)
    return rows.group_by(moment, maintain_order=True).agg(pl.col("outcome").last(), *forecasts)


def _as_text(times: pl.Series) -> list[str]:
    if isinstance(times.dtype, pl.Datetime):
        is_dates = (times.dt.truncate("1d") == times).all()
        clock = " %H:%M" if (times.dt.truncate("1m") == times).all() else " %H:%M:%S%.f"
        times = times.dt.to_string("%Y-%m-%d" if is_dates else f"%Y-%m-%d{clock}")
    return [str(time) for time in labels_as_text(times)]


def _as_number(value: float | None) -> str:
    return f"{value + 0.0:,.0f}" if value is not None and abs(value) < 1e12 and value.is_integer() else number(value, 5)


def _levels_to_show(levels: list[float]) -> list[float]:
    """The middle, and the ends of about an 80% interval."""
    return sorted({min(levels, key=lambda level: abs(level - wanted)) for wanted in (0.1, 0.5, 0.9)})


def forecasts_to_act_on(result: Combination, most: int, *, or_latest: bool = False) -> tuple[Rows, int, bool]:
    """A table of up to `most` forecasts, the largest series first; how many there are; and whether they are pending.

    They are the latest forecasts of the times after each series' last outcome. Failing those, `or_latest` gives the
    ones that were made last.
    """
    record, roles = result.scorecard.record, result.roles
    if record is None:
        return [], 0, False
    rows, due = issued_rows(record), pl.DataFrame()
    if np.isnan(record.entries.outcomes).any():
        last = rows.drop_nulls("outcome").group_by("series").agg(last=pl.max("time"))
        waiting = rows.filter(pl.col("outcome").is_null()).join(last, on="series", how="left", maintain_order="left")
        due = waiting.filter((pl.col("time") > pl.col("last")).fill_null(True)).collect()
    pending = not due.is_empty()
    if or_latest and not pending:
        made = pl.col("cutoff" if "cutoff" in record.entries.keys.columns else "time")
        due = rows.filter(made == made.max().over("series")).collect()
    if due.is_empty():
        return [], 0, False

    due, values = latest_of_each(due), {"issued": "forecast"}
    if "level" in due.columns:
        levels = _levels_to_show(due["level"].unique().sort().to_list())
        due, values = levels_in_columns(due, levels), {f"{level:g}": f"q{level:g}" for level in levels}
    size = pl.max_horizontal(pl.col(list(values)).abs()).mean().over("series")
    shown = due.sort(size, "series", descending=[True, False], maintain_order=True).head(most)
    keys = {"series": roles.series, "time": roles.time or "row", "by": roles.by}
    columns = [[title, *_as_text(shown[key])] for key, title in keys.items() if title and key in shown.columns]
    values |= {} if pending else {"outcome": "outcome"}
    columns += [[title, *map(_as_number, shown[name])] for name, title in values.items()]
    return [list(row) for row in zip(*columns, strict=True)], due.height, pending


def series_that_matter(result: Combination, rows: pl.DataFrame) -> dict[str, list[str]]:
    """The largest series, and those where the combination gained and lost most in per cent; each with why."""
    sizes = rows.group_by("series").agg(size=pl.coalesce("outcome", "issued").abs().mean())
    by_size = labels_as_text(sizes.sort("size", "series", descending=[True, False])["series"]).head(MOST_SERIES)
    if len(by_size) < 2:
        return {name: [] for name in by_size}
    card, chosen = result.scorecard, {by_size[0]: ["largest"]}
    gains = card.by_series.select(series=labels_as_text(card.sums.series), gain=1 - pl.col("vs_median"))
    drawable = pl.col("series").is_in(labels_as_text(sizes["series"]).implode())
    gains = gains.drop_nulls().filter(drawable).sort("gain", "series")
    if gains.height > 1:
        chosen.setdefault(gains["series"][-1], []).append("best")
        chosen.setdefault(gains["series"][0], []).append("worst")
    for name in by_size:
        if len(chosen) < MOST_SERIES:
            chosen.setdefault(name, [])
    return chosen
