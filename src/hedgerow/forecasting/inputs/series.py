"""Which series, class and quantile level each row belongs to."""

from __future__ import annotations

import polars as pl

from hedgerow.forecasting.inputs.columns import holds_numbers, to_levels
from hedgerow.forecasting.inputs.labels import (
    NUMBER,
    joined,
    labels_as_text,
    may_label,
    row_hashes,
    share_outcomes,
    spelt_as,
    telling_apart,
    tidy,
    without_fractions,
)
from hedgerow.forecasting.inputs.lead_times import shape_of_label
from hedgerow.forecasting.inputs.names import called, is_called
from hedgerow.forecasting.inputs.reading import EMPTY, Reading
from hedgerow.forecasting.inputs.samples import spread_rows
from hedgerow.tables.cells import CellError, is_text, refuse_first


def name_series(reading: Reading, times: pl.DataFrame, outcomes: pl.Series) -> None:
    """The labels that tell apart rows of one time are the series, unless the rows share their outcome."""
    table, named = reading.table, reading.named
    if reading.earlier.columns:
        return
    if reading.keeps_state and not named.series:  # tomorrow's table may be another store's
        places = (table[name] for name in called(reading.free().columns, "place") if name != named.roles.get("by"))
        named.series = [column.name for column in places if may_label(column) and not column.has_nulls()]
    if reading.time_name is None or not table.height:
        return
    candidates = list(filter(may_label, without_fractions(reading.free())))
    fixed = [*(table[name] for name in named.series), *reading.columns("level", "classes")]
    stated = reading.columns("horizon", "fold")
    has_schedule = "cutoff" in times.columns or bool(stated)
    apart = telling_apart([*times, *fixed, *stated], candidates) if candidates else []
    if candidates and not apart and has_schedule:
        apart = _with_other_cutoffs([times["time"], *fixed], candidates, outcomes)
    if not named.series and (decimals := _recurring_decimals(reading.free().drop(c.name for c in candidates))):
        # They look like forecasts, so they are tried only if rows that seem the same still differ in their outcomes.
        keys = [*times, *fixed, *stated]
        if share_outcomes([*keys, *(table[name] for name in apart)], outcomes) is False:
            apart = telling_apart(keys, [*candidates, *decimals]) or apart
    for name in apart:
        others = [*fixed, *stated, *(table[other] for other in apart if other != name)]
        if name == named.roles.get("by") and is_called(name, "calendar", "slot"):
            continue
        shape = shape_of_label(table[name], times, others, outcomes)
        if shape and not has_schedule:
            named.give(shape, name)
        elif name != named.roles.get("by") and not reading.asked.series:
            _refuse_unnamed_models(reading, name, [*times, *others], outcomes)
            named.series.append(name)


def _recurring_decimals(columns: pl.DataFrame) -> list[pl.Series]:
    """Such as a latitude, or a version."""
    sample = columns[spread_rows(columns.height)]
    return [columns[c.name] for c in sample if holds_numbers(c) and 1 < c.n_unique() <= sample.height / 3]


def _with_other_cutoffs(keys: list[pl.Series], candidates: list[pl.Series], outcomes: pl.Series) -> list[str]:
    """The labels of series that share times but no cutoffs. Only their outcomes show that they are several."""
    if share_outcomes(keys, outcomes) is not False:
        return []
    once = row_hashes([*keys, outcomes]).is_first_distinct() & outcomes.is_not_null()
    labels = [c.filter(once) for c in candidates if not is_called(c.name, "horizon", "step", "fold")]
    return telling_apart([key.filter(once) for key in keys], labels)


def _refuse_unnamed_models(reading: Reading, name: str, keys: list[pl.Series], outcomes: pl.Series) -> None:
    numbers = [column.name for column in reading.free() if column.name != name and holds_numbers(column)]
    alone = len(numbers) == 1 and not reading.named.reserved and not is_called(name, "label")
    if alone and share_outcomes(keys, outcomes):
        problem = "its rows share their outcomes, so it could name models or series; name it with --model or --series"
        raise CellError(problem, column=name)


def read_labels(reading: Reading, role: str, column: pl.Series) -> pl.Series:
    """As typed; or with a state, as its earlier runs spelt them."""
    labels = tidy(column)
    refuse_first(labels.is_null(), labels, EMPTY)
    if reading.keeps_state:
        known = reading.numeric_labels.get(role, [])
        labels = spelt_as(labels, set(known), "earlier runs")
        seen = labels_as_text(labels.unique())
        reading.numeric_labels[role] = sorted({*known, *seen.filter(seen.str.contains(NUMBER))})
    return labels


def read_series(reading: Reading, table: pl.DataFrame) -> pl.Series:
    """One label for each row of a table that has the series' columns."""
    return joined([read_labels(reading, f"series {at}", table[name]) for at, name in enumerate(reading.named.series)])


def _read_levels(column: pl.Series) -> pl.Series:
    """Single precision spells 0.1 as 0.10000000149."""
    levels = to_levels(column)
    refuse_first(levels.is_null(), levels, EMPTY)
    refuse_first(~levels.is_between(0, 1, closed="none"), levels, "the level {} is not between 0 and 1")
    return levels.round(6).zip_with((levels - levels.round(6)).abs() < 6e-8, levels.round(10))


def with_labels(reading: Reading, times: pl.DataFrame) -> pl.DataFrame:
    """Add those of "series", "by" and "level" that the table has."""
    table, roles, columns = reading.table, reading.named.roles, {}
    if reading.named.series:
        columns["series"] = read_series(reading, table)
    if "classes" in roles and roles.get("by", roles["classes"]) != roles["classes"]:
        raise CellError("each class has its own weights already; name this column with --series", column=roles["by"])
    if by := roles.get("classes") or roles.get("by"):
        same = next((role for role in ("time", "cutoff") if roles.get(role) == by), None)
        columns["by"] = times[same] if same else read_labels(reading, "by", table[by])
    if "level" in roles:
        columns["level"] = _read_levels(table[roles["level"]])
    return times.with_columns(**columns)


def classes_marked(outcomes: pl.DataFrame, keys: pl.DataFrame, target: str) -> pl.DataFrame:
    """An outcome that names a class becomes 1 on that class's row, and 0 on the others."""
    latest = outcomes["outcome"]
    if not is_text(latest) and not share_outcomes(keys.drop("by").get_columns(), latest):
        return outcomes
    classes, named = labels_as_text(keys["by"]), labels_as_text(latest).alias(target)
    refuse_first(~named.is_in(classes.unique().implode()), named, "the outcome {} is none of the classes")
    versions = outcomes.drop("arrives", strict=False)
    return outcomes.with_columns((labels_as_text(column) == classes).cast(pl.Float64) for column in versions)
