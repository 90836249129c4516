import copy
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hedgerow as hr
from hedgerow.learners.bandits.contextual import layout
from hedgerow.potentials.catalogue import POTENTIALS
from hedgerow.saving.archive import to_bytes


def linear_problem(rounds, features=4, arms=3, seed=0):
    """Contexts, each arm's mean loss, and its loss."""
    random = np.random.default_rng(seed)
    contexts = random.uniform(-1, 1, (rounds, features))
    slopes = random.normal(size=(features, arms))
    means = 0.5 + 0.5 * contexts @ (slopes / np.abs(slopes).sum(axis=0))
    return contexts, means, 1.0 * (random.random(means.shape) < means)


def regret(means, choices):
    return (means[np.arange(len(choices)), choices] - means.min(axis=1)).sum()


def step_through(bandit, contexts, losses, allowed=None):
    decisions = []
    for t, context in enumerate(contexts):
        decisions.append(bandit.choose(context, None if allowed is None else allowed[t]))
        bandit.update(decisions[-1], losses[t, bandit.arms.index(decisions[-1].arm)])
    return decisions


def messy_problem(rounds):
    random = np.random.default_rng(0)
    contexts = [
        {"city": str(random.choice(["Oslo", "Rome", "Lima"])), "age": None if t % 4 == 0 else random.uniform(20, 60)}
        for t in range(rounds)
    ]
    best = [2 if it["age"] is None else int(it["city"] == "Rome") for it in contexts]
    return contexts, 1.0 - np.eye(3)[best]


class SlowTwin:
    """The forecasts from their formulas, while no arm has more plays than cells."""

    def __init__(self, arms):
        self.rows, self.heard, self.arms = [], [], range(arms)
        self.penalty, self.relevance = 3.0, np.zeros(4)

    def point(self, row):
        rows = np.array(self.rows or [row])
        spread = rows.std(axis=0)
        return np.r_[1, np.clip((row - rows.mean(axis=0)) / np.where(spread > 0, spread, np.inf), -4, 4)]

    def ridge(self, arm):
        own = [it for it in self.heard if it["arm"] == arm]
        points, losses = np.array([it["point"] for it in own]).reshape(-1, 5), np.array([it["loss"] for it in own])
        weighted = points.T * np.sqrt(1 + np.arange(1, len(own) + 1) / 100) * [it["is_fitted"] for it in own]
        covariance = np.linalg.inv(np.diag([1.0, *[self.penalty] * 4]) + weighted @ points)
        return points, losses, covariance, covariance @ weighted @ (losses - 0.5)

    def hear(self, row, forecast, loss):
        self.rows.append(row)
        point = self.point(row)
        is_fitted = loss > 0 or 0.5 + self.ridge(forecast["arm"])[3] @ point >= 0
        self.heard.append(forecast | {"point": point, "loss": loss, "is_fitted": is_fitted})
        if len(self.heard) % 16 == 1:
            fits = [self.ridge(arm) for arm in self.arms]
            determined = sum(4 - self.penalty * np.trace(covariance[1:, 1:]) for _, _, covariance, _ in fits)
            squares = sum(weights[1:] @ weights[1:] for *_, weights in fits)
            wanted = np.clip((determined + 2) / (2 * squares / self.blend()[1] ** 2 + 2 / 3), self.penalty / 2, 3)
            self.penalty = self.penalty if 2 / 3 < wanted / self.penalty < 3 / 2 else wanted
            use = sum(len(losses) * weights[1:] ** 2 for _, losses, _, weights in map(self.ridge, self.arms)) ** 0.25
            self.relevance = use / (use.sum() + 1e-300)

    def blend(self):
        precision, pull, squares = np.eye(7) / 0.05, np.array([0.7, 0.3, 0, 0, 0, 0, 0]) / 0.05, 0.25
        for t, it in enumerate(self.heard):
            squares += (it["loss"] - np.clip(it["predicted"], 0, 1)) ** 2
            precision = precision + np.outer(it["inputs"], it["inputs"]) * (t + 2) / squares
            pull = pull + it["inputs"] * (it["loss"] - it["mean"]) * (t + 2) / squares
        return np.linalg.solve(precision, pull), np.sqrt(squares / (len(self.heard) + 1))

    def forecasts(self, row):
        point, count, relevance, (blend, noise) = self.point(row), len(self.heard), self.relevance, self.blend()
        fits = [self.ridge(arm) for arm in self.arms]
        distances = [0.01 + (points[:, 1:] - point[1:]) ** 2 @ relevance for points, *_ in fits]
        near, around = (sum((d**-power).sum() for d in distances) + 1e-300 for power in (6.0, 2.0))
        overall = (sum(it["loss"] for it in self.heard) + 0.5) / (count + 1)
        plays = np.array([len(losses) for _, losses, *_ in fits])
        means = np.array([losses.sum() + 10 * overall for _, losses, *_ in fits]) / (plays + 10)
        lines, trust = np.array([0.5 + weights @ point for *_, weights in fits]), np.clip(blend[0], 0.05, 1)
        for arm, (_, losses, covariance, _) in enumerate(fits):
            mean, linear = means[arm], np.clip(lines[arm], 0, 1)
            others = [other for other in self.arms if other != arm]
            lag = lines[arm] - lines[others].min()
            inputs = np.array([
                linear - mean,
                distances[arm] ** -6 @ (losses - linear) / ((distances[arm] ** -6).sum() + 0.05 * near),
                distances[arm] ** -2 @ (losses - linear) / ((distances[arm] ** -2).sum() + 0.05 * around),
                sum(distances[other] ** -6 @ (fits[other][1] - linear) for other in others) / near,
                sum((distances[other] ** -6).sum() for other in others) / near * (1 - linear),
                (plays * (lines.clip(0, 1) - means))[others].sum() / (plays[others].sum() + 10),
                0.5 + 0.5 * lag / (0.3 * noise + abs(lag)) - linear,
            ])  # fmt: skip
            doubt = (1 + 2 * np.log((count + 1) / (len(losses) + 1))) / (len(losses) + 1)
            doubt += trust * point @ covariance @ point * np.sqrt(1 + len(losses) / 100)
            predicted = mean + blend @ inputs
            yield {
                "arm": arm, "inputs": inputs, "mean": mean, "predicted": predicted,
                "optimistic": predicted - 0.7 * noise * np.sqrt(doubt),
                "scale": 0.04 * noise / np.sqrt(3 * count + 3),
            }  # fmt: skip


