import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.datasets import load_diabetes
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import hedgerow as hr
from hedgerow.integrations.sklearn import CombinerRegressor

RANDOM = np.random.default_rng(0)
Y = RANDOM.normal(size=200)
X = np.where(RANDOM.random((200, 3)) < 0.2, np.nan, Y[:, None] + RANDOM.normal([0, 1, 2], 1, (200, 3)))
COLUMNS = dict(zip("abc", X.T, strict=True))


@parametrize_with_checks([CombinerRegressor()])
def test_it_passes_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("options", [{}, {"loss": "pinball_0.9", "method": "mlpol"}, {"method": hr.Shannon()}])
def test_batches_are_one_run_of_a_combiner_and_predicting_teaches_nothing(options):
    estimator, twin = CombinerRegressor(**options), hr.Combiner(3, **options)
    twin.run(X, Y)
    for rows in np.array_split(np.arange(200), 7):
        estimator.partial_fit(X[rows], Y[rows]).predict(X)
    assert estimator.combiner_.certificate().regret == pytest.approx(twin.certificate().regret)
    np.testing.assert_allclose(estimator.predict(X), [twin.predict(row) for row in X], rtol=0, atol=1e-14)
    np.testing.assert_array_equal(estimator.fit(X, Y).weights_, twin.weights())


@pytest.mark.parametrize(
    "frame", [pd.DataFrame, lambda columns: pd.DataFrame(columns).convert_dtypes(), pl.DataFrame, pa.table]
)
def test_columns_are_matched_by_name(frame):
    estimator, plain = CombinerRegressor().fit(frame(COLUMNS), Y), CombinerRegressor().fit(X, Y)
    estimator.partial_fit(frame({name: COLUMNS[name] for name in "cab"}), Y)
    plain.partial_fit(X, Y)
    without_b = estimator.predict(frame({name: COLUMNS[name] for name in "ca"}))
    np.testing.assert_array_equal(without_b, plain.predict(X * [1, np.nan, 1]))
    assert estimator.combiner_.experts == list(estimator.feature_names_in_) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("method", "columns", "outcomes", "message"),
    [
        ("partial_fit", COLUMNS | {"y": Y}, Y, "unknown expert 'y'"),
        ("partial_fit", COLUMNS, Y[1:], "shape"),
        ("fit", {"other": Y, "wild": np.append(Y[1:], np.inf)}, Y, r"forecasts\[199, 1\]"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(method, columns, outcomes, message):
    estimator = CombinerRegressor().fit(pd.DataFrame(COLUMNS), Y)
    before = pickle.dumps(estimator)
    with pytest.raises(ValueError, match=message):
        getattr(estimator, method)(pd.DataFrame(columns), outcomes)
    assert pickle.dumps(estimator) == before


def test_threads_may_predict_at_once():
    estimator, tables = CombinerRegressor().fit(X, Y), [np.tile(X, (200, 1)) + shift for shift in range(8)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(estimator.predict, tables)), list(map(estimator.predict, tables)))


def test_it_is_a_final_estimator_for_stacking():
    data = load_diabetes(return_X_y=True)
    stack = StackingRegressor([("linear", LinearRegression()), ("mean", DummyRegressor())], CombinerRegressor())
    assert stack.fit(*data).score(*data) > 0.48
    assert stack.final_estimator_.weights_[0] > 0.7
