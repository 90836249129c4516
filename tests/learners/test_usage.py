"""The learners as people use them: inputs by name, changing line-ups, interruptions and subclasses."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hedgerow as hr
from hedgerow.learners.bandits.arms import kernels as arm_kernels
from hedgerow.learners.bandits.arms.thompson import kernels as sampler_kernels
from hedgerow.potentials.catalogue import POTENTIALS

LOSSES = np.random.default_rng(0).random((60, 3))
FLAGS = {"c": False, "b": True, "a": True}


def coins(means, rounds):
    return 1.0 * (np.random.default_rng(0).random((rounds, len(means))) < means)


@pytest.mark.parametrize(
    "allowed",
    [FLAGS, {"b": True, "a": np.True_}, pd.Series(FLAGS), pd.Series(["b", "a"]), {"a", "b"}],
    ids=lambda given: type(given).__name__,
)
def test_a_mask_is_matched_by_name(allowed):
    assert hr.Bandit(list("abc")).probabilities(allowed).tolist() == [0.5, 0.5, 0]
    assert hr.Experts(list("abc")).probabilities(allowed).tolist() == [0.5, 0.5, 0]
    assert set(hr.Bandit(list("abc"), seed=0).run(LOSSES, allowed).choices) == {0, 1}


def test_masks_for_each_round_are_matched_by_name():
    columns = {name: [flag] * 60 for name, flag in FLAGS.items()}
    expected = hr.Experts(3).run(LOSSES, [0, 1]).losses
    for awake in (columns, pd.DataFrame(columns), pl.DataFrame(columns), [FLAGS] * 60, iter("ab")):
        np.testing.assert_array_equal(hr.Experts(list("abc")).run(LOSSES, awake).losses, expected)


@pytest.mark.parametrize(
    ("allowed", "message"), [({0: 1, 1: 0}, "booleans"), ([1, 1], "0/1 flags"), ([True, "x"], "mixes")]
)
def test_an_ambiguous_mask_is_refused(allowed, message):
    with pytest.raises(ValueError, match=message):
        hr.Bandit(2).choose(allowed)


def test_rows_of_losses_are_matched_by_name():
    rows = [dict(zip("cba", row[::-1], strict=True)) for row in LOSSES]
    for table in (rows, [pd.Series(row) for row in rows]):
        np.testing.assert_array_equal(hr.Experts(list("abc")).run(table).losses, hr.Experts(3).run(LOSSES).losses)


def test_a_masked_array_does_not_reveal_what_it_hides():
    losses = np.ma.array([1, 2], mask=[False, True])
    with pytest.raises(ValueError, match="expert 1 is nan"):
        hr.Experts(2).update(losses)
    assert hr.Experts(2).update(losses, awake=[0]) == 1


def test_frames_and_rows_of_advice_are_matched_by_name():
    router = hr.EXP4([10, 20], ["a", "b"], scale=1.0, seed=0)
    router.update(router.choose(["a", "b"]), loss=1)
    for frame in (pd.DataFrame({"b": [1, 0], "a": [0, 1]}, index=[20, 10]), pl.DataFrame({"b": [0, 1], "a": [1, 0]})):
        assert router.probabilities(frame) == pytest.approx(router.expert_probabilities())
    expected = hr.EXP4(2, 3, seed=0).run([[0, 2]] * 60, LOSSES).probabilities
    for rows in ([{"y": "c", "x": "a"}] * 60, [["a", "c"], ["a", [0, 0, 1]]] * 30):
        assert hr.EXP4(["x", "y"], list("abc"), seed=0).run(rows, LOSSES).probabilities == pytest.approx(expected)


def test_a_set_of_names_has_the_same_order_in_every_process():
    assert hr.Bandit({*"hedgerow", 10, 9}).arms == [9, 10, *"deghorw"]


def test_numbers_as_people_have_them():
    assert hr.Tuned(horizon=1e4) == hr.Tuned(horizon=np.int32(10_000))
    bandit = hr.Bandit(np.int64(2), bounds=np.array([0, 10]))
    for loss in (Decimal("2.5"), np.float32(0.5), True):
        bandit.update(np.int64(bandit.choose().id), loss=loss)
    assert bandit.certificate().loss == pytest.approx(4)
    with pytest.raises(ValueError, match="empty"):
        hr.Gaussian().sample([])


def test_a_run_needs_no_loss_for_an_arm_that_is_not_allowed():
    gappy = np.where([True, False, True], LOSSES, np.nan)
    expected = hr.Bandit(3, seed=0).run(LOSSES, [0, 2]).losses
    np.testing.assert_array_equal(hr.Bandit(3, seed=0).run(gappy, [0, 2]).losses, expected)
    with pytest.raises(ValueError, match="arm 1 in round 0"):
        hr.Bandit(3).run(gappy, [0, 1])


@pytest.mark.parametrize("missing", [0.25, "drop"])
@pytest.mark.parametrize("wait", [0, 7.5, 100])
@pytest.mark.parametrize("advice", [(), ([0, 2],)], ids=["arms", "advice"])
def test_decisions_expire_during_a_run_as_they_would_step_by_step(missing, wait, advice):
    options = {"wait": wait, "missing": missing, "seed": 0}
    ran, stepped = (hr.EXP4(2, 3, **options) if advice else hr.Bandit(3, **options) for _ in range(2))
    for learner in (ran, stepped):
        for t in range(6):
            decision = learner.choose(*advice)
            if t in (1, 2):
                learner.update(decision, loss=1)
    chances = []
    for row in LOSSES:
        decision = stepped.choose(*advice)
        stepped.update(decision, loss=row[decision.arm])
        chances.append(decision.probability)
    assert ran.run(*([one] * 60 for one in advice), LOSSES).probabilities == pytest.approx(chances, rel=1e-12)
    assert (ran.pending, ran.expired, ran.choose(*advice).id) == (stepped.pending, stepped.expired, 66)


@pytest.mark.parametrize(("potential", "kernels"), [("tsallis", arm_kernels), (None, sampler_kernels)])
def test_an_interrupted_run_changes_nothing(monkeypatch, potential, kernels):
    bandit, play, calls = hr.Bandit(3, potential=potential, wait=5, missing=0, seed=0), kernels.play, []

    def interrupted(*arguments):
        calls.append(play(*arguments))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return calls[-1]

    bandit.choose()
    before = pickle.dumps(bandit)
    monkeypatch.setattr(kernels, "play", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bandit.run(LOSSES, [0, 1])
    assert pickle.dumps(bandit) == before


@pytest.mark.parametrize("potential", ["shannon", "tsallis", "logbarrier"])
@pytest.mark.parametrize("kind", [hr.Bandit, hr.Experts])
def test_removing_the_losers_keeps_what_was_learnt(kind, potential):
    learner = kind(100, potential=potential, seed=0)
    learner.run(coins(np.r_[0.2, np.full(99, 0.6)], 20_000))
    scale = learner.scale
    for loser in range(2, 100):
        learner.remove(loser)
    assert scale <= learner.scale < 1.1 * scale  # a bandit's cushion is not restated
    assert learner.probabilities()[0] > 0.99
    assert learner.certificate().regret <= learner.certificate().bound


def test_an_automatic_clip_forgets_with_the_discount():
    router, rounds = hr.EXP4(2, 2, clip="auto", discount=0.999, seed=0), 200_000
    router.run(np.tile([0, 1], (rounds, 1)), coins([0.3, 0.7], rounds))
    assert router.expert_probabilities()[0] > 0.8  # a scale that kept growing would leave about a half
    scale = router.scale
    router.add(2), router.remove(2)
    assert router.scale == pytest.approx(scale)


def test_a_sleeping_expert_does_not_come_back_as_the_leader():
    losses, advice = coins([0.2, 0.4, 0.5, 0.6, 0.9], 15_000), np.tile(np.arange(5), (15_000, 1))
    learner, router = hr.Experts(5), hr.EXP4(5, 5, seed=0)
    learner.run(losses[:10_000], [0, 1, 2, 3]), router.run(advice[:10_000], losses[:10_000], [0, 1, 2, 3])
    assert learner.run(losses[10_000:], keep_weights=True).weights[:, 4].mean() < 0.02
    assert np.mean(router.run(advice[10_000:], losses[10_000:]).choices == 4) < 0.02


@pytest.mark.parametrize("potential", POTENTIALS)
def test_a_lone_expert_with_a_prior_has_no_regret_and_can_be_joined(potential):
    learner = hr.Experts(1, potential=potential, prior=[2])
    learner.run(LOSSES[:, :1])
    assert (learner.certificate().bound, learner.certificate().guarantee) == (0, 0)
    learner.add("new")
    assert learner.probabilities() == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("loss", [np.nan, np.inf, -0.1, 1.5])
@pytest.mark.parametrize(("bandit", "advice"), [(hr.TsallisINF(2), ()), (hr.EXP4(2, 2), ([0, 1],))])
def test_settling_refuses_a_loss_outside_the_unit_range(bandit, advice, loss):
    _, ticket = bandit.issue(*advice)
    before = pickle.dumps(bandit)
    with pytest.raises(ValueError, match=r"a loss in \[0, 1\]"):
        bandit.settle(ticket, loss)
    assert pickle.dumps(bandit) == before


@pytest.mark.parametrize("flag", [True, False, np.True_])
def test_a_boolean_is_no_decision_id(flag):
    bandit = hr.Bandit(2)
    bandit.choose(), bandit.choose()
    with pytest.raises(hr.UnknownDecision, match="unknown decision id"):
        bandit.update(flag, reward=1.0)
    with pytest.raises(hr.UnknownDecision, match="unknown decision id"):
        bandit.update_many([flag], rewards=[1.0])
    assert bandit.pending == 2


class Counting(hr.Bandit):
    calls = 0

    def choose(self, allowed=None):
        self.calls += 1
        return super().choose(allowed)


def test_a_subclass_is_handed_back_like_any_other_part(tmp_path):
    bandit, path = Counting(3, seed=0), tmp_path / "bandit"
    bandit.choose()
    bandit.save(path)
    with pytest.raises(ValueError, match="'Counting'"):
        hr.load(path)
    with pytest.raises(ValueError, match=r"^the part 'Counting' must be your subclass of Bandit"):
        hr.load(path, parts=dict)
    loaded = hr.load(path, parts=Counting)
    assert (loaded.choose(), loaded.calls) == (bandit.choose(), 2)


def test_rounding_at_a_near_tie_does_not_put_the_bound_below_the_regret():
    for experts in range(2, 40):
        learner = hr.Experts(experts, potential="logbarrier", scale=1.0)
        learner.update(np.eye(experts)[0] * 1e-17)
        assert learner.certificate().regret <= learner.certificate().bound < 1e-12
