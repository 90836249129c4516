"""The paper's two divergences, exact between finite distributions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hedgerow.support.checks import Floats, as_floats, as_number

SUM_TOLERANCE = 1e-5
"""Wide enough for single precision."""
_MOST_SIEVES = 6


def max_divergence(p: ArrayLike, q: ArrayLike, delta: float = 0.0, *, log: bool = False) -> float:
    """D∞^δ(p, q): the largest ln((p(B) − δ) / q(B)) over events B with p(B) > δ.

    It is infinite if p puts more than δ where q is 0, and can be as low as ln(1 − δ). With `log`, p and q are
    log-probabilities, so that underflow cannot pass for a zero. Two dicts or pandas Series are matched by label.

    >>> round(hr.max_divergence([0.4, 0.4, 0.2], [0.1, 0.1, 0.8], delta=0.3), 4)
    0.9163
    """
    delta = as_delta(delta)
    return max(of_logs(*_as_logs(p, q, log, delta), 1.0, delta), math.log1p(-delta)) + 0.0


def tsallis_max_divergence(p: ArrayLike, q: ArrayLike, gamma: float, *, log: bool = False) -> float:
    """D∞,γ(p, q): the largest log_γ p(B) − log_γ q(B) over events B, for γ ≥ 1. It never falls as γ grows.

    >>> round(hr.tsallis_max_divergence([0.6, 0.02, 0.38], [0.2, 0.01, 0.79], gamma=2), 4)
    50.0
    """
    gamma = as_gamma(gamma)
    return max(of_logs(*_as_logs(p, q, log), gamma, 0.0), 0.0)


def tsallis_log(x: ArrayLike, gamma: float) -> Any:
    """log_γ x = (x^(1 − γ) − 1) / (1 − γ) for x ≥ 0, which is ln x at γ = 1.

    >>> float(hr.tsallis_log(0.25, gamma=2))
    -3.0
    """
    gamma, values = as_number(gamma, "gamma", least=0), as_floats(x, "x", (None,) * np.ndim(x))
    if not (values >= 0).all():
        raise ValueError(f"x must not be negative, but holds {values[~(values >= 0)][0]}")
    return special.boxcox(values, 1 - gamma)


def as_delta(delta: float) -> float:
    return as_number(delta, "delta", least=0, below=1)


def as_gamma(gamma: float) -> float:
    return as_number(gamma, "gamma", least=1)


def as_distribution(values: ArrayLike, name: str, size: int | None = None) -> Floats:
    """Probabilities, with the rounding in their sum divided out."""
    array = as_floats(values, name, (size,))
    if array.size and not 0 <= array.min() <= array.max() <= 1 + SUM_TOLERANCE:
        position = int(np.argmin((array >= 0) & (array <= 1 + SUM_TOLERANCE)))
        raise ValueError(f"{name}[{position}] is {array[position]}, which is no probability")
    total = float(array.sum())
    if abs(total - 1) > SUM_TOLERANCE:
        raise ValueError(f"{name} must sum to 1, not {total:.9g}")
    return array if abs(total - 1) < 1e-14 else array / total


@np.errstate(all="ignore")
def _as_logs(p: ArrayLike, q: ArrayLike, log: bool, delta: float = 0.0) -> tuple[Floats, Floats]:
    if hasattr(p, "items") and hasattr(q, "items"):
        p, q = _matched(p, q, -math.inf if log else 0.0)
    checked = _as_log_distribution if log else as_distribution
    first, second = checked(p, "p"), checked(q, "q")
    if len(first) != len(second):
        raise ValueError(f"p has {len(first)} outcomes but q has {len(second)}")
    if log:
        return first, second
    if delta:
        first, second = _contenders(first, second, delta)
    return np.log(first), np.log(second)


def _matched(p: Any, q: Any, absent: float) -> tuple[Any, Any]:
    """Labelled masses in one order. An outcome that a side does not list has no mass there."""
    first, second = dict(p.items()), dict(q.items())
    if len(first) < len(p) or len(second) < len(q):
        raise ValueError("an outcome is listed twice, so p and q cannot be matched by label")
    outcomes = first | second
    return [first.get(key, absent) for key in outcomes], [second.get(key, absent) for key in outcomes]


def _as_log_distribution(values: ArrayLike, name: str) -> Floats:
    logs = as_floats(values, name, (None,))
    as_distribution(np.exp(logs), f"exp({name})")
    return np.asarray(logs - special.logsumexp(logs))


def _contenders(p: Floats, q: Floats, delta: float) -> tuple[Floats, Floats]:
    """Fewer outcomes to sort. Any event's ratio is at most the best one's, which holds no outcome of a lower ratio."""
    for _ in range(_MOST_SIEVES):
        ratio = (p.sum() * (1 - 1e-9) - delta) / q.sum()
        if len(p) < 1000 or not 0 < ratio < math.inf:
            break
        kept = np.flatnonzero(p > ratio * q)
        p, q = p[kept], q[kept]
    return p, q


@np.errstate(all="ignore")
def of_logs(log_p: Floats, log_q: Floats, gamma: float, delta: float) -> float:
    """Either divergence, from the logarithms of masses that need not sum to 1. It is −∞ if no event qualifies."""
    ratios = log_p - log_q  # NaN where both are 0, which every test below leaves out
    if delta > 0:
        # The best event holds the outcomes whose ratio exceeds the answer, which is at least 1 − δ.
        useful = np.flatnonzero(ratios >= math.log1p(-delta) - 1e-9)
        order = useful[np.argsort(-ratios[useful])]
        surplus = np.exp(log_p[order]).cumsum() - delta * (1 + 1e-15)  # a mass of δ must not round to more
        ratios = np.log(np.where(surplus > 0, surplus, math.nan)) - np.logaddexp.accumulate(log_q[order])
    elif gamma > 1:
        # The best event is one outcome, as it is at γ = 1.
        falls, power = ratios > 0, gamma - 1
        ratios = np.exp(np.log(-np.expm1(-power * ratios[falls]) / power) - power * log_q[falls])
    return float(np.fmax.reduce(ratios, initial=-math.inf))
