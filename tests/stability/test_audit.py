import json
import math

import numpy as np
import pytest
from scipy import special, stats

import hedgerow as hr
from hedgerow.potentials.catalogue import POTENTIALS
from hedgerow.saving.archive import to_bytes
from hedgerow.stability.sampled import lower_bound

QUICK = {"rounds": 25, "search": 96}
SAMPLED = {"rounds": 12, "search": 24, "samples": 3000}
TABLE = np.random.default_rng(0).random((25, 3))


class Weights:
    """Someone else's exponential weights, which claims the level 0.1 whatever its rate."""

    stability_level = 0.1

    def __init__(self, rate, dtype=np.float64):
        self.rate, self.totals = rate, np.zeros(3, dtype)

    def probabilities(self):
        return special.softmax(-self.rate * self.totals)

    def update(self, losses):
        self.totals += losses


class NoisyLeader:
    """Known only by its draws. Exponential noise attains the level 1 / scale exactly."""

    def __init__(self, scale):
        self.scale, self.totals = scale, np.zeros(3)

    def sample(self, count, seed):
        return (self.totals - self.scale * np.random.default_rng(seed).exponential(size=(count, 3))).argmin(axis=1)

    def update(self, losses):
        self.totals += losses


def follow_the_leader(totals):
    return np.eye(len(totals))[totals.argmin()]


def failing(result):
    return [check.name for check in result.checks if not check.holds]


@pytest.mark.parametrize("name", POTENTIALS)
def test_no_false_alarm_on_any_potential_at_any_scale(name):
    learners = [
        *(hr.Experts(4, potential=name, scale=scale) for scale in (1e-3, 0.05, 1e4, None)),
        hr.Experts(4, potential=name, scale=1.0, prior=[1, 1, 5, 50], discount=0.9),
        hr.Bandit(4, potential=name, seed=0),
        hr.Bandit(4, potential=name, scale=0.05, seed=0),
        hr.BanditWithExperts(5, 3, potential=name, clip="auto", seed=0),
    ]
    for learner in learners:
        result = hr.audit(learner, **QUICK)
        assert result.verdict in (("unclaimed", "unstable") if name == "gaussian" else ("holds",)), str(result)
        assert result.regret_bound is None or (result.regrets <= result.regret_bounds).all()


@pytest.mark.parametrize(
    "options",
    [{"estimator": name} for name in ("importance", "resampling", "implicit", "reduced-variance")]
    + [{"floor": 0.1}, {"discount": 0.9}, {"bounds": (-5, 20)}, {"wait": 2, "missing": 0}],
    ids=str,
)
def test_no_false_alarm_on_a_bandit_in_use(options):
    bandit = hr.Bandit(["a", "b", "c"], seed=0, **options)
    fresh = hr.audit(bandit, **QUICK)
    bandit.run(TABLE)
    bandit.choose()
    assert fresh.verdict == hr.audit(bandit, **QUICK).verdict == "holds"


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_level_is_attained_and_signed_losses_double_it(unit):
    learner = hr.Experts(3, potential="gamma", scale=4 * unit)
    for table, level in ((TABLE, 0.25), (np.sign(TABLE - 0.5), 0.5)):
        result = hr.audit(learner, unit * table, search=200)
        assert result.verdict == "holds"
        assert [result.claimed * unit, result.measured * unit] == pytest.approx([level, level], rel=1e-3)


def test_a_users_potential_is_audited_against_its_stated_hazard():
    result = hr.audit(hr.Experts(3, potential=hr.Noise(stats.logistic(), hazard=1), scale=0.5), **QUICK)
    assert result.verdict == "holds"
    assert 1.9 < result.measured <= result.claimed == pytest.approx(2)


def test_follow_the_leader_is_caught_however_it_is_given():
    assert hr.audit(follow_the_leader, TABLE, search=50).verdict == "unstable"
    assert hr.audit(follow_the_leader, TABLE, search=50, level=5, delta=0.1).measured == math.inf
    assert hr.audit(NoisyLeader(0), TABLE, level=1, search=24, samples=3000).verdict == "violated"
    assert hr.audit(hr.Hedge(3), level=2, **QUICK).verdict == "violated"  # self-tuning starts close to the leader
    for domain in (hr.Simplex(3), hr.Ball(3), hr.Box([0, 0], [1, 1])):
        result = hr.audit(hr.RegularizedLeader(domain, regularizer=None), **QUICK)
        assert (result.verdict, result.passed, result.measured) == ("unstable", False, math.inf)