@pytest.mark.parametrize("is_noisy", [True, False])
def test_against_the_slow_twin(is_noisy):
    contexts, _, losses = linear_problem(100)
    if not is_noisy:  # the best arm turns on a small difference, so the ridge must give way
        contexts[:, 1] = 0.6 * contexts[:, 0] + 0.4 * contexts[:, 1]
        losses = (0.5 + 2 * np.outer(contexts[:, 0] - contexts[:, 1], [1, -1, 0])).clip(0, 1)
    bandit, twin = hr.ContextualBandit(3, 4, floor=0.1, seed=0), SlowTwin(3)
    for context, loss in zip(contexts, losses, strict=True):
        forecasts = list(twin.forecasts(context))
        shares = hr.LogBarrier().probabilities([it["optimistic"] for it in forecasts], forecasts[0]["scale"])
        predicted = np.clip([it["predicted"] for it in forecasts], 0, 1)
        assert bandit.predicted_losses(context) == pytest.approx(predicted, abs=1e-4)
        assert bandit.probabilities(context) == pytest.approx(0.7 * shares + 0.1, abs=1e-3)
        decision = bandit.choose(context)
        bandit.update(decision, loss[decision.arm])
        twin.hear(context, forecasts[decision.arm], loss[decision.arm])
    assert is_noisy or twin.penalty < 2


def test_a_discount_gives_weighted_ridge_regression():
    contexts, _, losses = linear_problem(50, arms=1)
    losses = 0.1 + 0.8 * losses  # a loss of 0 is not always fitted
    bandit, twin, points = hr.ContextualBandit(1, 4, discount=0.75), SlowTwin(1), []
    for context in contexts:
        twin.rows.append(context)
        points.append(twin.point(context))
    bandit.run(contexts, losses)
    weighted = np.transpose(points) * 0.75 ** np.arange(50)[::-1] * np.sqrt(1 + np.cumsum(0.75 ** np.arange(50)) / 100)
    ridge = np.diag([1.0, *[bandit._model.totals[0].ridge] * 4])
    expected = np.linalg.solve(ridge + weighted @ points, weighted @ (losses[:, 0] - 0.5))
    assert bandit._model.weights[0] == pytest.approx(expected)


