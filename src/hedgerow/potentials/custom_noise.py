"""The perturbed leader for a user's noise, by Gauss–Legendre panels between its quantiles and its kinks.

The integrand is that of `quadrature`. A call into SciPy costs far more than a node, so many nodes go in a call;
and nothing is assumed of the law, so each layout is tested against a finer one before it is used.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np
from scipy import special

from hedgerow.potentials.quadrature import NEGLIGIBLE
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats

ACCURACY = 1e-8
_NEWER_NAMES = {"sf": "ccdf", "ppf": "icdf", "isf": "iccdf"}  # as in scipy.stats.Normal
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_TAIL = np.array([1.25, 2.75, 4.5, 6.5, 9, 12, 15, 19, 23, 28, 33, 39])
_ENTRIES_PER_CALL = 2**14
_WHY = "list the points where its density jumps or has a corner in `kinks`; a pole or a very heavy tail is out of reach"


def _subdivided(edges: Floats, parts: int) -> Floats:
    return np.interp(np.arange((len(edges) - 1) * parts + 1) / parts, np.arange(len(edges)), edges)


class Law(Storable):
    """A user's distribution, and what is known of its shape."""

    _saved: ClassVar[Fields] = {
        "distribution": "distribution",
        "median": "median",
        "top": "top",
        "spread": "spread",
        "mean": "mean",
        "kinks": "kinks",
    }

    def __init__(self, distribution: Any, kinks: Floats) -> None:
        self.distribution = distribution
        for method in ("pdf", "cdf", "sf", "ppf", "isf", "mean"):
            if not (hasattr(distribution, method) or hasattr(distribution, _NEWER_NAMES.get(method, method))):
                raise ValueError(
                    f"the noise has no method {method}; give a continuous distribution such as scipy.stats.logistic()"
                )
        try:
            low, lower, self.median, upper, self.top = self.call("ppf", np.array([0, 0.25, 0.5, 0.75, 1])).tolist()
        except TypeError as error:
            raise ValueError(f"give the noise its parameters, as in scipy.stats.gamma(2): {error}") from error
        self.spread, self.mean = upper - lower, float(distribution.mean())
        if not (self.spread > 0 and math.isfinite(self.mean)):
            raise ValueError(f"{self.name} must have valid parameters and a finite mean")
        if not ((kinks > low) & (kinks <= self.top)).all():
            raise ValueError(f"kinks must lie inside the support of {self.name}, ({low:g}, {self.top:g})")
        self.kinks = np.append(kinks, [self.top] if self.top < math.inf else [])

    @property
    def name(self) -> str:
        family = getattr(self.distribution, "dist", None)
        if family is None:
            return type(self.distribution).__name__
        given = [*map(str, self.distribution.args), *(f"{key}={x}" for key, x in self.distribution.kwds.items())]
        return f"{family.name}({', '.join(given)})"

    def call(self, method: str, points: Floats) -> Floats:
        function = getattr(self.distribution, method if hasattr(self.distribution, method) else _NEWER_NAMES[method])
        with np.errstate(all="ignore"):
            return np.asarray(function(points), dtype=np.float64)

    def quantiles(self, logits: Floats) -> Floats:
        """The distinct finite points at which logit F takes these values."""
        left, right = special.expit(logits[logits < 0]), special.expit(-logits[logits >= 0])
        points = np.concatenate([self.call("ppf", left), self.call("isf", right)])
        return np.unique(points[np.isfinite(points)])

    def require_hazard(self, stated: float) -> float:
        """Check f / (1 − F) ≤ `stated` as far into the tail as the law is accurate, and return the bound to use."""
        if self.top < math.inf:
            raise ValueError(f"{self.name} is bounded above, so its hazard rate is unbounded; leave hazard out")
        tails = np.exp(-np.concatenate([np.arange(1.0, 40), np.arange(40, 650, 10)]))
        far = self.call("isf", tails)
        trusted = np.logical_and.accumulate(np.abs(self.call("sf", far) / tails - 1) < 1e-7)
        if trusted.sum() < 15:
            raise ValueError(f"sf and isf of {self.name} disagree in the tail, so its hazard rate cannot be checked")
        edges = np.unique(np.concatenate([self.quantiles(np.arange(-45.0, 1)), far[trusted], self.kinks]))
        points = _subdivided(edges, 100)
        for _ in range(3):  # each pass closes in on the peak
            rates = self.call("pdf", points) / self.call("sf", points)
            peak = int(np.nanargmax(rates))
            if rates[peak] > stated * (1 + 1e-6):
                raise ValueError(
                    f"{self.name} has hazard rate {rates[peak]:.7g} at {points[peak]:.6g}, above hazard={stated:g}"
                )
            points = _subdivided(points[max(peak - 1, 0) : peak + 2], 50)
        return max(stated, float(rates[peak]))

    @np.errstate(all="ignore")
    def panels(self, experts: int) -> Panels:
        """The coarsest layout that agrees with one twice as fine."""
        last = math.ceil(math.log(experts)) + 3
        logits: Floats = np.concatenate([-2 - _TAIL[::-1], np.arange(-2.0, last + 1), last + _TAIL])
        far = self.quantiles(logits[-1:])
        if len(far) and (far[0] - self.median) * math.exp(-logits[-1]) * experts > 1e-12 * self.spread:
            logits = np.append(logits, logits[-1] + np.arange(4, 200, 4))  # a heavy tail carries part of the mean
        count = min(experts, 50)
        probes = [self.spread * size * np.linspace(0, 1, count) for size in (0.013, 0.37, 1.9, 6.1, 23)]
        coarse = Panels(self, self.quantiles(logits), experts)
        for parts in (2, 4, 8):
            fine = Panels(self, self.quantiles(_subdivided(logits, parts)), experts)
            error = max(coarse.error, *(coarse.disagreement(fine, lags) for lags in probes))
            if error < ACCURACY:
                return coarse
            coarse = fine
        raise ValueError(f"{self.name} can be integrated only to {min(error, 1):.0e}, not {ACCURACY:g}: {_WHY}")


