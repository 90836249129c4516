"""The default bandit's guarantee, attacked a part at a time."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import hedgerow as hr
from hedgerow.learners.bandits.arms.thompson.kernels import SAMPLED

seeds, arm_counts, waits = st.integers(0, 10**6), st.integers(2, 4), st.sampled_from([0, 1, 5, 30])
floors = st.sampled_from([0.0, 0.05])
ADVERSARIES = {
    "pays the unlikely": lambda t, chances: 1.0 * (chances < chances.max()),
    "pays the last arm": lambda t, chances: np.eye(len(chances))[-1],
    "switches": lambda t, chances: np.eye(len(chances))[int(math.log(t + 1, 3)) % len(chances)],
}
DELAYS = {
    "always": lambda wait, arm, reward: wait,
    "hides rewards": lambda wait, arm, reward: wait * int(reward),
    "hides losses": lambda wait, arm, reward: wait * int(1 - reward),
    "hides an arm": lambda wait, arm, reward: wait * (arm > 0),
}
adversaries, delays = st.sampled_from(list(ADVERSARIES.values())), st.sampled_from(list(DELAYS.values()))


def mislead(bandit):
    """Make the sampler sure that only the first arm pays."""
    records = bandit._sampler.arms
    records["count"], records["wealth"], records["past_information"] = 1e6, 0, 0
    records["total"] = records["squares"] = 1e6 * (np.arange(len(records)) == 0)


def attack(bandit, rounds, adversary, delay, wait, masked=False):
    """Yield each decision's mask, probabilities, rewards and ticket, and the feedback that follows it."""
    due, arms = {}, len(bandit.arms)
    for t in range(rounds):
        allowed = np.arange(arms) != (t % (2 * arms) if masked else -1)
        chances = bandit.probabilities(allowed)
        rewards = adversary(t, chances)
        arm, ticket = bandit.issue(allowed)
        due.setdefault(t + delay(wait, arm, rewards[arm]), []).append((ticket, 1 - rewards[arm]))
        feedback = due.pop(t, [])
        yield allowed, chances, rewards, ticket, feedback
        for item in feedback:
            bandit.settle(*item)


@settings(max_examples=25)
@given(seeds, arm_counts, waits, floors, adversaries, delays, st.booleans())
def test_the_samplers_estimated_regret_never_passes_the_budget(seed, arms, wait, floor, adversary, delay, masked):
    bandit, estimates, closed = hr.Bandit(arms, floor=floor, seed=seed), np.zeros(arms), 0
    mislead(bandit)
    state = bandit._sampler.states[0]
    for t, (allowed, chances, rewards, ticket, _) in enumerate(attack(bandit, 400, adversary, delay, wait, masked)):
        arm, probability, share = ticket[:3]
        assert probability == pytest.approx(chances[arm], rel=1e-12)
        if share == SAMPLED:
            surprise = rewards[arm] - state.mean_reward
            estimates += allowed * surprise * (np.eye(arms)[arm] / probability - 1)
        closed += share != SAMPLED
        assert estimates.max() <= 4 * arms + wait + 1e-6
        state.floor_cost = -12 * math.sqrt(arms * (t + 1))  # takes away the budget's growth, so that it binds
    assert closed or adversary is not ADVERSARIES["pays the last arm"]


class SlowBlocks:
    """Self-tuned Exp3, which learns a block of decisions once all of it has been heard."""

    def __init__(self, arms):
        self.totals, self.block, self.unheard = np.zeros(arms), np.zeros(arms), set()
        self.gaps, self.scale = 0.0, 1.05 * 0.5 / math.log(arms)

    def weights(self):
        return special.softmax(-self.totals / self.scale)

    def learn(self, number, estimates):
        self.unheard.remove(number)
        self.block += estimates
        if not self.unheard:
            rise = special.logsumexp(-self.totals / self.scale) - special.logsumexp(
                -(self.totals + self.block) / self.scale
            )
            self.gaps += self.weights() @ self.block - self.scale * rise
            self.totals, self.block = self.totals + self.block, 0 * self.block
            rule = (0.5 + self.gaps) / math.log(len(self.totals))
            self.scale = 1.05 * rule if rule > self.scale else self.scale


@settings(max_examples=25)
@given(seeds, arm_counts, waits, floors, adversaries, delays, st.booleans())
def test_the_reserve_is_two_prompt_learners_of_short_blocks(seed, arms, wait, floor, adversary, delay, masked):
    bandit, masks, length = hr.Bandit(arms, floor=floor, seed=seed), [], 0
    bandit._sampler.states["floor_cost"] = -1e9
    playing, resting = SlowBlocks(arms), SlowBlocks(arms)
    for t, (allowed, chances, _, _, feedback) in enumerate(attack(bandit, 100, adversary, delay, wait, masked)):
        if playing.unheard and not resting.unheard:
            playing, resting = resting, playing
        length = length + 1 if playing.unheard else 1
        assert length <= wait + 1
        shares = allowed * playing.weights() / (allowed @ playing.weights())
        np.testing.assert_allclose(chances, (1 - floor * allowed.sum()) * shares + floor * allowed, rtol=1e-6)
        playing.unheard.add(t)
        masks.append(allowed)
        for (arm, probability, share, _, number, _), loss in feedback:
            estimates = np.where(masks[number], np.eye(arms)[arm], share) * loss / probability
            (playing if number in playing.unheard else resting).learn(number, estimates)
    twin = pickle.loads(pickle.dumps(bandit))
    assert [twin.choose() for _ in range(5)] == [bandit.choose() for _ in range(5)]


@settings(max_examples=4)
@given(seeds, st.sampled_from([0, 5]), delays)
def test_a_misled_sampler_stays_within_the_guarantee(seed, wait, delay):
    bandit, regret = hr.Bandit(2, seed=seed), 0.0
    for _, chances, rewards, *_ in attack(bandit, 6000, ADVERSARIES["pays the last arm"], delay, wait):
        mislead(bandit)
        regret += rewards[-1] - chances @ rewards
    assert 500 < regret <= bandit.certificate().guarantee < 2000  # unguarded, it would lose 6,000


def test_the_guarantee_follows_its_formula_and_names_the_delay():
    bandit, zeros = hr.Bandit(4, floor=0.01, seed=0), np.zeros((100_000, 4))
    bandit.run(zeros)
    gaps = math.sqrt(math.log(4) * 4e5 / 0.96) + 1 / 0.96 - 1
    assert bandit.certificate().guarantee == pytest.approx(12 * math.sqrt(4e5) + 16 + 2.05 * gaps + 0.525 + 4000)
    late = bandit.choose()
    bandit.run(zeros[:7])
    for _ in range(2):  # while it is pending, and after
        gaps = math.sqrt(2 * math.log(4) * 11 * 100_008 / 0.96) + 2 * (8 / 0.96 - 1)
        expected = 12 * math.sqrt(4 * 100_008) + 16 + 7 + 2.05 * gaps + 1.05 + 0.04 * 100_008
        assert bandit.certificate().guarantee == pytest.approx(expected)
        assert "more than 7 later decisions" in bandit.certificate().claim
        if bandit.pending:
            bandit.update(late, loss=0)


def test_no_guarantee_is_printed_where_none_is_proved():
    dropping, growing = hr.Bandit(2, wait=0, missing="drop"), hr.Bandit(2)
    dropping.choose(), dropping.choose(), growing.choose(), growing.add(2)
    for bandit, cause in [(dropping, "dropped"), (growing, "changed"), (hr.Bandit(2, discount=0.9), "discount")]:
        assert bandit.certificate().guarantee is None
        assert cause in bandit.certificate().claim