@pytest.mark.parametrize("discount", [0.99, 0.999])
def test_a_discount_stays_accurate_over_a_long_run(discount):
    contexts, means, losses = linear_problem(100_000)
    choices = hr.ContextualBandit(3, 4, discount=discount, seed=0).run(contexts, losses).choices
    assert regret(means[-5000:], choices[-5000:]) < 0.6 * regret(means[-5000:], np.arange(5000) % 3)


@pytest.mark.parametrize("name", POTENTIALS)
def test_a_run_is_its_steps_and_the_probability_is_true(name):
    contexts, losses = messy_problem(60)
    allowed = np.random.default_rng(0).random((60, 3)) < 0.5
    allowed[np.arange(60), np.arange(60) % 3] = True
    first, second = (hr.ContextualBandit(3, ["city", "age"], potential=name, floor=0.01, seed=1) for _ in range(2))
    trace = first.run(contexts, losses, allowed)
    for t, context in enumerate(contexts):
        chances = second.probabilities(context, allowed[t])
        (decision,) = step_through(second, [context], losses[t : t + 1], allowed[t : t + 1])
        assert decision.arm == trace.choices[t]
        assert (decision.probability, trace.probabilities[t]) == pytest.approx([chances[decision.arm]] * 2)
        assert (chances.sum(), (chances > 0).tolist()) == (pytest.approx(1), allowed[t].tolist())


def test_arms_are_drawn_with_their_probabilities():
    bandit = hr.ContextualBandit(3, 1, scale=0.2, seed=0)
    bandit.run(np.zeros((200, 1)), np.tile([0.1, 0.5, 0.9], (200, 1)))
    arms = [bandit.choose([0]).arm for _ in range(5000)]
    assert np.bincount(arms) / 5000 == pytest.approx(bandit.probabilities([0]), abs=0.025)


def test_it_learns_lines_curves_categories_and_gaps():
    contexts, means, losses = linear_problem(5000)
    assert regret(means, hr.ContextualBandit(3, 4, seed=0).run(contexts, losses).choices) < 100
    crossed = 1.0 - np.eye(2)[1 * (contexts[:, 0] * contexts[:, 1] > 0)]
    assert hr.ContextualBandit(2, 2, seed=0).run(contexts[:, :2], crossed).losses.mean() < 0.08
    assert hr.ContextualBandit(3, ["city", "age"], seed=0).run(*messy_problem(1000)).losses.mean() < 0.03


def test_it_learns_sharp_boundaries_from_plain_features_near_copies_and_long_tails():
    normal = np.random.default_rng(1).normal(size=(4000, 5))
    copies, losses = 10 * normal[:, 4:] + 0.3 * normal[:, :4], 1.0 - np.eye(2)[normal[:, :2].argmax(axis=1)]
    assert hr.ContextualBandit(2, 4, seed=0).run(copies, losses).losses.mean() < 0.055
    losses = 1.0 - np.eye(3)[normal[:, :3].argmax(axis=1)]
    assert hr.ContextualBandit(3, 5, seed=0).run(normal, losses).losses.mean() < 0.045
    assert hr.ContextualBandit(3, 5, seed=0).run(np.exp(2 * normal), losses).losses.mean() < 0.11


def test_units_do_not_matter_and_one_wild_value_does_no_harm():
    contexts, means, losses = linear_problem(3000)
    plain = hr.ContextualBandit(3, 4, seed=0).run(contexts, losses).choices
    moved = contexts * [1e-30, 1e30, 1, 1000] + [0, 0, 1e6, -5]
    other = hr.ContextualBandit(3, 4, bounds=(100, 600), seed=0).run(moved, 100 + 500 * losses).choices
    assert (other[:300] == plain[:300]).all()
    for place in (0, 1, 10, 20, 1000):
        spoilt = np.where(np.arange(3000)[:, None] == place, 1e12, contexts)
        assert regret(means, hr.ContextualBandit(3, 4, seed=0).run(spoilt, losses).choices) < regret(means, plain) + 50


def test_every_form_of_a_table_gives_one_run():
    contexts, losses = messy_problem(80)
    frame = pd.DataFrame(contexts)
    forms = [
        frame, frame[["age", "city"]], frame.convert_dtypes(), frame.astype({"city": "category"}), frame.to_numpy(),
        frame.to_dict("list"), pl.DataFrame(contexts), pl.DataFrame(contexts).rows(), frame.itertuples(index=False),
        [row for _, row in frame.iterrows()], [frame[t : t + 1] for t in range(80)],
        [{name: value for name, value in it.items() if value} for it in contexts],
    ]  # fmt: skip
    expected = hr.ContextualBandit(3, ["city", "age"], seed=0).run(contexts, losses).probabilities
    for form in forms:
        assert (hr.ContextualBandit(3, ["city", "age"], seed=0).run(form, losses).probabilities == expected).all()


