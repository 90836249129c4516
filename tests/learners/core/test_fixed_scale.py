"""At a fixed scale a certificate derives its stability from its regret, so `regret <= bound` cannot fail there.

These tests sum both from the formulas instead, with the slow twins of the potentials.
"""

import numpy as np
import pytest
import twins

import hedgerow as hr

SCALE, LOSSES = 3.0, np.random.default_rng(0).random((25, 4))
every_potential = pytest.mark.parametrize(
    "potential", [hr.Shannon(), hr.Tsallis(), hr.LogBarrier(), hr.Gumbel()], ids=repr
)


def assert_matches_the_sums(learner, potential, losses, discount=1.0):
    """Regret is Σ ⟨p, ℓ⟩ − min L, stability is Σ ⟨p, ℓ⟩ − [Ψ(L + ℓ) − Ψ(L)], and the penalty covers Ψ(L) − min L."""
    totals, faded, own, gaps, value = np.zeros(losses.shape[1]), np.zeros(losses.shape[1]), 0.0, 0.0, 0.0
    for row in losses:
        charged = twins.evaluate(potential, faded, SCALE)[1] @ row
        totals, faded, before = totals + row, discount * faded + row, value
        value = twins.evaluate(potential, totals, SCALE)[0]
        own, gaps = own + charged, gaps + charged - (value - before)
    certificate = learner.certificate()
    assert certificate.regret == pytest.approx(own - totals.min(), abs=1e-7)
    assert certificate.stability == pytest.approx(gaps, abs=1e-7)
    assert certificate.penalty >= value - totals.min()


@pytest.mark.parametrize("potential", [hr.Shannon(), hr.Tsallis(), hr.LogBarrier(), hr.Laplace()], ids=repr)
@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_experts(potential, discount):
    learner = hr.Experts(4, potential=potential, scale=SCALE, discount=discount)
    learner.run(LOSSES)
    assert_matches_the_sums(learner, potential, LOSSES, discount)


def estimates_of(trace):
    return np.eye(4)[trace.choices] * (trace.losses / trace.probabilities)[:, None]


@every_potential
@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_a_bandit_on_its_estimates(potential, discount):
    bandit = hr.Bandit(4, potential=potential, scale=SCALE, estimator="importance", discount=discount, seed=0)
    assert_matches_the_sums(bandit, potential, estimates_of(bandit.run(LOSSES)), discount)


@every_potential
def test_a_bandit_with_experts_on_their_estimates(potential):
    advice = np.random.default_rng(1).dirichlet(np.ones(4), (len(LOSSES), 3))
    router = hr.BanditWithExperts(3, 4, potential=potential, scale=SCALE, estimator="importance", seed=0)
    estimates = estimates_of(router.run(advice, LOSSES))
    assert_matches_the_sums(router, potential, np.einsum("tea,ta->te", advice, estimates))


def test_a_false_loss_that_the_bound_absorbs_fails_the_sums():
    learner = hr.Hedge(4, scale=SCALE)
    learner.run(LOSSES)
    learner.leader.state.own_loss += 1e6
    assert learner.certificate().regret <= learner.certificate().bound
    with pytest.raises(AssertionError):
        assert_matches_the_sums(learner, hr.Shannon(), LOSSES)
