"""The steps of the bandits' proofs in docs/proofs.md, each checked on the real learner."""

import copy
import math

import numpy as np
import pytest

import hedgerow as hr
from hedgerow.learners.bandits.bounds import Setting

REGULARIZERS = [hr.Shannon(), hr.Tsallis(0.5), hr.Tsallis(0.9), hr.LogBarrier()]


def outcomes(learner, question, losses):
    """The chance and the gap of each arm that comes up in some draws. No gap is negative, so the rest cannot help."""
    tickets = dict(learner.issue(*question) for _ in range(150))
    before = learner.certificate().stability
    for arm, ticket in tickets.items():
        other = copy.deepcopy(learner)
        other.settle(ticket, losses[arm])
        yield ticket[1], other.certificate().stability - before


@pytest.mark.parametrize("potential", REGULARIZERS, ids=repr)
@pytest.mark.parametrize("estimator", ["importance", "implicit", "reduced-variance"])
@pytest.mark.parametrize("has_advice", [False, True], ids=["arms", "advice"])
def test_a_rounds_gap_is_within_its_cap_and_its_mean_within_the_variance(potential, estimator, has_advice):
    random, closest = np.random.default_rng(0), 0.0
    for seed in range(25):
        arms, scale = int(random.integers(2, 5)), 10 ** random.uniform(-1, 2)
        floor, allowed = random.choice([0, 0, 0.3, 0.9]) / arms, [None, list(range(1, arms))][seed % 2]
        options = {"potential": potential, "estimator": estimator, "scale": scale, "floor": floor, "seed": seed}
        history = np.tile(random.random(arms) < 0.7, (int(10 ** random.uniform(0, 2.5)), 1))
        if has_advice:
            learner, advice = hr.BanditWithExperts(3, arms, **options), random.dirichlet(np.full(arms, 0.3), 3)
            learner.run(np.tile(advice, (len(history), 1, 1)), history)
        else:
            learner = hr.Bandit(arms, **options)
            learner.run(history)
        setting = Setting(
            potential=potential, experts=3 if has_advice else arms, arms=arms, estimator=estimator, cap=1, floor=floor,
            has_advice=has_advice, masked=allowed is not None,
        )  # fmt: skip
        losses = [np.ones(arms), np.zeros(arms), 1.0 * (random.random(arms) < 0.5)][seed % 3]
        chances, gaps = np.array(list(outcomes(learner, (advice, allowed) if has_advice else (allowed,), losses))).T
        inflation = 1 / (1 - arms * floor)
        assert -1e-6 <= gaps.min() <= gaps.max() <= inflation + (estimator == "reduced-variance") + 1e-6
        bound = potential.constants(arms).hazard / (2 * scale) * inflation * setting.variance
        closest = max(closest, chances @ gaps / bound)
    assert 0.02 < closest <= 1


@pytest.mark.parametrize("potential", ["shannon", "tsallis"])
@pytest.mark.parametrize("delay", [1, 30])
def test_mean_regret_under_delay_is_within_the_guarantee(potential, delay):
    regrets = []
    for seed in range(3):
        bandit = hr.Bandit(2, potential=potential, estimator="importance", scale=300.0, seed=seed)
        decisions = []
        for t in range(3000):
            decisions.append(bandit.choose())
            if t >= delay:
                bandit.update(decisions[t - delay], loss=decisions[t - delay].arm)
        regrets.append(sum(decision.arm for decision in decisions))
    certificate = bandit.certificate()
    assert np.mean(regrets) <= certificate.guarantee < 1200
    assert "fixed in advance" in certificate.claim


def test_a_floor_enlarges_the_variance_and_adds_its_own_cost():
    bandit = hr.Exp3(4, scale=100.0, floor=0.05)
    bandit.run(np.zeros((5000, 4)))
    assert bandit.certificate().guarantee == pytest.approx(100 * math.log(4) + 4 * 5000 / (200 * 0.8) + 0.2 * 5000)
    uniform = hr.Bandit(4, floor=0.25)
    uniform.run(np.zeros((50, 4)))
    assert uniform.certificate().guarantee == 50


def test_a_clip_with_a_floor_promises_nothing():
    router = hr.EXP4(2, 2, clip=0.1, floor=1e-9)
    router.update(router.choose([0, 1]), loss=1)
    assert router.certificate().guarantee is None


@pytest.mark.parametrize("potential", ["tsallis", "logbarrier"])
def test_arms_added_before_the_first_round_give_the_learner_that_the_guarantee_assumes(potential):
    grown, fresh = hr.Bandit(1, potential=potential), hr.Bandit(50, potential=potential)
    for arm in range(1, 50):
        grown.add(arm)
    assert grown.scale == fresh.scale


def test_the_high_probability_bound_covers_newcomers_and_removals():
    for seed in range(10):
        bandit, random, regrets, late = hr.Bandit(3, seed=seed), np.random.default_rng(seed), {0: 0, 1: 0, 2: 0}, []
        for t in range(1, 1500):
            losses = {arm: float(random.random() < 0.9 - 0.15 * arm) for arm in regrets}
            decision = bandit.choose()
            regrets = {arm: regret + losses[decision.arm] - losses[arm] for arm, regret in regrets.items()}
            late.append((decision, losses[decision.arm]))
            if len(late) > 5:
                bandit.update(*late.pop(0))
            if t % 400 == 0:
                bandit.add(max(regrets) + 1), bandit.remove(min(regrets))
                regrets[max(regrets) + 1] = 0
                del regrets[min(regrets)]
            if t % 100 == 0:
                certificate = bandit.certificate()
                assert max(regrets.values()) <= certificate.high_probability_bound
                assert certificate.regret <= certificate.bound
        assert certificate.high_probability_bound < certificate.loss / 2
