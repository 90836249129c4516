"""Forecasts with no row among the actuals, and actuals with no row among the forecasts."""

from __future__ import annotations

import polars as pl

from hedgerow.forecasting.inputs.actuals import Actuals
from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.inputs.reading import Reading
from hedgerow.forecasting.inputs.series import read_labels, read_series
from hedgerow.support.text import listed
from hedgerow.tables.cells import CellError, distinct


def unscored_series(keys: pl.DataFrame, actuals: Actuals, matches: pl.Series) -> tuple[str, ...]:
    """A note that names the series which the actuals lack, if there are any."""
    if "series" not in keys.columns or not 0 < matches.count() < len(matches):
        return ()
    matched, unmatched = (distinct(keys["series"].filter(rows)) for rows in (matches.is_not_null(), matches.is_null()))
    names = labels_as_text(unmatched.filter(~unmatched.is_in(matched.implode()))).sort().to_list()
    return (f"not scored: the series {listed(names, 3)} (no outcome in {actuals.name})",) if names else ()


def unforecast_actuals(
    reading: Reading, keys: pl.DataFrame, actuals: Actuals, matches: pl.Series
) -> tuple[pl.DataFrame, pl.DataFrame] | None:
    """The keys and outcomes of those that match no row here, but may settle a state's earlier forecasts."""
    table, named = reading.table, reading.named
    absent = [name for name in named.series if name not in actuals.labels.columns]
    if varied := [name for name in absent if table[name].n_unique() > 1 and not reading.asked.output_type]:
        raise CellError(f"it names the series, but {actuals.name} has no such column", column=varied[0])
    by = named.roles.get("classes") or named.roles.get("by")
    if not reading.earlier.columns or (by and by not in actuals.labels.columns) or not table.height:
        return None
    times = actuals.times.cast(keys.schema["time"])
    is_rest = ~pl.int_range(len(times), eager=True).is_in(matches.cast(pl.Int64).implode())
    is_rest &= times <= keys["time"].max()
    labels = actuals.labels.with_columns(
        pl.repeat(table[name][0], len(times), eager=True).alias(name) for name in absent
    )
    rest = {"time": times} | {name: actuals.outcomes[name] for name in {"arrives"} & set(actuals.outcomes.columns)}
    if named.series:
        rest["series"] = labels_as_text(read_series(reading, labels))
    if by:
        rest["by"] = read_labels(reading, "by", labels[by])
    if "level" in keys.columns:
        rest["level"] = pl.repeat(keys["level"][0], len(times), eager=True)
    rows = pl.DataFrame(rest).with_columns(row=pl.lit(None, pl.Int64))
    return rows.filter(is_rest), actuals.outcomes.drop("arrives", strict=False).filter(is_rest)
