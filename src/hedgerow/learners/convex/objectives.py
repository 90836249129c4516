"""The sum of the losses so far, in the form that suits each kind of loss."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.direct import Direct
from hedgerow.domains import geometry
from hedgerow.domains.convex import CompiledRegion, Region
from hedgerow.domains.solver import ConvergenceError, minimise
from hedgerow.learners.convex import perturbation_kernels as kernels
from hedgerow.learners.core.examples import as_target, as_targets, logistic_losses, probabilities
from hedgerow.learners.core.guarantees import LENIENCY
from hedgerow.learners.core.rows import many_rows, one_row
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Coded, Fields
from hedgerow.support.checks import LARGEST, Floats, as_count, as_floats, as_number, require_finite

OwnLoss: TypeAlias = Callable[..., tuple[float, ArrayLike]]
Tables: TypeAlias = Sequence[Floats]
"""An array for each argument of `update`, with a row for each round."""

MOST_CURVED_DIMENSIONS = 2_000
"""Square and logistic losses factor a dim × dim matrix in every round."""

_norm, _measure = Direct(geometry.norm), Direct(kernels.measure)
_vet, _add, _respond = Direct(kernels.vet), Direct(kernels.add), Direct(kernels.respond)


class LossSum(Storable, abc.ABC):
    """The count of examples is passed in, so that a run is undone by restoring the learner's arrays and `sums`."""

    kind: int
    sums: tuple[Floats, ...] = ()

    _saved: ClassVar[Fields] = {
        "region": "region",
        "lipschitz": "lipschitz",
        "curvature": "curvature",
        "limits": "limits",
    }

    def __init__(self, region: Region, lipschitz: float, curvature: float | None) -> None:
        self.region, self.lipschitz, self.curvature = region, lipschitz, curvature
        self.limits = lipschitz * LENIENCY, math.inf if curvature is None else curvature * LENIENCY

    def read(self, arguments: Sequence[Any]) -> tuple[Floats, float]:
        """One example's row and target."""
        name = self._name_of_first(arguments)
        row = one_row(arguments[0], name, self.region.dim)
        return row, 0.0 if self.kind == kernels.LINEAR else as_target(arguments[1], self.kind == kernels.LOGISTIC)

    def vet_one(self, count: int, arguments: Sequence[Any]) -> tuple[Sequence[Any], Iterable[float]]:
        """Check one example. Return it and its shape: its loss's least value and largest slope on the domain."""
        row, target = self.read(arguments)
        return (row, target), self._shape_within_limits(row, target, self._name_of_first(arguments), "")

    def vet(self, count: int, arguments: Sequence[Any]) -> tuple[Tables, Floats]:
        """`vet_one` for many examples."""
        name = self._name_of_first(arguments)
        table = require_finite(np.ascontiguousarray(many_rows(arguments[0], name, self.region.dim), np.float64), name)
        targets, shapes = np.zeros(len(table)), np.empty((len(table), 2))
        if self.kind != kernels.LINEAR:
            targets = as_targets(arguments[1], len(table), self.kind == kernels.LOGISTIC)
        if (row := _vet.call(self.kind, table, targets, self.region.extremes(table), *self.limits, shapes)) >= 0:
            self._shape_within_limits(table[row], float(targets[row]), name, f" in row {row}")
            raise ValueError(f"row {row} is just above lipschitz or curvature")
        return (table, targets), shapes

    def _name_of_first(self, arguments: Sequence[Any]) -> str:
        linear = self.kind == kernels.LINEAR
        if len(arguments) != (1 if linear else 2):
            raise ValueError(f"this loss takes {'a gradient' if linear else 'x and y'}, not {len(arguments)} arguments")
        return "gradient" if linear else "x"

    def _shape_within_limits(self, row: Floats, target: float, name: str, where: str) -> tuple[float, float]:
        if not _norm.call(row) <= LARGEST:
            require_finite(row, name)
        floor, slope, bend = _measure.call(self.kind, row, target, *self.region.span(row))
        self._require_gentle(slope, where)
        if bend > self.limits[1]:
            raise ValueError(
                f"the loss{where} has curvature up to {bend:.9g}, which is above curvature={self.curvature}"
            )
        return float(floor), float(slope)

    def _require_gentle(self, slope: float, where: str) -> None:
        if not slope <= self.limits[0]:
            raise ValueError(
                f"the gradient{where} reaches norm {slope:.9g} on the domain, which is above the Lipschitz bound "
                f"lipschitz={self.lipschitz:g}; raise it, or for square and logistic losses give lipschitz=None"
            )

    @abc.abstractmethod
    def add(self, count: int, example: Tables, point: Floats) -> float:
        """Add a vetted example, and return its loss at the point."""

    @abc.abstractmethod
    def total(self, count: int, point: Floats) -> tuple[float, Floats]:
        """The sum's value and gradient."""

    def hessian(self, count: int, ridge: float) -> Callable[[Floats], Floats] | None:
        """The Hessian of the sum and the ridge, where it is known."""
        return None

    def leader(self, count: int, noise: Floats, size: float, ridge: float, start: Floats) -> Floats:
        """The minimiser of the sum + ridge |w|²/2 + size ⟨noise, w⟩."""
        tilt = size * noise
        if count == 0:
            return self.region.lead(tilt, ridge)

        def objective(point: Floats) -> tuple[float, Floats]:
            value, gradient = self.total(count, point)
            return value + float((tilt + ridge / 2 * point) @ point), gradient + tilt + ridge * point

        steepness = self._steepness(count, start) + math.hypot(*tilt) + ridge * self.region.radius
        return minimise(objective, self.region, start.copy(), steepness, self.hessian(count, ridge))

    def _steepness(self, count: int, start: Floats) -> float:
        return count * self.lipschitz


