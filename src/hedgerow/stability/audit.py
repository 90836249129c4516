"""The audit of a learner's one-step stability."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

import numpy as np

from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.leader_bandit import LeaderBandit
from hedgerow.learners.convex.followers import PotentialFollower
from hedgerow.learners.convex.regularized import RegularizedLeader
from hedgerow.learners.recipes import Name
from hedgerow.stability.distributions import audit_bandit, audit_full_information
from hedgerow.stability.divergences import as_delta, as_gamma
from hedgerow.stability.named import DEFAULT_SIZE, learner_to_audit
from hedgerow.stability.points import audit_deterministic, audit_sampled
from hedgerow.stability.results import Audit
from hedgerow.stability.run import Request
from hedgerow.stability.search import Arena
from hedgerow.stability.subjects import Rule
from hedgerow.support.checks import Seed, as_count, as_number, own_generator

MOST_ROUNDS, MOST_PROBES, MOST_SAMPLES = 1_000_000, 10_000_000, 10_000_000


def audit(
    learner: Any, losses: Any = None, *, level: float | None = None, gamma: float | None = None,
    delta: float | None = None, per_norm: bool | None = None, rounds: int = 200, search: int | None = None,
    samples: int = 100_000, confidence: float = 0.999, tolerance: float | None = None, advice: Any = None,
    seed: Seed = 0,
) -> Audit:  # fmt: skip
    """Measure D(this round's play, the next round's) along a run, and search for the losses that make it worst.

    The learner is copied and never changed. One-step stability is not a privacy guarantee.

    Args:
        learner: One of ours, or its name as in `simulate`; a function from cumulative losses to probabilities; or an
            object with `update(losses)` and one of `probabilities()`, `sample(count, seed)` or, if it is
            deterministic, `choose()`.
        losses: Rounds × choices, or a tuple with an array for each argument of `update`. The search keeps to their
            range. By default, `rounds` random rows.
        level: The claim to test. By default the learner's own: ours know theirs, and yours may set `stability_level`.
        gamma: Above 1, measure the Tsallis max-divergence.
        delta: Above 0, measure the approximate max-divergence.
        per_norm: Divide by the round's largest loss (Definition 2.2). A `level` is otherwise that of Definition 2.1,
            except for a bandit, whose estimates have no bound: its level is Lemma 4.1's, per unit of loss.
        search: How many steps the search may try.
        samples: For a sampled learner, the draws on each side of the witness.
        confidence: For a sampled learner, the least chance that a true claim is left standing.
        tolerance: The error in each probability, or in a point, if your learner solves only approximately.
        advice: A row for each round, for a `BanditWithExperts`. Random by default.

    >>> hr.audit(hr.Hedge(5, scale=10)).verdict
    'holds'
    >>> hr.audit(hr.Hedge(5, scale=2), level=0.1).verdict
    'violated'
    """
    request = Request(
        losses=losses, advice=advice, per_norm=per_norm,
        level=None if level is None else as_number(level, "level", least=0),
        gamma=None if gamma is None else as_gamma(gamma), delta=None if delta is None else as_delta(delta),
        rounds=as_count(rounds, "rounds", most=MOST_ROUNDS),
        search=None if search is None else as_count(search, "search", least=0, most=MOST_PROBES),
        samples=as_count(samples, "samples", least=100, most=MOST_SAMPLES),
        confidence=as_number(confidence, "confidence", above=0, below=1),
        tolerance=None if tolerance is None else as_number(tolerance, "tolerance", least=0, below=1),
        generator=own_generator(seed),
    )  # fmt: skip
    if request.delta and (request.gamma or 1) > 1:
        raise ValueError("give a delta above 0 or a gamma above 1; no divergence has both")
    if isinstance(learner, str):
        rounds, size = (request.rounds, DEFAULT_SIZE) if losses is None else request.table(Arena(size=0)).shape
        learner = learner_to_audit(Name.parse(learner), size, rounds, seed)
        if callable(learner) and losses is None:
            losses = Arena(size=size).table(rounds, own_generator(seed))
            request = dataclasses.replace(request, losses=losses)
    if advice is not None and not isinstance(learner, BanditWithExperts):
        raise ValueError("only a BanditWithExperts takes advice")
    return _audit_by_kind(learner, request)


def _audit_by_kind(learner: Any, request: Request) -> Audit:
    if isinstance(learner, LeaderBandit):
        return audit_bandit(learner, request)
    if isinstance(learner, RegularizedLeader) and isinstance(learner.follower, PotentialFollower):
        return audit_full_information(learner.follower.experts, request, learner)
    if isinstance(learner, type):
        raise ValueError(f"{learner.__name__} is a class; give a learner made from it")
    if getattr(learner, "feedback", None) == "bandit":
        raise ValueError("Lemma 4.1 asks the full-information learner inside a bandit to be stable; audit that one")
    if hasattr(learner, "update"):
        if hasattr(learner, "probabilities"):
            return audit_full_information(copy.deepcopy(learner), request, learner)
        if hasattr(learner, "sample"):
            return audit_sampled(learner, request)
        if hasattr(learner, "choose"):
            return audit_deterministic(copy.deepcopy(learner), request)
    elif callable(learner):
        if request.losses is None:
            raise ValueError("a function does not show how many losses it takes; give a table of losses")
        return audit_full_information(Rule(learner, np.zeros(request.table(Arena(size=0)).shape[1])), request, learner)
    raise ValueError(
        f"cannot audit {type(learner).__name__}: a learner needs update(losses), and probabilities(), "
        "sample(count, seed) or choose(); for a potential, use check_potential"
    )
