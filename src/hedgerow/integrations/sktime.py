"""An ensemble algorithm for sktime."""

from __future__ import annotations

from typing import Any, ClassVar

from numpy.typing import ArrayLike

from hedgerow.forecasting.combiner import Combiner
from hedgerow.forecasting.methods.catalogue import as_method
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, as_count, as_floats
from hedgerow.support.extras import needs_extra

with needs_extra("sktime"):
    from sktime.base import BaseObject


class CombinerAlgorithm(Storable, BaseObject):  # type: ignore[misc]
    """`Combiner` as the `ensemble_algorithm` of an `OnlineEnsembleForecaster`, which predicts Σ w_i x_i.

    Args:
        experts: The number of forecasters.
        loss: As in `Combiner`.
        method: "mlpol" or any potential. "auto" earns its weights together with a bias, which sktime cannot add.

    >>> algorithm = CombinerAlgorithm(2)
    >>> algorithm.update([[10.0], [20.0]], [12.0])
    >>> algorithm.weights
    array([1., 0.])
    """

    _is_adapter = True

    _saved: ClassVar[Fields] = {"combiner": "_combiner"}

    def __init__(self, experts: int, loss: str = "square", method: Any = "mlpol") -> None:
        self.experts, self.loss, self.method = experts, loss, method
        super().__init__()
        if as_method(method) == "auto":
            raise ValueError('method "auto" adds a bias, and sktime takes only weights; choose "mlpol" or a potential')
        self._combiner = Combiner(as_count(experts, "experts, the number of forecasters,"), loss, method)

    @property
    def weights(self) -> Floats:
        """One weight for each forecaster. They are never negative, and sum to 1."""
        return self._combiner.weights()

    def update(self, y_pred: ArrayLike, y_true: ArrayLike) -> None:
        """Learn from forecasters × rows of predictions, a row at a time. A NaN outcome teaches nothing."""
        forecasts = as_floats(y_pred, "y_pred (forecasters × rows)", (self.experts, None))
        outcomes = as_floats(y_true, "y_true", forecasts.shape[1:])
        if len(outcomes) == 1:  # the usual case, for which a run is slow to set up
            self._combiner.update(forecasts[:, 0], outcomes[0])
        else:
            self._combiner.run(forecasts.T, outcomes)
