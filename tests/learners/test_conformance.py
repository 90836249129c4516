"""What all these learners promise alike."""

import copy
import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from convex_parts import DIAMOND, TWO_WAY, Disc, Weighted, square_loss

import hedgerow as hr
from hedgerow.saving.archive import to_bytes

TABLE = np.round(16 * np.abs(np.sin(np.arange(300 * 7).reshape(300, 7) ** 1.5 + 1))) / 64
X, Y, LABELS = TABLE[:, :3], TABLE[:, 3], 1.0 * (TABLE[:, 3] > 0.15)
DISC, WEIGHTED = Disc(3), Weighted()


def cheapest_item(costs):
    return np.arange(3) == costs.argmin()


def perturbed(domain, **options):
    return lambda seed=0: hr.ObjectivePerturbation(domain, seed=seed, **options)


def combinatorial(actions, **options):
    return lambda seed=0: hr.Combinatorial(actions, seed=seed, **options)


# A way to make the learner, its examples, and the user's own parts.
DETERMINISTIC = {
    "leader": (lambda: hr.RegularizedLeader(hr.Box([-1] * 3, 1), lipschitz=1), (X - 0.15,), None),
    "leader_potential": (lambda: hr.RegularizedLeader(hr.Simplex(3), regularizer="shannon", scale=2), (X,), None),
    "leader_own": (lambda: hr.RegularizedLeader(DISC, regularizer=WEIGHTED), (X[:20] - 0.15,), [DISC, WEIGHTED]),
    "linear": (lambda: hr.LinearModel(3), (X, Y), None),
    "linear_logistic": (lambda: hr.LinearModel(["a", "b", "c"], loss="logistic"), (X, LABELS), None),
}
RANDOMISED = {
    "perturbation": (perturbed(hr.Ball(3), noise="gaussian", epsilon=hr.Tuned(horizon=300)), (X,), None),
    "perturbation_square": (perturbed(hr.Simplex(3), loss="square"), (X, Y), None),
    "perturbation_ball": (perturbed(hr.Ball(3), loss="square", curvature=1), (X, Y), None),
    "perturbation_logistic": (perturbed(hr.Ball(3), loss="logistic"), (X[:20], LABELS[:20]), None),
    "perturbation_own": (perturbed(DISC, loss=square_loss), (X[:8], Y[:8]), [DISC, square_loss]),
    "subsets": (combinatorial(hr.Subsets(7, 3), redraw=False), (TABLE,), None),
    "paths": (combinatorial(hr.Paths(TWO_WAY, 0, 3)), (TABLE * [1, 1, 1, 1, 1, 20, 1],), None),
    "trees": (combinatorial(hr.SpanningTrees(DIAMOND)), (TABLE[:, :6],), None),
    "assignments": (combinatorial(hr.Assignments(2, 3), scale=2), (TABLE[:, :6],), None),
    "actions": (combinatorial(hr.Actions(cheapest_item, 3, 1)), (X,), cheapest_item),
}
CASES = DETERMINISTIC | RANDOMISED
each_learner = pytest.mark.parametrize("name", CASES)


def halves(name):
    """The learner after the first half of its examples, and the second half."""
    make, examples, _ = CASES[name]
    learner, middle = make(), len(examples[0]) // 2
    learner.run(*(part[:middle] for part in examples))
    return learner, [part[middle:] for part in examples]


@each_learner
def test_run_equals_stepping_and_reads_change_nothing(name):
    make, examples, _ = CASES[name]
    ran, stepped = make(), make()
    trace = ran.run(*examples)
    for t, example in enumerate(zip(*examples, strict=True)):
        if t % 7 == 3:
            stepped.certificate()
            if name in RANDOMISED:
                stepped.sample(2)
        for _ in range(t % 3 if trace.choices is not None else 0):
            choice = stepped.choose()
            np.testing.assert_array_equal(choice, trace.choices[t])
            choice[:] = 9
        stepped.update(*example)
    assert to_bytes(stepped) == to_bytes(ran)
    assert stepped.certificate() == ran.certificate()
    assert stepped.rounds == len(trace.losses) == len(examples[0])


@pytest.mark.parametrize("make", [perturbed(hr.Ball(5000), lipschitz=100), combinatorial(hr.Subsets(5000, 9))])
def test_run_equals_stepping_across_blocks_of_noise(make):
    table, ran, stepped = np.random.default_rng(0).random((30, 5000)), make(), make()
    losses = np.concatenate([ran.run(table[:3]).losses, ran.run(table[3:]).losses])
    np.testing.assert_array_equal(losses, [stepped.update(row) for row in table])


@each_learner
def test_it_resumes_bit_for_bit(name, tmp_path):
    learner, rest = halves(name)
    learner.save(tmp_path / "saved")
    copies = [hr.load(tmp_path / "saved", CASES[name][2]), copy.deepcopy(learner)]
    if CASES[name][2] is None:
        copies.append(pickle.loads(pickle.dumps(learner)))
    expected = learner.run(*rest).losses
    for resumed in copies:
        np.testing.assert_array_equal(resumed.run(*rest).losses, expected)
        assert resumed.certificate() == learner.certificate()


