import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import twins
from hypothesis import given
from hypothesis import strategies as st

import hedgerow as hr
from hedgerow.potentials.catalogue import POTENTIALS

every_potential = pytest.mark.parametrize("potential", POTENTIALS.values(), ids=POTENTIALS)
LOSSES = np.random.default_rng(0).random((60, 5))
AWAKE = (np.random.default_rng(1).random((60, 5)) < 0.6) | np.eye(5, dtype=bool)[np.arange(60) % 5]


@every_potential
@pytest.mark.parametrize("scale", [None, 2.0])
@pytest.mark.parametrize("awake", [None, AWAKE], ids=["all", "some"])
@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_run_matches_the_formula_and_stepping(potential, scale, awake, discount):
    ran, stepped = (hr.Experts(5, potential=potential, scale=scale, discount=discount) for _ in range(2))
    trace = ran.run(LOSSES, awake, keep_weights=True)
    weights, gaps = twins.experts(potential, LOSSES, scale, awake, discount)
    np.testing.assert_allclose(trace.weights, weights, atol=1e-7)
    np.testing.assert_allclose(trace.losses, (weights * LOSSES).sum(axis=1), atol=1e-7)
    if discount == 1:
        assert ran.certificate().stability == pytest.approx(gaps, abs=1e-6)
    for t, row in enumerate(LOSSES):
        flags = None if awake is None else np.flatnonzero(awake[t])
        np.testing.assert_allclose(stepped.probabilities(flags), trace.weights[t], rtol=1e-14)
        assert stepped.update(row, flags) == trace.losses[t]
    assert stepped.certificate() == ran.certificate()


def adversary(kind, p, random, t):
    if kind == "punish the leader":
        return np.eye(len(p))[p.argmax()]
    if kind == "spare the last":
        return 1 - np.eye(len(p))[p.argmin()]
    if kind == "one perfect":
        return np.r_[0, p[1:] >= np.median(p[1:])]
    return random.random(len(p)) * (10 ** random.uniform(-3, 3) if kind == "wild units" else 1) - (t % 3 == 0)


