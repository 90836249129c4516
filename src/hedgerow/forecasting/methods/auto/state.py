"""All that the default method remembers.

A *series* is one value of the series and `by` columns, and a *pool* is the series that learn from each other. Names
that begin with "new" hold the sums of the round in hand. A blank state is all zeros, apart from the leaders.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.support.checks import Floats, Integers

Record: TypeAlias = Any

MEDIAN, MIDDLE, RECENT_MLPOL, HORIZON_MLPOL, SERIES_MLPOL, MEMBERS = range(6)
LAST_ERROR, MEAN_ERROR, LAST_OUTCOME, SPREAD, TAIL, FEATURES = range(6)
MIXING, CORRECTING = range(2)
"""A pool's two leaders."""
PLAIN, CORRECTED = range(2)
"""The second leader's choices."""
UNNOTED, FREE, GUARDED, FOREIGN = range(4)
"""Who chose a forecast: nobody that left a note, the first three steps, the safety net, or someone else."""
BINS = 96


def _record(*fields: str | tuple[Any, ...]) -> np.dtype[Any]:
    return np.dtype((np.record, [(field, "f8") if isinstance(field, str) else field for field in fields]))


OPTIONS = _record(("loss", "i8"), ("form", "i8"), ("one_set_of_weights", "i8"), ("trial", "i8"), ("in_step", "i8"))
"""A trial forecast leaves no trace. Learners that are in step with others leave their rounds open.

The form is the method's shape. With compilation off, NumPy's own `shape` would hide a field of that name.
"""
GROUP = _record(("series", "i8"), "level", "tail")
"""The tail is half the level's log-odds: roughly how many scales that quantile lies from the centre."""

SERIES = _record(
    ("pool", "i8"),
    ("last_horizon", "i8"),
    "rounds",  # each counted by how far it was believed
    "unit",
    "recent_rounds",
    "scale",
    "mean_error",
    "last_error",
    "last_outcome",
    "allowed_miss",  # how far from every model the next outcome may lie, going by the last round
    "worst_error",  # our own, fading
    "least_outcome",  # as believed
    "greatest_outcome",
    "largest_outcome",  # in size
    "was_zero",  # whether any outcome was
    "was_fraction",
    "went_below_zero",
    "went_above_one",
    "slow_width",  # of intervals: our absolute error over the recent rounds, and over the last few
    "quick_width",
    "uncalibrated",  # intervals issued on too little history
    "sum_of_sizes",  # the safety net's: E, Q and X of its proof
    "variance",
    "excused",
)
REGRETS, VARIANCES, NEW_GAINS, EXCESS, AWAKE, NEW_EXCESS, NEW_AWAKE = range(7)
"""The rows of a table of the models: MLpol's sums, then each one's loss beyond the median's, and its rounds."""
HORIZON_ROWS = {"regrets": REGRETS, "variances": VARIANCES, "new_gains": NEW_GAINS}
TABLE_ROWS = HORIZON_ROWS | {"excess": EXCESS, "awake": AWAKE, "new_excess": NEW_EXCESS, "new_awake": NEW_AWAKE}
COVERED, EXCUSED, MET = range(3)
"""The safety net's rows, with a column for each model, the median and the mean: regrets of two kinds, and rows met."""
RIVAL_ROWS = {"covered": COVERED, "excused": EXCUSED, "met": MET}

POOL = _record(
    "rounds",
    "new_rows",
    ("new_member_losses", "f8", (MEMBERS,)),
    ("new_correction_losses", "f8", (2,)),
)
HORIZON = _record(
    ("coefficients", "f8", (FEATURES,)),
    ("gram", "f8", (FEATURES, FEATURES)),  # the lower triangle
    ("moments", "f8", (FEATURES,)),
    "noise",  # the recent mean of the squared errors that the correction leaves, in scales, less 1
    "new_rows",
    "new_noise",
    ("new_gram", "f8", (FEATURES, FEATURES)),
    ("new_moments", "f8", (FEATURES,)),
)
COUNTS, NEW_COUNTS = range(2)
"""The rows of a histogram of scaled errors."""

NOTE = _record(
    ("members", "f8", (MEMBERS,)),
    ("features", "f8", (FEATURES,)),
    "mixed",
    "corrected",
    "point",  # the second leader's choice between those two
    "centre",  # of the mixed quantiles
    "window",
    "fence",
    "width",
    "width_trust",
    "rival_median",  # of all the models, where the member is that of those inside the fence
    "sizes_at_issue",
    "pull",  # the safety net's total weight on this row's rivals
    "outcome",  # as believed
    "trust",
    "reach",  # no forecast is judged as farther than this from it
    "tie",  # an error this small counts as none
    ("entries", "i4"),  # in the forecast, on its first entry; 0 on the others
    ("horizon", "u1"),
    ("author", "u1"),
    ("floored", "?"),
    ("capped", "?"),
    ("is_quiet", "?"),  # the outcome stayed put, and every model said so
)
"""What learning needs to know of the moment when an entry was issued."""

MIDDLE_WEIGHTS, RECENT_WEIGHTS, HORIZON_WEIGHTS, SERIES_WEIGHTS, WORK_ROWS = range(5)
"""The rows of the room that holds the members' weights while a forecast is worked out."""


class State(NamedTuple):
    """The arrays, as the kernel takes them."""

    groups: Any
    series: Any
    series_tables: Floats
    rivals: Floats
    pools: Any
    pool_tables: Floats
    horizons: Any
    horizon_tables: Floats
    histograms: Floats
    """Pools × (all horizons, then each) × rows × bins."""
    leaders: Any
    mixing_tables: Floats
    correcting_tables: Floats


class Room(NamedTuple):
    """Where one thread works."""

    weights: Floats
    shares: Floats
    """The members'."""
    order: Integers
    rows: Integers
    """A series' rows of one moment."""
    forecasts: Floats
    """Those that an outcome is judging: the models', and up to `MEMBERS + 2` of our own."""
    losses: Floats


_GRID = 2.0**26


@inline
def summable(value: float) -> float:
    """A value on a grid where sums are exact, so that series give the same total however they are shared out."""
    return float(np.rint(value * _GRID)) * (1 / _GRID)
