"""Online linear and logistic regression."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, ClassVar, NoReturn, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.direct import Direct
from hedgerow.learners.core.certificate import Certificate, Trace
from hedgerow.learners.core.examples import as_target, as_targets
from hedgerow.learners.core.guarantees import ROUNDING
from hedgerow.learners.core.roster import Members, Roster
from hedgerow.learners.core.rows import as_array, is_sparse, many_rows, one_row
from hedgerow.learners.linear import kernels
from hedgerow.learners.linear.kernels import CENTRE, FIELDS, INVERSE_SIZE, ROUNDS, SLOPES, WARM_UP, WEIGHT
from hedgerow.learners.linear.sparse import SparseRows
from hedgerow.saving.archive import Saveable
from hedgerow.saving.fields import Fields, Rows
from hedgerow.support.checks import (
    Floats,
    Integers,
    as_count,
    as_floats,
    as_number,
    chunks_of,
    one_of,
    require_finite,
)
from hedgerow.support.undo import all_or_nothing

MOST_FEATURES = 2**26
_NO_TARGETS = np.empty(0)
_UNLABELLED = (list, tuple, np.ndarray)

_predict, _learn, _logistic_trace = Direct(kernels.predict), Direct(kernels.learn), Direct(kernels.logistic_trace)
_dense_rows, _sparse_rows, _recentre = Direct(kernels.dense_rows), Direct(kernels.sparse_rows), Direct(kernels.recentre)


def _is_records(rows: Any) -> TypeGuard[list[dict[Any, Any]]]:
    listed = isinstance(rows, list) and len(rows) > 0 and isinstance(rows[0], dict)
    return listed and all(isinstance(row, dict) for row in rows)


def _labels(rows: Any) -> list[Any]:
    """The keys of a dict or a Series, or a frame's columns."""
    return list(rows.keys() if hasattr(rows, "keys") else getattr(rows, "column_names", getattr(rows, "columns", ())))


