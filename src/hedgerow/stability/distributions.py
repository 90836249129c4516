"""Audits of learners whose probabilities are known: with full information, and under bandit feedback."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np

from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.leader_bandit import LeaderBandit
from hedgerow.learners.core.leader import Leader
from hedgerow.learners.core.roster import Name, Roster
from hedgerow.learners.experts.experts import Experts
from hedgerow.learners.recipes import Exp3
from hedgerow.potentials.perturbations import Laplace
from hedgerow.potentials.regularizers import Softmax
from hedgerow.stability.lemmas import bandit_regret_bound, stability_regret_bound
from hedgerow.stability.precision import EXACT, Precision, precision_like, precision_of
from hedgerow.stability.results import Audit, Check
from hedgerow.stability.run import HELD, Request, Run, box_around, falling_choice
from hedgerow.stability.search import Arena
from hedgerow.stability.subjects import Exact, Held, Rule, Terms
from hedgerow.support.checks import Floats, as_number

PROBES = 1500


def stated_terms(learner: Any, request: Request) -> Terms:
    """The claim in the request, or else in the learner's `stability_level` and `delta`."""

    def claim(now: Any) -> float | None:
        level = getattr(now, "stability_level", None) if request.level is None and asks_own else request.level
        return level if level is None or level == math.inf else as_number(level, "stability_level", least=0)

    own_delta = getattr(learner, "delta", 0.0) if hasattr(learner, "stability_level") else 0.0
    gamma = request.gamma or 1.0
    delta = (own_delta if gamma == 1 else 0.0) if request.delta is None else request.delta
    asks_own = gamma == 1 and delta >= own_delta and not request.per_norm
    return Terms(claim=claim, gamma=gamma, delta=delta, per_norm=bool(request.per_norm))


def _potential_terms(leader: Leader, request: Request, width: float, size: float) -> Terms:
    """Proposition 3.5, sharpened: D∞,γ ≤ (h / scale) × the losses' range. A smaller γ or a δ only lowers it."""
    gamma, hazard = leader.constants[:2]
    asked = dataclasses.replace(
        stated_terms(None, request), precision=_precision(request, precision_of(leader.potential))
    )
    if request.level is not None:
        return asked
    per_norm = request.per_norm is not False
    factor = width / size if per_norm else width
    asked = dataclasses.replace(asked, gamma=request.gamma or (1.0 if request.delta else gamma), per_norm=per_norm)
    if hazard == math.inf or asked.gamma > gamma:
        return asked
    return dataclasses.replace(asked, claim=lambda now: factor * hazard / now.scale if now.scale else math.inf)


def _precision(request: Request, usual: Precision) -> Precision:
    return usual if request.tolerance is None else Precision(max(request.tolerance, usual.relative), request.tolerance)


def _core_of(learner: Experts | LeaderBandit) -> Rule:
    """The full-information leader inside one of our learners, at this round's scale."""
    leader = learner.leader
    return Rule(functools.partial(leader.potential.probabilities, scale=leader.scale), leader.lags(), leader.scale)


def _in_order(request: Request, names: list[Name], noun: str) -> Request:
    """The request with its columns of losses, if they have names, in the learner's order."""
    if request.losses is None:
        return request
    return dataclasses.replace(request, losses=Roster(names, noun).in_order(request.losses, "losses", columns=True))


def _regrets(plays: Floats, table: Floats) -> tuple[Floats, Floats, Floats]:
    """After each round: the regret, the look-ahead learner's regret, and the best loss."""
    best = table.cumsum(axis=0).min(axis=1)
    return (plays[:-1] * table).sum(axis=1).cumsum() - best, (plays[1:] * table).sum(axis=1).cumsum() - best, best


