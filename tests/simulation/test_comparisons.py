"""Late feedback, changing rivals, advice and domains, users' learners, and paired differences."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

import hedgerow as hr
from hedgerow.learners.recipes import RECIPES
from hedgerow.report.verdicts import simulation_verdict
from hedgerow.simulation.timing import Timing

GENERATOR = np.random.default_rng(0)
TABLE = GENERATOR.random((60, 3))


def final(*arguments, **options):
    return hr.simulate(*arguments, **options).summary.row(0, named=True)


class Listener:
    """Plays arm 0, and notes how many rounds it has heard of at each decision."""

    def __init__(self, log):
        self.log, self.heard = log, 0

    def choose(self):
        self.log.append(self.heard)
        return 0

    def update(self, arm, loss):
        self.heard += 1


@pytest.mark.parametrize(
    ("delay", "batch", "heard"),
    [
        (0, 1, [0, 1, 2, 3, 4, 5, 6, 7]),
        (2, 1, [0, 0, 0, 1, 2, 3, 4, 5]),
        (0, 3, [0, 0, 0, 3, 3, 3, 6, 6]),
        (1, 3, [0, 0, 0, 0, 3, 3, 3, 6]),
        (99, 1, [0] * 8),
    ],
)
def test_when_feedback_arrives(delay, batch, heard):
    log = []
    hr.simulate(lambda arms, seed: Listener(log), "stochastic", rounds=8, seeds=1, delay=delay, batch=batch)
    assert log == heard
    assert Timing(delay, batch).total_wait(8) == sum(range(8)) - sum(heard)


@pytest.mark.parametrize(("delay", "batch"), [(3, 1), (2, 5)])
@pytest.mark.parametrize("name", ["bandit", "exp3:scale=300", "exp3", "tsallis-inf:scale=300", "exp4:scale=300"])
def test_a_bound_under_delay_is_that_of_a_bandit_that_was_kept_waiting(name, delay, batch):
    rounds, waiting = 6000, []
    bandit, advice = hr.learner(name, 2), [[0, 1]] if "exp4" in name else []
    for unheard in Timing(delay, batch).unheard(0, rounds):
        waiting.append(bandit.choose(*advice))
        while len(waiting) > unheard:
            bandit.update(waiting.pop(0), 0.5)
    row = final(name, "stochastic", arms=2, rounds=rounds, seeds=2, delay=delay, batch=batch)
    assert row["guarantee"] == pytest.approx(bandit.certificate().guarantee)
    assert (row["guarantee"] is not None) == (name in ("bandit", "exp3:scale=300"))


def test_under_delay_only_the_default_has_a_bound_against_an_adversary():
    summary = hr.simulate([*RECIPES, "exp3:scale=9"], "adaptive", rounds=20, arms=3, seeds=2, delay=2).summary
    assert summary.drop_nulls("guarantee")["learner"].to_list() == ["bandit"]


@pytest.mark.parametrize("switches", [0, 1, 2, 6, "any"])
def test_the_changing_rival_is_the_best_of_all_sequences(switches):
    def best(losses):
        paths = itertools.product(range(3), repeat=len(losses))
        allowed = (path for path in paths if switches == "any" or np.count_nonzero(np.diff(path)) <= switches)
        return min(losses[range(len(path)), path].sum() for path in allowed)

    phases = hr.Bernoulli(TABLE[7:11], changes=[1, 4, 6])
    for environment, losses in [(TABLE[:7], TABLE[:7]), (phases, phases.mean_losses(7))]:
        frame = hr.simulate("hedge", environment, rounds=7, points=3, seeds=2, switches=switches).frame
        assert frame["best_loss"].to_list() == pytest.approx([best(losses[:end]) for end in frame["round"]])


def test_fixed_share_follows_a_switch_and_hedge_does_not():
    result = hr.simulate(["hedge", "fixed-share"], "switch", switches=1)
    assert result.differences()["high"].item() < -150
    assert result.summary["guarantee"][0] is None


def test_every_name_plays_in_one_call_and_keeps_its_guarantee():
    frame = hr.simulate(list(RECIPES), ["switch", "alternating", "advice:6"], rounds=400, arms=3, seeds=4).frame
    assert frame["regret"].is_finite().all() and (frame["low"] <= frame["guarantee"]).all()
    promised = frame.drop_nulls("guarantee")
    assert set(RECIPES) - set(promised.filter(environment="switch")["learner"]) == {"ftl", "thompson", "ucb"}
    assert set(promised.filter(environment="advice:6")["learner"]) == {"exp4", "bandit-with-experts"}


@pytest.mark.parametrize("name", RECIPES)
def test_python_makes_the_learner_that_a_name_plays(name):
    def make(arms, seed):
        return hr.learner(name, arms, rounds=len(TABLE), seed=seed)

    result = hr.simulate({"named": name, "made": make}, TABLE, seeds=40)
    assert result.summary["guarantee"][0] == result.summary["guarantee"][1]
    assert abs(result.differences()["difference"].item()) <= 4 * result.differences()["error"].item()


@pytest.mark.parametrize("as_distributions", [False, True])
def test_regret_under_advice_is_against_the_best_expert(as_distributions):
    advice = GENERATOR.integers(3, size=(60, 4))
    advice[:, 2] = TABLE.argmin(axis=1)

    class Follower:
        def choose(self, advice):
            return advice[1]

        def update(self, arm, loss): ...

    environment = hr.Advised(np.eye(3)[advice] if as_distributions else advice, 10 * TABLE, bounds=(0, 10))
    learners = {"own": Follower(), "named": hr.EXP4(4, list("abc"), scale=0.5), "ignoring": "exp3:scale=0.5"}
    for delay in (0, 2):
        own, named, ignoring = hr.simulate(learners, environment, delay=delay).summary.rows(named=True)
        assert own["best_loss"] == pytest.approx(10 * TABLE.min(axis=1).sum())
        assert own["regret"] == pytest.approx(10 * TABLE[range(60), advice[:, 1]].sum() - own["best_loss"])
        assert named["high"] < ignoring["low"]


@pytest.mark.parametrize("advice", [[[2]] * 5, [[[0, 0, 1]]] * 5])
def test_advice_follows_its_column_when_a_learner_orders_the_arms_otherwise(advice):
    environment = hr.Advised(advice, pl.DataFrame({"a": [0.1] * 5, "b": [0.2] * 5, "c": [0.9] * 5}))
    row = final(hr.EXP4(1, ["c", "a", "b"]), environment)
    assert (row["best_loss"], row["regret"]) == pytest.approx((4.5, 0))


@pytest.mark.parametrize("advice", [[[0, 3]], [[0, 0.5]], [[[0.5, 0.2, 0.2]]]])
def test_bad_advice_is_named(advice):
    with pytest.raises(ValueError, match=r"advice\[0, [01]\] is not"):
        hr.Advised(advice, [[0, 1, 0]])


@pytest.mark.parametrize("domain", [hr.Ball(3, 2), hr.Box([-1, 0, 0], 1)], ids=repr)
def test_a_convex_curve_is_the_learners_own_certificate(domain):
    for row in hr.simulate("ogd", hr.ConvexLosses(domain, TABLE - 0.6), points=4).frame.iter_rows(named=True):
        played = hr.RegularizedLeader(domain)
        played.run(TABLE[: row["round"]] - 0.6)
        assert (row["regret"], row["guarantee"]) == pytest.approx(
            (played.certificate().regret, played.certificate().guarantee)
        )


def test_square_losses_and_a_users_gradient_descent():
    class Descent:
        def __init__(self):
            self.gradients = np.zeros(3)

        def choose(self):
            return np.clip(-self.gradients / 9, 0, 1)

        def update(self, gradient):
            self.gradients += gradient

    targets = TABLE @ [0.5, -0.3, 0.8]
    environment = hr.ConvexLosses(hr.Box([0, 0, 0], 1), TABLE, targets)
    learners = ["ogd:scale=9", Descent(), "objective-perturbation"]
    for delay in (3, 0):
        ours, own, perturbed = hr.simulate(learners, environment, seeds=5, delay=delay).summary.rows(named=True)
        assert own["regret"] == pytest.approx(ours["regret"])
        assert ours["best_loss"] == pytest.approx(2 * optimize.lsq_linear(TABLE, targets, (0, 1), tol=1e-13).cost)
        assert (ours["guarantee"] is None) == (perturbed["guarantee"] is None) == (delay > 0)
    assert 0 < perturbed["low"] < perturbed["high"] < perturbed["guarantee"]
    with pytest.raises(ValueError, match=r"in round 0.*not in Simplex"):
        hr.simulate(Descent(), hr.ConvexLosses(hr.Simplex(3), TABLE))


def test_logistic_losses_are_measured_against_the_best_fit():
    rows = np.random.default_rng(1).normal(size=(80, 2))
    labels = rows[:, 0] > np.random.default_rng(2).logistic(size=80)

    def total(point):
        return np.logaddexp(0, (1 - 2 * labels) * (rows @ point)).sum()

    class Still:
        def choose(self):
            return np.array([0.5, -0.5])

        def update(self, gradient):
            gradients.append(gradient)

    gradients, losses = [], hr.ConvexLosses(hr.Ball(2, radius=5), rows, labels, loss="logistic")
    best = optimize.minimize(total, [0, 0]).fun
    assert final(Still(), losses, seeds=1)["regret"] == pytest.approx(total([0.5, -0.5]) - best)
    assert sum(gradients) == pytest.approx(optimize.approx_fprime([0.5, -0.5], total), rel=1e-4)
    summary = hr.simulate(["ogd", "objective-perturbation"], "classification", rounds=60, arms=2, seeds=2).summary
    assert (summary["regret"] < summary["guarantee"]).to_list() == [True, True]


@pytest.mark.parametrize(
    ("targets", "loss", "problem"),
    [([0, 2], "logistic", "0 or 1"), (None, "logistic", "need targets"), ([0, 1], "linear", "no targets")],
)
def test_targets_must_suit_the_loss(targets, loss, problem):
    with pytest.raises(ValueError, match=problem):
        hr.ConvexLosses(hr.Ball(2), np.eye(2), targets, loss=loss)


def test_runs_of_a_seeded_perturbed_learner_differ():
    assert (
        hr.simulate(hr.Combinatorial(hr.Subsets(6, 2), seed=0), "subsets:2", rounds=200).runs["regret"].n_unique() > 5
    )


def policies(chances):
    """One policy, written in each way that a user might."""

    class Stated:
        def __init__(self, arms, seed):
            self.generator, self.standard, self.plays = np.random.default_rng(seed), random.Random(seed), 0

        def probabilities(self):
            return chances

        def update(self, arm, loss): ...

    class DrawnInside(Stated):
        def probabilities(self):
            return np.eye(4)[self.standard.choices(range(4), chances)[0]]

    class Choosing(Stated):
        probabilities = None

        def choose(self):
            return self.standard.choices(range(4), chances)[0]

    class Counting(Choosing):
        def choose(self):
            self.plays += 1
            return int(np.searchsorted(np.cumsum(chances), self.generator.random()))

    return {"stated": Stated, "inside": DrawnInside, "choosing": Choosing, "object": Counting(4, seed=0)}


@pytest.mark.parametrize("chances", [[0.25] * 4, [0.1, 0.1, 0.7, 0.1]])
def test_a_policy_scores_the_same_however_it_is_written(chances):
    result = hr.simulate(policies(chances), hr.Adversary(4), rounds=50, seeds=3)
    assert result.summary["regret"].to_list() == pytest.approx([50 * max(chances)] * 4, abs=7)
    assert result.runs.filter(learner="object")["regret"].n_unique() > 1


@pytest.mark.parametrize("is_global", [False, True])
def test_a_slight_preference_is_found_though_the_learner_counts_its_rounds(is_global):
    class Counting:
        def __init__(self, arms, seed):
            self.generator, self.rounds = random.Random(seed), 0

        def choose(self):
            return int((random if is_global else self.generator).random() < 0.55)

        def update(self, arm, loss):
            self.rounds += 1

    seen = []
    hr.simulate(Counting, hr.Adversary(2, lambda round, chances: seen.append(chances[1]) or [0, 0]), rounds=80, seeds=1)
    assert seen[-20:] == pytest.approx([0.55] * 20, abs=0.02)


class KeepsItsSeed:
    """Uniform, and keyed as JAX is: it holds no generator."""

    def __init__(self, arms, seed):
        self.seed, self.turn = seed, 0

    def choose(self):
        self.turn += 1
        return hash((self.seed, self.turn)) // 1024 % 4

    def update(self, arm, loss): ...


class DrawsAtBirth(KeepsItsSeed):
    def __init__(self, arms):
        self.draws = np.random.randint(arms, size=60).tolist()  # noqa: NPY002

    def choose(self):
        return self.draws.pop()


class DrawsAsItLearns:
    def __init__(self, arms, seed):
        self.generator, self.arm = np.random.default_rng(seed), 0

    def probabilities(self):
        return np.eye(4)[self.arm]

    def update(self, losses):
        self.arm = self.generator.integers(4)


OF_THE_MODULE = np.random.default_rng(0)


class DrawsFromItsModule(DrawsAsItLearns):
    def update(self, losses):
        self.arm = OF_THE_MODULE.integers(4)


class DrawsFromItsClass(DrawsAsItLearns):
    shared = np.random.default_rng(0)

    def update(self, losses):
        self.arm = self.shared.integers(4)


def draws_from_a_closure(generator):
    class DrawsFromAClosure(DrawsAsItLearns):
        def update(self, losses):
            self.arm = generator.integers(4)

    return DrawsFromAClosure


SHARING = [DrawsFromItsModule, DrawsFromItsClass, draws_from_a_closure(np.random.default_rng(0))]


@pytest.mark.parametrize("delay", [0, 1])
@pytest.mark.parametrize("learner", [KeepsItsSeed, DrawsAtBirth, DrawsAsItLearns, *SHARING])
def test_a_draw_that_copies_would_repeat_is_hidden_too(learner, delay):
    # A uniform learner loses 15 of 60 rounds, and one whose draw is seen loses them all.
    row = final(learner, hr.Adversary(4), rounds=60, seeds=2, delay=delay)
    assert row["regret"] + row["best_loss"] == pytest.approx(15, abs=9)


def test_what_follows_from_an_earlier_choice_is_seen():
    class Stays:
        def __init__(self, arms, seed):
            self.seed, self.generator, self.arm = seed, np.random.default_rng(seed), None

        def choose(self):
            if self.arm is None:
                self.arm = self.generator.integers(4)
            return self.arm

        def update(self, arm, loss):
            assert arm == self.arm

    row = final(Stays, hr.Adversary(4), rounds=30, seeds=1)
    assert row["regret"] + row["best_loss"] >= 29


def test_a_draw_that_cannot_be_hidden_is_refused():
    class Strict(KeepsItsSeed):
        def choose(self):
            self.arm = super().choose()
            return self.arm

        def update(self, arm, loss):
            assert arm == self.arm

    with pytest.raises(ValueError, match=r"cannot hide the draws.*sample"):
        hr.simulate(Strict, hr.Adversary(4), rounds=5, seeds=1)


def test_the_global_generators_follow_the_seed_and_are_put_back():
    class Global(KeepsItsSeed):
        def choose(self):
            return (np.random.randint(4) + random.randrange(4)) % 4  # noqa: NPY002

    def regrets(workers, seed):
        noisy = hr.Adversary(4, lambda round, chances: np.random.rand(4))  # noqa: NPY002
        with ThreadPoolExecutor(workers) as pool:
            result = hr.simulate([Global, "hedge"], noisy, rounds=12, seeds=4, seed=seed, executor=pool)
        return result.runs["regret"].to_list()

    before = random.getstate()
    assert regrets(1, seed=0) == regrets(3, seed=0) != regrets(1, seed=1)
    assert random.getstate() == before


def test_a_predictable_choice_is_seen_and_a_wrapped_bandits_draw_is_not():
    class Rotating:
        turn = 0

        def choose(self):
            self.turn += 1
            return self.turn % 4

        def update(self, losses): ...

    class Wrapper:
        def __init__(self, arms, seed):
            self.bandit = hr.Exp3(arms, scale=1e9, seed=seed)

        def choose(self):
            return self.bandit.choose().arm

        def update(self, arm, loss): ...

    assert final(Rotating(), hr.Adversary(4), rounds=40, seeds=1)["regret"] == 30
    assert final(Wrapper, hr.Adversary(8), rounds=6, seeds=1)["regret"] <= 3


@pytest.mark.parametrize("choice", [-1, 3, 0.5, "a", True])
def test_a_choice_that_is_no_arm_is_refused(choice):
    class Lost:
        def choose(self):
            return choice

        def update(self, arm, loss): ...

    with pytest.raises(ValueError, match=r"in round 0.*no arm from 0 to 2"):
        hr.simulate(Lost(), TABLE)


def test_a_guarantee_that_nothing_could_break_is_not_counted_as_kept():
    def verdict(*learners):
        return simulation_verdict(hr.simulate(learners, "switch", rounds=50, seeds=2))[0]

    assert verdict("exp3:scale=1e6").startswith("The run is too short")
    assert verdict("exp3:scale=1e6", "hedge").endswith("1 of 1 pairings. The run is too short to test 1 other.")


def test_differences_are_paired():
    result = hr.simulate(["hedge:scale=20", "hedge:scale=21", "exp3"], "stochastic", rounds=500, confidence=0.9)
    first, second, _ = (curve.regrets[:, -1] for curve in result.curves)
    row, interval = result.differences().row(0, named=True), stats.ttest_rel(second, first).confidence_interval(0.9)
    assert (row["low"], row["high"], row["error"]) == pytest.approx((*interval, stats.sem(second - first)))
    assert row["error"] < stats.sem(first) / 10
    assert result.differences("exp3")["learner"].to_list() == ["hedge:scale=20", "hedge:scale=21"]
    with pytest.raises(ValueError, match="no learner is called 'ucb'"):
        result.differences("ucb")