@every_potential
@given(
    experts=st.integers(2, 7),
    scale=st.sampled_from([None, None, 0.01, 1.0, 30.0, hr.Tuned(horizon=50), hr.Tuned(best_loss=3)]),
    kind=st.sampled_from(["punish the leader", "spare the last", "one perfect", "random", "wild units"]),
    sleeping=st.booleans(),
    prior=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_no_sequence_breaks_a_bound(potential, experts, scale, kind, sleeping, prior, seed):
    random = np.random.default_rng(seed)
    prior = 10 ** random.uniform(-3, 0, experts) if prior else None
    learner, regrets = hr.Experts(experts, potential=potential, scale=scale, prior=prior), np.zeros(experts)
    for t in range(50):
        awake = (random.random(experts) < (0.7 if sleeping else 1)) | (np.arange(experts) == t % experts)
        p = learner.probabilities(awake)
        losses = adversary(kind, p, random, t)
        learner.update(losses, awake)
        regrets += awake * (p @ losses - losses)
        if t % 7 == 0:
            certificate = learner.certificate()
            assert certificate.regret == pytest.approx(regrets.max(), abs=1e-8)
            assert certificate.regret <= certificate.bound
            assert certificate.bound <= certificate.guarantee * (1 + 1e-7) + 1e-9


@every_potential
@given(seed=st.integers(0, 1000), scale=st.sampled_from([None, 0.5]), discount=st.sampled_from([1.0, 0.8]))
def test_the_measured_bound_survives_changes_and_forgetting(potential, seed, scale, discount):
    random = np.random.default_rng(seed)
    learner = hr.Experts(2, potential=potential, scale=scale, discount=discount)
    regrets, rosters = dict.fromkeys(learner.experts, 0.0), set()
    for t in range(2, 32):
        if random.random() < 0.2:
            learner.add(t)
            regrets[t] = 0.0
        if random.random() < 0.15 and len(regrets) > 1:
            learner.remove(gone := random.choice(learner.experts))
            del regrets[gone]
        rosters.add(tuple(regrets))
        losses = {name: random.random() * (name % 3) for name in reversed(regrets)}
        own = learner.update(losses)
        regrets = {name: regret + own - losses[name] for name, regret in regrets.items()}
    certificate = learner.certificate()
    assert certificate.regret == pytest.approx(max(regrets.values()), abs=1e-9)
    assert certificate.regret <= certificate.bound
    assert certificate.guarantee is None or (discount == 1 and len(rosters) == 1)


@pytest.mark.parametrize("name", ["gumbel", "gamma", "weibull", "frechet", "pareto"])
def test_theorem_3_6_tuning_and_bound(name):
    _, hazard, reach, _ = POTENTIALS[name].constants(10)
    learner = hr.Experts(10, potential=name, scale=hr.Tuned(best_loss=40))
    assert learner.scale == pytest.approx(hazard / math.log1p(math.sqrt(2 * hazard * reach / 40)))
    totals = np.zeros(10)
    while (totals + (losses := np.eye(10)[learner.probabilities().argmax()])).min() <= 40:
        learner.update(losses)
        totals += losses
    assert learner.certificate().guarantee <= math.sqrt(2 * hazard * reach * 40) + hazard * reach + 1e-9


def test_tuned_hedge_has_the_textbook_rate():
    assert hr.Hedge(10, scale=hr.Tuned(horizon=1000)).scale == pytest.approx(math.sqrt(1000 / (8 * math.log(10))))


@every_potential
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_self_tuning_ignores_units_and_offsets(potential, unit):
    plain = hr.Experts(5, potential=potential).run(LOSSES, AWAKE, keep_weights=True)
    moved = hr.Experts(5, potential=potential).run(unit * (LOSSES + 100), AWAKE, keep_weights=True)
    np.testing.assert_allclose(moved.weights, plain.weights, atol=1e-8)


@every_potential
@pytest.mark.parametrize("scale", [None, 3.0])
@pytest.mark.parametrize(
    "prior", [[5, 3, 2], [1e-8, 1, 1e-3], np.arange(1, 301) ** -2.0], ids=["mild", "steep", "long"]
)
def test_a_prior_is_the_first_distribution(potential, scale, prior):
    learner = hr.Experts(len(prior), potential=potential, scale=scale, prior=prior)
    learner.update(np.full(len(prior), 0.3))
    np.testing.assert_allclose(learner.probabilities(), np.divide(prior, np.sum(prior)), rtol=1e-6)


def test_lower_loss_gets_more_weight():
    learner = hr.Experts(3, scale=1)
    learner.update([0.1, 0.5, 0.9])
    assert learner.probabilities() == pytest.approx([0.471776, 0.316241, 0.211983], abs=1e-6)


def test_a_mask_conditions_and_never_underflows():
    learner = hr.Experts(3, scale=1, prior=[0.5, 0.3, 0.2])
    assert learner.probabilities([1, 2]) == pytest.approx([0, 0.6, 0.4])
    learner.update([0, 5000, 5000])
    assert learner.probabilities([1, 2]) == pytest.approx([0, 0.6, 0.4])


def test_regret_can_be_negative():
    learner = hr.Experts(2)
    learner.run([[0, 1]] * 10, awake=[0])
    learner.run([[1, 0]] * 10, awake=[1])
    assert learner.certificate().regret == 0  # each expert is judged on the rounds when it was awake
    forgetful = hr.Experts(2, scale=1e-3, discount=1e-3, prior=[1, 1e-30])
    assert forgetful.run([[0, 1]] * 10 + [[1, 0]] * 10).losses.sum() == pytest.approx(1)
    assert forgetful.certificate().regret == pytest.approx(-9)


def test_a_better_newcomer_comes_to_lead():
    learner = hr.Experts(["a", "b"])
    learner.run(0.5 + LOSSES[:, :2] / 2)
    learner.add("c")
    learner.run(np.c_[0.5 + LOSSES[:, :2] / 2, LOSSES[:, 2] / 2])
    assert learner.probabilities()[2] > 0.99


def test_names_are_matched_in_dicts_series_and_frames():
    columns = {"c": LOSSES[:, 2], "a": LOSSES[:, 0], "b": LOSSES[:, 1]}
    expected = hr.Experts(3).run(LOSSES[:, :3]).losses
    for table in (pd.DataFrame(columns), pl.DataFrame(columns), columns):
        np.testing.assert_array_equal(hr.Experts(list("abc")).run(table).losses, expected)
    learner = hr.Experts(list("abc"))
    assert [learner.update(row) for _, row in pd.DataFrame(columns).iterrows()] == list(expected)


@pytest.mark.parametrize("convert", [np.asfortranarray, np.float32, lambda x: x.astype(int), np.ndarray.tolist])
def test_any_layout_gives_the_same_run(convert):
    losses = (8 * np.random.default_rng(0).random((40_000, 5))).round()
    losses.flags.writeable = False
    np.testing.assert_array_equal(hr.Experts(5).run(convert(losses)).losses, hr.Experts(5).run(losses).losses)


def test_choose_follows_the_weights_and_reads_use_no_randomness():
    quiet, read = (hr.Experts(list("abc"), prior=[1, 3, 6], seed=4) for _ in range(2))
    choices = [quiet.choose(["a", "b"]) for _ in range(2000)]
    assert choices == [read.probabilities(["c"]).any() and read.choose(["a", "b"]) for _ in range(2000)]
    assert choices.count("a") == pytest.approx(500, abs=70)
    assert "c" not in choices


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.update([0.3, math.nan]), "'b' is nan"),
        (lambda x: x.update([-math.inf, 0]), "'a' is -inf"),
        (lambda x: x.update([1e200, 1]), "at most 1e"),
        (lambda x: x.update([math.nan, 1], awake=["a"]), "'a' is nan"),
        (lambda x: x.update([1, 2, 3]), "shape"),
        (lambda x: x.update(["1", "2"]), "real numbers"),
        (lambda x: x.update({"a": 1}), "nothing for the expert 'b'"),
        (lambda x: x.update([1, 2], awake=["z"]), "unknown expert 'z'"),
        (lambda x: x.update([1, 2], awake=[]), "empty"),
        (lambda x: x.run([[0, 1], [1, 0], [0, math.inf]]), "'b' in round 2"),
        (lambda x: x.run([[0, 1], [1e101, 0]]), "'a' in round 1"),
        (lambda x: x.run([[0, 1], [1, 0]], awake=np.array([[True, False], [False, False]])), "empty in round 1"),
        (lambda x: x.add("a"), "already exists"),
        (lambda x: x.remove("z"), "unknown expert"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    learner = hr.Experts(["a", "b"], discount=0.9)
    learner.update([0.3, 0.1])
    before = pickle.dumps(learner)
    with pytest.raises(ValueError, match=message):
        call(learner)
    assert pickle.dumps(learner) == before


@pytest.mark.parametrize(
    "options", [{"scale": 0}, {"scale": "auto"}, {"discount": 0}, {"prior": [1, 0]}, {"prior": [1]}, {"seed": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        hr.Experts(2, **options)


def test_single_precision_options_are_plain_numbers():
    assert hr.Experts(2, scale=np.float32(2), discount=np.float16(0.5)).scale == 2


def test_state_does_not_grow_and_weights_are_kept_only_on_request():
    learner = hr.Experts(5)
    size = len(pickle.dumps(learner))
    assert learner.run(np.tile(LOSSES, (500, 1))).weights is None
    assert len(pickle.dumps(learner)) == size


@every_potential
@pytest.mark.parametrize("size", [1e-320, 1e-300, 1e-205, 1e-195, 1e-170, 1e-158, 1e-141, 1e-139, 1e90])
@pytest.mark.parametrize("scale", [None, 1e-100])
def test_the_guarantee_holds_in_any_units(potential, size, scale):
    for losses in (LOSSES, np.tile([0.0, 1, 1, 1, 1], (60, 1)), np.tile(np.eye(5), (12, 1))):
        learner = hr.Experts(5, potential=potential, scale=scale)
        learner.run(size * losses)
        certificate = learner.certificate()
        assert certificate.regret <= certificate.bound <= certificate.guarantee * (1 + 1e-7)
