import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import hedgerow as hr
from hedgerow.learners.bandits import base
from hedgerow.learners.bandits.estimators import ESTIMATORS
from hedgerow.potentials.catalogue import POTENTIALS

every_potential = pytest.mark.parametrize("potential", POTENTIALS.values(), ids=POTENTIALS)
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)


def coins(means, rounds, seed=0):
    return (np.random.default_rng(seed).random((rounds, len(means))) < means).astype(float)


def slow_bandit(potential, estimator, losses, choices, allowed, floor, discount):
    """Algorithm 4 under the gap rule, replayed on given choices. Returns the probability of each."""
    arms = losses.shape[1]
    gamma, hazard, reach, _ = potential.constants(arms)
    hazard = hazard if hazard < math.inf else math.sqrt(2 * math.log(arms * 10_000)) + 0.2
    totals, gaps, scale, mean, chances = np.zeros(arms), 0.0, 1.05 * 0.5 / reach, 0.5, []
    for t, (row, arm, flags) in enumerate(zip(losses, choices, allowed, strict=True)):
        p = potential.probabilities(totals, scale)
        shares = p * flags / (p @ flags)
        q = (1 - floor * flags.sum()) * shares[arm] + floor
        chances.append(q)
        limit = (1 - floor * arms) * scale / (hazard * gamma) * p ** (2 - gamma)
        baselines = np.minimum(mean, limit) * (estimator == "reduced-variance")
        own = row[arm] * shares[arm] / q
        estimates = np.where(flags, baselines, own)
        estimates[arm] += (row[arm] - baselines[arm]) / (
            q + (estimator == "implicit") * hazard / (2 * scale) * q ** (gamma - 1)
        )
        own = own if estimator == "implicit" else p @ estimates
        totals, gaps, scale = discount * totals, discount * gaps, discount * scale
        gaps += max(0, own - potential.value(totals + estimates, scale) + potential.value(totals, scale))
        totals += estimates
        scale = scale if (0.5 + gaps) / reach <= scale else 1.05 * (0.5 + gaps) / reach
        mean += (row[arm] - mean) * max(1 / (t + 2), 1 - discount)
    return chances


@every_potential
@pytest.mark.parametrize("estimator", ["importance", "implicit", "reduced-variance"])
@pytest.mark.parametrize(
    ("arms", "masked", "floor", "discount"), [(4, False, 0, 1), (300, False, 0, 1), (4, True, 0.05, 0.97)]
)
def test_run_matches_the_formula(potential, estimator, arms, masked, floor, discount):
    random = np.random.default_rng(0)
    losses, allowed = (
        random.random((50, arms)),
        (random.random((50, arms)) < (0.6 if masked else 1)) | (np.arange(arms) == 1),
    )
    bandit = hr.Bandit(arms, potential=potential, estimator=estimator, floor=floor, discount=discount, seed=1)
    trace = bandit.run(losses, allowed)
    expected = slow_bandit(potential, estimator, losses, trace.choices, allowed, floor, discount)
    np.testing.assert_allclose(trace.probabilities, expected, rtol=1e-5)


@every_potential
@every_estimator
@pytest.mark.parametrize("masked", [False, True])
def test_stepping_equals_run(potential, estimator, masked):
    losses = 10 * np.random.default_rng(0).random((60, 40)) - 5
    allowed = [list(range(t % 9, 40)) if masked else None for t in range(60)]
    ran, stepped = (hr.Bandit(40, potential=potential, estimator=estimator, bounds=(-5, 5), seed=2) for _ in range(2))
    trace = ran.run(losses, allowed if masked else None)
    for t, row in enumerate(losses):
        chances = stepped.probabilities(allowed[t])
        decision = stepped.choose(allowed[t])
        assert decision[:2] == (t, trace.choices[t])
        assert decision.probability == pytest.approx(chances[decision.arm], rel=1e-12)
        assert decision.probability == pytest.approx(trace.probabilities[t], rel=1e-9)
        stepped.update(decision.id, loss=row[decision.arm])
    assert stepped.certificate().bound == pytest.approx(ran.certificate().bound)
    assert ran.certificate().regret <= ran.certificate().bound
    assert ran.certificate().loss == pytest.approx(trace.losses.sum())


