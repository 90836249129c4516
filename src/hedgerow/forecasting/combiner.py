"""Combining one stream of forecasts, a row or a matrix at a time."""

from __future__ import annotations

import collections
import math
import struct
import zlib
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.forecasting.methods.events import ISSUE, KINDS, LEARN
from hedgerow.forecasting.methods.frozen import predict_rows
from hedgerow.forecasting.methods.mixers import NO_ROWS, Batch, Mixers, as_loss, why_refused
from hedgerow.forecasting.scoring.ledger import Ledger, refusal_finder
from hedgerow.forecasting.scoring.tallies import ROUNDS_AWAKE
from hedgerow.learners.core.certificate import Certificate, Trace
from hedgerow.learners.core.roster import Members, Name, Roster
from hedgerow.saving.archive import Saveable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, as_floats

MOST_AWAITED = 10_000
"""How many issued forecasts are remembered in full while their outcomes are awaited."""
_CELLS_PER_CHUNK = 1 << 15  # small enough to be still in the cache when the ledger reads it again
_FLOAT = np.dtype(np.float64)
_ISSUE, _LEARN, _BOTH, _FIRST_ROW = (np.array(events) for events in ([ISSUE], [LEARN], [ISSUE, LEARN], [0]))


class Combiner(Saveable):
    """Combine several forecasts of each outcome into one, learning from the outcomes as they arrive.

    The prediction is ŷ = Σ w_i x_i, plus a learnt bias under `method="auto"`. Expert i is charged the linear loss
    slope(ŷ, y) · x_i, so the weights compete with the best fixed mixture and not only with the best expert.

    Args:
        experts: A count or a list of names. Dicts, pandas Series and frames are matched by name.
        loss: "square", "absolute", "percentage", "log", "pinball" (the median), or "pinball_0.9" for any level.
        method: "auto", "mlpol", or any potential.

    Example:
        >>> combiner = Combiner(["arima", "ets"])
        >>> combiner.predict([10.0, 20.0])
        15.0
        >>> combiner.update([10.0, 20.0], outcome=12.0)
        >>> combiner.predict({"arima": 11.0, "ets": 21.0}) < 16
        True
    """

    _saved: ClassVar[Fields] = {"roster": "_roster", "mixers": "_mixers", "ledger": "_ledger", "awaited": "_awaited"}
    _transient = (
        "_row", "_forecasts", "_bytes", "_pack", "_first_refused", "_issue", "_learn", "_count", "_latest",
    )  # fmt: skip

    def __init__(self, experts: Members, loss: str = "square", method: Any = "auto") -> None:
        loss, level = as_loss(loss)
        self._roster = Roster(experts, "expert")
        self._mixers = Mixers(method, loss, len(self._roster), np.array([level]))
        self._ledger = Ledger(1, len(self._roster))
        self._awaited: collections.OrderedDict[tuple[float, int], list[float]] = collections.OrderedDict()
        self._restore()

    def _restore(self) -> None:
        self._ledger.require_fit(self._mixers)
        if (len(self._mixers.levels), self._mixers.experts) != (1, len(self._roster)):
            raise ValueError("the learner does not fit its experts")
        forecasts = np.zeros((1, len(self._roster)))
        self._row = self._mixers.batch(np.zeros(1, np.int64), forecasts, np.zeros(1), delayed=False)
        self._forecasts, self._first_refused = forecasts[0], refusal_finder()
        self._bytes, self._pack = self._forecasts.data.cast("B"), struct.Struct(f"{forecasts.size}d").pack
        self._issue, self._learn = (self._mixers.stepper(events, self._row) for events in (_ISSUE, _LEARN))
        self._count = self._ledger.stepper(_FIRST_ROW, self._row, self._mixers)
        self._latest: bytes | None = None
        """The forecasts last predicted from, while `_row` still holds that round. Most outcomes follow at once."""

    def __getstate__(self) -> dict[str, Any]:
        self._shelve_latest()
        return super().__getstate__()

    @property
    def experts(self) -> list[Name]:
        """The experts' names, in the order of an array of forecasts."""
        return list(self._roster.names)

    def __repr__(self) -> str:
        loss = self._mixers.loss + (f"_{self._mixers.levels[0]:g}" if self._mixers.loss == "pinball" else "")
        return f"Combiner({self._roster!r}, loss={loss!r}, method={self._mixers.method!r})"

    def _checked(self, values: Any, name: str, shape: tuple[int | None, ...]) -> Floats:
        array = as_floats(values, name, shape)
        flat = array if len(shape) == 1 else array.reshape(-1)
        if (at := self._first_refused(flat, self._mixers.loss_code, name.startswith("outcome"))) >= 0:
            entry = f"{name}[{', '.join(map(str, np.unravel_index(at, array.shape)))}]" if shape else name
            raise ValueError(f"{entry}: {why_refused(flat[at], self._mixers.loss)}")
        return array

    def _table(self, forecasts: Any) -> Floats:
        ordered = self._roster.in_order(forecasts, "forecasts", math.nan, columns=True)
        return self._checked(ordered, "forecasts", (None, len(self._roster)))

    def _packed(self, forecasts: Any) -> bytes:
        """One row in order, as bytes, which are quick to compare and to copy."""
        kind = type(forecasts)
        if kind is np.ndarray:
            if forecasts.dtype is _FLOAT and forecasts.shape == self._forecasts.shape:
                return forecasts.tobytes()  # type: ignore[no-any-return]
        elif kind is list or (kind is dict and list(forecasts) == self._roster.names):
            try:
                return self._pack(*(forecasts if kind is list else forecasts.values()))
            except struct.error:  # the general way reads None, and names what is wrong
                pass
        ordered = self._roster.in_order(forecasts, "forecasts", math.nan)
        return as_floats(ordered, "forecasts", self._forecasts.shape).tobytes()

    def _shelve_latest(self) -> None:
        """Keep what a late outcome will need, before `_row` is used for something else."""
        latest, self._latest = self._latest, None
        if latest is not None and self._mixers.method == "auto":
            prediction = self._row.predictions.item()
            if prediction == prediction:
                self._awaited[prediction, zlib.crc32(latest)] = self._row.notes.tolist()[0]
                if len(self._awaited) > MOST_AWAITED:
                    self._awaited.popitem(last=False)

    def _load(self, packed: bytes) -> None:
        if self._latest is not None:
            self._shelve_latest()
        self._bytes[:] = packed
        if self._first_refused(self._forecasts, self._mixers.loss_code, False) >= 0:
            self._checked(self._forecasts, "forecasts", (None,))

    def predict(self, forecasts: Any) -> float:
        """The combined forecast. A NaN forecast, or a name left out, is asleep; if all are, the result is NaN."""
        packed = self._packed(forecasts)
        self._load(packed)
        self._issue()
        self._latest = packed
        prediction: float = self._row.predictions.item()
        return prediction

    def predict_many(self, forecasts: Any) -> Floats:
        """What `predict` would now give, up to rounding, for each row of a rounds × experts table.

        It changes nothing, and remembers no row for a late outcome.
        """
        return predict_rows(self._mixers, self._table(forecasts))

    def update(self, forecasts: Any, outcome: float | None, prediction: float | None = None) -> None:
        """Learn an outcome. If others were learnt since this row was forecast, pass the `prediction` then issued.

        A NaN outcome, or a row with no forecasts, teaches nothing.
        """
        packed, row = self._packed(forecasts), self._row
        at_once = packed == self._latest and prediction is None
        if not at_once:
            self._load(packed)
        row.outcomes[0] = outcome if isinstance(outcome, float) else self._checked(outcome, "outcome", ())
        if self._first_refused(row.outcomes, self._mixers.loss_code, True) >= 0:
            self._checked(outcome, "outcome", ())
        if not at_once:
            self._issue()
        self._latest = None
        if prediction is not None:
            issued = float(self._checked(prediction, "prediction", ()))
            if math.isnan(row.predictions[0]):
                return
            if math.isnan(issued):
                raise ValueError("prediction is NaN; pass the forecast that was issued for this row, or None")
            if issued != row.predictions[0] and not math.isnan(row.outcomes[0]):
                self._mixers.forfeit_guarantee(0)
            row.predictions[0] = issued
            row.notes[0] = self._awaited.pop((issued, zlib.crc32(packed)), row.notes[0])
        elif self._awaited:
            self._awaited.pop((row.predictions.item(), zlib.crc32(packed)), None)
        self._learn()
        self._count()

    def run(self, forecasts: Any, outcomes: ArrayLike, *, keep_weights: bool = False) -> Trace:
        """Predict and update for each row of a rounds × experts matrix in turn; the same as stepping, but compiled."""
        experts, table = len(self._roster), self._table(forecasts)
        truths = self._checked(outcomes, "outcomes", (len(table),))
        self._shelve_latest()
        predictions, losses = np.empty(len(table)), np.empty(len(table))
        weights = np.empty(table.shape) if keep_weights else None
        size = max(1, min(len(table), _CELLS_PER_CHUNK // experts))
        rows, groups = np.arange(size), np.zeros(size, np.int64)
        events = (KINDS * rows[:, None] + _BOTH).ravel()
        with self._undone_if_failing(self._mixers.method):
            for first in range(0, len(table), size):
                chunk, count = slice(first, first + size), min(size, len(table) - first)
                batch = Batch(groups, table[chunk], truths[chunk], predictions[chunk], self._row.notes)
                explained = NO_ROWS if weights is None else np.zeros((2 * count, experts))
                self._mixers.step(events[: 2 * count], batch, explained)
                self._ledger.step(rows[:count], batch, self._mixers, losses[chunk])
                if weights is not None:
                    weights[chunk] = explained[::2]
        return Trace(losses=losses, predictions=predictions, weights=weights)

    def weights(self, forecasts: Any = None) -> Floats:
        """The weights that these forecasts would get now; by default, those with every expert awake."""
        self._load(self._packed(np.zeros(len(self._roster)) if forecasts is None else forecasts))
        return self._mixers.explain(self._row.forecasts)[0].reshape(-1)

    def bias(self, forecasts: Any) -> float:
        """What `predict` would now add to the weighted sum of these forecasts."""
        self._load(self._packed(forecasts))
        return float(self._mixers.explain(self._row.forecasts)[1][0])

    def add(self, expert: Name) -> None:
        """Add an expert, as if it had been asleep until now."""
        self._roster.add(expert)
        self._rearrange(np.append(np.arange(len(self._roster) - 1), -1))

    def remove(self, expert: Name) -> None:
        """Drop an expert, from the certificate too. To keep it there, give it NaN forecasts instead."""
        position = self._roster.remove(expert)
        if self._ledger.sums[0, ROUNDS_AWAKE, position]:
            self._mixers.forfeit_guarantee(0)
        self._rearrange(np.delete(np.arange(len(self._roster) + 1), position))

    def _rearrange(self, sources: Any) -> None:
        self._shelve_latest()
        self._mixers.rearrange(self._mixers.levels, sources)
        self._ledger.rearrange(1, sources)
        self._restore()

    def certificate(self) -> Certificate:
        """The regret so far, and the bound max_i Σ_t slope(ŷ_t, y_t) · (ŷ_t − x_{t,i}) that convexity gives."""
        return self._ledger.certificate(self._mixers)
