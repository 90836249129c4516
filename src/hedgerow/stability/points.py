"""Audits of learners that play a point or an action: deterministic ones, and those that can only be sampled."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hedgerow.learners.combinatorial.combinatorial import Combinatorial
from hedgerow.learners.convex.followers import RegularizerFollower
from hedgerow.learners.convex.perturbation import ObjectivePerturbation
from hedgerow.learners.convex.regularized import RegularizedLeader
from hedgerow.learners.convex.regularizers import Euclidean
from hedgerow.stability.distributions import stated_terms
from hedgerow.stability.results import Audit, Check, shown
from hedgerow.stability.run import HELD, Request, Run, box_around
from hedgerow.stability.sampled import Sampled, Sampling, draw
from hedgerow.stability.search import Arena
from hedgerow.stability.subjects import Geometry, Pointwise, Row, Step
from hedgerow.support.checks import Floats

POINT_PROBES, SAMPLED_PROBES = 500, 60
MEASURED_ROUNDS = 10
"""How many rounds of a sampled run get a confidence bound."""
_DRAWS_PER_ROUND = 100


def _length(vector: Floats) -> float:
    return math.hypot(*vector)


def _ball(size: int, norm: Callable[[Floats], float], radius: float) -> Arena:
    return Arena(size=size, low=-1.0, norm=norm, radius=radius)


def _gradients(
    request: Request, size: int, norm: Callable[[Floats], float], limit: float | None
) -> tuple[Floats, Arena]:
    table = request.table(_ball(size, norm, limit or 1.0))
    return table, _ball(size, norm, limit or max(map(norm, table)) or 1.0)


def _hold_scale(learner: Any) -> None:
    """Stop a copy of one of our learners from tuning itself."""
    tuned: Any = learner.follower if isinstance(learner, RegularizedLeader) else learner
    tuned.hold_scale()


def _best_losses(learner: Any, table: Floats) -> Floats | None:
    """The best fixed play's loss after each round, if the learner says what it chooses from."""
    choices = getattr(learner, "domain", None) or getattr(learner, "actions", None)
    if not hasattr(choices, "minimise"):
        return None
    return np.array([totals @ choices.minimise(totals) for totals in table.cumsum(axis=0)])  # type: ignore[union-attr]


def _regrets(plays: Floats, table: Floats, best: Floats | None) -> dict[str, Any]:
    if best is None:
        return {}
    now, ahead = ((side * table).sum(axis=1).cumsum() - best for side in (plays[:-1], plays[1:]))
    return {"regrets": now, "lookahead_regrets": ahead}


