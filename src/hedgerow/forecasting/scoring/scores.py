"""The scores of a combination and its rivals, as the caller reads them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Score:
    """How one forecaster did, on the rows where it and the combination had a forecast and the outcome is known.

    A measure that does not apply is `None`. With quantiles, the measures of a point forecast are the 0.5 quantile's.
    """

    name: str
    rows: int
    """With quantiles, a row counts once for each level."""
    loss: float
    """Its mean loss."""
    combined_loss: float
    """The combination's mean loss on the same rows."""
    headline: float | None = None
    """The measure that `Scores.measure` names, by which forecasters are compared."""
    rmse: float | None = None
    mae: float | None = None
    wape: float | None = None
    """The sum of the absolute errors over that of the outcomes, if none is negative."""
    bias: float | None = None
    """The mean of the forecast less the outcome."""
    wis: float | None = None
    """The weighted interval score, if the levels pair off into central intervals."""
    ratio: float | None = None
    """The combination's headline over this rival's, on the same rows. Below 1, the combination is better."""
    interval: tuple[float, float] | None = None
    """The 95% interval of `ratio`, if the history is long enough for one."""
    series_won: float | None = None
    """In a panel, the share of this rival's series in which the combination had the lower loss."""
    combined: Score | None = None
    """The combination on this rival's rows, if those are not all the rows."""


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """How often the outcome fell between two of the combination's quantiles, or below one."""

    low: float | None
    """The lower level, or `None` for a level that has no partner."""
    high: float
    nominal: float
    """The share that should be covered."""
    covered: float
    """The share that was, ends included."""
    inside: float
    """The same without the ends. It is less where outcomes tie with forecasts, as counts do."""
    rows: int
    poor: bool
    """Whether the nominal share is so far from both that the interval misleads."""


@dataclass(frozen=True, kw_only=True)
class Scores:
    """The combination beside its rivals, over all series. Each is `None` until there is an outcome to compare on."""

    measure: str = ""
    """The headline, such as "RMSE" or "scaled WIS"."""
    series: int = 0
    """How many have been scored."""
    flat_series: int = 0
    """Those left out of a scaled headline, because their outcomes never changed."""
    from_points: bool = False
    """Whether the quantiles were made from point forecasts. These are then compared with the 0.5 quantile alone."""
    combined: Score | None = None
    median: Score | None = None
    """The median of each row's forecasts."""
    average: Score | None = None
    """Their mean."""
    best_expert: Score | None = None
    """The one with the highest `ratio`. Under gaps, of those with half the rows of the fullest expert or more."""
    benchmarks: tuple[Score, ...] = ()
    best_mixture: Score | None = None
    """The fixed mixture with the least total loss in hindsight. Only under square loss, on a table with no gaps."""
    mixture_weights: dict[str, float] | None = None
    experts: tuple[Score, ...] = ()
    intervals: tuple[Coverage, ...] = ()
    """The narrowest first."""
