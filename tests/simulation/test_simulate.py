import math
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hedgerow as hr
from hedgerow.potentials.catalogue import POTENTIALS
from hedgerow.simulation import scheduling
from hedgerow.simulation.catalogue import named_environment

NAMES = ["stochastic", "small-loss", "drifting", "switch", "alternating", "adaptive", "best-loss:20"]
TABLE = np.random.default_rng(0).random((300, 4)) * [1, 1, 0.6, 1]


class Weights:
    """Hedge at scale 5, as a user would write it."""

    def __init__(self, arms, seed=None):
        self.totals = np.zeros(arms)

    def probabilities(self):
        weights = np.exp((self.totals.min() - self.totals) / 5)
        return weights / weights.sum()

    def update(self, losses):
        self.totals += losses


class BanditWeights(Weights):
    feedback = "bandit"

    def update(self, arm, loss):
        self.totals[arm] += loss / max(self.probabilities()[arm], 1e-9)


def final(*arguments, **options):
    return hr.simulate(*arguments, **options).summary.row(0, named=True)


def splitmix(state):
    while True:
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield ((z ^ z >> 31) >> 11) / 2**53


def test_the_twin_stream_is_splitmix64():
    assert next(splitmix(0)) == (0xE220A8397B1DCDAF >> 11) / 2**53


@pytest.mark.parametrize(
    ("environment", "delay", "batch"),
    [("switch", 0, 1), ("alternating", 0, 1), ("adaptive", 0, 1), ("switch", 4, 3), ("adaptive", 2, 1)],
)
@pytest.mark.parametrize(
    "options", [{}, {"potential": "shannon"}, {"potential": "logbarrier", "scale": 9.0}, {"discount": 0.99}], ids=str
)
@pytest.mark.parametrize("arms", [3, 40])
def test_copies_match_a_bandit_that_is_stepped_on_the_same_draws(environment, delay, batch, options, arms):
    rounds, seeds, options = 120, 9, {"potential": "tsallis"} | options
    keys = np.random.SeedSequence(5).generate_state(2 * seeds, np.uint64).reshape(seeds, 2).tolist()
    world, suffered, totals = named_environment(environment, arms, rounds), np.zeros(seeds), np.zeros((seeds, arms))
    table = None if environment == "adaptive" else world.mean_losses(rounds)
    for run, (own, nature) in enumerate(map(splitmix, pair) for pair in keys):
        bandit, feedback = hr.Bandit(arms, **options), []
        for t in range(rounds):
            chances = bandit.probabilities()
            losses = means = np.eye(arms)[chances.argmax()] if table is None else table[t]
            arm = int(chances.cumsum().searchsorted(next(own), side="right"))
            if world.is_random:
                losses = np.fromiter(nature, float, arms) < means
            feedback.append(((arm, chances[arm], chances[arm], arms, None), float(losses[arm])))
            if (end := t + 1 - delay) > 0 and end % batch == 0:
                for ticket, loss in feedback[end - batch : end]:
                    bandit.settle(ticket, loss)
            suffered[run] += means[arm]
            totals[run] += means
    timing = {"delay": delay, "batch": batch}
    result = hr.simulate(hr.Bandit(arms, **options), environment, rounds=rounds, seeds=seeds, seed=5, **timing)
    np.testing.assert_allclose(result.runs["regret"], suffered - totals[:, totals.sum(axis=0).argmin()], atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"potential": "tsallis", "prior": [1, 2, 3]}, {"discount": 0.9}], ids=str)
def test_copies_match_experts_that_run_on_the_same_draws(options):
    means, regrets = named_environment("drifting", 3, 150).mean_losses(150), []
    for key in np.random.SeedSequence(0).generate_state(6, np.uint64)[1::2].tolist():
        losses = np.fromiter(splitmix(key), float, means.size).reshape(means.shape) < means
        weights = hr.Experts(3, **options).run(losses, keep_weights=True).weights
        regrets.append((weights * means).sum() - means.sum(axis=0).min())
    result = hr.simulate(hr.Experts(3, **options), "drifting", rounds=150, seeds=3)
    np.testing.assert_allclose(result.runs["regret"], regrets, rtol=1e-7)


