"""One pass over a log, for a fixed policy or for each arm."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hedgerow.evaluation.estimators import Estimate, Tally
from hedgerow.evaluation.intervals import Range
from hedgerow.evaluation.logs import OTHER, Log, Rows
from hedgerow.support.checks import Floats
from hedgerow.support.text import counted

if TYPE_CHECKING:
    from hedgerow.evaluation.outcome_model import OutcomeModel

_SHORTEST_FIT, _LONGEST_FIT = 8, 2**14


class _RunningMeans:
    """The default model: each arm's mean over earlier rows. No row informs its own prediction, so it adds no bias.

    The first row has no earlier one. It is a part of its own, which the doubly robust estimate leaves out.
    The model is refitted at fixed row numbers, so the result does not depend on how the file was cut.
    """

    def __init__(self) -> None:
        self._seen, self._next_fit = 0, 1
        self._totals, self._counts, self.means = np.zeros(1), np.zeros(1), np.zeros(1)

    def stretches(self, rows: Rows, centre: float) -> Iterator[Rows]:
        """The rows, in parts over which `means` holds."""
        more, start = (0, rows.menus.shape[1] - len(self.means)), 0
        self._totals, self._counts = np.pad(self._totals, more), np.pad(self._counts, more)
        self.means = np.pad(self.means, more, constant_values=self.means[OTHER])
        while start < len(rows.arms):
            part = rows.part(start, start + self._next_fit - self._seen)
            yield part
            start, self._seen = start + len(part.arms), self._seen + len(part.arms)
            np.add.at(self._totals, part.arms, part.counts * (part.outcomes - centre))
            np.add.at(self._counts, part.arms, part.counts)
            if self._seen == self._next_fit:
                self.means = (self._totals + self._totals.sum() / self._counts.sum()) / (self._counts + 1)
                self._next_fit += min(max(self._seen // 2, _SHORTEST_FIT), _LONGEST_FIT)


class Pass:
    """Tallies each arm, unless `shares` gives arms their probabilities or columns, or `column` names each row's arm."""

    def __init__(
        self, log: Log, shares: Mapping[str, Any] | None, column: str | None, predictions: Mapping[str, str] | None
    ) -> None:
        self._log, self._shares, self._column, self._predictions = log, shares or {}, column, predictions
        self._tally, self._model = Tally(), _RunningMeans()
        self._slots = [log.slot(arm) for arm in self._shares]
        for arm in predictions or ():
            log.slot(arm)
        self._centre, self._total, earned = math.nan, 0.0, 0.0
        log.distribution = [share for share in self._shares.values() if isinstance(share, str)]
        log.number_columns = [*log.distribution, *(predictions or {}).values()]
        log.choice_columns = [] if column is None else [column]
        add, begun = self._add_arms if shares is None and column is None else self._add_policy, False
        self.notes: list[str] = []
        parts = iter(log)
        first = next(parts)
        self._by_context = None if first.contexts is None else self._context_model()
        for rows in itertools.chain([first], parts) if first.contexts is None else log:
            if not self._total:
                self._centre = float(rows.outcomes[0])
            self._total += float(rows.counts.sum())
            earned += float((rows.counts * rows.outcomes).sum())
            for part in self._model.stretches(rows, self._centre):
                add(part)
                if not begun:
                    self._tally.begin_model()
                    begun = True
        self.logged = earned / self._total
        self._fitted = not set(log.arms) <= set(predictions or ())

    def _context_model(self) -> OutcomeModel | None:
        from hedgerow.evaluation import outcome_model  # not at the top, so that other logs do not load Numba

        examples = outcome_model.first_contexts(self._log)
        names = outcome_model.feature_names(examples)
        if len(self._log.slots) - 1 > outcome_model.MOST_ARMS:
            self.notes.append(f"The contexts are not used, as there are more than {outcome_model.MOST_ARMS} arms.")
        elif names:
            used = counted(min(len(names), outcome_model.MOST_COLUMNS), "feature")
            self.notes.append(f"The doubly robust estimate uses {used} of the context.")
            return outcome_model.OutcomeModel(self._log, names, examples)
        return None

    def _predicted(self, rows: Rows) -> Floats | None:
        """Rows × slots of the model's outcomes, less the centre. `None` if they are the arms' means in every row."""
        if self._by_context is None and self._predictions is None:
            return None
        rest = self._model.means if self._by_context is None else self._by_context.predict(rows) - self._centre
        return self._by_slot(self._predictions or {}, rows, rest, self._centre)

    def _by_slot(self, by_arm: Mapping[str, Any], rows: Rows, rest: Floats, less: float = 0.0) -> Floats:
        """Rows × slots from columns of the log, with `rest` for the arms that have none."""
        table = np.broadcast_to(rest, (len(rows.arms), rest.shape[-1])).copy()
        for arm, column in by_arm.items():
            table[:, self._log.slots[arm]] = rows.numbers[column] - less
        return table

    def _add_arms(self, rows: Rows) -> None:
        f, means, table = rows.counts, self._model.means, self._predicted(rows)
        self._tally.grow(len(means))
        if table is None:
            if rows.menus.shape[0] == 1:
                once, twice = np.full(len(means), f.sum()), np.full(len(means), np.square(f).sum())
            else:
                once, twice = (np.bincount(rows.menu, x, rows.menus.shape[0]) @ rows.menus for x in (f, f * f))
            self._tally.add_base([once, twice, once * means, twice * means, twice * means**2])
            model = means[rows.arms]
        else:
            counts = f[:, None] * rows.menus[rows.menu].toarray()
            self._tally.add_base([term.sum(axis=0) for term in _base_terms(counts, table)])
            model = table[np.arange(len(f)), rows.arms]
        self._tally.add_hits(rows.arms, f, 1 / rows.probabilities, rows.outcomes - self._centre, model, model)

    def _add_policy(self, rows: Rows) -> None:
        each, means = np.arange(len(rows.arms)), self._model.means
        table = self._predicted(rows)
        # The policy's mass on the logged arm, on the available arms, and on those times the model.
        if self._column is not None:
            choices = rows.choices[self._column]
            logged, mass = 1.0 * (choices == rows.arms), np.ones(len(choices))
            if rows.menus.shape[0] > 1:
                mass = np.asarray(rows.menus[rows.menu, choices]).ravel()
            value = mass * (means[choices] if table is None else table[each, choices])
        elif self._log.distribution:
            shares = self._by_slot(self._shares, rows, np.zeros(len(means)))
            shares *= rows.menus[rows.menu].toarray()
            logged, mass = shares[each, rows.arms], shares.sum(axis=1)
            value = (shares * (means if table is None else table)).sum(axis=1)
        else:
            shares = np.zeros(len(means))
            shares[self._slots] = list(self._shares.values())
            logged, mass = shares[rows.arms], (rows.menus @ shares)[rows.menu]
            if table is None:
                value = (rows.menus @ (shares * means))[rows.menu]
            else:
                value = (rows.menus[rows.menu].toarray() * table) @ shares
        f, mass = rows.counts * (mass > 0), np.where(mass > 0, mass, 1.0)
        value = value / mass
        self._tally.add_base([[term.sum()] for term in _base_terms(f, value)])
        hits = np.flatnonzero(logged > 0)
        model = means[rows.arms[hits]] if table is None else table[hits, rows.arms[hits]]
        weights = (logged / (mass * rows.probabilities))[hits]
        self._tally.add_hits(None, f[hits], weights, rows.outcomes[hits] - self._centre, model, value[hits])

    def estimate(self, policy: int, confidence: float) -> Estimate:
        """`policy` is an arm's slot, or 0 for the one policy."""
        log = self._log
        outcomes = log.bounds or (float(log.low), float(log.high))
        # Without bounds, outcomes are taken to keep their sign, and clicks to stay clicks.
        signs = (0.0 if log.low >= 0 < log.high else -math.inf, 0.0 if log.high <= 0 > log.low else math.inf)
        limits = log.bounds or (outcomes if outcomes in ((0, 1), (-1, 0)) else signs)
        return self._tally.estimate(
            policy, total=self._total, centre=self._centre, outcomes=Range(*outcomes), limits=Range(*limits),
            confidence=confidence, fitted=self._fitted,
        )  # fmt: skip


def _base_terms(f: Floats, value: Floats) -> tuple[Floats, ...]:
    fv = f * value
    return f, f * f, fv, f * fv, fv * fv
