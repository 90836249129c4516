"""Columns that were computed from the outcomes which they seem to forecast.

Being close to the outcome proves nothing, as a good model is. So each test asks for a formula that gives the column
exactly, but for rounding.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.names import is_called
from hedgerow.forecasting.inputs.samples import ENOUGH_ROWS, as_matrix, earliest_rows, median, rows_of_one_series
from hedgerow.support.checks import Floats

OF_OUTCOME = "computed from the row's own outcome"
_MOST_SUSPECTED = 50
_CLEANED = 0.7
"""The least share of its rows that a cleaned copy leaves as they were."""
_WIDEST, _WIDEST_MEDIAN = 60, 9


@np.errstate(all="ignore")
def leaking_columns(columns: pl.DataFrame, outcomes: pl.Series, keys: pl.DataFrame) -> dict[str, str]:
    """The reason for each, by the table's earliest rows and by those of one series."""
    early = earliest_rows(keys["time"], outcomes)
    if len(early) < ENOUGH_ROWS or not columns.width:
        return {}
    along = rows_of_one_series(keys, outcomes, early)
    along = along.filter(keys["time"][along].is_first_distinct()).head(2 * _WIDEST)
    found = _from_windows(columns.columns, as_matrix(columns, along), outcomes[along].to_numpy())
    return found | _from_own_rows(columns.columns, as_matrix(columns, early), outcomes[early].to_numpy())


def _errors_of(forecasts: Floats, outcomes: Floats) -> Iterator[Floats]:
    errors = outcomes - forecasts
    shares = (errors / outcomes, errors / forecasts)
    for error in (errors, *shares, *(100 * share for share in shares)):
        yield from (error, -error, np.abs(error))
    yield from (errors**2, forecasts / outcomes, outcomes / forecasts)


def _from_own_rows(names: Sequence[str], values: Floats, outcomes: Floats) -> dict[str, str]:
    """The columns that copy the outcome, or are some model's error."""
    changes = np.flatnonzero(np.diff(outcomes, prepend=np.nan))  # while outcomes stand still, any model may be exact
    values, outcomes = values[changes], outcomes[changes, None]
    found = {names[at]: OF_OUTCOME for at in _recoded(values, outcomes[:, 0])}
    found |= {names[at]: "a copy of the outcome" for at in _copies(values, outcomes)}
    found |= {names[at]: "the model nearest to each row's outcome" for at in _picked_afterwards(values, outcomes)}
    values, outcomes = values[:40], outcomes[:40]
    misses, errors = median(np.abs(values - outcomes)), np.stack(list(_errors_of(values, outcomes)))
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
        gaps, sizes = np.abs(own - values[:, at]), median(np.abs(own - median(own, axis=1)[:, None]), axis=1)
        rounding = next((0.51 / 10**d for d in range(3) if (values[rows, at].round(d) == values[rows, at]).all()), 0)
        slack = np.clip(rounding, 0.1 * np.minimum(sizes, misses[at]), 0.5 * np.minimum(sizes, misses[at]))
        fits = np.fmax.reduce(gaps, axis=1) < slack
        fits &= (~np.isnan(gaps)).sum(axis=1) >= ENOUGH_ROWS
        if any(names[model] not in found for model in models[chosen][fits]):
            found.setdefault(names[at], OF_OUTCOME)
    return found


def _copies(values: Floats, outcomes: Floats) -> Iterator[int]:
    """The columns that are the outcome, rounded or not, in nearly every row in which it changes.

    So is a cleaned copy, which is exact in most rows and in the rest, unlike a good model, not even close.
    """
    is_near = np.abs(values - outcomes) <= 0.5 + 1e-6 * np.abs(outcomes)
    near = np.flatnonzero(is_near.sum(axis=0) >= _CLEANED * (~np.isnan(values)).sum(axis=0))
    for digits in (*range(7), 15) if len(near) else ():
        rounded = outcomes.round(digits)
        changes = np.diff(rounded[:, 0], prepend=np.nan) != 0
        own = values[:, near][changes]
        gaps, counts = np.abs(own - rounded[changes]), (~np.isnan(own)).sum(axis=0)
        same = gaps <= 1e-6 * np.abs(own)
        exact, far = same.sum(axis=0), (~same & (gaps > 3 / 10**digits)).sum(axis=0)
        is_cleaned = (exact >= np.maximum(_CLEANED * counts, 2 * ENOUGH_ROWS)) & (2 * far > counts - exact)
        is_cleaned &= 2 * len(np.unique(rounded)) > changes.sum()  # a few levels, as of a shop open or shut, can be hit
        yield from near[((exact >= 0.95 * counts) & (counts >= ENOUGH_ROWS)) | is_cleaned].tolist()