def test_the_search_finds_what_the_run_does_not_and_the_witness_replays():
    learner, calm = Weights(0.12), np.full((5, 3), [1.0, 0.9, 0.8])
    assert hr.audit(learner, calm, search=0).verdict == "holds"
    result = hr.audit(learner, calm, search=600)
    assert result.verdict == "violated"
    assert result.witness.searched
    for losses in result.witness.history:
        learner.update(losses)
    before = learner.probabilities()
    learner.update(result.witness.losses)
    assert hr.max_divergence(before, learner.probabilities()) == pytest.approx(result.measured, rel=1e-6)
    assert 0.1 < result.measured <= 0.12


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_underflow_in_someone_elses_learner_is_no_alarm(dtype):
    table = np.tile([0.0, 1.0, 1.0], (200, 1))
    assert hr.audit(Weights(4, dtype), table, level=4, search=50).verdict == "holds"
    assert hr.audit(Weights(4, dtype), table, level=3.9, search=50).verdict == "violated"


def test_other_divergences():
    gaussian = hr.Experts(3, potential="gaussian", scale=5.0)
    assert hr.audit(gaussian, level=0.6, delta=1e-3, **QUICK).verdict == "holds"
    assert hr.audit(gaussian, level=0.1, delta=1e-3, **QUICK).verdict == "violated"
    assert hr.audit(hr.Hedge(3, scale=1.0), gamma=2, **QUICK).verdict == "unclaimed"
    assert hr.audit(hr.Hedge(3, scale=1.0), gamma=2, level=50, **QUICK).verdict == "violated"
    assert hr.audit(hr.Exp3(3, scale=2.0, seed=0), level=0.2, per_norm=True, **QUICK).verdict == "violated"


def test_the_lookahead_regret_and_lemma_3_1_follow_their_definitions():
    result = hr.audit(hr.Hedge(3, scale=2.0), TABLE, search=0)
    plays = special.softmax(-np.vstack([np.zeros(3), TABLE]).cumsum(axis=0) / 2, axis=1)
    best, level = TABLE.sum(axis=0).min(), np.log(plays[:-1] / plays[1:]).max()
    assert result.regret == pytest.approx((plays[:-1] * TABLE).sum() - best)
    assert result.lookahead_regret == pytest.approx((plays[1:] * TABLE).sum() - best)
    assert result.regret_bound == pytest.approx(math.expm1(level) * best + math.exp(level) * result.lookahead_regret)


def test_lemma_3_1_holds_where_its_printed_form_fails():
    first = special.expit(-0.1 * (np.arange(1, 1002) - 500.5))
    plays, table = np.column_stack([first, 1 - first]), np.repeat([[0, 1], [1, 0]], 500, axis=0)
    regret, lookahead = (plays[:-1] * table).sum() - 500, (plays[1:] * table).sum() - 500
    assert 2 * 0.1 * 500 + 3 * lookahead < regret <= hr.stability_regret_bound(0.1, 500, lookahead)
    assert hr.stability_regret_bound(0, 5, 1, delta=0.01, rounds=100, largest_loss=2) == pytest.approx(3)
    with pytest.raises(ValueError, match="rounds"):
        hr.stability_regret_bound(0.1, 5, 1, delta=0.01)


def test_lemma_4_1_bounds_a_bandits_expected_regret():
    table, potential, regrets, bounds = np.tile([0.2, 1.0, 1.0], (300, 1)), hr.Tsallis(), [], []
    for seed in range(30):
        trace = hr.Bandit(3, scale=10.0, estimator="importance", seed=seed).run(table)
        estimates = trace.losses / trace.probabilities
        regrets.append(trace.losses.sum() - 60)
        bounds.append(hr.bandit_regret_bound(0.2, 1.5, estimates, trace.probabilities, potential.penalty(3, 10.0)))
    assert np.mean(regrets) < np.mean(bounds) < 4 * np.mean(regrets)
    assert hr.bandit_regret_bound([0.1, 0.2], 2, [2, 4], [0.5, 0.25], 7) == pytest.approx(7.3)


