"""Which outcomes each forecast may use, and the order of events that keeps to it."""

from __future__ import annotations

import datetime
import re
from typing import TypeAlias

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.periods import earlier_by
from hedgerow.support.checks import Integers, as_count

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
        return np.asarray(times.to_physical().to_numpy(writable=True), dtype=np.int64)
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
    known_at = on_clock(start, kind) if isinstance(delay, str) else clocks["cutoff" if has_cutoffs else "time"]
    known_at = known_at if has_cutoffs else known_at - 1
    keys = keys.with_columns(**clocks, known=known_at, arrives=clocks["time"])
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
