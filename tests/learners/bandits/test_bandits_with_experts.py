import math
import pickle

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import hedgerow as hr
from hedgerow.learners.bandits.estimators import ESTIMATORS
from hedgerow.potentials.catalogue import POTENTIALS

every_potential = pytest.mark.parametrize("potential", POTENTIALS.values(), ids=POTENTIALS)
RANDOM = np.random.default_rng(0)
ADVICE, LOSSES = RANDOM.dirichlet(np.full(4, 0.5), (60, 6)), RANDOM.random((60, 4))
ALLOWED = (RANDOM.random((60, 4)) < 0.7) | (np.arange(4) == 2)


def test_advice_is_weighed_expert_by_expert():
    routers = (hr.EXP4(2, 2, scale=2, seed=seed) for seed in range(99))
    router = next(router for router in routers if router.choose([[0.9, 0.1], [0.2, 0.8]]).arm == 0)
    router.update(0, loss=1)
    assert router.expert_probabilities() == pytest.approx([0.346069, 0.653931], abs=1e-6)


@every_potential
@pytest.mark.parametrize(
    ("clip", "floor", "allowed"), [(0, 0, None), (0.2, 0, None), (0.1, 0.05, ALLOWED)], ids=["plain", "clip", "all"]
)
def test_run_and_stepping_match_algorithm_3(potential, clip, floor, allowed):
    options = {"potential": potential, "scale": 3.0, "clip": clip, "floor": floor, "estimator": "importance", "seed": 0}
    trace, stepped = (
        hr.BanditWithExperts(6, 4, **options).run(ADVICE, LOSSES, allowed),
        hr.BanditWithExperts(6, 4, **options),
    )
    totals = np.zeros(6)
    for t, (advice, losses) in enumerate(zip(ADVICE, LOSSES, strict=True)):
        flags = np.ones(4, dtype=bool) if allowed is None else allowed[t]
        advised = potential.probabilities(totals, 3.0) @ advice * flags
        advised /= advised.sum()
        kept = advised * (advised >= clip)
        q = ((1 - floor * flags.sum()) * kept / kept.sum() + floor) * flags
        np.testing.assert_allclose(stepped.probabilities(advice, flags), q, atol=1e-8)
        decision = stepped.choose(advice, flags)
        arm = decision.arm
        assert arm == trace.choices[t]
        assert [decision.probability, trace.probabilities[t]] == pytest.approx([q[arm]] * 2, abs=1e-8)
        stepped.update(decision.id, loss=losses[arm])
        totals += (advice[:, arm] + advice @ ~flags * advised[arm]) * losses[arm] / q[arm]
    assert stepped.certificate().regret <= stepped.certificate().bound


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("potential", ["shannon", "tsallis"])
def test_one_expert_per_arm_is_the_plain_bandit(estimator, potential):
    options = {"potential": potential, "estimator": estimator, "seed": 3}
    bandit, router = hr.Bandit(4, **options), hr.BanditWithExperts(4, 4, **options)
    plain, advised = bandit.run(LOSSES), router.run(np.tile(np.arange(4), (60, 1)), LOSSES)
    np.testing.assert_allclose(advised.probabilities, plain.probabilities, rtol=1e-7)
    assert router.certificate().high_probability_bound == pytest.approx(bandit.certificate().high_probability_bound)


def test_every_form_of_advice_means_the_same():
    router = hr.BanditWithExperts(["x", "y"], ["a", "b", "c"])
    for advice in (["c", "a"], {"y": "a", "x": "c"}, [[0, 0, 1], "a"], [{"c": 1.0}, {"a": 1}], np.eye(3)[[2, 0]]):
        assert router.probabilities(advice) == pytest.approx([0.5, 0, 0.5])
    assert router.probabilities(["c", "c"], allowed=["a", "b"]) == pytest.approx([0.5, 0.5, 0])


def test_a_clip_near_uniform_keeps_the_likeliest_arm():
    router = hr.BanditWithExperts(13, 13, clip=np.nextafter(1 / 13, 0))
    assert router.probabilities(list(range(13))).sum() == pytest.approx(1)


@every_potential
@pytest.mark.parametrize("scale", [None, hr.Tuned(best_loss=10)], ids=["self", "tuned"])
def test_auto_clip_has_a_first_order_bound(potential, scale):
    random, router = (
        np.random.default_rng(0),
        hr.BanditWithExperts(5, 3, potential=potential, clip="auto", scale=scale, seed=0),
    )
    advice = random.integers(3, size=(6000, 5))
    loss = router.run(advice, 1 - np.eye(3)[advice[:, 0]]).losses.sum()
    guarantee = router.certificate(best_loss=10).guarantee
    assert 0 < router.clip <= 1 / 6
    assert loss <= (guarantee or 1000) < 2000
    if potential == hr.Shannon() and scale:
        assert guarantee <= 4.2 * math.cbrt(2 * math.log(5) * 100) + 9.3 * 2 * math.log(5)


def test_it_approaches_the_best_classifier():
    images, digits = load_digits(return_X_y=True)
    models = [RidgeClassifier(), GaussianNB(), DecisionTreeClassifier(max_depth=3, random_state=0)]
    rows = np.random.default_rng(0).integers(600, len(digits), 20_000)
    advice = np.column_stack([model.fit(images[:600], digits[:600]).predict(images) for model in models])[rows]
    router = hr.EXP4(3, 10, seed=0)
    loss = router.run(advice, 1 - np.eye(10)[digits[rows]]).losses.sum()
    errors = (advice != digits[rows, None]).sum(axis=0)
    assert loss - errors.min() < min(0.01 * len(rows), router.certificate().guarantee)
    assert router.expert_probabilities().argmax() == errors.argmin()


def test_experts_and_arms_change_with_decisions_pending():
    router = hr.EXP4(["x", "y", "z"], ["a", "b"], scale=1.0)
    decision = router.choose(["a", "a", "b"], allowed=["a"])
    router.remove_expert("x")
    router.add_expert("new")
    router.add("c")
    router.remove("a")
    router.update(decision.id, loss=1)
    assert router.experts == ["y", "z", "new"]
    assert router.expert_probabilities() == pytest.approx([1 / 3] * 3)  # y lost 1, and so did those charged its loss
    decision = router.choose(["b", "c", "c"])
    router.remove_expert("z")
    router.update(decision.id, loss=1)
    weight = math.exp(-1 / decision.probability)
    assert router.expert_probabilities()[1 * (decision.arm == "c")] == pytest.approx(weight / (1 + weight))


@pytest.mark.parametrize(
    ("advice", "message"),
    [
        ([[0.5, 0.6], [1, 0]], "'x' is no distribution"),
        ([[1, 0], [1.5, -0.5]], "'y' is no distribution"),
        ([[1, 0], [math.nan, 1]], "'y' is no distribution"),
        (["a", "z"], "unknown arm 'z'"),
        (["a"], "1 entries for 2 experts"),
        ({"x": "a"}, "nothing for the expert 'y'"),
        (np.ones((2, 3)) / 3, "shape"),
        (None, "advice must"),
    ],
)
def test_bad_advice_changes_nothing(advice, message):
    router = hr.EXP4(["x", "y"], ["a", "b"], wait=0, missing=0)
    router.choose(["a", "b"])
    before = pickle.dumps(router)
    with pytest.raises(ValueError, match=message):
        router.choose(advice)
    assert pickle.dumps(router) == before


def test_a_clip_must_be_below_one_over_the_arms():
    with pytest.raises(ValueError, match="clip"):
        hr.BanditWithExperts(2, 4, clip=0.25)
