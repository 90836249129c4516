import itertools

import numpy as np
import pytest
from convex_parts import Disc, Entropy, Weighted, small_domains
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hedgerow as hr

GRADIENTS = np.random.default_rng(0).normal(0.1, 1, (60, 3))
SEQUENCES = arrays(float, st.tuples(st.integers(1, 30), st.just(3)), elements=st.floats(-100, 100, width=32))


def assert_true(certificate, trace, gradients, domain):
    total = np.sum(gradients, axis=0)
    regret = np.sum(trace.choices * gradients) - domain.minimise(total) @ total
    assert certificate.regret == pytest.approx(regret, abs=1e-9)
    assert certificate.regret <= certificate.bound <= certificate.guarantee * (1 + 1e-9)


@pytest.mark.parametrize("domain", small_domains(3), ids=repr)
def test_a_fixed_scale_is_lazy_gradient_descent_with_lemma_3(domain):
    learner = hr.RegularizedLeader(domain, scale=4)
    points = np.array([domain.project(-total / 4) for total in np.cumsum([np.zeros(3), *GRADIENTS], axis=0)])
    np.testing.assert_allclose(learner.run(GRADIENTS).choices, points[:-1], atol=1e-12)
    certificate, moves, best = learner.certificate(), points[:-1] - points[1:], domain.minimise(GRADIENTS.sum(axis=0))
    assert certificate.movement == pytest.approx(np.sum(moves * GRADIENTS))
    assert certificate.bregman == pytest.approx(4 * sum(map(learner.bregman, points[1:], points)))
    assert certificate.bregman == pytest.approx(2 * np.sum(moves**2))
    assert certificate.penalty == pytest.approx(2 * (best @ best - points[0] @ points[0]))
    assert certificate.stability == pytest.approx(certificate.movement - certificate.bregman)


@given(SEQUENCES)
def test_the_bounds_hold_on_any_gradients(gradients):
    domains = [*small_domains(3), hr.Box([100] * 3, 101), hr.Box([1] * 3, 1)]
    for domain, scale in itertools.product(domains, (None, 0.01, 30, hr.Tuned(horizon=20))):
        learner = hr.RegularizedLeader(domain, scale=scale)
        trace = learner.run(gradients)
        assert_true(learner.certificate(), trace, gradients, domain)


@pytest.mark.parametrize("scale", [None, 3.0])
@pytest.mark.parametrize(
    ("domain", "regularizer"),
    [
        (hr.Ball(3), Weighted()),
        (Disc(3), Weighted()),
        (hr.Simplex(3), Entropy()),
        (hr.Simplex(3), "shannon"),
        (hr.Ball(3), "euclidean"),
    ],
)
def test_the_bounds_hold_against_an_adversary_that_watches(domain, regularizer, scale):
    learner, points, gradients = hr.RegularizedLeader(domain, regularizer=regularizer, scale=scale), [], []
    for _ in range(60):
        points.append(learner.choose())
        gradients.append(np.where(points[-1] > np.mean(points, axis=0), 1.0, -0.9) * [1, 0.7, 0.4])
        learner.update(gradients[-1])
    certificate = learner.certificate()
    assert_true(certificate, hr.Trace(losses=None, choices=np.array(points)), gradients, domain)
    assert certificate.regret > 0.2 * certificate.bound


@pytest.mark.parametrize("scale", [None, 3.0])
def test_own_parts_match_the_built_in_ones(scale):
    pairs = [
        (hr.RegularizedLeader(Disc(3), scale=3.0), hr.RegularizedLeader(hr.Ball(3), scale=3.0)),
        tuple(hr.RegularizedLeader(hr.Simplex(3), regularizer=part, scale=scale) for part in (Entropy(), "shannon")),
    ]
    for own, built_in in pairs:
        np.testing.assert_allclose(own.run(GRADIENTS).choices, built_in.run(GRADIENTS).choices, atol=1e-9)
        for term in ("regret", "bound") if scale is None else ("regret", "bound", "movement", "bregman"):
            assert getattr(own.certificate(), term) == pytest.approx(getattr(built_in.certificate(), term))


@pytest.mark.parametrize("name", ["shannon", "tsallis", "logbarrier", "gamma"])
def test_a_potential_plays_as_experts_do_and_its_bregman_term_adds_up(name):
    learner = hr.RegularizedLeader(hr.Simplex(3), regularizer=name, scale=5)
    points = np.vstack((learner.run(GRADIENTS[:8]).choices, learner.choose()))
    experts = hr.Experts(3, potential=name, scale=5)
    np.testing.assert_array_equal(points[:-1], experts.run(GRADIENTS[:8], keep_weights=True).weights)
    assert learner.certificate().bregman == pytest.approx(5 * sum(map(learner.bregman, points[1:], points)), rel=1e-5)


def test_follow_the_leader_is_unstable_and_self_tuning_is_not():
    gradients = np.resize([-1.0, 1.0], (1000, 1))
    gradients[0] = -0.5
    plain, tuned = (hr.RegularizedLeader(hr.Box(-1, 1), regularizer=name) for name in (None, "euclidean"))
    plain.run(gradients), tuned.run(gradients)
    assert 999 <= plain.certificate().regret <= plain.certificate().bound
    assert plain.certificate().guarantee is None
    assert tuned.certificate().regret < 50


def test_the_horizon_tuning_gives_the_textbook_bound():
    learner = hr.RegularizedLeader(hr.Ball(3, 2), scale=hr.Tuned(horizon=60), lipschitz=5)
    learner.run(5 * GRADIENTS / np.linalg.norm(GRADIENTS, axis=1, keepdims=True))
    assert learner.certificate().guarantee == pytest.approx(2 * 5 * np.sqrt(60))


@pytest.mark.parametrize("units", [1e-9, 1e9])
@pytest.mark.parametrize("domain", small_domains(3), ids=repr)
def test_self_tuning_ignores_units(domain, units):
    plain, scaled = (hr.RegularizedLeader(domain).run(GRADIENTS * factor).choices for factor in (1, units))
    np.testing.assert_allclose(scaled, plain, atol=1e-9)


def test_a_wrong_leader_or_norm_cannot_make_the_certificate_false():
    class Stuck(Weighted):
        def leader(self, cumulative, scale, domain, start):
            return np.zeros(3)

    class Flattering(Weighted):
        spread = 1e-3

        def dual_norm(self, gradient):
            return 1e-3

    stuck, flattering = (hr.RegularizedLeader(hr.Ball(3), regularizer=part(), scale=1) for part in (Stuck, Flattering))
    stuck.run(np.ones((50, 3))), flattering.run(GRADIENTS)
    assert 80 < stuck.certificate().regret <= stuck.certificate().bound
    assert flattering.certificate().guarantee is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regularizer": "shannon"}, "only on a Simplex"),
        ({"regularizer": "ridge"}, "unknown regularizer 'ridge'.*euclidean"),
        ({"regularizer": None, "scale": 1}, "no scale"),
        ({"scale": hr.Tuned(best_loss=3)}, "horizon"),
        ({"scale": 0}, "scale"),
        ({"lipschitz": -1}, "lipschitz"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hr.RegularizedLeader(hr.Ball(3), **options)
