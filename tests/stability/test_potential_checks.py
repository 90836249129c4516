import numpy as np
import pytest
from scipy import special, stats

import hedgerow as hr
from hedgerow.potentials.catalogue import POTENTIALS


@pytest.mark.parametrize("name", POTENTIALS)
def test_every_built_in_passes(name):
    for experts, scale in ((2, 1e-6), (5, 1.0), (40, 1e6)):
        result = hr.check_potential(name, experts, scale=scale, points=80)
        assert result.passed, str(result)
        assert len(result.checks) == 5


@pytest.mark.parametrize("name", ["shannon", "tsallis", "logbarrier", "gamma", "laplace"])
def test_the_level_and_the_factor_of_two_are_attained(name):
    result = hr.check_potential(name)
    assert result.consistency.measured == pytest.approx(result.consistency.limit, rel=0.01)
    assert result.stability.measured == pytest.approx(2 * result.consistency.limit, rel=0.01)
    assert not hr.check_potential(name, level=0.95 * result.consistency.limit).stability.holds


@pytest.mark.parametrize(
    "potential",
    [
        hr.Noise(stats.logistic(), hazard=1),
        hr.Noise(stats.uniform()),
        hr.Separable(lambda p: p**3, lambda p: 3 * p**2),
        hr.Separable(lambda p: 1 / p, lambda p: -(p**-2), hazard=0.5, gamma=2),
    ],
    ids=repr,
)
def test_a_users_potential_passes(potential):
    result = hr.check_potential(potential, points=60)
    assert result.passed, str(result)


def test_a_false_level_fails_at_its_witness():
    check = hr.check_potential("gaussian", level=2).consistency
    totals, added = check.witness
    before, after = (hr.Gaussian().probabilities(losses)[added.argmax()] for losses in (totals, totals + added))
    assert not check.holds
    assert np.log(before / after) / added.max() >= check.measured > 2
    assert not hr.check_potential("shannon", gamma=1.5, level=100).passed


def test_experts_that_share_their_losses_are_not_positive_off_diagonal():
    sharing = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]])
    result = hr.check_potential(lambda totals: special.softmax(-sharing @ totals), 3, level=1)
    assert result.consistency.holds
    assert not result.off_diagonal.holds


def test_a_false_penalty_or_value_fails():
    class Boastful(hr.Tsallis):
        def penalty(self, experts, scale, spread=None):
            return 0.9 * super().penalty(experts, scale)

    class Halved(hr.Tsallis):
        def evaluate(self, cumulative_losses, scale=1.0):
            value, probabilities = super().evaluate(cumulative_losses, scale)
            return value / 2, probabilities

    assert not hr.check_potential(Boastful()).penalty.holds
    assert not hr.check_potential(Halved()).gradient.holds