def audit_deterministic(learner: Any, request: Request) -> Audit:
    """Audit a learner with `choose()` and `update(gradient)` by the lecture's Lemma 4."""
    if request.gamma or request.delta or request.per_norm is False:
        raise ValueError(
            "a deterministic learner's level is its move per unit of gradient; give no gamma, delta or per_norm"
        )
    point, follower = np.asarray(learner.choose()), getattr(learner, "follower", None)
    if point.ndim != 1:
        raise ValueError("choose() gives no point; a randomised learner needs probabilities() or sample(count, seed)")
    geometry = Geometry(
        claim=stated_terms(learner, dataclasses.replace(request, per_norm=None)).claim,
        dual_norm=_length,
        error=request.tolerance or 1e-9,
    )
    held = False
    if isinstance(follower, RegularizerFollower):
        error = follower.region.radius * (1e-12 if isinstance(follower.regularizer, Euclidean) else 1e-4)
        geometry = dataclasses.replace(
            geometry, dual_norm=follower.regularizer.dual_norm, error=request.tolerance or error
        )
        if request.level is None and not follower.leading:
            held = learner.tuning is None
            geometry = dataclasses.replace(
                geometry, claim=lambda now: 1 / now.scale if now.scale else math.inf, hold=_hold_scale
            )
    table, arena = _gradients(request, len(point), geometry.dual_norm, getattr(learner, "lipschitz", None))
    subject, run, curvatures = Pointwise(learner, geometry), Run(len(table)), [0.0]
    plays = [subject.play]
    for gradient in table:
        step = subject.probe((gradient,))
        run.record(subject, (gradient,), step)
        if step.after is not None and step.claimed and step.claimed < math.inf and step.level > 0:
            size = geometry.dual_norm(gradient)
            work = float((subject.play - step.after) @ gradient) + geometry.error * size
            curvatures.append((step.level * size) ** 2 / (step.claimed * work) if work > 0 else math.inf)
        subject = subject.after((gradient,))
        plays.append(subject.play)
    run.consider(run.search(arena, POINT_PROBES if request.search is None else request.search, request.generator))
    curves = _regrets(np.array(plays), table, _best_losses(learner, table))
    if isinstance(follower, RegularizerFollower) and geometry.hold:
        run.checks.append(Check("Lecture Lemma 4, scale × squared move / <move, gradient>", max(curvatures), 1.0))
        if learner.rounds == 0 and not held:
            lookahead = float(curves["lookahead_regrets"][-1]) - geometry.error * sum(map(geometry.dual_norm, table))
            run.checks.append(
                Check("Be the leader: look-ahead regret within the penalty", lookahead, learner.scale * follower.spread)
            )
    if held:
        run.notes.append(HELD)
    return run.result(learner, "move per unit of the gradient's norm (the lecture's Lemma 4)", _movement, **curves)


def _movement(step: Step) -> str:
    assert step.before is not None and step.after is not None
    smaller = ", and it moves about as far however much those losses shrink" if step.jumps else ""
    return f"the point moved by {shown(_length(step.before - step.after))}{smaller}"


def _examples(learner: Any, request: Request, width: int) -> tuple[list[Row], Floats | None, Arena]:
    """The rows to play, the table of them if the losses are linear, and what the search may use."""
    curved = isinstance(learner, ObjectivePerturbation) and learner.loss != "linear"
    if curved or (isinstance(request.losses, tuple) and np.ndim(request.losses[0]) == 2):
        if request.losses is None:
            raise ValueError("this loss needs examples; give losses=(X, y), with one array for each argument of update")
        parts = request.losses if isinstance(request.losses, tuple) else (request.losses,)
        if len(set(map(len, parts))) != 1 or not len(parts[0]):
            raise ValueError("the arrays in losses must have the same number of rows, and at least one")
        if request.per_norm:
            raise ValueError("per_norm needs losses that are vectors")
        rows: list[Row] = list(zip(*map(np.asarray, parts), strict=True))
        return rows, None, Arena(size=0, examples=rows)
    if isinstance(learner, ObjectivePerturbation):
        table, arena = _gradients(request, width, _length, learner.lipschitz)
    elif width == 1 and request.losses is None:
        raise ValueError("this learner's draws do not show how many losses it takes; give a table of losses")
    else:
        table = request.table(Arena(size=width if width > 1 else 0))
        arena = box_around(table, request.losses is not None)
    return [(row,) for row in table], table, arena


def _mean_play(learner: Any, seed: int, size: int) -> Floats | None:
    """An estimate of the mean play, where a whole number stands for that expert's corner of the simplex."""
    plays = draw(learner, _DRAWS_PER_ROUND, seed)
    if plays.shape[1] == size:
        return np.asarray(plays.mean(axis=0))
    if plays.shape[1] == 1 and np.isin(plays, np.arange(size)).all():
        return np.bincount(plays[:, 0].astype(np.int64), minlength=size) / len(plays)
    return None


