"""IPS, self-normalised IPS and doubly robust estimates, from running sums.

A row has an outcome r, a weight w = π(arm) / probability, and stands for f decisions. Each estimate is a ratio
Σ x / Σ d, whose variance is about Σ (x − estimate · d)² / (Σ d)²:

    IPS              x = f w r                                  d = f
    self-normalised  x = f w r                                  d = f w
    doubly robust    x = f (Σₐ π(a) q(a) + w (r − q(arm)))      d = f

q is a model of the outcome. Rows on which the policy has no available arm do not count.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from hedgerow.support.checks import Floats, Integers
from hedgerow.support.text import number

# Sums over the rows that count, where v is the model's value of the policy; then over the rows that it could have made.
_BASE = ("f", "ff", "fv", "ffv", "ffvv")
_HITS = ("hits", "w", "ww", "wf", "wr", "wwr", "wwrr", "wrf", "e", "ee", "ef", "efv")
_SUMS = (*_BASE, *_HITS)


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
        fields = {name: value._asdict() if isinstance(value, Interval) else value for name, value in vars(self).items()}
        return dict(json.loads(json.dumps(fields), parse_constant=lambda _: None))


class Tally:
    """The sums of several policies. Outcomes and models come less a `centre`, so that squares keep their precision."""

    def __init__(self) -> None:
        self._sums, self._heaviest = np.zeros((len(_SUMS), 1)), np.zeros(1)
        self._unmodelled = self._sums.copy()

    def grow(self, policies: int) -> None:
        """Newcomers take the history of policy 0, which matches no row."""
        more = policies - len(self._heaviest)
        if more:
            columns = np.pad(np.arange(len(self._heaviest)), (0, more))
            self._sums, self._unmodelled = self._sums[:, columns], self._unmodelled[:, columns]
            self._heaviest = self._heaviest[columns]

    def begin_model(self) -> None:
        """Mark the rows so far as those that a fitted model could not predict."""
        self._unmodelled = self._sums.copy()

    def add_base(self, sums: Any) -> None:
        """Add the sums of f, f², f v, f² v and f² v², with a column per policy."""
        self._sums[: len(_BASE)] += sums

    def add_hits(self, policy: Integers, f: Floats, w: Floats, r: Floats, model: Floats, value: Floats) -> None:
        """Add rows, each to one policy. `model` is q(arm) and `value` is Σₐ π(a) q(a)."""
        w = f * w
        wr, e = w * r, w * (r - model)
        terms = (w > 0, w, w * w, w * f, wr, w * wr, wr * wr, wr * f, e, e * e, e * f, e * f * value)
        for sums, term in zip(self._sums[len(_BASE) :], terms, strict=True):
            sums += np.bincount(policy, term, len(sums))
        np.maximum.at(self._heaviest, policy, w)

    def estimate(
        self, policy: int, *, total: float, centre: float, outcomes: tuple[float, float], limits: tuple[float, float],
        confidence: float, fitted: bool,
    ) -> Estimate:  # fmt: skip
        """`total` is Σ f over the log, `outcomes` is their range, and no interval reaches beyond `limits`.

        If the model was `fitted` on this log, the doubly robust estimate starts at `begin_model`.
        """
        s = dict(zip(_SUMS, self._sums[:, policy].tolist(), strict=True))
        z, heaviest = float(ndtri((1 + confidence) / 2)), float(self._heaviest[policy])

        def ratio(x: float, xx: float, xd: float, d: float, dd: float, shift: float, pivot: float | None) -> Interval:
            """Each end allows for one more row, of the greatest weight seen and the most extreme outcome.

            Without it the interval is far too short just when the rare, heavy rows happen to be absent.
            """
            if not d:
                return Interval(math.nan, *limits)
            mean = x / d
            value, scatter = mean + shift, max(xx - 2 * mean * xd + mean * mean * dd, 0.0)
            if not heaviest or outcomes[0] == outcomes[1]:
                return Interval(value, min(limits[0], value), max(limits[1], value))
            pivot = value if pivot is None else pivot
            down, up = heaviest * max(pivot - outcomes[0], 0), heaviest * max(outcomes[1] - pivot, 0)
            low = value - (down / 2 + z * math.sqrt(scatter + down * down)) / d
            high = value + (up / 2 + z * math.sqrt(scatter + up * up)) / d
            return Interval(value, min(max(low, limits[0]), value), max(min(high, limits[1]), value))

        snips = ratio(s["wr"], s["wwrr"], s["wwr"], s["w"], s["ww"], centre, None)
        raw_squares = s["wwrr"] + 2 * centre * s["wwr"] + centre * centre * s["ww"]
        ips = ratio(s["wr"] + centre * s["w"], raw_squares, s["wrf"] + centre * s["wf"], s["f"], s["ff"], 0.0, 0.0)
        # IPS counts what the log failed to explore as 0, and its own spread cannot show that.
        ips = Interval(ips.value, min(ips.low, snips.low), max(ips.high, snips.high))
        m = dict(zip(_SUMS, (self._sums[:, policy] - fitted * self._unmodelled[:, policy]).tolist(), strict=True))
        squares = m["ffvv"] + 2 * m["efv"] + m["ee"]
        robust = ratio(m["fv"] + m["e"], squares, m["ffv"] + m["ef"], m["f"], m["ff"], centre, None)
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
