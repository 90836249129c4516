import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from convex_parts import Disc, constraints_of, small_domains, square_loss

import hedgerow as hr
from hedgerow.learners.core.noise import RoundNoise
from hedgerow.saving.archive import to_bytes

GENERATOR = np.random.default_rng(0)
X = GENERATOR.uniform(-0.5, 0.5, (200, 3))
OUTCOMES = np.clip(X @ [1, 0.5, -0.5] + 0.1 * GENERATOR.normal(size=200), -1, 1)
LABELS = 1.0 * (OUTCOMES + 0.3 * GENERATOR.normal(size=200) > 0)
LOSSES = {
    "linear": ((X,), lambda w, n: X[:n] @ w),
    "square": ((X, OUTCOMES), lambda w, n: (X[:n] @ w - OUTCOMES[:n]) ** 2),
    "logistic": ((X, LABELS), lambda w, n: np.log1p(np.exp(X[:n] @ w)) - LABELS[:n] * (X[:n] @ w)),
    square_loss: ((X, OUTCOMES), lambda w, n: (X[:n] @ w - OUTCOMES[:n]) ** 2),
}


@pytest.mark.parametrize("curvature", [None, 2.0])
@pytest.mark.parametrize("domain", [*small_domains(3), Disc(3)], ids=repr)
@pytest.mark.parametrize("loss", LOSSES)
def test_each_point_is_algorithm_1s_minimiser(loss, domain, curvature):
    examples, losses_at = LOSSES[loss]
    learner = hr.ObjectivePerturbation(domain, loss=loss, epsilon=20, lipschitz=6, curvature=curvature, seed=1)
    noise, total = RoundNoise("gamma", 3, 1).onward(0) * 2 * 6 / 20, 0.0

    def solve(objective):
        return scipy.optimize.minimize(objective, learner.domain.centre(), **constraints_of(domain))

    for t in range(16):
        point = learner.choose()
        if t in (0, 1, 15):

            def objective(w, t=t):
                return losses_at(w, t).sum() + (curvature or 0) / 20 * w @ w + noise[t] @ w

            theirs = solve(objective)
            assert objective(point) <= objective(learner.domain.project(theirs.x)) + 1e-7
            np.testing.assert_allclose(point, theirs.x, atol=1e-3)
        total += losses_at(point, t + 1)[-1]
        assert learner.update(*(part[t] for part in examples)) == pytest.approx(losses_at(point, t + 1)[-1])
    assert learner.certificate().regret == pytest.approx(total - solve(lambda w: losses_at(w, 16).sum()).fun, abs=1e-6)


def test_the_noise_has_the_stated_law():
    draws = RoundNoise("gamma", 4, 0).sample(20_000, 0)
    lengths = np.linalg.norm(draws, axis=1)
    assert scipy.stats.kstest(lengths, scipy.stats.gamma(4).cdf).pvalue > 0.01
    assert scipy.stats.kstest((draws[:, 0] / lengths) ** 2, scipy.stats.beta(0.5, 1.5).cdf).pvalue > 0.01
    assert scipy.stats.kstest(RoundNoise("laplace", 4, 0).onward(0).ravel(), scipy.stats.laplace.cdf).pvalue > 0.01
    noise = RoundNoise("gaussian", 20_000, 0)
    rounds = np.array([noise.onward(t)[0] for t in range(6)])
    np.testing.assert_allclose(np.cov(rounds), np.eye(6), atol=0.04)


@pytest.mark.parametrize(("epsilon", "lipschitz", "delta"), [(0.1, 1, 1e-6), (1, 10, 1e-6), (1, 1, 1e-9), (30, 1, 0.1)])
def test_gaussian_noise_meets_its_delta(epsilon, lipschitz, delta):
    for loss, tails in (("linear", 1), ("square", 2)):
        learner = hr.ObjectivePerturbation(
            hr.Box(0, 1), loss=loss, noise="gaussian", epsilon=epsilon, delta=delta, lipschitz=lipschitz
        )
        shift, level, normal = lipschitz / learner.noise_scale, learner.stability_level, scipy.stats.norm.cdf
        exact = normal(shift / 2 - level / shift) - np.exp(level) * normal(-shift / 2 - level / shift)
        assert delta / 1000 < tails * exact <= delta == learner.delta


def test_gamma_noise_attains_its_stability_level():
    learner = hr.ObjectivePerturbation(hr.Box(0, 1), epsilon=1, lipschitz=3)
    before = learner.sample(20_000, seed=0).mean()
    learner.update([3])
    assert np.log(before / learner.sample(20_000, seed=1).mean()) == pytest.approx(learner.stability_level, abs=0.03)
    assert (learner.stability_level, learner.epsilon, learner.delta) == (0.5, 1, 0)