@pytest.mark.parametrize("arms", [5, 33, 256, 257, 5000])
@pytest.mark.parametrize("options", [{"potential": "shannon"}, {"potential": "tsallis", "floor": 1e-4}], ids=str)
def test_draws_follow_the_stated_probabilities(arms, options):
    bandit = hr.Bandit(arms, scale=arms + 40, wait=0, missing="drop", seed=0, **options)
    bandit.run(coins(np.linspace(0, 1, arms), 400))
    for allowed in (None, list(range(1, arms, 2))[:40]):
        p = bandit.probabilities(allowed)
        counts = np.bincount([bandit.choose(allowed).arm for _ in range(6000)], minlength=arms)
        assert not counts[p == 0].any()
        groups = np.array_split(np.flatnonzero(p)[np.argsort(p[p > 0])], min(8, np.count_nonzero(p)))
        assert stats.chisquare([counts[g].sum() for g in groups], [6000 * p[g].sum() for g in groups]).pvalue > 1e-3


def test_resampling_counts_capped_geometric_draws():
    weights = []
    for seed in range(1500):
        bandit = hr.Exp3(4, scale=1.0, estimator="resampling", resampling_cap=6, seed=seed)
        bandit.update(bandit.choose(), loss=1)
        p = bandit.probabilities()
        weights.append(round(math.log(p.max() / p.min())))
    law = [0.25 * 0.75**k for k in range(5)] + [0.75**5]
    assert stats.chisquare(np.bincount(weights)[1:], 1500 * np.array(law)).pvalue > 1e-3


@every_potential
@every_estimator
@pytest.mark.parametrize("scale", [None, hr.Tuned(horizon=1500)], ids=["self", "tuned"])
def test_mean_regret_is_within_the_guarantee(potential, estimator, scale):
    losses = np.tile([0.0, 1.0], (1500, 1))
    bandits = [hr.Bandit(2, potential=potential, estimator=estimator, scale=scale, seed=seed) for seed in range(2)]
    regret = np.mean([bandit.run(losses).losses.sum() for bandit in bandits])
    guarantee = bandits[0].certificate().guarantee
    closed_form = potential in (hr.Shannon(), hr.Gumbel(), hr.Tsallis(), hr.LogBarrier())
    if potential == hr.Gaussian():
        assert (guarantee is not None) == (estimator == "importance" and scale is not None)
    else:
        assert (guarantee is not None) == (closed_form or estimator != "reduced-variance")
    assert regret <= (guarantee or 400) < 750  # ignoring the feedback would cost 750


def test_the_recipes_name_their_parts():
    assert (hr.TsallisINF(3).potential, hr.TsallisINF(3).estimator) == (hr.Tsallis(0.5), "reduced-variance")
    assert (hr.Exp3(3).potential, hr.Exp3(3).estimator) == (hr.Shannon(), "importance")


def test_the_papers_tunings_and_bounds():
    arms, rounds, losses = 10, 2000, coins([0.5] * 10, 2000)
    for options, scale, bound in [
        (
            {"potential": "shannon"},
            math.sqrt(arms * rounds / (2 * math.log(arms))),
            math.sqrt(2 * arms * rounds * math.log(arms)),
        ),
        (
            {"estimator": "importance"},
            math.sqrt(arms**0.5 * rounds / (2 * (arms**0.5 - 1))),
            math.sqrt(8 * rounds * (arms - arms**0.5)),
        ),
    ]:
        bandit = hr.Bandit(arms, scale=hr.Tuned(horizon=rounds), **options)
        bandit.run(losses)
        assert (bandit.scale, bandit.certificate().guarantee) == pytest.approx((scale, bound))
    barrier, size = (
        hr.Bandit(arms, potential="logbarrier", scale=hr.Tuned(horizon=rounds, best_loss=20)),
        9 * math.log(rounds),
    )
    barrier.run(losses)
    assert barrier.certificate().guarantee <= math.sqrt(2 * size * 21) + size / 2 + 1
    assert "at most 20" in barrier.certificate().claim


