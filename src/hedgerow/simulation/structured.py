"""Environments with more than a loss for each arm: experts' advice, or a domain to choose a point from."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hedgerow.domains.actions import ActionSet
from hedgerow.domains.convex import Domain, Region, as_region
from hedgerow.domains.solver import minimise
from hedgerow.learners.convex.objectives import LogisticSum
from hedgerow.learners.core.examples import logistic_losses, probabilities
from hedgerow.simulation.environments import Environment, LossTable
from hedgerow.support.checks import LARGEST, Floats, Integers, as_count, as_floats, one_of, require_finite, require_unit

_MOST_FITTED = 10**10


class Advised(LossTable):
    """Rounds × arms of losses, with experts' advice. Regret is against the best expert.

    `advice` is rounds × experts of arms' positions, or rounds × experts × arms of probabilities.

    >>> hints = hr.Advised([[0, 1], [1, 1], [0, 1]], [[0, 1], [1, 0], [0, 1]])
    >>> hr.simulate("exp4", hints).summary["best_loss"].item()
    0.0
    """

    def __init__(self, advice: ArrayLike, losses: ArrayLike, *, bounds: tuple[float, float] = (0, 1)) -> None:
        super().__init__(losses, bounds=bounds)
        self._advice: NDArray[Any]
        if np.ndim(advice) == 3:
            self._advice = require_unit(as_floats(advice, "advice", (self.length, None, self.arms)), "advice")
            faults, wanted = np.abs(self._advice.sum(axis=2) - 1) > 1e-6, "a distribution over the arms"
        else:
            arms = as_floats(advice, "advice", (self.length, None))
            faults, wanted = ~np.isin(arms, np.arange(self.arms)), f"an arm from 0 to {self.arms - 1}"
            self._advice = np.where(faults, 0, arms).astype(np.int64)
        if faults.any():
            raise ValueError(f"advice[{', '.join(map(str, np.argwhere(faults)[0]))}] is not {wanted}")
        self.experts = as_count(self._advice.shape[1], "the number of experts")

    def advice(self, start: int, stop: int) -> NDArray[Any]:
        return self._advice[start - self._first : stop - self._first]

    def rivals(self) -> LossTable:
        losses, advice = self.rows(0, len(self._table)), self._advice
        if advice.ndim == 3:
            return LossTable(np.einsum("tea,ta->te", advice, losses).clip(0, 1))
        return LossTable(np.take_along_axis(losses, advice, axis=1))

    def in_order(self, names: Sequence[object]) -> Advised:
        ordered = super().in_order(names)
        if ordered is not self:
            places = np.array([self.columns.index(name) for name in ordered.columns])
            ordered._advice = self._advice[..., places] if self._advice.ndim == 3 else places.argsort()[self._advice]
        return ordered

    def part(self, start: int, stop: int) -> Advised:
        part = super().part(start, stop)
        part._advice = self.advice(start, stop)
        return part


class ConvexLosses(Environment):
    """Losses of a point w of a domain, or of an action: ⟨x, w⟩ for each row x, or (⟨x, w⟩ − y)² given `targets`.

    With `loss="logistic"`, they are the log losses of labels of 0 or 1. Regret is against the best fixed point or
    action.

    >>> roads = hr.ConvexLosses(hr.Subsets(3, 2), [[1, 2, 9], [2, 1, 9]])
    >>> hr.simulate("combinatorial", roads).summary["best_loss"].item()
    6.0
    """

    def __init__(
        self, domain: Domain | ActionSet, rows: ArrayLike, targets: ArrayLike | None = None, *, loss: str | None = None
    ) -> None:
        self.domain: Region | ActionSet = domain if isinstance(domain, ActionSet) else as_region(domain)
        self.arms = self.domain.items if isinstance(self.domain, ActionSet) else self.domain.dim
        self._rows, self._first = require_finite(as_floats(rows, "rows", (None, self.arms)), "rows"), 0
        self.length = as_count(len(self._rows), "the number of rows")
        if loss is None:
            loss = "linear" if targets is None else "square"
        self.loss, self._targets = one_of(loss, "loss", ("linear", "square", "logistic")), np.zeros(self.length)
        if (targets is None) != (loss == "linear"):
            raise ValueError(f"{loss} losses {'need' if targets is None else 'take no'} targets")
        if targets is not None:
            if isinstance(domain, ActionSet):
                raise ValueError("a set of actions takes linear losses only; leave the targets out")
            self._targets = require_finite(as_floats(targets, "targets", (self.length,)), "targets")
        if loss == "logistic" and not np.isin(self._targets, (0, 1)).all():
            raise ValueError("logistic losses take targets of 0 or 1")

    def losses_and_slopes(self, products: Any, targets: Any) -> tuple[Any, Any]:
        """The losses where ⟨x, w⟩ has these values, and their derivatives in it."""
        if self.loss == "logistic":
            return logistic_losses(products, targets), probabilities(products) - targets
        if self.loss == "square":
            return (products - targets) ** 2, 2 * (products - targets)
        return products, 1.0

    def examples(self, start: int, stop: int) -> tuple[Floats, Floats]:
        """The rows of these rounds, and their targets."""
        kept = slice(start - self._first, stop - self._first)
        return self._rows[kept], self._targets[kept]

    def part(self, start: int, stop: int) -> ConvexLosses:
        part = copy.copy(self)
        (part._rows, part._targets), part._first = self.examples(start, stop), start
        return part

    @functools.cached_property
    def lipschitz(self) -> float:
        """The largest norm of any loss's gradient on the domain."""
        norms = np.linalg.norm(self._rows, axis=1)
        if self.loss != "linear" and isinstance(self.domain, Region):
            _, slopes = self.losses_and_slopes(self.domain.extremes(self._rows), self._targets[:, None])
            norms *= np.abs(slopes).max(axis=1)
        return float(norms.max())

    def contains(self, point: Floats) -> bool:
        """Whether a learner may play this."""
        if isinstance(self.domain, ActionSet):
            is_binary = np.isin(point, (0, 1)).all()
            costs = 1 - 2 * point if self.domain.signed_costs else 1 - point
            return bool(is_binary and np.array_equal(self.domain.cheapest(costs), point))
        return bool(np.linalg.norm(self.domain.project(point) - point) <= 1e-6 * self.domain.radius)

    def best_losses(self, marks: Integers) -> Floats:
        """The least total of any fixed point, after each of these increasing numbers of rounds."""
        if self.loss == "logistic" and isinstance(self.domain, Region):
            return _least_logistic(self.domain, *self.examples(0, marks[-1]), marks)
        is_square, best = self.loss == "square", np.empty(len(marks))
        matrix, vector, constant = np.zeros((self.arms,) * 2 if is_square else 0), np.zeros(self.arms), 0.0
        for at, (start, stop) in enumerate(zip([0, *marks[:-1]], marks, strict=True)):
            rows, targets = self.examples(start, stop)
            if is_square:
                matrix, vector = matrix + rows.T @ rows, vector + targets @ rows
                constant += float(targets @ targets)
                best[at] = constant + _least_quadratic(as_region(self.domain), matrix, vector)  # type: ignore[arg-type]
            else:
                vector = vector + rows.sum(axis=0)
                best[at] = vector @ self.domain.minimise(vector)
        return best


def _least_logistic(region: Region, rows: Floats, labels: Floats, marks: Integers) -> Floats:
    """The least total log loss at each mark. It has no sufficient statistics, so each is a fit of its own."""
    if marks.sum() * region.dim > _MOST_FITTED:
        raise ValueError("the best point would be fitted to too many rows in all; ask for fewer points")
    losses, point, best = LogisticSum(region, LARGEST, None), region.centre(), []
    losses.kept = [rows, labels]
    for mark in marks.tolist():
        point = losses.leader(mark, np.zeros(region.dim), 0.0, 0.0, point)
        best.append(losses.total(mark, point)[0])
    return np.array(best)


def _least_quadratic(region: Region, matrix: Floats, vector: Floats) -> float:
    """The least ⟨w, matrix w⟩ − 2 ⟨vector, w⟩."""

    def objective(point: Floats) -> tuple[float, Floats]:
        bent = matrix @ point
        return float((bent - 2 * vector) @ point), 2 * (bent - vector)

    steepness = 2 * float(np.trace(matrix) * region.radius + np.linalg.norm(vector))
    return objective(minimise(objective, region, region.centre(), steepness, lambda point: 2 * matrix))[0]