@pytest.mark.parametrize("noise", ["gamma", "gaussian"])
@pytest.mark.parametrize("epsilon", [None, 0.02, 1, 50, hr.Tuned(horizon=400), hr.Tuned(best_loss=0)], ids=str)
def test_mean_regret_is_under_the_guarantee(noise, epsilon):
    alternating = np.vstack(([0.5], np.resize([-1.0, 1.0], (399, 1))))
    problems = [
        (hr.Box(-1, 1), {}, (alternating,)),
        (hr.Box(0, 1), {}, (np.ones((400, 1)),)),
        (hr.Simplex(2), {}, (np.resize(np.eye(2), (400, 2)),)),
        (hr.Box(-1, 1), {"loss": "square", "lipschitz": 4, "curvature": 2}, (np.ones((400, 1)), alternating[:, 0])),
    ]
    for domain, options, examples in problems:
        regrets = []
        for seed in range(12):
            learner = hr.ObjectivePerturbation(domain, noise=noise, epsilon=epsilon, seed=seed, **options)
            learner.run(*examples)
            regrets.append(learner.certificate().regret)
        assert np.mean(regrets) - 3 * scipy.stats.sem(regrets) <= learner.certificate().guarantee
        assert learner.certificate().bound is None


@pytest.mark.parametrize("loss", ["square", "logistic"])
def test_an_unstated_lipschitz_bound_grows_after_each_steeper_example(loss):
    table, y = 6 * X[:30], (3 * OUTCOMES if loss == "square" else LABELS)[:30]
    sizes = np.linalg.norm(table, axis=1)
    slopes = 2 * sizes * (sizes + np.abs(y)) if loss == "square" else sizes / (1 + np.exp(-sizes))
    stepped, ran = (
        hr.ObjectivePerturbation(hr.Ball(3), loss=loss, epsilon=0.5, lipschitz=None, seed=0) for _ in range(2)
    )
    for t in range(30):
        assert stepped.lipschitz == pytest.approx(slopes[:t].max(initial=1))
        assert stepped.noise_scale == pytest.approx(4 * stepped.lipschitz)
        stepped.update(table[t], y[t])
    ran.run(table, y)
    assert to_bytes(ran) == to_bytes(stepped)
    stated = hr.ObjectivePerturbation(hr.Ball(3), loss=loss, epsilon=0.5, lipschitz=slopes.max(), seed=0)
    stated.run(table, y)
    np.testing.assert_allclose(ran.choose(), stated.choose(), atol=1e-6)
    assert ran.certificate().guarantee == pytest.approx(stated.certificate().guarantee + 2 * (slopes.max() - 1), 1e-5)


@pytest.mark.parametrize("noise", ["gamma", "gaussian"])
@pytest.mark.parametrize("epsilon", [None, 0.1, 5, hr.Tuned(best_loss=0)], ids=str)
def test_the_guarantee_holds_while_the_lipschitz_bound_grows(noise, epsilon):
    signs = np.resize([1.0, -1.0], 200)
    for y in (signs * 1.1 ** np.arange(200), signs * np.arange(200), np.append(np.full(199, 0.5), -1e6)):
        regrets = []
        for seed in range(12):
            learner = hr.ObjectivePerturbation(
                hr.Box(-1, 1), loss="square", noise=noise, epsilon=epsilon, lipschitz=None, seed=seed
            )
            learner.run(np.ones(200), y)
            regrets.append(learner.certificate().regret)
        assert np.mean(regrets) <= learner.certificate().guarantee


@pytest.mark.parametrize("shape", ["box", "ball"])
def test_the_best_point_is_found_when_features_differ_in_units(shape):
    units = np.array([1e4, 1, 1e-4])
    table, limits = X * units, 2 / units
    domain = hr.Box(-limits, limits) if shape == "box" else hr.Ball(3, 1e5)
    learner = hr.ObjectivePerturbation(domain, loss="square", epsilon=1e30, lipschitz=None, seed=0)
    learner.run(table, OUTCOMES)
    np.testing.assert_allclose(learner.choose() * units, np.linalg.lstsq(X, OUTCOMES)[0], atol=1e-6)


def test_a_logistic_fit_does_not_depend_on_the_features_units():
    points = []
    for units in (np.ones(3), np.array([1e4, 1, 1e-4])):
        learner = hr.ObjectivePerturbation(
            hr.Box(-20 / units, 20 / units), loss="logistic", epsilon=1e30, lipschitz=None, seed=0
        )
        learner.run(X[:40] * units, LABELS[:40])
        points.append(learner.choose() * units)
    np.testing.assert_allclose(*points, atol=1e-4)