def test_each_point_of_a_curve_is_the_learners_own_regret():
    frame = hr.simulate("hedge", TABLE, points=7).frame
    assert frame.columns == ["learner", "environment", "round", "regret", "low", "high", "guarantee", "best_loss"]
    assert frame["round"].to_list() == [42, 85, 128, 171, 214, 257, 300]
    for row in frame.iter_rows(named=True):
        learner = hr.Hedge(4)
        learner.run(TABLE[: row["round"]])
        assert row["low"] == row["high"] == row["regret"] == pytest.approx(learner.certificate().regret)
        assert row["best_loss"] == pytest.approx(TABLE[: row["round"]].sum(axis=0).min())
        assert row["guarantee"] >= learner.certificate().guarantee


def test_a_bandits_guarantee_is_that_of_its_certificate():
    for potential in ("shannon", "tsallis", "logbarrier"):
        bandit, row = hr.Bandit(4, potential=potential), final(f"bandit:{potential}", TABLE * [1, 1, 0.01, 1])
        bandit.run(TABLE)
        assert row["guarantee"] == pytest.approx(bandit.certificate(best_loss=row["best_loss"]).guarantee)


@pytest.mark.parametrize("potential", POTENTIALS)
def test_every_potential_keeps_its_guarantee_along_the_curve(potential):
    learners = [f"{kind}:{potential}{scale}" for kind in ("experts", "bandit") for scale in ("", ":scale=tuned")]
    frame = hr.simulate(learners, NAMES, rounds=300, arms=3, seeds=4, points=5).frame
    assert frame["regret"].is_finite().all()
    assert frame["guarantee"].count() >= 0.75 * len(frame)
    assert (frame["low"] <= frame["guarantee"]).all()


@pytest.mark.parametrize("scale", [1e-100, 1e-9, 1e-3, 1e9, 1e100])
@pytest.mark.parametrize("estimator", ["reduced-variance", "importance", "implicit", "resampling"])
def test_extreme_scales_stay_finite(scale, estimator):
    learner = hr.Bandit(5, scale=scale, estimator=estimator)
    assert hr.simulate(learner, NAMES, rounds=1000, seeds=8).frame["regret"].is_finite().all()


def test_the_interval_is_students():
    result = hr.simulate("exp3", "stochastic", rounds=200, seeds=10, confidence=0.9)
    regrets, row = result.runs["regret"], result.summary.row(0, named=True)
    assert regrets.n_unique() > 3
    assert row["regret"] == pytest.approx(regrets.mean())
    assert row["high"] - row["regret"] == pytest.approx(1.8331129 * regrets.std() / math.sqrt(10))
    assert final("exp3", "stochastic", rounds=10, seeds=1)["low"] is None


@pytest.mark.parametrize("timing", [{}, {"delay": 3, "batch": 4}], ids=str)
def test_results_depend_on_the_seed_alone(monkeypatch, timing):
    def frame(workers, **options):
        options = {"rounds": 45, "seeds": 3, **timing, **options}
        learners = ["exp3", "tsallis-inf", "bandit:shannon:estimator=resampling:floor=0.01", "hedge", BanditWeights]
        learners += ["thompson", "fixed-share", "ogd"]
        environments = ["drifting", "adaptive", "alternating", TABLE]
        with ThreadPoolExecutor(workers) as executor:
            return hr.simulate(learners, environments, **options, executor=executor)

    expected = frame(1)
    assert frame(3).frame.equals(expected.frame)
    assert not frame(1, seed=1).frame.equals(expected.frame)
    oblivious = (pl.col("environment") != "adaptive") & (pl.col("run") < 2)
    assert frame(2, seeds=2).runs.filter(oblivious).equals(expected.runs.filter(oblivious))
    monkeypatch.setattr(scheduling, "THREAD_SECONDS", 5e-6)
    assert frame(2, seeds=2).frame.equals(frame(1, seeds=2).frame)
    monkeypatch.setattr("hedgerow.simulation.environments._ENTRIES", 70)
    np.testing.assert_allclose(frame(2).runs["regret"], expected.runs["regret"], atol=1e-9)


def test_follow_the_leader_is_defeated_and_hedge_is_not():
    regrets = hr.simulate(["ftl", "hedge"], ["alternating", "adaptive"], rounds=2000, arms=2).summary["regret"]
    assert regrets[0] == pytest.approx(999.75)
    assert regrets[2] == pytest.approx(500)
    assert regrets[1] < 40 and regrets[3] < 40
    assert final("ftl", "alternating", rounds=10)["guarantee"] is None


