"""A ridge regression that predicts the mixture's error, one for each pool and horizon.

Its features are the series' last error, its recent mean error, and the last outcome less the forecast. A quantile also
has its distance from the centre, and the distance that the series' scale suggests, so that intervals get calibrated.
Under a loss with a kink it follows the approximate leader: each row's loss is replaced by the parabola that has its
slope at the forecast issued.
"""

from __future__ import annotations

from hedgerow.compiled.jit import inline, inline_unrolled
from hedgerow.compiled.vector_math import greater, lesser, squared
from hedgerow.forecasting.methods.auto.constants import (
    DENSITY,
    LARGEST_FEATURE,
    RECENT,
    RIDGE,
    RIDGE_MEMORY,
    ROW_EXPONENT,
    WIDTH_RIDGE,
)
from hedgerow.forecasting.methods.auto.state import (
    FEATURES,
    LAST_ERROR,
    LAST_OUTCOME,
    MEAN_ERROR,
    SPREAD,
    TAIL,
    Record,
    summable,
)
from hedgerow.forecasting.methods.losses import LOG, SQUARE

_LEAST_RIDGE = 0.01


@inline
def within(value: float, limit: float) -> float:
    return lesser(greater(value, -limit), limit)


@inline
def centrality(level: float) -> float:
    """How much a quantile says about the centre of its forecast."""
    return squared(level * (1 - level))


@inline
def correct(series: Record, horizon: Record, note: Record, tail: float) -> None:
    """Write the features and the corrected forecast to the note."""
    features = note.features
    features[LAST_ERROR] = series.last_error
    features[MEAN_ERROR] = series.mean_error
    features[LAST_OUTCOME] = within(series.last_outcome - note.centre, LARGEST_FEATURE * series.scale)
    features[SPREAD] = note.mixed - note.centre
    features[TAIL] = tail * series.scale
    error = 0.0
    for k in range(FEATURES):
        error += horizon.coefficients[k] * features[k]
    note.corrected = note.mixed + error


@inline_unrolled
def add_row(horizon: Record, note: Record, scale: float, loss: int, level: float) -> None:
    """Add one outcome to the round's normal equations."""
    per_scale, residual = 1 / scale, note.outcome - note.corrected
    if loss in (SQUARE, LOG):
        curvature, step = 1.0, within(residual * per_scale, LARGEST_FEATURE)
        horizon.new_noise += summable(note.trust * (step * step - 1))
    else:
        curvature = DENSITY * level * (1 - level)
        step = (level if residual > note.tie else level - 1 if residual < -note.tie else 0.0) / curvature
    target, leverage = (note.corrected - note.mixed) * per_scale + step, 0.0
    for k in range(FEATURES):
        leverage += squared(note.features[k] * per_scale)
    weight = note.trust * curvature / (1 + squared(leverage / squared(2 * LARGEST_FEATURE)))
    for k in range(FEATURES):
        weighted = weight * note.features[k] * per_scale
        horizon.new_moments[k] += summable(weighted * target)
        for j in range(k + 1):
            horizon.new_gram[k, j] += summable(weighted * note.features[j] * per_scale)


@inline_unrolled
def refit(horizon: Record) -> None:
    """Take in the round's rows, and solve by elimination, in the room that they leave."""
    worth = 1.0 if horizon.new_rows == 1 else horizon.new_rows ** (ROW_EXPONENT - 1)
    horizon.noise = RECENT * horizon.noise + (1 - RECENT) * horizon.new_noise / horizon.new_rows
    horizon.new_noise = 0.0
    ridge = RIDGE * lesser(1 + horizon.noise, 1.0) + _LEAST_RIDGE
    matrix, solution = horizon.new_gram, horizon.coefficients
    for k in range(FEATURES):
        solution[k] = horizon.moments[k] = RIDGE_MEMORY * horizon.moments[k] + worth * horizon.new_moments[k]
        for j in range(k + 1):
            matrix[k, j] = horizon.gram[k, j] = RIDGE_MEMORY * horizon.gram[k, j] + worth * matrix[k, j]
        matrix[k, k] += WIDTH_RIDGE if k in (SPREAD, TAIL) else ridge
    for k in range(FEATURES):
        matrix[k, k] = 1 / matrix[k, k]
        for below in range(k + 1, FEATURES):
            factor = matrix[below, k] * matrix[k, k]
            solution[below] -= factor * solution[k]
            for j in range(k + 1, below + 1):
                matrix[below, j] -= factor * matrix[j, k]
    for k in range(FEATURES - 1, -1, -1):
        for below in range(k + 1, FEATURES):
            solution[k] -= matrix[below, k] * solution[below]
        solution[k] *= matrix[k, k]
    for k in range(FEATURES):
        horizon.new_moments[k] = 0.0
        for j in range(FEATURES):
            matrix[k, j] = 0.0
