"""What a run finds odd in its table, in plain words. These are the usual marks of a job upstream that went wrong."""

from __future__ import annotations

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.memory import Head
from hedgerow.forecasting.daily.rows import FORECAST, names_in
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.scoring.record import as_numbers
from hedgerow.support.checks import Flags, Integers
from hedgerow.support.ordering import sorted_distinct
from hedgerow.support.text import counted, listed
from hedgerow.tables.cells import CellError

_DAY = 86_400e6
_TIMES_KEPT, _LEAST_STEPS = 64, 3
_NOTED_JUMP, _REFUSED_JUMP, _REFUSED_IN_NUMBERS = 4, 8, 100
"""In usual steps. Numbers such as 202412 skip by design."""
_LEAST_NOTED, _LEAST_REFUSED = 5 * _DAY, 27 * _DAY
"""Between dates: more than a long weekend, and a mistyped month."""
_SETTLED_AFTER = 10
"""In a first table, a gap with more times than this after it is part of the history."""
_LEAST_SEEN, _RARE = 10, 0.02
"""A zero is odd in a series that has had this many values, with at most this share of zeros."""
_FORECASTS, _OUTCOMES = range(2)


def _shown(times: pl.Series, at: int) -> str:
    return str(times[at]).removesuffix(" 00:00:00")


def jumps(new: pl.DataFrame, head: Head, roles: Roles, accept_gap: bool) -> list[str]:
    """Note the new rows' times in the head. A jump far ahead raises a `CellError`, unless it is accepted."""
    distinct = head.off_clock(new["time"].unique().sort())
    numbers, are_dates = as_numbers(distinct), distinct.dtype.is_temporal()
    later = numbers > head.times[-1] if len(head.times) else np.ones(len(numbers), np.bool_)
    earlier, times = len(head.times), np.append(head.times, numbers[later])
    steps, distinct = np.diff(times), distinct.filter(later)
    longest = np.maximum.accumulate(np.append(head.longest_step, steps))
    head.times, head.longest_step = times[-_TIMES_KEPT:], float(longest[-1])

    found = []
    is_jump = steps > 2 * longest[:-1]
    if are_dates and earlier:  # one season's gap must not excuse every later typo
        is_jump[earlier - 1 :] |= ((steps > _LEAST_REFUSED) & (steps > 2 * np.roll(steps, 1)))[earlier - 1 :]
    for at in np.flatnonzero(is_jump).tolist():
        if at < _LEAST_STEPS:
            continue
        usual, step = float(np.median(steps[max(0, at - _TIMES_KEPT) : at])), steps[at]
        if step < _NOTED_JUMP * usual or (are_dates and step < _LEAST_NOTED):
            continue
        size = counted(round(step / _DAY), "day") if are_dates else f"by {step:g}"
        jump = f"the times jump {size}, to {_shown(distinct, at + 1 - earlier)}"
        is_far = step > (max(_REFUSED_JUMP * usual, _LEAST_REFUSED) if are_dates else _REFUSED_IN_NUMBERS * usual)
        if is_far and not accept_gap and (earlier or len(steps) - at <= _SETTLED_AFTER):
            row = new.filter(pl.Series(as_numbers(head.off_clock(new["time"])) == times[at + 1]))["row"].min()
            advice = "correct it, or if the gap is real, as between seasons, accept it with --accept-gap"
            raise CellError(f"{jump}, and the state would go on from there; {advice}", row=row, column=roles.time)  # type: ignore[arg-type]
        found.append(jump)
    return found


def jumps_back(new: pl.DataFrame, span: pl.Series, head: Head) -> list[str]:
    """New dates that end long before the state's `span` begins. They stop no learning, and so are only noted."""
    older = new["time"].filter(new["time"] < span[0]) if len(span) else span.clear()
    if not (len(older) and head.setup["times"].startswith("dates") and len(head.times) > _LEAST_STEPS):
        return []
    last = head.off_clock(older.sort().tail(1))
    step = float(as_numbers(head.off_clock(span))[0] - as_numbers(last)[0])
    if step <= max(_REFUSED_JUMP * float(np.median(np.diff(head.times))), _LEAST_REFUSED):
        return []
    jump = f"the times jump back to {_shown(last, 0)}, {counted(round(step / _DAY), 'day')} before the state's first"
    return [f"{jump}; if that is a typo, undo this run"]


