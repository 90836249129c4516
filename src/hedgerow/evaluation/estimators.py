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
from scipy.special import ndtri

from hedgerow.evaluation.intervals import Interval, Range, Spread, Tail, Weights
from hedgerow.support.checks import Floats, Integers
from hedgerow.support.strict_json import plain

_OCTAVES = 32  # weights are tallied by their power of two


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


class _Ratio(NamedTuple):
    """The estimate Σ x / Σ d + `shift`. A field's name spells the product that it sums."""

    x: float
    xx: float
    xd: float
    d: float
    dd: float
    shift: float

    def interval(self, confidence: float, weights: Weights | None, outcomes: Range, limits: Range) -> Interval:
        if not self.d:
            return Interval(math.nan, *limits)
        mean = self.x / self.d
        value = min(max(mean + self.shift, outcomes.low), outcomes.high)
        if weights is None or outcomes.low == outcomes.high:
            return Interval(value, *limits)
        scatter = max(self.xx - 2 * mean * self.xd + mean * mean * self.dd, 0.0)
        return Spread(value, scatter, self.d, self.dd, outcomes, limits).interval(confidence, weights)


class _Sums(NamedTuple):
    """One policy's sums. A field's name spells the product that it sums.

    Here w includes the factor f, r is less the centre, v is Σₐ π(a) q(a), and e is w (r − q(arm)).
    """

    # Over the rows that count:
    f: float
    ff: float
    fv: float
    ffv: float
    ffvv: float
    # Over the rows that the policy could have made:
    hits: float
    wr: float
    e: float
    ef: float
    wf: float
    wwr: float
    wwrr: float
    wrf: float
    ee: float
    efv: float
    # These two are tallied by octave:
    w: float
    ww: float

    def ips(self, centre: float) -> _Ratio:
        """The centre goes back into each row, since the weights need not average 1."""
        squares = self.wwrr + 2 * centre * self.wwr + centre * centre * self.ww
        x, xd = self.wr + centre * self.w, self.wrf + centre * self.wf
        return _Ratio(x=x, xx=squares, xd=xd, d=self.f, dd=self.ff, shift=0.0)

    def self_normalised(self, centre: float) -> _Ratio:
        return _Ratio(x=self.wr, xx=self.wwrr, xd=self.wwr, d=self.w, dd=self.ww, shift=centre)

    def doubly_robust(self, centre: float) -> _Ratio:
        squares = self.ffvv + 2 * self.efv + self.ee
        return _Ratio(x=self.fv + self.e, xx=squares, xd=self.ffv + self.ef, d=self.f, dd=self.ff, shift=centre)

    def unseen(self, confidence: float) -> float:
        """A weight has mean 1, so a shortfall of over three standard errors is made of rows too rare to come up."""
        shortfall, error = self.f - self.w, math.sqrt(max(self.ww - 2 * self.wf + self.ff, 0.0))
        if shortfall <= 3 * error:
            return 0.0
        return min((shortfall + float(ndtri((1 + confidence) / 2)) * error) / self.f, 1.0)


_BASE_SUMS, _PLAIN_SUMS = _Sums._fields.index("hits"), _Sums._fields.index("w")


class Tally:
    """The sums of several policies. Outcomes and models come less a `centre`, so that squares keep their precision."""

    def __init__(self) -> None:
        self._sums = np.zeros((_PLAIN_SUMS, 1))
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
        self._sums[:_BASE_SUMS] += sums

    def add_hits(self, policy: Integers | None, f: Floats, w: Floats, r: Floats, model: Floats, value: Floats) -> None:
        """Add rows with w > 0, each to its policy or to the only one. `model` is q(arm), `value` is Σₐ π(a) q(a)."""
        w = f * w
        wr, e = w * r, w * (r - model)
        ef = e * f
        pairs = ((w, f), (w, wr), (wr, wr), (wr, f), (e, e), (ef, value))
        # One product at a time, so that each reuses the memory of the last.
        terms = itertools.chain((np.ones(len(w)), wr, e, ef), itertools.starmap(np.multiply, pairs))
        for sums, term in zip(self._sums[_BASE_SUMS:], terms, strict=True):
            if policy is None:
                sums += term.sum()
            else:
                np.add.at(sums, policy, term)
        octaves = np.frexp(w)[1].clip(0, _OCTAVES - 1).astype(np.intp)
        places = octaves if policy is None else policy * _OCTAVES + octaves
        for sums, term in zip(self._by_octave, (w, w * w), strict=True):
            np.add.at(sums.reshape(-1), places, term)

    def _weights(self, policy: int, sums: _Sums, confidence: float) -> Weights:
        tails, share = [], 0.0
        for weight, squares in self._by_octave[:, policy, ::-1].T.tolist():
            if weight:
                share += weight / sums.w
                tails.append(Tail(squares / weight, share))
        return Weights(sums.ww / sums.w, tails, sums.unseen(confidence))

    def estimate(
        self, policy: int, *, total: float, centre: float, outcomes: Range, limits: Range, confidence: float,
        fitted: bool,
    ) -> Estimate:  # fmt: skip
        """`total` is Σ f over the log, `outcomes` is their range, and no interval reaches beyond `limits`.

        If the model was `fitted` on this log, the doubly robust estimate starts at `begin_model`.
        """
        of_weights = self._by_octave[:, policy].sum(axis=1).tolist()
        sums = modelled = _Sums._make(self._sums[:, policy].tolist() + of_weights)
        if fitted:
            modelled = _Sums._make((self._sums[:, policy] - self._unmodelled[:, policy]).tolist() + of_weights)
        weights = self._weights(policy, sums, confidence) if sums.w else None
        ips, snips, robust = (
            ratio.interval(confidence, weights, outcomes, limits)
            for ratio in (sums.ips(centre), sums.self_normalised(centre), modelled.doubly_robust(centre))
        )
        # IPS counts what the log failed to explore as 0, and its own spread cannot show that.
        ips = Interval(ips.value, min(ips.low, snips.low), max(ips.high, snips.high))
        mean_weight = sums.w / sums.f if sums.f else math.nan
        if mean_weight < 1:  # the rest of the estimate stands on the model alone
            robust = Interval(
                robust.value,
                min(robust.low, mean_weight * robust.low + (1 - mean_weight) * snips.low),
                max(robust.high, mean_weight * robust.high + (1 - mean_weight) * snips.high),
            )
        return Estimate(
            ips=ips, snips=snips, doubly_robust=robust, matches=int(sums.hits), mean_weight=mean_weight,
            effective_sample_size=sums.w**2 / sums.ww if sums.ww else 0.0, coverage=sums.f / total,
        )  # fmt: skip
