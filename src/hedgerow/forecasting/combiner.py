"""Combining one stream of forecasts, a row or a matrix at a time."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
import struct
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.forecasting.awaited import MOST_AWAITED, Awaited
from hedgerow.forecasting.methods.catalogue import as_loss, new_method
from hedgerow.forecasting.methods.events import ISSUE, KINDS, LEARN, NO_ROWS, UNWATCHED, batch_of
from hedgerow.forecasting.methods.losses import refusal_finder, why_refused
from hedgerow.forecasting.methods.method import one_group
from hedgerow.forecasting.scoring.ledger import Ledger
from hedgerow.forecasting.scoring.tallies import ROUNDS_AWAKE
from hedgerow.learners.core.certificate import Certificate, Trace
from hedgerow.learners.core.roster import Members, Name, Roster
from hedgerow.saving.archive import Saveable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, as_floats, as_rows, chunks_of
from hedgerow.support.executors import open_executor

_CELLS_PER_CHUNK = 1 << 15  # small enough to be still in the cache when the ledger reads it again
_CELLS_PER_TASK = 1 << 18  # enough to be worth a thread
_FLOAT = np.dtype(np.float64)
_ISSUE, _LEARN, _BOTH, _FIRST_ROW = (np.array(events) for events in ([ISSUE], [LEARN], [ISSUE, LEARN], [0]))


class Combiner(Saveable):
    """Combine several forecasts of each outcome into one, learning from the outcomes as they arrive.

    The prediction is ŷ = Σ w_i x_i, plus a learnt bias under `method="auto"`. Each forecast is remembered until its
    outcome comes, so outcomes may be late and in any order.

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

    _saved: ClassVar[Fields] = {
        "roster": "_roster",
        "level": "_level",
        "method": "_method",
        "ledger": "_ledger",
        "awaited": "_awaited",
    }
    _transient = (
        "_row", "_forecasts", "_bytes", "_note_bytes", "_pack", "_first_refused", "_issue", "_learn", "_count",
        "_latest",
    )  # fmt: skip

    def __init__(self, experts: Members, loss: str = "square", method: Any = "auto") -> None:
        loss, self._level = as_loss(loss)
        self._roster = Roster(experts, "expert")
        self._method = new_method(method, loss)
        self._method.rearrange(one_group(self._level), np.full(len(self._roster), -1))
        self._ledger = Ledger(1, len(self._roster))
        self._awaited = Awaited()
        self._restore()

    def _restore(self) -> None:
        if not len(self._method.levels):  # migrated, and still without its group
            self._method.rearrange(one_group(self._level), np.arange(len(self._roster)))
        self._ledger.require_fit(self._method)
        self._awaited.require_fit(self._method)
        if (len(self._method.levels), self._method.experts) != (1, len(self._roster)):
            raise ValueError("the learner does not fit its experts")
        forecasts = np.zeros((1, len(self._roster)))
        self._row = batch_of(np.zeros(1, np.int64), forecasts, np.zeros(1), np.zeros(1, self._method.note))
        self._forecasts, self._first_refused = forecasts[0], refusal_finder()
        self._bytes, self._pack = self._forecasts.data.cast("B"), struct.Struct(f"{forecasts.size}d").pack
        self._note_bytes = self._row.notes.view(np.uint8).data
        self._issue, self._learn = (self._method.stepper(events, self._row) for events in (_ISSUE, _LEARN))
        self._count = self._ledger.stepper(_FIRST_ROW, self._row, self._method)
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
        loss = self._method.loss + (f"_{self._level:g}" if self._method.loss == "pinball" else "")
        return f"Combiner({self._roster!r}, loss={loss!r}, method={self._method.argument!r})"

    def _checked(self, values: Any, name: str, shape: tuple[int | None, ...]) -> Floats:
        array = as_floats(values, name, shape)
        flat = array if len(shape) == 1 else array.reshape(-1)
        if (at := self._first_refused(flat, self._method.loss_code, name.startswith("outcome"))) >= 0:
            entry = f"{name}[{', '.join(map(str, np.unravel_index(at, array.shape)))}]" if shape else name
            raise ValueError(f"{entry}: {why_refused(flat[at], self._method.loss)}")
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
        if latest is not None and not math.isnan(prediction := self._row.predictions.item()):
            self._awaited.add(latest, prediction, self._row.notes)

    def _load(self, packed: bytes) -> None:
        if self._latest is not None:
            self._shelve_latest()
        self._bytes[:] = packed
        if self._first_refused(self._forecasts, self._method.loss_code, False) >= 0:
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
        ordered = self._roster.in_order(forecasts, "forecasts", math.nan, columns=True)
        table = as_rows(ordered, "forecasts", len(self._roster))
        predictions = np.empty(len(table))

        def predict(part: slice) -> None:
            for chunk, rows in chunks_of(table[part]):  # a frame is stored by column, and is turned round in pieces
                if self._first_refused(rows.reshape(-1), self._method.loss_code, False) >= 0:
                    self._checked(table, "forecasts", table.shape)
                predictions[part][chunk] = self._method.predict_rows(rows)

        size = max(1, _CELLS_PER_TASK // len(self._roster))
        if self._method.predicts_on_threads and len(table) >= 2 * size:
            with open_executor() as threads:
                list(threads.map(predict, (slice(first, first + size) for first in range(0, len(table), size))))
        else:
            predict(slice(None))
        return predictions

    def update(self, forecasts: Any, outcome: float | None, prediction: float | None = None) -> None:
        """Learn the outcome of the forecast that `predict` issued for this row, however long ago.

        Equal rows are answered oldest first, unless `prediction` says which is meant. A row that was never forecast is
        forecast now. A NaN outcome, or a row with no forecasts, teaches nothing.
        """
        packed, row = self._packed(forecasts), self._row
        truth = outcome if isinstance(outcome, float) else self._checked(outcome, "outcome", ())
        row.outcomes[0] = truth
        if self._first_refused(row.outcomes, self._method.loss_code, True) >= 0:
            self._checked(outcome, "outcome", ())
        is_meant = self._awaited.is_clear and (prediction is None or prediction == row.predictions.item())
        if packed == self._latest and is_meant:  # the usual case
            self._latest = None
        elif not self._recall(packed, prediction):
            return
        self._learn()
        self._count()

    def _recall(self, packed: bytes, prediction: float | None) -> bool:
        """Put a row in `_row` as it was issued. Return whether it has any forecasts."""
        row, issued = self._row, None if prediction is None else float(self._checked(prediction, "prediction", ()))
        self._load(packed)
        if math.isnan(self._forecasts.item(0)) and np.isnan(self._forecasts).all():
            return False
        if issued is not None and math.isnan(issued):
            raise ValueError("prediction is NaN; pass the forecast that was issued for this row, or None")
        if found := self._awaited.pop(packed, issued):
            row.predictions[0], note = found
            if note is not None and note.dtype is row.notes.dtype:
                self._note_bytes[:] = note.tobytes()
            else:  # it was loaded from a file
                row.notes[:] = self._method.notes_from(note, 1)
                self._method.adopt(row, _FIRST_ROW)
            return True
        self._issue()
        if issued is not None and issued != row.predictions[0]:
            row.predictions[0] = issued
            self._method.disown(row, _FIRST_ROW)
        return True

    def run(self, forecasts: Any, outcomes: ArrayLike, *, keep_weights: bool = False) -> Trace:
        """Predict and update for each row of a rounds × experts matrix in turn; the same as stepping, but compiled."""
        experts, table = len(self._roster), self._table(forecasts)
        truths = self._checked(outcomes, "outcomes", (len(table),))
        self._shelve_latest()
        predictions, losses = np.empty(len(table)), np.empty(len(table))
        weights = np.zeros(table.shape) if keep_weights else None
        size = max(1, min(len(table), _CELLS_PER_CHUNK // experts))
        rows, blank = np.arange(size), batch_of(np.zeros(size, np.int64), table, truths, self._row.notes)
        events = (KINDS * rows[:, None] + _BOTH).ravel()
        with self._undone_on_failure(len(table) > size):
            for first in range(0, len(table), size):
                chunk, count = slice(first, first + size), min(size, len(table) - first)
                batch = blank._replace(
                    forecasts=table[chunk],
                    outcomes=truths[chunk],
                    predictions=predictions[chunk],
                    watch=UNWATCHED if weights is None else rows,
                    weights=NO_ROWS if weights is None else weights[chunk],
                )
                self._method.play(events[: 2 * count], batch)
                self._ledger.step(rows[:count], batch, self._method, losses[chunk])
        return Trace(losses=losses, predictions=predictions, weights=weights)

    @contextlib.contextmanager
    def _undone_on_failure(self, is_long: bool) -> Iterator[None]:
        """A run is learnt whole or not at all. A long one may meet Ctrl-C, and a user's potential may raise."""
        may_fail = is_long or getattr(self._method.argument, "_users_own", False)
        before = (copy.copy(self._method), copy.copy(self._ledger)) if may_fail else None
        try:
            yield
        except BaseException:
            if before is not None:
                self._method, self._ledger = before
                self._restore()
            raise

    def weights(self, forecasts: Any = None) -> Floats:
        """The weights that these forecasts would get now; by default, those with every expert awake."""
        self._load(self._packed(np.zeros(len(self._roster)) if forecasts is None else forecasts))
        return self._method.explain(self._row.forecasts)[0].reshape(-1)

    def bias(self, forecasts: Any) -> float:
        """What `predict` would now add to the weighted sum of these forecasts."""
        self._load(self._packed(forecasts))
        return float(self._method.explain(self._row.forecasts)[1][0])

    def add(self, expert: Name) -> None:
        """Add an expert, as if it had been asleep until now."""
        self._roster.add(expert)
        self._rearrange(np.append(np.arange(len(self._roster) - 1), -1))

    def remove(self, expert: Name) -> None:
        """Drop an expert, from the certificate too. To keep it there, give it NaN forecasts instead."""
        position = self._roster.remove(expert)
        self._shelve_latest()
        took_part = bool(self._ledger.sums[0, ROUNDS_AWAKE, position]) or self._awaited.has_forecast_of(position)
        self._awaited.change_notes(lambda notes: self._method.lose_expert(notes, took_part), self._method.note)
        self._rearrange(np.delete(np.arange(len(self._roster) + 1), position))

    def _rearrange(self, sources: Any) -> None:
        self._shelve_latest()
        self._awaited.rearrange(sources)
        self._method.rearrange(one_group(self._level), sources)
        self._ledger.rearrange(1, sources)
        self._restore()

    def certificate(self) -> Certificate:
        """The regret so far, its bound and its guarantee, on the forecasts as issued."""
        certificate = self._method.bounds(self._ledger.tally()).certificate()
        if not self._awaited.was_in_doubt:
            issued = (
                " An outcome with no `prediction` is scored on the oldest unanswered forecast that `predict` gave for "
                "an equal row, or else on one made when it came. Forecasts from `predict_many` are not covered."
            )
            return dataclasses.replace(certificate, claim=certificate.claim + issued)
        claim = (
            f"Nothing is certified: over {MOST_AWAITED:,} forecasts awaited their outcomes, so some were forgotten, "
            "and an outcome then came without its `prediction`. The regret is that of the forecasts as made again."
        )
        return dataclasses.replace(certificate, penalty=None, stability=None, guarantee=None, claim=claim)
