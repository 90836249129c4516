"""From one observed loss to an estimate of them all, and the records that a bandit's certificate needs."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.pointers import Routine
from hedgerow.compiled.vector_math import fast_exp, fast_log, greater, lesser
from hedgerow.support.checks import Floats

Book: TypeAlias = Any

ESTIMATORS = ("importance", "resampling", "implicit", "reduced-variance")
IMPORTANCE, RESAMPLING, IMPLICIT, REDUCED_VARIANCE = range(4)

_FLOATS = (
    "floor",
    "cap",  # on the number of resampled draws
    "power",  # γ − 1
    "hazard",
    "baseline",  # the running mean loss
    "realised",  # the total of the losses heard
    "delay",  # the sum, over decisions, of the earlier ones then unheard
    "threshold",  # the clip; NumPy records have a method of that name
    "clip_size",  # c of the rule that tunes the clip and the scale together, or 0
)
_COUNTS = ("issued", "heard", "estimator", "is_softmax", "next_uniform", "generator")
BOOK = np.dtype((np.record, [(name, "f8") for name in _FLOATS] + [(name, "i8") for name in _COUNTS]))

RATES = 4.0 ** -np.arange(8)
"""The λ of the lower confidence bounds."""
# A row of evidence per expert: Π (1 + λ y) for each λ, the logarithms moved out of those, and the learner's loss
# while the expert was away.
LOGS, EXCUSED, EVIDENCE = len(RATES), 2 * len(RATES), 2 * len(RATES) + 1

_next_uniform = Routine(int).call


@inline
def uniform(book: Book) -> float:
    """The next draw of the learner's NumPy generator."""
    return _next_uniform(book.next_uniform, (book.generator,))


@inline
def raised(p: float, power: float) -> float:
    """p^power, for a power in [0, 1]."""
    if power == 0.5:
        return math.sqrt(p)
    if power == 1.0 or power == 0.0:
        return p if power == 1.0 else 1.0
    return fast_exp(power * fast_log(greater(p, 1e-300)))


@inline
def inverse_probability(book: Book, probability: float, scale: float) -> float:
    """The estimator's stand-in for 1 / probability."""
    if book.estimator == IMPLICIT:
        return float(1 / (probability + book.hazard / (2 * scale) * raised(probability, book.power)))
    if book.estimator == RESAMPLING:
        # Redrawing until the arm comes up again takes a geometric number of draws, so draw that number.
        draws = np.floor(math.log1p(-uniform(book)) / math.log1p(-lesser(probability, 1.0))) + 1
        return lesser(draws, book.cap)
    return 1 / probability


@inline
def baseline_limit(book: Book, scale: float, arms: int) -> float:
    """An arm of probability p gets a baseline of at most this times p^(2 − γ).

    A baseline can make an estimate negative. The limit keeps that from more than doubling the round's gap.
    """
    return float(greater(1 - arms * book.floor, 0.0) * scale / (book.hazard * (1 + book.power)))


@inline
def hear(book: Book, loss: float, discount: float) -> None:
    """Count a loss."""
    book.heard += 1
    book.realised += loss
    book.baseline += (loss - book.baseline) * greater(1 / (book.heard + 1), 1 - discount)


@inline
def count_decision(book: Book) -> None:
    """Count a decision, and the delay that it suffers."""
    book.delay += book.issued - book.heard
    book.issued += 1


@inline
def testify(evidence: Floats, estimate: float) -> None:
    """Add a plain importance-weighted loss to one expert's row. Products spare a logarithm per λ per round."""
    estimate = lesser(estimate, 1e100)
    for k in range(LOGS):
        evidence[k] *= 1 + RATES[k] * estimate
    if evidence[0] > 1e200:
        for k in range(LOGS):
            evidence[LOGS + k] += math.log(evidence[k])
            evidence[k] = 1.0