def audit_full_information(learner: Any, request: Request, name: object) -> Audit:
    """Audit a learner with `probabilities()` and `update(losses)`."""
    first = learner.probabilities()
    if isinstance(learner, Experts):
        request = _in_order(request, learner.experts, "expert")
    table = request.table(Arena(size=np.size(first)))
    arena, run = box_around(table, request.losses is not None), Run(len(table))
    steady = True
    if isinstance(learner, Experts):
        leader = learner.leader
        terms = _potential_terms(leader, request, arena.high - arena.low, max(arena.high, -arena.low))
        steady = not leader.self_tuned and leader.discount == 1
    else:
        terms = dataclasses.replace(
            stated_terms(learner, request), precision=_precision(request, precision_like(first))
        )
    held = not steady and request.level is None
    subject = Held(learner, terms, _core_of) if held else Exact(learner, terms)
    if held:
        run.notes.append(HELD)
    plays = [subject.play]
    for losses in table:
        run.record(subject, (losses,), subject.probe((losses,)))
        subject = subject.after((losses,))
        plays.append(subject.play)
    run.consider(run.search(arena, PROBES if request.search is None else request.search, request.generator))

    played, shifted = np.array(plays), table - np.minimum(table.min(axis=1, keepdims=True), 0)
    regrets, lookahead, best = _regrets(played, shifted)
    error = (terms.precision.relative + terms.precision.absolute * arena.size) * float(shifted.max(axis=1).sum())
    bounds = _lemma_3_1(run, terms, held, played, shifted, (regrets, lookahead, best), error)
    if isinstance(learner, Experts) and steady:
        _lecture_checks(run, learner, played, table, float(lookahead[-1]) - error, terms.precision)
    return run.result(name, terms.name, falling_choice(terms.gamma), regrets, lookahead, bounds)


def _lemma_3_1(
    run: Run, terms: Terms, held: bool, plays: Floats, table: Floats, curves: tuple[Floats, ...], error: float
) -> Floats | None:
    """Check the lemma at the claimed level, and return its bound at the level that the run really had."""
    regrets, lookahead, best = curves
    largest = float(table.max())

    def bound(level: float, t: int) -> float:
        ahead = max(lookahead[t], -best[t])
        return stability_regret_bound(
            min(level, 1e3), best[t], ahead, delta=terms.delta, rounds=t + 1, largest_loss=largest
        )

    claimed = float(np.max(np.array(run.claims) * [terms.norm(row) for row in run.rows]))
    if not held and not math.isnan(claimed):
        run.checks.append(
            Check(
                "Lemma 3.1, regret at the claimed level", float(regrets[-1]) - 2 * error, bound(claimed, len(table) - 1)
            )
        )
    levels = np.maximum.accumulate([EXACT.divergence(p, q, 1.0, terms.delta) for p, q in itertools.pairwise(plays)])
    bounds = np.array([bound(level, t) for t, level in enumerate(levels)]) + error
    return bounds if bounds[-1] < math.inf else None


def _lecture_checks(
    run: Run, learner: Experts, plays: Floats, table: Floats, lookahead: float, precision: Precision
) -> None:
    potential, scale, experts = learner.potential, learner.scale, table.shape[1]
    moves, sizes = plays[:-1] - plays[1:], np.abs(table).max(axis=1)
    slack, sizes = 2 * (precision.relative + experts * precision.absolute), np.where(sizes > 0, sizes, math.inf)
    if learner.rounds == 0 and not learner.leader.has_prior:
        penalty = potential.penalty(experts, scale, float(np.ptp(table, axis=1).sum()))
        run.checks.append(Check("Be the leader: look-ahead regret within the penalty", lookahead, penalty))
    if isinstance(potential, Softmax):  # entropy is 1-strongly convex in the 1-norm
        lengths = np.maximum(np.abs(moves).sum(axis=1) - slack, 0) / sizes
        run.checks.append(Check("Lecture Lemma 4, move per unit of loss", float(lengths.max()), 1 / scale))
    if isinstance(potential, Laplace) and table.min() >= 0:
        gains = np.maximum((moves * table).sum(axis=1) / sizes - slack, 0) / sizes
        run.checks.append(
            Check("Lecture Lemma 5, stability term per squared loss", float(gains.max()), experts / scale)
        )


