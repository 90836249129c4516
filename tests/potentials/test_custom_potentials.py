import copy
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import hedgerow as hr
from hedgerow.saving.archive import to_bytes

LOSSES = np.random.default_rng(0).random((12, 4))


def entropy(p):
    return p * np.log(p)


def entropy_slope(p):
    return np.log(p) + 1


GUMBEL = hr.Noise(stats.gumbel_r(), hazard=1)
ENTROPY = hr.Separable(entropy, entropy_slope, hazard=1)
BARRIER = hr.Separable(lambda p: -np.log(p), lambda p: -1 / p, hazard=1, gamma=2)
QUADRATIC = hr.Separable(lambda p: p * p / 2, lambda p: p)
TWINS = [
    (GUMBEL, hr.Shannon()),
    (hr.Noise(stats.norm(3, 1)), hr.Gaussian()),
    (hr.Noise(stats.laplace(), hazard=1, kinks=[0]), hr.Laplace()),
    (hr.Noise(stats.gamma(2.5), hazard=1), hr.Gamma(2.5)),
    (hr.Noise(stats.pareto(2), hazard=2), hr.Pareto(2)),
    (ENTROPY, hr.Shannon()),
    (hr.Separable(lambda p: -2 * p**0.5, lambda p: -(p**-0.5), hazard=2, gamma=1.5), hr.Tsallis()),
    (BARRIER, hr.LogBarrier()),
]


@pytest.mark.parametrize(("own", "built_in"), TWINS, ids=repr)
def test_a_users_potential_matches_the_built_in(own, built_in):
    generator = np.random.default_rng(1)
    for experts in (1, 2, 7, 60):
        for width in (1e-6, 0.3, 5, 1e4, 1e90):
            totals = width * generator.random(experts)
            (value, found), (wanted_value, wanted) = own.evaluate(totals), built_in.evaluate(totals)
            assert found == pytest.approx(wanted, abs=1e-8)
            assert value == pytest.approx(wanted_value, rel=1e-7, abs=1e-7)
        assert own.penalty(experts, 2.0) == pytest.approx(built_in.penalty(experts, 2.0), rel=1e-6)
    assert own.constants(5)[:2] == pytest.approx(built_in.constants(5)[:2])


def test_bounded_noise_and_a_quadratic_have_their_closed_forms():
    uniform = hr.Noise(stats.uniform())
    assert uniform.probabilities([0, 0.4, 7]) == pytest.approx([0.82, 0.18, 0], abs=1e-12)
    assert uniform.constants(3).reach == pytest.approx(3 / 4 - 1 / 2)
    assert QUADRATIC.probabilities([0, 0.4, 7]) == pytest.approx([0.7, 0.3, 0], abs=1e-10)


def test_the_penalty_of_an_unbounded_regularizer_covers_its_value_closely():
    totals = np.array([0, 500, 500, 500])
    assert BARRIER.value(totals, 2.0) == pytest.approx(BARRIER.penalty(4, 2.0, totals.mean()), rel=1e-3)
    assert BARRIER.value(totals, 2.0) <= BARRIER.penalty(4, 2.0, totals.mean())


def test_draws_of_a_users_noise_follow_its_probabilities():
    noise = hr.Noise(stats.triang(0.3), kinks=[0.3])
    shares = np.bincount(noise.sample([0, 0.1, 0.3], size=40_000, seed=0)) / 40_000
    assert shares == pytest.approx(noise.probabilities([0, 0.1, 0.3]), abs=0.01)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: hr.Noise(stats.laplace()), "kinks"),
        (lambda: hr.Noise(stats.beta(0.5, 0.5)), "pole"),
        (lambda: hr.Noise(stats.cauchy()), "finite mean"),
        (lambda: hr.Noise(stats.poisson(3)), "continuous"),
        (lambda: hr.Noise(stats.gamma), "parameters"),
        (lambda: hr.Noise(stats.expon(), kinks=[-1]), "inside the support"),
        (lambda: hr.Noise(stats.norm(), hazard=5), "above hazard=5"),
        (lambda: hr.Noise(stats.t(3), hazard=1.0617), "hazard rate 1.06176"),
        (lambda: hr.Noise(stats.gumbel_r(scale=0.5), hazard=1), "above hazard=1"),
        (lambda: hr.Noise(stats.gamma(0.5), hazard=100), "above hazard"),
        (lambda: hr.Noise(stats.uniform(), hazard=1e6), "bounded above"),
        (lambda: hr.Separable(entropy, entropy_slope, hazard=0.999), "above hazard"),
        (lambda: hr.Separable(entropy, entropy_slope, hazard=50, gamma=1.1), "above hazard"),
        (lambda: hr.Separable(lambda p: p * p / 2, lambda p: p, hazard=1000), "above hazard"),
        (lambda: hr.Separable(entropy, entropy_slope, hazard=1, gamma=2.5), "gamma"),
        (lambda: hr.Separable(entropy, lambda p: 2 * np.log(p)), "not the derivative"),
        (lambda: hr.Separable(lambda p: -p * p, lambda p: -2 * p), "strictly convex"),
        (lambda: hr.Separable(lambda p: p * p + abs(p - 0.3), lambda p: 2 * p + np.sign(p - 0.3)), "twice"),
        (lambda: hr.Separable(lambda p: p * math.log(p), entropy_slope), "array"),
        (lambda: hr.Experts(3, potential=QUADRATIC, scale=hr.Tuned(horizon=9)), "states no hazard"),
        (lambda: hr.Bandit(3, potential=QUADRATIC, scale=hr.Tuned(horizon=9)), "states no hazard"),
    ],
)
def test_what_is_untrue_or_out_of_reach_is_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def step_bandit(bandit, row, *advice):
    decision = bandit.choose(*advice)
    return lambda: bandit.update(decision.id, loss=row[decision.arm])