class LinearModel(Saveable):
    """Regression (`loss="square"`) or classification (`"logistic"`) that learns one row at a time, with no tuning.

    It is follow-the-regularized-leader with a proximal regularizer for each feature, which grows with the feature's
    size and the root of its squared gradients. So the features' units do not matter. `features` is a count or a
    list of names. A row is an array, a SciPy sparse row, or a dict in which absent features are 0.

    >>> model = LinearModel(2)
    >>> X = np.random.default_rng(0).normal(size=(2000, 2)) * [1e-3, 1e3]
    >>> trace = model.run(X, X @ [2000, 0.003] + 5)
    >>> round(model.predict([0.001, 1000]), 3)
    10.0
    """

    _saved: ClassVar[Fields] = {
        "loss": "loss",
        "names": "_names",
        "features": "features",
        "logistic": "_logistic",
        "seen": "_seen",
        "centred": "_centred",
        "state": Rows(
            "_state",
            kernels.FIELDS,
            centre=kernels.CENTRE,
            inverse_size=kernels.INVERSE_SIZE,
            weight=kernels.WEIGHT,
            rate=kernels.RATE,
            slopes=kernels.SLOPES,
        ),
        "tallies": Rows(
            "_tallies",
            kernels.TALLIES,
            nonzeros=kernels.NONZEROS,
            centred=kernels.CENTRED,
            deviations=kernels.DEVIATIONS,
            lowest=kernels.LOWEST,
            highest=kernels.HIGHEST,
        ),
        "totals": Rows(
            "_totals",
            kernels.TOTALS,
            rounds=kernels.ROUNDS,
            intercept=kernels.INTERCEPT,
            intercept_squares=kernels.INTERCEPT_SQUARES,
            intercept_slopes=kernels.INTERCEPT_SLOPES,
            norms=kernels.NORMS,
            tangents=kernels.TANGENTS,
            stability=kernels.STABILITY,
            worst_error=kernels.WORST_ERROR,
            seen=kernels.SEEN,
        ),
    }

    def __init__(self, features: Members, *, loss: str = "square") -> None:
        self.loss = one_of(loss, "loss", ("square", "logistic"))
        self._names = Roster(features, "feature") if np.iterable(features) else None
        self.features = as_count(len(self._names) if self._names else features, "features", most=MOST_FEATURES)
        self._logistic = self.loss == "logistic"
        self._state, self._totals = np.zeros((kernels.FIELDS, self.features)), np.zeros(kernels.TOTALS)
        self._state[INVERSE_SIZE], self._state[kernels.RATE] = kernels.UNSEEN, 1.0
        self._tallies, self._seen = np.zeros((kernels.TALLIES, self.features)), np.zeros(self.features, np.int64)
        self._centred = np.zeros(0, np.int64)

    def _restore(self) -> None:
        self._state = as_floats(self._state, "the state", (kernels.FIELDS, self.features))
        self._tallies = as_floats(self._tallies, "the tallies", (kernels.TALLIES, len(self._seen)))

    def __repr__(self) -> str:
        return f"LinearModel({self._names or self.features!r}, loss={self.loss!r})"

    @property
    def rounds(self) -> int:
        """The rows learnt from."""
        return int(self._totals[ROUNDS])

    @property
    def weights(self) -> Floats:
        """The coefficients, in the features' own units."""
        weights: Floats = self._state[WEIGHT] * self._state[INVERSE_SIZE]
        return weights

    @property
    def intercept(self) -> float:
        """The score of a row of zeros."""
        return float(self._totals[kernels.INTERCEPT] - self.weights @ self._state[CENTRE])

    def predict(self, x: Any) -> Any:
        """The prediction for one row, or an array of them for a table. Under logistic loss it is P(y = 1).

        A sparse matrix, or a list of dicts, with a single row counts as one row.
        """
        if type(x) is not np.ndarray or x.ndim != 1 or self.features == 1:
            x = self._arrange(x, "x", self._names_for(x))
            if isinstance(x, SparseRows) or x.ndim == 2 or (self.features == 1 and x.size != 1):
                return self._predict_many(x if isinstance(x, SparseRows) else many_rows(x, "x", self.features))
        row = one_row(x, "x", self.features)
        prediction = _predict.call(self._logistic, self._by_field(), self._totals, row)
        if prediction != prediction:
            self._refuse(row, "x")
        return prediction

    def update(self, x: Any, y: float) -> None:
        """Learn one row."""
        y, names = as_target(y, self._logistic), self._names
        if type(x) is not np.ndarray:
            names = self._names_for(x)
            x = self._arrange(x, "x", names)
        if isinstance(x, SparseRows):
            if len(x.starts) != 2:
                raise ValueError(f"x has {len(x.starts) - 1} rows; update takes one, and run takes many")
            self._learn_sparse(x, np.array([y]))
        elif len(self._seen):
            self._learn_dense(require_finite(one_row(x, "x", self.features), "x")[None], np.array([y]))
        elif math.isnan(_learn.call(self._logistic, self._by_field(), self._totals, one_row(x, "x", self.features), y)):
            self._refuse(x, "x")
        self._names = names

    def run(self, X: Any, y: ArrayLike) -> Trace:
        """Predict each row and then learn it. The trace holds those predictions and their losses."""
        names = self._names_for(X)
        table = self._arrange(X, "X", names)
        if isinstance(table, SparseRows):
            targets = as_targets(y, len(table.starts) - 1, self._logistic)
            scores = self._learn_sparse(table, targets)
        else:
            table = many_rows(table, "X", self.features)
            targets = as_targets(y, len(table), self._logistic)
            state, kept = self._by_field(), vars(self).copy()  # moving the centres replaces some arrays
            try:
                with all_or_nothing(state, self._totals, self._tallies, self._seen):
                    scores = self._learn_dense(table, targets)
            except BaseException:
                vars(self).update(kept)
                raise
        self._names = names
        if not self._logistic:
            return Trace(losses=(scores - targets) ** 2, predictions=scores)
        predictions, losses = np.empty(len(scores)), np.empty(len(scores))
        _logistic_trace.call(scores, targets, predictions, losses)
        return Trace(losses=losses, predictions=predictions)

    def _names_for(self, rows: Any) -> Roster | None:
        """The features' names. A model that was given a count takes them from its first rows, if those name all."""
        if self._names is not None or self._totals[ROUNDS] or is_sparse(rows):
            return self._names
        labels = _labels(rows[0] if _is_records(rows) else rows)
        named = len(labels) == self.features and all(isinstance(label, str) for label in labels)
        return Roster(labels, "feature") if named and len(set(labels)) == self.features else None

    def _arrange(self, rows: Any, name: str, names: Roster | None) -> Floats | SparseRows:
        """Rows in any accepted form, with the features in order."""
        if isinstance(rows, dict):
            if (
                names is not None
                and list(rows) == names.names
                and (row := as_array(list(rows.values()), name)).ndim == 1
            ):
                return row
            return SparseRows.of_dicts([rows], self.features, names)
        if _is_records(rows):
            if names is not None and len(rows) > 1 and all(list(record) == names.names for record in rows):
                return as_array([list(record.values()) for record in rows], name)
            return SparseRows.of_dicts(rows, self.features, names)
        if isinstance(rows, _UNLABELLED):
            return as_array(rows, name)
        if is_sparse(rows):
            return SparseRows.of_matrix(rows, self.features, name)
        return as_array(rows if not names or _labels(rows) == names.names else names.in_order(rows, name), name)

    def _refuse(self, rows: ArrayLike, name: str) -> NoReturn:
        require_finite(np.asarray(rows, np.float64), name)
        raise AssertionError("the kernel refused valid rows")

    def _by_field(self) -> Floats:
        """The state with each field's numbers side by side, as the kernels for dense rows need it."""
        self._state = state = np.ascontiguousarray(self._state)
        return state

    def _parts(self) -> tuple[bool, Floats, Floats, Floats, Integers]:
        return self._logistic, self._by_field(), self._totals, self._tallies, self._seen

    def _play_sparse(self, table: SparseRows, first: int, targets: Floats, scores: Floats) -> None:
        state, width = self._state, table.longest + len(self._centred)
        steps = (self.features, 1) if state.flags.c_contiguous else (1, FIELDS)
        _sparse_rows.call(
            self._logistic, state.ravel("K"), *steps, self._totals, self._tallies, self._seen, self._centred,
            table.starts[first:], table.indices, table.values, targets, scores,
            np.empty((FIELDS, width)), np.empty(width, np.int64), np.empty(width),
        )  # fmt: skip

    def _predict_many(self, rows: Floats | SparseRows) -> Any:
        if isinstance(rows, SparseRows):
            predictions = np.empty(len(rows.starts) - 1)
            self._play_sparse(rows, 0, _NO_TARGETS, predictions)
            return float(predictions[0]) if len(predictions) == 1 else predictions
        predictions = np.empty(len(rows))
        for part, chunk in chunks_of(rows):
            if not _dense_rows.call(*self._parts(), chunk, _NO_TARGETS, predictions[part], np.arange(0)):
                self._refuse(rows, "x")
        return predictions

    def _learn_dense(self, table: Floats, targets: Floats) -> Floats:
        scores = np.empty(len(table))
        for rows in self._stretches(len(table), self.features):
            for part, chunk in chunks_of(table[rows]):
                if not _dense_rows.call(
                    *self._parts(), chunk, targets[rows][part], scores[rows][part], np.arange(len(self._seen))
                ):
                    self._refuse(table, "X")
        return scores

    def _learn_sparse(self, table: SparseRows, targets: Floats) -> Floats:
        scores = np.empty(len(targets))
        for rows in self._stretches(len(targets), len(table.values) // (len(targets) or 1)):
            if len(targets) > 1 and not len(self._seen):  # one fetch from memory then brings all of a feature
                self._state = np.asfortranarray(self._state)
            self._play_sparse(table, rows.start, targets[rows], scores[rows])
        return scores

    def _stretches(self, count: int, width: int) -> Iterator[slice]:
        """Yield the rows in pieces, and move the centres between them when that is due."""
        done = 0
        while done < count and len(self._seen):
            due = 1 << self.rounds.bit_length()
            piece = slice(done, min(count, done + due - self.rounds))
            yield piece
            done = piece.stop
            if self.rounds == due:
                self._recentre()
        step = 1 + 4_000_000 // (width + 10)  # short enough for Ctrl-C to be heard among sparse rows too
        yield from (slice(row, min(row + step, count)) for row in range(done, count, step))

    def _recentre(self) -> None:
        seen = self._seen[: int(self._totals[kernels.SEEN])]
        _recentre.call(self._by_field(), self._totals, self._tallies, seen)
        self._centred = np.sort(seen[self._tallies[kernels.CENTRED, seen] > 0])
        if self.rounds == WARM_UP:
            self._tallies, self._seen = np.zeros((kernels.TALLIES, 0)), np.zeros(0, np.int64)

    def certificate(self, weights: ArrayLike | None = None, intercept: float = 0.0) -> Certificate:
        """Bounds on the regret against the fixed model given, or by default against a box of models around this one.

        The rows are not kept, so `regret` is measured on the losses' tangents. That is never below the true regret.
        """
        state, totals = self._state, self._totals
        own = np.append(state[WEIGHT], totals[kernels.INTERCEPT])
        slopes = np.append(state[SLOPES] * state[INVERSE_SIZE], totals[kernels.INTERCEPT_SLOPES])
        if weights is None:
            radius = float(np.abs(state[WEIGHT]).max())
            reach = np.append(np.where(state[INVERSE_SIZE] < kernels.UNSEEN, radius, 0.0), radius)
            middle = np.append(np.zeros(self.features), own[-1])
            rivals = np.array([middle - reach, middle + reach])
            whom = (
                f"every fixed model in which no feature, over the range seen, moves the score by more than {radius:.3g}"
                f", and whose score at the features' centres is within that of {own[-1]:.6g}"
            )
        else:
            given = require_finite(as_floats(weights, "weights", (self.features,)), "weights")
            at_centre = as_number(intercept, "intercept") + given @ state[CENTRE]
            rivals, whom = np.append(given / state[INVERSE_SIZE], at_centre)[None], "the fixed model given"
        units = 1 if self._logistic else 2
        tangents = totals[kernels.TANGENTS] + ROUNDING * (abs(totals[kernels.TANGENTS]) + np.abs(rivals[0] @ slopes))
        regret = units * float(tangents + np.max(-rivals * slopes, axis=0).sum())
        bound = units * float(
            tangents + np.max(self._scales() * (rivals - own) ** 2 / 2 - rivals * slopes, axis=0).sum()
        )
        stability = units * float(totals[kernels.STABILITY])
        return Certificate(
            rounds=self.rounds, regret=regret, penalty=max(0.0, bound - stability + ROUNDING * stability),
            stability=stability, guarantee=None,
            claim=f"On this run, the {self.loss} loss exceeded that of {whom} by at most `regret`, which is "
            "measured on the losses' tangents. Nothing is promised in advance.",
        )  # fmt: skip

    def _scales(self) -> Floats:
        """The regularizer's scale for each weight and then the intercept, in the units of the state."""
        pace = kernels.PACE / math.sqrt(1 + self._totals[kernels.NORMS] / max(self.rounds, 1))
        intercept_pace = kernels.INTERCEPT_PACE / math.sqrt(1 + self._totals[kernels.INTERCEPT_SQUARES])
        return np.append(1 / (pace * self._state[kernels.RATE]), 1 / intercept_pace)