class QuadraticSum(LossSum):
    """Linear or square losses, as sufficient statistics."""

    _saved: ClassVar[Fields] = {
        "matrix": "matrix",
        "vector": "vector",
        "kind": Coded("kind", linear=kernels.LINEAR, square=kernels.SQUARE),
    }

    def __init__(self, region: Region, lipschitz: float, curvature: float | None, *, square: bool) -> None:
        super().__init__(region, lipschitz, curvature)
        self.kind = kernels.SQUARE if square else kernels.LINEAR
        side = as_count(region.dim, "the dimension", most=MOST_CURVED_DIMENSIONS) if square else 0
        self.matrix, self.vector = np.zeros((2 * side, side)), np.zeros(region.dim + 1)

    @property
    def sums(self) -> tuple[Floats, ...]:  # type: ignore[override]
        return self.matrix, self.vector

    def add(self, count: int, example: Tables, point: Floats) -> float:
        return float(_add.call(self.matrix, self.vector, example[0], float(example[1]), point))

    def total(self, count: int, point: Floats) -> tuple[float, Floats]:
        bent = self.matrix[: len(point)] @ point if len(self.matrix) else 0.0
        return float((self.vector[:-1] + bent / 2) @ point + self.vector[-1]), self.vector[:-1] + bent

    def leader(self, count: int, noise: Floats, size: float, ridge: float, start: Floats) -> Floats:
        region, point = self.region, start.copy()
        if isinstance(region, CompiledRegion):
            if not _respond.call(region.kind, region.limits, self.matrix, self.vector, noise, size, ridge, point):
                raise ConvergenceError
            return point
        if len(self.matrix):
            return super().leader(count, noise, size, ridge, start)
        return region.lead(self.vector[:-1] + size * noise, ridge)

    def _steepness(self, count: int, start: Floats) -> float:
        return float(np.trace(self.matrix) * self.region.radius + np.linalg.norm(self.vector[:-1]))


class KeptSum(LossSum):
    """Losses with no sufficient statistics, so that every example is kept."""

    _saved: ClassVar[Fields] = {"kept": "kept"}

    def __init__(self, region: Region, lipschitz: float, curvature: float | None) -> None:
        super().__init__(region, lipschitz, curvature)
        self.kept: list[Floats] = []

    def _keep(self, count: int, example: Tables) -> None:
        if count == 0:
            self.kept = [np.zeros((1, *np.shape(part))) for part in example]
        elif count == len(self.kept[0]):
            self.kept = [np.concatenate((table, np.zeros_like(table))) for table in self.kept]
        for table, part in zip(self.kept, example, strict=True):
            table[count] = part


