"""Which columns are models. A column of numbers is one, however poor, unless it is clearly something else."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.columns import holds_dates, holds_numbers, rough_numbers
from hedgerow.forecasting.inputs.leaks.finding import leaking_columns
from hedgerow.forecasting.inputs.leaks.own_rows import OF_OUTCOME
from hedgerow.forecasting.inputs.names import BOUND, PARAMETER, called, interval_of, is_called, quantile_of
from hedgerow.forecasting.inputs.samples import ENOUGH_ROWS, as_matrix, earliest_rows, median, spread_rows
from hedgerow.support.checks import Floats, as_number
from hedgerow.tables.cells import CellError, is_text

CALENDAR, INTERVAL_END, COUNTER = "part of the calendar or schedule", "an end of an interval", "a row number or id"
TEXT, NOT_NUMBERS = "text", "not numbers"
COVARIATE = "a covariate, on another scale than the outcome"
_BY_NAME = {"outcome": "named like an outcome", "result": "an earlier result"}
_IF_WHOLE = {"counter": COUNTER, "calendar": CALENDAR, "horizon": CALENDAR, "fold": CALENDAR, "label": "a label"}
_IF_ASTRAY = {"note": "a label", "covariate": "a covariate", "error": OF_OUTCOME, "level": "a quantile level"}


def _follows(values: Floats, reference: Floats) -> bool:
    """Whether a column moves with the reference, in its units or in proportion to it."""
    both = ~np.isnan(values + reference)
    values, reference = values[both], reference[both]
    if len(values) < 5:
        return False
    logs = np.log(np.abs([values, reference])[:, values * reference != 0])
    in_proportion = 2 * logs.shape[1] > len(values) and np.std(logs[0] - logs[1]) < 0.6 * np.std(logs[0])
    return bool(np.std(values - reference) < 0.8 * np.std(values) or in_proportion)


def _stands_apart(values: Floats, reference: Floats, margin: float) -> bool:
    """Whether a column is nearly always under half, or nearly always over twice, what the good forecasts are.

    A model that is far off still takes the values that the others take at other times.
    """
    both = ~np.isnan(values + reference)
    if both.sum() < max(ENOUGH_ROWS, len(values) / 2):
        return False
    low, high = sorted((values[both], reference[both]), key=np.median)
    far = (high - low > margin) & (2 * (high - low) > np.maximum(np.abs(low), np.abs(high)))
    return bool(far.sum() >= 0.75 * len(far) + 2 and np.quantile(low, 0.75) < np.quantile(high, 0.25))


def _counts_rows(column: pl.Series) -> bool:
    values = rough_numbers(column.head(100_000)).drop_nulls().to_numpy()
    if len(values) < 5 or (values % 1).any():
        return False
    steps = np.diff(values)
    return bool(max(np.mean(steps == 1), np.mean(steps == -1)) >= 0.75 or (np.diff(np.sort(values)) == 1).all())


def _beside_a_model(names: Sequence[str], values: Floats, as_quantiles: bool) -> dict[str, str]:
    """The columns that say more about another column's forecast: its interval, its distribution or its parts."""
    places, found = {name: at for at, name in enumerate(names)}, {}

    def keeps_to_one_side(name: str, other: str | None, below: bool) -> bool:
        if other not in places:
            return False
        gaps = (values[:, places[name]] - values[:, places[other]]) * (1 if below else -1)
        return bool((gaps > 0).sum() <= 0.2 * (~np.isnan(gaps)).sum())

    bounds = {name: match for name in names if (match := BOUND.fullmatch(name))}
    for name in names:
        if (spelt := quantile_of(name)) and not as_quantiles:
            model, level = spelt
            if (
                interval_of(name)
                or ("_ql" in name and level != 0.5)
                or keeps_to_one_side(name, model, level < 0.5)
                or (model in places and 0.4 <= level <= 0.6)
            ):
                found[name] = INTERVAL_END
        elif name in bounds and not spelt:
            model, below = bounds[name][1], bounds[name][2].lower()[0] == "l"
            partners = [
                other for other, match in bounds.items() if match[1] == model and (match[2].lower()[0] == "l") != below
            ]
            if any(keeps_to_one_side(name, other, below) for other in (model, *partners)):
                found[name] = INTERVAL_END
        elif (match := PARAMETER.fullmatch(name)) and match[1] in places:
            found[name] = "a parameter of a distribution"
    if "yhat" in places and {"yhat_lower", "additive_terms"} & places.keys():
        parts = called(names, "component")
        if {"trend", "additive_terms"} <= places.keys():  # the regressors' effects have the user's own names
            parts += [name for name in names if f"{name}_lower" in places]
            parts += names[places["trend"] : places["yhat"]]
        found |= {name: "a part of Prophet's forecast" for name in parts if name != "yhat"}
    return found if len(found) < len(names) else {}


