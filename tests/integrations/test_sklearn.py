import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import hedgerow as hr
from hedgerow.integrations.sklearn import OnlineClassifier, OnlineRegressor


@parametrize_with_checks([OnlineRegressor(), OnlineClassifier()])
def test_the_estimators_pass_scikit_learns_checks(estimator, check):
    check(estimator)


def test_partial_fit_in_batches_is_one_run_of_a_linear_model():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model, estimator = hr.LinearModel(10), OnlineRegressor()
    model.run(X, y)
    for rows in np.array_split(np.arange(len(y)), 7):
        estimator.partial_fit(X[rows], y[rows])
    np.testing.assert_array_equal(estimator.coef_, model.weights)
    np.testing.assert_array_equal(OnlineRegressor(passes=1, shuffle=False).fit(X, y).coef_, model.weights)
    np.testing.assert_allclose(estimator.predict(scipy.sparse.csr_array(X)), model.predict(X))


def test_the_defaults_cope_with_unscaled_features_and_sorted_classes():
    assert cross_val_score(OnlineClassifier(), *load_wine(return_X_y=True)).mean() > 0.94
    X, y = load_diabetes(return_X_y=True, scaled=False)
    assert cross_val_score(OnlineRegressor(), X, y).mean() > cross_val_score(LinearRegression(), X, y).mean() - 0.05


def test_partial_fit_keeps_to_its_classes():
    with pytest.raises(ValueError, match="first call"):
        OnlineClassifier().partial_fit([[1]], ["a"])
    estimator = OnlineClassifier().partial_fit([[1], [2]], ["a", "b"], classes=["c", "b", "a"])
    before = estimator.predict_proba([[1]])
    with pytest.raises(ValueError, match="label d"):
        estimator.partial_fit([[1]], ["d"])
    with pytest.raises(ValueError, match="differs"):
        estimator.partial_fit([[1]], ["a"], classes=["a", "b"])
    assert before.shape == (1, 3)
    np.testing.assert_array_equal(estimator.predict_proba([[1]]), before)
