"""Every constant of the default method.

A series has two yardsticks. Its *scale* is the median's recent absolute error, and its *unit* the median's mean loss.
Distances are counted in scales and losses in units, so that series of any size can teach each other.
A *round* is all that is learnt between two forecasts: outcomes that arrive together are no independent evidence.
"""

RECENT = 0.98
"""What a round keeps of the past, wherever the memory is recent: about fifty rounds."""

# Wild values.
FENCE = 100.0
"""A forecast this many times the size of the series' outcomes, and of most of its row, is left out."""
SURPRISE = 10.0
"""An error counts for at most this many scales, the first time."""

# The members.
TRIM = 0.4
"""The trusted middle drops this share of the weight from each end. At 0.5 it would be the weighted median."""
NEWCOMER_ROUNDS = 3.0
"""A model's record begins with this many rounds of the average model's."""
POOL_ROUNDS = 100.0
"""A series' record of a model begins with this many rounds of the pool's."""
WINDOW = 7.0
"""MLpol sees each forecast as at most this many scales from the trusted middle."""
BENEFIT_OF_DOUBT = 0.5
"""In MLpol, a model keeps some weight until it trails by this many standard deviations."""

# The leaders.
MEDIAN_PRIOR = 0.1
"""The median's share once there is an outcome. Before that it is the forecast."""
CAUTION = 1.5
"""A leader's scale is this many times what the gap rule gives, as one round says little about the next."""
LEAST_GAP = 0.05
"""In units. The gap that a leader starts with, so that a tiny first lead is not taken for evidence."""

# The correction.
RIDGE = 20.0
"""The penalty on the coefficients: as much as this many rows that show no effect. It falls with the squared error
that the correction leaves, so that a plain bias is removed in full."""
WIDTH_RIDGE = 2.0
"""The penalty on an interval's width, which models get wrong far more often than its centre."""
RIDGE_MEMORY = 0.99
"""What a round keeps of the regression's past."""
LARGEST_FEATURE = 5.0
"""In scales. The regression sees no larger feature or error."""
ROW_EXPONENT = 0.75
"""A round of n rows is worth n to this power, since their errors are correlated."""
DENSITY = 1.6
"""Under pinball loss at level τ, the errors' density at that quantile is taken as this × τ (1 − τ) a scale."""

# Intervals from point forecasts.
SHORT = 0.7
"""What a round keeps of the past in the quick half of an interval's width."""
DISAGREEMENT_SHARE = 0.4
"""The share of an interval's width that comes from the models' disagreement on that row."""
WIDTH_ROUNDS = 4.0
"""A width that rests on this many rounds is half a guess, so the error beside it counts half."""
ERRORS_KEPT = 300.0
"""About how many past errors shape the intervals of one horizon."""
BORROWED_ERRORS = 20.0
"""How many errors a horizon borrows from all horizons, and those from Student's t with two degrees of freedom."""

# The safety net.
PATIENCE = 2.0
"""The net takes over when the regrets pass this many standard errors."""

MOST_HORIZONS = 48
"""Later steps of a window share the last one's learners."""