def swapped_models(issued: pl.DataFrame, head: Head) -> list[str]:
    """Note in the head which models have forecast. Call it before the head has taken in new ones."""
    active = [
        name.removeprefix(FORECAST) for name in issued.columns if name.startswith(FORECAST) and issued[name].count()
    ]
    if not active:
        return []
    gone, new = sorted({*head.active} - {*active}), sorted({*active} - {*head.experts})
    head.active = active
    if not (gone and new):
        return []
    swap = f"{listed([*map(repr, gone)], 3)} vanished as {listed([*map(repr, new)], 3)} appeared"
    return [f"{swap}; if a model was renamed, 'hedgerow state rename' gives it back its weight"]


def _odd_zeros(rows: pl.DataFrame, head: Head, kind: int) -> Flags:
    """The zeros in series that hardly ever had one, or all of them if a whole panel has gone to zero."""
    groups, is_zero = rows["group"].to_numpy(), rows["zero"].to_numpy()
    counts, size = head.zeros[:, kind], len(head.zeros)
    seen, zeros = counts.T.copy()
    counts[:, 0] += np.bincount(groups, minlength=size)
    counts[:, 1] += np.bincount(groups[is_zero], minlength=size)
    if not is_zero.any():
        return is_zero
    series = rows["series"].n_unique() if "series" in rows.columns else 1
    if is_zero.all() and seen.sum() and ((zeros.sum() + 1) / (seen.sum() + 1)) ** series < 1e-6:
        return is_zero

    # A series with no past in the state has it in the table, before its last zeros.
    times, last_other = rows["time"].to_numpy(), np.full(size, np.iinfo(np.int64).min)
    np.maximum.at(last_other, groups[~is_zero], times[~is_zero])
    is_past = (seen < _LEAST_SEEN)[groups] & (times <= last_other[groups])
    seen += np.bincount(groups[is_past], minlength=size)
    zeros += np.bincount(groups[is_past & is_zero], minlength=size)
    return np.asarray(is_zero & ~is_past & ((seen >= _LEAST_SEEN) & (zeros <= _RARE * seen))[groups])


def where(rows: pl.DataFrame, head: Head) -> str:
    times = head.off_clock(rows["time"].unique().sort())
    when = f"at {_shown(times, 0)}" if len(times) == 1 else f"from {_shown(times, 0)} to {_shown(times, -1)}"
    return f"{when} in {listed(rows['series'].unique().sort().to_list(), 3)}" if "series" in rows.columns else when


def zeros(changed: pl.DataFrame, groups: Integers, head: Head) -> list[str]:
    """Rows where all models, or the outcome, are at zero against their series' habit. The head counts them."""
    if head.setup["shape"] == "classes":
        return []
    issued = (changed["issued_in"] == head.run).to_numpy()
    settled = ((changed["settled_in"] == head.run).fill_null(False) | changed["was"].is_not_null()).to_numpy()
    all_zero = np.ones(changed.height, np.bool_)
    for name in names_in(changed, FORECAST):
        all_zero &= (changed[FORECAST + name] == 0).fill_null(True).to_numpy()
    checks = {
        _FORECASTS: (
            issued,
            all_zero,
            "all models are at zero {}; if that is a fault, correct the table and run again",
        ),
        _OUTCOMES: (
            settled,
            changed["outcome"].to_numpy() == 0,
            "the outcomes are at zero {}; if they are only missing, undo this run and leave those cells empty",
        ),
    }
    keys, found = changed.select(pl.col("^(series|time)$")).with_columns(group=groups), []
    for kind, (chosen, is_zero, sentence) in checks.items():
        rows = keys.with_columns(zero=is_zero).filter(chosen)
        times = rows["time"].to_numpy()
        distinct = sorted_distinct(times)
        cases = 2 * (rows["group"].to_numpy() * len(distinct) + distinct.searchsorted(times)) + rows["zero"].to_numpy()
        rows = rows.filter(pl.Series(cases).is_first_distinct())  # windows overlap
        if (odd := _odd_zeros(rows, head, kind)).any():
            found.append(sentence.format(where(rows.filter(odd), head)))
    return found
