"""The sums behind every score. Those of any parts of a table add up to those of the whole, and stay the same size."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerow.forecasting.methods.losses import LOSSES
from hedgerow.forecasting.scoring.blocks import block_width, start_of_block
from hedgerow.forecasting.scoring.mixture import error_products
from hedgerow.forecasting.scoring.record import Record, as_numbers, horizons_of, lead_times, numbered
from hedgerow.forecasting.scoring.sums_kernels import (
    AVERAGE,
    COMBINED,
    COMBINED_LOSS,
    COUNT,
    DISTANCE,
    ERROR_SUMS,
    FIRST_EXPERT,
    LOSS,
    MEAN,
    MEDIAN,
    OUTCOME,
    OUTCOME_SIZE,
    POINTS,
    SQUARED_DEVIATIONS,
    add_rows,
)
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Packed
from hedgerow.support.averages import median_and_mean
from hedgerow.support.checks import Floats, Integers
from hedgerow.support.ordering import sorted_distinct

MOST_TIMES = 10_000
"""Times are kept only to be counted, and more than this would change no interval."""
_CELLS_PER_CALL = _ROWS_PER_STEP = 1 << 16
"""So that temporary arrays stay in the cache."""
_OF_OUTCOMES = [POINTS, OUTCOME, OUTCOME_SIZE]
_AXES: dict[str, tuple[str | int, ...]] = {
    "by_series": ("series", "forecaster", 3),
    "by_block": ("series", "block", "forecaster", 3),
    "by_horizon": ("series", "horizon", "forecaster", 3),
    "spreads": ("series", 3),
    "errors": ("forecaster", ERROR_SUMS),
    "combined_errors": ("forecaster", ERROR_SUMS),
    "series_errors": ("series", ERROR_SUMS),
    "horizon_errors": ("horizon", ERROR_SUMS),
    "series_counts": ("series", "level", 3),
    "horizon_counts": ("horizon", "level", 3),
    "lead_times": ("horizon",),
}
"""Each array's axes, in the order in which `add_rows` takes its own. The kernel's constants name a numbered axis."""


@dataclass(kw_only=True, eq=False)
class Sums(Storable):
    """Losses by series, block of time and horizon, for the combination and each rival, on the rival's own rows.

    There is no subtraction, since taking back one wild value would leave nothing of the others.
    """

    loss: str
    points: bool
    experts: tuple[str, ...]
    benchmarks: tuple[str, ...]
    series: pl.Series
    """A table with no series has one, with no label."""
    horizons: Integers
    levels: Floats
    times: Floats
    """The first `MOST_TIMES` distinct times."""
    block_width: float
    block_starts: Floats
    delay_steps: int = 0
    products: Floats | None = None
    """Under square loss and with no gaps, the sums of the products of the experts' errors."""
    arrays: dict[str, Floats] = dataclasses.field(default_factory=dict)
    """As `_AXES` lays them out; zeros if none are given."""

    _saved: ClassVar[Fields] = {
        "loss": "loss",
        "points": "points",
        "experts": "experts",
        "benchmarks": "benchmarks",
        "series": Packed("series", pl.Series.to_list, pl.Series),
        "horizons": "horizons",
        "levels": "levels",
        "times": "times",
        "block_width": "block_width",
        "block_starts": "block_starts",
        "delay_steps": "delay_steps",
        "products": "products",
        "arrays": "arrays",
    }

    def __post_init__(self) -> None:
        self.arrays = self.arrays or {name: np.zeros(shape) for name, shape in self._shapes().items()}

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        sizes = {
            "series": len(self.series),
            "forecaster": FIRST_EXPERT + len(self.experts) + len(self.benchmarks),
            "block": len(self.block_starts),
            "horizon": len(self.horizons),
            "level": len(self.levels),
        }
        return {
            name: tuple(sizes[axis] if isinstance(axis, str) else axis for axis in axes) for name, axes in _AXES.items()
        }

    def _restore(self) -> None:
        if {name: array.shape for name, array in self.arrays.items()} != self._shapes():
            raise ValueError("the sums of the scores do not fit together")

    @classmethod
    def of(cls, record: Record) -> Sums:
        """The sums over the entries that have both a forecast and an outcome."""
        sums, rows, places = cls._laid_out(record)
        if record.loss == "square":
            sums.products = error_products(record.entries.forecasts, record.entries.outcomes, rows)
        sums._add_rows(record, rows, places)
        np.einsum("shfk->sfk", sums.arrays["by_horizon"], out=sums.arrays["by_series"])
        return sums

    @classmethod
    def running_totals(cls, record: Record, until: Floats) -> Iterator[Floats]:
        """The array "by_series" as it stands at each of these rising times (see `as_numbers`)."""
        one_horizon = dataclasses.replace(record, horizons=np.ones(len(record.issued), np.int64))
        sums, rows, places = cls._laid_out(one_horizon)
        times = as_numbers(record.entries.keys["time"])[rows]
        order = np.argsort(times, kind="stable")
        for stretch in np.split(order, np.searchsorted(times[order], until, side="right"))[: len(until)]:
            sums._add_rows(record, rows[stretch], places[:, stretch])
            yield sums.arrays["by_horizon"][:, 0]

    @classmethod
    def _laid_out(cls, record: Record) -> tuple[Sums, Integers, NDArray[np.int32]]:
        """Sums with no losses yet, the entries to add, and the series, block, horizon and level of each."""
        entries = record.entries
        scored = ~(np.isnan(record.issued) | np.isnan(entries.outcomes))
        rows, keys = np.flatnonzero(scored), entries.keys if scored.all() else entries.keys.filter(scored)
        ahead = horizons_of(entries.keys) if record.horizons is None else record.horizons
        ahead = ahead if scored.all() else ahead[rows]
        places = np.zeros((4, len(rows)), np.int32)
        series, levels = pl.Series([None] if len(rows) else [], dtype=pl.Null), np.array([record.level])
        if "series" in keys.columns:
            series, places[0] = numbered(keys["series"])
        if "level" in keys.columns:
            levels = sorted_distinct(keys["level"].to_numpy())
        times, horizons = sorted_distinct(as_numbers(keys["time"])), sorted_distinct(ahead)
        width = block_width(times)
        starts = sorted_distinct(start_of_block(times, width))

        sums = cls(
            loss=record.loss, points=record.points, experts=entries.experts, benchmarks=tuple(entries.benchmarks),
            series=series, horizons=horizons, levels=levels, times=times[:MOST_TIMES].copy(), block_width=width,
            block_starts=starts, delay_steps=record.delay if isinstance(record.delay, int) else 0,
        )  # fmt: skip
        for first in range(0, len(rows), _ROWS_PER_STEP):
            own, step = keys.slice(first, _ROWS_PER_STEP), slice(first, first + _ROWS_PER_STEP)
            places[1, step] = starts.searchsorted(as_numbers(own["time"]), side="right") - 1
            places[2, step] = horizons.searchsorted(ahead[step])
            if "level" in keys.columns:
                places[3, step] = levels.searchsorted(own["level"].to_numpy())
            sums.arrays["lead_times"] += np.bincount(places[2, step], lead_times(own, record.delay), len(horizons))
        return sums, rows, places

    def _add_rows(self, record: Record, rows: Integers, places: NDArray[np.int32]) -> None:
        point_level, whole_rows = self.point_level, np.zeros(ERROR_SUMS)
        arrays = [self.arrays[name] for name in _AXES if name not in ("by_series", "lead_times")]
        size = max(64, _CELLS_PER_CALL // len(self.arrays["errors"]))
        for first in range(0, len(rows), size):
            own, own_places = rows[first : first + size], places[:, first : first + size].astype(np.int64, order="C")
            forecasts = _with_rivals(record, own)
            if record.points:
                forecasts[own_places[3] != point_level, MEDIAN : FIRST_EXPERT + len(self.experts)] = np.nan
            outcomes, loss = record.entries.outcomes[own], LOSSES[record.loss]
            add_rows(forecasts, outcomes, own_places, self.levels, loss, point_level, whole_rows, *arrays)
        self.arrays["combined_errors"] += whole_rows
        self.arrays["errors"][:, _OF_OUTCOMES] += whole_rows[_OF_OUTCOMES]

    @property
    def point_level(self) -> int:
        """The place of the level whose forecasts are point forecasts, or −1."""
        return next(iter(np.flatnonzero(self.levels == 0.5).tolist()), -1)

    @classmethod
    def of_totals(
        cls, loss: str, series: pl.Series, experts: Sequence[str], totals: Floats, time: float, points: bool = False
    ) -> Sums:
        """The rivals' part in rows of which only totals remain, as if all were of one time (see `as_numbers`).

        `totals` is series × (the mean, then the experts) × (loss, the combination's loss, rows), and `series` is
        distinct. The combination's own part comes from a record of those rows with no experts' forecasts.
        """
        sums = cls(
            loss=loss, points=points, experts=tuple(experts), benchmarks=(), series=series,
            horizons=np.empty(0, np.int64), levels=np.empty(0), times=np.array([time]), block_width=0.0,
            block_starts=np.array([time]),
        )  # fmt: skip
        if not points:  # such totals have points scored as every quantile
            sums.arrays["by_series"][:, AVERAGE:] = totals
            sums.arrays["by_block"][:, 0, AVERAGE:] = totals
            sums.arrays["by_block"][:, 0, AVERAGE:, DISTANCE] = np.abs(totals[..., COMBINED_LOSS] - totals[..., LOSS])
        return sums

    def renamed(self, old: str, new: str) -> Sums:
        """With an expert under another name. If that name is taken, their sums are joined."""
        names = tuple(new if name == old else name for name in self.experts)
        return merged([dataclasses.replace(self, experts=names)])

    def __add__(self, other: Sums) -> Sums:
        return merged([self, other])

    def _places_in(self, whole: Sums) -> dict[str, Integers]:
        """Where each of these series, forecasters, blocks, horizons and levels is among those of the whole."""
        labels = pl.concat([whole.series, self.series.cast(whole.series.dtype)])
        forecasters = [*range(FIRST_EXPERT)]
        forecasters += [FIRST_EXPERT + whole.experts.index(name) for name in self.experts]
        forecasters += [FIRST_EXPERT + len(whole.experts) + whole.benchmarks.index(name) for name in self.benchmarks]
        return {
            "series": numbered(labels)[1][len(whole.series) :],
            "forecaster": np.array(forecasters),
            "block": np.searchsorted(whole.block_starts, self.block_starts, side="right") - 1,
            "horizon": np.searchsorted(whole.horizons, self.horizons),
            "level": np.searchsorted(whole.levels, self.levels),
        }


def _with_rivals(record: Record, rows: Integers) -> Floats:
    """Rows × forecasters."""
    experts, benchmarks = record.entries.forecasts.take(rows, axis=0), record.entries.benchmarks
    table = np.empty((len(rows), FIRST_EXPERT + experts.shape[1] + len(benchmarks)))
    table[:, COMBINED] = record.issued[rows]
    for at, values in enumerate(benchmarks.values(), FIRST_EXPERT + experts.shape[1]):
        table[:, at] = values[rows]
    if experts.size:
        table[:, FIRST_EXPERT : FIRST_EXPERT + experts.shape[1]] = experts
        table[:, MEDIAN], table[:, AVERAGE] = median_and_mean(experts)
    else:
        table[:, MEDIAN:FIRST_EXPERT] = np.nan
    return table


def merged(parts: Sequence[Sums]) -> Sums:
    """The sums over the rows of all these parts."""

    def union(name: str) -> Any:
        return np.unique(np.concatenate([getattr(part, name) for part in parts]))

    width = block_width(union("block_starts"), max(part.block_width for part in parts))
    labels = pl.concat([part.series.to_frame("series") for part in parts], how="vertical_relaxed")
    whole = Sums(
        loss=parts[0].loss,
        points=any(part.points for part in parts),
        experts=tuple(sorted({name for part in parts for name in part.experts})),
        benchmarks=tuple(dict.fromkeys(name for part in parts for name in part.benchmarks)),
        series=labels["series"].unique().sort(),
        horizons=union("horizons"),
        levels=union("levels"),
        times=union("times")[:MOST_TIMES],
        delay_steps=max(part.delay_steps for part in parts),
        block_width=width,
        block_starts=np.unique(start_of_block(union("block_starts"), width)),
    )
    scored = [part for part in parts if len(part.series)]
    for part in scored:
        places = part._places_in(whole)
        _pool_spreads(whole.arrays["spreads"], places["series"], part.arrays["spreads"])
        for name, axes in _AXES.items():
            if name != "spreads":
                _add_at(whole.arrays[name], [places[axis] for axis in axes if isinstance(axis, str)], part.arrays[name])
    if scored and all(part.products is not None and part.experts == whole.experts for part in scored):
        whole.products = np.sum([part.products for part in scored if part.products is not None], axis=0)
    return whole


def _add_at(whole: Floats, places: Sequence[Integers], part: Floats) -> None:
    """`whole[np.ix_(*places)] += part`, where a place may repeat."""
    for axis, own in enumerate(places):
        if axis and not np.array_equal(own, np.arange(whole.shape[axis])):
            spread = np.zeros((*part.shape[:axis], whole.shape[axis], *part.shape[axis + 1 :]))
            for source, place in enumerate(own):
                spread.swapaxes(0, axis)[place] += part.swapaxes(0, axis)[source]
            part = spread
    first = places[0]
    if np.array_equal(first, np.arange(len(whole))):
        whole += part
    elif len(np.unique(first)) == len(first):
        whole[first] += part
    else:
        np.add.at(whole, first, part)


def _pool_spreads(whole: Floats, places: Integers, part: Floats) -> None:
    """Chan's rule for the squared deviations of two samples taken together."""
    before = whole[places]
    count, gap = before[:, COUNT] + part[:, COUNT], part[:, MEAN] - before[:, MEAN]
    share = part[:, COUNT] / np.maximum(count, 1)
    whole[places, COUNT] = count
    whole[places, MEAN] += gap * share
    whole[places, SQUARED_DEVIATIONS] += part[:, SQUARED_DEVIATIONS] + gap**2 * before[:, COUNT] * share
