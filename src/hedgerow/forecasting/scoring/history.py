"""The course of a run over time, thinned for plotting."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import polars as pl

from hedgerow.forecasting.methods.events import Batch
from hedgerow.forecasting.methods.method import Method
from hedgerow.forecasting.scoring import sums_kernels as kernels
from hedgerow.forecasting.scoring.ledger import Ledger
from hedgerow.forecasting.scoring.record import Record, as_numbers
from hedgerow.forecasting.scoring.result import History, Totals
from hedgerow.forecasting.scoring.sums import Sums
from hedgerow.forecasting.scoring.tallies import AVERAGE_LOSS, COMBINED_LOSS, EXPERT_LOSS, LOSS_BESIDE
from hedgerow.support.checks import Floats, Integers

MOST_POINTS = 400
MOST_WATCHED = 4000
_MOST_CELLS_READ = 20_000_000


def _spread(count: int, most: int) -> Integers:
    """Up to `most` evenly spaced positions, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def _last_of_each(times: pl.Series, most: int) -> Integers:
    """Where up to `most` of the distinct times end, among sorted times."""
    ends = np.flatnonzero(times.is_last_distinct().to_numpy())
    return ends[_spread(len(ends), most)]


def rows_to_watch(to_issue: Integers, times: pl.Series) -> Integers:
    """Some of the rows, spread evenly over time."""
    by_time = to_issue[times.gather(to_issue).arg_sort().to_numpy()]
    return np.asarray(by_time[_spread(len(by_time), MOST_WATCHED)])


def history_of(
    rows: Integers, batch: Batch, method: Method, times: pl.Series, watched: Integers, weights: Floats
) -> History:
    """From the `rows` that are scored, and the `weights` of the `watched` ones."""
    bias = method.bias_of(weights, batch.forecasts[watched], batch.predictions[watched])
    order = times.gather(watched).arg_sort().to_numpy()
    weight_times = times.gather(watched[order])
    stops = _last_of_each(weight_times, MOST_POINTS) + 1
    stretches = np.split(np.column_stack([weights, bias])[order], stops)[: len(stops)]
    means = np.array([stretch.mean(axis=0) for stretch in stretches]).reshape(len(stops), method.experts + 1)
    return History(
        weight_times=weight_times.gather(stops - 1),
        weights=means[:, :-1],
        bias=means[:, -1],
        find_totals=functools.partial(_totals, rows, batch, method, times),
    )


def _totals(rows: Integers, batch: Batch, method: Method, times: pl.Series) -> Totals:
    """Count the rows into a ledger in order of time, and note the totals on the way."""
    ledger = Ledger(len(method.levels), method.experts)
    rows = rows[times.gather(rows).arg_sort().to_numpy()]
    ends = _last_of_each(
        times.gather(rows), min(MOST_POINTS, max(20, _MOST_CELLS_READ // max(1, ledger.sums[:, 0].size)))
    )
    curves, expert_regret = np.empty((4, len(ends))), np.empty((len(ends), method.experts))
    for point, stretch in enumerate(np.split(rows, ends + 1)[: len(ends)]):
        ledger.add(stretch, batch, method)
        totals, sums = ledger.totals.sum(axis=0), ledger.sums.sum(axis=0)
        tally = ledger.tally()
        curves[:, point] = tally.regrets.sum(), tally.bounds.sum(), totals[COMBINED_LOSS], totals[AVERAGE_LOSS]
        expert_regret[point] = sums[LOSS_BESIDE] - sums[EXPERT_LOSS]

    return Totals(
        times=times.gather(rows[ends]),
        regret=curves[0],
        bound=curves[1],
        combined_loss=curves[2],
        average_loss=curves[3],
        expert_regret=expert_regret,
    )


def as_shown(history: History, order: Integers, default_record: Record | None) -> History:
    """With the experts in this order; and, given the record of the default method, with that method's regrets."""
    find_totals = functools.partial(_totals_as_shown, history.find_totals, order, default_record)
    return dataclasses.replace(history, weights=history.weights[:, order], find_totals=find_totals)


def _totals_as_shown(find_totals: Callable[[], Totals], order: Integers, default_record: Record | None) -> Totals:
    totals = find_totals()
    totals = dataclasses.replace(totals, expert_regret=totals.expert_regret[:, order])
    return totals if default_record is None else _with_regrets_of_the_default(totals, default_record)


def _with_regrets_of_the_default(history: Totals, record: Record) -> Totals:
    """The default method's regret and bound, which are against the median and the mean too, series by series."""
    entries = record.entries
    learnt = (
        entries if entries.first_outcomes is None else dataclasses.replace(entries, outcomes=entries.first_outcomes)
    )
    record = dataclasses.replace(record, entries=learnt, points=False)
    regret, bound = np.empty((2, len(history.times)))
    for point, totals in enumerate(Sums.running_totals(record, as_numbers(history.times))):
        rivals = totals[:, kernels.MEDIAN : kernels.FIRST_EXPERT + len(entries.experts)]
        regrets, met = rivals[..., kernels.COMBINED_LOSS] - rivals[..., kernels.LOSS], rivals[..., kernels.ROWS] > 0
        regret[point] = np.max(regrets, axis=1, where=met, initial=-np.inf).sum(where=met.any(axis=1))
        bound[point] = np.hypot.reduce(np.maximum(regrets, 0), axis=1).sum()
    return dataclasses.replace(history, regret=regret, bound=bound)