def test_nearly_equal_features_do_not_stop_the_solver():
    generator = np.random.default_rng(0)
    for seed in range(40):
        table = generator.normal(size=(300, 1)) + 1e-6 * generator.normal(size=(300, 3))
        learner = hr.ObjectivePerturbation(
            hr.Ball(3), loss="square", epsilon=10.0 ** (6 + seed / 6), lipschitz=None, seed=seed
        )
        points = learner.run(table, table.sum(axis=1) / 3).choices
        assert points[-1].sum() == pytest.approx(1, abs=1e-4)


def test_millions_of_equal_rows_do_not_stop_the_solver():
    learner, row = (
        hr.ObjectivePerturbation(hr.Simplex(4), loss="square", lipschitz=None, seed=0),
        np.array([0.1, 0.3, 0.7, 0.11]),
    )
    learner.run(np.tile(row, (2_000_000, 1)), np.full(2_000_000, 0.2))
    assert learner.choose() @ row == pytest.approx(0.2, abs=1e-3)


def test_self_tuning_gives_a_guarantee_that_ignores_the_rounds_when_the_best_loses_nothing():
    learner, gradients = hr.ObjectivePerturbation(hr.Simplex(3), seed=0), np.tile([0, 0.6, 0.8], (20_000, 1))
    learner.run(gradients[:10])
    early = learner.certificate().guarantee
    learner.run(gradients)
    assert learner.certificate().regret < learner.certificate().guarantee == early


def test_signed_losses_are_counted_from_their_floor():
    learner = hr.ObjectivePerturbation(hr.Ball(1), seed=0)
    learner.run(gradients=[[1], [-1], [1]])
    assert learner.certificate().best_loss == pytest.approx(2)
    assert "negative" in learner.certificate().claim


def test_square_loss_keeps_no_examples():
    learner, sizes = hr.ObjectivePerturbation(hr.Ball(3), loss="square", lipschitz=4, seed=0), []
    for _ in range(2):
        learner.run(X, y=OUTCOMES)
        sizes.append(len(to_bytes(learner)))
    assert sizes[0] == sizes[1]


def test_a_loss_with_kinks_is_solved():
    def absolute(point, x, y):
        return abs(x @ point - y), np.sign(x @ point - y) * x

    learner = hr.ObjectivePerturbation(hr.Ball(2), loss=absolute, epsilon=1000, seed=0)
    learner.run(X[:6, :2], X[:6, :2] @ [0.2, -0.4])
    np.testing.assert_allclose(learner.choose(), [0.2, -0.4], atol=1e-6)


def test_a_solver_that_fails_says_so_and_changes_nothing():
    def careless(point, x, y):
        value, gradient = square_loss(point, x, y)
        return value, -gradient if y == OUTCOMES[3] else gradient

    learner = hr.ObjectivePerturbation(hr.Ball(3), loss=careless, lipschitz=4, seed=0)
    before = to_bytes(learner)
    with pytest.raises(hr.ConvergenceError, match="did not converge"):
        learner.run(X[:5], OUTCOMES[:5])
    assert to_bytes(learner) == before


@pytest.mark.parametrize(
    ("options", "example", "message"),
    [
        ({}, ([0.8, 0.8],), "norm 1.13.*lipschitz=1"),
        ({"loss": "square", "lipschitz": 1}, ([1, 0], 0.5), "norm 3 .*lipschitz=1"),
        ({"loss": "square", "lipschitz": 9, "curvature": 1}, ([1, 0], 0.5), "curvature up to 2,"),
        ({"loss": "logistic", "lipschitz": 1}, ([2, 0], 1), "norm 1.76"),
        ({"loss": "logistic"}, ([1, 0], -1), "labels 0 and 1"),
        ({"loss": square_loss}, ([1, 0], 0.9), "lipschitz=1"),
        ({"loss": lambda point, x: 1.0}, ([1, 0],), "value and its gradient"),
        ({"loss": lambda point, x: (np.nan, x)}, ([1, 0],), "nan"),
        ({"loss": lambda point, x: (None, x)}, ([1, 0],), "the loss"),
        ({"loss": "square"}, ([1e90, 0], 0), "norm 2e\\+180"),
        ({"loss": "square"}, ([1, 0],), "x and y"),
        ({"loss": "hinge"}, (), "unknown loss"),
        ({"noise": "gaussian", "delta": 0}, (), "delta above 0"),
        ({"epsilon": 0}, (), "epsilon"),
    ],
)
def test_what_breaks_the_assumptions_is_refused(options, example, message):
    with pytest.raises(ValueError, match=message):
        hr.ObjectivePerturbation(hr.Ball(2), **options).update(*example)


def test_the_default_bound_refuses_a_steeper_example():
    with pytest.raises(ValueError, match="lipschitz=1;"):
        hr.ObjectivePerturbation(hr.Ball(2), loss="square").update([3, 0], 1)
