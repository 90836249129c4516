"""Series with steps of different lengths in one table, such as monthly beside daily."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import polars as pl

from hedgerow.compiled.jit import bind, lean_kernel, read_only
from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.inputs.periods import DAY, HOUR, MINUTE, Period, local, period_of
from hedgerow.support.checks import Integers

_NONE = int(np.iinfo(np.int64).max)
_PERIODS = [
    *(Period(size=minutes * MINUTE) for minutes in (1, 5, 10, 15, 30)),
    *(Period(size=hours * HOUR) for hours in (1, 2, 3, 4, 6, 12)),
    *(Period(size=days * DAY) for days in (1, 7, 14, 28)),
    *(Period(months=months) for months in (1, 3, 6, 12)),
]


@lean_kernel
def _find_shortest_gaps(series: Integers, times: Integers, last: Integers, gaps: Integers) -> None:
    for row in range(len(series)):
        own = series[row]
        if last[own] != _NONE and times[row] != last[own]:
            gaps[own] = min(gaps[own], abs(times[row] - last[own]))
        last[own] = times[row]


def _shortest_gaps(series: Integers, times: Integers) -> Integers:
    """For each series, between the times of its successive rows."""
    last, gaps = np.full((2, int(series.max()) + 1), _NONE)
    given = read_only(np.ascontiguousarray(series)), read_only(np.ascontiguousarray(times))
    bind(_find_shortest_gaps, *given, last, gaps)(*given, last, gaps)
    return gaps  # type: ignore[no-any-return]


def other_periods(
    times: pl.Series, series: pl.Series, numbered: pl.Series, usual: Period | None
) -> Mapping[str, Period]:
    """The series that keep to another step of the calendar than the usual one, and that step."""
    if usual is None or not times.dtype.is_temporal() or times.is_empty():
        return {}
    numbers, clocks = numbered.to_numpy(), local(times).to_physical().to_numpy()
    gaps = _shortest_gaps(numbers, clocks)
    if (usual.fits(gaps) | (gaps == _NONE)).all():
        return {}
    order = np.argsort(clocks)
    gaps, found = _shortest_gaps(numbers[order], clocks[order]), dict[str, Period]()
    for period in _PERIODS:
        if period != usual and (fits := period.fits(gaps)).any():
            rows = pl.Series(fits[numbers])
            # A daily series with few rows may have no gap under a week, but then has longer ones too.
            if period_of(times.filter(rows), numbered.filter(rows)) == period:
                found |= dict.fromkeys(labels_as_text(series.filter(rows).unique().sort()), period)
    return found
