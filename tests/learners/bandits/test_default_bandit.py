import copy
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import hedgerow as hr
from hedgerow.learners.bandits.arms import timeline

CLICKS = np.array([0.02, 0.05, 0.03, 0.01])


def losses_for(rates, rounds=None, seed=0):
    rates = np.asarray(rates) if rounds is None else np.tile(rates, (rounds, 1))
    return 1.0 * (np.random.default_rng(seed).random((len(rates), 1)) >= rates)


def mean_regret(rates, seeds, **options):
    runs = [hr.Bandit(rates.shape[1], seed=s, **options).run(losses_for(rates, seed=s)).choices for s in range(seeds)]
    return np.mean([(rates.max(axis=1) - rates[np.arange(len(rates)), choices]).sum() for choices in runs])


def test_only_naming_a_part_gives_the_papers_learner():
    default = hr.Bandit(3, floor=0.1, discount=0.99, bounds=(0, 5), wait=3, missing=0)
    assert (default.potential, default.estimator, repr(default)) == (None, None, "Bandit(3)")
    assert hr.Bandit(**default.options()).options() == default.options()
    for part in ({"potential": "tsallis"}, {"scale": 2.0}, {"estimator": "importance"}):
        assert hr.Bandit(3, **part).potential == hr.Tsallis(0.5)


@given(st.lists(st.tuples(st.integers(0, 3000), st.floats(0, 1)), min_size=2, max_size=12), st.booleans())
def test_probabilities_are_gaussian_tails_that_sum_to_one(arms, masked):
    counts = np.array([count for count, _ in arms], float)
    wins = np.round(counts * [rate for _, rate in arms])
    bandit = hr.Bandit(len(arms) + masked)
    records = bandit._sampler.arms[: len(arms)]
    records["count"], records["total"], records["squares"] = counts, wins, wins
    bandit._sampler.states["floor_cost"] = 1e12  # so much room that the gate asks for no exploring
    means, scales = np.arcsin(np.sqrt((wins + 2) / (counts + 2.5))), 0.7 / (2 * np.sqrt(counts + 2.5))
    threshold = optimize.brentq(lambda level: stats.norm.sf(level, means, scales).sum() - 1, -5, 5)
    found = bandit.probabilities(range(len(arms)))[: len(arms)]
    np.testing.assert_allclose(found, stats.norm.sf(threshold, means, scales), rtol=0.03, atol=1e-6)
    assert found.min() > 0


@pytest.mark.parametrize(("arms", "floor"), [(5, 0), (5, 0.1), (300, 0), (300, 0.001)])
def test_draws_follow_the_stated_probabilities(arms, floor):
    bandit = hr.Bandit(arms, floor=floor, seed=0)
    bandit.run(losses_for(np.linspace(0.3, 0.6, arms), 40 + arms))
    for allowed in (None, list(range(1, arms, 2))[:40]):
        expected, counts = np.zeros(arms), np.zeros(arms)
        for _ in range(3000):
            chances, decision = bandit.probabilities(allowed), bandit.choose(allowed)
            assert decision.probability == pytest.approx(chances[decision.arm], rel=1e-12)
            expected += chances
            counts[decision.arm] += 1
        assert not counts[expected == 0].any()
        assert chances[allowed or slice(None)].min() >= max(floor, 1e-9)
        groups = np.array_split(np.flatnonzero(expected), min(8, np.count_nonzero(expected)))
        assert stats.chisquare([counts[g].sum() for g in groups], [expected[g].sum() for g in groups]).pvalue > 1e-3


@pytest.mark.parametrize("options", [{}, {"floor": 0.05, "discount": 0.99}, {"wait": 40, "missing": 0}], ids=str)
@pytest.mark.parametrize("masked", [False, True])
def test_stepping_equals_run_whatever_is_read_or_saved(options, masked):
    losses = np.r_[losses_for([0.9, 0.5, 0.2], 300), losses_for([0, 0.5, 0.9], 300)]
    allowed = [[0, 1, 2][: 2 + t % 2] if masked else None for t in range(600)]
    ran, stepped = (hr.Bandit(3, seed=2, **options) for _ in range(2))
    ran.choose(), stepped.choose()
    trace = ran.run(losses, allowed if masked else None)
    for t, row in enumerate(losses):
        if t % 50 == 7:
            stepped.probabilities(), stepped.probabilities([1, 2]), stepped.standings(), stepped.certificate()
            stepped = pickle.loads(pickle.dumps(stepped))
        decision = stepped.choose(allowed[t])
        assert decision[1:] == (trace.choices[t], pytest.approx(trace.probabilities[t], rel=1e-9))
        stepped.update(decision.id, loss=row[decision.arm])
    assert stepped.standings() == ran.standings()


