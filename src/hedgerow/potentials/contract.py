"""How kernels call a potential.

A solver is `solve(parameters, losses, count, least, rate, weights, memo, wants_value) -> total`, with arrays
passed by address. It works at scale 1 on the lags `(losses − least) · rate`. It writes `weights`, which sum to
the `total` that it returns, and on request the value of the lags to `memo[VALUE]`. It may keep a starting point
for the next call, in the units of the losses, in `memo[LEVEL]`. A total of NaN means failure.
"""

from __future__ import annotations

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.pointers import Routine, address_of
from hedgerow.compiled.vector_math import all_valid, least_of, lesser
from hedgerow.support.checks import Floats

SOLVER = Routine(int, int, int, float, float, int, int, int)
call_solver = SOLVER.call
VALUE, LEVEL = 0, 1


@inline
def lag_of(loss: float, least: float, rate: float) -> float:
    """How far an expert is behind at scale 1, capped where its square still fits a float."""
    return lesser((loss - least) * rate, 1e150)


@lean_kernel
def evaluate(solver: int, parameters: int, losses: Floats, scale: float, out: Floats, memo: Floats) -> bool:
    """Write the probabilities to `out` and the value to `memo`. False if the losses or the result are not finite."""
    if not all_valid(losses):
        return False
    least, count = least_of(losses), len(losses)
    lags = (parameters, address_of(losses), count, least, 1 / scale)
    start = memo[LEVEL]
    total = call_solver(solver, (*lags, address_of(out), address_of(memo), 1))
    if memo[LEVEL] != start:  # an iterative solver polishes its root on a second call
        total = call_solver(solver, (*lags, address_of(out), address_of(memo), 1))
    for i in range(count):
        out[i] /= total
    memo[VALUE] = least + scale * memo[VALUE]
    return total > 0
