"""Which columns are models. A column of numbers is one, however poor, unless it is clearly something else."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.columns import holds_dates, holds_numbers, rough_numbers
from hedgerow.forecasting.inputs.names import BOUND, PARAMETER, called, interval_of, is_called, quantile_of
from hedgerow.support.checks import Floats, as_number
from hedgerow.tables.cells import CellError, is_text

CALENDAR, INTERVAL_END, COUNTER = "part of the calendar or schedule", "an end of an interval", "a row number or id"
COVARIATE, OF_OUTCOME = "a covariate, on another scale than the outcome", "computed from the row's own outcome"
_BY_NAME = {"outcome": "named like an outcome", "result": "an earlier result"}
_IF_WHOLE = {"counter": COUNTER, "calendar": CALENDAR, "horizon": CALENDAR, "fold": CALENDAR, "label": "a label"}
_IF_ASTRAY = {"note": "a label", "covariate": "a covariate", "error": OF_OUTCOME, "level": "a quantile level"}
_SAMPLED_ROWS, _ENOUGH_ROWS, _MOST_SUSPECTED = 300, 8, 50


def _median(values: Floats, axis: int = 0) -> Floats:
    """Over what is not NaN. NumPy's own is slow on many short columns."""
    ordered, counts = np.sort(values, axis), (~np.isnan(values)).sum(axis, keepdims=True)
    return np.take_along_axis(ordered, np.maximum(counts - 1, 0) // 2, axis).squeeze(axis)


def _matrix(frame: pl.DataFrame, rows: pl.Series) -> Floats:
    sample = frame[rows]
    sample = sample.with_columns(map(rough_numbers, sample.select(pl.col(pl.String, pl.Categorical, pl.Enum))))
    values = sample.cast(pl.Float64).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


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
    if both.sum() < max(_ENOUGH_ROWS, len(values) / 2):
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


def _errors_of(forecasts: Floats, outcomes: Floats) -> Iterator[Floats]:
    errors = outcomes - forecasts
    shares = (errors / outcomes, errors / forecasts)
    for error in (errors, *shares, *(100 * share for share in shares)):
        yield from (error, -error, np.abs(error))
    yield from (errors**2, forecasts / outcomes, outcomes / forecasts)


def _from_outcomes(names: Sequence[str], values: Floats, outcomes: Floats) -> dict[str, str]:
    """The columns that copy the outcome, or are some model's error."""
    changes = np.flatnonzero(np.diff(outcomes, prepend=np.nan))  # while outcomes stand still, any model may be exact
    values, outcomes = values[changes], outcomes[changes, None]
    found = {names[at]: OF_OUTCOME for at in _recoded(values, outcomes[:, 0])}
    found |= {names[at]: "a copy of the outcome" for at in _copies(values, outcomes)}
    values, outcomes = values[:40], outcomes[:40]
    misses, errors = _median(np.abs(values - outcomes)), np.stack(list(_errors_of(values, outcomes)))
    # If e = y - f, then f = y - e. The error is the one that is named so, or else the worse forecast.
    suspects = sorted(
        np.flatnonzero(misses > 0).tolist(), key=lambda at: (not is_called(names[at], "error"), -misses[at])
    )
    for at in suspects[:_MOST_SUSPECTED]:
        rows = np.flatnonzero(~np.isnan(values[:, at]))
        if 2 * len(rows) < len(values):
            continue
        # One row rules out nearly every model and kind of error.
        kinds, models = np.nonzero(~(np.abs(errors[:, rows[0]] - values[rows[0], at]) > 0.5 * misses[at]))
        is_better = (misses[models] <= misses[at]) | is_called(names[at], "error")
        chosen = np.flatnonzero(is_better & (models != at))
        own = errors[kinds[chosen], :, models[chosen]]
        gaps, sizes = np.abs(own - values[:, at]), _median(np.abs(own - _median(own, axis=1)[:, None]), axis=1)
        rounding = next((0.51 / 10**d for d in range(3) if (values[rows, at].round(d) == values[rows, at]).all()), 0)
        slack = np.clip(rounding, 0.1 * np.minimum(sizes, misses[at]), 0.5 * np.minimum(sizes, misses[at]))
        fits = np.fmax.reduce(gaps, axis=1) < slack
        fits &= (~np.isnan(gaps)).sum(axis=1) >= _ENOUGH_ROWS
        if any(names[model] not in found for model in models[chosen][fits]):
            found.setdefault(names[at], OF_OUTCOME)
    return found


def _copies(values: Floats, outcomes: Floats) -> Iterator[int]:
    """The columns that are the outcome, rounded or not, in nearly every row in which it changes."""
    is_near = np.abs(values - outcomes) <= 0.5 + 1e-6 * np.abs(outcomes)
    near = np.flatnonzero(is_near.sum(axis=0) >= 0.95 * (~np.isnan(values)).sum(axis=0))
    for digits in (*range(7), 15) if len(near) else ():
        rounded = outcomes.round(digits)
        changes = np.diff(rounded[:, 0], prepend=np.nan) != 0
        own = values[:, near][changes]
        counts, same = (~np.isnan(own)).sum(axis=0), np.abs(own - rounded[changes]) <= 1e-6 * np.abs(own)
        yield from near[(same.sum(axis=0) >= 0.95 * counts) & (counts >= _ENOUGH_ROWS)].tolist()


def _recoded(values: Floats, outcomes: Floats) -> list[int]:
    """The columns that are the outcome in other units, or its logarithm: they rank the rows exactly as it does."""
    order = np.argsort(outcomes, kind="stable")
    steps, ties = np.diff(values[order], axis=0), np.diff(outcomes[order]) == 0
    alike = ((steps > 0).sum(axis=0) >= 20) & (steps >= 0).all(axis=0) & ~steps[ties].any(axis=0)
    found = []
    for at in np.flatnonzero(alike & (np.diff(outcomes) < 0).any() & ~alike.all()).tolist():
        # A model's error is not the outcome over again; and a constant error is a bias.
        errors = values[:, at] - outcomes
        if not np.allclose(errors, errors[0]) and abs(np.corrcoef(errors, outcomes)[0, 1]) > 0.99:
            found.append(at)
    return found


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
        parts = [
            *called(names, "component"),
            *(name for name in names if f"{name}_lower" in places and "additive_terms" in places),
        ]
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


def earliest_rows(times: pl.Series, outcomes: pl.Series) -> pl.Series:
    """The first few with an outcome, in order of time."""
    rows = outcomes.is_not_null().arg_true().to_numpy()
    clocks = (times.filter(outcomes.is_not_null()) if outcomes.has_nulls() else times).to_physical().to_numpy()
    if len(rows) > _SAMPLED_ROWS:
        are_early = clocks <= np.partition(clocks, _SAMPLED_ROWS)[_SAMPLED_ROWS]
        rows, clocks = rows[are_early], clocks[are_early]
    return pl.Series(rows[np.argsort(clocks, kind="stable")[:_SAMPLED_ROWS]])


def left_out(
    free: pl.DataFrame, outcomes: pl.Series, times: pl.Series, as_quantiles: bool, models: Sequence[str] = ()
) -> dict[str, str]:
    """Why each of these columns that is no model is none. `models` are known to be, though they may be intervals.

    Only the earliest outcomes are consulted, so that a later one does not change what was forecast before it.
    """
    found = {}
    for column in free.drop(models):
        if holds_dates(column):
            found[column.name] = "dates"
        elif not holds_numbers(column):
            found[column.name] = "text" if is_text(column) else "not numbers"
        elif reason := next((reason for kind, reason in _BY_NAME.items() if is_called(column.name, kind)), None):
            found[column.name] = reason
    if not (free := free.drop(*found)).width:
        return found
    early = earliest_rows(times, outcomes)
    spread = pl.Series(np.unique(np.linspace(0, free.height - 1, min(free.height, _SAMPLED_ROWS)).astype(np.int64)))
    first, firsts_outcomes, sample = _matrix(free, early), outcomes.gather(early).to_numpy(), _matrix(free, spread)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # a model may have no forecast in a sample
        found |= _beside_a_model(free.columns, sample, as_quantiles)
        if not models:
            open_ = [at for at, name in enumerate(free.columns) if name not in found]
            found |= _by_values(free.drop(*found, strict=False), first[:, open_], firsts_outcomes, sample[:, open_])
    return found


def _by_values(free: pl.DataFrame, first: Floats, outcomes: Floats, sample: Floats) -> dict[str, str]:
    """`first` has the rows of the earliest `outcomes`, and `sample` rows from all over the table."""
    names, misses, spike = free.columns, np.full(free.width, np.nan), 0.0
    found = _from_outcomes(names, first, outcomes) if len(outcomes) >= _ENOUGH_ROWS and names else {}
    if len(outcomes) >= 5 and outcomes.min() < outcomes.max():
        errors = np.abs(first - outcomes[:, None])
        usual = _median(errors)
        if np.mean(outcomes == _median(outcomes)) > 0.25:  # intermittent, so that a model of zeros is mostly exact
            usual, spike = np.nanmean(errors, axis=0), float(np.ptp(outcomes))
        misses = np.where((~np.isnan(errors)).sum(axis=0) >= 5, usual, np.nan)
    unnamed = np.array([name not in found and not is_called(name, *_IF_WHOLE, *_IF_ASTRAY) for name in names], bool)
    best = float(np.fmin.reduce(misses[unnamed], initial=np.nan))
    good = unnamed & (misses <= 3 * best)
    reference = _median(sample[:, good], axis=1) if good.any() else np.full(len(sample), np.nan)
    if not unnamed.any():  # a column is then a model, whatever its name, if it follows the outcome
        sample, reference, misses = first, outcomes, np.full(free.width, np.nan)
    elif np.isin(outcomes, (0, 1)).all():  # any probability may be a model's
        good |= unnamed & ~(np.abs(sample - 0.5) > 0.5).any(axis=0)
    is_close = np.mean(2 * np.abs(sample - reference[:, None]) < np.abs(reference[:, None]), axis=0) > 0.5
    good |= unnamed & is_close & (sample[:40] % 1 > 0).any(axis=0)  # neither a covariate nor a counter
    for at in np.flatnonzero(~good).tolist():
        column, margin = free.to_series(at), max(3 * best, 1.5 * spike)
        if reason := _why_no_expert(column, sample[:, at], reference, misses[at], best, margin):
            found.setdefault(column.name, reason)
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
