import collections
import copy
import math
import pickle

import gymnasium
import numpy as np
import pytest
from river import bandit, base, checks, datasets, evaluate, linear_model, metrics, model_selection, preprocessing, stats

import hedgerow as hr
from hedgerow.integrations import river as adapter
from hedgerow.integrations.river import BanditPolicy, CombinedRegressor

MEANS = {"poor": 0.2, "fair": 0.4, "good": 0.7}
ARMS = list(MEANS)


def play(policy, rounds, arms=ARMS, means=MEANS):
    pulled = []
    for chance in np.random.default_rng(0).random(rounds).tolist():
        pulled.append(policy.pull(arms))
        policy.update(pulled[-1], chance < means[pulled[-1]])
    return pulled


@pytest.mark.parametrize("options", [{}, {"potential": hr.Shannon(), "floor": 0.05, "discount": 0.99, "scale": 5.0}])
def test_the_policy_is_the_bandit_with_arms_that_join_and_sleep(options):
    policy, twin = BanditPolicy(bounds=(-5, 5), seed=1, **options), hr.Bandit(3, bounds=(-5, 5), seed=1, **options)
    assert policy.bandit is None
    for t, arms in enumerate([range(3)] * 30 + [[2, 0, 2], np.array([1, 2]), (3, 1), range(4)] * 30):
        if t == 32:
            twin.add(3)
        decision = twin.choose(list(arms))
        assert policy.pull(arms) == decision.arm
        twin.update(decision, reward=decision.arm - t % 3)
        policy.update(decision.arm, decision.arm - t % 3)
    assert policy.bandit.certificate() == twin.certificate()


def test_a_list_of_arms_changed_in_place_is_noticed_and_a_better_newcomer_leads():
    policy, arms = BanditPolicy(seed=0), ["poor", "fair"]
    play(policy, 500, arms)
    arms.append("good")
    assert play(policy, 2000, arms)[-500:].count("good") > 400
    assert policy.ranking[0] == "good"
    arms.remove("good")
    assert "good" not in play(policy, 100, arms)


def test_it_beats_random_play_in_rivers_evaluate():
    policies = [BanditPolicy(bounds=(-10, 10), seed=0), bandit.RandomPolicy(seed=0)]
    totals = collections.Counter()
    for step in bandit.evaluate(policies, gymnasium.make("river_bandits/KArmedTestbed-v0"), n_episodes=2, seed=0):
        totals[step["policy_idx"]] += step["reward"]
    assert totals[0] > totals[1] + 500


def test_replay_learns_from_the_matched_pulls_alone(monkeypatch):
    monkeypatch.setattr(adapter, "MOST_UNANSWERED", 50)
    random = np.random.default_rng(0)
    log = [(ARMS, None, arm, random.random() < MEANS[arm]) for arm in random.choice(ARMS, 6000).tolist()]
    total, matched = bandit.evaluate_offline(BanditPolicy(seed=0), log)
    assert total.get() / matched > 0.63
    policy, twin = BanditPolicy(potential="tsallis", seed=0), hr.TsallisINF(ARMS, seed=0)
    total, matched = bandit.evaluate_offline(policy, log)
    for _, _, arm, reward in log:
        if (decision := twin.choose()).arm == arm:
            twin.update(decision, reward=reward)
    np.testing.assert_array_equal(policy.bandit.probabilities(), twin.probabilities())
    assert matched == twin.certificate().rounds
    assert total.get() / matched > 0.63
    assert sum(map(len, policy._unanswered.values())) <= 50


def test_a_late_reward_is_weighted_by_the_probability_of_its_pull():
    policy = BanditPolicy(potential="shannon", scale=10, seed=0)
    while policy.pull(range(2)) != 0 or len(policy._unanswered[0]) < 2:
        pass
    policy.update(0, 0)
    policy.update(0, 0)
    assert policy.bandit.probabilities()[0] == pytest.approx(0.401312, abs=1e-6)


@pytest.mark.parametrize("potential", ["tsallis", "shannon"])
@pytest.mark.parametrize("counts", [(1000, 1000, 1000), (3000, 200, 200), (200, 200, 3000)])
def test_a_sorted_and_lopsided_log_without_pulls_is_a_warm_start(potential, counts):
    policy, random = BanditPolicy(potential=potential, seed=0), np.random.default_rng(1)
    for arm, count in zip(ARMS, counts, strict=True):
        for chance in random.random(count).tolist():
            policy.update(arm, chance < MEANS[arm])
    assert play(policy, 50).count("good") >= 42


def test_burn_in_comes_first_and_is_not_wasted():
    policy = BanditPolicy(burn_in=200, seed=0)
    pulled = play(policy, 650)
    assert pulled[:600] == [arm for arm in ARMS for _ in range(200)]
    assert pulled[600:].count("good") >= 42