def audit_bandit(original: LeaderBandit, request: Request) -> Audit:
    """Audit the leader inside one of our bandits, on the estimates that a run feeds it, as Lemma 4.1 requires."""
    bandit: Any = copy.deepcopy(original)
    if original.potential is None:
        bandit = Exp3(original.arms, bounds=original.bounds, floor=original.options()["floor"], seed=request.generator)
    leader, (low, high) = bandit.leader, bandit.bounds
    request = _in_order(request, bandit.arms, "arm")
    table = request.table(Arena(size=len(bandit.arms), low=low, high=high))
    for extreme in (table.min(), table.max()):
        bandit.unit_loss(float(extreme), None)
    before, positions = bandit.certificate(), {arm: at for at, arm in enumerate(bandit.arms)}
    fresh = before.rounds + before.unheard == 0 and leader.discount == 1
    if request.level is not None and request.per_norm is not False:
        gamma = request.gamma or (1.0 if request.delta else leader.constants.gamma)
        request = dataclasses.replace(request, per_norm=True, gamma=gamma)
    # With no bound on the estimates, the potential makes no claim that is not per unit of loss.
    terms, run = _potential_terms(leader, request, 1.0, 1.0), Run(len(table))
    if request.level is None and not terms.per_norm:
        terms = dataclasses.replace(terms, claim=lambda now: None)
    plays = [leader.probabilities()]
    for losses, advice in zip(table, _advice(bandit, request, len(table)), strict=True):
        decision = bandit.choose(*advice)
        core, totals = Exact(_core_of(bandit), terms), leader.cumulative_losses()
        bandit.update(decision.id, loss=float(losses[positions[decision.arm]]))
        fed = leader.cumulative_losses() - totals
        fed -= fed.min()  # a loss common to all changes nothing
        fed[fed < 1e-12 * np.abs(totals).max()] = 0.0
        run.record(core, (fed,), core.probe((fed,)))
        plays.append(leader.probabilities())
    estimates = np.array([row[0] for row in run.rows])
    arena = box_around(estimates, given=True)
    run.consider(run.search(arena, PROBES if request.search is None else request.search, request.generator))

    played, bounds = np.array(plays), None
    regrets, lookahead, _ = _regrets(played, estimates)
    if fresh and terms.per_norm and terms.gamma <= 2 and not terms.delta and not np.isnan(run.claims).any():
        weighted = zip(run.claims, estimates, played, strict=False)
        penalty = leader.potential.penalty(len(leader), leader.scale, float(estimates.max(axis=1).sum()))
        bounds = np.cumsum([bandit_regret_bound(level, terms.gamma, y, p, 0.0) for level, y, p in weighted]) + penalty
        run.checks.append(Check("Lemma 4.1, regret on the estimates", float(regrets[-1]), float(bounds[-1])))
    if original.potential is None:
        run.notes.append("The default's guarantee rests on a gate, and on Exp3 behind it. This audit is of a new Exp3.")
    run.notes.append(
        "Levels and regrets are those of the bandit's potential on its estimated losses, before any floor or clip."
    )
    if leader.self_tuned or leader.discount < 1:
        run.notes.append(HELD)
    bounds = bounds if request.level is None else None  # a level that the caller states may be false
    return run.result(original, terms.name, falling_choice(terms.gamma), regrets, lookahead, bounds)


def _advice(bandit: LeaderBandit, request: Request, rounds: int) -> list[tuple[Any, ...]]:
    if not isinstance(bandit, BanditWithExperts):
        return [()] * rounds
    if request.advice is None:
        picks = request.generator.integers(len(bandit.arms), size=(rounds, len(bandit.experts)))
        return [([bandit.arms[arm] for arm in row],) for row in picks]
    if len(request.advice) != rounds:
        raise ValueError(f"advice has {len(request.advice)} rounds, but the losses have {rounds}")
    return [(row,) for row in request.advice]
