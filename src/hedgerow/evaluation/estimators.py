"""IPS, self-normalised IPS and doubly robust estimates, from running sums.

A row has an outcome r, a weight w = π(arm) / probability, and stands for f decisions. Each estimate is a ratio
Σ x / Σ d, whose variance is about Σ (x − estimate · d)² / (Σ d)²:

    IPS              x = f w r                                  d = f
    self-normalised  x = f w r                                  d = f w
    doubly robust    x = f (Σₐ π(a) q(a) + w (r − q(arm)))      d = f

q is a model of the outcome. Rows on which the policy has no available arm do not count. An estimate
that falls outside the outcomes' range is moved to its edge, which can only bring it nearer to the truth.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri

from hedgerow.support.checks import Floats, Integers
from hedgerow.support.strict_json import plain
from hedgerow.support.text import number

# Sums over the rows that count, where v is the model's value of the policy; then over the rows that it could have made.
_BASE = ("f", "ff", "fv", "ffv", "ffvv")
_HITS = ("hits", "wr", "e", "ef", "wf", "wwr", "wwrr", "wrf", "ee", "efv")
_SUMS = (*_BASE, *_HITS)
_IMAGINED = 0.75
"""How much of a row each end imagines. With equal weights, 1 is about Clopper and Pearson's, and 1/2 Jeffreys'."""
_OCTAVES = 32  # weights are tallied by their power of two


class Interval(NamedTuple):
    """An estimate and the ends of its confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        # Enough figures to tell the ends apart, when they are large and close.
        width = 10 * (self.high - self.low)
        digits = 3 + int(math.log10(abs(self.value) / width)) if abs(self.value) > width > 0 else 3
        return "{} ({} to {})".format(*(number(end, min(digits, 15)) for end in self))


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What one policy would have averaged per decision, by three estimators."""

    ips: Interval
    snips: Interval
    doubly_robust: Interval
    effective_sample_size: float
    """(Σ w)² / Σ w²: about how many decisions made by the policy itself would tell as much."""
    matches: int
    """The logged decisions that the policy could have made."""
    mean_weight: float
    """Near 1, unless the log seldom or never explored what the policy does, or its probabilities are wrong."""
    coverage: float
    """The share of decisions at which one of the policy's arms was available. The estimates are over those."""

    def as_dict(self) -> dict[str, Any]:
        """Ready for JSON: what is not known is `None`."""
        return dict(plain(self))


class _Weights(NamedTuple):
    """How a policy's weight is spread over the rows."""

    typical: float
    """Σ w² / Σ w."""
    tails: list[tuple[float, float]]
    """From the heaviest rows down: their weight, and the share of all the weight that rows at least so heavy have."""
    unseen: float
    """The most that the share of the policy's decisions for which no row stands may be, if the log shows any."""


class _Spread(NamedTuple):
    """An estimate Σ x / Σ d, and what its interval depends on."""

    value: float
    scatter: float
    """Σ (x − value · d)²."""
    weight: float
    """Σ d."""
    squared_weight: float
    outcomes: tuple[float, float]
    limits: tuple[float, float]

    def end(self, level: float, weights: _Weights) -> float:
        """One end of the interval.

        The scatter is too small just when the few heavy rows happen to have no extreme outcome. So one is imagined,
        at whichever weight moves the end most, but no further than if all rows that heavy had that outcome.
        """
        is_upper = level > 0.5
        plain, leeway = self._quantile(level, weights.typical), abs(self.outcomes[is_upper] - self.value)
        move = 0.0
        for heavy, share in weights.tails:
            if heavy <= weights.typical:
                break
            move = max(move, min(abs(self._quantile(level, heavy) - plain), share * leeway))
        move += weights.unseen * leeway
        return min(plain + move, self.limits[1]) if is_upper else max(plain - move, self.limits[0])

    def _quantile(self, level: float, heavy: float) -> float:
        """Of the beta law with the estimate's mean and variance, after one more extreme row of this weight.

        That law has the skew of a mean of rare clicks, and tends to the normal.
        """
        is_upper, span = level > 0.5, self.outcomes[1] - self.outcomes[0]
        extreme, weight = self.outcomes[is_upper] - self.value, self.weight + _IMAGINED * heavy
        move = _IMAGINED * heavy * extreme / weight
        scatter = self.scatter + self.squared_weight * move**2 + _IMAGINED * (heavy * (extreme - move)) ** 2
        # Outcomes with no known limit may lie well beyond the few that were seen.
        low, high = max(self.limits[0], self.outcomes[0] - 3 * span), min(self.limits[1], self.outcomes[1] + 3 * span)
        mean = (self.value - low + move) / (high - low)
        variance = scatter / (high - low) ** 2 / weight / (weight + heavy)
        size = mean * (1 - mean) / variance - 1 if variance else math.inf
        if size <= 0:
            return self.limits[is_upper]
        is_normal = not size * min(mean, 1 - mean) < 1e8
        share = mean + ndtri(level) * variance**0.5 if is_normal else betaincinv(mean * size, (1 - mean) * size, level)
        end = low + (high - low) * float(share)
        return max(end, self.value) if is_upper else min(end, self.value)


