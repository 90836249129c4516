"""The doubly robust estimate's model where a log has contexts: `ContextualBandit`'s regression, run down the log."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from hedgerow.compiled.jit import lean_kernel, read_only
from hedgerow.evaluation.contexts import each_context, flattened
from hedgerow.evaluation.logs import Log, Rows
from hedgerow.learners.bandits.contextual import model as models
from hedgerow.learners.bandits.contextual import regression
from hedgerow.learners.bandits.contextual.features import LONGEST_TEXT, Features
from hedgerow.learners.bandits.contextual.regression import NOTED_POINT, Model, Scratch
from hedgerow.support.checks import LARGEST, Floats, Integers

MOST_ARMS, MOST_COLUMNS = 200, 250
"""Every row costs arms × columns², so these keep it to a few milliseconds."""
_NAMING_ROWS = 10_000


@lean_kernel
def _predict_then_learn(
    model: Model, scratch: Scratch, rows: Floats, every_arm: Integers, arms: Integers, outcomes: Floats, notes: Floats,
    predictions: Floats,
) -> None:  # fmt: skip
    for t in range(len(rows)):
        regression.predict(model, scratch, rows[t], every_arm)
        for arm in range(len(every_arm)):
            predictions[t, arm] = regression.unit(scratch.forecasts[arm].loss)
        regression.take_notes(scratch, arms[t], notes)
        regression.observe(model, rows[t])
        regression.learn(model, scratch, arms[t], notes, outcomes[t])


def feature_names(log: Log) -> list[str]:
    """Read the log through, and name the features that its first contexts have."""
    names: dict[str, None] = {}
    wanted = _NAMING_ROWS
    for rows in log:
        if rows.contexts is not None and wanted > 0:
            for context in each_context(rows.contexts.head(wanted)):
                names |= dict.fromkeys(flattened(context))
            wanted -= len(rows.arms)
    return list(names)


def _usable(value: Any) -> Any:
    """Any model leaves the estimate unbiased, so a value that is no feature can be a gap."""
    if isinstance(value, str):
        return value[:LONGEST_TEXT]
    return value if isinstance(value, (float, int)) and abs(value) <= LARGEST else None


class OutcomeModel:
    """Each row's outcomes are predicted from earlier rows alone. The log must have been read through once."""

    def __init__(self, log: Log, names: list[str]) -> None:
        self._names = names[:MOST_COLUMNS]
        self._features = Features(self._names)
        self._model = models.new_model(len(log.slots) - 1, len(self._names))
        low, high = log.bounds or (log.low, log.high)
        # The regression takes losses in [0, 1].
        self._zero, self._unit = (low, high - low) if log.outcome == "loss" else (high, low - high)

    def predict(self, rows: Rows) -> Floats:
        """Rows × slots. Then these rows are learnt."""
        encoded = self._features.rows(self._table(rows), slice(0, None), MOST_COLUMNS)
        if self._features.width > self._model.columns.shape[1]:
            self._model = models.widened(self._model, self._features.width)
        arms = len(self._model.arms)
        predictions = np.empty((len(encoded), arms))
        _predict_then_learn(
            self._model, models.new_scratch(self._model), read_only(encoded), np.arange(arms), rows.arms - 1,
            (rows.outcomes - self._zero) / (self._unit or 1), np.empty(NOTED_POINT + 1 + self._features.width),
            predictions,
        )  # fmt: skip
        return self._zero + self._unit * np.pad(predictions, ((0, 0), (1, 0)))  # slot 0 stands for no arm

    def _table(self, rows: Rows) -> Any:
        frame = rows.contexts
        if frame is None:
            return [{}] * len(rows.arms)
        if frame.columns == self._names and all(dtype.is_numeric() for dtype in frame.dtypes):
            matrix = frame.cast(pl.Float64).to_numpy()
            return np.where(np.abs(matrix) <= LARGEST, matrix, np.nan)
        contexts = map(flattened, each_context(frame))
        return [list(map(_usable, map(context.get, self._names))) for context in contexts]
