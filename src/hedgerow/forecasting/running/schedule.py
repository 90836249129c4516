"""Which outcomes each forecast may use, and the order of events that keeps to it."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.periods import earlier_by
from hedgerow.forecasting.methods.events import interleave
from hedgerow.support.checks import Flags, Floats, Integers, as_count

Delay: TypeAlias = int | str | datetime.timedelta | None
NEVER = int(np.iinfo(np.int64).min)
"""On the clock, before all times."""
_EXACT_IN_FLOATS = 2**53


def as_delay(delay: Delay) -> int | str:
    """A number of time steps, or a duration as Polars spells it."""
    if isinstance(delay, datetime.timedelta):
        return f"{as_count(delay // datetime.timedelta(microseconds=1), 'the delay in microseconds', least=0)}us"
    if isinstance(delay, str) and not delay.strip().isdecimal():
        spelt = delay.lower().replace(" ", "")
        if not re.fullmatch(r"(\d{1,6}(us|ms|s|mo|m|h|d|w|q|y))+", spelt):
            raise ValueError(
                f"delay must be a number of time steps or a duration such as 36h, 2d or 1mo, not {delay!r}"
            )
        return spelt
    return as_count(int(delay) if isinstance(delay, str) else delay or 0, "delay", least=0, most=2**31 - 2)


def clock_kind(keys: pl.DataFrame) -> str:
    """What the times are. Clocks of the same kind can be compared."""
    dtype = keys.schema["time"]
    if isinstance(dtype, pl.Datetime):
        return "dates with a time zone" if dtype.time_zone else "dates"
    vast = dtype.is_integer() and not keys["time"].is_between(-_EXACT_IN_FLOATS, _EXACT_IN_FLOATS).all()
    return "vast whole numbers" if vast else "numbers"


def on_clock(times: pl.Series, kind: str) -> Integers:
    """Whole numbers in the order of the times, so that "strictly before t" is "at or before t − 1"."""
    if kind != "numbers":
        return np.array(times.to_physical().to_numpy(), dtype=np.int64)
    bits: Integers = (times.to_numpy() + 0.0).view(np.int64)
    return bits if not len(bits) or bits.min() >= 0 else np.where(bits < 0, NEVER - bits, bits)


def off_clock(times: pl.Series, keys: pl.DataFrame) -> pl.Series:
    """Times on the clock, back in the type that they have in `keys`."""
    if clock_kind(keys) == "numbers":
        bits = times.to_numpy()
        return pl.Series(times.name, np.where(bits < 0, NEVER - bits, bits).view(np.float64))
    return times.cast(keys.schema["time"])


def clocked(keys: pl.DataFrame, delay: int | str, pool: bool, earlier: pl.DataFrame | None = None) -> pl.DataFrame:
    """Put "time" and "cutoff" on the clock, with "known" and "arrives".

    An entry's forecast may use the outcomes with arrives <= known, in any series. Its own arrives later. Where `keys`
    has either column already, its values stand, and the delay is not taken off again.

    A delay in steps counts the distinct times of each series, with those in `earlier` (from `time_steps`). Pooled
    series count them together, so that their one learner's clock never runs backwards.
    """
    kind, has_cutoffs = clock_kind(keys), "cutoff" in keys.columns
    given = {name: keys[name] for name in ("known", "arrives") if name in keys.columns}
    start = keys["cutoff" if has_cutoffs else "time"]
    if isinstance(delay, str):
        if not kind.startswith("dates"):
            raise ValueError(f"the delay {delay} is a duration, but the times are not dates; give a number of steps")
        start = earlier_by(start, delay)
    elif delay and has_cutoffs and "known" not in given:
        raise ValueError("with a cutoff column, give the delay as a duration such as 2d; it is taken off each cutoff")
    clocks = {name: on_clock(keys[name], kind) for name in ("time", "cutoff") if name in keys.columns}
    keys = keys.with_columns(**clocks, known=on_clock(start, kind) - (not has_cutoffs), arrives=clocks["time"])
    if isinstance(delay, int) and delay and not has_cutoffs:
        steps = time_steps(keys, pool, earlier)
        known = pl.col("time").shift(delay + 1, fill_value=NEVER)
        lookup = steps.with_columns(known=known.over("series") if "series" in steps.columns else known)
        keys = keys.drop("known").join(lookup, on=steps.columns, how="left", maintain_order="left")
    for name, moments in given.items():
        stated = pl.Series(name, on_clock(moments.to_physical().fill_null(0), kind))
        keys = keys.with_columns(stated.zip_with(moments.is_not_null(), keys[name]))
    return keys


def time_steps(keys: pl.DataFrame, pool: bool, earlier: pl.DataFrame | None) -> pl.DataFrame:
    """The distinct times of each series, or of the pool, in order."""
    steps = keys.select(["series", "time"] if "series" in keys.columns and not pool else "time")
    return (steps if earlier is None else pl.concat([earlier, steps])).unique().sort("time")


def grouped(keys: pl.DataFrame, pool: bool, earlier: pl.DataFrame | None = None) -> tuple[pl.DataFrame, Integers]:
    """The labels of the groups that have weights of their own, after any `earlier` ones, and each entry's group."""
    names = [name for name in ("series", "by", "level") if name in keys.columns and not (pool and name == "series")]
    if not names:
        return pl.DataFrame(), np.zeros(keys.height, np.int64)
    # Only the first row with each label is looked up. Where rows come series by series, finding it needs no hashing.
    own = keys.select(names)
    leads = own.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))).to_series()
    if leads.sum() < own.height / 4:
        own, places = own.filter(leads), leads.cum_sum().to_numpy() - 1
    else:
        firsts = own.with_row_index().select(pl.first("index").over(names)).to_series().to_numpy()
        is_first = firsts == np.arange(own.height, dtype=firsts.dtype)
        own, places = own.filter(is_first), is_first.cumsum().take(firsts) - 1
    labels = own.unique().sort(names)
    if earlier is not None:
        labels = pl.concat([earlier, labels]).unique(maintain_order=True)
    found = own.join(labels.with_row_index("group"), on=names, how="left", maintain_order="left")
    groups = found["group"].to_numpy().astype(np.int64)
    return labels, groups.take(places)