@pytest.mark.parametrize("features", [4, list("abcd")])
def test_a_plain_context_is_json_and_means_the_same(features):
    first, second = (hr.ContextualBandit(2, features, seed=0) for _ in range(2))
    for t in range(30):
        context = [np.float32(t / 7), Decimal(t % 3), np.str_("xy"[t % 2]), [np.nan, pd.NA, np.True_, 10**20][t % 4]]
        plain = json.loads(json.dumps(second.plain_context(context), allow_nan=False))
        step_through(first, [context], np.array([[t % 2, 0.5]]))
        step_through(second, [plain], np.array([[t % 2, 0.5]]))
    assert to_bytes(first) == to_bytes(second)


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        ({"city": "new", "agee": 3}, "unknown feature 'agee'"),
        (["new"], "1 values for 2 features"),
        (["new", np.inf], "'age' must be finite"),
        (np.array([1, 1e200]), "'age' must be finite"),
        ([1, 10**400], "'age' must be finite"),
        (["new", [1]], r"'age' is \[1\]"),
        (["new", np.datetime64("2026-01-01")], "give a number"),
        (["x" * 1001, 1], "more than 1,000 characters"),
        (np.zeros((2, 2)), "one row, not 2"),
        ("Oslo", "a dict, a list or an array"),
        (None, "a dict, a list or an array"),
    ],
)
def test_a_bad_context_is_refused_and_changes_nothing(context, cause):
    bandit = hr.ContextualBandit(3, ["city", "age"], wait=0, missing=0, seed=0)
    contexts, losses = messy_problem(3000)
    bandit.choose(contexts[1])
    before = to_bytes(bandit)
    for refused in (bandit.choose, bandit.issue, bandit.probabilities, bandit.plain_context):
        with pytest.raises(ValueError, match=cause):
            refused(context)
    with pytest.raises(ValueError, match=f"in round 2999, .*{cause}"):
        bandit.run([*contexts[:-1], context], losses)
    bandit.probabilities({"city": "never met"})
    assert to_bytes(bandit) == before


@pytest.mark.parametrize("options", [{}, {"wait": 7, "missing": 0}, {"wait": 7, "missing": "drop", "discount": 0.97}])
def test_it_resumes_bit_for_bit(tmp_path, options):
    def play(bandit, contexts):
        decisions = [bandit.choose(context) for context in contexts]
        bandit.update_many(decisions[-5::2], rewards=[1, 0, 0.5])
        return decisions

    contexts, _ = messy_problem(200)
    contexts[150]["city"] = "Bern"
    bandit = hr.ContextualBandit(3, ["city", "age"], seed=0, **options)
    for start in range(0, 100, 10):
        play(bandit, contexts[start : start + 10])
    bandit.remove(1)
    bandit.add("new")
    bandit.save(tmp_path / "saved")
    twins = [hr.load(tmp_path / "saved"), pickle.loads(pickle.dumps(bandit)), copy.deepcopy(bandit)]
    for start in range(100, 200, 10):
        expected = play(bandit, contexts[start : start + 10])
        assert [play(twin, contexts[start : start + 10]) for twin in twins] == [expected] * 3
    assert {to_bytes(twin) for twin in twins} == {to_bytes(bandit)}


def test_quick_clicks_are_not_learnt_before_earlier_silences():
    contexts, _, losses = linear_problem(300)
    bandit, suffered = hr.ContextualBandit(3, 4, wait=50, missing=0, seed=0), []
    for t, context in enumerate(contexts):
        suffered.append(losses[t, bandit.choose(context).arm])
        if suffered[t] == 0:
            bandit.update(t, reward=1)
        certificate = bandit.certificate()
        assert certificate.loss == sum(suffered[: certificate.rounds])
        assert certificate.unheard <= 51
    bandit.configure(wait=None)
    assert bandit.certificate().unheard == bandit.pending > 0