class LogisticSum(KeptSum):
    """ln(1 + exp(⟨x, w⟩)) − y ⟨x, w⟩."""

    kind = kernels.LOGISTIC

    def __init__(self, region: Region, lipschitz: float, curvature: float | None) -> None:
        as_count(region.dim, "the dimension", most=MOST_CURVED_DIMENSIONS)
        super().__init__(region, lipschitz, curvature)

    def add(self, count: int, example: Tables, point: Floats) -> float:
        self._keep(count, example)
        return float(logistic_losses(example[0] @ point, example[1]))

    def total(self, count: int, point: Floats) -> tuple[float, Floats]:
        table, labels = self.kept[0][:count], self.kept[1][:count]
        scores = table @ point
        return float(logistic_losses(scores, labels).sum()), (probabilities(scores) - labels) @ table

    def hessian(self, count: int, ridge: float) -> Callable[[Floats], Floats]:
        table = self.kept[0][:count]

        def at(point: Floats) -> Floats:
            chances = probabilities(table @ point)
            matrix: Floats = (table.T * (chances * (1 - chances))) @ table + ridge * np.eye(len(point))
            return matrix

        return at

    def _steepness(self, count: int, start: Floats) -> float:
        return min(count * self.lipschitz, math.sqrt(count) * float(np.linalg.norm(self.kept[0][:count])))


class OwnSum(KeptSum):
    """A user's `loss(point, *example)`, which returns a value and a gradient."""

    _saved: ClassVar[Fields] = {"loss": "loss"}

    def __init__(self, region: Region, lipschitz: float, curvature: float | None, loss: OwnLoss) -> None:
        super().__init__(region, lipschitz, curvature)
        self.loss = loss

    def vet_one(self, count: int, arguments: Sequence[Any]) -> tuple[Sequence[Any], Iterable[float]]:
        tables, shapes = self.vet(count, [[argument] for argument in arguments])
        return [table[0] for table in tables], shapes[0]

    def vet(self, count: int, arguments: Sequence[Any]) -> tuple[Tables, Floats]:
        if not arguments or (count and len(arguments) != len(self.kept)):
            wanted = len(self.kept) if count else "at least 1"
            raise ValueError(f"an example for this loss has {wanted} parts, not {len(arguments)}")
        tables: list[Floats] = []
        for place, argument in enumerate(arguments):
            name, rows = f"part {place} of the example", np.shape(arguments[0])[:1] or (None,)
            shape = self.kept[place].shape[1:] if count else np.shape(argument)[1:]
            tables.append(require_finite(as_floats(argument, name, (*rows, *shape)), name))
        return tables, np.array([(self._floor(example), self.lipschitz) for example in zip(*tables, strict=True)])

    def _floor(self, example: Tables) -> float:
        def objective(point: Floats) -> tuple[float, Floats]:
            return self._checked(example, point)

        # Always from the same start, so that the floor does not depend on the noise.
        return objective(minimise(objective, self.region, self.region.centre(), self.lipschitz))[0]

    def _evaluate(self, example: Tables, point: Floats) -> tuple[float, Floats]:
        answer = self.loss(point.copy(), *(part.copy() for part in example))
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise ValueError(f"the loss must return its value and its gradient, not {answer!r}")
        value = answer[0] if isinstance(answer[0], float) else one_row(answer[0], "the loss", 1)[0]
        return float(value), one_row(answer[1], "the loss's gradient", len(point))

    def _checked(self, example: Tables, point: Floats) -> tuple[float, Floats]:
        value, gradient = self._evaluate(example, point)
        self._require_gentle(math.hypot(*require_finite(gradient, "the loss's gradient")), "")
        return as_number(value, "the loss"), gradient.copy()

    def add(self, count: int, example: Tables, point: Floats) -> float:
        value = self._checked(example, point)[0]
        self._keep(count, example)
        return value

    def total(self, count: int, point: Floats) -> tuple[float, Floats]:
        total, slope = 0.0, np.zeros(len(point))
        for example in zip(*(table[:count] for table in self.kept), strict=True):
            value, gradient = self._evaluate(example, point)
            total, slope = total + value, slope + gradient
        return total, slope
