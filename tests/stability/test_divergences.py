import itertools
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hedgerow as hr


def pairs(size):
    counts = st.lists(st.integers(0, 6), min_size=size, max_size=size).filter(any)
    return st.tuples(*[counts.map(lambda row: [Fraction(count, sum(row)) for count in row])] * 2)


PAIRS = st.integers(1, 6).flatmap(pairs)
GAMMAS = st.sampled_from([1, 1 + 1e-12, 1.25, 1.5, 2, 3])
DELTAS = st.sampled_from([Fraction(tenths, 10) for tenths in range(10)])


def events(p, q):
    for chosen in itertools.product([0, 1], repeat=len(p)):
        yield sum(itertools.compress(p, chosen)), sum(itertools.compress(q, chosen))


@settings(max_examples=300)
@given(PAIRS, DELTAS)
def test_max_divergence_matches_every_subset(pair, delta):
    wanted = max(math.log((p - delta) / q) if q else math.inf for p, q in events(*pair) if p > delta)
    assert hr.max_divergence(*pair, float(delta)) == pytest.approx(wanted, abs=1e-12)


@settings(max_examples=200)
@given(PAIRS, st.sampled_from([1.25, 1.5, 2, 3]))
def test_tsallis_divergence_matches_every_subset(pair, gamma):
    power = 1 - gamma
    wanted = max((p**power - q**power) / power if q else math.inf for p, q in events(*pair) if p > 0)
    assert hr.tsallis_max_divergence(*pair, gamma) == pytest.approx(wanted, abs=1e-12)


@given(PAIRS)
def test_it_grows_with_gamma_from_the_max_divergence(pair):
    values = [hr.tsallis_max_divergence(*pair, gamma) for gamma in (1, 1 + 1e-12, 1.3, 1.7, 2)]
    assert values[:2] == pytest.approx([hr.max_divergence(*pair)] * 2, abs=1e-9)
    assert all(lower <= higher + 1e-12 for lower, higher in itertools.pairwise(values))


@given(PAIRS, GAMMAS, DELTAS, st.lists(st.integers(0, 2), min_size=6, max_size=6))
def test_post_processing_never_raises_either(pair, gamma, delta, labels):
    merged = [np.bincount(labels[: len(side)], np.array(side, float), 3) for side in pair]
    assert hr.tsallis_max_divergence(*merged, gamma) <= hr.tsallis_max_divergence(*pair, gamma) + 1e-12
    assert hr.max_divergence(*merged, float(delta)) <= hr.max_divergence(*pair, float(delta)) + 1e-12


@pytest.mark.parametrize("delta", [1e-9, 0.01, 0.5, 0.999])
@pytest.mark.parametrize("zeros", [0, 3, 2000])
def test_on_many_outcomes_the_answer_leaves_a_surplus_of_delta(delta, zeros):
    p, q = np.random.default_rng(0).dirichlet(np.full(5000, 0.5), 2)
    q[:zeros] = 0
    q /= q.sum()
    found = hr.max_divergence(p, q, delta)
    assert (found == math.inf) == (p[:zeros].sum() > delta)
    assert found == math.inf or np.maximum(p - math.exp(found) * q, 0).sum() == pytest.approx(delta, rel=1e-6)
    assert hr.max_divergence(p, p, delta) == pytest.approx(math.log1p(-delta))


def test_known_answers():
    assert hr.max_divergence([0.4, 0.4, 0.2], [0.1, 0.1, 0.8], 0.3) == pytest.approx(math.log(2.5))
    assert hr.max_divergence([0.5, 0.5], [0.5, 0.5], 0.25) == pytest.approx(math.log(0.75))
    assert hr.tsallis_max_divergence([0.6, 0.02, 0.38], [0.2, 0.01, 0.79], 2) == pytest.approx(50)
    assert hr.tsallis_log([0, 0.25, 1], 2).tolist() == pytest.approx([-math.inf, -3, 0])
    assert hr.tsallis_log(0.25, 1) == pytest.approx(math.log(0.25))
    assert hr.tsallis_log(0, 0.5) == -2


def test_log_probabilities_survive_underflow():
    assert hr.max_divergence([0, -2000], [0, -2003], log=True) == pytest.approx(3)
    assert hr.max_divergence(np.log([0.5, 0.5]), [0, -2000], 0.25, log=True) == pytest.approx(2000 + math.log(0.25))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: hr.max_divergence([0.5, 0.6], [0.5, 0.5]), "p must sum to 1"),
        (lambda: hr.max_divergence([0.5, 0.5], [-0.5, 1.5]), r"q\[0\] is -0.5"),
        (lambda: hr.max_divergence([0.5, math.nan], [0.5, 0.5]), r"p\[1\] is nan"),
        (lambda: hr.max_divergence([1], [0.5, 0.5]), "outcomes"),
        (lambda: hr.max_divergence([], []), "sum to 1"),
        (lambda: hr.max_divergence([[1]], [[1]]), "shape"),
        (lambda: hr.max_divergence([1], [1], 1), "delta"),
        (lambda: hr.max_divergence([1], [1], -0.1), "delta"),
        (lambda: hr.max_divergence([1], [1], log=True), r"exp\(p\)"),
        (lambda: hr.tsallis_max_divergence([1], [1], 0.9), "gamma"),
        (lambda: hr.tsallis_log(-1, 2), "negative"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_labelled_distributions_are_matched_by_label():
    p, q = (pd.Series(list(draws)).value_counts(normalize=True) for draws in ("aaab", "abbbbbcc"))
    assert hr.max_divergence(p, q) == pytest.approx(math.log(6))
    assert hr.max_divergence(q, p) == math.inf
    assert hr.tsallis_max_divergence(dict(p), dict(q), 2) == pytest.approx(8 - 4 / 3)
    assert hr.max_divergence(np.log(p), np.log(q), log=True) == pytest.approx(math.log(6))
    with pytest.raises(ValueError, match="listed twice"):
        hr.max_divergence(pd.Series([0.5, 0.5], ["a", "a"]), q)