class Weighted(hr.Regularizer):
    spread = 4.5

    def __init__(self, boast=1.0):
        self.weights, self.boast = np.array([1.0, 9.0]), boast

    def value(self, point):
        return self.weights @ point**2 / 2

    def gradient(self, point):
        return self.weights * point

    def dual_norm(self, gradient):
        return math.sqrt(gradient**2 @ (1 / self.weights)) / self.boast


@pytest.mark.parametrize("scale", [0.01, 5.0, None])
def test_lemma_4_holds_for_the_regularized_leaders(scale):
    kinds = [
        (hr.Ball(2), "euclidean"),
        (hr.Simplex(3), "euclidean"),
        (hr.Simplex(3), "shannon"),
        (hr.Ball(2), Weighted()),
    ]
    for domain, regularizer in kinds:
        result = hr.audit(hr.RegularizedLeader(domain, regularizer=regularizer, scale=scale), rounds=15, search=24)
        assert result.verdict == "holds", str(result)
        assert scale != 5 or result.measured > result.claimed / 2


def test_lemma_4_catches_a_regularizer_less_convex_than_it_says():
    result = hr.audit(hr.RegularizedLeader(hr.Ball(2), regularizer=Weighted(2), scale=5.0), rounds=15, search=24)
    assert result.measured > result.claimed
    assert any("Lemma 4" in name for name in failing(result))


@pytest.mark.parametrize(
    "learner",
    [
        hr.ObjectivePerturbation(hr.Ball(2), epsilon=2.0),
        hr.ObjectivePerturbation(hr.Box([0], [1]), noise="gaussian", epsilon=1.0),
        hr.ObjectivePerturbation(hr.Simplex(3)),
        hr.Combinatorial(hr.Subsets(4, 2), scale=1.0),
        hr.Combinatorial(hr.Subsets(4, 2)),
        hr.Combinatorial(hr.Paths([(0, 1), (1, 2), (2, 1), (1, 3), (2, 3), (0, 2)], 0, 3), scale=2.0),
    ],
    ids=repr,
)
def test_no_false_alarm_on_our_sampled_learners(learner):
    result = hr.audit(learner, **SAMPLED)
    assert result.verdict == "holds", str(result)
    assert result.confidence == 0.999
    assert result.lookahead_regret is not None


def test_a_curved_loss_is_audited_on_the_examples_given():
    learner = hr.ObjectivePerturbation(hr.Ball(2), loss="square", lipschitz=4, epsilon=8.0)
    examples = np.tile(np.eye(2), (3, 1)), np.tile([1, -1], 3)
    assert hr.audit(learner, examples, search=12, samples=1000).verdict == "holds"
    caught = hr.audit(learner, examples, level=0.2, search=12, samples=1000)
    assert caught.verdict == "violated"
    assert len(caught.witness.history) == len(caught.witness.losses) == 2
    with pytest.raises(ValueError, match="examples"):
        hr.audit(learner)


def test_too_little_noise_is_caught_by_sampling():
    result = hr.audit(hr.ObjectivePerturbation(hr.Ball(2), epsilon=4.0), level=0.5, **SAMPLED)
    assert result.verdict == "violated"
    assert 1 < result.measured <= 2


def test_lemma_5_catches_too_little_noise():
    class Quiet(hr.Combinatorial):
        scale = 50.0

    result = hr.audit(Quiet(hr.Subsets(2, 1), scale=0.5), rounds=12, search=24, samples=10_000)
    assert sum("Lemma 5" in name for name in failing(result)) == 2