def test_the_default_beats_half_the_best_peers_regret():
    means = np.r_[0.4, np.full(9, 0.5)]
    runs = [hr.Bandit(10, seed=seed).run(coins(means, 20_000, seed)).choices for seed in range(20)]
    assert np.mean([(means[choices] - 0.4).sum() for choices in runs]) < 360


@pytest.mark.parametrize("options", [{}, {"potential": "shannon", "scale": 200.0}, {"floor": 0.3}], ids=str)
def test_the_high_probability_bound_covers_all_times_under_delay_and_masks(options):
    failures, slack = 0, []
    for seed in range(60):
        bandit, random = hr.Bandit(3, seed=seed, **options), np.random.default_rng(seed)
        regrets, waiting, failed = np.zeros(3), [], False
        for t in range(300):
            losses = 1.0 * (random.random(3) < 0.2 + 0.6 * (bandit.probabilities() > 0.34))  # it adapts to the learner
            allowed = np.array([True, True, t % 3 > 0])
            decision = bandit.choose(allowed)
            regrets += allowed * (losses[decision.arm] - losses)
            waiting.append((decision.id, losses[decision.arm]))
            if len(waiting) > 3:
                bandit.update(*waiting.pop(random.integers(4)))
            if t % 30 == 29:
                bound = bandit.certificate(confidence=0.8).high_probability_bound
                failed |= regrets.max() > bound
        failures += failed
        slack.append(bound - regrets.max())
    assert failures <= 0.2 * 60
    assert np.mean(slack) < 100  # a bound that ignored the evidence would have a slack near 130


def test_the_high_probability_bound_follows_its_formula():
    bandit = hr.Exp3(3, seed=0)
    trace = bandit.run(coins([0.3, 0.5, 0.9], 5000))
    estimates = np.eye(3)[trace.choices] * (trace.losses / trace.probabilities)[:, None]
    lower = [
        (np.log1p(rate * estimates).sum(axis=0) - math.log(2 * 3 * 8 / 0.05)) / rate for rate in 4.0 ** -np.arange(8)
    ]
    expected = trace.losses.sum() - max(np.max(lower, axis=0).min(), 0)
    assert bandit.certificate().high_probability_bound == pytest.approx(expected)


@pytest.mark.parametrize("potential", ["shannon", "tsallis", "logbarrier"])
@pytest.mark.parametrize("scale", [None, 1.0])
def test_ten_million_rounds_stay_finite(potential, scale):
    bandit = hr.Bandit(2, potential=potential, scale=scale, seed=0)
    for _ in range(10):
        assert bandit.run(np.broadcast_to([0.0, 1.0], (1_000_000, 2))).probabilities.min() > 0
    assert bandit.probabilities()[0] > 0.999
    assert math.isfinite(bandit.certificate().bound + bandit.certificate().high_probability_bound)


@every_potential
@every_estimator
@pytest.mark.parametrize("scale", [1e-100, 1e-3, 1e100])
def test_extreme_states_still_give_distributions(potential, estimator, scale):
    bandit = hr.Bandit(3, potential=potential, estimator=estimator, scale=scale, seed=0)
    bandit.run(coins([0.5, 0.5, 1], 100))
    for allowed in (None, [1, 2], [2]):
        assert bandit.probabilities(allowed).min() >= 0
        assert bandit.probabilities(allowed).sum() == pytest.approx(1)
        bandit.update(bandit.choose(allowed), reward=0.5)
    assert bandit.certificate().regret <= bandit.certificate().bound < math.inf