@each_learner
def test_a_file_of_format_1_resumes(name, fixtures):
    saved = hr.load(fixtures / f"convex_{name}_v1.hedgerow", CASES[name][2])
    learner, rest = halves(name)
    np.testing.assert_allclose(saved.run(*rest).losses, learner.run(*rest).losses, atol=1e-6)
    assert saved.certificate().regret == pytest.approx(learner.certificate().regret, abs=1e-5)


@each_learner
@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e200])
def test_a_value_that_is_not_finite_is_named_and_changes_nothing(name, bad):
    learner, rest = halves(name)
    before = to_bytes(learner)
    for place in range(len(rest)):
        spoilt = [part.copy() for part in rest]
        spoilt[place].flat[-1] = bad
        with pytest.raises(ValueError, match=r"nan|-inf|1e\+200"):
            learner.run(*spoilt)
        with pytest.raises(ValueError, match=r"nan|-inf|1e\+200"):
            learner.update(*(part[-1] for part in spoilt))
    with pytest.raises(ValueError, match="shape"):
        learner.update(rest[0][0, :2], *(part[0] for part in rest[1:]))
    assert to_bytes(learner) == before


@each_learner
def test_the_type_and_layout_of_an_array_do_not_matter(name):
    make, examples, _ = CASES[name]
    examples = [np.float32(part[:6]).astype(float) for part in examples]
    expected = make().run(*examples).losses
    frozen = [np.frombuffer(part.tobytes()).reshape(part.shape) for part in examples]
    for form in (frozen, map(np.float32, examples), map(np.asfortranarray, examples), map(np.ndarray.tolist, examples)):
        np.testing.assert_array_equal(make().run(*form).losses, expected)


@pytest.mark.parametrize("name", [name for name in CASES if name != "perturbation_own"])
def test_frames_sparse_rows_and_tables_of_one_row_are_understood(name):
    make, (table, *y), _ = CASES[name]
    table, y = table[:6], [part[:6] for part in y]
    expected = make()
    losses = expected.run(table, *y).losses
    for form in (np.asarray, pd.DataFrame, scipy.sparse.csr_array):
        ran, stepped = make(), make()
        np.testing.assert_allclose(ran.run(form(table), *(part[:, None] for part in y)).losses, losses, atol=1e-12)
        for t in range(6):
            stepped.update(form(table[[t]]), *((part[[t]], np.float32(part[t]))[t % 2] for part in y))
        assert stepped.certificate().regret == pytest.approx(expected.certificate().regret)
    assert len(make().run([], *([] for _ in y)).losses) == 0
    with pytest.raises(ValueError, match="masked"):
        make().run(np.ma.masked_equal(table, table[0, 0]), *y)


def test_in_one_dimension_a_number_is_a_row():
    assert hr.RegularizedLeader(hr.Box(-1, 1), scale=1).run([0.5, -1]).losses.tolist() == [0, 0.5]
    assert hr.RegularizedLeader(hr.Box(1, 2)).update(0.5) == 0.5
    model = hr.LinearModel(1)
    model.run(X[:, 0], 2 * X[:, 0])
    model.update(0.1, 0.2)
    assert model.predict(0.2) == model.predict([0.2]) == model.predict(np.array([0.2, 0.1]))[0]
    assert model.predict(0.2) == pytest.approx(0.4, abs=1e-3)


@pytest.mark.parametrize("name", ["subsets", "trees", "leader"])
def test_the_guarantee_survives_losses_whose_squares_underflow(name):
    make, (table,), _ = CASES[name]
    learner = make()
    learner.run(1e-200 * table)
    assert abs(learner.certificate().regret) <= learner.certificate().guarantee


@each_learner
def test_no_rounds_means_no_regret(name):
    make, examples, _ = CASES[name]
    learner = make()
    assert len(learner.run(*(part[:0] for part in examples)).losses) == 0
    assert learner.certificate().regret == 0
    assert type(learner).__name__ in repr(learner)


@pytest.mark.parametrize("name", RANDOMISED)
def test_learners_share_no_randomness(name):
    make, examples, _ = CASES[name]
    runs = {make(None).run(*(part[:8] for part in examples)).choices.tobytes() for _ in range(8)}
    assert len(runs) > 1
    np.testing.assert_array_equal(make(1).sample(3, seed=7), make(2).sample(3, seed=7))


@pytest.mark.parametrize("regularizer", ["euclidean", "shannon", WEIGHTED])
def test_a_gradient_above_the_lipschitz_bound_changes_nothing(regularizer):
    learner = hr.RegularizedLeader(hr.Simplex(3), regularizer=regularizer, lipschitz=1)
    before = to_bytes(learner)
    with pytest.raises(ValueError, match=r"gradients\[1\] has norm 1.5, which is above lipschitz=1"):
        learner.run([[1, 0, 0], [-1.5, 0, 0]])
    with pytest.raises(ValueError, match="gradient has norm 2,"):
        learner.update([2, 0, 0])
    assert to_bytes(learner) == before


@pytest.mark.parametrize("name", ["routing", "portfolio"])
def test_the_examples_run(name, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"), run_name="__main__")
    report = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if " " in line)
    assert float(report["regret"]) <= float(report["guarantee"])
