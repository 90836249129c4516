"""Columns that mix the row's outcome with its models, as a row's mean does when the outcome is not kept out of it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from hedgerow.forecasting.inputs.leaks.matching import reproduces, rounding_of
from hedgerow.forecasting.inputs.samples import median
from hedgerow.support.averages import median_and_mean
from hedgerow.support.checks import Floats

_MOST_BLENDED = 50
_ROWS_FOR_A_WEIGHT = 3
"""With fewer, some weights fit any column."""


def blends(names: Sequence[str], values: Floats, outcomes: Floats, known: Collection[str]) -> set[str]:
    """The names of such columns. Those `known` to leak already are no part of a weighted average."""
    found = {names[at] for at in _plain_averages(values, outcomes)}
    rest = [at for at, name in enumerate(names) if name not in found and name not in known]
    return found | {names[rest[at]] for at in _weighted_averages(values[:, rest], outcomes)}


def _plain_averages(values: Floats, outcomes: Floats) -> Iterator[int]:
    """The columns that are the median or the mean of all the others and the outcome."""
    if values.shape[1] < 2:
        return
    rounding = 1.5 * rounding_of(values)  # the others may have been rounded afterwards too
    # A row keeps its average when that is added to it, so one pass finds the suspects.
    for kind, average in enumerate(median_and_mean(np.column_stack([values, outcomes]))):
        agrees = np.mean(np.abs(values - average[:, None]) <= rounding, axis=0) >= 0.95
        for at in np.flatnonzero(agrees).tolist():
            others = np.delete(values, at, axis=1)
            with_outcome = median_and_mean(np.column_stack([others, outcomes]))[kind]
            without = median_and_mean(others)[kind]
            # An outcome that is always beyond the models moves their median by one place, whatever its value.
            pulls_both_ways = (with_outcome > without).any() and (with_outcome < without).any()
            if pulls_both_ways and _owes_to_outcome(values[:, at], with_outcome, without, rounding[at]):
                yield at


def _weighted_averages(values: Floats, outcomes: Floats) -> Iterator[int]:
    """The columns whose errors are a mixture of others' errors, with weights that leave a share for the outcome."""
    errors = values - outcomes[:, None]
    filled = np.flatnonzero(np.isnan(errors).mean(axis=0) < 0.5)
    best = filled[np.argsort(median(np.abs(errors[:, filled])))][:_MOST_BLENDED].tolist()
    rows = ~np.isnan(errors[:, best]).any(axis=1)
    values, errors = values[rows], errors[rows]
    best = best[: len(errors) // _ROWS_FOR_A_WEIGHT]
    rounding = rounding_of(values)
    if len(best) < 2 or not _can_cancel(errors[:, best], rounding[best]):
        return
    from scipy.optimize import nnls  # slow to import, and few tables get this far

    kept = list(best)
    for at in best[:-1]:  # a blend beats at least one of its parts
        parts = [other for other in kept if other != at]
        weights = nnls(errors[:, parts], errors[:, at], maxiter=100 * len(parts))[0]
        if not 0 < weights.sum() < 1:
            continue
        with_outcome, slack = errors[:, parts] @ weights, rounding[at] + weights @ rounding[parts]
        if _owes_to_outcome(errors[:, at], with_outcome, with_outcome / weights.sum(), slack):
            kept.remove(at)
            yield at


def _owes_to_outcome(column: Floats, with_outcome: Floats, without: Floats, rounding: float) -> bool:
    """Whether a formula gives the column, and does so thanks to what the outcome adds to it."""
    return reproduces(with_outcome, column, rounding) and reproduces(with_outcome - without, column - without, rounding)


def _can_cancel(errors: Floats, rounding: Floats) -> bool:
    """Whether some weights that sum to 1 leave no error but rounding, so that the columns give the outcome away."""
    later = np.linalg.lstsq(errors[:, 1:] - errors[:, :1], -errors[:, 0])[0]
    weights = np.append(1 - later.sum(), later)
    return bool(np.mean(np.abs(errors @ weights) <= np.abs(weights) @ rounding) >= 0.9)
