import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from river import datasets, linear_model, preprocessing
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_diabetes

import hedgerow as hr
from hedgerow.saving.archive import from_bytes, to_bytes

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(2, 1, (600, 6)) * (GENERATOR.random((600, 6)) < [1, 1, 0.8, 0.5, 0.2, 0.05])
TRUTH = np.array([1, -2, 0.5, 1, 0, 3])
TARGETS = {
    "square": X @ TRUTH + 7 + 0.1 * GENERATOR.normal(size=600),
    "logistic": 1.0 * (X @ TRUTH + GENERATOR.logistic(size=600) > 0),
}
each_loss = pytest.mark.parametrize("loss", TARGETS)


def losses_of(loss, scores, y):
    return (scores - y) ** 2 if loss == "square" else np.logaddexp(0, scores) - y * scores


def twin(loss, table, targets):
    """The model in the features' own units, with the intercept as feature 0. Also the stability term.

    It leaves out the repair of a size that an outlier in the first rows has set.
    """
    logistic, width = loss == "logistic", table.shape[1]
    weights, squares, sizes = np.zeros(width + 1), np.zeros(width + 1), np.append(1.0, np.zeros(width))
    centres, norms, worst, stability, scores, latest = table[0], 0.0, 0.0, 0.0, [], []
    for t, (x, y) in enumerate(zip(table, targets, strict=True), 1):
        z = np.append(1.0, x - centres)
        score = weights @ np.clip(z, -2 * sizes, 2 * sizes)
        weights *= np.clip(2 * sizes / np.maximum(np.abs(z), 1e-300), 0.5, 1)
        sizes = np.where(sizes > 0, np.clip(np.abs(z), sizes, 2 * sizes), np.abs(z))
        known, z = np.where(sizes > 0, sizes, 1), np.clip(z, -sizes, sizes)
        latest.append(z[1:])
        norms += np.sum((z / known)[1:] ** 2)
        slope, padded = expit(score) - y, known**2 + squares
        rates = 2 / np.sqrt(1 + norms / t) / known / np.sqrt(padded)
        rates[0] = 0.5 / np.sqrt(padded[0]) if logistic or t > 1 else 1e100
        share = (slope * z if logistic else z) ** 2 / padded
        growth = (1 - share / 2 + (0.5**0.5 - 0.5) * share**2) ** -2
        growth[0] = 1 + share[0]
        np.testing.assert_allclose(growth**0.5, (1 + share) ** 0.5, rtol=0.03)
        squares += padded * (growth - 1)
        if not logistic:
            taught = np.clip(score - y, -3 * worst, 3 * worst) if worst else score - y
            worst, slope = max(worst, abs(taught)) * (t > 1), taught / (1 + rates @ z**2)
        stability += slope**2 * rates @ z**2 / 2 if logistic else slope**2 * rates @ z**2 + (score - y - slope) ** 2
        weights -= rates * slope * z
        scores.append(score)
        if t <= 256 and t & (t - 1) == 0:
            moved = np.where(2 * np.count_nonzero(table[:t], axis=0) > t, centres + np.mean(latest, axis=0), 0)
            weights[0] += weights[1:] @ np.clip(moved - centres, -2 * sizes[1:], 2 * sizes[1:])
            centres, latest = moved, []
    return np.array(scores), stability


@each_loss
def test_it_matches_its_twin(loss):
    model = hr.LinearModel(6, loss=loss)
    trace, (scores, stability) = model.run(X, TARGETS[loss]), twin(loss, X, TARGETS[loss])
    np.testing.assert_allclose(trace.predictions, scores if loss == "square" else expit(scores), atol=1e-7)
    np.testing.assert_allclose(trace.losses, losses_of(loss, scores, TARGETS[loss]), atol=1e-6)
    assert model.certificate().stability == pytest.approx(stability)
    final = X @ model.weights + model.intercept
    np.testing.assert_allclose(model.predict(X), final if loss == "square" else expit(final), atol=1e-9)


@each_loss
def test_a_row_is_predicted_before_it_is_learnt(loss):
    model, stepped = hr.LinearModel(6, loss=loss), []
    for x, y in zip(X, TARGETS[loss], strict=True):
        stepped.append(model.predict(x))
        model.update(x, y)
    np.testing.assert_allclose(hr.LinearModel(6, loss=loss).run(X, TARGETS[loss]).predictions, stepped, atol=1e-13)


