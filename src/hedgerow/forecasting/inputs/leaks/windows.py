"""Columns that are moving statistics of one series' outcomes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hedgerow.forecasting.inputs.leaks.matching import reproduces, rounding_of
from hedgerow.forecasting.inputs.samples import ENOUGH_ROWS, median
from hedgerow.support.checks import Floats
from hedgerow.support.ordering import starts_of_runs

WIDEST, _WIDEST_MEDIAN = 60, 9


def _shifted(outcomes: Floats, direction: int) -> Floats:
    """Row k has the outcomes k steps later, or with a direction of -1, earlier."""
    padded = np.pad(outcomes, WIDEST, constant_values=np.nan)
    return padded.take(WIDEST + np.arange(len(outcomes)) + direction * np.arange(WIDEST)[:, None])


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
    means = sums / np.arange(1, WIDEST + 1)[:, None]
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
    runs = np.cumsum(starts_of_runs(column)) - 1
    means: Floats = (np.bincount(runs, outcomes) / np.bincount(runs))[runs]
    return means


def _agreeing(statistics: Floats, values: Floats, rounding: Floats) -> set[int]:
    """The columns that reproduce any of the statistics. The row on which one moves most rules out nearly all."""
    telling = np.nan_to_num(np.abs(np.diff(statistics, prepend=np.nan))).argmax(axis=1)
    agree = np.abs(np.take_along_axis(statistics, telling[:, None], axis=1) - values[telling]) <= rounding
    return {at for kind, at in np.argwhere(agree) if reproduces(statistics[kind], values[:, at], rounding[at])}


def from_windows(names: Sequence[str], values: Floats, outcomes: Floats) -> dict[str, str]:
    """The columns of one series that are a moving statistic which reaches the row's outcome, or a later one."""
    if len(outcomes) <= ENOUGH_ROWS:
        return {}
    rounding = rounding_of(values)
    found = _agreeing(_window_statistics(outcomes), values, rounding)
    found -= _agreeing(_shifted(outcomes, -1)[1:], values, rounding)  # in an exact cycle, the past is the future
    for at in np.flatnonzero((np.diff(values, axis=0) == 0).mean(axis=0) > 0.45).tolist():
        has_few_levels = len(np.unique(values[:, at])) < ENOUGH_ROWS  # as a model of weekdays and weekends has
        if not has_few_levels and reproduces(_means_of_runs(values[:, at], outcomes), values[:, at], rounding[at]):
            found.add(at)
    settled = slice(len(outcomes) // 2, None)  # pandas' shares start larger
    smoothings = _exponential_smoothings(values[settled], outcomes[settled])
    slack = 2 * rounding + 0.02 * median(np.abs(np.diff(values, axis=0)))
    for at in np.flatnonzero(median(np.abs(smoothings - values[settled])) <= slack).tolist():
        if reproduces(smoothings[:, at], values[settled, at], slack[at]):
            found.add(at)
    return {names[at]: "computed from outcomes that include the row's own or later ones" for at in found}