def test_a_pickle_resumes_and_a_clone_starts_again():
    policy = BanditPolicy(potential=hr.Tsallis(0.3), bounds=(0, 2), reward_obj=stats.EWMean(), seed=3)
    first = play(policy, 100)
    waiting = policy.pull(ARMS[:2])
    policy.update("good", 1)
    copies = [policy, pickle.loads(pickle.dumps(policy)), copy.deepcopy(policy), policy.clone(include_attributes=True)]
    for each in copies:
        each.update(waiting, 2)
    assert len({(*play(each, 100), *each.bandit.probabilities(), repr(each)) for each in copies}) == 1
    assert play(policy.clone(), 100) == first


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda policy: policy.update("poor", 5), r"reward 5 .* bounds \(0, 1\)"),
        (lambda policy: policy.update("poor", math.nan), "bounds"),
        (lambda policy: policy.pull([]), "empty"),
        (lambda policy: policy.pull(["new", 0.5]), "text or a whole number"),
        (lambda policy: policy.pull(["new", "newer"]), "floor"),
        (lambda policy: policy.remove("new"), "unknown arm"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(act, message):
    policy = BanditPolicy(floor=0.25, seed=0)
    play(policy, 20)
    before = pickle.dumps(policy)
    with pytest.raises(ValueError, match=message):
        act(policy)
    assert pickle.dumps(policy) == before


def test_bad_options_are_refused_at_construction():
    with pytest.raises(ValueError, match="upper bound"):
        BanditPolicy(bounds=(1, 0))
    with pytest.raises(ValueError, match="CombinedRegressor"):
        model_selection.BanditRegressor(linear_models(), metrics.MAE(), BanditPolicy())


def test_a_removed_arm_is_gone_until_it_is_offered_again():
    policy = BanditPolicy(seed=0)
    play(policy, 200)
    policy.remove("good")
    assert sorted(policy.bandit.arms) == sorted(policy.ranking) == ["fair", "poor"]
    assert "good" in play(policy, 100)


class Column(base.Regressor):
    def __init__(self, name):
        self.name, self.seen = name, 0

    def predict_one(self, x):
        return x.get(self.name)

    def learn_one(self, x, y):
        self.seen += 1


def linear_models():
    return [preprocessing.StandardScaler() | linear_model.LinearRegression(intercept_lr=rate) for rate in (0.01, 0.1)]


def test_the_regressor_passes_rivers_checks():
    checks.check_estimator(CombinedRegressor(linear_models()))


def test_it_keeps_up_with_its_best_model_on_rivers_data():
    def error(model):
        return evaluate.progressive_val_score(datasets.TrumpApproval(), model, metrics.MAE()).get()

    assert error(CombinedRegressor(linear_models())) < min(map(error, linear_models()))


@pytest.mark.parametrize("delay", [1, 20])
def test_a_late_label_is_judged_on_what_was_predicted(delay):
    random = np.random.default_rng(0)
    outcomes = random.normal(size=300).cumsum()
    forecasts = outcomes[:, None] + random.normal(size=(300, 2)).cumsum(axis=0)
    rows = [({"a": a, "b": b}, y) for (a, b), y in zip(forecasts.tolist(), outcomes.tolist(), strict=True)]
    model, twin, issued = CombinedRegressor([Column("a"), Column("b")]), hr.Combiner(2), []
    score = evaluate.progressive_val_score(rows, model, metrics.MSE(), delay=delay)
    for t in range(300 + delay):
        if t >= delay:
            twin.update(forecasts[t - delay], outcomes[t - delay], issued[t - delay])
        if t < 300:
            issued.append(twin.predict(forecasts[t]))
    assert score.get() == pytest.approx(np.mean((issued - outcomes) ** 2))
    assert model.combiner.certificate() == twin.certificate()


def test_a_silent_or_diverged_model_is_asleep_and_a_bad_label_teaches_nobody():
    model = CombinedRegressor([Column("a"), Column("b"), Column("c")])
    assert model.predict_one({"a": 10, "b": 20}) == 15
    assert model.predict_one({"a": math.inf, "b": 1e200, "c": 3}) == 3
    assert math.isnan(model.predict_one({}))
    model.learn_one({"a": 10, "b": 20}, math.nan)
    with pytest.raises(ValueError, match="outcome"):
        model.learn_one({"a": 10, "b": 20}, math.inf)
    assert (model[0].seen, model.combiner.certificate().rounds) == (0, 0)
    model.learn_one({"a": 10, "b": 20}, 12)
    assert (model[0].seen, model.combiner.certificate().rounds) == (1, 1)


def test_predictions_that_get_no_label_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(adapter, "MOST_AWAITED", 10)
    model = CombinedRegressor([Column("a"), Column("b")])
    for value in range(30):
        model.predict_one({"a": value})
    assert len(model._issued) == 10


def test_memory_usage_counts_the_learner_and_not_the_compiler():
    policy, regressor = BanditPolicy(), CombinedRegressor(linear_models())
    policy.update(policy.pull([0, 1]), 1)
    regressor.learn_one({"a": 1.0}, 1.0)
    assert 1000 < policy._raw_memory_usage < 50_000
    assert sum(model._raw_memory_usage for model in regressor) < regressor._raw_memory_usage < 100_000