def test_late_feedback_uses_the_probability_of_its_day():
    seed = next(s for s in range(99) if not hr.Exp3(2, seed=s).run(np.zeros((2, 2))).choices.any())
    bandit = hr.Exp3(2, scale=10, seed=seed)
    bandit.update_many([bandit.choose().id, bandit.choose().id][::-1], [1, 1])
    assert bandit.probabilities()[0] == pytest.approx(0.401312, abs=1e-6)


@pytest.mark.parametrize("potential", ["shannon", "tsallis"])
def test_a_masked_arm_does_not_come_back_as_the_leader(potential):
    bandit, losses = hr.Bandit(5, potential=potential, seed=0), coins([0.2, 0.4, 0.5, 0.6, 0.9], 15_000)
    assert 4 not in bandit.run(losses[:10_000], allowed=[0, 1, 2, 3]).choices
    assert np.mean(bandit.run(losses[10_000:]).choices == 4) < 0.02


@pytest.mark.parametrize("potential", ["shannon", "tsallis"])
def test_arms_come_and_go_with_decisions_pending(potential):
    bandit = hr.Bandit(["a", "b", "c"], potential=potential, floor=0.02, seed=0)
    bandit.run(coins([0.5, 0.6, 0.7], 1000))
    late = [bandit.choose(allowed) for allowed in (None, ["a"], ["b", "c"])]
    bandit.add("new")
    bandit.remove("a")
    bandit.update_many(late, rewards=[1, 0, 1])
    bandit.run(coins([0.6, 0.7, 0.1], 3000))
    assert bandit.arms == ["b", "c", "new"]
    assert bandit.probabilities() == pytest.approx([0.02, 0.02, 0.96], abs=0.01)
    assert bandit.probabilities().min() >= 0.02
    assert bandit.certificate().guarantee is None


def test_late_feedback_reaches_its_own_arm_after_a_removal():
    bandit = hr.Exp3(["a", "b", "c"], scale=1.0)
    decision = bandit.choose()
    bandit.remove("a" if decision.arm != "a" else "b")
    bandit.update(decision, loss=1)
    assert bandit.probabilities()[bandit.arms.index(decision.arm)] == pytest.approx(1 / (1 + math.exp(3)))


def test_a_tuned_scale_follows_the_count_of_arms():
    bandit = hr.Bandit(3, scale=hr.Tuned(horizon=500))
    bandit.add(3)
    assert bandit.scale == hr.Bandit(4, scale=hr.Tuned(horizon=500)).scale


def test_a_discount_follows_a_switch():
    losses = np.r_[coins([0.2, 0.8], 5000), coins([0.8, 0.2], 1500)]
    assert hr.Bandit(2, discount=0.995, seed=0).run(losses).choices[-1000:].mean() > 0.9


def test_silence_teaches_by_the_missing_rule():
    bandit, random = hr.Bandit(3, wait=20, missing=0, seed=0), np.random.default_rng(0)
    for _ in range(8000):
        decision = bandit.choose()
        if random.random() < (0.02, 0.1, 0.02)[decision.arm]:
            bandit.update(decision.id, reward=1)
    assert bandit.probabilities()[1] > 0.8
    assert bandit.pending <= 21
    assert bandit.expired > 7000


def test_a_decision_expires_after_wait_later_ones():
    bandit = hr.Bandit(2, wait=2, missing="drop")
    first, second, *_ = (bandit.choose() for _ in range(4))
    bandit.update(second.id, loss=0)
    with pytest.raises(hr.UnknownDecision, match="expired"):
        bandit.update(first.id, loss=0)
    assert (bandit.expired, bandit.certificate().rounds, bandit.certificate().unheard) == (1, 1, 3)


def test_pending_decisions_have_a_cap(monkeypatch):
    monkeypatch.setattr(base, "MOST_PENDING", 5)
    strict, lenient = hr.Bandit(2), hr.Bandit(2, missing=0)
    for _ in range(5):
        strict.choose()
    with pytest.raises(ValueError, match="wait and missing"):
        strict.choose()
    for _ in range(8):
        lenient.choose()
    assert (strict.pending, lenient.pending, lenient.expired) == (5, 5, 3)


