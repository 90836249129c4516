"""Each baseline against a slow twin from its textbook's formula, and its bound against hard losses."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import hedgerow as hr

ARMS = 4
LOSSES = np.random.default_rng(1).random((240, ARMS)) ** [1, 1, 2, 1]
LOSSES[::3] = LOSSES[::3].round()


class SlowThompson:
    def __init__(self, arms, seed):
        self.ones, self.zeros, self.generator = np.zeros(arms), np.zeros(arms), np.random.default_rng(seed)

    def choose(self):
        return int(np.argmin(self.generator.beta(1 + self.ones, 1 + self.zeros)))

    def update(self, arm, loss):
        lost = loss if loss in (0, 1) else self.generator.random() < loss
        (self.ones if lost else self.zeros)[arm] += 1


class SlowUCB:
    """In rewards, as Auer, Cesa-Bianchi and Fischer state it."""

    def __init__(self, arms, seed):
        self.rewards, self.decisions = [[] for _ in range(arms)], 0

    def choose(self):
        t, arms = self.decisions, len(self.rewards)
        self.decisions += 1
        if unheard := [arm % arms for arm in range(t, t + arms) if not self.rewards[arm % arms]]:
            return unheard[0]
        return int(np.argmax([np.mean(seen) + math.sqrt(2 * math.log(t) / len(seen)) for seen in self.rewards]))

    def update(self, arm, loss):
        self.rewards[arm].append(1 - loss)


class SlowAdaHedge:
    """Figure 1 of de Rooij, van Erven, Grünwald and Koolen, Follow the Leader If You Can, Hedge If You Must."""

    def __init__(self, arms, seed):
        self.totals, self.gap = np.zeros(arms), 0.0

    def mix(self, totals):
        least = totals.min()
        if self.gap == 0:
            return (totals == least) / (totals == least).sum(), least
        rate = math.log(len(totals)) / self.gap
        weights = np.exp(-rate * (totals - least))
        return weights / weights.sum(), least - math.log(weights.mean()) / rate

    def probabilities(self):
        return self.mix(self.totals)[0]

    def update(self, losses):
        weights, before = self.mix(self.totals)
        self.totals = self.totals + losses
        self.gap += max(0, weights @ losses - (self.mix(self.totals)[1] - before))


class SlowFixedShare:
    """Section 5.2 of Cesa-Bianchi and Lugosi, tuned to two switches."""

    def __init__(self, arms, seed):
        rounds = len(LOSSES)
        self.share = share = 2 / (rounds - 1)
        entropy = -share * math.log(share) - (1 - share) * math.log(1 - share)
        self.rate = math.sqrt(8 / rounds * (3 * math.log(arms) + (rounds - 1) * entropy))
        self.weights = np.ones(arms)

    def probabilities(self):
        return self.weights / self.weights.sum()

    def update(self, losses):
        moved = self.weights * np.exp(-self.rate * losses)
        self.weights = self.share * moved.sum() / len(moved) + (1 - self.share) * moved


@pytest.mark.parametrize("timing", [{}, {"delay": 7}, {"batch": 16, "delay": 1}], ids=str)
@pytest.mark.parametrize(
    ("name", "twin"), [("ucb", SlowUCB), ("adahedge", SlowAdaHedge), ("fixed-share:switches=2", SlowFixedShare)]
)
def test_a_baseline_meets_its_twin_in_every_run(name, twin, timing):
    environments = {"table": LOSSES, "coins": hr.Bernoulli([0.5, 0.3, 0.6, 0.4]), "spite": hr.Adversary(ARMS)}
    if name != "ucb":  # rounding settles which of two equal weights the adversary picks on
        environments["spite"] = hr.Adversary(ARMS, lambda round, probabilities: probabilities ** np.arange(1, 5))
    for label, environment in environments.items():
        rounds = 40 if (name, label) == ("ucb", "spite") else len(LOSSES)
        ours, slow = hr.simulate([name, twin], environment, rounds=rounds, seeds=2, **timing).curves
        np.testing.assert_allclose(ours.regrets, slow.regrets, atol=1e-7)


@pytest.mark.parametrize(
    "tallies",
    [[(0, 0), (1, 0), (0, 3)], [(1, 1), (2, 7), (0, 2)], [(400, 600), (41, 59), (3, 5)], [(1, 900), (0, 500)]],
)
def test_thompson_sampling_draws_from_its_posteriors(tallies):
    learner, count = hr.learner("thompson", len(tallies), seed=0), 200_000
    for arm, (ones, zeros) in enumerate(tallies):
        for loss in [1] * ones + [0] * zeros:
            learner.choose()
            learner.update(arm, loss)
    grid = np.linspace(0, 1, 200_001)
    above = np.array([stats.beta.sf(grid, 1 + ones, 1 + zeros) for ones, zeros in tallies])
    middles = (above[:, 1:] + above[:, :-1]) / 2
    chances = np.array([-np.diff(row) @ np.delete(middles, arm, 0).prod(axis=0) for arm, row in enumerate(above)])
    drawn = np.bincount(learner.sample(count, seed=1))
    assert stats.chisquare(drawn, count * chances / chances.sum()).pvalue > 0.001


@pytest.mark.parametrize("timing", [{}, {"delay": 20, "batch": 10}], ids=str)
def test_thompson_sampling_has_its_twins_regret(timing):
    ours = hr.simulate("thompson", LOSSES[:100], seeds=3000, **timing).runs["regret"]
    slow = hr.simulate(SlowThompson, LOSSES[:100], seeds=300, **timing).runs["regret"]
    assert stats.ks_2samp(ours, slow).pvalue > 0.001


def test_only_true_bounds_are_shown():
    names = ["thompson", "ucb", "adahedge", "fixed-share"]

    def shown(**options):
        frame = hr.simulate(names, ["alternating", "switch", "best-loss:50"], rounds=600, arms=2, **options).frame
        assert (frame["low"] <= frame["guarantee"]).all()
        return set(frame.drop_nulls("guarantee")["learner"])

    assert shown() == {"adahedge", "fixed-share"}
    assert shown(switches=3) == shown(switches="any") == {"fixed-share"}
    assert shown(delay=1) == shown(batch=2) == set()


@pytest.mark.parametrize("switches", [0, 1, 2])
def test_fixed_shares_bound_holds_on_every_short_sequence(switches):
    closest = 0.0
    for winners in itertools.product(range(2), repeat=7):
        losses, learner = np.eye(2)[list(winners)], hr.learner("fixed-share:share=0.2:scale=0.7", 2)
        best = hr.LossTable(losses).best_losses(np.array([7]), switches)[0]
        closest = max(closest, (learner.run(losses).losses.sum() - best) / learner.guarantee_after(7, switches))
    assert 0.6 < closest <= 1
