"""What a forecaster would use on a panel instead, and how panels are scored.

A panel has `unique_id`, `ds`, `cutoff`, `y`, perhaps `quantile_level`, and a column for each model. Every peer sees
only the outcomes at or before each cutoff.
"""

from __future__ import annotations

import numpy as np
import polars as pl

ROLES = ("unique_id", "ds", "cutoff", "quantile_level", "y")
GREEDY_STEPS, LEAST_RESIDUALS = 100, 20


def pinball(errors, levels):
    return errors * (levels - (errors < 0))


class Panel:
    def __init__(self, frame):
        self.frame = frame = frame.drop_nulls("y")
        self.forecasts = frame.drop(ROLES, strict=False).cast(pl.Float64).to_numpy()
        self.outcomes = frame["y"].cast(pl.Float64).to_numpy()
        self.levels = frame["quantile_level"].to_numpy() if "quantile_level" in frame.columns else None
        self.series = frame["unique_id"].rank("dense").to_numpy() - 1
        self.times, self.cutoffs = frame["ds"].to_numpy(), frame["cutoff"].to_numpy()
        self.median = np.nanmedian(self.forecasts, axis=1)
        self.deviations = frame.select(pl.col("y").std().over("unique_id").fill_null(0)).to_series().to_numpy()

    def loss(self, forecasts, rows=slice(None)):
        errors = self.outcomes[rows] - forecasts
        return errors * errors if self.levels is None else pinball(errors, self.levels[rows])

    def series_means(self, values, rows=slice(None)):
        series, count = self.series[rows], self.series.max() + 1
        return np.bincount(series, values, count) / np.maximum(np.bincount(series, minlength=count), 1)

    def scaled_error(self, forecasts):
        """Each series' RMSE or mean pinball loss, in its outcomes' standard deviations, averaged over the series."""
        means, deviations = self.series_means(self.loss(forecasts)), self.series_means(self.deviations)
        errors = np.sqrt(means) if self.levels is None else means
        return np.mean(errors[deviations > 0] / deviations[deviations > 0])

    def share_of_median(self, forecasts):
        return self.scaled_error(forecasts) / self.scaled_error(self.median)

    def units(self, past):
        """For each row, its series' mean loss under the median in these past rows; 0 if it has none."""
        return self.series_means(self.loss(self.median[past], past), past)[self.series]


def greedy_ensemble(panel):
    """Forward selection with replacement (Caruana et al. 2004), which AutoGluon uses, fitted anew at every cutoff."""
    filled = np.ascontiguousarray(np.where(np.isnan(panel.forecasts), panel.median[:, None], panel.forecasts).T)
    issued = panel.median.copy()
    for cutoff in np.unique(panel.cutoffs):
        past, due = np.flatnonzero(panel.times <= cutoff), panel.cutoffs == cutoff
        if not len(past):
            continue
        units = panel.units(past)[past]
        importance, candidates = np.divide(1, units, out=np.zeros_like(units), where=units > 0), filled[:, past]
        counts, summed, best_loss, best_weights = np.zeros(len(filled)), np.zeros(len(past)), np.inf, None
        for size in range(1, GREEDY_STEPS + 1):
            losses = panel.loss((summed + candidates) / size, past) @ importance
            pick = losses.argmin()
            counts[pick] += 1
            summed += candidates[pick]
            if losses[pick] < best_loss:
                best_loss, best_weights = losses[pick], counts / size
        issued[due] = best_weights @ filled[:, due]
    return issued


def median_plus_residuals(panel, levels):
    """The median, plus quantiles of all series' past errors at the same horizon, each in its series' RMSE."""
    horizons = panel.frame.select(pl.col("ds").rank("dense").over("unique_id", "cutoff")).to_series().to_numpy()
    issued = np.repeat(panel.median[:, None], len(levels), axis=1)
    for cutoff in np.unique(panel.cutoffs):
        is_past = panel.times <= cutoff
        scales = np.sqrt(panel.units(np.flatnonzero(is_past)))
        for horizon in np.unique(horizons):
            past, due = (
                is_past & (horizons == horizon) & (scales > 0),
                (panel.cutoffs == cutoff) & (horizons == horizon),
            )
            if past.sum() >= LEAST_RESIDUALS:
                residuals = (panel.outcomes - panel.median)[past] / scales[past]
                issued[due] += np.outer(scales[due], np.quantile(residuals, levels))
    return issued