def test_the_search_does_not_spoil_the_confidence_bound():
    options = {"level": 0.5, "confidence": 0.8, "samples": 500, "search": 36}
    results = [hr.audit(NoisyLeader(2), np.eye(3)[:1], seed=seed, **options) for seed in range(20)]
    assert sum(not result.passed for result in results) <= 4

    class Deaf(NoisyLeader):
        shift = 0

        def sample(self, count, seed):
            return super().sample(count, seed + self.shift)

        def update(self, losses):
            self.shift += 1

    # Its true level is 0, but the best of many noisy guesses, which picks the witness, is mostly above that.
    options |= {"level": 0, "confidence": 1e-9, "search": 96}
    assert sum(not hr.audit(Deaf(2), np.eye(3)[:1], seed=seed, **options).passed for seed in range(20)) <= 4


@pytest.mark.parametrize(("p", "q"), [(0.5, 0.5), (0.9, 0.02), (0.05, 0.3), (1.0, 0.6)])
def test_the_confidence_bound_covers_exactly(p, q):
    before, after = np.meshgrid(np.arange(41), np.arange(41))
    wrong = lower_bound(before, after, 40, 0.01, 0.1) > math.log((p - 0.01) / q)
    assert (stats.binom.pmf(before, 40, p) * stats.binom.pmf(after, 40, q))[wrong].sum() <= 0.1


@pytest.mark.parametrize(
    "learner",
    [hr.Hedge(3, seed=0), hr.Bandit(3, seed=0), hr.RegularizedLeader(hr.Ball(3)), hr.Combinatorial(hr.Subsets(3, 1))],
    ids=repr,
)
def test_an_audit_changes_nothing_repeats_itself_and_disclaims_privacy(learner):
    before, table = to_bytes(learner), TABLE[:5].copy()
    first, second = (hr.audit(learner, table, search=12, samples=500) for _ in range(2))
    assert to_bytes(learner) == before
    assert np.array_equal(table, TABLE[:5])
    assert json.dumps(first.as_dict(), allow_nan=False) == json.dumps(second.as_dict())
    assert "not a privacy guarantee" in str(first)


def test_named_losses_are_matched_by_name():
    learner = hr.Experts(["a", "b"], prior=[9, 1], scale=1.0)
    assert hr.audit(learner, {"b": [1], "a": [0]}, search=0).regret == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("learner", "options", "cause"),
    [
        (Weights(1), {"delta": 1}, "delta"),
        (Weights(1), {"gamma": 0.5}, "gamma"),
        (Weights(1), {"gamma": 2, "delta": 0.1}, "no divergence has both"),
        (Weights(1), {"level": -1}, "level"),
        (Weights(1), {"rounds": 10**9}, "rounds"),
        (Weights(1), {"losses": np.zeros((4, 2))}, "shape"),
        (Weights(1), {"losses": np.zeros((0, 3))}, "empty"),
        (Weights(1), {"losses": [[0, 1, math.nan]]}, r"losses\[0, 2\]"),
        (Weights, {}, "is a class"),
        (hr.Shannon(), {}, "check_potential"),
        (follow_the_leader, {}, "table of losses"),
        (np.exp, {"losses": TABLE}, "sum to 1"),
        (NoisyLeader(1), {}, "table of losses"),
        (NoisyLeader(1), {"gamma": 2}, "exact probabilities"),
        (hr.Bandit(3), {"losses": 5 * TABLE}, "bounds"),
    ],
)
def test_bad_input_names_its_cause(learner, options, cause):
    with pytest.raises(ValueError, match=cause):
        hr.audit(learner, **options)


@pytest.mark.parametrize(("potential", "level"), [("shannon", 0.05), ("tsallis", 0.1)])
def test_a_level_stated_for_a_bandit_is_per_unit_of_its_estimates(potential, level):
    bandit = hr.Bandit(3, potential=potential, scale=20, seed=0)
    assert hr.audit(bandit, level=level, **QUICK).verdict == "holds"
    assert hr.audit(bandit, level=level / 2, **QUICK).verdict == "violated"
    assert hr.audit(bandit, per_norm=False, **QUICK).verdict == "unclaimed"


def test_what_an_audit_cannot_use_is_refused():
    with pytest.raises(ValueError, match="takes advice"):
        hr.audit(hr.Hedge(3), advice=[[0, 1]])
    bandit = Weights(0.1)
    bandit.feedback = "bandit"
    with pytest.raises(ValueError, match="full-information learner inside"):
        hr.audit(bandit)