def test_a_new_arm_takes_over_and_a_removed_one_may_still_be_answered():
    contexts, _, losses = linear_problem(3000)
    bandit = hr.ContextualBandit(["a", "b", "c"], 4, seed=0)
    bandit.run(contexts, losses)
    gone, kept = bandit.choose(contexts[0], ["a"]), bandit.choose(contexts[0], ["c"])
    bandit.add("d")
    bandit.remove("a")
    before = bandit.predicted_losses(contexts[0])
    bandit.update(gone, loss=1)
    assert (bandit.predicted_losses(contexts[0]) == before).all()
    bandit.update(kept, loss=1)
    assert bandit.predicted_losses(contexts[0])[1] > before[1]
    trace = bandit.run(contexts[:300], np.c_[losses[:300, 1:], np.zeros(300)])
    assert (trace.choices == 2).mean() > 0.85


def test_an_outage_is_noticed_and_sorted_feedback_raises_no_alarm():
    random = np.random.default_rng(0)
    contexts, losses = random.normal(size=(60_000, 3)), 1.0 * (random.random((60_000, 3)) < [0.05, 0.3, 0.4])
    losses[50_000:, 0] = 1
    bandit = hr.ContextualBandit(3, 3, seed=0)
    assert (bandit.run(contexts, losses).choices[50_000:] == 0).sum() < 200
    assert bandit.certificate().restarts == 1
    for start in range(50_000, 60_000, 2000):
        decisions = [bandit.choose(context) for context in contexts[start : start + 2000]]
        heard = sorted((losses[start + t, it.arm], it.id) for t, it in enumerate(decisions))
        bandit.update_many([id for _, id in heard], [loss for loss, _ in heard])
    assert bandit.certificate().restarts == 1


def test_memory_is_bounded_for_many_features_and_categories():
    contexts, _, _ = linear_problem(400, features=1000)
    contexts[:, 700:] = contexts[:, :1] + 0.3 * contexts[:, 700:]
    bandit = hr.ContextualBandit(2, 1000, seed=0)
    assert bandit.run(contexts, 1.0 - np.eye(2)[1 * (contexts[:, 0] > 0)]).losses[200:].mean() < 0.1
    assert len(to_bytes(bandit)) < 2 * 1001 * (8 * layout.BLOCK + 600)
    ids = hr.ContextualBandit(2, 1)
    ids.run([[f"user {t}"] for t in range(2000)], np.zeros((2000, 2)))
    assert len(to_bytes(ids)) < 500_000
    with pytest.raises(ValueError, match="limit of 2 GiB"):
        hr.ContextualBandit(10_000, 1000)


@pytest.mark.parametrize("options", [{"scale": 0.02}, {"scale": 0.05, "floor": 0.01, "bounds": (0, 10)}, {}])
def test_the_guarantee_holds_at_the_true_model_error(options):
    contexts, means, losses = linear_problem(3000)
    bandit, squares, total = hr.ContextualBandit(3, 4, seed=0, **options), [], 0
    width = bandit.bounds[1]
    for t, context in enumerate(contexts):
        chances = bandit.probabilities(context)
        squares.append(chances @ (bandit.predicted_losses(context) / width - means[t]) ** 2)
        total += width * (chances @ means[t] - means[t].min())
        step_through(bandit, [context], width * losses[t : t + 1])
    certificate = bandit.certificate(model_error=width * np.sqrt(np.mean(squares)))
    assert total <= certificate.bound
    assert certificate.guarantee == (certificate.bound if options else None)
    assert bandit.certificate().guarantee is None
    assert "Nothing is proved about e" in str(bandit.certificate())
    assert hr.ContextualBandit(2, 1, potential="shannon").certificate(model_error=0).guarantee is None
    json.dumps(certificate.as_dict(), allow_nan=False)


def test_the_guarantee_allows_for_optimism_when_the_predictions_are_exact():
    """An arm that has been played less is preferred, although it is predicted to be worse."""
    bandit, context = hr.ContextualBandit(2, 1, scale=1e-5, seed=0), [0.0]
    bandit.run(np.zeros((200, 1)), np.tile([0.45, 0.5], (200, 1)), allowed=[0])
    bandit.update(bandit.choose(context, [1]), 0.5)
    means = bandit.predicted_losses(context)
    cost = bandit.probabilities(context) @ means - means.min()
    before = bandit.certificate(model_error=0).bound
    for _ in range(1000):
        bandit.choose(context)
    assert 1 < 1000 * cost <= bandit.certificate(model_error=0).bound - before