class Panels:
    """A layout of nodes for some number of experts."""

    def __init__(self, law: Law, edges: Floats, experts: int) -> None:
        self.law, self.edges = law, edges
        self.plain = nodes, sizes = self._nodes(np.zeros(1))
        masses, centred = sizes * law.call("pdf", nodes), nodes - law.median
        of_largest = masses * experts * law.call("cdf", nodes) ** (experts - 1)
        self.largest, mean = float(of_largest @ centred), float(masses @ centred)
        self.reach = max(self.largest - mean, 0.0) if experts > 1 else 0.0
        errors = [of_largest.sum() - 1, masses.sum() - 1, (mean + law.median - law.mean) / (10 * law.spread)]
        self.error = float(np.nan_to_num(np.abs(errors), nan=1).max())

    def _nodes(self, lags: Floats) -> tuple[Floats, Floats]:
        kinks = np.subtract.outer(self.law.kinks, lags).ravel()
        edges = np.union1d(self.edges, kinks[kinks > self.edges[0]])
        halves = np.diff(edges)[:, None] / 2
        return (edges[:-1, None] + halves * (1 + _POINTS)).ravel(), (halves * _WEIGHTS).ravel()

    def integrate(self, lags: Floats) -> tuple[Floats, float]:
        """The probabilities, and the mean of the largest perturbed score less the noise's median."""
        law, weights, largest = self.law, np.zeros(len(lags)), 0.0
        nodes, sizes = self._nodes(lags) if len(law.kinks) else self.plain
        step = max(1, _ENTRIES_PER_CALL // len(lags))
        for stop in range(len(nodes), 0, -step):
            part = slice(max(stop - step, 0), stop)
            points = lags[:, None] + nodes[part]
            cdf, density = np.maximum(law.call("cdf", points), 1e-300), law.call("pdf", points)
            if not math.isfinite((cdf + density).sum()):  # many laws overflow far beyond their mass
                lost = (points > self.edges[-1]) & ~np.isfinite(cdf + density)
                cdf[lost], density[lost] = 1.0, 0.0
            all_below = cdf.prod(axis=0)
            shares = sizes[part] * all_below / cdf * density
            weights += shares.sum(axis=1)
            largest += float(shares.sum(axis=0) @ (nodes[part] - law.median))
            if all_below[0] < NEGLIGIBLE:
                break
        return weights, largest

    def disagreement(self, other: Panels, lags: Floats) -> float:
        (mine, my_largest), (theirs, their_largest) = self.integrate(lags), other.integrate(lags)
        errors = [*(mine - theirs), mine.sum() - 1, (my_largest - their_largest) / (10 * self.law.spread)]
        return float(np.nan_to_num(np.abs(errors), nan=1).max())

    def solve(self, lags: Floats) -> tuple[Floats, float]:
        weights, largest = self.integrate(lags)
        if not abs(weights.sum() - 1) < 100 * ACCURACY:
            raise ValueError(f"the probabilities of {self.law.name} sum to {weights.sum():.9g} at these losses: {_WHY}")
        return weights, min(max(self.largest - largest, 0.0), self.reach)
