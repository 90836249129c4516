"""Estimators for scikit-learn."""

from __future__ import annotations

from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy.special import expit, log_expit, softmax

from hedgerow.forecasting.combiner import Combiner
from hedgerow.learners.core.roster import Roster
from hedgerow.learners.linear.model import LinearModel
from hedgerow.support.checks import Floats, as_count
from hedgerow.support.extras import needs_extra

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

_ACCEPTED = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


class _OnlineLinear(BaseEstimator):  # type: ignore[misc]
    """One `LinearModel` for each score."""

    models_: list[LinearModel]

    def __init__(self, *, passes: int = 5, shuffle: bool = True, random_state: Any = 0) -> None:
        self.passes, self.shuffle, self.random_state = passes, shuffle, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "models_")

    def _learn(self, X: Any, targets: list[Any], loss: str, *, afresh: bool) -> Self:
        """`fit` starts afresh and makes its passes; `partial_fit` makes one more, in the order given."""
        passes = as_count(self.passes, "passes") if afresh else 1
        resumed = not afresh and hasattr(self, "models_")
        models = self.models_ if resumed else [LinearModel(X.shape[1], loss=loss) for _ in targets]
        generator = check_random_state(self.random_state) if afresh and self.shuffle else None
        for _ in range(passes):
            order = slice(None) if generator is None else generator.permutation(X.shape[0])
            rows = X if generator is None else X[order]
            for model, target in zip(models, targets, strict=True):
                model.run(rows, target[order])
        self.models_ = models
        return self

    def _coefficients(self) -> tuple[Floats, Floats]:
        check_is_fitted(self)
        return np.array([model.weights for model in self.models_]), np.array(
            [model.intercept for model in self.models_]
        )

    def _scores(self, X: Any) -> Floats:
        weights, intercepts = self._coefficients()
        scores: Floats = validate_data(self, X, reset=False, **_ACCEPTED) @ weights.T + intercepts
        return scores