class Tally:
    """The sums of several policies. Outcomes and models come less a `centre`, so that squares keep their precision."""

    def __init__(self) -> None:
        self._sums = np.zeros((len(_SUMS), 1))
        self._unmodelled = self._sums.copy()
        self._by_octave = np.zeros((2, 1, _OCTAVES))  # Σ w and Σ w², for each policy

    def grow(self, policies: int) -> None:
        """Newcomers take the history of policy 0, which matches no row."""
        more = policies - self._sums.shape[1]
        if more:
            columns = np.pad(np.arange(self._sums.shape[1]), (0, more))
            self._sums, self._unmodelled = self._sums.take(columns, axis=1), self._unmodelled.take(columns, axis=1)
            self._by_octave = np.pad(self._by_octave, ((0, 0), (0, more), (0, 0)))

    def begin_model(self) -> None:
        """Mark the rows so far as those that a fitted model could not predict."""
        self._unmodelled = self._sums.copy()

    def add_base(self, sums: Any) -> None:
        """Add the sums of f, f², f v, f² v and f² v², with a column per policy."""
        self._sums[: len(_BASE)] += sums

    def add_hits(self, policy: Integers | None, f: Floats, w: Floats, r: Floats, model: Floats, value: Floats) -> None:
        """Add rows with w > 0, each to its policy or to the only one. `model` is q(arm), `value` is Σₐ π(a) q(a)."""
        w = f * w
        wr, e = w * r, w * (r - model)
        ef = e * f
        pairs = ((w, f), (w, wr), (wr, wr), (wr, f), (e, e), (ef, value))
        # One product at a time, so that each reuses the memory of the last.
        terms = itertools.chain((np.ones(len(w)), wr, e, ef), itertools.starmap(np.multiply, pairs))
        for sums, term in zip(self._sums[len(_BASE) :], terms, strict=True):
            if policy is None:
                sums += term.sum()
            else:
                np.add.at(sums, policy, term)
        octaves = np.frexp(w)[1].clip(0, _OCTAVES - 1).astype(np.intp)
        places = octaves if policy is None else policy * _OCTAVES + octaves
        for sums, term in zip(self._by_octave, (w, w * w), strict=True):
            np.add.at(sums.reshape(-1), places, term)

    def _weights(self, policy: int, s: dict[str, float], confidence: float) -> _Weights:
        tails, share = [], 0.0
        for weight, squares in self._by_octave[:, policy, ::-1].T.tolist():
            if weight:
                share += weight / s["w"]
                tails.append((squares / weight, share))
        # A weight has mean 1, so a shortfall of over three standard errors is made of rows too rare to have come up.
        shortfall, error = s["f"] - s["w"], math.sqrt(max(s["ww"] - 2 * s["wf"] + s["ff"], 0.0))
        unseen = shortfall + float(ndtri((1 + confidence) / 2)) * error if shortfall > 3 * error else 0.0
        return _Weights(s["ww"] / s["w"], tails, min(unseen / s["f"], 1.0))

    def estimate(
        self, policy: int, *, total: float, centre: float, outcomes: tuple[float, float], limits: tuple[float, float],
        confidence: float, fitted: bool,
    ) -> Estimate:  # fmt: skip
        """`total` is Σ f over the log, `outcomes` is their range, and no interval reaches beyond `limits`.

        If the model was `fitted` on this log, the doubly robust estimate starts at `begin_model`.
        """
        s = dict(zip(_SUMS, self._sums[:, policy].tolist(), strict=True))
        s["w"], s["ww"] = self._by_octave[:, policy].sum(axis=1).tolist()
        weights = self._weights(policy, s, confidence) if s["w"] else None

        def ratio(x: float, xx: float, xd: float, d: float, dd: float, shift: float) -> Interval:
            if not d:
                return Interval(math.nan, *limits)
            mean = x / d
            value = min(max(mean + shift, outcomes[0]), outcomes[1])
            if weights is None or outcomes[0] == outcomes[1]:
                return Interval(value, *limits)
            scatter = max(xx - 2 * mean * xd + mean * mean * dd, 0.0)
            spread = _Spread(value, scatter, d, dd, outcomes, limits)
            return Interval(value, spread.end((1 - confidence) / 2, weights), spread.end((1 + confidence) / 2, weights))

        snips = ratio(s["wr"], s["wwrr"], s["wwr"], s["w"], s["ww"], centre)
        raw_squares = s["wwrr"] + 2 * centre * s["wwr"] + centre * centre * s["ww"]
        ips = ratio(s["wr"] + centre * s["w"], raw_squares, s["wrf"] + centre * s["wf"], s["f"], s["ff"], 0.0)
        # IPS counts what the log failed to explore as 0, and its own spread cannot show that.
        ips = Interval(ips.value, min(ips.low, snips.low), max(ips.high, snips.high))
        m = dict(zip(_SUMS, (self._sums[:, policy] - fitted * self._unmodelled[:, policy]).tolist(), strict=True))
        squares = m["ffvv"] + 2 * m["efv"] + m["ee"]
        robust = ratio(m["fv"] + m["e"], squares, m["ffv"] + m["ef"], m["f"], m["ff"], centre)
        mean_weight = s["w"] / s["f"] if s["f"] else math.nan
        if mean_weight < 1:  # this share of the estimate rests on the model alone
            robust = Interval(
                robust.value,
                min(robust.low, mean_weight * robust.low + (1 - mean_weight) * snips.low),
                max(robust.high, mean_weight * robust.high + (1 - mean_weight) * snips.high),
            )
        return Estimate(
            ips=ips, snips=snips, doubly_robust=robust, matches=int(s["hits"]), mean_weight=mean_weight,
            effective_sample_size=s["w"] ** 2 / s["ww"] if s["ww"] else 0.0, coverage=s["f"] / total,
        )  # fmt: skip