@each_loss
def test_every_form_of_row_gives_the_same_predictions(loss):
    y, names = TARGETS[loss], list("abcdef")
    dense = hr.LinearModel(6, loss=loss)
    expected = dense.run(X, y).predictions
    rows, columns = np.nonzero(X)
    halves = scipy.sparse.coo_matrix((np.tile(X[rows, columns] / 2, 2), (np.tile(rows, 2), np.tile(columns, 2))))
    for table in (
        scipy.sparse.csr_array(X),
        scipy.sparse.csc_matrix(X),
        halves,
        pd.DataFrame(X, columns=names)[names[::-1]],
    ):
        model = hr.LinearModel(names, loss=loss)
        np.testing.assert_allclose(model.run(table, y).predictions, expected, atol=1e-9)
        np.testing.assert_allclose(model.predict(table), dense.predict(X), atol=1e-9)
    model, sparse = hr.LinearModel(names, loss=loss), scipy.sparse.csr_array(X)
    for t in range(300):
        forms = sparse[t], sparse[[t]], {name: X[t, i] for i, name in enumerate(names) if X[t, i]}, X[t].tolist()
        assert model.predict(forms[t % 4]) == pytest.approx(expected[t], abs=1e-9)
        model.update(forms[t // 4 % 4], y[t])


def test_a_model_given_a_count_takes_the_names_of_its_first_rows():
    frame, y = pd.DataFrame(X, columns=list("abcdef")), TARGETS["square"]
    expected, records = hr.LinearModel(6).run(X, y).predictions, frame.to_dict("records")
    for first in (frame[:9], records[:9]):
        model = hr.LinearModel(6)
        with pytest.raises(ValueError, match="shape"):
            model.run(first, y)
        assert to_bytes(model) == to_bytes(hr.LinearModel(6))
        model.run(first, y[:9])
        np.testing.assert_allclose(model.run(frame.iloc[9:, ::-1], y[9:]).predictions, expected[9:], atol=1e-9)
    model = hr.LinearModel(6)
    for t, record in enumerate(records[:20]):
        assert model.predict(record) == pytest.approx(expected[t])
        model.update(frame.iloc[t] if t % 2 == 0 else frame.iloc[t, ::-1], y[t])
    with pytest.raises(ValueError, match="no names"):
        hr.LinearModel(6).predict({"a": 1})


@pytest.mark.parametrize("width", range(1, 10))
def test_every_position_of_a_row_is_learnt_and_checked(width):
    table = np.random.default_rng(width).normal(size=(300, width))
    model, y = hr.LinearModel(width), table.sum(axis=1)
    np.testing.assert_allclose(model.run(table[:7], y[:7]).predictions, twin("square", table[:7], y[:7])[0], atol=1e-9)
    model.run(table, y)
    np.testing.assert_allclose(model.weights, 1, atol=0.01)
    for row in np.where(np.eye(width), np.nan, 0.0):
        with pytest.raises(ValueError, match="nan"):
            model.update(row, 0.0)


@each_loss
def test_units_and_offsets_do_not_matter(loss):
    y, units = TARGETS[loss], 10.0 ** np.array([-9, 9, 0, 50, -50, 3])
    plain = hr.LinearModel(6, loss=loss).run(X, y).predictions
    for table in (X * units, X + np.array([1e4, -1e5, 0, 0, 0, 0]), np.column_stack((X, np.full(600, 0.1)))):
        np.testing.assert_allclose(
            hr.LinearModel(table.shape[1], loss=loss).run(table, y).predictions, plain, atol=1e-7
        )


def test_the_targets_units_and_offset_do_not_matter():
    plain = hr.LinearModel(6).run(X, TARGETS["square"]).predictions
    for factor, offset in ((1e-9, 0), (1e9, 0), (1, 1e6)):
        moved = hr.LinearModel(6).run(X, TARGETS["square"] * factor + offset).predictions
        np.testing.assert_allclose((moved[1:] - offset) / factor, plain[1:], atol=1e-7)


def test_perfect_data_is_predicted_exactly():
    model = hr.LinearModel(2)
    np.testing.assert_array_equal(model.run(np.full((300, 2), 5), np.full(300, 5)).predictions[1:], 5)
    assert model.certificate().bound == pytest.approx(25)


def test_one_typo_does_no_lasting_damage():
    table, clean = np.tile(X, (3, 1)), np.tile(TARGETS["square"], 3)
    typed = clean * np.where(np.arange(1800) == 900, 1000, 1)
    assert hr.LinearModel(6).run(table, typed).losses[1200:].mean() < 0.05


@pytest.mark.parametrize("row", [0, 1, 5, 100, 900])
def test_a_typo_in_a_feature_does_no_lasting_damage(row):
    table, y = np.tile(X, (3, 1)), np.tile(TARGETS["square"], 3)
    table[row, 1] *= 1000
    dense, sparse = (hr.LinearModel(6).run(form, y).losses for form in (table, scipy.sparse.csr_array(table)))
    assert dense[1200:].mean() < 0.05
    np.testing.assert_allclose(sparse, dense, atol=1e-8)
    assert_bounded("square", table, y, TRUTH, 7)


def assert_bounded(loss, table, y, weights, intercept):
    model = hr.LinearModel(table.shape[1], loss=loss)
    total = model.run(table, y).losses.sum()
    for rival in ((weights, intercept), (model.weights, model.intercept)):
        theirs, certificate = losses_of(loss, table @ rival[0] + rival[1], y).sum(), model.certificate(*rival)
        assert total - theirs <= certificate.regret + 1e-7 * (1 + total + theirs)
        assert certificate.regret <= certificate.bound
    default = model.certificate()
    assert certificate.regret <= default.regret + 1e-7 * (1 + total + theirs)
    assert default.regret <= default.bound
    return total, model


@given(arrays(float, st.tuples(st.integers(2, 40), st.just(4)), elements=st.integers(-400, 400).map(lambda n: n / 8)))
def test_the_bound_holds_on_any_rows(table):
    rows, y = table[1:, :3], table[1:, 3]
    fit = np.linalg.lstsq(np.c_[rows, np.ones(len(y))], y, rcond=1e-6)[0]
    assert_bounded("square", rows, y, fit[:3], fit[3])
    assert_bounded("logistic", rows, 1.0 * (y > 0), table[0, :3], table[0, 3])


@each_loss
def test_the_bound_is_far_below_the_total_loss_of_a_long_noisy_run(loss):
    generator = np.random.default_rng(1)
    table = generator.normal(size=(50_000, 3)) + 5
    scores = table @ [1, -1, 0.5] - 2 + generator.logistic(size=50_000)
    total, model = assert_bounded(loss, table, scores if loss == "square" else 1.0 * (scores > 0), [1, -1, 0.5], -2)
    assert model.certificate([1, -1, 0.5], -2).bound < 0.05 * total


def from_river(dataset):
    return np.array([list(x.values()) for x, _ in dataset], float), np.array([y for _, y in dataset], float)


@pytest.mark.parametrize(
    ("loss", "load"),
    [
        ("logistic", lambda: from_river(datasets.Phishing())),
        ("logistic", lambda: load_breast_cancer(return_X_y=True)),
        ("square", lambda: from_river(datasets.TrumpApproval())),
        ("square", lambda: load_diabetes(return_X_y=True, scaled=False)),
    ],
)
def test_progressive_loss_is_no_worse_than_rivers(loss, load):
    (table, y), square, theirs = load(), loss == "square", 0.0
    peer = preprocessing.StandardScaler() | (
        linear_model.LinearRegression() if square else linear_model.LogisticRegression()
    )
    for row, target in zip(table.tolist(), y.tolist(), strict=True):
        x = dict(enumerate(row))
        theirs += (peer.predict_one(x) - target) ** 2 if square else -np.log(peer.predict_proba_one(x)[bool(target)])
        peer.learn_one(x, target)
    assert hr.LinearModel(table.shape[1], loss=loss).run(table, y).losses.sum() <= theirs


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (scipy.sparse.csr_array([[0, np.nan]]), 1, r"x\[0, 1\].*nan"),
        (scipy.sparse.csr_array([[0, 1, 2]]), 1, "2 columns"),
        (scipy.sparse.eye_array(2), 1, "2 rows"),
        ({"c": 1}, 1, "unknown feature 'c'"),
        ({"b": np.float32("inf")}, 1, r"x\['b'\].*inf"),
        ({"a": 1, "b": None}, 1, "nan"),
        ([1, 2], -1, "labels 0 and 1"),
        ([1, 2], "yes", "y must be"),
        (["1", "2"], 1, "real numbers"),
    ],
)
def test_bad_rows_are_refused(x, y, message):
    model = hr.LinearModel(["a", "b"], loss="logistic")
    before = to_bytes(model)
    with pytest.raises(ValueError, match=message):
        model.update(x, y)
    assert to_bytes(model) == before