def _lemma_5(confirmed: list[tuple[Sampled, Row, Step]], largest: float) -> list[Check]:
    """pₜ ≤ exp(|ℓ|₁ / scale) pₜ₊₁ for every action, and so E ⟨wₜ − wₜ₊₁, ℓ⟩ ≤ N m b² / scale for losses up to b."""
    sampling, actions = confirmed[0][0].sampling, confirmed[0][0].learner.actions
    ratios = [
        step.level * sampling.terms.norm(row) * state.learner.scale / (row[0].sum() or math.inf)
        for state, row, step in confirmed
    ]
    terms = []
    for state, row, _ in confirmed:
        # The same noise on both sides makes most terms 0, and the empirical Bernstein bound sharp.
        moves = np.subtract(*state.sides(row, sampling.draws))
        terms.append(moves @ row[0] * state.learner.scale / largest**2)
    width = 2 * actions.size * max(state.learner.scale for state, _, _ in confirmed) / largest
    cost = math.log(2 / sampling.risk) / (np.size(terms) - 1)
    mean = float(np.mean(terms)) - math.sqrt(2 * np.var(terms, ddof=1) * cost) - 7 / 3 * width * cost
    return [
        Check("Lecture Lemma 5, scale × divergence / total loss", max(ratios), 1.0),
        Check("Lecture Lemma 5, scale × mean stability term", max(mean, 0.0), float(actions.items * actions.size)),
    ]


def audit_sampled(learner: Any, request: Request) -> Audit:
    """Audit a learner with `sample(count, seed)` and `update(...)`."""
    if (request.gamma or 1) > 1:
        raise ValueError("gamma above 1 needs exact probabilities, and this learner can only be sampled")
    width = draw(copy.deepcopy(learner), 1, 0).shape[1]
    rows, table, arena = _examples(learner, request, width)
    terms, run = stated_terms(learner, request), Run(len(rows))
    ours = isinstance(learner, Combinatorial | ObjectivePerturbation)
    held = ours and request.level is None and learner.tuning is None
    if isinstance(learner, Combinatorial) and request.level is None:  # its own level is for losses in [0, 1]
        unit, span = terms.claim, arena.high - arena.low
        terms = dataclasses.replace(terms, claim=lambda now: (level := unit(now)) and level * span)
    # The risk is shared among the measured rounds, the witness and Lemma 5.
    risk = (1 - request.confidence) / (MEASURED_ROUNDS + 2)
    draws, generator = max(request.samples // 50, min(request.samples // 5, 1000)), request.generator
    sampling = Sampling(terms=terms, generator=generator, draws=draws, risk=risk, hold=_hold_scale if held else None)
    subject, means = Sampled(copy.deepcopy(learner), sampling), []
    measured = set(np.geomspace(1, len(rows), MEASURED_ROUNDS).round() - 1)
    confirmed = []
    for t, row in enumerate(rows):
        step = subject.confirm(row, draws) if t in measured else None
        run.record(subject, row, step)
        confirmed += [(subject, row, step)] if step else []
        if table is not None:
            means.append(_mean_play(subject.learner, sampling.seed(), arena.size))
        subject = subject.after(row)

    guess = run.search(arena, SAMPLED_PROBES if request.search is None else request.search, generator) or run.worst
    assert guess is not None and isinstance(guess.place.subject, Sampled)
    step = guess.place.subject.confirm(guess.row, request.samples)
    run.consider(guess._replace(step=step))
    confirmed.append((guess.place.subject, guess.row, step))
    steady = held or getattr(learner, "tuning", None) is not None
    if isinstance(learner, Combinatorial) and learner.actions.signed_costs and arena.low == 0 and steady:
        run.checks += _lemma_5(confirmed, arena.high)
    curves = {}
    if table is not None and all(mean is not None for mean in means):
        means.append(_mean_play(subject.learner, sampling.seed(), arena.size))
        best = table.cumsum(axis=0).min(axis=1) if width < arena.size else _best_losses(learner, table)
        curves = _regrets(np.array(means), table, best)
    if held:
        run.notes.append(HELD)
    if curves:
        run.notes.append(f"The regrets are estimates from {_DRAWS_PER_ROUND} draws a round.")
    return run.result(learner, terms.name, lambda step: step.event, confidence=request.confidence, **curves)