class OnlineRegressor(RegressorMixin, _OnlineLinear):  # type: ignore[misc]
    """`LinearModel` with square loss. It needs no scaler and no learning rate, and takes sparse input.

    `fit` makes `passes` passes, each in a new order if `shuffle` is set. `partial_fit` makes one, in order.

    >>> X = np.arange(100.0)[:, None]
    >>> OnlineRegressor().fit(X, 3 * X[:, 0] + 1).predict([[200]]).round(2)
    array([601.])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the start."""
        X, y = validate_data(self, X, y, y_numeric=True, **_ACCEPTED)
        return self._learn(X, [y], "square", afresh=True)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn these rows too."""
        X, y = validate_data(self, X, y, y_numeric=True, reset=not hasattr(self, "models_"), **_ACCEPTED)
        return self._learn(X, [y], "square", afresh=False)

    def predict(self, X: Any) -> Floats:
        """X @ coef_ + intercept_."""
        return self._scores(X)[:, 0]

    @property
    def coef_(self) -> Floats:
        """One weight for each feature."""
        return self._coefficients()[0].ravel()

    @property
    def intercept_(self) -> float:
        """The prediction for a row of zeros."""
        return float(self._coefficients()[1][0])


class OnlineClassifier(ClassifierMixin, _OnlineLinear):  # type: ignore[misc]
    """`LinearModel` with logistic loss, one against the rest where there are more than two classes.

    `fit` makes `passes` passes, each in a new order if `shuffle` is set. `partial_fit` makes one, in order.

    >>> OnlineClassifier().fit([[1], [2], [8], [9]], ["low", "low", "high", "high"]).predict([[0]]).tolist()
    ['low']
    """

    classes_: Any

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the start."""
        X, y = validate_data(self, X, y, **_ACCEPTED)
        check_classification_targets(y)
        return self._learn_labels(X, y, unique_labels(y), afresh=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn these rows too. The first call must list all the `classes`."""
        fitted = hasattr(self, "models_")
        if classes is None and not fitted:
            raise ValueError("classes must be passed on the first call to partial_fit")
        X, y = validate_data(self, X, y, reset=not fitted, **_ACCEPTED)
        check_classification_targets(y)
        classes = self.classes_ if classes is None else unique_labels(classes)
        if fitted and not np.array_equal(classes, self.classes_):
            raise ValueError(f"classes={classes} differs from the {self.classes_} of the first call")
        return self._learn_labels(X, y, classes, afresh=False)

    def _learn_labels(self, X: Any, y: Any, classes: Any, *, afresh: bool) -> Self:
        if len(classes) < 2:
            raise ValueError("there must be at least two classes, and there is only 1 class")
        if len(unknown := y[~np.isin(y, classes)]):
            raise ValueError(f"the label {unknown[0]} is not among the classes {classes}")
        self._learn(
            X, [y == label for label in (classes[1:] if len(classes) == 2 else classes)], "logistic", afresh=afresh
        )
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of the second class, or with more than two, of each against the rest."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        scores = self._scores(X)
        if scores.shape[1] == 1:
            return np.asarray(expit(scores * [-1, 1]))
        return np.asarray(softmax(log_expit(scores), axis=1))

    def predict(self, X: Any) -> Any:
        """The most probable class."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    @property
    def coef_(self) -> Floats:
        """Scores × features."""
        return self._coefficients()[0]

    @property
    def intercept_(self) -> Floats:
        """Each score for a row of zeros."""
        return self._coefficients()[1]


class CombinerRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`Combiner` over the columns of X, each of which is one expert's forecasts of y. NaN means asleep.

    `fit` and `partial_fit` learn the rows in order. `predict` gives every row the weights and bias of that moment.
    A frame's columns are matched by name, and one that is left out is asleep.

    Args:
        loss: As in `Combiner`, like `method`.

    >>> CombinerRegressor(method="mlpol").fit([[10, 20]], [12]).predict([[11, 21], [np.nan, 21]])
    array([11., 21.])
    """

    combiner_: Combiner
    """The learner, to read the bias and the certificate from."""

    def __init__(self, *, loss: str = "square", method: Any = "auto") -> None:
        self.loss, self.method = loss, method

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the start."""
        forecasts, names = _read_forecasts(X)
        combiner = Combiner(names or forecasts.shape[1], self.loss, self.method)
        combiner.run(forecasts, _read_outcomes(y))
        validate_data(self, X, skip_check_array=True)
        self.combiner_ = combiner
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn these rows too."""
        if not hasattr(self, "combiner_"):
            return self.fit(X, y)
        self.combiner_.run(self._matched(X), _read_outcomes(y))
        return self

    def predict(self, X: Any) -> Floats:
        """The combined forecast of each row, or NaN where every expert is asleep."""
        check_is_fitted(self)
        return self.combiner_.predict_many(self._matched(X))

    def _matched(self, X: Any) -> Floats:
        forecasts, names = _read_forecasts(X)
        if not (names and hasattr(self, "feature_names_in_")):
            validate_data(self, X, reset=False, skip_check_array=True)
            return forecasts
        experts = self.combiner_.experts
        if names == experts:
            return forecasts
        roster, matched = Roster(experts, "expert"), np.full((len(forecasts), len(experts)), np.nan)
        matched[:, [roster.position(name) for name in names]] = forecasts
        return matched

    @property
    def weights_(self) -> Floats:
        """Each expert's weight when all are awake."""
        check_is_fitted(self)
        return self.combiner_.weights()


def _read_forecasts(X: Any) -> tuple[Floats, list[str]]:
    """The values, and the columns' names if they have any. `Combiner` refuses infinities itself."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    values, names = (frame.to_numpy(), frame.columns) if isinstance(frame, nw.DataFrame) else (X, [])
    if not _is_ready(values, 2):
        values = check_array(X, dtype=np.float64, ensure_all_finite=False, input_name="X")
    return values, names if all(isinstance(name, str) for name in names) else []


def _read_outcomes(y: Any) -> Any:
    if y is None:
        raise ValueError("CombinerRegressor requires y to be passed, but the target y is None")
    if _is_ready(y, 1) and np.isfinite(y).all():
        return y
    return column_or_1d(check_array(y, dtype=np.float64, ensure_2d=False, input_name="y"), warn=True)


def _is_ready(values: Any, dimensions: int) -> bool:
    """Whether `check_array`, which takes longer than learning a small batch, has nothing to do."""
    return type(values) is np.ndarray and values.dtype == np.float64 and values.ndim == dimensions and values.size > 0
