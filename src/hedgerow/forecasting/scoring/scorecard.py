"""Is the combination worth using, and where? Nothing here is worked out until it is asked for."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.scoring import coverage
from hedgerow.forecasting.scoring.blocks import margin_of
from hedgerow.forecasting.scoring.measures import Headline, divided, has_central_intervals, point_measures, ratio_of
from hedgerow.forecasting.scoring.mixture import best_mixture
from hedgerow.forecasting.scoring.record import Record
from hedgerow.forecasting.scoring.scores import Score, Scores
from hedgerow.forecasting.scoring.sums import Sums
from hedgerow.forecasting.scoring.sums_kernels import (
    AT_OR_BELOW,
    AVERAGE,
    COMBINED,
    COMBINED_LOSS,
    FIRST_EXPERT,
    LOSS,
    MEDIAN,
    OUTCOMES,
    POINTS,
    ROWS,
)
from hedgerow.support.checks import Floats

SAME_LOSS = 1e-9
"""Losses that differ by less than this share differ by rounding."""
_WIDEST_MARGIN = 100.0
"""In logarithms, so that an interval's end stays finite."""


def _known(value: Any) -> float | None:
    return None if math.isnan(value) else float(value)


class Scorecard:
    """The scores of a record. `sums`, if given, stand in for the record's, as those of all of a state's runs do."""

    def __init__(self, record: Record | None, sums: Sums | None = None) -> None:
        self.record, self._given_sums = record, sums
        self.order: Sequence[str] = ()
        """The experts as the user lists them. `combination_of` fills it in."""

    @cached_property
    def sums(self) -> Sums:
        if self._given_sums is not None:
            return self._given_sums
        if self.record is None:
            raise ValueError("a scorecard needs a record or its sums")
        return Sums.of(self.record)

    @cached_property
    def headline(self) -> Headline:
        return Headline.of(self.sums)

    @cached_property
    def windows(self) -> float:
        """How many forecasts of the longest horizon fit into the scored times without overlapping."""
        sums = self.sums
        if not len(sums.horizons) or len(sums.times) < 2:
            return 0.0
        rows = sums.arrays["by_horizon"][:, :, COMBINED, ROWS]
        lead = np.max(sums.arrays["lead_times"] / rows.sum(axis=0)) / np.median(np.diff(sums.times))
        longest = max(len(sums.horizons), round(lead)) + sums.delay_steps
        return float(min(len(sums.times) / longest, rows.max() / len(sums.levels)))

    @cached_property
    def _rows(self) -> tuple[Floats, Floats]:
        """Each forecaster's rows: in all, and at its fullest series and horizon."""
        rows = self.sums.arrays["by_horizon"][..., ROWS]
        return rows.sum(axis=(0, 1)), rows.max(axis=(0, 1))

    def _windows_of(self, forecaster: int) -> float:
        """A rival that covers part of the history has that share of the windows, at its fullest series and horizon."""
        if not self.windows:
            return 0.0
        all_rows, most_rows = self._rows
        is_point = self.sums.arrays["errors"][forecaster, POINTS] == all_rows[forecaster]  # one row for all levels
        share = most_rows[forecaster] * (len(self.sums.levels) if is_point else 1) / most_rows[COMBINED]
        return self.windows * min(float(share), 1.0)

    @property
    def _own_rows(self) -> int:
        """The forecaster on whose rows the combination's headline is taken. Beside points, it is its 0.5 quantile's."""
        return MEDIAN if self.sums.points and self.sums.point_level >= 0 else COMBINED

    @cached_property
    def _forecasters(self) -> list[Score | None]:
        """A score for each forecaster of the sums that has any rows."""
        sums, headline = self.sums, self.headline
        by_series, by_block = sums.arrays["by_series"], sums.arrays["by_block"]
        totals, headlines = by_series.sum(axis=0), headline.overall(by_series)
        ratios, parts = ratio_of(headlines[:, COMBINED_LOSS], headlines[:, LOSS]), headline.parts(by_series, by_block)
        headlines[COMBINED] = headlines[self._own_rows, COMBINED_LOSS]
        has_loss = by_block.sum(axis=0).sum(axis=-1) > 0
        has_loss |= ~has_loss.any(axis=0)  # two perfect forecasters tie in every block
        won = by_series[..., COMBINED_LOSS] < by_series[..., LOSS] * (1 - SAME_LOSS)
        shares_won = divided(won.sum(axis=0), np.count_nonzero(by_series[..., ROWS], axis=0))
        sides = {LOSS: sums.arrays["errors"], COMBINED_LOSS: sums.arrays["combined_errors"]}
        measures = {side: point_measures(errors, sums.loss) for side, errors in sides.items()}
        central = has_central_intervals(sums)

        def measured(name: str, at: int, side: int) -> Score:
            rows = totals[at, ROWS]
            loss = float(totals[at, side] / rows)
            found = {measure: _known(values[at]) for measure, values in measures[side].items()}
            if sums.loss == "square":  # its totals may reach back further than the sums of errors
                found["rmse"] = math.sqrt(loss)
            is_point = sides[side][at, POINTS] == rows
            return Score(
                name=name,
                rows=int(rows),
                loss=loss,
                combined_loss=float(totals[at, COMBINED_LOSS] / rows),
                headline=_known(headlines[at, side]),
                wis=2 * loss if central and not is_point else None,
                **found,  # type: ignore[arg-type]
            )

        def compared(name: str, at: int) -> Score:
            ratio, margin = _known(ratios[at]), margin_of(parts[:, has_loss[:, at], at], self._windows_of(at))
            interval = None
            if ratio is not None and margin is not None:
                reach = math.exp(min(margin, _WIDEST_MARGIN))
                interval = (ratio / reach, ratio * reach)
            has_gaps = totals[at, ROWS] < totals[COMBINED, ROWS]
            return dataclasses.replace(
                measured(name, at, LOSS),
                ratio=ratio,
                interval=interval,
                series_won=float(shares_won[at]) if len(sums.series) > 1 else None,
                combined=measured("combined", at, COMBINED_LOSS) if has_gaps else None,
            )

        rivals = enumerate(["median", "plain average", *sums.experts, *sums.benchmarks], MEDIAN)
        own = measured("combined", COMBINED, LOSS)
        return [own, *(compared(name, at) if totals[at, ROWS] else None for at, name in rivals)]

    @cached_property
    def scores(self) -> Scores:
        sums = self.sums
        if not sums.arrays["by_series"][:, COMBINED, ROWS].any():
            return Scores()
        found, first_benchmark = self._forecasters, FIRST_EXPERT + len(sums.experts)
        by_name = dict(zip(sums.experts, found[FIRST_EXPERT:first_benchmark], strict=True))
        names = [name for name in dict.fromkeys([*self.order, *sums.experts]) if name in by_name]
        experts = tuple(score for name in names if (score := by_name[name]))
        scales, counts = self.headline.scales, sums.arrays["series_counts"].sum(axis=0)
        ends = coverage.intervals_of(sums.levels) if sums.loss == "pinball" and counts.any() else []
        scores = Scores(
            measure=self.headline.name,
            series=len(sums.series),
            flat_series=0 if scales is None else int(np.isnan(scales).sum()),
            from_points=sums.points,
            combined=found[COMBINED],
            median=found[MEDIAN],
            average=found[AVERAGE],
            best_expert=next(iter(ranked(experts)), None),
            benchmarks=tuple(score for score in found[first_benchmark:] if score),
            experts=experts,
            intervals=tuple(coverage.coverage_of(sums.levels, counts, low, high) for low, high in ends),
        )
        return self._with_best_mixture(scores, names)

    def _with_best_mixture(self, scores: Scores, names: Sequence[str]) -> Scores:
        products, combined = self.sums.products, scores.combined
        if products is None or combined is None:
            return scores
        weights = best_mixture(products)
        loss = max(0.0, float(weights @ products @ weights)) / combined.rows
        shares = dict(zip(self.sums.experts, weights.tolist(), strict=True))
        mixture = Score(
            name="best fixed mixture", rows=combined.rows, loss=loss, combined_loss=combined.loss, rmse=math.sqrt(loss)
        )
        return dataclasses.replace(scores, best_mixture=mixture, mixture_weights={name: shares[name] for name in names})

    @cached_property
    def coverage(self) -> dict[float, float]:
        """Under pinball loss: for each level, the share of outcomes at or below the forecast."""
        if self.sums.loss != "pinball":
            return {}
        counts = self.sums.arrays["series_counts"].sum(axis=0)
        return {
            level: float(own[AT_OR_BELOW] / own[OUTCOMES])
            for level, own in zip(self.sums.levels.tolist(), counts, strict=True)
            if own[OUTCOMES]
        }

    @cached_property
    def by_series(self) -> pl.DataFrame:
        """One row a series, in the order of `sums.series`, without its label."""
        arrays = self.sums.arrays
        return self._frame(arrays["by_series"], self.headline.each, arrays["series_errors"], arrays["series_counts"])

    @cached_property
    def by_horizon(self) -> pl.DataFrame:
        arrays = self.sums.arrays
        frame = self._frame(
            arrays["by_horizon"], self.headline.overall, arrays["horizon_errors"], arrays["horizon_counts"]
        )
        return frame.insert_column(0, pl.Series("horizon", self.sums.horizons))

    def _frame(
        self, totals: Floats, headline: Callable[[Floats], Floats], errors: Floats, counts: Floats
    ) -> pl.DataFrame:
        """`totals` has the series first, and `headline` leaves one figure of it for each row of the frame."""
        sums, best = self.sums, self.scores.best_expert
        rivals = {"median": MEDIAN, "average": AVERAGE}
        if best is not None:
            rivals["best_expert"] = FIRST_EXPERT + sums.experts.index(best.name)
        for at, name in enumerate(sums.benchmarks, FIRST_EXPERT + len(sums.experts)):
            rivals[f"benchmark_{name}"] = at
        figures = {name: headline(totals[..., at, :]) for name, at in rivals.items()}
        combined, own = headline(totals[..., self._own_rows, :])[:, COMBINED_LOSS], totals[..., COMBINED, :]
        own = own if own.ndim == 2 else own.sum(axis=0)
        columns: dict[str, Any] = {"rows": own[:, ROWS].astype(np.int64), "combined": combined}
        columns |= {name: pair[:, LOSS] for name, pair in figures.items()}
        if totals.ndim == 3:  # a series' ratio needs no scale, so one that never changes has a ratio too
            figures = {name: self.headline.unscaled(totals[:, at]) for name, at in rivals.items()}
        columns |= {f"vs_{name}": ratio_of(pair[:, COMBINED_LOSS], pair[:, LOSS]) for name, pair in figures.items()}
        columns["loss"] = divided(own[:, LOSS], own[:, ROWS])
        if sums.point_level >= 0:
            columns |= point_measures(errors, sums.loss)
        if has_central_intervals(sums):
            columns["wis"] = 2 * columns["loss"]
        for low, high in coverage.intervals_of(sums.levels) if sums.loss == "pinball" else ():
            percent = f"{100 * coverage.nominal_share(sums.levels, low, high):g}"
            columns[f"{'below' if low is None else 'coverage'}_{percent}"] = coverage.covered(counts, low, high)
        return pl.DataFrame(columns, nan_to_null=True)


def ranked(experts: Sequence[Score]) -> list[Score]:
    """Best first, each judged against the combination on its own rows. Those with few rows come last."""
    fullest = max((score.rows for score in experts), default=0)
    return sorted(experts, key=lambda score: (2 * score.rows < fullest, -(score.ratio or 0.0), score.loss, score.name))