@given(st.integers(0, 10**6), st.sampled_from([3, 40, 400]))
def test_the_order_within_a_batch_does_not_matter(seed, size):
    random, (timely, shuffled) = np.random.default_rng(seed), (hr.Bandit(3, seed=seed) for _ in range(2))
    for batch in range(4):
        decisions = [timely.choose() for _ in range(size)]
        assert [shuffled.choose().arm for _ in range(size)] == [decision.arm for decision in decisions]
        rates = [0.9, 0.6, 0.3] if batch < 2 else [0.1, 0.6, 0.7]
        rewards = [float(random.random() < rates[decision.arm]) for decision in decisions]
        timely.update_many(decisions, rewards=rewards)
        for k in np.lexsort(([decision.arm for decision in decisions], rewards)):
            shuffled.update(decisions[k].id, reward=rewards[k])
        np.testing.assert_allclose(shuffled.probabilities(), timely.probabilities(), rtol=1e-9)


def test_it_is_as_quick_as_thompson_sampling_on_steady_rates():
    assert mean_regret(np.tile([0.5] * 9 + [0.6], (20_000, 1)), 30) < 190  # Thompson sampling's


@pytest.mark.parametrize("floor", [0, 0.05])
def test_an_outage_is_noticed_at_once(floor):
    bandit = hr.Bandit(3, floor=floor, seed=0)
    bandit.run(losses_for([0.95, 0.9, 0.85], 1_000_000))
    plays = np.bincount(bandit.run(losses_for([0, 0.9, 0.85], 100_000, 1)).choices)
    assert plays[0] < floor * 100_000 + 300
    assert plays[1] > 85_000


def test_a_drift_common_to_all_arms_costs_little_and_hides_no_outage():
    rounds = np.arange(100_000)[:, None]
    assert mean_regret(CLICKS * (1 + 0.7 * np.sin(rounds / 3000)), 20) < 150  # uniform play costs 2,250
    cycle = 1 - np.array([0.04, 0.1, 0.15]) * (1 + 0.8 * np.sin(rounds / 1000))
    assert mean_regret(cycle * np.where(rounds > 80_000, [0, 1, 1], 1), 10) < 500  # staying would cost 18,000


def changes_seen(bandit, losses, allowed):
    seen = set()
    for start in range(0, len(losses), 100):
        bandit.run(losses[start : start + 100], allowed(start))
        seen.add(int(bandit._sampler.states[0].since))
    return sorted(seen - {0})


def test_a_second_drift_is_seen_promptly_when_many_arms_share_the_traffic():
    losses = losses_for(np.repeat([[0.9] * 50, [0.1] * 50, [0.05] * 50], 10_000, axis=0))
    assert any(20_000 < t < 22_000 for t in changes_seen(hr.Bandit(50, floor=0.02, seed=0), losses, lambda _: None))


def test_masks_are_not_taken_for_a_drift():
    losses = losses_for(np.repeat([[0.1, 0.1, 0.2, 0.1], [0.9, 0.8, 0.2, 0.1]], [2000, 10_000], axis=0))
    seen = changes_seen(hr.Bandit(4, seed=0), losses, lambda start: [0, 1] if start % 1000 < 500 else [2, 3])
    assert 2000 < min(seen) <= max(seen) < 3000


def test_reversed_rates_are_followed():
    rates = np.linspace(0.01, 0.06, 6)
    assert mean_regret(np.where(np.arange(100_000)[:, None] < 40_000, rates, rates[::-1]), 20) < 350


def test_a_good_arm_that_is_added_late_takes_over():
    bandit = hr.Bandit(4, seed=0)
    bandit.run(losses_for(CLICKS, 200_000))
    bandit.add(4)
    assert np.mean(bandit.run(losses_for([*CLICKS, 0.08], 5000, 1)).choices == 4) > 0.8


def test_the_allowed_arms_compete_among_themselves():
    bandit, losses = hr.Bandit(4, seed=0), losses_for([0.1, 0.15, 0.12, 0.9], 40_000)
    choices = bandit.run(losses, [[0, 1, 2, 3], [0, 1, 2]] * 20_000).choices[20_000:]
    assert np.mean(choices[::2] == 3) > 0.99
    assert np.mean(choices[1::2] == 1) > 0.9


def test_rewards_that_vary_little_are_told_apart_quickly():
    latencies = np.random.default_rng(0).normal([120, 130, 140], 10, (10_000, 3))
    assert np.mean(hr.Bandit(3, bounds=(0, 500), seed=0).run(latencies).choices == 0) > 0.9


def test_quick_clicks_and_slow_silence_cost_only_the_delay():
    regrets, late = [], []
    for seed in range(4):
        bandit, draws = hr.Bandit(4, wait=2000, missing=0, seed=seed), np.random.default_rng(seed).random(40_000)
        arms = []
        for draw in draws:
            decision = bandit.choose()
            arms.append(decision.arm)
            if draw < CLICKS[decision.arm]:
                bandit.update(decision.id, reward=1.0)
        regrets.append((0.05 - CLICKS[arms]).sum())
        late.append(np.mean(np.array(arms[-10_000:]) == 1))
    assert np.mean(regrets) < 2000 * 0.0225 + 80  # uniform play for the delay, and prompt regret after
    assert np.mean(late) > 0.97