def test_the_named_environments():
    def means(name, rounds=30):
        return named_environment(name, 3, rounds).mean_losses(rounds)

    assert means("stochastic")[7].tolist() == [0.5, 0.5, 0.4]
    assert means("Small_Loss")[7].tolist() == [0.1, 0.1, 0.01]
    assert means("switch").argmin(axis=1).tolist() == [2] * 10 + [0] * 20
    assert means("drifting", 18)[:, 2].tolist() == [0] + [0.9] * 2 + [0] * 3 + [0.9] * 5 + [0] * 7
    assert means("alternating", 3).tolist() == [[0.5, 0, 1], [0, 1, 1], [1, 0, 1]]


@pytest.mark.parametrize("best", [0, 1, 7, 33, 50, 51, 100])
def test_the_best_loss_is_as_chosen(best):
    assert final("hedge", f"best-loss:{best}", rounds=100, arms=5)["best_loss"] == best


def test_a_scale_tuned_to_the_best_loss_nearly_attains_its_guarantee():
    row = final("hedge:scale=best-loss", "best-loss:400")
    assert 0.9 * row["guarantee"] < row["regret"] < row["guarantee"] <= math.sqrt(800 * math.log(10)) + math.log(10)


def test_a_users_learner_gives_the_result_of_the_built_in_one():
    learners = {
        "ours": "hedge:scale=5",
        "class": Weights,
        "object": Weights(4),
        "made": lambda arms, seed: Weights(arms),
    }
    regrets = hr.simulate(learners, ["adaptive", TABLE], arms=4, rounds=200, seeds=3).summary["regret"].to_numpy()
    np.testing.assert_allclose(regrets.reshape(2, 4), regrets[[0, 4], None].repeat(4, axis=1))
    assert not learners["object"].totals.any()


def test_stepped_and_compiled_bandits_agree_in_the_mean():
    class Subclass(hr.Bandit):
        _users_own = True

    learners = {"lanes": "exp3:scale=5", "own": BanditWeights, "stepped": Subclass(2, potential="shannon", scale=5)}
    result = hr.simulate(learners, hr.Bernoulli([0.7, 0.3]), rounds=60, seeds=100, confidence=0.999)
    assert result.summary["low"].max() < result.summary["high"].min() < 9
    full = hr.simulate(["hedge:scale=5", Weights], hr.Bernoulli([0.7, 0.3]), rounds=60, seeds=50, confidence=0.999)
    assert full.summary["low"].max() < full.summary["high"].min() < 5
    assert result.runs.filter(learner="stepped")["regret"].n_unique() > 5


def test_each_run_has_its_own_adversary():
    class Tiring:
        calls = 0

        def __call__(self, round_, probabilities):
            self.calls += 1
            return [self.calls <= 1, 0]

    runs = hr.simulate("hedge", hr.Adversary(2, Tiring()), rounds=5, seeds=3).runs
    assert runs["regret"].to_list() == [0.5] * 3


def test_tables_in_any_form_and_units(tmp_path):
    expected = final("hedge", TABLE)
    frame = pl.DataFrame(TABLE).with_row_index("round")
    frame.write_csv(tmp_path / "losses.csv")
    for table in (frame, pd.DataFrame(TABLE), TABLE.tolist(), np.asfortranarray(TABLE), tmp_path / "losses.csv"):
        assert final("hedge", table)["regret"] == pytest.approx(expected["regret"])
    scaled = final("hedge", hr.LossTable(50 * TABLE - 20, bounds=(-20, 30)))
    assert (scaled["regret"], scaled["guarantee"]) == pytest.approx(
        (50 * expected["regret"], 50 * expected["guarantee"])
    )
    assert scaled["best_loss"] == pytest.approx(50 * expected["best_loss"] - 20 * 300)


def played():
    bandit = hr.Bandit(10)
    bandit.choose()
    return bandit