def _picked_afterwards(values: Floats, outcomes: Floats) -> Iterator[int]:
    """The columns that are always the best of the row, by repeating now one model and now another."""
    errors = np.abs(values - outcomes)
    is_best = errors == np.fmin.reduce(errors, axis=1, keepdims=True)
    for at in np.flatnonzero(is_best.all(axis=0) & (errors > 0).any(axis=0)).tolist():
        repeated = np.delete(values, at, axis=1) == values[:, [at]]
        if repeated.any(axis=1).all() and (~repeated).sum(axis=0).min() >= ENOUGH_ROWS:
            yield at


def _recoded(values: Floats, outcomes: Floats) -> Iterator[int]:
    """The columns that are the outcome in other units, its negative or its logarithm: they rank the rows as it does."""
    order = np.argsort(outcomes, kind="stable")
    steps, ties = np.diff(values[order], axis=0), np.diff(outcomes[order]) == 0
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    enough = (rises + falls >= 5) & (rises + falls + (steps[ties] == 0).sum(axis=0) >= 20)
    alike = enough & (np.minimum(rises, falls) == 0) & ~(np.abs(steps[ties]) > 0).any(axis=0)
    for at in np.flatnonzero(alike & ~alike.all()).tolist():
        rows = ~np.isnan(values[:, at])
        errors, moves = values[rows, at] - outcomes[rows], np.diff(outcomes[rows])
        if min((moves < 0).sum(), (moves > 0).sum()) < 3:  # any smooth model keeps the order of a steady rise
            continue
        # A model's error is not the outcome over again; and a constant error is a bias.
        if not np.allclose(errors, errors[0]) and abs(np.corrcoef(errors, outcomes[rows])[0, 1]) > 0.99:
            yield at


def _rounding(values: Floats) -> Floats:
    """For each column, the most that rounding can have moved a value."""
    slack = 1e-6 * np.fmax.reduce(np.abs(values), initial=0)  # single precision
    half_units = np.zeros(values.shape[1])
    for digits in range(6, -1, -1):
        half_units[~(np.abs(values.round(digits) - values) > 1e-9).any(axis=0)] = 0.5 / 10**digits
    return half_units + slack  # type: ignore[no-any-return]


def _shifted(outcomes: Floats, direction: int) -> Floats:
    """Row k has the outcomes k steps later, or with a direction of -1, earlier."""
    padded = np.pad(outcomes, _WIDEST, constant_values=np.nan)
    return padded.take(_WIDEST + np.arange(len(outcomes)) + direction * np.arange(_WIDEST)[:, None])


def _trailing_and_centred(trailing: Floats) -> Floats:
    """Row k of `trailing` is a statistic of each outcome and the k before it."""
    length = trailing.shape[1]
    ends = np.arange(length) + np.arange(len(trailing))[:, None] // 2
    centred = np.where(ends < length, np.take_along_axis(trailing, ends % length, axis=1), np.nan)
    return np.concatenate([trailing[1:], centred[2:]])