def _why_no_expert(
    column: pl.Series, values: Floats, reference: Floats, miss: float, best: float, margin: float
) -> str | None:
    """`values` is a sample of the column, and `reference` of the good forecasts.

    `miss` is its usual error and `best` the least of any model. A covariate is further off than the `margin`.
    """
    name, known = column.name, values[~np.isnan(values)]
    varies, is_whole = len(known) > 0 and known.min() < known.max(), not (known % 1).any()
    names = _IF_ASTRAY | _IF_WHOLE if is_whole else _IF_ASTRAY
    if reason := next((reason for kind, reason in names.items() if is_called(name, kind)), None):
        is_near = not miss > np.fmax(5 * best, np.nanstd(reference))
        return None if varies and (miss <= 1.5 * best or (is_near and _follows(values, reference))) else reason
    if not miss > 3 * best or is_called(name, "method") or _follows(values, reference):
        return None
    if is_whole and miss > np.nanstd(reference) and _counts_rows(column):
        return COUNTER
    if varies and column.count() >= 0.9 * len(column) and _stands_apart(values, reference, margin):
        return COUNTER if is_whole and len(set(known)) == len(known) else COVARIATE
    return None


def left_out(
    free: pl.DataFrame, outcomes: pl.Series, keys: pl.DataFrame, as_quantiles: bool, are_models: bool
) -> dict[str, str]:
    """Why each of these columns that is no model is none.

    If a long table says that they `are_models`, only the ends of intervals and what holds the outcome are left out.
    """
    found = {}
    for column in () if are_models else free:
        if holds_dates(column):
            found[column.name] = "dates"
        elif not holds_numbers(column):
            found[column.name] = TEXT if is_text(column) else NOT_NUMBERS
        elif reason := next((reason for kind, reason in _BY_NAME.items() if is_called(column.name, kind)), None):
            found[column.name] = reason
    if not (free := free.drop(*found)).width:
        return found
    sample, early = as_matrix(free, spread_rows(free.height)), earliest_rows(keys["time"], outcomes)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # a model may have no forecast in a sample
        found |= _beside_a_model(free.columns, sample, as_quantiles)
        undecided = [at for at, name in enumerate(free.columns) if name not in found]
        free, sample = free.drop(*found, strict=False), sample[:, undecided]
        leaks = leaking_columns(free, outcomes, keys)
        if not are_models:
            found |= _unlike_forecasts(free, as_matrix(free, early), outcomes[early].to_numpy(), sample, leaks)
    return found | leaks


def _unlike_forecasts(
    free: pl.DataFrame, first: Floats, outcomes: Floats, sample: Floats, leaks: Mapping[str, str]
) -> dict[str, str]:
    """`first` has the rows of the earliest `outcomes`, and `sample` rows from all over the table."""
    names, misses, spike, found = free.columns, np.full(free.width, np.nan), 0.0, {}
    if len(outcomes) >= 5 and outcomes.min() < outcomes.max():
        errors = np.abs(first - outcomes[:, None])
        usual = median(errors)
        if np.mean(outcomes == median(outcomes)) > 0.25:  # intermittent, so that a model of zeros is mostly exact
            usual, spike = np.nanmean(errors, axis=0), float(np.ptp(outcomes))
        misses = np.where((~np.isnan(errors)).sum(axis=0) >= 5, usual, np.nan)
    unnamed = np.array([name not in leaks and not is_called(name, *_IF_WHOLE, *_IF_ASTRAY) for name in names], bool)
    best = float(np.fmin.reduce(misses[unnamed], initial=np.nan))
    good = unnamed & (misses <= 3 * best)
    reference = median(sample[:, good], axis=1) if good.any() else np.full(len(sample), np.nan)
    if not unnamed.any():  # a column is then a model, whatever its name, if it follows the outcome
        sample, reference, misses = first, outcomes, np.full(free.width, np.nan)
    elif np.isin(outcomes, (0, 1)).all():  # any probability may be a model's
        good |= unnamed & ~(np.abs(sample - 0.5) > 0.5).any(axis=0)
    is_close = np.mean(2 * np.abs(sample - reference[:, None]) < np.abs(reference[:, None]), axis=0) > 0.5
    good |= unnamed & is_close & (sample[:40] % 1 > 0).any(axis=0)  # neither a covariate nor a counter
    for at in np.flatnonzero(~good).tolist():
        column, margin = free.to_series(at), max(3 * best, 1.5 * spike)
        if reason := _why_no_expert(column, sample[:, at], reference, misses[at], best, margin):
            found[column.name] = reason
    return found


def experts_by_level(
    columns: Sequence[str], asked: Sequence[float] | Literal["all"], levels: pl.Series | None
) -> Mapping[float, dict[str, str]]:
    """Each level's models and their columns."""
    found: dict[float, dict[str, str]] = {}
    plain = {column: column for column in columns}
    if levels is not None:
        found = dict.fromkeys(levels.drop_nulls().unique(), plain)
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