def test_rewards_mirror_losses_in_any_bounds():
    by_loss, by_reward = hr.Bandit(3, seed=0), hr.Bandit(3, bounds=(-10, 30), seed=0)
    for t in range(50):
        by_loss.update(by_loss.choose().id, loss=t % 5 / 4)
        by_reward.update(by_reward.choose().id, reward=30 - 10 * (t % 5))
    np.testing.assert_array_equal(by_loss.probabilities(), by_reward.probabilities())
    assert by_reward.certificate().guarantee == pytest.approx(40 * by_loss.certificate().guarantee)


def test_threads_share_a_bandit():
    bandit = hr.Bandit(50, seed=0)

    def work(_):
        decisions = [bandit.choose() for _ in range(500)]
        pickle.dumps(bandit)
        for decision in decisions:
            bandit.update(decision.id, loss=decision.arm / 50)
        return decisions

    with ThreadPoolExecutor(4) as pool:
        decisions = [decision for batch in pool.map(work, range(8)) for decision in batch]
    assert sorted(decision.id for decision in decisions) == list(range(4000))
    assert bandit.certificate().loss == pytest.approx(sum(decision.arm / 50 for decision in decisions))


def test_a_seed_does_not_repeat_the_draws_of_numpys_generator_of_that_seed():
    choices = hr.Exp3(2, seed=0).run(np.zeros((1000, 2))).choices
    assert np.mean(choices == (np.random.default_rng(0).random(1000) > 0.5)) < 0.6


def test_learners_draw_independently_and_reads_draw_nothing():
    zeros, shared = np.zeros((50, 9)), np.random.default_rng(0)
    for seed in (None, shared):
        assert (hr.Bandit(9, seed=seed).run(zeros).choices != hr.Bandit(9, seed=seed).run(zeros).choices).any()
    quiet, read = hr.Bandit(9, seed=1), hr.Bandit(9, seed=1)
    for t in range(50):
        read.probabilities([t % 9]), read.certificate()
        assert read.choose() == quiet.choose()
        read.update(t, loss=t % 2), quiet.update(t, loss=t % 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.update(1, reward=5), r"bounds \(0, 1\)"),
        (lambda x: x.update(1, loss=math.nan), "nan"),
        (lambda x: x.update(1, loss="1"), "not a number"),
        (lambda x: x.update(1), "exactly one"),
        (lambda x: x.update(1, loss=0, reward=1), "exactly one"),
        (lambda x: x.update(0, loss=0), "already had"),
        (lambda x: x.update(7, loss=0), "unknown decision"),
        (lambda x: x.update([1], loss=0), "unknown decision"),
        (lambda x: x.update_many([1, 1], [0, 0]), "twice"),
        (lambda x: x.update_many([1, 2], [0, 2]), "bounds"),
        (lambda x: x.choose([]), "empty"),
        (lambda x: x.choose(["z"]), "unknown arm 'z'"),
        (lambda x: x.choose("a"), "list of arms"),
        (lambda x: x.run([[0, 1], [math.nan, 0]]), "'a' in round 1"),
        (lambda x: x.add("c"), "floor"),
        (lambda x: x.remove("z"), "unknown arm"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    bandit = hr.Bandit(["a", "b"], floor=0.4, wait=1, missing=0)
    bandit.update(bandit.choose().id, loss=0.3)
    bandit.choose(), bandit.choose()
    before = pickle.dumps(bandit)
    with pytest.raises(ValueError, match=message):
        call(bandit)
    assert pickle.dumps(bandit) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wait": 5}, "requires missing"),
        ({"wait": 5, "missing": 2}, "missing"),
        ({"floor": 0.6}, "floor"),
        ({"bounds": (1, 1)}, "upper bound"),
        ({"estimator": "ips"}, "importance"),
        ({"scale": hr.Tuned(best_loss=5)}, "horizon"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        hr.Bandit(2, **options)
