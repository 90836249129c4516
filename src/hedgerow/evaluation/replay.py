"""Replaying a learner over a log, by rejection sampling."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow.evaluation.contexts import each_context, flattened
from hedgerow.evaluation.labels import as_text, listing
from hedgerow.evaluation.logs import Log, Rows
from hedgerow.evaluation.outcome_model import feature_names, first_contexts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.bandits.base import BanditBase
from hedgerow.learners.bandits.contextual.bandit import ContextualBandit
from hedgerow.potentials.catalogue import as_potential
from hedgerow.support.checks import Flags, Seed, own_generator
from hedgerow.support.text import counted, number


@dataclass(frozen=True, kw_only=True)
class Replay:
    """How a learner fared on the rows where it agreed with the log. It is one random run, and so has no interval."""

    outcome: str
    """Whether `mean` is a "reward" or a "loss"."""
    rows: int
    rounds: int
    """The rows that the learner played and learnt from."""
    mean: float | None
    plays: dict[Any, int]
    """How many of the rounds went to each arm."""
    learner: Any
    """The copy of the learner that played."""
    notes: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        """Ready for JSON, without the learner."""
        return {name: value for name, value in vars(self).items() if name != "learner"}

    def __str__(self) -> str:
        head = f"mean {self.outcome} {number(self.mean)} over {counted(self.rounds, 'round')} from {self.rows:,} rows"
        return "\n".join([head, *self.notes])


def replay(log: Log, learner: BanditBase, seed: Seed) -> Replay:
    """Each row is offered with chance (least probability) / (its probability), which makes the log a uniform one.

    The learner then draws an arm, and learns the row if that is the arm logged.
    """
    player: Any = copy.deepcopy(learner)
    player.drop_pending()
    is_contextual = isinstance(player, ContextualBandit)
    arms, experts = {as_text(arm): arm for arm in player.arms}, list(map(str, getattr(player, "experts", ())))
    log.choice_columns, log.bounds = experts, player.bounds
    for arm in arms:  # so that the log's 1.0 is the learner's 1
        log.slot(arm)
    if not is_contextual:
        log.context_columns = []
    elif log.context_columns is None:
        log.feature_columns = list(map(str, player.features))
    log.survey().require(arms)
    generator = own_generator(own_generator(seed))  # apart from the draws of a learner that has the same seed
    least, total, plays = log.least_probability, 0.0, dict.fromkeys(player.arms, 0)
    for rows in log:
        names = np.array([arms.get(text, text) for text in log.slots], dtype=object)
        ours = np.array([text in arms for text in log.slots])
        offered = (generator.random(len(rows.arms)) * rows.probabilities < least * rows.counts) & ours[rows.arms]
        menus = [names[slots[ours[slots]]].tolist() for slots in np.split(rows.menus.indices, rows.menus.indptr[1:-1])]
        menus = [None if len(menu) == len(arms) else menu for menu in menus]
        columns = (names[rows.arms], rows.outcomes, rows.menu, *(names[rows.choices[expert]] for expert in experts))
        cells = [column[offered].tolist() for column in columns]
        if is_contextual:
            cells.append(_contexts(log, rows, offered, player))
        for logged, outcome, menu, *more in zip(*cells, strict=True):
            arm, ticket = player.issue(*([more] if experts else more), menus[menu])
            if arm == logged:
                feedback = (outcome, None) if log.outcome == "loss" else (None, outcome)
                player.settle(ticket, player.unit_loss(*feedback))
                plays[arm] += 1
                total += outcome
            else:
                player.drop(ticket)
    rounds, notes = sum(plays.values()), log.notes()
    if rounds < 100:
        notes.append(
            f"Few rows were played: their share is about the log's least probability, {least:.3g}. "
            "A log made with a floor, or at random, replays better."
        )
    mean = total / rounds if rounds else None
    return Replay(
        outcome=log.outcome, rows=log.rows, rounds=rounds, mean=mean, plays=plays, learner=player, notes=tuple(notes)
    )


def _contexts(log: Log, rows: Rows, offered: Flags, player: ContextualBandit) -> list[Any]:
    """The checked contexts of the rows offered. Features that the learner does not know are passed over."""
    if rows.contexts is None:
        raise ValueError(f"a contextual bandit needs contexts, and {log.name} has none")
    features, checked = list(map(str, player.features)), []
    is_counted = player.features == list(range(len(features)))
    for place, context in zip(np.flatnonzero(offered), each_context(rows.contexts.filter(offered)), strict=True):
        try:
            if isinstance(context, dict):
                named = flattened(context)
                if is_counted and rows.contexts.columns == list(context) != features:
                    context = list(context.values())
                elif named and named.keys().isdisjoint(features):
                    raise ValueError(f"the context has none of the learner's features, {listing(features)}")
                else:
                    context = list(map(named.get, features))
            checked.append(player.plain_context(context))
        except ValueError as error:
            number = log.rows - len(offered) + place + 1
            raise ValueError(f"{log.name}, decision {number:,} of those used: {error}") from None
    return checked


def new_bandit(log: Log, kind: Any, seed: Seed) -> BanditBase:
    """A bandit over the log's arms, with bounds that hold its outcomes. `kind` is a potential, or "contextual"."""
    is_contextual = isinstance(kind, str) and kind.lower() == "contextual"
    potential = None if is_contextual else as_potential(kind)
    features = feature_names(first_contexts(log))
    within_unit = log.low >= 0 and log.high <= 1
    bounds = log.bounds or ((0, 1) if within_unit else (log.low, max(log.high, log.low + (log.low == log.high))))
    if potential is not None:
        return Bandit(log.arms, potential=potential, bounds=bounds, seed=seed)
    if not features:
        raise ValueError(f"{log.name} has no column context of JSON objects or lists; name the columns of features")
    return ContextualBandit(log.arms, features, bounds=bounds, seed=seed)