LEARNERS = {
    "experts": (
        lambda potential: hr.Experts(4, potential=potential, prior=[1, 2, 3, 4], seed=0),
        lambda learner: learner.run(LOSSES, awake=np.minimum(0.2, LOSSES.max()) <= LOSSES).losses,
        lambda learner: lambda: learner.update(LOSSES[0]),
    ),
    "bandit": (
        lambda potential: hr.Bandit(4, potential=potential, seed=0),
        lambda learner: learner.run(LOSSES).probabilities,
        lambda learner: step_bandit(learner, LOSSES[0]),
    ),
    "router": (
        lambda potential: hr.BanditWithExperts(3, 4, potential=potential, seed=0),
        lambda learner: learner.run(LOSSES.argsort()[:, :3], LOSSES).probabilities,
        lambda learner: step_bandit(learner, LOSSES[0], [0, 1, 2]),
    ),
    "leader": (
        lambda potential: hr.RegularizedLeader(hr.Simplex(4), regularizer=potential, scale=2.0),
        lambda learner: learner.run(LOSSES).choices,
        lambda learner: lambda: learner.update(LOSSES[0]),
    ),
    "combiner": (
        lambda potential: hr.Combiner(4, method=potential),
        lambda learner: learner.run(LOSSES, LOSSES[:, 0]).predictions,
        lambda learner: lambda: learner.update(LOSSES[0], 0.3),
    ),
}


@pytest.mark.parametrize("potential", [GUMBEL, ENTROPY], ids=repr)
@pytest.mark.parametrize("kind", LEARNERS)
def test_it_plays_like_shannon_in_every_learner_and_resumes(kind, potential, tmp_path):
    make, play, _ = LEARNERS[kind]
    own, built_in = make(potential), make("shannon")
    assert play(own) == pytest.approx(play(built_in), abs=1e-7)
    assert own.certificate().bound == pytest.approx(built_in.certificate().bound, rel=1e-6)
    own.save(tmp_path / "own")
    with pytest.raises(ValueError, match="parts"):
        hr.load(tmp_path / "own")
    twins = [hr.load(tmp_path / "own", parts=potential), pickle.loads(pickle.dumps(own)), copy.deepcopy(own)]
    wanted = play(own)
    for twin in twins:
        assert np.array_equal(play(twin), wanted)


@pytest.mark.parametrize("potential", [QUADRATIC, hr.Noise(stats.uniform())], ids=repr)
@pytest.mark.parametrize("kind", ["experts", "bandit", "router", "leader"])
def test_with_no_hazard_there_is_a_measured_bound_and_no_guarantee(kind, potential):
    make, play, _ = LEARNERS[kind]
    learner = make(potential)
    play(learner)
    certificate = learner.certificate()
    assert certificate.guarantee is None
    assert certificate.regret <= certificate.bound < math.inf


@pytest.mark.parametrize("scale", [None, 0.3, hr.Tuned(horizon=60)])
def test_the_guarantee_of_an_unbounded_regularizer_holds_against_the_leader(scale):
    hybrid = hr.Separable(lambda p: entropy(p) - 0.1 * np.log(p), lambda p: entropy_slope(p) - 0.1 / p, hazard=1)
    learner = hr.Experts(3, potential=hybrid, scale=scale)
    for _ in range(60):
        learner.update(np.eye(3)[learner.probabilities().argmax()])
    certificate = learner.certificate()
    assert 0 < certificate.regret <= certificate.bound <= certificate.guarantee < 60


class Fuse:
    """A function that raises after a set number of calls."""

    def __init__(self, function):
        self.function, self.calls = function, math.inf

    def __call__(self, points):
        self.calls -= 1
        if self.calls < 0:
            raise ZeroDivisionError("the user's fault")
        return self.function(points)


@pytest.mark.parametrize("family", ["noise", "regularizer"])
@pytest.mark.parametrize("kind", LEARNERS)
def test_an_exception_in_the_users_code_surfaces_and_changes_nothing(kind, family):
    if family == "noise":
        law = stats.logistic()
        fuse = law.pdf = Fuse(law.pdf)
        potential = hr.Noise(law)
    else:
        potential = hr.Separable(entropy, fuse := Fuse(entropy_slope))
    make, play, prepare = LEARNERS[kind]
    learner = make(potential)
    play(learner)
    attempts = [(prepare(learner), 0), (lambda: play(learner), 5)]
    if kind in ("experts", "bandit", "router"):
        attempts += [(lambda: learner.add("new"), 0), (lambda: learner.remove(1), 0)]
    if kind == "router":
        attempts += [(lambda: learner.add_expert("new"), 0), (lambda: learner.remove_expert(1), 0)]
    before, untouched = to_bytes(learner), copy.deepcopy(learner)
    for attempt, fuse.calls in attempts:
        with pytest.raises(ZeroDivisionError, match="the user's fault"):
            attempt()
        assert to_bytes(learner) == before
    fuse.calls = math.inf
    assert np.array_equal(play(learner), play(untouched))


def test_two_potentials_never_share_a_solver():
    narrow, wide = hr.Noise(stats.norm(0, 1)), hr.Noise(stats.norm(0, 5))
    assert len({narrow, wide}) == 2
    assert wide.probabilities([0, 5]) == pytest.approx(narrow.probabilities([0, 1]))


def test_a_bad_loss_is_blamed_on_the_loss():
    with pytest.raises(ValueError, match="expert 1 in round 1 is nan"):
        hr.Experts(2, potential=GUMBEL).run([[0, 1], [0, math.nan]])
