import math

import numpy as np
import pytest
import twins
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hedgerow as hr
from hedgerow.potentials.catalogue import POTENTIALS, as_potential

every_potential = pytest.mark.parametrize("potential", POTENTIALS.values(), ids=POTENTIALS)
NOISES = [
    *(hr.Gamma(shape) for shape in (1, 1.05, 2.5, 50, 1e5)),
    *(hr.Weibull(shape) for shape in (0.02, 0.1, 0.57, 1)),
    *(kind(shape) for kind in (hr.Frechet, hr.Pareto) for shape in (None, 1.01, 3, 1e3)),
    hr.Gaussian(),
    hr.Laplace(),
]


@pytest.mark.parametrize(
    ("potential", "expected"),
    [
        (hr.Shannon(), (0.705384513, 0.259496460, 0.035119027)),
        (hr.Gumbel(), (0.705384513, 0.259496460, 0.035119027)),
        (hr.Tsallis(0.5), (0.730186689, 0.212312582, 0.057500729)),
        (hr.LogBarrier(), (0.479356466, 0.324030399, 0.196613134)),
        (hr.Gamma(1), (0.797271958, 0.180887114, 0.021840928)),
        (hr.Weibull(1), (0.797271958, 0.180887114, 0.021840928)),
        (hr.Gamma(2), (0.687634150, 0.264038333, 0.048327517)),
        (hr.Weibull(0.5), (0.513471088, 0.309087588, 0.177441324)),
        (hr.Frechet(2), (0.774611710, 0.177575943, 0.047812346)),
        (hr.Pareto(2), (0.802364306, 0.153661268, 0.043974426)),
        (hr.Gaussian(), (0.755626983, 0.237233877, 0.007139140)),
        (hr.Laplace(), (0.704174713, 0.264506713, 0.031318574)),
    ],
    ids=str,
)
def test_known_probabilities(potential, expected):
    assert potential.probabilities([0, 1, 3]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("potential", NOISES, ids=str)
@pytest.mark.parametrize("experts", [2, 10, 1000])
def test_perturbed_probabilities_are_exact_down_to_tiny_ones(potential, experts):
    law, random = twins.noise_law(potential, experts), np.random.default_rng(experts)
    distances = law.isf(np.array([0.3, 1e-3, 1e-8, 1e-12])) - law.ppf(0.5)
    for spread in (1e-5 * distances[0], *distances, 1.4 * distances[-1]):
        one_ahead, one_behind = np.r_[0, np.ones(experts - 1)], np.r_[np.zeros(experts - 1), 1]
        for shape in (one_ahead, one_behind, np.r_[0, random.choice(random.random(6), experts - 1)]):
            value, probabilities = potential.evaluate(spread * shape)
            true_value, truth = twins.evaluate(potential, spread * shape)
            np.testing.assert_allclose(probabilities[truth > 1e-12], truth[truth > 1e-12], rtol=1e-8)
            assert value == pytest.approx(true_value, abs=1e-8 * potential.constants(experts).reach)


def test_laplace_with_a_thousand_distinct_kinks():
    losses = np.r_[0, 8 + np.random.default_rng(0).random(999)]
    np.testing.assert_allclose(hr.Laplace().probabilities(losses), twins.evaluate(hr.Laplace(), losses)[1], rtol=1e-8)


@pytest.mark.parametrize(
    "potential", [hr.Shannon(), hr.LogBarrier(), *(hr.Tsallis(alpha) for alpha in (0.01, 0.3, 0.5, 0.999))], ids=str
)
@pytest.mark.parametrize("experts", [2, 10, 1000])
def test_regularizers_match_root_finding(potential, experts):
    for spread in (0, 1e-6, 1, 30, 1e6):
        losses = 5 + spread * np.random.default_rng(0).random(experts)
        value, probabilities = potential.evaluate(losses, 0.7)
        true_value, truth = twins.evaluate(potential, losses, 0.7)
        np.testing.assert_allclose(probabilities, truth, rtol=1e-9, atol=1e-300)
        assert value == pytest.approx(true_value, rel=1e-8)


@pytest.mark.parametrize(
    ("potential", "expected"),
    [
        (hr.Gamma(), (0.5000, 1.9290, 8.7876)),
        (hr.Gumbel(), (0.6931, 2.3026, 9.2103)),
        (hr.Laplace(), (0.7500, 2.2358, 9.0945)),
        (hr.Gamma(2), (0.7500, 2.6230, 10.3760)),
        (hr.Frechet(), (0.6826, 2.4091, 11.8601)),
        (hr.Pareto(), (0.9766, 3.3102, 14.7170)),
        (hr.Weibull(0.5), (1.2500, 5.9933, 56.5086)),
    ],
    ids=str,
)
def test_known_constants(potential, expected):
    assert [potential.constants(n).complexity for n in (2, 10, 10_000)] == pytest.approx(expected, abs=1e-4)
    assert potential.constants(7).reach == pytest.approx(twins.reach(potential, 7), rel=1e-7)


def test_gaussian_has_no_finite_level():
    constants = hr.Gaussian().constants(10)
    assert constants.hazard == math.inf
    assert constants.reach == pytest.approx(1.5388, abs=1e-4)


@every_potential
@given(st.lists(st.floats(-5, 5), min_size=2, max_size=6), st.floats(0.3, 3))
def test_gradient_stability_and_penalty(potential, losses, scale):
    losses, step = np.array(losses), 1e-4 * np.eye(len(losses))
    gamma, hazard, _, curvature = potential.constants(len(losses))
    value, p = potential.evaluate(losses, scale)
    ups, downs = ([potential.evaluate(losses + sign * row, scale) for row in step] for sign in (1, -1))
    assert [(up[0] - down[0]) / 2e-4 for up, down in zip(ups, downs, strict=True)] == pytest.approx(p, abs=1e-4)
    slopes = (p - np.diag([up[1] for up in ups])) / 1e-4
    assert np.all(slopes / (p**gamma + 1e-9) <= 1.001 * hazard / scale)
    direction = np.arange(len(p)) % 2
    bend = (p - potential.probabilities(losses + 1e-4 * direction, scale)) @ direction / 1e-4
    assert bend <= 1.001 * curvature / (2 * scale)
    assert -1e-9 <= value - losses.min() <= potential.penalty(len(p), scale, losses.mean() - losses.min()) + 1e-9


@every_potential
def test_sampler_follows_the_probabilities(potential):
    losses = [0.0, 0.4, 1.5, 3.0]
    counts = np.bincount(potential.sample(losses, 1.3, size=40_000, seed=1), minlength=4)
    assert stats.chisquare(counts, 40_000 * potential.probabilities(losses, 1.3)).pvalue > 1e-3


@every_potential
@pytest.mark.parametrize("losses", [[0, 1e100], [-1e100, 1e100, 0], [1e-300, 0], [7.0], [1e15, 1e15 + 2]])
@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_extreme_losses_give_a_distribution(potential, losses, scale):
    p = potential.probabilities(losses, scale)
    assert p.min() >= 0
    assert p.sum() == pytest.approx(1)
    assert p[np.argmin(losses)] == pytest.approx(p.max())


@pytest.mark.parametrize("potential", [hr.Shannon(), hr.Tsallis()], ids=repr)
def test_a_value_does_not_depend_on_where_arrays_lie_in_memory(potential):
    rng = np.random.default_rng(0)
    for losses in 3 * rng.random((200, 5)):
        values = set()
        for _ in range(6):
            holes = [np.empty(5) for _ in range(20)]
            for at in rng.permutation(20)[:12]:
                holes[at] = None
            values.add(potential.value(losses))
        assert len(values) == 1


def test_large_totals_do_not_overflow():
    assert hr.Shannon().probabilities([1000, 1002]) == pytest.approx([0.880797, 0.119203], abs=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hr.Tsallis(1), "alpha"),
        (lambda: hr.Tsallis(0), "alpha"),
        (lambda: hr.Gamma(0.5), "hazard"),
        (lambda: hr.Weibull(2), "hazard"),
        (lambda: hr.Frechet(1), "no mean"),
        (lambda: hr.Pareto(math.nan), "shape"),
        (lambda: as_potential("softmax"), "shannon, tsallis"),
        (lambda: hr.Shannon().probabilities([0, math.nan]), r"\[1\] is nan"),
        (lambda: hr.Gamma().probabilities([[0, 1]]), "shape"),
        (lambda: hr.Gamma().probabilities([]), "empty"),
        (lambda: hr.Gamma().probabilities([0, 1], scale=0), "scale"),
    ],
)
def test_bad_input_names_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_names_are_forgiving():
    assert as_potential("log-barrier") == as_potential("log_barrier") == hr.LogBarrier()
    assert as_potential("Fréchet") == hr.Frechet()