def levels_of(labels: pl.DataFrame, level: float) -> Floats:
    """Each group's quantile level."""
    if "level" in labels.columns:
        return labels["level"].to_numpy()
    return np.full(labels.height if labels.width else 1, level)


def _rising(rows: Integers, keys: Sequence[Integers], strictly: bool) -> bool:
    """Whether the rows are in lexical order of the keys."""
    tied = np.ones(max(len(rows) - 1, 0), dtype=np.bool_)
    every_row = len(rows) == len(keys[0]) and (rows[1:] > rows[:-1]).all()
    for key in keys:
        values = key if every_row else key[rows]
        if (tied & (values[1:] < values[:-1])).any():
            return False
        tied &= values[1:] == values[:-1]
        if not tied.any():
            return True
    return not strictly


def _sorted(rows: Integers, keys: Sequence[Integers | Floats | pl.Series]) -> Integers:
    frame = pl.DataFrame({str(k): key[rows] for k, key in enumerate(keys)})
    return rows.take(frame.select(pl.arg_sort_by(frame.columns, maintain_order=True)).to_series().to_numpy())


def in_issuing_order(keys: pl.DataFrame, groups: Integers, chosen: Flags, values: Sequence[Floats]) -> Integers:
    """The chosen entries by group, cutoff and time. Ties go by series and then by `values`, never by position."""
    rows, order = np.flatnonzero(chosen), [groups, keys["known"].to_numpy(), keys["time"].to_numpy()]
    if not _rising(rows, order[:1], strictly=False):
        narrow = groups[rows].astype(np.min_scalar_type(groups.max()))  # NumPy sorts small integers by radix
        rows = rows[np.argsort(narrow, kind="stable")]
    if not _rising(rows, order, strictly=True):  # the usual tables are in order by now
        ties = [keys[name] for name in ("series", "cutoff") if name in keys.columns]
        distinct = pl.DataFrame(dict(zip("abcde", [*order, *ties], strict=False))).n_unique() == keys.height
        rows = _sorted(rows, [*order, *ties, *([] if distinct else values)])
    return rows


def in_learning_order(keys: pl.DataFrame, groups: Integers, rows: Integers) -> Integers:
    """Entries that are in issuing order, rearranged by group, arrival and time."""
    order = [groups, keys["arrives"].to_numpy(), keys["time"].to_numpy()]
    return rows if _rising(rows, order, strictly=False) else _sorted(rows, order)


def events_of(keys: pl.DataFrame, groups: Integers, to_issue: Integers, to_learn: Integers) -> Integers:
    """Each group's events in turn: every outcome just before the first forecast that may use it."""
    events = np.empty(len(to_issue) + len(to_learn), np.int64)
    arrives, known = (keys[name].to_numpy(writable=True) for name in ("arrives", "known"))
    interleave(to_issue, to_learn, groups, arrives, known, events)
    return events