class Unnormalised(Weights):
    def probabilities(self):
        return np.ones(len(self.totals))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learners": "ucb2"}, "unknown learner 'ucb2'; choose from hedge, exp3, tsallis-inf, exp4, ftl"),
        ({"learners": "bandit:cauchy"}, "unknown potential 'cauchy'.*shannon, tsallis"),
        ({"learners": "exp3:rate=2"}, "unknown option 'rate'; choose from scale"),
        ({"learners": "exp3:scale=big"}, "scale must be a number, tuned, best-loss or self"),
        ({"learners": "exp3:tsallis"}, "potential is already set"),
        ({"learners": "hedge:scale=best-loss", "environments": "adaptive"}, "no best loss that is known"),
        ({"learners": []}, "at least one learner"),
        ({"learners": ["exp3", "exp3"]}, "two learners are called 'exp3'"),
        ({"learners": hr.Experts(1), "environments": "alternating"}, "does not fit an environment of 2 arms"),
        ({"learners": 3}, "cannot simulate 3"),
        ({"learners": lambda arms, seed: hr.RegularizedLeader(hr.Ball(arms))}, "does not choose among arms"),
        ({"learners": lambda arms, seed: played()}, "already played"),
        ({"learners": lambda arms, seed: hr.Bandit(3)}, "does not fit an environment of 10 arms"),
        ({"learners": lambda: None}, r"make\(arms, seed\)"),
        ({"learners": Unnormalised}, "in round 0.*no distribution"),
        ({"environments": "storm"}, "unknown environment 'storm'; choose from stochastic, small-loss"),
        ({"environments": "best-loss"}, "such as best-loss:100"),
        ({"environments": "best-loss:10001"}, "best loss must be a whole number from 0 to 10,000"),
        ({"environments": np.array([[0, 1], [np.nan, 0]])}, r"losses\[1, 0\] is nan"),
        ({"environments": TABLE, "rounds": 301}, "only 300 rounds"),
        ({"environments": hr.Adversary(2, lambda t, p: [2, 0])}, r"in round 0, the adversary's losses\[0\] is 2"),
        ({"learners": "ucb:scale=2"}, "unknown option 'scale'; it has none"),
        ({"learners": "fixed-share:switches=1.5"}, "switches must be whole"),
        ({"learners": hr.ContextualBandit(2, 2)}, "cannot simulate ContextualBandit"),
        ({"environments": "regression"}, "cannot play on Ball.*ogd or objective-perturbation can"),
        ({"learners": "ogd", "environments": "subsets"}, r"cannot play on Subsets\(10, 5\)"),
        ({"learners": hr.RegularizedLeader(hr.Ball(3, 2)), "environments": "linear"}, "cannot play on Ball"),
        ({"learners": hr.ObjectivePerturbation(hr.Ball(3)), "environments": "regression"}, "from square losses"),
        ({"learners": "exp4", "environments": "advice", "rounds": 10**9}, "ask for fewer rounds"),
        ({"learners": hr.Bandit(2, wait=3, missing=0), "delay": 4}, "waits for less than the delay"),
        ({"learners": SimpleNamespace(choose=lambda t: 0, update=print)}, "no argument, or one called advice"),
        ({"delay": -1}, "delay must be"),
        ({"batch": 0}, "batch must be"),
        ({"delay": 10**8, "rounds": 10**9}, "shorter delay or batch"),
        ({"switches": "all"}, 'switches, unless "any", must be'),
        ({"switches": 2, "environments": "adaptive"}, "fixed in advance, unlike those of adaptive"),
        ({"rounds": 0}, "rounds must be"),
        ({"seeds": 2.5}, "seeds must be"),
        ({"seed": -1}, "seed must be"),
        ({"arms": 1}, "arms must be"),
        ({"confidence": 95}, "confidence must be"),
        ({"executor": 4}, "executor must be"),
        ({"seeds": 10**6, "points": 10**4}, "fewer points"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        hr.simulate(**options)


@pytest.mark.parametrize(
    ("means", "changes", "message"),
    [([0.5, 1.5], (), r"means\[1\] is 1.5"), ([[0, 1]] * 3, (5, 5), "must increase"), ([[0, 1]] * 2, (), "shape")],
)
def test_bad_means_are_named(means, changes, message):
    with pytest.raises(ValueError, match=message):
        hr.Bernoulli(means, changes=changes)


def test_progress_rises_to_the_total():
    seen = []
    hr.simulate(["exp3", "hedge"], "switch", rounds=50, seeds=6, progress=lambda *counts: seen.append(counts))
    assert seen == sorted(seen) and seen[0] == (0, 600) and seen[-1] == (600, 600)


@pytest.mark.parametrize("learner", ["exp3", "hedge", Weights])
def test_an_interrupt_ends_a_run_that_would_take_days(learner):
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        hr.simulate(learner, "stochastic", rounds=10**12, seeds=2, progress=interrupt)
    assert set(threading.enumerate()) <= before


def test_a_function_that_varies_its_learner_by_seed_is_called_for_every_run():
    scales = []

    def make(arms, seed):
        scales.append(1 + seed % 1000 / 10)
        return hr.Hedge(arms, scale=scales[-1])

    result = hr.simulate(make, TABLE, seeds=4)
    expected = {hr.Hedge(4, scale=scale).run(TABLE).losses.sum() - TABLE.sum(axis=0).min() for scale in scales}
    assert sorted(result.runs["regret"]) == pytest.approx(sorted(expected)) and len(expected) == 4
    assert result.summary["guarantee"].item() is None
    same = final(lambda arms, seed: hr.Bandit(arms, seed=seed), TABLE, seeds=4)
    assert (same["regret"], same["guarantee"]) == tuple(
        map(final("bandit", TABLE, seeds=4).get, ("regret", "guarantee"))
    )


def test_whatever_an_audit_takes_with_probabilities_can_be_simulated():
    class Unseeded(Weights):
        def __init__(self, arms):
            super().__init__(arms)

    def weights(totals):
        return np.exp(-totals / 5) / np.exp(-totals / 5).sum()

    expected = final("hedge:scale=5", "alternating", arms=3, rounds=50)["regret"]
    assert final(Weights(3), "alternating", rounds=50, seeds=1)["regret"] == pytest.approx(expected)
    for learner in (Unseeded, weights):
        assert final(learner, "alternating", arms=3, rounds=50, seeds=1)["regret"] == pytest.approx(expected)
    for learner, cause in [
        (lambda arms: Weights(arms), "make.arms, seed"),
        (hr.Gumbel(), "is a potential"),
        (hr.BanditWithExperts(4, 3), "needs advice"),
    ]:
        with pytest.raises(ValueError, match=cause):
            hr.simulate(learner, "alternating", arms=3)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, lambda columns: hr.LossTable(pd.DataFrame(columns))])