@pytest.mark.parametrize("options", [{}, {"wait": 10**6, "missing": 0}, {"wait": 10**6, "missing": "drop"}], ids=str)
def test_lost_feedback_does_not_stop_the_learning(options):
    bandit, random = hr.Bandit(3, seed=0, **options), np.random.default_rng(0)
    for t in range(timeline.MOST_HELD + 3000):
        decision = bandit.choose()
        if t % 50 != 49:
            bandit.update(decision.id, reward=float(random.random() < (0.4, 0.6, 0.5)[decision.arm]))
        if t == 3000:
            assert bandit.probabilities()[1] > 0.8
    assert bandit._timeline.clock.held <= timeline.MOST_HELD + 2


@given(st.integers(0, 10**6), st.sampled_from([None, "tsallis"]))
def test_arms_come_and_go_under_masks_and_delay(seed, potential):
    random, bandit = np.random.default_rng(seed), hr.Bandit(3, potential=potential, seed=seed)
    waiting, regrets = [], {}
    for t in range(120):
        if random.random() < 0.1:
            bandit.add(f"arm {t}")
        if random.random() < 0.1 and len(bandit.arms) > 1:
            bandit.remove(bandit.arms[random.integers(len(bandit.arms))])
        allowed = [arm for arm in bandit.arms if random.random() < 0.7] or None
        chances, decision = bandit.probabilities(allowed), bandit.choose(allowed)
        assert decision.arm in (allowed or bandit.arms)
        assert chances.sum() == pytest.approx(1)
        assert decision.probability == pytest.approx(chances[bandit.arms.index(decision.arm)])
        losses = dict(zip(bandit.arms, random.random(len(chances)), strict=True))
        for arm in allowed or bandit.arms:
            regrets[arm] = regrets.get(arm, 0) + losses[decision.arm] - losses[arm]
        waiting.append((decision.id, losses[decision.arm]))
        while waiting and random.random() < 0.45:
            bandit.update(*waiting.pop(random.integers(len(waiting))))
    bandit.drop_pending()
    certificate = bandit.certificate()
    assert max(regrets.get(arm, 0) for arm in bandit.arms) <= certificate.high_probability_bound
    assert certificate.regret <= certificate.bound < math.inf
    assert copy.deepcopy(bandit).choose() == bandit.choose()


def test_a_mask_excuses_the_other_arms_in_the_high_probability_bound():
    bandit, losses = hr.Bandit(3, seed=0), losses_for([0.3, 0.5, 0.9], 4000)
    allowed = np.random.default_rng(1).random((4000, 3)) < [1, 0.7, 0.4]
    trace = bandit.run(losses, allowed)
    estimates = np.eye(3)[trace.choices] * (trace.losses / trace.probabilities)[:, None]
    lower = [(np.log1p(rate * estimates).sum(axis=0) - math.log(48 / 0.05)) / rate for rate in 4.0 ** -np.arange(8)]
    expected = trace.losses @ allowed - np.maximum(np.max(lower, axis=0), 0)
    assert bandit.certificate().high_probability_bound == pytest.approx(expected.max())


def test_the_floor_and_the_wait_change_on_a_live_bandit():
    bandit = hr.Bandit(3, seed=0)
    bandit.run(losses_for([0.9, 0.2, 0.2], 2000))
    bandit.configure(floor=0.2, wait=5, missing=0)
    assert bandit.probabilities() == pytest.approx([0.6, 0.2, 0.2], abs=0.01)
    decisions = [bandit.choose() for _ in range(20)]
    assert min(decision.probability for decision in decisions) >= 0.2
    assert bandit.expired == 14


def test_the_certificate_prints_its_estimates_as_estimates():
    bandit = hr.Bandit(3, seed=0)
    bandit.run(losses_for([0.6, 0.5, 0.4], 10_000))
    lines = str(bandit.certificate()).splitlines()
    assert [line.split()[0] for line in lines if ", an estimate" in line] == ["regret", "ceiling"]
    assert abs(bandit.certificate().regret) < 200


def test_an_audit_and_a_simulation_take_the_default():
    assert "Exp3" in str(hr.audit(hr.Bandit(3), rounds=20, search=0, seed=0))
    problems = ["stochastic", "drifting", "adaptive"]
    summary = hr.simulate(hr.Bandit(3, bounds=(-1, 4)), problems, rounds=2000, arms=3, seeds=3).summary
    assert summary["regret"].max() < 300 < summary["guarantee"].min()


def test_many_steady_arms_raise_few_alarms():
    bandit, rates, starts = hr.Bandit(2000, seed=0), np.linspace(0, 0.3, 2000), set()
    for seed in range(20):
        bandit.run(losses_for(rates, 2000, seed))
        starts.add(int(bandit._sampler.states["since"][0]))
    assert len(starts) <= 2
