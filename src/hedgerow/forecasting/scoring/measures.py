"""From sums to the field's measures."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hedgerow.forecasting.scoring.sums import Sums
from hedgerow.forecasting.scoring.sums_kernels import (
    ABSOLUTE_ERROR,
    COMBINED_LOSS,
    COUNT,
    DISTANCE,
    ERROR,
    LOSS,
    OUTCOME,
    OUTCOME_SIZE,
    POINTS,
    ROWS,
    SQUARED_DEVIATIONS,
    SQUARED_ERROR,
)
from hedgerow.support.checks import Floats

_FREE_OF_UNITS = ("percentage", "log")


def divided(top: Floats, bottom: Floats) -> Floats:
    """NaN where there is nothing to divide by."""
    quotient: Floats = top / np.where(bottom > 0, bottom, np.nan)
    return quotient


def ratio_of(combined: Floats, rival: Floats) -> Floats:
    """Two perfect forecasters tie."""
    return np.where(rival == 0, np.where(combined == 0, 1.0, math.inf), divided(combined, rival))


def point_measures(errors: Floats, loss: str) -> dict[str, Floats]:
    """RMSE, MAE, WAPE and bias, from sums that are ... × `ERROR_SUMS`. Each is NaN where it does not apply."""
    points, sizes = errors[..., POINTS], errors[..., OUTCOME_SIZE]
    are_amounts = (errors[..., OUTCOME] >= sizes * (1 - 1e-12)) & (loss != "log")
    return {
        "rmse": np.sqrt(divided(errors[..., SQUARED_ERROR], points)),
        "mae": divided(errors[..., ABSOLUTE_ERROR], points),
        "wape": divided(errors[..., ABSOLUTE_ERROR], sizes * are_amounts),
        "bias": divided(errors[..., ERROR], points),
    }


def _over_series(by_block: Floats, weights: Floats) -> Floats:
    """The weighted sum over the series. NumPy is slow along a short last axis, so the last two are taken as one."""
    series, blocks = by_block.shape[:2]
    sums: Floats = np.einsum("sbx,sx->bx", by_block.reshape(series, blocks, -1), weights.reshape(series, -1))
    return sums.reshape(by_block.shape[1:])


def has_central_intervals(sums: Sums) -> bool:
    """Whether twice the mean pinball loss is the weighted interval score."""
    return sums.loss == "pinball" and len(sums.levels) > 1 and np.allclose(sums.levels + sums.levels[::-1], 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Headline:
    """The measure by which forecasters are compared: factor · (mean loss)^power.

    In a panel it is taken for each series, divided by the standard deviation of that series' outcomes, and averaged.
    """

    name: str
    factor: float = 1.0
    power: float = 1.0
    scales: Floats | None = None
    """For each series, with NaN for one that is left out; or `None`, where all rows are taken together."""

    @classmethod
    def of(cls, sums: Sums) -> Headline:
        name, factor, power = f"mean {sums.loss} loss", 1.0, 1.0
        if sums.loss == "square":
            name, power = "RMSE", 0.5
        elif sums.loss == "absolute":
            name = "MAE"
        elif sums.points and sums.point_level >= 0:
            name, factor = "MAE", 2.0
        elif has_central_intervals(sums):
            name, factor = "WIS", 2.0
        spreads = sums.arrays["spreads"]
        scales = np.sqrt(divided(spreads[:, SQUARED_DEVIATIONS], spreads[:, COUNT]))
        if len(scales) < 2 or sums.loss in _FREE_OF_UNITS or not (scales > 0).any():
            return cls(name=name, factor=factor, power=power)
        name = f"scaled {name.removeprefix('mean ')}"
        return cls(name=name, factor=factor, power=power, scales=np.where(scales > 0, scales, np.nan))

    def unscaled(self, totals: Floats) -> Floats:
        """From totals that are ... × (loss, combined loss, rows): ... × (own, combined)."""
        means = (divided(totals[..., side], totals[..., ROWS]) for side in (LOSS, COMBINED_LOSS))
        return np.stack([self.factor * mean**self.power for mean in means], axis=-1)

    def each(self, totals: Floats) -> Floats:
        """As `unscaled`, for totals that have the series first, each in its own scale."""
        figures = self.unscaled(totals)
        return figures if self.scales is None else figures / self.scales.reshape(-1, *[1] * (figures.ndim - 1))

    def overall(self, totals: Floats) -> Floats:
        """As `each`, over all the series."""
        if self.scales is None:
            return self.unscaled(totals.sum(axis=0))
        figures = self.each(totals)
        return divided(np.nansum(figures, axis=0), np.sum(~np.isnan(figures), axis=0))

    def parts(self, totals: Floats, by_block: Floats) -> Floats:
        """2 × block × forecaster: each block's part in the error of log(combined ÷ own), by two accounts.

        The first takes every change in the ratio from block to block for chance. But a learner starts level with the
        median and then draws away, which is no chance. So the second takes as given how far apart the two forecasters
        were in each block, and asks only what share of that distance went the combination's way.
        """
        losses = totals.take([LOSS, COMBINED_LOSS], axis=-1)
        # To first order, a series' headline moves with a block's losses by `power` times their share in its own.
        figures = losses if self.scales is None else np.nan_to_num(self.each(totals))
        weights = np.nan_to_num(divided(divided(figures, figures.sum(axis=0)), losses))
        shares = _over_series(by_block, np.pad(weights, ((0, 0), (0, 0), (0, 1))))

        figures, losses = ((pair[..., LOSS] + pair[..., COMBINED_LOSS]) / 2 for pair in (figures, losses))
        weights = np.nan_to_num(divided(divided(figures, figures.sum(axis=0)), losses))
        sums = _over_series(by_block, weights.repeat(by_block.shape[-1], axis=-1))
        excess, distance = sums[..., COMBINED_LOSS] - sums[..., LOSS], sums[..., DISTANCE]
        expected = distance * np.nan_to_num(divided(excess.sum(axis=0), distance.sum(axis=0)))
        parts: Floats = self.power * np.array([shares[..., COMBINED_LOSS] - shares[..., LOSS], excess - expected])
        return parts
