"""Columns that copy or recode the row's outcome, or are a model's error."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from hedgerow.forecasting.inputs.names import is_called
from hedgerow.forecasting.inputs.samples import ENOUGH_ROWS, median
from hedgerow.support.checks import Flags, Floats

OF_OUTCOME = "computed from the row's own outcome"
_MOST_SUSPECTED, _ROWS_OF_ERRORS = 50, 40
_CLEANED = 0.7
"""The least share of its rows that a cleaned copy leaves as they were."""


def _errors_of(forecasts: Floats, outcomes: Floats) -> Iterator[Floats]:
    errors = outcomes - forecasts
    shares = (errors / outcomes, errors / forecasts)
    for error in (errors, *shares, *(100 * share for share in shares)):
        yield from (error, -error, np.abs(error))
    yield from (errors**2, forecasts / outcomes, outcomes / forecasts)


def from_own_rows(names: Sequence[str], values: Floats, outcomes: Floats) -> dict[str, str]:
    """The columns that copy the outcome, or are some model's error."""
    changes = np.flatnonzero(np.diff(outcomes, prepend=np.nan))  # while outcomes stand still, any model may be exact
    values, outcomes = values[changes], outcomes[changes, None]
    found = {names[at]: OF_OUTCOME for at in _recoded(values, outcomes[:, 0])}
    found |= {names[at]: "a copy of the outcome" for at in _copies(values, outcomes)}
    found |= {names[at]: "the model nearest to each row's outcome" for at in _picked_afterwards(values, outcomes)}
    errors = _error_columns(names, values[:_ROWS_OF_ERRORS], outcomes[:_ROWS_OF_ERRORS], known=found.keys())
    return found | dict.fromkeys(errors, OF_OUTCOME)


def _error_columns(names: Sequence[str], values: Floats, outcomes: Floats, known: Collection[str]) -> list[str]:
    """The columns that are some kind of error of a model, which is no such column itself nor `known` to leak."""
    misses = median(np.abs(values - outcomes))
    errors = np.stack(list(_errors_of(values, outcomes)))  # kinds × rows × models
    # If e = y - f, then f = y - e. The error is the one that is named so, or else the worse forecast.
    suspects = sorted(
        np.flatnonzero(misses > 0).tolist(), key=lambda at: (not is_called(names[at], "error"), -misses[at])
    )
    found: list[str] = []
    for at in suspects[:_MOST_SUSPECTED]:
        column, filled = values[:, at], np.flatnonzero(~np.isnan(values[:, at]))
        if names[at] in known or 2 * len(filled) < len(values):
            continue
        # One row rules out nearly every model and kind of error.
        kinds, models = np.nonzero(~(np.abs(errors[:, filled[0]] - column[filled[0]]) > 0.5 * misses[at]))
        is_better = (misses[models] <= misses[at]) | is_called(names[at], "error")
        chosen = np.flatnonzero(is_better & (models != at))
        fits = _give_column(errors[kinds[chosen], :, models[chosen]], column, misses[at])
        if any(names[model] not in known and names[model] not in found for model in models[chosen][fits]):
            found.append(names[at])
    return found


def _give_column(formulas: Floats, column: Floats, miss: float) -> Flags:
    """Which rows of `formulas` are the column, to a slack well below their spread and the column's usual `miss`."""
    gaps, spreads = np.abs(formulas - column), median(np.abs(formulas - median(formulas, axis=1)[:, None]), axis=1)
    numbers, sizes = column[~np.isnan(column)], np.minimum(spreads, miss)
    rounding = next((0.51 / 10**digits for digits in range(3) if (numbers.round(digits) == numbers).all()), 0)
    fits: Flags = np.fmax.reduce(gaps, axis=1) < np.clip(rounding, 0.1 * sizes, 0.5 * sizes)
    fits &= (~np.isnan(gaps)).sum(axis=1) >= ENOUGH_ROWS
    return fits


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