def _window_statistics(outcomes: Floats) -> Floats:
    """What analysts add beside the outcomes, one to a row: later outcomes, changes, and smoothings."""
    earlier = _shifted(outcomes, -1)
    sums = earlier.cumsum(axis=0)
    means = sums / np.arange(1, _WIDEST + 1)[:, None]
    medians = np.array([np.sort(earlier[:width], axis=0)[width // 2] for width in range(1, _WIDEST_MEDIAN + 1)])
    picks = medians, np.maximum.accumulate(earlier), np.minimum.accumulate(earlier)
    picked = np.concatenate([_trailing_and_centred(trailing) for trailing in picks])
    return np.concatenate(
        [
            _shifted(outcomes, 1)[1:],
            outcomes - earlier[1:],
            [outcomes.cumsum() / np.arange(1, len(outcomes) + 1)],
            _trailing_and_centred(sums),
            _trailing_and_centred(means),
            picked[(picked == outcomes).mean(axis=1) > 0.1],  # one that only picks earlier outcomes is a model
        ]
    )


def _exponential_smoothings(values: Floats, outcomes: Floats) -> Floats:
    """What each column would be if it moved a fixed share of the way to each outcome. NaN if it has no such share."""
    before = np.concatenate([np.full_like(values[:1], np.nan), values[:-1]])
    gaps = outcomes[:, None] - before
    shares = np.nansum((values - before) * gaps, axis=0) / np.nansum(gaps**2, axis=0)
    return np.where((shares > 0.01) & (shares < 0.95), before + shares * gaps, np.nan)


def _means_of_runs(column: Floats, outcomes: Floats) -> Floats:
    """The mean outcome over each stretch in which the column stands still, as a week's own mean does."""
    runs = np.cumsum(np.diff(column, prepend=np.nan) != 0) - 1
    means: Floats = (np.bincount(runs, outcomes) / np.bincount(runs))[runs]
    return means


def _reproduces(statistic: Floats, column: Floats, rounding: float) -> bool:
    """It must match far more closely than the statistic can be foretold from its own past, which a model may know."""
    past = np.stack([np.roll(statistic, 1), np.roll(statistic, 2), np.ones(len(statistic))], axis=1)[2:]
    statistic, gaps = statistic[2:], np.abs(statistic - column)[2:]
    rows = ~np.isnan(gaps + past.sum(axis=1))
    matches = rows & (gaps <= rounding)
    past, statistic = past[matches], statistic[matches]
    if (np.abs(statistic - past[:, 0]) > rounding).sum() < ENOUGH_ROWS or matches.sum() < 0.95 * rows.sum():
        return False
    surprises = np.abs(statistic - past @ np.linalg.lstsq(past, statistic)[0])
    return bool(3 * gaps[matches].mean() + 1e-9 * np.abs(statistic).max() < surprises.mean())


def _agreeing(statistics: Floats, values: Floats, rounding: Floats) -> set[int]:
    """The columns that reproduce any of the statistics. The row on which one moves most rules out nearly all."""
    telling = np.nan_to_num(np.abs(np.diff(statistics, prepend=np.nan))).argmax(axis=1)
    agree = np.abs(np.take_along_axis(statistics, telling[:, None], axis=1) - values[telling]) <= rounding
    return {at for kind, at in np.argwhere(agree) if _reproduces(statistics[kind], values[:, at], rounding[at])}


def _from_windows(names: Sequence[str], values: Floats, outcomes: Floats) -> dict[str, str]:
    """The columns of one series that are a moving statistic which reaches the row's outcome, or a later one."""
    if len(outcomes) <= ENOUGH_ROWS:
        return {}
    rounding = _rounding(values)
    found = _agreeing(_window_statistics(outcomes), values, rounding)
    found -= _agreeing(_shifted(outcomes, -1)[1:], values, rounding)  # in an exact cycle, the past is the future
    for at in np.flatnonzero((np.diff(values, axis=0) == 0).mean(axis=0) > 0.45).tolist():
        has_few_levels = len(np.unique(values[:, at])) < ENOUGH_ROWS  # as a model of weekdays and weekends has
        if not has_few_levels and _reproduces(_means_of_runs(values[:, at], outcomes), values[:, at], rounding[at]):
            found.add(at)
    settled = slice(len(outcomes) // 2, None)  # pandas' shares start larger
    smoothings = _exponential_smoothings(values[settled], outcomes[settled])
    slack = 2 * rounding + 0.02 * median(np.abs(np.diff(values, axis=0)))
    for at in np.flatnonzero(median(np.abs(smoothings - values[settled])) <= slack).tolist():
        if _reproduces(smoothings[:, at], values[settled, at], slack[at]):
            found.add(at)
    return {names[at]: "computed from outcomes that include the row's own or later ones" for at in found}