def test_named_experts_take_the_columns_of_their_names(make):
    learner = hr.Experts(["bad", "good"], prior=[0.99, 0.01], scale=100)
    assert final(learner, make({"good": [0.0] * 10, "bad": [1.0] * 10}))["regret"] == pytest.approx(9.9, abs=0.01)


def test_the_interval_against_an_adversary_allows_for_choosing_the_rival():
    """Fair coins leave every arm's true regret at 0, yet in any sample some arm looks best."""
    rng = np.random.default_rng(0)

    class Uniform(Weights):
        def probabilities(self):
            return np.full(30, 1 / 30)

    coins = hr.Adversary(30, lambda round, probabilities: rng.integers(2, size=30))
    with ThreadPoolExecutor(1) as executor:
        lows = [final(Uniform, coins, rounds=5, seeds=12, points=1, executor=executor)["low"] for _ in range(40)]
    assert np.mean(np.array(lows) > 0) <= 0.1


def test_a_task_that_is_run_twice_gives_the_same_result(monkeypatch):
    class Twice(Executor):
        def submit(self, function, *arguments):
            function(*arguments)
            future = Future()
            future.set_result(function(*arguments))
            return future

    monkeypatch.setattr(scheduling, "REMOTE_SECONDS", 1e-5)
    options = {"learners": ["exp3", Weights], "environments": "switch", "rounds": 100, "seeds": 2}
    assert hr.simulate(**options, executor=Twice()).frame.equals(hr.simulate(**options).frame)


def test_workers_that_join_later_are_given_work(monkeypatch):
    class Growing(ThreadPoolExecutor):
        def submit(self, *arguments):
            self._max_workers = 8
            submitted.append(None)
            return super().submit(*arguments)

    submitted, waiting = [], []
    monkeypatch.setattr(scheduling, "REMOTE_SECONDS", 0)
    with Growing(1) as executor:
        options = {"rounds": 2, "seeds": 40, "executor": executor}
        hr.simulate(Weights, "switch", progress=lambda done, _: waiting.append(len(submitted) - done // 2), **options)
    assert max(waiting) == 16
