"""From one observed loss to an estimate of them all, and the records that a bandit's certificate needs."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.pointers import Routine, python_callback_address
from hedgerow.compiled.vector_math import fast_exp, fast_log, greater, lesser

Scalars: TypeAlias = Any
"""A `SCALARS` record: a bandit's options and running totals."""

ESTIMATORS = ("importance", "resampling", "implicit", "reduced-variance")
IMPORTANCE, RESAMPLING, IMPLICIT, REDUCED_VARIANCE = range(4)

_FLOATS = (
    "floor",
    "cap",  # on the number of resampled draws
    "power",  # γ − 1
    "hazard",
    "baseline",  # the running mean loss
    "total_loss",  # of those heard
    "excused",  # a part of every `MARTINGALE`'s, kept here so that a mask need touch only the arms allowed
    "delay",  # the sum, over decisions, of the earlier ones then unheard
    "threshold",  # the clip; NumPy records have a method of that name
    "clip_size",  # c of the rule that tunes the clip and the scale together, or 0
)
_COUNTS = ("issued", "heard", "estimator", "is_softmax", "next_uniform", "generator")
SCALARS = np.dtype((np.record, [(name, "f8") for name in _FLOATS] + [(name, "i8") for name in _COUNTS]))

RATES = 4.0 ** -np.arange(8)
"""The λ of the lower confidence bounds."""
MARTINGALE = np.dtype((np.record, [("products", "f8", RATES.shape), ("logs", "f8", RATES.shape), ("excused", "f8")]))
"""For an expert: Π (1 + λ y) for each λ, the logarithms moved out of those, and the learner's loss in its absence."""

_next_uniform = Routine(int).call


def attach_generator(bandit: Scalars, generator: np.random.Generator) -> None:
    """Have `uniform` draw from this generator, which must outlive the record."""
    interface = generator.bit_generator.ctypes
    bandit.next_uniform, bandit.generator = python_callback_address(interface.next_double), interface.state_address


@inline
def uniform(bandit: Scalars) -> float:
    """The next draw of the learner's NumPy generator."""
    return _next_uniform(bandit.next_uniform, (bandit.generator,))


@inline
def raised(p: float, power: float) -> float:
    """p^power, for a power in [0, 1]."""
    if power == 0.5:
        return math.sqrt(p)
    if power == 1.0 or power == 0.0:
        return p if power == 1.0 else 1.0
    return fast_exp(power * fast_log(greater(p, 1e-300)))


@inline
def inverse_probability(bandit: Scalars, probability: float, scale: float) -> float:
    """The estimator's stand-in for 1 / probability."""
    if bandit.estimator == IMPLICIT:
        return float(1 / (probability + bandit.hazard / (2 * scale) * raised(probability, bandit.power)))
    if bandit.estimator == RESAMPLING:
        # Redrawing until the arm comes up again takes a geometric number of draws, so draw that number.
        draws = np.floor(math.log1p(-uniform(bandit)) / math.log1p(-lesser(probability, 1.0))) + 1
        return lesser(draws, bandit.cap)
    return 1 / probability


@inline
def baseline_limit(bandit: Scalars, scale: float, arms: int) -> float:
    """An arm of probability p gets a baseline of at most this times p^(2 − γ).

    A baseline can make an estimate negative. The limit keeps that from more than doubling the round's gap.
    """
    return float(greater(1 - arms * bandit.floor, 0.0) * scale / (bandit.hazard * (1 + bandit.power)))


@inline
def count_loss(bandit: Scalars, loss: float, discount: float) -> None:
    """Count a loss."""
    bandit.heard += 1
    bandit.total_loss += loss
    bandit.baseline += (loss - bandit.baseline) * greater(1 / (bandit.heard + 1), 1 - discount)


@inline
def count_decision(bandit: Scalars) -> None:
    """Count a decision, and the delay that it suffers."""
    bandit.delay += bandit.issued - bandit.heard
    bandit.issued += 1


@inline
def update_lower_bound(martingale: Any, estimate: float) -> None:
    """Add a plain importance-weighted loss to an expert's record. Products spare a logarithm per λ per round."""
    estimate, products = lesser(estimate, 1e100), martingale.products
    for k in range(len(RATES)):
        products[k] *= 1 + RATES[k] * estimate
    if products[0] > 1e200:
        for k in range(len(RATES)):
            martingale.logs[k] += math.log(products[k])
            products[k] = 1.0


def new_martingales(count: int, excused: float = 0.0) -> Any:
    """Records for experts who have had no loss."""
    martingales: Any = np.zeros(count, MARTINGALE)
    martingales["products"], martingales["excused"] = 1, excused
    return martingales
