"""The doubly robust estimate's model where a log has contexts: `ContextualBandit`'s regression, run down the log."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import polars as pl

from hedgerow.compiled.jit import lean_kernel, read_only
from hedgerow.evaluation.contexts import common_type, each_context, flattened, flattened_columns
from hedgerow.evaluation.logs import Log, Rows
from hedgerow.learners.bandits.contextual import model as models
from hedgerow.learners.bandits.contextual import regression
from hedgerow.learners.bandits.contextual.columns import observe
from hedgerow.learners.bandits.contextual.features import LONGEST_TEXT, Features
from hedgerow.learners.bandits.contextual.layout import Model, Scratch
from hedgerow.learners.bandits.contextual.regression import NOTED_ROW
from hedgerow.support.checks import LARGEST, Floats, Integers
from hedgerow.tables.cells import is_text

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
        regression.take_notes(scratch, arms[t], rows[t], notes)
        observe(model, rows[t])
        regression.learn(model, scratch, arms[t], notes, outcomes[t])


def first_contexts(log: Log) -> list[Any]:
    """Read the log through, and keep the contexts that will name its features."""
    contexts: list[Any] = []
    for rows in log:
        if rows.contexts is not None and len(contexts) < _NAMING_ROWS:
            contexts += each_context(rows.contexts.head(_NAMING_ROWS - len(contexts)))
    return contexts


def feature_names(contexts: list[Any]) -> list[str]:
    """In the order met."""
    return list(dict.fromkeys(itertools.chain.from_iterable(map(flattened, contexts))))


def _usable(value: Any) -> Any:
    """Any model leaves the estimate unbiased, so a value that is no feature can be a gap."""
    if isinstance(value, str):
        return value[:LONGEST_TEXT]
    return value if isinstance(value, (float, int)) and abs(value) <= LARGEST else None


class OutcomeModel:
    """Each row's outcomes are predicted from earlier rows alone. The log must have been read through once."""

    def __init__(self, log: Log, names: list[str], examples: list[Any]) -> None:
        self._names = names[:MOST_COLUMNS]
        self._kind = common_type(examples) if len(names) <= MOST_COLUMNS else None
        self._features = Features(self._names)
        self._model = models.new_model(len(log.slots) - 1, len(self._names))
        low, high = log.bounds or (log.low, log.high)
        # The regression takes losses in [0, 1].
        self._zero, self._unit = (low, high - low) if log.outcome == "loss" else (high, low - high)

    def predict(self, rows: Rows) -> Floats:
        """Rows × slots. Then these rows are learnt."""
        encoded = self._encoded(rows)
        if self._features.width > self._model.columns.shape[1]:
            self._model = models.widened(self._model, self._features.width)
        arms = len(self._model.arms)
        predictions = np.empty((len(encoded), arms))
        _predict_then_learn(
            self._model, models.new_scratch(self._model), read_only(encoded), np.arange(arms), rows.arms - 1,
            (rows.outcomes - self._zero) / (self._unit or 1), np.empty(NOTED_ROW + self._features.width),
            predictions,
        )  # fmt: skip
        return self._zero + self._unit * np.pad(predictions, ((0, 0), (1, 0)))  # slot 0 stands for no arm

    def _encoded(self, rows: Rows) -> Floats:
        frame, count = rows.contexts, len(rows.arms)
        if frame is not None and self._kind is not None:
            columns = flattened_columns(frame, self._kind, MOST_COLUMNS)
            if columns is not None:
                gaps = pl.repeat(None, count, dtype=pl.Float64, eager=True)
                return self._from_columns([columns.get(name, gaps) for name in self._names])
        contexts = [{}] * count if frame is None else map(flattened, each_context(frame))
        table = [list(map(_usable, map(context.get, self._names))) for context in contexts]
        return self._features.rows(table, slice(0, None), MOST_COLUMNS)

    def _from_columns(self, columns: list[pl.Series]) -> Floats:
        """What `Features.rows` would give, with each distinct category looked up only once."""
        numbers = np.full((len(columns), len(columns[0])), np.nan)
        labels: dict[int, pl.Series] = {}  # for each feature that has categories or gaps, those in order
        for feature, column in enumerate(columns):
            if is_text(column):
                labels[feature] = column.cast(pl.String).str.slice(0, LONGEST_TEXT)
                continue
            values = column.cast(pl.Float64).to_numpy()
            np.copyto(numbers[feature], values, where=np.abs(values) <= LARGEST)
            if gaps := int(np.isnan(numbers[feature]).sum()):
                labels[feature] = pl.repeat(None, gaps, dtype=pl.String, eager=True)
        places = {feature: np.flatnonzero(np.isnan(numbers[feature])) for feature in labels}
        firsts = [
            (places[feature][at], feature, texts[at]) for feature, texts in labels.items() for at in texts.arg_unique()
        ]
        found: dict[int, dict[str | None, int]] = {feature: {} for feature in labels}
        for _, feature, label in sorted(firsts):
            found[feature][label] = self._features.indicator(feature, label, MOST_COLUMNS)
        encoded = np.zeros((numbers.shape[1], self._features.width))
        encoded[:, : len(columns)] = numbers.T
        for feature, texts in labels.items():
            ones = texts.replace_strict(found[feature], return_dtype=pl.Int64).to_numpy()
            encoded[places[feature][ones > 0], ones[ones > 0]] = 1.0
        return encoded