@each_loss
@pytest.mark.parametrize("idle", [0, 30_000], ids=["narrow", "wide"])
def test_sparse_tables_take_turns_with_every_other_call(loss, idle):
    table, y = np.pad(X[:400], ((0, 0), (0, idle))), TARGETS[loss]
    sparse = scipy.sparse.csr_array(table)
    plain, mixed = hr.LinearModel(6, loss=loss), hr.LinearModel(6 + idle, loss=loss)
    expected = plain.run(X[:300], y[:300]).predictions
    np.testing.assert_allclose(mixed.run(sparse[:300], y[:300]).predictions, expected)
    for start, call in enumerate(
        [
            lambda model, rows: model.predict(rows[390]),
            lambda model, rows: model.predict(rows[390:393]),
            lambda model, rows: model.predict(scipy.sparse.csr_array(rows[390:393])),
            lambda model, rows: model.update(rows[394], y[394]) or model.intercept,
            lambda model, rows: model.update({0: 1.0, 5: 2.0}, y[395]) or model.intercept,
            lambda model, rows: model.run(rows[396:399], y[396:399]).predictions,
            lambda model, rows: pickle.loads(pickle.dumps(model)).predict(rows[390]),
            lambda model, rows: from_bytes(to_bytes(model), source="a test").weights[:6],
        ]
    ):
        np.testing.assert_allclose(call(mixed, table), call(plain, X))
        part = slice(300 + 10 * start, 310 + 10 * start)
        np.testing.assert_allclose(
            mixed.run(sparse[part], y[part]).predictions, plain.run(X[part], y[part]).predictions
        )
