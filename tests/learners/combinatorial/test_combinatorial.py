import itertools

import numpy as np
import pytest
import scipy.stats
from convex_parts import DIAMOND, TWO_WAY

import hedgerow as hr
from hedgerow.learners.core.noise import RoundNoise
from hedgerow.saving.archive import to_bytes

SETS = [hr.Subsets(2, 1), hr.Subsets(6, 2), hr.Paths(DIAMOND, 0, 3), hr.Paths(TWO_WAY, 0, 3), hr.SpanningTrees(DIAMOND)]


@pytest.mark.parametrize("redraw", [True, False])
@pytest.mark.parametrize("scale", [None, 3.0])
def test_it_follows_the_perturbed_leader(scale, redraw):
    losses = np.random.default_rng(0).random((100, 6))
    routes = np.array([[1, 0, 1, 0, 0, 0], [0, 1, 0, 1, 0, 0], [1, 0, 0, 1, 1, 0], [0, 0, 0, 0, 0, 1]])
    learner = hr.Combinatorial(hr.Paths(DIAMOND, 0, 3), scale=scale, redraw=redraw, seed=5)
    trace, noise, size = learner.run(losses), RoundNoise("laplace", 6, 5).onward(0), scale or 0.0
    for t, row in enumerate(losses):
        action = routes[np.argmin(routes @ (losses[:t].sum(axis=0) + (size or 1) * noise[t * redraw]))]
        np.testing.assert_array_equal(trace.choices[t], action)
        loss = action @ row if redraw else min(3 * row.max(), row.sum())
        if scale is None:
            size += (loss - size * (1 - np.exp(-loss / size)) if size else loss) / 3
    assert learner.scale == pytest.approx(size)
    np.testing.assert_allclose(trace.losses, (trace.choices * losses).sum(axis=1))
    assert learner.certificate().regret == pytest.approx(trace.losses.sum() - (routes @ losses.sum(axis=0)).min())


def hostile(actions, rounds):
    """Losses that always fall on the unperturbed leader."""
    losses = np.zeros((rounds, actions.items))
    losses[0] = np.linspace(0, 0.5, actions.items)
    for t in range(1, rounds):
        losses[t] = actions.minimise(losses.sum(axis=0))
    return losses


@pytest.mark.parametrize("actions", SETS, ids=repr)
def test_mean_regret_is_under_the_guarantee(actions):
    easy = np.tile(1.0 - actions.minimise(np.arange(actions.items)), (300, 1))
    scales = (None, 0.05, 2, 200, hr.Tuned(horizon=300), hr.Tuned(best_loss=0))
    tightest = 0.0
    for losses, scale, redraw in itertools.product((hostile(actions, 300), easy), scales, (True, False)):
        regrets = []
        for seed in range(16):
            learner = hr.Combinatorial(actions, scale=scale, redraw=redraw, seed=seed)
            learner.run(losses)
            regrets.append(learner.certificate().regret)
        certificate = learner.certificate()
        assert np.mean(regrets) - 3 * scipy.stats.sem(regrets) <= certificate.guarantee
        assert certificate.guarantee <= (certificate.classical_guarantee or np.inf)
        tightest = max(tightest, np.mean(regrets) / certificate.guarantee)
    assert tightest > 0.1


def test_the_tunings_give_the_stated_bounds():
    spread, losses = 2 * (1 + np.log(6 / 4)), np.resize(np.repeat(np.eye(3), 2, axis=1), (300, 6))
    learner = hr.Combinatorial(hr.Subsets(6, 2), scale=hr.Tuned(horizon=300))
    learner.run(losses)
    assert learner.scale == pytest.approx(2 / np.sqrt(2 * spread / 300))
    assert learner.certificate().guarantee <= 2 * np.sqrt(2 * spread * 300)
    theorem_2 = 4 * (1 + np.log(6)) * learner.scale + 300 * 6 * 2 / learner.scale
    assert learner.certificate().classical_guarantee == pytest.approx(theorem_2)
    learner = hr.Combinatorial(hr.Subsets(6, 2), scale=hr.Tuned(best_loss=200))
    learner.run(losses)
    assert learner.certificate().guarantee <= np.sqrt(2 * 2 * spread * 200) + 2 * spread


@pytest.mark.parametrize("actions", SETS[1:4], ids=repr)
def test_one_loss_lowers_no_actions_chance_by_more_than_the_stability_level(actions):
    learner = hr.Combinatorial(actions, scale=4)
    favourite = actions.minimise(np.ones(actions.items))
    before = (learner.sample(4000, seed=0) == favourite).all(axis=1).mean()
    learner.update(favourite)
    after = (learner.sample(4000, seed=0) == favourite).all(axis=1).mean()
    assert 0 <= np.log(before / after) <= learner.stability_level == actions.size / 4
    assert (learner.delta == 0) == actions.signed_costs


@pytest.mark.parametrize("actions", [*SETS, hr.Assignments(3)], ids=repr)
def test_self_tuning_ignores_units_and_learns(actions):
    best = actions.minimise(np.arange(actions.items))
    losses = np.random.default_rng(0).random((2000, actions.items)) * np.where(best, 0.1, 1)
    plain, tiny, huge = (hr.Combinatorial(actions, seed=0).run(losses * unit).choices for unit in (1, 1e-9, 1e9))
    assert (plain == tiny).all() and (plain == huge).all()
    assert (plain[-200:] == best).all(axis=1).mean() > 0.9


def test_negative_losses_need_actions_of_one_size():
    losses = np.random.default_rng(0).integers(8, size=(50, 6))
    plain, shifted = (hr.Combinatorial(hr.Subsets(6, 2), seed=0).run(losses - shift) for shift in (0, 100))
    np.testing.assert_array_equal(plain.choices, shifted.choices)
    np.testing.assert_array_equal(plain.losses, shifted.losses + 200)
    with pytest.raises(ValueError, match=r"losses\[2\] is -1"):
        hr.Combinatorial(hr.Paths(DIAMOND, 0, 3)).update([0, 0, -1, 0, 0, 0])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([1, 0], "shape"),
        ([0.5, 0.5, 0], "entry 0 is 0.5"),
        ([1, 1, 0], "2 ones"),
        ([0, 0, 0], "0 ones"),
        ([0, 0, 1], r"items \[2\]"),
        (None, "action"),
    ],
)
def test_an_invalid_action_is_refused_and_changes_nothing(answer, message):
    def minimiser(costs):
        return answer if costs.max() > 50 else [1, 0, 0]

    actions = hr.Actions(minimiser, 3, 1, same_size=True, valid=lambda action: not action[2])
    learner = hr.Combinatorial(actions, scale=1, seed=0)
    before = to_bytes(learner)
    with pytest.raises(ValueError, match=message):
        learner.run(np.tile([10, 0, 0], (20, 1)))
    assert to_bytes(learner) == before


def test_losses_for_assignments_may_be_rows_by_columns():
    table = np.random.default_rng(0).random((20, 2, 3))
    flat, ran, stepped = (hr.Combinatorial(hr.Assignments(2, 3), seed=0) for _ in range(3))
    expected = flat.run(table.reshape(20, 6)).losses
    np.testing.assert_array_equal(ran.run(table).losses, expected)
    np.testing.assert_array_equal([stepped.update(losses) for losses in table], expected)
    with pytest.raises(ValueError, match="shape"):
        stepped.update(table[0].T)
